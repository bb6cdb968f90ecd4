"""Latent classes within known groups."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, item_table, responses
from strict import assert_allclose

import contirt as ct

ITEMS = item_table(6).assign(a=2.0)
KINDS = ITEMS, ITEMS.assign(b=ITEMS["b"] + np.tile([0.9, -0.9], 3))
SIZES = {("A", 0): 800, ("A", 1): 200, ("B", 0): 300, ("B", 1): 450}
DATA = pd.concat(
    [
        responses(KINDS[c], n, k, mean=0.6 * (g == "B") * (c == 0)).assign(g=g)
        for k, ((g, c), n) in enumerate(SIZES.items())
    ],
    ignore_index=True,
)
TRUTH = np.repeat([1, 2, 1, 2], list(SIZES.values()))


@pytest.fixture(scope="module")
def fit():
    return ct.mixture(DATA, bounds=BOUNDS, group="g", starts=5, random_state=0)


def test_items_belong_to_the_class_and_the_rest_to_the_group(fit):
    latent, items = fit.latent_params(), fit.item_params()[["a", "b", "alpha"]]
    assert list(latent.index) == [("A", 1), ("A", 2), ("B", 1), ("B", 2)]
    assert (abs(latent["proportion"] - [0.8, 0.2, 0.4, 0.6]) < 2 * latent["proportion_se"]).all()
    assert (abs(latent["mean"] - [0, 0, 0.6, 0]) <= 3 * latent["mean_se"]).all()
    assert_allclose(items.loc["A"], items.loc["B"])
    assert fit.fit_measures()["npar"] == 2 * 18 + 2 + 4
    assert (fit.class_probabilities().idxmax(axis=1) == TRUTH).mean() > 0.98


def test_the_likelihood_is_the_sum_over_groups_of_mixtures(fit):
    from scipy.stats import multivariate_normal

    z, total = np.log(DATA[ITEMS.index] / (100 - DATA[ITEMS.index])), 0.0
    for group in "AB":
        density = 0.0
        for number in (1, 2):
            a, b, alpha = fit.item_params().loc[group, number][["a", "b", "alpha"]].to_numpy().T
            mean, var, share = fit.latent_params().loc[(group, number), ["mean", "var", "proportion"]]
            normal = multivariate_normal(alpha * (mean - b), var * np.outer(alpha, alpha) + np.diag((alpha / a) ** 2))
            density += share * normal.pdf(z[DATA["g"] == group])
        total += np.log(density).sum()
    assert fit.llf == pytest.approx(total, abs=1e-6)


def test_a_saved_calibration_keeps_groups_and_classes(fit, tmp_path):
    fit.calibration.save(tmp_path / "c.json")
    loaded = ct.load(tmp_path / "c.json")
    pd.testing.assert_frame_equal(loaded.theta(DATA), fit.theta())
    assert_allclose(loaded.class_probabilities(DATA), fit.class_probabilities())
    pd.testing.assert_frame_equal(loaded.theta(DATA[-3:].drop(columns="g"), block="B"), fit.theta()[-3:])
    drawn = loaded.simulate(4000, random_state=0)
    assert_allclose(
        loaded.class_probabilities(drawn).groupby(drawn["g"], observed=True)[1].mean(), [0.8, 0.4], atol=0.04
    )


def test_the_number_of_classes_is_found(fit):
    table = ct.select_classes(ct.crm(DATA, bounds=BOUNDS, group="g"), classes=[1, 2, 3], starts=5).table
    assert table["bic"].idxmin() == 2 and table.loc[2, "llf"] == pytest.approx(fit.llf, abs=1e-3)
    strict = ct.crm(DATA, bounds=BOUNDS, group="g", equal=["alpha", "b", "a"])
    assert table.loc[1, "bic"] == pytest.approx(strict.bic)


def test_diagnostics_and_output(fit, tmp_path):
    assert fit.item_fit()["pvalue"].min() > 1e-3 and (fit.person_fit()["pvalue"] < 0.05).mean() < 0.08
    assert_allclose(fit.distal(TRUTH * 1.0).table["mean"], [1, 2], atol=0.03)
    assert len(fit.reliability()) == 4 and "2 groups of 2 latent classes" in str(fit.summary())
    assert ct.bootstrap(fit, replicates=5, random_state=0).latent.loc[("B", 1), "mean_se"] > 0
    fit.report(tmp_path / "r.html")


def test_means_are_compared_within_each_class(fit):
    table = fit.mean_differences()
    assert list(table.index) == [(("B", 1), ("A", 1)), (("B", 2), ("A", 2))]
    assert_allclose(table[["difference", "se"]], fit.latent_params().loc["B", ["mean", "mean_se"]])
