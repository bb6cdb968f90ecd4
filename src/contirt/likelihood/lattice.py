"""One factor, integrated over evenly spaced nodes that all persons share.

The trapezoid rule converges geometrically for these smooth integrands, so a spacing a little below the least posterior
SD is exact to about 1e-10. With shared nodes, equal responses to an item share one row of a table, and everyone's
log-likelihood at every node is one sparse product.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from contirt.arrays import Array
from contirt.families.chances import Chance
from contirt.families.terms import Terms
from contirt.likelihood.batch import Batch
from contirt.likelihood.component import Component
from contirt.likelihood.gaussian import NormalPosterior, ThetaPosterior
from contirt.likelihood.nodes import AtNodes, NodePosterior

MOST_NODES = 4000
_SPACING = 0.9  # of the least posterior SD
_REACH = 7.5  # prior SDs
_NEGLIGIBLE = 1e-9  # a node's weight


class _Table(NamedTuple):
    """One of a batch's terms by its distinct cases."""

    cases: Terms
    case: Array  # of each response
    incidence: sparse.csr_array  # (persons, cases)
    chance: Chance  # (nodes, cases)


def span_and_count(normal: NormalPosterior) -> tuple[float, float, float]:
    """The ends of the nodes, and how many are needed between them."""
    component, batch = normal.component, normal.batch
    precision, edge = normal.precision[0, 0], 0.0
    for terms in batch.terms:
        bends = component.loadings[0] ** 2 * terms.sharpness(component.shape)
        precision = precision + terms.by_person(terms.grid.per_item(bends))
        edge = max(edge, bends.max())  # one logistic curve needs closer nodes than its bend says
    prior = normal.prior[0, 0]
    means, reach = -normal.prior[0, 1:] @ batch.design / prior, _REACH / np.sqrt(prior)
    low, high = means.min() - reach, means.max() + reach
    if batch.has_logits:
        own = _REACH * np.sqrt(normal.cov[0, 0])
        low, high = min(low, (normal.mean[0] - own).min()), max(high, (normal.mean[0] + own).max())
    return low, high, (high - low) * np.sqrt(precision.max() + 3 * edge) / _SPACING


class LatticePosterior(ThetaPosterior):
    """`nodes` are the values of θ, and `weights` is (persons, nodes)."""

    def __init__(self, component: Component, batch: Batch) -> None:
        self.component, self.batch, normal = component, batch, NormalPosterior(component, batch)
        low, high, count = span_and_count(normal)
        for _ in range(8):
            self.nodes = np.linspace(low, high, int(np.clip(np.nan_to_num(count), 1, MOST_NODES)) + 2)
            self._integrate(normal)
            if not self.weights[:, [0, -1]].max() > _NEGLIGIBLE:
                break
            low, high, count = low - (high - low) / 4, high + (high - low) / 4, 1.5 * count
        first, second = (self.weights @ np.column_stack([self.nodes - low, (self.nodes - low) ** 2])).T
        self.mean, self.cov = (low + first)[None], (second - first**2)[None, None]

    def _integrate(self, normal: NormalPosterior) -> None:
        nodes, mean = self.nodes, normal.mean[0]
        self.tables = [self._table(terms) for terms in self.batch.terms]
        precision = np.broadcast_to(normal.precision[0, 0], mean.shape)
        log = np.column_stack([precision * mean, precision]) @ np.array([nodes, -0.5 * nodes**2])
        for table in self.tables:
            log += table.incidence @ table.chance.log.T
        peak = log.max(1)
        log -= peak[:, None]
        # Far below this, exp and the products that follow are slow.
        self.weights = np.exp(np.maximum(log, -200.0, out=log), out=log)
        total = self.weights.sum(1)
        self.weights *= (1 / total)[:, None]
        scale = (nodes[1] - nodes[0]) * np.sqrt(precision / (2 * np.pi))
        self._loglik = normal.loglik + peak - 0.5 * precision * mean**2 + np.log(total * scale)

    def _table(self, terms: Terms) -> _Table:
        component, (first, case), incidence = self.component, terms.cases, terms.case_incidence
        if (
            moved := abs(component.coefs[2:]).sum(0) > 0
        ).any():  # a covariate gives each response to these items its own η
            own = terms.grid.per_item(moved)
            first, case = np.append(first, np.flatnonzero(own)), np.where(own, len(first) + np.cumsum(own) - 1, case)
            incidence = terms.incidence(case, len(first))
        cases = terms.pick(first)
        slopes, offset = component.line(cases, self.batch.design)
        return _Table(cases, case, incidence, cases.chance(self.nodes[:, None] * slopes + offset, component.shape))

    @property
    def loglik(self) -> Array:
        return self._loglik

    def term_sums(self, weights: Array, curvature: bool) -> Array:
        size, design = len(self.component.coefs), self.batch.design
        sums = np.zeros((1 + curvature, *self.component.by_item.shape))
        for cases, _, incidence, chance in self.tables:
            by_item = cases.grid.by_item

            def counted(values: Array, incidence: sparse.csr_array = incidence) -> Array:
                """(nodes, cases): the persons' weights times `values`, summed."""
                each = np.repeat(weights * values, np.diff(incidence.indptr))
                return (
                    sparse.csr_array((each, incidence.indices, incidence.indptr), incidence.shape).T @ self.weights
                ).T

            counts, powers = counted(design[0]), np.array([self.nodes, np.ones(len(self.nodes))])
            sums[0, :2] += by_item(powers @ (counts * chance.slope))
            if curvature:
                sums[1, :2] += by_item(powers**2 @ (counts * chance.bend))
            for row in range(2, size):
                sums[0, row] += by_item((counted(design[row - 1]) * chance.slope).sum(0))
                sums[1:, row] += by_item((counted(design[row - 1] ** 2) * chance.bend).sum(0)) if curvature else 0.0
            for row in chance.own:
                sums[0, size + row] += by_item((counts * chance.first(row)).sum(0))
                sums[1:, size + row] += by_item((counts * chance.footing(row)).sum(0)) if curvature else 0.0
        return sums

    @cached_property
    def windows(self) -> tuple[Array, Array]:
        """Each person's first node that matters, and how many do."""
        matters = self.weights > _NEGLIGIBLE
        first = matters.argmax(1)
        return first, len(self.nodes) - matters[:, ::-1].argmax(1) - first

    def at_nodes(self, persons: Array | None = None) -> NodePosterior:
        """The posterior of these persons, or of all, with only as many nodes as the widest of them needs."""
        batch, chosen = (self.batch, slice(None)) if persons is None else (self.batch.take(persons), persons)
        first, width = self.windows[0][chosen], self.windows[1][chosen].max()
        index = np.minimum(first, len(self.nodes) - width) + np.arange(width)[:, None]
        weights = self.weights[np.arange(self.batch.count)[chosen], index]
        terms = []
        for whole, part, table in zip(self.batch.terms, batch.terms, self.tables, strict=True):
            case = table.case if persons is None else table.case[whole.grid.slots(persons)[0]]
            flat = part.grid.per_person(index * table.incidence.shape[1]) + case
            terms.append(AtNodes(table.chance, lambda values, flat=flat: values.take(flat)))  # type: ignore[misc]
        theta = self.nodes[index][:, None]
        return NodePosterior(self.component, batch, theta, weights / weights.sum(0), terms, self.loglik[chosen])
