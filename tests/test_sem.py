"""Structural models where lavaan is no guide: bounded data, scores, saving, resampling and output."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from made_up import BOUNDS, styled, with_gaps, with_habits
from made_up_paths import ITEMS, MEDIATION, TRUTH, TWO, by_name, mediation, moments, sliders
from matplotlib.figure import Figure
from scipy.special import expit, logit
from strict import assert_allclose

import contirt as ct

DATA = mediation(300)
SLIDERS = sliders(DATA)
ONE = "f =~ q1 + q2 + q3\n"


def coarse(data):
    """On a scale of five points, of which the highest has about a fifth of the responses."""
    return data.assign(**(sliders(data)[ITEMS] / 25).round() * 25)


def linear(model, data=DATA, **options):
    return ct.sem(data, model, bounds={}, **options)


@cache
def plain():
    return ct.sem(SLIDERS, MEDIATION, bounds=BOUNDS)


def assert_same_fit(found, expected):
    assert_allclose(found.llf, expected.llf, atol=1e-5)
    assert_allclose(found.sem_params()["est"], expected.sem_params()["est"], atol=1e-4)


def assert_recovers(result, truth, largest_error=0.1):
    est, se = (by_name(result.sem_params(), column)[list(truth)] for column in ("est", "se"))
    assert se.max() < largest_error
    assert (abs(est - pd.Series(truth)) / se).max() < 3


# Bounded variables


def test_sliders_are_the_linear_model_of_their_logits():
    assert_same_fit(plain(), linear(MEDIATION))
    assert_allclose(plain().sem_params()["se"], linear(MEDIATION).sem_params()["se"], atol=1e-6)


def test_recovery_from_rounded_responses_with_gaps():
    data = coarse(mediation(2000))
    data = data.assign(**with_gaps(data[[*ITEMS, "m"]], 0.1))
    assert_recovers(ct.sem(data, MEDIATION, bounds=BOUNDS, rounding=True), TRUTH)


def test_recovery_through_a_censored_mediator():
    data = mediation(2000)
    data["m"] = 100 * expit(data["m"].mask(data["m"] > logit(0.7), np.inf))
    assert (data["m"] == 100).mean() > 0.2
    data["m"] = data["m"].mask(data["m"] < 30, 0)
    assert_recovers(ct.sem(data, MEDIATION, bounds={"m": BOUNDS}, step={"m": 60}, rounding=False), TRUTH)


def test_growth_is_recovered_under_a_ceiling():
    rng = np.random.default_rng(0)
    level, slope = rng.normal([[2.0], [0.8]], [[1.0], [0.4]], (2, 1000))
    waves = pd.DataFrame({f"t{k}": 100 * expit(level + k * slope + 0.7 * rng.normal(size=1000)) for k in range(4)})
    model = "i =~ 1*t0 + 1*t1 + 1*t2 + 1*t3\ns =~ 0*t0 + 1*t1 + 2*t2 + 3*t3"
    result = ct.growth(waves.round(), model, bounds=BOUNDS, rounding=True)
    assert_recovers(result, {"i~1": 2.0, "s~1": 0.8, "i~~i": 1.0, "s~~s": 0.16, "i~~s": 0.0})


def test_weights_count_as_copies_of_rows():
    data, model = coarse(DATA), ONE + "m ~ f + z\ny ~ m + q1"
    weighted = ct.sem(data, model, bounds=BOUNDS, rounding=True, weights="weight")
    copies = data.loc[data.index.repeat(data["weight"])].reset_index()
    copied = ct.sem(copies, model, bounds=BOUNDS, rounding=True, cluster="index")
    assert_allclose(weighted.sem_params()["est"], copied.sem_params()["est"], atol=1e-5)


def test_a_binary_mediator_follows_the_normal_ogive():
    data = DATA.assign(m=1 * (DATA["m"] > 0))
    result = linear("m ~ x + z\ny ~ 0*m + x", data, binary=["m"])
    probit = sm.Probit(data["m"], sm.add_constant(data[["x", "z"]])).fit(disp=0)
    assert_allclose(by_name(result.sem_params())[["m~1", "m~x", "m~z"]], 1.702 * probit.params, atol=1e-5)


def test_the_link_of_a_binary_outcome_does_not_depend_on_the_order_of_columns():
    data = DATA.assign(m=1 * (DATA["m"] > 0), y=1 * (DATA["y"] > 0))
    first, second = (
        linear("y + m ~ x\ny ~~ 0*m", data[columns], binary=["y", "m"]) for columns in (list("xym"), list("xmy"))
    )
    assert_allclose(first.llf, second.llf, atol=1e-6)


def test_a_missing_code_cannot_enter_a_product():
    with pytest.raises(ct.DataError, match="'m' has the missing code -99"):
        linear("m ~ z\ny ~ m + x + m:x", DATA.assign(m=DATA["m"].mask(DATA["z"] > 1, -99)), missing_codes=[-99])


# Constraints


@pytest.mark.parametrize(
    ("constrained", "fixed"),
    [
        ("y ~ a*x + z\nexp(a) == 2", f"y ~ {np.log(2)}*x + z"),
        ("y ~ a*x + z\na > 1", "y ~ 1*x + z"),
        ("y ~ a*x + z\na < 5", "y ~ x + z"),
        ("y ~ a*x + b*z\n2*a == 2*b", "y ~ a*x + a*z"),
        ("y ~ lower(1)*x + z", "y ~ 1*x + z"),
        ("y ~ lower(0)*x + upper(5)*z", "y ~ 0*x + z"),
        ("y ~ x\ny ~~ v*y\nv == 0.5", "y ~ x\ny ~~ 0.5*y"),
        ("y ~ x\ny ~~ v*y\nv == 0.03", "y ~ x\ny ~~ 0.03*y"),
        ("f =~ a*q1 + q2 + q3\na == -1", "f =~ -1*q1 + q2 + q3"),
        ("f =~ a*q1 + q2 + q3\na < 0", "f =~ q1 + q2 + q3"),
    ],
)
def test_a_constraint_has_the_maximum_of_the_value_that_it_implies(constrained, fixed):
    assert_allclose(linear(constrained, std_lv=True).llf, linear(fixed, std_lv=True).llf, atol=1e-3)


def test_a_linear_constraint_is_a_regression_on_a_sum():
    result = linear("y ~ a*x + b*z\na == 2*b", se="standard")
    ols = sm.OLS(DATA["y"], sm.add_constant(2 * DATA["x"] + DATA["z"])).fit()
    assert_allclose(result.params[["a", "b"]], ols.params.iloc[1] * np.array([2, 1]), rtol=1e-6)
    assert_allclose(result.bse[["a", "b"]], ols.bse.iloc[1] * np.sqrt(298 / 300) * np.array([2, 1]), rtol=1e-3)
    row = ct.compare(result, linear("y ~ x + z", se="standard")).iloc[1]
    free = sm.OLS(DATA["y"], sm.add_constant(DATA[["x", "z"]])).fit()
    assert_allclose([row["df_diff"], row["chisq_diff"]], [1, 2 * (free.llf - ols.llf)], rtol=1e-5)


def two_classes(lines):
    """A third of the persons find q1 easier by two logits, and q2 harder."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(600, 1)) + 0.6 * rng.normal(size=(600, 6))
    logits[:200, :2] += [2, -2]
    data, model = sliders(pd.DataFrame(logits, columns=ITEMS)), f"f =~ {' + '.join(ITEMS)}\n{lines}"
    return ct.mixture(data, bounds=BOUNDS, model=model, classes=2, starts=8, random_state=0, n_jobs=1)


