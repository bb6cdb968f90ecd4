"""The gradient, the information and each person's score, against finite differences, away from the maximum."""

import numpy as np
import pandas as pd
import pytest
from finite_differences import assert_person_scores, differences, nearby
from made_up import BOUNDS, heaped, item_table, responses, right_wrong, with_gaps
from strict import assert_allclose

import contirt as ct
from contirt.arrays import dense
from contirt.data.grid import SparseGrid
from contirt.inference.sandwich import score_products
from contirt.likelihood.problem import Problem

N = 240
RNG = np.random.default_rng(0)
THETA = RNG.normal(size=N)
PERSONS = pd.DataFrame({"g": ["A", "B"] * (N // 2), "w": RNG.uniform(0.5, 2, N), "x": THETA + RNG.normal(size=N)})
PLAIN = responses(6, N, theta=THETA)
GAPS = with_gaps(PLAIN, 0.2)
HEAPS = with_gaps(heaped(6, N), 0.1)
MIXED = pd.concat([HEAPS.iloc[:, :4], right_wrong(3, N, theta=np.log1p(HEAPS.mean(axis=1)) * 2 - 7.5)], axis=1)
SECOND = 0.5 * THETA + RNG.normal(size=N)
TWO = pd.concat([PLAIN.iloc[:, :3], responses(6, N, 1, theta=SECOND).iloc[:, 3:]], axis=1)
TWO_FACTORS = "f =~ q1 + q2 + q3\nh =~ q4 + q5 + q6"
ONE_FACTOR = "f =~ q1 + q2 + q3 + q4 + q5 + q6"
STRETCHED = ((TWO - 50) * 1.3 + 50).clip(0, 100)
CLASSES = pd.concat(
    [responses(6, N // 2), responses(item_table(6).assign(b=[1.5, -1.5] * 3), N // 2, 1)], ignore_index=True
)


def crm(data, **options):
    return lambda: ct.crm(data.join(PERSONS), items=data.columns, bounds=BOUNDS, **options)


def mixture(data, **options):
    return lambda: ct.mixture(
        data.join(PERSONS), items=data.columns, bounds=BOUNDS, starts=3, random_state=0, **options
    )


def rasch(data, **options):
    return lambda: ct.rasch(data.join(PERSONS), items=data.columns, **options)


CASES = {
    "complete": crm(PLAIN),
    "missing and weights": crm(GAPS, weights="w"),
    "groups": crm(PLAIN, group="g"),
    "groups with gaps": crm(GAPS, group="g", equal=["alpha", "b", "a"], free={"q2": ["b"]}),
    "covariates": crm(GAPS, covariates=["x", "g"], direct={"q1": ["x"]}),
    "correlated residuals": crm(GAPS, model="f =~ q1 + q2 + l*q3 + l*q4 + q5 + q6\nq1 ~~ q2 + q5"),
    "two factors": crm(with_gaps(TWO, 0.1), model=TWO_FACTORS + " + q1"),
    "paths": crm(TWO, model=TWO_FACTORS + "\nh ~ f + x"),
    "censored": crm(
        HEAPS, boundary="censored", quadrature_points=61, weights="w", covariates=["x"], direct={"q2": ["x"]}
    ),
    "censored by panels": crm(HEAPS, boundary="censored", quadrature_points=300),
    "censored, two factors": crm(STRETCHED, model=TWO_FACTORS, quadrature_points=21),
    "inflated": crm(HEAPS, boundary="inflated", quadrature_points=41, group="g"),
    "binary and censored": crm(MIXED, binary=["r1", "r2", "r3"], quadrature_points=61),
    "Rasch": rasch(with_gaps(right_wrong(5, N), 0.1), quadrature_points=41, group="g", weights="w"),
    "Laplace": rasch(right_wrong(5, N), quadrature_points=1),
    "three points": rasch(right_wrong(5, N), quadrature_points=3, covariates=["x"]),
    "lattice": crm(HEAPS, boundary="censored", weights="w", covariates=["x"], direct={"q2": ["x"]}),
    "lattice, inflated": crm(HEAPS, boundary="inflated", group="g"),
    "lattice, binary": crm(MIXED, binary=["r1", "r2", "r3"]),
    "lattice, Rasch": rasch(with_gaps(right_wrong(5, N), 0.1), group="g", weights="w"),
    "lattice, mixture": mixture((CLASSES / 10).round() * 10, equal=["alpha", "a"], rounding=True),
    "rounded": crm((GAPS / 20).round() * 20, rounding=True, covariates=["x"]),
    "rounded and inflated": crm((HEAPS / 10).round() * 10, rounding=True, boundary="inflated"),
    "propagated, censored": crm(STRETCHED, model=TWO_FACTORS + " + q1\nh ~ f + x\nq2 ~ x", weights="w"),
    "propagated, rounded": crm((with_gaps(TWO, 0.1) / 25).round() * 25, model=TWO_FACTORS, rounding=True, group="g"),
    "propagated, pairs": crm(HEAPS, model=ONE_FACTOR + "\nq1 ~~ q2 + q5"),
    "propagated, inflated pairs": crm(HEAPS, model=ONE_FACTOR + "\nq1 ~~ q2", boundary="inflated"),
    "propagated, binary": crm(
        MIXED, model="f =~ q1 + q2 + q3 + q4 + r1 + r2 + r3\nr1 ~~ r2\nq1 ~~ q2", binary=["r1", "r2", "r3"]
    ),
    "propagated, mixture": mixture(
        ((CLASSES - 50) * 1.2 + 50).clip(0, 100), model=ONE_FACTOR + "\nq1 ~~ q3", equal=["alpha", "a"]
    ),
    "a site for each factor": crm(
        MIXED,
        model="f =~ q1 + q2 + r1\nh =~ q3 + q4 + r2 + r3\nf ~~ 0.5*h\nr1 ~ x",
        binary=["r1", "r2", "r3"],
        weights="w",
    ),
    "own nodes": crm(with_gaps(PLAIN, 0.3), rounding=True, step=8),
    "mixture": mixture(with_gaps(CLASSES, 0.1), class_covariates=["x"], weights="w"),
    "moderated": crm(PLAIN, moderators=["x", "g"], free={"q2": ["alpha"]}),
    "moderated groups": crm(GAPS, moderators="x", group="g", weights="w", equal=["alpha"]),
    "moderated factors": crm(with_gaps(TWO, 0.1), model=TWO_FACTORS + "\nq1 ~~ q4\nq2 ~~ 0.02*q5", moderators="x"),
    "moderated paths": crm(TWO, model=TWO_FACTORS + "\nh ~ f + x\nq2 ~ x", moderators=["w", "g"]),
    "moderated, censored": crm(HEAPS, moderators="x", free={"q1": ["alpha"]}, boundary="censored", weights="w"),
    "moderated, inflated": crm(HEAPS, moderators="g", boundary="inflated", free={"q1": ["b"]}),
    "moderated, rounded": crm((GAPS / 20).round() * 20, rounding=True, moderators="x"),
    "moderated, propagated": crm(STRETCHED, model=TWO_FACTORS + " + q1\nq2 ~~ q3", moderators="x", weights="w"),
    "moderated Rasch": rasch(with_gaps(right_wrong(5, N), 0.1), moderators="x", free={"r1": ["b"]}),
    "moderated mixture": mixture(CLASSES, moderators="x", equal=["alpha", "a"]),
    "classes within groups": mixture(with_gaps(CLASSES, 0.1), group="g", class_covariates=["w"], weights="w"),
    "censored mixture": mixture(((CLASSES - 50) * 1.2 + 50).clip(0, 100), equal=["alpha", "a"], quadrature_points=41),
}


@pytest.mark.parametrize("case", CASES)
def test_derivatives(case):
    solution = CASES[case]().solution
    objective, x = solution.problem.objective, nearby(solution)
    gradient = objective.evaluate(x).gradient
    assert_allclose(gradient, differences(lambda at: objective.evaluate(at).llf, x), rtol=1e-5, atol=2e-4)
    hessian = differences(lambda at: objective.evaluate(at).gradient, x, 1e-4)
    assert_allclose(objective.information(x), -hessian, rtol=1e-4, atol=2e-3)
    total = np.zeros(len(x))
    for _, positions, scores in solution.problem.scores(x):
        np.add.at(total, positions, dense(scores).sum(1))
    assert_allclose(total, gradient, atol=1e-6)


@pytest.mark.parametrize(
    "case",
    [
        "missing and weights",
        "two factors",
        "inflated",
        "binary and censored",
        "Rasch",
        "mixture",
        "lattice",
        "propagated, censored",
    ],
)
def test_sparse_storage_changes_nothing(case):
    solution = CASES[case]().solution
    data, x = solution.responses, nearby(solution)
    grid = data.grid.entries(~np.isnan(data.grid.values))
    assert isinstance(grid, SparseGrid)
    listed = Problem.of(ct.Responses(data.coding, grid, data.persons), solution.table, solution.spec.quadrature_points)
    found, expected = (
        (each.objective.evaluate(x).llf, each.objective.information(x), score_products(each, x))
        for each in (listed, solution.problem)
    )
    assert_allclose(found[0], expected[0], rtol=1e-11)
    assert_allclose(found[1:], expected[1:], rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("case", ["censored", "rounded", "propagated, inflated pairs"])
def test_each_person_has_the_score_of_their_own_likelihood(case):
    assert_person_scores(CASES[case]().solution, N)
