"""Response style, heaps, mixed rounding, and their comparison on held-out data."""

import numpy as np
import pandas as pd
import pytest
from finite_differences import differences, nearby
from made_up import BOUNDS, heaped, in_steps, item_table, responses, styled, with_gaps, with_habits
from made_up_fits import data_of, fit_of
from made_up_units import diary
from scipy.special import logit, logsumexp
from scipy.stats import kstest, multivariate_normal, norm
from strict import assert_allclose

import contirt as ct

SMALL = styled(item_table(4).assign(alpha=1.8), 150)[0]
HABITS = {"heaps": [50], "rounding": [5, 10]}


def crm(data, **options):
    return ct.crm(data, bounds=BOUNDS, **options)


@pytest.mark.filterwarnings("ignore::contirt.HeywoodWarning")
@pytest.mark.parametrize(
    "data, options",
    [
        (with_gaps(SMALL, 0.1), {"style": True, "fixed": {"alpha": 1.8}}),
        (SMALL.assign(g=SMALL.index % 2), {"style": True, "group": "g", "equal": ["alpha", "b", "a"]}),
        (SMALL.assign(m=np.sin(SMALL.index)), {"style": True, "moderators": "m", "free": {"q1": ["b"]}}),
        (SMALL, {"style": True, "model": "f =~ q1 + q2 + q3 + q4\nq1 ~~ q2"}),
        (with_habits(SMALL), {"heaps": [50], "boundary": "inflated"}),
        (with_habits(SMALL), {"heaps": [50, 100], "rounding": [5, 10], "reverse": "q2"}),
    ],
)
def test_derivatives_are_those_of_the_likelihood(data, options):
    solution = crm(data, **options).solution
    objective, x = solution.problem.objective, nearby(solution)
    gradient, information, total = objective.evaluate(x).gradient, objective.information(x), np.zeros(len(x))
    sizes = np.sqrt(abs(np.diag(information)))
    for _, positions, scores in solution.problem.scores(x):
        np.add.at(total, positions, scores.sum(1))
    assert_allclose(gradient / sizes, differences(lambda at: objective.evaluate(at).llf, x, 1e-6) / sizes, atol=1e-4)
    bends = differences(lambda at: objective.evaluate(at).gradient, x, 1e-6)
    assert_allclose((information + bends) / np.outer(sizes, sizes), 0, atol=1e-3)
    assert_allclose(total / sizes, gradient / sizes, atol=1e-3)


@pytest.mark.parametrize("tau", [0.3, 0.9])
def test_style_is_the_integral_over_it(tau):
    data = styled(item_table(5).assign(alpha=0.3), 300, tau=tau)[0].clip(0.1, 99.9)
    fit, u = crm(data, style=True, step=0.01, boundary="half_step"), np.linspace(-7, 7, 281)
    (kappa, tau), (a, b, alpha) = fit.style_params()["est"], fit.item_params()[["a", "b", "alpha"]].to_numpy().T
    logs = (
        np.array(
            [
                multivariate_normal(
                    -wide * alpha * b, wide**2 * np.outer(alpha, alpha) + np.diag((noisy * alpha / a) ** 2)
                ).logpdf(logit(data / 100))
                for wide, noisy in zip(np.exp(kappa * u), np.exp(tau * u), strict=True)
            ]
        )
        + np.log(norm.pdf(u) * 0.05)[:, None]
    )
    assert fit.llf == pytest.approx(logsumexp(logs, 0).sum(), abs=0.05)
    assert_allclose(fit.theta()["style"], u @ np.exp(logs - logsumexp(logs, 0)), atol=0.01)


def test_heaps_and_steps_have_the_likelihood_that_they_state():
    fit, data, theta = fit_of("habits"), data_of("habits"), np.linspace(-7, 7, 561)[:, None]
    chances = np.ones((len(theta), len(data)))
    for item, row in fit.item_params().iterrows():
        x, usual = data[item].to_numpy(), 0.0
        for step, share in ((1, 1 - row["step_5"] - row["step_10"]), (5, row["step_5"]), (10, row["step_10"])):
            low, high = (
                row["a"] * (logit(np.clip(x + side * step / 2, 0, 100) / 100) / row["alpha"] + row["b"] - theta)
                for side in (-1, 1)
            )
            usual = usual + share * (x % step == 0) * (norm.cdf(high) - norm.cdf(low))
        chances *= (1 - row["heap_50"]) * usual + row["heap_50"] * (x == 50)
    assert fit.llf == pytest.approx(np.log(0.025 * norm.pdf(theta[:, 0]) @ chances).sum(), abs=1e-5)


