"""Items whose intercepts lie far from zero, on either side."""

import numpy as np
import pytest
from made_up import BOUNDS, item_table, responses, with_gaps
from scipy.special import expit, logit
from strict import assert_allclose

import contirt as ct

N = 1500
THETA = np.random.default_rng(1).normal(size=N)
ITEMS = item_table(5).assign(alpha=[1.0, 1, 1, 3, 3], b=[0.0, 0.5, -0.5, 2.2, -2.2])
SCORES = responses(ITEMS, N, theta=THETA)
RIGHT = 1 * (np.random.default_rng(2).random((N, 2)) < expit(3 * (THETA[:, None] - [2.2, -2.2])))
CASES = {
    "semopy": (SCORES, {"step": 1e-9}),
    "gaps": (with_gaps(SCORES, 0.1), {"step": 1e-9}),
    "censored": (SCORES.round(), {"rounding": False}),
    "rounded": (SCORES.round(), {"rounding": True}),
    "binary": (SCORES.assign(q4=RIGHT[:, 0], q5=RIGHT[:, 1]), {"binary": ["q4", "q5"]}),
    "inflated": (
        SCORES.assign(q1=SCORES["q1"].mask(THETA + np.random.default_rng(3).logistic(size=N) > 2, 100)),
        {"boundary": "inflated", "step": 1e-12},
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("order", [1, -1])
def test_intercepts_beyond_five_are_recovered(case, order):
    data, options = CASES[case]
    fit = ct.crm(data.iloc[:, ::order], bounds=BOUNDS, **options)
    found = fit.sem_params().query("op == '~1'").set_index("lhs").loc[["q4", "q5"]]
    assert fit.converged and found["est"]["q4"] < -5 and found["est"]["q5"] > 5
    assert (abs(found["est"] - [-6.6, 6.6]) < 3 * found["se"]).all() and (found["se"] < 1).all()


@pytest.mark.parametrize("engine", ["semopy", "native"])
def test_they_are_the_mean_logits_of_complete_data(engine):
    items = ct.crm(SCORES, bounds=BOUNDS, step=1e-9, engine=engine).item_params()
    assert_allclose(-items["alpha"] * items["b"], logit(SCORES / 100).mean(), atol=1e-6)
