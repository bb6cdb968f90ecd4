"""Rounded responses, of which some were rounded further: to fives, say, or to tens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from contirt.arrays import Array
from contirt.data.grid import Grid, SparseGrid
from contirt.data.responses import Responses
from contirt.families.base import Atom, Extra, Given, Part, Position, Spread
from contirt.families.blends import Blend, Usual, Way, odds_extra, shares_of
from contirt.families.chances import FAR, Chance
from contirt.families.interval import Intervals, Rounded
from contirt.families.terms import Terms


@dataclass(frozen=True, eq=False)
class Nested(Intervals):
    """`data` has three rows for each step: the ends of its nearest interval, and whether the response is on it.

    For responses that are on no coarser step, it has only the first two.
    """

    rows: range  # of the coarser steps' odds, among ψ and the extras

    def chance(self, eta: Array, shape: Array, var: Array | None = None) -> Chance:
        if len(self.data) == 2:
            return Usual(super().chance(eta, shape, var), self.rows, self.grid.per_item(shape), eta)
        steps = zip((None, *self.rows), np.split(self.data, 1 + len(self.rows)), strict=True)
        ways = [Way(row, own[2] > 0, Intervals(self.grid, own).chance(eta, shape, var)) for row, own in steps]
        return Blend(ways, self.grid.per_item(shape), eta)


@dataclass(frozen=True, eq=False)
class Coarsened(Rounded):
    """`first` is the position of its own extras among all."""

    first: int

    @cached_property
    def _steps(self) -> list[Rounded]:
        """The family of each step, the scale's own first."""
        return [Rounded(self.coding), *(Rounded(self.coding.in_steps(step)) for step in self.coding.coarser_steps)]

    @property
    def extras(self) -> tuple[Extra, ...]:
        return tuple(odds_extra("step", step) for step in self.coding.coarser_steps)

    @staticmethod
    def _counts_on_steps(responses: Responses) -> Array:
        """(groups, steps, items); zero where a step is no coarser than the item's."""
        found = []
        for coding, grid in zip(responses.codings, responses.group_grids, strict=True):
            item, steps = grid.per_item(np.arange(grid.shape[0])), Coarsened(coding, 0)._steps[1:]
            found.append(
                [grid.by_item(own.is_value(item, grid.values)) * (own.coding.step != coding.step) for own in steps]
            )
        return np.array(found)

    def has_extras(self, responses: Responses) -> Array:
        return responses.summed(self._counts_on_steps) > 0

    def start_extras(self, responses: Responses, means: Array) -> Array:
        # Each step's values hold those rounded to it, and their part of those rounded to any other.
        sizes = np.array([each.coding.step for each in self._steps]).T
        ratios = np.round(sizes / sizes[:, :1]).astype(int)
        reach = ratios[:, None] / np.lcm(ratios[:, :, None], ratios[:, None])
        seen = (self._counts_on_steps(responses) / np.maximum(responses.item_counts, 1)[:, None]).mT
        shares = np.linalg.pinv(reach) @ np.concatenate([np.ones((*seen.shape[:2], 1)), seen], -1)[..., None]
        shares = np.maximum(shares[..., 0], 0.02).mT
        return shares[:, 1:] / shares[:, :1]

    def _data(self, item: Array, coded: Array) -> Array:
        rows = [
            (
                *np.clip(each.interval(item, each.nearest(item, coded) if place else coded), -FAR, FAR),
                each.is_value(item, coded) | (place == 0),
            )
            for place, each in enumerate(self._steps)
        ]
        return np.array([row for three in rows for row in three])

    def parts(self, coded: Grid) -> tuple[Array, list[Part]]:
        def nested(found: SparseGrid, size: int | None = None) -> Terms:
            rows = range(1 + self.first, 1 + self.first + len(self.extras))
            return Nested(found, self._data(found.item, found.values)[:size], rows)

        item = coded.per_item(np.arange(coded.shape[0]))
        is_round = np.max([each.is_value(item, coded.values) for each in self._steps[1:]], 0)
        others = ~is_round & ~np.isnan(coded.values)
        return np.full(coded.values.shape, False), [(is_round, nested), (others, partial(nested, size=2))]

    def _shares(self, given: Given) -> Array:
        return shares_of(given.extras[self.first : self.first + len(self.extras)])

    def _mixed(self, given: Given, ask: Callable[[Rounded], Any]) -> Any:
        return sum(share * np.array(ask(each)) for share, each in zip(self._shares(given), self._steps, strict=True))

    def at_least(self, given: Given, share: Array) -> Array:
        return self._mixed(given, lambda each: each.at_least(given, share))

    def mean(self, given: Given) -> Array:
        return self._mixed(given, lambda each: each.mean(given))

    def on_bounds(self, given: Given) -> tuple[Array, Array]:
        low, high = self._mixed(given, lambda each: each.on_bounds(given))
        return low, high

    def draw(self, given: Given, residual: Array, rng: np.random.Generator) -> Array:
        chance = rng.random(residual.shape)
        chosen = sum(chance > total for total in np.cumsum(self._shares(given), 0)[:-1])
        return np.choose(chosen, [each.draw(given, residual, rng) for each in self._steps])

    def _by_step(self, given: Given, spread: Spread, coded: Array) -> Iterator[Position]:
        """Each step's part in the position. A response that is not one of its values has no chance there."""
        for place, (share, each) in enumerate(zip(self._shares(given), self._steps, strict=True)):
            nearest = each.nearest(given.item, coded) if place else coded
            below, at, above, log = each.position(given, spread, nearest)
            is_on = each.is_value(given.item, coded) | (place == 0)
            below, above = below + at * (~is_on & (nearest < coded)), above + at * (~is_on & (nearest > coded))
            with np.errstate(divide="ignore"):
                yield Position(share * below, share * at * is_on, share * above, log + np.log(share * is_on))

    @np.errstate(invalid="ignore")  # where a response is missing
    def position(self, given: Given, spread: Spread, coded: Array) -> Position:
        parts = np.array(list(self._by_step(given, spread, coded)))
        below, at, above = parts[:, :3].sum(0)
        return Position(below, at, above, np.logaddexp.reduce(parts[:, 3]))

    def atoms(self, given: Given) -> Iterator[Atom]:
        # As if each response's step were known, which tells next to nothing more.
        for share, each in zip(self._shares(given), self._steps, strict=True):
            yield from (atom._replace(chance=share * atom.chance) for atom in each.atoms(given))

    @np.errstate(invalid="ignore")
    def observed(self, given: Given, coded: Array) -> tuple[Array, Array]:
        logs = np.array([each.log for each in self._by_step(given, Spread(*np.zeros(3)), coded)])
        found = [
            each.observed(given, each.nearest(given.item, coded) if place else coded)
            for place, each in enumerate(self._steps)
        ]
        deviance, score = (np.exp(logs - np.logaddexp.reduce(logs))[:, None] * found).sum(0)
        return deviance, score
