"""Whether pairs of items share more than θ."""

from __future__ import annotations

import numpy as np
import pandas as pd

from contirt.arrays import Array, dense, gram
from contirt.data.grid import SparseGrid
from contirt.diagnostics.pairs import Pairs, pair_tests
from contirt.diagnostics.slopes import Slopes
from contirt.inference.solution import Solution

_FEWEST = 3  # persons, for a correlation


def local_dependence(solution: Solution) -> pd.DataFrame:
    """The table of `local_dependence()`: `n r expected statistic pvalue`, for each pair that someone answered."""
    responses, coding = solution.responses, solution.responses.coding
    responses.require_persons("local_dependence()")
    pairs = Pairs.of(responses.grid)
    moments = np.zeros((5, pairs.items, pairs.items))

    def watch(slopes: list[Slopes], persons: Array) -> None:
        for total, part in zip(moments, _moments(solution, slopes, persons), strict=True):
            total += part

    first, second = pairs.first, pairs.second
    discrete = ~solution.table.family.has_variance[np.array([first, second])].min(0)
    tests = pair_tests(solution, pairs, watch=watch)
    statistic, _, pvalue = tests.chi_square(discrete)
    count, weight, sums, squares, products = moments
    with np.errstate(divide="ignore", invalid="ignore"):
        means = sums / weight
        spread = squares - sums * means
        r = (products - sums * means.T) / np.sqrt(spread * spread.T)
        # A pair's score is the product of its residuals less what the model expects of that product.
        rms = np.sqrt(np.diag(squares) / np.diag(weight))
        expected = (products[first, second] - tests.plain[:, 0]) / (weight[first, second] * rms[first] * rms[second])
    sign, n = coding.sign[first] * coding.sign[second], count[first, second].round().astype(int)
    untested = (n < _FEWEST) | _is_free(solution)[first, second]
    columns = {
        "n": n,
        "r": np.where(n < _FEWEST, np.nan, r[first, second] * sign),
        "expected": np.clip(expected, -1, 1) * sign,
        "statistic": np.where(untested, np.nan, statistic),
        "pvalue": np.where(untested, np.nan, pvalue),
    }
    index = pd.MultiIndex([coding.index, coding.index], [first, second], names=["item", "other"])
    return pd.DataFrame(columns, index)[n > 0]


def _moments(solution: Solution, slopes: list[Slopes], persons: Array) -> list[Array]:
    """Over those who answered both items: their number, and weighted sums of 1, e, e² and the product of both e."""
    batch, coded = slopes[0].batch, solution.responses.grid.take(persons)
    grid = batch.grid
    residuals = sum(each.mean(each.by_mean) for each in slopes)
    seen = np.ones(grid.values.shape) if isinstance(coded, SparseGrid) else 1.0 * ~np.isnan(coded.values)
    weights = grid.per_person(batch.weights)
    mask = grid.matrix(seen).T
    weight, sums, squares = (dense(grid.matrix(v * weights) @ mask) for v in (seen, residuals, residuals**2))
    count = weight if solution.responses.persons.weights is None else gram(mask.T)
    return [count, weight, sums, squares, gram(grid.matrix(residuals * np.sqrt(weights)))]


def _is_free(solution: Solution) -> Array:
    """(items, items): whether the model estimates the pair's residual covariance."""
    layout = solution.table.layout
    free, among = np.full((layout.items,) * 2, False), np.array(layout.correlated, dtype=int)
    free[among[:, None], among] = (solution.table.free.residual >= 0).all(0)
    return free
