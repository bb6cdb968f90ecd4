"""The two models that a model of two levels is compared with: free covariances at both, and unrelated variables."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from contirt.arrays import Array, diagonal, gram, outer
from contirt.diagnostics.saturated import NoSaturatedModel
from contirt.estimation.optimiser import climb
from contirt.inference.factorisation import Factorisation
from contirt.inference.sandwich import unit_scores
from contirt.inference.solution import Solution
from contirt.likelihood.joint.moments import Implied, Moments
from contirt.likelihood.joint.objective import JointObjective
from contirt.model.cells import CellMap
from contirt.model.parameters import Layout, Parameters
from contirt.model.rows import FIXED


class Unstructured(NamedTuple):
    """A model without factors, at its maximum."""

    llf: float
    size: int
    trace: float  # as `Solution.robust_trace`
    moments: Moments


class _Unbounded(CellMap):
    """Only a cluster's whole covariance matrix need be valid. Bounds on its parts would make the test conservative."""

    @cached_property
    def is_variance(self) -> Array:
        return np.full(self.size, False)


def variables_by_level(solution: Solution) -> tuple[Array, Array]:
    """(2, items) and (2, covariates): which are variables of each level."""
    table, terms = solution.table, solution.responses.persons.roles.covariates.terms
    objective = solution.problem.objective
    of_clusters = np.array([name in solution.spec.of_clusters for name, _ in terms], dtype=bool)
    assert isinstance(objective, JointObjective)
    items = np.array([~objective.samples[0].of_clusters, np.isin(np.arange(len(table.items)), table.variables.effects)])
    return items, np.array([~of_clusters, of_clusters])


def reference_model(solution: Solution, *, related: bool) -> Unstructured:
    """The saturated model, or if the variables are not `related`, the baseline."""
    table, (items, covariates), count = solution.table, variables_by_level(solution), len(solution.table.items)
    every, blocks = tuple(range(count)), len(table.blocks)
    layout = Layout(count, count, table.layout.covariates, True, correlated=every, upper=every)
    implied = Implied(solution.parameters).moments
    values = layout.filled(0.0, blocks)
    chosen = layout.filled(False, blocks)
    pairs = [outer(level & table.answered) & (related | np.eye(count, dtype=bool)) for level in items]
    slopes = (covariates.T @ items) & related
    values.loadings[:] = np.eye(count)
    values.psi[:] = diagonal(implied.within)
    values.disturbance[:] = implied.between * pairs[1]
    values.residual[:] = implied.within * pairs[0] * (1 - np.eye(count))
    values.coefs[:, count + 1 :], means = implied.means.mT[:, 1:] * slopes, solution.covariate_moments[0]
    values.intercepts[:] = implied.means[..., 0] + np.vecdot(implied.means[..., 1:] * ~slopes.T, means[:, None])
    chosen.intercepts[:], chosen.coefs[:, count + 1 :] = table.answered, slopes & table.answered[:, None]
    chosen.psi[:] = diagonal(pairs[0]) & table.family.has_variance
    chosen.residual[:] = np.triu(pairs[0], 1)
    chosen.disturbance[:] = np.triu(pairs[1])
    free = Parameters(layout, np.where(chosen.cells, np.cumsum(chosen.cells).reshape(blocks, -1) - 1, FIXED))
    for matrix in (free.residual, free.disturbance):
        matrix[:] = np.maximum(matrix, matrix.mT)
    objective = replace(solution.problem.objective, cells=(cells := _Unbounded(free, values)), is_bounded=False)  # type: ignore[call-arg]
    x, sites, floor = cells.average(values), solution.sites, np.full(cells.size, -np.inf)
    with np.errstate(all="ignore"):
        for _ in range(5):
            try:
                x, _, left, sites = climb(
                    objective, x, floor, steps=40, tolerance=1e-10, metric=objective.metric(x), starts=sites
                )
            except np.linalg.LinAlgError:
                break
            if left < 1e-10:
                found, trace = objective.evaluate(x, starts=sites), float(cells.size)
                if solution.spec.se == "robust":
                    products = gram(unit_scores(objective, solution.problem.batches, x, found.sites).toarray())
                    trace = float(np.vdot(Factorisation(objective.information(x, found.sites)).inverse(), products))
                return Unstructured(float(found.llf), cells.size, trace, Implied(cells.expand(x)).moments)
    raise NoSaturatedModel("the clusters are too few or too small for free covariances at both levels")


def srmr_by_level(solution: Solution, saturated: Moments) -> list[float]:
    """The root mean square residual correlation within clusters, and between them."""
    implied, found = Implied(solution.parameters).moments, []
    for chosen, ours, theirs in zip(variables_by_level(solution)[0], implied[1:], saturated[1:], strict=True):
        with np.errstate(all="ignore"):
            gaps = np.subtract(*(each / outer(np.sqrt(diagonal(each))) for each in (ours, theirs)))
        gaps = gaps[:, chosen][..., chosen]
        found.append(float(np.sqrt(np.mean(gaps[:, *np.tril_indices(chosen.sum())] ** 2, 1)) @ solution.proportions()))
    return found
