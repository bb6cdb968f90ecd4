"""A Dask frame gives the fit that pandas gives, without ever being gathered."""

import os
import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from made_up import BOUNDS, heaped, responses, right_wrong, with_gaps
from made_up_fits import KINDS, data_of, fit_of
from pandas.testing import assert_frame_equal, assert_series_equal

import contirt as ct
from contirt.data import frames
from contirt.data.partitioned import pilot
from contirt.data.partitioned import responses as partitioned

N = 600
RNG = np.random.default_rng(11)
THETA = RNG.normal(size=N)
PERSONS = pd.DataFrame(
    {
        "g": RNG.choice(["c", "a", "b"], N, p=[0.6, 0.36, 0.04]),
        "w": RNG.uniform(0.3, 3, N) * (np.arange(N) % 50 > 0),
        "c": RNG.integers(14, size=N),
        "s": RNG.choice(["u", "v"], N),
        "n": RNG.integers(4, size=N),
        "x": np.where(np.arange(N) % 97, 20 + THETA + RNG.normal(size=N), np.nan),
        "z": RNG.normal(size=N),
        "town": RNG.choice(["p", "q", "r"], N, p=[0.5, 0.47, 0.03]),
    }
)
ITEMS = ["q1", "q2", "q3", "q4"]
PLAIN = responses(4, N, theta=THETA).join(PERSONS)
CENSORED = with_gaps(heaped(4, N), 0.1).join(PERSONS)
ABOUT = {"items": ITEMS, "bounds": BOUNDS}


@pytest.fixture
def never_gathered(monkeypatch):
    """With a pilot that is a small part of the data, and no room for the rest."""
    monkeypatch.setattr(pilot, "ROWS", 120)
    monkeypatch.setattr(partitioned, "MOST_GATHERED", 0)
    monkeypatch.setattr(frames, "MOST_GATHERED", 0)
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):  # quicker for so few rows
        yield


def in_parts(data, by=None):
    """Uneven partitions, of which the first and another are empty."""
    data = data if by is None else data.sort_values(by, kind="stable")
    cuts = [0, 0, 3, len(data) // 3, len(data) // 3, len(data)]
    return dd.from_map(lambda k: data.iloc[cuts[k] : cuts[k + 1]], range(5), meta=data.iloc[:0])


def assert_same_fit(found, expected, tolerance=1e-5):
    close = {"rtol": tolerance, "atol": tolerance}
    assert (found.nobs, found.boundary, found.rounding) == (expected.nobs, expected.boundary, expected.rounding)
    assert found.converged and found.llf == pytest.approx(expected.llf, abs=10 * tolerance)
    assert_frame_equal(found.sem_params(standardized=True), expected.sem_params(standardized=True), **close)
    assert_frame_equal(found.item_params(), expected.item_params(), **close)
    assert_frame_equal(found.latent_params(), expected.latent_params(), **close)
    assert_frame_equal(found.conf_int(), expected.conf_int(), **close)
    assert_frame_equal(pd.DataFrame(found.reliability()), pd.DataFrame(expected.reliability()), **close)
    scores = found.theta()
    assert isinstance(scores, dd.DataFrame)
    assert_frame_equal(scores.compute().sort_index(), expected.theta().sort_index(), **close)


# The other kinds gather the table.
@pytest.mark.parametrize("kind", [kind for kind, (_, data, _) in KINDS.items() if "id" not in data and kind != "efa"])
def test_every_kind_of_fit(kind, never_gathered):
    estimator, data, options = KINDS[kind]
    found = estimator(in_parts(data), **({} if estimator is ct.rasch else {"bounds": BOUNDS}) | options)
    assert_same_fit(found, fit_of(kind), 2e-4)


@pytest.mark.parametrize("data", [PLAIN, CENSORED], ids=["complete", "censored"])
@pytest.mark.parametrize(
    "options",
    [
        {"group": "g", "weights": "w", "reference": "b"},
        {"group": "g", "cluster": "c", "covariates": ["x"]},
        {"cluster": "c", "strata": "s", "weights": "w", "covariates": ["z", "town"]},
        {"group": "s", "cluster": "town", "moderators": ["x"], "weights": "w"},
        {"frequencies": "n", "group": "s"},
    ],
    ids="+".join,
)
def test_designs_in_partitions_that_are_sorted(data, options, never_gathered):
    assert_same_fit(ct.crm(in_parts(data, "g"), **ABOUT, **options), ct.crm(data, **ABOUT, **options), 1e-4)


def test_a_lavaan_model_with_a_product_and_its_order_of_groups(never_gathered):
    data = CENSORED.assign(x=CENSORED["x"] - 20)
    data.loc[:5, ITEMS] = np.nan
    text, options = "f =~ q1 + q2 + q3 + q4\nf ~ x + z + x:z", {"bounds": BOUNDS, "group": "s"}
    assert_same_fit(ct.sem(in_parts(data), text, **options), ct.sem(data, text, **options), 1e-4)


@pytest.mark.parametrize("points", [None, 1])
def test_a_complete_rasch_table(points, never_gathered):
    data = right_wrong(5, N).join(PERSONS[["s"]])
    options = {"group": "s", "quadrature_points": points}
    assert_same_fit(ct.rasch(in_parts(data, "s"), **options), ct.rasch(data, **options), 1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"group": "g", "weights": "w", "covariates": ["x", "z"]}], ids=["plain", "design"]
)
def test_the_test_of_fit_of_complete_logits_is_summed(options, never_gathered):
    found, expected = (ct.crm(data, **ABOUT, **options) for data in (in_parts(PLAIN, "g"), PLAIN))
    assert_series_equal(found.fit_measures(), expected.fit_measures(), rtol=1e-5, atol=1e-6)
    assert str(found.summary()) == str(expected.summary())


