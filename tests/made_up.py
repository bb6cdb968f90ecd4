"""Simulated items and responses for the tests, drawn without the library."""

import numpy as np
import pandas as pd
from scipy.special import expit

BOUNDS = (0, 100)
PARAMS = ["a", "b", "alpha"]


def item_table(count, seed=0):
    rng = np.random.default_rng([seed, count])
    table = {
        "a": rng.uniform(0.9, 2.2, count),
        "b": rng.uniform(-0.9, 0.9, count),
        "alpha": rng.uniform(0.6, 1.2, count),
    }
    return pd.DataFrame(table, index=[f"q{item + 1}" for item in range(count)])


def responses(items, n, seed=0, mean=0.0, sd=1.0, theta=None):
    """Scores from 0 to 100, for a table of items or a number of them."""
    items = item_table(items) if isinstance(items, int) else items
    rng = np.random.default_rng([seed, n])
    theta = rng.normal(mean, sd, n) if theta is None else np.asarray(theta)
    noise = rng.normal(size=(n, len(items))) / items["a"].to_numpy()
    logits = items["alpha"].to_numpy() * (theta[:, None] + noise - items["b"].to_numpy())
    return pd.DataFrame(100 * expit(logits), columns=items.index)


def heaped(count, n, seed=0):
    """Whole-number scores of which about a tenth are on a bound."""
    return responses(item_table(count).assign(alpha=2.6), n, seed).round()


def styled(items, n, seed=0, kappa=0.3, tau=0.4, stretch=0.0, theta=None):
    """Scores of persons whose style stretches their logits and widens their residuals, and that style."""
    items = item_table(items) if isinstance(items, int) else items
    rng = np.random.default_rng([seed, n, 3])
    theta, u = rng.normal(size=n) if theta is None else theta, rng.normal(size=(n, 1))
    means, noise = theta[:, None] - items["b"].to_numpy(), rng.normal(size=(n, len(items))) / items["a"].to_numpy()
    logits = items["alpha"].to_numpy() * (np.exp(stretch + kappa * u) * means + np.exp(tau * u) * noise)
    return pd.DataFrame(100 * expit(logits), columns=items.index), u[:, 0]


def with_habits(data, seed=0, middle=0.15, fives=0.2, tens=0.3):
    """Whole numbers, of which these shares are 50 whatever they were, and of the rest rounded to fives and tens."""
    rng = np.random.default_rng([seed, 4])
    steps = rng.choice([1, 5, 10], data.shape, p=[1 - fives - tens, fives, tens])
    return in_steps(data, steps).mask(rng.random(data.shape) < middle, 50.0)


def right_wrong(count, n, seed=0, mean=0.0, sd=1.2, theta=None):
    """0/1 responses under the Rasch model, with difficulties from -1.2 to 1.2."""
    rng = np.random.default_rng([seed, n, count])
    theta = rng.normal(mean, sd, n) if theta is None else np.asarray(theta)
    chance = expit(theta[:, None] - np.linspace(-1.2, 1.2, count))
    return pd.DataFrame(1 * (rng.random(chance.shape) < chance), columns=[f"r{item + 1}" for item in range(count)])


def with_gaps(data, share, seed=0):
    """With this share of the cells missing completely at random."""
    return data.mask(np.random.default_rng(seed).random(data.shape) < share)


def in_steps(data, step):
    """Rounded to multiples of `step`, which may be one for each item."""
    return (data / step).round() * step


def several_factors(items, n, factors, seed=0, correlation=0.4):
    """Scores whose items measure correlated factors in equal runs, and the model's text."""
    theta = np.random.default_rng([seed, 7]).multivariate_normal(
        np.zeros(factors), correlation + (1 - correlation) * np.eye(factors), n
    )
    runs = np.split(items.index.to_numpy(), factors)
    data = pd.concat(
        [responses(items.loc[run], n, 10 * seed + k, theta=theta[:, k]) for k, run in enumerate(runs)], axis=1
    )
    return data, "\n".join(f"f{k + 1} =~ {' + '.join(run)}" for k, run in enumerate(runs))
