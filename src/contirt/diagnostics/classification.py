"""How sharply a mixture sorts persons into classes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import entr

from contirt.arrays import Array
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
        persons = solution.responses.persons
        shares = class_table(ScoringModel.of(solution), solution.responses, True).to_numpy()[persons.counted].T
        return cls(shares, persons.row_weights()[persons.counted])

    @property
    def uncertainty(self) -> float:
        """The summed Shannon entropy of the persons' classes."""
        return float(entr(self.shares).sum(0) @ self.weights)

    @property
    def entropy(self) -> float:
        """From 0, no separation, to 1, certain classes. NaN for one class."""
        classes = len(self.shares)
        return 1 - self.uncertainty / (self.weights.sum() * float(np.log(classes))) if classes > 1 else np.nan

    @property
    def assigned(self) -> Array:
        """(classes, persons): 1 at each person's likeliest class."""
        return np.eye(len(self.shares))[:, self.shares.argmax(0)]

    def table(self) -> pd.DataFrame:
        """For those assigned to each class, their number and their mean probability of every class."""
        counts, labels = self.assigned @ self.weights, range(1, len(self.shares) + 1)
        means = (self.assigned * self.weights) @ self.shares.T / np.where(counts > 0, counts, np.nan)[:, None]
        return pd.DataFrame(means, pd.Index(labels, name="assigned"), pd.Index(labels, name="class")).assign(n=counts)


def require_mixture(solution: Solution, what: str) -> None:
    """Refuse `what` unless the fit is a mixture."""
    if solution.spec.classes is None:
        raise ModelError(f"{what} belongs to a mixture, and this fit has no latent classes. Fit it with ct.mixture.")