def test_classes_can_be_contrasted_by_their_labels():
    result = two_classes("q1 ~ c(a, b)*1\ngap := b - a")
    assert_allclose(result.params["gap"], result.params["b"] - result.params["a"])
    assert_recovers(result, {"gap:=b-a": 2.0}, largest_error=0.2)


def test_fixed_values_may_give_the_classes_in_either_order():
    assert_allclose(two_classes("q1 ~ c(2, 0)*1").llf, two_classes("q1 ~ c(0, 2)*1").llf, atol=1e-3)


# The write-up


def test_tables_follow_from_the_paths():
    result, given = plain(), DATA[["x", "z"]]
    table = result.sem_params(standardized=True)
    est, std = by_name(table), by_name(table, "std_all")
    means, cov = moments(table, given)
    cov += means.cov(ddof=0)
    sd, seen = pd.Series(np.sqrt(np.diag(cov)), cov.index), [*ITEMS, "m"]
    assert_allclose(result.implied().loc[seen, seen], cov.loc[seen, seen], rtol=1e-9)
    assert_allclose(result.implied().loc[seen, "mean"], means[seen].mean(), rtol=1e-9)
    assert_allclose(result.r2()[cov.index], [1 - est[f"{name}~~{name}"] / sd[name] ** 2 for name in cov.index])
    assert_allclose(std["m~z"], est["m~z"] * given["z"].std(ddof=0) / sd["m"])
    assert_allclose(std["ab:=a*b"], est["ab:=a*b"] * sd["f"] / sd["g"])
    assert_allclose(by_name(table, "std_lv")["g~m"], est["g~m"] / sd["g"])
    slopes = est[["f=~q1", "f=~q2", "f=~q3"]].to_numpy() * sd["f"]
    assert_allclose(result.loadings()["f"], [*slopes / sd[ITEMS[:3]], 0, 0, 0])
    own = cov.loc[ITEMS[:3], ITEMS[:3]].to_numpy()
    expected = [slopes.sum() ** 2 / own.sum(), slopes @ slopes / own.trace()]
    assert_allclose(result.reliability().loc["f", ["omega", "ave"]], expected)
    residuals = DATA[seen].corr() - cov.loc[seen, seen] / np.outer(sd[seen], sd[seen])
    assert_allclose(result.residual_correlations().loc[seen, seen], residuals, atol=1e-8)


