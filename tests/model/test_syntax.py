import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import BOUNDS, heaped, item_table, responses, right_wrong, with_gaps
from strict import assert_allclose

import contirt as ct

ONE = "f =~ q1 + q2 + q3 + q4\n"
TWO = "f =~ q1 + q2 + q3\ng =~ q4 + q5 + q6\n"
THREE = TWO + "h =~ q7 + q8 + q9\n"


def simulated(n=400, gap=0.5, step=2):
    """Three correlated factors of three items each, with columns that describe persons."""
    rng, items = np.random.default_rng(1), item_table(9)
    age, group = rng.normal(size=n), np.arange(n) % step == 1
    theta = (0.4 * age + gap * group + 0.7 * rng.normal(size=n)) + 0.6 * rng.normal(size=(3, n))
    scales = [responses(items.iloc[3 * k : 3 * k + 3], n, seed=k, theta=theta[k]) for k in range(3)]
    return pd.concat(scales, axis=1).assign(
        age=age, group=np.where(group, "B", "A"), town=rng.choice(list("xyz"), n), weight=rng.integers(1, 4, n)
    )


DATA = simulated()
GAPS = DATA.assign(**with_gaps(DATA.filter(regex="^q"), 0.15))
APART = simulated(gap=5, step=3)


def fit(model, data=DATA, **options):
    return ct.crm(data, bounds=BOUNDS, model=model, **options)


def estimates(result, lhs, op, rhs=""):
    """Of one parameter, in every block."""
    table = result.sem_params()
    return table.loc[(table["lhs"] == lhs) & (table["op"] == op) & (table["rhs"] == rhs), "est"].to_numpy()


@pytest.mark.parametrize(
    "model",
    [
        "f =~ NA*q1 + q2 + q3 + q4\nf ~~ 1*f",
        "f =~ NA*q1 + l*q1 + q2 + q3 + q4",
        "f =~ q4 + q3  # ; f ~~ 9*f\r\n\n  f =~ q2; f =~ q1",
        "f =~ q1 +\n q2\n + q3 + `q4`",
        ONE + "q1 ~~ 0*q2\nq3 ~~ q3\nq4 ~ 1\nf ~ 0*1",
    ],
)
def test_ways_to_write_the_plain_model(model):
    plain = ct.crm(DATA, bounds=BOUNDS, items=["q1", "q2", "q3", "q4"])
    pd.testing.assert_frame_equal(fit(model).item_params(), plain.item_params(), atol=1e-5)


def test_backticks_name_any_column():
    names = {"q1": "a b-c", "q2": 7, "q3": "x`y # z; +", "q4": "1"}
    found = fit("`my f` =~ `a b-c` + `7` + `x``y # z; +` + `1`", DATA.rename(columns=names))
    assert found.item_params().index.tolist() == list(names.values())
    assert found.theta().columns.tolist() == ["my f", "my f_se", "n_items"]
    assert found.llf == pytest.approx(fit(ONE).llf)


@pytest.mark.parametrize(
    ("model", "parameter", "value"),
    [
        ("f =~ -2*q1 + q2 + q3 + q4", ("f", "=~", "q1"), -2),
        (ONE + "f ~~ 4*f", ("f", "~~", "f"), 4),
        (ONE + "f ~ 2*1", ("f", "~1"), 2),
        (ONE + "q1 ~ 0*1", ("q1", "~1"), 0),
        (ONE + "q1 ~ 0*1\nf ~ 1", ("q1", "~1"), 0),
    ],
)
def test_another_scale_is_the_same_model(model, parameter, value):
    found = fit(model)
    assert estimates(found, *parameter) == [value]
    assert found.llf == pytest.approx(fit(ONE).llf)
    assert found.fit_measures()["df"] == 2


@pytest.mark.parametrize(
    ("line", "parameter", "value"), [("f ~~ 1*f", ("f", "~~", "f"), 1), ("f ~ 0*1", ("f", "~1"), 0)]
)
def test_a_fixed_variance_or_mean_holds_in_every_block(line, parameter, value):
    assert estimates(fit(ONE, group="group"), *parameter)[1] != value
    assert estimates(fit(ONE + line, group="group"), *parameter).tolist() == [value] * 2
    mixed = ct.mixture(DATA, bounds=BOUNDS, model=ONE + line, equal=["alpha", "b"], starts=2, random_state=0)
    assert estimates(mixed, *parameter).tolist() == [value] * 2


def test_a_label_is_one_parameter_in_every_group():
    found = fit("f =~ l*q1 + l*q2 + q3 + q4\nf ~ b*age\nq3 ~~ v*q3", group="group", equal=[])
    assert len({*estimates(found, "f", "=~", "q1"), *estimates(found, "f", "=~", "q2")}) == 1
    assert len({*estimates(found, "f", "~", "age")}) == len({*estimates(found, "q3", "~~", "q3")}) == 1
    assert len({*estimates(found, "f", "=~", "q3")}) == 2


