"""The test of fit, and its indices, where responses do not show their logits."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, in_steps, item_table, responses, right_wrong, several_factors, with_gaps
from made_up_classes import two_classes
from scipy.special import expit, logit
from scipy.stats import chi2
from strict import assert_allclose

import contirt as ct
from contirt.data.treatment import treated
from contirt.diagnostics import moment_test
from contirt.diagnostics.underlying import underlying_moments

N = 500
ITEMS = item_table(6).assign(alpha=2.6)
NAMES = list(ITEMS.index)
_RNG = np.random.default_rng(11)
AGE, WEIGHT = _RNG.normal(size=N), _RNG.uniform(0.3, 3, N)
THETA = 0.6 * AGE + 0.8 * _RNG.normal(size=N)
TRUE = responses(ITEMS, N, theta=THETA)
WRONG = several_factors(ITEMS, N, 2)[0]
GROUP = np.arange(N) % 2
INDICES = ["cfi", "tli", "rmsea", "srmr"]


def passed(scores):
    return 1 * (scores > 50)


# How scores are recorded, the options, and the degrees of freedom, counted by hand.
CASES = {
    "censored": (lambda x: x.round(), {}, 9),
    "rounded": (lambda x: in_steps(x, 20), {}, 9),
    "gaps": (lambda x: with_gaps(in_steps(x, 20), 0.15), {}, 9),
    "binary": (passed, {"binary": True}, 9),
    "some binary": (lambda x: x.round().assign(q1=passed(x["q1"])), {"binary": "q1"}, 9),
    "groups": (lambda x: in_steps(x, 20).assign(g=GROUP), {"group": "g"}, 28),
    "configural": (lambda x: x.round().assign(g=GROUP), {"group": "g", "equal": []}, 18),
    "binary groups": (lambda x: passed(x).assign(g=GROUP), {"group": "g", "binary": True}, 28),
    "covariate": (lambda x: x.round().assign(age=AGE), {"covariates": "age"}, 14),
    "direct effect": (lambda x: x.round().assign(age=AGE), {"covariates": "age", "direct": {"q1": ["age"]}}, 13),
    "weights": (lambda x: x.round().assign(w=WEIGHT), {"weights": "w"}, 9),
    "clusters": (lambda x: x.round().assign(c=np.arange(N) // 5), {"cluster": "c"}, 9),
    "pair": (lambda x: x.round(), {"model": f"f =~ {' + '.join(NAMES)}\nq1 ~~ q2"}, 8),
}


def measures_of(data, **options):
    return ct.crm(data, bounds=BOUNDS, **options).fit_measures()


@pytest.mark.parametrize("case", CASES)
def test_a_true_model_stands_and_a_wrong_one_falls(case):
    record, options, df = CASES[case]
    true, wrong = (measures_of(record(data), **options) for data in (TRUE, WRONG))
    assert true["df"] == true["df_scaled"] == df
    assert_allclose(true["pvalue"], chi2.sf(true["chisq"], df))
    assert true["pvalue"] > 0.01 and wrong["pvalue"] < 1e-3
    assert wrong["cfi"] < 0.95 < true["cfi"]


def test_the_rasch_model_is_tested_for_its_equal_slopes():
    true = ct.rasch(right_wrong(6, 1500)).fit_measures()
    wrong = ct.rasch(passed(responses(ITEMS.assign(a=[0.3, 2.0] * 3), 1500))).fit_measures()
    assert (true["df"], true["baseline_df"]) == (14, 15)
    assert true["pvalue"] > 0.01 and wrong["pvalue"] < 1e-6


def test_the_gates_of_an_inflated_model_cost_no_degrees_of_freedom():
    passage = (THETA[:, None] + np.random.default_rng(0).logistic(size=(N, 6))) / 2.5
    found = []
    for data in (responses(ITEMS.assign(alpha=1.0), N, theta=THETA), several_factors(ITEMS.assign(alpha=1.0), N, 2)[0]):
        found.append(measures_of(data.mask(passage < -1, 0).mask(passage > 1, 100), boundary="inflated"))
    assert found[0]["df"] == 9 and found[0]["pvalue"] > 0.01 and found[1]["pvalue"] < 1e-3


@pytest.mark.parametrize("copies", [1, 3])
def test_the_statistic_has_the_mean_of_its_chi_square(copies):
    """Each person comes in a cluster of identical copies, which tell nothing more."""
    statistics = []
    for seed in range(15):
        data = in_steps(responses(ITEMS, 250, seed), 20).loc[np.arange(250).repeat(copies)].reset_index()
        statistics.append(measures_of(data, cluster="index")["chisq"])
    assert abs(np.mean(statistics) - 9) < 3 * np.sqrt(18 / 15)


@pytest.mark.parametrize("units", [25, 400])
def test_unequal_scores_are_brought_to_the_mean_and_variance_of_a_chi_square(units):
    scores = np.random.default_rng(0).normal(size=(1500, units, 40)) * np.linspace(0.2, 3, 40)
    found = [
        moment_test._as_chi_square(each.sum(0), (each - each.mean(0)) * np.sqrt(units / (units - 1)), 30)
        for each in scores
    ]
    assert_allclose([np.mean(found), np.var(found)], [30, 60], rtol=0.12)
    assert abs(np.mean(found) - 30) < 0.8


@pytest.mark.parametrize("case", ["censored", "rounded", "gaps", "binary"])
def test_a_misfit_is_as_large_as_in_the_uncensored_scores(case):
    record, options, _ = CASES[case]
    data = several_factors(ITEMS.assign(a=1.4), 4000, 2, correlation=0.6)[0]
    found, uncensored = measures_of(record(data), **options), measures_of(data, boundary="half_step", step=1e-6)
    assert uncensored["rmsea"] > 0.15
    assert_allclose(found[INDICES], uncensored[INDICES], rtol=0.15 if case == "binary" else 0.07)
    assert found["rmsea_ci_lower"] < found["rmsea_robust"] == found["rmsea"] < found["rmsea_ci_upper"]


def test_the_underlying_moments_hold_with_weights_and_responses_missing_at_random():
    rng = np.random.default_rng(0)
    mean, cov = np.array([1.0, -0.5, 2.0]), np.array([[4, 2.4, -1], [2.4, 3, 0], [-1, 0, 5]])
    logits = rng.multivariate_normal(mean, cov, 30_000)
    chance = np.where(logits[:, 2] > 2, 0.3, 1.0)
    data = in_steps(pd.DataFrame(100 * expit(logits)), 20).assign(w=1 / chance)[rng.random(30_000) < chance]
    data.loc[data[0] > 70, 1] = data[1].mask(rng.random(len(data)) < 0.6)
    found = underlying_moments(treated(ct.Responses.from_wide(data, bounds=BOUNDS, weights="w"), rounding=True))[0]
    assert_allclose(found.mean, mean, atol=0.05)
    assert_allclose(found.cov, cov, atol=0.2)


def test_persons_merged_into_fewer_units_give_about_the_same_statistic(monkeypatch):
    data = several_factors(ITEMS, 3000, 2, correlation=0.9)[0].round()
    apart = measures_of(data)["chisq"]
    monkeypatch.setattr(moment_test, "_VALUES", 0)
    merged = measures_of(data)["chisq"]
    assert merged != apart
    assert_allclose(merged, apart, rtol=0.15)


def test_misfit_does_not_pass_for_the_variance_of_large_clusters():
    """These clusters are arbitrary, so they should change the statistic only by chance."""
    data = several_factors(ITEMS, 3000, 2)[0].round()
    with pytest.warns(ct.ContirtWarning, match="rival maximum"):  # the one factor can follow either of the two
        clustered, plain = measures_of(data.assign(c=np.arange(3000) % 100), cluster="c"), measures_of(data)
    assert_allclose(clustered["chisq"], plain["chisq"], rtol=0.25)


def test_a_model_without_degrees_of_freedom_fits_perfectly():
    found = measures_of(TRUE[NAMES[:3]].round())
    assert found[["chisq", "df", "rmsea", "cfi"]].tolist() == [0, 0, 0, 1] and np.isnan(found["pvalue"])


APART = TRUE.round().assign(q1=TRUE["q1"].round().where(GROUP == 0), q2=TRUE["q2"].round().where(GROUP == 1))


@pytest.mark.parametrize(
    ("fit", "words"),
    [
        (lambda: ct.crm(APART, bounds=BOUNDS), "never answered together"),
        (lambda: ct.rasch(right_wrong(101, 150)), "more than 100 items"),
        (
            lambda: ct.crm(TRUE.round().assign(c=np.arange(N) % 3), bounds=BOUNDS, cluster="c"),
            "too few persons or clusters",
        ),
        (
            lambda: ct.mixture(in_steps(two_classes(300, shift=1.2)[0], 10), bounds=BOUNDS, starts=4, random_state=0),
            "A mixture has no chi2 test",
        ),
    ],
    ids=range(4),
)
def test_the_summary_says_why_there_is_no_test(fit, words):
    fit = fit()
    assert fit.fit_measures()[["chisq", "pvalue", *INDICES]].isna().all()
    assert words in " ".join(str(fit.summary()).split())


def test_invariance_is_judged_by_this_test():
    steps = np.where(GROUP, 20, 5)[:, None]
    logits = logit(TRUE / 100).assign(q2=lambda z: z["q2"] + 2 * GROUP)
    result = ct.invariance(ct.crm(in_steps(100 * expit(logits), steps).assign(g=GROUP), bounds=BOUNDS, group="g"))
    table, columns = result.table, ["chisq", "df", "cfi", "rmsea", "srmr"]
    assert_allclose(table[columns], [fit.fit_measures()[columns] for fit in result.fits.values()])
    assert table["df"].tolist() == [18, 23, 28, 34]
    assert table.loc["metric", "cfi_diff"] > -0.01 > table.loc["scalar", "cfi_diff"]
    assert table.loc["scalar", "rmsea_diff"] > 0.015
    assert any("underlying logits" in note for note in result.notes)
