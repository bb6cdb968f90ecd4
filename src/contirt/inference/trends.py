"""The slopes of parameters along moderators, by name."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from contirt.arrays import Array
from contirt.data.predictors import Moderators
from contirt.model.listing import Row, block_rows
from contirt.model.parameters import Parameters
from contirt.model.table import ParameterTable


class Trend(NamedTuple):
    """One slope: of a factor's or item's `parameter` along the moderators' `term`-th term."""

    block: int
    owner: Hashable
    parameter: str
    term: int
    cell: int

    @property
    def label(self) -> str:
        """Of what it is a slope, such as log_psi[q1]."""
        return f"{self.parameter}[{self.owner}]"


def _named(row: Row, table: ParameterTable) -> tuple[Hashable, str]:
    of_item = row.lhs.kind == "item"
    if row.rhs is None:
        return row.lhs.name, "intercept" if of_item else "mean"
    if row.op == "=~":
        return row.rhs.name, "alpha" if len(table.factors) == 1 or _has_one_factor(
            row, table
        ) else f"alpha_{row.lhs.name}"
    if row.lhs == row.rhs:
        return row.lhs.name, "log_psi" if of_item else "log_var"
    return row.lhs.name, {"~~": "z_cor_", "~": "slope_", "|": ""}[row.op] + str(row.rhs.name)


def _has_one_factor(row: Row, table: ParameterTable) -> bool:
    assert row.rhs is not None
    return row.rhs.kind == "item" and table.measures[:, table.items.index(row.rhs.name)].any(0).sum() == 1


def listed_trends(table: ParameterTable) -> list[Trend]:
    """Those that are free or not zero: block by block, the factors' first, and then item by item."""
    found, acts = list[Trend](), table.acts.trends.cells
    ranks = {name: place for place, name in enumerate((*table.factors, *table.items))}
    order = {name: place for place, name in enumerate(("mean", "log_var", "alpha", "intercept", "log_psi"))}
    for block in range(len(table.blocks) if table.layout.moderators else 0):
        own = [
            Trend(block, *_named(row, table), term, row.cell)
            for row in block_rows(table, block)
            if row.cell < acts.shape[-1]
            for term in np.flatnonzero(acts[block, :, row.cell]).tolist()
        ]
        found += sorted(own, key=lambda each: (ranks[each.owner], order.get(each.parameter, len(order))))
    return found


def trend_values(trends: list[Trend], moderators: Moderators, parameters: Parameters) -> Array:
    """(..., trends), per unit of each moderator."""
    block, term, cell = np.array([(each.block, each.term, each.cell) for each in trends], dtype=int).reshape(-1, 3).T
    slopes = parameters.trends
    if extras := parameters.layout.extras:
        slopes = slopes.copy()
        slopes.extras[:] += np.array([[each.on_intercept] for each in extras]) * slopes.intercepts[..., None, :]
    return slopes.cells[..., block, term, cell] / np.array(moderators.units)[term]
