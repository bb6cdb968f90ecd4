"""The maximum of an exploratory model: from the classical fit to the correlations, then rotated."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array, outer
from contirt.estimation.maximum import NEAR, restrained_maximum
from contirt.estimation.optimiser import approach
from contirt.estimation.starts import item_moments, start_values, variance_floor
from contirt.inference.solution import Solution
from contirt.likelihood.problem import Problem
from contirt.model.rotation import Rotation
from contirt.model.spec import Spec

_STARTS = 4
_LEAST_UNIQUENESS = 1e-4  # that of `variance_floor`


def exploratory(problem: Problem, spec: Spec, rotation: Rotation) -> Solution:
    """Every item loads on every factor."""
    table, moments, rng = problem.table, item_moments(problem), np.random.default_rng(spec.seed)
    x = start_values(
        problem, moments, _classical_loadings(moments.correlations, rotation.factors, rng), _LEAST_UNIQUENESS
    )
    floor = variance_floor(table, moments, x)
    x, _, _, sites = approach(problem, x, floor, None, NEAR)
    optimum = restrained_maximum(problem, table.average(rotation.best(table.expand(x), rng)), floor, sites)
    return Solution(problem, spec, floor=floor, engine="native", **vars(optimum))


def _classical_loadings(correlations: Array, factors: int, rng: np.random.Generator) -> Array:
    """By maximum likelihood. Given the uniquenesses, the best loadings are eigenvectors (Jöreskog 1967)."""
    from scipy.optimize import minimize

    values, vectors = np.linalg.eigh(np.where(np.eye(len(correlations)), 1.0, correlations))
    correlations = (vectors * np.maximum(values, 1e-3)) @ vectors.T  # pairwise ones need not be consistent

    def profile(logs: Array) -> tuple[float, Array, Array]:
        sd = np.exp(logs / 2)
        values, vectors = np.linalg.eigh(correlations / outer(sd))
        explained = np.where(np.arange(len(values)) >= len(values) - factors, np.maximum(values, 1.0), 1.0)
        left = values / explained
        loadings = sd[:, None] * (vectors * np.sqrt(explained - 1 + 1e-6))[:, : -factors - 1 : -1]
        return (left - np.log(left) - 1).sum(), vectors**2 @ (1 - left), loadings

    most = 1 / np.diag(np.linalg.inv(correlations))
    shares = [1 - factors / len(most) / 2, *rng.uniform(0.2, 1.0, (_STARTS - 1, len(most)))]
    limits, options = [(np.log(_LEAST_UNIQUENESS), 0.0)] * len(most), {"ftol": 1e-12, "gtol": 1e-6}
    found = [
        minimize(lambda logs: profile(logs)[:2], np.log(most * share), jac=True, bounds=limits, options=options)
        for share in shares
    ]
    return profile(min(found, key=lambda each: each.fun).x)[2]
