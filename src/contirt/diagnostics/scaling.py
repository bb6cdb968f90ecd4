"""How much chance adds to the discrepancy between moments that were estimated from incomplete logits."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array
from contirt.diagnostics.saturated import Saturated
from contirt.inference.solution import Solution
from contirt.model.identification import moment_slopes


def exogenous_items(solution: Solution) -> Array:
    """The positions of the predictors that are modelled. As in lavaan, they covary in the baseline too."""
    names = solution.spec.syntax.exogenous if solution.spec.syntax else ()
    return np.array([place for place, item in enumerate(solution.table.items) if item in names], dtype=int)


def completed_traces(solution: Solution, groups: list[Saturated]) -> tuple[float, float]:
    """The means, under the model and under the baseline, of the χ² that takes the saturated estimates as complete."""
    table, given = solution.table, solution.table.layout.covariates
    sums, whole, baseline = np.zeros((4, table.size, table.size)), 0.0, 0.0
    for block, group in enumerate(groups):
        seen, size = np.append(np.arange(given), given + group.items), len(group.mean)
        positions, slopes = moment_slopes(table, solution.x, block, seen, group.mean[:given], group.cov[:given, :given])
        sums[:, positions[:, None], positions] += _projections(group, slopes)
        (row, column), related = np.tril_indices(size), np.isin(seen - given, exogenous_items(solution))
        free = ((row == column) & (row >= given)) | (related[row] & related[column])
        unrelated = np.eye(size * (size + 3) // 2)[np.append(np.arange(size) >= given, free)]
        ratio, solved = group.sampling[3:]
        trace = float(np.vdot(solved.T, ratio)) - group.covariate_trace
        whole += trace
        baseline += trace - _explained(_projections(group, unrelated))
    kept = np.flatnonzero(~solution.held)
    sums, tangents = sums[:, kept[:, None], kept], solution.tangents
    return whole - _explained(sums if tangents is None else tangents.T @ sums @ tangents), baseline


def _projections(group: Saturated, slopes: Array) -> Array:
    """Four (parameters, parameters) matrices, from the derivatives of the group's moments."""
    information, products, complete, ratio, _ = group.sampling
    with_products = slopes @ products
    return np.array(
        [
            slopes @ information @ slopes.T,
            with_products @ slopes.T,
            slopes @ complete @ slopes.T,
            with_products @ (ratio @ slopes.T),
        ]
    )


def _explained(projections: Array) -> float:
    """The part of the trace that estimating the parameters takes up."""
    products, complete, both = np.linalg.solve(projections[0], projections[1:])
    return float(2 * np.trace(both) - np.vdot(products.T, complete))
