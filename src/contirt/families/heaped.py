"""Responses of which a share are a set value whatever θ is, as when a slider is left in the middle."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from contirt.arrays import Array
from contirt.data.grid import Grid, SparseGrid
from contirt.data.responses import Responses
from contirt.families.base import Atom, Extra, Family, Given, Part, Position, Spread
from contirt.families.blends import Blend, Usual, Way, odds_extra, shares_of
from contirt.families.chances import Chance
from contirt.families.interval import Rounded
from contirt.families.terms import Terms

_SAME = 1e-6  # of the range


@dataclass(frozen=True, eq=False)
class Heaps(Terms):
    """The grid's values say which heap a response is on. Without `usual` it is on none, and says nothing of η."""

    rows: range  # of the heaps' odds, among ψ and the extras
    usual: Terms | None  # like the term that the response would have without heaps, whose `data` these have

    def chance(self, eta: Array, shape: Array, var: Array | None = None) -> Chance:
        if self.usual is None:
            return Usual(None, self.rows, self.grid.per_item(shape), eta)
        usual = replace(self.usual, grid=self.grid, data=self.data).chance(eta, shape, var)
        ways = [Way(row, self.grid.values == place, None) for place, row in enumerate(self.rows)]
        return Blend([Way(None, True, usual), *ways], self.grid.per_item(shape), eta)

    def sharpness(self, shape: Array) -> Array:
        return self.usual.sharpness(shape) if self.usual else np.zeros(shape.shape[1])


