"""Every pair of features works through scoring, saving and diagnostics, or is refused for a reason given here."""

import pickle
from functools import partial
from inspect import signature
from itertools import combinations, combinations_with_replacement

import numpy as np
import pytest
from made_up_studies import FEATURES, LAVAAN, Study
from strict import assert_allclose

import contirt as ct

# Each row is some features, the features that none of them goes with, and why.
NO_MEANING = [
    ("rasch", "style censored half_step inflated heaps coarser rounded steps", "0 and 1 lie on no continuous scale"),
    ("rasch", "binary", "every item is binary already"),
    ("efa", "rasch growth anchors", "fixed loadings leave nothing to explore"),
    ("efa", "random_x", "the rotation sets the factors' scale and covariances"),
    ("level_blocks", "multilevel", "each states both levels, by rules of its own"),
    ("trajectories", "unlinked", "growth needs one scale over time"),
    ("growth", "pooled", "fixed loadings and intercepts leave no slopes or levels to pool"),
    ("standard_errors", "weights clusters strata", "such errors would ignore the design"),
    ("half_step", "coarser rounded", "a response on a bound is a point or an interval, not both"),
]
NOT_BUILT = [
    (LAVAAN, "anchors", "the text can fix loadings and intercepts, but takes no table of a, b and α"),
    ("random_x", "classes longitudinal trajectories multilevel level_blocks", "predictors are taken as given"),
    ("random_x", "long", "a long table's covariates are taken as given"),
    ("random_x", "moderators inflated coarser heaps style", "these are not carried through the reduced form"),
    ("sem", "longitudinal trajectories", "constraints are not carried over to occasions side by side"),
    ("efa", "sem correlated covariates moderators", "the exploratory model has factors and nothing else"),
    ("efa", "groups unlinked classes longitudinal trajectories multilevel level_blocks", "it rotates one block"),
    ("efa", "pooled style heaps quadrature", "ct.efa lacks these options"),
    ("classes", "longitudinal trajectories multilevel level_blocks", "a class belongs to a row, not to a unit"),
    ("longitudinal trajectories", "multilevel level_blocks", "that is three levels"),
    ("longitudinal trajectories", "style quadrature", "ct.longitudinal lacks these options"),
    ("trajectories", "moderators", "the factors of growth have no trends"),
    ("multilevel level_blocks", "pooled", "an item that loads at two levels is in no bank"),
    ("multilevel", "quadrature", "two levels are integrated by expectation propagation alone"),
    ("multilevel level_blocks", "inflated coarser heaps style", "two levels take only normal logits and intervals"),
    ("multilevel level_blocks", "moderators", "a group's rows share one precision matrix"),
]
# Values of one option, which make no pair.
ALTERNATIVES = ["censored half_step inflated", "rounded coarser", "groups unlinked", "longitudinal trajectories"]
# These leave the model as another feature has it, so a summary or a test of items sees nothing new in their pairs.
INCIDENTAL = {"long", "recoded", "frequencies", "half_step", "standard_errors", "strata", "quadrature", "unlinked"}
# Their tests of items take a second or more each.
SLOW_TO_TEST = [
    ("style moderators classes multilevel", "inflated heaps coarser rounded steps censored", ""),
    ("style", "binary moderators factors correlated classes", ""),
    ("coarser", " ".join(name for name in FEATURES if name != "coarser"), ""),
]
# So does a report, which is therefore drawn for studies of many features.
REPORTED = [
    "rasch groups pooled strata",
    "sem moderators weights missing",
    "classes covariates anchors binary",
    "trajectories groups censored",
    "multilevel factors frequencies",
    "efa inflated clusters",
]


def pairs_of(table):
    return {frozenset((one, other)) for ones, others, _ in table for one in ones.split() for other in others.split()}


def named(pairs):
    return [pair for pair in combinations_with_replacement(FEATURES, 2) if frozenset(pair) in pairs]


REFUSED = pairs_of(NO_MEANING) | pairs_of(NOT_BUILT)
WORKING = {*map(frozenset, combinations_with_replacement(FEATURES, 2))} - REFUSED
WORKING -= {frozenset(pair) for names in ALTERNATIVES for pair in combinations(names.split(), 2)}


