"""The factors of a likelihood that are not the density of a normal logit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from contirt.arrays import Array
from contirt.data.grid import SparseGrid
from contirt.families.chances import Chance


@dataclass(frozen=True, eq=False)
class Terms(ABC):
    """One function of η for each response in `grid`, log-concave but for heaps. Equal responses have equal terms."""

    grid: SparseGrid
    data: Array  # (rows, responses): whatever `chance` needs of each

    has_residual: ClassVar[bool] = True  # whether its η includes the part of a residual that items share

    tail_allowance: ClassVar[float] = 0.0  # in bends: a logistic curve needs closer nodes than its bend says

    @abstractmethod
    def chance(self, eta: Array, shape: Array, var: Array | None = None) -> Chance:
        """At (..., responses) values of η, or over normal ones with this variance.

        `shape` is (1 + extras, items): ψ, and then the family's extra parameters.
        """

    @abstractmethod
    def sharpness(self, shape: Array) -> Array:
        """For each item, about the greatest bend that a term can have."""

    def take(self, persons: Array | slice) -> Self:
        """Those of these persons."""
        return replace(self, grid=self.grid.take(persons), data=self.data[:, self.grid.slots(persons)[0]])

    def pick(self, responses: Array) -> Self:
        """Those of these responses, which need not stay sorted by person."""
        return replace(self, grid=self.grid.entries(responses), data=self.data[:, responses])

    @cached_property
    def cases(self) -> tuple[Array, Array]:
        """One response for each distinct pair of an item and a value, and every response's place among those."""
        values, distinct = pd.factorize(self.grid.values)
        case, pairs = pd.factorize(values * self.grid.shape[0] + self.grid.item)
        first = np.empty(len(pairs) if len(distinct) else 0, dtype=np.intp)
        first[case] = np.arange(len(case))
        return first, case

    def incidence(self, case: Array, count: int) -> sparse.csr_array:
        """(persons, cases): which of `count` cases each person has."""
        return sparse.csr_array((np.ones(len(case)), case, self.grid.starts), (self.grid.shape[1], count))

    @cached_property
    def case_incidence(self) -> sparse.csr_array:
        """`incidence` of `cases`."""
        return self.incidence(self.cases[1], len(self.cases[0]))

    @cached_property
    def _each_response(self) -> sparse.csr_array:
        return self.incidence(np.arange(len(self.grid.values)), len(self.grid.values))

    @cached_property
    def _each_item(self) -> sparse.csr_array:
        count = len(self.grid.values)
        return sparse.csr_array((np.ones(count), (self.grid.item, np.arange(count))), (self.grid.shape[0], count))

    def by_item(self, values: Array) -> Array:
        """Sum (rows, responses) within each item."""
        return (self._each_item @ values.T).T

    def by_person(self, values: Array) -> Array:
        """Sum (..., responses) within each person."""
        if prod(values.shape[:-1]) == 1:
            return np.bincount(self.grid.person, values.ravel(), self.grid.shape[1]).reshape(*values.shape[:-1], -1)
        flat = values.reshape(prod(values.shape[:-1]), values.shape[-1])
        return (self._each_response @ flat.T).T.reshape(*values.shape[:-1], self.grid.shape[1])
