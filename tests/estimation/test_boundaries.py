"""Maxima on a boundary, and likelihoods with more than one maximum."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, item_table, responses, several_factors
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import multivariate_normal
from strict import assert_allclose

import contirt as ct

TWO = "f =~ q1 + q2 + q3\ng =~ q4 + q5 + q6\n"
GROWTH = """
level =~ 1*q1 + 1*q2 + 1*q3 + 1*q4
slope =~ 0*q1 + 1*q2 + 2*q3 + 3*q4
q1, q2, q3, q4 ~ 0*1
level, slope ~ 1
"""


def scores(logits):
    return pd.DataFrame(100 * expit(logits), columns=[f"q{item + 1}" for item in range(logits.shape[1])])


def rows(fit):
    return fit.sem_params().set_index(["lhs", "op", "rhs"]).sort_index()


def normal_llf(logits, mean, cov):
    return multivariate_normal(mean, cov).logpdf(logits).sum()


def gap_to_saturated(logits, moments, start):
    """The least χ² over the arguments of `moments`, by a general optimiser."""
    best = minimize(lambda x: -normal_llf(logits, *moments(x)), start, method="BFGS")
    return 2 * (normal_llf(logits, logits.mean(0), np.cov(logits.T, ddof=0)) + best.fun)


@pytest.mark.parametrize("seed", [0, 1, 9])  # a correlation of 1, no variance, and a correlation of -1
def test_growth_at_one_rate_reaches_its_singular_covariance(seed):
    rng, design = np.random.default_rng(seed), np.vander(np.arange(4), 2, increasing=True)
    logits = rng.normal(size=(200, 1)) + 0.2 * design[:, 1] + 0.6 * rng.normal(size=(200, 4))
    with pytest.warns(ct.HeywoodWarning, match="'slope'"):
        fit = ct.crm(scores(logits), bounds=BOUNDS, model=GROWTH)

    def moments(x):  # a Cholesky factor spans every valid covariance, singular or not
        reach = design @ [[x[2], 0], [x[3], x[4]]]
        return design @ x[:2], reach @ reach.T + np.diag(np.exp(x[5:]))

    assert fit.converged
    expected = gap_to_saturated(logits, moments, [0, 0.2, 1, 0, 0.1, -1, -1, -1, -1])
    assert_allclose(fit.fit_measures()["chisq"], expected, atol=0.01)
    errors = rows(fit)["se"]
    assert_allclose(errors["slope", "~1", ""], 0.6 / np.sqrt(5 * 200), rtol=0.1)
    assert_allclose(errors["level", "~1", ""], np.sqrt((1 + 0.7 * 0.36) / 200), rtol=0.15)
    assert all(0.03 < errors[item, "~~", item] < 0.07 for item in ("q1", "q2", "q3", "q4"))


def one_factor_twice():
    """Two sets of items that correlate more between them than one factor allows."""
    rng = np.random.default_rng(0)
    return scores(
        rng.normal(size=(300, 1)) + 0.7 * rng.normal(size=(300, 6)) + np.tile(0.3 * rng.normal(size=(300, 3)), 2)
    )


def test_a_correlation_held_at_one_has_no_error_and_the_rest_are_those_of_one_factor():
    with pytest.warns(ct.HeywoodWarning, match="factors 'f', 'g' are perfectly correlated"):
        fit = ct.crm(one_factor_twice(), bounds=BOUNDS, model=TWO)
    merged, held = ct.crm(one_factor_twice(), bounds=BOUNDS), rows(fit).loc["f", "~~", "g"]
    assert fit.converged
    assert_allclose(held["est"], 1, atol=1e-3)
    assert held[["se", "z", "pvalue"]].isna().all()
    assert_allclose(fit.llf, merged.llf, atol=0.02)
    columns = ["a", "b", "alpha", "a_se", "b_se", "alpha_se"]
    assert_allclose(fit.item_params()[columns], merged.item_params()[columns], atol=2e-3)


def test_a_vanishing_disturbance_is_named_and_its_path_has_no_error():
    with pytest.warns(ct.HeywoodWarning, match="factor 'g' explains all of its variance"):
        fit = ct.crm(one_factor_twice(), bounds=BOUNDS, model=TWO + "g ~ f")
    merged = ct.crm(one_factor_twice(), bounds=BOUNDS)
    assert fit.converged
    assert rows(fit).loc[("g", "~", "f"), ["se", "z", "pvalue"]].isna().all()
    assert_allclose(fit.llf, merged.llf, atol=0.02)
    assert_allclose(fit.item_params()[["a", "a_se"]], merged.item_params()[["a", "a_se"]], atol=2e-3)


def test_a_factor_that_the_second_order_explains_wholly_is_named():
    cov = [[1, 0.75, 0.75], [0.75, 1, 0.35], [0.75, 0.35, 1]]  # the first would need a loading of 1.27
    rng = np.random.default_rng(0)
    logits = np.repeat(rng.multivariate_normal(np.zeros(3), cov, 400), 3, 1) + 0.6 * rng.normal(size=(400, 9))
    with pytest.warns(ct.HeywoodWarning, match="factor 'f' explains all of its variance"):
        fit = ct.crm(scores(logits), bounds=BOUNDS, model=TWO + "h =~ q7 + q8 + q9\nk =~ f + g + h")
    errors = rows(fit)["se"]
    assert fit.converged and np.isnan(errors["k", "=~", "f"])
    assert 0 < errors["k", "=~", "g"] < 0.2 and 0 < errors["k", "=~", "h"] < 0.2


@pytest.mark.parametrize("seed", [5, 6, 11])
def test_score_intervals_cover_in_a_heywood_case_and_in_its_saved_calibration(seed, tmp_path):
    items = item_table(4).assign(a=[5.0, 1, 1, 1])
    with pytest.warns(ct.HeywoodWarning, match="'q1' reached zero"):
        fit = ct.crm(responses(items, 100, seed), bounds=BOUNDS)
    fit.calibration.save(tmp_path / "bank.json")
    theta = np.random.default_rng(9).normal(size=2000)
    new = responses(items, 2000, 5, theta=theta)
    found = fit.theta(new)
    assert (abs(found["theta"] - theta) < 1.96 * found["theta_se"]).mean() >= 0.85
    assert found["theta_se"].max() < 0.3  # the other three items alone would give 0.5
    pd.testing.assert_frame_equal(ct.load(tmp_path / "bank.json").theta(new), found)
    anchored = ct.crm(new, bounds=BOUNDS, fixed=fit.calibration).theta()
    assert (abs(anchored["theta"] - theta) < 1.96 * anchored["theta_se"]).mean() >= 0.85


@pytest.mark.parametrize(("first", "second"), [((3, 0.95), (6, 0.7)), ((6, 0.7), (3, 0.95)), ((4, 0.8), (4, 0.85))])
def test_one_factor_on_two_clusters_finds_the_higher_maximum_and_tells_of_the_rival(first, second):
    (counts, strengths), rng = zip(first, second, strict=True), np.random.default_rng(0)
    loadings, cluster = np.repeat(strengths, counts), np.repeat([0, 1], counts)
    logits = loadings * rng.normal(size=(400, 2))[:, cluster] + np.sqrt(1 - loadings**2) * rng.normal(
        size=(400, len(cluster))
    )
    with pytest.warns(ct.ContirtWarning, match="rival maximum") as caught:
        fit = ct.crm(scores(logits), bounds=BOUNDS)

    def moments(x):
        return logits.mean(0), np.outer(x[: len(cluster)], x[: len(cluster)]) + np.diag(np.exp(x[len(cluster) :]))

    starts = [loadings * (cluster == each) for each in (0, 1)]
    best, rival = sorted(gap_to_saturated(logits, moments, [*each, *np.log(1 - each**2)]) for each in starts)
    assert fit.converged and rival > best + 10
    assert_allclose(fit.fit_measures()["chisq"], best, atol=0.01)
    assert f"lower by {(rival - best) / 2:.2f}" in str(caught[0].message)


def test_healthy_fits_have_no_rival_and_search_for_none(monkeypatch):
    monkeypatch.setattr("contirt.estimation.rivals.climb", lambda *_, **__: pytest.fail("searched for a rival"))
    data, model = several_factors(item_table(10), 300, 2)
    fits = [ct.crm(responses(8, n, seed), bounds=BOUNDS, engine="native") for n in (60, 500) for seed in range(3)]
    for fit in [*fits, ct.crm(data, bounds=BOUNDS, model=model, engine="native")]:
        assert fit.converged and "rival" not in str(fit.summary())
