"""The sandwich estimator, over persons or clusters."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix, add_at, add_gram, spans
from contirt.inference.factorisation import independent_spans
from contirt.likelihood.batches import Batches
from contirt.likelihood.objective import Objective
from contirt.likelihood.passes import Starts
from contirt.likelihood.problem import Problem
from contirt.likelihood.scores import scale_persons

_BAND = 500


def cluster_scores(problem: Problem, x: Array, starts: Starts | None = None) -> Matrix:
    """(free parameters, units): the weighted scores, summed by `Persons.cluster_sums`."""
    summed = problem.summed(lambda part: unit_scores(part.objective, part.batches, x, starts))
    return summed.toarray() if summed.nnz > np.prod(summed.shape) / 20 else summed


def unit_scores(objective: Objective, batches: Batches, x: Array, starts: Starts | None = None) -> Matrix:
    """(free parameters, units), sparse: the weighted scores by `Persons.cluster_sums`, or else of each row."""
    persons = batches.responses.persons
    units = sparse.eye_array(len(persons.used), format="csr") if persons.cluster is None else persons.cluster_sums()
    total: Matrix = 0
    weights = persons.score_weights()
    for rows, positions, scores in objective.person_scores(x, batches.of_persons(), starts):
        own = scores if weights is None else scale_persons(scores, weights[rows])
        # Few clusters make a small dense product, and many a sparse one.
        summed = (own if units.shape[1] < len(rows) else sparse.csr_array(own)) @ units[rows]
        total = total + objective.spread(sparse.csr_array(summed), positions)
    return total


def score_products(problem: Problem, x: Array, starts: Starts | None = None) -> Array:
    """The sum of the outer products of the persons' weighted scores."""
    return problem.summed(partial(_score_products, x=x, starts=starts))


def _score_products(problem: Problem, x: Array, starts: Starts | None) -> Array:
    parts: dict[bytes, tuple[Array, Array]] = {}
    for _, positions, scores in problem.scores(x, starts, for_sandwich=True):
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
