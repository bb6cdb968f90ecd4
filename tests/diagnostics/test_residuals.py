import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, item_table, responses, right_wrong, styled, with_gaps
from scipy import stats
from scipy.special import expit, logit
from strict import assert_allclose

import contirt as ct
from contirt.diagnostics import predictive

GRID = np.linspace(-8, 8, 1601)


def linear_parts(fit):
    items = fit.item_params()
    return (
        items["alpha"].to_numpy(),
        (-items["alpha"] * items["b"]).to_numpy(),
        (items["alpha"] / items["a"]).to_numpy(),
    )


def test_leave_one_out_is_the_conditional_normal():
    data = with_gaps(responses(5, 200), 0.2)
    fit = ct.crm(data, bounds=BOUNDS)
    (loadings, intercepts, sd), found = linear_parts(fit), fit.residuals("leave_one_out")
    cov = np.outer(loadings, loadings) + np.diag(sd**2)
    assert found.isna().equals(data.isna())
    for row, values in zip(logit(data.to_numpy() / 100), found.to_numpy(), strict=True):
        seen = ~np.isnan(row)
        precision = np.linalg.inv(cov[np.ix_(seen, seen)])
        assert_allclose(values[seen], precision @ (row - intercepts)[seen] / np.sqrt(np.diag(precision)), atol=1e-8)


def test_censored_leave_one_out_agrees_with_direct_integration():
    data = heaped(6, 300)
    fit = ct.crm(data, bounds=BOUNDS, boundary="censored")
    (loadings, intercepts, sd), found = linear_parts(fit), fit.residuals("leave_one_out").to_numpy()
    means, limit = np.outer(GRID, loadings) + intercepts, logit(0.995)
    for person in np.flatnonzero(data.isin(BOUNDS).any(axis=1))[:40]:
        z = np.clip(logit(data.iloc[person].to_numpy() / 100), -limit, limit)
        below, low, high = stats.norm.cdf(z, means, sd), z == -limit, z == limit
        terms = np.maximum(np.where(low, below, np.where(high, 1 - below, stats.norm.pdf(z, means, sd))), 1e-40)
        weights = stats.norm.pdf(GRID)[:, None] * terms.prod(1, keepdims=True) / terms
        edge = stats.norm.ppf((weights * below).sum(0) / weights.sum(0))
        assert_allclose(found[person, ~low & ~high], edge[~low & ~high], atol=0.06)
        assert (found[person, low] <= edge[low] + 0.01).all() and (found[person, high] >= edge[high] - 0.01).all()


def two_classes():
    items = item_table(6)
    return pd.concat([responses(items, 700), responses(items.assign(b=items["b"] + [1, -1] * 3), 500)])


@pytest.mark.parametrize(
    "fitted",
    [
        lambda: ct.crm(heaped(6, 1200), bounds=BOUNDS, boundary="censored"),
        lambda: ct.rasch(with_gaps(right_wrong(8, 1200), 0.1)),
        lambda: ct.mixture(two_classes(), bounds=BOUNDS, classes=2, starts=3, random_state=0),
    ],
    ids=["censored", "rasch", "mixture"],
)
def test_leave_one_out_is_standard_normal_and_repeatable(fitted):
    fit = fitted()
    found = fit.residuals("leave_one_out")
    assert stats.kstest(found.stack().dropna(), "norm").statistic < 0.02
    assert found.equals(fit.residuals("leave_one_out"))


def test_standardized_and_raw_residuals_are_at_the_eap():
    data = responses(4, 200)
    fit = ct.crm(data, bounds=BOUNDS)
    (loadings, intercepts, sd), theta = linear_parts(fit), fit.theta()["theta"].to_numpy()
    assert_allclose(fit.residuals(), (logit(data / 100) - np.outer(theta, loadings) - intercepts) / sd, atol=1e-8)
    assert_allclose(fit.predict(), fit.calibration.expected_score(theta), atol=1e-5)
    assert_allclose(fit.residuals("raw"), data - fit.predict(), atol=1e-8)


def test_a_binary_residual_is_pearsons():
    data = right_wrong(6, 300)
    fit = ct.rasch(data)
    chance = expit(fit.theta()[["theta"]].to_numpy() - fit.item_params()["b"].to_numpy())
    assert_allclose(fit.residuals(), (data - chance) / np.sqrt(chance * (1 - chance)), atol=1e-6)


@pytest.mark.parametrize("kind", ["standardized", "leave_one_out", "raw"])
def test_residuals_of_a_reversed_item_are_in_the_users_direction(kind):
    data = responses(4, 200)
    turned = ct.crm(data.assign(q2=100 - data["q2"]), bounds=BOUNDS, reverse=["q2"])
    assert_allclose(turned.residuals(kind) * [1, -1, 1, 1], ct.crm(data, bounds=BOUNDS).residuals(kind), atol=1e-3)


def test_predictions_cover_unanswered_items_but_not_empty_rows():
    data = with_gaps(responses(5, 200), 0.1)
    data.iloc[0] = np.nan
    fit = ct.crm(data, bounds=BOUNDS)
    assert fit.predict().iloc[0].isna().all() and fit.predict().iloc[1:].notna().all(axis=None)
    assert_allclose(fit.predict(data.iloc[5:9]), fit.predict().iloc[5:9])


def test_outliers_list_a_typing_error_with_the_rest_of_its_row():
    data = responses(5, 400).round(1).set_axis([f"p{k}" for k in range(400)])
    data.loc["p7"] = [12.0, 99.0, 15.0, np.nan, 11.0]
    fit = ct.crm(data, bounds=BOUNDS)
    worst = fit.outliers().iloc[0]
    assert (worst.name, worst["item"], worst["response"]) == ("p7", "q2", 99.0)
    assert worst["others"] == {"q1": 12.0, "q3": 15.0, "q5": 11.0}
    assert worst["residual"] == pytest.approx(fit.residuals("leave_one_out").loc["p7", "q2"])
    assert worst["expected"] == pytest.approx(fit.predict(data.loc[["p7"]].assign(q2=np.nan)).iloc[0, 1])
    assert fit.outliers(30).empty and list(fit.outliers(30)) == list(worst.index)


def test_a_likely_binary_response_is_never_an_outlier():
    assert ct.rasch(right_wrong(8, 2000)).outliers(3).empty


def test_bad_options_are_refused():
    fit = ct.crm(responses(4, 100), bounds=BOUNDS)
    with pytest.raises(ct.ModelError, match="leave_one_out"):
        fit.residuals("studentized")
    for threshold in (0, np.nan, "4"):
        with pytest.raises(ct.ModelError, match="threshold"):
            fit.outliers(threshold)
    with pytest.raises(ct.ModelError, match="bands"):
        fit.item_bands(0)


def test_nodes_of_style_that_a_person_has_no_share_in_change_no_prediction(monkeypatch):
    fit = ct.crm(with_gaps(styled(item_table(10), 200)[0], 0.1), bounds=BOUNDS, style=True)
    found = fit.predict()
    monkeypatch.setattr(predictive, "_NEGLIGIBLE", -1.0)
    assert_allclose(found, fit.predict(), atol=1e-6, rtol=0)
    assert not found.equals(fit.predict())
