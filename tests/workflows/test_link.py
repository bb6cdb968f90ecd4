import pandas as pd
import pytest
from made_up import BOUNDS, heaped, item_table, responses
from strict import assert_allclose

import contirt as ct

ITEMS = item_table(9)
BASE = ct.Calibration(ITEMS[:6], bounds=BOUNDS)


def on_scale(slope, intercept, items=ITEMS[2:], **options):
    """The items for a θ that is (base θ - intercept) / slope."""
    table = items.assign(a=items["a"] * slope, alpha=items["alpha"] * slope, b=(items["b"] - intercept) / slope)
    return ct.Calibration(table, **{"bounds": BOUNDS, **options})


@pytest.mark.parametrize("method", ["haebara", "mean_sigma"])
@pytest.mark.parametrize("slope", [1.3, -0.7])
def test_an_exact_change_of_scale_is_undone(method, slope):
    new = on_scale(slope, 0.4)
    link = ct.link(new, BASE, method=method)
    assert_allclose([link.slope, link.intercept], [slope, 0.4], atol=1e-7)
    assert_allclose(link.calibration.item_params(), ITEMS[2:], atol=1e-6)
    assert list(link.table.index) == ["q3", "q4", "q5", "q6"] and link.table["drift"].max() < 1e-5
    data = responses(ITEMS[2:], 20)
    assert_allclose(link.calibration.theta(data)["theta"], slope * new.theta(data)["theta"] + 0.4, atol=1e-6)
    assert f"{slope:.3f}" in repr(link)


def test_fits_of_two_populations():
    base = ct.crm(responses(ITEMS[:6], 4000), bounds=BOUNDS, engine="native")
    new = ct.crm(responses(ITEMS[2:], 4000, 1, mean=0.5, sd=1.3), bounds=BOUNDS, engine="native")
    link = ct.link(new, base)
    assert_allclose([link.slope, link.intercept], [1.3, 0.5], atol=0.06)


def test_a_drifted_item_shows_and_can_be_left_out():
    new = on_scale(1.3, 0.4, ITEMS[2:].assign(b=ITEMS["b"] + (ITEMS.index == "q4")))
    assert ct.link(new, BASE).table["drift"].idxmax() == "q4"
    assert_allclose(ct.link(new, BASE, items=["q3", "q5", "q6"]).intercept, 0.4, atol=1e-7)


@pytest.mark.parametrize("method", ["haebara", "mean_sigma"])
def test_rasch_models_keep_their_unit(method):
    base, new = (ct.Calibration(pd.DataFrame({"b": b})) for b in ([-1.0, 0, 1], [-1.7, -0.5, 0.7]))
    link = ct.link(new, base, method=method)
    assert link.slope == 1 and link.intercept == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        (on_scale(1, 0, ITEMS[6:]), {}, "no item in common"),
        (on_scale(1, 0, bounds=(0, 10)), {}, "bounds="),
        (on_scale(1, 0, reverse="q3"), {}, "'q3' has other reverse="),
        (on_scale(1, 0), {"items": ["q9"]}, "no such common item"),
        (on_scale(1, 0), {"items": ["q3"], "method": "mean_sigma"}, "two common items"),
        (on_scale(1, 0), {"method": "other"}, "haebara"),
        (ITEMS, {}, "ct.Calibration"),
    ],
)
def test_refusals(new, options, message):
    with pytest.raises(ValueError, match=message):
        ct.link(new, BASE, **options)


def test_heaped_calibrations_with_different_treatments_are_refused():
    data = heaped(5, 600)
    censored, moved = (ct.crm(data, bounds=BOUNDS, boundary=boundary) for boundary in ("censored", "half_step"))
    with pytest.raises(ct.ModelError, match="same boundary="):
        ct.link(moved, censored)
