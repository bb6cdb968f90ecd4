"""The map from free parameters to the cells of every block, and the chain rule back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix, diagonal, spans
from contirt.model.parameters import Layout, Parameters
from contirt.model.rows import Rows, Variables


def cells_of(rows: Rows, variables: Variables, layout: Layout) -> Array:
    """(2, rows): each row's cell in its block, twice, or the two cells of a covariance."""
    items, start = layout.items, {name: span.start for name, span in layout.slices.items()}
    among = np.full(variables.first_extra + len(variables.extras), -1)
    among[list(layout.correlated)] = np.arange(len(layout.correlated))
    one, other = np.array([rows.target, rows.source]), np.array([rows.source, rows.target])
    target, predictor = rows.target, rows.source - items
    covariances = np.where(
        target < items,
        np.where(
            one == other, start["psi"] + one, start["residual"] + among[one] * len(layout.correlated) + among[other]
        ),
        start["disturbance"] + (one - items) * layout.factors + other - items,
    )
    of_items = np.where(
        rows.source >= variables.first_extra,
        start["extras"] + (rows.source - variables.first_extra) * items,
        predictor * items,
    )
    of_others = np.where(
        target == variables.membership,
        start["logits"] + np.maximum(rows.source - variables.membership, 0),
        start["paths"] + (target - items) * layout.shapes["paths"][1] + predictor,
    )
    return np.where(rows.is_covariance, covariances, np.where(target < items, of_items + target, of_others))


@dataclass(frozen=True, eq=False)
class CellMap:
    """All that the likelihood needs of a model."""

    free: Parameters  # (blocks, cells): the position among the free parameters, or FIXED
    values: Parameters  # the values of fixed cells
    least_size: int = field(default=0, kw_only=True)  # the last free parameters may have no cell

    @property
    def layout(self) -> Layout:
        """The shape of a block."""
        return self.free.layout

    @cached_property
    def size(self) -> int:
        """The number of free parameters."""
        return max(int(self.free.cells.max()) + 1, self.least_size)

    @cached_property
    def _free_cells(self) -> tuple[Array, Array]:
        places = np.flatnonzero(self.free.cells >= 0)
        return places, self.free.cells.ravel()[places]

    @cached_property
    def _lookup(self) -> tuple[Array, Array]:
        is_free = self.free.cells >= 0
        return np.maximum(self.free.cells, 0), is_free

    @cached_property
    def collector(self) -> Matrix:
        """(free parameters, cells of all blocks): 1 where one fills the other."""
        places, positions = self._free_cells
        return sparse.csr_array((np.ones(len(places)), (positions, places)), (self.size, self.free.cells.size))

    def expand(self, x: Array) -> Parameters:
        """The cells of every block, (..., blocks, cells), from (..., free parameters)."""
        positions, is_free = self._lookup
        if not self.size:
            return Parameters(self.layout, self.values.cells + np.zeros((*x.shape[:-1], 1, 1), x.dtype))
        return Parameters(self.layout, np.where(is_free, x.take(positions, -1), self.values.cells))

    def collect(self, cells: Array) -> Array:
        """Sum (..., blocks, cells) over the cells of each free parameter, as the chain rule does."""
        if cells.ndim > 2:
            return (self.collector @ cells.reshape(len(cells), -1).T).T
        places, positions = self._free_cells
        return np.bincount(positions, cells.take(places), self.size)

    def average(self, parameters: Parameters) -> Array:
        """The vector whose elements are the means of their cells."""
        return self.collect(parameters.cells) / self.counts

    @cached_property
    def counts(self) -> Array:
        """How many cells each free parameter fills."""
        return self.collect(np.ones(self.free.cells.shape))

    def jacobian(self, function: Callable[[Parameters], Array], x: Array) -> Array:
        """(values, free parameters): exact derivatives of a function of the cells, which takes complex numbers."""
        parts = []
        for span in spans(self.size, 2**20 / self.free.cells.size):
            steps = np.arange(self.size) == np.arange(span.start, span.stop)[:, None]
            parts.append(function(self.expand(x + 1e-30j * steps)).imag.reshape(len(steps), -1) * 1e30)
        return np.vstack(parts).T

    def holds(self, parameters: Parameters) -> bool:
        """Whether `parameters` meets every constraint."""
        return np.allclose(self.expand(self.average(parameters)).cells, parameters.cells, rtol=1e-9, atol=1e-12)

    @cached_property
    def acts(self) -> Parameters:
        """Whether a cell is free or fixed to something other than zero."""
        return Parameters(self.layout, (self.free.cells >= 0) | (self.values.cells != 0))

    @cached_property
    def own(self) -> Parameters:
        """Whether a cell is a free parameter that no other block has."""
        blocks = np.zeros(self.size + 1, dtype=int)
        for row in self.free.cells:
            blocks[row] += 1  # once per block, however often the row repeats it
        return Parameters(self.layout, (self.free.cells >= 0) & (blocks[self.free.cells] == 1))

    @cached_property
    def is_trend(self) -> Array:
        """Which free parameters are slopes along a moderator."""
        return np.isin(np.arange(self.size), self.free.trends.cells)

    @cached_property
    def least(self) -> Array:
        """The floor of each free parameter that is no variance. Odds have one, and the trend of a log variance."""
        floors, trends = np.full(self.size + 1, -np.inf), self.free.trends
        floors[trends.psi] = floors[diagonal(trends.disturbance)] = np.log(1e-4)
        floors[self.free.extras] = np.reshape([extra.least for extra in self.layout.extras], (-1, 1))
        return floors[:-1]

    @cached_property
    def latent_positions(self) -> Array:
        """The free parameters that fill a cell of the paths, a covariance matrix or the class logits."""
        places = self.layout.slices
        free = np.append(self.free.cells[:, places["paths"].start : places["trends"].start], self.free.logits)
        return np.unique(free[free >= 0])

    @cached_property
    def reach(self) -> Array:
        """The size beyond which each free parameter is as good as infinite."""
        sizes = np.full(self.size + 1, np.inf)
        sizes[self.free.extras] = np.reshape([extra.reach for extra in self.layout.extras], (-1, 1))
        return sizes[:-1]

    @cached_property
    def is_variance(self) -> Array:
        """Which free parameters are variances."""
        flags = np.full(self.size + 1, False)
        flags[self.free.psi] = flags[diagonal(self.free.disturbance)] = True
        return flags[:-1]