@pytest.mark.parametrize("kind", ["inflated", "classes", "moderated"])
def test_a_summary_lacks_only_the_test_of_fit(kind, never_gathered):
    estimator, data, options = KINDS[kind]
    found, expected = estimator(in_parts(data), bounds=BOUNDS, **options).summary(), fit_of(kind).summary()
    for title, table in expected.tables.items():
        if not title.startswith(("Model fit", "Estimation")):
            assert_frame_equal(found.tables[title], table, rtol=1e-3, atol=1e-3)


def test_the_ladder_of_invariance_is_summed(never_gathered):
    found, expected = (ct.invariance(ct.crm(data, **ABOUT, group="s")) for data in (in_parts(PLAIN), PLAIN))
    assert_frame_equal(found.table, expected.table, rtol=1e-4, atol=1e-5)


def test_rounding_is_judged_on_the_rows_that_pandas_takes(never_gathered):
    options = {**ABOUT, "group": "g", "frequencies": "n", "reference": "c", "boundary": "half_step"}
    found, expected = (ct.crm(data, **options)._found.responses for data in (in_parts(CENSORED), CENSORED))
    for one, other in zip(found.spaced(40), expected.spaced(40), strict=True):
        np.testing.assert_array_equal(one.table(), other.table())


@pytest.mark.parametrize("options", [{}, {"strata": "s"}], ids=["summed", "gathered"])
def test_categories_that_each_partition_found_are_sorted(options):
    data = PLAIN.sort_values("g", ascending=False).reset_index(drop=True)
    fit = ct.crm(in_parts(data).astype({"g": "category"}), **ABOUT, group="g", **options)
    assert fit.latent_params().index.tolist() == ["a", "b", "c"]


def test_the_pilot_is_small_and_has_what_is_rare(never_gathered):
    data = responses(4, 5000).assign(g=np.where(np.arange(5000) % 400 == 7, "rare", "common"))
    data.loc[data.index % 700 != 7, "q4"] = np.nan
    found = ct.crm(in_parts(data), bounds=BOUNDS, group="g", equal=["alpha", "b", "a"])._found.responses
    assert found.pilot.nobs < 200 and found.pilot.group_sizes[1] == 13 and found.pilot.item_counts[:, 3].sum() == 8


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("q2", 140.0, "In partition 4: Item 'q2' has 140 in row 450, outside"),
        ("q2", "n/a", "In partition 4: Column 'q2' has 'n/a' in row 450, which is not a number"),
        ("w", -1.0, "'w' has -1.0 in row 450 of partition 4. A weight"),
        ("c", np.nan, "partition 4.*Every person needs a cluster"),
        ("z", np.inf, "'z' has inf in row 450 of partition 4"),
    ],
)
def test_a_bad_cell_is_named(column, cell, message, never_gathered):
    data = PLAIN.assign(w=1.0, **{column: PLAIN[column].astype(type(cell))} if column != "w" else {})
    data.loc[450, column] = cell
    with pytest.raises(ct.DataError, match=message):
        ct.crm(in_parts(data), **ABOUT, weights="w", cluster="c", covariates="z")


