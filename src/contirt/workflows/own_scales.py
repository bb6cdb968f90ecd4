"""Coordinates for a climb, in which a block's own loadings and intercepts are on its own standard scale of θ.

Where few items are shared, a block's mean and variance can move far if all its other items follow. That valley is
curved in the model's parameters, and straight in these.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from contirt.arrays import Array, diagonal
from contirt.likelihood.objective import Evaluation, Objective
from contirt.model.cells import CellMap
from contirt.model.parameters import Parameters
from contirt.workflows.curvature import Inverse


class _Jacobian(NamedTuple):
    """A sparse square matrix, for which SciPy's would take longer to make than a small model takes to evaluate."""

    diagonal: Array
    rows: Array
    columns: Array
    values: Array

    def times(self, vector: Array) -> Array:
        return self.diagonal * vector + np.bincount(self.rows, self.values * vector[self.columns], len(vector))

    def transposed(self) -> _Jacobian:
        return self._replace(rows=self.columns, columns=self.rows)


class OwnScales:
    """`x` is the table's free parameters, and `y` the same in these coordinates."""

    def __init__(self, table: CellMap) -> None:
        self.table, free = table, table.free
        self.places = block, item, factor = np.nonzero(table.acts.loadings)
        self.slope, self.intercept = free.loadings[self.places], free.intercepts[block, item]
        self.mean, self.variance = free.means[block, factor], diagonal(free.disturbance)[block, factor]
        is_own = np.append(table.counts == 1, False)
        self.scales = is_own[self.slope] & is_own[self.variance]
        self.shifts = is_own[self.intercept] & is_own[self.mean]

    def _at(self, parameters: Parameters) -> tuple[Array, Array, Array]:
        """For each loading: itself, and its factor's mean and SD as far as the coordinates take them out."""
        block, _, factor = self.places
        variance = np.where(self.scales, diagonal(parameters.disturbance)[block, factor], 1.0)
        return parameters.loadings[self.places], parameters.means[block, factor] * self.shifts, np.sqrt(variance)

    def _shift(self, slope: Array, mean: Array) -> Array:
        return np.bincount(self.intercept[self.shifts], (slope * mean)[self.shifts], self.table.size)

    def standard(self, x: Array) -> Array:
        """`y`."""
        slope, mean, sd = self._at(self.table.expand(x))
        y = x + self._shift(slope, mean)
        y[self.slope[self.scales]] *= sd[self.scales]
        return y

    def stated(self, y: Array) -> Array:
        """`x`."""
        slope, mean, sd = self._at(self.table.expand(y))
        x = y - self._shift(slope / sd, mean)
        x[self.slope[self.scales]] /= sd[self.scales]
        return x

    def _jacobian(self, stretch: Array, *entries: tuple[Array, Array, Array, Array]) -> _Jacobian:
        """`stretch` is by loading, and so are each entry's flags, rows, columns and values."""
        sizes = np.ones(self.table.size)
        sizes[self.slope[self.scales]] = stretch[self.scales]
        return _Jacobian(sizes, *(np.concatenate([each[part][each[0]] for each in entries]) for part in (1, 2, 3)))

    def forward(self, parameters: Parameters) -> _Jacobian:
        """The derivatives of `y` by `x`."""
        slope, mean, sd = self._at(parameters)
        return self._jacobian(
            sd,
            (self.scales, self.slope, self.variance, slope / (2 * sd)),
            (self.shifts & (self.slope >= 0), self.intercept, self.slope, mean),
            (self.shifts, self.intercept, self.mean, slope),
        )

    def backward(self, parameters: Parameters) -> _Jacobian:
        """The derivatives of `x` by `y`."""
        slope, mean, sd = self._at(parameters)
        return self._jacobian(
            1 / sd,
            (self.scales, self.slope, self.variance, -slope / (2 * sd**2)),
            (self.shifts & (self.slope >= 0), self.intercept, self.slope, -mean / sd),
            (self.shifts, self.intercept, self.mean, -slope),
            (self.shifts & self.scales, self.intercept, self.variance, mean * slope / (2 * sd**2)),
        )

    def curvature(self, parameters: Parameters, by_x: Array) -> Array:
        """About what an evaluation's curvature is by `y`. A loading's is in proportion to the mean of θ²."""
        (_, mean, sd), found = self._at(parameters), by_x.copy()
        found[self.slope[self.scales]] /= (sd**2 + mean**2)[self.scales]
        return found


@dataclass(frozen=True, eq=False)
class Rescaled:
    """As much of an `Objective` as a climb needs, by `y`."""

    objective: Objective
    scales: OwnScales

    @property
    def cells(self) -> CellMap:
        """The objective's. A variance is the same in both coordinates."""
        return self.objective.cells

    @property
    def total_weight(self) -> Array:
        """The objective's."""
        return self.objective.total_weight

    def evaluate(self, y: Array, **options: Any) -> Evaluation:
        """As `Objective.evaluate`."""
        x = self.scales.stated(y)
        found, parameters = self.objective.evaluate(x, **options), self.scales.table.expand(x)
        gradient = self.scales.backward(parameters).transposed().times(found.gradient)
        curvature = self.scales.curvature(parameters, found.curvature) if found.curvature.size else found.curvature
        return Evaluation(found.llf, gradient, curvature, found.sites)


@dataclass(frozen=True, eq=False)
class Metric:
    """An inverse information by `x`, as one by `y`. `forward` is taken where the information was."""

    inverse: Inverse
    forward: _Jacobian
    __array_ufunc__ = None  # so that NumPy leaves `@` to this class

    def __rmatmul__(self, vector: Array) -> Array:
        return self.forward.times(self.forward.transposed().times(vector) @ self.inverse)
