import pickle
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, PARAMS, heaped, item_table, responses, right_wrong, with_gaps
from made_up_classes import two_classes
from pandas.testing import assert_frame_equal
from scipy.special import logit
from strict import assert_allclose

import contirt as ct
from contirt.workflows import bootstrap_refits

module = import_module("contirt.workflows.bootstrap")
ERRORS = [f"{name}_se" for name in PARAMS]
N = 300
RNG = np.random.default_rng(0)
ROLES = {"g": np.arange(N) % 2, "w": RNG.uniform(0.3, 3, N), "c": np.arange(N) // 6, "x": RNG.normal(size=N)}
TWO_FACTORS = "f =~ q1 + q2 + q3\nh =~ q4 + q5 + q6"


def crm(data, **options):
    return ct.crm(data, bounds=BOUNDS, engine="native", **options)


def with_roles(data, options):
    return data.assign(**{name: values for name, values in ROLES.items() if name in options.values()})


@pytest.fixture(scope="module")
def fit():
    return crm(responses(5, 800))


def test_errors_and_intervals_agree_with_the_sandwich(fit):
    result, table = ct.bootstrap(fit, random_state=0), fit.item_params()
    assert list(result.table.columns[:6]) == list(table.columns[:6])
    assert_frame_equal(result.table[PARAMS], table[PARAMS])
    assert_allclose(result.table[ERRORS], table[ERRORS], rtol=0.08)
    for name in PARAMS:
        assert_allclose(result.table[f"{name}_lower"], table[name] - 1.96 * table[f"{name}_se"], atol=0.03)
        assert_allclose(result.table[f"{name}_upper"], table[name] + 1.96 * table[f"{name}_se"], atol=0.03)
    assert_allclose(result.draws["b[q2]"].std(), result.table.loc["q2", "b_se"])
    assert result.draws["b[q2]"].sort_values().iloc[24] == result.table.loc["q2", "b_lower"]
    assert (result.latent[["mean_se", "var_se"]] == 0).all(axis=None)
    assert "1,000 replicates, 0 failed" in repr(pickle.loads(pickle.dumps(result)))


def test_a_replicate_is_the_fit_of_its_rows():
    data = responses(5, N).assign(x=ROLES["x"])
    fit = crm(data, covariates="x")
    seed = np.random.default_rng(3).integers(2**63)
    counts = module._Resampler(fit.solution.responses.persons).counts(seed)
    by_hand = crm(data.loc[data.index.repeat(counts)], covariates="x").params.iloc[:15]
    assert_allclose(ct.bootstrap(fit, replicates=2, random_state=3).draws.loc[1, by_hand.index], by_hand, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"group": "g", "weights": "w"},
        {"group": "g", "cluster": "c", "weights": "w", "equal": []},
        {"fixed": {"alpha": 1}},
        {"model": TWO_FACTORS + "\nq1 ~~ q4\nh ~ f"},
    ],
    ids=str,
)
def test_replicates_fitted_together_equal_those_fitted_alone(options, monkeypatch):
    data = responses(6, N)
    if "model" in options:
        data.iloc[:, 3:] = responses(6, N, theta=logit(data["q2"] / 100) + ROLES["x"], seed=1).iloc[:, 3:]
    fit = crm(with_roles(data, options), **options)
    with monkeypatch.context() as patch:
        patch.setattr(bootstrap_refits, "_refit", lambda *_: pytest.fail("a healthy replicate was fitted alone"))
        together = ct.bootstrap(fit, replicates=12, random_state=0).draws
    monkeypatch.setattr(bootstrap_refits, "_JOINT_STEPS", 0)
    monkeypatch.setattr(bootstrap_refits, "climbed", lambda *_: None)
    assert_frame_equal(together, ct.bootstrap(fit, replicates=12, random_state=0).draws, atol=2e-5, rtol=2e-5)


def test_one_climb_gives_the_replicates_of_the_full_engine(monkeypatch):
    fit = crm(heaped(5, N))
    with monkeypatch.context() as patch:
        patch.setattr(bootstrap_refits, "estimate", lambda *_, **__: pytest.fail("a healthy replicate took the engine"))
        climbed = ct.bootstrap(fit, replicates=6, random_state=0).draws
    monkeypatch.setattr(bootstrap_refits, "climbed", lambda *_: None)
    assert_frame_equal(climbed, ct.bootstrap(fit, replicates=6, random_state=0).draws, atol=2e-5, rtol=2e-5)


def long_bank():
    table = with_gaps(responses(6, N), 0.3).rename_axis("p").reset_index().melt("p", var_name="i").dropna()
    return ct.crm(ct.Responses.from_long(table, person="p", item="i", response="value", bounds=BOUNDS))


@pytest.mark.parametrize(
    "make",
    [
        lambda: crm(with_gaps(responses(5, N), 0.25).set_axis([0, (1, 2), "a b", 2.5, "é"], axis=1)),
        lambda: crm(heaped(4, N), boundary="censored"),
        lambda: crm(heaped(4, N), boundary="inflated"),
        lambda: crm(responses(4, N).assign(w=np.where(np.arange(N) < 20, 0, ROLES["w"])), weights="w"),
        lambda: ct.rasch(right_wrong(6, N)),
        long_bank,
    ],
    ids=["missing", "censored", "inflated", "weights", "rasch", "long"],
)
def test_every_kind_of_fit_agrees_with_its_own_errors(make):
    fit = make()
    result = ct.bootstrap(fit, replicates=50, random_state=0)
    assert result.failed == 0
    assert result.table.index.equals(fit.item_params().index)
    assert_allclose((result.table["b_se"] / fit.item_params()["b_se"]).mean(), 1, atol=0.2)


