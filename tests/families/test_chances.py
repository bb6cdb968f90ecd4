"""The chance of an interval and its derivatives, against SciPy and finite differences."""

import numpy as np
import pytest
from scipy.special import expit, roots_hermitenorm
from scipy.stats import norm
from strict import assert_allclose

from contirt.families.chances import MEAN, VAR, NormalChance, logistic_chance

GAPS = np.linspace(-25, 25, 2001)


@pytest.mark.parametrize("var", [0.0, 0.4, 3.0])
def test_the_normal_mixture_is_the_logistic(var):
    nodes, weights = roots_hermitenorm(120)
    below, above = (expit(ends[:, None] + np.sqrt(var) * nodes) @ weights / weights.sum() for ends in (GAPS, GAPS + 2))
    for sign, expected in ((1.0, below), (-1.0, 1 - below)):
        assert_allclose(np.exp(logistic_chance([GAPS], np.array(sign), np.array(var)).log), expected, 0, 1e-4)
    assert_allclose(np.exp(logistic_chance([GAPS, GAPS + 2], None, np.array(var)).log), above - below, 0, 2e-4)


def test_a_normal_chance_keeps_its_precision_in_both_tails():
    low = np.array([0.0, 9, 30, 45, 300])
    expected = norm.logsf(low) + np.log(-np.expm1(norm.logsf(low + 0.1) - norm.logsf(low)))
    for gaps in ([2 * low, 2 * low + 0.2], [-2 * low - 0.2, -2 * low]):
        assert_allclose(NormalChance(gaps, None, np.array(4.0)).log, expected, rtol=1e-9)
    assert_allclose(NormalChance([2 * low], np.array(-1.0), np.array(4.0)).log, norm.logsf(low), rtol=1e-12)


@pytest.mark.parametrize("kind", [NormalChance, logistic_chance])
@pytest.mark.parametrize("sign", [None, -1.0, 1.0])
def test_derivatives_by_the_mean_and_variance(kind, sign):
    def at(by=None, shift=0.0):
        gaps = np.linspace(-5, 4, 19) - shift * (by == MEAN)
        ends = ([gaps, gaps + 1.3], None) if sign is None else ([gaps], np.array(sign))
        return kind(*ends, np.array(0.8 + shift * (by == VAR)))

    assert_allclose(at().bend, -at().second(MEAN, MEAN), atol=1e-12)
    for by in (MEAN, VAR):
        down, up = at(by, -1e-5), at(by, 1e-5)
        assert_allclose(at().first(by), (up.log - down.log) / 2e-5, atol=1e-7)
        for other in (MEAN, VAR):
            assert_allclose(at().second(other, by), (up.first(other) - down.first(other)) / 2e-5, atol=1e-6)
