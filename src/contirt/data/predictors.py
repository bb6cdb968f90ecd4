"""Columns that predict something, and their coding as terms of a design."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.columns import get_column, holds_numbers, match_labels, refuse_cell, to_labels, to_numbers
from contirt.errors import DataError, shown

MOST_LEVELS = 100

_MOST_PLAIN_CODES = 20  # more whole numbers than this, held as text, are as likely a measurement such as age


@dataclass(frozen=True)
class Covariates:
    """Columns that predict something, with the levels of those that are dummy-coded against their first."""

    columns: tuple[Hashable, ...] = ()
    levels: tuple[tuple[Hashable, ...] | None, ...] = ()

    option: ClassVar[str] = "covariates="

    @classmethod
    def declare(cls, frame: pd.DataFrame, names: Sequence[Hashable]) -> Covariates:
        """Numeric columns enter as they are, and the rest by their levels."""
        return cls(tuple(names), tuple(_levels(get_column(frame, name, "covariates=")) for name in names))

    @property
    def terms(self) -> list[tuple[Hashable, str]]:
        """The column and the name of each row of the design."""
        return [
            (column, name)
            for column, levels in zip(self.columns, self.levels, strict=True)
            for name in ([str(column)] if levels is None else [f"{column}[{level}]" for level in levels[1:]])
        ]

    def design(self, frame: pd.DataFrame) -> Array:
        """(terms, persons), NaN where a person lacks the covariate."""
        rows = []
        for name, levels in zip(self.columns, self.levels, strict=True):
            column = get_column(frame, name, self.option)
            if levels is None:
                rows.append(to_numbers(column))
                refuse_cell(column, np.isinf(rows[-1]), "Correct it, or set it to NaN to leave the row out.")
            else:
                positions = match_labels(column, levels)
                rows.extend(np.where(positions < 0, np.nan, positions == level) for level in range(1, len(levels)))
        return np.array(rows).reshape(len(rows), len(frame))

    def table(self, design: Array) -> dict[Hashable, Array]:
        """The columns that `design` was made from."""
        columns, first = {}, 0
        for name, levels in zip(self.columns, self.levels, strict=True):
            rows = design[first : (first := first + (1 if levels is None else len(levels) - 1))]
            if levels is None:
                columns[name] = rows[0]
            else:
                positions = np.nan_to_num(np.arange(1, len(levels)) @ rows, nan=-1).astype(int)
                columns[name] = pd.Series([*levels, None], dtype=object).to_numpy()[positions]
        return columns


@dataclass(frozen=True)
class Moderators(Covariates):
    """Columns that parameters depend on. A numeric one enters the design in SDs from its mean."""

    origins: tuple[float, ...] = ()  # of each term; 0 and 1 for a level
    units: tuple[float, ...] = ()

    option: ClassVar[str] = "moderators="

    @classmethod
    def declare(cls, frame: pd.DataFrame, names: Sequence[Hashable], weights: Array | None = None) -> Moderators:
        """True and False are levels here, so that the scale is that of one of them."""
        columns = [get_column(frame, name, cls.option) for name in names]
        levels = tuple(_levels(each.astype("category") if each.dtype.kind == "b" else each) for each in columns)
        raw = Covariates(tuple(names), levels)
        values, is_level = raw.design(frame), np.array([bool(levels[names.index(name)]) for name, _ in raw.terms])
        if not values.size or (weights is not None and not weights.any()):
            return cls(raw.columns, levels, (0.0,) * len(values), (1.0,) * len(values))
        origins = np.average(values, 1, weights)
        units = np.sqrt(np.average((values - origins[:, None]) ** 2, 1, weights))
        units[is_level | (np.ptp(values, 1) == 0)] = 1.0
        return cls(raw.columns, levels, tuple((origins * ~is_level).tolist()), tuple(units.tolist()))

    def restandardised(self, products: Array) -> Moderators:
        """For persons whose 1 and terms, as coded now, have these weighted sums of products."""
        mean, square = products[0, 1:] / products[0, 0], np.diag(products)[1:] / products[0, 0]
        is_numeric = np.array([not self.levels[self.columns.index(name)] for name, _ in self.terms], dtype=bool)
        origins = np.array(self.origins) + mean * is_numeric * self.units
        units = np.array(self.units) * np.sqrt(np.where(is_numeric & (square - mean**2 > 1e-12), square - mean**2, 1.0))
        return replace(self, origins=tuple(origins.tolist()), units=tuple(units.tolist()))

    def design(self, frame: pd.DataFrame) -> Array:
        return (super().design(frame) - np.reshape(self.origins, (-1, 1))) / np.reshape(self.units, (-1, 1))

    def table(self, design: Array) -> dict[Hashable, Array]:
        return super().table(design * np.reshape(self.units, (-1, 1)) + np.reshape(self.origins, (-1, 1)))


def _levels(column: pd.Series) -> tuple[Hashable, ...] | None:
    if holds_numbers(column.dtype):
        return None
    levels = to_labels(column)[1]
    if _is_measurement(column, levels):
        return None
    if not 2 <= len(levels) <= MOST_LEVELS:
        raise DataError(
            f"Predictor {shown(column.name)} has {len(levels)} distinct labels, and 2 to {MOST_LEVELS} can be "
            "dummy-coded. Leave it out, merge its labels or convert it to numbers."
        )
    return levels


def _is_measurement(column: pd.Series, levels: tuple[Hashable, ...]) -> bool:
    """Whether a column of no numeric type holds numbers. Text never does, and is refused if it may be meant to."""
    texts = [level.strip() for level in levels if isinstance(level, str)]
    if isinstance(column.dtype, pd.CategoricalDtype):
        # Numbers beside text are a measurement of which some values have labels, as SPSS files give them.
        numeric = 0 < sum(isinstance(level, Real) for level in levels) < len(levels)
    else:
        spelt = pd.Series(levels, dtype=object).astype(str).str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
        numbers = spelt[pd.to_numeric(spelt.str.rstrip("% "), errors="coerce").notna()].str.strip()
        is_padded = any(re.fullmatch(r"0\d+", text) for text in texts)
        is_few = len(numbers) == len(texts) == len(levels) <= _MOST_PLAIN_CODES
        are_codes = (is_padded or is_few) and numbers.str.fullmatch(r"[-+]?\d+").all()
        numeric = 2 * len(numbers) > len(levels) and not are_codes
    if not numeric:
        return False
    as_levels = "if its values are levels, use column.astype('string').astype('category')."
    to_numbers(column, remedy=f"Correct it or set it to NaN; or, {as_levels}")  # names any slip
    if texts:
        raise DataError(
            f"Predictor {shown(column.name)} holds numbers as text, such as {shown(texts[-1])}, which may be amounts "
            f"or codes. If they are amounts, use pd.to_numeric(column); {as_levels}"
        )
    return True
