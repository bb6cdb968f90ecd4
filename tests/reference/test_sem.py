"""`ct.sem` and `ct.growth` against what lavaan made of the same texts, as stored by sem.R."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from reference.sem_texts import CASES, digest, fitted, table
from reference.stored import assert_agrees, read_results
from reference.stored_sem import assert_measures_agree, assert_rows_agree, keyed

import contirt as ct

FITS = read_results("sem")["fits"]


def having(part):
    return [name for name in CASES if part in CASES[name]["extras"]]


def by_group(name, values):
    """Each group's part of a table, in lavaan's order."""
    if not (groups := FITS[name]["groups"]):
        return [values]
    return [values.rename(index=str, level=0).loc[group] for group in groups]


@cache
def parameters(name):
    return fitted(name).sem_params(standardized=True)


@pytest.mark.parametrize("name", CASES)
def test_parameters(name):
    assert fitted(name).converged
    assert_agrees(fitted(name).llf, FITS[name]["measures"]["logl"], "llf")
    if groups := FITS[name]["groups"]:
        assert [str(block) for block in parameters(name)["block"].unique() if block != ""] == groups
    # A parameter that is held at its limit has no standard error here, and one of zero in lavaan.
    is_held = parameters(name)["se"].isna()
    assert is_held.sum() == (name in ("lower_binding", "upper_binding"))
    assert_rows_agree(
        keyed(parameters(name).assign(se=parameters(name)["se"].mask(is_held, 0)), bool(groups)), FITS[name]["params"]
    )


@pytest.mark.parametrize("name", CASES)
def test_fit_measures(name):
    assert_measures_agree(fitted(name).fit_measures(), FITS[name]["measures"])


@pytest.mark.parametrize("name", having("r2"))
def test_r2(name):
    for ours, theirs in zip(by_group(name, fitted(name).r2()), FITS[name]["r2"], strict=True):
        assert set(ours.index) == set(theirs)
        assert_agrees(ours[list(theirs)], list(theirs.values()), "index")


@pytest.mark.parametrize("name", having("moments"))
def test_implied_moments_and_residual_correlations(name):
    parts = by_group(name, fitted(name).implied()), by_group(name, fitted(name).residual_correlations())
    for implied, residuals, theirs in zip(*parts, FITS[name]["moments"], strict=True):
        names, half = theirs["names"], np.triu_indices(len(theirs["names"]))
        assert set(implied.index) == set(residuals.index) == set(names)
        assert_agrees(implied.loc[names, "mean"], theirs["mean"], "estimate", "mean")
        assert_agrees(implied.loc[names, names].to_numpy()[half], theirs["cov"], "estimate", "cov")
        assert_agrees(residuals.loc[names, names].to_numpy()[half], theirs["residual"], "index", "residual")


@pytest.mark.parametrize("name", having("reliability"))
def test_reliability(name):
    for ours, theirs in zip(by_group(name, fitted(name).reliability()), FITS[name]["reliability"], strict=True):
        for column in ("omega", "ave"):
            values = ours.loc[theirs["factor"], column] if ours.ndim == 2 else [ours[column]]
            assert_agrees(values, theirs[column], "index", column)


@pytest.mark.parametrize("name", having("score_test"))
def test_score_test(name):
    assert_agrees(np.sort(fitted(name).score_test()["statistic"]), FITS[name]["score_test"], "mi")


@pytest.mark.parametrize("name", having("modindices"))
def test_modindices(name):
    ours = keyed(fitted(name).modindices(), bool(FITS[name]["groups"]))
    theirs = pd.DataFrame(FITS[name]["modindices"]).set_index("key")
    both = theirs.index.intersection(ours.index)
    for column in ("mi", "epc"):
        assert_agrees(ours.loc[both, column], theirs.loc[both, column], column)


@pytest.mark.parametrize("name", having("modindices"))
def test_modindices_has_all_that_lavaan_has(name):
    """But for those that make an outcome of a given predictor, or free a fixed loading."""
    ours, stored = keyed(fitted(name).modindices(), bool(FITS[name]["groups"])), FITS[name]["params"]
    given = {key.partition("~")[0] for key, is_given in zip(stored["key"], stored["given"], strict=True) if is_given}
    theirs = pd.DataFrame(FITS[name]["modindices"]).set_index("key")
    theirs = theirs.loc[[key for key in theirs.index if not given & {*re.split(r"~~|\|", key), key.partition("~")[0]}]]
    stated = [key for key in stored["key"] if "=~" in key]
    assert list(theirs.index.difference(ours.index).difference(stated)) == []


@pytest.mark.parametrize("name", having("theta") + having("posterior"))
def test_scores(name):
    theirs = pd.DataFrame(FITS[name].get("theta") or FITS[name]["posterior"]).set_index("row")
    ours = fitted(name).theta().rename(columns=lambda column: column.removesuffix("_within"))
    assert_agrees(ours.loc[theirs.index, theirs.columns], theirs, "score")


@pytest.mark.parametrize("name", CASES)
def test_the_exported_text_is_the_same_model_in_lavaan(name):
    theirs = FITS[name]["exported"]
    assert digest(fitted(name).syntax("lavaan")) == theirs["digest"], "The text has changed. Rerun sem.R."
    assert_agrees(theirs["logl"], fitted(name).llf, "llf")
    assert_agrees(theirs["df"], FITS[name]["measures"]["df"], "count")


@pytest.mark.parametrize("name", CASES)
def test_the_exported_text_is_the_same_model_here(name):
    given, text = CASES[name], fitted(name).syntax("lavaan")
    options = {key: value for key, value in given["options"].items() if key in ("group", "weights", "cluster")}
    data = table(given["data"])
    for column, first, second in re.findall(r"# (\w+) stands for \W?(\w+):(\w+)", text):
        data = data.assign(**{column: data[first] * data[second]})
    again = ct.sem(data, text, bounds={}, **options)
    assert_agrees([again.llf, again.aic], [fitted(name).llf, fitted(name).aic], "llf")
