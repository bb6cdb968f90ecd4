"""What one block expects of each item at given θ."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from contirt.arrays import Array, spans
from contirt.data.grid import DenseGrid, Grid
from contirt.families import Family, Given, family_of
from contirt.likelihood.quadrature import rule
from contirt.model.parameters import Layout, Parameters
from contirt.model.style import Node, nodes_of

_VALUES = 2**20


class Curves:
    """Results are (points, items), in the user's units and direction, and averaged over any response style.

    `theta` is (points, factors), and `covariates`, if they act on the items, (points, covariates). `parameters` may
    have a leading axis of points too.
    """

    def __init__(self, family: Family, parameters: Parameters, theta: Array, covariates: Array | None = None) -> None:
        self.family, self.coding, self.parameters, self.theta = family, family.coding, parameters, theta
        t = np.column_stack([theta, np.ones(len(theta)), *([] if covariates is None else [covariates])])
        coefs = parameters.coefs[..., : t.shape[1], :]
        t = t[:, : coefs.shape[-2]]
        self.covariates = covariates
        self.mean = t @ coefs if coefs.ndim == 2 else np.einsum("pt,ptj->pj", t, coefs)  # of the logit, as coded
        extras = np.moveaxis(parameters.extras, -2, 0)
        self.given = Given(np.arange(parameters.layout.items), self.mean, self.mean, parameters.psi, extras)

    def _over_style(self, ask: Callable[[Curves], Array]) -> Array:
        if not self.parameters.layout.styled:
            return ask(self)
        nodes = nodes_of(self.parameters)
        found = (
            np.exp(n.log_weight) * ask(Curves(self.family, n.parameters, self.theta, self.covariates)) for n in nodes
        )
        return sum(found, np.zeros(()))

    def _at_median_style(self) -> Curves:
        if not self.parameters.layout.styled:
            return self
        return Curves(self.family, Node(self.parameters).parameters, self.theta, self.covariates)

    def of_items(self, items: Array) -> Curves:
        """Those of these items alone."""
        layout, coding = self.parameters.layout, self.coding.take(items)
        family = family_of(coding, np.flatnonzero(np.isin(items, layout.correlated)).tolist())
        styled = tuple(np.flatnonzero(np.isin(items, layout.styled)).tolist())
        own = Layout(len(items), layout.factors, extras=family.extras, styled=styled).defaults()
        own.coefs[:], own.psi[:] = self.parameters.coefs[: layout.factors + 1, items], self.parameters.psi[items]
        own.extras[:] = self.parameters.extras[[layout.extras.index(each) for each in family.extras]][:, items]
        own.style[:] = self.parameters.style[: len(own.style)]
        return Curves(family, own, self.theta)

    def typical(self) -> Array:
        """The raw score whose ML estimate is θ, which is the median one. Of a binary item, the mean."""
        own = self._at_median_style()
        coded = DenseGrid((own.mean + self.family.ml_shift(own.given)).T)
        scores = self.coding.decode(coded).T
        return scores if self.family.has_variance.all() else np.where(self.family.has_variance, scores, self.expected())

    def at_least(self, score: Array) -> Array:
        """P(X ≥ score)."""
        share = (score - self.coding.low) / (self.coding.high - self.coding.low)
        low, high = self.coding.ends
        share = np.where(self.coding.unbounded, share, np.clip(share, 0, 1))
        chance = self._over_style(lambda own: self.family.at_least(own.given, share))
        return np.where(score <= low, 1.0, np.where(score <= high, chance, np.where(score > high, 0.0, np.nan)))

    def expected(self) -> Array:
        """The mean raw score."""
        return self.coding.low + (self.coding.high - self.coding.low) * self._over_style(
            lambda own: self.family.mean(own.given)
        )

    def information(self) -> Array:
        """Fisher information about θ, along the direction that the item measures, at a style of zero."""
        own = self._at_median_style()
        return self.family.information(own.given) * (own.parameters.loadings**2).sum(1)


def given_for(parameters: Parameters, grid: Grid, t: Array) -> Given:
    """For each response of a grid, from one block's parameters or each person's, and their (θ, 1, covariates)."""
    size, item = parameters.coefs.shape[-2], grid.per_item(np.arange(grid.shape[0]))
    if parameters.cells.ndim == 1:
        eta, shape = grid.product(parameters.coefs, t[:size]), grid.per_item(parameters.by_item[size:])
    else:
        own = parameters.by_item.transpose(1, 2, 0)[:, item, grid.per_person(np.arange(grid.shape[1]))]
        eta, shape = (own[:size] * grid.per_person(t[:size])).sum(0), own[size:]
    return Given(item, eta, eta, shape[0], shape[1:])


def expected_scores(family: Family, given: Given, grid: Grid) -> Array:
    """The mean raw score of each response of a grid, from what it depends on."""
    coding, shape, count = family.coding, grid.values.shape, grid.shape[0]
    fields = np.array([np.broadcast_to(each, shape) for each in (given.eta, given.common, given.psi, *given.extras)])
    item = np.broadcast_to(given.item, shape).ravel()
    # A family takes a column for each item, so each item's responses are packed to the top of its column.
    order, row, shares = np.argsort(item, kind="stable"), np.empty(len(item), dtype=int), np.empty(len(item))
    row[order] = np.arange(len(order)) - np.searchsorted(item[order], item[order])
    for span in spans(row.max(initial=-1) + 1, _VALUES / count):
        chosen = np.flatnonzero((row >= span.start) & (row < span.stop))
        packed, places = np.ones((len(fields), span.stop - span.start, count)), (row[chosen] - span.start, item[chosen])
        packed[:, *places] = fields.reshape(len(fields), -1)[:, chosen]
        shares[chosen] = family.mean(Given(np.arange(count), packed[0], packed[1], packed[2], packed[3:]))[places]
    return (coding.low[item] + (coding.high - coding.low)[item] * shares).reshape(shape)


def expected_on_bounds(family: Family, parameters: Parameters) -> Array:
    """(2, items): the shares of one block's responses that fall on the lower and the upper bound, as coded."""
    total = np.zeros(())
    for node in nodes_of(parameters):
        given, weights = _over_population(family, node.parameters, 201)
        total = total + np.exp(node.log_weight) * weights @ np.array(family.on_bounds(given))
    return total


def mean_information(family: Family, parameters: Parameters) -> Array:
    """(items, factors): each item's information about each factor, averaged over one block's population."""
    given, weights = _over_population(family, parameters := Node(parameters).parameters, 15)
    return (weights @ family.information(given))[:, None] * parameters.loadings**2


def _over_population(family: Family, parameters: Parameters, count: int) -> tuple[Given, Array]:
    """Nodes and their weights. An item sees θ only through its own η, which is normal."""
    nodes, log_weights = rule(1, count)
    loadings, curves = parameters.loadings, Curves(family, parameters, parameters.means[None])
    eta = curves.mean + nodes.T * np.sqrt(((loadings @ parameters.disturbance) * loadings).sum(1))
    return curves.given._replace(eta=eta, common=eta), np.exp(log_weights)
