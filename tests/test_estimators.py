"""Options of the estimators that depend on one another."""

import pytest
from made_up import BOUNDS, heaped, item_table, responses
from strict import assert_allclose

import contirt as ct


@pytest.mark.parametrize("boundary", ["half_step", "censored", "inflated"])
def test_a_cohort_anchored_to_its_own_calibration_keeps_its_scale(boundary):
    data = heaped(6, 800)
    old = ct.crm(data.iloc[:, :4], bounds=BOUNDS, boundary=boundary)
    new = ct.crm(data, bounds=BOUNDS, fixed=old.calibration)
    assert new.boundary == boundary
    assert_allclose(new.latent_params()[["mean", "var"]], [[0, 1]], atol=0.03)


def test_a_cohort_at_the_ceiling_is_censored_if_the_anchors_never_met_it():
    items = item_table(5)
    old = ct.crm(responses(items, 2000).round(), bounds=BOUNDS)
    new = ct.crm(responses(items, 800, mean=4).round(), bounds=BOUNDS, fixed=old.calibration)
    assert (old.boundary, new.boundary) == ("half_step", "censored")


def test_refusals_name_the_remedy():
    data = responses(4, 100)
    fit = ct.crm(data, bounds=BOUNDS, engine="native")
    with pytest.raises(ct.ModelError, match=r"fit\.calibration"):
        ct.crm(data, bounds=BOUNDS, fixed=fit)
    with pytest.raises(ct.ModelError, match="covariates="):
        ct.crm(data, bounds=BOUNDS, direct={"q1": "age"})
    with pytest.raises(ct.ModelError, match="names="):
        ct.compare(fit, fit, names=2)
    for workflow in (ct.bootstrap, ct.select_classes):
        with pytest.raises(ct.ModelError, match="random_state="):
            workflow(fit, random_state=-1)


def test_anchors_of_two_factors_cannot_hold_one_scale():
    data = responses(3, 300).join(responses(4, 300, 9).add_prefix("s"))
    model = "f =~ q1 + q2 + q3\nh =~ sq1 + sq2 + sq3 + sq4"
    old = ct.crm(data, bounds=BOUNDS, model=model, engine="native")
    with pytest.raises(ct.ModelError, match="factors 'f', 'h'"):
        ct.crm(data, bounds=BOUNDS, fixed=old.calibration)
    for new in (
        ct.crm(data, bounds=BOUNDS, fixed=old.calibration, model=model),
        ct.crm(data.iloc[:, :3], bounds=BOUNDS, fixed=old.calibration),
    ):
        assert_allclose(new.latent_params()["var"], 1, atol=0.02)
