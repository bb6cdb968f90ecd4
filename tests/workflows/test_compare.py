import numpy as np
import pytest
from made_up import BOUNDS, heaped, responses, right_wrong
from scipy.stats import chi2
from strict import assert_allclose

import contirt as ct

ITEMS = [f"q{k}" for k in range(1, 7)]
ONE = "theta =~ q1 + q2 + q3 + q4 + q5 + q6\n"
RNG = np.random.default_rng(0)
DATA = responses(6, 400).assign(
    g=np.arange(400) % 2, h=np.arange(400) % 4, k=np.arange(400) % 3, w=RNG.uniform(1, 2, 400), x=RNG.normal(size=400)
)


def fit(data=DATA, **options):
    return ct.crm(data, **{"bounds": BOUNDS, "items": ITEMS, "engine": "native", **options})


def test_the_test_is_twice_the_gain_in_either_order():
    small, large = fit(fixed={"alpha": 1}, se="standard"), fit(se="standard")
    gain = 2 * (large.llf - small.llf)
    for pair in ((small, large), (large, small)):
        table = ct.compare(*pair, names=["x", "y"])
        assert_allclose(table.loc["y", ["chisq_diff", "df_diff", "pvalue"]].tolist(), [gain, 5, chi2.sf(gain, 5)])
        assert table["bic"].tolist() == [each.bic for each in pair]
        assert np.isnan(table.loc["x", "pvalue"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data": DATA[1:]}, "rows"),
        ({"data": DATA.assign(q1=DATA["q1"] * 0.99)}, "responses"),
        ({"items": ITEMS[1:]}, "items"),
        ({"weights": "w"}, "weights"),
        ({"cluster": "h"}, "cluster"),
        ({"bounds": (0, 101)}, "bounds"),
        ({"reverse": ["q1"]}, "reverse"),
        ({"step": 1}, "step"),
        ({"boundary": "censored"}, "boundary"),
    ],
)
def test_other_data_is_refused(options, cause):
    with pytest.raises(ct.ModelError, match=f"differ in [a-z ]*{cause}"):
        ct.compare(fit(), fit(**options))


def test_the_order_and_storage_of_the_data_do_not_matter():
    long = DATA[ITEMS].reset_index().melt("index")
    stored = ct.Responses.from_long(long, person="index", item="variable", response="value", bounds=BOUNDS)
    others = fit(), fit(DATA[::-1], items=ITEMS[::-1]), ct.crm(stored)
    pvalues = [ct.compare(fit(fixed={"alpha": 1}), other)["pvalue"].iloc[1] for other in others]
    assert_allclose(pvalues, pvalues[0], rtol=1e-3)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ({}, {"group": "g", "equal": []}),
        ({"group": "g"}, {"group": "h", "equal": []}),
        ({"group": "g", "reference": 1}, {"group": "g", "free": {"q1": ["b"]}}),
        ({"group": "g"}, {"group": "g", "equal": [], "model": ONE.replace("q1", "1*q1")}),
        ({}, {"model": ONE + "q1 ~~ q2"}),
        ({}, {"covariates": "x"}),
        ({"covariates": "x"}, {"covariates": ["w", "x"], "direct": {"q1": "x"}}),
    ],
)
def test_nested_models_are_tested(small, large):
    row = ct.compare(fit(**small), fit(**large)).iloc[1]
    assert 0 <= row["pvalue"] <= 1 and row["note"] == ""


@pytest.mark.parametrize(
    ("small", "large", "reason"),
    [
        ({"group": "g", "free": {"q1": "b"}}, {"group": "g", "free": {"q2": "b"}}, "equally many"),
        ({"group": "g", "free": {"q1": "b"}}, {"group": "g", "free": {"q2": "alpha", "q3": "b"}}, "constraint"),
        ({"model": ONE + "q1 ~~ q2"}, {"model": ONE + "q3 ~~ q4\nq1 ~~ q3\nq2 ~~ q5"}, "constraint"),
        ({"group": "g"}, {"group": "k"}, "different groups"),
        ({"covariates": "x"}, {"covariates": ["w", "k"]}, "covariate"),
    ],
)
def test_other_models_get_no_pvalue(small, large, reason):
    row = ct.compare(fit(**small), fit(**large)).iloc[1]
    assert np.isnan(row["pvalue"]) and reason in row["note"] and np.isfinite(row["bic"])


def test_numbers_of_classes_get_no_pvalue():
    data = responses(5, 400)
    data.loc[:150, ["q1", "q2"]] **= 0.5
    two = ct.mixture(data, bounds=BOUNDS, starts=4, random_state=0)
    with pytest.warns(ct.ContirtWarning):  # one factor for two classes has a rival maximum
        one = ct.crm(data, bounds=BOUNDS, engine="native")
    row = ct.compare(one, two).iloc[1]
    assert np.isnan(row["pvalue"]) and "classes" in row["note"]


def test_rasch_lies_within_the_two_parameter_model():
    data = right_wrong(6, 400)
    row = ct.compare(ct.rasch(data), ct.crm(data, binary=list(data), se="standard")).iloc[1]
    assert row["df_diff"] == 5 and row["pvalue"] > 0.01
    with pytest.raises(ct.ModelError, match="quadrature_points"):
        ct.compare(ct.rasch(data), ct.rasch(data, quadrature_points=1))


def test_censored_and_half_step_fits_are_refused():
    data = heaped(4, 200)
    with pytest.raises(ct.ModelError, match="boundary"):
        ct.compare(ct.crm(data, bounds=BOUNDS), ct.crm(data, bounds=BOUNDS, boundary="half_step", engine="native"))


def test_bad_arguments():
    with pytest.raises(ct.ModelError, match="at least two"):
        ct.compare(fit())
    with pytest.raises(ct.ModelError, match="not a DataFrame"):
        ct.compare(fit(), DATA)
    with pytest.raises(ct.ModelError, match="one for each"):
        ct.compare(fit(), fit(), names=["a"])
