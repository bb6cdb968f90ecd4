"""Tables of Polars and Arrow give what those of pandas give, wherever a table is taken."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from made_up import BOUNDS, item_table, responses, right_wrong, with_gaps
from made_up_classes import two_classes
from made_up_units import panel
from pandas.testing import assert_frame_equal

import contirt as ct

N = 200
DATA = with_gaps(responses(4, N), 0.1).assign(g=np.where(np.arange(N) % 3, "a", "b"), x=np.arange(N) % 7)
OPTIONS = {"bounds": BOUNDS, "group": "g", "covariates": "x"}
FORMS = {
    "polars": pl.from_pandas,
    "lazy": lambda t: pl.from_pandas(t).lazy(),
    "arrow": lambda t: pl.from_pandas(t).to_arrow(),
}


@pytest.fixture(params=FORMS)
def convert(request):
    return FORMS[request.param]


def test_fitting_and_scoring(convert):
    found, expected = ct.crm(convert(DATA), **OPTIONS), ct.crm(DATA, **OPTIONS)
    assert_frame_equal(found.item_params(), expected.item_params())
    assert_frame_equal(found.theta(convert(DATA[["q3", "q1", "g"]])), expected.theta(DATA[["q1", "q3", "g"]]))


def test_a_long_table(convert):
    long = DATA.reset_index().melt(["index", "g", "x"])
    found, expected = (
        ct.crm(ct.Responses.from_long(each, person="index", item="variable", response="value", **OPTIONS))
        for each in (convert(long), long)
    )
    assert_frame_equal(found.theta(), expected.theta())


def test_tables_of_items_and_of_theta(convert):
    items, theta = item_table(4), pd.DataFrame({"theta": [-1.0, 2.0]})
    table = convert(items.rename_axis("item").reset_index())
    found, expected = ct.Calibration(table, bounds=BOUNDS), ct.Calibration(items, bounds=BOUNDS)
    assert_frame_equal(found.expected_score(convert(theta)), expected.expected_score(theta))
    assert ct.crm(DATA, fixed=table, **OPTIONS).llf == ct.crm(DATA, fixed=items, **OPTIONS).llf


def test_true_false_and_null():
    data = with_gaps(right_wrong(5, N), 0.1)
    assert ct.rasch(pl.from_pandas(data).cast(pl.Boolean)).llf == ct.rasch(data).llf


@pytest.mark.parametrize(("kind", "reference"), [(pl.Categorical, "a"), (pl.Enum(["b", "a"]), "b")])
def test_only_an_enum_orders_the_groups(kind, reference):
    in_arrow = DATA.astype({"g": pd.CategoricalDtype(["b", "a"], ordered=reference == "b")})
    for each in (pl.from_pandas(DATA).cast({"g": kind}), pa.table(in_arrow)):
        assert ct.crm(each, **OPTIONS).latent_params().index[0] == reference


def test_a_bad_cell_is_named_by_its_position(convert):
    with pytest.raises(ct.DataError, match="'q2' has 140 in row 17"):
        ct.crm(convert(DATA.assign(q2=DATA["q2"].mask(DATA.index == 17, 140))), **OPTIONS)


def test_a_column_has_no_labels_and_is_matched_by_position():
    fit = ct.mixture(two_classes(300)[0].sample(frac=1, random_state=0), bounds=BOUNDS, starts=2, random_state=0)
    outcome = fit.class_probabilities()[1] + np.arange(300) % 3
    assert_frame_equal(fit.distal(pl.Series(outcome.to_numpy())).table, fit.distal(outcome).table)


def test_moments_as_polars_gives_them():
    values = responses(4, N) / 50
    table, cov = pl.from_pandas(values), pl.from_pandas(values.cov())
    expected = ct.crm(ct.Responses.from_moments(values.mean(), values.cov(), N, bounds=BOUNDS)).item_params()
    for mean in (table.mean(), pl.Series(table.mean().row(0))):
        assert_frame_equal(ct.crm(ct.Responses.from_moments(mean, cov, N, bounds=BOUNDS)).item_params(), expected)


def test_occasions_are_named_by_their_dates():
    days = [date(2020, 1, 1), date(2020, 2, 1), date(2020, 3, 1)]
    table = pl.from_pandas(panel(4, 80).iloc[:, :6]).with_columns(pl.col("time").replace_strict([0, 1, 2], days))
    fit = ct.longitudinal(table, person="id", time="time", bounds=BOUNDS)
    assert fit.change(source=days[0], target=days[2])["change"].notna().all()
