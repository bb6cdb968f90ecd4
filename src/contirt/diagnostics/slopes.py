"""Derivatives of each response's log-probability at points of its person's posterior.

The score of any parameter that the model leaves out is a posterior mean of products of these (Fisher's identity).
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from contirt.arrays import Array
from contirt.likelihood.gaussian import ThetaPosterior, normal_errors, predictor_cov
from contirt.likelihood.passes import Pass


class Slopes:
    """A batch of persons under one block. Points run along the first axis, and `weights` sum to `share`."""

    def __init__(self, block: int, posterior: ThetaPosterior, share: Array) -> None:
        self.block, self.posterior, self.share = block, posterior, share
        self.component, self.batch = posterior.component, posterior.batch
        self.theta, weights = posterior.points()
        self.weights, self.sd = weights * share, np.sqrt(self.component.psi)

    @classmethod
    def of(cls, found: Pass) -> list[Slopes]:
        """Under each block of a pass."""
        return list(map(cls, found.blocks, found.posteriors, found.shares))

    @cached_property
    def _errors(self) -> Array:
        if not self.batch.has_logits:
            return np.zeros((len(self.theta), *self.batch.grid.values.shape))
        errors = np.array([normal_errors(self.component, self.batch, theta) for theta in self.theta], order="C")
        errors /= self.batch.grid.per_item(self.sd)
        return errors

    @cached_property
    def _of_terms(self) -> list[tuple[Array, Array, Array, Array | None]]:
        return list(self.posterior.term_slopes(self.theta))

    def _with_terms(self, normal: Array, values: Iterable[Array], units: Array) -> Array:
        for kind, (terms, each) in enumerate(zip(self.batch.terms, values, strict=True)):
            normal = normal + self.batch.spread(kind, each * terms.grid.per_item(units))
        return normal

    @property
    def _seen(self) -> Array | float:
        return 1.0 if self.batch.seen is None else self.batch.seen

    @cached_property
    def by_mean(self) -> Array:
        """By the item's η, in residual SDs. For a normal logit it is the standardised residual."""
        return self._with_terms(self._errors, (each[0] for each in self._of_terms), self.sd)

    @cached_property
    def by_spread(self) -> Array:
        """By the log of the item's residual SD."""
        return self._with_terms(self._errors**2 - self._seen, (each[1] for each in self._of_terms), 2 * self.sd**2)

    def by_square(self, directions: Array, t: Array) -> Array:
        """The mean of `by_mean` × (t² - 1), for a `t` that moves with θ along (factors, items) `directions`."""
        result, batch = self.mean(self.by_mean * (t * t - 1)), self.batch
        for kind, (terms, (*_, excess)) in enumerate(zip(batch.terms, self._of_terms, strict=True)):
            if excess is not None:
                cov = self.posterior.cov[: len(directions)]
                along = directions.repeat(len(self.sd) // directions.shape[1], 1)  # each person may have their own
                with_eta = predictor_cov(batch, along, cov, self.component.loadings_of(terms))
                result += (
                    batch.spread(kind, excess)
                    * with_eta**2
                    * batch.grid.per_item(self.sd)
                    * batch.grid.per_person(self.share)
                )
        return result

    def variances(self) -> Array:
        """Times `share`: the information about each response's mean, and the part lost by not knowing θ."""
        known = np.ones(self._errors.shape) * self._seen
        known = self._with_terms(known, (each[2] for each in self._of_terms), self.sd**2)
        share = self.batch.grid.per_person(np.maximum(self.share, 1e-300))
        lost = self.mean((self.by_mean - self.mean(self.by_mean) / share) ** 2)
        return np.array([self.mean(known) - lost, lost])

    def mean(self, values: Array) -> Array:
        """The posterior mean of per-response values at the points, times `share`."""
        return np.einsum("q...,q...->...", values, self.batch.grid.per_person(self.weights))
