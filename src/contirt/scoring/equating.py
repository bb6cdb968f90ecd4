"""Scores on one item that have the same ML θ as scores on another."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.coding import Coding
from contirt.data.grid import DenseGrid
from contirt.errors import ModelError, listed, shown
from contirt.families import Family, Given
from contirt.model.parameters import Parameters
from contirt.scoring.model import ScoringModel

_MOST_ROWS = 1_000_000


def every_score(coding: Coding, item: int) -> Array:
    """Each step from an item's lower bound, and its upper bound."""
    low, high, step = coding.low[item], coding.high[item], coding.step[item]
    steps = (high - low) / step
    if steps > _MOST_ROWS:
        raise ModelError(f"Item {shown(coding.items[item])} has {steps:.3g} steps, too many to list. Give the scores.")
    whole = abs(steps - round(steps)) < 1e-6 * steps
    scores = np.linspace(low, high, round(steps) + 1) if whole else np.append(np.arange(low, high, step), high)
    return coding.take(np.array([item])).tidy(scores)


def conversion(
    model: ScoringModel, source: Hashable, target: Hashable, block: Hashable | None, scores: Array | None
) -> pd.Series:
    """The target's score for each of these scores on the source, or for every one."""
    position, (first,) = model.block_position(block), model.item_positions([source], "source=")
    (second,) = model.item_positions([target], "target=")
    scores = every_score(model.families[position].coding, first) if scores is None else scores
    return pd.Series(equated(model, position, first, second, scores), pd.Index(scores, name=source), name=target)


def equated(model: ScoringModel, block: int, source: int, target: int, scores: Array) -> Array:
    """The target's raw score for each of the source's."""
    family, parameters, pair = model.families[block], model.marginal[block], [source, target]
    coding = family.coding
    loads = parameters.loadings[pair] != 0
    if loads.any(0).sum() != 1 or not (loads.any(1) & (model.available[block] & coding.bounded)[pair]).all():
        raise ModelError(
            "Only bounded continuous items that measure one and the same factor can be equated, "
            f"unlike {listed(coding.items[item] for item in pair)}."
        )
    own = coding.take(np.array([source]))
    logits = own.moved_inside(DenseGrid(own.encode(DenseGrid(scores[None]), int)))[0]
    slopes = parameters.loadings[pair].sum(1)
    pull = _pull_at(family, parameters, source, logits) * slopes[1] / slopes[0]
    return coding.take(np.array([target])).decode(DenseGrid(_logit_at(family, parameters, target, pull)[None]))[0]


def _logit_at(family: Family, parameters: Parameters, item: int, pull: Array) -> Array:
    """The logit whose ML estimate of αθ is `pull`."""
    eta = parameters.intercepts[item] + pull
    return eta + family.ml_shift(Given(np.array(item), eta, eta, parameters.psi[item], parameters.extras[:, item]))


def _pull_at(family: Family, parameters: Parameters, item: int, logits: Array) -> Array:
    """The inverse of `_logit_at`, which rises, and is never further than the variance from a straight line."""
    pull, reach = logits - parameters.intercepts[item], parameters.psi[item]
    for halving in range(1, 50 if np.isfinite(parameters.extras[:, item]).any() else 0):
        pull -= np.sign(_logit_at(family, parameters, item, pull) - logits) * reach / 2**halving
    return pull
