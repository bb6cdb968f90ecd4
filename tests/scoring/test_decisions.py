"""Scale scores, the errors of equating and linking, decisions at a cut, and short forms."""

from functools import cache

import matplotlib
import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, item_table, responses, several_factors
from made_up_banks import THIN
from matplotlib.figure import Figure
from scipy.special import expit, logit, ndtr, roots_hermitenorm
from strict import assert_allclose

import contirt as ct
from contirt.errors import DataError, ModelError

matplotlib.use("Agg")

ITEMS = item_table(6)
THETA = np.random.default_rng(3).normal(size=3000)
DATA = responses(ITEMS, 3000, theta=THETA)
FORM = ["q1", "q2"]


def crm(data, **options):
    return ct.crm(data, bounds=BOUNDS, engine="native", **options)


@cache
def fit():
    return crm(DATA)


@cache
def two_factors():
    data, model = several_factors(ITEMS, 300, 2)
    return crm(data, model=model)


def expected(items, theta):
    nodes, weights = roots_hermitenorm(61)
    a, b, alpha = (items[name].to_numpy()[:, None] for name in ("a", "b", "alpha"))
    logits = alpha * (np.asarray(theta)[:, None, None] + nodes / a - b)
    return 100 * (expit(logits) @ weights).mean(1) / weights.sum()


def test_scale_scores_carry_theta_and_its_interval_through_the_expected_score():
    calibration, data = ct.Calibration(ITEMS, bounds=BOUNDS), DATA[:50]
    theta, se = calibration.theta(data)[["theta", "theta_se"]].to_numpy().T
    table = calibration.scale_scores(data, items=FORM, level=0.9)
    for name, reach in (("score", 0), ("lower", -1.6448536), ("upper", 1.6448536)):
        assert_allclose(table[name], expected(ITEMS.loc[FORM], theta + reach * se), atol=1e-3)
    assert_allclose(table["score_se"], (table["upper"] - table["lower"]) / (2 * 1.6448536), rtol=0.03)


def test_intervals_of_scale_scores_cover_the_true_score():
    table, truth = fit().scale_scores(items=FORM), expected(ITEMS.loc[FORM], THETA)
    assert 0.93 < ((table["lower"] < truth) & (truth < table["upper"])).mean() < 0.97


def test_a_reversed_item_is_reflected_among_others_and_falls_alone():
    other = crm(DATA.assign(q1=100 - DATA["q1"]), reverse=["q1"])
    assert_allclose(other.scale_scores(items=FORM), fit().scale_scores(items=FORM), atol=1e-3)
    assert_allclose(other.scale_scores(items="q1")["lower"], 100 - fit().scale_scores(items="q1")["upper"], atol=1e-3)
    chances = other.classify(cut=40, items="q1").table["p_above"], fit().classify(cut=60, items="q1").table["p_above"]
    assert_allclose(chances[0], 1 - chances[1], atol=1e-4)


def test_a_row_without_responses_has_no_score_and_no_decision():
    data = DATA[:3].copy()
    data.loc[1] = np.nan
    assert fit().scale_scores(data)["score"].isna().tolist() == [False, True, False]
    assert fit().classify(data, cut=0).table["above"].isna().tolist() == [False, True, False]


def test_equating_two_items_in_closed_form():
    scores, table = np.array([10.0, 50.0, 85.0]), fit().item_params()
    (b, alpha), (to_b, to_alpha) = table.loc[FORM, ["b", "alpha"]].to_numpy()
    result = fit().equate(scores, source="q1", target="q2")
    assert_allclose(result["equated"], 100 * expit(to_alpha * (logit(scores / 100) / alpha + b - to_b)))
    assert_allclose(fit().equate(scores, source="q1", target="q1")["se"], 0, atol=1e-6)


@cache
def samples(mean=0.0, sd=1.0, first=0):
    return [crm(responses(ITEMS, 400, seed, mean, sd)) for seed in range(first, first + 80)]


def test_errors_of_equating_match_its_sampling():
    tables = np.array([each.equate([20, 50, 80], source=FORM, target="q5") for each in samples()])
    # An SD of 80 values has an error of 8%.
    assert_allclose(tables[..., 1].mean(0), tables[..., 0].std(0, ddof=1), rtol=0.24)


@pytest.mark.parametrize("method", ["haebara", "mean_sigma"])
def test_errors_of_linking_match_its_sampling(method):
    links = [ct.link(*pair, method=method) for pair in zip(samples(0.5, 1.3, 100), samples(), strict=True)]
    values = np.array([[each.slope, each.intercept, each.slope_se, each.intercept_se] for each in links])
    assert_allclose(values[:, 2:].mean(0), values[:, :2].std(0, ddof=1), rtol=0.24)


def test_only_a_fit_adds_error_to_a_link():
    new, base = samples()[:2]
    both, first, second, neither = (
        ct.link(left, right) for right in (base, base.calibration) for left in (new, new.calibration)
    )
    assert_allclose(both.slope_se, np.hypot(first.slope_se, second.slope_se))
    assert_allclose(both.intercept_se, np.hypot(first.intercept_se, second.intercept_se))
    assert np.isnan([neither.slope_se, neither.intercept_se]).all()


def test_accuracy_and_consistency_match_the_truth_and_a_retest():
    result, scores = fit().classify(cut=55, items=FORM), fit().theta()
    assert_allclose(expected(fit().item_params().loc[FORM], [result.theta_cut]), 55, atol=1e-3)
    assert_allclose(result.table["p_above"], ndtr((scores["theta"] - result.theta_cut) / scores["theta_se"]))
    above = result.table["above"]
    again = fit().classify(responses(ITEMS, 3000, 1, theta=THETA), cut=55, items=FORM).table["above"]
    assert_allclose(result.accuracy, (above == (expected(ITEMS.loc[FORM], THETA) > 55)).mean(), atol=0.015)
    assert_allclose(result.consistency, (above == again).mean(), atol=0.015)


