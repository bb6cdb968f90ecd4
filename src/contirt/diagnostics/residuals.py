"""Predicted scores, residuals, and the responses that stand out. All are in the user's direction."""

from __future__ import annotations

from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from contirt.arrays import Array, private_stream, spans
from contirt.data.grid import DenseGrid, Grid, SparseGrid
from contirt.data.responses import Responses
from contirt.diagnostics.predictive import leave_one_out, weighted_scores
from contirt.errors import ModelError, require_choice, shown
from contirt.scoring.curves import given_for
from contirt.scoring.model import ScoringModel
from contirt.scoring.scores import Scored, scored_batches

KINDS = ("standardized", "leave_one_out", "raw")
_MOST_CELLS = 2.5e8  # of a table made from sparse data: 2 GB
_VALUES = 2**20  # whose expected scores are found at once


def _predictors(scored: Scored) -> Array:
    """(members, predictors, persons): the EAP θ within each block, and the design."""
    size = scored.parameters.layout.shapes["coefs"][0]
    return np.array([np.vstack([theta, scored.batch.design])[:size] for theta in scored.estimates("eap")[0]])


def expected_at(
    scored: Scored, grid: Grid, theta: Array | None = None, shares: Array | None = None, persons: slice = slice(None)
) -> Array:
    """The expected scores, lined up with the values of a `grid` of the batch's persons, or of some `persons`.

    `theta` is (components, factors, persons), and `shares` has no factors. By default they are the posterior's.
    """
    theta = scored.estimates("eap")[0] if theta is None else theta
    shares, total = scored.shares if shares is None else shares, np.zeros(grid.values.shape)
    for (_, node), share, within in zip(scored.components, shares[:, persons], theta[..., persons], strict=True):
        own = node.parameters if node.parameters.cells.ndim == 1 else node.parameters[persons]
        given = given_for(own, grid, np.vstack([within, scored.batch.design[:, persons]]))
        total += weighted_scores(scored.family, given, grid, grid.per_person(share))
    return total


def _require_room(responses: Responses, what: str) -> None:
    """Sparse data may be far smaller than a table of all persons and items."""
    items, persons = responses.grid.shape
    if isinstance(responses.grid, SparseGrid) and items * persons > _MOST_CELLS:
        raise ModelError(
            f"{what} would be a table of {persons:,} persons by {items:,} items, which takes "
            f"{items * persons * 8e-9:.1f} GB. Use outliers(), person_fit() and item_bands(), which need no such "
            "table, or give predict() some of the persons at a time."
        )


def predict(model: ScoringModel, responses: Responses) -> pd.DataFrame:
    """The table of `predict()`."""
    _require_room(responses, "predict()")
    table, everyone = np.full(responses.grid.shape, np.nan), np.arange(responses.grid.shape[1])
    for scored in scored_batches(model, responses, covariates=True):
        theta, is_calibrated = scored.estimates("eap")[0], model.available[scored.classes].min(0)[:, None]
        for span in spans(scored.batch.count, _VALUES / len(table)):
            every_item = DenseGrid(np.zeros((len(table), span.stop - span.start)))
            found = expected_at(scored, every_item, theta, persons=span)
            table[:, everyone[scored.persons][span]] = np.where(is_calibrated, found, np.nan)
    return pd.DataFrame(table.T, responses.persons.index, model.coding.index, copy=False)


def fitted_and_standardized(scored: Scored) -> tuple[Array, Array]:
    """As coded: each response's mean at the EAP θ (a logit, or a binary item's chance), and its residual in SDs."""
    grid = scored.coded
    fitted, standardized = np.zeros((2, *grid.values.shape))
    for (_, node), share, t in zip(scored.components, grid.per_person(scored.shares), _predictors(scored), strict=True):
        mean, residual = scored.family.residual(given_for(node.parameters, grid, t), grid.values)
        fitted += share * mean
        standardized += share * residual
    return fitted, standardized


def _residuals(scored: Scored, kind: str, rng: np.random.Generator | None) -> Array:
    grid, coding = scored.coded, scored.model.coding
    if kind == "raw":
        return coding.decode(grid) - expected_at(scored, grid)
    found = leave_one_out(scored, rng) if kind == "leave_one_out" else fitted_and_standardized(scored)[1]
    return found * grid.per_item(coding.sign)


def residual_grid(model: ScoringModel, responses: Responses, kind: str, *, draw: bool = True) -> Grid:
    """The residuals, stored as the responses are. For `draw`, see `leave_one_out`."""
    require_choice("kind", kind, KINDS)
    grid, rng = responses.grid, private_stream("residuals") if draw else None
    values = np.full(grid.values.shape, np.nan)
    slots = grid.with_values(np.arange(len(values))) if isinstance(grid, SparseGrid) else None
    for scored in scored_batches(model, responses, covariates=True):
        found = _residuals(scored, kind, rng)
        if slots is None:
            values[..., scored.persons] = found
        else:
            own = slots.take(scored.persons)
            values[own.values] = found if found.ndim == 1 else found[own.item, own.person]
    return grid.with_values(values)


def residuals(model: ScoringModel, responses: Responses, kind: str) -> pd.DataFrame:
    """The table of `residuals()`."""
    _require_room(responses, "residuals()")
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
            each = np.arange(scored.batch.count)
            left_out = SparseGrid(response[scored.persons], item[scored.persons], each, scored.coded.shape)
            expected[scored.persons] = expected_at(scored, left_out)
        # The logit and its inverse leave noise in the last digits.
        response, scores = ([float(f"{value:.12g}") for value in part] for part in (response, raw[~is_own]))
        names = [model.coding.items[position] for position in rest.item]
        places = map(slice, rest.starts[:-1], rest.starts[1:])
        others = [dict(zip(names[span], scores[span], strict=True)) for span in places]
    columns = {
        "item": model.coding.index[item].to_numpy(),
        "response": response,
        "expected": expected,
        "residual": found.values[order],
        "others": np.array(others, dtype=object),
    }
    return pd.DataFrame(columns, responses.persons.index[person])
