"""The sandwich estimator, over persons or clusters."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix, add_at, gram, spans
from contirt.inference.factorisation import independent_spans
from contirt.likelihood.passes import Starts
from contirt.likelihood.problem import Problem

_BAND = 500


def cluster_scores(problem: Problem, x: Array, starts: Starts | None = None) -> Matrix:
    """(free parameters, clusters): the total of each cluster's weighted scores."""
    totals, spread, found = (
        problem.responses.persons.cluster_sums(),
        problem.objective.spread,
        problem.scores(x, starts),
    )
    summed: Matrix = sum(spread(sparse.csr_array(scores) @ totals[rows], at) for rows, at, scores in found)
    return summed.toarray() if summed.nnz > np.prod(summed.shape) / 20 else summed


def score_products(problem: Problem, x: Array, starts: Starts | None = None) -> Array:
    """The sum of the outer products of the persons' weighted scores."""
    parts: dict[bytes, tuple[Array, Array]] = {}
    for _, positions, scores in problem.scores(x, starts):
        if (before := parts.get(positions.tobytes())) is None:
            parts[positions.tobytes()] = positions, gram(scores)
        else:
            before[1][:] += gram(scores)
    result = np.zeros((len(x),) * 2)
    for positions, part in parts.values():
        add_at(result, positions, part)
    return result


def sandwich(inverse_information: Array, products: Array) -> Array:
    """The covariance of the estimates, whatever the responses' true distribution."""
    result = np.zeros(products.shape)
    for span in independent_spans(inverse_information, products):
        bread = inverse_information[span, span]
        for band in spans(len(bread), _BAND):  # so that no further copy of a large matrix is made
            result[span, span][band] = bread[band] @ products[span, span] @ bread
    return result
