from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, item_table, responses, right_wrong, with_gaps
from scipy.special import expit
from strict import assert_allclose

import contirt as ct
from contirt.data.grid import DenseGrid, SparseGrid


def test_r_and_its_expectation_are_those_of_the_standardized_residuals():
    fit = ct.crm(responses(5, 400), bounds=BOUNDS)
    table, upper, a = fit.local_dependence(), np.triu_indices(5, 1), fit.item_params()["a"].to_numpy()
    cov = np.eye(5) - np.outer(a, a) / (1 + a @ a)
    assert_allclose(table["r"], fit.residuals().corr().to_numpy()[upper], atol=1e-8)
    assert_allclose(table["expected"], (cov / np.sqrt(np.outer(np.diag(cov), np.diag(cov))))[upper], atol=1e-4)


@pytest.mark.parametrize("data", [responses(3, 300), with_gaps(responses(3, 300), 0.1), heaped(3, 300)])
def test_three_items_leave_nothing_to_test(data):
    table = ct.crm(data, bounds=BOUNDS).local_dependence()
    assert table["pvalue"].isna().all() and (table["r"] < -0.2).all()
    assert_allclose(table["r"], table["expected"], atol=0.08)


def test_a_pair_that_the_model_frees_has_no_test():
    model = "theta =~ q1 + q2 + q3 + q4 + q5\nq1 ~~ q2"
    pvalues = ct.crm(responses(5, 300), bounds=BOUNDS, model=model).local_dependence()["pvalue"]
    assert pvalues.index[pvalues.isna()].tolist() == [("q1", "q2")]


@pytest.mark.parametrize("binary", [False, True])
def test_a_copied_response_is_found(binary):
    data = right_wrong(8, 800) if binary else heaped(8, 800)
    data.iloc[::2, 4] = data.iloc[::2, 1]
    table = (ct.rasch(data) if binary else ct.crm(data, bounds=BOUNDS)).local_dependence()
    assert table["pvalue"].idxmin() == (data.columns[1], data.columns[4])


def test_heavy_tails_raise_no_false_alarms_even_where_estimates_absorb_most_of_a_pair():
    items, rng, statistics = item_table(4), np.random.default_rng(0), []
    for _ in range(50):
        noise = rng.normal(size=(500, 4)) * np.sqrt(3 / rng.chisquare(5, (500, 1)))
        data = 100 * expit(0.5 * (rng.normal(size=(500, 1)) + noise / items["a"].to_numpy()))
        fit = ct.crm(data, bounds=BOUNDS, boundary="half_step", engine="native")
        statistics.append(fit.local_dependence()["statistic"].mean())
    assert np.mean(statistics) == pytest.approx(1, abs=0.3)


def test_copies_within_a_cluster_add_no_evidence():
    data = responses(5, 400)
    once = ct.crm(data, bounds=BOUNDS)
    copied = ct.crm(pd.concat([data.assign(home=data.index)] * 4), bounds=BOUNDS, cluster="home")
    for name in ("local_dependence", "item_fit"):
        assert_allclose(getattr(copied, name)()["statistic"], getattr(once, name)()["statistic"], rtol=0.1, atol=0.02)


def test_a_person_with_no_weight_changes_nothing():
    data = responses(5, 300).assign(w=np.random.default_rng(0).uniform(0.5, 2, 300))
    more = pd.concat([data, (100 - data.iloc[:30]).assign(q1=1.0, w=0.0)])
    tables = [ct.crm(each, bounds=BOUNDS, weights="w").local_dependence() for each in (data, more)]
    assert_allclose(*tables, rtol=0.1, atol=0.02)


@pytest.mark.parametrize("cluster", [None, "school"])
def test_a_sparse_bank_lists_the_pairs_that_were_seen_and_agrees_with_dense_storage(cluster):
    data = heaped(12, 720)
    booklet = (np.arange(12) - data.index.to_numpy()[:, None]) % 12 < 4
    long = data.where(booklet).stack().dropna().rename_axis(["person", "item"]).rename("x").reset_index()
    long = long.assign(school=long["person"] % 97).sample(frac=1, random_state=0)
    options = {"person": "person", "item": "item", "response": "x", "bounds": BOUNDS, "cluster": cluster}
    dense = ct.Responses.from_long(long, **options)
    sparse = replace(dense, grid=dense.grid.entries(~np.isnan(dense.grid.values)))
    fits = [ct.crm(sparse), ct.crm(dense)]
    assert [type(fit.solution.responses.grid) for fit in fits] == [SparseGrid, DenseGrid]
    tables = [fit.local_dependence() for fit in fits]
    assert len(tables[0]) == 36 and tables[0].index.equals(tables[1].index)
    assert_allclose(*tables, atol=1e-3)
    assert_allclose(*(fit.item_fit()[["statistic", "correlation"]] for fit in fits), atol=1e-3)
    assert_allclose(*(fit.person_fit() for fit in fits), rtol=1e-2, atol=1e-2)
    assert_allclose(*(fit.outliers(2.5)["residual"] for fit in fits), atol=1e-3)


@pytest.mark.parametrize("count", [6, 20])
def test_few_clusters_raise_no_false_alarms(count):
    rng, school, found = np.random.default_rng(0), np.arange(300) % count, []
    for _ in range(40):
        draws = rng.normal(size=(300, 7)) + 0.65 * rng.normal(size=(count, 7))[school]
        data = pd.DataFrame(100 * expit(0.6 * (draws[:, :1] + draws[:, 1:]))).assign(school=school)
        fit = ct.crm(data, bounds=BOUNDS, cluster="school", engine="native")
        found.append([(table["pvalue"] < 0.05).mean() for table in (fit.item_fit(), fit.local_dependence())])
    assert (np.mean(found, 0) < 0.07).all()


def test_a_pair_that_few_answered_has_a_correlation_and_no_test():
    data = responses(5, 300)
    data.loc[:149, "q1"], data.loc[158:, "q2"] = np.nan, np.nan
    pair = ct.crm(data, bounds=BOUNDS).local_dependence().loc[("q1", "q2")]
    assert pair["n"] == 8 and np.isfinite(pair["r"]) and np.isnan(pair["pvalue"])
