"""A model with its ties cut and further parameters freed, in which to test whether they are needed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix
from contirt.model.building import layout_of
from contirt.model.cells import CellMap, cells_of
from contirt.model.reduced import Reduced, needs_reduction
from contirt.model.rows import FIXED, Rows
from contirt.model.table import ParameterTable

_UNLISTED = "lags", "repeats", "style"


@dataclass(frozen=True, eq=False)
class Widened(CellMap):
    """Each of `rows` is a free parameter of its own: the model's free rows, and then those that were added.

    Those that have no row come last, as they were.
    """

    rows: Rows
    reduced: Reduced | None

    @classmethod
    def of(cls, table: ParameterTable, added: Rows | None = None) -> Widened:
        """`added` may be of any blocks, and must be zero in `table`."""
        rows, named = Rows.joined([table.rows[table.rows.free != FIXED], *([added] if added else [])]), table.variables
        layout = layout_of(Rows.joined([table.rows, *([added] if added else [])]), named, table.family)
        layout = replace(
            layout,
            classes=table.layout.classes,
            occasions=table.layout.occasions,
            upper=table.layout.upper,
            styled=table.layout.styled,
        )
        free, values = layout.filled(FIXED, len(table.blocks)), layout.defaults(len(table.blocks))
        values.cells[table.rows.block, cells_of(table.rows, named, layout)] = table.rows.value
        free.cells[rows.block, cells_of(rows, named, layout)] = np.arange(len(rows))
        if layout.moderators:
            old, new = (
                cells_of(table.rows, named, each)[:, table.cell < table.layout.unmoderated.size]
                for each in (table.layout, layout)
            )
            block = table.rows.block[table.cell < table.layout.unmoderated.size]
            positions = table.free.trends.cells[block, :, old]
            places = len(rows) + np.cumsum(_is_unlisted(table))[positions] - 1
            free.trends.cells[block, :, new] = np.where(positions == FIXED, FIXED, places)
            values.trends.cells[block, :, new] = table.values.trends.cells[block, :, old]
        for own, positions in ((free.view(name), table.free.view(name)) for name in _UNLISTED):
            own[:] = np.where(positions == FIXED, FIXED, len(rows) + np.cumsum(_is_unlisted(table))[positions] - 1)
        cells = CellMap(free, values)
        # The added rows are zero, so they cannot make a factor less determined than it is.
        kept = table.reduced.kept if table.reduced else tuple(range(len(named.factors)))
        reduced = (
            Reduced.of(cells, len(named.factors), table.family.has_variance, kept) if needs_reduction(cells) else None
        )
        return cls(free, values, rows, reduced)

    def with_item_trends(self, seen: Array) -> Widened:
        """With those of the free loadings and intercepts too, where they are `seen` as in `seen_terms`."""
        free = self.free.copy()
        chosen = (free.coefs >= 0)[:, None] & seen[:, :, None] & (free.trends.coefs == FIXED)
        free.trends.coefs[chosen] = self.size + np.arange(chosen.sum())
        return replace(self, free=free)

    def embedding(self, table: ParameterTable) -> Matrix:
        """(its parameters, the table's): 1 where one is the other."""
        own = table.rows.free[table.rows.free != FIXED]
        others = np.flatnonzero(_is_unlisted(table))
        places = np.append(np.arange(len(own)), len(self.rows) + np.arange(len(others)))
        return sparse.csr_array((np.ones(len(places)), (places, np.append(own, others))), (self.size, table.size))


def _is_unlisted(table: ParameterTable) -> Array:
    """Which free parameters have no row."""
    return table.is_trend | np.isin(
        np.arange(table.size), np.concatenate([table.free.view(name).ravel() for name in _UNLISTED])
    )
