"""`rounding=`: each response stands for half a step to either side."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, PARAMS, in_steps, item_table, responses, right_wrong, with_gaps
from made_up_classes import class_items, two_classes
from scipy.special import expit, logit, logsumexp
from scipy.stats import kstest, norm
from strict import assert_allclose

import contirt as ct

GRID = np.linspace(-8, 8, 801)[:, None]
ITEMS = item_table(6).assign(alpha=1.3)
FINE = responses(ITEMS, 300)
COARSE = in_steps(FINE, 20)
GROUP = np.array(["fine", "coarse"])[np.arange(300) % 2]


def log_joint(data, items, step, bounds=BOUNDS, mean=0.0, var=1.0, reverse=()):
    """(nodes, persons): the log-probability of θ's cell and the responses."""
    terms = norm.logpdf(GRID, mean, np.sqrt(var)) + np.log(GRID[1] - GRID[0]) + np.zeros(len(data))
    for item, row in items.iterrows():
        share, half = (data[item].to_numpy() - bounds[0]) / np.ptp(bounds), step / 2 / np.ptp(bounds)
        share, place = np.unique(1 - share if item in reverse else share, return_inverse=True)
        low, high = (logit(np.clip(share + side * half, 0, 1).round(12)) for side in (-1, 1))
        eta, sd, between = row["alpha"] * (GRID - row["b"]), row["alpha"] / row["a"], 1.0
        if "gamma0" in row:
            gates = row.fillna({"gamma0": -np.inf, "gamma1": np.inf})
            under, over = expit(gates["gamma0"] - row["alpha"] * GRID), expit(row["alpha"] * GRID - gates["gamma1"])
            # Beside a bound that is an outcome of its own, the interval is open.
            low = np.where((share < 3 * half) & np.isfinite(gates["gamma0"]), -np.inf, low)
            high = np.where((share > 1 - 3 * half) & np.isfinite(gates["gamma1"]), np.inf, high)
            between = 1 - under - over
        chance = between * (norm.cdf(high, eta, sd) - norm.cdf(low, eta, sd))
        if "gamma0" in row:
            chance = np.select([share == 0, share == 1], [under, over], chance)
        terms += np.where(np.isnan(share), 0, np.log(np.maximum(chance, 1e-300)))[:, place]
    return terms


def integrated(terms):
    """Each person's log-likelihood, and the posterior mean and SD of θ."""
    totals = logsumexp(terms, 0)
    first, second = ((GRID**power * np.exp(terms - totals)).sum(0) for power in (1, 2))
    return totals, np.column_stack([first, np.sqrt(second - first**2)])


@cache
def coarse_fit():
    return ct.crm(COARSE, bounds=BOUNDS)


@cache
def large_fit():
    data = in_steps(responses(ITEMS, 3000), 25)
    return ct.crm(data, bounds=BOUNDS), data


