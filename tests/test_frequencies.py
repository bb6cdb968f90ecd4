"""A fit with frequencies is that of the repeated rows, and reports on the rows as they were given."""

import pickle

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, responses, right_wrong, with_gaps
from pandas.testing import assert_frame_equal, assert_series_equal
from strict import assert_allclose

import contirt as ct

N, RNG = 160, np.random.default_rng(2)
ROLES = pd.DataFrame({"n": np.resize([2, 0, 1, 4, 1], N), "g": RNG.choice(["a", "b"], N), "x": RNG.normal(size=N)})
ROLES = ROLES.assign(w=RNG.uniform(0.5, 2, N), c=RNG.integers(6, size=N), s=RNG.integers(3, size=N))
ITEMS = responses(4, N)
DATA = ITEMS.join(ROLES).rename(index="p{}".format)
PLAIN = {"items": list(ITEMS), "bounds": BOUNDS}
FIRST = (ROLES["n"].cumsum() - ROLES["n"])[ROLES["n"] > 0]


def both(estimator, data, *model, **options):
    repeated = data.loc[data.index.repeat(data["n"])]
    return estimator(data, *model, frequencies="n", **options), estimator(repeated, *model, **options)


def assert_same_fit(counted, repeated):
    assert (counted.nobs, counted.bic) == (repeated.nobs, repeated.bic)
    assert_frame_equal(counted.sem_params(), repeated.sem_params())
    assert_series_equal(counted.fit_measures(), repeated.fit_measures())


@pytest.mark.parametrize(
    "options",
    [{}, {"strata": "s"}, {"group": "g", "reference": "b", "weights": "w", "cluster": "c", "strata": "s"}],
    ids=str,
)
def test_the_fit_and_all_that_follows_are_those_of_the_repeated_rows(options):
    counted, repeated = both(ct.crm, DATA, covariates="x", **PLAIN, **options)
    assert_same_fit(counted, repeated)
    for result in (ct.Fit.item_fit, ct.Fit.modindices, lambda f: ct.bootstrap(f, replicates=5, random_state=0).table):
        assert_frame_equal(result(counted), result(repeated))
    one, other = counted.classify(cut=0), repeated.classify(cut=0)
    assert (one.accuracy, one.consistency) == (other.accuracy, other.consistency)
    assert one.table.index.equals(DATA.index)
    for result in (ct.Fit.theta, ct.Fit.residuals, ct.Fit.person_fit, ct.Fit.predict, ct.Fit.scale_scores):
        assert result(counted).index.equals(DATA.index)
        assert_frame_equal(result(counted)[DATA["n"] > 0], result(repeated).iloc[FIRST])
    assert_frame_equal(pickle.loads(pickle.dumps(counted)).theta(covariates=True), counted.theta(DATA, covariates=True))


def test_other_estimators_and_families():
    assert_same_fit(*both(ct.crm, with_gaps(heaped(4, N), 0.1).join(ROLES), **PLAIN))
    assert_same_fit(*both(ct.rasch, right_wrong(4, N).join(ROLES), items=["r1", "r2", "r3", "r4"]))
    assert_same_fit(*both(ct.growth, DATA, "i =~ 1*q1 + 1*q2 + 1*q3 + 1*q4", bounds=BOUNDS))
    assert_same_fit(*(found.fits[1] for found in both(ct.efa, DATA, factors=1, **PLAIN)))
    silent = DATA.copy()
    silent.iloc[:5, :4] = np.nan
    counted, repeated = both(ct.sem, silent, "f =~ q1 + q2 + q3 + q4 \n f ~ x", bounds=BOUNDS, group="g")
    assert_same_fit(counted, repeated)
    assert_frame_equal(counted.theta()[DATA["n"] > 0], repeated.theta().iloc[FIRST])


def test_a_mixture_takes_an_outcome_for_each_row():
    data = responses(4, N, theta=RNG.normal(size=N) + 5 * (ROLES["x"] > 0) - 2.5).join(ROLES)
    counted, repeated = both(ct.mixture, data, equal=["alpha", "b", "a"], starts=2, random_state=0, **PLAIN)
    assert counted.entropy == repeated.entropy and counted.class_probabilities().index.equals(data.index)
    assert_frame_equal(counted.distal(data["x"]).table, repeated.distal(data["x"].repeat(data["n"])).table)


def test_long_tables_and_recoded_responses():
    wide, repeated = both(ct.crm, DATA, **PLAIN)
    long = DATA.reset_index().melt(["index", *ROLES])
    read = ct.Responses.from_long(
        long, person="index", item="variable", response="value", bounds=BOUNDS, frequencies="n"
    )
    assert_allclose(ct.crm(read).theta(), wide.theta(), atol=1e-6)
    assert_allclose(wide.theta(read), wide.theta())
    found = ct.sensitivity(wide, maxima=[150])
    assert_frame_equal(found.table, ct.sensitivity(repeated, maxima=[150]).table)
    assert_allclose(found.fits["max=150"].theta(), found.fits["max=150"].theta(DATA))


def test_a_row_of_count_zero_adds_no_label():
    data = DATA.assign(level=RNG.choice(["u", "v"], N))
    data.loc["p1", ["g", "level", "w", "c"]] = ["new", "new", np.nan, np.nan]
    counted, repeated = both(ct.crm, data, group="g", covariates="level", weights="w", cluster="c", **PLAIN)
    assert_same_fit(counted, repeated)
    assert counted.theta()["theta"].isna().to_numpy().nonzero()[0].tolist() == [1]
    assert "32 rows with a frequency of zero" in " ".join(str(counted.summary()).split())


def test_the_exported_recipe_repeats_the_rows(tmp_path, monkeypatch):
    fit = ct.crm(DATA, frequencies="n", **PLAIN)
    assert "z[rep(" in fit.syntax("lavaan")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.txt").write_text(text := fit.syntax("semopy"), "utf-8")
    exec("\n".join(line[6:] for line in text.splitlines() if line.startswith("#     ")), names := {"data": DATA})
    assert len(names["z"]) == fit.nobs


@pytest.mark.parametrize("count", [-1, 1.5, np.nan, np.inf, "two"])
def test_a_bad_count_is_named(count):
    with pytest.raises(ct.DataError, match=r"Column 'n' has .* in row 'p3'"):
        ct.crm(DATA.assign(n=[1, 1, 1, count, *[1] * (N - 4)]), frequencies="n", **PLAIN)


@pytest.mark.parametrize(
    "count, message", [(0, "Every frequency"), (10**6, "160,000,000 persons.*weights="), (1e300, "add up")]
)
def test_an_absurd_total_is_refused(count, message):
    with pytest.raises(ct.DataError, match=message):
        ct.crm(DATA.assign(n=count), frequencies="n", **PLAIN)
