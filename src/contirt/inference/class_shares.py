"""How likely each latent class is before any response. Complex numbers and leading axes carry through."""

from functools import partial

import numpy as np

from contirt.arrays import Array
from contirt.data.responses import Responses
from contirt.likelihood.batch import design_of


def class_chances(responses: Responses, logits: Array, group: int) -> Array:
    """(..., classes, persons) for a group's members, from every block's (..., blocks, terms) logits."""
    own = logits.reshape(*logits.shape[:-2], len(responses.members), -1, logits.shape[-1])[..., group, :, :]
    return _normalised(own @ design_of(responses.persons.class_covariates[:, responses.members[group]]), -2)


def class_shares(responses: Responses, logits: Array, classes: int) -> Array:
    """(..., blocks): each class's share of its group."""
    shape = *logits.shape[:-2], len(responses.members), classes
    if logits.shape[-1] == 1:
        return _normalised(logits.reshape(shape), -1).reshape(logits.shape[:-1])
    totals = responses.summed(partial(_class_totals, logits=logits))
    return (totals / totals.sum(-1, keepdims=True)).reshape(logits.shape[:-1])


def _normalised(logits: Array, axis: int) -> Array:
    scores = np.exp(logits - logits.real.max(axis, keepdims=True))
    return scores / scores.sum(axis, keepdims=True)


def _class_totals(responses: Responses, logits: Array) -> Array:
    weights = responses.persons.row_weights()
    totals = [class_chances(responses, logits, group) @ weights[own] for group, own in enumerate(responses.members)]
    return np.stack(totals, -2)
