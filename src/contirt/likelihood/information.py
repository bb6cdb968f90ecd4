"""The observed information, by Louis's identity.

It is what it would be if θ were known, less the posterior variance of the score given θ.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from contirt.arrays import Array, add_gram
from contirt.likelihood.gaussian import ThetaPosterior
from contirt.likelihood.gradient import ExpectedSums
from contirt.likelihood.nodes import NodePosterior
from contirt.likelihood.scores import Selection, scale_persons, score_changes

_SMALL = 2**22  # values, over all of a posterior's moves


def information(posterior: ThetaPosterior, weights: Array, selection: Selection) -> Array:
    """(cells, cells): minus the second derivatives of the weighted marginal log-likelihood."""
    sums, result = ExpectedSums(posterior, weights), _score_variance(posterior, weights, selection)
    result *= -1
    selection.add_known(result, _item_information(sums), _latent_information(sums, selection), sums)
    return result


def _score_variance(posterior: ThetaPosterior, weights: Array, selection: Selection) -> Array:
    if isinstance(posterior, NodePosterior):
        return posterior.score_variance(selection, weights)
    variance, roots = np.zeros((selection.count,) * 2), np.sqrt(weights)
    variance += posterior.further_variance(selection, weights)
    waiting = []  # a small sparse product costs little beyond its result, so many are made one
    for change in score_changes(posterior, selection):
        if isinstance(change, np.ndarray) or change.nnz * len(posterior.mean) ** 2 > _SMALL:
            add_gram(variance, scale_persons(change, roots))
        else:
            waiting.append(scale_persons(change, roots))
    if waiting:
        add_gram(variance, sparse.hstack(waiting))
    return variance


def _item_information(sums: ExpectedSums) -> Array:
    """(kinds, kinds, items): within each item, were θ known."""
    component, precisions, size = sums.component, sums.precisions, len(sums.component.coefs)
    result = np.zeros((len(component.by_item), *component.by_item.shape))
    result[:size, :size] = sums.item_products * precisions
    result[size, :size] = result[:size, size] = sums.residual_products * precisions**2
    result[size, size] = (sums.squares * precisions - 0.5 * sums.counts) * precisions**2
    return result + sums.posterior.term_information(sums.weights) if sums.posterior.batch.terms else result


def _latent_information(sums: ExpectedSums, selection: Selection) -> Array:
    """Among paths and disturbance covariances, were θ known."""
    (factor, predictor), (first, second) = selection.paths, selection.disturbances
    precision, paths = sums.component.precision, len(factor)
    result = np.zeros(precision.shape[:-2] + (paths + len(first),) * 2)

    def at(matrix: Array, rows: Array, columns: Array) -> Array:
        return matrix[..., rows[:, None], columns]

    result[..., :paths, :paths] = at(precision, factor, factor) * at(sums.products, predictor, predictor)
    spread = sums.disturbance_squares - 0.5 * sums.total * precision
    for a, b in ((first, second), (second, first)):
        result[..., paths:, :paths] += 0.5 * at(precision, a, factor) * at(sums.path_gradient, b, predictor)
        for c, d in ((first, second), (second, first)):
            result[..., paths:, paths:] += 0.25 * at(precision, a, c) * at(spread, b, d)
    result[..., :paths, paths:] = result[..., paths:, :paths].mT
    return result
