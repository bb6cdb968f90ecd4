import numpy as np
import pytest
from made_up import BOUNDS, heaped, responses, right_wrong
from strict import assert_allclose

import contirt as ct

LEVELS = {"configural": [], "metric": ["alpha"], "scalar": ["alpha", "b"], "strict": ["alpha", "b", "a"]}


def halves(data):
    return data.assign(g=np.arange(len(data)) % 2)


def test_each_level_keeps_the_options_of_the_fit():
    rng = np.random.default_rng(0)
    data = halves(responses(6, 500)).assign(x=rng.normal(size=500), w=rng.uniform(1, 2, 500))
    model = "theta =~ q1 + q2 + q3 + q4 + q5 + q6\nq1 ~~ q2"
    options = {"bounds": BOUNDS, "group": "g", "covariates": "x", "weights": "w", "free": {"q3": "b"}, "model": model}
    ladder = ct.invariance(ct.crm(data, equal=["alpha"], **options))
    direct = ct.compare(*(ct.crm(data, equal=equal, **options) for equal in LEVELS.values()))
    for column in ("llf", "npar", "chisq_diff"):
        assert_allclose(ladder.table[column], direct[column], rtol=1e-3, equal_nan=column == "chisq_diff")
    assert list(ladder.fits) == list(LEVELS)
    assert_allclose(ladder.table["cfi_diff"].iloc[1:], np.diff(ladder.table["cfi"]))
    assert "scaled" in repr(ladder)


def test_a_shifted_item_breaks_the_scalar_level_only():
    data = halves(responses(6, 1000))
    odds = data["q1"] / (100 - data["q1"]) * np.exp(0.5 * data["g"])
    table = ct.invariance(ct.crm(data.assign(q1=100 * odds / (1 + odds)), bounds=BOUNDS, group="g")).table
    assert table["pvalue"].lt(0.001).tolist() == [False, False, True, False]


def test_censored_fits_are_tested_by_their_own_likelihoods():
    ladder = ct.invariance(ct.crm(halves(heaped(4, 400)), bounds=BOUNDS, group="g", se="standard"))
    assert {fit.boundary for fit in ladder.fits.values()} == {"censored"}
    assert_allclose(ladder.table["chisq_diff"].iloc[1:], -2 * np.diff([fit.llf for fit in ladder.fits.values()]))
    assert "underlying logits" in repr(ladder)


def test_binary_items_have_fewer_levels():
    data = halves(right_wrong(6, 800))
    table = ct.invariance(ct.rasch(data, group="g")).table
    assert list(table.index) == ["configural", "scalar"] and table.loc["scalar", "df_diff"] == 5
    assert list(ct.invariance(ct.crm(data, binary=list(data)[:6], group="g")).fits) == list(LEVELS)[:3]


def test_groups_are_needed():
    with pytest.raises(ct.ModelError, match="group="):
        ct.invariance(ct.crm(responses(4, 100), bounds=BOUNDS, engine="native"))
