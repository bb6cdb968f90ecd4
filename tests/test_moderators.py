"""Moderated models: against the group model that one categorical moderator is, and against the truth."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, in_steps, item_table, responses, right_wrong, several_factors, with_gaps
from scipy.special import expit
from strict import assert_allclose

import contirt as ct

N = 600
RNG = np.random.default_rng(0)
PERSONS = pd.DataFrame(
    {"g": np.resize(["A", "B", "C"], N), "w": RNG.uniform(0.5, 2, N), "x": RNG.normal(size=N), "c": np.arange(N) // 6}
)
THETA = RNG.normal(size=N) * np.resize([1, 1.3, 0.8], N) + np.resize([0, 0.5, -0.3], N) + 0.3 * PERSONS["x"].to_numpy()
PLAIN = responses(6, N, theta=THETA)
TWO, TWO_FACTORS = several_factors(item_table(6), N, 2)
ONE_FACTOR = "f =~ q1 + q2 + q3 + q4 + q5 + q6"

CASES = {
    "plain": (PLAIN, {}),
    "gaps and clusters": (with_gaps(PLAIN, 0.2), {"cluster": "c", "free": {"q1": ["alpha"], "q2": ["b"]}}),
    "configural": (PLAIN, {"equal": []}),
    "metric": (PLAIN, {"equal": ["alpha"]}),
    "equal variances": (PLAIN, {"equal": ["alpha", "b", "a", "lv_variances"]}),
    "equal means": (PLAIN, {"equal": ["alpha", "b", "means"]}),
    "censored": (heaped(6, N), {"free": {"q3": ["b"]}}),
    "inflated": (heaped(6, N), {"boundary": "inflated"}),
    "rounded": (in_steps(PLAIN, 20), {"rounding": True}),
    "binary": (right_wrong(6, N, theta=THETA), {"binary": True, "bounds": None}),
    "two factors": (TWO, {"model": TWO_FACTORS}),
    "two rounded factors": (in_steps(TWO, 10), {"model": TWO_FACTORS, "rounding": True}),
    "correlated residuals": (PLAIN, {"model": ONE_FACTOR + "\nq1 ~~ q2"}),
    "covariates": (PLAIN, {"covariates": "x", "direct": {"q1": ["x"]}}),
    "an item that a level never saw": (PLAIN.assign(q6=PLAIN["q6"].where(PERSONS["g"] != "B")), {}),
}


def fitted(data, **options):
    return ct.crm(data.join(PERSONS), items=data.columns, **{"bounds": BOUNDS} | options)


@pytest.mark.parametrize("case", CASES)
def test_one_categorical_moderator_is_the_group_model(case):
    data, options = CASES[case]
    grouped, moderated = fitted(data, group="g", **options), fitted(data, moderators="g", **options)
    assert moderated.converged
    assert_allclose([moderated.llf, moderated.bic], [grouped.llf, grouped.bic], rtol=0, atol=1e-4)
    is_alike = case != "covariates"  # each group has the covariates' spread of its own
    if is_alike:
        names = [name for name in moderated.item_params() if name not in ("factor", "n", "share")]
        assert_allclose(moderated.item_params()[names], grouped.item_params().loc["A"][names], rtol=6e-3, atol=1e-4)
        assert_allclose(moderated.theta().iloc[:, :2], grouped.theta().iloc[:, :2], atol=1e-4)
        assert_allclose(
            moderated.theta(method="ml").iloc[:, :2], grouped.theta(method="ml").iloc[:, :2], atol=2e-3, equal_nan=True
        )
    assert_allclose(moderated.person_fit()["pvalue"], grouped.person_fit()["pvalue"], atol=1e-3)
    for kind in ("standardized", "raw"):
        assert_allclose(moderated.residuals(kind), grouped.residuals(kind), atol=2e-3, equal_nan=True)
    ours, theirs = (fit.outliers(2.5).sort_index(kind="stable") for fit in (moderated, grouped))
    assert_allclose(ours[["expected", "residual"]], theirs[["expected", "residual"]], atol=2e-3)
    assert_allclose(moderated.local_dependence()["r"], grouped.local_dependence()["r"], atol=1e-3)
    assert moderated.item_fit()["pvalue"].notna().all() and "Moderation" in str(moderated.summary())
    assert 3 * len(moderated.modindices()) >= len(grouped.modindices())
    assert moderated.theta().columns[0] == grouped.theta().columns[0]


def along_age(n, seed=0):
    """θ's mean and spread, q2's intercept, q3's slope and q4's noise all move with age."""
    rng, items = np.random.default_rng(seed), item_table(6)
    age = rng.uniform(20, 80, n)
    x = (age - 50)[:, None]
    theta = 0.02 * x + np.exp(0.005 * x) * rng.normal(size=(n, 1))
    which = np.eye(6)
    noise = rng.normal(size=(n, 6)) * (items["alpha"] / items["a"]).to_numpy() * np.exp(0.01 * x * which[3])
    logits = (items["alpha"].to_numpy() + 0.008 * x * which[2]) * theta + 0.01 * x * which[1] + noise
    return pd.DataFrame(100 * expit(logits), columns=items.index).assign(age=age)


AGED = along_age(4000)
FREE = {"q2": ["b"], "q3": ["alpha"]}


@pytest.fixture(scope="module")
def aged():
    return ct.crm(AGED, bounds=BOUNDS, moderators="age", free=FREE)


def test_slopes_are_recovered_per_unit(aged):
    table = aged.moderation().xs("age", level="term")
    truth = {("theta", "mean"): 0.02, ("theta", "log_var"): 0.01, ("q2", "intercept"): 0.01, ("q3", "alpha"): 0.008}
    truth = pd.Series(truth | {("q4", "log_psi"): 0.02}).reindex(table.index, fill_value=0.0)
    assert len(table) == 11 and ((table["est"] - truth).abs() < 3 * table["se"]).all()
    assert aged.t_test("mean[theta]~age = 0").tvalue.item() == pytest.approx(table.loc[("theta", "mean"), "z"])


def test_a_moderators_unit_and_origin_change_nothing(aged):
    other = ct.crm(AGED.eval("age = 1e6 - 12 * age"), bounds=BOUNDS, moderators="age", free=FREE)
    assert_allclose(other.item_params(), aged.item_params(), rtol=1e-6)
    assert_allclose(other.moderation()["est"] * -12, aged.moderation()["est"], rtol=1e-5)
    assert_allclose(other.theta(), aged.theta(), atol=1e-6)


def test_a_saved_calibration_scores_by_the_moderators(aged, tmp_path):
    aged.calibration.save(tmp_path / "c.json")
    loaded = ct.load(tmp_path / "c.json")
    assert_allclose(loaded.theta(AGED[:5]), aged.theta()[:5])
    one = AGED.iloc[[7]]
    assert_allclose(loaded.at({"age": one["age"].item()}).theta(one.drop(columns="age")), aged.theta().iloc[[7]])
    assert loaded.theta(AGED[:2].assign(age=[np.nan, 30]))["theta"].isna().tolist() == [True, False]
    with pytest.raises(ct.DataError, match="lacks 'age'"):
        loaded.theta(AGED.drop(columns="age"))
    with pytest.raises(ct.DataError, match="Row 0 has moderators so far"):
        loaded.theta(AGED[:1].assign(age=1e9))


def test_draws_at_a_value_have_its_parameters(aged):
    old = aged.calibration.at({"age": 80})
    refit = ct.crm(old.simulate(20_000, random_state=0), bounds=BOUNDS, fixed=old.item_params().iloc[:1])
    assert_allclose(refit.item_params()["a"], old.item_params()["a"], rtol=0.03)
    assert refit.latent_params()["mean"].item() == pytest.approx(0.6, abs=0.08)


def test_long_data_gives_the_wide_fit():
    wide = with_gaps(AGED.iloc[:500, :6], 0.3).join(AGED["age"]).rename_axis("id")
    long = wide.reset_index().melt(["id", "age"]).dropna()
    options = {"bounds": BOUNDS, "moderators": "age"}
    read = ct.Responses.from_long(long, person="id", item="variable", response="value", **options)
    assert ct.crm(read).llf == pytest.approx(ct.crm(wide, **options).llf, abs=1e-6)


def test_rows_without_a_moderator_are_left_out():
    fit = ct.crm(AGED[:300].assign(age=AGED["age"].where(AGED.index >= 20)), bounds=BOUNDS, moderators="age")
    assert fit.nobs == 280 and "20 rows with a missing covariate or moderator" in str(fit.summary())


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        (3.0, {"moderators": ["age", "extra"]}, "Moderator 'extra' is constant"),
        (AGED["age"] * 12 + 1, {"moderators": ["age", "extra"]}, "Moderator 'extra' is constant, or follows"),
        (AGED["age"], {"moderators": "age", "covariates": "extra"}, "Moderator 'age' is constant, or follows"),
        (np.where(AGED.index < 4, "rare", "usual"), {"moderators": ["age", "extra"]}, "'rare' for 4 persons"),
        (AGED["age"].where(AGED.index > 0, np.inf), {"moderators": ["age", "extra"]}, "inf in row 0"),
    ],
)
def test_a_useless_moderator_is_named(extra, options, message):
    with pytest.raises(ct.DataError, match=message):
        ct.crm(AGED.assign(extra=extra), bounds=BOUNDS, **options)


def test_a_vanishing_variance_at_one_level_is_a_heywood_case():
    data = PLAIN.assign(
        q1=PLAIN["q1"].where(PERSONS["g"] != "B", 100 * expit(np.log(PLAIN / (100 - PLAIN)).mean(axis=1)))
    )
    with pytest.warns(ct.HeywoodWarning, match="For some values of the moderators, the residual variance of 'q1'"):
        fit = fitted(data, moderators="g")
    assert fit.converged and fit.theta()["theta_se"].min() > 0.05


def test_plots_along_a_moderator(aged):
    ax = aged.plot.theta(moderator="age")
    assert_allclose(np.polyfit(*ax.lines[0].get_data(), 1)[0], aged.moderation()["est"].iloc[0])
    assert len(aged.calibration.plot.expected_score(items="q3", moderator="age").lines) == 3
    ticks = fitted(PLAIN, moderators="g").plot.theta(moderator="g").get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["A", "B", "C"]
    with pytest.raises(ct.ModelError, match="one item"):
        aged.plot.expected_score(moderator="age")


def test_a_thin_bank_is_pooled_along_a_moderator():
    data = with_gaps(responses(40, N, theta=THETA), 0.93)
    fit = fitted(data, moderators="x")
    assert fit.pool and fit.converged
    est, se = fit.moderation().loc[("theta", "mean", "x"), ["est", "se"]]
    line = np.polyfit(PERSONS["x"], THETA, 1)
    assert abs(est - line[0] / (THETA - np.polyval(line, PERSONS["x"])).std()) < 2 * se
    assert fit.moderation().xs("log_psi", level="parameter")["est"].std() < 0.25


@pytest.mark.parametrize(
    ("name", "model", "row"),
    [
        ("lv_covariances", TWO_FACTORS, ("f1", "~~", "f2")),
        ("lv_variances", TWO_FACTORS, ("f2", "~~", "f2")),
        ("means", TWO_FACTORS, ("f2", "~1", "")),
        ("regressions", TWO_FACTORS + "\nf2 ~ f1", ("f2", "~", "f1")),
        ("residual_covariances", TWO_FACTORS + "\nq1 ~~ q4", ("q1", "~~", "q4")),
    ],
)
def test_groups_share_structural_parameters_as_in_lavaans_rules(name, model, row):
    loose, tied = (fitted(TWO, group="g", model=model, equal=["alpha", "b", *more]) for more in ([], [name]))
    assert tied.sem_params().set_index(["lhs", "op", "rhs"]).sort_index().loc[row, "est"].nunique() == 1
    names = ["loadings", "intercepts", name]
    marked = ct.sem(TWO.join(PERSONS), model, bounds=BOUNDS, group="g", group_equal=names)
    assert_allclose([tied.llf, tied.bic], [marked.llf, marked.bic], rtol=0, atol=1e-4)
    assert ct.compare(loose, tied)["pvalue"].notna().any()


@pytest.mark.parametrize("options", [{}, {"cluster": "c"}])
def test_fits_compare_as_those_of_groups_do(options):
    tables = [
        ct.compare(*(fitted(PLAIN, equal=equal, **role, **options) for equal in ([], ["alpha"], ["alpha", "b"])))
        for role in ({"group": "g"}, {"moderators": "g"})
    ]
    columns = ["chisq_diff", "df_diff", "pvalue"]
    assert_allclose(tables[1][columns][1:], tables[0][columns][1:], rtol=0.05)


def test_only_nested_moderated_fits_are_tested():
    plain, along_x = fitted(PLAIN), fitted(PLAIN, moderators="x")
    both, along_g = fitted(PLAIN, moderators=["g", "x"]), fitted(PLAIN, moderators="g")
    assert ct.compare(plain, along_x, both).dropna()["df_diff"].tolist() == [8, 16]
    assert "moderator that the larger lacks" in ct.compare(along_x, along_g)["note"].iloc[1]
    assert "lacks a slope" in ct.compare(along_x, fitted(PLAIN, moderators="x", equal=[]))["note"].iloc[1]


def test_the_bootstrap_and_the_score_tests_know_the_slopes():
    fit = fitted(PLAIN, moderators="x", model="f =~ l*q1 + l*q2 + q3 + q4 + q5 + q6")
    draws = ct.bootstrap(fit, replicates=40, random_state=0).draws
    assert draws["mean[f]~x"].std() == pytest.approx(fit.bse["mean[f]~x"], rel=0.35)
    gain = ct.compare(fit, fitted(PLAIN, moderators="x", model=ONE_FACTOR))["chisq_diff"].iloc[1]
    assert fit.score_test()["statistic"].item() == pytest.approx(gain, rel=0.3)


def test_lavaans_rules_say_what_a_structural_model_moderates():
    options = {"bounds": BOUNDS, "group_equal": ["loadings", "intercepts"]}
    grouped, moderated = (
        ct.sem(TWO.join(PERSONS), TWO_FACTORS + "\nf2 ~ f1 + x", **options, **{role: "g"})
        for role in ("group", "moderators")
    )
    assert_allclose([moderated.llf, moderated.bic], [grouped.llf, grouped.bic], rtol=0, atol=1e-4)
    slopes = grouped.sem_params().query("lhs == 'f2' and rhs == 'f1'")["est"].to_numpy()
    assert_allclose(moderated.moderation().xs("slope_f1", level="parameter")["est"], slopes[1:] - slopes[0], atol=1e-4)
    assert len(moderated.modindices()) and "Moderation" in str(moderated.summary())


def _drifting(n=900):
    rng = np.random.default_rng(4)
    age, sex = rng.uniform(-1.7, 1.7, n), np.arange(n) % 2
    theta = 0.4 * age + 0.3 * sex + rng.normal(size=n)
    data = responses(7, n, theta=theta).assign(age=age, sex=sex)
    return data.assign(q3=responses(7, n, theta=theta + 0.4 * age)["q3"])


@pytest.mark.parametrize("options", [{}, {"group": "sex"}, {"pool": True}, {"group": "sex", "pool": True}])
def test_dif_along_a_moderator_is_told_from_its_trend(options):
    data = _drifting()
    found = ct.dif(ct.crm(data, items=list(data.columns[:7]), bounds=BOUNDS, moderators="age", **options))
    assert list(found.table.query("flagged").index) == ["q3"] and found.effects.loc[("age", "q3"), "effect"] > 3


def test_moderators_and_groups_are_permuted_together():
    fit = ct.crm(_drifting(400), bounds=BOUNDS, moderators="age", group="sex")
    ladder = ct.invariance(fit, permutations=9, random_state=0)
    assert ladder.table.loc["scalar", "pvalue_permuted"] == 0.1 and "labels and the moderators" in " ".join(
        ladder.notes
    )


def test_a_stray_value_of_a_moderator_is_named():
    data = _drifting()
    data.loc[[5, 9], "age"] = 999
    with pytest.raises(ct.DataError, match=r"'age' has 999.* row 5"):
        ct.crm(data, bounds=BOUNDS, moderators=["age", "sex"])
