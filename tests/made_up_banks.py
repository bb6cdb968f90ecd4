"""Thin item banks for the tests, drawn without the library."""

import numpy as np
import pandas as pd
from made_up import responses
from scipy.special import expit

N = 240
_RNG = np.random.default_rng(5)
THETA = _RNG.normal(size=N)
PERSONS = pd.DataFrame({"g": ["A", "B"] * (N // 2), "w": _RNG.uniform(0.5, 2, N), "x": THETA + _RNG.normal(size=N)})


def bank(count=24, spread=0.15):
    """Items that are much alike. `spread` is the SD of log a."""
    rng = np.random.default_rng(0)
    table = {
        "a": 2.5 * rng.lognormal(0, spread, count),
        "b": rng.normal(0, 0.4, count),
        "alpha": 0.7 * rng.lognormal(0, 0.1, count),
    }
    return pd.DataFrame(table, index=[f"q{item + 1}" for item in range(count)])


def thinned(data, each=5, seed=0):
    """With `each` responses left to a person, and the later items answered less often."""
    draws = np.random.default_rng(seed).gumbel(size=data.shape) + np.log(np.linspace(1, 0.15, data.shape[1]))
    return data.where(draws.argsort(1).argsort(1) >= data.shape[1] - each)


def passes(items, theta, seed=0):
    """0/1 responses at the items' b."""
    chance = expit(1.5 * (theta[:, None] - items["b"].to_numpy()))
    return pd.DataFrame(1 * (np.random.default_rng([seed, 1]).random(chance.shape) < chance), columns=items.index)


BANK = bank()
FULL = responses(BANK, N, theta=THETA)
THIN = thinned(FULL)
