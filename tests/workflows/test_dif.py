import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, item_table, responses, right_wrong, with_gaps
from statsmodels.stats.multitest import multipletests
from strict import assert_allclose

import contirt as ct

ITEMS = item_table(8)


def changed(items=ITEMS, **changes):
    """`q1=(0.5, 2)` adds 0.5 to that item's b and doubles its α."""
    items = items.copy()
    for item, (shift, factor) in changes.items():
        items.loc[item] = items.loc[item] * [factor, 1, factor] + [0, shift, 0]
    return items


def grouped(*focal, reference=ITEMS, n=600):
    parts = [responses(items, n, k, mean=0.4 * k).assign(g="ABC"[k]) for k, items in enumerate((reference, *focal))]
    return pd.concat(parts, ignore_index=True)


DATA = grouped(changed(q1=(0.5, 1), q2=(0, 1.6)))


def fit(data=DATA, **options):
    return ct.crm(data, bounds=BOUNDS, group="g", **options)


def flagged(result):
    return list(result.table.query("flagged").index)


@pytest.fixture(scope="module")
def result():
    return ct.dif(fit())


def test_uniform_and_nonuniform_dif_are_told_apart(result):
    assert flagged(result) == ["q1", "q2"] and result.anchors == tuple(ITEMS.index[2:])
    assert result.table["nonuniform_pvalue"].lt(0.01).tolist() == [False, True] + [False] * 6
    assert_allclose(result.fit.llf, fit(free={"q1": "b", "q2": "alpha"}).llf)
    assert_allclose(result.table["p_adjusted"], multipletests(result.table["pvalue"], method="holm")[1])
    assert "2 of 8" in repr(pickle.loads(pickle.dumps(result)))


def test_the_tests_are_those_of_separate_fits():
    steps = [fit(free={"q2": "alpha", "q1": names}, se="standard") for names in ([], "b", "alpha")]
    row = ct.dif(fit(se="standard")).table.loc["q1"]
    parts = ct.compare(*steps)["chisq_diff"].iloc[1:]
    assert_allclose([row["uniform_statistic"], row["nonuniform_statistic"]], parts, rtol=1e-3)
    assert_allclose(row["statistic"], ct.compare(steps[0], steps[2])["chisq_diff"].iloc[1], rtol=1e-3)


def test_robust_tests_are_scaled_by_the_design_effect():
    copies = DATA.loc[DATA.index.repeat(4)].rename_axis("person").reset_index()
    clean = ["q3", "q4", "q5", "q6", "q7", "q8"]
    once = ct.dif(fit(se="standard"), anchors=clean[:3]).table.loc[clean[3:], "statistic"]
    clustered = ct.dif(fit(copies, cluster="person"), anchors=clean[:3]).table.loc[clean[3:], "statistic"]
    assert_allclose(clustered, once, rtol=0.15)


def test_effects_are_gaps_in_raw_scores():
    focal = changed(q1=(0.5, 1), q2=(0, 1.6))
    data = grouped(focal, n=20_000)
    found = ct.dif(fit(data, se="standard"))
    with_dif, without = (responses(items, 200_000, mean=0.4) for items in (focal, ITEMS))
    truth = (with_dif - without).mean()
    assert_allclose(found.table["effect"], truth, atol=0.4)
    assert_allclose(found.test_effect.loc["B", "effect"], truth.sum(), atol=0.6)
    assert_allclose(found.table["std_effect"], found.table["effect"] / data.groupby("g").var(ddof=0).mean() ** 0.5)
    assert found.table.loc["q2", "unsigned_effect"] > abs(found.table.loc["q2", "effect"]) + 1


def test_a_reversed_item_keeps_its_direction_but_is_keyed_in_the_sum(result):
    turned = ct.dif(fit(DATA.assign(q1=100 - DATA["q1"]), reverse="q1"))
    assert_allclose(turned.table.loc["q1", "effect"], -result.table.loc["q1", "effect"], rtol=1e-4)
    assert_allclose(turned.test_effect, result.test_effect, rtol=1e-4)


def test_given_anchors_are_not_tested():
    found = ct.dif(fit(), ["q6", "q7", "q8"], adjust="none")
    assert flagged(found)[:2] == ["q1", "q2"] and found.anchors == ("q6", "q7", "q8")
    assert found.table["pvalue"].isna().tolist() == [False] * 5 + [True] * 3
    assert found.table["p_adjusted"].equals(found.table["pvalue"])


