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
    """Whether those with one large residual have others, more than in responses that are drawn from the fit."""
    responses, table = solution.responses, solution.table
    if responses.moments or table.layout.styled or table.has_units or table.reduced or not table.factors:
        return False
    rng, rows = private_stream("style"), np.flatnonzero(responses.persons.counted)
    sample = responses.take(np.sort(rng.permutation(rows)[: max(int(_JUDGED / responses.grid.width), 100)]))
    model = ScoringModel.of(solution)
    twin = simulate_like(model, sample, rng)
    seen, expected = (_agreement(model, each) for each in (sample, replace(twin, coding=twin.coding.for_draws())))
    if len(seen) < 50:
        return False
    error = np.sqrt((seen.var() + expected.var()) / len(seen))
    return bool(seen.mean() - expected.mean() > max(_MARKED_STYLE, _BEYOND_CHANCE * error))


def _agreement(model: ScoringModel, responses: Responses) -> Array:
    """For each person with three responses, the mean product of the standardised sizes of two of their residuals."""
    grid = residual_grid(model, responses, "leave_one_out")
    found = grid.entries(~np.isnan(grid.values) & grid.per_item(model.coding.bounded))
    sizes = np.minimum(abs(found.values), 3.0)
    sizes = (sizes - sizes.mean()) / sizes.std() if len(sizes) > 1 else sizes
    count, total, squares = (found.by_person(sizes**power) for power in range(3))
    return (total**2 - squares)[count > 2] / (count * (count - 1))[count > 2]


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
    grid = responses.grid.sample(5 * _JUDGED)
    found = grid.entries(
        grid.per_item((scales == scale).all(1)) & (abs(grid.values) < grid.per_item(coding.limit) - 1e-6)
    )
    first = low + offset % step
    places = np.round((low + (high - low) * expit(found.values * found.per_item(coding.sign)) - first) / step).astype(
        int
    )
    tally = np.bincount(places.clip(0), minlength=int((high - first) / step) + 1)
    steps, rounded = _round_steps(tally) if len(tally) > 2 * _FEWEST_STEPS and first == low else ([], 0.0)
    if steps and not coding.coarser_steps:
        yield "rounding", [size * step for size in steps], rounded
    spacing = max(steps, default=1)
    own = np.arange(2, len(tally) - 2)
    reach = np.where(own % 10 == 0, spacing, np.where(own % 5 == 0, 10 * (spacing > 1), 0)).clip(1)
    beside = np.max([tally.take(own + side * each, mode="clip") for side in (1, -1) for each in (1, reach)], 0)
    excess = tally[own] - beside
    least = np.maximum(_MARKED_HEAP * len(places), _BEYOND_CHANCE * np.sqrt(tally[own] + beside))
    heaps = own[(excess > least) & (excess > 0.6 * beside)]
    if len(heaps) and not coding.heaps:
        yield "heaps", (first + heaps * step).tolist(), float(excess[heaps - 2].sum() / len(places))


def _round_steps(tally: Array) -> tuple[list[int], float]:
    """From the counts of each step: which of fives and tens are too frequent, and the share that was rounded to them."""
    counts, places = np.minimum(tally, np.sort(tally)[-2])[1:-1], np.arange(1, len(tally) - 1)  # less any heap
    others, fives, tens = (counts[(places % 5 == 0) * 1 + (places % 10 == 0) == kind] for kind in range(3))
    shares = {}
    for size, own, usual in ((5, fives, others), (10, tens, fives)):
        excess, error = own.mean() - usual.mean(), np.sqrt(own.mean() / len(own) + usual.mean() / len(usual))
        if (
            share := excess * len(counts) / size / max(counts.sum(), 1)
        ) > _MARKED_ROUNDING and excess > _BEYOND_CHANCE * error:
            shares[size] = share
    return list(shares), sum(shares.values())
