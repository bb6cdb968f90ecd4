"""The log-posterior: the fit's own likelihood, and a prior for every free parameter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from contirt.arrays import Array, diagonal
from contirt.inference.solution import Solution
from contirt.model.parameters import Parameters
from contirt.workflows.posterior import families
from contirt.workflows.posterior.priors import Pooled


class Density:
    """A function of the unbounded coordinates that `families` describes."""

    def __init__(self, solution: Solution, priors: Mapping[str, Any]) -> None:
        table = solution.table
        self.objective = replace(solution.problem, priors=()).objective  # the posterior has its own
        self.sites = solution.sites
        self.free = table.size
        # The fixed values follow the free ones in `x`, so that a family can read either kind in the same way.
        constants, which = np.unique(table.values.cells, return_inverse=True)
        self.estimates = np.append(solution.x, constants)
        places = np.where(table.free.cells >= 0, table.free.cells, table.size + which.reshape(table.free.cells.shape))
        self.families = _families(solution, Parameters(table.layout, places), priors)
        self.pools = [f for f in self.families if isinstance(f, families.ItemFamily) and isinstance(f.prior, Pooled)]
        for place, pool in enumerate(self.pools, self.free):
            pool.log_sd = place
        self.size = self.free + len(self.pools)

    def start(self) -> Array:
        """Coordinates near the fit's estimates."""
        u = np.zeros(self.size)
        for family in self.families:
            u[family.positions] = family.start(self.estimates)
        return u

    def parameters(self, u: Array) -> Array:
        """The free parameters, followed by the fixed values."""
        x = self.estimates.copy()
        for family in self.families:
            family.apply(u, x)
        return x

    def __call__(self, u: Array) -> tuple[float, Array]:
        """The log-posterior and its gradient; -inf outside the parameter space."""
        x, by_x, by_u = self.estimates.copy(), np.zeros(len(self.estimates)), np.empty(self.size)
        with np.errstate(all="ignore"):
            steps = [family.apply(u, x) for family in self.families]
            found = self.objective.evaluate(x[: self.free], starts=self.sites)
            density, by_x[: self.free] = found.llf, found.gradient
            for prior, pullback in reversed(steps):
                density += prior
                pullback(by_x, by_u)
            return (float(density), by_u) if np.isfinite(density + by_u.sum()) else (-np.inf, np.zeros(self.size))


def _families(solution: Solution, places: Parameters, priors: Mapping[str, Any]) -> list[families.Family]:
    """Every free parameter in one family. Only an item with one loading has an a, b and alpha to put priors on."""
    table, binary = solution.table, ~solution.table.family.has_variance
    left = np.arange(places.cells.max() + 1) < table.size

    def claim(positions: Array) -> Array:
        positions = np.unique(positions[left[positions]])
        left[positions] = False
        return positions

    single = (table.acts.loadings.sum(-1) == 1) & table.answered
    loading = (places.loadings * table.acts.loadings).sum(-1)
    found: list[families.Family] = []
    # A logistic slope is not on the scale of a continuous item's alpha, so it has a pool of its own.
    for name, chosen in (("alpha", single & ~binary), ("binary_alpha", single & binary)):
        if len(positions := claim(loading[chosen])):
            sign = np.where(solution.x[positions] < 0, -1.0, 1.0)
            found.append(families.Alphas(positions, name, priors["alpha"], sign=sign))
    for name, kind, cells in (
        ("a", families.Discriminations, places.psi),
        ("b", families.Difficulties, places.intercepts),
    ):
        # A label in the syntax can tie a variance or an intercept across loadings. Then it is no one a or b.
        owners, alphas = np.unique([cells[single], loading[single]], axis=1)
        if len(positions := claim(owners[np.bincount(owners)[owners] == 1])):
            found.append(kind(positions, name, priors[name], alphas=alphas[np.searchsorted(owners, positions)]))
    variances = families.Variances(claim(np.flatnonzero(table.is_variance)), priors["var"])
    covariances = _covariances(places)
    positions = claim(covariances[0])
    ends = covariances[1:, np.searchsorted(covariances[0], positions)]
    rest = np.flatnonzero(left)
    unbounded = families.Unbounded(rest, priors["other"], _predictor_units(solution)[rest])
    ordered = [unbounded, variances, *found, families.Covariances(positions, ends)]
    return [family for family in ordered if len(family.positions)]


def _covariances(places: Parameters) -> Array:
    """(3, cells): the places of each covariance, in rising order, and of its two variances."""
    found = []
    for matrix, variances in (
        (places.disturbance, diagonal(places.disturbance)),
        (places.residual, places.psi[:, list(places.layout.correlated)]),
    ):
        row, column = np.triu_indices(variances.shape[-1], 1)
        found.append(np.reshape([matrix[:, row, column], variances[:, row], variances[:, column]], (3, -1)))
    return np.unique(np.hstack(found), axis=1)


def _predictor_units(solution: Solution) -> Array:
    """For each free parameter, the SD of the covariate that it multiplies, or 1."""
    table, persons = solution.table, solution.responses.persons
    units, first = table.layout.filled(1.0, len(table.blocks)), table.layout.factors + 1
    if table.layout.covariates:
        sd = units.paths[..., first:] = persons.covariates[:, persons.counted].std(1)
        if table.layout.direct:
            units.coefs[:, first:] = sd[:, None]
    return table.average(units)
