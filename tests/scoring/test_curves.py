"""Curves, information, equating and simulation, against integrals of the model as it is written out here."""

import numpy as np
import pandas as pd
import pytest
from made_up_fits import fit_of
from scipy.special import expit, logit, ndtr
from strict import assert_allclose

import contirt as ct

LOW, HIGH, LIMIT = -2, 8, np.log(9.5 / 0.5)
ITEMS = pd.DataFrame({"a": [1.4, -2.0, 0.3], "b": [0.4, -0.5, 0.2], "alpha": [2.0, -0.8, 2.1]}, ["x", "y", "wide"])
GAMMA = {"gamma0": [-2.0, -1.0, np.nan], "gamma1": [1.5, np.nan, 2.0]}
TREATMENTS = pytest.mark.parametrize("boundary", ["half_step", "censored", "inflated"])
REVERSED = pytest.mark.parametrize("reverse", [False, True])


def calibration(boundary, reverse=False):
    table = ITEMS.assign(**GAMMA) if boundary == "inflated" else ITEMS
    return ct.Calibration(table, bounds=(LOW, HIGH), step=1, boundary=boundary, reverse=reverse)


def distribution(item, theta, boundary, reverse):
    """Raw scores and their probabilities: the two bounds, and narrow cells of the logit between them."""
    a, b, alpha = ITEMS.loc[item]
    end = LIMIT if boundary == "censored" else 60
    edges = np.linspace(-end, end, 48_001)
    standard = (np.r_[-np.inf, edges, np.inf] - alpha * (theta - b)) / (alpha / a)
    chances = np.diff(ndtr(standard))
    if boundary == "inflated":
        gamma = pd.DataFrame(GAMMA, ITEMS.index).fillna({"gamma0": -np.inf, "gamma1": np.inf}).loc[item]
        low, high = expit(gamma["gamma0"] - alpha * theta), 1 - expit(gamma["gamma1"] - alpha * theta)
        chances *= 1 - low - high
        chances[[0, -1]] += low, high
    share = np.r_[0, expit((edges[1:] + edges[:-1]) / 2), 1]
    return LOW + (HIGH - LOW) * (1 - share if reverse else share), chances


@TREATMENTS
@REVERSED
def test_curves_match_direct_integration(boundary, reverse):
    model = calibration(boundary, reverse)
    for theta in (-2.5, 0.3, 1.8):
        for item in ITEMS.index:
            scores, chances = distribution(item, theta, boundary, reverse)
            assert_allclose(model.expected_score(theta)[item], scores @ chances, atol=1e-5)
            for score in (-3, -2, -1.8, 3, 6.5, 7.8, 9):
                assert_allclose(model.prob_at_least(score, theta)[item], chances[scores >= score].sum(), atol=1e-3)
            above, below = (distribution(item, theta + step, boundary, reverse)[1] for step in (1e-4, -1e-4))
            kept = chances > 1e-12
            information = (((above - below)[kept] / 2e-4) ** 2 / chances[kept]).sum()
            assert_allclose(model.information(theta)[item], information, rtol=1e-4)


@TREATMENTS
@REVERSED
def test_simulation_follows_the_curves(boundary, reverse):
    model, n = calibration(boundary, reverse), 100_000
    data = model.simulate(n, theta=0.9, random_state=0)
    assert (abs(data.mean() - model.expected_score(0.9)) < 4 * data.std() / np.sqrt(n)).all()
    for score in (-1.9, 3, 7.9):
        assert_allclose((data >= score).mean(), model.prob_at_least(score, 0.9), atol=2 / np.sqrt(n))


def test_a_nearly_flat_item_has_an_expected_score():
    model = ct.Calibration(ITEMS.assign(a=1e-8, alpha=1.0), bounds=(0, 1))
    assert_allclose(model.expected_score(1.0), 0.5, atol=1e-6)


@REVERSED
def test_binary_items(reverse):
    model = ct.Calibration(ITEMS[["b", "alpha"]], reverse=reverse)
    right = expit(ITEMS["alpha"] * (0.7 - ITEMS["b"]))
    ones = 1 - right if reverse else right
    assert_allclose(model.expected_score(0.7), ones)
    assert_allclose(
        model.prob_at_least([0, 1, 2, np.nan], 0.7), [np.ones(3), ones, np.zeros(3), np.full(3, np.nan)], equal_nan=True
    )
    assert_allclose(model.information(0.7), ITEMS["alpha"] ** 2 * right * (1 - right))
    assert_allclose(model.simulate(40_000, theta=0.7, random_state=0).mean(), ones, atol=0.01)


