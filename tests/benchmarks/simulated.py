"""Seeded, simulated data for the benchmarks. Scores are on 0-100, and items are named x1, x2, ..."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

BOUNDS = (0, 100)


def names(items):
    return [f"x{j + 1}" for j in range(items)]


def item_params(rng, items):
    return rng.uniform(0.8, 2.5, items), rng.normal(0, 0.7, items), rng.uniform(0.6, 1.3, items)


def draw_logits(rng, theta, items):
    a, b, alpha = item_params(rng, items)
    return alpha * (theta - b + rng.normal(size=(len(theta), items)) / a)


def as_scores(rng, logits, missing=0.0):
    scores = 100 * expit(logits)
    if missing:
        scores[rng.random(scores.shape) < missing] = np.nan
    return pd.DataFrame(scores, columns=names(scores.shape[1]))


def plain(n, items, missing=0.0):
    rng = np.random.default_rng(1)
    return as_scores(rng, draw_logits(rng, rng.normal(size=(n, 1)), items), missing)


def nullable(n, items, missing=0.0):
    return plain(n, items, missing).round().clip(1, 99).astype("Int64")


def groups(n, items, count, shifted=0):
    """The first `shifted` items are harder outside the first group."""
    rng = np.random.default_rng(2)
    group = np.arange(n) % count
    theta = rng.normal(np.linspace(0, 0.6, count)[group], np.linspace(1, 1.3, count)[group])
    shift = 0.4 * np.outer(group > 0, np.arange(items) < shifted)
    return as_scores(rng, draw_logits(rng, theta[:, None] - shift, items)).assign(group=group)


def classes(n, items, count):
    rng = np.random.default_rng(3)
    shares = np.arange(count + 1, 1, -1)
    shift = rng.normal(0, 0.7, (count, items))[rng.choice(count, n, p=shares / shares.sum())]
    return as_scores(rng, draw_logits(rng, rng.normal(size=(n, 1)) - shift, items))


def factors(n, count, items_each, missing=0.0):
    rng = np.random.default_rng(4)
    theta = rng.multivariate_normal(np.zeros(count), 0.3 + 0.7 * np.eye(count), n)
    return as_scores(rng, draw_logits(rng, theta.repeat(items_each, axis=1), count * items_each), missing)


def censored(n, items, share):
    """Whole numbers, stretched until `share` of them round to a bound."""
    rng = np.random.default_rng(5)
    logits = draw_logits(rng, rng.normal(size=(n, 1)), items)
    return as_scores(rng, logits * logit(0.995) / np.quantile(np.abs(logits), 1 - share)).round()


def thermometers(n):
    """Ratings of 23 targets by three parties that lie far apart. Most items differ between them, some strongly.

    One in eight of the whole-number responses is on a bound, and one in twenty is missing.
    """
    rng, items = np.random.default_rng(9), 23
    group = rng.choice(3, n, p=[0.47, 0.18, 0.35])
    theta = rng.normal(np.array([0, -1.5, -2.7])[group], 1.1)
    loadings = rng.uniform(0.3, 1.5, items) * rng.choice([1, -1], items, p=[0.65, 0.35])
    differs = np.outer([0, 0.5, 1], np.arange(items) >= 3)
    slopes, shifts = loadings + differs * rng.normal(0, 0.5, items), differs * rng.normal(0, 1, items)
    logits = rng.normal(0, 0.8, items) + 1.2 * loadings + shifts[group] + slopes[group] * theta[:, None]
    logits += rng.normal(size=logits.shape) * rng.uniform(1.2, 2.2, items)
    logits *= logit(0.995) / np.quantile(np.abs(logits), 0.875)
    return as_scores(rng, logits, missing=0.05).round().assign(group=group)


def tenths(table):
    """Whole numbers from 0 to 10, on the same bounds as the rest."""
    return (table / 10).round() * 10


def censored_factors(n, count, items_each, share):
    logits = logit(factors(n, count, items_each) / 100)
    return (100 * expit(logits * logit(0.995) / np.quantile(np.abs(logits), 1 - share))).round()


def binary_factors(n, count, items_each, slope):
    rng = np.random.default_rng(8)
    theta = rng.multivariate_normal(np.zeros(count), 0.3 + 0.7 * np.eye(count), n).repeat(items_each, axis=1)
    right = rng.random(theta.shape) < expit(slope * (theta - rng.normal(0, 0.6, theta.shape[1])))
    return pd.DataFrame(right.astype(int), columns=names(theta.shape[1]))


def binary(n, items):
    rng = np.random.default_rng(6)
    right = rng.random((n, items)) < expit(rng.normal(0, 1.2, (n, 1)) - rng.normal(size=items))
    return pd.DataFrame(right.astype(int), columns=names(items))


def bank(n, items, answers):
    """Long format. A person's items are evenly spaced from a random start, so none is repeated."""
    rng = np.random.default_rng(7)
    a, b, alpha = item_params(rng, items)
    start, stride = rng.integers(items, size=(n, 1)), rng.integers(1, items // answers + 1, (n, 1))
    item = (start + stride * np.arange(answers)) % items
    logits = alpha[item] * (rng.normal(size=(n, 1)) - b[item] + rng.normal(size=item.shape) / a[item])
    person = np.arange(n).repeat(answers)
    return pd.DataFrame({"person": person, "item": item.ravel(), "score": 100 * expit(logits).ravel()})
