"""A form: some items of one factor, whose mean raw score is a scale to report on."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.columns import as_names
from contirt.errors import ModelError, listed, shown
from contirt.scoring.curves import Curves
from contirt.scoring.model import ScoringModel

_REACH = 200.0  # standard deviations of θ within which a score is sought


@dataclass(frozen=True, eq=False)
class Form:
    """Its items all rise with θ, or all fall, once those that are `turned` are reflected within their bounds."""

    items: Array
    blocks: Array  # whose parameters each item has
    factor: int
    turned: Array
    rises: bool

    @classmethod
    def of(cls, model: ScoringModel, names: Any, option: str, block: int = 0) -> Form:
        """By default of every item. One that `block` lacks has the parameters of another block on the same scale."""
        coding, is_one = model.coding, isinstance(names, tuple) and names in model.coding.items
        chosen = [names] if is_one else as_names(names)
        if isinstance(names, Mapping) or (names is not None and not chosen):
            raise ModelError(f"{option} takes an item or a list of items, and not {shown(names)}. Name at least one.")
        usable = (
            model.measures.any(2)
            & ~coding.unbounded
            & (model.one_scale or np.eye(len(model.blocks), dtype=bool)[block, :, None])
        )
        items = np.flatnonzero(usable.any(0)) if names is None else pd.unique(model.item_positions(chosen, option))
        if not len(items) or not usable[:, items].any(0).all():
            raise ModelError(
                f"{option} has {listed(coding.index[items[~usable[:, items].any(0)]]) or 'no item'}, which the model "
                "has no curve of scores for here. Name items that have bounds and measure a factor."
            )
        blocks = np.where(usable[block, items], block, usable[:, items].argmax(0))
        loadings = model.marginal.loadings[blocks, items]
        if len(factors := np.flatnonzero(loadings.any(0))) > 1:
            raise ModelError(
                f"The items of {option} measure {listed(model.factors[k] for k in factors)}. Name those of one factor."
            )
        signs = np.sign(loadings[:, factors[0]]) * coding.sign[items]
        turned = coding.reverse[items] & bool(np.ptp(signs))
        if np.ptp(signs := np.where(turned, -signs, signs)):
            against = coding.index[items[signs != np.sign(signs.sum() + 0.5)]]
            raise ModelError(
                f"In {option}, the other items run against {listed(against)}, so their mean is no scale. Leave out "
                "what runs against the rest, or fit with reverse=."
            )
        return cls(items, blocks, int(factors[0]), turned, bool(signs[0] > 0))

    def _curves(self, model: ScoringModel, theta: Array, scores: Callable[[Curves], Array]) -> Array:
        """(points, items of the form)."""
        result, coding = np.empty((len(theta), len(self.items))), model.coding
        for block in np.unique(self.blocks):
            curves = model.curves(block, np.outer(theta, np.arange(len(model.factors)) == self.factor))
            result[:, self.blocks == block] = scores(curves.of_items(self.items[self.blocks == block]))
        return np.where(self.turned, (coding.low + coding.high)[self.items] - result, result)

    def expected(self, model: ScoringModel, theta: Array) -> Array:
        """(points, items of the form): the mean raw scores."""
        return self._curves(model, theta, Curves.expected)

    def typical(self, model: ScoringModel, theta: Array) -> Array:
        """The same for `Curves.typical`."""
        return self._curves(model, theta, Curves.typical)

    def ends(self, model: ScoringModel) -> tuple[float, float]:
        """The lowest and the highest mean score."""
        return float(model.coding.low[self.items].mean()), float(model.coding.high[self.items].mean())

    def theta_at(self, model: ScoringModel, curve: Callable[[ScoringModel, Array], Array], scores: Array) -> Array:
        """Where the mean of `expected` or `typical` has these values, by bisection."""
        marginal = model.marginal[self.blocks[0]]
        theta = np.full(len(scores), marginal.means[self.factor])
        reach = _REACH * np.sqrt(marginal.disturbance[self.factor, self.factor]) * (1 if self.rises else -1)
        for halving in range(1, 48):
            theta -= np.sign(curve(model, theta).mean(1) - scores) * reach / 2**halving
        return theta

    def name(self, model: ScoringModel) -> Hashable:
        """For an index or an axis."""
        return model.coding.items[self.items[0]] if len(self.items) == 1 else f"mean of {len(self.items)} items"

    def require_within(self, model: ScoringModel, scores: Array, option: str, *, strictly: bool = False) -> None:
        """Refuse a score that the form cannot have."""
        low, high = self.ends(model)
        if (outside := (scores <= low) | (scores >= high) if strictly else (scores < low) | (scores > high)).any():
            raise ModelError(
                f"{option} has {scores[outside][0]:g}, and the scores of {shown(self.name(model))} lie between "
                f"{low:g} and {high:g}. Give one within that range."
            )