def test_a_defined_parameter_has_the_delta_method_error():
    result = plain()
    slopes = result.params[["b", "a"]].to_numpy()
    se = np.sqrt(slopes @ result.cov_params().loc[["a", "b"], ["a", "b"]] @ slopes)
    assert_allclose(by_name(result.sem_params(), "se")["ab:=a*b"], se)
    assert_allclose(result.t_test("ab = 0").tvalue.item(), slopes.prod() / se)


def test_standardised_estimates_do_not_depend_on_how_the_scale_is_set():
    others = [ct.sem(SLIDERS, MEDIATION, bounds=BOUNDS, std_lv=True), ct.crm(SLIDERS, model=MEDIATION, bounds=BOUNDS)]
    for other in others:
        assert_allclose(other.llf, plain().llf, atol=1e-6)
        found, expected = (by_name(each.sem_params(standardized=True), "std_all") for each in (other, plain()))
        assert_allclose(found[list(TRUTH)], expected[list(TRUTH)], atol=1e-5)


def test_item_parameters_are_those_of_the_indicators():
    est, table = by_name(plain().sem_params()), plain().item_params()
    assert list(table.index) == ITEMS
    assert_allclose(table["alpha"] / table["a"], np.sqrt([est[f"{item}~~{item}"] for item in ITEMS]))


# Scores


@pytest.mark.parametrize(
    "model", [MEDIATION, ONE + "y ~ f + q1 + x", TWO + "f ~ g + x\ng ~ f + z", ONE + "f ~~ m\nq2 ~ z"]
)
def test_scores_are_the_normal_posterior(model):
    result = linear(model)
    means, cov = moments(result.sem_params(), DATA[["x", "z"]])
    seen = [name for name in cov if name in DATA]
    slopes = np.linalg.solve(cov.loc[seen, seen], cov.loc[seen, "f"])
    scores = result.theta(covariates=True)
    assert_allclose(scores["f"], means["f"] + (DATA[seen] - means[seen]) @ slopes, atol=1e-6)
    assert_allclose(scores["f_se"], np.sqrt(cov.loc["f", "f"] - cov.loc["f", seen] @ slopes), atol=1e-6)


def test_a_single_indicator_is_its_own_score():
    result = ct.sem(SLIDERS, ONE + "g =~ q4", bounds=BOUNDS)
    assert_allclose(result.theta()["g"], DATA["q4"] - DATA["q4"].mean(), atol=1e-4)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (MEDIATION, {"group": "school", "group_equal": ["loadings", "intercepts"], "cluster": "room"}),
        (ONE + "g =~ q4\ng ~ f + x:z", {"rounding": True}),
        (ONE + "y ~ f + q1", {"binary": ["y"], "reverse": ["q2"]}),
    ],
)
def test_a_saved_calibration_gives_the_same_scores(model, options, tmp_path):
    old, new = (coarse(each).assign(y=1 * (each["y"] > 0)) for each in (DATA, mediation(20)))
    new = new.assign(**with_gaps(new[[*ITEMS, "m"]], 0.2))
    result = ct.sem(old, model, bounds=BOUNDS, **options)
    result.calibration.save(tmp_path / "saved.json")
    loaded = ct.load(tmp_path / "saved.json")
    pd.testing.assert_frame_equal(loaded.theta(old), result.theta())
    for covariates in (False, True):
        assert_allclose(*(each.theta(new, covariates=covariates)[["f", "f_se"]] for each in (loaded, result)))
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).sem_params(), result.sem_params())


