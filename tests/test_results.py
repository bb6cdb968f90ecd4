"""The fit as statsmodels users expect it."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, responses, right_wrong
from scipy.stats import chi2
from strict import assert_allclose

import contirt as ct


@pytest.fixture(scope="module")
def fit():
    return ct.crm(responses(4, 400).rename(columns={"q1": "Item 1", "q2": "<b>2</b>"}), bounds=BOUNDS)


def test_params_are_the_item_parameters(fit):
    table = fit.item_params()
    assert list(fit.params.index) == [f"{name}[{item}]" for name in ("a", "b", "alpha") for item in table.index]
    assert_allclose(fit.params, table[["a", "b", "alpha"]].T.to_numpy().ravel())
    assert_allclose(fit.bse, np.sqrt(np.diag(fit.cov_params())))
    assert_allclose(fit.conf_int(alpha=0.1)[1], fit.params + 1.644854 * fit.bse, rtol=1e-6)
    assert_allclose([fit.aic, fit.bic], -2 * fit.llf + 12 * np.array([2, np.log(400)]))


def test_contrasts(fit):
    contrast = pd.Series({"b[Item 1]": 1, "b[q3]": -1}).reindex(fit.params.index, fill_value=0)
    effect, variance = contrast @ fit.params - 0.1, contrast @ fit.cov_params() @ contrast
    assert_allclose(fit.t_test("b[Item 1] - b[q3] = 0.1").tvalue, effect / np.sqrt(variance))
    assert_allclose(fit.wald_test("b[Item 1] - b[q3] = 0.1").pvalue, chi2.sf(effect**2 / variance, 1))
    assert fit.wald_test("a[q3] = a[q4], a[Item 1] = a[q4]").df_denom == 2
    with pytest.raises(ct.ModelError, match=r"labels of fit\.params"):
        fit.t_test("b[nothing] = 0")


def test_a_labelled_contrast_is_read_by_its_labels(fit):
    contrast, expected = pd.Series({"b[q3]": -1, "b[Item 1]": 1}), fit.t_test("b[Item 1] - b[q3] = 0")
    backwards = contrast.reindex(fit.params.index[::-1], fill_value=0)
    for hypothesis in (contrast, backwards, [contrast], backwards.to_frame().T):
        assert_allclose(fit.t_test(hypothesis).effect, fit.params["b[Item 1]"] - fit.params["b[q3]"])
        assert_allclose(fit.wald_test(hypothesis).pvalue, expected.pvalue)
    assert_allclose(fit.t_test((contrast, 0.1)).tvalue, fit.t_test("b[Item 1] - b[q3] = 0.1").tvalue)
    with pytest.raises(ct.ModelError, match=r"'b\[q9\]', which is no parameter"):
        fit.t_test(pd.Series({"b[q3]": 1, "b[q9]": -1}))


def test_groups_are_named_in_contrasts():
    grouped = ct.crm(responses(4, 400).assign(g=["A", "B"] * 200), bounds=BOUNDS, group="g")
    assert_allclose(grouped.t_test("mean[B] = mean[A]").sd, grouped.latent_params().loc["B", "mean_se"])
    assert_allclose(
        grouped.t_test("a[A, q1] - a[B, q1]").effect, -grouped.item_params()["a"].xs("q1", level=1).diff()["B"]
    )


def test_a_fit_cannot_be_changed(fit):
    before = fit.item_params()
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.llf = 0
    for table in (fit.item_params(), fit.params, fit.bse, fit.latent_params(), fit.fit_measures()):
        table.iloc[:] = 7.0
    pd.testing.assert_frame_equal(fit.item_params(), before)
    assert 7.0 not in [*fit.params, *fit.bse, *fit.latent_params().iloc[0], fit.fit_measures()["cfi"]]


def test_the_summary_reads_in_a_terminal_and_keeps_names_as_text_in_a_notebook(fit):
    text, page = str(fit.summary()), fit.summary()._repr_html_()
    assert f"{fit.params['a[q3]']:.3f}" in text and max(map(len, text.splitlines())) <= 100
    assert "<b>2</b>" in text and "<b>2</b>" not in page and "&lt;b&gt;2" in page


def test_a_censored_summary_has_its_own_test_and_gives_the_shares():
    data = heaped(5, 6000)
    fit = ct.crm(data, bounds=BOUNDS)
    summary = fit.summary()
    row = summary.tables["Model fit of the underlying logits"].loc["robust"]
    assert row["chisq"] == fit.fit_measures()["chisq_scaled"] and row["pvalue"] > 0.01
    assert ct.crm(data, bounds=BOUNDS, boundary="half_step").fit_measures()["pvalue_scaled"] < 0.01
    shares = summary.tables["Share of responses on the bounds"]
    assert_allclose(shares["high_observed"], (data == 100).mean())
    assert_allclose(shares[["low_expected", "high_expected"]], shares[["low_observed", "high_observed"]], atol=0.012)


def test_the_summary_warns_off_a_rejected_sharing():
    data = responses(5, 1000).assign(g=["A", "B"] * 500)
    assert "does not reject" in " ".join(ct.crm(data, bounds=BOUNDS, group="g").summary().notes)
    data.loc[data["g"] == "B", "q1"] *= 0.6
    assert "data rejects the sharing" in " ".join(ct.crm(data, bounds=BOUNDS, group="g").summary().notes)


def test_a_rasch_fit_has_difficulties_and_a_variance():
    fit = ct.rasch(right_wrong(3, 500))
    assert list(fit.params.index) == ["b[r1]", "b[r2]", "b[r3]", "var"]
    assert list(fit.item_params().columns) == ["b", "b_se", "n", "share"]


def test_a_heywood_case_has_no_covariance_and_no_wald_test():
    items = pd.DataFrame({"a": [30.0, 1, 1, 1], "b": 0.0, "alpha": 1.0}, ["q1", "q2", "q3", "q4"])
    with pytest.warns(ct.HeywoodWarning):
        heywood = ct.crm(responses(items, 60, 2), bounds=BOUNDS)
    assert np.isnan(heywood.bse["a[q1]"])
    assert_allclose(np.sqrt(np.diag(heywood.cov_params())), heywood.bse, equal_nan=True)
    for test in (heywood.t_test, heywood.wald_test):
        with pytest.raises(ct.ModelError, match=r"at its limit \('a\[q1\]'\)"):
            test("a[q1] = a[q2]")
    assert_allclose(heywood.t_test("a[q2] = 1").sd, heywood.bse["a[q2]"])


def test_what_the_model_fixes_or_shares_has_no_wald_test():
    data = responses(4, 400).assign(g=["A", "B"] * 200)
    shared = ct.crm(data, bounds=BOUNDS, group="g", equal=["alpha", "b"])
    for hypothesis in ("mean[A] = 1", "b[A, q1] - b[B, q1] = 0.5", "mean[B] = 0, b[A, q2] = b[B, q2]"):
        for test in (shared.t_test, shared.wald_test):
            with pytest.raises(ct.ModelError, match="fixes or shares"):
                test(hypothesis)


def test_options_of_the_wrong_type_are_refused(fit, tmp_path):
    with pytest.raises(ct.ModelError, match="alpha='5%'"):
        fit.conf_int("5%")
    with pytest.raises(ct.ModelError, match="persons= takes True or False"):
        fit.report(tmp_path / "report.html", persons="no")
    with pytest.raises(ct.ModelError, match="ax= takes Matplotlib Axes"):
        fit.plot.operating("q3")
    assert not any(tmp_path.iterdir())


def test_plausible_values_do_not_repeat_the_draws_of_a_simulation_with_the_same_seed(fit):
    data = fit.calibration.simulate(4000, random_state=0)
    assert_allclose(fit.plausible_values(data, random_state=0).var(), 1, atol=0.08)
