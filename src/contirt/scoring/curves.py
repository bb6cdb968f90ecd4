"""What one block expects of each item at given θ."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array
from contirt.families import Family, Given
from contirt.likelihood.quadrature import rule
from contirt.model.parameters import Parameters


class Curves:
    """Results are (points, items), in the user's units and direction.

    `theta` is (points, factors), and `covariates`, if they act on the items, (points, covariates).
    """

    def __init__(self, family: Family, parameters: Parameters, theta: Array, covariates: Array | None = None) -> None:
        self.family, self.coding, self.parameters = family, family.coding, parameters
        self.mean = theta @ parameters.loadings.T + parameters.intercepts  # of the logit, as coded
        if covariates is not None and parameters.layout.direct:
            self.mean += covariates @ parameters.coefs[parameters.layout.factors + 1 :]
        self.given = Given(np.arange(parameters.layout.items), self.mean, self.mean, parameters.psi, parameters.extras)

    def at_least(self, score: Array) -> Array:
        """P(X ≥ score)."""
        share = (score - self.coding.low) / (self.coding.high - self.coding.low)
        low, high = self.coding.ends
        chance = self.family.at_least(self.given, np.where(self.coding.unbounded, share, np.clip(share, 0, 1)))
        return np.where(score <= low, 1.0, np.where(score <= high, chance, np.where(score > high, 0.0, np.nan)))

    def expected(self) -> Array:
        """The mean raw score."""
        return self.coding.low + (self.coding.high - self.coding.low) * self.family.mean(self.given)

    def information(self) -> Array:
        """Fisher information about θ, along the direction that the item measures."""
        return self.family.information(self.given) * (self.parameters.loadings**2).sum(1)


def expected_on_bounds(family: Family, parameters: Parameters) -> Array:
    """(2, items): the shares of one block's responses that fall on the lower and the upper bound, as coded."""
    # An item sees θ only through its own η, which is normal.
    nodes, log_weights = rule(1, 201)
    loadings, curves = parameters.loadings, Curves(family, parameters, parameters.means[None])
    eta = curves.mean + nodes.T * np.sqrt(((loadings @ parameters.disturbance) * loadings).sum(1))
    return np.exp(log_weights) @ np.array(family.on_bounds(curves.given._replace(eta=eta, common=eta)))
