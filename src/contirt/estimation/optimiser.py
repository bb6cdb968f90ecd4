"""The native engine: quasi-Newton steps on an EM footing, finished by Newton steps on the observed information."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from contirt.arrays import Array, Matrix, diagonal
from contirt.inference.factorisation import Factorisation
from contirt.likelihood.objective import Evaluation, Objective
from contirt.likelihood.partitioned import PartitionedObjective
from contirt.likelihood.passes import Starts
from contirt.likelihood.problem import Problem
from contirt.likelihood.restraint import Restrained
from contirt.model.spec import TOLERANCE

_MEMORY = 12
_SHORTEST = 1e-4  # of a step, after which its direction is given up
_NEWTON_STEPS = 150
_MOST_FOR_METRIC = 600  # free parameters; a third of it where an evaluation does not depend on N
_STALLED_STEPS = 12


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where the search ended."""

    x: Array
    llf: float
    converged: bool
    information: Array
    sites: Starts
    normals: Array | None = None  # the gradients of the constraints that bind


class Climb(NamedTuple):
    """Where quasi-Newton steps ended, in each problem."""

    x: Array
    llf: Array
    left: Array  # about twice what is still to gain, per person
    sites: Starts


def _is_better(here: Evaluation, there: Evaluation, step: Array) -> Array:
    """Near the top, rounding and the error of integration hide any gain, so there the slopes at both ends judge."""
    gain, promised = there.llf - here.llf, np.vecdot(here.gradient, step)
    is_small = np.maximum(abs(promised), abs(gain)) < 0.01
    return np.where(is_small, promised + np.vecdot(there.gradient, step), gain) > 0


def climb(
    objective: Objective,
    x: Array,
    floor: Array,
    *,
    steps: int,
    tolerance: float,
    metric: Matrix | None = None,
    starts: Starts | None = None,
) -> Climb:
    """`ascend`, for callers that need no gradient."""
    x, here, left = ascend(objective, x, floor, steps=steps, tolerance=tolerance, metric=metric, starts=starts)
    return Climb(x, here.llf, left, here.sites)


def ascend(
    objective: Objective,
    x: Array,
    floor: Array,
    *,
    steps: int,
    tolerance: float,
    metric: Matrix | None = None,
    footing: Array | None = None,
    starts: Starts | None = None,
) -> tuple[Array, Evaluation, Array]:
    """Limited-memory BFGS, until less than `tolerance` per person is left to gain, in every problem at once.

    Its first guess at the inverse Hessian is `metric`, or else that of an EM step. EM is slow in only a few directions,
    chiefly θ's origin and unit, and those are soon learned. Variances move on the log scale. Given the `footing`, an
    evaluation's curvature where `metric` was taken, the metric follows each parameter's own scale as that changes.
    It returns the end point, the evaluation there, and `Climb.left`.
    """
    logged = objective.cells.is_variance
    evaluate = partial(objective.evaluate, curvature=metric is None or footing is not None, rough=True)
    history: deque[tuple[Array, Array, Array]] = deque(maxlen=_MEMORY)
    x = np.maximum(x, floor)
    here = evaluate(x, starts=starts)
    length, left, taken = np.where(np.isfinite(here.llf), 1.0, 0.0), np.full(x.shape[:-1], np.inf), 0
    while taken < steps:
        stretch, movable = np.where(logged, x, 1.0), (x > floor) | (here.gradient > 0)
        gradient = here.gradient * stretch * movable
        direction = _bfgs_direction(gradient, partial(_first_guess, here, stretch, metric, footing), history) * movable
        left = np.vecdot(direction, gradient) / objective.total_weight
        if not (active := (left >= tolerance) & (length > _SHORTEST)).any():
            if (left < tolerance).all() or not history:
                break
            history.clear()
            length = np.where(np.isfinite(here.llf), 1.0, 0.0)
            continue
        size = active * length * np.minimum(1.0, 2 / abs(direction * logged).max(-1, initial=1e-9))
        step = size[..., None] * direction
        moved = np.maximum(np.where(logged, x * np.exp(step * logged), x + step), floor)
        there = evaluate(moved, starts=here.sites)
        better = active & _is_better(here, there, moved - x)
        length = np.where(better, 1.0, length / 3)
        if not better.all():
            if not better.any():
                continue
            moved, there = np.where(better[..., None], moved, x), _either(better, there, here)
        stretched = np.where(logged, moved, 1.0)
        change = np.where(logged, np.log(stretched / stretch), moved - x)
        turn = gradient - there.gradient * stretched * movable
        if ((bend := np.vecdot(change, turn)) > 0).any():
            history.append((change, turn, (bend > 0) / np.maximum(bend, 1e-300)))
        x, here, taken = moved, there, taken + 1
    return x, here, left


def _either(chosen: Array, one: Evaluation, other: Evaluation) -> Evaluation:
    """`one` in the `chosen` problems, and `other` in the rest."""
    gradient = np.where(chosen[:, None], one.gradient, other.gradient)
    curvature = np.where(chosen[:, None], one.curvature, other.curvature) if one.curvature.size else one.curvature
    return Evaluation(np.where(chosen, one.llf, other.llf), gradient, curvature, one.sites)


def _first_guess(
    here: Evaluation, stretch: Array, metric: Matrix | None, footing: Array | None, vector: Array
) -> Array:
    if metric is None:
        return vector / (here.curvature * stretch**2 + 1e-8)
    if footing is not None:
        stretch = stretch * np.sqrt((here.curvature + 1e-8) / (footing + 1e-8))
    return (vector / stretch) @ metric / stretch


