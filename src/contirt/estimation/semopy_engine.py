"""The semopy engine: one block, fitted to a complete covariance matrix."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from contirt.arrays import Array, outer
from contirt.data.responses import Responses
from contirt.likelihood.batch import cross_products
from contirt.likelihood.problem import Problem
from contirt.model.listing import Row, Variable, block_rows, idle_rows, variables
from contirt.model.parameters import Parameters
from contirt.model.semopy_access import semopy_session
from contirt.model.table import ParameterTable

# semopy's gradient costs a product of items × items matrices for each parameter, so past this it is slow.
_QUICK_ITEMS = 40
_QUICK_ITEMS_WITH_FACTORS = 16


def obstacle(responses: Responses, table: ParameterTable, is_pooled: bool) -> str | None:
    """What keeps semopy from fitting this model rightly, if anything."""
    layout, free = table.layout, table.free
    intercepts = free.intercepts.ravel()
    obstacles = {
        "pooled items": is_pooled,
        "groups or classes": len(table.blocks) > 1,
        "two levels": layout.has_levels,
        "response style": bool(layout.styled),
        "moderators": bool(layout.moderators),
        "observed predictors that are modelled, zero variances, loops or constraints": bool(
            table.reduced or table.constraints
        ),
        "missing responses": not responses.is_complete,
        "censored, rounded, inflated or binary responses": not responses.is_linear,
        "fixed or shared intercepts or means": (intercepts < 0).any()
        or (free.means >= 0).any()
        or np.isin(free.cells, intercepts).sum() > len(set(intercepts)),
        "no more persons than items": responses.nobs <= layout.items + layout.covariates + 1,
        "a model whose variances and loadings are all fixed": table.size == layout.items,
    }
    return next((name for name, applies in obstacles.items() if applies), None)


def is_quick(table: ParameterTable) -> bool:
    """Whether the model is small enough for semopy to be the default."""
    return table.layout.items <= (_QUICK_ITEMS if table.layout.factors == 1 else _QUICK_ITEMS_WITH_FACTORS)


def covariance_rows(table: ParameterTable, block: int) -> list[Row]:
    """The rows of a block that semopy's `Model` has, which leaves out the means."""
    rows = block_rows(table, block) + idle_rows(table, block)
    return [row for row in rows if row.op in ("=~", "~", "~~") and row.lhs.kind != "class"]


def write_model(
    table: ParameterTable, block: int, rows: list[Row], names: Mapping[Variable, str], values: Array
) -> tuple[str, dict[str, float]]:
    """semopy's text for `rows`, and the value of each label in it.

    Every free parameter has a label, or semopy would fix each factor's first loading.
    """
    terms: dict[tuple[str, str], list[str]] = {}
    labels: dict[str, float] = {}
    for row, value in zip(rows, values.tolist(), strict=True):
        assert row.rhs is not None
        modifier = np.format_float_positional(value, trim="-")
        if (position := table.free.cells[block, row.cell]) >= 0:
            modifier = f"p{position + 1}"
            labels[modifier] = value
        terms.setdefault((names[row.lhs], row.op), []).append(f"{modifier}*{names[row.rhs]}")
    factors = [names[factor] for factor in variables(table)[0]]
    for first, second in np.argwhere(np.triu(~table.acts.disturbance[block], 1)):
        terms.setdefault((factors[first], "~~"), []).append(f"0*{factors[second]}")
    return "\n".join(f"{lhs} {op} {' + '.join(rhs)}" for (lhs, op), rhs in terms.items()), labels


def build_model(semopy: Any, text: str, starts: Mapping[str, float]) -> Any:
    """A `semopy.Model` with a start for every parameter. Left to find its own, it loops for ever."""
    model = semopy.Model(text)
    for label, value in starts.items():
        model.parameters[label].start = value
    return model


def fit_with_semopy(problem: Problem, start: Array, floor: Array) -> Array | None:
    """The estimates that semopy reaches from `start`, or None if the covariance matrix is singular."""
    table = problem.table
    layout, parameters = table.layout, table.expand(start)[0]
    products = cross_products(problem.batches.reduced)
    products /= products[0, 0]
    mean, cov = products[0, 1:], products[1:, 1:] - outer(products[0, 1:])
    sd = np.sqrt(np.diag(cov))
    if np.linalg.eigvalsh(cov / outer(sd))[0] < 1e-10:
        return None
    # semopy stops short on unscaled data. In units of about their residuals, items give its solver the identity
    # matrix that it takes for the Hessian at first. A label that ties items together needs them all on one scale.
    sd[layout.covariates :] = np.sqrt(parameters.psi)
    rows = covariance_rows(table, 0)
    cells = np.array([row.cell for row in rows])
    positions = table.free.cells[0, cells]
    if len(set(positions[positions >= 0])) < (positions >= 0).sum():
        sd = np.ones(len(sd))
    factors, items, covariates = variables(table)
    names = {variable: f"v{place}" for place, variable in enumerate((*covariates, *items, *factors))}
    scale = dict(zip(names, (*sd, *[1.0] * len(factors)), strict=True))
    powers = {"=~": (-1, 1), "~": (1, -1), "~~": (1, 1)}
    units = np.array([scale[r.lhs] ** powers[r.op][0] * scale[r.rhs] ** powers[r.op][1] for r in rows if r.rhs])
    text, starts = write_model(table, 0, rows, names, parameters.cells[cells] / units)
    observed = list(names.values())[: len(sd)]
    with semopy_session(only_to_fit=True) as semopy, np.errstate(all="ignore"):
        model = build_model(semopy, text, starts)
        order = [observed.index(name) for name in model.vars["observed"]]
        model.load_cov((cov / outer(sd))[np.ix_(order, order)])
        model.load_starting_values()
        model.prepare_params()
        model.fit(options={"ftol": 1e-12, "maxiter": 500})
        found = dict(zip((label for label, p in model.parameters.items() if p.active), model.param_vals, strict=True))
    x = start.copy()
    for position, unit in zip(positions, units, strict=True):
        if position >= 0:
            x[position] = found[f"p{position + 1}"] * unit
    x = np.maximum(x, floor)
    if not np.isfinite(x).all():
        return start
    # The intercepts are free, so they make the implied means the observed ones.
    fitted: Parameters = table.expand(x)[0]
    count = layout.covariates
    x[table.free.intercepts[0]] += (
        mean[count:] + problem.batches.centre - fitted.implied(mean[:count], cov[:count, :count])[0][count:]
    )
    return x
