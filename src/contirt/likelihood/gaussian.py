"""The Gaussian pass: θ's posterior from the normal logits, and what every other posterior shares with it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from contirt.arrays import Array, apply, cholesky, dot, invert
from contirt.families.chances import MEAN, VAR
from contirt.likelihood.batch import Batch
from contirt.likelihood.component import Component

_LOG_2PI = np.log(2 * np.pi)

Move = tuple[Array | None, Array | None]  # of the posterior's mean and of its covariance
Sites = tuple[Array, ...]  # what an iterative posterior can start from the next time


@dataclass(frozen=True, eq=False)
class Local:
    """Derivatives of one factor of each response's likelihood, lined up with the values of the batch's grid.

    They are by the posterior MEAN and VAR of the response's η, and by the rows of the item's shape. One by
    ("coefs", row) adds to what those give for that coefficient.
    """

    loadings: Array  # (factors, items), of that η
    first: dict[Hashable, Array]
    second: dict[tuple[Hashable, Hashable], Array] = field(default_factory=dict)  # by anything, then MEAN or VAR


class ThetaPosterior:
    """Each person's θ under one component. Persons run along the last axis.

    A subclass takes in the batch's terms. Every derivative of the likelihood follows from these methods.
    """

    component: Component
    batch: Batch
    mean: Array  # (..., factors, persons)
    cov: Array  # (..., factors, factors, persons), with one column if all have the same
    sites: Sites | None = None

    @property
    def loglik(self) -> Array:
        """(..., persons): the marginal log-likelihood."""
        raise NotImplementedError

    def term_locals(self, second: bool = False) -> list[Local]:
        """One for each of the batch's terms."""
        return []

    def term_sums(self, weights: Array, curvature: bool) -> Array:
        """(1 or 2, kinds, items): the terms' weighted gradient by the items' cells, and its rough curvature."""
        raise NotImplementedError

    def term_information(self, weights: Array) -> Array:
        """(kinds, kinds, items): minus the terms' weighted second derivatives, with the posterior held."""
        raise NotImplementedError

    def take(self, persons: Array) -> ThetaPosterior:
        """That of these persons, if it has `sites`."""
        raise NotImplementedError

    def further_variance(self, selection: Any, weights: Array) -> Array | float:
        """The weighted sum of whatever the score's posterior variance has beyond its changes along `moves`."""
        return 0.0

    def locals(self, second: bool = False) -> list[Local]:
        """Those of the normal logits, if there are any, and of the terms."""
        normal = (
            [normal_local(self.component, self.batch, self.mean, self.cov, second)] if self.batch.has_logits else []
        )
        return normal + self.term_locals(second)

    def moves(self) -> Iterator[Move]:
        """Changes of the mean and covariance such that the score's changes, squared and summed, are its variance."""
        axes = cholesky(self.cov).swapaxes(0, 1)
        for axis in axes:
            yield axis, None
            yield None, np.sqrt(2) * axis[:, None] * axis
        for one, other in combinations(axes, 2):
            yield None, one[:, None] * other + other[:, None] * one

    def points(self) -> tuple[Array, Array]:
        """(points, factors, persons) and their weights, exact for polynomials up to the third degree."""
        axes = cholesky(self.cov).swapaxes(0, 1) * np.sqrt(len(self.mean))
        return self.mean + np.concatenate([axes, -axes]), np.full((2 * len(axes), self.batch.count), 0.5 / len(axes))

    def term_slopes(self, theta: Array) -> Iterator[tuple[Array, Array, Array, Array | None]]:
        """For each of the terms, at `points`: the derivatives by η and by ψ, and the bend, as (points, responses).

        Last comes what E[slope · (η - mean)²] has beyond its value at the points, over the variance of η squared.
        """
        return iter(())


