"""Items of several families in one test."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from contirt.arrays import Array
from contirt.data.grid import Grid
from contirt.data.responses import Responses
from contirt.families.base import Atom, Extra, Family, Given, Part, Position, Spread


@dataclass(frozen=True, eq=False)
class Mixed(Family):
    """Each member with the items that are its own. Only the first may have extra parameters."""

    members: tuple[tuple[Family, Array], ...]

    def _merged(self, item: Array | slice, ask: Callable[[Family], Any]) -> Any:
        """Every member's answer for its own items. What it makes of the others' means nothing."""
        with np.errstate(all="ignore"):
            merged = ask(self.members[0][0])
            for family, items in self.members[1:]:
                answer = ask(family)
                if isinstance(answer, tuple):
                    merged = tuple(np.where(items[item], new, old) for new, old in zip(answer, merged, strict=True))
                else:
                    merged = np.where(items[item], answer, merged)
        return merged

    @property
    def extras(self) -> tuple[Extra, ...]:
        return self.members[0][0].extras

    @property
    def fixed_variance(self) -> Array:
        return self._merged(slice(None), lambda family: family.fixed_variance)

    @property
    def names(self) -> Array:
        return self._merged(slice(None), lambda family: family.names)

    @property
    def is_normal_inside(self) -> bool:
        return all(family.is_normal_inside for family, _ in self.members)

    def has_extras(self, responses: Responses) -> Array:
        return self.members[0][0].has_extras(responses)

    def start(self, means: Array, variances: Array, unique: Array) -> tuple[Array, Array]:
        return self._merged(slice(None), lambda family: family.start(means, variances, unique))

    def start_extras(self, responses: Responses, means: Array) -> Array:
        return self.members[0][0].start_extras(responses, means)

    def allows(self, extras: Array) -> bool:
        return self.members[0][0].allows(extras)

    def parts(self, coded: Grid) -> tuple[Array, list[Part]]:
        found = [
            family.parts(coded.with_values(np.where(coded.per_item(items), coded.values, np.nan)))
            for family, items in self.members
        ]
        return np.any([normal for normal, _ in found], 0), [part for _, parts in found for part in parts]

    def interval(self, item: Array, coded: Array) -> tuple[Array, Array]:
        return self._merged(item, lambda family: family.interval(item, coded))

    def at_least(self, given: Given, share: Array) -> Array:
        return self._merged(given.item, lambda family: family.at_least(given, share))

    def mean(self, given: Given) -> Array:
        return self._merged(given.item, lambda family: family.mean(given))

    def on_bounds(self, given: Given) -> tuple[Array, Array]:
        return self._merged(given.item, lambda family: family.on_bounds(given))

    def information(self, given: Given) -> Array:
        return self._merged(given.item, lambda family: family.information(given))

    def draw(self, given: Given, residual: Array, rng: np.random.Generator) -> Array:
        return self._merged(given.item, lambda family: family.draw(given, residual, rng))

    def position(self, given: Given, spread: Spread, coded: Array) -> Position:
        return Position(*self._merged(given.item, lambda family: family.position(given, spread, coded)))

    def atoms(self, given: Given) -> Iterator[Atom]:
        for family, items in self.members:
            atoms = family.atoms(given)
            while True:
                with np.errstate(all="ignore"):
                    if (atom := next(atoms, None)) is None:
                        break
                yield Atom(*(np.where(items[given.item], field, 0.0) for field in atom))

    def observed(self, given: Given, coded: Array) -> tuple[Array, Array]:
        return self._merged(given.item, lambda family: family.observed(given, coded))

    def residual(self, given: Given, coded: Array) -> tuple[Array, Array]:
        return self._merged(given.item, lambda family: family.residual(given, coded))

    def ml_shift(self, given: Given) -> Array:
        return self._merged(given.item, lambda family: family.ml_shift(given))