def test_accuracy_uses_the_weights():
    weights = np.where(abs(THETA[:300]) < 0.3, 5.0, 1.0)
    result = crm(DATA[:300].assign(w=weights), weights="w").classify(cut=0)
    chance = result.table["p_above"]
    assert_allclose(result.accuracy, np.average(np.maximum(chance, 1 - chance), weights=weights))


def test_a_short_form_has_the_most_discriminating_items():
    form, best = ct.shorten(ct.Calibration(ITEMS, bounds=BOUNDS), length=3), ITEMS["a"].nlargest(6)
    assert form.items == best.index[:3].tolist()
    assert_allclose(form.table["se"], (1 + (best**2).cumsum()) ** -0.5)
    assert_allclose(form.table["reliability"], 1 - form.table["se"] ** 2)


def test_each_step_of_a_short_form_is_the_best_one_with_correlated_residuals():
    data = DATA[:500].assign(q7=100 * expit(logit(DATA["q1"][:500] / 100) + 0.2 * THETA[500:1000]))
    model = crm(data, model=f"theta =~ {' + '.join(data)}\nq1 ~~ q7")

    def error(items):
        return model.theta(pd.DataFrame(50.0, [0], items))["theta_se"].iloc[0]

    table, chosen = ct.shorten(model, length=7).table, []
    for item, se in zip(table["item"], table["se"], strict=True):
        assert_allclose(se, min(error([*chosen, other]) for other in data if other not in chosen), rtol=1e-6)
        chosen.append(item)


def test_a_short_form_of_a_pooled_bank_has_the_error_of_its_scores():
    pooled = crm(THIN)
    form = ct.shorten(pooled, length=3)
    assert_allclose(form.table.loc[3, "se"], pooled.theta(pd.DataFrame(50.0, [0], form.items))["theta_se"], rtol=1e-6)


def test_a_short_form_for_a_cut_has_the_items_near_it():
    chance = expit(1.2 * THETA[:, None] - np.linspace(-2, 2, 5))
    rasch = ct.rasch(pd.DataFrame(1 * (np.random.default_rng(0).random(chance.shape) < chance), columns=[*"abcde"]))
    assert [ct.shorten(rasch, length=1, at=at).items for at in (-2, None, 2)] == [["a"], ["c"], ["e"]]


def test_each_factor_has_its_own_form():
    assert sorted(ct.shorten(two_factors(), length=3, factor="f2").items) == ["q4", "q5", "q6"]


def test_plots_draw_the_tables():
    small = samples()[0]
    result, form = small.classify(cut=55, items=FORM), ct.shorten(small, length=2)
    ranked = small.scale_scores(items=FORM)["score"].sort_values()
    cut, scores, lengths, shares, equating = Figure().subplots(5)
    assert_allclose(result.plot(cut).lines[0].get_ydata(), ranked)
    assert_allclose(cut.lines[1].get_ydata(), 55)
    assert_allclose(small.plot.scale_scores(scores, items=FORM).lines[0].get_ydata(), ranked)
    assert_allclose(form.plot(lengths).lines[0].get_ydata(), form.table["reliability"])
    assert_allclose(small.plot.shares(shares).collections[0].get_offsets(), small.item_params()[["n", "share"]])
    band = small.plot.equating(equating, source="q1", target="q2").collections[0].get_paths()[0].vertices
    equated, se = small.equate(50, source="q1", target="q2").iloc[0]
    assert_allclose(np.unique(band[np.isclose(band[:, 0], 50), 1]), [equated - 1.96 * se, equated + 1.96 * se])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit().scale_scores(items="zz"), "'zz'"),
        (lambda: fit().scale_scores(items=[]), "at least one"),
        (lambda: fit().scale_scores(level=95), "level=95"),
        (lambda: two_factors().scale_scores(), "one factor"),
        (lambda: crm(DATA[:200].assign(q2=100 - DATA["q2"][:200])).scale_scores(), "run against 'q2'"),
        (lambda: fit().equate(101, source="q1", target="q2"), "101"),
        (lambda: fit().equate("a", source="q1", target="q2"), "'a'"),
        (lambda: two_factors().equate(50, source="q1", target="q4"), "same factor"),
        (lambda: fit().classify(cut=np.nan), "cut=nan"),
        (lambda: fit().classify(cut=60), "cut=60 .* items="),
        (lambda: fit().classify(cut=100, items="q1"), "between 0 and 100"),
        (lambda: fit().classify(cut=50, items="q1", factor="zz"), "factor="),
        (lambda: fit().classify(DATA[:0], cut=0), "No one"),
        (lambda: two_factors().classify(cut=0), "factor="),
        (lambda: ct.shorten(fit(), length=0), "length=0"),
        (lambda: ct.shorten(fit(), length=7), "length=7"),
        (lambda: ct.shorten(fit(), length=2, at=60), "at=60"),
        (lambda: ct.shorten(ITEMS, length=2), "DataFrame"),
        (lambda: ct.shorten(two_factors(), length=2), "factor="),
    ],
)
@pytest.mark.filterwarnings("ignore::contirt.errors.ContirtWarning")
def test_refusals(call, message):
    with pytest.raises((DataError, ModelError), match=message):
        call()