def _bfgs_direction(
    gradient: Array, guess: Callable[[Array], Array], history: deque[tuple[Array, Array, Array]]
) -> Array:
    # Transposed, a number for each problem multiplies its vector.
    direction, shares = gradient, []
    for change, turn, inverse in reversed(history):
        shares.append(inverse * np.vecdot(change, direction))
        direction = direction - (shares[-1] * turn.T).T
    direction = guess(direction)
    for (change, turn, inverse), share in zip(history, reversed(shares), strict=True):
        direction += ((share - inverse * np.vecdot(turn, direction)) * change.T).T
    return direction


def newton(
    objective: Objective | Restrained,
    x: Array,
    floor: Array,
    tolerance: float = TOLERANCE,
    starts: Starts | None = None,
) -> Optimum:
    """Damped Newton steps that keep variances above their floor."""
    tolerance *= float(objective.total_weight)
    here = objective.evaluate(x, starts=starts)
    stalled = 0
    for _ in range(_NEWTON_STEPS):
        information, llf = objective.information(x, here.sites), float(here.llf)
        if not np.isfinite(information).all():
            break
        step = _bounded_step(information, here.gradient, np.maximum(floor - x, np.where(floor > 0, -0.95 * x, -np.inf)))
        ascent = float(step @ here.gradient)
        if abs(ascent) < tolerance:
            return Optimum(np.maximum(x + step, floor), llf + ascent / 2, True, information, here.sites)
        if stalled > _STALLED_STEPS:  # on a ridge, or on the way to infinity
            return Optimum(x, llf, abs(ascent) < 1e-6 + objective.graininess, information, here.sites)
        for length in 0.4 ** np.arange(16):
            moved = np.maximum(x + length * step, floor)
            moved[moved < floor * (1 + 1e-9)] = floor[moved < floor * (1 + 1e-9)]
            there = objective.evaluate(moved, starts=here.sites)
            if _is_better(here, there, moved - x):
                break
            if abs(ascent) < objective.graininess:
                return Optimum(x, llf, True, information, here.sites)
        else:
            return Optimum(x, llf, abs(ascent) < 1e-6, information, here.sites)
        stalled += bool(there.llf - llf < 1e-5)
        x, here = moved, there
        del information  # the next one may be too large to be made beside it
    return Optimum(x, float(here.llf), False, objective.information(x, here.sites), here.sites)


def _bounded_step(information: Array, gradient: Array, least: Array) -> Array:
    """The Newton step, with each parameter that would fall below `least` held there and the rest solved again."""
    held = (least > -1e-300) & (gradient <= 0)
    for _ in range(6):
        step, rest = np.where(held, least, 0.0), ~held
        if held.any():
            step[rest] = Factorisation.damped(information[np.ix_(rest, rest)]).solve(
                (gradient - information @ step)[rest]
            )
        else:
            step = Factorisation.damped(information).solve(gradient)
        crossing = (step < least) & ((gradient <= 0) | (least > -1e-300))
        if not crossing.any():
            break
        held |= crossing
    step = np.maximum(step, least)
    if step @ gradient < 0:  # holding some has turned the step downhill
        step = np.maximum(gradient / (abs(diagonal(information)) + 1e-30), least)
    return step


def _rough_information(objective: Objective, x: Array, sites: Starts) -> Array:
    """From only some of the persons, if they are many."""
    stride = int(sum(batch.count for batch in objective.batches if batch.persons is not None) / max(20 * len(x), 1000))
    if stride < 2:
        return objective.information(x, sites)
    fewer = [
        batch
        if batch.persons is None
        else replace(part := batch.take(slice(None, None, stride)), weights=part.weights * stride)
        for batch in objective.batches
    ]
    return replace(objective, batches=fewer).information(x)


def head_start(objective: Objective, x: Array, floor: Array) -> tuple[Array, Array | None]:
    """A start and a metric from the objective's pilot, if it has one, so that few steps need everyone."""
    if not isinstance(objective, PartitionedObjective):
        return x, None
    pilot, persons = objective.pilot, objective.source.responses.pilot.nobs
    end = climb(pilot, x, floor, steps=300, tolerance=1e-8)
    # Its own maximum is the better start only if it beats `x` by more than a sample's would by chance.
    if (end.llf - pilot.evaluate(x, starts=end.sites).llf) / pilot.total_weight > len(x) / persons:
        x = end.x
    information = pilot.information(x, end.sites)
    return x, Factorisation.damped(information).inverse() if np.isfinite(information).all() else None


def approach(problem: Problem, x: Array, floor: Array, metric: Array | None, tolerance: float) -> Climb:
    """Near the maximum, but for any constraints. `metric` is that of `climb`."""
    table, objective = problem.table, problem.objective
    if metric is None:
        x, metric = head_start(objective, x, floor)
    metric = objective.metric(x) if metric is None else metric
    run = partial(climb, objective, floor=floor, tolerance=tolerance / 30)
    most = _MOST_FOR_METRIC / (1 if any(batch.persons is not None for batch in objective.batches) else 3)
    if (
        metric is not None
        or table.size > most
        or (objective.has_terms and problem.integration.is_coarse(objective.factors))
    ):
        end = run(x, steps=300, metric=metric)
    else:
        # The information costs a few gradients, and near the top it saves dozens.
        end = run(x, steps=50, tolerance=1e-3)
        if end.left > 1e4 * tolerance:
            inverse = Factorisation(_rough_information(objective, end.x, end.sites)).inverse()
            end = run(end.x, steps=15, metric=inverse, starts=end.sites) if np.isfinite(inverse).all() else end
        if end.left > tolerance / 30:
            end = run(end.x, steps=300, starts=end.sites)
    return end
