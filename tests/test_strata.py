"""Stratified designs, against variances worked by hand."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, responses, right_wrong
from scipy import stats
from scipy.special import logit
from strict import assert_allclose

import contirt as ct
from contirt.data.persons import Persons
from contirt.workflows import bootstrap as module

N, RNG = 480, np.random.default_rng(4)
UNIT = np.arange(N) % 16
STRATUM = np.searchsorted([2, 4, 7, 11], UNIT, "right")
DESIGN = pd.DataFrame({"s": np.array(list("abcde"))[STRATUM], "c": UNIT - np.array([0, 2, 4, 7, 11])[STRATUM]})
DESIGN = DESIGN.assign(unit=UNIT, w=RNG.uniform(0.5, 2, N), g=RNG.integers(2, size=N), region=1 * (STRATUM > 2))
ITEMS = responses(4, N, theta=RNG.normal(size=N) + 0.4 * STRATUM + 0.3 * RNG.normal(size=16)[UNIT])
DATA = ITEMS.join(DESIGN)


def crm(data=DATA, **options):
    return ct.crm(data, **{"items": list(ITEMS), "bounds": BOUNDS, "strata": "s", "cluster": "c"} | options)


@pytest.fixture(scope="module")
def fit():
    return crm()


@pytest.mark.parametrize("options", [{}, {"cluster": "c"}, {"cluster": "c", "group": "odd"}], ids=str)
@pytest.mark.parametrize("left_out", [[], [0], [7, 8, 9, 12], [2, 3]], ids=str)
def test_the_sums_give_the_variance_within_strata(options, left_out):
    used = ~np.isin(UNIT, left_out)
    values = pd.DataFrame(np.random.default_rng(0).normal(1, 1, (N, 3)) * used[:, None])
    totals = values.groupby([STRATUM, UNIT if options else np.arange(N)]).sum()
    expected = sum(len(part) * part.cov() for _, part in totals.groupby(level=0))
    found = values.to_numpy().T @ Persons.read(DATA.assign(odd=UNIT % 2), used, strata="s", **options).cluster_sums()
    assert_allclose(found @ found.T, expected)


def test_an_intercept_has_the_stratified_t_test(fit):
    means = logit(ITEMS / 100).groupby([STRATUM, UNIT]).mean()
    se = np.sqrt(sum(len(part) * part.var() for _, part in means.groupby(level=0))) / 16
    table = fit.sem_params().query("op == '~1' and lhs != 'theta'")
    assert_allclose(table["se"], se, rtol=1e-4)
    assert_allclose(table["pvalue"], 2 * stats.t.sf(abs(means.mean()) / se, 16 - 5), rtol=2e-3)


def test_codes_may_repeat_between_strata_and_one_stratum_is_none(fit):
    assert_allclose(crm(cluster="unit").bse, fit.bse)
    assert_allclose(crm(DATA.assign(s=1), cluster="unit").bse, crm(strata=None, cluster="unit").bse)


def test_a_group_of_whole_strata_has_its_own_degrees_of_freedom():
    found = crm(group="region", equal=[])
    assert [found.t_test(f"b[{group}, q1] = 0").df_denom for group in (0, 1)] == pytest.approx([7 - 3, 9 - 2])


def test_score_tests_are_referred_to_f(fit):
    table = fit.item_fit()
    left = 11 - table["df"] + 1
    assert_allclose(table["pvalue"], stats.f.sf(table["statistic"] * left / 11 / table["df"], table["df"], left))
    table = crm(group="g").score_test()
    assert_allclose(table["pvalue"], stats.f.sf(table["statistic"], 1, 11))
    assert fit.modindices()["pvalue"].between(0, 1).all() and fit.local_dependence()["pvalue"].between(0, 1).all()
    assert 0 < fit.fit_measures()["pvalue_scaled"] < 1


def test_every_estimator_takes_strata(fit):
    design = {"strata": "s", "cluster": "c"}
    options, text = {"bounds": BOUNDS, **design}, "f =~ q1 + q2 + q3 + q4"
    long = DATA.reset_index().melt(["index", *DESIGN])
    for found in (
        ct.rasch(right_wrong(4, N).join(DESIGN[["s", "c"]]), **design),
        ct.crm(heaped(4, N).join(DESIGN[["s", "c"]]), **options),
        ct.mixture(DATA, classes=1, items=list(ITEMS), **options),
        ct.sem(DATA, text, **options),
        ct.growth(DATA, "i =~ 1*q1 + 1*q2 + 1*q3 + 1*q4", **options),
        ct.efa(DATA, items=list(ITEMS), factors=1, **options).fits[1],
        ct.crm(ct.Responses.from_long(long, person="index", item="variable", response="value", **options)),
    ):
        assert found.solution.clusters.overall.df == pytest.approx(11)
    assert_allclose(found.bse, fit.bse, rtol=1e-4)


@pytest.mark.parametrize(
    "data, options, message",
    [
        (DATA[UNIT != 2], {}, "single cluster in stratum 'b'.*Merge"),
        (DATA.assign(s=["z", *DATA["s"][1:]]), {"cluster": None}, "single row in stratum 'z'"),
        (DATA.assign(s=DATA["s"].mask(DATA.index == 5)), {}, "in row 5. Every person needs a stratum"),
        (DATA.assign(g=UNIT == 9), {"group": "g"}, "single cluster to the data, or to one of its groups"),
    ],
)
def test_a_design_without_a_variance_is_refused(data, options, message):
    with pytest.raises(ct.DataError, match=message):
        crm(data, **options)


def test_fits_compare_only_within_one_design(fit):
    tied = {"model": "f =~ l*q1 + l*q2 + q3 + q4"}
    assert 0 < ct.compare(crm(**tied), fit)["pvalue"].max() < 1
    for strata in ("region", None):
        with pytest.raises(ct.ModelError, match="strata="):
            ct.compare(crm(strata=strata, cluster="unit", **tied), fit)


def test_the_design_is_stated(fit, tmp_path):
    text = " ".join(str(fit.summary()).split())
    assert "16 clusters by c, 5 strata by s" in text and "up to 11 degrees" in text
    assert "robust, 5 strata by s" in str(crm(cluster=None).summary())
    assert "leaves out the fit's strata" in fit.syntax("lavaan")
    fit.report(tmp_path / "report.html")
    assert "stratified design (16 clusters by c, 5 strata by s)" in (tmp_path / "report.html").read_text("utf-8")


def test_a_replicate_has_one_cluster_fewer_in_each_stratum(fit):
    resampler = module._Resampler(fit.solution.responses.persons)
    counts = resampler.counts(1)
    assert np.bincount(STRATUM[:16], counts[:16]).tolist() == [1, 1, 2, 3, 4]
    assert_allclose(np.bincount(STRATUM, counts * resampler.scale), np.bincount(STRATUM))


@pytest.mark.parametrize("cluster", ["c", None])
def test_the_bootstrap_agrees_with_linearisation(cluster):
    found = crm(DATA.assign(w=DATA["w"] * (UNIT != 12)), cluster=cluster, weights="w")
    drawn, table = ct.bootstrap(found, replicates=1500, random_state=0), found.sem_params()
    assert_allclose(drawn.sem_params["se"][table["op"] == "~1"], table["se"][table["op"] == "~1"], rtol=0.06)
    assert "within strata" in repr(drawn)


def test_half_samples_get_limits_beyond_their_draws():
    found = ct.bootstrap(crm(DATA.assign(s=UNIT // 4, c=UNIT % 2)), replicates=200, random_state=0)
    row, draws = found.table.loc["q1"], found.draws["b[q1]"]
    assert row["b_lower"] < draws.min() and draws.max() < row["b_upper"]
    assert row["b_upper"] - row["b_lower"] <= 2.0001 * stats.t.ppf(0.975, 4) * row["b_se"]


@pytest.mark.parametrize("options", [{}, {"group": "region", "weights": "w"}], ids=str)
def test_replicates_fitted_together_equal_those_fitted_alone(options, monkeypatch):
    found = crm(**options)
    together = ct.bootstrap(found, replicates=4, random_state=0).draws
    monkeypatch.setattr(module, "_has_sufficient_products", lambda _: False)
    assert_allclose(ct.bootstrap(found, replicates=4, random_state=0).draws, together, rtol=1e-4, atol=1e-5)
