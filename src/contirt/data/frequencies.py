"""A table whose rows each stand for several persons. They are repeated when read, so no fit needs to know."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.columns import get_column, refuse_cell, to_numbers
from contirt.data.grid import Grid
from contirt.data.persons import Persons, with_known_labels
from contirt.data.roles import role_columns
from contirt.errors import DataError, shown

_MOST_PERSONS = 10**7
_MOST_RESPONSES = 2 * 10**8


@dataclass(frozen=True, eq=False)
class Repeats:
    """The rows as they were given, for results by person."""

    grid: Grid
    table: pd.DataFrame  # the columns that describe persons
    rows: Array  # each person's row

    @classmethod
    def read(cls, grid: Grid, table: pd.DataFrame, name: Hashable) -> Repeats:
        """With the counts in column `name`. A row without responses may leave its count blank."""
        column = get_column(table, name, "frequencies=")
        counts = to_numbers(column)
        counts = np.where(np.isnan(counts) & (grid.person_counts == 0), 0, counts)
        remedy = "A frequency must be a whole number, zero or more: correct it, or give sampling weights in weights=."
        refuse_cell(column, ~(np.isfinite(counts) & (counts >= 0) & (counts == counts.round())), remedy)
        most = max(int(min(_MOST_PERSONS, _MOST_RESPONSES / grid.width)), len(counts))
        if counts.sum() > most:
            raise DataError(
                f"The frequencies in column {shown(name)} add up to {counts.sum():,.15g} persons, and at most {most:,} "
                "can be held. If they count the population that a row stands for, give them in weights= instead."
            )
        return cls(grid, table, np.repeat(np.arange(len(counts)), counts.astype(int)))

    def persons(self, repeated: Persons) -> Persons:
        """One for each row, coded as the `repeated` ones are. A label that only rows of count zero have is blank."""
        found = Persons.match(
            with_known_labels(self.table, repeated.roles), self.grid.person_counts > 0, repeated.roles
        )
        used = found.used.copy()
        used[self.rows] = repeated.used
        return replace(found, used=used)


def repeated(grid: Grid, frame: pd.DataFrame, names: Mapping[str, Any]) -> tuple[Grid, pd.DataFrame, Repeats | None]:
    """The responses and the table with a row for each person, if the roles' `names` have frequencies."""
    if "frequencies" not in names:
        return grid, frame, None
    repeats = Repeats.read(grid, frame.loc[:, frame.columns.isin(role_columns(names))], names["frequencies"])
    return grid.take(repeats.rows), repeats.table.iloc[repeats.rows], repeats
