"""Permutation tests in ct.invariance and ct.dif."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, in_steps, item_table, responses, right_wrong, several_factors, with_gaps
from made_up_banks import BANK, thinned
from strict import assert_allclose

import contirt as ct
from contirt.inference.sandwich import score_products
from contirt.workflows.invariance import _nested
from contirt.workflows.linear_curvature import LinearCurvature
from contirt.workflows.permutation import Permuted
from contirt.workflows.permutation_linear import LinearTests
from contirt.workflows.shuffling import Shuffle, on_one_grid

N = 200
ROWS = np.arange(N)
ITEMS = item_table(5)
CLEAN = responses(ITEMS, N, 1).assign(g=ROWS % 2)
SHIFTED = CLEAN.assign(q1=CLEAN["q1"].where(ROWS % 2 == 0, responses(ITEMS.assign(b=ITEMS["b"] + 1.2), N, 1)["q1"]))


def crm(data=CLEAN, **options):
    return ct.crm(data, bounds=BOUNDS, **({"group": "g"} | options))


def persons_of(**columns):
    roles = {name: name for name in columns if name in ("group", "cluster", "weights")}
    roles["covariates"] = [name for name in columns if name not in roles]
    return ct.Responses.from_wide(CLEAN[ITEMS.index].assign(**columns), bounds=BOUNDS, **roles).persons


def test_the_ladder_gains_a_column_that_agrees_with_the_asymptotic_one():
    fit = crm(responses(6, 1200, 3).assign(g=np.arange(1200) % 2))
    found = ct.invariance(fit, permutations=499, random_state=0)
    assert found.table.drop(columns="pvalue_permuted").equals(ct.invariance(fit).table)
    assert_allclose(found.table["pvalue_permuted"], found.table["pvalue"], atol=0.07, equal_nan=True)
    assert "pvalue_permuted" in repr(found) and "499 permutations of the group labels among persons" in found.notes[-1]


@pytest.mark.parametrize(("data", "count"), [(CLEAN, 300), (with_gaps(CLEAN, 0.1).assign(g=ROWS % 2), 7)])
def test_the_seed_alone_decides(data, count):
    run = partial(ct.invariance, crm(data), permutations=count)
    first = run(random_state=1, n_jobs=1).table
    assert first.equals(run(random_state=1, n_jobs=2).table) and not first.equals(run(random_state=2).table)


def test_the_permutations_decide_the_flags():
    table = ct.dif(crm(SHIFTED), permutations=19, random_state=0).table
    assert table["flagged"].tolist() == [True] + [False] * 4 and table.loc["q1", "p_adjusted_permuted"] == 0.05
    assert (table["p_adjusted_permuted"] >= table["pvalue_permuted"]).all()
    table = ct.dif(crm(SHIFTED), ["q4", "q5"], adjust="none", permutations=19, random_state=0).table
    assert table["p_adjusted_permuted"].equals(table["pvalue_permuted"])
    assert table["pvalue_permuted"].isna().tolist() == [False] * 3 + [True] * 2


def test_the_step_down():
    draws = np.array([[0.5, 0.005, 0.9, 0.0], [0.1, 0.5, 0.25, 0.0], [0.9, 0.9, 0.1, 0.0], [np.nan, 0.9, 0.9, 0.0]])
    found = Permuted(np.array([0.2, 0.01, 0.3, np.nan]), draws * [1, 1, 1, np.nan], ())
    assert_allclose(found.pvalues(), [2 / 4, 2 / 5, 3 / 5, np.nan], equal_nan=True)
    assert_allclose(found.stepped_down(), [3 / 5, 2 / 5, 3 / 5, np.nan], equal_nan=True)
    # A test that fails on the data has no say in the others' adjustment.
    assert_allclose(replace(found, draws=draws).stepped_down(), found.stepped_down(), equal_nan=True)


def rasch_fit():
    theta = np.random.default_rng(1).normal(size=2 * N)
    data = right_wrong(5, 2 * N, theta=theta).assign(g=np.arange(2 * N) % 2)
    return ct.rasch(data.assign(r1=right_wrong(5, 2 * N, theta=theta - 2.5 * data["g"])["r1"]), group="g")


def two_factor_fit():
    other, _ = several_factors(item_table(3), N, 1)
    return crm(SHIFTED.join(other.add_prefix("s")), model="f =~ q1 + q2 + q3 + q4 + q5\nh =~ sq1 + sq2 + sq3")


def coarse(steps):
    return in_steps(SHIFTED[ITEMS.index], np.take(steps, ROWS % 2)[:, None]).assign(g=ROWS % 2)


FITS = {
    "gaps": lambda: crm(with_gaps(SHIFTED, 0.15).assign(g=ROWS % 2)),
    "weights": lambda: crm(SHIFTED.assign(w=ROWS % 5), weights="w"),
    "clusters": lambda: crm(SHIFTED.assign(c=ROWS % 40), cluster="c"),
    "censored": lambda: crm(coarse([10, 10]), boundary="censored", rounding=False),
    "inflated": lambda: crm(coarse([5, 5]), boundary="inflated", rounding=False),
    "steps": lambda: crm(coarse([1, 10]), rounding=True),
    "factors": two_factor_fit,
    "rasch": rasch_fit,
    "covariate": lambda: crm(SHIFTED, group=None, covariates="g"),
    "covariate-gaps": lambda: crm(with_gaps(SHIFTED, 0.15).assign(g=ROWS % 2), group=None, covariates="g"),
}


@pytest.mark.filterwarnings("ignore::contirt.HeywoodWarning")
@pytest.mark.parametrize("name", FITS)
def test_every_kind_of_fit(name):
    fit = FITS[name]()
    found = ct.dif(fit, level=0.25, permutations=3, random_state=0)
    assert found.table["pvalue_permuted"].iloc[0] == 0.25 and found.table["pvalue_permuted"].max() > 0.25
    assert ("coarsest" in " ".join(found.notes)) == (name == "steps")
    if not name.startswith("covariate"):
        assert ct.invariance(fit, permutations=3, random_state=0).table.loc["scalar", "pvalue_permuted"] == 0.25


def test_a_pooled_bank():
    fit = crm(thinned(responses(BANK, 400)).assign(g=np.arange(400) % 2))
    table = ct.dif(fit, level=0.25, permutations=3, random_state=0).table
    assert fit.pool and table["pvalue_permuted"].notna().equals(table["pvalue"].notna())


def test_failures_are_counted():
    data = CLEAN.assign(q5=CLEAN["q5"].where(ROWS < 12))  # a group needs 5 of these 12
    found = ct.invariance(crm(data), permutations=12, random_state=0)
    failed = int(found.notes[-1].split()[0])
    counts = found.table["pvalue_permuted"].dropna() * (13 - failed)
    assert failed > 0 and "too few distinct responses" in found.notes[-1]
    assert_allclose(counts, counts.round())


def test_the_joint_climb_tests_what_separate_fits_do():
    data = responses(5, 4000, 2).assign(g=np.arange(4000) % 2, w=1 + np.arange(4000) % 3, x=np.arange(4000) % 7)
    fit = crm(data, weights="w", covariates="x")
    persons = Shuffle.of(fit.solution.responses.persons, ("group",), None).drawn(5)
    nested = _nested([each.solution for each in ct.invariance(fit).fits.values()])
    found = LinearTests.of(fit.solution, nested).pvalues([persons])[0]
    wanted = ct.invariance(crm(data.assign(g=persons.group), weights="w", covariates="x")).table["pvalue"]
    assert_allclose(found, wanted[1:], atol=0.01)  # the factors differ as expected and observed information do


def test_the_closed_form_scores_are_the_engines():
    model = "f =~ q1 + q2 + q3 + q4\nh =~ q4 + q5 + q6 + q7 + q8\nh ~ f + x\nq1 ~~ q5"
    other, _ = several_factors(item_table(8), N, 2)
    solution = ct.crm(
        other.assign(x=ROWS % 7), bounds=BOUNDS, model=model, direct={"q2": "x"}, engine="native"
    ).solution
    values = np.vstack([np.ones(N), solution.responses.persons.covariates, solution.responses.grid.table()])
    cells = replace(solution.parameters, cells=solution.parameters.cells[None])
    linear = LinearCurvature(cells, (values[:2] @ values[:2].T)[None, None], np.full(cells.layout.size, True))
    collector = solution.table.collector
    found = collector @ linear.score_products(0, values[None], None)[0] @ collector.T
    assert_allclose(found, score_products(solution.problem, solution.x), rtol=1e-6, atol=1e-6)


def test_whole_clusters_swap_labels_within_strata():
    persons, strata = persons_of(group=ROWS // 5 % 2, cluster=ROWS // 5, weights=ROWS % 5), ROWS // 50
    drawn = Shuffle.of(persons, ("group",), strata).drawn(0)
    table = pd.DataFrame({"new": drawn.group, "old": persons.group, "cluster": ROWS // 5, "stratum": strata})
    table = table[persons.counted]
    assert table.groupby("cluster")["new"].nunique().eq(1).all() and (table["new"] != table["old"]).any()
    assert table.groupby("stratum")["new"].sum().equals(table.groupby("stratum")["old"].sum())
    assert_allclose(np.bincount(table["new"], drawn.weights[persons.counted]), np.bincount(table["new"]))


def test_covariates_move_together_and_each_at_its_own_level():
    persons = persons_of(cluster=ROWS // 5, school=ROWS // 5 % 3, age=ROWS * 1.0, square=ROWS**2.0)
    school, age, square = Shuffle.of(persons, ("covariates",), None).drawn(0).covariates
    assert np.ptp(school.reshape(-1, 5), 1).max() == 0 and (school != ROWS // 5 % 3).any()
    assert (age // 5 == ROWS // 5).all() and (age != ROWS).any() and (square == age**2).all()


@pytest.mark.parametrize(
    ("columns", "strata", "message"),
    [
        ({"group": ROWS % 2}, ROWS % 2, "only 1 arrangement"),
        ({"group": ROWS % 2, "cluster": ROWS % 6}, None, "only 20 arrangement"),
        ({"group": (ROWS > 104) * 1, "cluster": ROWS // 10}, None, "only 5.0% of the persons"),
    ],
)
def test_too_little_to_permute(columns, strata, message):
    with pytest.raises(ct.DataError, match=message):
        Shuffle.of(persons_of(**columns), ("group",), strata)


def test_groups_with_steps_of_their_own_get_one_grid():
    given = crm(coarse([1, 10]), rounding=True).solution.responses
    common = on_one_grid(given, np.random.default_rng(0))
    before, after = given.raw().table(), common.raw().table()
    assert not common.coding.group_steps and (common.coding.step == 10).all()
    assert_allclose(after, 10 * (after / 10).round(), atol=1e-9)
    assert abs(after - before).max() < 5 + 1e-9 and np.allclose(after[:, 1::2], before[:, 1::2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"permutations": 0}, "whole number"),
        ({"permutations": True}, "whole number"),
        ({"permutations": 10}, "at least 19"),
        ({"permutations": 19, "random_state": "x"}, "random_state"),
        ({"permutations": 19, "n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ct.ModelError, match=message):
        ct.dif(crm(), **options)
