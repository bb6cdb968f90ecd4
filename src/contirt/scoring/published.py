"""A model from a table of item parameters."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from contirt.data.coding import Coding, is_number
from contirt.data.columns import get_column, plain, to_numbers
from contirt.data.roles import Roles
from contirt.data.treatment import declared
from contirt.errors import DataError, shown
from contirt.families import family_of
from contirt.model.parameters import Layout
from contirt.scoring.model import ScoringModel

COLUMNS = ("a", "b", "alpha", "gamma0", "gamma1")


def read_item_table(table: Any, option: str) -> pd.DataFrame:
    """A row per item with every column of `COLUMNS` as numbers, NaN where the table has none."""
    if not isinstance(table, pd.DataFrame) or table.empty or not set(COLUMNS) & set(table.columns):
        raise DataError(f"{option} must be a DataFrame with a row per item and the columns a, b and alpha.")
    for column in table.columns:
        if plain(column) in COLUMNS and plain(column) not in table.columns:
            raise DataError(f"{option} has the column {shown(column)}. Rename it to {plain(column)!r}, or drop it.")
    if "item" in table.columns:
        table = table.set_index(get_column(table, "item", option))
    if table.index.names == ["block", "item"] or table.index.has_duplicates:
        raise DataError(f"{option} has more than one row for an item. Keep one each, as with table.loc[block].")
    columns = {name: to_numbers(get_column(table, name, option)) for name in COLUMNS if name in table.columns}
    numbers = pd.DataFrame(columns, index=table.index).reindex(columns=COLUMNS)
    if (infinite := np.isinf(numbers).any(axis=1)).any():
        raise DataError(f"{option} has an infinite value for item {shown(infinite.idxmax())}. Correct it.")
    return numbers


def published_model(
    table: Any, boundary: str | None, rounding: bool, mean: float, var: float, **options: Any
) -> ScoringModel:
    """One factor in one block. A table with `b` alone and no bounds is a Rasch model."""
    numbers = read_item_table(table, "The calibration's table")
    if "factor" in table.columns and table["factor"].nunique() > 1:
        raise DataError("The table has several factors. Give one factor's rows, or use fit.calibration.")
    if habits := [name for name in table.columns if str(name).startswith(("heap_", "step_"))]:
        raise DataError(f"The table has {shown(habits[0])}, which only a fit can state. Use fit.calibration.")
    if options["bounds"] is None and options["binary"] is None and numbers["a"].isna().all():
        options["binary"] = True
    coding = Coding.declare(numbers.index.tolist(), **options).settled()
    a, b, alpha, *gamma = numbers.to_numpy().T
    coding = declared(coding, boundary, rounding, ~np.isnan(gamma))
    family = family_of(coding)
    alpha = np.where(family.has_variance | ~np.isnan(alpha), alpha, np.nan_to_num(a, nan=1.0))
    a = np.where(family.has_variance, a, alpha)
    sizes = abs(np.array([a, alpha]))
    usable = (np.sign(a) == np.sign(alpha)) & ((sizes > 1e-9) & (sizes < 1e9)).all(0) & (abs(b) < 1e9)
    if (bad := ~usable | (gamma[0] >= gamma[1])).any():
        row = int(bad.argmax())
        raise DataError(
            f"Item {shown(coding.items[row])} has a={a[row]:g}, b={b[row]:g} and alpha={alpha[row]:g}. Give all three, "
            "with a and alpha of one sign and from 1e-9 to 1e9 in size, and gamma0 below gamma1 if it has both."
        )
    if not (is_number(mean) and is_number(var) and var > 0):
        raise DataError(f"mean={shown(mean)} and var={shown(var)} cannot be used. Give finite numbers, var positive.")
    parameters = Layout(len(a), extras=family.extras).defaults(1)
    parameters.coefs[0] = alpha, -alpha * b
    parameters.psi[0] = np.where(family.has_variance, (alpha / a) ** 2, family.fixed_variance)
    for row, extra in zip(parameters.extras[0], family.extras, strict=True):
        values = numbers[extra.name].to_numpy() + extra.on_intercept * alpha * b
        np.copyto(row, values, where=~np.isnan(values) & family.has_variance)
    parameters.means[:], parameters.disturbance[:] = mean, var
    nothing = np.zeros((1, 0)), np.zeros((1, 0, 0))
    available = np.full((1, len(a)), True)
    model = ScoringModel(
        coding, Roles(), (1,), ("theta",), parameters, *nothing, np.ones(1), available, True, available[0]
    )
    if (steep := np.flatnonzero(model.too_steep[0])).size:
        raise DataError(
            f"Item {shown(coding.items[steep[0]])} is too steep, or too far from theta, to be scored. "
            "Check its parameters, mean= and var= for a misplaced decimal mark."
        )
    return model
