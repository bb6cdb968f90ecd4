"""From responses and a specification to a parameter table."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from contirt.arrays import Array, diagonal
from contirt.data.responses import Responses
from contirt.data.wide import asked, side_by_side
from contirt.errors import ModelError, listed, shown
from contirt.families import Family, family_of
from contirt.model.blocks import block_names
from contirt.model.cells import CellMap, cells_of
from contirt.model.defaults import block_template, numbers_of
from contirt.model.formulas import Formulas
from contirt.model.levels import cluster_factors
from contirt.model.moderation import free_trends, seen_terms, varying_rows
from contirt.model.occasions import Join, free_lags, growth_factors
from contirt.model.parameters import Layout
from contirt.model.reduced import Reduced, needs_reduction
from contirt.model.rows import FIXED, Rows, Variables
from contirt.model.sharing import borrowing, follow_reference, identify, lend, scale_hidden, shared_rows
from contirt.model.spec import Spec
from contirt.model.stated import require_items
from contirt.model.style import free_style
from contirt.model.syntax import Between
from contirt.model.table import MOST_CORRELATED, MOST_FACTORS, MOST_PARAMETERS, ParameterTable
from contirt.model.ties import read_names, tie


def build_table(responses: Responses, spec: Spec) -> ParameterTable:
    """Write each group's or class's rows, share what is equal, and identify each block."""
    family, syntax, roles = family_of(responses.coding), spec.syntax, responses.persons.roles
    variables = _variables(responses, spec, family)
    blocks, classes = block_names(roles.groups, spec.classes), spec.classes or 1
    group_of, class_of = np.divmod(np.arange(len(blocks)), classes)
    if syntax and spec.classes == 1 and syntax.varies:  # the start of a mixture has only the first class's labels
        syntax = replace(syntax, definitions={}, constraints=())
    compared = block_names((), spec.classes) if spec.classes else blocks  # what a text's c() runs over
    sections = syntax.of_blocks(compared, exactly=spec.classes != 1) if syntax else [()] * len(compared)
    distinct = len(compared) if spec.growth or (syntax and syntax.varies) else 1 + spec.preset.is_lavaan
    templates = [block_template(responses, spec, variables, family, *each) for each in enumerate(sections[:distinct])]
    layout = replace(layout_of(Rows.of_blocks(templates), variables, family), classes=classes)
    layout = replace(layout, occasions=roles.occasions * bool(roles.timeline), upper=_upper(variables, spec))
    layout = replace(layout, styled=tuple(np.flatnonzero(responses.coding.bounded & spec.style).tolist()))
    if len(blocks) * layout.size > 100 * MOST_PARAMETERS:
        raise _too_large(f"{len(blocks):,} blocks of {layout.items:,} items")
    copies = len(blocks) // len(compared)
    rows = Rows.of_blocks((templates + templates[-1:] * (len(compared) - len(templates))) * copies)
    sections = list(sections) * copies

    # A parameter is first known by its earliest cell, in its block or before all blocks if they share it. A label
    # is one parameter wherever it stands, whatever else is shared.
    cells, numbers = cells_of(rows, variables, layout), numbers_of(responses, variables)
    # Habits, such as rounding to tens, are no property of an item, so `equal=` does not reach them.
    is_habit = np.isin(rows.source - variables.first_extra, [k for k, each in enumerate(family.extras) if each.pool])
    own = cells[0] + layout.size * (_owners(rows, variables, layout, is_habit, copies > 1) + 1)
    is_compared = len(blocks) > 1 or layout.moderators
    shared = shared_rows(rows, spec, variables, numbers) & ~is_habit if is_compared else np.full(len(rows), False)
    formulas, pairs = read_names(syntax, sections, rows, cells[0], variables, numbers) if syntax else (Formulas(), [])
    keys, borrows = np.where(shared, cells[0], own), borrowing(responses, spec, len(blocks))
    if borrows.any():
        lend(keys, rows, cells[0], layout, spec, borrows, responses.item_counts.argmax(0))
    tie(rows, keys, pairs)
    rows.free[(class_of[rows.block] == 0) & (rows.lhs == variables.membership)] = FIXED

    values = layout.defaults(len(blocks))
    answered = responses.item_counts[group_of] > 0
    informed = _informed(rows, variables, answered, family.has_extras(responses)[group_of])
    available = np.full(answered.shape, True)
    if not informed.all():
        idle = (rows.free != FIXED) & ~np.isin(rows.free, rows.free[informed])
        rows.free[idle], rows.value[idle] = FIXED, values.cells[0, cells[0, idle]]
        lacking = idle & (cells[0] < layout.slices["psi"].stop)
        available[rows.block[lacking], rows.target[lacking]] = False
    unit, origin = identify(rows, variables, informed, None if spec.preset.is_lavaan else own)

    if len(blocks) > 1 and not spec.preset.is_lavaan:
        follow_reference(rows, variables, cells[0], shared)
    if variables.hidden:
        scale_hidden(rows, variables, unit, origin, layout.occasions)
    positions = np.unique(np.append(rows.free, FIXED), return_inverse=True)[1]
    rows.free[:], free = positions[:-1] - 1, layout.filled(FIXED, len(blocks))
    free.cells[rows.block, cells], values.cells[rows.block, cells] = rows.free, rows.value
    if layout.occasions:
        free_lags(free, responses, spec)
    if layout.moderators:
        held = shared | is_habit | (rows.label != "") | np.isin(np.arange(len(rows)), pairs)
        free_trends(free, rows, cells, varying_rows(rows, variables, held, informed), seen_terms(responses)[group_of])
        if spec.trends is not None:
            values.trends.means[:], diagonal(values.trends.disturbance)[:] = spec.trends
    if layout.styled:
        free_style(free)
    if (size := free.cells.max() + 1) > MOST_PARAMETERS:
        raise _too_large(f"{size:,} free parameters")
    stated, is_joint = CellMap(free, values), bool(layout.upper or layout.occasions)
    if is_joint:
        stated, cells, reduced = _for_units(stated, rows, variables, family, formulas)
        free, values = stated.free, stated.values
    else:
        reduced = _reduced(stated, rows, variables, family) if syntax else None
    family = family_of(responses.coding, (reduced or free).layout.correlated)
    constraints = spec.rotation if spec.rotation and layout.factors > 1 else formulas if formulas.constraints else None
    table = ParameterTable(
        *(free, values, rows, cells[0], variables, blocks, family, answered, available, borrows, unit, origin),
        *(spec.preset.is_lavaan and not spec.rotation, formulas, constraints, reduced),
    )
    return _with_join(table, responses) if layout.occasions else table


def _owners(rows: Rows, variables: Variables, layout: Layout, is_habit: Array, has_classes_in_groups: bool) -> Array:
    """For each row, the first of the blocks that have it in common whatever `equal=` says."""
    block, of_items = rows.block, rows.is_loading | (variables.item_of[rows.target] >= 0)
    rules = (
        # A person has the same growth factors on every occasion.
        (np.isin(rows.target, variables.of_hidden), block - block % max(layout.occasions, 1)),
        # A group's classes have the same habits.
        (is_habit, block - block % layout.classes),
        # A class's items are the same in every group.
        (of_items & has_classes_in_groups, block % layout.classes),
    )
    return np.select([applies for applies, _ in rules], [first for _, first in rules], block)


def _upper(variables: Variables, spec: Spec) -> tuple[int, ...]:
    named = spec.syntax.levels[1].factors if spec.syntax and spec.syntax.levels else ()
    numbers = np.concatenate(
        [variables.latent[[f in named for f in variables.factors]], variables.of_hidden, variables.of_effects]
    )
    return tuple((numbers - len(variables.items)).astype(int).tolist())


def _for_units(
    stated: CellMap, rows: Rows, variables: Variables, family: Family, formulas: Formulas
) -> tuple[CellMap, Array, Reduced | None]:
    """The map, its rows' cells, and the form in which a row is scored alone. Related binary items become ogives."""
    layout = stated.layout
    if layout.has_levels and (family.extras or layout.moderators or layout.styled):
        raise ModelError(
            "With two levels there are no moderators, and no boundary='inflated', rounding=[...], heaps= or style=. "
            "Use the default boundary=, group= and covariates=, or fit ct.crm with cluster=."
        )
    if layout.occasions and (formulas.constraints or needs_reduction(stated)):
        raise ModelError(
            "Over time, model= cannot have constraints beyond labels, items that predict, or variances fixed to zero. "
            "Lay the occasions side by side, and use ct.sem."
        )
    related = layout.has_levels | stated.acts.repeats.any((0, 1))
    layout = replace(
        layout, correlated=tuple(sorted({*layout.correlated, *np.flatnonzero(related & ~family.has_variance).tolist()}))
    )
    cells, old = cells_of(rows, variables, layout), stated
    stated = CellMap(old.free.laid_out(layout, FIXED), old.values.laid_out(layout))
    if layout != old.layout:
        stated.free.residual[:], stated.values.residual[:] = FIXED, 0.0
        stated.free.cells[rows.block, cells], stated.values.cells[rows.block, cells] = rows.free, rows.value
    if not layout.upper:
        return stated, cells, None
    return stated, cells, Reduced.of(stated, len(variables.factors), family.has_variance)


