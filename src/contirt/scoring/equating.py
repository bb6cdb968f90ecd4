"""Scores on one item that have the same ML θ as scores on another."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.errors import DataError, ModelError, listed, shown
from contirt.inference.solution import Solution
from contirt.scoring.forms import Form
from contirt.scoring.model import ScoringModel
from contirt.scoring.uncertainty import sampling_errors

_MOST_ROWS = 1_000_000


@dataclass(frozen=True, eq=False)
class Conversion:
    """From one form's mean score to another's, through the θ at which each is `typical`."""

    model: ScoringModel
    source: Form
    target: Form

    @classmethod
    def of(cls, model: ScoringModel, source: Any, target: Any, block: Hashable | None) -> Conversion:
        """Either side is an item or a list of them."""
        position = model.block_position(block)
        forms = [
            Form.of(model, [] if names is None else names, f"{side}=", position)
            for side, names in (("source", source), ("target", target))
        ]
        lone = [form.items[0] for form in forms if len(form.items) == 1 and model.coding.binary[form.items[0]]]
        if lone or forms[0].factor != forms[1].factor:
            raise ModelError(
                "Only continuous items, or lists of items, that measure one and the same factor can be equated, "
                f"unlike {listed(form.name(model) for form in forms)}."
            )
        return cls(model, *forms)

    def every_score(self) -> Array:
        """Each step of the source's mean, from its lowest to its highest."""
        coding = self.model.families[self.source.blocks[0]].coding.take(self.source.items)
        low, high = self.source.ends(self.model)
        step = 1 / len(coding.items) if coding.binary.all() else coding.step[~coding.binary].min()
        if (steps := (high - low) / step) > _MOST_ROWS:
            raise ModelError(
                f"{shown(self.source.name(self.model))} has {steps:.3g} steps, too many to list. Give the scores."
            )
        whole = abs(steps - round(steps)) < 1e-6 * steps
        return coding.tidy(
            np.linspace(low, high, round(steps) + 1) if whole else np.append(np.arange(low, high, step), high)
        )

    def _theta(self, scores: Array) -> Array:
        """A score on a bound is first moved inside, to the margin; for binary items, by a third of one."""
        coding = self.model.families[self.source.blocks[0]].coding.take(self.source.items)
        margin = 1 / (3 * len(coding.items)) if coding.binary.all() else np.mean(coding.margin * ~coding.binary)
        low, high = self.source.ends(self.model)
        if (outside := (scores < low - coding.slack.max()) | (scores > high + coding.slack.max())).any():
            raise DataError(
                f"The source {shown(self.source.name(self.model))} has {scores[outside][0]:g}, which is outside "
                f"its bounds {low:g} to {high:g}. Correct the score."
            )
        return self.source.theta_at(self.model, self.source.typical, np.clip(scores, low + margin, high - margin))

    def table(self, scores: Array | None) -> pd.Series:
        """The target's score for each of these on the source, or for every one."""
        scores = self.every_score() if scores is None else scores
        equated = self.target.typical(self.model, self._theta(scores)).mean(1)
        return pd.Series(
            equated, pd.Index(scores, name=self.source.name(self.model)), name=self.target.name(self.model)
        )

    def errors(self, solution: Solution, scores: Array) -> Array:
        """The standard errors of `table`, if `model` is this solution's."""
        theta, forms, model = self._theta(scores), (self.source, self.target), self.model
        step = 1e-4 * np.sqrt(model.marginal.disturbance[0, self.source.factor, self.source.factor])
        rises = [(form.typical(model, theta + step) - form.typical(model, theta - step)).mean(1) for form in forms]
        weights = -rises[1][:, None] / rises[0][:, None] / len(self.source.items), 1 / len(self.target.items)

        def terms(moved: ScoringModel) -> Array:
            return np.hstack([weight * form.typical(moved, theta) for weight, form in zip(weights, forms, strict=True)])

        items, blocks = (np.concatenate([getattr(form, name) for form in forms]) for name in ("items", "blocks"))
        return np.linalg.norm(sampling_errors(solution, terms, items, blocks), axis=1)
