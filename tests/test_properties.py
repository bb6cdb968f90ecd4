"""What must not change a fit, on tables that Hypothesis chooses from a fixed seed."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import BOUNDS, heaped, item_table, responses, with_gaps
from pandas.testing import assert_frame_equal
from strict import assert_allclose

import contirt as ct

SEEDED = settings(max_examples=10, derandomize=True, deadline=None, database=None)
SEEDS = st.integers(0, 2**16)


@st.composite
def cases(draw):
    """Simulated responses, and a treatment of their bounds."""
    count, n, seed = draw(st.integers(4, 7)), draw(st.integers(200, 300)), draw(SEEDS)
    boundary = draw(st.sampled_from(["auto", "half_step", "censored", "inflated"]))
    data = responses(item_table(count, seed), n, seed) if boundary == "auto" else heaped(count, n, seed)
    return with_gaps(data, draw(st.sampled_from([0, 0.15])), seed), boundary


def fit(data, boundary, bounds=BOUNDS, **options):
    return ct.crm(data, bounds=bounds, boundary=boundary, engine="native", **options)


def assert_same(first, second):
    for table in (ct.Fit.item_params, ct.Fit.theta):
        assert_frame_equal(table(first).sort_index(), table(second).sort_index(), rtol=1e-4, atol=1e-5)
    assert_allclose(first.llf, second.llf, atol=1e-4)


@SEEDED
@given(cases(), SEEDS)
def test_the_order_of_rows_and_columns(case, seed):
    data, boundary = case
    shuffled = data.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    assert_same(fit(data, boundary), fit(shuffled, boundary))


@SEEDED
@given(cases(), st.floats(1e-6, 1e6), st.floats(-1000, 1000))
def test_the_unit_and_origin(case, unit, origin):
    data, boundary = case
    assert_same(fit(data, boundary), fit((data + origin) * unit, boundary, (origin * unit, (100 + origin) * unit)))


@SEEDED
@given(cases(), st.sets(st.sampled_from(["q1", "q2", "q3", "q4"]), min_size=1))
def test_reflected_items_that_are_declared_reversed(case, chosen):
    data, boundary = case
    reflected = data.assign(**{item: 100 - data[item] for item in chosen})
    assert_same(fit(data, boundary), fit(reflected, boundary, reverse=chosen))


@SEEDED
@given(cases(), SEEDS)
def test_wide_or_long(case, seed):
    data, boundary = case
    data = data.dropna(how="all")
    rows = data.reset_index().melt("index").dropna().sample(frac=1, random_state=seed)
    long = ct.Responses.from_long(rows, person="index", item="variable", response="value", bounds=BOUNDS)
    assert_same(fit(data.rename_axis("index"), boundary), fit(long, boundary, None))


@SEEDED
@given(cases(), st.lists(st.text() | st.integers(-9, 99) | st.dates(), min_size=7, max_size=7, unique=True))
def test_saving_and_loading(tmp_path_factory, case, names):
    data, boundary = case
    data = data.set_axis(pd.Index(names[: data.shape[1]], dtype=object), axis=1)
    fitted, path = fit(data, boundary, items=list(data)), tmp_path_factory.getbasetemp() / "property.json"
    fitted.calibration.save(path)
    assert_frame_equal(ct.load(path).theta(data), fitted.theta(), rtol=1e-12)


@SEEDED
@given(st.integers(3, 12), st.integers(300, 1000), SEEDS, st.floats(0.05, 2))
def test_either_engine(count, n, seed, spread):
    items = item_table(count, seed)
    data = responses(items.assign(alpha=items["alpha"] * spread), n, seed)
    first, second = (ct.crm(data, bounds=BOUNDS, engine=engine) for engine in ("semopy", "native"))
    assert (first.engine, second.engine) == ("semopy", "native")
    assert np.abs(first.params - second.params).max() < 1e-5
    assert_same(first, second)
