"""Pairwise differences of latent means, against the fit's own parameters and their covariance."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, item_table, responses, several_factors
from scipy import stats
from strict import assert_allclose

import contirt as ct

GROUP, RNG = np.repeat([0, 1, 2], [100, 200, 300]), np.random.default_rng(0)
X = RNG.normal(size=600)
DATA = responses(4, 600, theta=0.25 * GROUP + 0.5 * X + (1 + 0.3 * GROUP) * RNG.normal(size=600))
DATA = DATA.assign(g=np.array(list("abc"))[GROUP], x=X, school=np.arange(600) // 25)


def crm(data=DATA, **options):
    return ct.crm(data, **{"items": list(DATA)[:4], "bounds": BOUNDS, "group": "g"} | options)


def delta_method(fit, function):
    steps = 1e-6 * np.eye(len(fit.params))
    slopes = np.array([function(fit.params + step) - function(fit.params - step) for step in steps]) / 2e-6
    return function(fit.params), np.sqrt(slopes @ fit.cov_params().fillna(0) @ slopes)


@pytest.mark.parametrize("options", [{}, {"covariates": "x"}, {"cluster": "school"}], ids=str)
def test_a_pair_has_the_t_test_and_the_delta_method_of_its_parameters(options):
    fit = crm(**options)
    table = fit.mean_differences(level=0.9)
    assert table.index.tolist() == [("b", "a"), ("c", "a"), ("c", "b")]
    row, test = table.loc["c", "b"], fit.t_test("mean[c] - mean[b] = 0")
    assert_allclose(row[["difference", "se", "pvalue"]], np.ravel([test.effect.item(), test.sd.item(), test.pvalue]))
    assert_allclose(row[["lower", "upper"]], test.conf_int(0.1).ravel())
    expected = delta_method(
        fit, lambda p: (p["mean[c]"] - p["mean[b]"]) / np.sqrt(0.6 * p["var[c]"] + 0.4 * p["var[b]"])
    )
    assert_allclose(row[["effect_size", "effect_size_se"]], expected, rtol=1e-5)


def test_effect_sizes_do_not_depend_on_the_reference():
    one, other = crm().mean_differences(), crm(reference="c").mean_differences()
    assert_allclose(one.loc["c", "b"]["effect_size"], -other.loc["b", "c"]["effect_size"], rtol=1e-4)
    assert_allclose(one.loc["c", "b"]["effect_size_se"], other.loc["b", "c"]["effect_size_se"], rtol=1e-4)
    assert_allclose(one["effect_size_upper"] - one["effect_size"], stats.norm.ppf(0.975) * one["effect_size_se"])


def test_the_summary_has_the_effect_sizes_against_the_reference():
    fit = crm()
    shown = fit.summary().tables["Distribution of theta"]["std_diff"]
    assert_allclose(shown, [0, *fit.mean_differences()["effect_size"].iloc[:2]])


def test_adjustments():
    fit = crm()
    table = fit.mean_differences().sort_values("pvalue")
    assert_allclose(table["p_adjusted"], np.maximum.accumulate(table["pvalue"] * [3, 2, 1]).clip(0, 1))
    assert_allclose(fit.mean_differences(adjust="none")["p_adjusted"].sort_values(), table["pvalue"])


def test_the_error_of_classes_includes_that_of_their_proportions():
    theta = np.where(GROUP < 1, 4 + 0.5 * X, X)
    fit = ct.mixture(responses(4, 600, theta=theta), bounds=BOUNDS, equal=["alpha", "b", "a"], starts=4, random_state=0)

    def size(p):
        return (p["mean[2]"]) / np.sqrt(p["proportion[1]"] + p["proportion[2]"] * p["var[2]"])

    row = fit.mean_differences().loc[2, 1]
    assert_allclose(row[["effect_size", "effect_size_se"]], delta_method(fit, size), rtol=1e-5)


def test_several_factors_and_labels_that_are_tuples():
    data, model = several_factors(item_table(6), 600, 2)
    fit = ct.crm(data.assign(g=pd.Series([("x", int(k)) for k in GROUP])), bounds=BOUNDS, model=model, group="g")
    table, latent = fit.mean_differences(), fit.latent_params()
    assert table.index[0] == (("x", 1), ("x", 0)) and table["factor"].tolist() == ["f1"] * 3 + ["f2"] * 3
    assert_allclose(table[["difference", "se"]].iloc[[0, 3, 1, 4]], latent[["mean", "mean_se"]].iloc[2:])


def test_means_that_the_model_holds_equal_have_no_test():
    equal = ["loadings", "intercepts", "means"]
    table = ct.sem(DATA, "f =~ q1 + q2 + q3 + q4", bounds=BOUNDS, group="g", group_equal=equal).mean_differences()
    assert (table[["difference", "se"]] == 0).all(axis=None) and table["p_adjusted"].isna().all()


@pytest.mark.parametrize(
    "options, asked, message",
    [
        ({"group": None}, {}, "this fit has one"),
        ({"equal": ["alpha"]}, {}, "not on one scale"),
        ({}, {"adjust": "tukey"}, "adjust='tukey'"),
        ({}, {"level": 95}, "level=95"),
    ],
)
def test_what_cannot_be_compared_is_refused(options, asked, message):
    with pytest.raises(ct.ModelError, match=message):
        crm(**options).mean_differences(**asked)
