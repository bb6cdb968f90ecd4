"""Occasions of the same persons, and rows within clusters."""

import numpy as np
import pandas as pd
import pytest
from finite_differences import differences, nearby
from made_up import BOUNDS, item_table, with_gaps
from made_up_fits import data_of, fit_of
from made_up_units import diary, panel
from scipy.special import logit
from scipy.stats import multivariate_normal
from strict import assert_allclose

import contirt as ct

pytestmark = pytest.mark.filterwarnings("ignore::contirt.HeywoodWarning")
ITEMS = ["q1", "q2", "q3", "q4"]
STEEP = item_table(4).assign(alpha=2.2, b=lambda items: items["b"] - 0.5)
WAVES, ROWS = panel(4, 150, dropout=0.1), diary(4, 1 + np.arange(40) % 9)


def over_time(data=WAVES, **options):
    return ct.longitudinal(data, **{"person": "id", "time": "time", "items": ITEMS, "bounds": BOUNDS, **options})


def two_levels(data=ROWS, **options):
    return ct.multilevel(data, **{"cluster": "id", "items": ITEMS, "bounds": BOUNDS, **options})


@pytest.mark.parametrize("kind", ["occasions", "levels"])
def test_derivatives_are_those_of_the_likelihood(kind):
    solution = fit_of(kind).solution
    objective, x = solution.problem.objective, np.where(solution.table.is_variance, solution.x + 0.1, solution.x)
    gradient = objective.evaluate(x).gradient
    assert_allclose(gradient, differences(lambda at: objective.evaluate(at).llf, x), rtol=1e-4, atol=2e-3)
    bends = -differences(lambda at: objective.evaluate(at).gradient, x, 1e-4)
    sizes = np.sqrt(np.outer(*[abs(np.diag(bends))] * 2))
    assert_allclose(objective.information(x) / sizes, bends / sizes, atol=5e-3)
    total = np.zeros(len(x))
    for _, positions, scores in solution.problem.scores(x):
        total[positions] += scores.sum(1)
    assert_allclose(total, gradient, rtol=1e-4, atol=1e-3)


def test_without_lagged_residuals_the_factors_are_integrated_instead():
    fit = over_time(panel(STEEP, 150).round(), lagged_residuals=False)
    objective, x = fit.solution.problem.objective, nearby(fit.solution)
    assert fit.converged and not fit.sem_params().eval("lhs == 'q1[0]' and rhs == 'q1[1]'").any()
    assert_allclose(objective.evaluate(x).gradient, differences(lambda at: objective.evaluate(at).llf, x), 1e-3, 1e-2)


def test_a_cluster_is_one_normal_vector():
    data = ROWS.assign(**with_gaps(ROWS[ITEMS[1:]], 0.2))
    fit = two_levels(data)
    table = fit.sem_params().set_index(["level", "lhs", "op", "rhs"])["est"]
    alpha, means = fit.item_params()["alpha"].to_numpy(), fit.item_params().eval("-alpha * b").to_numpy()
    within, between = (np.diag([table[level, item, "~~", item] for item in ITEMS]) for level in (1, 2))
    spread, llf, scores = fit.icc()["theta"] / (1 - fit.icc()["theta"]), 0.0, []
    for _, rows in data.groupby("id"):
        n, gaps = len(rows), (logit(rows[ITEMS].to_numpy() / 100) - means).ravel()
        cov = np.kron(np.eye(n) + spread, np.outer(alpha, alpha)) + np.kron(np.eye(n), within)
        seen = ~np.isnan(gaps)
        cov, known = (cov + np.kron(np.ones((n, n)), between))[np.ix_(seen, seen)], spread * np.tile(alpha, n)[seen]
        llf += multivariate_normal(cov=cov).logpdf(gaps[seen])
        scores.append([known @ np.linalg.solve(cov, gaps[seen]), (spread - known @ np.linalg.solve(cov, known)) ** 0.5])
    assert fit.llf == pytest.approx(llf, abs=1e-6)
    assert_allclose(fit.theta(level="cluster")[["theta", "theta_se"]], scores, atol=1e-8)
    whole = fit.theta(level="within")["theta"] + fit.theta(level="cluster")["theta"][data["id"]].to_numpy()
    assert_allclose(fit.theta()["theta"], whole, atol=1e-8)


def test_growth_into_a_ceiling_is_recovered():
    data = panel(STEEP, 1000, (0, 1, 2, 4), dropout=0.1)
    fit = over_time(data.round(), growth="linear")
    slope, truth = fit.sem_params().query("lhs == 'slope' and op == '~1'").iloc[0], data.groupby("id").first()
    assert fit.boundary == "censored" and abs(slope["est"] - 0.4) < 3 * slope["se"] < 0.06
    found = fit.trajectories()
    for name in ("level", "slope"):
        assert (abs(found[name] - truth[name]) < 1.96 * found[f"{name}_se"]).mean() == pytest.approx(0.95, abs=0.025)


