"""Rotations of exploratory factors: as a search for simple loadings, and as the constraints that those meet."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from contirt.arrays import Array, diagonal
from contirt.model.parameters import Parameters

_GEOMIN_EPSILON = 0.001
_STARTS = 30


def _geomin(loadings: Array) -> tuple[Array, Array]:
    squares = loadings**2 + _GEOMIN_EPSILON
    means = np.exp(np.log(squares).mean(-1, keepdims=True))
    return means.sum((-1, -2)), 2 / loadings.shape[-1] * means * loadings / squares


def _oblimin(loadings: Array) -> tuple[Array, Array]:
    squares = loadings**2
    others = squares.sum(-1, keepdims=True) - squares
    return (squares * others).sum((-1, -2)) / 4, loadings * others


def _varimax(loadings: Array) -> tuple[Array, Array]:
    centred = loadings**2 - (loadings**2).mean(-2, keepdims=True)
    return -(centred**2).sum((-1, -2)) / 4, -loadings * centred


# Each gives the complexity of (..., items, factors) standardised loadings, and its gradient.
CRITERIA: dict[str, Callable[[Array], tuple[Array, Array]]] = {
    "geomin": _geomin,
    "oblimin": _oblimin,
    "varimax": _varimax,
}


@dataclass(frozen=True)
class Rotation:
    """At a criterion's minimum its slope along every rotation is zero, and those are constraints (Jennrich 1973)."""

    name: str
    factors: int

    @property
    def is_orthogonal(self) -> bool:
        """If so, each item's loadings also have their length taken out first, after Kaiser."""
        return self.name == "varimax"

    @property
    def _pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(self.factors, 1) if self.is_orthogonal else np.nonzero(~np.eye(self.factors, dtype=bool))

    @property
    def is_equality(self) -> Array:
        """Of each constraint."""
        return np.full(len(self._pairs[0]), True)

    @property
    def lines(self) -> list[str]:
        """What each is called in a message."""
        return [f"rotation={self.name}"] * len(self._pairs[0])

    def _units(self, parameters: Parameters) -> Array:
        common = ((parameters.loadings @ parameters.disturbance) * parameters.loadings).sum(-1)
        return np.sqrt(common if self.is_orthogonal else common + parameters.psi)[..., None]

    def values(self, parameters: Parameters) -> Array:
        """(..., constraints), of the one block."""
        loadings = (parameters := parameters[0]).loadings / self._units(parameters)
        slopes = loadings.mT @ CRITERIA[self.name](loadings)[1]
        slopes = slopes - slopes.mT if self.is_orthogonal else slopes @ np.linalg.inv(parameters.disturbance)
        return slopes[..., self._pairs[0], self._pairs[1]]

    def best(self, parameters: Parameters, rng: np.random.Generator) -> Parameters:
        """At the best of many rotations. Factors come in the order of their items, and point their way."""
        unrotated = self._unrotated(parameters)[0]
        turns = np.linalg.qr(rng.normal(size=(_STARTS, self.factors, self.factors)))[0]
        turns, complexity = self._descend(unrotated, turns, 1e-3, 120)
        loadings = unrotated @ np.linalg.inv(turn := turns[np.nanargmin(complexity)]).T
        sizes = abs(loadings * self._units(parameters[0]))
        is_main = sizes >= 0.8 * sizes.max(0)
        order = np.argsort(np.arange(len(loadings)) @ is_main / is_main.sum(0), kind="stable")
        return self._turned(parameters, (turn * np.where(loadings.sum(0) < 0, -1, 1))[:, order])

    def nearest(self, parameters: Parameters) -> Parameters:
        """At the minimum that is nearest to them."""
        return self._turned(parameters, self._unrotated(parameters)[1].T)

    def _unrotated(self, parameters: Parameters) -> tuple[Array, Array]:
        """The standardised loadings on uncorrelated factors, and the root of the factors' correlations."""
        root = np.linalg.cholesky(parameters.disturbance[0])
        return parameters.loadings[0] @ root / self._units(parameters[0]), root

    def _turned(self, parameters: Parameters, start: Array) -> Parameters:
        unrotated, result = self._unrotated(parameters)[0], parameters.copy()
        (turn,), _ = self._descend(unrotated, start[None], 1e-7, 500)
        result.loadings[:] = unrotated @ np.linalg.inv(turn).T * self._units(parameters[0])
        result.disturbance[:] = turn.T @ turn
        return result

    def _descend(self, unrotated: Array, turns: Array, tolerance: float, steps: int) -> tuple[Array, Array]:
        """Gradient projection (Jennrich 2002) from a stack of starts at once, with Barzilai and Borwein's steps."""
        complexity, slope = self._slope(unrotated, turns)
        length = np.full((len(turns), 1, 1), 0.1)
        for _ in range(steps):
            if abs(slope).max() < tolerance:
                break
            moved = turns - length * slope
            if self.is_orthogonal:
                left, _, right = np.linalg.svd(moved)
                moved = left @ right
            else:
                moved /= np.linalg.norm(moved, axis=1, keepdims=True)
            there, new_slope = self._slope(unrotated, moved)
            better, change = (there < complexity)[:, None, None], moved - turns
            bend = (change * (new_slope - slope)).sum((1, 2), keepdims=True)
            ideal = np.where(bend > 0, (change**2).sum((1, 2), keepdims=True) / (abs(bend) + 1e-300), 2 * length)
            length = np.where(better, np.minimum(ideal, 10.0), length / 3)
            turns, slope = np.where(better, moved, turns), np.where(better, new_slope, slope)
            complexity = np.fmin(there, complexity)
        return turns, complexity

    def _slope(self, unrotated: Array, turns: Array) -> tuple[Array, Array]:
        """The criterion, and its gradient along the rotations."""
        inverse = np.linalg.inv(turns)
        complexity, gradient = CRITERIA[self.name](loadings := unrotated @ inverse.mT)
        slope = -(loadings.mT @ gradient @ inverse).mT
        if self.is_orthogonal:
            return complexity, (slope - turns @ slope.mT @ turns) / 2
        return complexity, slope - turns * diagonal(turns.mT @ slope)[:, None]
