"""Groups, weights, clusters and covariates."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, responses
from strict import assert_allclose

import contirt as ct

DATA = responses(4, 120)
ROW = np.arange(120)


def fit(data, **options):
    return ct.crm(data, bounds=BOUNDS, engine="native", **options)


def but(values, cell):
    column = pd.Series(values, DATA.index, dtype=object)
    column[17] = cell
    return column


def test_whole_weights_are_repeated_rows_in_any_unit():
    counts = ROW % 3
    weighted = fit(DATA.assign(w=counts * 1e6), weights="w")
    assert_allclose(weighted.params, fit(DATA.loc[DATA.index.repeat(counts)]).params, rtol=1e-5)
    assert weighted.nobs == 80
    assert weighted.theta()["theta"].notna().all()


def test_copies_within_a_cluster_add_no_precision():
    twice = pd.concat([DATA.assign(c=ROW)] * 2)
    assert_allclose(fit(twice, cluster="c").bse, fit(DATA).bse * np.sqrt(120 / 119), rtol=1e-5)


def test_groups_are_in_sorted_or_categorical_order_and_a_blank_is_left_out():
    group = but(np.where(ROW % 2, "b", "a"), " ")
    plain = fit(DATA.assign(g=group), group="g")
    assert list(plain.latent_params().index) == ["a", "b"]
    assert plain.nobs == 119 and np.isnan(plain.theta()["theta"][17])
    ordered = pd.Categorical(group.replace(" ", None), ["unused", "b", "a"])
    assert list(fit(DATA.assign(g=ordered), group="g").latent_params().index) == ["b", "a"]


def test_text_covariates_are_dummy_coded_and_numeric_text_is_not():
    labels = np.array(["x", "y", "z"])[ROW % 3]
    coded = fit(DATA.assign(c=labels, age=(ROW % 7).astype(str)), covariates=["c", "age"])
    by_hand = fit(DATA.assign(y=labels == "y", z=labels == "z", age=ROW % 7), covariates=["y", "z", "age"])
    assert_allclose(coded.sem_params()["est"], by_hand.sem_params()["est"], atol=1e-6)


@pytest.mark.parametrize(
    ("role", "column", "words"),
    [
        ("weights", but(1.0, np.nan), "'c' has nan in row 17.*drop the row"),
        ("weights", but(1.0, -2), "'c' has -2 in row 17"),
        ("weights", but(1.0, "heavy"), "'c' has 'heavy' in row 17"),
        ("cluster", but(ROW // 6, None), "row 17.*needs a cluster"),
        ("cluster", 1, "single cluster"),
        ("group", "all", "the one group 'all'"),
        ("group", but("a", "b"), "Group 'b' has 1 persons"),
        ("group", but(ROW % 2, "1"), "both 1 and '1'"),
        ("group", np.nan, "No row has"),
        ("group", but("a", ["b"]), "holds lists"),
        ("covariates", but(ROW % 9, "n/a"), "'n/a' in row 17.*set it to NaN"),
        ("covariates", but(ROW % 9, np.inf), "inf in row 17"),
        ("covariates", [f"name {row}" for row in ROW], "120 distinct labels"),
        ("covariates", 3, "'c' is constant"),
    ],
)
def test_refusals(role, column, words):
    with pytest.raises(ct.DataError, match=words):
        fit(DATA.assign(c=column), **{role: "c"})


def test_values_in_place_of_a_name():
    with pytest.raises(ct.DataError, match=r"weights= takes the name.*data\.assign"):
        fit(DATA, weights=np.ones(120))
