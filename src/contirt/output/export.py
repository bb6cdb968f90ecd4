"""A fit handed on to SEM software: as a fitted semopy model, or as semopy or lavaan text."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import diagonal
from contirt.data.treatment import why_not_linear
from contirt.diagnostics.saturated import NoSaturatedModel, Saturated, saturated_models
from contirt.errors import ModelError, require_choice
from contirt.estimation.semopy_engine import build_model, covariance_rows, obstacle, write_model
from contirt.inference.solution import Solution
from contirt.model.listing import Variable, variables
from contirt.model.rows import FIXED
from contirt.model.semopy_access import semopy_session
from contirt.output.lavaan_text import lavaan_lines, require_measured, start_value
from contirt.output.recipes import escaped, python_recipe, r_recipe, safe_names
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
        body = lavaan_lines(solution, names)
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
        body += [f"START({start_value(value)}) {label}" for label, value in estimates.items()]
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
    require_measured(table, block, rows)
    values = solution.parameters.cells[block, [row.cell for row in rows]]
    return write_model(replace(table, free=free, values=solution.parameters), block, rows, names, values)
