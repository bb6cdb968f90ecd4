"""How many responses are on the bounds, beside how many the model expects there."""

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.responses import Responses
from contirt.inference.solution import Solution
from contirt.scoring.curves import expected_on_bounds
from contirt.scoring.model import ScoringModel

_POINTS = 60


def bound_shares(solution: Solution, model: ScoringModel) -> pd.DataFrame:
    """For each continuous item, the observed and expected shares on its lower and upper bound."""
    responses, coding = solution.responses, model.coding
    totals, observed = responses.summed(_weighted_counts)
    sizes = solution.proportions(within_groups=True)[:, None] * totals[solution.table.group_of]
    expected = np.zeros(observed.shape)
    for block, group in enumerate(solution.table.group_of):
        models = [model.at(each) for each in _typical_moderators(responses.pilot, group)] or [model]
        expected += sizes[block] * np.mean(
            [expected_on_bounds(model.families[block], each.marginal[block]) for each in models], 0
        )
    shares = np.array([observed, expected]) / np.maximum(sizes.sum(0), 1e-300)
    shares = np.where(coding.reverse, shares[:, ::-1], shares)
    columns = ["low_observed", "low_expected", "high_observed", "high_expected"]
    return pd.DataFrame(shares.swapaxes(0, 1).reshape(4, -1).T, coding.index, columns)[
        solution.table.family.has_variance
    ]


def _weighted_counts(responses: Responses) -> tuple[Array, Array]:
    """Of each group's responses to each item, and of all those on its two bounds."""
    weights, totals, observed = responses.persons.row_weights(), [], np.zeros((2, len(responses.coding.items)))
    for own, grid, members in zip(responses.codings, responses.group_grids, responses.members, strict=True):
        each = weights[members]
        totals.append(grid.by_item(~np.isnan(grid.values) * grid.per_person(each)))
        observed += [grid.by_item(side * grid.per_person(each)) for side in own.sides(grid)]
    return np.array(totals), observed


def _typical_moderators(responses: Responses, group: int) -> Array:
    """(points, terms): those of a few persons who stand for equal shares of the group; none without moderators."""
    persons, members = responses.persons, responses.members[group]
    if not len(values := persons.moderators[:, members]):
        return np.empty((0, 0))
    order = np.lexsort(values[np.argsort([-len(np.unique(row)) for row in values])])
    totals = np.cumsum(persons.row_weights()[members][order])
    return values[:, order[np.searchsorted(totals, totals[-1] * (np.arange(_POINTS) + 0.5) / _POINTS)]].T
