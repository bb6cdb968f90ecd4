"""The objective on a boundary of the parameter space."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from contirt.arrays import Array, add_at, diagonal
from contirt.likelihood.objective import Evaluation, Objective
from contirt.likelihood.passes import Starts
from contirt.model.cells import CellMap
from contirt.model.parameters import Parameters


def covariance_matrices(parameters: Parameters) -> tuple[Array, Array]:
    """(blocks, size, size): that of the disturbances, and that of the residuals which are correlated."""
    residuals = parameters.residual.copy()
    diagonal(residuals)[:] = parameters.psi[..., list(parameters.layout.correlated)]
    return parameters.disturbance, residuals


def free_covariances(cells: CellMap, x: Array) -> Iterator[tuple[Array, Array]]:
    """Each covariance matrix that `x` could make singular, and the free parameter in each of its cells, or -1."""
    for matrices, positions, acts in zip(
        *map(covariance_matrices, (cells.expand(x), cells.free, cells.acts)), strict=True
    ):
        for matrix, free, own in zip(matrices, positions, acts, strict=True):
            if np.triu(own, 1).any() and (free >= 0).any():
                yield matrix, free


@dataclass(frozen=True, eq=False)
class Restrained(Objective):
    """With `barrier` × the log-determinant of each covariance matrix added, and the `pinned` parameters immobile.

    As the barrier falls, its maximum nears that over all valid matrices, however their cells are fixed or shared. Its
    information is then that of the boundary: infinite across it, and with its curvature along it.
    """

    barrier: float = 0.0
    pinned: tuple[int, ...] = ()

    def penalty(self, x: Array) -> float:
        """What the barrier adds."""
        values = [np.linalg.eigvalsh(np.nan_to_num(matrix)) for matrix, _ in free_covariances(self.cells, x)]
        return self.barrier * float(np.log(np.concatenate([[1.0], *values])).sum())

    def evaluate(self, x: Array, **options: Any) -> Evaluation:
        found = super().evaluate(x, **options)
        if not np.isfinite(found.llf):
            return found
        gradient = found.gradient.copy()
        for matrix, free in free_covariances(self.cells, x):
            np.add.at(gradient, free[free >= 0], self.barrier * np.linalg.inv(matrix)[free >= 0])
        gradient[list(self.pinned)] = 0.0
        return replace(found, llf=found.llf + self.penalty(x), gradient=gradient)

    def information(self, x: Array, starts: Starts | None = None) -> Array:
        result, pinned = super().information(x, starts), list(self.pinned)
        for matrix, free in free_covariances(self.cells, x):
            (row, column), inverse = np.nonzero(free >= 0), np.linalg.inv(matrix)
            add_at(
                result, free[row, column], self.barrier * inverse[row[:, None], row] * inverse[column[:, None], column]
            )
        result[pinned] = result[:, pinned] = 0.0
        result[pinned, pinned] = 1.0
        return result
