"""How cells follow moderators: a coefficient linearly, a variance by its log, and a covariance by Fisher's z.

So whatever their values, variances are positive and correlations lie within ±1. Cells run along the last axis but one.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from contirt.arrays import Array, diagonal
from contirt.model.parameters import Layout, Parameters


class Links:
    """Those of some cells of a layout, among which each covariance has both its variances."""

    def __init__(self, layout: Layout, cells: Array) -> None:
        number, ends = layout.numbered(), np.full((2, layout.size), -1)
        for matrix in number.covariance_matrices():
            ends[0, matrix], ends[1, matrix] = diagonal(matrix)[:, None], diagonal(matrix)
        ends[:, number.psi] = number.psi
        place = np.full(layout.size + 1, -1)
        place[cells] = np.arange(len(cells))
        first, second = place[ends[:, cells]]
        self.variances = np.flatnonzero((first == second) & (first >= 0))
        self.covariances = np.flatnonzero(first != second)
        self.ends = first[self.covariances], second[self.covariances]
        # (cells, covariances): how the log of each covariance moves with those of the variances.
        self.halves = (np.arange(len(cells))[:, None, None] == np.array(self.ends)).mean(1)

    def _scales(self, cells: Array) -> Array:
        return np.sqrt(cells[..., self.ends[0], :] * cells[..., self.ends[1], :])

    def linked(self, cells: Array) -> Array:
        """The cells on the scales on which moderators act."""
        result = cells.copy()
        result[..., self.variances, :] = np.log(cells[..., self.variances, :])
        result[..., self.covariances, :] = np.arctanh(cells[..., self.covariances, :] / self._scales(cells))
        return result

    def unlink(self, values: Array) -> None:
        """The inverse of `linked`, in place."""
        values[..., self.variances, :] = np.exp(values[..., self.variances, :])
        values[..., self.covariances, :] = np.tanh(values[..., self.covariances, :]) * self._scales(values)

    def rises(self, cells: Array) -> Array:
        """The derivative of each cell by its own linked value."""
        result, scales = np.ones(cells.shape), self._scales(cells)
        result[self.variances] = cells[self.variances]
        result[self.covariances] = scales - cells[self.covariances] ** 2 / scales
        return result

    def pulled(self, gradient: Array, cells: Array) -> Array:
        """A gradient by the cells as one by their linked values."""
        result = gradient * self.rises(cells)
        if len(self.covariances):
            result += self.halves @ (gradient[..., self.covariances, :] * cells[self.covariances])
        return result

    def pushed(self, gradient: Array, cells: Array) -> Array:
        """The inverse of `pulled`."""
        result = gradient / (rises := self.rises(cells))
        if len(self.covariances):
            result -= self.halves @ (result[..., self.covariances, :] * cells[self.covariances]) / rises
        return result

    def bends(self, gradient: Array, cells: Array) -> Array:
        """(cells, cells, ...): the cells' second derivatives by the linked values, summed with these weights."""
        own, covariances = np.zeros(cells.shape), cells[self.covariances]
        crossed = (gradient * self.rises(cells))[self.covariances]
        own[self.variances] = gradient[self.variances] * cells[self.variances]
        own[self.covariances] = -2 * crossed * covariances / self._scales(cells)
        result = (self.halves[:, None] * self.halves) @ (gradient[self.covariances] * covariances)
        result[:, self.covariances] += self.halves[..., None] * crossed
        result[self.covariances] += self.halves.T[..., None] * crossed[:, None]
        result[np.diag_indices(len(cells))] += own
        return result


@lru_cache(maxsize=32)
def links_of(layout: Layout) -> Links:
    """Those of every cell that can be moderated."""
    return Links(layout.unmoderated, np.arange(layout.unmoderated.size))


def moderated(parameters: Parameters, moderators: Array) -> Parameters:
    """(persons, ..., cells): the parameters at each column of (terms, persons) `moderators`, if they have any."""
    layout = parameters.layout
    if not layout.moderators:
        return parameters
    links, size = links_of(layout), layout.unmoderated.size
    # Persons stay last in memory, where the likelihood wants them.
    rest = parameters.cells[..., layout.slices["trends"].stop :, None]
    cells = np.empty((*parameters.cells.shape[:-1], size + rest.shape[-2], moderators.shape[1]))
    cells[..., :size, :] = links.linked(parameters.cells[..., :size, None]) + parameters.trends.cells.mT @ moderators
    cells[..., size:, :] = rest
    links.unlink(cells)
    return Parameters(replace(layout, moderators=0), np.moveaxis(cells, -1, 0))
