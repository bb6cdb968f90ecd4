"""One factor, integrated over evenly spaced nodes.

The trapezoid rule converges geometrically for these smooth integrands, so a spacing a little below the least posterior
SD is exact to about 1e-10. Where all persons share the nodes, equal responses to an item share one row of a table, and
everyone's log-likelihood at every node is one sparse product. Where few responses are equal, or some posteriors are
much sharper than the rest, each person has nodes of their own.
"""

from __future__ import annotations

from collections.abc import Iterator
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
from contirt.likelihood.quadrature import Integrand

REACH = 7.5  # prior SDs
_MOST_NODES = 4000
_SPACING = 0.9  # of the least posterior SD
_STYLED_REACH, _STYLED_SPACING = 6.0, 1.3  # as exact as the rule for style is
_NEGLIGIBLE = 1e-9  # a node's weight
_WORTH_SPLITTING = 20_000  # responses × nodes


class EvenNodes(ThetaPosterior):
    """A posterior on evenly spaced nodes, of which each person needs their own number, their `widths`."""

    widths: Array

    def at_nodes(self, persons: Array | None = None) -> NodePosterior:
        """The posterior of these persons, or of all, with only as many nodes as the widest of them needs."""
        raise NotImplementedError


def bands(widths: Array, batch: Batch) -> Iterator[Array | None]:
    """Persons who need about equally many nodes, so that a few wide posteriors do not slow all. None is everyone."""
    if (widths.max() - np.median(widths)) * sum(len(terms.grid.values) for terms in batch.terms) < _WORTH_SPLITTING:
        yield None
        return
    band = np.ceil(np.log2(widths / np.quantile(widths, 0.7)).clip(0))
    for members in (np.flatnonzero(band == each) for each in np.unique(band)):
        size = max(int(2**21 / (widths[members].max() * batch.grid.width)), 64)
        yield from np.array_split(members, -(-len(members) // size))


def node_density(component: Component, batch: Batch, precision: Array) -> Array:
    """The nodes that each person needs per unit of θ, given the precision that θ has without the terms."""
    for terms in batch.terms:
        bends = terms.grid.per_item(component.loadings[0] ** 2 * terms.sharpness(component.shape))
        precision = precision + terms.by_person(bends) + terms.tail_allowance * bends.max(initial=0)
    return np.sqrt(precision) / _SPACING


def even_posterior(component: Component, batch: Batch, *, is_styled: bool = False) -> EvenNodes:
    """On shared nodes or on each person's own, whichever is less work.

    At a node of style, a person whose θ would have to be far out belongs to other nodes, and is not followed there.
    """
    normal = NormalPosterior(component, batch)
    density, prior = node_density(component, batch, normal.precision[0, 0]), normal.prior[0, 0]
    means, reach = -(normal.prior[0, 1:] * batch.design).sum(0) / prior, REACH / np.sqrt(prior)
    if is_styled:
        density, reach = density * _SPACING / _STYLED_SPACING, reach * _STYLED_REACH / REACH
    low, high = (means - reach).min(), (means + reach).max()
    if batch.has_logits and not is_styled:
        own = REACH * np.sqrt(normal.cov[0, 0])
        low, high = min(low, (normal.mean[0] - own).min()), max(high, (normal.mean[0] + own).max())
    # In units of one term at one node.
    responses = sum(len(terms.grid.values) for terms in batch.terms)
    cases = responses if component.coefs[2:].any() else sum(len(terms.cases[0]) for terms in batch.terms)
    count = (high - low) * density.max()
    if not count < _MOST_NODES or count * (cases + batch.count / 6 + responses / 60) > 60 * responses + 30_000:
        return OwnLattice(normal, density)
    for _ in range(8):
        found = SharedLattice(component, batch, low, high, density.max())
        found.weigh(normal.mean[0], normal.precision[0, 0], normal.loglik)
        if is_styled or not found.weights[:, [0, -1]].max() > _NEGLIGIBLE:
            break
        low, high = low - (high - low) / 4, high + (high - low) / 4
    return found


class OwnLattice(EvenNodes):
    """Each person's nodes span their own posterior."""

    def __init__(self, normal: NormalPosterior, density: Array) -> None:
        self.component, self.batch, self.normal, integrand = normal.component, normal.batch, normal, Integrand(normal)
        mode, cov, _ = integrand.mode(1e-2)
        # The log of the integrand is concave, so it lies below its tangents, and falls at least as its normal part.
        probes = mode + np.array([-6.0, 6.0])[:, None, None] * np.sqrt(cov[0])
        logs, wide = integrand.at(np.vstack([probes, mode[None]]))[0], REACH * np.sqrt(normal.cov[0, 0])
        slopes = abs(np.array([integrand.derivatives(probe)[0][0] for probe in probes]))
        further = np.maximum(logs[:2] - logs[2] - np.log(_NEGLIGIBLE) + 1, 0) / (slopes + 1e-300)
        reach = np.minimum(6 * np.sqrt(cov[0, 0]) + further, wide)
        self.low, self.span = mode[0] - reach[0], reach.sum(0)
        self.widths = np.clip(np.nan_to_num(self.span * density), 12, _MOST_NODES).astype(int) + 2
        self.parts = [(persons, self.at_nodes(persons)) for persons in bands(self.widths, self.batch)]
        self.mean, self.cov, self._loglik = np.empty(mode.shape), np.empty(cov.shape), np.empty(self.batch.count)
        for persons, part in self.parts:
            at = slice(None) if persons is None else persons
            self.mean[:, at], self.cov[..., at], self._loglik[at] = part.mean, part.cov, part.loglik

    @property
    def loglik(self) -> Array:
        return self._loglik

    def term_sums(self, weights: Array, curvature: bool) -> Array:
        sums = (part.term_sums(weights if at is None else weights[at], curvature) for at, part in self.parts)
        return sum(sums, np.zeros(()))

    def at_nodes(self, persons: Array | None = None) -> NodePosterior:
        normal = self.normal if persons is None else NormalPosterior(self.component, self.batch.take(persons))
        chosen = slice(None) if persons is None else persons
        count, span = self.widths[chosen].max(), self.span[chosen]
        theta = (self.low[chosen] + np.linspace(0, 1, count)[:, None] * span)[:, None]
        log, chances = Integrand(normal).at(theta)
        weights = np.exp(np.maximum(log - (peak := log.max(0)), -200.0))
        total, scale = weights.sum(0), span / (count - 1) * np.sqrt(normal.precision[0, 0] / (2 * np.pi))
        loglik, terms = normal.loglik + peak + np.log(total * scale), [AtNodes(chance) for chance in chances]
        return NodePosterior(self.component, normal.batch, theta, weights / total, terms, loglik)


class _Table(NamedTuple):
    """One of a batch's terms by its distinct cases."""

    cases: Terms
    case: Array  # of each response
    incidence: sparse.csr_array  # (persons, cases)
    chance: Chance  # (nodes, cases)


class SharedLattice(EvenNodes):
    """The terms at `nodes` that all persons share. It is a posterior once it has been `weigh`ed."""

    def __init__(self, component: Component, batch: Batch, low: float, high: float, density: float) -> None:
        self.component, self.batch = component, batch
        self.nodes = np.linspace(low, high, int(np.clip(np.nan_to_num((high - low) * density), 1, _MOST_NODES)) + 2)
        self.tables = [self._table(terms) for terms in batch.terms]
        self.log_terms, *others = (table.incidence @ table.chance.log.T for table in self.tables)
        for other in others:
            self.log_terms += other

    def _table(self, terms: Terms) -> _Table:
        component, (first, case), incidence = self.component, terms.cases, terms.case_incidence
        # A covariate's direct effect gives each response to an item its own η.
        if (moved := abs(component.coefs[2:]).sum(0) > 0).any():
            own = terms.grid.per_item(moved)
            first, case = np.append(first, np.flatnonzero(own)), np.where(own, len(first) + np.cumsum(own) - 1, case)
            incidence = terms.incidence(case, len(first))
        cases = terms.pick(first)
        slopes, offset = component.line(cases, self.batch.design)
        return _Table(cases, case, incidence, cases.chance(self.nodes[:, None] * slopes + offset, component.shape))

    def weigh(self, mean: Array, precision: Array, loglik: Array | float) -> None:
        """Set the (persons, nodes) `weights`: the terms times a normal density of θ with this log-likelihood."""
        nodes, precision = self.nodes, np.broadcast_to(precision, mean.shape)
        log = np.column_stack([precision * mean, precision]) @ np.array([nodes, -0.5 * nodes**2])
        log += self.log_terms
        peak = log.max(1)
        log -= peak[:, None]
        # Far below this, exp and the products that follow are slow.
        self.weights = np.exp(np.maximum(log, -200.0, out=log), out=log)
        gaps = nodes - (middle := nodes[len(nodes) // 2])
        total, first, second = (self.weights @ np.vander(gaps, 3, increasing=True)).T
        self.weights *= (1 / total)[:, None]
        self.mean, self.cov = (middle + first / total)[None], (second / total - (first / total) ** 2)[None, None]
        scale = (nodes[1] - nodes[0]) * np.sqrt(precision / (2 * np.pi))
        self._loglik = loglik + peak - 0.5 * precision * mean**2 + np.log(total * scale)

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
    def widths(self) -> Array:  # type: ignore[override]
        return self._windows[1]

    @cached_property
    def _windows(self) -> tuple[Array, Array]:
        """Each person's first node that matters, and how many do."""
        matters = self.weights > _NEGLIGIBLE
        first = matters.argmax(1)
        return first, len(self.nodes) - matters[:, ::-1].argmax(1) - first

    def at_nodes(self, persons: Array | None = None) -> NodePosterior:
        batch, chosen = (self.batch, slice(None)) if persons is None else (self.batch.take(persons), persons)
        first, width = self._windows[0][chosen], self._windows[1][chosen].max()
        index = np.minimum(first, len(self.nodes) - width) + np.arange(width)[:, None]
        weights = self.weights[np.arange(self.batch.count)[chosen], index]
        terms = []
        for whole, part, table in zip(self.batch.terms, batch.terms, self.tables, strict=True):
            case = table.case if persons is None else table.case[whole.grid.slots(persons)[0]]
            flat = part.grid.per_person(index * table.incidence.shape[1]) + case
            terms.append(AtNodes(table.chance, lambda values, flat=flat: values.take(flat)))  # type: ignore[misc]
        theta = self.nodes[index][:, None]
        return NodePosterior(self.component, batch, theta, weights / weights.sum(0), terms, self.loglik[chosen])
