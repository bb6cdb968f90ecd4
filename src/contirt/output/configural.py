"""The test of all that a model shares between groups, occasions or values of its moderators."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from contirt.estimation.estimate import estimate
from contirt.inference.likelihood_ratio import RatioTest, likelihood_ratio
from contirt.inference.solution import Solution


def configural_test(solution: Solution) -> RatioTest | None:
    """Against the model that shares nothing; None if that gives no test. It raises what fitting that model raises."""
    if solution.spec.growth:  # it is the sharing that is to be tested, and not the growth
        solution = estimate(solution.responses, replace(solution.spec, growth=0))
    configural = estimate(solution.responses, replace(solution.spec, equal=(), engine="native"), near=solution)
    test = likelihood_ratio(solution, configural)
    return test if configural.converged and not np.isnan(test.pvalue) else None
