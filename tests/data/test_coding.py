"""The step, the margin and the choice of a treatment at the bounds."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, responses
from strict import assert_allclose

import contirt as ct
from contirt.data.treatment import treated

SMOOTH = responses(4, 1000)
WHOLE = SMOOTH.round().clip(1, 99)


def read(data, bounds=BOUNDS, **options):
    return ct.Responses.from_wide(data, bounds=bounds, **options)


def starting(data, *values):
    data = data.copy()
    data.iloc[: len(values), 0] = values
    return data


@pytest.mark.parametrize("unit", [1, 0.01, 1 / 7, 1e6])
def test_the_step_follows_the_unit(unit):
    assert_allclose(read(WHOLE * unit, (0, 100 * unit), reverse="q2").coding.step, unit, rtol=1e-8)


def test_no_single_cell_sets_the_step():
    assert_allclose(read(starting(WHOLE, 50.001)).coding.step, 1)


def test_the_step_is_at_least_a_thousandth_of_the_range():
    assert_allclose(read(SMOOTH).coding.step, 0.1)


def test_items_with_the_same_bounds_share_a_step_unless_it_is_given_or_clearly_coarser():
    data = WHOLE.assign(q2=(WHOLE["q2"] // 10) * 10, q4=(WHOLE["q4"] / 5).round() * 5 + 100)
    bounds = {"q1": BOUNDS, "q2": BOUNDS, "q3": BOUNDS, "q4": (100, 200)}
    assert_allclose(read(data, bounds, step={"q3": 2}).coding.step, [1, 10, 2, 5])
    assert_allclose(read(data[:6], bounds, step={"q3": 2}).coding.step[1], read(data[:6], bounds).coding.step[0])


def test_a_rare_item_of_a_large_bank_has_its_step_from_all_its_responses():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(0, 101, (60_000, 20)), dtype=float)
    data["rare"] = pd.Series(rng.integers(0, 51, 200), index=rng.permutation(len(data))[:200])
    assert_allclose(read(data, {**dict.fromkeys(range(20), BOUNDS), "rare": (0, 50)}).coding.step, 1)


def test_within_half_a_step_is_on_the_bound_once_some_response_is():
    found = read(starting(WHOLE, 0, 0.4, 0.5, 0.6, 99.7))
    assert_allclose(found.coding.margin, 0.5)
    assert found.bound_counts[0, :, 0].tolist() == [3, 1]
    assert_allclose(found.coding.moved_inside(found.grid)[0, :4], np.log([0.5 / 99.5] * 3 + [0.6 / 99.4]))


def test_the_margin_narrows_where_no_response_is_on_a_bound():
    found = read(starting(WHOLE, 0.01))
    assert not found.bound_counts.any()
    assert_allclose(found.coding.moved_inside(found.grid)[0, 0], np.log(0.01 / 99.99))


def test_new_data_gets_the_margin_of_the_fit():
    fit = ct.crm(starting(WHOLE, 0), bounds=BOUNDS, engine="native")
    scores = fit.theta(pd.DataFrame({"q1": [0, 0.01, 0.5, 0.6]}))["theta"]
    assert_allclose(scores[:3], scores[0])
    assert scores[3] > scores[0]


@pytest.mark.parametrize(
    ("n", "heaped", "boundary"),
    [(1000, 10, "half_step"), (1000, 11, "censored"), (100, 4, "half_step"), (100, 5, "censored")],
)
def test_auto_censors_beyond_one_percent_and_four_responses(n, heaped, boundary):
    assert treated(read(starting(WHOLE[:n], 0, *[100] * (heaped - 1)))).coding.boundary == boundary
