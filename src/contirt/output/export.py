"""A fit handed on to SEM software: as a fitted semopy model, or as semopy or lavaan text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import diagonal
from contirt.data.treatment import why_not_linear
from contirt.diagnostics.saturated import NoSaturatedModel, Saturated, saturated_models
from contirt.errors import ModelError, listed, require_choice, shown
from contirt.estimation.semopy_engine import build_model, covariance_rows, obstacle, write_model
from contirt.inference.solution import Solution
from contirt.model.listing import Row, Variable, block_rows, idle_rows, variables
from contirt.model.rows import FIXED
from contirt.model.semopy_access import semopy_session
from contirt.model.table import ParameterTable
from contirt.output.recipes import escaped, is_plain, number, python_recipe, r_recipe, safe_names
from contirt.scoring.model import ScoringModel
from contirt.scoring.scores import class_table

_STARTS = "Start values"


def to_semopy(solution: Solution, block: Hashable | None = None) -> Any:
    """A `semopy.Model` that holds one block's estimates and the covariance matrix of its logits.

    Its `original_names` maps each variable's name in semopy to the user's.
    """
    _require_linear(solution, "to_semopy()")
    _require_plain(solution, "to_semopy()")
    scoring = ScoringModel.of(solution)
    position = scoring.block_position(block, required=True)
    moments, names = _block_moments(solution, scoring, position), safe_names(solution)
    _, items, covariates = variables(solution.table)
    observed = [names[variable] for variable in (*covariates, *(items[item] for item in moments.items))]
    text, estimates = _semopy_text(solution, position, names)
    with semopy_session() as semopy:
        model = build_model(semopy, text, estimates)
        model.load(cov=pd.DataFrame(moments.cov, observed, observed), n_samples=moments.count)
        # semopy's own objective is infinite where rounding takes a perfect fit below zero.
        ratios = np.linalg.eigvals(np.linalg.solve(model.calc_sigma()[0], model.mx_cov)).real
        model.last_result = semopy.solver.SolverResult(
            fun=(ratios - np.log(ratios) - 1).sum(),
            success=solution.converged,
            n_it=0,
            x=model.param_vals,
            message="Estimated by contirt",
            name_method="contirt",
            name_obj="MLW",
        )
    model.original_names = {name: variable.name for variable, name in names.items() if name in model.vars["all"]}
    return model


def syntax(solution: Solution, dialect: str | None = None) -> str:
    """The fitted model as text, after comments whose indented lines are the code that fits it."""
    if solution.spec.rotation and solution.table.constraints:
        raise ModelError("A rotation cannot be written as a model's text. Hand on sem_params(), or use lavaan::efa.")
    dialect = ("lavaan" if solution.is_structural else "semopy") if dialect is None else dialect
    require_choice("dialect", dialect, ("semopy", "lavaan"))
    _require_linear(solution, "syntax()")
    if solution.table.is_mixture:
        raise ModelError("Neither semopy nor lavaan fits latent classes. Use to_semopy(block) for one class.")
    names, table = safe_names(solution), solution.table
    if dialect == "lavaan":
        notes, code = [], r_recipe(solution, names)
        labels = _safe_labels(solution, names)
        body = [line for block in range(len(table.blocks)) for line in _lavaan_lines(solution, block, names, labels)]
        body += _formula_lines(solution, labels)
    else:
        _require_plain(solution, 'syntax("semopy")')
        if len(table.blocks) > 1:
            raise ModelError('semopy cannot fit groups jointly. Use syntax("lavaan"), or to_semopy(block) for one.')
        notes, code = ["semopy leaves out the intercepts."], python_recipe(solution, names, _STARTS)
        if reason := obstacle(solution.responses, table, False):
            notes.append(
                f"It cannot fit {reason} rightly, so its estimates will differ. The lavaan text has no such limit."
            )
        text, estimates = _semopy_text(solution, 0, names)
        body = [text, f"# {_STARTS}: the estimates. Without them semopy never returns."]
        body += [f"START({_rounded(value)}) {label}" for label, value in estimates.items()]
    given = "the mean and cov of the logits (ddof=0)" if solution.responses.moments else "a row per person in data"
    origin = [
        "A Continuous Response Model fitted by contirt, as a factor model of z = ln((x - low) / (high - x)).",
        "For each item, alpha = loading, a = loading / sqrt(residual variance) and b = -intercept / loading.",
        *(["These are on the scale of sem_params(), which item_params() standardises."] if solution.has_paths else []),
    ]
    if solution.is_structural:
        origin = ["A structural model fitted by contirt. A variable that has bounds is z = ln((x - low) / (high - x))."]
    comments = [
        *origin,
        *notes,
        *["The fit pooled its items, which this text does not, so its estimates will differ."] * solution.spec.pool,
        *["This text leaves out the fit's strata and any clusters in them, so its errors and tests will differ."]
        * (solution.responses.persons.stratum is not None),
        *(f"{name} stands for {escaped(variable.name)}" for variable, name in names.items() if name != variable.name),
        f"Save this text as model.txt. With {given}, run in {'R' if dialect == 'lavaan' else 'Python'}:",
        *(f"    {line}" for line in code),
    ]
    return "\n".join([*(f"# {comment}" for comment in comments), "", *body, ""])


def _require_linear(solution: Solution, what: str) -> None:
    if solution.table.has_units:
        raise ModelError(f"{what} has no form for occasions or two levels. Hand on sem_params().")
    if solution.spec.style:
        raise ModelError(f"{what} has no form for response style. Refit without it, or hand on sem_params().")
    if solution.table.layout.moderators:
        raise ModelError(
            f"{what} has no form for moderators, which neither semopy nor lavaan fits. Hand on sem_params()."
        )
    if not solution.responses.is_linear:
        raise ModelError(
            f"{what} needs a linear model, and {why_not_linear(solution.responses.coding)}, or hand on sem_params()."
        )


def _require_plain(solution: Solution, what: str) -> None:
    if solution.table.reduced or solution.table.constraints:
        raise ModelError(
            f"{what} takes no model with constraints, loops, variances of zero or observed mediators. "
            'Use syntax("lavaan").'
        )


def _block_moments(solution: Solution, scoring: ScoringModel, block: int) -> Saturated:
    """A group's unrestricted moments; for a class, everyone's, weighted by their probability of being in it."""
    responses, persons = solution.responses, solution.responses.persons
    try:
        if not solution.table.is_mixture:
            return saturated_models(responses)[block]
        group, number = divmod(block, scoring.classes)
        weights = np.nan_to_num(class_table(scoring, responses, True).to_numpy()[:, number])
        weights *= persons.row_weights()
        weighted = replace(responses, persons=replace(persons, weights=weights, cluster=None).normalised())
        return replace(saturated_models(weighted)[group], count=float(weights[responses.members[group]].sum()))
    except NoSaturatedModel as reason:
        raise ModelError(
            f"semopy needs the covariance matrix of the logits, and there is none, because {reason}. "
            'Use syntax("lavaan"), or hand on sem_params().'
        ) from None


def _require_measured(table: ParameterTable, block: int, rows: list[Row]) -> None:
    measured, marked = {row.lhs for row in rows if row.op == "=~"}, table.measures.sum((0, 1))
    if lacking := [
        each.name for each, has in zip(variables(table)[0], marked, strict=True) if has and each not in measured
    ]:
        raise ModelError(
            f"Group {shown(table.blocks[block])} answered no item of {listed(lacking)}, so the factor cannot be "
            "written for it. Hand on sem_params()."
        )


def _semopy_text(solution: Solution, block: int, names: dict[Variable, str]) -> tuple[str, dict[str, float]]:
    """One block, identified by itself: a factor variance that only other blocks make estimable is fixed."""
    table = solution.table
    loads = np.vstack([table.answered[block, :, None] & table.acts.loadings[block], table.measured_by])
    slopes = np.vstack([table.free.loadings[block], table.free.paths[block, :, : table.layout.factors]])
    anchored = (loads & (slopes == FIXED)).any(0)
    free = table.free.copy()
    diagonal(free.disturbance)[
        block, ~anchored & (table.unit[block] != block * table.layout.factors + np.arange(table.layout.factors))
    ] = FIXED
    rows = covariance_rows(table, block)
    _require_measured(table, block, rows)
    values = solution.parameters.cells[block, [row.cell for row in rows]]
    return write_model(replace(table, free=free, values=solution.parameters), block, rows, names, values)


def _rounded(value: float) -> str:
    return number(float(f"{value:.4g}"))


def _safe_labels(solution: Solution, names: dict[Variable, str]) -> dict[str, str]:
    """The name in lavaan's text of each label and defined parameter."""
    formulas, taken = solution.table.formulas, set(names.values())
    return {
        name: name if is_plain(name) and name not in taken else f"label.{place}"
        for place, name in enumerate((*formulas.places, *formulas.definitions), 1)
    }


