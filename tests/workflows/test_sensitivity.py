import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, item_table, responses, right_wrong, with_gaps
from strict import assert_allclose

import contirt as ct

HEAPED = heaped(5, 400)


def test_each_variant_is_the_fit_that_its_options_give():
    data = with_gaps(HEAPED, 0.1).assign(g=np.arange(400) % 2, w=1 + np.arange(400) % 3, x=np.sin(np.arange(400)))
    options = {"group": "g", "weights": "w", "covariates": ["x"], "reverse": ["q2"], "free": {"q1": ["b"]}}
    fit = ct.crm(data, bounds=BOUNDS, **options)
    result = ct.sensitivity(fit, maxima=[120, {"q3": 150}])
    expected = {
        "half_step": {"bounds": BOUNDS, "boundary": "half_step"},
        "inflated": {"bounds": BOUNDS, "boundary": "inflated"},
        "max=120": {"bounds": (0, 120), "boundary": "censored"},
        "max[q3]=150": {"bounds": dict.fromkeys(HEAPED, BOUNDS) | {"q3": (0, 150)}, "boundary": "censored"},
    }
    assert result.table.index.tolist() == ["fitted", *expected]
    for name, changes in expected.items():
        direct, row = ct.crm(data, step=1, **changes, **options), result.table.loc[name]
        assert_allclose(result.item_params().loc[name][direct.item_params().columns], direct.item_params(), atol=1e-4)
        old, new = fit.theta()["theta"], direct.theta()["theta"]
        assert_allclose(result.theta()[name, "theta"], new, atol=1e-4)
        assert row["theta_r"] == pytest.approx(old.corr(new), abs=1e-5)
        assert row["theta_max_change"] == pytest.approx((new - old).abs().max(), abs=1e-4)
        ratios = direct.item_params()["alpha"] / fit.item_params()["alpha"]
        assert row["alpha_ratio"] == pytest.approx(ratios.median(), abs=1e-4)
    assert result.table.loc["half_step", "alpha_ratio"] < 1


def test_without_responses_on_a_bound_only_the_maximum_varies():
    data = responses(4, 200) + 10
    assert list(ct.sensitivity(ct.crm(data, bounds=(10, 110))).fits) == ["fitted", "max=135", "max=160", "max=210"]
    uneven = ct.crm(data, bounds=dict.fromkeys(data, (10, 110)) | {"q1": (0, 120)})
    assert ct.sensitivity(uneven).fits["range*2"].calibration.bounds["q1"] == (0, 240)


def test_a_variant_that_cannot_be_fitted_says_why():
    fit = ct.crm(HEAPED, bounds=BOUNDS, model="f =~ q1 + q2 + q3 + q4 + q5\nq1 ~~ q2", boundary="half_step")
    result = ct.sensitivity(fit, maxima=[90, 110])
    assert list(result.fits) == ["fitted", "censored", "inflated", "max=110"]
    assert "outside its bounds 0 to 90" in result.table.loc["max=90", "note"]
    assert np.isnan(result.table.loc["max=90", "theta_r"])
    assert "max=90: Not fitted" in repr(result)


def test_anchors_are_not_carried_to_other_bounds():
    fit = ct.crm(responses(4, 200), bounds=BOUNDS, fixed=item_table(4)[:2])
    result = ct.sensitivity(fit, maxima=[120, {"q4": 120}])
    assert "'q1' hold only under its own bounds" in result.table.loc["max=120", "note"]
    assert "max[q4]=120" in result.fits


def test_long_data_binary_items_factors_and_classes():
    theta = np.random.default_rng(0).normal(size=300)
    mixed = pd.concat([responses(6, 300, theta=theta), right_wrong(2, 300, theta=theta)], axis=1)
    long = with_gaps(mixed, 0.3).melt(ignore_index=False).dropna().reset_index()
    roles = {"person": "index", "item": "variable", "response": "value"}
    halves = pd.concat([responses(3, 300), responses(3, 300, seed=1).add_prefix("g")], axis=1)
    classes = pd.concat([responses(5, 200, mean=-2), responses(5, 100, mean=2)], ignore_index=True)
    for fit in (
        ct.crm(ct.Responses.from_long(long, **roles, bounds=BOUNDS, binary=["r1", "r2"])),
        ct.crm(halves, bounds=BOUNDS, model="f =~ q1 + q2 + q3\ng =~ gq1 + gq2 + gq3"),
        ct.mixture(classes, bounds=BOUNDS, equal=["alpha", "b", "a"], starts=2, random_state=0),
    ):
        table = ct.sensitivity(fit, maxima=[100, 105]).table
        assert table.loc["max=100", "theta_max_change"] < 1e-4
        assert 0.95 < table.loc["max=105", "theta_r"] < 1


def test_refusals():
    fit = ct.crm(responses(4, 100), bounds=BOUNDS)
    for maxima in ([0], ["high"], [np.inf], {"q9": 120}):
        with pytest.raises(ct.DataError, match="maxima="):
            ct.sensitivity(fit, maxima=maxima)
    with pytest.raises(ct.ModelError, match="boundaries='auto'"):
        ct.sensitivity(fit, boundaries="auto")
    with pytest.raises(ct.ModelError, match="continuous items"):
        ct.sensitivity(ct.rasch(right_wrong(4, 100)))
    with pytest.raises(ct.ModelError, match="only moments"):
        ct.sensitivity(ct.crm(ct.Responses.from_moments(np.zeros(3), np.eye(3) + 1, 100, bounds=BOUNDS)))


def test_a_mixture_keeps_its_classes_under_a_far_maximum():
    items = item_table(6)
    other = items.assign(b=items["b"] + [1.5, -1.5, 0, 0, 1.2, 0])
    data = pd.concat([responses(items, 700, 1), responses(other, 400, 2, 2.5, 0.7)], ignore_index=True)
    fit, direct = (ct.mixture(data, bounds=(0, high), starts=6, random_state=0) for high in (100, 200))
    found = ct.sensitivity(fit, maxima=[200]).fits["max=200"]
    assert found.llf == pytest.approx(direct.llf, abs=1e-3)
    assert found.class_probabilities()[1].corr(fit.class_probabilities()[1]) > 0.8
