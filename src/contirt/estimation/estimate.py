"""From responses and a specification to a solution."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from contirt.arrays import Array
from contirt.data.persons import Persons
from contirt.data.responses import Responses
from contirt.errors import ModelError
from contirt.estimation import multistart, semopy_engine
from contirt.estimation.boundaries import on_boundaries
from contirt.estimation.checks import check_model, check_sizes
from contirt.estimation.exploratory import exploratory
from contirt.estimation.maximum import maximise, restrained_maximum
from contirt.estimation.pooling import settled, with_priors
from contirt.estimation.relations import keyed
from contirt.estimation.rivals import rival_loadings
from contirt.estimation.starts import ItemMoments, item_moments, standard_loadings, start_values, variance_floor
from contirt.estimation.verdict import (
    DOUBTFUL,
    least_information,
    refuse_unidentified,
    refuse_unidentified_syntax,
    steep_items,
)
from contirt.inference.solution import Solution
from contirt.likelihood.integration import Integration
from contirt.likelihood.problem import Problem
from contirt.model.building import build_table
from contirt.model.moderation import nesting_trends
from contirt.model.parameters import Parameters
from contirt.model.scale import project
from contirt.model.spec import TOLERANCE, Spec
from contirt.model.table import ParameterTable

_STEEP = 3.0  # logits per standard deviation of θ


@np.errstate(all="ignore")  # a search tries points that overflow; what it ends on is judged below
def estimate(responses: Responses, spec: Spec, *, near: Solution | None = None, n_jobs: int | None = None) -> Solution:
    """Fit the model by maximum likelihood. It gives no warning: see `verdict.cautions`.

    `near` is a solution with the same blocks and items, to start from and to point the factors the same way as. If
    it is of the same `responses`, they are not read again. With it, a mixture has no other start.
    """
    check_sizes(responses)
    if near is not None and near.table.layout.moderators and spec.equal != near.spec.equal:
        spec = replace(spec, trends=nesting_trends(near.parameters, set(spec.equal) < set(near.spec.equal)))
    table = build_table(responses, spec)
    check_model(responses, spec, table)
    if near is not None and (near.table.layout, near.table.blocks) != (table.layout, table.blocks):
        near = None
    if near is None and (table.covariates or table.class_covariates):
        solution = _via_centred_covariates(responses, spec, table, n_jobs)
    else:
        solution = _solve(responses, spec, table, near, n_jobs)
    if is_too_steep(solution):
        nodes = 21 if table.evaluated.layout.factors == 2 else 2048
        start = solution if solution.converged and not steep_items(solution) else None
        if (
            start or not spec.rotation
        ):  # exploratory slopes that run to infinity only show that there are too many factors
            again = estimate(responses, replace(spec, quadrature_points=nodes), near=start, n_jobs=n_jobs)
            solution = replace(again, spec=spec)
    if not solution.table.is_mixture and least_information(solution) < DOUBTFUL:
        if solution.converged and not (solution.barrier or solution.pinned):
            polished = restrained_maximum(
                solution.problem, solution.x, solution.floor, solution.sites, tolerance=TOLERANCE**2
            )
            solution = replace(solution, x=polished.x, llf=polished.llf, information=polished.information)
        refuse_unidentified(solution)
        solution = replace(solution, converged=solution.converged and least_information(solution) > 0)
    refuse_unidentified_syntax(solution)
    return solution


def is_too_steep(solution: Solution) -> bool:
    """Whether a site for each right/wrong response has inflated slopes that quadrature can get right."""
    problem = solution.problem
    is_propagated = problem.method == Integration(propagates=True).method(1)
    is_propagated &= not problem.table.has_units
    return is_propagated and not problem.table.evaluated.layout.correlated and bool(steep_items(solution, _STEEP))


def _solve(
    responses: Responses, spec: Spec, table: ParameterTable, near: Solution | None, n_jobs: int | None
) -> Solution:
    problem = Problem.of(responses, table, spec.quadrature_points, near.problem if near else None)
    obstacle = semopy_engine.obstacle(responses, table, spec.pool)
    if spec.engine == "semopy" and obstacle:
        raise ModelError(f'semopy cannot fit {obstacle} rightly. Use engine="auto" or "native".')
    if near is not None:
        return _from_solution(problem, spec, near, near.parameters)
    if spec.rotation:
        return on_boundaries(exploratory(problem, spec, spec.rotation))
    if table.is_mixture:
        single = _one_class(responses, spec)
        if spec.pool:
            problem = with_priors(problem, spec, multistart.copies(table, single), single.problem.priors)
        found = multistart.search(problem, spec, single, n_jobs)
        if spec.pool:
            found = replace(_from_solution(problem, spec, found, found.parameters), starts=found.starts)
        return on_boundaries(found)

    moments = item_moments(problem)
    standard = standard_loadings(table, moments)
    first = _from_start(problem, spec, moments, standard, obstacle)
    if spec.pool:
        return first
    others = [_from_start(problem, spec, moments, each, obstacle) for each in rival_loadings(table, moments, standard)]
    best, *lower = sorted([first, *(each for each in others if each.converged)], key=lambda each: -round(each.llf, 2))
    rival = next((each.llf for each in lower if each.converged and each.llf < best.llf - 0.01), None)
    if not np.isnan(table.rows.start[table.rows.free >= 0]).all():
        own = _from_start(problem, spec, moments, standard, obstacle, table.rows.start)
        best = own if own.converged and own.llf > best.llf - 0.01 else best
    return best if rival is None else replace(best, rival=rival)


def _from_start(
    problem: Problem,
    spec: Spec,
    moments: ItemMoments,
    standard: Array,
    obstacle: str | None,
    given: Array | None = None,
) -> Solution:
    """By semopy where it can, and then natively. From `standard` loadings, and any values `given` by row."""
    standard = keyed(problem.responses.pilot, standard) if spec.pool else standard
    table, x = problem.table, start_values(problem, moments, standard)
    floor, engine, like = variance_floor(table, moments, x), "native", None
    if given is not None:
        chosen, moved = ~np.isnan(given) & (table.rows.free >= 0), x.copy()
        moved[table.rows.free[chosen]] = given[chosen]
        if np.isfinite(problem.objective.evaluate(moved).llf):
            x, like = moved, table.expand(moved)
    is_plain = not obstacle and not spec.pool and not spec.preset.is_lavaan and semopy_engine.is_quick(table)
    if spec.engine == "semopy" or (spec.engine == "auto" and is_plain):
        found = semopy_engine.fit_with_semopy(problem, x, floor)
        if found is None and spec.engine == "semopy":
            raise ModelError(
                'The logits have a singular covariance matrix, which semopy cannot fit. Use engine="native".'
            )
        # semopy's own verdict is not to be trusted, so ours decides whether to go on from where it ended.
        if found is not None and problem.objective.evaluate(found).llf >= problem.objective.evaluate(x).llf - 1e-6:
            x = found
        engine = "native" if found is None else "semopy"
    metric = None
    if spec.pool:
        problem, x, metric = settled(with_priors(problem, spec, x), spec, x, floor, like)
        like = table.expand(x)
    optimum = maximise(problem, x, floor, like=like, metric=metric)
    if not np.isfinite(optimum.llf):
        raise ModelError("The fixed values describe no distribution, as when a correlation exceeds 1. Change them.")
    return on_boundaries(Solution(problem, spec, floor=floor, engine=engine, **vars(optimum)))


def _from_solution(problem: Problem, spec: Spec, near: Solution, parameters: Parameters) -> Solution:
    """Climb from `parameters`, with the floors of `near`."""
    table = problem.table
    floor = near.floor_in(table)
    is_alike = near.converged and not near.held.any() and np.array_equal(table.free.cells, near.table.free.cells)
    metric = near.inverse_information if is_alike and parameters is near.parameters else None
    metric = metric if metric is not None and np.isfinite(metric).all() else None
    x = project(table, parameters)
    if spec.pool:
        problem = with_priors(problem, spec, x, near.problem.priors)
        if spec.resample is None:
            problem, x, metric = settled(problem, spec, x, floor, parameters)
    optimum = maximise(problem, x, floor, like=parameters, metric=metric, tolerance=spec.tolerance)
    return on_boundaries(Solution(problem, spec, floor=floor, engine="native", **vars(optimum)))


def _one_class(responses: Responses, spec: Spec) -> Solution:
    plain = responses.with_persons(Persons.without_class_covariates)
    spec = replace(spec, classes=1, engine="native")
    # Not a rival maximum, where the factor may have taken the place of the classes.
    problem = Problem.of(plain, build_table(plain, spec), spec.quadrature_points)
    moments = item_moments(problem)
    solution = _from_start(problem, spec, moments, standard_loadings(problem.table, moments), None)
    if least_information(solution) < DOUBTFUL:
        refuse_unidentified(solution)
    return solution


def _via_centred_covariates(responses: Responses, spec: Spec, table: ParameterTable, n_jobs: int | None) -> Solution:
    """A covariate far from zero, such as a year, ties its slope to every intercept. So search with it centred."""
    persons, factors = responses.pilot.persons, table.layout.factors
    means: list[Array] = [
        values[:, persons.counted].mean(1) for values in (persons.covariates, persons.class_covariates)
    ]
    centred = responses.with_persons(partial(Persons.shifted, covariates=means[0], class_covariates=means[1]))
    near = _solve(centred, spec, table, None, n_jobs)
    parameters = near.parameters.copy()
    parameters.means[:] -= parameters.paths[..., factors + 1 :] @ means[0]
    if table.layout.direct:
        parameters.coefs[:, factors] -= means[0] @ parameters.coefs[:, factors + 1 :]
    if table.layout.class_terms:
        parameters.logits[:, 0] -= parameters.logits[:, 1:] @ means[1]
    solution = _from_solution(Problem.of(responses, table, spec.quadrature_points), spec, near, parameters)
    return replace(solution, engine=near.engine, starts=near.starts, rival=near.rival)
