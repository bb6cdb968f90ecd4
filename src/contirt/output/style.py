"""The table of `style_params()`."""

from __future__ import annotations

import numpy as np
import pandas as pd

from contirt.errors import ModelError
from contirt.inference.quantities import Quantities
from contirt.model.blocks import under_blocks
from contirt.model.style import NAMES


def style_table(quantities: Quantities) -> pd.DataFrame:
    """Each group's, which its classes share."""
    solution, table = quantities.solution, quantities.solution.table
    if not table.layout.styled:
        raise ModelError("style_params() gives response style, and this fit has none. Fit it with style=True.")
    free = table.free.style[:: table.layout.classes]
    group, kind = np.nonzero(free >= 0)
    positions = free[group, kind]
    errors = quantities.standard_errors(np.eye(table.size)[positions])
    is_held, names = solution.held[positions], pd.Index(np.array(NAMES)[kind], name="parameter")
    return pd.DataFrame(
        {"est": np.where(is_held, 0.0, solution.x[positions]), "se": np.where(is_held, np.nan, errors)},
        under_blocks(solution.responses.persons.roles.groups or table.blocks[:1], group, names),
    )
