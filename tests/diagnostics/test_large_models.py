"""The routes that large models take agree with those of small ones, in bounded memory, or are refused."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, item_table, responses, right_wrong, several_factors, with_gaps
from strict import assert_allclose

import contirt as ct
from contirt.arrays import add_gram
from contirt.diagnostics import item_fit, pairs, residuals, score_tests, twin


def peak(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["item_fit", "local_dependence", "modindices"])
def test_many_items_take_little_memory(name):
    assert peak(getattr(ct.crm(responses(420, 600), bounds=BOUNDS, engine="native"), name)) < 250e6


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_many_levels_take_little_memory(gaps):
    data = with_gaps(responses(12, 3000), gaps).assign(site=[f"s{k % 100}" for k in range(3000)])
    assert peak(ct.crm(data, bounds=BOUNDS, covariates="site", engine="native").modindices) < 150e6


@pytest.mark.parametrize(
    "fitted",
    [
        lambda: ct.crm(responses(40, 1000), bounds=BOUNDS, engine="native"),
        lambda: ct.crm(heaped(30, 500), bounds=BOUNDS, boundary="censored", rounding=False),
        lambda: ct.crm(right_wrong(40, 1000, mean=1.0), binary=True),
        lambda: ct.rasch(right_wrong(40, 1000, mean=1.0)),
    ],
)
def test_in_a_long_test_an_items_own_parameters_are_all_that_matter(fitted, monkeypatch):
    fit = fitted()
    whole = fit.item_fit()
    monkeypatch.setattr(item_fit, "_MOST_ALLOWED_FOR", 0)
    local = fit.item_fit()
    assert local["df"].equals(whole["df"])
    assert_allclose(local.iloc[:, 4:6].fillna(0), whole.iloc[:, 4:6].fillna(0), rtol=0.12, atol=0.1)


@pytest.mark.parametrize("weights", [None, "w"])
def test_pairs_by_matrix_products_agree_with_each_persons_scores(weights, monkeypatch):
    data = with_gaps(responses(90, 500), 0.2)
    data = data.assign(w=np.random.default_rng(0).uniform(0.3, 3, 500)) if weights else data
    fit = ct.crm(data, bounds=BOUNDS, weights=weights)
    quick = fit.local_dependence()
    monkeypatch.setattr(pairs, "SHORT", 100)
    assert_allclose(quick, fit.local_dependence(), rtol=0.03, atol=0.01)


def test_unadjusted_pairs_lose_the_share_that_the_estimates_take(monkeypatch):
    data, model = several_factors(item_table(8), 3000, 2)
    adjusted = ct.crm(data, bounds=BOUNDS, model=model).modindices()
    monkeypatch.setattr(pairs, "_MOST_DENSE", 0)
    assert_allclose(ct.crm(data, bounds=BOUNDS, model=model).modindices()["pvalue"], adjusted["pvalue"], atol=0.03)


def test_pieces_of_batches_and_of_the_twin_change_nothing(monkeypatch):
    data = pd.concat([heaped(6, 300, seed).assign(g=seed) for seed in range(3)])
    fit = ct.crm(data, bounds=BOUNDS, boundary="censored", group="g")
    whole = fit.item_fit()
    monkeypatch.setattr(score_tests, "_AT_POINTS", 50_000)
    assert_allclose(fit.item_fit(), whole, atol=1e-5)
    monkeypatch.setattr(twin, "_PIECE", 15_000)
    assert_allclose(fit.item_fit(), whole, rtol=0.1, atol=0.1)


def test_what_would_not_fit_is_refused_and_the_report_says_so(monkeypatch, tmp_path):
    data = responses(5, 300).assign(x=np.arange(300) % 7, c=np.arange(300) // 10)
    fit = ct.crm(data, bounds=BOUNDS, covariates="x", cluster="c")
    monkeypatch.setattr(score_tests, "_MOST_COEFFICIENTS", 10)
    with pytest.raises(ct.ModelError, match=r"would test 15 parameters.*Fit fewer items"):
        fit.modindices()
    monkeypatch.setattr(pairs, "_MOST_CLUSTERED", 10)
    with pytest.raises(ct.ModelError, match="10 pairs of items on 300 persons"):
        fit.local_dependence()
    monkeypatch.setattr(score_tests, "_MOST_CLUSTER_TOTALS", 10)
    with pytest.raises(ct.ModelError, match="5 tests in 30 clusters"):
        fit.item_fit()
    fit.report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text("utf-8").count("Not checked") == 2


def test_sparse_data_has_the_expected_scores_of_a_table_that_it_may_be_refused(monkeypatch):
    dense = ct.crm(with_gaps(heaped(8, 400), 0.4), bounds=BOUNDS, boundary="censored").solution.responses
    fit = ct.crm(replace(dense, grid=dense.grid.entries(~np.isnan(dense.grid.values))))
    raw, predicted = fit.residuals("raw"), fit.predict()
    assert_allclose((raw + predicted).fillna(-1), with_gaps(heaped(8, 400), 0.4).fillna(-1), atol=1e-8)
    monkeypatch.setattr(residuals, "_VALUES", 200)
    assert_allclose(fit.predict().fillna(0), predicted.fillna(0), atol=1e-8)
    assert_allclose(fit.residuals("raw").fillna(0), raw.fillna(0), atol=1e-8)
    monkeypatch.setattr(residuals, "_MOST_CELLS", 1000)
    for job in fit.predict, fit.residuals:
        with pytest.raises(ct.ModelError, match="400 persons by 8 items"):
            job()
    assert len(fit.item_bands()) == 40 and len(fit.outliers(2.5))


def test_products_in_bands_are_the_whole_product():
    rows = np.random.default_rng(0).normal(size=(2500, 7))
    total = np.ones((2500, 2500))
    add_gram(total, rows)
    assert abs(total - 1 - rows @ rows.T).max() < 1e-12