def test_a_frame_with_no_rows_or_changing_ones_is_refused(never_gathered):
    with pytest.raises(ct.DataError, match="has no rows"):
        ct.crm(in_parts(PLAIN).query("z > 99"), **ABOUT)
    lengths = iter(range(N, 0, -1))
    with pytest.raises(ct.DataError, match="other rows than when it was first read"):
        ct.crm(dd.from_map(lambda _: PLAIN[: next(lengths)], [0], meta=PLAIN[:0]), **ABOUT)


def test_diagnostics_and_workflows_gather_the_persons():
    options = {**ABOUT, "group": "s", "weights": "w", "cluster": "c", "reference": "v"}
    found, expected = ct.crm(in_parts(CENSORED), **options), ct.crm(CENSORED, **options)
    close = {"rtol": 1e-4, "atol": 1e-4}
    assert_frame_equal(found.item_fit(), expected.item_fit(), **close)
    assert_series_equal(found.fit_measures(), expected.fit_measures(), **close)
    assert_frame_equal(ct.sensitivity(found).table, ct.sensitivity(expected).table, rtol=1e-3, atol=1e-3)
    assert_frame_equal(ct.invariance(found).table, ct.invariance(expected).table, **close)


def test_what_needs_everyone_in_memory_says_so(never_gathered):
    fit = ct.crm(in_parts(PLAIN), **ABOUT)
    for request in (fit.item_fit, fit.residuals, fit.plausible_values, lambda: ct.bootstrap(fit)):
        with pytest.raises(ct.ModelError, match=r"every person in memory.*Fit a sample"):
            request()
    with pytest.raises(ct.DataError, match="whole table in memory"):
        ct.multilevel(in_parts(PLAIN), cluster="c", **ABOUT)


@pytest.mark.parametrize("kind", ["occasions", "levels"])
def test_the_rows_of_a_unit_are_brought_together(kind):
    estimator, _, options = KINDS[kind]
    parts, expected = in_parts(data_of(kind), "q1"), fit_of(kind)
    assert_frame_equal(expected.calibration.theta(parts).compute().sort_index(), expected.theta(), atol=1e-5)
    assert estimator(parts, bounds=BOUNDS, **options).llf == pytest.approx(expected.llf, abs=1e-3)


def test_scores_are_lazy_and_options_are_checked_at_once():
    fit, read = fit_of("groups"), []
    data = data_of("groups")
    parts = dd.from_map(lambda k: read.append(k) or data[k::2], [0, 1], meta=data[:0])
    scores = fit.scale_scores(parts)
    with pytest.raises(ct.ModelError, match="method="):
        fit.theta(parts, method="map")
    assert not read
    assert_frame_equal(scores.compute().sort_index(), fit.scale_scores())


def test_a_fit_keeps_its_errors_when_its_files_are_gone(tmp_path):
    CENSORED.to_parquet(tmp_path / "all.parquet")
    options = {**ABOUT, "covariates": "z"}
    kept = pickle.dumps(ct.crm(dd.read_parquet(tmp_path / "all.parquet"), **options))
    (tmp_path / "all.parquet").unlink()
    assert_frame_equal(pickle.loads(kept).item_params(), ct.crm(CENSORED, **options).item_params(), atol=1e-5)


def test_a_worker_may_die_during_the_fit(tmp_path):
    def rows(number):
        with open(tmp_path / "reads", "a") as file:
            file.write(".")
            if file.tell() == 14:  # in the midst of the search
                file.close()
                os._exit(1)
        return CENSORED[number::3]

    parts = dd.from_map(rows, range(3), meta=CENSORED[:0])
    options = {**ABOUT, "group": "s", "cluster": "c"}
    cluster = LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        before = client.run(os.getpid)
        found = ct.crm(parts, **options).item_params()
        assert client.run(os.getpid) != before
    assert_frame_equal(found, ct.crm(CENSORED, **options).item_params(), atol=1e-5)