class NormalPosterior(ThetaPosterior):
    """θ given the covariates and the normal logits alone, which has a closed form."""

    def __init__(self, component: Component, batch: Batch) -> None:
        self.component, self.batch = component, batch
        k, coefs = component.factors, component.centred(batch.centre)
        size = coefs.shape[-2]
        self.weights = 1 / component.psi[..., None, :]
        weighted = coefs * self.weights
        self.linear = weighted @ batch.logits
        # The log-density is a quadratic form in t = (θ, design), with one part from the items and one from the prior.
        products = (weighted[..., :, None, :] * coefs[..., None, :, :]).reshape(*coefs.shape[:-2], size * size, -1)
        self.quadratic = batch.sum_over_items(products).reshape(*coefs.shape[:-2], size, size, -1)
        self.prior = component.per_person(component.to_disturbance.mT @ component.weighted, batch)
        self.item_design = batch.design[..., : size - k, :]
        self.precision = self.quadratic[..., :k, :k, :] + self.prior[..., :k, :k, :]
        self.shift = self.linear[..., :k, :] - apply(self.quadratic[..., :k, k:, :], self.item_design)
        self.shift -= apply(self.prior[..., :k, k:, :], batch.design)
        self.cov, self.logdet = invert(self.precision)
        self.mean = apply(self.cov, self.shift)

    @cached_property
    def loglik(self) -> Array:
        batch, k, design = self.batch, self.component.factors, self.item_design
        deviance = (self.weights @ batch.squares + batch.sum_over_items(_LOG_2PI - np.log(self.weights)))[..., 0, :]
        deviance += dot(apply(self.quadratic[..., k:, k:, :], design) - 2 * self.linear[..., k:, :], design)
        deviance += dot(apply(self.prior[..., k:, k:, :], batch.design), batch.design)
        deviance += (
            self.logdet + self.component.per_person(self.component.logdet[..., 0], batch) - dot(self.shift, self.mean)
        )
        return -0.5 * deviance


def predictors(component: Component, batch: Batch, theta: Array) -> Array:
    """(predictors, persons): θ, and as much of the design as the items depend on."""
    return np.vstack([theta, batch.design[: len(component.coefs) - len(theta)]])


def normal_errors(component: Component, batch: Batch, theta: Array) -> Array:
    """Each normal logit less its mean at `theta`, (factors, persons); zero for any other response."""
    errors = batch.grid.product(component.centred(batch.centre), predictors(component, batch, theta))
    np.subtract(batch.grid.values, errors, out=errors)
    return errors if batch.seen is None else np.multiply(errors, batch.seen, out=errors)


def predictor_cov(batch: Batch, left: Array, cov: Array, right: Array) -> Array:
    """At each response, the covariance of two predictors with (factors, items) loadings, given θ's."""
    if cov.shape[-1] == 1:
        return batch.grid.per_item(np.einsum("kj,kl,lj->j", left, cov[..., 0], right))
    return batch.grid.product((left[:, None] * right).reshape(-1, left.shape[1]), cov.reshape(-1, cov.shape[-1]))


def normal_local(component: Component, batch: Batch, mean: Array, cov: Array | None, second: bool = False) -> Local:
    """Of the normal logits, over a posterior with these moments, or at θ = `mean` if there is no `cov`."""
    precisions, loadings = batch.grid.per_item(1 / component.psi), component.loadings
    slope = normal_errors(component, batch, mean)
    slope *= precisions
    if batch.seen is not None:
        precisions = precisions * batch.seen
    by_psi = np.square(slope)
    by_psi -= (
        precisions if cov is None else precisions * (1 - precisions * predictor_cov(batch, loadings, cov, loadings))
    )
    by_psi *= 0.5
    seconds: dict[tuple[Hashable, Hashable], Array] = {}
    if second:
        seconds = {(MEAN, MEAN): -precisions, (0, MEAN): -precisions * slope, (0, VAR): 0.5 * precisions**2}
    return Local(loadings, {MEAN: slope, VAR: -0.5 * precisions, 0: by_psi}, seconds)
