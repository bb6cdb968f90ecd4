"""Maxima on a boundary: a singular covariance matrix, or a factor that its predictors explain wholly."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from contirt.arrays import Array, diagonal, outer
from contirt.estimation.maximum import restrained_maximum
from contirt.estimation.optimiser import Optimum
from contirt.inference.factorisation import Factorisation
from contirt.inference.solution import Solution
from contirt.likelihood.restraint import free_covariances
from contirt.model.scale import project

PERFECT = 5e-3  # the least eigenvalue of a correlation matrix that counts as singular
VANISHED = 1e-3  # the share of a factor's variance that counts as none
_HELD_SHARE = 1e-4
_SUSPECT_SHARE = 0.02
_CLOSE = 1e-4  # the least eigenvalue at which the barrier is left as it is
_LOST = 1e-3  # or the log-likelihood that it then costs


def on_boundaries(solution: Solution) -> Solution:
    """The maximum on the boundary that the search was running into, if it was; else `solution`."""
    if _least_eigenvalue(solution, solution.x) < (PERFECT if solution.converged else 0.05):
        solution = _within_barrier(solution)
    for block, factor in np.argwhere(unexplained_shares(solution) < _SUSPECT_SHARE):
        solution = _without_disturbance(solution, block, factor)
    return solution


@np.errstate(invalid="ignore")
def unexplained_shares(solution: Solution) -> Array:
    """(blocks, factors): a fixed disturbance's share of the variance, which cannot reach zero; else 1."""
    table, parameters = solution.table, solution.parameters
    if not solution.has_paths:
        return np.ones(table.unit.shape)
    shares = diagonal(parameters.disturbance) / diagonal(parameters.marginal(*solution.covariate_moments).disturbance)
    sets_unit = (diagonal(table.values.disturbance) > 0) & (diagonal(table.free.disturbance) < 0)
    return np.where(sets_unit & (table.unit == np.arange(table.unit.size).reshape(table.unit.shape)), shares, 1.0)


def _correlations(matrix: Array) -> Array:
    return matrix / outer(np.sqrt(diagonal(matrix)))


def _least_eigenvalue(solution: Solution, x: Array) -> float:
    matrices = free_covariances(solution.table.whole, x)
    return min((np.linalg.eigvalsh(_correlations(matrix))[0] for matrix, _ in matrices), default=1.0)


def _restrained(solution: Solution, x: Array, barrier: float, pinned: tuple[int, ...] = ()) -> Optimum:
    return restrained_maximum(solution.problem, x, solution.floor, solution.sites, barrier=barrier, pinned=pinned)


def _within_barrier(solution: Solution) -> Solution:
    """Follow the maximum as the barrier falls. If the least eigenvalue falls with it, the boundary is what holds it."""
    x, count, units = solution.x.copy(), float(solution.responses.nobs), solution.responses.persons.units
    if units is not None:  # little holds the variances of what rows share, so a strong barrier would blow them up
        count = len(units.labels) / 20
    for _, free in free_covariances(solution.table.whole, solution.x):
        covariances = free[np.triu(free >= 0, 1)]
        x[covariances] = 0.9 * solution.x[covariances]
    x = x if _least_eigenvalue(solution, x) > 0 else solution.x
    settled, least, before = solution, 1.0, 1.0
    for barrier in count * 10.0 ** np.arange(-2.0, -8.5, -1):
        found = _restrained(solution, x, barrier)
        # Too near a singular matrix, rounding swamps the information.
        if settled.barrier and not (found.converged and Factorisation(found.information).is_positive):
            break
        settled, x = replace(solution, barrier=barrier, **vars(found)), found.x
        before, least = least, _least_eigenvalue(solution, x)
        if least < _CLOSE or (least < PERFECT and barrier < _LOST):
            break
    if least > 0.6 * before:
        return replace(solution, **vars(_restrained(solution, x, 0.0)))
    return replace(settled, pinned=_fixed_by_boundary(settled))


def _fixed_by_boundary(solution: Solution) -> tuple[int, ...]:
    """The covariances that cannot move without leaving the boundary, such as a correlation of 1."""
    sizes, normals, covariances = np.ones(solution.table.size), [], set()
    for matrix, free in free_covariances(solution.table.whole, solution.x):
        values, vectors = np.linalg.eigh(_correlations(matrix))
        sizes[free[free >= 0]] = outer(np.sqrt(diagonal(matrix)))[free >= 0]
        covariances |= {*free[np.triu(free >= 0, 1)].tolist()}
        null = (vectors[:, values < PERFECT] / np.sqrt(diagonal(matrix))[:, None]).T
        for one, other in ((one, other) for place, one in enumerate(null) for other in null[place:]):
            normals.append(np.bincount(free[free >= 0], np.outer(one, other)[free >= 0], len(sizes)))
    if not normals:
        return ()
    across = np.array(normals) * sizes * ~solution.at_floor
    is_held = diagonal(np.linalg.pinv(across, 1e-6) @ across) > 0.999
    return tuple(position for position in sorted(covariances) if is_held[position])


def _without_disturbance(solution: Solution, block: int, factor: int) -> Solution:
    """With a fixed disturbance, it is the paths that run to infinity. So go far along them, and pin the largest."""
    table, parameters, share = solution.table, solution.parameters.copy(), unexplained_shares(solution)[block, factor]
    shrink = np.ones(table.layout.factors)
    shrink[factor] = np.sqrt(_HELD_SHARE / share)
    parameters.disturbance[block] *= outer(shrink)
    x, (mean, cov) = project(table, parameters), solution.covariate_moments
    total = table.expand(x).marginal(mean, cov).disturbance[block]
    sds = np.sqrt(np.concatenate([diagonal(total), [0.0], diagonal(cov[block])]))
    free = table.free.paths[block, factor]
    if not (sizes := abs(table.expand(x).paths[block, factor]) * sds * (free >= 0)).any():
        return solution
    pinned = (*solution.pinned, int(free[sizes.argmax()]))
    found = _restrained(solution, np.maximum(x, solution.floor), solution.barrier, pinned)
    if not (found.llf > solution.llf - 1e-4 or (share < VANISHED and found.converged)):
        return solution
    return replace(solution, pinned=pinned, **vars(found))
