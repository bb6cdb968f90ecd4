"""Groups, weights, clusters and covariates."""

import io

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


def test_text_covariates_are_dummy_coded_and_numbers_of_any_type_are_not():
    labels = np.array(["x", "y", "z"])[ROW % 3]
    coded = fit(DATA.assign(c=labels, age=(ROW % 7).astype(object)), covariates=["c", "age"])
    by_hand = fit(DATA.assign(y=labels == "y", z=labels == "z", age=ROW % 7), covariates=["y", "z", "age"])
    assert_allclose(coded.sem_params()["est"], by_hand.sem_params()["est"], atol=1e-6)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("codes", [["001", "002", "007"], ["1", "2", "7"], ["01", "02", "9A"]])
def test_codes_held_as_text_are_levels(codes, dtype):
    coded = fit(DATA.assign(c=pd.Series(np.array(codes)[ROW % 3], dtype=dtype)), covariates="c")
    by_hand = fit(DATA.assign(y=ROW % 3 == 1, z=ROW % 3 == 2), covariates=["y", "z"])
    assert_allclose(coded.sem_params()["est"], by_hand.sem_params()["est"], atol=1e-6)


@pytest.mark.parametrize("as_text", [True, False])
def test_codes_match_after_a_trip_through_a_file(as_text, tmp_path):
    text = DATA.assign(c=but(np.array(["001", "002", "007"])[ROW % 3], None), g=np.where(ROW < 60, "01", "02"))
    numbers = pd.read_csv(io.StringIO(text.to_csv(index=False)))
    old, new = (text, numbers.assign(c=numbers["c"].astype("category")))[:: 1 if as_text else -1]
    fitted = fit(old, covariates="c", group="g")
    fitted.calibration.save(tmp_path / "saved.json")
    scores = ct.load(tmp_path / "saved.json").theta(new, covariates=True)["theta"]
    assert_allclose(scores.drop(17), fitted.theta(covariates=True)["theta"].drop(17))


@pytest.mark.parametrize(("code", "words"), [(1, "any of '001', '01'.*dtype=str"), (3, "not seen"), ("7", "not seen")])
def test_a_code_that_matches_no_single_level_is_refused(code, words):
    fitted = fit(DATA.assign(c=np.array(["001", "01", "007"])[ROW % 3]), covariates="c")
    with pytest.raises(ct.DataError, match=words):
        fitted.theta(DATA.assign(c=code), covariates=True)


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
        ("covariates", (ROW % 9 / 2).astype(str), "amounts or codes.*to_numeric.*category"),
        ("covariates", (18 + ROW % 50).astype(str), "amounts or codes"),
        ("covariates", but((ROW % 9).astype(str), "n/a"), "'n/a' in row 17"),
        ("covariates", [f"{row % 9},5" for row in ROW], "decimal=','"),
        ("covariates", [f"{row % 9}%" for row in ROW], "percent signs"),
        ("covariates", 3, "'c' is constant"),
    ],
)
def test_refusals(role, column, words):
    with pytest.raises(ct.DataError, match=words):
        fit(DATA.assign(c=column), **{role: "c"})


@pytest.mark.parametrize("code", [-9, 999])
def test_a_missing_code_in_a_covariate_is_refused(code):
    with pytest.raises(ct.DataError, match=f"'age' has {code}.* in row 17.*set it to NaN"):
        fit(DATA.assign(age=but(18 + ROW % 60, code)), covariates="age", missing_codes=[code, "absent"])


def test_a_covariate_may_pass_through_a_missing_code():
    assert fit(DATA.assign(c=ROW % 3 - 1, d=ROW - 60), covariates=["c", "d"], missing_codes=[-1, -9]).nobs == 120


def test_values_in_place_of_a_name():
    with pytest.raises(ct.DataError, match=r"weights= takes the name.*data\.assign"):
        fit(DATA, weights=np.ones(120))
