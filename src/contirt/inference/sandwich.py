"""The sandwich estimator, over persons or clusters."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix, add_at, add_gram, spans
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
        if positions.tobytes() not in parts:
            parts[positions.tobytes()] = positions, np.zeros((len(positions),) * 2)
        add_gram(parts[positions.tobytes()][1], scores)
    result = np.zeros((len(x),) * 2)
    for positions, part in parts.values():
        add_at(result, positions, part)
    return result


def sandwich(inverse_information: Array, products: Array) -> Array:
    """The covariance of the estimates, whatever the responses' true distribution. It overwrites `products`."""
    for span in independent_spans(inverse_information, products):
        bread, filling = inverse_information[span, span], products[span, span]
        for side in (filling, filling.T):
            for band in spans(len(bread), _BAND):
                side[band] = side[band] @ bread
    return products
