"""ct.dif and ct.align on models in lavaan's terms."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, item_table, responses
from scipy.special import logit
from strict import assert_allclose

import contirt as ct

ITEMS, N = item_table(6), 400
MARKER_DIFFERS = ITEMS.copy()
MARKER_DIFFERS.loc["q1"] = ITEMS.loc["q1"] * [1.8, 1, 1.8] + [0, 0.5, 0]
SCORES = pd.concat([responses(ITEMS, N, 1), responses(MARKER_DIFFERS, N, 2, 0.4, 1.2)], ignore_index=True)
GROUP = np.repeat([0, 1], N)
LOGITS, MODEL = logit(SCORES / 100).assign(g=GROUP), "f =~ " + " + ".join(ITEMS.index)
TESTS = ["statistic", "df", "uniform_statistic", "nonuniform_statistic"]


def sem(data=LOGITS, model=MODEL, **options):
    return ct.sem(data, model, **({"bounds": {}, "group": "g"} | options))


def test_the_marker_is_tested_as_any_item_of_the_crm_is():
    found = ct.dif(sem())
    expected = ct.dif(ct.crm(SCORES.assign(g=GROUP), bounds=BOUNDS, group="g", boundary="half_step"))
    assert_allclose(found.table[TESTS], expected.table[TESTS], rtol=2e-3, atol=2e-3)
    assert list(found.table.index[found.table["flagged"]]) == ["q1"] and found.table["nonuniform_pvalue"]["q1"] < 1e-6
    assert found.fit.llf == pytest.approx(expected.fit.llf, abs=1e-3) and "unit variances" in found.notes[0]


def test_a_loading_that_the_text_fixes_stays_fixed():
    found = ct.dif(sem(model=MODEL.replace("q1 + q2", "NA*q1 + 1*q2")))
    assert found.table["df"].tolist() == [2, 1, 2, 2, 2, 2] and not found.notes


def test_group_partial_makes_an_item_no_anchor():
    found = ct.dif(sem(group_equal=["loadings", "intercepts"], group_partial=["q3~1", "f=~q4"]))
    assert found.anchors == ("q2", "q5", "q6") and found.table["pvalue"].notna().all()
    loadings = found.fit.sem_params().query("op == '=~'").pivot(index="rhs", columns="block", values="est")
    assert list(loadings.index[loadings[0] != loadings[1]]) == ["q1", "q4"]


@pytest.mark.parametrize("estimator", ["sem", "crm"])
def test_an_outcome_is_no_item(estimator):
    noise = np.random.default_rng(0).normal(size=2 * N)
    data = SCORES.assign(g=GROUP, y=40 + 4 * noise + 20 * GROUP)
    bounds = dict.fromkeys([*ITEMS.index, "y"], BOUNDS)
    with_outcome, without = (
        ct.dif(getattr(ct, estimator)(data, model=text, bounds={name: bounds[name] for name in names}, group="g"))
        for text, names in ((MODEL + "\ny ~ f", bounds), (MODEL, ITEMS.index))
    )
    assert with_outcome.anchors == without.anchors and "No factor is measured by 'y'" in with_outcome.notes[0]
    assert_allclose(with_outcome.table["statistic"].drop("y"), without.table["statistic"], rtol=0.05, atol=0.1)
    assert_allclose(with_outcome.test_effect, without.test_effect, rtol=0.02)


def test_direct_effects_of_a_covariate():
    found = ct.dif(sem(model=MODEL + "\nf ~ g", group=None))
    assert list(found.table.index[found.table["flagged"]]) == ["q1"]


def test_alignment_depends_on_neither_markers_nor_units():
    found = ct.align(sem())
    assert_allclose(found.latent.loc[1, ["mean", "var"]], [0.4, 1.44], atol=0.2)
    assert found.table.query("flagged").index.unique(-1).tolist() == ["q1"]
    for other in (sem(std_lv=True), sem(LOGITS.assign(q1=100 * LOGITS["q1"], q2=LOGITS["q2"] / 50))):
        assert_allclose(ct.align(other).latent, found.latent, atol=1e-4)


def test_what_has_no_items_to_compare_is_refused():
    curve = "i =~ 1*q2 + 1*q3 + 1*q4"
    for workflow, fit, reason in (
        (ct.dif, ct.growth(LOGITS, curve, bounds={}, group="g"), "estimates none"),
        (ct.dif, sem(model="q1 ~ q2"), "estimates none"),
        (ct.dif, sem(model="f =~ q1 + q2 + q3 + q4\nf ~ q5\nq5 ~ q6"), "observed mediators"),
        (ct.align, sem(model="f =~ q1 + q2 + q3 + q4\nf ~ q5"), "paths explain"),
    ):
        with pytest.raises(ct.ModelError, match=reason):
            workflow(fit)
