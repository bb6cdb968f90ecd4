"""Adaptive quadrature over θ, centred on each person's own posterior. `count` is the size of a rule."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtri, roots_hermitenorm

from contirt.arrays import Array, apply, cholesky, dot, invert, spans
from contirt.families.chances import Chance
from contirt.likelihood.batch import Batch
from contirt.likelihood.component import Component
from contirt.likelihood.gaussian import NormalPosterior, ThetaPosterior
from contirt.likelihood.nodes import AtNodes, NodePosterior

_NODE_VALUES = 2**20  # per batch
_ROTATIONS = 101


@dataclass(frozen=True)
class Ladder:
    """Rules of growing size, and how closely two successive ones must agree for the first to be enough."""

    counts: tuple[int, ...]
    tolerance: float


def ladder(factors: int) -> Ladder:
    """Counts are per factor for two factors, and in all beyond that."""
    return Ladder((5, 9, 17, 33, 65, 129), 1e-4) if factors == 2 else Ladder((256, 1024, 4096), 1e-2)


@lru_cache(maxsize=64)
def rule(factors: int, count: int) -> tuple[Array, Array]:
    """Nodes (factors, nodes) and log-weights for integrating against the standard normal density."""
    if factors > 2:
        from scipy.stats import qmc

        half = ndtri(qmc.Sobol(factors, rng=0).random_base2(int(np.ceil(np.log2(count))) - 1).T + 2.0**-31)
        # Spread out, since a posterior's tails are heavier than its peak suggests. Then whitened and mirrored, so
        # that the rule is exact for the first three moments.
        spread = 1 + 0.6 / np.sqrt(factors)
        weights = np.exp(0.5 * (1 - spread**2) * (half**2).sum(0))
        weights /= weights.sum()
        half = np.linalg.solve(np.linalg.cholesky((half * weights) @ half.T), half)
        return np.hstack([half, -half]), np.tile(np.log(weights / 2), 2)
    nodes, weights = roots_hermitenorm(count)
    nodes, log_weights = nodes[weights > 0], np.log(weights[weights > 0] / weights.sum())
    grid = np.indices((len(nodes),) * factors).reshape(factors, -1)
    return nodes[grid], log_weights[grid].sum(0)


def node_spans(batch: Batch, factors: int, count: int) -> Iterator[slice]:
    """Spans of persons small enough to hold at every node."""
    width = factors + sum(len(terms.grid.values) for terms in batch.terms) / max(batch.count, 1)
    return spans(batch.count, _NODE_VALUES / (width * len(rule(factors, count)[1])))


class Integrand:
    """The normal posterior from a person's logits, times their terms."""

    def __init__(self, normal: NormalPosterior) -> None:
        self.normal = normal
        batch, self.shape, self.mean = normal.batch, normal.component.shape, normal.mean
        self.precision = np.broadcast_to(normal.precision, (*normal.precision.shape[:2], batch.count))
        self.lines = [(terms, *normal.component.line(terms, batch.design)) for terms in batch.terms]

    def _chances(self, theta: Array) -> list[Chance]:
        found = []
        for terms, slopes, offset in self.lines:
            if len(slopes) == 1:
                eta = slopes[0] * terms.grid.per_person(theta[..., 0, :]) + offset
            else:  # few responses load on each factor
                eta = np.zeros((*theta.shape[:-2], len(offset))) + offset
                for factor, loaded in enumerate(map(np.flatnonzero, slopes)):
                    eta[..., loaded] += slopes[factor, loaded] * theta[..., factor, :].take(
                        terms.grid.person[loaded], -1
                    )
            found.append(terms.chance(eta, self.shape))
        return found

    def at(self, theta: Array) -> tuple[Array, list[Chance]]:
        """The log of the integrand at (nodes, factors, persons), up to the normal's constant, and the terms there."""
        gap, chances = theta - self.mean, self._chances(theta)
        log_density = -0.5 * dot(gap, apply(self.precision, gap))
        for (terms, _, _), chance in zip(self.lines, chances, strict=True):
            log_density += terms.by_person(chance.log)
        return log_density, chances

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        """The gradient, and minus the Hessian, of the log of the integrand at (factors, persons)."""
        gradient, curvature = apply(self.precision, self.mean - theta), self.precision
        for (terms, slopes, _), chance in zip(self.lines, self._chances(theta), strict=True):
            gradient = gradient + terms.by_person(slopes * chance.slope)
            curvature = curvature + terms.by_person((slopes * np.maximum(chance.bend, 0))[:, None] * slopes)
        return gradient, curvature

    def mode(self, tolerance: float, start: Array | None = None, steps: int = 200) -> tuple[Array, Array, Array]:
        """The mode, the inverse curvature there, and the curvature's log-determinant, by Newton's method."""
        theta = self.mean if start is None else start
        gradient, curvature = self.derivatives(theta)
        for taken in range(steps):
            cov, logdet = invert(curvature)
            step = apply(cov, gradient)
            ascent = dot(step, gradient)
            moving = ascent > tolerance
            if not moving.any():
                return theta + step, cov, logdet
            if len(moving) > 200 and moving.mean() < 0.2:  # the few slow ones go on alone
                slow, found = np.flatnonzero(moving), (theta + step, cov, logdet)
                alone = Integrand(NormalPosterior(self.normal.component, self.normal.batch.take(slow)))
                for whole, own in zip(found, alone.mode(tolerance, theta[:, slow], steps - taken), strict=True):
                    whole[..., slow] = own
                return found
            step *= moving  # so that a person's result does not depend on who else is still moving
            # Logistic curves flatten, so a full step can overshoot. Shorten it until the slope there is mild.
            for _ in range(60):
                gradient, curvature = self.derivatives(theta + step)
                overshot = dot(step, gradient) < -0.5 * ascent
                if not overshot.any():
                    break
                shrink = np.where(overshot, 0.5, 1.0)
                step, ascent = step * shrink, ascent * shrink
            theta = theta + step
        return theta, *invert(curvature)


