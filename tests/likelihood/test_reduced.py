"""Reduced forms and constraints: their likelihood against a multivariate normal, and their derivatives."""

from functools import cache

import numpy as np
import pytest
from finite_differences import assert_person_scores, differences, nearby
from made_up import BOUNDS, with_gaps
from made_up_paths import ITEMS, MEDIATION, TWO, mediation, moments, sliders
from scipy.stats import multivariate_normal, norm
from strict import assert_allclose

import contirt as ct
from contirt.likelihood.restraint import Restrained, Springs

N = 160
DATA = mediation(N)
GAPS = DATA.assign(**with_gaps(DATA[[*ITEMS, "m"]], 0.1))
CEILING = sliders(GAPS.assign(**GAPS[ITEMS].mask(GAPS[ITEMS] > 2, np.inf)))
COARSE = CEILING.assign(**(CEILING[ITEMS] / 20).round() * 20)
BINARY = DATA.assign(m=1 * (DATA["m"] > 0), y=1 * (DATA["y"] > 0))

MODELS = {
    "mediator": MEDIATION,
    "no factor": "m ~ x + z\ny ~ m + x",
    "item as predictor": "f =~ q1 + q2 + q3\ny ~ f + q1 + x\nq2 ~ z",
    "single indicator": "f =~ q1 + q2 + q3\ng =~ q4\ng ~ f + x",
    "loop of factors": TWO + "f ~ g + x\ng ~ f + z",
    "loop of columns": "m ~ q1 + z\nq1 ~ m + x\nm ~~ q1",
    "factor without variance": TWO + "h =~ f + g\ng ~~ 0*g",
    "factor and residual": TWO + "f ~~ m\nq2 ~~ q5",
}


def linear(model, data=GAPS, **options):
    return lambda: ct.sem(data, model, bounds={}, **options)


CASES = {name: linear(model) for name, model in MODELS.items()} | {
    "groups and weights": linear(MEDIATION, group="school", group_equal=["loadings"], weights="weight"),
    "exact in one group": linear("f =~ q1 + q2 + q3\nq3 ~~ c(0, NA)*q3", group="school"),
    "censored": lambda: ct.sem(CEILING, "f =~ q1 + q2 + q3\nm ~ f + q1 + z\ny ~ m", bounds=BOUNDS),
    "rounded": lambda: ct.sem(COARSE, MODELS["single indicator"], bounds=BOUNDS, rounding=True),
    "binary": linear("f =~ q1 + q2 + q3\nm ~ f + z\ny ~ m", BINARY, binary=["m", "y"]),
}


@cache
def fitted(case):
    return CASES[case]()


def assert_derivatives(objective, x):
    assert_allclose(
        objective.evaluate(x).gradient, differences(lambda at: objective.evaluate(at).llf, x), rtol=1e-5, atol=2e-4
    )
    hessian = differences(lambda at: objective.evaluate(at).gradient, x, 1e-4)
    assert_allclose(objective.information(x), -hessian, rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("case", MODELS)
def test_the_likelihood_is_that_of_a_multivariate_normal(case):
    means, cov = moments(fitted(case).sem_params(), GAPS[["x", "z"]])
    errors = (GAPS.filter(cov.index) - means).dropna(axis=1, how="all")
    expected = 0.0
    for pattern, rows in errors.groupby([errors[name].notna() for name in errors]):
        if seen := list(errors.columns[list(pattern)]):
            expected += multivariate_normal(cov=cov.loc[seen, seen]).logpdf(rows[seen]).sum()
    assert_allclose(fitted(case).llf, expected, rtol=1e-10)


def test_a_censored_outcome_of_a_mediator_has_the_tobit_likelihood():
    data = sliders(DATA.assign(y=DATA["y"].mask(DATA["y"] > 0.8, np.inf)), ["y"])
    result = ct.sem(data, "m ~ x\ny ~ m + x", bounds={"y": BOUNDS}, step={"y": 2}, rounding=False)
    table = result.sem_params()
    (m, m_cov), (y, y_cov) = (
        moments(table[table["lhs"] == name], DATA[given]) for name, given in (("m", ["x"]), ("y", ["m", "x"]))
    )
    of_m, of_y = norm(m["m"], np.sqrt(m_cov.loc["m", "m"])), norm(y["y"], np.sqrt(y_cov.loc["y", "y"]))
    expected = of_m.logpdf(DATA["m"]) + np.where(data["y"] == 100, of_y.logsf(np.log(99)), of_y.logpdf(DATA["y"]))
    assert_allclose(result.llf, expected.sum(), rtol=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_derivatives(case):
    solution = fitted(case).solution
    assert solution.table.reduced is not None
    assert_derivatives(solution.problem.objective, nearby(solution))


@pytest.mark.parametrize("case", ["mediator", "loop of factors", "groups and weights", "censored", "binary"])
def test_each_person_has_the_score_of_their_own_likelihood(case):
    assert_person_scores(fitted(case).solution, N)


def test_derivatives_under_constraints():
    """One inequality is slack. The other constraints are met, but pull by their multipliers."""
    solution = linear(MEDIATION + "a^2 + exp(c) == 2\nab > 0.6\nb < 5")().solution
    springs = Springs(solution.table.constraints, np.array([3.0, 2.0, 0.0]), np.full(3, 50.0))
    assert list(springs.pulls(solution.table, solution.x) != 0) == [True, True, False]
    assert_derivatives(Restrained(solution.problem.objective, springs=springs), solution.x)