def _with_join(table: ParameterTable, responses: Responses) -> ParameterTable:
    """With the table of the occasions side by side."""
    join = Join.of(table.acts, asked(responses))
    wide = side_by_side(responses)
    timeline = responses.persons.roles.timeline
    assert timeline is not None
    cells, variables = join.cells(table), join.variables(table.variables, wide.coding.items, timeline.labels)
    rows, answered = join.rows(table.rows, cells, table.variables, variables), wide.item_counts > 0
    places = {}
    for name, (block, cell) in table.formulas.places.items():
        arm, time = divmod(block, table.layout.occasions)
        twins = np.flatnonzero(cells.free.cells[arm] == table.free.cells[block, cell])
        own = np.flatnonzero(join.source == time * table.layout.size + cell)
        places[name] = arm, int([*own, *twins][0])
    scales = np.zeros((len(answered), join.wide.factors), dtype=int)
    whole = replace(
        table,
        free=cells.free,
        values=cells.values,
        rows=rows,
        cell=cells_of(rows, variables, join.wide)[0],
        variables=variables,
        blocks=block_names(wide.persons.roles.groups, None),
        family=family_of(wide.coding, join.wide.correlated),
        answered=answered,
        available=answered,
        borrows=answered & False,
        unit=scales,
        origin=scales,
        as_lavaan=True,
        formulas=replace(table.formulas, places=places),
        constraints=None,
        reduced=None,
    )
    return replace(table, join=join, joined=whole)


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
    if syntax and syntax.levels:
        named = syntax.levels[1].observed
        return replace(variables, effects=tuple(place for place, item in enumerate(items) if Between(item) in named))
    if spec.growth:
        return replace(variables, hidden=growth_factors(variables.factors, spec.growth))
    if roles.unit and not roles.timeline:
        return replace(variables, hidden=cluster_factors(variables.factors), effects=tuple(range(len(items))))
    return variables


def _reduced(stated: CellMap, rows: Rows, variables: Variables, family: Family) -> Reduced | None:
    if not needs_reduction(stated):
        return None
    if variables.moderators:
        raise ModelError(
            "With moderators= no item can predict or covary with a factor, no variance can be fixed to zero and paths "
            "cannot form a loop. Use group=, or give a predictor as a covariate."
        )
    if family.extras or stated.layout.styled:
        raise ModelError(
            'With boundary="inflated", heaps=, rounding=[...] or style=, a model needs a factor, no item can '
            "predict or covary with one, no variance can be fixed to zero and paths cannot form a loop. "
            'Use boundary="censored" alone.'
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