def adaptive_posterior(component: Component, batch: Batch, count: int, *, moving: bool = False) -> NodePosterior:
    """By one rule for everyone. With `moving`, derivatives allow for the rule following the parameters."""
    integrand = Integrand(normal := NormalPosterior(component, batch))
    mode, cov, logdet = integrand.mode(1e-18 if moving else 1e-5)
    root = cholesky(cov)
    if len(mode) > 2:
        root = np.einsum("kln,nlm->kmn", root, _turns(integrand))
    unit, log_weights = rule(len(mode), count)
    theta = mode + np.tensordot(unit, root, (0, 1))
    log_density, chances = integrand.at(theta)
    log_density += (log_weights + 0.5 * (unit**2).sum(0))[:, None]
    peak = log_density.max(0)
    weights = np.exp(log_density - peak)
    total = weights.sum(0)
    weights /= total
    if moving:
        theta, weights = _with_moving_rule(integrand, theta, weights, chances, mode, root[0, 0], unit[0])
        chances = integrand.at(theta)[1]
    loglik = normal.loglik + peak + np.log(total) + 0.5 * (normal.logdet - logdet)
    return NodePosterior(component, batch, theta, weights, [AtNodes(chance) for chance in chances], loglik)


class LadderPosterior(ThetaPosterior):
    """θ's moments and the likelihood by ever larger rules, until two agree for each person."""

    def __init__(self, component: Component, batch: Batch) -> None:
        self.component, self.batch, normal = component, batch, NormalPosterior(component, batch)
        mean, cov, loglik = normal.mean, normal.cov + np.zeros(batch.count), normal.loglik
        pending = np.flatnonzero(sum(np.diff(terms.grid.starts) for terms in batch.terms))
        rules = ladder(component.factors)
        for level, count in enumerate(rules.counts):
            before, unsettled = (mean[:, pending], cov[:, :, pending], loglik[pending]), batch.take(pending)
            for span in node_spans(unsettled, component.factors, count):
                found, persons = adaptive_posterior(component, unsettled.take(span), count), pending[span]
                mean[:, persons], cov[:, :, persons], loglik[persons] = found.mean, found.cov, found.loglik
            if level:
                variance = np.einsum("kkn->kn", cov[:, :, pending])
                change = np.maximum(
                    abs(mean[:, pending] - before[0]) / np.sqrt(variance),
                    abs(np.einsum("kkn->kn", before[1]) / variance - 1) / 4,
                )
                pending = pending[np.maximum(change.max(0), abs(loglik[pending] - before[2])) > rules.tolerance]
            if not len(pending):
                break
        self.mean, self.cov, self._loglik = mean, cov, loglik

    @property
    def loglik(self) -> Array:
        return self._loglik


def _turns(integrand: Integrand) -> Array:
    """(persons, factors, factors): a rotation of the nodes, picked by which terms the person has and by that alone.

    The errors of one quasi-random rule add up over persons; those of many cancel.
    """
    marks = sum(terms.grid.by_person(terms.grid.item**2 + 1.0) for terms, _, _ in integrand.lines)
    return _rotations(len(integrand.mean))[np.asarray(marks, dtype=int) % _ROTATIONS]


@lru_cache(maxsize=8)
def _rotations(factors: int) -> Array:
    return np.linalg.qr(np.random.default_rng(0).standard_normal((_ROTATIONS, factors, factors)))[0]


def _with_moving_rule(
    integrand: Integrand, theta: Array, weights: Array, chances: list[Chance], mode: Array, sd: Array, unit: Array
) -> tuple[Array, Array]:
    """Add three signed nodes, so that averages over the nodes are exact derivatives of a coarse rule for one factor.

    A coarse rule, Laplace's above all, depends on where it is centred and how wide it is. Both move with the
    parameters, by the first two θ-derivatives of the score at the mode, which differences of nodes supply.
    """
    rise = -integrand.precision[0, 0] * (theta[:, 0] - integrand.mean[0])
    for (terms, slopes, _), chance in zip(integrand.lines, chances, strict=True):
        rise += terms.by_person(slopes[0] * chance.slope)
    width = 2e-3 * sd
    third = (integrand.derivatives(mode - width)[1] - integrand.derivatives(mode + width)[1])[0, 0] / (2 * width)
    second = 0.5 * sd**3 * (1 / sd + unit @ (weights * rise))
    first = sd**2 * ((weights * rise).sum(0) + second * third)
    signed = np.outer([-1, 0, 1], first / (2 * width)) + np.outer([1, -2, 1], second / width**2)
    return np.concatenate([theta, mode + np.outer([-1, 0, 1], width)[:, None]]), np.vstack([weights, signed])
