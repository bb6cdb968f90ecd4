"""Searching for a mixture's highest maximum from many starts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from contirt.arrays import Array, dense, diagonal
from contirt.errors import ModelError
from contirt.estimation.maximum import maximise
from contirt.estimation.optimiser import Optimum, climb, head_start
from contirt.estimation.verdict import DOUBTFUL, least_information
from contirt.inference.solution import Solution, Start
from contirt.likelihood.gaussian import NormalPosterior
from contirt.likelihood.moderated import bound
from contirt.likelihood.objective import Objective
from contirt.likelihood.problem import Problem
from contirt.model.cells import CellMap
from contirt.model.scale import oriented, project
from contirt.model.spec import Spec
from contirt.model.table import ParameterTable
from contirt.parallel import run_tasks

_KINDS = ("difficulty", "precision", "k-means", "level", "random")
_SHORT_STEPS = 10
_SEARCH_PERSONS = 10_000  # the short runs of a larger sample use about this many
_SAME = 0.01  # log-likelihoods this close are one maximum


def search(problem: Problem, spec: Spec, single: Solution, n_jobs: int | None) -> Solution:
    """The best of `spec.starts` starts that split the one-class solution `single`."""
    table, responses = problem.table, problem.responses
    rng = np.random.default_rng(spec.seed)
    floors = table.layout.filled(-np.inf, len(table.blocks))
    shared_cells = slice(table.layout.slices["logits"].start)
    floors.cells[:, shared_cells] = np.append(single.floor, -np.inf)[
        single.table.free.cells[table.group_of, shared_cells]
    ]
    diagonal(floors.disturbance)[:] = 1e-4 * diagonal(single.parameters.disturbance)[table.group_of]
    floors.cells[table.free.cells < 0] = 0.0
    origin, floor = copies(table, single), np.maximum(table.average(floors), table.least)

    scout, scout_single, sample = problem, single.problem, responses.pilot
    if sample.nobs > 2 * _SEARCH_PERSONS and sample.item_counts.min() > sample.nobs / 5:
        sample = sample.take(rng.choice(np.flatnonzero(sample.persons.counted), _SEARCH_PERSONS, replace=False))
    if sample is not responses:
        scout, scout_single = (Problem.of(sample, each, spec.quadrature_points) for each in (table, single.table))
    kinds = list(islice(cycle(_KINDS), spec.starts))
    splits = _splits(scout_single, single.x, kinds, table.layout.classes, rng)
    runs = run_tasks(
        _short_run,
        ((scout.objective, origin, floor, split) for split in splits),
        spec.starts,
        n_jobs=n_jobs,
        label="starts",
    )
    points, llfs = [x for x, _ in runs], np.array([llf for _, llf in runs])
    if scout is not problem:
        llfs = np.array([problem.objective.evaluate(x).llf for x in points])
    template = replace(single, problem=problem, spec=spec, floor=floor, engine="native", pinned=(), barrier=0.0)
    statuses = ["collapsed" if is_collapsed(replace(template, x=x)) else "short" for x in points]

    # Follow up the most promising, and further ones in the place of those that collapse.
    queue = [
        start for start in np.argsort(-np.nan_to_num(llfs, nan=-np.inf), kind="stable") if statuses[start] == "short"
    ]
    while queue and (wanted := max(spec.starts // 4, 3) - statuses.count("local")) > 0:
        chosen, queue = queue[:wanted], queue[wanted:]
        runs = run_tasks(
            _long_run,
            ((problem.objective, points[start], floor) for start in chosen),
            len(chosen),
            n_jobs=n_jobs,
            label="finishing",
        )
        for start, (points[start], llfs[start]) in zip(chosen, runs, strict=True):
            statuses[start] = "collapsed" if is_collapsed(replace(template, x=points[start])) else "local"

    for start in sorted(
        (k for k, status in enumerate(statuses) if status != "collapsed"),
        key=lambda k: (statuses[k] == "short", -llfs[k]),
    ):
        best = _finish(template, points[start])
        if is_collapsed(best):
            statuses[start] = "collapsed"
            continue
        for other in np.flatnonzero(abs(llfs - llfs[start]) < _SAME):
            if statuses[other] != "collapsed":
                statuses[other] = "best"
        points[start], llfs[[status == "best" for status in statuses]] = best.x, best.llf
        shares = [float(replace(template, x=x).class_sizes().min()) for x in points]
        best = replace(best, converged=best.converged and (least_information(best) > DOUBTFUL / 1000))
        return replace(best, starts=tuple(map(Start, kinds, llfs.tolist(), statuses, shares)))
    raise ModelError(
        f"All {spec.starts} starts collapsed onto a few rows or a zero variance, so the data does not support "
        f"{spec.classes} such classes. Use fewer classes, share more with equal=, or try more starts."
    )


def copies(table: ParameterTable, single: Solution) -> Array:
    """The free parameters at which every class is the one of `single`."""
    return table.average(single.parameters[table.group_of].laid_out(table.layout))


def _splits(single: Problem, x: Array, kinds: list[str], count: int, rng: np.random.Generator) -> Iterator[Array]:
    """For each kind of start, everyone's class: persons are sorted by how they pull on the one-class estimates."""
    table, rows = single.table, len(single.responses.persons.used)
    free, pulls = table.free[0], np.zeros((table.size + 1, rows), dtype=np.float32)
    for persons, positions, scores in single.scores(x):
        pulls[positions[:, None], persons] = dense(scores)
    pulls /= np.sqrt((pulls**2).mean(1, keepdims=True)) + 1e-12
    np.clip(pulls, -3, 3, out=pulls)
    level, parameters = np.zeros(rows), table.expand(x)
    for batch in single.batches.of_persons():
        level[batch.persons] = NormalPosterior(*bound(parameters[batch.group], batch)).mean[0]
    residuals, counted = pulls[free.intercepts], single.responses.persons.counted

    for place, kind in enumerate(kinds):
        jitter = min(place // len(_KINDS), 1)  # the first start of each kind is its plainest
        if kind == "k-means":
            features = np.vstack([residuals, level / (level.std() + 1e-12)])
            centres = features[:, rng.choice(np.flatnonzero(counted), count, replace=False)].T
            for _ in range(3):
                split = (centres @ features - (centres**2).sum(1, keepdims=True) / 2).argmax(0)
                members = np.eye(count)[:, split] * counted
                centres = members @ features.T / (members.sum(1, keepdims=True) + 1)
            yield split
            continue
        if kind == "difficulty":  # towards the main axis of the residuals
            key = rng.normal(size=len(residuals)) @ residuals
            for _ in range(2 if jitter else 10):
                key = (residuals @ key / rows) @ residuals
        elif kind == "precision":
            key = (1 + jitter * rng.normal(size=len(residuals))) @ residuals**2
        else:
            key = level if kind == "level" else rng.normal(size=len(pulls)) @ pulls
        cuts = np.cumsum(rng.dirichlet(np.full(count, 3.0)) if jitter else np.full(count, 1 / count))[:-1]
        yield np.searchsorted(np.quantile(key[counted], cuts), key)


def _short_run(objective: Objective, origin: Array, floor: Array, split: Array) -> tuple[Array, float]:
    count = objective.cells.layout.classes
    membership = 0.9 * np.eye(count)[:, split] + 0.1 / count  # softened, so that no class begins empty
    x = climb(replace(objective, membership=membership), origin, floor, steps=2, tolerance=1e-6).x
    end = climb(objective, x, floor, steps=_SHORT_STEPS + 5 * (count - 2), tolerance=1e-7)
    return end.x, float(end.llf)


def _long_run(objective: Objective, x: Array, floor: Array) -> tuple[Array, float]:
    x, metric = head_start(objective, x, floor)
    end = climb(objective, x, floor, steps=300, tolerance=_SAME / 30 / float(objective.total_weight), metric=metric)
    return end.x, float(end.llf)


def is_collapsed(solution: Solution) -> bool:
    """Whether a class has a zero variance of its own, or fewer persons than parameters of its own.

    A variance that all classes share may reach zero: that is a Heywood case, as it would be without classes.
    """
    table = solution.table
    first = slice(table.layout.classes)  # the other groups have the same items
    own = CellMap(table.free[first], table.values[first]).own.cells
    with np.errstate(all="ignore"):
        smallest = solution.class_sizes().min() * solution.responses.nobs
    vanished = (solution.x < 3 * solution.floor)[table.free.cells[first][own]].any()
    vanished |= (
        own[:, table.layout.slices["psi"]] & (solution.lowest_psi < 3 * solution.floor[table.free.psi])[first]
    ).any()
    return bool(vanished or not smallest >= max(own.sum(1).max(), 5))


def by_falling_size(solution: Solution) -> Array:
    """`solution.x` with the classes in order of size, and the first as the reference."""
    return reordered(solution, np.argsort(-solution.class_sizes(), kind="stable"))


def reordered(solution: Solution, order: Array) -> Array:
    """`solution.x` with its classes in this order."""
    table = solution.table
    first = table.group_of * len(order)
    parameters = solution.parameters[first + np.resize(order, len(first))]
    parameters.logits[:] -= parameters.logits[first]
    return oriented(table, project(table, parameters))


def _finish(template: Solution, x: Array) -> Solution:
    solution = replace(template, x=x)
    for _ in range(2):  # the last steps can change the order of two classes of nearly one size
        found: Optimum = maximise(template.problem, by_falling_size(solution), template.floor)
        solution = replace(template, **vars(found))
        if (np.diff(solution.class_sizes()) <= 0).all():
            break
    return solution