def test_labels_on_every_loading_are_metric_invariance():
    labelled = fit("f =~ a*q1 + b*q2 + c*q3 + d*q4", group="group", equal=[])
    shared = fit(ONE, group="group", equal=["alpha"])
    assert_allclose(labelled.sem_params()[["est", "se"]], shared.sem_params()[["est", "se"]], atol=1e-5)


@pytest.mark.parametrize("equal", [[], ["alpha"]])
def test_a_label_for_each_group_ties_parameters_within_it(equal):
    model = "f =~ c(l, m)*q1 + c(l,m)*q2 + q3\nq1 ~ c(i, j)*1\nq3 ~ c(i, j)*1"
    found = fit(model, group="group", equal=equal)
    assert_allclose(estimates(found, "f", "=~", "q1"), estimates(found, "f", "=~", "q2"))
    assert_allclose(estimates(found, "q1", "~1"), estimates(found, "q3", "~1"))
    assert len(set(estimates(found, "f", "=~", "q1"))) == 2


def test_ties_between_factors_free_the_later_scale():
    rng, items = np.random.default_rng(0), item_table(3)
    first = rng.normal(size=2000)
    later = 0.8 + 0.9 * first + 1.2 * rng.normal(size=2000)  # with a variance of 2.25
    data = responses(items, 2000, theta=first).join(responses(items.set_axis(["q4", "q5", "q6"]), 2000, 1, theta=later))
    loadings = "f =~ l*q1 + m*q2 + n*q3\ng =~ l*q4 + m*q5 + n*q6\n"
    metric = fit(loadings, data)
    scalar = fit(loadings + "q1, q4 ~ i*1\nq2, q5 ~ j*1\nq3, q6 ~ k*1", data)
    for found, mean, df in ((metric, 0, 10), (scalar, 0.8, 12)):
        assert estimates(found, "f", "~~", "f") == 1 and estimates(found, "f", "~1") == 0
        assert_allclose(estimates(found, "g", "~~", "g"), 2.25, rtol=0.1)
        assert_allclose(estimates(found, "g", "~1"), mean, rtol=0.1)
        assert found.fit_measures()["df"] == df and found.fit_measures()["pvalue"] > 0.01
    assert estimates(fit(loadings + "g ~~ 1*g", data), "g", "~~", "g") == 1


def test_a_path_fixed_at_zero_frees_no_covariance():
    found = fit(TWO + "g ~ 0*f")
    assert found.llf == pytest.approx(fit("f =~ q1 + q2 + q3").llf + fit("g =~ q4 + q5 + q6").llf)
    assert found.fit_measures()["df"] == 9
    assert fit(TWO + "g ~ 0*f\nf ~~ g").llf == pytest.approx(fit(TWO).llf)


def test_fixed_zeros_remove_a_parameter():
    apart = fit("f =~ q1 + q2 + q3").llf + fit("g =~ q4 + q5 + q6").llf
    assert fit(TWO + "f ~~ 0*g").llf == pytest.approx(apart)
    assert fit(TWO + "f =~ 0*q4\ng ~ 0*f\nf ~ 0*town\nf ~~ g").llf == pytest.approx(fit(TWO).llf)


def test_fixed_correlations_need_not_fit_with_the_others_at_zero():
    found = fit(THREE + "f ~~ 0.75*g + 0.75*h")
    assert found.converged
    assert estimates(found, "g", "~~", "h") > 0.5


def test_a_label_may_tie_a_covariance_to_a_loading():
    found = fit("f =~ l*q1 + q2 + q3 + q4 + q5\nq4 ~~ l*q5")
    assert estimates(found, "q4", "~~", "q5") == estimates(found, "f", "=~", "q1")


FORMS = {
    "cross_loading": TWO + "f =~ q4",
    "residuals": TWO + "q1 ~~ q4",
    "second_order": THREE + "k =~ f + g + h",
    "regression": THREE + "h ~ f + g\nf, g ~ age\nf ~~ g",
    "mimic": TWO + "f, g ~ age + town\nq2 ~ age",
    "labels": "f =~ 1*q1 + l*q2 + l*q3\ng =~ q4 + q5 + q6\nq4 ~~ v*q4\nq5 ~~ v*q5",
}


