"""Tests and intervals of clustered fits, against t and F worked by hand for clusters of one size."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, item_table, responses, several_factors
from scipy import stats
from scipy.special import logit
from strict import assert_allclose

import contirt as ct

SCHOOL = np.arange(240) % 8
DATA = responses(4, 240, theta=np.random.default_rng(3).normal(size=240) + np.linspace(-0.8, 0.8, 8)[SCHOOL])
MEANS = logit(DATA / 100).groupby(SCHOOL).mean()


@pytest.fixture(scope="module")
def fit():
    return ct.crm(DATA.assign(school=SCHOOL), bounds=BOUNDS, cluster="school")


def test_an_intercept_has_the_t_test_of_the_cluster_means(fit):
    table, expected = fit.sem_params().query("op == '~1' and lhs != 'theta'"), stats.ttest_1samp(MEANS, 0)
    assert_allclose(table["se"], MEANS.sem(), rtol=1e-4)
    assert_allclose(table["pvalue"], expected.pvalue, rtol=1e-3)


def test_intervals_and_contrasts_use_t_on_one_less_than_the_clusters(fit):
    reach = stats.t.ppf(0.95, 7) * fit.bse
    assert_allclose(fit.conf_int(0.1), pd.concat([fit.params - reach, fit.params + reach], axis=1))
    found, t = fit.t_test("b[q1] = 0.1"), (fit.params["b[q1]"] - 0.1) / fit.bse["b[q1]"]
    assert_allclose(found.tvalue, t)
    assert_allclose(found.pvalue, 2 * stats.t.sf(abs(t), 7))
    assert_allclose(fit.wald_test("b[q1] = 0.1").pvalue, found.pvalue)


def test_a_joint_test_is_hotellings(fit):
    names = ["a[q1]", "a[q2]", "a[q3]"]
    gap = fit.params[names] - 1.5
    statistic = gap @ np.linalg.solve(fit.cov_params().loc[names, names], gap) * (8 - 3) / (3 * (8 - 1))
    found = fit.wald_test(", ".join(f"{name} = 1.5" for name in names))
    assert_allclose([found.statistic, found.df_num, found.df_denom], [statistic, 3, 5])
    assert_allclose(found.pvalue, stats.f.sf(statistic, 3, 5))


def test_as_many_hypotheses_as_clusters_get_no_pvalue_and_the_reason(fit):
    hypotheses = [f"{name} = 1" for name in fit.params.index]
    assert 0 < fit.wald_test(", ".join(hypotheses[:7])).pvalue < 1
    with pytest.warns(ct.ContirtWarning, match="8 clusters are too few to test 8 hypotheses"):
        assert np.isnan(fit.wald_test(", ".join(hypotheses[:8])).pvalue)


def test_a_likelihood_ratio_is_referred_to_f(fit):
    tied = ct.crm(DATA.assign(school=SCHOOL), bounds=BOUNDS, cluster="school", model="f =~ l*q1 + l*q2 + l*q3 + q4")
    row = ct.compare(tied, fit).dropna(subset="chisq_diff").iloc[0]
    assert row["df_diff"] == 2
    assert_allclose(row["pvalue"], stats.f.sf(row["chisq_diff"] / 2, 2, 2 * 7))


def test_clusters_within_groups_give_each_group_its_own_degrees_of_freedom():
    data = DATA.assign(school=SCHOOL, g=np.where(SCHOOL < 3, "A", "B"))
    grouped = ct.crm(data, bounds=BOUNDS, cluster="school", group="g", equal=[])
    reach = (grouped.conf_int()[1] - grouped.params) / grouped.bse
    assert_allclose(reach[["a[A, q1]", "a[B, q1]"]], stats.t.ppf(0.975, [2, 4]))


def test_the_summary_counts_the_clusters(fit):
    assert "8 clusters by school" in str(fit.summary())
    assert "t and F on up to 7 degrees of freedom" in " ".join(fit.summary().notes)


def test_the_test_of_fit_holds_its_level_and_keeps_its_power():
    def pvalue(data):
        found = ct.crm(data.assign(school=SCHOOL), bounds=BOUNDS, cluster="school", engine="native")
        return found.fit_measures()["pvalue_scaled"]

    pvalues = np.array([pvalue(responses(5, 240, seed)) for seed in range(60)])
    assert np.isfinite(pvalues).all() and (pvalues < 0.05).sum() <= stats.binom.ppf(0.99, 60, 0.05)
    assert pvalue(several_factors(item_table(6), 240, 2, correlation=0.6)[0]) < 0.05


def test_three_clusters_give_no_test_of_fit_and_the_reason():
    few = ct.crm(DATA.assign(school=SCHOOL % 3), bounds=BOUNDS, cluster="school")
    assert np.isnan(few.fit_measures()["pvalue_scaled"])
    assert "with clusters it needs four" in " ".join(few.summary().notes)
