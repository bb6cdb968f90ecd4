"""How much of the variance of θ the scores capture."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from contirt.arrays import Array, diagonal
from contirt.data.responses import Responses
from contirt.diagnostics.two_levels import level_reliability
from contirt.inference.solution import Solution
from contirt.likelihood.component import Component
from contirt.likelihood.gaussian import NormalPosterior
from contirt.model.blocks import block_index, under_blocks
from contirt.model.parameters import Parameters
from contirt.scoring.model import ScoringModel
from contirt.scoring.scores import scored_batches


def reliability(solution: Solution) -> pd.Series | pd.DataFrame:
    """The result of `reliability()`: within each block, for the items that its persons answered."""
    if solution.table.layout.has_levels:
        return level_reliability(solution)
    model = (stated := ScoringModel.of(solution)).for_scores
    sums = (
        _of_moments(solution, model) if solution.responses.moments else solution.responses.summed(partial(_sums, model))
    )
    mean, square, error, expected, second = sums[1:] / sums[0]
    spread = square - mean**2
    values = {"marginal": 1 - error / (second - expected**2), "empirical": spread / (spread + error)}
    values |= _of_indicators(solution, stated)
    if error.size == 1:
        return pd.Series({name: value.item() for name, value in values.items()}, name="reliability")
    index = block_index(model.blocks)
    if len(model.factors) > 1:
        factors = pd.Index(model.factors * len(model.blocks), name="factor")
        index = under_blocks(model.blocks, np.arange(len(model.blocks)).repeat(len(model.factors)), factors)
    return pd.DataFrame({name: value.ravel() for name, value in values.items()}, index)


@np.errstate(invalid="ignore")
def _of_indicators(solution: Solution, model: ScoringModel) -> dict[str, Array]:
    """(blocks, factors): ω of the sum of a factor's indicators, each keyed with it, and its share of their variance."""
    table, marginal = solution.table, model.marginal
    indicates, sizes = table.measures & table.answered[..., None], abs(marginal.loadings)
    if solution.spec.rotation:  # every item loads on every factor, and counts for its main one
        indicates = indicates & (sizes == sizes.max(-1, keepdims=True))
    signs = (np.sign(marginal.loadings) * indicates).mT
    among, variances = list(marginal.layout.correlated), diagonal(marginal.disturbance)
    weights, paired = signs @ marginal.loadings, signs[..., among]
    total = np.vecdot(weights @ marginal.disturbance, weights) + np.vecdot(paired @ marginal.residual, paired)
    total += np.vecdot(abs(signs), marginal.psi[:, None])
    of_items = np.vecdot(abs(signs), marginal.variances(np.zeros((0, 0)))[0][:, None])
    return {
        "omega": diagonal(weights) ** 2 * variances / total,
        "ave": np.vecdot(abs(signs), marginal.loadings.mT**2) * variances / of_items,
    }


def _sums(model: ScoringModel, responses: Responses) -> Array:
    """(6, blocks, factors): the weighted sums of 1, the EAP, its square and its posterior variance.

    Then come those of θ and its square before any response.
    """
    sums, weights = np.zeros((6, len(model.blocks), len(model.factors))), responses.persons.row_weights()
    for scored in scored_batches(model, responses):
        for block, share, theta, variance in zip(
            scored.classes, scored.class_shares, *scored.class_estimates("eap"), strict=True
        ):
            values = np.broadcast_arrays(1.0, theta, theta**2, variance, *_prior(scored.parameters[block]))
            sums[:, block] += np.array(values) @ (share * weights[scored.persons])
    return sums


def _of_moments(solution: Solution, model: ScoringModel) -> Array:
    """The same from made-up persons, who have `design` in place of 1."""
    made_up, factors = solution.problem.batches.reduced[0], len(model.factors)
    found = NormalPosterior(Component(model.marginal[0]), made_up)
    theta, weights = found.mean[:factors], made_up.weights / made_up.weights.sum()
    of_scores = theta * made_up.design[0] @ weights, theta**2 @ weights, np.diag(found.cov[..., 0])[:factors]
    return np.array([np.ones(factors), *of_scores, *_prior(model.marginal[0])[..., 0]])[:, None]


def _prior(marginal: Parameters) -> Array:
    """(2, factors, persons or 1): the mean of θ and of its square."""
    means, variances = np.atleast_2d(marginal.means).T, np.atleast_2d(diagonal(marginal.disturbance)).T
    return np.array([means, variances + means**2])
