"""Pooling a thin bank, and items that are thin within a group."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, in_steps, responses, several_factors
from made_up_banks import BANK, FULL, PERSONS, THETA, THIN, N, bank, passes, thinned
from scipy.special import expit
from strict import assert_allclose

import contirt as ct
from contirt.errors import DataError, ModelError

ITEMS = list(BANK.index)
HEAPS = thinned(responses(BANK.assign(alpha=2.6), N, theta=THETA).round())
PASSES = thinned(passes(BANK, THETA), 10)
TWO, TWO_FACTORS = several_factors(BANK, N, 2)


def crm(data=THIN, **options):
    return ct.crm(data.join(PERSONS), items=data.columns, bounds=BOUNDS, **options)


CASES = {
    "plain": crm,
    "censored": lambda: crm(HEAPS),
    "inflated": lambda: crm(HEAPS, boundary="inflated"),
    "rounded": lambda: crm(in_steps(THIN, 10), rounding=True),
    "binary": lambda: crm(PASSES, binary=ITEMS),
    "Rasch": lambda: ct.rasch(PASSES),
    "mixed": lambda: crm(THIN[ITEMS[:16]].join(PASSES[ITEMS[16:]]), binary=ITEMS[16:]),
    "groups": lambda: crm(group="g", weights="w", free={"q1": ["b"], "q2": ["alpha", "b"]}),
    "groups apart": lambda: crm(group="g", equal=[]),
    "covariates": lambda: crm(covariates=["x"], direct={"q1": ["x"]}),
    "anchors": lambda: crm(fixed=BANK.iloc[:4]),
    "an item against the rest": lambda: crm(THIN.assign(q2=100 - THIN["q2"])),
    "two factors": lambda: crm(thinned(TWO, 8), model=TWO_FACTORS),
}


@cache
def fitted(case):
    return CASES[case]()


def replaced(item, values):
    return THIN.assign(**{item: pd.Series(values, THIN.index).where(THIN[item].notna())})


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("case", CASES)
def test_derivatives_of_the_prior(case):
    solution = fitted(case).solution
    x = solution.x * (1 + 0.05 * np.sin(np.arange(len(solution.x)) + 1.0))
    assert len(solution.problem.priors) == 1 + (case in ("mixed", "two factors"))
    for prior in solution.problem.priors:
        ends = [(prior.evaluate(x + move), prior.evaluate(x - move)) for move in 1e-6 * np.eye(len(x))]
        gradient, hessian = (np.array([(up[k] - down[k]) / 2e-6 for up, down in ends]) for k in (0, 1))
        information = np.zeros_like(hessian)
        prior.add_information(information, x)
        assert_allclose(prior.evaluate(x)[1], gradient, rtol=1e-5, atol=1e-5)
        assert_allclose(information, -hessian, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("case", ["plain", "censored", "inflated", "rounded", "binary", "Rasch", "mixed", "anchors"])
def test_intervals_of_scores_cover(case):
    fit = fitted(case)
    scores, truth = fit.theta(), THETA * (1.5 if case == "Rasch" else 1)
    assert fit.pool and fit.converged
    assert 0.9 < (abs(scores["theta"] - truth) < 1.96 * scores["theta_se"]).mean() < 0.99


def test_pooling_brings_the_items_closer_to_the_truth():
    pooled, plain = fitted("plain"), crm(pool=False)
    errors = [rms(np.log(fit.item_params()["a"] / BANK["a"])) for fit in (pooled, plain)]
    assert errors[0] < 0.8 * errors[1]
    assert pooled.llf < plain.llf
    assert 24 < pooled.fit_measures()["npar"] < plain.fit_measures()["npar"] == 72


def test_real_differences_between_items_survive():
    items = bank(spread=0.6)
    fit = crm(thinned(responses(items, N, theta=THETA), 8), pool=True)
    found, true = np.log(fit.item_params()["a"]), np.log(items["a"])
    assert 0.8 < np.polyfit(true, found, 1)[0] < 1.1
    weights = [each.summary().tables["Pooling"].loc["a", "bank_weight"] for each in (fit, fitted("plain"))]
    assert weights[0] < weights[1] / 2


def test_one_thin_item_leaves_the_well_answered_ones_alone():
    data = responses(12, 2000)
    data.loc[20:, "q12"] = np.nan
    pooled, plain = (ct.crm(data, bounds=BOUNDS, pool=pool) for pool in ("auto", False))
    ours, theirs = pooled.item_params()[:11], plain.item_params()[:11]
    assert pooled.pool and not plain.pool
    for name in ("a", "b", "alpha"):
        assert (abs(ours[name] - theirs[name]) < 0.5 * theirs[f"{name}_se"]).all()


@pytest.mark.parametrize(("items", "count", "pools"), [(10, 49, True), (10, 50, False), (9, 20, False)])
def test_when_it_pools_by_default(items, count, pools):
    data = FULL.iloc[:, :items].copy()
    data.loc[count:, "q1"] = np.nan
    assert crm(data).pool == pools


def test_the_order_of_rows_and_columns_changes_nothing():
    fit = crm(group="g")
    other = ct.crm(THIN.join(PERSONS).sample(frac=1, random_state=1), items=ITEMS[::-1], bounds=BOUNDS, group="g")
    assert_allclose(other.item_params().loc[fit.item_params().index], fit.item_params(), atol=1e-6)


def test_an_item_keeps_its_direction():
    table, plain = fitted("an item against the rest").item_params(), fitted("plain").item_params()
    assert_allclose(table["alpha"], plain["alpha"] * np.where(plain.index == "q2", -1, 1), atol=1e-4)


def test_anchors_stay_fixed():
    assert_allclose(fitted("anchors").item_params().iloc[:4][BANK.columns], BANK.iloc[:4])


@pytest.mark.parametrize("count", [1, 2])
def test_an_item_with_hardly_a_response_is_like_its_bank(count):
    table = crm(THIN.assign(q24=FULL["q24"][:count])).item_params()
    assert table.loc["q24", "n"] == count
    assert table["a"][:-1].min() < table.loc["q24", "a"] < table["a"][:-1].max()
    assert table["b_se"].idxmax() == "q24"


def test_counts_and_shares():
    table, plain = fitted("plain").item_params(), crm(FULL).item_params()
    assert table["n"].tolist() == THIN.count().tolist()
    assert_allclose(table["share"].sum(), 1)
    assert_allclose(plain["share"], plain["a"] ** 2 / (plain["a"] ** 2).sum())


@pytest.mark.parametrize("case", ["plain", "censored", "groups"])
def test_a_saved_calibration_scores_as_the_fit_does(case, tmp_path):
    fit, data = fitted(case), (HEAPS if case == "censored" else THIN).join(PERSONS)
    fit.calibration.save(tmp_path / "bank.json")
    columns = ["theta", "theta_se"]
    assert_allclose(ct.load(tmp_path / "bank.json").theta(data)[columns], fit.theta()[columns], atol=1e-9)


def test_the_bootstrap_completes_and_agrees_with_the_standard_errors():
    fit = fitted("plain")
    result = ct.bootstrap(fit, replicates=40, random_state=0, n_jobs=1)
    assert result.failures.empty
    for name in ("a_se", "b_se", "alpha_se"):
        assert 0.8 < (result.table[name] / fit.item_params()[name]).median() < 1.25


@pytest.mark.parametrize("count", [1, 4])
def test_a_group_borrows_an_item_that_is_thin_in_it(count):
    data = FULL.iloc[:, :6].copy()
    data.loc[PERSONS.index[PERSONS["g"] == "B"][count:], "q6"] = np.nan
    fit = crm(data, group="g")
    table = fit.item_params()[["a", "b", "alpha"]]
    assert not fit.pool
    assert_allclose(table.loc["B", "q6"], table.loc["A", "q6"])
    assert abs(table.loc[("B", "q5"), "a"] - table.loc[("A", "q5"), "a"]) > 1e-3


def test_a_pooled_bank_scores_an_item_in_a_group_that_never_saw_it():
    fit = crm(THIN.assign(q1=THIN["q1"].where(PERSONS["g"] == "A")), group="g")
    scores = fit.theta(pd.DataFrame({"q1": [20.0, 80.0] * 2, "g": [*"AABB"]}))["theta"].to_numpy()
    assert scores[2] < -1 < 1 < scores[3]
    assert_allclose(scores[2:], scores[:2], atol=0.2)


@pytest.mark.filterwarnings("ignore::contirt.errors.ContirtWarning")
def test_a_bank_that_is_thin_within_many_groups_gives_honest_scores():
    theta = np.random.default_rng(0).normal(size=750)
    data = thinned(responses(BANK, 750, theta=theta)).assign(g=np.arange(750) % 30)
    scores = ct.crm(data, bounds=BOUNDS, group="g").theta()
    errors = scores["theta"] - np.polyval(np.polyfit(theta, scores["theta"], 1), theta)
    assert (abs(errors) < 1.96 * scores["theta_se"]).mean() > 0.92


@pytest.mark.filterwarnings("ignore::contirt.errors.ContirtWarning")
def test_an_item_of_pure_noise_is_not_passed_off_as_a_good_one():
    row = crm(replaced("q3", 100 * expit(np.random.default_rng(50).normal(0, 0.8, N)))).item_params().loc["q3"]
    assert row["n"] == 70
    assert abs(row["alpha"]) < 4 * row["alpha_se"]


@pytest.mark.filterwarnings("ignore::contirt.errors.ContirtWarning")
@pytest.mark.parametrize(
    ("item", "values"),
    [("q23", 0.0), ("q3", 50 + np.random.default_rng(1).normal(0, 0.5, N))],
    ids=["all on a bound", "nearly constant"],
)
def test_a_broken_item_is_named_or_does_little_harm(item, values):
    try:
        fit = crm(replaced(item, values))
    except (DataError, ModelError) as error:
        assert item in str(error)
    else:
        assert rms(fit.theta()["theta"] - THETA) < 1.2 * rms(fitted("plain").theta()["theta"] - THETA)


@pytest.mark.filterwarnings("ignore::contirt.errors.ContirtWarning")
def test_classes_are_selected_for_a_pooled_bank():
    result = ct.select_classes(fitted("plain"), classes=[1, 2], starts=2, replicates=3, random_state=0, n_jobs=1)
    assert result.table["bic"].idxmin() == 1


def test_pooled_fits_are_compared_without_a_test():
    table = ct.compare(crm(group="g"), crm(group="g", free={"q1": ["b"]}))
    assert table["pvalue"].isna().all()
    assert "pooled" in table["note"].iloc[1]
    assert_allclose(table["aic"], 2 * table["npar"] - 2 * table["llf"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: crm(pool="yes"), "pool='yes'"),
        (lambda: crm(FULL.iloc[:, :3], pool=True), "4 or more items"),
        (lambda: crm(THIN.assign(q24=np.nan)), "'q24' has 0 responses"),
        (lambda: crm(replaced("q3", 50.0)), "'q3' is constant"),
        (lambda: crm(engine="semopy"), "pooled"),
        (lambda: ct.invariance(fitted("groups")), "Use ct.dif"),
        (lambda: ct.align(fitted("groups apart")), "Use ct.dif"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((DataError, ModelError), match=message):
        call()
