"""Whether each item relates to θ as the model says."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from contirt.arrays import Array, Matrix, private_stream
from contirt.diagnostics.apart import rows_apart
from contirt.diagnostics.predictive import leave_one_out
from contirt.diagnostics.residuals import expected_at, fitted_and_standardized
from contirt.diagnostics.score_tests import local_tests, score_tests
from contirt.diagnostics.slopes import Slopes
from contirt.errors import ModelError, require_count
from contirt.inference.solution import Solution
from contirt.scoring.model import ScoringModel
from contirt.scoring.scores import draw_theta, scored_batches

# Past so many free parameters, an item's test allows for that item's own alone: the others have little say in it.
_MOST_ALLOWED_FOR = 750


def item_fit(solution: Solution) -> pd.DataFrame:
    """The table of `item_fit()`: `n statistic df pvalue curve fan correlation skew kurtosis`.

    `curve` and `fan` are the test's two parts as z values. A Rasch fit has `slope` in place of `fan`.
    """
    solution = rows_apart(solution, "item_fit()")
    responses, coding = solution.responses, solution.responses.coding
    responses.require_persons("item_fit()")
    marginal = solution.evaluated.marginal(*solution.covariate_moments)
    if not marginal.layout.factors:
        raise ModelError("item_fit() needs a factor that is not observed, and this model has none. See modindices().")
    loadings, factors = marginal.loadings, marginal.layout.factors
    sd = np.sqrt(((loadings @ marginal.disturbance) * loadings).sum(-1, keepdims=True))
    directions = loadings / np.where(sd > 0, sd, 1)

    tests_slope, discrete = solution.spec.preset.slope is not None, ~solution.table.family.has_variance
    is_local = solution.table.size > _MOST_ALLOWED_FOR
    kinds = 2 if not is_local else 3 if tests_slope else 5

    def scorer(slopes: list[Slopes], _: Array | None) -> Iterator[tuple[slice, int, Matrix]]:
        grid = slopes[0].batch.item_grid
        scores = np.zeros((kinds, *grid.values.shape))
        for each in slopes:
            # θ along the direction that the item measures, standardised in the block.
            centred = each.theta[:, :factors] - marginal.means[each.block, :, None]
            t = np.array([grid.product(directions[each.block].T, theta) for theta in centred])
            scores[0] += each.by_square(directions[each.block].T, t)
            scores[1] += each.mean((each.by_mean if tests_slope else each.by_spread) * t)
            if is_local:  # the scores of the item's intercept, loading and residual SD
                scores[2] += each.mean(each.by_mean)
                if not tests_slope:
                    scores[3] += each.mean(each.by_mean * t)
                    scores[4] += each.mean(each.by_spread)
        matrices = [grid.matrix(kind) for kind in scores]
        yield slice(None), 0, np.vstack(matrices) if grid.values.ndim > 1 else sparse.vstack(matrices, format="csr")

    count = len(coding.items)
    tests = local_tests(solution, scorer, count, kinds, 2) if is_local else score_tests(solution, scorer, count, kinds)
    statistic, df, pvalue = tests.chi_square(discrete, solution.score_reference)
    parts = tests.z(discrete)
    # Both are given in the user's direction, and against θ itself where the item runs against it.
    along = np.where(np.take_along_axis(loadings[0], main_factors(loadings)[:, None], 1)[:, 0] < 0, -1, 1)
    columns = {
        "n": responses.item_counts.sum(0),
        "statistic": statistic,
        "df": df,
        "pvalue": pvalue,
        "curve": parts[:, 0] * coding.sign,
        **({"slope": parts[:, 1]} if tests_slope else {"fan": parts[:, 1] * along}),
    }
    return pd.DataFrame(columns | _descriptions(solution), coding.index)


def main_factors(loadings: Array) -> Array:
    """From (blocks, items, factors): the factor on which each item loads most."""
    return abs(loadings).sum(0).argmax(1)


def _descriptions(solution: Solution) -> dict[str, Array]:
    """The correlation of observed and fitted logits, and the shape of the leave-one-out residuals."""
    responses, coding = solution.responses, solution.responses.coding
    weights = responses.persons.row_weights()
    rng = private_stream("item residuals")
    sums = np.zeros((10, len(coding.items)))
    for scored in scored_batches(ScoringModel.of(solution), responses, covariates=True):
        grid, seen = scored.coded, ~np.isnan(scored.coded.values)
        x = scored.family.coding.moved_inside(grid)
        y = fitted_and_standardized(scored)[0]
        e = leave_one_out(scored, rng)
        if not grid.complete:
            x, y, e = (np.where(seen, values, 0.0) for values in (x, y, e))
        square = e * e
        terms = (seen * 1.0, x, y, x * x, y * y, x * y, e, square, square * e, square * square)
        sums += [grid.matrix(term) @ weights[scored.persons] for term in terms]
    with np.errstate(divide="ignore", invalid="ignore"):
        x, y, xx, yy, xy, m1, m2, m3, m4 = sums[1:] / sums[0]
        variance = m2 - m1**2
        return {
            "correlation": (xy - x * y) / np.sqrt((xx - x * x) * (yy - y * y)),
            "skew": (m3 - 3 * m1 * m2 + 2 * m1**3) / variance**1.5 * coding.sign,
            "kurtosis": (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2 - 3,
        }


def item_bands(solution: Solution, bands: int) -> pd.DataFrame:
    """The table of `item_bands()`: `n theta observed expected`, by (item, band).

    Bands of the EAP θ would miss the curve even if the model were true, since a response moves its own person's
    score. A draw from the posterior relates to the responses as the true θ does, so persons are banded by one.
    """
    require_count("bands", bands)
    responses, model = solution.responses, ScoringModel.of(solution)
    responses.require_persons("item_bands()")
    theta, block = draw_theta(model, responses, 1, private_stream("bands"), True)
    theta, weights, main = theta[:, 0], responses.persons.row_weights(), main_factors(model.marginal.loadings)
    cuts = np.quantile(theta[:, responses.persons.counted], np.arange(1, bands) / bands, axis=1).T
    band, sums = np.array(list(map(np.searchsorted, cuts, theta))), np.zeros((5, len(main) * bands))
    for scored in scored_batches(model, responses, covariates=True):
        grid, own = scored.coded, theta[:, scored.persons]
        shares = np.equal.outer(scored.blocks, block[0, scored.persons]) * (scored.shares + 1e-300)
        shares /= np.maximum(shares.sum(0), 1e-305)
        expected = expected_at(scored, grid, np.array([own] * len(shares)), shares)
        weight = grid.per_person(weights[scored.persons])
        seen = ~np.isnan(grid.values) & (weight > 0)
        item, person = grid.per_item(np.arange(len(main))), grid.per_person(np.arange(grid.shape[1]))
        cell = (item * bands + band[:, scored.persons][main[item], person])[seen]
        terms = seen, weight, weight * own[main[item], person], weight * model.coding.decode(grid), weight * expected
        sums += [np.bincount(cell, np.broadcast_to(term, seen.shape)[seen], sums.shape[1]) for term in terms]
    index = pd.MultiIndex.from_product([model.coding.index, pd.RangeIndex(1, bands + 1, name="band")])
    filled = sums[0] > 0
    means = dict(zip(("theta", "observed", "expected"), sums[2:, filled] / sums[1, filled], strict=True))
    return pd.DataFrame({"n": sums[0, filled].astype(int), **means}, index[filled])