def test_change_allows_for_the_covariance_of_the_scores():
    data = panel(STEEP, 1000, dropout=0.1, habit=1.0)
    fit, theta = over_time(data.round()), data.pivot(index="id", columns="time", values="theta")
    change, errors = fit.change(source=0, target=2), fit.theta()["theta_se"].groupby([data["id"], data["time"]]).first()
    assert change["change"].isna().equals(theta[2].isna())
    hits = (abs(change["change"] - (theta[2] - theta[0])) < 1.96 * change["change_se"])[theta[2].notna()]
    assert hits.mean() == pytest.approx(0.95, abs=0.02)
    assert (change["change_se"] < np.hypot(errors[:, 0], errors[:, 2]).reindex(change.index))[theta[2].notna()].all()


def test_the_order_and_form_of_the_table_change_nothing():
    long = WAVES.melt(["id", "time"], ITEMS).sample(frac=1, random_state=0)
    responses = ct.Responses.from_long(long, person="id", time="time", item="variable", response="value", bounds=BOUNDS)
    terms = pd.Categorical.from_codes(WAVES["time"], ["fall", "winter", "spring"], ordered=True)
    llf = over_time(growth="linear").llf
    assert ct.longitudinal(responses, growth="linear").llf == pytest.approx(llf, abs=1e-5)
    assert over_time(WAVES.assign(time=terms)[::-1], growth="linear").llf == pytest.approx(llf, abs=1e-5)
    assert over_time(WAVES.eval("time = 2020 + time / 4"), growth="linear").llf == pytest.approx(llf, abs=1e-5)
    assert two_levels(ROWS.sample(frac=1, random_state=0)).llf == pytest.approx(two_levels().llf, abs=1e-5)


@pytest.mark.parametrize("estimator, data, shift", [(over_time, WAVES, 1000), (two_levels, ROWS, 0)])
def test_frequencies_repeat_persons_and_the_rows_of_a_cluster(estimator, data, shift):
    data = data.assign(count=1 + data["id"] % 2)
    repeated = pd.concat([data, data.query("count == 2").eval(f"id = id + {shift}")])
    counted, expected = estimator(data, frequencies="count"), estimator(repeated)
    assert_allclose([counted.bic, *counted.bse], [expected.bic, *expected.bse], rtol=1e-3)


@pytest.mark.parametrize("pool", [False, True])
def test_drift_is_found_beside_real_growth(pool):
    data = panel(8, 400)
    data.loc[data["time"] == 2, "q3"] = 100 * (data["q3"] / 100) ** 1.8
    found = ct.dif(over_time(data, items=list(data.columns[:8]), pool=pool))
    assert list(found.table.query("flagged").index) == ["q3"] and found.table.loc["q3", "focal"] == 2


def test_the_ladder_of_a_growth_model_frees_its_means():
    ladder = ct.invariance(over_time(growth="linear"))
    assert ladder.table.loc["scalar", "llf"] == pytest.approx(over_time().llf) and "Growth" in str(ladder)
    assert (ladder.table["pvalue"].dropna() > 0.001).all()


def test_arms_differ_in_their_change():
    treated = panel(4, 300, seed=1, gain=0.7).eval("id = id + 300")
    data = pd.concat([panel(4, 300).assign(arm="control"), treated.assign(arm="treated")], ignore_index=True)
    slopes = over_time(data, group="arm", growth="linear").sem_params().query("lhs == 'slope' and op == '~1'")
    assert_allclose(slopes["est"], [0.4, 0.7], atol=0.08)


def test_only_nested_models_get_a_test():
    free, linear, unlagged = over_time(), over_time(growth="linear"), over_time(lagged_residuals=False)
    assert ct.compare(linear, free)["pvalue"].iloc[1] > 0.01 > ct.compare(unlagged, free)["pvalue"].iloc[1]
    apart = ct.crm(WAVES, items=ITEMS, bounds=BOUNDS, group="time")
    assert ct.compare(apart, free)["pvalue"].isna().all()


def test_few_clusters_without_a_variance_are_a_boundary():
    with pytest.warns(ct.HeywoodWarning):
        fit = two_levels(diary(4, [30] * 6, between=0.0, habit=0.0))
    assert fit.converged and fit.icc()["theta"] < 0.05 and fit.item_params()["alpha_se"].notna().all()
    assert "Rows" in str(fit.summary())


def test_huge_clusters_cost_their_rows():
    fit = two_levels(diary(4, [8000] * 12))
    assert fit.converged and np.allclose(fit.item_params()["alpha"], item_table(4)["alpha"], rtol=0.02)


