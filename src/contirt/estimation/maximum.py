"""The maximum of a problem. Constraints that are more than ties are met by the method of multipliers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from contirt.arrays import Array, diagonal
from contirt.estimation.optimiser import Optimum, approach, newton
from contirt.likelihood.passes import Starts
from contirt.likelihood.problem import Problem
from contirt.likelihood.restraint import Restrained, Springs
from contirt.model.formulas import Constraints
from contirt.model.parameters import Parameters
from contirt.model.scale import mirrored, oriented
from contirt.model.spec import TOLERANCE
from contirt.model.tokens import refusal

NEAR = 1e-5  # the tolerance of a search that leaves the constraints out
_ROUNDS = 25
_STIFFEST = 1e3  # times the information about a constraint
_MET = 1e-6  # standard errors


def maximise(
    problem: Problem,
    x: Array,
    floor: Array,
    *,
    like: Parameters | None = None,
    metric: Array | None = None,
    tolerance: float = TOLERANCE,
) -> Optimum:
    """The maximum nearest to `x`. Factors point the default way, or that of `like`. `metric` is that of `climb`."""
    table = problem.table
    if table.constraints is None:
        x, _, _, sites = approach(problem, x, floor, metric, tolerance)
    else:
        x, _, _, sites = approach(problem, x, floor, None, NEAR)
        x = mirrored(table, table.average(table.constraints.nearest(table.expand(x))))
    for _ in range(6):
        optimum = restrained_maximum(problem, oriented(table, x, like), floor, sites, tolerance=tolerance)
        if oriented(table, optimum.x, like) is optimum.x:
            break
        x, sites = optimum.x, optimum.sites
    return optimum


def restrained_maximum(
    problem: Problem,
    x: Array,
    floor: Array,
    sites: Starts | None = None,
    *,
    barrier: float = 0.0,
    pinned: tuple[int, ...] = (),
    tolerance: float = TOLERANCE,
) -> Optimum:
    """Newton steps under the model's constraints, if it has any. `barrier` and `pinned` are those of `Restrained`."""
    table, objective = problem.table, Restrained(problem.objective, barrier, pinned)
    if (constraints := table.constraints) is None:
        found = newton(objective, x, floor, tolerance, sites)
        return replace(found, llf=objective.log_likelihood(found.x, found.llf))
    errors = _errors(problem, constraints, x, sites)
    misses = constraints.values(table.expand(x))
    if (undefined := ~np.isfinite(errors + misses)).any():
        line = constraints.lines[undefined.argmax()]
        raise refusal(line, "it has no value near the estimates, as when a root is of a negative number. Rewrite it.")
    # A stiff spring that is far from rest would make a narrow, curved valley of the search.
    stiffness = np.clip(1 / (abs(misses / errors).max() + 1e-9), 1.0, _STIFFEST)
    springs = Springs(constraints, np.zeros(len(errors)), stiffness / errors**2)
    for _ in range(_ROUNDS):
        objective = replace(objective, springs=springs)
        found = newton(objective, x, floor, tolerance, sites)
        x, sites, pulls = found.x, found.sites, springs.pulls(table, found.x)
        misses = abs(pulls - springs.multipliers) / springs.stiffness / errors
        if misses.max() < _MET:
            break
        errors = np.fmin(errors, _errors(problem, constraints, x, sites))  # as a variance falls, so does its error
        springs = Springs(constraints, pulls, np.minimum(10 * springs.stiffness, _STIFFEST / errors**2))
    if not misses.max() < 1e-2:
        line = constraints.lines[np.nan_to_num(misses, nan=np.inf).argmax()]
        raise refusal(line, "no estimates were found that meet it beside the rest of the model. Remove or loosen it.")
    normals = springs.normals(table, x)
    # The constraints' own curvature vanishes where they are true, so like lavaan the errors leave it out.
    information = found.information + springs.bends(table, x, abs(diagonal(found.information)) ** -0.5)
    llf = objective.log_likelihood(x, found.llf)
    return replace(found, llf=llf, information=information, normals=normals[normals.any(1)])


def _errors(problem: Problem, constraints: Constraints, x: Array, sites: Starts | None) -> Array:
    """Roughly the standard error of each constraint's value."""
    curvature = problem.objective.evaluate(x, curvature=True, starts=sites).curvature
    variances = problem.table.jacobian(constraints.values, x) ** 2 @ (1 / np.where(curvature > 0, curvature, np.inf))
    return np.where(variances == 0, 1e-3, np.sqrt(variances))
