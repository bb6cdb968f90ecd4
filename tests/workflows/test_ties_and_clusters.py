"""Comparisons of models whose labels tie blocks, and of clustered fits."""

import numpy as np
import pytest
from made_up import BOUNDS, item_table, responses
from scipy import stats
from strict import assert_allclose

import contirt as ct

N = 600
SCHOOL = np.arange(N) % 20
_RNG = np.random.default_rng(4)
THETA = 0.6 * _RNG.normal(size=20)[SCHOOL] + 0.8 * _RNG.normal(size=N)
DATA = responses(5, N, theta=THETA).assign(school=SCHOOL, arm=1 * (SCHOOL < 10))
CLUSTERED = {"bounds": BOUNDS, "items": list(DATA)[:5], "cluster": "school"}


@pytest.mark.parametrize("workflow", [ct.invariance, ct.align])
def test_a_label_across_groups_leaves_no_configural_model(workflow):
    def fit(label):
        return ct.crm(DATA, bounds=BOUNDS, group="arm", model=f"f =~ {label}*q1 + {label}*q2 + q3 + q4 + q5")

    with pytest.raises(ct.ModelError, match=r"label 'a'.*c\(a1, a2\)"):
        workflow(fit("a"))
    workflow(fit("c(a1, a2)"))


def test_each_class_can_have_its_own_label():
    data = responses(5, N).iloc[:, :5]
    data.iloc[:200] = responses(item_table(5).assign(b=[2, 2, -2, -2, 0], alpha=0.5), 200, 1).to_numpy()
    model = "f =~ c(a, b)*q1 + c(a, b)*q2 + q3 + q4 + q5"
    alpha = ct.mixture(data, bounds=BOUNDS, model=model, starts=4, random_state=0).item_params()["alpha"].unstack()
    assert_allclose(alpha["q1"], alpha["q2"])
    assert abs(alpha["q1"].diff().iloc[1]) > 0.1


def test_a_clustered_ratio_test_of_one_restriction_is_near_its_wald_test():
    general = ct.crm(DATA, group="arm", free={"q2": ["b"]}, **CLUSTERED)
    row = ct.compare(ct.crm(DATA, group="arm", **CLUSTERED), general).iloc[1]
    assert_allclose(row["pvalue"], general.t_test("b[0, q2] = b[1, q2]").pvalue, rtol=0.05)


def test_clustered_metric_invariance_is_near_the_wald_test_of_proportional_slopes():
    ladder = ct.invariance(ct.crm(DATA, group="arm", **CLUSTERED))
    configural, row = ladder.fits["configural"], ladder.table.loc["metric"]
    names = [f"alpha[{arm}, q{item}]" for arm in (0, 1) for item in range(1, 6)]
    steps = np.diff(np.eye(5), axis=0)
    contrast = np.hstack([steps, -steps]) / configural.params[names].to_numpy()
    plain = ct.crm(DATA, bounds=BOUNDS, items=CLUSTERED["items"], group="arm", equal=[], se="standard")
    robust, normal = (
        contrast @ fit.cov_params().loc[names, names].to_numpy() @ contrast.T for fit in (configural, plain)
    )
    ratio = 2 * (configural.llf - ladder.fits["metric"].llf)
    assert_allclose(row["chisq_diff"], ratio / (np.trace(np.linalg.solve(normal, robust)) / 4), rtol=0.03)


def test_a_contrast_of_few_treated_clusters_has_few_degrees_of_freedom():
    def df(treated):
        fit = ct.crm(DATA.assign(treated=treated > SCHOOL), covariates="treated", **CLUSTERED)
        row = fit.sem_params().query("op == '~'").iloc[0]
        candidates = np.arange(1, 20)
        return candidates[abs(2 * stats.t.sf(abs(row["est"] / row["se"]), candidates) - row["pvalue"]).argmin()]

    assert df(3) < 6 < df(10)
