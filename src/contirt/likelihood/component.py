"""One block's parameters in the form that the likelihood works with: independent residuals."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from contirt.arrays import Array, diagonal, invert, outer
from contirt.families.terms import Terms
from contirt.likelihood.batch import Batch
from contirt.model.parameters import Layout, Parameters

_SINGULAR = 1e7  # a variance over what the other factors leave of it
FLAT = 1e10  # a prior variance this many times larger leaves the likelihood alone


@lru_cache(maxsize=32)
def working_form(layout: Layout) -> tuple[Parameters, Array]:
    """A template in which each correlated residual is a factor, and the place in it of each of `layout`'s cells."""
    factors, among = layout.factors, list(layout.correlated)
    working = replace(layout, factors=factors + len(among), correlated=())
    template, cell, places = working.filled(0.0), working.numbered(), layout.filled(0)
    extra = np.arange(factors, working.factors)
    template.coefs[extra, among] = 1.0
    places.coefs[:], places.psi[:] = np.delete(cell.coefs, extra, 0), cell.psi
    places.paths[:] = np.delete(cell.paths[:factors], extra, 1)
    places.disturbance[:] = cell.disturbance[:factors, :factors]
    places.residual[:] = cell.disturbance[factors:, factors:]
    diagonal(places.residual)[:] = cell.psi[among]  # these cells are unused, so any spare place will do
    places.psi[among] = cell.disturbance[extra, extra]
    places.extras[:], places.logits[:] = cell.extras, cell.logits
    places.style[:] = cell.style
    return template, places.cells


class Sums(NamedTuple):
    """Sums by the cells of the working form, and writable views of them that are shaped as a component's arrays."""

    cells: Array
    by_item: Array
    paths: Array
    disturbance: Array


class Component:
    """What every person of a group or class shares. Leading axes, such as a stack of groups, carry through."""

    def __init__(self, parameters: Parameters, *, flat_prior: bool = False) -> None:
        self.given = parameters.layout
        if parameters.layout.correlated:
            parameters = _with_independent_residuals(parameters)
        self.layout = parameters.layout
        self.by_item, self.factors = self._by_item(parameters), self.layout.factors
        size = self.layout.shapes["coefs"][0]
        self.coefs, self.shape = self.by_item[..., :size, :], self.by_item[..., size:, :]  # ψ, then the extras
        self.loadings, self.psi = self.coefs[..., : self.factors, :], self.shape[..., 0, :]
        disturbance = parameters.disturbance
        if flat_prior:
            disturbance = disturbance.copy()
            disturbance[..., : self.given.factors, : self.given.factors] *= FLAT
        precision, logdet = invert(disturbance[..., None])
        self.precision, self.logdet = precision[..., 0], logdet
        if self.factors > 1:  # this near a singular matrix, rounding could give any likelihood, so it gets none
            self.logdet = (
                logdet
                + np.where(diagonal(self.precision) * diagonal(disturbance) < _SINGULAR, 0, np.nan).sum(-1)[..., None]
            )
        self.to_disturbance = _identity(*self.layout.shapes["paths"]) - parameters.paths  # ζ from t
        self.weighted = self.precision @ self.to_disturbance

    @staticmethod
    def _by_item(parameters: Parameters) -> Array:
        return parameters.by_item

    def per_person(self, values: Array, batch: Batch) -> Array:
        """One of its arrays about the factors, such as `precision`, with a last axis for the batch's persons."""
        return values[..., None]

    def moments(self, batch: Batch, t: Array, cov: Array, weights: Array) -> tuple[Array, Array]:
        """Over the persons who share its parameters: their weight, and the weighted sum of E[tt']."""
        k, total, products = self.factors, weights.sum(-1)[..., None], (t * weights) @ t.mT
        products[..., :k, :k] += cov[..., 0] * total if cov.shape[-1] == 1 else cov @ weights[0]
        return total, products

    def blank(self, count: int) -> Sums:
        """Zeros for so many sums by each cell."""
        sums = self.layout.filled(0.0, count, *self.psi.shape[:-1])
        return Sums(sums.cells, sums.by_item, sums.paths, sums.disturbance)

    def by_cell(self, sums: Sums) -> Array:
        """A gradient and perhaps its curvature, by the cells of the block."""
        return sums.cells.take(working_form(self.given)[1], -1) if self.given.correlated else sums.cells

    def centred(self, centre: Array) -> Array:
        """(..., predictors, items): the items' coefficients for logits that had `centre` taken off."""
        coefs = self.coefs.copy()
        coefs[..., self.factors, :] -= centre
        return coefs

    @property
    def free_predictors(self) -> list[int]:
        """The rows of `coefs` that can hold a parameter. The others are the loadings of residuals."""
        return [*range(self.given.factors), *range(self.factors, len(self.coefs))]

    @property
    def common_loadings(self) -> Array:
        """(factors, items), without the factors that stand for residuals."""
        return self.loadings * (np.arange(self.factors) < self.given.factors)[:, None]

    def loadings_of(self, terms: Terms) -> Array:
        """(factors, items): those of the η that these terms depend on."""
        return self.loadings if terms.has_residual or not self.given.correlated else self.common_loadings

    def offsets(self, terms: Terms, design: Array) -> Array:
        """Each term's η where θ is zero."""
        grid, rest = terms.grid, self.coefs[self.factors :]
        return grid.per_item(rest[0]) if len(rest) == 1 else grid.product(rest, design)

    def line(self, terms: Terms, design: Array) -> tuple[Array, Array]:
        """Each term's η as `slopes · θ + offset`: (factors, responses) and (responses,)."""
        return terms.grid.per_item(self.loadings_of(terms)), self.offsets(terms, design)


@lru_cache(maxsize=32)
def _identity(rows: int, columns: int) -> Array:
    return np.eye(rows, columns)


def _with_independent_residuals(parameters: Parameters) -> Parameters:
    """Split each correlated residual into a factor and an independent part. Any split has the same likelihood."""
    layout = parameters.layout
    template, places = working_form(layout)
    working = Parameters(template.layout, np.tile(template.cells, (*parameters.cells.shape[:-1], 1)))
    working.cells[..., places] = parameters.cells
    among = list(layout.correlated)
    cov = working.disturbance[..., layout.factors :, layout.factors :]
    variances = parameters.psi[..., among]
    least = np.linalg.eigvalsh(np.nan_to_num(cov / outer(np.sqrt(variances))))[..., :1]
    working.psi[..., among] = variances * np.where(least > 1 / _SINGULAR, least, np.nan) / 2
    diagonal(cov)[:] -= working.psi[..., among]
    return working
