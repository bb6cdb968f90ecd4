"""Anchors that are keyed the other way, with fixed= and in ct.link."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, item_table, responses, right_wrong, several_factors, with_gaps
from scipy.special import logit

import contirt as ct

ITEMS = item_table(7).assign(b=np.linspace(-1.2, 1.2, 7))
OLD = ct.Calibration(ITEMS[:5], bounds=BOUNDS)
DATA = responses(ITEMS, 600, mean=0.3)


def turned(data, *items, high=100):
    return data.assign(**{item: high - data[item] for item in items})


def fit(data, **options):
    return ct.crm(data, bounds=BOUNDS, engine="native", **options)


JOINS = [
    lambda data: fit(data, fixed=OLD),
    lambda data: fit(data, fixed=ITEMS[:5]),
    lambda data: ct.link(fit(data), OLD),
]


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize(
    ("items", "words"),
    [
        (["q2"], "of 'q2' relative to the other"),
        (["q1", "q4"], "of 'q1', 'q4' relative to the other"),
        (list(ITEMS.index), "'q1'.*easiest have become the hardest"),
    ],
)
def test_turned_anchors_are_named(join, items, words):
    with pytest.raises(ct.DataError, match=words):
        join(with_gaps(turned(DATA, *items), 0.2))


@pytest.mark.parametrize("columns", [2, 7])
def test_of_two_anchors_both_are_named(columns):
    with pytest.raises(ct.DataError, match=r"'q[12]' relative to 'q[12]'"):
        fit(turned(DATA, "q2").iloc[:, :columns], fixed=ITEMS[:2])


def test_the_remedies_give_the_right_scale():
    data = turned(DATA, "q2", "q7")  # a new item may run either way
    released = fit(data, fixed=OLD, free={"q2": ["alpha"]})
    assert released.latent_params()["var"].item() == pytest.approx(1, abs=0.15)
    assert ct.link(fit(data), OLD, items=["q1", "q3", "q4", "q5"]).slope == pytest.approx(1, abs=0.08)


def test_an_anchor_that_always_ran_against_theta_is_kept():
    items = ITEMS.copy()
    items.loc["q2", ["a", "alpha"]] *= -1
    assert fit(responses(items, 600), fixed=items[:5]).latent_params()["var"].item() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("a", "n"), [(0.1, 20_000), (0.01, 40)])
@pytest.mark.filterwarnings("ignore::contirt.errors.HeywoodWarning")
def test_a_weak_anchor_may_change_its_sign(a, n):
    old, new = ITEMS.copy(), ITEMS.copy()
    old.loc["q2", ["a", "alpha"]], new.loc["q2", ["a", "alpha"]] = a, -a
    for seed in range(2 if n > 1000 else 20):
        base, data = fit(responses(old, n, seed)), responses(new, n, seed + 100)
        fit(data, fixed=base.calibration)
        assert ct.link(fit(data), base).slope > 0


def test_anchors_that_nobody_answers_together():
    data = turned(DATA, "q2")
    data[["q1", "q2", "q3"]] = data[["q1", "q2", "q3"]].where(np.arange(600)[:, None] % 3 == np.arange(3))
    with pytest.raises(ct.DataError, match="of 'q2' relative"):
        fit(data, fixed=ITEMS[:3])


def test_an_anchor_turned_in_one_group():
    data = pd.concat([DATA.assign(g="a"), turned(DATA[:100], "q3").assign(g="b")])
    with pytest.raises(ct.DataError, match="of 'q3' relative"):
        fit(data, group="g", fixed=OLD)
    assert ct.link(fit(DATA.assign(g=["a", "b"] * 300), group="g"), OLD).slope == pytest.approx(1, abs=0.15)


def test_moments():
    logits = logit(turned(DATA, "q3") / 100)
    with pytest.raises(ct.DataError, match="of 'q3' relative"):
        ct.crm(ct.Responses.from_moments(logits.mean(), logits.cov(ddof=0), 600, bounds=BOUNDS), fixed=ITEMS[:5])


def test_each_factor_is_judged_apart():
    data, model = several_factors(item_table(8), 600, 2, correlation=-0.6)
    old = fit(data, model=model).calibration
    fit(data, model=model, fixed=old)
    with pytest.raises(ct.DataError, match="of 'q6' relative"):
        fit(turned(data, "q6"), model=model, fixed=old)


def test_rasch_anchors():
    old, data = ct.rasch(right_wrong(8, 800)), turned(right_wrong(8, 800, 1), "r3", high=1)
    with pytest.raises(ct.DataError, match="of 'r3' relative"):
        ct.rasch(data, fixed=old.calibration)
    with pytest.warns(ct.ContirtWarning, match="pass 'r3' do worse.*reverse="):
        new = ct.rasch(data)
    with pytest.raises(ct.DataError, match="of 'r3' relative"):
        ct.link(new, old)


def test_responses_on_a_bound():
    old = fit(heaped(5, 600)).calibration
    with pytest.raises(ct.DataError, match="of 'q3' relative"):
        fit(turned(heaped(5, 600, 1), "q3"), fixed=old)


def test_a_link_prints_in_ascii():
    assert repr(ct.link(OLD, OLD)).isascii()
