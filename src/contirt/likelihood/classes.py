"""Mixing over latent classes."""

import numpy as np

from contirt.arrays import Array
from contirt.likelihood.batch import Batch


def normalise(log_weights: Array) -> tuple[Array, Array]:
    """From (classes, persons): the log of each person's total, and their share in each class."""
    peak = log_weights.max(0)
    weights = np.exp(log_weights - peak)
    total = weights.sum(0)
    return peak + np.log(total), weights / total


def log_prior(logits: Array, design: Array | None) -> Array:
    """(classes, persons): the log-probability of each class before any response. One column if no covariate acts."""
    scores = logits if design is None or logits.shape[1] == 1 else logits @ design
    return scores - normalise(scores)[0]


def _design(batch: Batch) -> Array:
    return batch.design[:1] if batch.class_design is None else batch.class_design


def logit_sums(shares: Array, log_priors: Array, batch: Batch) -> Array:
    """(2, classes, terms): the gradient by the logits' coefficients, and its curvature were the classes known."""
    prior, design = np.exp(log_priors), _design(batch)
    weighted = design * batch.weights
    return np.array([(shares - prior) @ weighted.T, (prior * (1 - prior) * batch.weights) @ (design**2).T])


def logit_scores(indicator: Array, prior: Array, batch: Batch) -> Array:
    """(classes × terms, persons): derivatives by the logits' coefficients, in the classes of `indicator`."""
    return ((indicator - prior)[:, None] * _design(batch)).reshape(-1, batch.count)


def logit_information(prior: Array, batch: Batch) -> Array:
    """(classes × terms)²: the information of the logits' coefficients if classes were known."""
    scores = (logit_scores(row[:, None], prior, batch) for row in np.eye(len(prior)))
    products = ((score * (batch.weights * share)) @ score.T for score, share in zip(scores, prior, strict=True))
    return sum(products, np.zeros(()))
