from importlib import import_module

import numpy as np
import pytest
from made_up import BOUNDS, responses, right_wrong, with_gaps
from made_up_classes import two_classes
from made_up_fits import fit_of
from pandas.testing import assert_frame_equal
from scipy.special import entr
from strict import assert_allclose

import contirt as ct

module = import_module("contirt.workflows.classes")
SHARED = {"bounds": BOUNDS, "equal": ["alpha", "a"], "starts": 5, "random_state": 0}


@pytest.fixture(scope="module")
def data():
    return with_gaps(two_classes(400)[0], 0.1)


@pytest.fixture(scope="module")
def fit(data):
    return ct.mixture(data, **SHARED)


def test_the_table_holds_each_fits_measures(data, fit):
    result = ct.select_classes(fit, classes=[3, 1, 2])
    table, row = result.table, result.table.loc[2]
    assert list(table.columns) == ["llf", "npar", "aic", "bic", "bic2", "icl", "entropy", "smallest_class", "note"]
    assert table["npar"].to_dict() == {1: 18, 2: 26, 3: 34}
    assert result.fits[2] is fit
    assert_allclose(table["llf"][1], ct.crm(data, bounds=BOUNDS).llf)
    assert_allclose(table["llf"][3], ct.mixture(data, classes=3, **SHARED).llf)
    assert_allclose(row["bic2"], -2 * fit.llf + 26 * np.log(402 / 24))
    assert_allclose(row["icl"], fit.bic + 2 * entr(fit.class_probabilities().to_numpy()).sum())
    assert (row["entropy"], row["smallest_class"]) == (fit.entropy, fit.latent_params()["proportion"][2])
    assert (table["note"][[1, 2]] == "").all()
    assert "BIC is lowest at 2 classes" in repr(result)


def test_the_plot_is_drawn_on_the_given_axes(fit):
    from matplotlib.figure import Figure

    ax = Figure().subplots()
    assert ct.select_classes(fit, classes=[1, 2]).plot(ax) is ax
    assert ax.lines


def test_the_test_finds_classes_and_simulates_the_missing_pattern(fit, monkeypatch):
    seen, estimate = [], module.estimate

    def recording(responses, spec, **options):
        seen.append(responses.grid.values)
        return estimate(responses, spec, **options)

    monkeypatch.setattr(module, "estimate", recording)
    row = ct.select_classes(fit, classes=[2], replicates=9).table.loc[2]
    assert (row["pvalue"], row["replicates"]) == (0.1, 9)
    assert len({values.tobytes() for values in seen}) == 10
    assert all((np.isnan(values) == np.isnan(seen[0])).all() for values in seen)


def test_the_test_finds_no_classes_where_there_are_none():
    table = ct.select_classes(ct.mixture(responses(5, 300), **SHARED), classes=[1, 2], replicates=9).table
    assert_allclose(table["statistic"][2], 2 * (table["llf"][2] - table["llf"][1]))
    assert table["pvalue"][2] > 0.1
    assert np.isnan(table["pvalue"][1])


@pytest.mark.parametrize(("shift", "starts"), [(0.5, {5}), (1.5, {1})])
def test_replicates_get_every_start_unless_the_statistic_is_out_of_reach(shift, starts, monkeypatch):
    fit, seen, estimate = ct.mixture(two_classes(300, shift=shift)[0], **SHARED), set(), module.estimate

    def recording(responses, spec, **options):
        seen.add((spec.classes, spec.starts))
        return estimate(responses, spec, **options)

    monkeypatch.setattr(module, "estimate", recording)
    ct.select_classes(fit, classes=[2], replicates=1)
    assert {count for classes, count in seen if classes == 2} == starts


def test_a_row_does_not_depend_on_the_others(fit):
    both, one = (ct.select_classes(fit, classes=classes, random_state=4).table for classes in ([1, 3], [3]))
    assert_frame_equal(both.loc[[3]], one)


def test_rows_that_fail_say_why_and_do_not_end_the_sweep():
    result = ct.select_classes(ct.crm(responses(5, 40), bounds=BOUNDS), classes=[1, 2, 4], starts=6)
    assert "collapsed" in result.table["note"][4]
    assert np.isnan(result.table["bic"][4])
    assert result.table["note"][2]
    assert 4 not in result.fits
    assert "4 classes: All 6 starts collapsed" in repr(result)


def test_a_single_start_is_doubted(data):
    assert "Only one start" in ct.select_classes(ct.crm(data, bounds=BOUNDS), classes=[2], starts=1).table["note"][2]


@pytest.mark.parametrize(
    "make",
    [
        lambda data: ct.crm(data, bounds=BOUNDS, engine="semopy"),
        lambda data: ct.mixture(data.assign(x=np.arange(300) % 7), class_covariates="x", **SHARED),
        lambda data: ct.mixture(data.assign(x=np.arange(300) % 7), covariates="x", **SHARED),
        lambda data: ct.mixture(data.assign(w=np.arange(300) % 7), weights="w", **SHARED),
        lambda data: ct.mixture(data.clip(5, 95), classes=1, **SHARED | {"bounds": (5, 95)}),
        lambda data: ct.rasch(right_wrong(6, 300)),
    ],
    ids=["semopy", "class_covariates", "covariates", "weights", "censored", "rasch"],
)
def test_other_kinds_of_fit_keep_their_options(make):
    fit = make(two_classes(300)[0])
    result = ct.select_classes(fit, classes=[1, 2], replicates=1, starts=1)
    assert result.table["llf"].is_monotonic_increasing
    assert result.table["replicates"][2] == 1
    assert {(each.boundary, each.nobs) for each in result.fits.values()} == {(fit.boundary, fit.nobs)}
    assert list(result.fits[2].item_params().columns) == list(fit.item_params().columns)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": 3}, "such as range"),
        ({"classes": []}, "such as range"),
        ({"classes": [0, 1]}, "at least 1"),
        ({"classes": [1, 50]}, "supported"),
        ({"replicates": True}, "whole number"),
        ({"starts": 0}, "starts=0"),
        ({"n_jobs": "all"}, "n_jobs='all'"),
    ],
)
def test_bad_options_are_refused(fit, options, message):
    with pytest.raises(ct.ModelError, match=message):
        ct.select_classes(fit, **options)


def test_a_clustered_test_is_refused(data):
    with pytest.raises(ct.ModelError, match="cluster="):
        ct.select_classes(ct.crm(data.assign(c=data.index // 5), bounds=BOUNDS, cluster="c"), replicates=9)


@pytest.mark.parametrize("kind", ["occasions", "levels"])
def test_rows_that_are_joined_cannot_have_classes(kind):
    with pytest.raises(ct.ModelError, match="joins rows"):
        ct.select_classes(fit_of(kind))
