"""Expectation propagation: each term becomes a normal pseudo-response, so any Gaussian structure can take it.

A term's site is exp(shift · η − precision · η²/2). The sites are right when, for each, the posterior of η has the
mean and variance that it would have with the true term in that site's place. There the approximate likelihood is
stationary in the sites, so its gradient is the Gaussian one, and its Hessian adds only how the posterior's own mean
and covariance respond to the parameters.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cached_property

import numpy as np

from contirt.arrays import Array, Matrix, apply, dot, invert
from contirt.families.chances import MEAN, VAR
from contirt.likelihood.batch import Batch
from contirt.likelihood.component import Component
from contirt.likelihood.gaussian import Local, Move, NormalPosterior, Sites, ThetaPosterior, predictor_cov, predictors

TOLERANCE = 1e-13  # of a person's squared change in a sweep, in posterior SDs
_ROUGH = 1e-3  # of that change in the first sweep
_MOST_SWEEPS = 200


class _Tilted:
    """One of the terms, each put in the place of its own site."""

    def __init__(self, posterior: PropagatedPosterior, kind: int) -> None:
        component, batch = posterior.component, posterior.batch
        self.terms, (precision, shift), places = batch.terms[kind], posterior.sites[kind], batch.places[kind]
        self.loadings = component.loadings_of(self.terms)
        self.eta = posterior.offsets[kind] + batch.grid.product(self.loadings, posterior.mean).take(places)
        self.var = predictor_cov(batch, self.loadings, posterior.cov, self.loadings)
        self.var = np.broadcast_to(self.var, batch.grid.values.shape).take(places)
        self.kept = np.maximum(1 - precision * self.var, 1e-10)  # the share of η's precision that is not the site's
        self.pull = shift - precision * self.eta
        self.cavity_var = self.var / self.kept
        self.cavity_mean = self.eta - self.cavity_var * self.pull
        self.chance = self.terms.chance(self.cavity_mean, component.shape, self.cavity_var)
        slope, bend = self.chance.slope, self.chance.bend
        if (is_convex := bend < 0).any():  # as beside a heap. Together such sites may take half of θ's precision
            wide = predictor_cov(batch, self.loadings, posterior.normal.cov, self.loadings)
            count = self.terms.grid.per_person(self.terms.grid.by_person(1.0 * is_convex))
            room = 2 * np.maximum(count, 1) * np.broadcast_to(wide, batch.grid.values.shape).take(places)
            bend = np.maximum(bend, -1 / np.maximum(room - self.cavity_var, room / 2))
        self.left = np.maximum(1 - self.cavity_var * bend, 1e-10)
        self.precision = bend / self.left
        self.step = np.array([self.precision - precision, (slope + self.cavity_mean * bend) / self.left - shift])
        change = self.var * ((slope - self.pull) ** 2 + 0.5 * self.var * self.step[0] ** 2)
        self.change = self.terms.grid.by_person(change)

    @cached_property
    def first(self) -> dict[Hashable, Array]:
        """By the posterior mean and variance of η, and by the item's shape."""
        return {MEAN: self.chance.slope, VAR: -0.5 * self.precision} | {
            r: self.chance.first(r) for r in self.chance.own
        }

    @cached_property
    def second(self) -> dict[tuple[Hashable, Hashable], Array]:
        """The same twice. The chance gives them by the cavity's mean and variance, which move with the posterior's."""
        chance, names = self.chance, list(self.first)
        v, g, k = self.cavity_var, chance.slope, chance.bend
        given = {}
        for place, one in enumerate(names):
            for other in names[place:]:
                given[one, other] = given[other, one] = chance.second(one, other)
        of_bend = {by: 2 * (g * given[MEAN, by] - given[VAR, by]) for by in names}
        of_mean = {by: v * given[MEAN, by] + (1.0 if by == MEAN else g if by == VAR else 0.0) for by in names}
        of_var = {by: (1 - 2 * v * k if by == VAR else 0.0) - v * v * of_bend[by] for by in names}
        for by in names:
            given[VAR, by] = -0.5 * (of_bend[by] + (k * k if by == VAR else 0.0)) / self.left**2
        determinant = of_mean[MEAN] * of_var[VAR] - of_mean[VAR] * of_var[MEAN]
        found: dict[tuple[Hashable, Hashable], Array] = {}
        for name in names:
            by_mean, by_var = given[name, MEAN], given[name, VAR]
            found[name, MEAN] = (by_mean * of_var[VAR] - by_var * of_var[MEAN]) / determinant
            found[name, VAR] = (by_var * of_mean[MEAN] - by_mean * of_mean[VAR]) / determinant
        for name in chance.own:
            for by in chance.own:
                found[name, by] = given[name, by] - found[name, MEAN] * of_mean[by] - found[name, VAR] * of_var[by]
        return found


