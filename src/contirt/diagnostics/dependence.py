"""Whether pairs of items share more than θ."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from contirt.arrays import Array, dense, gram
from contirt.data.grid import SparseGrid
from contirt.diagnostics.apart import rows_apart
from contirt.diagnostics.pairs import Pairs, pair_tests
from contirt.diagnostics.slopes import Slopes
from contirt.inference.solution import Solution

_FEWEST = 3  # persons, for a correlation
FEWEST_PER_PAIR = 10  # for its test, which among fewer one odd person would decide


def local_dependence(solution: Solution) -> pd.DataFrame:
    """The table of `local_dependence()`: `n r expected statistic pvalue`, for each pair that someone answered."""
    solution = rows_apart(solution, "local_dependence()")
    responses, coding = solution.responses, solution.responses.coding
    responses.require_persons("local_dependence()")
    pairs = Pairs.of(responses.grid)
    first, second = pairs.first, pairs.second
    moments, own = np.zeros((7, len(pairs))), np.zeros((2, pairs.items))

    def watch(slopes: list[Slopes], persons: Array) -> None:
        for total, part in zip([*moments, *own], _moments(solution, pairs, slopes, persons), strict=True):
            total += part

    continuous = solution.table.family.has_variance
    tests = pair_tests(solution, pairs, watch=watch)
    statistic, _, pvalue = tests.chi_square(~(continuous[first] & continuous[second]), solution.score_reference)
    count, weight, left, right, left_squares, right_squares, products = moments
    with np.errstate(divide="ignore", invalid="ignore"):
        r = products - left * right / weight
        r /= np.sqrt((left_squares - left**2 / weight) * (right_squares - right**2 / weight))
        # A pair's score is the product of its residuals less what the model expects of that product.
        rms = np.sqrt(own[1] / own[0])
        expected = (products - tests.plain[:, 0]) / (weight * rms[first] * rms[second])
    sign, n = coding.sign[first] * coding.sign[second], count.round().astype(int)
    untested = (n < FEWEST_PER_PAIR) | pairs.of_matrix(_is_free(solution))
    columns = {
        "n": n,
        "r": np.where(n < _FEWEST, np.nan, r * sign),
        "expected": np.clip(expected, -1, 1) * sign,
        "statistic": np.where(untested, np.nan, statistic),
        "pvalue": np.where(untested, np.nan, pvalue),
    }
    index = pd.MultiIndex([coding.index, coding.index], [first, second], names=["item", "other"])
    table = pd.DataFrame(columns, index, copy=False)
    return table if n.all() else table[n > 0]


def _moments(solution: Solution, pairs: Pairs, slopes: list[Slopes], persons: Array) -> Iterator[Array]:
    """Over those who answered both items: their number, and weighted sums of 1, each e, each e² and the product.

    Then for each item, the weighted sums of 1 and e². They come one at a time, since each may be large.
    """
    batch, coded = slopes[0].batch, solution.responses.grid.take(persons)
    grid = batch.item_grid
    residuals = np.sum([each.mean(each.by_mean) for each in slopes], 0)
    seen = np.ones(grid.values.shape) if isinstance(grid, SparseGrid) else 1.0 * ~np.isnan(coded.table())
    weights = grid.per_person(batch.weights)
    mask = grid.matrix(seen).T
    weight = pairs.of_matrix(dense(grid.matrix(seen * weights) @ mask))
    yield weight if solution.responses.persons.weights is None else pairs.of_matrix(gram(mask.T))
    yield weight
    for values in residuals, residuals**2:
        sums = dense(grid.matrix(values * weights) @ mask)
        yield from (pairs.of_matrix(sums), pairs.of_matrix(sums.T))
    yield pairs.of_matrix(gram(grid.matrix(residuals * np.sqrt(weights))))
    yield from (grid.matrix(values) @ batch.weights for values in (seen, residuals**2))


def _is_free(solution: Solution) -> Array:
    """(items, items): whether the model estimates the pair's residual covariance."""
    layout = solution.table.layout
    free, among = np.full((layout.items,) * 2, False), np.array(layout.correlated, dtype=int)
    free[among[:, None], among] = (solution.table.free.residual >= 0).all(0)
    return free
