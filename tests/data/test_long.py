"""Long tables and sparse banks."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, responses, with_gaps
from pandas.testing import assert_frame_equal
from strict import assert_allclose

import contirt as ct
from contirt.data.grid import SparseGrid

WIDE = with_gaps(responses(6, 80), 0.1).rename_axis(index="child", columns="passage")
LONG = WIDE.stack().dropna().rename("score").reset_index().rename(lambda row: row + 1000)


def read(data=LONG, **options):
    names = {"person": "child", "item": "passage", "response": "score", "bounds": BOUNDS}
    return ct.Responses.from_long(data, **{**names, **options})


def with_cell(column, value):
    data = LONG.astype({column: object})
    data.loc[1030, column] = value
    return data


def test_persons_items_and_values_and_the_table_is_unchanged():
    data = LONG.sample(frac=1, random_state=0).astype({"passage": "category"})
    before, found = data.copy(), read(data, items=["q3", "q1"], reverse="q1")
    assert_allclose(found.raw().table().T, WIDE.loc[found.persons.index, ["q3", "q1"]], equal_nan=True)
    assert_frame_equal(data, before)


def test_several_columns_identify_a_person():
    found = read(pd.concat([LONG.assign(wave=1), LONG.assign(wave=2)]), person=["child", "wave"])
    assert found.nobs == 160
    assert found.persons.index.names == ["child", "wave"]


def test_blank_lines_and_codes_are_passed_over():
    data = with_cell("score", "absent").reindex([*LONG.index, 0])
    assert read(data, missing_codes="absent").item_counts.sum() == len(LONG) - 1


def test_a_group_may_stand_on_a_persons_last_row_alone():
    group = np.where(LONG["child"].duplicated(keep="last"), "", np.where(LONG["child"] < 30, "a", "b"))
    assert np.bincount(read(LONG.assign(group=group), group="group").persons.group).tolist() == [30, 50]


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (with_cell("score", -99), {}, f"Item '{LONG['passage'][1030]}' has -99 in row 1030"),
        (with_cell("score", "?"), {}, rf"'\?' for item '{LONG['passage'][1030]}' in row 1030"),
        (with_cell("child", None), {}, "'child' is blank in row 1030"),
        (with_cell("passage", "q1 "), {}, "'q1' and 'q1 '"),
        (with_cell("passage", "q9"), {}, "'q9' has 1 responses"),
        (pd.concat([LONG, LONG[:1].set_axis([7])]), {}, "Person 0 has item 'q1' twice, in rows 1000 and 7"),
        (LONG[(LONG["child"] < 40) == (LONG["passage"] < "q4")], {}, "No person links"),
        (LONG.assign(w=LONG.index), {"weights": "w"}, "'w' has more than one value for person 0"),
        (LONG, {"bounds": None}, "give its bounds="),
        (LONG, {"item": "child"}, "a column twice"),
        (LONG, {"person": []}, "person= takes the name of each"),
        (LONG, {"response": "Score"}, "response=.*Did you mean 'score'"),
        (LONG, {"boundary": "censored"}, "boundary= is not an option about the data"),
        (LONG, {"items": np.ones((2, 2))}, "items= takes the name of each"),
    ],
)
def test_refusals(data, options, words):
    with pytest.raises(ct.DataError, match=words):
        ct.crm(read(data, **options))


def test_one_anchor_and_one_other_passage_do_not_identify_the_model():
    data = responses(4, 300)
    kept = np.eye(4, dtype=bool)[1 + np.arange(300) % 3] | (np.arange(4) == 0)
    with pytest.raises(ct.ModelError, match="not identified"):
        ct.crm(data.where(kept), bounds=BOUNDS)


def test_options_beside_responses_are_refused():
    with pytest.raises(ct.DataError, match="when the Responses are made"):
        ct.crm(read(), bounds=BOUNDS)


def test_a_bank_stays_sparse_from_input_to_scores():
    rng, persons, items = np.random.default_rng(0), 20_000, 2000
    child = np.repeat(np.arange(persons), 3)
    passage = (child + np.tile([0, 7, 30], persons)) % items
    data = pd.DataFrame({"child": child, "passage": passage, "score": rng.integers(1, 100, len(child))})
    bank = ct.Calibration(pd.DataFrame({"a": 1.5, "b": 0.0, "alpha": 1.0}, range(items)), bounds=BOUNDS)
    form = pd.DataFrame(data["score"].to_numpy().reshape(-1, 3))
    tracemalloc.start()
    found = read(data)
    scores = bank.theta(found), bank.theta(form)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert isinstance(found.grid, SparseGrid)
    assert_allclose(found.coding.step, 1)
    assert_allclose(*scores, atol=1e-9)
    assert peak < persons * items * 8 / 10
