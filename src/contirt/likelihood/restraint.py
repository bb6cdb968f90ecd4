"""The objective on a boundary of the parameter space, and under constraints."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from contirt.arrays import Array, add_at, diagonal
from contirt.likelihood.objective import Evaluation, Objective
from contirt.likelihood.passes import Starts
from contirt.model.cells import CellMap
from contirt.model.formulas import Constraints


def free_covariances(cells: CellMap, x: Array) -> Iterator[tuple[Array, Array]]:
    """Each covariance matrix that `x` could make singular, and the free parameter in each of its cells, or -1."""
    every = (each.covariance_matrices() for each in (cells.expand(x), cells.free, cells.acts))
    for matrices, positions, acts in zip(*every, strict=True):
        for matrix, free, own in zip(matrices, positions, acts, strict=True):
            if np.triu(own, 1).any() and (free >= 0).any():
                varying = np.ix_(diagonal(own), diagonal(own))
                yield matrix[varying], free[varying]


class Springs(NamedTuple):
    """An augmented Lagrangian: each constraint pulls by its multiplier, and by its stiffness times its violation."""

    constraints: Constraints
    multipliers: Array
    stiffness: Array

    def pulls(self, cells: CellMap, x: Array) -> Array:
        """Zero for an inequality that is slack."""
        pulls = self.multipliers - self.stiffness * self.constraints.values(cells.expand(x))
        return np.where(self.constraints.is_equality, pulls, np.maximum(pulls, 0))

    def normals(self, cells: CellMap, x: Array) -> Array:
        """(constraints, free parameters): the gradient of each; zero for an inequality that is slack."""
        binds = self.constraints.is_equality | (self.pulls(cells, x) > 0)
        return cells.jacobian(self.constraints.values, x) * binds[:, None]

    def bends(self, cells: CellMap, x: Array, sizes: Array) -> Array:
        """The multipliers times the constraints' second derivatives, by steps that are small beside `sizes`."""
        result, normals = np.zeros((len(x),) * 2), cells.jacobian(self.constraints.values, x)
        is_pulled = (self.multipliers**2 > 1e-6 * self.stiffness).any()
        for position in np.flatnonzero(normals.any(0)) if is_pulled else ():
            moved = x + 1e-4 * sizes * (np.arange(len(x)) == position)
            change = cells.jacobian(self.constraints.values, moved) - normals
            result[position] = self.multipliers @ change / (1e-4 * sizes[position])
        return np.nan_to_num(result + result.T) / 2


@dataclass(frozen=True, eq=False)
class Restrained:
    """With `barrier` × the log-determinant of each covariance matrix added, and the `pinned` parameters immobile.

    As the barrier falls, its maximum nears that over all valid matrices, however their cells are fixed or shared. Its
    information is then that of the boundary: infinite across it, and with its curvature along it.
    """

    plain: Objective
    barrier: float = 0.0
    pinned: tuple[int, ...] = ()
    springs: Springs | None = None

    @property
    def graininess(self) -> float:
        """That of `plain`."""
        return self.plain.graininess

    @property
    def total_weight(self) -> Array:
        """The number of persons."""
        return self.plain.total_weight

    def _matrices(self, x: Array) -> Iterator[tuple[Array, Array]]:
        return free_covariances(self.plain.cells, x) if self.barrier else iter(())

    def penalty(self, x: Array) -> float:
        """What the barrier and the springs add."""
        values = [np.linalg.eigvalsh(np.nan_to_num(matrix)) for matrix, _ in self._matrices(x)]
        total = self.barrier * float(np.log(np.concatenate([[1.0], *values])).sum())
        if springs := self.springs:
            total -= float(springs.pulls(self.plain.cells, x) ** 2 @ (0.5 / springs.stiffness))
        return total

    def log_likelihood(self, x: Array, value: float) -> float:
        """`value`, its own at `x`, without all that is added to the likelihood."""
        return value - self.penalty(x) - sum(prior.evaluate(x)[0] for prior in self.plain.priors)

    def evaluate(self, x: Array, **options: Any) -> Evaluation:
        """As `Objective.evaluate`."""
        found = self.plain.evaluate(x, **options)
        if not np.isfinite(found.llf) or not np.isfinite(llf := found.llf + self.penalty(x)):
            return replace(found, llf=np.array(np.nan))
        gradient = found.gradient.copy()
        for matrix, free in self._matrices(x):
            np.add.at(gradient, free[free >= 0], self.barrier * np.linalg.inv(matrix)[free >= 0])
        if springs := self.springs:
            gradient += springs.pulls(self.plain.cells, x) @ springs.normals(self.plain.cells, x)
        gradient[list(self.pinned)] = 0.0
        return replace(found, llf=llf, gradient=gradient)

    def information(self, x: Array, starts: Starts | None = None) -> Array:
        """As `Objective.information`."""
        result, pinned = self.plain.information(x, starts), list(self.pinned)
        for matrix, free in self._matrices(x):
            (row, column), inverse = np.nonzero(free >= 0), np.linalg.inv(matrix)
            add_at(
                result, free[row, column], self.barrier * inverse[row[:, None], row] * inverse[column[:, None], column]
            )
        if springs := self.springs:
            normals = springs.normals(self.plain.cells, x)
            result += normals.T * springs.stiffness @ normals
            result -= springs.bends(self.plain.cells, x, abs(diagonal(result)) ** -0.5)
        result[pinned] = result[:, pinned] = 0.0
        result[pinned, pinned] = 1.0
        return result
