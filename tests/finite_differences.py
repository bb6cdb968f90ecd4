"""Numerical derivatives, to check the analytic ones against."""

import numpy as np
from strict import assert_allclose

from contirt.inference.sandwich import score_products


def nearby(solution):
    return solution.x * (1 + 0.05 * np.sin(np.arange(len(solution.x)) + 1.0))


def differences(function, x, step=1e-5):
    return np.array([(function(x + move) - function(x - move)) / (2 * step) for move in step * np.eye(len(x))])


def assert_person_scores(solution, rows):
    problem, x = solution.problem, nearby(solution)

    def each(at):
        logliks = np.zeros(rows)
        for found in problem.passes(at):
            logliks[found.batch.persons] = found.loglik * found.batch.weights
        return logliks

    scores = differences(each, x)
    assert_allclose(score_products(problem, x), scores @ scores.T, rtol=1e-5, atol=1e-4)
