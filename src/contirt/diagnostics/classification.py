"""How sharply a mixture sorts persons into classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from contirt.arrays import Array
from contirt.data.responses import Responses
from contirt.errors import ModelError
from contirt.inference.solution import Solution
from contirt.scoring.model import ScoringModel
from contirt.scoring.scores import class_table


@dataclass(frozen=True, eq=False)
class Classification:
    """The class probabilities of the persons in the likelihood."""

    shares: Array  # (classes, persons)
    weights: Array

    @classmethod
    def of(cls, solution: Solution, what: str) -> Classification:
        """Those of a mixture. `what` names the request, for the error that other fits get."""
        require_mixture(solution, what)
        return cls.among(ScoringModel.of(solution), solution.responses)

    @classmethod
    def among(cls, model: ScoringModel, responses: Responses) -> Classification:
        """Those of these persons."""
        counted = responses.persons.counted
        return cls(class_table(model, responses, True).to_numpy()[counted].T, responses.persons.row_weights()[counted])

    @property
    def assigned(self) -> Array:
        """(classes, persons): 1 at each person's likeliest class."""
        return np.eye(len(self.shares))[:, self.shares.argmax(0)]

    def separation(self) -> Separation:
        """Their sums."""
        return Separation(
            float(entr(self.shares).sum(0) @ self.weights), (self.assigned * self.weights) @ self.shares.T
        )


class Separation(NamedTuple):
    """Sums over persons of how sure their classes are."""

    uncertainty: float  # their Shannon entropy
    totals: Array  # (assigned classes, classes): their probabilities

    @classmethod
    def of(cls, solution: Solution, what: str) -> Separation:
        """As `Classification.of`."""
        require_mixture(solution, what)
        model = ScoringModel.of(solution)
        return cls(*solution.responses.summed(lambda part: Classification.among(model, part).separation()))

    @property
    def entropy(self) -> float:
        """From 0, no separation, to 1, certain classes. NaN for one class."""
        classes = len(self.totals)
        return 1 - self.uncertainty / float(self.totals.sum() * np.log(classes)) if classes > 1 else np.nan

    def table(self) -> pd.DataFrame:
        """For those assigned to each class, their number and their mean probability of every class."""
        counts, labels = self.totals.sum(1).round(9), range(1, len(self.totals) + 1)
        means = self.totals / np.where(counts > 0, counts, np.nan)[:, None]
        return pd.DataFrame(means, pd.Index(labels, name="assigned"), pd.Index(labels, name="class")).assign(n=counts)


def require_mixture(solution: Solution, what: str) -> None:
    """Refuse `what` unless the fit is a mixture."""
    if solution.spec.classes is None:
        raise ModelError(f"{what} belongs to a mixture, and this fit has no latent classes. Fit it with ct.mixture.")