def _formula_lines(solution: Solution, labels: dict[str, str]) -> list[str]:
    """Labels that are one parameter share the first of their names in its rows, so the others are defined by it."""
    formulas, used = solution.table.formulas, _row_labels(solution, labels)
    spelt = {name: used[place] for name, place in formulas.places.items()}
    lines = [f"{labels[name]} := {spelt[name]}" for name in formulas.labels if spelt[name] != labels[name]]
    lines += [f"{labels[name]} := {formulas.definitions[name].text(labels | spelt)}" for name in formulas.order]
    return lines + [
        f"{each.expression.text(labels | spelt)} {'==' if each.is_equality else '>'} 0" for each in formulas.constraints
    ]


def _row_labels(solution: Solution, labels: dict[str, str]) -> dict[tuple[int, int], str]:
    """By block and cell."""
    free, found = solution.table.free.cells, dict[tuple[int, int], str]()
    for name, place in solution.table.formulas.places.items():
        for block, cell in [place] if free[place] == FIXED else np.argwhere(free == free[place]).tolist():
            found.setdefault((block, cell), labels[name])
    return found


def _lavaan_lines(solution: Solution, block: int, names: dict[Variable, str], labels: dict[str, str]) -> list[str]:
    """A line per parameter, which leaves nothing to the defaults of lavaan(), cfa() or sem()."""
    table, cell, named = solution.table, solution.table.layout.numbered(), _row_labels(solution, labels)
    factors, listed_rows = table.variables.numbered[table.layout.items :], block_rows(table, block)
    rows = [*listed_rows, *idle_rows(table, block)]
    _require_measured(table, block, rows)
    rows += [
        Row(factors[k], "~~", factors[m], cell.disturbance[k, m])
        for k, m in np.argwhere(np.triu(~table.acts.disturbance[block], 1))
        if (block, cell.disturbance[k, m]) not in named
    ]
    lines, introduced, is_bounded = [], set(), not table.formulas.is_equality.all()
    uses = Counter(table.free.cells[block, row.cell] for row in rows)
    if len(table.blocks) > 1:
        lines += [*[""] * (block > 0), f"# {escaped(table.blocks[block])}", f"group: {block + 1}"]
    lines += [f"{names[each]} =~ 0" for each in variables(table)[0] if (each, "=~") not in {row[:2] for row in rows}]
    for row in rows:
        position, value = table.free.cells[block, row.cell], solution.parameters.cells[block, row.cell]
        modifiers = [number(value)]
        if position != FIXED:
            first_loading = row.op == "=~" and row.lhs not in introduced
            # lavaan ignores an inequality that its start values are exactly on.
            starts = [] if is_bounded and (block, row.cell) in named else [f"start({_rounded(value)})"]
            modifiers = ["NA"] * first_loading + starts
            if (block, row.cell) not in named and (uses[position] > 1 or not table.own.cells[block, row.cell]):
                modifiers.append(f"eq.{position + 1}")
            if solution.at_floor[position]:
                modifiers.append(f"lower({number(value)})")
        modifiers += [named[block, row.cell]] if (block, row.cell) in named else []
        introduced.add(row.lhs)
        op, rhs = ("~", "1") if row.rhs is None else (row.op, names[row.rhs])
        lines.append(f"{names[row.lhs]} {op} {' + '.join(f'{modifier}*{rhs}' for modifier in modifiers)}")
    outcomes = [each for each, flags in zip(variables(table)[1], table.measures[block], strict=True) if not flags.any()]
    written = {frozenset((row.lhs, row.rhs)) for row in rows if row.op == "~~"}
    for pair in combinations((*variables(table)[0], *outcomes), 2) if solution.is_structural else ():
        lines += [] if frozenset(pair) in written else [f"{names[pair[0]]} ~~ 0*{names[pair[1]]}"]
    return lines