@pytest.mark.parametrize("model", FORMS.values(), ids=FORMS)
class TestEveryForm:
    def test_the_engines_agree(self, model):
        ours, theirs = (fit(model, engine=engine).sem_params() for engine in ("native", "semopy"))
        assert_allclose(ours["est"], theirs["est"], atol=1e-5)

    def test_whole_weights_repeat_rows(self, model):
        repeated = fit(model, GAPS.loc[GAPS.index.repeat(GAPS["weight"])])
        assert_allclose(fit(model, GAPS, weights="weight").sem_params()["est"], repeated.sem_params()["est"], atol=1e-4)

    def test_configural_groups_are_separate_fits(self, model):
        apart = sum(fit(model, rows).llf for _, rows in GAPS.groupby("group"))
        model = re.sub(r"\b([a-z])\*", r"c(\1_A, \1_B)*", model)  # a plain label would tie the groups
        assert ct.invariance(fit(model, GAPS, group="group")).table.loc["configural", "llf"] == pytest.approx(apart)

    def test_classes_far_apart_are_the_groups(self, model):
        options = {"bounds": BOUNDS, "model": model, "equal": ["alpha", "b", "a"]}
        mixed, grouped = ct.mixture(APART, starts=4, random_state=0, **options), ct.crm(APART, group="group", **options)
        # The groups' estimates are one candidate for the mixture, and not knowing the labels can only add to it.
        sizes = APART["group"].value_counts()
        assert mixed.llf > grouped.llf + sizes @ np.log(sizes / len(APART))
        assert ((mixed.class_probabilities()[2] > 0.5) == (APART["group"] == "B")).mean() > 0.95


def test_an_item_on_two_factors_has_a_row_for_each():
    rows = fit(FORMS["cross_loading"]).item_params().loc["q4"]
    assert rows["factor"].tolist() == ["f", "g"]
    assert_allclose(rows["mdisc"], np.hypot(*rows["a"]))


@pytest.mark.parametrize("options", [{}, {"group": "group"}])
def test_a_covariates_origin_and_unit_change_no_item(options):
    near = fit(ONE + "f ~ age", **options)
    far = fit(ONE + "f ~ age", DATA.assign(age=2020 + DATA["age"] / 2), **options)
    pd.testing.assert_frame_equal(far.item_params(), near.item_params(), atol=1e-4)
    assert_allclose(estimates(far, "f", "~", "age"), 2 * estimates(near, "f", "~", "age"), rtol=1e-4)


def test_a_covariate_too_far_from_zero_is_named():
    with pytest.raises(ct.DataError, match=r"'age'.*Subtract"):
        fit(ONE + "f ~ age", DATA.assign(age=DATA["age"] + 2e7))


def test_a_categorical_covariate_is_its_dummies():
    dummies = DATA.assign(y=DATA["town"] == "y", z=DATA["town"] == "z")
    coded = fit(ONE, covariates=["town"], direct={"q1": ["town"]})
    assert_allclose(coded.sem_params()["est"], fit(ONE + "f, q1 ~ y + z", dummies).sem_params()["est"], atol=1e-5)
    assert len(estimates(coded, "q1", "~", "town[z]")) == 1


def test_covariates_do_not_change_which_factors_covary():
    assert estimates(fit(THREE + "h ~ f + g", covariates=["age"]), "f", "~~", "g") > 0.2


def test_a_rasch_item_loads_only_where_the_model_says():
    found = ct.rasch(right_wrong(6, 150, sd=0.8), model=TWO.replace("q", "r") + "f ~~ 0*g", quadrature_points=9)
    assert found.item_params()["factor"].tolist() == list("fffggg")
    with pytest.raises(ct.ModelError, match="every loading of the Rasch model is 1"):
        ct.rasch(right_wrong(3, 150), model="f =~ 2*r1 + r2 + r3")


def test_the_likelihood_never_changes_unasked():
    data, model = heaped(6, 300), "f =~ q1 + q2 + q3 + q4 + q5 + q6\nq1 ~~ q2"
    assert fit(model, data).boundary == "censored"
    assert fit(model, data, boundary="half_step").boundary == "half_step"


