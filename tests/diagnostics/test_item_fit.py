import numpy as np
import pytest
from made_up import BOUNDS, heaped, responses, right_wrong
from scipy import stats
from scipy.special import expit, logit
from strict import assert_allclose

import contirt as ct

THETA, NOISE = np.random.default_rng(5).normal(size=(2, 1500))


@pytest.mark.parametrize(
    ("part", "logits"),
    [("curve", THETA + 0.25 * THETA**2 + 0.6 * NOISE), ("fan", THETA + 0.6 * np.exp(THETA / 4) * NOISE)],
)
def test_a_curved_or_fanning_item_is_found(part, logits):
    data = responses(7, 1500, theta=THETA).assign(odd=100 * expit(logits))
    table = ct.crm(data, bounds=BOUNDS, boundary="half_step").item_fit()
    assert table["pvalue"].idxmin() == "odd" and table.loc["odd", "pvalue"] < 1e-6
    assert table.loc["odd", ["curve", "fan"]].idxmax() == part


def test_a_flat_item_is_found_in_a_rasch_fit():
    data = right_wrong(10, 1500, theta=1.2 * THETA).assign(odd=1 * (0.1 * THETA + NOISE > 0))
    table = ct.rasch(data).item_fit()
    assert table["pvalue"].idxmin() == "odd" and table.loc["odd", "slope"] < -5


def test_a_binary_item_has_no_spread_to_test():
    data = heaped(5, 500)
    data["q5"] = 1 * (data["q5"] > 50)
    table = ct.crm(data, bounds=BOUNDS, binary=["q5"]).item_fit()
    assert table["df"].tolist() == [2, 2, 2, 2, 1] and table["fan"].isna().tolist() == [False] * 4 + [True]


def test_descriptions_are_those_of_the_residuals():
    data = responses(4, 300)
    fit = ct.crm(data, bounds=BOUNDS)
    table, residuals = fit.item_fit(), fit.residuals("leave_one_out")
    assert_allclose(table["skew"], stats.skew(residuals), atol=1e-8)
    assert_allclose(table["kurtosis"], stats.kurtosis(residuals), atol=1e-8)
    assert_allclose(table["correlation"], logit(data / 100).corrwith(fit.theta()["theta"]), atol=1e-8)


def test_bands_match_under_the_model_even_if_responses_choose_the_next_item():
    data = responses(4, 30_000)
    high = data["q1"] + data["q2"] > 100
    data = data.assign(q3=data["q3"].where(high), q4=data["q4"].mask(high))
    table = ct.crm(data, bounds=BOUNDS).item_bands(4)
    filled = table[table["n"] > 1000]
    assert_allclose(filled["expected"], filled["observed"], atol=0.7)
    assert table["n"].groupby("item").sum().equals(data.count())
    assert_allclose((table["n"] * table["observed"]).groupby("item").sum(), data.sum())
    assert_allclose(table.loc["q1", "theta"], [-1.271, -0.325, 0.325, 1.271], atol=0.02)


def test_bands_show_a_curve():
    data = responses(7, 1500, theta=THETA).assign(odd=100 * expit(THETA + 0.25 * THETA**2 + 0.6 * NOISE))
    table = ct.crm(data, bounds=BOUNDS, boundary="half_step").item_bands().loc["odd"]
    assert np.sign(table["observed"] - table["expected"])[[1, 3]].tolist() == [1, -1]
