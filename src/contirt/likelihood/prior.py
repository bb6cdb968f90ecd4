"""The log-density that pooling adds to the likelihood: within a bank, items' traits are normal about their own mean."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix, diagonal
from contirt.model.banks import Bank


@dataclass(frozen=True, eq=False)
class Spread:
    """How a bank's items differ, by kind of trait."""

    between: Array  # (3, 3): the covariance of items
    within: Array  # (3,): the variance of one item's trait from block to block

    def cov(self, kinds: Array) -> Array:
        """Of one item's traits."""
        return self.between[np.ix_(kinds, kinds)] + np.diag(self.within[kinds] * (np.bincount(kinds)[kinds] > 1))


@dataclass(frozen=True, eq=False)
class Prior:
    """Of one bank. Its mean is no parameter: it is always the best one for the items' current traits.

    DIF parameters have a prior too wide to move them, but that keeps them finite where a small group all pass an item.
    """

    bank: Bank
    spread: Spread
    used: Array  # (items,): the degrees of freedom that each item's slope and level take from its residuals
    doubt: Array  # (items, traits, traits): the posterior covariance of how its traits differ from the bank's
    shift: Array | float = 0.0  # (items, traits), added to each item's prior mean

    @cached_property
    def precision(self) -> Array:
        """(items, traits, traits); zero for a trait that an item lacks."""
        both, cov = self.bank.present[:, :, None] & self.bank.present[:, None], self.spread.cov(self.bank.kinds)
        return np.linalg.inv(np.where(both, cov, np.eye(len(cov)))) * both

    @cached_property
    def mean_cov(self) -> Array:
        """Of the bank's mean, were the traits known."""
        return np.linalg.pinv(self.precision.sum(0), hermitian=True)

    @cached_property
    def _tilt(self) -> Array:
        """By each log ψ. As in REML, it makes up for the fit of the item's other parameters to its own responses."""
        return self.bank.variances @ self.used / 2

    def mean(self, x: Array) -> Array:
        """The bank's traits."""
        return self.mean_cov @ np.einsum("jde,je->d", self.precision, self.bank.traits(x) - self.shift)

    def deviations(self, x: Array) -> Array:
        """(items, traits), from the prior means."""
        return (self.bank.traits(x) - self.shift - self.mean(x)) * self.bank.present

    def _pulls(self, x: Array) -> tuple[Array, Array]:
        deviations = self.deviations(x)
        return deviations.ravel(), np.einsum("jde,je->jd", self.precision, deviations).ravel()

    def evaluate(self, x: Array) -> tuple[float, Array]:
        """The log-density, but for a constant, and its gradient."""
        bank, (deviations, pulls) = self.bank, self._pulls(x)
        gaps = bank.gaps[0] @ bank.log_values(x), bank.gaps[1] @ x
        value = self._tilt @ bank.log_values(x) - (deviations @ pulls + gaps[0] @ gaps[0] + gaps[1] @ gaps[1]) / 2
        return value, self._by_logs(x, pulls) * bank.log_slopes(x) - pulls @ bank.plain - gaps[1] @ bank.gaps[1]

    def _by_logs(self, x: Array, pulls: Array) -> Array:
        return self._tilt - pulls @ self.bank.logs - self.bank.gaps[0] @ self.bank.log_values(x) @ self.bank.gaps[0]

    @cached_property
    def _curvatures(self) -> list[Array]:
        return [diagonal(self.precision).ravel() @ each**2 for each in (self.bank.logs, self.bank.plain)]

    def curvature(self, x: Array) -> Array:
        """About the diagonal of its information."""
        return self._curvatures[0] * self.bank.log_slopes(x) ** 2 + self._curvatures[1]

    def weighted(self, jacobian: Matrix) -> tuple[Matrix, Array]:
        """The precision times the traits' Jacobian, and its (traits, free parameters) sum over items."""
        count, size = self.bank.present.shape
        blocks = sparse.bsr_array((self.precision, np.arange(count), np.arange(count + 1)))
        weighted = blocks.tocsr() @ jacobian
        return weighted, np.tile(np.eye(size), count) @ weighted

    def add_variation(self, matrix: Array, x: Array) -> None:
        """Add the variance of its gradient over banks, which is also its expected information."""
        weighted, total = self.weighted(jacobian := self.bank.jacobian(x))
        gaps = sparse.vstack([self.bank.gaps[0] @ sparse.diags_array(self.bank.log_slopes(x)), self.bank.gaps[1]])
        within = (jacobian.T @ weighted + gaps.T @ gaps).tocoo()
        matrix[within.row, within.col] += within.data
        matrix -= total.T @ (self.mean_cov @ total)

    def add_information(self, matrix: Array, x: Array) -> None:
        """Add minus its second derivatives."""
        self.add_variation(matrix, x)
        diagonal(matrix)[:] += self._by_logs(x, self._pulls(x)[1]) * self.bank.log_slopes(x) ** 2
