"""The estimates of a fit's model on much the same data, where no standard errors are needed."""

from __future__ import annotations

import numpy as np

from contirt.data.responses import Responses
from contirt.estimation.boundaries import on_boundaries
from contirt.estimation.checks import check_model, check_sizes
from contirt.estimation.estimate import is_too_steep
from contirt.estimation.optimiser import approach
from contirt.estimation.verdict import steep_items
from contirt.inference.solution import Solution
from contirt.likelihood.problem import Problem
from contirt.model.building import build_table
from contirt.workflows.common import is_interior


@np.errstate(all="ignore")
def climbed(responses: Responses, near: Solution, tolerance: float) -> Solution | None:
    """By one climb that the information of `near` guides. None if anything is irregular, and takes the full engine.

    That information also stands in for the result's own, so nothing checks that these responses identify the model.
    """
    if not is_interior(near) or near.problem.integration.nodes is not None:
        return None
    if not _is_clear_of_zero(near, 4):  # or many climbs would be in vain
        return None
    check_sizes(responses)
    check_model(responses, near.spec, table := build_table(responses, near.spec))
    if table.layout != near.table.layout or not np.array_equal(table.free.cells, near.table.free.cells):
        return None
    problem, floor = Problem.of(responses, table), near.floor
    x, llf, left, sites = approach(problem, near.x, floor, near.inverse_information, tolerance)
    information = near.information * (responses.nobs / near.responses.nobs)
    found = Solution(problem, near.spec, x, floor, float(llf), True, information, sites, "native")
    # On the log scale, a variance on its way to zero seems to settle.
    if not (left < tolerance and (x > 10 * floor).all() and _is_clear_of_zero(found, 2)):
        return None
    is_infinite = found.held.any() or steep_items(found) or is_too_steep(found)
    return None if is_infinite or on_boundaries(found) is not found else found


def _is_clear_of_zero(solution: Solution, errors: float) -> bool:
    """Whether every residual variance is. Scores allow for the error of one that is not, which takes an information."""
    return bool((solution.parameters.psi > errors * solution.variance_errors).all())