def test_reliability_and_icc_of_both_levels():
    data = diary(4, [10] * 300)
    fit, truth = two_levels(data), data.groupby("id")["mean"].first()
    row = fit.icc(level=0.99).loc["theta"]
    assert row["lower"] < 0.64 / 1.64 < row["upper"]
    expected = fit.theta(level="cluster")["theta"].corr(truth) ** 2
    assert fit.reliability().loc["cluster", "marginal"] == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("kind", ["occasions", "levels"])
def test_the_bootstrap_draws_whole_units(kind):
    fit = {"occasions": over_time, "levels": two_levels}[kind]()
    ratios = ct.bootstrap(fit, replicates=60, random_state=0).table["b_se"] / fit.item_params()["b_se"]
    assert 0.75 < ratios.median() < 1.3


def test_a_saved_calibration_follows_new_persons(tmp_path):
    fit, data = fit_of("growth"), data_of("growth").query("id < 5")
    fit.calibration.save(tmp_path / "growth.json")
    loaded = ct.load(tmp_path / "growth.json")
    assert_allclose(loaded.trajectories(data), fit.trajectories().iloc[:5], atol=1e-5)
    saved, own = loaded.change(data, source=0, target=1), fit.change(source=0, target=1).iloc[:5]
    assert_allclose(saved["change"], own["change"], atol=1e-5)
    assert not (own["change_se"] <= saved["change_se"]).any()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: over_time(pd.concat([WAVES, WAVES.iloc[[3]]], ignore_index=True)), "Person 3 .* twice, in rows 3 and"),
        (lambda: over_time(WAVES.astype({"time": str}), growth="linear"), "times with an order"),
        (lambda: over_time(WAVES.assign(time=WAVES.index)), "ct.multilevel"),
        (lambda: over_time(covariates="theta"), "differs between rows 0 and 150"),
        (lambda: over_time(growth="linear", moderators="level"), "covariates="),
        (lambda: two_levels(ROWS.assign(x=ROWS["mean"].drop(2)), cluster_covariates="x"), "row 2"),
        (lambda: over_time(growth="quadratic"), "needs 4 occasions"),
        (lambda: over_time().change(source=0, target=7), "target="),
        (lambda: ct.dif(over_time(), permutations=99), "cannot be exchanged"),
        (lambda: two_levels(cluster_covariates="theta"), "differs between rows 1 and 2"),
        (lambda: two_levels(ROWS.assign(id=ROWS.index)), "some of several rows"),
        (lambda: two_levels(cluster=None), "cluster="),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises((ct.DataError, ct.ModelError), match=message):
        call()


def test_a_clusters_score_is_its_part_of_the_gradient():
    data = ROWS.assign(**with_gaps(ROWS[ITEMS[1:]], 0.1))
    options = {"covariates": "theta", "cluster_covariates": "mean"}
    whole, part = (two_levels(each, **options).solution for each in (data, data.query("id < 25")))
    scores = whole.cluster_scores * np.sqrt(39 / 40)
    assert_allclose(scores[:, :25].sum(1), part.problem.objective.evaluate(whole.x).gradient, atol=1e-8)


def test_dropout_leaves_the_covariates_of_all_persons():
    data = panel(4, 1500)
    data["x"] = data["level"] + np.random.default_rng(0).normal(0, 0.5, 1500)[data["id"]]
    left = data.query("time < 2 or x < 0").assign(x=lambda rows: rows["x"].where(rows["time"] == 0))
    found, plain = over_time(left, covariates="x").latent_params(), over_time(data).latent_params()
    assert_allclose(found["mean"], plain["mean"], atol=0.07)
    assert found["mean_se"][1] == pytest.approx(plain["mean_se"][1], rel=0.1)


def test_a_rows_covariate_counts_at_the_level_where_it_varies():
    data = diary(4, [12] * 200)
    data["x"] = data["theta"] + 0.3 * diary(4, [12] * 200, seed=1)["theta"]  # so its slope is the same at both levels
    fit, plain = two_levels(data, covariates="x"), two_levels(data)
    assert_allclose(fit.icc(), plain.icc(), atol=0.02)
    assert_allclose(fit.reliability()["marginal"], plain.reliability()["marginal"], atol=0.03)


def test_dates_count_in_days_and_blank_rows_have_no_score():
    data = WAVES.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(WAVES["time"], "W"))
    fit = over_time(data, growth="linear")
    assert_allclose(7 * fit.trajectories()["slope"], over_time(growth="linear").trajectories()["slope"], atol=1e-3)
    assert fit.theta(data[:3].assign(**dict.fromkeys(ITEMS, np.nan)))["theta"].isna().all()


def test_anchors_set_the_scale_of_two_levels():
    anchors = item_table(4)[:2].eval("b = 2 * b + 1").eval("alpha = alpha / 2")
    fit = two_levels(diary(4, [10] * 150), fixed=anchors)
    assert_allclose(fit.item_params()["b"], 2 * item_table(4)["b"] + 1, atol=0.3)
