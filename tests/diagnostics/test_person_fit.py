import numpy as np
import pytest
from made_up import BOUNDS, heaped, responses, right_wrong, with_gaps
from scipy.special import logit
from strict import assert_allclose

import contirt as ct


def test_the_statistic_is_the_sum_of_squares_about_the_ml_theta():
    data = with_gaps(responses(4, 300), 0.3)
    fit = ct.crm(data, bounds=BOUNDS)
    items, table, counts = fit.item_params(), fit.person_fit(), data.count(axis=1)
    errors = (logit(data / 100) / items["alpha"] + items["b"]).sub(fit.theta(method="ml")["theta"], axis=0) * items["a"]
    tested = counts > 1
    assert_allclose(table["statistic"][tested], (errors**2).sum(axis=1)[tested], atol=1e-6)
    assert (table["df"] == counts - 1)[tested].all()
    assert table["pvalue"].isna().equals(~tested) and not tested.all()


def test_each_factor_takes_a_degree_of_freedom_and_a_residual_covariance_none():
    data = responses(6, 400, 1).join(responses(3, 400, 2).add_prefix("z"))
    data["q2"] = (data["q1"] + data["q2"]) / 2
    model = "f =~ q1 + q2 + q3 + q4 + q5 + q6\ng =~ zq1 + zq2 + zq3\nq1 ~~ q2"
    table = ct.crm(data, bounds=BOUNDS, model=model).person_fit()
    assert (table["df"] == 7).all()
    assert table["statistic"].mean() == pytest.approx(7, abs=0.05)


@pytest.mark.parametrize("binary", [False, True])
def test_responses_on_the_wrong_ends_are_found_and_few_others(binary):
    data = right_wrong(16, 2000) if binary else heaped(6, 2000)
    data.iloc[5] = np.repeat([0, 1], 8) if binary else [0, 100] * 3
    pvalues = (ct.rasch(data) if binary else ct.crm(data, bounds=BOUNDS)).person_fit()["pvalue"]
    assert pvalues.idxmin() == 5
    assert (pvalues < 0.05).mean() == pytest.approx(0.05, abs=0.015)


def test_a_censored_fit_counts_only_the_factors_that_a_person_answered():
    data = heaped(3, 1200).join(heaped(3, 1200, 1).add_prefix("z"))
    data.iloc[:600, 2:] = np.nan  # two responses on one factor
    data.iloc[600:650, [1, 2, 4, 5]] = np.nan  # one on each
    fit = ct.crm(data, bounds=BOUNDS, model="f =~ q1 + q2 + q3\ng =~ zq1 + zq2 + zq3", boundary="censored")
    pvalues = fit.person_fit()["pvalue"]
    assert pvalues[:600].notna().all() and pvalues[600:650].isna().all()
    assert (pvalues[:600] < 0.05).mean() == pytest.approx(0.05, abs=0.025)
