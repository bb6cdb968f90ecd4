"""Expectation propagation against adaptive quadrature."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, in_steps, item_table, responses, several_factors, with_gaps
from scipy.special import expit, logit

import contirt as ct

N = 250
WIDE, TWO = several_factors(item_table(6).assign(alpha=2.6), N, 2)
NARROW = several_factors(item_table(6).assign(alpha=1.3), N, 2)[0]
NINE, THREE = several_factors(item_table(9).assign(alpha=2.6), 150, 3)
ONE = "f =~ q1 + q2 + q3 + q4 + q5"
# Of `differences`.
LIMITS = 0.05, 0.03, 1e-3, 0.02


def right_wrong():
    data, model = several_factors(item_table(10).assign(a=50.0, alpha=1.4), 400, 2)
    return 1 * (np.random.default_rng(1).uniform(0, 100, data.shape) < data), model


def with_a_pair(shared):
    logits = logit(responses(item_table(5).assign(alpha=2.4), N) / 100)
    logits[["q1", "q2"]] += shared * np.random.default_rng(2).normal(size=(N, 1))
    return 100 * expit(logits)


def two_classes():
    items = item_table(6).assign(alpha=2.0, a=1.8)
    first, second = (several_factors(items.assign(b=k * (-1.0) ** np.arange(6)), N, 2)[0] for k in (0.7, -0.7))
    return first.where((np.arange(N) % 3 > 0)[:, None] | np.zeros(6, bool), second).round()


# The responses, the options, and the points of a rule that is much more accurate.
CASES = {
    "censored": (with_gaps(WIDE.round(), 0.1), {"model": TWO}, 15),
    "rounded": (in_steps(NARROW, 20), {"model": TWO}, 11),
    "binary": (right_wrong()[0], {"model": right_wrong()[1], "binary": True}, 13),
    "inflated": (WIDE.round(), {"model": TWO, "boundary": "inflated"}, 9),
    "three factors": (NINE.round(), {"model": THREE}, 1024),
    "censored pair": (with_a_pair(1.2).round(), {"model": ONE + "\nq1 ~~ q2"}, 1000),
    "rounded pair": (in_steps(with_a_pair(1.2), 10), {"model": ONE + "\nq1 ~~ q2"}, 1000),
    "mixture": (two_classes(), {"model": TWO, "equal": ["alpha", "a"], "starts": 2, "random_state": 0}, 9),
}


@cache
def both(case):
    data, options, points = CASES[case]
    estimator = ct.mixture if "starts" in options else ct.crm
    return [estimator(data, bounds=BOUNDS, quadrature_points=each, **options) for each in (None, points)]


def differences(case):
    """The greatest in an estimate, in SEs; in an SE, relative; in the log-likelihood, per person; and in a score."""
    ours, exact = both(case)
    tables = [fit.sem_params().query("se > 0") for fit in (ours, exact)]
    scores = [
        ct.Calibration(replace(ours.calibration.model, by_quadrature=flag)).theta(CASES[case][0])
        for flag in (False, True)
    ]
    scores = [each.select_dtypes(float).to_numpy() for each in scores]
    return (
        np.max(abs(tables[0]["est"] - tables[1]["est"]).to_numpy() / tables[1]["se"].to_numpy()),
        np.max(abs(tables[0]["se"] / tables[1]["se"] - 1).to_numpy()),
        abs(ours.llf - exact.llf) / ours.nobs,
        np.max(abs(scores[0] - scores[1])),
    )


@pytest.mark.parametrize("case", CASES)
def test_estimates_errors_likelihood_and_scores_are_near_those_of_quadrature(case):
    ours, exact = both(case)
    assert "expectation propagation" in ours.solution.problem.method
    assert exact.solution.problem.method == "adaptive quadrature"
    assert ours.converged and exact.converged
    assert (np.array(differences(case)) < LIMITS).all(), differences(case)


@pytest.mark.parametrize("cross_loading", ["", " + x0"])
def test_steep_binary_items_keep_their_slopes(cross_loading):
    """A site for each response takes these to infinity."""
    rng = np.random.default_rng(6)
    theta = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 500).repeat(4, 1)
    chance = 1 / (1 + np.exp(-4 * (theta - np.tile([-0.9, -0.3, 0.3, 0.9], 2))))
    data = pd.DataFrame(1 * (rng.random(chance.shape) < chance)).add_prefix("x")
    model = "f =~ x0 + x1 + x2 + x3\nh =~ x4 + x5 + x6 + x7" + cross_loading
    ours, exact = (ct.crm(data, binary=True, model=model, quadrature_points=points) for points in (None, 21))
    assert ours.converged and (abs(ours.params - exact.params) < 0.05 * exact.bse).all()


def test_one_factor_is_compared_with_a_correlated_pair_by_one_method():
    """A covariance fixed at zero changes the method of integration and not the model, so it must change no test."""
    data, options = in_steps(with_a_pair(0.5), 25), {"bounds": BOUNDS, "se": "standard"}
    models = ONE, ONE + "\nq1 ~~ 0.000001*q2", ONE + "\nq1 ~~ q2"
    plain, nearly, pair = (ct.crm(data, model=model, **options) for model in models)
    assert plain.solution.problem.method == "quadrature" and abs(plain.llf - nearly.llf) > 0.3
    statistic = ct.compare(plain, pair)["chisq_diff"].iloc[1]
    # The plain fit is evaluated where quadrature has its maximum, which is a little off that of the other method.
    assert 0 <= statistic - 2 * (pair.llf - nearly.llf) < 0.01
    exact = [ct.crm(data, model=model, quadrature_points=1000, **options).llf for model in models[::2]]
    truth, of_two_methods = 2 * (exact[1] - exact[0]), 2 * (pair.llf - plain.llf)
    assert abs(statistic - truth) < abs(of_two_methods - truth) / 4
