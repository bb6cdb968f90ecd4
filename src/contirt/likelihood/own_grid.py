"""A grid in which every response has item parameters of its own, so that formulas for items serve moderated ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from contirt.arrays import Array, Matrix
from contirt.data.grid import DenseGrid, SparseGrid


@dataclass(frozen=True, eq=False)
class OwnGrid(DenseGrid):
    """What other grids take or give per item is here (..., items × `covered` persons), of whom it has `columns`."""

    covered: int
    columns: Array | slice

    def per_item(self, vector: Array) -> Array:
        return vector.reshape(*vector.shape[:-1], self.shape[0], self.covered)[..., self.columns]

    def by_item(self, values: Array) -> Array:
        return self.among_covered(values).reshape(*values.shape[:-2], -1)

    def among_covered(self, values: Array) -> Array:
        """(..., persons) values, with zeros for the covered persons who are not its own."""
        if isinstance(self.columns, slice):
            return values
        result = np.zeros((*values.shape[:-1], self.covered))
        result[..., self.columns] = values
        return result

    def product(self, items: Array, persons: Array) -> Array:
        return np.einsum("tjn,tn->jn", self.per_item(items), persons)

    def matrix(self, values: Array) -> Matrix:
        return _OwnMatrix(self, values)

    def take(self, persons: Array | slice) -> Self:
        return replace(super().take(persons), columns=np.arange(self.covered)[self.columns][persons])

    def places(self, among: SparseGrid) -> Array:
        return among.item // self.covered * self.shape[1] + among.person

    def own(self, entries: SparseGrid, like: Array) -> SparseGrid:
        """Some of the covered responses, with the items of a person who has their parameters: `like` has one."""
        item = entries.item * self.covered + like[entries.person]
        return SparseGrid(entries.values, item, entries.person, (self.shape[0] * self.covered, self.covered))


@dataclass(frozen=True, eq=False)
class _OwnMatrix:
    """Responses × persons, with one value in each row. It only multiplies."""

    grid: OwnGrid
    values: Array
    is_transposed: bool = False

    ndim = 2
    __array_ufunc__ = None  # or NumPy would take it for a scalar

    @property
    def T(self) -> _OwnMatrix:
        return replace(self, is_transposed=not self.is_transposed)

    def __rmatmul__(self, left: Array) -> Array:
        if self.is_transposed:
            return self.grid.by_item(self.grid.per_person(left) * self.values)
        return np.einsum("...jn,jn->...n", self.grid.per_item(left), self.values)

    def __matmul__(self, right: Array) -> Array:
        return (right.T @ self.T).T
