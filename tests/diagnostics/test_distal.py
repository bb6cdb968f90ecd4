import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, responses
from made_up_classes import two_classes
from pandas.testing import assert_frame_equal
from strict import assert_allclose

import contirt as ct
from contirt.scoring.model import ScoringModel
from contirt.scoring.scores import class_table

SHARED = {"bounds": BOUNDS, "equal": ["alpha", "a"], "starts": 5, "random_state": 0}
N = 3000


@pytest.fixture(scope="module")
def case():
    data, truth = two_classes(N, shift=0.45)
    return data, ct.mixture(data, **SHARED), truth + np.random.default_rng(5).normal(0, 0.5, N)


def test_the_means_are_those_of_the_bch_weights(case):
    _, fit, outcome = case
    shares = fit.class_probabilities().to_numpy()
    assigned = np.eye(2)[shares.argmax(1)]
    weights = assigned @ np.linalg.inv(shares.T @ assigned / shares.sum(0)[:, None])
    assert_allclose(fit.distal(outcome).table["mean"], outcome.to_numpy() @ weights / weights.sum(0))


def test_the_correction_recovers_what_assignment_shrinks(case):
    _, fit, outcome = case
    result = fit.distal(outcome)
    assert (abs(result.table["mean"] - [1, 2]) < 2.5 * result.table["mean_se"]).all()
    assert outcome.groupby(fit.class_probabilities().idxmax(axis=1)).mean().diff()[2] < 0.8
    pair = result.pairs.loc[1, 2]
    assert_allclose([result.statistic, result.pvalue], [(pair["difference"] / pair["se"]) ** 2, pair["pvalue"]])
    assert (result.df, result.nobs) == (1, N)
    assert "Equal means" in repr(result)


def test_the_errors_include_those_of_the_mixture(case):
    _, fit, outcome = case
    solution, values, result = fit.solution, outcome.to_numpy(), fit.distal(outcome)
    shares = fit.class_probabilities().to_numpy()
    assigned, means = np.eye(2)[shares.argmax(1)], result.table["mean"].to_numpy()

    def means_at(x):
        moved = class_table(ScoringModel.of(solution, x), solution.responses, True).to_numpy()
        return np.linalg.solve(assigned.T @ moved, assigned.T @ values)

    steps = 1e-5 * np.eye(len(solution.x))
    slopes = np.array([means_at(solution.x + h) - means_at(solution.x - h) for h in steps]).T / 2e-5
    scores = np.hstack([scores for _, _, scores in solution.problem.scores(solution.x)])
    direct = np.linalg.solve(assigned.T @ shares, assigned.T * (values - shares @ means))
    influence = direct + slopes @ solution.inverse_information @ scores
    assert_allclose(result.table["mean_se"], np.sqrt((influence**2).sum(1)), rtol=1e-5)


def test_a_series_is_matched_by_index_and_gaps_are_left_out(case):
    _, fit, outcome = case
    assert_frame_equal(fit.distal(outcome.sample(frac=1, random_state=0)).table, fit.distal(outcome.to_numpy()).table)
    part, masked = fit.distal(outcome[:2000]), fit.distal(outcome.astype("Float64").where(outcome.index < 2000))
    assert part.nobs == masked.nobs == 2000
    assert_frame_equal(part.table, masked.table)


def test_weights_count_as_repeats_and_clustered_copies_add_nothing(case):
    data, outcome = case[0][:600], case[2][:600]
    times = np.arange(600) % 3
    weighted = ct.mixture(data.assign(w=times), weights="w", **SHARED).distal(outcome).table
    rows = data.index.repeat(times)
    copied = ct.mixture(data.loc[rows].assign(c=rows), cluster="c", **SHARED).distal(outcome.loc[rows]).table
    assert_allclose(copied["mean"], weighted["mean"], rtol=1e-5)
    assert_allclose(copied["mean_se"], weighted["mean_se"] * np.sqrt(400 / 399), rtol=1e-4)


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ("income", "Give a Series"),
        (np.zeros(5), "3,000 rows"),
        (pd.DataFrame(np.zeros((N, 2))), "one variable"),
        (pd.Series([1.0, 2.0], ["a", "b"]), "index"),
        (pd.Series([1.0, 2.0], [0, 0]), "index"),
        (np.ones(N), "constant"),
        (np.full(N, np.inf), "infinite in row 0"),
        (pd.Series(["yes", "no"] * (N // 2)), "not a number"),
    ],
)
def test_an_unusable_outcome_is_refused(case, outcome, message):
    with pytest.raises(ct.DataError, match=message):
        case[1].distal(outcome)


def test_classes_without_the_outcome_are_refused(case):
    _, fit, outcome = case
    with pytest.raises(ct.ModelError, match="Class 2 is the likeliest for 0"):
        fit.distal(outcome.where(fit.class_probabilities()[1] > 0.5))
    with pytest.raises(ct.ModelError, match="has one"):
        ct.mixture(responses(4, 100), classes=1, **SHARED).distal(np.arange(100))
    with pytest.raises(ct.ModelError, match="no latent classes"):
        ct.crm(responses(4, 100), bounds=BOUNDS, engine="native").distal(np.arange(100))
