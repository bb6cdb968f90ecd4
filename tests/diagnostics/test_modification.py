import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, responses, with_gaps
from scipy import stats
from scipy.special import logit
from strict import assert_allclose

import contirt as ct
from contirt.diagnostics import modification

TWO = "f =~ q1 + q2 + q3 + q4\ng =~ zq1 + zq2 + zq3\n"


def two_factors(n=3000):
    rng = np.random.default_rng(1)
    x, f, g = rng.normal(size=(3, n))
    data = responses(4, n, 1, theta=f + 0.5 * x).join(responses(3, n, 2, theta=g).add_prefix("z"))
    return data.assign(x=x + 2)


@pytest.mark.parametrize("structure", ["f ~ x\nf ~~ 0*g", "f ~ x + g\nq1 ~~ q2\nq3 ~ x"])
def test_an_index_approximates_the_gain_from_freeing_its_parameter(structure):
    data, model = with_gaps(two_factors().drop(columns="x"), 0.1).join(two_factors()["x"]), TWO + structure
    fit = ct.crm(data, bounds=BOUNDS, model=model)
    for _, row in fit.modindices().groupby("op").head(1).iterrows():
        freed = ct.crm(data, bounds=BOUNDS, model=f"{model}\n{row.lhs} {row.op} {row.rhs}")
        table = freed.sem_params()
        estimate = table.loc[table["lhs"].isin([row.lhs, row.rhs]) & table["rhs"].isin([row.lhs, row.rhs])]
        estimate = estimate[(estimate["op"] == row.op) & (estimate["lhs"] != estimate["rhs"])]
        assert row.mi == pytest.approx(2 * (freed.llf - fit.llf), rel=0.1)
        assert row.epc == pytest.approx(estimate["est"].item(), rel=0.1)


def test_simulated_information_agrees_with_the_exact(monkeypatch):
    data = two_factors().assign(group=np.arange(3000) % 2)
    fit = ct.crm(data, bounds=BOUNDS, model=TWO + "f ~ x\nf ~~ 0*g", group="group", equal=["alpha", "b"])
    exact = fit.modindices().set_index(["lhs", "op", "rhs", "block"]).sort_index()
    monkeypatch.setattr(modification, "_MOST_COMPLETE", 0)
    simulated = fit.modindices().set_index(["lhs", "op", "rhs", "block"]).sort_index()
    assert simulated.index.equals(exact.index) and ("f", "~~", "g", 1) in exact.index
    assert_allclose(simulated, exact, rtol=0.15, atol=1e-4)


def test_rare_pairs_of_a_bank_are_not_inflated():
    data = with_gaps(responses(80, 4000), 0.93)
    table = ct.crm(data, bounds=BOUNDS).modindices()
    assert len(table) == 80 * 79 // 2 and table["mi"].mean() == pytest.approx(1, abs=0.1)


def test_moments_give_the_same_indices():
    data = responses(5, 300)
    z = logit(data / 100)
    tables = [
        fit.modindices()
        for fit in (
            ct.crm(data, bounds=BOUNDS, se="standard"),
            ct.crm(ct.Responses.from_moments(z.mean(), z.cov(ddof=0), 300, bounds=BOUNDS)),
        )
    ]
    pd.testing.assert_frame_equal(*tables, rtol=1e-3, atol=1e-4)


def test_a_censored_fit_finds_a_dependent_pair():
    data = heaped(6, 600)
    data.iloc[::2, 4] = data.iloc[::2, 1]
    first = ct.crm(data, bounds=BOUNDS, boundary="censored").modindices().iloc[0]
    assert (first.lhs, first.op, first.rhs) == ("q2", "~~", "q5") and first.epc > 0


def test_three_items_have_none():
    assert ct.crm(responses(3, 200), bounds=BOUNDS).modindices().empty


@pytest.mark.parametrize("data", [responses(5, 300), heaped(5, 300)])
def test_the_pvalue_follows_the_kind_of_errors_and_the_index_does_not(data):
    standard, robust = (ct.crm(data, bounds=BOUNDS, se=se).modindices() for se in ("standard", "robust"))
    assert_allclose(standard["pvalue"], stats.chi2.sf(standard["mi"], 1), atol=1e-12)
    assert_allclose(robust[["mi", "epc"]], standard[["mi", "epc"]], atol=1e-6)
    pairs = ct.crm(data, bounds=BOUNDS).local_dependence()["pvalue"]
    assert_allclose(robust["pvalue"], pairs[list(zip(robust["lhs"], robust["rhs"], strict=True))], atol=1e-6)


def test_copies_within_a_cluster_multiply_the_index_and_leave_the_pvalue():
    data = two_factors(1500).assign(group=np.arange(1500) % 2, home=np.arange(1500))
    options = {"bounds": BOUNDS, "model": TWO + "f ~ x\nf ~~ 0*g", "group": "group"}
    fits = ct.crm(data.drop(columns="home"), **options), ct.crm(pd.concat([data] * 4), cluster="home", **options)
    once, copied = (fit.modindices().set_index(["lhs", "op", "rhs", "block"]).sort_index() for fit in fits)
    assert_allclose(copied["mi"], 4 * once["mi"], rtol=1e-2, atol=1e-3)
    assert_allclose(copied["pvalue"], once["pvalue"], atol=0.02)
    assert_allclose(once["pvalue"], stats.chi2.sf(once["mi"], 1), atol=0.08)


def test_weights_raise_no_false_alarms():
    weighted = (responses(6, 600, k).assign(w=np.random.default_rng(k).lognormal(size=600)) for k in range(40))
    table = pd.concat([ct.crm(data, bounds=BOUNDS, weights="w", engine="native").modindices() for data in weighted])
    assert (table["mi"] > 3.84).mean() > 0.15 and (table["pvalue"] < 0.05).mean() == pytest.approx(0.05, abs=0.025)


def test_a_direct_effect_on_a_binary_item_is_found():
    data = two_factors(1000).filter(regex="^[qx]")
    data["q4"] = 1 * (logit(data["q4"] / 100) + data["x"] > 2)
    first = ct.crm(data, bounds=BOUNDS, binary=["q4"], covariates="x").modindices().nsmallest(1, "pvalue").iloc[0]
    assert (first.lhs, first.op, first.rhs) == ("q4", "~", "x") and first.pvalue < 1e-10
