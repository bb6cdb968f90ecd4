"""A response that may have come about in several ways, whose odds against the usual way are parameters of its item."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from contirt.arrays import Array
from contirt.families.base import Extra
from contirt.families.chances import MEAN, VAR, Chance

_LEAST_ODDS = 1e-5
_MOST_ODDS = 1e4


def odds_extra(pool: str, value: float) -> Extra:
    """The parameter of one way. Tables give it as a share of its `pool`."""
    return Extra(f"{pool}_{value:.10g}", 0.0, reach=_MOST_ODDS, least=_LEAST_ODDS, pool=pool)


def shares_of(odds: Array) -> Array:
    """From (ways, ...) odds: the share of the usual way, and then of each other."""
    return np.concatenate([np.ones((1, *odds.shape[1:])), odds]) / (1 + odds.sum(0))


class Way(NamedTuple):
    """One way. It could give the responses that are `possible`, with this chance; None is certainty."""

    row: int | None  # of its odds, among an item's ψ and extras; None for the usual way
    possible: Array | float
    chance: Chance | None


class _OfWays(Chance):
    """Its derivatives come from those of its ways, not from edges."""

    def _derivatives(self, order: int) -> list[Array]:
        raise NotImplementedError

    def footing(self, row: int) -> Array:
        return self.first(row) ** 2


class Usual(_OfWays):
    """Of responses that only the usual way could give. Without a `chance` it is just that way's share."""

    def __init__(self, chance: Chance | None, rows: range, shape: Array, like: Array) -> None:
        """`rows` are those of the other ways' odds. For the rest, see `Blend`."""
        self.chance, self.rows, self.zeros = chance, rows, np.zeros(like.shape)
        self.own = {**(chance.own if chance else {}), **dict.fromkeys(rows, (1, ()))}
        self.usual = 1 / (1 + shape[rows].sum(0))
        self.log = (chance.log if chance else self.zeros) + np.log(self.usual)

    def first(self, name: Hashable) -> Array:
        if name in self.rows:
            return np.broadcast_to(-self.usual, self.log.shape)
        return self.chance.first(name) if self.chance else self.zeros

    def second(self, one: Hashable, other: Hashable) -> Array:
        if one in self.rows and other in self.rows:
            return np.broadcast_to(self.usual**2, self.log.shape)
        return self.chance.second(one, other) if self.chance and not {one, other} & {*self.rows} else self.zeros

    @cached_property
    def slope(self) -> Array:
        return self.first(MEAN)

    @cached_property
    def bend(self) -> Array:
        return self.chance.bend if self.chance else self.zeros


class Blend(_OfWays):
    """The first of `ways` is the usual one. Its log need not be concave, so its `bend` can be negative."""

    def __init__(self, ways: Sequence[Way], shape: Array, like: Array) -> None:
        """`shape` is ψ and the extras of each response, and the results are shaped `like` its η."""
        self.ways, self._known = ways, dict[Hashable, Array]()
        self.rows = [way.row for way in ways[1:] if way.row is not None]
        self.own = {row: (1, ()) for way in ways if way.chance for row in way.chance.own} | dict.fromkeys(
            self.rows, (1, ())
        )
        self.odds, self.usual = [1.0, *shape[self.rows]], 1 / (1 + shape[self.rows].sum(0))
        logs = [np.where(way.possible, way.chance.log if way.chance else 0 * like, -np.inf) for way in ways]
        peak = np.max([np.where(odds > 0, log, -np.inf) for odds, log in zip(self.odds, logs, strict=True)], 0)
        sizes = [np.exp(np.minimum(log - peak, 200.0)) for log in logs]
        total = sum((odds * size for odds, size in zip(self.odds, sizes, strict=True)), np.zeros(()))
        self.log, self.ratios = peak + np.log(total * self.usual), [size / total for size in sizes]

    @cached_property
    def posterior(self) -> list[Array]:
        """The probability of each way, given the response."""
        return [odds * ratio for odds, ratio in zip(self.odds, self.ratios, strict=True)]

    def _moved_by(self, *names: Hashable) -> list[tuple[int, Chance]]:
        """The ways whose own chance depends on all of these."""
        found = [(place, way.chance) for place, way in enumerate(self.ways) if way.chance]
        return [(place, own) for place, own in found if all(name in (MEAN, VAR, *own.own) for name in names)]

    def _of_sum(self, name: Hashable) -> Array:
        """The derivative of the log of the ways' sum."""
        if name not in self._known:
            parts = [ratio for way, ratio in zip(self.ways, self.ratios, strict=True) if way.row == name]
            parts += [self.posterior[place] * own.first(name) for place, own in self._moved_by(name)]
            self._known[name] = sum(parts[1:], parts[0]) if parts else np.zeros(self.log.shape)
        return self._known[name]

    def first(self, name: Hashable) -> Array:
        return self._of_sum(name) - self.usual if name in self.rows else self._of_sum(name)

    def second(self, one: Hashable, other: Hashable) -> Array:
        total = -self._of_sum(one) * self._of_sum(other)
        for place, own in self._moved_by(one, other):
            total += self.posterior[place] * (own.second(one, other) + own.first(one) * own.first(other))
        for row, name in ((one, other), (other, one)):
            for place, own in self._moved_by(name):
                if self.ways[place].row == row:
                    total += self.ratios[place] * own.first(name)
        return total + self.usual**2 if one in self.rows and other in self.rows else total

    @cached_property
    def slope(self) -> Array:
        return self._of_sum(MEAN)

    @cached_property
    def bend(self) -> Array:
        return -self.second(MEAN, MEAN)
