"""The parameter table: the rows of every block, and the map from their free parameters to cells."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from contirt.arrays import Array
from contirt.data.responses import Responses
from contirt.errors import ModelError
from contirt.families import Family, family_of
from contirt.model.cells import CellMap, cells_of
from contirt.model.defaults import template_rows
from contirt.model.parameters import Layout, Parameters
from contirt.model.rows import FIXED, Rows, Variables
from contirt.model.sharing import identify, label_blocks, shared_rows
from contirt.model.spec import Spec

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
    unit: Array  # (blocks, factors): see `sharing.identify`
    origin: Array

    @property
    def items(self) -> tuple[Hashable, ...]:
        """Their names."""
        return self.variables.items

    @property
    def factors(self) -> tuple[str, ...]:
        """Their names."""
        return self.variables.factors

    @property
    def covariates(self) -> tuple[str, ...]:
        """The names of the terms that predict factors or items."""
        return self.variables.covariates

    @property
    def class_covariates(self) -> tuple[str, ...]:
        """The names of the terms that predict the class."""
        return self.variables.class_covariates

    @property
    def is_mixture(self) -> bool:
        """Whether the blocks are latent classes, and there are several."""
        return self.layout.class_terms > 0

    def flagged(self, chosen: Array) -> Parameters:
        """(blocks, cells): whether a cell is that of one of the `chosen` rows."""
        flags = self.layout.filled(False, len(self.blocks))
        flags.cells[self.rows.block[chosen], self.cell[chosen]] = True
        return flags

    @cached_property
    def measured_by(self) -> Array:
        """(factors, factors): which paths are loadings of a factor on a higher one."""
        return self.flagged(self.rows.is_loading).paths[0, :, : self.layout.factors]

    @cached_property
    def one_scale(self) -> bool:
        """Whether scores of different blocks can be compared."""
        measured = self.acts.loadings.any((0, 1))
        return bool(((self.unit == self.unit[0]) & (self.origin == self.origin[0]))[:, measured].all())


def build_table(responses: Responses, spec: Spec) -> ParameterTable:
    """Repeat one block's rows over the groups or classes, share what is equal, and identify each block."""
    roles, family = responses.persons.roles, family_of(responses.coding)
    variables = Variables(
        responses.coding.items,
        spec.syntax.factors if spec.syntax else ("theta",),
        tuple(name for _, name in roles.covariates.terms),
        tuple(name for _, name in roles.class_covariates.terms),
        tuple(extra.name for extra in family.extras),
    )
    template = template_rows(responses, spec, variables, family)
    layout = _layout(template, variables, family)
    blocks = tuple(range(1, spec.classes + 1)) if spec.classes else roles.groups or (1,)
    if len(blocks) * layout.size > 100 * MOST_PARAMETERS:
        raise _too_large(f"{len(blocks):,} blocks of {layout.items:,} items")

    # A parameter is first known by its earliest cell, in its block or before all blocks if they share it. A label
    # is one parameter wherever it stands, whatever else is shared.
    cells = cells_of(template, variables, layout)
    shared = shared_rows(template, spec, variables) if len(blocks) > 1 else False
    offsets, rows = layout.size * np.arange(1, len(blocks) + 1)[:, None], template.tiled(len(blocks))
    rows.free[:] = np.where(template.free == FIXED, FIXED, cells[0] + offsets * np.logical_not(shared)).ravel()
    label_blocks(rows, len(blocks), single_class=spec.classes == 1)
    firsts = dict[str, int]()
    for row in np.flatnonzero((rows.label != "") & (rows.free != FIXED)):
        own = cells[0, row % len(template)] + offsets[rows.block[row], 0]
        rows.free[row] = firsts.setdefault(rows.label[row], own)
    rows.free[(rows.block == 0) & (rows.lhs == variables.membership)] = FIXED

    values, cells, own = layout.defaults(len(blocks)), np.tile(cells, len(blocks)), (cells[0] + offsets).ravel()
    answered = np.broadcast_to(responses.item_counts > 0, (len(blocks), layout.items))
    informed, available = (
        _informed(rows, variables, answered, family.has_extras(responses)),
        np.full(answered.shape, True),
    )
    if not informed.all():
        idle = (rows.free != FIXED) & ~np.isin(rows.free, rows.free[informed])
        rows.free[idle], rows.value[idle] = FIXED, values.cells[0, cells[0, idle]]
        lacking = idle & (cells[0] < layout.slices["psi"].stop)
        available[rows.block[lacking], rows.target[lacking]] = False
    unit, origin = identify(rows, variables, informed, own)

    distinct, positions = np.unique(np.append(rows.free, FIXED), return_inverse=True)
    if len(distinct) - 1 > MOST_PARAMETERS:
        raise _too_large(f"{len(distinct) - 1:,} free parameters")
    rows.free[:], free = positions[:-1] - 1, layout.filled(FIXED, len(blocks))
    free.cells[rows.block, cells], values.cells[rows.block, cells] = rows.free, rows.value
    family = family_of(responses.coding, layout.correlated)
    return ParameterTable(free, values, rows, cells[0], variables, blocks, family, answered, available, unit, origin)


def _layout(template: Rows, variables: Variables, family: Family) -> Layout:
    count, of_items = len(variables.items), template.target < len(variables.items)
    pairs = of_items & template.is_covariance & (template.lhs != template.rhs)
    correlated = sorted({*template.lhs[pairs].tolist(), *template.rhs[pairs].tolist()})
    if len(variables.factors) > MOST_FACTORS or len(correlated) > MOST_CORRELATED:
        raise ModelError(
            f"At most {MOST_FACTORS} factors, and {MOST_CORRELATED} items with correlated residuals, "
            "are supported. Fit the model in parts."
        )
    return Layout(
        items=count,
        factors=len(variables.factors),
        covariates=len(variables.covariates),
        direct=bool((of_items & (template.source > variables.one) & (template.source < variables.membership)).any()),
        extras=family.extras,
        correlated=tuple(correlated),
        class_terms=int(np.count_nonzero(template.lhs == variables.membership)),
    )


def _informed(rows: Rows, variables: Variables, answered: Array, has_extras: Array) -> Array:
    """Which rows some response bears on."""
    seen = np.full((len(answered), variables.first_extra + len(variables.extras)), True)
    seen[:, : answered.shape[1]] = answered
    informed, extras = seen[rows.block, rows.lhs] & seen[rows.block, rows.rhs], rows.rhs >= variables.first_extra
    if extras.any():
        has_extras = np.broadcast_to(has_extras, (len(answered), *has_extras.shape[1:]))
        informed[extras] = has_extras[rows.block[extras], rows.rhs[extras] - variables.first_extra, rows.lhs[extras]]
    return informed


def _too_large(size: str) -> ModelError:
    return ModelError(
        f"The model has {size}, and at most {MOST_PARAMETERS:,} free parameters are supported. "
        "Use fewer groups, classes or items, or share more with equal=."
    )
