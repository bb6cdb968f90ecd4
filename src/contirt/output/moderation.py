"""The table of `moderation()`."""

from __future__ import annotations

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.errors import ModelError
from contirt.inference.quantities import Quantities
from contirt.inference.trends import listed_trends, trend_values
from contirt.model.blocks import under_blocks
from contirt.model.parameters import Parameters


def moderation_table(quantities: Quantities) -> pd.DataFrame:
    """On the scale of `item_params()`."""
    solution, table = quantities.solution, quantities.solution.table
    if not table.layout.moderators:
        raise ModelError("moderation() gives slopes along moderators, and this fit has none. Fit it with moderators=.")
    trends, moderators = listed_trends(table), solution.responses.persons.roles.moderators

    def values(parameters: Parameters, moments: tuple[Array, Array] | None = None) -> Array:
        return trend_values(trends, moderators, solution.reported(parameters, moments))

    jacobian = table.jacobian(values, solution.x)
    est, se = quantities.estimates(values, jacobian)
    z = est / np.where(se > 0, se, np.nan)
    owners = pd.Index([each.owner for each in trends], name="variable", tupleize_cols=False, dtype=object)
    parameters, terms = [each.parameter for each in trends], [table.variables.moderators[each.term] for each in trends]
    inner = pd.MultiIndex.from_arrays([owners, parameters, terms], names=["variable", "parameter", "term"])
    return pd.DataFrame(
        {"est": est, "se": se, "z": z, "pvalue": solution.reference(jacobian).pvalue(z)},
        under_blocks(table.blocks, [each.block for each in trends], inner),
    )