def test_dif_that_runs_one_way_leaves_the_clean_items_alone():
    found = ct.dif(fit(grouped(changed(q1=(0.6, 1), q2=(0.6, 1), q3=(0.6, 1)), n=3000)))
    assert flagged(found) == ["q1", "q2", "q3"]


def test_the_level_of_the_fit_does_not_matter(result):
    assert_allclose(ct.dif(fit(equal=[])).table["statistic"], result.table["statistic"], rtol=1e-3, atol=1e-3)


def test_an_item_that_the_user_freed_stays_free():
    found = ct.dif(fit(free={"q5": "b"}))
    assert flagged(found) == ["q1", "q2"] and "q5" not in found.anchors and found.table.loc["q5", "df"] == 2
    assert found.fit.item_params().xs("q5", level="item")["b"].nunique() == 2


def test_three_groups_and_unseen_items():
    data = grouped(ITEMS, changed(q1=(0.6, 1), q4=(-0.6, 1)))
    data.loc[data["g"] != "B", "q3"] = data.loc[data["g"] == "A", "q4"] = np.nan
    found = ct.dif(fit(data))
    assert flagged(found) == ["q1", "q4"] and found.table.loc[["q1", "q4"], "focal"].tolist() == ["C", "C"]
    assert_allclose(found.table["df"].iloc[:4], [4, 4, np.nan, 2], equal_nan=True)
    assert found.effects.loc[("C", "q1"), "effect"] < -5 < found.effects.loc[("B", "q1"), "effect"]
    assert "q3" not in found.anchors and "'q3'" in repr(found)


