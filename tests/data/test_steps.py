"""The step of each item and group is found from the responses, or passed on by anchors."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, in_steps, item_table, responses, right_wrong, with_gaps
from strict import assert_allclose

import contirt as ct

ITEMS = item_table(5)
FINE = responses(ITEMS, 600)
GROUP = np.array(["x", "y", "z"])[np.arange(600) % 3]


def steps_of(data, layout="wide", **options):
    """Of each group, as lists."""
    if layout == "wide":
        found = ct.Responses.from_wide(data, bounds=BOUNDS, **options)
    else:
        long = data.reset_index().melt(["index", *data.columns.intersection(["g"])]).dropna()
        found = ct.Responses.from_long(
            long, person="index", item="variable", response="value", bounds=BOUNDS, **options
        )
    return [coding.step.tolist() for coding in found.codings]


each_layout = pytest.mark.parametrize("layout", ["wide", "long"])


@each_layout
@pytest.mark.parametrize("steps", [[1] * 5, [12.5] * 5, [1, 1, 10, 1, 5], [0.5, 25, 0.5, 2, 0.5], [5, 5, 5, 20, 10]])
@pytest.mark.parametrize("gaps", [0, 0.7])
def test_each_item_has_its_step(steps, gaps, layout):
    assert steps_of(with_gaps(in_steps(FINE, steps), gaps), layout) == [steps]


@each_layout
@pytest.mark.parametrize("gaps", [0, 0.7])
def test_each_group_has_its_steps(gaps, layout):
    steps = {"x": [1, 1, 1, 1, 5], "y": [10] * 5, "z": [1, 20, 1, 1, 5]}
    data = with_gaps(in_steps(FINE, np.array([steps[label] for label in GROUP])), gaps).assign(g=GROUP)
    assert steps_of(data, layout, group="g") == list(steps.values())


def test_a_group_with_few_answers_to_each_item_shows_its_step_in_all_of_them():
    data = responses(12, 204).round().assign(g=["many"] * 200 + ["some"] * 4)
    data.iloc[200:, :12] = in_steps(data.iloc[200:, :12], 10)
    assert steps_of(data, group="g") == [[1] * 12, [10] * 12]


@pytest.mark.parametrize("reference", ["x", "y", "z"])
def test_steps_stay_with_their_group_whichever_is_the_reference(reference):
    steps = {"x": 1, "y": 10, "z": 5}
    data = in_steps(FINE, pd.Series(GROUP).map(steps).to_numpy()[:, None]).assign(g=GROUP)
    found = ct.crm(data, bounds=BOUNDS, group="g", reference=reference).calibration.steps
    assert found.columns[0] == reference
    assert found.to_dict("list") == {label: [step] * 5 for label, step in steps.items()}


def test_a_stated_step_is_kept():
    assert steps_of(in_steps(FINE, [1, 1, 10, 10, 1]), step={"q3": 2}) == [[1, 1, 2, 10, 1]]
    data = in_steps(FINE, np.where(GROUP == "y", 10, 1)[:, None]).assign(g=GROUP)
    assert steps_of(data, group="g", step=1) == [[1] * 5] * 3


def test_items_with_other_bounds_have_their_own_step():
    data = FINE.round().assign(q1=(FINE["q1"] / 25).round() + 1).join(right_wrong(1, 600))
    fit = ct.crm(data, bounds=dict.fromkeys(ITEMS.index, BOUNDS) | {"q1": (1, 5)}, items=list(data), binary="r1")
    assert fit.calibration.steps.to_dict() == dict.fromkeys(data, 1)
    assert "coarser" not in str(fit.summary())


def test_a_few_slips_do_not_hide_a_step_and_many_responses_off_it_do():
    for off, step in ((6, 10), (40, 1)):
        data = FINE.round().assign(q2=in_steps(FINE["q2"], 10))
        data.loc[: off - 1, "q2"] = 43
        assert steps_of(data) == [[1, step, 1, 1, 1]]


def test_twelfths_typed_to_one_decimal_are_on_their_grid():
    data = FINE.round(1).assign(q2=in_steps(FINE["q2"], 100 / 12).round(1))
    assert_allclose(steps_of(data), [[0.1, 100 / 12, 0.1, 0.1, 0.1]], rtol=1e-8)


@pytest.mark.parametrize("heaping", [0, 0.5, 0.85])
@pytest.mark.parametrize("persons", [12, 40, 300])
def test_small_or_heaped_samples_show_no_coarser_step(persons, heaping):
    for seed in range(10):
        data = responses(8, persons, seed).round()
        data = data.mask(np.random.default_rng(seed).random(data.shape) < heaping, in_steps(data, 10))
        assert len(np.unique(steps_of(data.assign(g=np.arange(persons) % 4), group="g"))) == 1, seed


def test_an_item_with_two_values_shows_no_grid():
    assert steps_of(FINE.round().assign(q2=np.where(FINE["q2"] > 40, 100, 50))) == [[1] * 5]


def test_continuous_responses_have_the_finest_step():
    assert steps_of(FINE) == [[0.1] * 5]


def anchored(data, resolution, anchors_round=True, **options):
    anchors = ct.Calibration(ITEMS, bounds=BOUNDS, step=resolution, rounding=anchors_round)
    fit = ct.crm(data, bounds=BOUNDS, fixed=anchors, **options)
    return fit.rounding, fit.calibration.steps.unique().tolist()


def test_anchors_pass_on_their_rounding_unless_it_is_declined():
    assert not ct.crm(FINE.round(), bounds=BOUNDS).rounding
    assert anchored(FINE.round(), 1) == (True, [1])
    assert anchored(FINE.round(), 1, anchors_round=False) == (False, [1])
    assert anchored(FINE.round(), 1, rounding=False) == (False, [1])
    assert anchored(FINE.round(), 1, boundary="half_step") == (False, [1])


def test_anchors_pass_on_their_step_where_few_responses_suggest_a_larger():
    few = with_gaps(in_steps(FINE[:14], 0.5), 0.6).dropna(how="all")
    assert steps_of(few)[0][0] > 1
    assert anchored(few, 0.5) == (True, [0.5])


def test_a_few_whole_numbers_have_a_step_of_one():
    assert steps_of(with_gaps(FINE[:14].round(), 0.6).dropna(how="all"))[0][0] == 1


def test_continuous_responses_do_not_take_the_anchors_coarse_step():
    assert anchored(FINE, 25)[1] == [0.1]


@pytest.mark.parametrize("slip", [37.5, 41.3])
def test_a_few_slips_do_not_change_a_coarse_step(slip):
    data = in_steps(FINE, 25)
    data.iloc[:2] = [[slip], [100 - slip]]
    assert_allclose(steps_of(data), 25)


@pytest.mark.parametrize("parts", [3, 7, 12])
def test_shares_typed_as_whole_percents_are_on_their_grid(parts):
    calibration = ct.crm(in_steps(FINE, 100 / parts).round(), bounds=BOUNDS, rounding=True).calibration
    assert_allclose(calibration.steps, 100 / parts)


@pytest.mark.parametrize("bounds", [(-0.5, 100.5), (0, 112)])
def test_a_group_may_answer_in_round_numbers_that_do_not_divide_the_range(bounds):
    data = pd.concat([FINE.round().assign(g="ones"), in_steps(FINE, 10).assign(g="tens")])
    assert ct.crm(data, bounds=bounds, group="g").calibration.steps.iloc[0].tolist() == [1, 10]


def test_a_rounded_item_with_two_values_is_named():
    data = in_steps(FINE, 25)
    with pytest.raises(ct.ModelError, match=r"'q1' take only two values.*binary="):
        ct.crm(data.assign(q1=np.where(FINE["q1"] > 40, 100, 75)), bounds=BOUNDS)


@pytest.mark.parametrize(("theirs", "ours"), [(1, 10), (5, 10), (10, 1), (10, 12.5), (20, 5)])
def test_anchors_keep_their_step_from_responses_that_are_coarser_or_off_their_grid(theirs, ours):
    assert anchored(in_steps(FINE, ours), theirs) == (True, [ours])


def test_a_stated_step_outranks_the_anchors():
    assert anchored(in_steps(FINE, 10), 10, step=5) == (True, [5])


def test_the_anchors_step_also_places_a_response_on_a_bound():
    few = with_gaps(in_steps(FINE[:14], 0.5), 0.6).dropna(how="all")
    few.iloc[0, 0] = 0
    assert steps_of(few)[0][0] > 1
    options = {"bounds": BOUNDS, "fixed": ct.Calibration(ITEMS, bounds=BOUNDS, step=0.5, boundary="censored")}
    assert_allclose(*(ct.crm(few, step=step, rounding=False, **options).llf for step in (None, 0.5)))