def test_all_three_are_recovered_and_simulated():
    items = item_table(4)
    fit = crm(with_habits(styled(items, 1500)[0]), style=True, **HABITS)
    style, table = fit.style_params(), fit.item_params()
    assert (abs(style["est"] - [0.3, 0.4]) < 3 * style["se"]).all()
    for name, truth in {"heap_50": 0.15, "step_5": 0.2, "step_10": 0.3, **items}.items():
        assert (abs(table[name] - truth) < 3.3 * table[f"{name}_se"]).all(), name
    assert kstest(fit.residuals("leave_one_out").stack(), "norm").statistic < 0.025
    drawn = fit.calibration.simulate(40_000, theta=0.5, random_state=0)
    assert_allclose(drawn.mean(), fit.calibration.expected_score(0.5), atol=0.5)
    for score in (50, 51, 75):
        assert_allclose((drawn >= score).mean(), fit.calibration.prob_at_least(score, 0.5), atol=0.01)


def test_without_style_the_fit_is_the_plain_one():
    for seed in range(4):
        data = responses(6, 800, seed)
        fit = crm(data, style=True)
        assert fit.converged and 0 <= fit.style_params().loc["tau", "est"] < 0.15
        assert -1e-3 < fit.llf - crm(data).llf < 4


def test_a_step_that_nobody_used_has_no_share():
    table = crm(with_habits(responses(4, 600), middle=0, fives=0), rounding=[5, 10]).item_params()
    assert table["step_5"].max() < 0.06 and table["step_5_se"].isna().any()


def test_extreme_responders_are_no_dif():
    items = item_table(8).assign(b=np.linspace(-1.5, 1.5, 8))
    data = pd.concat([styled(items, 500, k, stretch=0.4 * k)[0].assign(g=k) for k in (0, 1)], ignore_index=True)
    fit = crm(data, group="g", style=True, boundary="half_step")
    assert ct.dif(crm(data, group="g", boundary="half_step")).table["flagged"].any()
    assert not ct.dif(fit).table["flagged"].any()
    assert fit.style_params().loc[(1, "stretch"), "est"] == pytest.approx(0.4, abs=0.08)


@pytest.mark.parametrize(
    "data, advice",
    [
        (styled(6, 800)[0], ["style=True"]),
        (with_habits(responses(6, 800), fives=0, tens=0), ["heaps=[50]"]),
        (with_habits(responses(6, 800), middle=0), ["rounding=[5, 10]"]),
        (with_habits(responses(6, 800), fives=0), ["heaps=[50]", "rounding=[10]"]),
        (responses(3, 5000), []),
        (styled(8, 1500, kappa=0.4, tau=0)[0], ["style=True"]),
        (responses(item_table(8).assign(alpha=0.05), 2000).round(), []),
        (heaped(8, 3000), []),
        (in_steps(responses(item_table(6).assign(alpha=0.3), 3000), 5), []),
        (with_gaps(responses(item_table(6).assign(alpha=0.1), 3000).round(), 0.3), []),
    ],
)
def test_the_summary_names_the_option(data, advice):
    assert sorted(note.split("Try ")[1][:-1] for note in crm(data).summary().notes if "Try " in note) == advice


def test_classes_that_are_only_style_are_noted():
    fit = crm(styled(6, 600)[0])
    assert "style=True" in ct.select_classes(fit, classes=[2], starts=4, random_state=0).table.loc[2, "note"]


def test_held_out_scores_favour_the_true_model():
    data = styled(6, 800)[0].round()
    fits = crm(data, boundary="half_step"), crm(data, rounding=True), crm(data, style=True)
    found = ct.cross_validate(*fits, folds=3, random_state=0)
    assert abs(found.table["gain"][2]) < 0.01 and found.table["gain"][3] > 4 * found.table["gain_se"][3]
    assert found.table["log_score"][2] == pytest.approx((fits[1].llf - 18) / data.size, abs=0.005)
    pd.testing.assert_frame_equal(found.table, ct.cross_validate(*fits, folds=3, random_state=0, n_jobs=2).table)


