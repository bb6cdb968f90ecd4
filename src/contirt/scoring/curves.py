"""What one block expects of each item at given θ."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array
from contirt.data.grid import DenseGrid, Grid
from contirt.families import Family, Given, family_of
from contirt.likelihood.quadrature import rule
from contirt.model.parameters import Layout, Parameters


class Curves:
    """Results are (points, items), in the user's units and direction.

    `theta` is (points, factors), and `covariates`, if they act on the items, (points, covariates). `parameters` may
    have a leading axis of points too.
    """

    def __init__(self, family: Family, parameters: Parameters, theta: Array, covariates: Array | None = None) -> None:
        self.family, self.coding, self.parameters, self.theta = family, family.coding, parameters, theta
        t = np.column_stack([theta, np.ones(len(theta)), *([] if covariates is None else [covariates])])
        coefs = parameters.coefs[..., : t.shape[1], :]
        t = t[:, : coefs.shape[-2]]
        self.mean = t @ coefs if coefs.ndim == 2 else np.einsum("pt,ptj->pj", t, coefs)  # of the logit, as coded
        extras = np.moveaxis(parameters.extras, -2, 0)
        self.given = Given(np.arange(parameters.layout.items), self.mean, self.mean, parameters.psi, extras)

    def of_items(self, items: Array) -> Curves:
        """Those of these items alone."""
        layout, coding = self.parameters.layout, self.coding.take(items)
        family = family_of(coding, np.flatnonzero(np.isin(items, layout.correlated)).tolist())
        own = Layout(len(items), layout.factors, extras=family.extras).defaults()
        own.coefs[:], own.psi[:] = self.parameters.coefs[: layout.factors + 1, items], self.parameters.psi[items]
        own.extras[:] = self.parameters.extras[: len(family.extras), items]
        return Curves(family, own, self.theta)

    def typical(self) -> Array:
        """The raw score whose ML estimate is θ, which is the median one. Of a binary item, the mean."""
        coded = DenseGrid((self.mean + self.family.ml_shift(self.given)).T)
        scores = self.coding.decode(coded).T
        return scores if self.family.has_variance.all() else np.where(self.family.has_variance, scores, self.expected())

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


def given_for(parameters: Parameters, grid: Grid, t: Array) -> Given:
    """For each response of a grid, from one block's parameters or each person's, and their (θ, 1, covariates)."""
    size, item = parameters.coefs.shape[-2], grid.per_item(np.arange(grid.shape[0]))
    if parameters.cells.ndim == 1:
        eta, shape = grid.product(parameters.coefs, t[:size]), grid.per_item(parameters.by_item[size:])
    else:
        own = parameters.by_item.transpose(1, 2, 0)[:, item, grid.per_person(np.arange(grid.shape[1]))]
        eta, shape = (own[:size] * grid.per_person(t[:size])).sum(0), own[size:]
    return Given(item, eta, eta, shape[0], shape[1:])


def expected_on_bounds(family: Family, parameters: Parameters) -> Array:
    """(2, items): the shares of one block's responses that fall on the lower and the upper bound, as coded."""
    given, weights = _over_population(family, parameters, 201)
    return weights @ np.array(family.on_bounds(given))


def mean_information(family: Family, parameters: Parameters) -> Array:
    """(items, factors): each item's information about each factor, averaged over one block's population."""
    given, weights = _over_population(family, parameters, 15)
    return (weights @ family.information(given))[:, None] * parameters.loadings**2


def _over_population(family: Family, parameters: Parameters, count: int) -> tuple[Given, Array]:
    """Nodes and their weights. An item sees θ only through its own η, which is normal."""
    nodes, log_weights = rule(1, count)
    loadings, curves = parameters.loadings, Curves(family, parameters, parameters.means[None])
    eta = curves.mean + nodes.T * np.sqrt(((loadings @ parameters.disturbance) * loadings).sum(1))
    return curves.given._replace(eta=eta, common=eta), np.exp(log_weights)
