"""Scores and plausible values, against posteriors on a fine grid, and new data in every form."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, item_table, responses, several_factors
from made_up_fits import KINDS, data_of, fit_of
from pandas.testing import assert_frame_equal
from scipy.special import expit, log_ndtr, logit
from strict import assert_allclose

import contirt as ct

GRID = np.linspace(-9, 9, 18_001)
LIMIT = np.log(99.5 / 0.5)
ITEMS = item_table(4).assign(alpha=2.6)
PERSONS = pd.DataFrame(
    [[40, 55, 71, 12], [0, 3, np.nan, 20], [100, 0, 50, 100], [100, 100, 100, 100]], columns=ITEMS.index
)


def loglik(table, person, boundary):
    total = np.zeros(len(GRID))
    for item, score in person.dropna().items():
        a, b, alpha = table.loc[item, ["a", "b", "alpha"]]
        z, pull = np.clip(logit(score / 100), -LIMIT, LIMIT), alpha * GRID
        standard, side = a * (GRID - b - z / alpha), int(score == 100) - int(score == 0)
        if boundary == "inflated":
            low, high = expit(table["gamma0"][item] - pull), expit(pull - table["gamma1"][item])
            total += np.log([low, 1 - low - high, high][side + 1]) - (0 if side else standard**2 / 2)
        else:
            total += log_ndtr(side * standard) if side and boundary == "censored" else -(standard**2) / 2
    return total


def posterior(log_density):
    weights = np.exp(log_density - log_density.max())
    return weights / weights.sum()


def mean_and_sd(weights):
    return weights @ GRID, np.sqrt(weights @ GRID**2 - (weights @ GRID) ** 2)


@pytest.mark.parametrize("boundary", ["half_step", "censored", "inflated"])
def test_eap_and_ml(boundary):
    table = ITEMS.assign(gamma0=-3.0, gamma1=2.5) if boundary == "inflated" else ITEMS
    model = ct.Calibration(table, bounds=BOUNDS, step=1, boundary=boundary, mean=0.3, var=1.5)
    eap, ml = model.theta(PERSONS), model.theta(PERSONS, method="ml")
    assert eap["n_items"].tolist() == [4, 3, 4, 4]
    for row, person in PERSONS.iterrows():
        curve = loglik(table, person, boundary)
        assert_allclose(eap.iloc[row, :2], mean_and_sd(posterior(curve - (GRID - 0.3) ** 2 / 3)), atol=1e-4)
        if row == 3 and boundary != "half_step":
            assert ml.iloc[row, :2].isna().all()
        else:
            top = curve.argmax()
            bend = -np.diff(curve[top - 1 : top + 2], 2)[0] / 1e-6
            assert_allclose(ml.iloc[row, :2], [GRID[top], bend**-0.5], atol=1e-3)


def test_rasch_scores():
    fit, data = fit_of("rasch"), data_of("rasch")[:30]
    b, var = fit.item_params()["b"].to_numpy(), fit.latent_params()["var"].iloc[0]
    right = expit(GRID[:, None] - b)
    for row, person in enumerate(data.to_numpy()):
        curve = np.nansum(person * np.log(right) + (1 - person) * np.log1p(-right), 1)
        assert_allclose(fit.theta().iloc[row, :2], mean_and_sd(posterior(curve - GRID**2 / 2 / var)), atol=1e-4)
        ml = GRID[curve.argmax()] if 0 < np.nanmean(person) < 1 else np.nan
        assert_allclose(fit.theta(data.iloc[row], method="ml")["theta"], ml, atol=1e-3, equal_nan=bool(np.isnan(ml)))


def test_plausible_values_of_censored_persons_follow_their_skewed_posterior():
    fit = fit_of("censored")
    for _, person in PERSONS.iterrows():
        draws = fit.plausible_values(pd.DataFrame([person] * 4000), draws=2, random_state=0).to_numpy()
        exact = posterior(loglik(fit.item_params(), person, "censored") - GRID**2 / 2).cumsum()
        uniform = np.sort(np.interp(draws.ravel(), GRID, exact))
        assert abs(uniform - np.linspace(0, 1, 8000)).max() < 1.95 / np.sqrt(8000)  # Kolmogorov's 0.1% point
        assert abs(np.corrcoef(draws.T)[0, 1]) < 0.06


@pytest.mark.parametrize("kind", ["plain", "inflated", "groups", "covariates", "factors", "rasch"])
def test_plausible_values_have_the_posterior_mean_and_sd(kind):
    fit, data = fit_of(kind), data_of(kind)
    name = "g" if kind == "factors" else "theta"
    scores = fit.theta(data, covariates=True)
    draws = fit.plausible_values(draws=30, covariates=True, random_state=0).filter(regex=f"^{name}_")
    standard = draws.sub(scores[name], axis=0).div(scores[f"{name}_se"], axis=0).to_numpy()
    assert_allclose([standard.mean(), standard.std()], [0, 1], atol=0.04)


@pytest.mark.parametrize("method", ["eap", "ml"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_score_does_not_depend_on_the_batch_or_the_order_of_columns(kind, method):
    fit, data = fit_of(kind), data_of(kind)
    everyone = fit.theta(method=method, covariates=True)
    chosen = ([7], [200, 3, 3], [])
    if "id" in data:  # a score rests on all the rows of its person or cluster
        chosen = (np.flatnonzero(data["id"] == 7), np.flatnonzero(data["id"].isin([3, 20]))[::-1], [])
    for rows in chosen:
        found = fit.theta(data.iloc[rows, ::-1].assign(remark="x"), method=method, covariates=True)
        assert_frame_equal(found, everyone.iloc[rows], atol=1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_an_absent_column_is_a_missing_response(kind):
    fit, data = fit_of(kind), data_of(kind)[:20]
    item = data.columns[1]
    assert_frame_equal(fit.theta(data.drop(columns=item)), fit.theta(data.assign(**{item: np.nan})), atol=1e-7)


def test_one_person_in_any_form():
    fit, data = fit_of("groups"), data_of("groups")
    row, expected = data.iloc[3], fit.theta().iloc[[3]]
    assert_frame_equal(fit.theta(row), expected)
    assert_allclose(fit.theta(row.to_dict()), expected)
    assert_allclose(fit.theta([row.tolist()[:6]], block="south"), expected)


@pytest.mark.parametrize(
    ("kind", "roles"),
    [("censored", {}), ("inflated", {"group": "region"}), ("covariates", {"covariates": ["age", "town"]})],
)
def test_responses_are_scored_under_the_models_coding(kind, roles):
    fit, data = fit_of(kind), data_of(kind)
    given = ct.Responses.from_wide(data.iloc[:, ::-1], bounds=(-5, 200), reverse="q1", **roles)
    assert_frame_equal(fit.theta(given, covariates=True), fit.theta(covariates=True), atol=1e-7)


def test_the_models_missing_codes_apply_to_responses():
    model = ct.Calibration(ITEMS, bounds=BOUNDS, missing_codes=range(91, 100))
    given = ct.Responses.from_wide(pd.DataFrame({"q1": np.arange(91, 100), "q2": 50}), bounds=BOUNDS)
    assert (model.theta(given)["n_items"] == 1).all()


def test_covariates_enter_only_on_request():
    fit, data = fit_of("covariates"), data_of("covariates")[:1]
    older = data.assign(age=data["age"] + 3)
    assert_frame_equal(fit.theta(older), fit.theta(data.drop(columns=["age", "town"])))
    assert fit.theta(older, covariates=True)["theta"][0] > fit.theta(data, covariates=True)["theta"][0]
    assert fit.theta(data.assign(age=np.nan), covariates=True)["theta"].isna().all()


def test_blocks_without_a_common_scale_have_no_theta_column():
    for kind in ("unlinked", "classes"):
        assert list(fit_of(kind).theta()) == ["theta_within", "theta_within_se", "n_items", "block"]


def test_an_unknown_item_with_another_number_is_no_misspelling():
    model = ct.Calibration(item_table(13).rename(lambda name: f"item_{name}").drop("item_q12"), bounds=BOUNDS)
    assert model.theta(responses(12, 3).add_prefix("item_"))["n_items"].tolist() == [11] * 3


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        ("plain", lambda data: data.rename(columns={"q2": "Q02 "}), "no column 'q2', but has 'Q02 '"),
        ("plain", lambda data: data.set_axis(list("uvwxyz"), axis=1), "none of the model's items"),
        ("plain", lambda data: data.to_numpy()[:, 1:], "5 columns and the model 6"),
        ("plain", lambda data: data.assign(q3=101), "'q3' has 101 in row 0"),
        ("plain", lambda data: ct.Responses.from_wide(data.assign(z=5), bounds=BOUNDS), "not know the items 'z'"),
        ("groups", lambda data: data.drop(columns="region"), "no column 'region'.*block="),
        ("groups", lambda data: data.assign(region="west"), "'west' in row 0"),
        ("unasked", lambda data: data.assign(q6=50), "Row 1 has item 'q6'.*group 'south'"),
        ("covariates", lambda data: data.drop(columns="age"), "lacks the covariates 'age'"),
    ],
)
def test_refusals(kind, change, words):
    with pytest.raises(ct.DataError, match=words):
        fit_of(kind).theta(change(data_of(kind)), covariates=True)


def test_the_ml_score_of_a_second_order_factor_is_its_generalised_least_squares_estimate():
    data, model = several_factors(item_table(9), 400, 3, correlation=0.5)
    fit = ct.crm(data, bounds=BOUNDS, model=model + "\ng =~ f1 + f2 + f3")
    table = fit.sem_params()
    loadings, paths = np.split(table.query("op == '=~'")["est"].to_numpy(), [9])
    loadings = np.repeat(np.eye(3), 3, 0) * loadings[:, None]
    own = table[table["lhs"].isin(data.columns)]
    # Given g, the disturbances of the factors below it are errors too.
    errors = loadings @ loadings.T + np.diag(own.query("op == '~~'")["est"])
    weights = np.linalg.solve(errors, loadings @ paths)
    information = weights @ loadings @ paths
    centred = np.log(data / (100 - data)) - own.query("op == '~1'")["est"].to_numpy()
    found = fit.theta(method="ml")
    assert_allclose(found["g"], centred @ weights / information, atol=1e-5)
    assert_allclose(found["g_se"], information**-0.5, rtol=1e-5)
    assert found.notna().all(axis=None)
