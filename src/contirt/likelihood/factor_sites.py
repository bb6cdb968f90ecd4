"""Expectation propagation with one site for all the terms of a factor, where each item measures just one.

A few steep right/wrong items make θ's posterior far from normal, and a site for each then inflates their slopes.
Here each factor's terms are integrated together on a lattice, so only the ties between factors are approximate.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from contirt.arrays import Array, apply, dot, gram, invert
from contirt.families.chances import MEAN, VAR
from contirt.likelihood.batch import Batch
from contirt.likelihood.component import Component
from contirt.likelihood.gaussian import Local, Move, NormalPosterior, Sites, ThetaPosterior
from contirt.likelihood.lattice import REACH, SharedLattice, node_density
from contirt.likelihood.nodes import NodePosterior
from contirt.likelihood.propagation import TOLERANCE, stiffened_moves
from contirt.likelihood.scores import Selection

_MOST_SWEEPS = 100
_ROUGH = 1e-7  # of a person's squared change in a sweep, which is far more than is left after it


class _Factor:
    """One factor's terms, as a model of that factor alone. `rows` are its kinds of cell among the whole model's."""

    def __init__(self, normal: NormalPosterior, factor: int, items: Array) -> None:
        component, batch, k = normal.component, normal.batch, normal.component.factors
        self.factor, self.rows = factor, np.append(factor, np.arange(k, len(component.by_item)))
        alone = replace(component.layout.unmoderated, factors=1).filled(0.0)
        alone.by_item[:], alone.disturbance[:] = component.by_item[self.rows], 1.0
        own, batch = Component(alone), batch.with_terms_of(items.tobytes())
        reach = REACH * np.sqrt(normal.cov[factor, factor])
        ends = (normal.mean[factor] - reach).min(), (normal.mean[factor] + reach).max()
        self.lattice = SharedLattice(
            own, batch, *ends, node_density(own, batch, normal.precision[factor, factor]).max()
        )

    @cached_property
    def nodes(self) -> NodePosterior:
        """Its terms times its cavity."""
        return self.lattice.at_nodes()

    @cached_property
    def powers(self) -> tuple[Array, Array]:
        """(2, nodes, persons): θ's centred first and second power; and the inverse of their covariance."""
        gaps = self.nodes.gaps[:, 0]
        powers = np.array([gaps, gaps**2 - self.nodes.cov[0, 0]])
        return powers, invert(np.einsum("aqn,bqn->abn", powers * self.nodes.weights, powers))[0]

    def regressed(self) -> Iterator[tuple[int, Array, Array, Array, Array]]:
        """For each of the terms: the kinds of cell, and their scores' means, slopes on `powers`, and what is left."""
        nodes, (powers, inverse), size = self.nodes, self.powers, len(self.nodes.component.coefs)
        for kind, (terms, found) in enumerate(zip(nodes.batch.terms, nodes.terms, strict=True)):
            at, slope = terms.grid.per_person, found.first[MEAN]
            by_design = [slope * at(row) for row in nodes.batch.design[: size - 1]]
            scores = np.array([slope * at(nodes.theta[:, 0]), *by_design, *(found.first[r] for r in found.chance.own)])
            weighted, own = scores * at(nodes.weights), at(powers)
            means, slopes = (
                weighted.sum(1),
                np.einsum("abr,bkr->akr", at(inverse), np.einsum("kqr,bqr->bkr", weighted, own)),
            )
            left = scores - means[:, None] - np.einsum("akr,aqr->kqr", slopes, own)
            yield kind, self.rows[[*range(size), *(size + row for row in found.chance.own)]], means, slopes, left