class PropagatedPosterior(ThetaPosterior):
    """The normal posterior under these sites: for each of the batch's terms, (precision and shift, responses)."""

    sites: Sites

    def __init__(self, normal: NormalPosterior, offsets: list[Array], sites: Sites) -> None:
        self.component, self.batch, self.normal = normal.component, normal.batch, normal
        self.offsets, self.sites, batch, k = offsets, sites, normal.batch, normal.component.factors
        precision, self.shift = normal.precision, normal.shift
        for kind, (terms, (site_precision, shift)) in enumerate(zip(batch.terms, sites, strict=True)):
            loadings = self.component.loadings_of(terms)
            squares = (loadings[:, None] * loadings).reshape(k * k, -1)
            precision = precision + (squares @ self._matrix(kind, site_precision)).reshape(k, k, -1)
            self.shift = self.shift + loadings @ self._matrix(kind, shift - site_precision * offsets[kind])
        self.cov, self.logdet = invert(precision)
        self.precision, self.mean = precision, apply(self.cov, self.shift)
        self.tilted = [_Tilted(self, kind) for kind in range(len(sites))]

    def _matrix(self, kind: int, values: Array) -> Array:
        return self.batch.grid.matrix(self.batch.spread(kind, values))

    @cached_property
    def loglik(self) -> Array:
        normal = self.normal
        total = normal.loglik + 0.5 * (
            dot(self.shift, self.mean) - dot(normal.shift, normal.mean) - self.logdet + normal.logdet
        )
        for each, (precision, shift), offset in zip(self.tilted, self.sites, self.offsets, strict=True):
            # Each site is scaled so that its integral over the cavity is the term's.
            gap = each.eta - offset
            own = gap * (shift - 0.5 * precision * (offset + each.eta)) - 0.5 * each.cavity_var * each.pull**2
            total += each.terms.grid.by_person(each.chance.log - own - 0.5 * np.log(each.kept))
        return total

    def term_locals(self, second: bool = False) -> list[Local]:
        result, spread = [], self.batch.spread
        for kind, each in enumerate(self.tilted):
            seconds = (
                {key: spread(kind, v) for key, v in each.second.items() if key[1] in (MEAN, VAR)} if second else {}
            )
            result.append(Local(each.loadings, {name: spread(kind, v) for name, v in each.first.items()}, seconds))
        return result

    def term_sums(self, weights: Array, curvature: bool) -> Array:
        component, k = self.component, self.component.factors
        t, sums = predictors(component, self.batch, self.mean), np.zeros((1 + curvature, *component.by_item.shape))
        for kind, each in enumerate(self.tilted):
            grid, precisions = each.terms.grid, self._matrix(kind, each.precision).T
            covs = ((self.cov.reshape(k * k, -1) * weights) @ precisions).reshape(k, k, -1)
            sums[0, : len(t)] += (t * weights) @ self._matrix(kind, each.chance.slope).T
            sums[0, :k] -= (covs * each.loadings).sum(1)
            if curvature:
                sums[1, : len(t)] += (t * t * weights) @ precisions
                sums[1, :k] += np.einsum("kkj->kj", covs)
            for row in each.chance.own:
                own = grid.per_person(weights)
                sums[0, len(t) + row] += grid.by_item(each.first[row] * own)
                sums[1:, len(t) + row] += grid.by_item(each.chance.footing(row) * own) if curvature else 0.0
        return sums

    def term_information(self, weights: Array) -> Array:
        component, size, k = self.component, len(self.component.coefs), self.component.factors
        result = np.zeros((len(component.by_item), *component.by_item.shape))
        for kind, each in enumerate(self.tilted):
            grid, second = each.terms.grid, each.second
            own, t = grid.per_person(weights), grid.per_person(predictors(component, self.batch, self.mean))
            # How a coefficient moves the variance of η; `t` is how it moves the mean.
            s = np.zeros(t.shape)
            s[:k] = [2 * self.batch.grid.product(each.loadings, cov).take(self.batch.places[kind]) for cov in self.cov]

            def along(name: Hashable, second: dict = second, t: Array = t, s: Array = s, own: Array = own) -> Array:
                return (second[name, MEAN] * own) * t + (second[name, VAR] * own) * s

            of_mean, of_var = along(MEAN), along(VAR)
            for row in component.free_predictors:
                result[row, :size] -= each.terms.by_item(t[row] * of_mean + s[row] * of_var)
            covs = (self.cov.reshape(k * k, -1) * weights) @ self._matrix(kind, each.precision).T
            result[:k, :k] += covs.reshape(k, k, -1)
            for row in each.chance.own:
                result[size + row, :size] -= each.terms.by_item(along(row))
                result[:size, size + row] = result[size + row, :size]
                for other in each.chance.own:
                    result[size + row, size + other] -= grid.by_item(second[row, other] * own)
        return result

    def take(self, persons: Array) -> ThetaPosterior:
        slots = [terms.grid.slots(persons)[0] for terms in self.batch.terms]
        start = tuple(site[:, slot] for site, slot in zip(self.sites, slots, strict=True))
        return propagate(self.component, self.batch.take(persons), start)

    def moves(self) -> Iterator[Move]:
        excesses = []
        for kind, each in enumerate(self.tilted):
            excess = each.second[MEAN, MEAN] + each.precision, each.second[VAR, MEAN], each.second[VAR, VAR]
            excesses.append((each.loadings, [self._matrix(kind, values) for values in excess]))
        return stiffened_moves(self, self.precision, excesses)

    def term_slopes(self, theta: Array) -> Iterator[tuple[Array, Array, Array, Array | None]]:
        for each in self.tilted:
            grid, chance = each.terms.grid, each.chance
            gaps = np.einsum("kr,qkr->qr", grid.per_item(each.loadings), grid.per_person(theta - self.mean))
            by_psi = chance.first(0) + chance.second(0, MEAN) / each.kept * gaps if 0 in chance.own else 0 * gaps
            third = 2 * (chance.second(VAR, MEAN) + chance.slope * chance.bend)
            yield chance.slope - each.precision * gaps, by_psi, each.precision + 0 * gaps, third / each.kept**2


