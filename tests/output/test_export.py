import logging
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
import semopy
from made_up import BOUNDS, heaped, responses, right_wrong
from reference.exported import AWKWARD, CASES, case
from reference.stored import read_data
from strict import assert_allclose

import contirt as ct

ONE_BLOCK = [name for name, (_, _, options) in CASES.items() if "group" not in options]
SEMOPY_FITS = ["plain", "weights", "bifactor", "constraints", "moments"]


def assert_holds_estimates(model, fit, names, block=1, atol=1e-12):
    """Every row of sem_params() but the intercepts is in semopy's table, and that has nothing else but zeros."""

    def key(lhs, op, rhs):
        return (op, frozenset([lhs, rhs])) if op == "~~" else ("~", rhs, lhs) if op == "=~" else (op, lhs, rhs)

    found = {key(names[row.lval], row.op, names[row.rval]): row.Estimate for row in model.inspect().itertuples()}
    for row in fit.sem_params().itertuples():
        if row.block == block and row.op != "~1":
            assert found.pop(key(row.lhs, row.op, row.rhs)) == pytest.approx(row.est, abs=atol)
    assert not any(found.values())


def run_comments(text, **given):
    """Save the text and run the code in its comments, as a colleague would."""
    Path("model.txt").write_text(text, "utf-8")
    exec("\n".join(line[6:] for line in text.splitlines() if line.startswith("#     ")), given)
    return given["model"]


@pytest.mark.parametrize("name", CASES)
def test_to_semopy_holds_the_estimates_of_each_block(name, caplog):
    fit = case(name)[1]
    for block in fit.latent_params().index.unique():
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            model = fit.to_semopy(block)
            assert_holds_estimates(model, fit, model.original_names, block)
        assert not caplog.records  # semopy logs an information matrix that is singular
        assert np.isfinite(semopy.calc_stats(model)[["chi2", "CFI", "RMSEA"]].to_numpy(float)).all()


@pytest.mark.parametrize("name", SEMOPY_FITS)
def test_calc_stats_gives_the_fits_test(name):
    fit = case(name)[1]
    stats = semopy.calc_stats(fit.to_semopy()).loc["Value"]
    assert stats["chi2"] == pytest.approx(fit.fit_measures()["chisq"], rel=1e-6)


def test_missing_data_gives_semopy_the_saturated_moments():
    fit = ct.crm(read_data("single_missing"), bounds=BOUNDS, items=["x1", "x2", "x3"])
    model = fit.to_semopy()
    # Three items fit perfectly, so the saturated covariances are the implied ones.
    assert_allclose(model.mx_cov, model.calc_sigma()[0], atol=1e-5)
    assert 0 <= model.last_result.fun < 1e-9
    assert model.n_samples == fit.nobs


def test_a_class_gets_moments_weighted_by_its_probabilities():
    fit = ct.mixture(read_data("classes").filter(like="x"), bounds=BOUNDS, starts=4, random_state=0)
    model = fit.to_semopy(2)
    assert_holds_estimates(model, fit, model.original_names, 2)
    assert model.n_samples == pytest.approx(fit.class_probabilities()[2].sum())
    # At a maximum, each class's free parameters also fit those moments best.
    assert abs(model.grad_mlw(model.param_vals)).max() < 1e-3
    with pytest.raises(ct.ModelError, match="latent classes"):
        fit.syntax("lavaan")


@pytest.mark.parametrize("name", SEMOPY_FITS)
def test_semopy_finds_the_same_estimates_from_the_text(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, fit = case(name)
    given = {"cov": data.cov(ddof=0)} if name == "moments" else {"data": data}
    model = run_comments(fit.syntax(), **given)
    assert_holds_estimates(model, fit, fit.to_semopy().original_names, atol=2e-5)
    assert semopy.calc_stats(model).loc["Value", "chi2"] == pytest.approx(fit.fit_measures()["chisq"], rel=1e-5)
    assert "will differ" not in fit.syntax()


@pytest.mark.parametrize("name", sorted({*ONE_BLOCK} - {*SEMOPY_FITS}))
def test_the_text_says_when_semopy_will_differ(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, fit = case(name)
    assert "will differ" in fit.syntax()
    assert run_comments(fit.syntax(), data=data).last_result.success


@pytest.mark.parametrize(
    "names", [AWKWARD, [0, 1.5, ("a", 1), pd.Timestamp("2020-01-01"), "START", "p1"], [*"\r\x85\u2028~{", "eq.1"]]
)
def test_names_stay_text(names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = responses(6, 200).round(1).set_axis(pd.Index(names, tupleize_cols=False), axis=1)
    data.iloc[:3, 0], data.iloc[3, 1] = -9, 100
    data["the\nsex"] = np.array(["f'", 'm"', None])[np.arange(200) % 3]
    fit = ct.crm(data, bounds=BOUNDS, reverse=[names[2]], covariates=["the\nsex"], missing_codes=[-9])
    mapping = fit.to_semopy().original_names
    assert set(names) < set(mapping.values())
    for dialect in ("semopy", "lavaan"):
        text = fit.syntax(dialect)
        assert not {"'", "\\"} & set(text)
        assert text.splitlines() == text.split("\n")[:-1]
        legend = dict(line[2:].split(" stands for ") for line in text.splitlines() if " stands for " in line)
        assert {safe: unquote(name) for safe, name in legend.items()} == {
            safe: str(name) for safe, name in mapping.items() if safe != name
        }
    complete = ct.crm(data[3:], bounds=BOUNDS, reverse=[names[2]], covariates=["the\nsex"], missing_codes=[-9])
    assert_holds_estimates(run_comments(complete.syntax(), data=data[3:]), complete, mapping, atol=2e-5)


def test_an_item_may_have_the_factors_name():
    model = ct.crm(responses(4, 100).rename(columns={"q1": "theta"}), bounds=BOUNDS).to_semopy()
    assert model.vars["latent"] == {"factor_1"}
    assert model.original_names["factor_1"] == model.original_names["theta"] == "theta"


def test_what_has_no_linear_form_is_refused():
    censored, rasch = ct.crm(heaped(4, 200), bounds=BOUNDS), ct.rasch(right_wrong(4, 200))
    for fit, message in ((censored, 'censored.*boundary="half_step"'), (rasch, "binary items 'r1'")):
        for export in (fit.to_semopy, fit.syntax):
            with pytest.raises(ct.ModelError, match=message):
                export()


def test_other_refusals():
    grouped = case("partial_unseen")[1]
    with pytest.raises(ct.ModelError, match="Name one of"):
        grouped.to_semopy()
    with pytest.raises(ct.ModelError, match="groups jointly"):
        grouped.syntax("semopy")
    with pytest.raises(ct.ModelError, match="dialect='mplus'"):
        grouped.syntax("mplus")
    data = responses(5, 200)
    data.iloc[:100, 0] = data.iloc[100:, 1] = np.nan
    with pytest.raises(ct.ModelError, match="never answered together"):
        ct.crm(data, bounds=BOUNDS).to_semopy()