@pytest.mark.parametrize("method", ["theta", "item_params", "loadings", "reliability"])
def test_a_model_without_factors_has_no_scores(method):
    with pytest.raises(ct.ModelError, match="factor"):
        getattr(linear("y ~ m\nm ~ x"), method)()


# Resampling


def test_the_bootstrap_covers_paths_and_definitions():
    resampled = ct.bootstrap(plain(), replicates=100, random_state=0, n_jobs=1)
    draws = resampled.draws
    assert resampled.failed == 0
    assert_allclose(draws["ab"], draws["a"] * draws["b"])
    found, expected = (by_name(each, "se")[list(TRUTH)] for each in (resampled.sem_params, plain().sem_params()))
    assert_allclose(found, expected, rtol=0.25)  # an SD of 100 draws has a standard error of 7%
    lower, upper = (by_name(resampled.sem_params, end)["ab:=a*b"] for end in ("lower", "upper"))
    assert 0.01 <= (draws["ab"] < lower).mean() <= 0.03
    assert 0.01 <= (draws["ab"] > upper).mean() <= 0.03


def test_every_replicate_meets_the_constraints():
    result = linear("y ~ a*x + b*z + c*m\na == 2*b\nc > 0.3")
    draws = ct.bootstrap(result, replicates=8, random_state=0, n_jobs=1).draws
    assert len(draws) == 8
    assert_allclose(draws["a"], 2 * draws["b"], atol=1e-6)
    assert draws["c"].min() > 0.3 - 1e-6


# Output


def test_the_exported_text_is_the_same_model():
    result = linear(MEDIATION + "y ~ c(d, e)*g\nd == 2*e", group="school")
    again = linear(result.syntax(), group="school")
    assert_allclose([again.llf, again.params["ab"]], [result.llf, result.params["ab"]], atol=1e-5)
    assert again.fit_measures()["df"] == result.fit_measures()["df"]


def test_names_and_labels_stay_text(tmp_path):
    item, mediator, factor, label = "<script>1</script>", "m'); stop('$\\frac$", "<img src=x>$\\f$", '<u>"$\\l$'
    model = f"`{factor}` =~ `{item}` + q2 + q3\n`{mediator}` ~ `{label}`*`{factor}`\n`<s>` := 2*`{label}` # <kbd>"
    result = linear(model, DATA.rename(columns={"q1": item, "m": mediator}))
    result.report(tmp_path / "report.html")
    for page in ((tmp_path / "report.html").read_text(encoding="utf-8"), result.summary()._repr_html_()):
        assert "&lt;script&gt;1" in page
        assert not [tag for tag in (item, "<img src=x", "<u>", "<s>", "<kbd>") if tag in page]
    ax = Figure().subplots()
    result.plot.path(ax)
    ax.figure.savefig(tmp_path / "path.png")  # fails if a name is taken for mathematics
    text = result.syntax()
    assert "'" not in text
    assert not set('<"$\\') & set("".join(line for line in text.splitlines() if not line.startswith("#")))


@pytest.mark.parametrize(
    "option", [{"style": True}, {"heaps": [50], "rounding": [5, 10]}, {"pool": True}], ids="+".join
)
def test_an_option_of_crm_gives_the_same_model_in_sem(option):
    data = with_habits(styled(5, 300)[0]) if "heaps" in option else styled(5, 300)[0]
    found, expected = (
        fit(data, model="f =~ q1 + q2 + q3 + q4 + q5", bounds=BOUNDS, **option) for fit in (ct.sem, ct.crm)
    )
    assert found.llf == pytest.approx(expected.llf, abs=0.02)
    assert_allclose(found.loadings(), expected.loadings(), atol=2e-3)
