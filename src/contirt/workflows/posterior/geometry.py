"""A normal approximation to the posterior, in whose units NUTS needs only a few steps for each draw."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import softmax

from contirt.arrays import Array, diagonal, outer
from contirt.workflows.posterior import families
from contirt.workflows.posterior.density import Density
from contirt.workflows.posterior.priors import Pooled

_ROUNDS = 6
_STEP = 1e-3  # of a difference of gradients, in posterior SDs
_LEAST_KEPT = 0.05  # the share of an item's own data in its estimate, below which it cannot be measured


@dataclass(frozen=True, eq=False)
class Approximation:
    """The coordinates are about `centre + root @ standard normal`."""

    centre: Array
    root: Array


def approximate(density: Density) -> Approximation:
    """Alternate between the mode given each pool's σ and the likely σ given that, and set the pools' shrinkage.

    The fit's own information will not do: at a Heywood case it is singular, and far from where the posterior is.
    """
    u = _start(density)
    root = np.diag(_rough_errors(density, u))
    for attempt in range(_ROUNDS):
        u = _mode(density, u, root)
        root, hessian = _curvature(density, u, root)
        spreads = [_Spread(pool, density.parameters(u), u[pool.log_sd], root, hessian) for pool in density.pools]
        if attempt == _ROUNDS - 1 or all(abs(s.mean - s.log_sd) < s.sd / 2 for s in spreads):
            break
        u[density.free :] = [spread.mean for spread in spreads]
    for pool, spread in zip(density.pools, spreads, strict=True):
        pool.shrinkage = spread.shrinkage()
    return Approximation(u, block_diag(root, np.diag([spread.sd for spread in spreads])))


def _start(density: Density) -> Array:
    u = density.start()
    # Shrinking the correlations ends at a diagonal matrix, which is inside the parameter space.
    for family in density.families:
        while isinstance(family, families.Covariances) and density(u)[0] == -np.inf and u[family.positions].any():
            u[family.positions] = np.trunc(50 * u[family.positions]) / 100
    for pool in density.pools:
        u[pool.log_sd] = np.log(max(pool.values(density.parameters(u)).std(), 0.1))
    return u


def _rough_errors(density: Density, u: Array) -> Array:
    """Of each coordinate, if θ and all the others were known."""
    x = density.parameters(u)[: density.free]
    stretch, least = abs(x), np.ones(density.free)
    for family in density.families:
        if isinstance(family, families.Unbounded):
            least[family.positions] = family.unit**2
        if isinstance(family, families.Unbounded | families.Difficulties | families.Covariances):
            stretch[family.positions] = 1.0
    return (density.objective.evaluate(x, curvature=True).curvature * stretch**2 + least) ** -0.5


def _moved(u: Array, step: Array) -> Array:
    return np.concatenate([u[: len(step)] + step, u[len(step) :]])


def _mode(density: Density, u: Array, root: Array) -> Array:
    """Over the free parameters, with each σ held."""
    first = density(u)[0]

    def loss(y: Array) -> tuple[float, Array]:
        value, gradient = density(_moved(u, root @ y))
        return min(first - value, 1e6), -gradient[: density.free] @ root  # the line search needs a finite value

    found = minimize(loss, np.zeros(len(root)), jac=True, method="L-BFGS-B", options={"gtol": 1e-2, "maxiter": 500})
    return _moved(u, root @ found.x)


def _curvature(density: Density, u: Array, root: Array) -> tuple[Array, Array]:
    """A root of the inverse of minus the Hessian, and that Hessian's diagonal, from an earlier `root`."""
    here = density(u)[1]
    steps = _STEP * np.sqrt((root**2).sum(1)) / np.sqrt(len(root))
    hessian = np.empty(root.shape)
    for place, step in enumerate(steps):
        there = u.copy()
        there[place] += step
        hessian[place] = (here - density(there)[1])[: density.free] / step
    sizes = np.sqrt(abs(diagonal(hessian)))
    values, vectors = np.linalg.eigh((hessian + hessian.T) / (2 * outer(sizes)))
    # The symmetric root keeps each whitened coordinate nearest to its own parameter, which helps NUTS to adapt to
    # the few that are skewed.
    return (vectors / np.sqrt(np.maximum(abs(values), 1e-8))) @ vectors.T / sizes[:, None], sizes**2


class _Spread:
    """The posterior of a pool's log σ, taking what each item's data say of its value as normal and independent."""

    def __init__(self, pool: families.ItemFamily, x: Array, log_sd: float, root: Array, hessian: Array) -> None:
        assert isinstance(pool.prior, Pooled)
        self.pool, self.log_sd, self.values = pool, log_sd, pool.values(x)
        count, variance = len(self.values), np.exp(2 * log_sd)
        kept = np.clip(1 - self._variances(x, root, hessian) / variance, _LEAST_KEPT, 1 - 1e-9)
        self.noise = variance * (1 - kept) / kept
        unpooled = self.values.mean() + (self.values - self.values.mean()) / kept

        grid = log_sd + np.linspace(-8, 8, 1601)
        weights = 1 / (np.exp(2 * grid)[:, None] + self.noise)
        total = weights.sum(1)
        average = weights @ unpooled / total
        squares = (weights * (unpooled - average[:, None]) ** 2).sum(1)
        spread = 1 / total + pool.prior.mean_sd**2
        deviance = squares + (average - pool.prior.mean) ** 2 / spread + np.log(total * spread) - np.log(weights).sum(1)
        chances = softmax(grid - np.log1p(np.exp(2 * grid) / pool.prior.sd_scale**2) - deviance / 2)
        self.mean = chances @ grid
        self.sd = max(np.sqrt(chances @ (grid - self.mean) ** 2), 0.5 / np.sqrt(count))
        self.least = np.exp(2 * grid[np.searchsorted(np.cumsum(chances), 1e-4)])

    def _variances(self, x: Array, root: Array, hessian: Array) -> Array:
        """Of the values about their average, as far as their own coordinates move them: alpha shrinks by itself."""
        pool = self.pool
        if isinstance(pool, families.Difficulties):
            return 1 / (hessian[pool.positions] * x[pool.alphas] ** 2)
        moves = root[pool.positions] * self.values[:, None]
        return ((moves - moves.mean(0)) ** 2).sum(1) * len(moves) / max(len(moves) - 1, 1)

    def shrinkage(self) -> families.Shrinkage | None:
        """None where the data outweigh the pool at every likely σ, so that there is no funnel."""
        if len(self.values) == 1 or np.median(self.noise) < self.least / 4:
            return None
        return families.Shrinkage(np.log(self.values) if self.pool.positive else self.values, self.noise, self.log_sd)