def test_rmse_is_of_each_response_given_the_others():
    data = responses(4, 3000)
    others = [np.polyval(np.polyfit(x := data.drop(columns=item).mean(axis=1), data[item], 3), x) for item in data]
    plain = np.sqrt(((data - np.transpose(others)) ** 2).mean(axis=None))
    assert 0.95 * plain < ct.cross_validate(crm(data), folds=2, random_state=0).table["rmse"][1] < plain


def test_a_cluster_stays_in_one_fold():
    data = diary(4, [8] * 60, habit=0.8).iloc[:, :5]
    fits = crm(data, items=list(data.columns[:4])), ct.multilevel(data, cluster="id", bounds=BOUNDS)
    found = ct.cross_validate(*fits, folds=3, random_state=0)
    assert (found.folds.groupby(data["id"]).nunique() == 1).all() and found.table["gain"][2] > 0.05


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda data: crm(data, heaps=[150]), "150, which is outside the bounds"),
        (lambda data: crm(data, heaps=[50.5]), "50.5, which is off the grid"),
        (lambda data: crm(data, heaps=["middle"]), "list of numbers"),
        (lambda data: crm(data, rounding=[2.5]), "2.5, which is no multiple"),
        (lambda data: crm(data, rounding=[5], boundary="half_step"), "half_step"),
        (lambda data: crm(data, heaps=[0], boundary="inflated"), "models already"),
        (lambda data: crm(data, style="yes"), "style="),
        (lambda data: crm(data.iloc[:, :2], style=True), "three or more"),
        (lambda data: crm(data).style_params(), "style=True"),
        (lambda data: ct.compare(crm(data), crm(data, heaps=[50])), "heaps=.*cross_validate"),
        (lambda data: ct.cross_validate(crm(data), crm(data[1:])), "their rows"),
        (lambda data: ct.cross_validate(crm(data), folds=1), "folds"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises((ct.DataError, ct.ModelError), match=message):
        call(with_habits(responses(4, 200)))


def test_persons_who_answer_the_midpoint_throughout_make_responses_intervals():
    data = styled(4, 300)[0].round()
    data.iloc[:9] = 50
    fit = crm(data, style=True)
    assert fit.rounding and fit.converged and not crm(data[9:], style=True).rounding
    with pytest.raises(ct.ModelError, match="9 persons, such as row 0"):
        crm(data, style=True, rounding=False)


def test_reliability_and_person_fit_allow_for_style():
    theta = np.random.default_rng(0).normal(size=3000)
    data = styled(10, 3000, theta=theta)[0]
    fit = crm(data, style=True)
    assert fit.reliability()["empirical"] == pytest.approx(
        np.corrcoef(theta, fit.theta()["theta"])[0, 1] ** 2, abs=0.01
    )
    assert 0.03 < (fit.person_fit()["pvalue"] < 0.05).mean() < 0.07


def test_tens_are_round_numbers_whatever_the_bounds():
    data = with_habits(responses(4, 500), middle=0, fives=0)
    assert "rounding=[10]" in " ".join(ct.crm(data, bounds=(-5, 105)).summary().notes)
    assert ct.crm(data, bounds=(-5, 105), rounding=10).item_params()["step_10"].mean() == pytest.approx(0.3, abs=0.05)


def test_a_rare_inflated_bound_stays_in_every_refit():
    data = responses(4, 400).clip(1, 99).round()
    data.iloc[7, 0] = 100
    found = ct.cross_validate(crm(data), crm(data, boundary="inflated"), folds=2, random_state=0)
    assert found.folds[7] == 0 and abs(found.table["gain"][2]) < 0.01


def test_the_style_can_be_tested_and_bootstrapped():
    fit = crm(SMALL, style=True)
    assert fit.t_test("tau = 0").sd.item() == pytest.approx(fit.style_params().loc["tau", "se"])
    assert ct.bootstrap(fit, replicates=20, random_state=0).draws["kappa"].std() > 0
    assert "stretch[south]" in fit_of("style").params


def test_a_lavaan_text_takes_coarser_steps():
    fit = ct.sem(with_habits(responses(4, 200), middle=0), "f =~ q1 + q2 + q3 + q4", bounds=BOUNDS, rounding=[5, 10])
    assert fit.converged and fit.sem_params(standardized=True).query("op == '=~'")["std_all"].between(0.4, 1).all()