def check_estimates(fit, study):
    assert fit.converged and np.isfinite(fit.bse).all()
    if "rasch" not in study.names:  # the one parameter that no estimator's scale changes
        psi = fit.sem_params().query("lhs == rhs and op == '~~' and lhs.str.startswith('q6')").iloc[0]
        assert abs(psi["est"] - (study.items.loc["q6", "alpha"] / study.items.loc["q6", "a"]) ** 2) < 4 * psi["se"]


def check_scores(fit, study, path):
    scores = fit.theta().sort_index().select_dtypes("number")
    assert np.isfinite(scores).all(axis=None)
    if "level_blocks" not in study.names:  # its factor is a part of θ
        assert np.corrcoef(scores.iloc[:, 0], study.theta[:, 0])[0, 1] > 0.7
    fit.calibration.save(path)
    rows = study.table[study.unit < 3]
    if "frequencies" in study.names and study.options.get("cluster") == "id":  # new data has no frequencies
        rows = rows.loc[rows.index.repeat(rows["k"])]
    assert_allclose(ct.load(path).theta(rows).select_dtypes("number"), scores.iloc[rows.index], atol=1e-5)
    assert fit.residuals("leave_one_out").stack().std() == pytest.approx(1, abs=0.15)


def check_summary(fit):
    assert "q8" in str(fit.summary()) and np.isfinite(fit.reliability()).all(axis=None)


def check_test(method, fit):
    pvalues = method(fit)["pvalue"].dropna()
    assert len(pvalues) and pvalues.between(0, 1).all()


def checks_of(pair):
    """Every further check for a feature alone. To save time, pairs take them in turn."""
    tests = [ct.Fit.person_fit] * (pair != ("rasch", "growth"))  # there, the level and slope say all of a pattern
    if "level_blocks" not in pair and frozenset(pair) not in pairs_of(SLOW_TO_TEST):  # the first has no such tests
        tests += [ct.Fit.item_fit, ct.Fit.local_dependence]
    checks = [check_summary, *(partial(check_test, method) for method in tests)]
    if pair[0] == pair[1]:
        return checks
    return [checks[sum(map(list(FEATURES).index, pair)) % len(checks)]] if INCIDENTAL.isdisjoint(pair) else []


@pytest.mark.parametrize("pair", named(WORKING), ids="+".join)
def test_a_pair_works(pair, tmp_path):
    fit = (study := Study(pair)).fit()
    check_estimates(fit, study)
    check_scores(fit, study, tmp_path / "saved.json")
    if pair[0] == pair[1]:
        assert pickle.loads(pickle.dumps(fit)).theta().equals(fit.theta())
    for check in checks_of(pair):
        check(fit)


@pytest.mark.parametrize("pair", named(REFUSED), ids="+".join)
def test_a_pair_is_refused(pair):
    if not (study := Study(pair)).lacking():
        with pytest.raises((ct.ModelError, ct.DataError), match=r"\. (Use|Give|Leave|Lay) "):
            study.fit()


@pytest.mark.parametrize("names", REPORTED)
def test_a_report(names, tmp_path):
    Study(names.split()).fit().report(tmp_path / "report.html")
    assert "q8" in (tmp_path / "report.html").read_text("utf-8")


def test_the_tables_name_features_and_no_pair_twice():
    assert {name for pair in REFUSED for name in pair} <= {*FEATURES}
    assert not pairs_of(NO_MEANING) & pairs_of(NOT_BUILT)


def test_every_option_belongs_to_a_feature():
    estimators = {ct.crm, *(feature.estimator for feature in FEATURES.values() if feature.estimator)}
    options = {name for estimator in estimators for name in signature(estimator).parameters}
    used = {name for each in FEATURES.values() for given in (each.options, *each.beside.values()) for name in given}
    assert options - used == {"data", "bounds", "items", "engine", "n_jobs"}


@pytest.mark.parametrize("third", ["censored", "inflated", "rounded", "binary"])
def test_a_mixture_of_several_factors_takes_every_family(third):
    fit = (study := Study(["classes", "factors", third])).fit()
    check_estimates(fit, study)
    assert (fit.class_probabilities()[2][study.unit % 3 == 0] > 0.5).mean() > 0.85
