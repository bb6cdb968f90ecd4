"""Items × persons values, stored densely or sparsely behind one interface.

Formulas are written once: `per_item` and `per_person` spread a vector so that it lines up with `values`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix


@dataclass(frozen=True, eq=False)
class Grid(ABC):
    """One value for each response. NaN marks a response that is missing."""

    values: Array

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """Items and persons."""

    @abstractmethod
    def per_item(self, vector: Array) -> Array:
        """Spread (..., items) over the responses."""

    @abstractmethod
    def per_person(self, vector: Array) -> Array:
        """Spread (..., persons) over the responses."""

    @abstractmethod
    def by_item(self, values: Array) -> Array:
        """Sum per-response values within each item."""

    @abstractmethod
    def by_person(self, values: Array) -> Array:
        """Sum per-response values within each person."""

    @abstractmethod
    def product(self, items: Array, persons: Array) -> Array:
        """`items.T @ persons` at the responses, from (terms, items) and (terms, persons)."""

    @abstractmethod
    def matrix(self, values: Array) -> Matrix:
        """Per-response values as an items × persons matrix."""

    @abstractmethod
    def entries(self, chosen: Array) -> SparseGrid:
        """The responses where `chosen` holds."""

    @abstractmethod
    def take(self, persons: Array | slice) -> Self:
        """These persons' responses."""

    @abstractmethod
    def places(self, among: SparseGrid) -> Array:
        """The position of each of some of the responses among the flattened values."""

    @abstractmethod
    def of_items(self, values: Array, items: Array | slice) -> Array:
        """Per-response values that include those of these items: just those, where that saves work."""

    @abstractmethod
    def table(self) -> Array:
        """The values as an items × persons array."""

    @abstractmethod
    def pooled(self, pool: Array, strides: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each pool of items, the values of every `stride`-th person, and the item and person of each."""

    @property
    @abstractmethod
    def extremes(self) -> tuple[Array, Array]:
        """Each item's least and greatest value; NaN if it has none."""

    def with_values(self, values: Array) -> Self:
        """Other values in the same places."""
        return replace(self, values=values)

    @cached_property
    def complete(self) -> bool:
        """Whether every person answered every item."""
        return self.values.ndim > 1 and not np.isnan(self.values.min(initial=0.0))

    @cached_property
    def item_counts(self) -> Array:
        """Responses to each item."""
        return np.full(self.shape[0], self.shape[1]) if self.complete else self.by_item(~np.isnan(self.values))

    @cached_property
    def person_counts(self) -> Array:
        """Responses of each person."""
        if self.complete:
            return np.broadcast_to(self.shape[0], self.shape[1])
        return self.by_person(~np.isnan(self.values))

    @property
    def width(self) -> float:
        """Stored values per person, which sets how many persons fit in a chunk."""
        return max(self.values.size / max(self.shape[1], 1), 1)

    def sample(self, values: int) -> Self:
        """Evenly spaced persons who hold about this many values."""
        stride = self.values.size // values
        return self.take(np.arange(0, self.shape[1], stride)) if stride > 1 else self

    def compact(self, most_dense: int = 200_000) -> Grid:
        """The same responses in whichever storage is faster. Up to `most_dense` cells, that is always the dense."""
        cells = self.shape[0] * self.shape[1]
        if cells > most_dense and self.item_counts.sum() < cells / 10:
            return self.entries(~np.isnan(self.values))
        return self if isinstance(self, DenseGrid) else DenseGrid(self.table())


@dataclass(frozen=True, eq=False)
class DenseGrid(Grid):
    """`values` is (..., items, persons)."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[-2], self.values.shape[-1]

    def per_item(self, vector: Array) -> Array:
        return vector[..., :, None]

    def per_person(self, vector: Array) -> Array:
        return vector[..., None, :]

    def by_item(self, values: Array) -> Array:
        return values.sum(-1)

    def by_person(self, values: Array) -> Array:
        return values.sum(-2)

    def product(self, items: Array, persons: Array) -> Array:
        return items.T @ persons

    def matrix(self, values: Array) -> Matrix:
        return values

    def entries(self, chosen: Array) -> SparseGrid:
        person, item = np.nonzero(chosen.T)
        return SparseGrid(self.values[item, person], item, person, self.shape)

    def take(self, persons: Array | slice) -> Self:
        return self.with_values(self.values[:, persons] if isinstance(persons, slice) else self.values.take(persons, 1))

    def places(self, among: SparseGrid) -> Array:
        return among.item * self.shape[1] + among.person

    def of_items(self, values: Array, items: Array | slice) -> Array:
        return values[..., items, :]

    def table(self) -> Array:
        return self.values

    def pooled(self, pool: Array, strides: Array) -> Iterator[tuple[Array, Array, Array]]:
        for place, stride in enumerate(strides):
            items = np.flatnonzero(pool == place)
            yield self.values[items, ::stride], items[:, None], np.arange(0, self.shape[1], stride)

    @cached_property
    def extremes(self) -> tuple[Array, Array]:
        return np.fmin.reduce(self.values, -1, initial=np.nan), np.fmax.reduce(self.values, -1, initial=np.nan)


@dataclass(frozen=True, eq=False)
class SparseGrid(Grid):
    """`values`, `item` and `person` list the responses, sorted by person."""

    item: Array
    person: Array
    size: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int]:
        return self.size

    @cached_property
    def starts(self) -> Array:
        """Where each person's responses begin, and where the last end."""
        return np.searchsorted(self.person, np.arange(self.size[1] + 1))

    def per_item(self, vector: Array) -> Array:
        return vector.take(self.item, -1)

    def per_person(self, vector: Array) -> Array:
        return vector.take(self.person, -1)

    def by_item(self, values: Array) -> Array:
        return self._sum(self.item, values, self.size[0])

    def by_person(self, values: Array) -> Array:
        return self._sum(self.person, values, self.size[1])

    @staticmethod
    def _sum(index: Array, values: Array, length: int) -> Array:
        if values.dtype == bool:
            return np.bincount(index[values], minlength=length)
        if values.ndim == 1:
            return np.bincount(index, values, length)
        sums = [np.bincount(index, row, length) for row in values.reshape(np.prod(values.shape[:-1]), len(index))]
        return np.array(sums).reshape(*values.shape[:-1], length)

    def product(self, items: Array, persons: Array) -> Array:
        return np.einsum("tm,tm->m", self.per_item(items), self.per_person(persons))

    def matrix(self, values: Array) -> Matrix:
        return sparse.csc_array((values, self.item, self.starts), shape=self.size)

    def entries(self, chosen: Array) -> SparseGrid:
        return SparseGrid(self.values[chosen], self.item[chosen], self.person[chosen], self.size)

    def slots(self, persons: Array | slice) -> tuple[Array, Array]:
        """Where the responses of these persons are stored, and how many each has."""
        first = self.starts[:-1][persons]
        counts = self.starts[1:][persons] - first
        return np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts), counts

    def take(self, persons: Array | slice) -> Self:
        source, counts = self.slots(persons)
        person = np.repeat(np.arange(len(counts)), counts)
        return type(self)(self.values[source], self.item[source], person, (self.size[0], len(counts)))

    def places(self, among: SparseGrid) -> Array:
        keys, wanted = (grid.person.astype(np.int64) * self.size[0] + grid.item for grid in (self, among))
        order = np.argsort(keys, kind="stable")
        return order[np.searchsorted(keys[order], wanted)]

    def of_items(self, values: Array, items: Array | slice) -> Array:
        return values

    def table(self) -> Array:
        table = np.full(self.size, np.nan)
        table[self.item, self.person] = self.values
        return table

    def pooled(self, pool: Array, strides: Array) -> Iterator[tuple[Array, Array, Array]]:
        kept = np.flatnonzero(self.person % self.per_item(strides[pool]) == 0)
        pools = pool[self.item[kept]]
        ends = np.cumsum(np.bincount(pools, minlength=len(strides)))
        for part in np.split(kept[np.argsort(pools, kind="stable")], ends[:-1]):
            yield self.values[part], self.item[part], self.person[part]

    @cached_property
    def extremes(self) -> tuple[Array, Array]:
        least, greatest = np.full((2, self.size[0]), np.nan)
        np.fmin.at(least, self.item, self.values)
        np.fmax.at(greatest, self.item, self.values)
        return least, greatest
