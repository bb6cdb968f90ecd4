import pickle

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, PARAMS, item_table, responses, with_gaps
from made_up_classes import class_items, two_classes
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy.special import expit, logit, logsumexp
from scipy.stats import multivariate_normal
from strict import assert_allclose

import contirt as ct
from contirt.estimation import multistart


def mixture(data, **options):
    return ct.mixture(data, bounds=BOUNDS, **{"random_state": 0, **options})


@pytest.fixture(scope="module")
def data():
    return two_classes(1200)[0]


@pytest.fixture(scope="module")
def fit(data):
    return mixture(data)


def test_the_likelihood_and_probabilities_are_those_of_a_normal_mixture(data, fit):
    joint = []
    for block, share in fit.latent_params()["proportion"].items():
        a, b, alpha = fit.item_params().loc[block, PARAMS].to_numpy().T
        normal = multivariate_normal(-alpha * b, np.outer(alpha, alpha) + np.diag((alpha / a) ** 2))
        joint.append(np.log(share) + normal.logpdf(logit(data / 100)))
    assert_allclose(fit.llf, logsumexp(joint, 0).sum())
    assert_allclose(fit.class_probabilities().T, np.exp(joint - logsumexp(joint, 0)), atol=1e-9)


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_the_parameters_are_recovered(data, gaps):
    fit = mixture(with_gaps(data, gaps))
    table, latent, truth = fit.item_params(), fit.latent_params(), pd.concat(class_items(6, 0.8))
    for name in PARAMS:
        assert (abs(table[name].to_numpy() - truth[name].to_numpy()) < 3.5 * table[f"{name}_se"]).all()
    assert (abs(latent["proportion"] - [0.65, 0.35]) < 3 * latent["proportion_se"]).all()


def test_a_seed_repeats_and_other_seeds_reach_the_same_maximum(data, fit):
    assert_frame_equal(mixture(data).starts, fit.starts, check_exact=True)
    assert_series_equal(mixture(data[::-1], random_state=1).params, fit.params, atol=1e-5)


def test_every_start_is_listed(fit):
    starts = fit.starts
    assert (len(starts), starts["kind"].nunique()) == (20, 5)
    assert_allclose(starts["llf"].iloc[0], fit.llf)
    assert f"reached by {(starts['status'] == 'best').sum()} of 20" in str(fit.summary())


def test_three_classes_are_numbered_by_falling_size():
    items = item_table(6)
    shifts = {150: [1, 1, 0, 0, -1, -1], 500: [0] * 6, 300: [1, -1] * 3}
    data = pd.concat([responses(items.assign(b=items["b"] + shift), n) for n, shift in shifts.items()])
    fit = mixture(data, classes=3, equal=["alpha", "a"])
    assert_allclose(fit.latent_params()["proportion"], np.array([500, 300, 150]) / 950, atol=0.03)


def test_theta_has_one_scale_only_when_items_are_shared(fit):
    assert {"theta_within", "block"} <= set(fit.theta()) and "theta" not in fit.theta()
    rng = np.random.default_rng(0)
    theta = np.append(rng.normal(0, 1, 700), rng.normal(4, 0.7, 300))
    shared = mixture(responses(item_table(6).assign(alpha=0.5), 1000, theta=theta), equal=["alpha", "b", "a"])
    assert_allclose(shared.latent_params().loc[2, ["mean", "proportion"]], [4, 0.3], rtol=0.1)
    assert np.corrcoef(shared.theta()["theta"], theta)[0, 1] > 0.98


def test_identical_rows_do_not_become_a_class():
    data = responses(5, 200)
    data.iloc[:14] = 50.0
    fit = mixture(data, starts=30)
    collapsed = fit.starts[fit.starts["status"] == "collapsed"]
    assert collapsed["llf"].max() > fit.llf
    assert fit.item_params()["a"].abs().max() < 20


def test_too_many_classes_are_refused():
    with pytest.raises(ct.ModelError, match="All 5 starts collapsed"):
        mixture(responses(5, 40), classes=4, starts=5)


def test_a_shared_variance_of_zero_is_a_heywood_case_and_no_collapse():
    theta, *noise = np.random.default_rng(0).normal(size=(4, 300))
    # The second and third items' residuals oppose each other, so the first seems more than perfectly reliable.
    logits = [theta, theta + noise[0] + noise[1] / 2, theta - noise[0] + noise[2] / 2 + 6 * (np.arange(300) >= 200)]
    data = pd.DataFrame(100 * expit(np.transpose(logits) / 3), columns=["q1", "q2", "q3"])
    with pytest.warns(ct.HeywoodWarning, match="q1"):
        fit = mixture(data, equal=["alpha", "a"])
    assert_allclose(fit.latent_params()["proportion"], [2 / 3, 1 / 3], atol=0.03)


def test_weights_count_as_repeats(data):
    times = np.arange(len(data)) % 3
    weighted, repeated = mixture(data.assign(w=times), weights="w"), mixture(data.loc[data.index.repeat(times)])
    assert_series_equal(weighted.params, repeated.params, atol=1e-5)


def test_searching_on_a_sample_reaches_the_same_maximum(data, fit, monkeypatch):
    monkeypatch.setattr(multistart, "_SEARCH_PERSONS", 300)
    assert_series_equal(mixture(data).params, fit.params, atol=1e-5)


def test_new_rows_are_scored_alike_after_pickling_and_saving(data, fit, tmp_path):
    fit.calibration.save(tmp_path / "classes.json")
    assert_frame_equal(ct.load(tmp_path / "classes.json").theta(data[:5]), fit.theta()[:5])
    assert_frame_equal(pickle.loads(pickle.dumps(fit)).class_probabilities(data[:5]), fit.class_probabilities()[:5])