FIVE = in_steps(FINE - 10, 20) / 20 + 1
CASES = {
    "six points": (COARSE, 20, {}),
    "gaps": (with_gaps(COARSE, 0.2), 20, {}),
    "whole numbers": (FINE.round(), 1, {}),
    "reversed": (COARSE.assign(q2=100 - COARSE["q2"]), 20, {"reverse": ["q2"]}),
    "half a step from the bounds": (FIVE.assign(q2=6 - FIVE["q2"]), 1, {"bounds": (0.5, 5.5), "reverse": ["q2"]}),
    "a step from the bounds": (FIVE, 1, {"bounds": (0, 6)}),
    "inflated": (in_steps(FINE, 12.5), 12.5, {"boundary": "inflated"}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_likelihood_and_scores_are_those_of_direct_integration(case):
    data, step, options = CASES[case]
    options = {"bounds": BOUNDS} | options
    fit = ct.crm(data, rounding=True, **options)
    loglik, scores = integrated(
        log_joint(data, fit.item_params(), step, options["bounds"], reverse=options.get("reverse", ()))
    )
    assert fit.converged and fit.rounding
    assert_allclose(fit.llf, loglik.sum(), rtol=0, atol=1e-5)
    assert_allclose(fit.theta()[["theta", "theta_se"]], scores, atol=1e-6)


def test_each_group_is_integrated_and_simulated_in_its_own_steps():
    data = in_steps(FINE, np.where(GROUP == "fine", 1, 20)[:, None]).assign(g=GROUP)
    fit = ct.crm(data, bounds=BOUNDS, group="g", reference="fine")
    total, drawn = 0.0, fit.calibration.simulate(400, random_state=0)
    for label, step in (("fine", 1), ("coarse", 20)):
        prior = fit.latent_params().loc[label, ["mean", "var"]].to_dict()
        loglik, scores = integrated(log_joint(data[label == GROUP], fit.item_params().loc[label], step, **prior))
        assert_allclose(fit.theta()[label == GROUP][["theta", "theta_se"]], scores, atol=1e-6)
        assert np.diff(np.unique(drawn[drawn["g"] == label][ITEMS.index])).min() == step
        total += loglik.sum()
    assert_allclose(fit.llf, total, rtol=0, atol=1e-5)
    latent = fit.latent_params().loc["coarse"]
    assert abs(latent["mean"]) < 3 * latent["mean_se"] and abs(latent["var"] - 1) < 3 * latent["var_se"]
    assert "Group 'coarse' answered" in (text := " ".join(str(fit.summary()).split())) and "in steps of 20" in text


def test_a_mixture_is_that_of_direct_integration_and_finds_its_classes():
    data = in_steps(two_classes(600, shift=1.2)[0], 10)
    fit = ct.mixture(data, bounds=BOUNDS, starts=4, random_state=0)
    items, shares = fit.item_params(), fit.latent_params()["proportion"]
    joint = np.array([logsumexp(log_joint(data, items.loc[k], 10), 0) + np.log(shares[k]) for k in shares.index])
    assert fit.rounding and fit.converged
    assert_allclose(fit.llf, logsumexp(joint, 0).sum(), rtol=0, atol=1e-5)
    assert_allclose(fit.class_probabilities(), np.exp(joint - logsumexp(joint, 0)).T, atol=1e-6)
    misses = items[PARAMS].to_numpy() - pd.concat(class_items(6, 1.2)).to_numpy()
    assert (abs(misses) < 4 * items[["a_se", "b_se", "alpha_se"]]).all(axis=None)


def test_the_truth_is_recovered_on_five_points_where_ignoring_them_is_biased():
    found = large_fit()[0].item_params()
    assert (abs(found[PARAMS] - ITEMS).to_numpy() < 3.5 * found[["a_se", "b_se", "alpha_se"]]).all(axis=None)
    ignored = ct.crm(large_fit()[1], bounds=BOUNDS, rounding=False).item_params()
    assert abs((found["a"] / ITEMS["a"]).mean() - 1) < 0.03
    assert (ITEMS["a"] - ignored["a"] > 3.5 * ignored["a_se"]).any()


STEEP = responses(item_table(4).assign(a=9.0, alpha=0.25), 300)


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (COARSE, {}, True),
        (in_steps(FINE, 10), {}, True),
        (COARSE, {"boundary": "inflated"}, True),
        (FINE.round().assign(q3=COARSE["q3"]), {}, True),
        (STEEP.round(), {}, True),
        (FINE, {}, False),
        (FINE.round(), {}, False),
        (responses(item_table(4).assign(a=0.7, alpha=0.5), 300).round(), {}, False),
        (COARSE, {"boundary": "half_step"}, False),
        (COARSE, {"rounding": False}, False),
        (right_wrong(4, 200), {"binary": True, "rounding": True}, False),
    ],
)
def test_when_rounding_is_modelled(data, options, expected):
    fit = ct.crm(data, bounds=BOUNDS, **options)
    assert fit.rounding is fit.calibration.rounding is expected


@pytest.mark.parametrize("step", [2, 2.5, 4, 5, 6.25])
def test_auto_models_rounding_where_it_moves_a_by_about_three_percent(step):
    data = in_steps(responses(item_table(5).assign(a=1.8, alpha=0.55), 1500), step)
    auto, modelled, ignored = (ct.crm(data, bounds=BOUNDS, rounding=choice) for choice in ("auto", True, False))
    moved = (1 - ignored.item_params()["a"] / modelled.item_params()["a"]).max()
    assert moved > 0.02 if auto.rounding else moved < 0.04


def test_plausible_values_are_draws_from_the_posterior():
    fit = coarse_fit()
    draws = (
        fit.plausible_values(COARSE.loc[np.arange(10).repeat(200)], draws=10, random_state=0).to_numpy().reshape(10, -1)
    )
    mean, sd = integrated(log_joint(COARSE[:10], fit.item_params(), 20))[1].T
    assert (abs(draws.mean(1) - mean) < 4 * sd / np.sqrt(2000)).all()
    assert_allclose(draws.std(1), sd, rtol=0.07)


def test_residuals_and_person_fit_are_calibrated():
    fit = large_fit()[0]
    assert kstest(fit.residuals("leave_one_out"), "norm").pvalue.min() > 1e-3
    assert abs(fit.residuals("raw").mean()).max() < 1
    pvalues = fit.person_fit()["pvalue"]
    assert pvalues.notna().all() and 0.03 < (pvalues < 0.05).mean() < 0.07


def test_a_standardized_residual_is_the_mean_within_its_interval():
    fit = coarse_fit()
    items = fit.item_params()
    a, b, alpha = items[PARAMS].to_numpy().T
    theta = fit.theta()[["theta"]].to_numpy()
    low, high = (a * (logit(np.clip(COARSE + half, 0, 100) / 100) / alpha - theta + b) for half in (-10, 10))
    assert_allclose(fit.residuals(), (norm.pdf(low) - norm.pdf(high)) / (norm.cdf(high) - norm.cdf(low)), atol=1e-6)


