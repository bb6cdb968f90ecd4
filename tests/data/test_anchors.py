"""Anchor items, given as a table or a calibration."""

import pytest
from made_up import BOUNDS, PARAMS, item_table, responses
from strict import assert_allclose

import contirt as ct

ITEMS = item_table(6)
COHORT = responses(ITEMS, 4000, mean=0.6, sd=1.3)
ANCHORS = ITEMS[:3]


@pytest.mark.parametrize(
    "fixed", [ANCHORS, ANCHORS.reset_index(names="item"), ANCHORS.to_dict(), ct.Calibration(ANCHORS, bounds=BOUNDS)]
)
def test_anchors_put_new_items_and_a_new_cohort_on_the_old_scale(fixed):
    fit = ct.crm(COHORT, bounds=BOUNDS, fixed=fixed)
    table, latent = fit.item_params(), fit.latent_params().iloc[0]
    assert_allclose(table[PARAMS][:3], ANCHORS)
    assert (abs(table[PARAMS] - ITEMS)[3:].to_numpy() < 4 * table[["a_se", "b_se", "alpha_se"]][3:]).all(axis=None)
    assert abs(latent["mean"] - 0.6) < 4 * latent["mean_se"]
    assert abs(latent["var"] - 1.69) < 4 * latent["var_se"]


@pytest.mark.parametrize(
    ("fixed", "words"),
    [
        (ANCHORS.rename(str.upper), "none of the data's items"),
        (ANCHORS.rename(columns={"b": "b "}), "Rename it to 'b'"),
        (ANCHORS.iloc[[0, 0, 1]], "more than one row"),
        (ANCHORS.assign(b="0,5"), "decimal=','"),
        (ct.Calibration(ANCHORS, bounds=(0, 250)), "'q1' was calibrated with other bounds"),
    ],
)
def test_refusals(fixed, words):
    with pytest.raises(ct.DataError, match=words):
        ct.crm(COHORT, bounds=BOUNDS, fixed=fixed)
