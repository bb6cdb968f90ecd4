"""Signs that persons use the scale in ways that a fit leaves out: response style, heaps and round numbers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit

from contirt.arrays import Array, private_stream
from contirt.data.responses import Responses
from contirt.diagnostics.residuals import residual_grid
from contirt.inference.solution import Solution
from contirt.scoring.model import ScoringModel
from contirt.scoring.simulation import simulate_like

_JUDGED = 20_000  # responses
_BEYOND_CHANCE = 4.5  # standard errors
_MARKED_STYLE = 0.04  # the correlation between the sizes of a person's residuals
_MARKED_HEAP, _MARKED_ROUNDING = 0.03, 0.06  # shares of the responses
_FEWEST_STEPS = 20  # of a scale on which a heap stands out from the distribution's own peak


def has_marked_style(solution: Solution) -> bool:
    """Whether persons differ in how large and how extreme their residuals are, beyond responses drawn from the fit."""
    responses, table = solution.responses.pilot, solution.table
    is_open = table.factors and responses.coding.bounded.sum() > 2 and not (table.has_units or table.reduced)
    if responses.moments or table.layout.styled or not is_open:
        return False
    rng, rows = private_stream("style"), np.flatnonzero(responses.persons.counted)
    sample = responses.take(np.sort(rng.permutation(rows)[: max(int(_JUDGED / responses.grid.width), 100)]))
    model = ScoringModel.of(solution)
    twin = simulate_like(model, sample, rng)
    seen, expected = (_agreement(model, each) for each in (sample, replace(twin, coding=twin.coding.for_draws())))
    if seen.shape[1] < 50:
        return False
    error = np.sqrt((seen.var(1) + expected.var(1)) / seen.shape[1])
    return bool((seen.mean(1) - expected.mean(1) > np.maximum(_MARKED_STYLE, _BEYOND_CHANCE * error)).any())


def _agreement(model: ScoringModel, responses: Responses) -> Array:
    """(2, persons with three responses): how alike two of their residuals are in size, and in going outwards."""
    grid, coding = residual_grid(model, responses, "leave_one_out"), model.coding
    found = grid.entries(~np.isnan(grid.values) & grid.per_item(coding.bounded))
    residuals, levels = np.clip(found.values, -3, 3), model.marginal.intercepts[0] * coding.sign
    count, products = found.by_person(np.ones(len(residuals))), []
    for values in (abs(residuals), residuals * found.per_item(levels - levels[coding.bounded].mean())):
        values = (values - values.mean()) / (values.std() + 1e-12) if len(values) else values
        products.append(found.by_person(values) ** 2 - found.by_person(values**2))
    return np.array(products)[:, count > 2] / (count * (count - 1))[count > 2]


def marked_habits(responses: Responses) -> Iterator[tuple[str, list[float], float]]:
    """On the commonest scale: "heaps" or "rounding", the values for that option, and the share that seems affected."""
    coding = responses.coding
    if responses.moments or not coding.bounded.any():
        return
    scales = np.column_stack([coding.low, coding.high, coding.step, np.nan_to_num(coding.origin - coding.low)])
    distinct, counts = np.unique(scales[coding.bounded], axis=0, return_counts=True)
    low, high, step, offset = scale = distinct[counts.argmax()]
    if not _FEWEST_STEPS <= (high - low) / step <= 1e5 or coding.group_steps:
        return
    grid = responses.pilot.grid.sample(5 * _JUDGED)
    found = grid.entries(
        grid.per_item((scales == scale).all(1)) & (abs(grid.values) < grid.per_item(coding.limit) - 1e-6)
    )
    first = low + offset % step
    places = np.round((low + (high - low) * expit(found.values * found.per_item(coding.sign)) - first) / step).astype(
        int
    )
    tally = np.bincount(places.clip(0), minlength=int((high - first) / step) + 1)
    start = round(first / step)  # round numbers are counted from zero
    steps, rounded = _round_steps(tally, start) if len(tally) > 2 * _FEWEST_STEPS else ([], 0.0)
    if steps and not coding.coarser_steps:
        yield "rounding", [size * step for size in steps], rounded
    spacing = max(steps, default=1)
    own = np.arange(2, len(tally) - 2)
    reach = np.where((own + start) % 10 == 0, spacing, np.where((own + start) % 5 == 0, 10 * (spacing > 1), 0)).clip(1)
    beside = np.max([tally.take(own + side * each, mode="clip") for side in (1, -1) for each in (1, reach)], 0)
    excess = tally[own] - beside
    least = np.maximum(_MARKED_HEAP * len(places), _BEYOND_CHANCE * np.sqrt(tally[own] + beside))
    heaps = own[(excess > least) & (excess > 0.6 * beside)]
    if len(heaps) and not coding.heaps:
        yield "heaps", (first + heaps * step).tolist(), float(excess[heaps - 2].sum() / len(places))


def _round_steps(tally: Array, start: int) -> tuple[list[int], float]:
    """From each step's count: which of fives and tens are too frequent, and the share that was rounded to them."""
    counts, places = np.minimum(tally, np.sort(tally)[-2])[1:-1], start + np.arange(1, len(tally) - 1)  # less any heap
    if np.count_nonzero(counts[1:-1] > 1.3 * np.maximum(counts[2:], counts[:-2]) + 3) < 3:  # one peak, or none
        return [], 0.0
    others, fives, tens = (counts[(places % 5 == 0) * 1 + (places % 10 == 0) == kind] for kind in range(3))
    shares = {}
    for size, own, usual in ((5, fives, others), (10, tens, fives)):
        excess, error = own.mean() - usual.mean(), np.sqrt(own.mean() / len(own) + usual.mean() / len(usual))
        if (
            share := excess * len(counts) / size / max(counts.sum(), 1)
        ) > _MARKED_ROUNDING and excess > _BEYOND_CHANCE * error:
            shares[size] = share
    return list(shares), sum(shares.values())