GROUPS = {"group": "group"}
REFUSED = [
    ("", {}, "defines no factor"),
    (["f =~ q1"], {}, "takes text"),
    ("f =~", {}, "cannot be read"),
    ("f =~ q1 + q2 + Q3", {}, "Did you mean `q3`"),
    ("age =~ q1 + q2 + q3", {}, "both a factor and a column"),
    ("n_items =~ q1 + q2 + q3", {}, "another column named 'n_items'"),
    ("block =~ q1 + q2 + q3", {}, "another column named 'block'"),
    (ONE + "f_se =~ q5 + q6", {}, "another column named 'f_se'"),
    (ONE + "a == b", {}, "'a' is no label"),
    (ONE + "START(1) a", {}, "has no operator"),
    (ONE + "f =~ c(a, b, d)*q5", GROUPS, "has 3 entries, and the model has 2 groups"),
    (ONE + "f ~ age*weight", {}, "'age' is a variable"),
    (ONE + "f ~ b*town", {}, "several levels"),
    (ONE + "f ~ 2", {}, "the number 2"),
    (ONE + "q1 ~~ -1*q1", {}, "negative"),
    (ONE + "f =~ 1e12*q5", {}, "too extreme"),
    (ONE + "q1 ~ f", {}, "stated twice"),
    (ONE + "f =~ 1*q1 + 2*q1", {}, "stated twice"),
    (ONE + "q1 ~~ 0*q2\nq2 ~~ q1", {}, "stated twice"),
    (ONE + "g =~ 0*q1", {}, "nothing measures it"),
    (TWO + "f ~ g\ng ~ f", {}, "not identified.*'f ~ g'"),
    (TWO + "f ~~ 1*g", {}, "no distribution"),
    (ONE + "f ~ 1", {}, "not identified.*'f ~1'"),
    (ONE + "f ~~ f", GROUPS, "not identified.*f ~~ f"),
    (ONE + "g =~ q5", {}, "not identified.*'g =~ q5'"),
    (ONE + "g =~ 1*q1 + 1*q2", {}, "not identified.*'f ~~ g'"),
    (TWO + "k =~ f + g", {}, "not identified.*'k =~ f'"),
    (ONE + "f, q1, q2, q3, q4 ~ age", {}, "not identified.*~ age"),
    (ONE, {"items": ["q1", "q2", "q3"]}, "'q4' as items"),
    (ONE, {"items": ["q1", "q2", "q3", "q4", "q5"]}, "measures 'q5'"),
    (ONE + "f =~ 1*q5", GROUPS | {"free": {"q5": ["alpha"]}}, "free= cannot free"),
    (ONE + "f =~ l*q5 + l*q6", GROUPS | {"free": {"q5": ["alpha"]}}, "label 'l'.*cannot free the alpha of 'q5'"),
    (ONE + "f =~ 1*q5", {"fixed": {"alpha": 2}}, "both model= and fixed="),
    (ONE + "q1 ~ 0*age", {"direct": {"q1": ["age"]}}, "direct= frees it"),
    (ONE + "q1, q2 ~ i*1", {"engine": "semopy"}, "shared intercepts"),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("model", "options", "message"), REFUSED)
def test_a_bad_model_is_refused_by_name(model, options, message):
    with pytest.raises(ct.ModelError, match=message):
        fit(model, **options)


FACTOR, ITEM = st.sampled_from(["f", "g", "h"]), st.sampled_from([f"q{k}" for k in range(1, 8)])
COVARIATE = st.sampled_from(["age", "town", "1"])
PREFIX = st.sampled_from(["", "", "", "0*", "1*", "-0.5*", "0.3*", "1e-6*", "1e6*", "NA*", "a*", "a*"])
SIDES = [(FACTOR, "=~", ITEM), (ITEM, "~~", ITEM), (FACTOR | ITEM, "~", COVARIATE | FACTOR)]
SIDES += [(FACTOR, op, FACTOR) for op in ("=~", "~~")]
LINE = st.one_of(st.builds("{} {} {}{}".format, lhs, st.just(op), PREFIX, rhs) for lhs, op, rhs in SIDES)
NOISE = st.lists(st.sampled_from([*"fq1~=+*,;`#\n -.(", "q2", "=~", "é", "\0", "NA"]), max_size=12).map("".join)
OPTIONS = [{}, {"engine": "native"}, GROUPS, GROUPS | {"equal": []}, {"weights": "weight"}, {"covariates": ["age"]}]


def fit_or_refuse(model, data, options):
    """A fit that can be reported, or one of the library's own errors. No other error, and no other warning."""
    with warnings.catch_warnings(), suppress(ct.ModelError, ct.DataError):
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", ct.ContirtWarning)
        found = fit(model, data, **options)
        assert np.isfinite(found.llf)
        assert np.isfinite(found.sem_params()["est"]).all()
        assert len(found.theta()) == len(data)
        assert str(found.summary())


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(st.sampled_from([ONE, TWO, THREE]), st.lists(LINE, max_size=4), st.booleans(), st.sampled_from(OPTIONS))
def test_any_statements_give_a_fit_or_a_named_error(base, lines, gaps, options):
    fit_or_refuse(base + "\n".join(lines), (GAPS if gaps else DATA)[:150], options)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(NOISE | st.text(max_size=20), NOISE)
def test_any_text_gives_a_fit_or_a_named_error(before, after):
    fit_or_refuse(f"{before}\nf =~ q1 + q2 + q3", DATA, {})
    fit_or_refuse(f"f =~ q1 + q2 + q3 {after}", DATA, {})
