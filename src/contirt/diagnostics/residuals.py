"""Predicted scores, residuals, and the responses that stand out. All are in the user's direction."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from contirt.arrays import Array, private_stream, spans
from contirt.data.grid import Grid, SparseGrid
from contirt.data.responses import Responses
from contirt.diagnostics.predictive import leave_one_out
from contirt.errors import ModelError, require_choice, shown
from contirt.model.parameters import Parameters
from contirt.scoring.curves import Curves, expected_scores, given_for
from contirt.scoring.model import ScoringModel
from contirt.scoring.scores import Scored, scored_batches

KINDS = ("standardized", "leave_one_out", "raw")
_MOST_CELLS = 2.5e8  # of a table made from sparse data: 2 GB
_VALUES = 2**20  # whose expected scores are found at once


def _predictors(scored: Scored) -> Array:
    """(members, predictors, persons): the EAP θ within each block, and the design."""
    size = scored.parameters.layout.shapes["coefs"][0]
    return np.array([np.vstack([theta, scored.batch.design])[:size] for theta in scored.estimates("eap")[0]])


def _expected_scores(scored: Scored, theta: Array, shares: Array) -> Iterator[tuple[slice, Array]]:
    """Some persons at a time, as (items, persons): from each block at its θ, averaged by `shares`."""
    model, items = scored.model, len(scored.model.coding.items)
    for span in spans(scored.batch.count, _VALUES / items):
        total = np.zeros((items, span.stop - span.start))
        for (member, node), share, within in zip(scored.components, shares[:, span], theta[..., span], strict=True):
            own = node.parameters
            own = own if own.cells.ndim == 1 else Parameters(own.layout, own.cells[span])
            curves = Curves(scored.family, own, within.T, scored.batch.design[1:, span].T)
            total += np.where(model.available[member], curves.expected(), np.nan).T * share
        yield span, total


def expected_at(scored: Scored, grid: Grid, theta: Array | None = None, shares: Array | None = None) -> Array:
    """The expected scores, lined up with the values of a `grid` of the batch's persons.

    `theta` is (components, factors, persons), and `shares` has no factors. By default they are the posterior's.
    """
    theta = scored.estimates("eap")[0] if theta is None else theta
    shares = scored.shares if shares is None else shares
    if not isinstance(grid, SparseGrid):
        return np.hstack([part for _, part in _expected_scores(scored, theta, shares)])
    if scored.batch.moderators is not None:
        return expected_at(scored, scored.coded, theta, shares)[grid.item, grid.person]
    total = np.zeros(len(grid.values))
    for (_, node), share, within in zip(scored.components, grid.per_person(shares), theta, strict=True):
        given = given_for(node.parameters, grid, np.vstack([within, scored.batch.design]))
        total += share * expected_scores(scored.family, given, grid)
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
        for span, part in _expected_scores(scored, scored.estimates("eap")[0], scored.shares):
            table[:, everyone[scored.persons][span]] = part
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
