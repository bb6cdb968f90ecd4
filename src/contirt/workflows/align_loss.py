"""The loss of Asparouhov and Muthén's alignment for one factor, and its minimum."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from contirt.arrays import Array

SMOOTHING = 0.01
_RANDOM_STARTS = 4
_STEP = 1e-30


@dataclass(frozen=True, eq=False)
class AlignmentLoss:
    """The sum of √(n n') (d² + smoothing)^¼ over each difference d between two groups' loadings or intercepts.

    A position `x` gives each group a mean and a log SD. The first mean is 0, and the log SDs sum to 0: were the
    first SD fixed instead, the other groups could shrink all their differences by inflating theirs.
    """

    loadings: Array  # (groups, items), of the configural model
    intercepts: Array
    counts: Array
    units: Array  # in which each item's differences are measured
    rescales: bool = True  # false if fixed loadings set the unit

    @cached_property
    def basis(self) -> Array:
        """(2 × groups, len(x)): the means and log SDs from `x`."""
        others = np.eye(len(self.counts))[:, 1:]
        return block_diag(others, (others - others.mean(0))[:, : None if self.rescales else 0])

    @cached_property
    def _weights(self) -> Array:
        roots = np.sqrt(self.counts / self.counts.mean())
        return roots[:, None] * roots[None] / len(roots)

    def aligned(self, x: Array) -> tuple[Array, Array, Array, Array]:
        """The groups' means and log SDs as columns, and their loadings and intercepts on that scale."""
        mean, log_sd = (self.basis @ x).reshape(2, -1, 1)
        loadings = self.loadings * np.exp(-log_sd)
        return mean, log_sd, loadings, self.intercepts - mean * loadings

    def _evaluate(self, x: Array, smoothing: float) -> tuple[Array, Array, Array]:
        """The loss, and its derivatives by `x` and by the configural loadings and intercepts."""
        mean, log_sd, loadings, intercepts = self.aligned(x)
        values = np.stack([loadings, intercepts])
        gaps = (values[:, :, None] - values[:, None]) / self.units
        squares = gaps * gaps + smoothing
        losses = self._weights * np.sqrt(np.sqrt(squares))
        by_loading, by_intercept = (losses * gaps / squares).sum(2) / self.units
        by_loading = by_loading - mean * by_intercept
        by_scale = -(np.stack([by_intercept, by_loading]) * loadings).sum(2).ravel()
        return losses.sum(), by_scale @ self.basis, np.stack([by_loading * np.exp(-log_sd), by_intercept]).ravel()

    def minimum(self) -> Array:
        """The best of several local minima. One start follows the minimum as the loss is sharpened."""
        from scipy.optimize import minimize

        def descend(x: Array, smoothing: float, tolerance: float = 1e-8) -> Array:
            options = {"ftol": tolerance, "gtol": 1e-9}
            return minimize(
                lambda x: self._evaluate(x, smoothing)[:2], x, jac=True, method="L-BFGS-B", options=options
            ).x

        smooth = descend(np.zeros(self.basis.shape[1]), 1.0, 1e-6)
        noise = np.random.default_rng(0).normal(0, 0.3, (_RANDOM_STARTS, len(smooth)))
        found = [descend(start, SMOOTHING) for start in (descend(smooth, 0.1, 1e-6), *(smooth + noise))]
        return descend(min(found, key=lambda x: float(self._evaluate(x, SMOOTHING)[0])), SMOOTHING, 1e-15)

    def sensitivity(self, x: Array) -> Array:
        """(2 × groups, 2 × groups × items): how the means and log SDs at the minimum `x` move with the estimates."""
        moved = [self._evaluate(x + 1j * _STEP * direction, SMOOTHING) for direction in np.eye(len(x))]
        hessian, mixed = (np.array([each[part].imag for each in moved]) / _STEP for part in (1, 2))
        return -self.basis @ np.linalg.solve(hessian, mixed)
