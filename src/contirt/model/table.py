"""The parameter table: the rows of every block, and the map from their free parameters to cells."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from contirt.arrays import Array, diagonal
from contirt.data.responses import Responses
from contirt.errors import ModelError, listed, shown
from contirt.families import Family, family_of
from contirt.model.blocks import block_names
from contirt.model.cells import CellMap, cells_of
from contirt.model.defaults import block_template, numbers_of
from contirt.model.formulas import Constraints, Formulas
from contirt.model.moderation import free_trends, seen_terms, varying_rows
from contirt.model.parameters import Layout, Parameters
from contirt.model.reduced import Reduced, needs_reduction
from contirt.model.rows import FIXED, Rows, Variables
from contirt.model.sharing import borrowing, follow_reference, identify, lend, shared_rows
from contirt.model.spec import Spec
from contirt.model.stated import require_items
from contirt.model.ties import read_names, tie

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
    reduced: Reduced | None  # the form that the likelihood takes, if it is not this one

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
        chosen = rows.is_loading & rows.acts & (named.item_of[rows.rhs] >= 0)
        flags = np.full((len(self.blocks), len(self.items), len(self.factors)), False)
        flags[rows.block[chosen], named.item_of[rows.rhs[chosen]], rows.lhs[chosen] - len(self.items)] = True
        return flags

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
        """The names of the layout's factors: the model's own, and then the items that have carriers."""
        return *self.factors, *(self.items[item] for item in self.variables.carried)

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


def build_table(responses: Responses, spec: Spec) -> ParameterTable:
    """Write each group's or class's rows, share what is equal, and identify each block."""
    family, syntax = family_of(responses.coding), spec.syntax
    variables = _variables(responses, spec, family)
    blocks, classes = block_names(responses.persons.roles.groups, spec.classes), spec.classes or 1
    group_of, class_of = np.divmod(np.arange(len(blocks)), classes)
    if syntax and spec.classes == 1 and syntax.varies:  # the start of a mixture has only the first class's labels
        syntax = replace(syntax, definitions={}, constraints=())
    compared = block_names((), spec.classes) if spec.classes else blocks  # what a text's c() runs over
    sections = syntax.of_blocks(compared, exactly=spec.classes != 1) if syntax else [()] * len(compared)
    distinct = len(compared) if syntax and syntax.varies else 1 + spec.preset.is_lavaan
    templates = [block_template(responses, spec, variables, family, *each) for each in enumerate(sections[:distinct])]
    layout = replace(layout_of(Rows.of_blocks(templates), variables, family), classes=classes)
    if len(blocks) * layout.size > 100 * MOST_PARAMETERS:
        raise _too_large(f"{len(blocks):,} blocks of {layout.items:,} items")
    copies = len(blocks) // len(compared)
    rows = Rows.of_blocks((templates + templates[-1:] * (len(compared) - len(templates))) * copies)
    sections = list(sections) * copies

    # A parameter is first known by its earliest cell, in its block or before all blocks if they share it. A label
    # is one parameter wherever it stands, whatever else is shared.
    cells, numbers = cells_of(rows, variables, layout), numbers_of(responses, variables)
    own = cells[0] + layout.size * (rows.block + 1)
    is_compared = len(blocks) > 1 or layout.moderators
    shared = shared_rows(rows, spec, variables, numbers) if is_compared else np.full(len(rows), False)
    if copies > 1:  # a class's items are the same in every group
        of_items = rows.is_loading | (variables.item_of[rows.target] >= 0)
        own = np.where(of_items, cells[0] + layout.size * (class_of[rows.block] + 1), own)
    formulas, pairs = read_names(syntax, sections, rows, cells[0], variables, numbers) if syntax else (Formulas(), [])
    keys, borrows = np.where(shared, cells[0], own), borrowing(responses, spec, len(blocks))
    if borrows.any():
        lend(keys, rows, cells[0], layout, spec, borrows, responses.item_counts.argmax(0))
    tie(rows, keys, pairs)
    rows.free[(class_of[rows.block] == 0) & (rows.lhs == variables.membership)] = FIXED

    values = layout.defaults(len(blocks))
    answered = responses.item_counts[group_of] > 0
    informed, available = (
        _informed(rows, variables, answered, family.has_extras(responses)[group_of]),
        np.full(answered.shape, True),
    )
    if not informed.all():
        idle = (rows.free != FIXED) & ~np.isin(rows.free, rows.free[informed])
        rows.free[idle], rows.value[idle] = FIXED, values.cells[0, cells[0, idle]]
        lacking = idle & (cells[0] < layout.slices["psi"].stop)
        available[rows.block[lacking], rows.target[lacking]] = False
    unit, origin = identify(rows, variables, informed, None if spec.preset.is_lavaan else own)

    if len(blocks) > 1 and not spec.preset.is_lavaan:
        follow_reference(rows, variables, cells[0], shared)
    positions = np.unique(np.append(rows.free, FIXED), return_inverse=True)[1]
    rows.free[:], free = positions[:-1] - 1, layout.filled(FIXED, len(blocks))
    free.cells[rows.block, cells], values.cells[rows.block, cells] = rows.free, rows.value
    if layout.moderators:
        held = shared | (rows.label != "") | np.isin(np.arange(len(rows)), pairs)
        free_trends(free, rows, cells, varying_rows(rows, variables, held, informed), seen_terms(responses)[group_of])
        if spec.trends is not None:
            values.trends.means[:], diagonal(values.trends.disturbance)[:] = spec.trends
    if (size := free.cells.max() + 1) > MOST_PARAMETERS:
        raise _too_large(f"{size:,} free parameters")
    reduced = _reduced(CellMap(free, values), rows, variables, family) if syntax else None
    family = family_of(responses.coding, (reduced or free).layout.correlated)
    constraints = spec.rotation if spec.rotation and layout.factors > 1 else formulas if formulas.constraints else None
    return ParameterTable(
        *(free, values, rows, cells[0], variables, blocks, family, answered, available, borrows, unit, origin),
        *(spec.preset.is_lavaan and not spec.rotation, formulas, constraints, reduced),
    )


def _variables(responses: Responses, spec: Spec, family: Family) -> Variables:
    roles, items, syntax = responses.persons.roles, responses.coding.items, spec.syntax
    _require_few(len(syntax.factors) if syntax else 1, 0)
    variables = Variables(
        items,
        syntax.factors if syntax else ("theta",),
        tuple(name for _, name in roles.covariates.terms),
        tuple(name for _, name in roles.class_covariates.terms),
        tuple(extra.name for extra in family.extras),
        tuple(place for place, item in enumerate(items) if item in syntax.carried) if syntax else (),
        tuple(name for _, name in roles.moderators.terms),
    )
    if syntax:
        require_items(syntax, variables)
    return variables


def _reduced(stated: CellMap, rows: Rows, variables: Variables, family: Family) -> Reduced | None:
    if not needs_reduction(stated):
        return None
    if variables.moderators:
        raise ModelError(
            "With moderators= no item can predict or covary with a factor, no variance can be fixed to zero and paths "
            "cannot form a loop. Use group=, or give a predictor as a covariate."
        )
    if family.extras:
        raise ModelError(
            'With boundary="inflated" no item can predict or covary with a factor, no variance can be fixed to zero '
            'and paths cannot form a loop. Use boundary="censored".'
        )
    for block, number in zip(
        *(each[(rows.lhs == rows.rhs) & ~rows.acts] for each in (rows.block, rows.lhs)), strict=True
    ):
        covaries = (
            rows.is_covariance & rows.acts & (rows.block == block) & ((rows.lhs == number) | (rows.rhs == number))
        )
        if others := [variables.numbered[other].name for other in (rows.lhs + rows.rhs - number)[covaries]]:
            name = variables.numbered[number].name
            raise ModelError(
                f"The variance of {shown(name)} is fixed to zero, so it cannot covary with {listed(others)}. Add the "
                f"line '{name} ~~ {' + '.join(f'0*{other}' for other in others)}', or free the variance."
            )
    reduced = Reduced.of(stated, len(variables.factors), family.has_variance)
    _require_few(0, len(reduced.layout.correlated))
    return reduced


def _require_few(factors: int, correlated: int) -> None:
    if factors > MOST_FACTORS or correlated > MOST_CORRELATED:
        raise ModelError(
            f"At most {MOST_FACTORS} factors, and {MOST_CORRELATED} observed variables that predict or have correlated "
            "residuals, are supported. Fit the model in parts."
        )


def layout_of(template: Rows, variables: Variables, family: Family) -> Layout:
    """The least that has a cell for each of these rows."""
    count, of_items = len(variables.items), template.target < len(variables.items)
    pairs = of_items & template.is_covariance & (template.lhs != template.rhs)
    correlated = sorted({*template.lhs[pairs].tolist(), *template.rhs[pairs].tolist()})
    _require_few(len(variables.factors), max(len(correlated), len(variables.carried)))
    return Layout(
        items=count,
        factors=variables.one - count,
        covariates=len(variables.covariates),
        direct=bool((of_items & (template.source > variables.one) & (template.source < variables.membership)).any()),
        extras=family.extras,
        correlated=tuple(correlated),
        class_terms=int(np.count_nonzero((template.lhs == variables.membership) & (template.block == 0))),
        moderators=len(variables.moderators),
    )


def _informed(rows: Rows, variables: Variables, answered: Array, has_extras: Array) -> Array:
    """Which rows some response bears on."""
    seen = np.full((len(answered), variables.first_extra + len(variables.extras)), True)
    seen[:, : answered.shape[1]] = answered
    informed, extras = seen[rows.block, rows.lhs] & seen[rows.block, rows.rhs], rows.rhs >= variables.first_extra
    if extras.any():
        informed[extras] = has_extras[rows.block[extras], rows.rhs[extras] - variables.first_extra, rows.lhs[extras]]
    return informed


def _too_large(size: str) -> ModelError:
    return ModelError(
        f"The model has {size}, and at most {MOST_PARAMETERS:,} free parameters are supported. "
        "Use fewer groups, classes or items, or share more with equal=."
    )