def test_long_data_with_names_that_are_not_text():
    wide = with_gaps(DATA[ITEMS.index], 0.5).set_axis(range(8), axis=1).assign(g=DATA["g"])
    long = wide.reset_index().melt(["index", "g"]).dropna()
    stored = ct.Responses.from_long(long, person="index", item="variable", response="value", bounds=BOUNDS, group="g")
    columns = ["statistic", "effect", "std_effect"]
    assert_allclose(ct.dif(ct.crm(stored)).table[columns], ct.dif(fit(wide)).table[columns], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("boundary", ["censored", "inflated"])
def test_responses_on_bounds(boundary):
    items = item_table(5).assign(alpha=2.6)
    found = ct.dif(fit(grouped(changed(items, q1=(0.7, 1)), reference=items, n=250).round(), boundary=boundary))
    assert flagged(found) == ["q1"] and found.fit.boundary == boundary


def test_rasch_has_the_uniform_test_only():
    theta = np.random.default_rng(1).normal(size=1200)
    data = right_wrong(6, 1200, theta=theta).assign(g=np.arange(1200) % 2)
    data["r3"] = right_wrong(6, 1200, theta=theta - 1.2 * data["g"])["r3"]
    found = ct.dif(ct.rasch(data, group="g"))
    assert flagged(found) == ["r3"] and -0.35 < found.table.loc["r3", "effect"] < -0.15
    assert found.table["df"].eq(1).all() and found.table["nonuniform_pvalue"].isna().all()


def test_an_item_that_cannot_be_released_is_named():
    data = right_wrong(5, 400).assign(g=np.arange(400) % 2)
    data.loc[data["g"] == 1, "r1"] = 1
    found = ct.dif(ct.rasch(data, group="g"))
    assert np.isnan(found.table.loc["r1", "pvalue"]) and any("passed item 'r1'" in note for note in found.notes)


def test_two_factors():
    other = responses(4, len(DATA), 9).add_prefix("s")
    model = "f =~ q1 + q3 + q4 + q5 + q6\nh =~ sq1 + sq2 + sq3 + sq4"
    assert flagged(ct.dif(fit(DATA.join(other), model=model))) == ["q1"]


def test_covariates_get_the_mimic_test():
    data = grouped(changed(q1=(0.5, 1)))
    plain, direct = (ct.crm(data, bounds=BOUNDS, covariates="g", direct=d, se="standard") for d in (None, {"q1": "g"}))
    found = ct.dif(plain)
    assert (
        flagged(found) == flagged(ct.dif(ct.crm(data, bounds=BOUNDS, covariates="g"))) == ["q1"]
        and found.table["df"].eq(1).all()
    )
    assert_allclose(found.table.loc["q1", "statistic"], ct.compare(plain, direct)["chisq_diff"].iloc[1], rtol=1e-3)
    assert_allclose(found.fit.llf, direct.llf)
    assert_allclose(found.table.loc["q1", "effect"], ct.dif(fit(data)).table.loc["q1", "effect"], rtol=0.1)


def test_two_anchors_always_remain():
    items = item_table(4)
    found = ct.dif(fit(grouped(changed(items, q1=(1, 1), q2=(-1, 1), q3=(0.5, 1)), reference=items)))
    assert len(found.anchors) == 2 and "theta" in found.fit.theta()
    assert "stay shared" in " ".join(found.notes) and "Half or more" in " ".join(found.notes)


def test_plot(result):
    from matplotlib.figure import Figure

    ax = Figure().subplots()
    assert result.plot(ax) is ax and ax.has_data()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anchors": list(ITEMS.index)}, "No item is left"),
        ({"anchors": []}, "empty"),
        ({"anchors": ["q9"]}, "no such item"),
        ({"adjust": "tukey"}, "holm"),
        ({"level": 5}, "between 0 and 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        ct.dif(fit(), **options)


def test_anchors_must_link_the_groups():
    data = DATA.assign(q8=DATA["q8"].where(DATA["g"] == "A"))
    with pytest.raises(ct.ModelError, match="one scale"):
        ct.dif(fit(data), ["q8"])
    with pytest.raises(ct.ModelError, match="covariates="):
        ct.dif(ct.crm(DATA[ITEMS.index], bounds=BOUNDS, engine="native"))


def test_items_whose_slopes_share_a_label_get_the_uniform_test():
    items = ITEMS.assign(alpha=1.0)
    data = grouped(changed(items, q1=(0.6, 1)), reference=items)
    tied = fit(data, model="f =~ l*q1 + l*q2 + " + " + ".join(ITEMS.index[2:]))
    for anchors in (None, ["q7", "q8"]):
        found = ct.dif(tied, anchors)
        assert flagged(found) == ["q1"] and found.table["df"].iloc[:3].tolist() == [1, 1, 2] and not found.notes


def test_items_whose_intercepts_share_a_label_are_named_as_anchors():
    items = ITEMS.assign(alpha=1.0, b=0.0)
    data = grouped(changed(items, q1=(0.6, 1)), reference=items)
    found = ct.dif(fit(data, model="f =~ " + " + ".join(ITEMS.index) + "\nq2 ~ m*1\nq3 ~ m*1"), ["q8"])
    assert flagged(found) == ["q1"] and found.anchors == ("q2", "q3", "q8") and "'q2', 'q3'" in found.notes[0]


def test_the_mimic_test_leaves_fixed_items_alone_wherever_the_covariate_has_its_zero():
    data = responses(ITEMS, 800).assign(age=np.random.default_rng(2).normal(size=800))
    drifted = changed(q1=(0.5, 1))[:3]
    near, far = (
        ct.dif(ct.crm(data.assign(age=data["age"] + shift), bounds=BOUNDS, covariates="age", fixed=drifted))
        for shift in (0, 40)
    )
    assert not flagged(far) and far.table["pvalue"].isna().tolist() == [True] * 3 + [False] * 5
    assert far.table["statistic"][:3].isna().all()
    assert_allclose(far.table["statistic"][3:], near.table["statistic"][3:], atol=1e-2)


def test_many_small_groups_do_not_inflate_the_ratios():
    found = ct.dif(ct.crm(responses(8, 1500).assign(g=np.arange(1500) // 25), bounds=(0, 100), group="g"))
    assert 0.88 < found.table.eval("statistic / df").mean() < 1.08 and not found.table["flagged"].any()
    assert "many and small" in str(found)


def test_a_nearly_singular_information_does_not_hide_dif():
    """At the estimates that share item 1, Satorra's factor would take its statistic under 20."""
    rng, group = np.random.default_rng(13), np.arange(240) % 3
    logits = rng.normal(-0.5 * group)[:, None] * (1 + np.outer(group, [0, -0.4, 0.5, 0, 0]))
    logits += np.outer(group, [0.9, 0.7, 0, 0, 0]) + 0.6 * rng.standard_t(4, (240, 5))
    data = pd.DataFrame(100 / (1 + np.exp(-logits))).assign(g=group, w=rng.lognormal(0, 0.7, 240))
    with warnings.catch_warnings(action="ignore"):
        found = ct.dif(ct.crm(data, bounds=BOUNDS, group="g", weights="w", boundary="half_step"))
    assert found.table.loc[1, "statistic"] > 45
