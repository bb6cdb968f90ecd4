"""Predicted scores, residuals, and the responses that stand out. All are in the user's direction."""

from __future__ import annotations

from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from contirt.arrays import Array, private_stream
from contirt.data.grid import DenseGrid, Grid, SparseGrid
from contirt.data.responses import Responses
from contirt.diagnostics.predictive import leave_one_out
from contirt.errors import ModelError, require_choice, shown
from contirt.families import Given
from contirt.scoring.curves import Curves
from contirt.scoring.model import ScoringModel
from contirt.scoring.scores import Scored, scored_batches

KINDS = ("standardized", "leave_one_out", "raw")


def _predictors(scored: Scored) -> Array:
    """(members, predictors, persons): the EAP θ within each block, and the design."""
    size = scored.parameters.layout.shapes["coefs"][0]
    return np.array([np.vstack([theta, scored.batch.design])[:size] for theta in scored.estimates("eap")[0]])


def expected_scores(scored: Scored, theta: Array, shares: Array) -> Array:
    """(items, persons), from each of the batch's blocks at its (factors, persons) θ, averaged by `shares`."""
    model = scored.model
    total = np.zeros((len(model.coding.items), scored.batch.count))
    for member, share, within in zip(scored.blocks, shares, theta, strict=True):
        curves = Curves(scored.family, scored.parameters[member], within.T, scored.batch.design[1:].T)
        total += np.where(model.available[member], curves.expected(), np.nan).T * share
    return total


def _predicted(scored: Scored) -> Array:
    return expected_scores(scored, scored.estimates("eap")[0], scored.shares)


def at_responses(grid: Grid, table: Array) -> Array:
    """An (items, persons) table, lined up with the values of `grid`."""
    return table[grid.item, grid.person] if isinstance(grid, SparseGrid) else table


def predict(model: ScoringModel, responses: Responses) -> pd.DataFrame:
    """The table of `predict()`."""
    table = np.full(responses.grid.shape, np.nan)
    for scored in scored_batches(model, responses, covariates=True):
        table[:, scored.persons] = _predicted(scored)
    return pd.DataFrame(table.T, responses.persons.index, model.coding.index, copy=False)


def fitted_and_standardized(scored: Scored) -> tuple[Array, Array]:
    """As coded: each response's mean at the EAP θ (a logit, or a binary item's chance), and its residual in SDs."""
    grid = scored.coded
    fitted, standardized = np.zeros((2, *grid.values.shape))
    for member, share, t in zip(scored.blocks, grid.per_person(scored.shares), _predictors(scored), strict=True):
        parameters = scored.parameters[member]
        eta, item = grid.product(parameters.coefs, t), grid.per_item(np.arange(grid.shape[0]))
        given = Given(item, eta, eta, grid.per_item(parameters.psi), grid.per_item(parameters.extras))
        mean, residual = scored.family.residual(given, grid.values)
        fitted += share * mean
        standardized += share * residual
    return fitted, standardized


def _residuals(scored: Scored, kind: str, rng: np.random.Generator | None) -> Array:
    grid, coding = scored.coded, scored.model.coding
    if kind == "raw":
        return coding.decode(grid) - at_responses(grid, _predicted(scored))
    found = leave_one_out(scored, rng) if kind == "leave_one_out" else fitted_and_standardized(scored)[1]
    return found * grid.per_item(coding.sign)


def residual_grid(model: ScoringModel, responses: Responses, kind: str, *, draw: bool = True) -> Grid:
    """The residuals, stored as the responses are. For `draw`, see `leave_one_out`."""
    require_choice("kind", kind, KINDS)
    grid, rng = responses.grid, private_stream("residuals") if draw else None
    values = np.full(grid.values.shape, np.nan)
    slots = None if isinstance(grid, DenseGrid) else grid.with_values(np.arange(len(values)))
    for scored in scored_batches(model, responses, covariates=True):
        values[..., scored.persons if slots is None else slots.take(scored.persons).values] = _residuals(
            scored, kind, rng
        )
    return grid.with_values(values)


def residuals(model: ScoringModel, responses: Responses, kind: str) -> pd.DataFrame:
    """The table of `residuals()`."""
    table = residual_grid(model, responses, kind).table()
    return pd.DataFrame(table.T, responses.persons.index, model.coding.index, copy=False)


def outliers(model: ScoringModel, responses: Responses, threshold: float) -> pd.DataFrame:
    """The table of `outliers()`, worst first: `item response expected residual others`, by person.

    `expected` is the score that the person's other responses predict, and `others` is a dict of those responses.
    """
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not threshold > 0:
        raise ModelError(f"threshold={shown(threshold)} cannot be used. Give a positive number of SDs, such as 4.")
    grid = residual_grid(model, responses, "leave_one_out", draw=False)
    found = grid.entries(abs(grid.values) > threshold)
    order = np.argsort(-abs(found.values), kind="stable")
    item, person = found.item[order], found.person[order]
    response, expected, others = np.empty(0), np.full(len(item), np.nan), []
    if len(item):
        rows = responses.grid.take(person)
        rows = rows.entries(~np.isnan(rows.values))
        is_own, raw = rows.item == item[rows.person], model.coding.decode(rows)
        response, rest = raw[is_own], rows.entries(~is_own)
        without = Responses(model.coding, rest, replace(responses.persons, weights=None).take(person))
        for scored in scored_batches(model, without, covariates=True):
            expected[scored.persons] = _predicted(scored)[item[scored.persons], np.arange(scored.batch.count)]
        # The logit and its inverse leave noise in the last digits.
        response, scores = ([float(f"{value:.12g}") for value in part] for part in (response, raw[~is_own]))
        names = [model.coding.items[position] for position in rest.item]
        spans = map(slice, rest.starts[:-1], rest.starts[1:])
        others = [dict(zip(names[span], scores[span], strict=True)) for span in spans]
    columns = {
        "item": model.coding.index[item].to_numpy(),
        "response": response,
        "expected": expected,
        "residual": found.values[order],
        "others": np.array(others, dtype=object),
    }
    return pd.DataFrame(columns, responses.persons.index[person])
