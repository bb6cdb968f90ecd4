"""The parameter table: the rows of every block, and the map from their free parameters to cells."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from contirt.arrays import Array
from contirt.families import Family
from contirt.model.cells import CellMap
from contirt.model.formulas import Constraints, Formulas
from contirt.model.occasions import Join
from contirt.model.parameters import Parameters
from contirt.model.reduced import Reduced
from contirt.model.rows import FIXED, Rows, Variables

MOST_PARAMETERS = 12_500
MOST_FACTORS = 20
MOST_CORRELATED = 60


@dataclass(frozen=True, eq=False)
class ParameterTable(CellMap):
    """`rows.free` is each row's position among the free parameters, and `cell` its cell in its block."""

    rows: Rows
    cell: Array
    variables: Variables
    blocks: tuple[Hashable, ...]
    family: Family
    answered: Array  # (blocks, items)
    available: Array  # the same: whether the item has parameters there, having been answered or being wholly shared
    borrows: Array  # the same: whether it has too few responses there for parameters of its own
    unit: Array  # (blocks, factors): see `sharing.identify`
    origin: Array
    as_lavaan: bool  # whether θ keeps the scale of its rows, and points the way of its first clear indicator
    formulas: Formulas
    constraints: Constraints | None  # beyond ties and fixed values
    reduced: Reduced | None  # the form that one row's likelihood takes, if it is not this one
    join: Join | None = None  # if the blocks are occasions
    joined: ParameterTable | None = None  # what it makes of them, with the same free parameters

    @property
    def whole(self) -> ParameterTable:
        """The table that has every covariance in one block."""
        return self.joined or self

    @property
    def has_units(self) -> bool:
        """Whether several rows of the data belong to one person or cluster."""
        return bool(self.join or self.layout.upper)

    @property
    def evaluated(self) -> CellMap:
        """The map that the likelihood works on."""
        return self.reduced or self

    @cached_property
    def npar(self) -> int:
        """The number of free parameters, less that of the equalities among them."""
        if self.constraints is None or not self.constraints.is_equality.any():
            return self.size
        x = np.random.default_rng(0).uniform(0.3, 0.6, self.size)
        normals = np.nan_to_num(self.jacobian(self.constraints.values, x)[self.constraints.is_equality], nan=1.0)
        return self.size - int(np.linalg.matrix_rank(normals))

    def holds(self, parameters: Parameters) -> bool:
        if not super().holds(parameters) or self.constraints is None:
            return super().holds(parameters)
        values = self.constraints.values(parameters)
        return bool((np.where(self.constraints.is_equality, -abs(values), values) > -1e-6).all())

    @cached_property
    def measures(self) -> Array:
        """(blocks, items, factors): which items are indicators of which factors."""
        rows, named = self.rows, self.variables
        chosen = rows.is_loading & rows.acts & (named.item_of[rows.rhs] >= 0) & np.isin(rows.lhs, named.latent)
        flags = np.full((len(self.blocks), len(self.items), len(self.factors)), False)
        flags[rows.block[chosen], named.item_of[rows.rhs[chosen]], rows.lhs[chosen] - len(self.items)] = True
        return flags

    @property
    def indicators(self) -> Array:
        """Which observed variables measure a factor. The others are outcomes or predictors."""
        return self.measures.sum((0, 2)) > 0

    @property
    def items(self) -> tuple[Hashable, ...]:
        """Their names."""
        return self.variables.items

    @property
    def factors(self) -> tuple[str, ...]:
        """Their names."""
        return self.variables.factors

    @property
    def structural(self) -> tuple[Hashable, ...]:
        """The names of the layout's factors, of which a carrier and a cluster effect have their item's."""
        return tuple(each.name for each in self.variables.numbered[len(self.items) : self.variables.one])

    @property
    def covariates(self) -> tuple[str, ...]:
        """The names of the terms that predict factors or items."""
        return self.variables.covariates

    @property
    def class_covariates(self) -> tuple[str, ...]:
        """The names of the terms that predict the class."""
        return self.variables.class_covariates

    @cached_property
    def group_of(self) -> Array:
        """The group of each block."""
        return np.arange(len(self.blocks)) // self.layout.classes

    @property
    def is_mixture(self) -> bool:
        """Whether there are several latent classes."""
        return self.layout.class_terms > 0

    def flagged(self, chosen: Array) -> Parameters:
        """(blocks, cells): whether a cell is that of one of the `chosen` rows."""
        flags = self.layout.filled(False, len(self.blocks))
        flags.cells[self.rows.block[chosen], self.cell[chosen]] = True
        return flags

    @cached_property
    def measured_by(self) -> Array:
        """(factors, factors): which paths are loadings of a factor on a higher one."""
        return self.flagged(self.rows.is_loading).paths[..., : self.layout.factors].max(0)

    @cached_property
    def one_scale(self) -> bool:
        """Whether scores can be compared between blocks, and along moderators."""
        measured, trends = np.flatnonzero(self.measures.any((0, 1))), self.free.trends
        is_steady = (trends.coefs[:, :, : self.layout.factors + 1] == FIXED).all((1, 2)) & self.answered
        if (
            self.layout.moderators
            and not (self.acts.loadings & is_steady[..., None]).any(1)[:, : len(self.factors)][:, measured].all()
        ):
            return False
        return bool(((self.unit == self.unit[0]) & (self.origin == self.origin[0]))[:, measured].all())
