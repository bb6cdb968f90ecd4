"""Censored, inflated and binary responses: the default rule is accurate, and the likelihood is the stated one."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, PARAMS, heaped, item_table, responses, right_wrong, with_gaps
from scipy.special import expit, logit, logsumexp
from scipy.stats import norm
from strict import assert_allclose

import contirt as ct

GRID = np.linspace(-9, 9, 9001)[:, None]


def by_brute_force(data, fit):
    """The log-likelihood and the EAP scores of whole-number scores, on a fine grid."""
    terms = norm.logpdf(GRID) + np.log(GRID[1] - GRID[0]) + np.zeros(len(data))
    edge = logit(0.995)
    for item, row in fit.item_params().iterrows():
        x, mean, sd = data[item].to_numpy(), row["alpha"] * (GRID - row["b"]), row["alpha"] / row["a"]
        inside, low, high = (
            norm.logpdf(logit(np.clip(x, 1, 99) / 100), mean, sd),
            norm.cdf(-edge, mean, sd),
            norm.sf(edge, mean, sd),
        )
        if fit.boundary == "inflated":
            low = np.nan_to_num(expit(row["gamma0"] - row["alpha"] * GRID))
            high = np.nan_to_num(expit(row["alpha"] * GRID - row["gamma1"]))
            inside = inside + np.log(np.maximum(1 - low - high, 1e-300))
        if item.startswith("r"):
            low, inside = expit(-mean), np.log(expit(mean))
        terms += np.select([np.isnan(x), x == 0, x == 100], [0.0, np.log(low + 1e-300), np.log(high + 1e-300)], inside)
    totals = logsumexp(terms, 0)
    return totals.sum(), (GRID * np.exp(terms - totals)).sum(0)


HEAPS = with_gaps(heaped(4, 300), 0.1).dropna(how="all")
SHARP = responses(item_table(3).assign(a=10.0, alpha=3.0, b=[-1.0, -0.8, -1.2]), 300).round()
CASES = {
    "censored": (HEAPS, {}),
    "a of 10": (SHARP, {"rounding": False}),
    "inflated": (HEAPS, {"boundary": "inflated"}),
    "one end": (HEAPS.assign(q1=HEAPS["q1"].clip(lower=1), q2=HEAPS["q2"].clip(1, 99)), {"boundary": "inflated"}),
    "binary": (
        HEAPS.join(right_wrong(2, len(HEAPS), theta=HEAPS.mean(axis=1) / 30 - 1.6).set_axis(HEAPS.index)),
        {"binary": ["r1", "r2"]},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_likelihood_and_scores_are_those_of_direct_integration(case):
    data, options = CASES[case]
    fit = ct.crm(data, bounds=BOUNDS, **options)
    llf, theta = by_brute_force(data, fit)
    assert fit.converged and fit.boundary == options.get("boundary", "censored")
    assert_allclose(fit.llf, llf, rtol=0, atol=2e-3)
    assert_allclose(fit.theta()["theta"], theta, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_many_more_points_move_no_estimate(case):
    data, options = CASES[case]
    default, fine = (ct.crm(data, bounds=BOUNDS, quadrature_points=points, **options) for points in (None, 1000))
    assert_allclose(default.params, fine.params, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("items", "persons"), [(3, 500), (400, 100)])
def test_many_more_points_move_no_difficulty(items, persons):
    data = right_wrong(items, persons, sd=2.0)
    assert_allclose(ct.rasch(data).params, ct.rasch(data, quadrature_points=61).params, rtol=0, atol=1e-4)


def test_censoring_recovers_what_half_a_step_shrinks():
    items = item_table(5).assign(alpha=2.6, b=-1.4)
    data = responses(items, 6000).round()
    assert_allclose(ct.crm(data, bounds=BOUNDS).item_params()[PARAMS], items, rtol=0.08)
    assert (ct.crm(data, bounds=BOUNDS, boundary="half_step").item_params()["alpha"] < 2.35).all()


def test_an_end_without_responses_has_no_gamma():
    data, options = CASES["one end"]
    gamma = ct.crm(data, bounds=BOUNDS, **options).item_params()[["gamma0", "gamma1"]]
    assert gamma.isna().to_numpy().tolist() == [[True, False], [True, True], [False, False], [False, False]]


def test_a_group_without_a_heap_has_no_gamma_of_its_own():
    data = heaped(4, 1200).assign(g=["A", "B"] * 600)
    data.loc[data["g"] == "B", "q1"] = data["q1"].clip(lower=1)
    own, shared = (ct.crm(data, bounds=BOUNDS, boundary="inflated", group="g", equal=e) for e in ([], None))
    assert own.converged and np.isnan(own.item_params().loc[("B", "q1"), "gamma0"])
    assert shared.item_params()["gamma0"].xs("q1", level="item").nunique() == 1
    assert_allclose(*(shared.item_params().loc[group, ["gamma0", "gamma1"]] for group in "AB"))


def test_a_censored_item_that_collapses_still_converges():
    rng = np.random.default_rng(3)
    z = 2.5 * rng.multivariate_normal([1, 1, 1], [[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]], 400)
    with pytest.warns(ct.HeywoodWarning, match="first"):
        fit = ct.crm(pd.DataFrame((100 * expit(z)).round(), columns=["first", "second", "third"]), bounds=BOUNDS)
    assert fit.converged and fit.boundary == "censored"
    assert np.isfinite(fit.theta()).all(axis=None)


def test_three_censored_factors_are_near_a_much_finer_rule():
    rng = np.random.default_rng(4)
    theta = rng.multivariate_normal(np.zeros(3), 0.4 + 0.6 * np.eye(3), 200)
    items = item_table(9).assign(alpha=2.4)
    data = pd.concat([responses(items[3 * k : 3 * k + 3], 200, k, theta=theta[:, k]) for k in range(3)], axis=1).round()
    model = "f =~ q1 + q2 + q3\ng =~ q4 + q5 + q6\nh =~ q7 + q8 + q9"
    default, fine = (ct.crm(data, bounds=BOUNDS, model=model, quadrature_points=points) for points in (None, 4096))
    assert default.boundary == "censored"
    assert (abs(default.params - fine.params) < 0.01 * default.bse).all()