class FactorSitePosterior(ThetaPosterior):
    """`factor_of` gives each item's factor. The one array of `sites` is (precision and shift, factors, persons)."""

    sites: Sites

    def __init__(
        self,
        component: Component,
        batch: Batch,
        factor_of: Sequence[int],
        start: Sites | None = None,
        rough: bool = False,
    ) -> None:
        self.component, self.batch, self.factor_of, normal = (
            component,
            batch,
            factor_of,
            NormalPosterior(component, batch),
        )
        k, owner = component.factors, np.array(factor_of)
        used = np.unique(np.concatenate([owner[terms.grid.item] for terms in batch.terms]))
        self.factors = [_Factor(normal, factor, owner == factor) for factor in used.tolist()]
        (sites,) = self.sites = (np.zeros((2, k, batch.count)) if start is None else start[0].copy(),)
        cov, _ = invert(normal.precision + np.eye(k)[..., None] * sites[0])
        mean, scales, moving = (
            apply(cov, normal.shift + sites[1]),
            np.zeros(sites.shape[1:]),
            np.full(batch.count, True),
        )
        for _ in range(_MOST_SWEEPS):
            change = np.zeros(batch.count)
            for each in self.factors:  # one at a time, which needs no damping
                f, lattice = each.factor, each.lattice
                var, centre = cov[f, f].copy(), mean[f].copy()
                precision = np.maximum(1 / var - sites[0, f], 1e-12)
                cavity = (centre / var - sites[1, f]) / precision
                lattice.weigh(cavity, precision, 0.0)
                shift, ratio = (lattice.mean[0] - centre) * moving, np.where(moving, lattice.cov[0, 0] / var, 1.0)
                change += shift**2 / var + 0.5 * (ratio - 1) ** 2
                slopes, var, centre = cov[f] / var, var * ratio, centre + shift
                mean, cov = mean + slopes * shift, cov + slopes[:, None] * slopes * (var - cov[f, f])
                sites[:, f] = 1 / var - precision, centre / var - cavity * precision
                # The site is scaled so that its integral over the cavity is that of the terms.
                scales[f] = lattice.loglik - 0.5 * (np.log(var * precision) + centre**2 / var - precision * cavity**2)
            if not (moving := change > (_ROUGH if rough else TOLERANCE)).any():
                break
        self.precision, shifts = normal.precision + np.eye(k)[..., None] * sites[0], normal.shift + sites[1]
        self.cov, logdet = invert(self.precision)
        self.mean = apply(self.cov, shifts)
        gain = dot(shifts, self.mean) - dot(normal.shift, normal.mean) - logdet + normal.logdet
        self._loglik = normal.loglik + 0.5 * gain + scales.sum(0)

    @property
    def loglik(self) -> Array:
        return self._loglik

    def take(self, persons: Array) -> ThetaPosterior:
        return FactorSitePosterior(
            self.component, self.batch.take(persons), self.factor_of, (self.sites[0][..., persons],)
        )

    def term_sums(self, weights: Array, curvature: bool) -> Array:
        sums = np.zeros((1 + curvature, *self.component.by_item.shape))
        for each in self.factors:
            sums[:, each.rows] += each.lattice.term_sums(weights, curvature)
        return sums

    def term_information(self, weights: Array) -> Array:
        result = np.zeros((len(self.component.by_item), *self.component.by_item.shape))
        for each in self.factors:
            result[np.ix_(each.rows, each.rows)] += each.nodes.term_information(weights)
        return result

    def term_locals(self, second: bool = False) -> list[Local]:
        first: dict[Hashable, Array] = {}
        seconds: dict[tuple[Hashable, Hashable], Array] = {}
        size = len(self.component.coefs)
        for each in self.factors:
            for kind, rows, means, slopes, _ in each.regressed():
                spread = each.nodes.batch.spread(kind, np.array([means, *slopes]))
                for row, (mean, by_mean, by_var) in zip(rows.tolist(), spread.swapaxes(0, 1), strict=True):
                    name = ("coefs", row) if row < size else row - size
                    first[name] = first.get(name, 0.0) + mean
                    for by, values in ((MEAN, by_mean), (VAR, by_var)):
                        seconds[name, by] = seconds.get((name, by), 0.0) + values
        return [Local(np.eye(self.component.factors)[:, list(self.factor_of)], first, seconds)]

    def moves(self) -> Iterator[Move]:
        excess = np.zeros((3, self.component.factors, self.batch.count))
        for each in self.factors:
            inverse, var = each.powers[1], each.nodes.cov[0, 0]
            excess[:, each.factor] = 1 / var - inverse[0, 0], -inverse[0, 1], 0.5 / var**2 - inverse[1, 1]
        return stiffened_moves(self, self.precision, [(np.eye(self.component.factors), list(excess))])

    def further_variance(self, selection: Selection, weights: Array) -> Array | float:
        variance = np.zeros((selection.count,) * 2)
        for each in self.factors:
            roots, parts = np.sqrt(each.nodes.weights * weights), []
            for kind, rows, _, _, left in each.regressed():
                grid = each.nodes.batch.terms[kind].grid
                cell = np.broadcast_to(selection.by_item[rows[:, None], grid.item][:, None], left.shape)
                column = np.broadcast_to(np.arange(len(roots))[:, None] * roots.shape[1] + grid.person, left.shape)
                parts.append([values[cell >= 0] for values in (left * grid.per_person(roots), cell, column)])
            values, cell, column = map(np.concatenate, zip(*parts, strict=True))
            cells, cell = np.unique(cell, return_inverse=True)
            matrix = sparse.coo_array((values, (cell, column)), (len(cells), roots.size))
            variance[np.ix_(cells, cells)] += gram(
                matrix.toarray() if matrix.nnz > len(cells) * roots.size / 20 else matrix
            )
        return variance
