"""The figures of Zopluoglu (2019) for three reading passages, scored 0 to 250 by 2,594 students."""

import numpy as np
import pandas as pd
from strict import assert_allclose

import contirt as ct

BOUNDS = (0, 250)
PASSAGES = pd.DataFrame(
    [[3.201176, 1.518776, 0.8249487], [5.164072, 1.129768, 1.0083558], [4.604099, 1.269264, 0.9966818]],
    columns=["a", "b", "alpha"],
)
POSTERIOR_SDS = [[0.075, 0.031, 0.013], [0.175, 0.026, 0.015], [0.136, 0.027, 0.015]]


def test_the_moments_that_the_parameters_imply_give_their_published_uncertainty():
    a, b, alpha = PASSAGES.to_numpy().T
    moments = ct.Responses.from_moments(-alpha * b, alpha[:, None] * (1 + np.diag(a**-2)) * alpha, 2594, bounds=BOUNDS)
    table = ct.crm(moments, engine="native").item_params()
    assert_allclose(table[list(PASSAGES)], PASSAGES, rtol=1e-6)
    assert_allclose(table[["a_se", "b_se", "alpha_se"]], POSTERIOR_SDS, atol=0.0015)


def test_the_two_best_and_two_weakest_students():
    words = np.array([[200, 234, 221], [181, 224, 220], [18, 6, 3], [11, 7, 7]])
    a, b, alpha = PASSAGES.to_numpy().T
    theta = ct.Calibration(PASSAGES, bounds=BOUNDS).theta(words)["theta"]
    assert_allclose(theta, (b + np.log(words / (250 - words)) / alpha) @ a**2 / (1 + a @ a))
    assert_allclose(theta, [3.451, 3.111, -2.555, -2.283], atol=0.002)
