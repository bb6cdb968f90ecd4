"""What must not change a fit, on tables that Hypothesis chooses from a fixed seed."""

from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from made_up import BOUNDS, heaped, item_table, responses, with_gaps
from made_up_studies import NAMES, Study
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


STUDIES = [
    "heaps coarser groups",
    "style weights",
    "pooled factors missing",
    "steps strata clusters",
    "moderators binary correlated",
    "inflated anchors covariates",
    "classes groups",
    "rasch groups moderators",
    "sem groups censored",
    "growth moderators missing",
    "efa weights missing",
    "longitudinal groups censored",
    "longitudinal moderators",
    "trajectories covariates clusters missing",
    "multilevel groups weights censored",
    "level_blocks strata missing",
]


@cache
def fitted(names):
    return (study := Study(names.split())), study.fit()


def shuffled_rows(study, rng):
    study.table = study.table.sample(frac=1, random_state=rng)


def shuffled_items(study, rng):
    study.table = study.table.sample(frac=1, axis=1, random_state=rng)
    if "items" in study.options:
        study.options["items"] = rng.permutation(NAMES).tolist()


def rescaled(study, rng):
    unit, origin, options = rng.choice([0.001, 0.07, 3, 1000]), 50 * rng.integers(-9, 9), study.options
    if "bounds" in options:
        bounded = [item for item in NAMES if item not in options.get("binary", ())]
        study.table[bounded] = (study.table[bounded] + origin) * unit
        for name in {"bounds", "heaps"} & {*options}:
            options[name] = tuple((value + origin) * unit for value in options[name])
        if "step" in options:
            options["step"] = {item: step * unit for item, step in options["step"].items()}
        if isinstance(options.get("rounding"), list):
            options["rounding"] = [step * unit for step in options["rounding"]]


def reflected(study, rng):
    study.options["reverse"] = rng.choice(NAMES, 3, replace=False).tolist()
    for item in study.options["reverse"]:
        ends = (0, 1) if item in study.options.get("binary", ()) else study.options.get("bounds", (0, 1))
        study.table[item] = sum(ends) - study.table[item]


def relabelled(study, rng):
    table = study.table
    for column in ("id", "c", "s"):
        table[column] = [f"no. {code}" for code in rng.permutation(table[column].max() + 1)[table[column]]]
    table["time"] = pd.Timestamp("2020-03-01") + table["time"] * pd.Timedelta(days=int(rng.integers(1, 400)))
    labels = {"A": 7, "B": 3} if "reference" in study.options else {"A": 3, "B": 7}
    table["g"] = table["g"].map(labels)
    if "reference" in study.options:
        study.options["reference"] = labels[study.options["reference"]]


def other_units_of_predictors(study, rng):
    study.table["m"] += rng.uniform(-999, 999)
    if "direct" not in study.options:  # blocks share that item's b where the covariate is zero
        study.table["x"] += rng.uniform(-99, 99)
    study.table[["m", "x"]] *= rng.choice([-1000, -0.5, 0.001, 12], 2)
    study.table["w"] *= rng.choice([0.001, 5000])


def long(study, rng):
    if "sem" not in study.names:  # its outcome is no response
        study.names.append("long")


CHANGES = [shuffled_rows, shuffled_items, rescaled, reflected, relabelled, other_units_of_predictors, long]


def numbers(table):
    return table.select_dtypes("number")


def assert_same_in_any_order(first, second):
    assert_allclose(first.llf, second.llf, atol=1e-3)
    for table in (ct.Fit.item_params, ct.Fit.latent_params):
        found = [np.sort(numbers(table(each)), axis=0) for each in (first, second)]
        assert_allclose(*found, rtol=1e-3, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize("names", STUDIES)
@settings(SEEDED, max_examples=2)
@given(st.lists(st.sampled_from(CHANGES), min_size=1, unique=True), SEEDS)
@example(CHANGES, 0)
def test_the_same_study_written_otherwise(names, changes, seed):
    study, first = fitted(names)
    other, rng = deepcopy(study), np.random.default_rng(seed)
    for change in changes:
        change(other, rng)
    second = other.fit()
    assert_same_in_any_order(first, second)
    assert_frame_equal(numbers(second.theta(other.table).sort_index()), numbers(first.theta()), atol=1e-3)


@pytest.mark.parametrize("names", STUDIES)
def test_frequencies_or_repeated_rows(names):
    counted, repeated = Study([*names.split(), "frequencies"]), Study(names.split())
    repeated.table = repeated.table.loc[repeated.table.index.repeat(repeated.table["k"])]
    if "person" in repeated.options:
        repeated.table["id"] += 1000 * repeated.table.groupby(level=0).cumcount()
    first, second = counted.fit(), repeated.fit()
    assert_same_in_any_order(first, second)
    assert first.bic == pytest.approx(second.bic)
    assert_frame_equal(first.theta(), second.theta().groupby(level=0).first(), atol=1e-3)


@pytest.mark.parametrize("names", STUDIES)
@settings(SEEDED, max_examples=3)
@given(st.integers(2, 4), SEEDS, st.sampled_from(["eap", "ml"]), st.booleans())
def test_a_saved_calibration_scores_in_pieces_as_the_fit_does_at_once(
    tmp_path_factory, names, count, seed, method, covariates
):
    (study, whole), path = fitted(names), tmp_path_factory.getbasetemp() / "property.json"
    whole.calibration.save(path)
    pieces = study.table.groupby(np.random.default_rng(seed).integers(count, size=len(study.unit))[study.unit])
    scores = pd.concat(ct.load(path).theta(piece, method=method, covariates=covariates) for _, piece in pieces)
    assert_frame_equal(scores.sort_index(), whole.theta(method=method, covariates=covariates), atol=1e-5)


def test_a_moderator_far_from_those_fitted_is_refused_over_time():
    study, fit = fitted("longitudinal moderators")
    with pytest.raises(ct.DataError, match="Row 0 has moderators so far"):
        fit.theta(study.table.assign(m=1e6))
