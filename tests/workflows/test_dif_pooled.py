"""DIF scans of a pooled bank."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, responses
from made_up_banks import BANK, FULL, PERSONS, THIN, thinned
from made_up_units import panel
from strict import assert_allclose

import contirt as ct


def two_groups(seed=0, gap=0.0, n=200, **changes):
    """`changes` add to a parameter of q2 in the second group."""
    other = BANK.copy()
    for name, change in changes.items():
        other.loc["q2", name] += change
    data = pd.concat([responses(BANK, n, seed), responses(other, n, seed + 100, mean=gap)], ignore_index=True)
    return thinned(data, seed=seed).assign(g=np.repeat(["A", "B"], n))


def scan(data, **options):
    fit = ct.crm(data, items=BANK.index, bounds=BOUNDS, **({"group": "g"} | options))
    assert fit.pool
    return ct.dif(fit, n_jobs=1)


def flagged(result):
    return result.table.index[result.table["flagged"]].tolist()


def test_a_harder_item_is_found_between_groups_of_unequal_level():
    result = scan(two_groups(gap=1.0, b=0.6))
    row = result.table.loc["q2"]
    assert flagged(result) == ["q2"]
    assert row["uniform_pvalue"] < 1e-4 < 0.01 < row["nonuniform_pvalue"]
    assert -12 < row["effect"] < -5


def test_a_steeper_item_is_found():
    result = scan(two_groups(alpha=0.6))
    assert flagged(result) == ["q2"]
    assert result.table.loc["q2", "nonuniform_pvalue"] < 1e-4


def test_a_direct_effect_of_a_covariate_is_found():
    assert flagged(scan(two_groups(gap=1.0, b=0.6), group=None, covariates=["g"])) == ["q2"]


def test_tests_keep_their_level_between_groups_of_unequal_level():
    results = [scan(two_groups(seed, gap=1.5)) for seed in range(10)]
    assert sum(bool(flagged(result)) for result in results) <= 2
    for name in ("uniform_pvalue", "nonuniform_pvalue"):
        pvalues = pd.concat([result.table[name] for result in results]).dropna()
        assert len(pvalues) > 200
        assert 0.01 < (pvalues < 0.05).mean() < 0.09


def test_statistics_are_near_the_likelihood_ratios_when_items_are_well_answered():
    data = FULL.iloc[:, :8].join(PERSONS["g"])
    pooled, plain = (ct.dif(ct.crm(data, bounds=BOUNDS, group="g", pool=pool), n_jobs=1) for pool in (True, False))
    assert_allclose(pooled.table["statistic"], plain.table["statistic"], rtol=0.2, atol=0.1)


def test_copies_within_a_cluster_add_no_evidence():
    data = two_groups(b=0.6).rename_axis("person").reset_index()
    copies = pd.concat([data] * 3, ignore_index=True)
    once, thrice = scan(data), scan(copies, cluster="person", pool=True)
    assert flagged(thrice) == ["q2"]
    assert 0.7 < (thrice.table["statistic"] / once.table["statistic"]).median() < 1.4


@pytest.mark.parametrize(("count", "reason"), [(0, "Only one group"), (4, "takes 5 responses")])
def test_an_item_without_a_test_is_named(count, reason):
    data = THIN.join(PERSONS["g"])
    data.loc[data.index[(data["g"] == "B") & data["q1"].notna()][count:], "q1"] = np.nan
    result = scan(data)
    assert np.isnan(result.table.loc["q1", "statistic"])
    assert not result.table.loc["q1", "flagged"]
    assert any("'q1'" in note and reason in note for note in result.notes)


def test_the_order_of_rows_changes_no_statistic():
    data = two_groups(gap=0.5, b=0.6)
    assert_allclose(scan(data[::-1]).table["statistic"].dropna(), scan(data).table["statistic"].dropna(), atol=1e-4)


@pytest.mark.filterwarnings("ignore::contirt.HeywoodWarning")
def test_a_pooled_growth_model_is_scanned():
    data = panel(6, 200, gain=0.3, spread=0.5).iloc[:, :8]
    data["q1"] = data["q1"].mask(data["time"] == 2, 100 * (data["q1"] / 100) ** 0.5)
    fit = ct.longitudinal(
        data, person="id", time="time", bounds=BOUNDS, growth="linear", pool=True, lagged_residuals=False
    )
    assert ct.dif(fit).table["flagged"].tolist() == [True] + [False] * 5
