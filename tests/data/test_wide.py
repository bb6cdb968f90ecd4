"""Wide tables: what is read, and what is refused with which words."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, responses, right_wrong, with_gaps
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from strict import assert_allclose

import contirt as ct

DATA = responses(4, 60).round().clip(1, 99).set_axis([f"p{row}" for row in range(60)])


def read(data=DATA, **options):
    return ct.Responses.from_wide(data, **{"bounds": BOUNDS, **options})


def logits(data=DATA, **options):
    return read(data, **options).grid.table().T


def with_cell(value, dtype=object):
    data = DATA.astype(dtype)
    data.loc["p41", "q3"] = value
    return data


def test_logits_under_bounds_of_each_item_and_reversal():
    data = DATA.assign(q2=DATA["q2"] / 5 - 10)
    expected = np.log(DATA / (100 - DATA)) * [1, 1, -1, 1]
    bounds = {"q4": BOUNDS, "q1": [0, 100], "q2": (-10, 10), "q3": np.array(BOUNDS)}
    found = read(data.assign(note="text"), bounds=bounds, reverse="q3")
    assert found.coding.items == tuple(DATA)
    assert_allclose(found.grid.table().T, expected, atol=1e-12)
    assert_allclose(found.raw().table().T, data, atol=1e-12)


@pytest.mark.parametrize(
    "dtype", ["int8", "Int64", "Float64", "float32", "category", "string", object, "Sparse[float]"]
)
def test_column_types(dtype):
    assert_allclose(logits(DATA.astype(dtype)), logits())


@pytest.mark.parametrize("form", [pd.DataFrame.to_numpy, lambda d: d.to_numpy().tolist(), lambda d: d.to_dict("list")])
def test_arrays_lists_and_dicts(form):
    assert_array_equal(logits(form(DATA)), logits())


def test_masked_cells_are_missing():
    assert np.isnan(logits(np.ma.masked_greater(DATA.to_numpy(), 80))).sum() == (DATA > 80).sum().sum() > 0


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (-99, "-99.*'p41'.*missing_codes="),
        (100.001, "100.001.*'p41'.*widen bounds="),
        (np.inf, "inf.*'p41'.*Correct"),
        ("#NULL!", "'#NULL!'.*'p41'.*missing_codes="),
        ("1_0", "'1_0'.*'p41'"),
        ("12,5", "'12,5'.*'p41'.*decimal=','"),
        ("45%", "'45%'.*'p41'.*percent"),
        (pd.Timestamp("2020-05-01"), "2020-05-01.*'p41'.*date"),
        (1j, "1j.*'p41'"),
    ],
)
def test_a_bad_cell_is_named_with_its_remedy(value, words):
    with pytest.raises(ct.DataError, match=f"'q3' has {words}"):
        read(with_cell(value))


@pytest.mark.parametrize(
    ("value", "dtype", "codes"),
    [
        (-99, float, [-99]),
        (-99, float, {"q3": -99}),
        (-99, float, ["-99"]),
        (" refused ", object, [pd.NA, None, "refused"]),
        (np.float32(99.9), "float32", [99.9]),
        (" ", object, None),
        (pd.NA, "Int64", None),
    ],
)
def test_missing_codes_and_blanks(value, dtype, codes):
    assert np.argwhere(np.isnan(logits(with_cell(value, dtype), missing_codes=codes))).tolist() == [[41, 2]]


def test_a_code_of_one_item_is_a_response_to_another():
    assert not np.isnan(logits(with_cell(98.5), missing_codes={"q1": [98.5]})).any()


def test_bounds_far_from_zero_clip_nothing():
    with pytest.raises(ct.DataError, match="outside its bounds"):
        read(with_cell(-20, float) + 1e9, bounds=(1e9, 1e9 + 100))


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (DATA, {"bounds": None}, "No bounds.*never guessed"),
        (DATA, {"bounds": (100, 100)}, "low < high"),
        (DATA, {"bounds": (0, np.inf)}, "finite"),
        (DATA, {"items": ["q1", "Q2"]}, "Did you mean 'q2'"),
        (DATA, {"items": ["q1", "q2", "q1"]}, "More than one item is named 'q1'"),
        (DATA, {"items": ["q1", "q2", "q3"], "group": "q1"}, "both an item"),
        (DATA, {"group": "nation"}, "group= names 'nation'"),
        (DATA, {"step": 100}, "step of item 'q1'"),
        (DATA, {"binary": ["q1"]}, "'q1'.*only 0 and 1"),
        (DATA, {"reverse": {"q1": False}}, "not a dict"),
        (DATA.to_numpy(), {"reverse": [True, False, False, False]}, "not True or False"),
        (DATA.set_axis(["a", "b", "a", "c"], axis=1), {}, "More than one .* is named 'a'"),
        (DATA.assign(extra=50), {}, "'extra' is constant"),
        (DATA.assign(extra=100 - DATA["q2"]), {}, "'q2', 'extra' are duplicates"),
        (DATA.assign(girl=DATA["q1"] > 50), {}, "'girl' holds True and False"),
        (DATA.assign(extra=np.nan), {}, "'extra' has 0 responses"),
        (DATA.iloc[:6], {}, "Only 6 persons"),
        (DATA.iloc[:0], {}, "Only 0 persons"),
        (DATA.iloc[:, :0], {}, "no item columns"),
        (DATA["q1"], {}, "not this Series"),
        ("scores.csv", {}, "read files with pandas"),
        ((DATA, None), {}, "holds a table"),
        ([[1, 2], [3]], {}, "same length"),
    ],
)
def test_refusals(data, options, words):
    with pytest.raises(ct.DataError, match=words):
        ct.crm(data, **{"bounds": BOUNDS, "engine": "native", **options})


def test_two_items_are_too_few():
    with pytest.raises(ct.ModelError, match="three items"):
        ct.crm(DATA.iloc[:, :2], bounds=BOUNDS)


def test_a_transposed_table_is_refused_before_a_cell_is_read():
    with pytest.raises(ct.DataError, match=r"100,000 items.*transpose"):
        ct.crm(np.full((20, 100_000), -99.0), bounds=BOUNDS)


def test_false_reverses_nothing_even_where_a_column_is_named_zero():
    assert_array_equal(logits(DATA.to_numpy(), reverse=False, binary=False), logits())


def test_options_may_be_iterators():
    found = logits(with_cell(-99), items=iter(DATA), reverse=iter(["q1"]), missing_codes=iter([-99]))
    assert_array_equal(found, logits(with_cell(-99), reverse=["q1"], missing_codes=[-99]))


WRONG = [
    *(True, -1, 2.5, np.nan, pd.NA, 1j, 10**400, "x", b"x", object(), len, np.array(3), np.ones((2, 2))),
    *([[1, 2]], [None], ("q1", []), {"q1": [[1]]}, {"q1": object()}, {1, 2}, DATA["q1"], DATA),
]
OPTIONS = "data bounds items reverse missing_codes step binary group weights cluster covariates boundary reference"


@pytest.mark.parametrize("option", [*OPTIONS.split(), "fixed", "equal", "free", "direct", "se", "model"])
def test_an_option_of_the_wrong_type_is_usable_or_explained(option):
    refused = 0
    for value in WRONG:
        try:
            assert ct.crm(**{"data": DATA, "bounds": BOUNDS, "engine": "native", option: value}).converged
        except (ct.DataError, ct.ModelError):
            refused += 1
    assert refused > len(WRONG) / 3


def test_the_callers_table_and_the_fit_share_nothing():
    data = with_gaps(DATA, 0.05).astype({"q2": object}).assign(weight=2.0, r=right_wrong(1, 60)["r1"].to_numpy())
    data.iloc[3, 0], data.iloc[4, 1] = -99, "none"
    before = data.copy(deep=True)
    fit = ct.crm(data, bounds=BOUNDS, reverse="q1", binary="r", missing_codes=[-99, "none"], weights="weight")
    scores = fit.theta()["theta"].to_numpy()
    fit.theta().index.name = fit.theta(data).index.name = "renamed"
    assert_frame_equal(data, before)
    data.iloc[:, 2] = 50.0
    assert_array_equal(fit.theta()["theta"], scores)


def test_a_row_without_responses_keeps_its_place():
    data = DATA.copy()
    data.loc["p7"] = np.nan
    fit = ct.crm(data, bounds=BOUNDS)
    assert fit.nobs == 59
    assert fit.theta().index.equals(DATA.index)
    assert fit.theta().loc["p7"].fillna(-1).tolist() == [-1, -1, 0]