def stiffened_moves(
    posterior: ThetaPosterior, precision: Array, excesses: list[tuple[Array, list[Matrix]]]
) -> Iterator[Move]:
    """`moves` under terms that, not being normal, make the posterior easier or harder to move than a normal one.

    Each of `excesses` has the (factors, sites) loadings of some sites, and as (sites, persons) what their terms' second
    derivatives have beyond theirs: by η's mean twice, by its variance and mean, and by its variance twice.
    """
    (k, count), p = posterior.mean.shape, precision.transpose(2, 0, 1)
    row, column = np.tril_indices(k)
    half, size = np.where(row == column, 0.5, 1.0), k + len(row)
    stiffness = np.zeros((count, size, size))
    stiffness[:, :k, :k] = p
    stiffness[:, k:, k:] = p[:, row[:, None], row] * p[:, column[:, None], column]
    stiffness[:, k:, k:] += p[:, row[:, None], column] * p[:, column[:, None], row]
    stiffness[:, k:, k:] *= half[:, None] * half
    for loadings, excess in excesses:
        mean, var = (slice(k), loadings), (slice(k, None), 2 * half[:, None] * loadings[row] * loadings[column])
        for (rows, left), (columns, right), values in zip((mean, var, var), (mean, mean, var), excess, strict=True):
            products = (left[:, None] * right).reshape(-1, left.shape[1])
            stiffness[:, rows, columns] -= (values.T @ products.T).reshape(count, len(left), -1)
    try:
        axes = np.linalg.inv(np.linalg.cholesky(stiffness))  # only the lower triangle is read
    except np.linalg.LinAlgError:  # the sites have not settled
        yield from ThetaPosterior.moves(posterior)
        return
    pair = np.empty((k, k), dtype=int)
    pair[row, column] = pair[column, row] = np.arange(k, size)
    for place, axis in enumerate(axes.transpose(1, 2, 0)):
        yield np.ascontiguousarray(axis[:k]), axis[pair] if place >= k else None


def propagate(
    component: Component, batch: Batch, start: Sites | None = None, rough: bool = False
) -> PropagatedPosterior:
    """Update all sites at once until they settle. A `rough` answer stops when they are much nearer than they began."""
    normal = NormalPosterior(component, batch)
    offsets = [component.offsets(terms, batch.design) for terms in batch.terms]
    found = PropagatedPosterior(normal, offsets, start or tuple(np.zeros((2, len(offset))) for offset in offsets))
    tolerance = TOLERANCE
    if rough:
        tolerance = max(TOLERANCE, min(_ROUGH * float(np.mean(sum(each.change for each in found.tilted))), 1e-4))
    return _settled(found, tolerance, np.ones(batch.count), np.full(batch.count, np.inf), _MOST_SWEEPS)


def _settled(
    found: PropagatedPosterior, tolerance: float, damping: Array, before: Array, sweeps: int
) -> PropagatedPosterior:
    normal, batch, offsets = found.normal, found.batch, found.offsets
    for sweep in range(sweeps):
        change = sum((each.change for each in found.tilted), np.zeros(()))
        if not (moving := change > tolerance).any():
            break
        # Sites that all say the same thing overshoot together.
        damping = np.where(change > 0.7 * before, np.maximum(0.6 * damping, 0.02), np.minimum(1.1 * damping, 1.0))
        sites = tuple(
            site + each.step * each.terms.grid.per_person(damping * moving)
            for site, each in zip(found.sites, found.tilted, strict=True)
        )
        if batch.count > 100 and np.count_nonzero(moving) < batch.count / 3:
            persons = np.flatnonzero(moving)
            slots = [terms.grid.slots(persons)[0] for terms in batch.terms]
            part = PropagatedPosterior(
                NormalPosterior(found.component, batch.take(persons)),
                [offset[slot] for offset, slot in zip(offsets, slots, strict=True)],
                tuple(site[:, slot] for site, slot in zip(sites, slots, strict=True)),
            )
            part = _settled(part, tolerance, damping[persons], change[persons], sweeps - sweep - 1)
            for site, slot, settled in zip(sites, slots, part.sites, strict=True):
                site[:, slot] = settled
            return PropagatedPosterior(normal, offsets, sites)
        found, before = PropagatedPosterior(normal, offsets, sites), change
    return found
