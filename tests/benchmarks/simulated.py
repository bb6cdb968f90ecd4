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


def moderated(n):
    """Six whole-number ratings, with a numeric and a two-valued moderator. The first bears on two loadings."""
    rng = np.random.default_rng(10)
    age, sex = rng.normal(size=(n, 1)), rng.integers(2, size=(n, 1))
    theta = 0.4 * age + 0.2 * sex + np.exp(0.1 * age) * rng.normal(size=(n, 1))
    scores = as_scores(rng, 2 * draw_logits(rng, theta * (1 + 0.15 * age * (np.arange(6) < 2)), 6))
    return scores.round().assign(age=age, sex=sex)


def diary(n, missing=0.0):
    """Four good moods and four bad ones, three in ten of which are on the floor, in 125 clusters of unequal size."""
    rng = np.random.default_rng(11)
    person, cov = np.sort(rng.choice(125, n, p=rng.dirichlet(np.full(125, 30)))), [[1, -0.5], [-0.5, 1]]
    theta = rng.multivariate_normal([0, 0], cov, n) + rng.multivariate_normal([0, 0], cov, 125)[person]
    logits = 1.3 * draw_logits(rng, theta.repeat(4, 1), 8) + 0.5 * rng.normal(size=(125, 8))[person]
    logits[:, 4:] += logit(0.005) - np.quantile(logits[:, 4:], 0.3)
    return as_scores(rng, logits, missing).round().assign(person=person)


def occasions(n):
    """Three occasions of four items, whose residuals persist."""
    rng = np.random.default_rng(12)
    person, time = np.divmod(np.arange(3 * n), 3)
    theta = 0.2 * time + 0.7 * rng.normal(size=n)[person] + 0.7 * rng.normal(size=3 * n)
    logits = draw_logits(rng, theta[:, None], 4) + 0.4 * rng.normal(size=(n, 4))[person]
    return as_scores(rng, logits).assign(person=person, time=time)


def sliders(n, items, style, habits=False):
    """Of persons whose κ and τ are both `style`. With `habits`, some are 50 and some are in fives or tens."""
    rng = np.random.default_rng(13)
    scores = as_scores(rng, draw_logits(rng, rng.normal(size=(n, 1)), items) * rng.lognormal(0, style, (n, 1)))
    if not habits:
        return scores.clip(0.1, 99.9)
    steps = rng.choice([1, 5, 10], scores.shape, p=[0.85, 0.05, 0.1])
    return ((scores / steps).round() * steps).mask(rng.random(scores.shape) < 0.06, 50)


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