def test_shapes_follow_the_arguments():
    model, theta = calibration("half_step"), pd.Series([-1.0, np.nan, 1.0], list("abc"))
    assert model.expected_score(theta).isna().all(axis=1).to_dict() == {"a": False, "b": True, "c": False}
    assert_allclose(model.prob_at_least([1, 5], [0, 2]).iloc[1], model.prob_at_least(5, 2))
    assert_allclose(model.prob_at_least({"y": 5}, 2), model.prob_at_least(5, 2)[["y"]])


def test_several_factors_are_matched_by_name():
    model = fit_of("factors").calibration
    expected = model.expected_score([[1.0, -1.0]]).iloc[0]
    for theta in ({"g": -1, "f": 1}, pd.Series({"g": -1, "f": 1, "n_items": 6})):
        assert_allclose(model.expected_score(theta), expected)
    assert_allclose(expected[:3], model.expected_score(1)[:3])
    with pytest.raises(ct.ModelError, match="same factor"):
        model.equate(50, source="q1", target="q4")


@TREATMENTS
@pytest.mark.parametrize("reverse", [[], ["x"], ["y"]])
def test_equated_scores_have_the_same_ml_theta(boundary, reverse):
    model = calibration(boundary, reverse)
    table = model.equate([0.0, 3.0, 6.5], source="x", target="y")
    first, second = (model.theta(data, method="ml")["theta"] for data in ({"x": table.index}, {"y": table.to_numpy()}))
    assert_allclose(first, second, atol=1e-7)
    assert_allclose(model.equate(table, source="y", target="x"), table.index, atol=1e-9)


def test_a_conversion_table_has_a_row_for_each_step():
    table = calibration("half_step").equate(source="x", target="wide")
    assert table.index.tolist() == list(range(LOW, HIGH + 1))
    assert_allclose(logit((table.iloc[0] - LOW) / 10), 2.1 * (0.4 - LIMIT / 2 - 0.2))
    uneven = ct.Calibration(ITEMS, bounds=(0, 10), step=3).equate(source="x", target="y")
    assert uneven.index.tolist() == [0, 3, 6, 9, 10]


def test_simulated_logits_have_the_implied_moments_and_follow_the_seed():
    model = ct.Calibration(ITEMS[:2], bounds=(0, 1), mean=1, var=0.25)
    a, b, alpha = ITEMS[:2].to_numpy().T
    z = logit(model.simulate(200_000, random_state=1))
    assert_allclose(z.mean(), alpha * (1 - b), atol=0.015)
    assert_allclose(z.cov(), 0.25 * np.outer(alpha, alpha) + np.diag((alpha / a) ** 2), rtol=0.02)
    assert model.simulate(5, random_state=2).equals(model.simulate(5, random_state=2))


def test_simulated_groups_get_their_column_and_only_their_items():
    model = fit_of("unasked").calibration
    data = model.simulate(500, random_state=0)
    assert data["q6"].isna().equals((data["region"] == "south").rename("q6"))
    assert set(model.simulate(20, block="south")["region"]) == {"south"}


WRONG = [None, "x", object(), 1j, np.inf, 10**400, [[1], [2, 3]], np.ones((2, 2, 2)), {"nothing": 1}]


@pytest.mark.parametrize("value", WRONG, ids=range(len(WRONG)))
def test_arguments_of_the_wrong_type_are_explained(value):
    model = calibration("half_step")
    calls = [
        lambda: model.expected_score(value),
        lambda: model.prob_at_least(value, 0),
        lambda: model.prob_at_least([1, 2], value),
        lambda: model.equate(1, source=[[value]], target="y"),
        lambda: model.simulate([value]),
        lambda: model.theta(value),
        lambda: model.theta({"x": 1}, covariates=value),
        lambda: model.information(0, block=[value]),
        lambda: ct.Calibration(value, bounds=(0, 1)),
        lambda: ct.Calibration(ITEMS, bounds=(0, 1), var=value),
    ]
    for call in calls:
        with pytest.raises((ct.DataError, ct.ModelError)):
            call()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: model.simulate(2, theta=[0, np.nan]), "theta has NaN"),
        (lambda model: model.simulate(3, theta=[0, 1]), "2 values and n is 3"),
        (lambda model: model.simulate(3, random_state="seed"), "random_state='seed'"),
        (lambda model: model.equate(9, source="x", target="y"), "'x' has 9.*outside its bounds"),
        (lambda _: ct.Calibration(ITEMS.assign(a=1), bounds=(0, 1)), "Item 'y' has a=1"),
        (lambda _: ct.Calibration(ITEMS.rename(columns={"a": "A"})[["A", "b"]]), "Rename it to 'a'"),
        (lambda _: ct.Calibration(ITEMS.assign(b=1e8), bounds=(0, 1)), "Item 'x' is too steep"),
        (lambda _: ct.Calibration(ITEMS), "No bounds"),
    ],
)
def test_refusals(call, words):
    with pytest.raises((ct.DataError, ct.ModelError), match=words):
        call(calibration("half_step"))
