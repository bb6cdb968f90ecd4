"""How many responses are on the bounds, beside how many the model expects there."""

import numpy as np
import pandas as pd

from contirt.inference.solution import Solution
from contirt.scoring.curves import expected_on_bounds
from contirt.scoring.model import ScoringModel


def bound_shares(solution: Solution, model: ScoringModel) -> pd.DataFrame:
    """For each continuous item, the observed and expected shares on its lower and upper bound."""
    responses, coding = solution.responses, model.coding
    weights, totals, observed = responses.persons.row_weights(), [], np.zeros((2, len(coding.items)))
    for own, grid, members in zip(responses.codings, responses.group_grids, responses.members, strict=True):
        each = weights[members]
        totals.append(grid.by_item(~np.isnan(grid.values) * grid.per_person(each)))
        observed += [grid.by_item(side * grid.per_person(each)) for side in own.sides(grid)]
    sizes = model.proportions[:, None] * totals[0] if model.is_mixture else np.array(totals)
    expected = sum(
        expected_on_bounds(model.families[block], model.marginal[block]) * size for block, size in enumerate(sizes)
    )
    shares = np.array([observed, expected]) / np.maximum(sizes.sum(0), 1e-300)
    shares = np.where(coding.reverse, shares[:, ::-1], shares)
    columns = ["low_observed", "low_expected", "high_observed", "high_expected"]
    return pd.DataFrame(shares.swapaxes(0, 1).reshape(4, -1).T, coding.index, columns)[
        solution.table.family.has_variance
    ]
