"""Refusing anchors that were scored one way in the calibration and the other way now."""

from __future__ import annotations

from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.grid import Grid
from contirt.data.responses import Responses
from contirt.errors import ContirtWarning, DataError, listed
from contirt.inference.solution import Solution

_REFLECT = "If so, score it as before, with low + high - x"
# An item's direction in the data is clear if its correlation with the other items is this large, and this many errors.
_LEAST_CORRELATION, _LEAST_Z = 0.15, 3.5
_MOST_VALUES = 500_000


def require_one_direction(items: pd.Index, agreement: Array, remedy: str) -> None:
    """Refuse anchors of which some keep their direction (1) and some turn (-1). Those with 0 are too weak to tell.

    All of them may turn, since θ and −θ fit equally well.
    """
    fewer, more = sorted((items[agreement < 0], items[agreement > 0]), key=len)
    if len(fewer):
        against = listed(more) if len(fewer) == len(more) else "the other anchors"
        raise DataError(
            f"The direction of {listed(fewer, 30)} relative to {against} is the opposite of what the anchors' "
            f"parameters say, as when an item is keyed the other way. {_REFLECT}; or {remedy}."
        )


def require_one_order(items: pd.Index, b: Array, new_b: Array, slopes: Array) -> None:
    """Refuse anchors whose difficulties are mirrored, which is the only sign that all are keyed the other way."""
    if len(items) < 3 or min(b.std(), new_b.std()) * np.median(abs(slopes)) < 0.4:  # logits: less may be noise
        return
    if np.corrcoef(b, new_b)[0, 1] < -0.9:
        raise DataError(
            f"Of the anchors {listed(items)}, the easiest have become the hardest, as when every item is keyed the "
            f"other way. {_REFLECT}; otherwise check that the names belong to the same items."
        )


def require_keyed(solution: Solution, anchors: Collection[Hashable], remedy: str) -> None:
    """Refuse those of `anchors` whose fixed slopes the responses contradict."""
    if not anchors:
        return
    responses, table, parameters = solution.responses.pilot, solution.table, solution.parameters
    items, loadings = responses.coding.index, parameters.loadings[0]
    has_b = (table.free.intercepts < 0).all(0)
    # Classes with difficulties of their own can make any two items correlate negatively.
    is_anchor = np.array([item in anchors for item in items]) & (has_b | (not table.is_mixture))
    is_simple = (loadings != 0).sum(1) == 1
    grids = _standardised_groups(responses)
    for factor, slopes in enumerate(loadings.T):
        held = is_anchor & is_simple & (slopes != 0) & (table.free.loadings[..., factor] < 0).all(0)
        if held.sum() < 2:
            continue
        # A weak anchor's sign may be chance, and its b can be anything.
        a = abs(slopes) / np.sqrt(parameters.psi[0])
        held &= a > np.median(a[held]) / 4
        agreement = _agreement(solution, grids, expected := np.sign(slopes) * is_simple)
        require_one_direction(items[held], agreement[held], remedy)
        for grid in grids if len(grids) > 1 else ():
            require_one_direction(items[held], _agreement(solution, [grid], expected)[held], remedy)
        if (placed := held & has_b & table.family.has_variance & (agreement > 0)).any():
            means = responses.moments.mean if responses.moments else _means(_finite_sample(responses.grid, responses))
            b, new_b = (-values[placed] / slopes[placed] for values in (parameters.intercepts[0], means))
            require_one_order(items[placed], b, new_b, slopes[placed])


def rasch_cautions(solution: Solution) -> list[ContirtWarning]:
    """A warning of items that run against the rest, which a Rasch model cannot show by a negative slope."""
    responses, found = solution.responses.pilot, np.zeros(solution.table.layout.items, dtype=bool)
    grids = _standardised_groups(responses)
    for slopes in solution.parameters.loadings[0].T:
        found |= _agreement(solution, grids, np.sign(slopes)) < 0
    text = (
        f"Those who pass {listed(responses.coding.index[found], 30)} do worse on the other items, which a Rasch model "
        "cannot fit: it shrinks the variance of theta. Check the key, and use reverse= or leave such an item out."
    )
    return [ContirtWarning(text)] if found.any() else []


def _agreement(solution: Solution, grids: list[Grid], expected: Array) -> Array:
    """1 for each item that clearly runs in its `expected` direction, -1 for each that clearly does not, else 0."""
    signs = expected.copy()
    while True:
        correlation, count = _with_the_rest(solution, grids, signs)
        z = correlation * np.sqrt(count)
        # One at a time, since an item that is keyed wrongly also drags down the correlations of the others.
        unturned = np.where(signs == expected, z, 0.0)
        if unturned.min() > -2.5:
            return signs * expected * ((correlation > _LEAST_CORRELATION) & (z > _LEAST_Z))
        signs[unturned.argmin()] *= -1


def _with_the_rest(solution: Solution, grids: list[Grid], signs: Array) -> tuple[Array, Array]:
    """Each item's correlation with the sum of a person's other items, all times `signs`, and its number of persons."""
    sums = np.zeros((4, len(signs)))
    if moments := solution.responses.moments:
        keys = signs / np.sqrt(np.diag(moments.cov))
        own, total = signs**2, keys * (moments.cov @ keys)
        sums[:] = total - own, own, total.sum() - 2 * total + own, np.full(len(signs), solution.responses.nobs)
    for grid in grids:
        own = np.nan_to_num(grid.values) * grid.per_item(signs)
        rest = np.where(own != 0, grid.per_person(grid.by_person(own)) - own, 0.0)
        sums += [grid.by_item(values) for values in (own * rest, own**2 * (rest != 0), rest**2, rest != 0)]
    return sums[0] / np.sqrt(np.maximum(sums[1] * sums[2], 1e-12)), sums[3]


def _means(grid: Grid) -> Array:
    return grid.by_item(np.nan_to_num(grid.values)) / np.maximum(grid.item_counts, 1)


def _finite_sample(grid: Grid, responses: Responses) -> Grid:
    """Enough of the persons to see a direction, with responses on a bound moved to the margin."""
    grid = grid.sample(_MOST_VALUES)
    limit = grid.per_item(responses.coding.limit)
    return grid.with_values(np.where(np.isinf(grid.values), np.copysign(limit, grid.values), grid.values))


def _standardised_groups(responses: Responses) -> list[Grid]:
    grids = []
    for whole in () if responses.moments else responses.group_grids:
        grid = _finite_sample(whole, responses)
        gaps = grid.values - grid.per_item(_means(grid))
        grids.append(grid.with_values(gaps / grid.per_item(np.sqrt(_means(grid.with_values(gaps**2))) + 1e-9)))
    return grids