@dataclass(frozen=True, eq=False)
class Heaped(Family):
    """`inner` is the family of the other responses. `first` is the position of the heaps' extras among all."""

    inner: Family
    first: int

    @cached_property
    def _discrete(self) -> Family:
        """`inner`, with a chance of its own for each value."""
        return self.inner if self.coding.rounding else Rounded(self.coding)

    @cached_property
    def _places(self) -> Array:
        """(heaps, items): each as a share of the range, as coded; NaN where an item lacks it."""
        return np.where(self.coding.reverse, 1 - self.coding.heap_shares, self.coding.heap_shares)

    def _heap(self, item: Array, coded: Array) -> Array:
        """Which heap each response is on, or -1."""
        share = expit(coded)
        return sum(((k + 1) * (abs(share - own[item]) < _SAME) for k, own in enumerate(self._places)), np.array(-1))

    def _shares(self, given: Given) -> tuple[Array, Array]:
        """Of the responses that follow θ, and of each heap."""
        shares = shares_of(given.extras[self.first : self.first + len(self._places)])
        return shares[0], shares[1:]

    def _with_heaps(self, given: Given, inner: Array, values: Array) -> Array:
        """The mean of something that is `inner` for the usual responses, and has (heaps, ...) `values` on the heaps."""
        usual, shares = self._shares(given)
        return usual * inner + sum(share * np.nan_to_num(own) for share, own in zip(shares, values, strict=True))

    @property
    def extras(self) -> tuple[Extra, ...]:
        return *self.inner.extras, *(odds_extra("heap", value) for value in self.coding.heaps)

    def _counts(self, responses: Responses) -> Array:
        """(groups, heaps, items)."""
        found = [
            (grid, self._heap(grid.per_item(np.arange(grid.shape[0])), grid.values)) for grid in responses.group_grids
        ]
        return np.array([[grid.by_item(heap == k) for k in range(len(self._places))] for grid, heap in found])

    def has_extras(self, responses: Responses) -> Array:
        return np.hstack([self.inner.has_extras(responses), responses.summed(self._counts) > 0])

    def start_extras(self, responses: Responses, means: Array) -> Array:
        odds = 0.7 * self._counts(responses) / np.maximum(responses.item_counts, 1)[:, None]
        return np.hstack([self.inner.start_extras(responses, means), odds / (1 - odds.sum(1, keepdims=True))])

    def parts(self, coded: Grid) -> tuple[Array, list[Part]]:
        rows = range(1 + self.first, 1 + self.first + len(self._places))

        def on_heaps(found: SparseGrid) -> Terms:
            usual = self._discrete.parts(found)[1][0][1](found)  # the first kind of term serves any response
            return Heaps(found.with_values(1.0 * self._heap(found.item, found.values)), usual.data, rows, usual)

        def elsewhere(found: SparseGrid) -> Terms:
            return Heaps(
                found.with_values(np.full(len(found.values), -1.0)), np.empty((0, len(found.values))), rows, None
            )

        is_on = self._heap(coded.per_item(np.arange(coded.shape[0])), coded.values) >= 0
        normal, parts = self.inner.parts(others := coded.with_values(np.where(is_on, np.nan, coded.values)))
        could_be = ~np.isnan(others.values) & coded.per_item(np.isfinite(self._places).max(0))
        return normal, [*parts, (is_on, on_heaps), (could_be, elsewhere)]

    def interval(self, item: Array, coded: Array) -> tuple[Array, Array]:
        return self.inner.interval(item, np.where(self._heap(item, coded) < 0, coded, np.nan))

    def at_least(self, given: Given, share: Array) -> Array:
        reached = np.array([own[given.item] >= share - _SAME for own in self.coding.heap_shares])
        return self._with_heaps(given, self.inner.at_least(given, share), reached)

    def mean(self, given: Given) -> Array:
        return self._with_heaps(given, self.inner.mean(given), self.coding.heap_shares)

    def on_bounds(self, given: Given) -> tuple[Array, Array]:
        (low, high), places = self.inner.on_bounds(given), self._places[:, given.item]
        return self._with_heaps(given, low, places < _SAME), self._with_heaps(given, high, places > 1 - _SAME)

    def _on_heap(self, given: Given, coded: Array) -> tuple[Array, Array, Array]:
        """For responses on a heap: their chance by way of θ, the probability that they came that way, and its slope."""
        (usual, shares), heap = self._shares(given), self._heap(given.item, coded)
        chance = usual * self._discrete.position(given, Spread(*np.zeros(3)), coded).at
        share = sum(own * (heap == place) for place, own in enumerate(shares))
        return (
            chance,
            np.where(share > 0, chance / (chance + share + 1e-300), 1.0),
            self._discrete.observed(given, coded)[1],
        )

    def information(self, given: Given) -> Array:
        total = self._shares(given)[0] * self.inner.information(given)
        for own in self._places:  # what such a response says of θ is diluted
            chance, followed, slope = self._on_heap(
                given, logit(np.nan_to_num(own[given.item], nan=0.5)) + 0 * given.eta
            )
            total = total - chance * (1 - followed) * slope**2 * np.isfinite(own[given.item])
        return np.maximum(total, 0)

    def draw(self, given: Given, residual: Array, rng: np.random.Generator) -> Array:
        values, chance = self.inner.draw(given, residual, rng), rng.random(residual.shape)
        for total, own in reversed(list(zip(np.cumsum(self._shares(given)[1], 0), self._places, strict=True))):
            values = np.where((chance < total) & np.isfinite(own[given.item]), logit(own[given.item]), values)
        return values

    def position(self, given: Given, spread: Spread, coded: Array) -> Position:
        heap, usual = self._heap(given.item, coded), self._shares(given)[0]
        inner = self.inner.position(given, spread, coded)
        if self._discrete is not self.inner:
            inner = Position(*np.where(heap < 0, inner, self._discrete.position(given, spread, coded)))
        gaps = np.array([expit(coded) - own[given.item] for own in self._places])
        sides = gaps > _SAME, abs(gaps) <= _SAME, gaps < -_SAME
        below, at, above = (self._with_heaps(given, own, side) for own, side in zip(inner[:3], sides, strict=True))
        return Position(below, at, above, np.where(heap < 0, inner.log + np.log(usual), np.log(at + 1e-300)))

    def atoms(self, given: Given) -> Iterator[Atom]:
        # A response that ignores θ counts as neither fitting nor misfitting.
        usual, ones = self._shares(given)[0], np.ones(given.eta.shape)
        yield Atom((1 - usual) * ones, ones, 0 * ones, 0.0)
        yield from (atom._replace(chance=usual * atom.chance) for atom in self.inner.atoms(given))

    def observed(self, given: Given, coded: Array) -> tuple[Array, Array]:
        (deviance, score), followed = self.inner.observed(given, coded), self._on_heap(given, coded)[1]
        return 1 + followed * (deviance - 1), followed * score

    def residual(self, given: Given, coded: Array) -> tuple[Array, Array]:
        fitted, residual = self.inner.residual(given, coded)
        return fitted, self._on_heap(given, coded)[1] * residual
