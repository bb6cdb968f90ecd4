"""The quick refits of a DIF scan give what the full engine gives."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, item_table, responses, right_wrong, several_factors, with_gaps
from strict import assert_allclose

import contirt as ct
from contirt.inference.likelihood_ratio import likelihood_ratio
from contirt.workflows.common import refit
from contirt.workflows.curvature import Curvature, Scope
from contirt.workflows.dif_search import Hypotheses
from contirt.workflows.drafts import ratio

N = 360
GROUPS = np.arange(N) % 3
PLAIN = responses(6, N, theta=np.random.default_rng(0).normal(0.3 * GROUPS)).assign(g=GROUPS)
HEAPED = responses(item_table(5).assign(alpha=2.6), N).round().assign(g=GROUPS)
TWO, MODEL = several_factors(item_table(8), N, 2)


def crm(data, **options):
    return ct.crm(data, bounds=BOUNDS, **({"group": "g"} | options))


FITS = {
    "plain": lambda: crm(PLAIN),
    "standard": lambda: crm(PLAIN, se="standard", equal=["alpha", "b", "a"]),
    "gaps": lambda: crm(with_gaps(PLAIN, 0.2).assign(g=GROUPS, w=1 + np.arange(N) % 4), weights="w"),
    "censored": lambda: crm(HEAPED, boundary="censored"),
    "inflated": lambda: crm(HEAPED, boundary="inflated"),
    "factors": lambda: crm(TWO.assign(g=GROUPS), model=MODEL),
    "rasch": lambda: ct.rasch(right_wrong(6, N).assign(g=GROUPS), group="g", se="robust"),
    "covariate": lambda: crm(PLAIN.assign(g=GROUPS + 20.0), group=None, covariates="g"),
}


@pytest.mark.parametrize("name", FITS)
def test_the_ratios_are_those_of_the_full_engine(name):
    solution = FITS[name]().solution
    hypotheses = (Hypotheses.for_covariates if name == "covariate" else Hypotheses.for_groups)(solution)
    item, steps = next(iter(hypotheses.steps.items()))
    released = hypotheses.fit(hypotheses.released([item]), hypotheses.start)
    full = [refit(solution, **{hypotheses.option: {item: step}}) for step in steps]
    for baseline in (hypotheses.start, released):
        drafts = hypotheses.stepped(item, steps, baseline)
        assert drafts[-1].guide is not None
        for first, last in {(0, 1), (0, len(steps) - 1), (len(steps) - 2, len(steps) - 1)}:
            wanted = likelihood_ratio(full[first], full[last], releases_cells=True)
            assert_allclose(ratio(drafts[first], drafts[last]), wanted, rtol=1e-3, atol=1e-3)
    assert_allclose(released.finished.covariance, full[-1].covariance, rtol=1e-3, atol=1e-6)


def test_the_inverse_by_blocks_is_that_of_the_whole_matrix():
    solution = crm(PLAIN.assign(q6=PLAIN["q6"].where(GROUPS > 0)), free={"q1": "alpha"}).solution
    inverse = Curvature.at(solution, Scope.of(solution, solution.table)).of(solution.table)
    assert inverse.is_positive
    wanted = np.linalg.inv(solution.problem.objective.information(solution.x))
    assert_allclose(np.eye(solution.table.size) @ inverse, wanted, atol=1e-10)
    assert_allclose(inverse.excess + solution.table.size, np.vdot(wanted, solution.score_products()))


@pytest.mark.filterwarnings("ignore::contirt.HeywoodWarning")
def test_a_variance_at_zero():
    data = responses(item_table(4).assign(a=[30, 1, 1, 1]), 60, 1).assign(g=np.arange(60) % 2)
    solution = crm(data).solution
    assert solution.at_floor.any()
    found = ct.dif(ct.Fit(solution), anchors=["q1", "q3", "q4"]).table.loc["q2", "statistic"]
    wanted = likelihood_ratio(solution, refit(solution, free={"q2": ("alpha",)}), releases_cells=True)
    assert_allclose(found, wanted.statistic, rtol=1e-3, atol=1e-3)


def test_a_clear_rejection_is_scaled_where_the_item_is_released():
    items = item_table(5).assign(alpha=2.6)
    shifted = items.assign(b=items["b"] + [1.0, 0, 0, 0, 0])
    data = pd.concat([responses(each, 400, k).round().assign(g=k) for k, each in enumerate((items, shifted))])
    fit = crm(data, boundary="censored")
    unscaled = ct.Fit(replace(fit.solution, spec=replace(fit.solution.spec, se="standard")))
    robust, standard = (ct.dif(each).table.loc["q1", "statistic"] for each in (fit, unscaled))
    assert standard > 100
    assert_allclose(robust, standard, rtol=0.15)  # the data is normal, so the true factor is 1


def test_workers_do_not_change_a_scan():
    fit = crm(PLAIN)
    assert ct.dif(fit, n_jobs=1).table.equals(ct.dif(fit, n_jobs=2).table)