def test_person_fit_finds_a_contradictory_person():
    data = COARSE.copy()
    data.iloc[7] = [0, 100, 0, 100, 0, 100]
    assert ct.crm(data, bounds=BOUNDS).person_fit()["pvalue"].idxmin() == 7


def test_published_parameters_score_and_simulate_on_their_grid(tmp_path):
    ct.Calibration(ITEMS, bounds=BOUNDS, rounding=True, step=20, mean=0.3, var=1.4).save(tmp_path / "saved.json")
    calibration = ct.load(tmp_path / "saved.json")
    assert (calibration.rounding, calibration.boundary) == (True, "censored")
    assert calibration.steps.to_dict() == dict.fromkeys(ITEMS.index, 20)
    expected = integrated(log_joint(COARSE, ITEMS, 20, mean=0.3, var=1.4))[1]
    assert_allclose(calibration.theta(COARSE)[["theta", "theta_se"]], expected, atol=1e-6)
    drawn = calibration.simulate(20_000, random_state=0)
    truth = in_steps(responses(ITEMS, 20_000, 1, 0.3, 1.4**0.5), 20)
    assert np.unique(drawn).tolist() == [0, 20, 40, 60, 80, 100]
    assert_allclose(*(each.apply(pd.Series.value_counts, normalize=True) for each in (drawn, truth)), atol=0.02)


def test_a_grid_that_misses_the_bounds_is_saved_and_simulated(tmp_path):
    fit = ct.crm(FIVE, bounds=(0.5, 5.5))
    fit.calibration.save(tmp_path / "saved.json")
    calibration = ct.load(tmp_path / "saved.json")
    assert np.unique(calibration.simulate(500, random_state=0)).tolist() == [1, 2, 3, 4, 5]
    assert_allclose(calibration.theta(FIVE), fit.theta())


def test_the_summary_says_what_was_done():
    fits = coarse_fit(), ct.crm(FINE.round().assign(q3=COARSE["q3"]), bounds=BOUNDS), ct.crm(FINE, bounds=BOUNDS)
    coarse, mixed, fine = (" ".join(str(fit.summary()).split()) for fit in fits)
    assert "Responses are rounded (step 20)" in coarse and "coarser" not in coarse and "not modelled" not in coarse
    assert "rounded (step 1 to 20)" in mixed and "A coarser step of 20 was found for 'q3'" in mixed
    assert "are rounded" not in fine and "not modelled" in fine


@pytest.mark.parametrize(
    ("options", "words"), [({"rounding": False}, r"rounding= \(True and False\)"), ({"step": 10}, "step=")]
)
def test_other_rounding_or_steps_do_not_compare(options, words):
    with pytest.raises(ct.ModelError, match=words):
        ct.compare(coarse_fit(), ct.crm(COARSE, bounds=BOUNDS, **{"rounding": True} | options))


def test_steps_by_group_do_not_compare_with_one_step():
    data = in_steps(FINE, np.where(GROUP == "fine", 5, 20)[:, None])
    pooled, grouped = ct.crm(data, bounds=BOUNDS, rounding=True), ct.crm(data.assign(g=GROUP), bounds=BOUNDS, group="g")
    with pytest.raises(ct.ModelError, match=r"step= \(which is found for each group\)"):
        ct.compare(pooled, grouped)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rounding": "yes"}, "rounding='yes' is not known. Use True, False, 'auto' or a list"),
        ({"rounding": 1}, "rounding= has 1, which is no multiple"),
        ({"rounding": None}, "rounding=None is not known"),
        ({"rounding": True, "boundary": "half_step"}, "Leave one of them out"),
        ({"rounding": True, "step": {"q2": 1e-4}}, "step of 'q2' is under 1/100,000"),
        ({"rounding": True, "engine": "semopy"}, "semopy cannot fit .*rounded"),
    ],
)
def test_a_fit_refuses(options, words):
    with pytest.raises(ct.ModelError, match=words):
        ct.crm(COARSE, bounds=BOUNDS, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rounding": True}, "Give step= too"),
        ({"rounding": True, "step": {"q1": 10}}, "Give step= too"),
        ({"rounding": "auto", "step": 10}, "rounding=.*True or False"),
        ({"rounding": True, "step": 10, "boundary": "half_step"}, "Leave one of them out"),
        ({"rounding": True, "step": 1e-4}, "under 1/100,000"),
    ],
)
def test_published_parameters_refuse(options, words):
    with pytest.raises(ct.ModelError, match=words):
        ct.Calibration(ITEMS, bounds=BOUNDS, **options)


def test_moments_cannot_be_rounded():
    logits = logit(FINE / 100)
    moments = ct.Responses.from_moments(logits.mean(), logits.cov(ddof=0), 300, bounds=BOUNDS, step=20)
    assert not ct.crm(moments).rounding
    with pytest.raises(ct.ModelError, match="rounding=True needs the responses, not their moments"):
        ct.crm(moments, rounding=True)