def test_groups_keep_their_sizes_and_clusters_stay_whole():
    group, cluster = (np.arange(N) >= 60) * 1, ROLES["c"]
    data = responses(4, N).assign(g=group, c=cluster)
    for options in ({"group": "g", "items": data.columns[:4]}, {"group": "g", "cluster": "c"}):
        counts = module._Resampler(crm(data, **options).solution.responses.persons).counts(1)
        assert np.bincount(group, counts).tolist() == [60, 240]
        assert (pd.Series(counts).groupby(cluster).nunique() == 1).all() == ("cluster" in options)


def test_clusters_widen_the_errors():
    theta = np.random.default_rng(1).normal(size=60).repeat(10)
    fit = crm(responses(4, 600, theta=theta).assign(c=np.arange(600) // 10), cluster="c")
    result = ct.bootstrap(fit, replicates=400, random_state=0)
    assert_allclose(result.table["b_se"], fit.item_params()["b_se"], rtol=0.15)
    assert (result.table["b_se"] > 0.1).all()
    assert "of clusters" in repr(result)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_signs_follow_the_fit_when_items_are_balanced(gaps):
    items = item_table(4).assign(a=[1.5, 1.5, -1.5, -1.5], alpha=[1, 1, -1, -1])
    fit = crm(with_gaps(responses(items, N), gaps))
    draws = ct.bootstrap(fit, replicates=30, random_state=0).draws.filter(like="alpha")
    assert (np.sign(draws) == np.sign(fit.params[draws.columns])).all(axis=None)


def test_a_replicate_that_loses_a_rare_heap_keeps_its_other_estimates():
    data = responses(4, N).round().clip(1, 99)
    data.iloc[0, 0] = 0
    result = ct.bootstrap(crm(data, boundary="inflated"), replicates=12, random_state=0)
    assert result.failed == 0
    assert 0 < result.draws["gamma0[q1]"].isna().sum() < 12
    assert result.draws["a[q1]"].notna().all()


def test_classes_are_matched_when_their_sizes_swap():
    fit = ct.mixture(two_classes(400, share=0.5)[0], bounds=BOUNDS, random_state=0)
    result = ct.bootstrap(fit, replicates=40, random_state=0)
    assert (result.draws["proportion[1]"] < 0.5).any()
    assert_allclose((result.table["b_se"] / fit.item_params()["b_se"]).mean(), 1, atol=0.2)
    assert_allclose(result.latent["proportion_se"], fit.latent_params()["proportion_se"], rtol=0.3)


def test_classes_are_matched_when_a_replicate_ends_in_another_order(monkeypatch):
    from dataclasses import replace

    from contirt.estimation.multistart import reordered

    fit = ct.mixture(two_classes(400)[0], bounds=BOUNDS, equal=["alpha", "a"], random_state=0)
    expected, estimate = ct.bootstrap(fit, replicates=3, random_state=0).draws, bootstrap_refits.estimate

    def swapped(*arguments, **options):
        found = estimate(*arguments, **options)
        return replace(found, x=reordered(found, np.array([1, 0])))

    monkeypatch.setattr(bootstrap_refits, "estimate", swapped)
    assert_frame_equal(ct.bootstrap(fit, replicates=3, random_state=0).draws, expected)


def test_failures_are_counted_and_shown():
    data = responses(5, 150)
    data.iloc[6:, 4] = np.nan
    with pytest.warns(ct.ConvergenceWarning, match="of 30 replicates failed.*too few"):
        result = ct.bootstrap(crm(data), replicates=30, random_state=0)
    assert result.failed == 30 - len(result.draws) > 0
    assert f"{result.failures.iloc[0]} failed: an item" in repr(result)


def test_heywood_replicates_make_the_upper_limit_infinite():
    fit = crm(responses(item_table(3).assign(a=[3.5, 0.9, 0.9]), 100, seed=1))
    result = ct.bootstrap(fit, replicates=100, random_state=0)
    assert result.heywood == np.isinf(result.draws).any(axis=1).sum() > 3
    assert result.table.loc["q1", "a_upper"] == np.inf
    assert np.isfinite(result.table[[*ERRORS, "a_lower", "alpha_upper"]]).all(axis=None)
    assert "zero variance" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"replicates": 1}, "at least 2"), ({"level": 95}, "between 0 and 1"), ({"n_jobs": 0}, "n_jobs=0")],
)
def test_bad_options_are_refused(fit, options, message):
    with pytest.raises(ct.ModelError, match=message):
        ct.bootstrap(fit, **options)


def test_only_a_fit_to_responses_can_be_resampled():
    logits = logit(responses(4, N) / 100)
    with pytest.raises(ct.ModelError, match="only moments"):
        ct.bootstrap(ct.crm(ct.Responses.from_moments(logits.mean(), logits.cov(), N, bounds=BOUNDS), engine="native"))
    with pytest.raises(ct.ModelError, match="takes a fit"):
        ct.bootstrap(logits)
