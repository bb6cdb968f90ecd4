"""A cell for each person: the component of a moderated block, and the chain rule back to the block's cells."""

from __future__ import annotations

from typing import cast

import numpy as np

from contirt.arrays import Array
from contirt.likelihood.batch import Batch, design_of
from contirt.likelihood.component import Component, Sums, working_form
from contirt.likelihood.gradient import ExpectedSums
from contirt.likelihood.own_grid import OwnGrid
from contirt.likelihood.scores import Selection
from contirt.model.links import Links, links_of, moderated
from contirt.model.parameters import Layout, Parameters


def bound(parameters: Parameters, batch: Batch, *, flat_prior: bool = False) -> tuple[Component, Batch]:
    """One block's component for a batch, and the batch in the form that goes with it."""
    if batch.moderators is None:
        return Component(parameters, flat_prior=flat_prior), batch
    return PersonalComponent(parameters, batch.moderators, flat_prior=flat_prior), batch.personal


class PersonalComponent(Component):
    """Its items' arrays are those of an `OwnGrid`, and the others have a leading axis of persons.

    `block` has trends, or else is already each person's, which serves for anything but derivatives.
    """

    def __init__(self, block: Parameters, moderators: Array, *, flat_prior: bool = False) -> None:
        own = moderated(block, moderators)
        super().__init__(own, flat_prior=flat_prior)
        self.block, self.design, size = block, design_of(moderators), block.layout.unmoderated.size
        self.cells, self.origin = own.cells.T[:size], block.cells[..., :size, None]

    @staticmethod
    def _by_item(parameters: Parameters) -> Array:
        return parameters.by_item.transpose(1, 2, 0).reshape(parameters.by_item.shape[1], -1)

    def per_person(self, values: Array, batch: Batch) -> Array:
        return np.moveaxis(values, 0, -1)[..., cast(OwnGrid, batch.grid).columns]

    def moments(self, batch: Batch, t: Array, cov: Array, weights: Array) -> tuple[Array, Array]:
        products, spread = t[:, None] * t, cast(OwnGrid, batch.grid).among_covered
        products[: self.factors, : self.factors] += cov
        return spread(weights).T[..., None], spread(products * weights).transpose(2, 0, 1)

    def blank(self, count: int) -> Sums:
        cells = np.zeros((count, self.layout.size, self.design.shape[1]))
        by_item = cells[:, : self.layout.slices["extras"].stop].reshape(count, len(self.by_item), -1)
        views = Parameters(self.layout, cells.mT)
        return Sums(cells, by_item, views.paths, views.disturbance)

    def of_persons(self, sums: Sums) -> Array:
        """(sums, cells, persons): by each person's own cells."""
        cells = sums.cells.take(working_form(self.given)[1], 1) if self.given.correlated else sums.cells
        return cells[:, : len(self.cells)]

    def by_cell(self, sums: Sums) -> Array:
        links, own = links_of(self.block.layout), self.of_persons(sums)
        parts = np.empty((len(own), len(self.design), len(self.cells)))
        parts[0] = self.design @ links.pulled(own[0], self.cells).T
        parts[0, 0] = links.pushed(parts[0, 0, :, None], self.origin)[:, 0]
        if len(own) > 1:
            parts[1] = self.design**2 @ (own[1] * links.rises(self.cells) ** 2).T
            parts[1, 0] /= links.rises(self.origin)[:, 0] ** 2
        return np.hstack([parts.reshape(len(own), -1), np.zeros((len(own), self.block.layout.class_terms))])


class TrendSelection(Selection):
    """Cells and their trends. Derivatives are first taken by the persons' `own` cells, and then by linked values."""

    def __init__(self, layout: Layout, chosen: Array, acts: Array) -> None:
        plain, links = layout.unmoderated, links_of(layout)
        wanted = chosen[: layout.slices["logits"].start].reshape(-1, plain.size)
        needed = wanted.max(0)
        for cells in (links.variances, links.covariances):  # a covariance moves with its variances
            needed[cells] |= acts[cells]
        super().__init__(plain, needed)
        self.own, self.links = self.cells, Links(plain, self.cells)
        self.latent_links = Links(plain, self.own[self.item_count :])
        # Rows on the linked scale: every own cell at the origin, and then the chosen trends.
        term, self.row_cell = np.nonzero(np.vstack([np.full(len(self.own), True), wanted[1:, self.own]]))
        self.row_of = np.full((len(wanted), len(self.own) + 1), -1)
        self.row_of[term, self.row_cell] = np.arange(len(term))
        self.row_term, self.kept = term, np.flatnonzero(wanted[term, self.own[self.row_cell]])
        self.cells = (term * plain.size + self.own[self.row_cell])[self.kept]
        self.count = len(self.cells)

    def _by_block_cells(self, rows: Array, component: PersonalComponent) -> Array:
        """From derivatives by the rows on the linked scale, which it overwrites."""
        rows[: len(self.own)] = self.links.pushed(rows[: len(self.own)], component.origin[self.own])
        return rows[self.kept]

    def chained(self, scores: Array, component: Component, batch: Batch) -> Array:
        assert isinstance(component, PersonalComponent) and batch.moderators is not None
        linked = self.links.pulled(scores, component.cells[self.own][:, cast(OwnGrid, batch.grid).columns])
        rows = linked[self.row_cell]
        rows[len(self.own) :] *= batch.moderators[self.row_term[len(self.own) :] - 1]
        return self._by_block_cells(rows, component)

    def add_known(self, result: Array, of_items: Array, of_latent: Array, sums: ExpectedSums) -> None:
        component = cast(PersonalComponent, sums.component)
        cells, design, latent = component.cells[self.own], component.design, slice(self.item_count, None)
        gradient = component.of_persons(sums.by_working_cell())[0, self.own]
        linked = np.zeros((len(self.row_cell) + 1,) * 2)

        def add(first: Array, second: Array, values: Array, design: Array) -> None:
            """(pairs, persons) values for these pairs of own cells."""
            products = (design[:, None] * design).reshape(-1, design.shape[1]) @ values.T
            linked[self.row_of[:, None, first], self.row_of[:, second]] += products.reshape(*[len(design)] * 2, -1)

        first, second = np.broadcast_arrays(self.by_item[:, None], self.by_item[None, :])
        both, rises = (first >= 0) & (second >= 0), self.links.rises(cells)
        first, second = first[both], second[both]
        add(first, second, of_items.reshape(*both.shape, -1)[both] * rises[first] * rises[second], design)
        left, right = np.indices((len(self.own) - self.item_count,) * 2).reshape(2, -1) + self.item_count
        half = self.latent_links.pulled(of_latent.transpose(1, 2, 0), cells[latent])
        add(left, right, self.latent_links.pulled(half.swapaxes(0, 1), cells[latent]).reshape(len(left), -1), design)
        # The links bend, on the way from the block's cells to their linked values and from those to a person's.
        origin, at_origin = component.origin[self.own], np.eye(len(design), 1)
        total = self.links.pushed(self.links.pulled(gradient, cells).sum(1, keepdims=True), origin)
        variances = self.links.variances[self.links.variances < self.item_count]
        for weights, at, where in ((-gradient, cells, design), (total, origin, at_origin)):
            add(variances, variances, weights[variances] * at[variances], where)
            add(left, right, self.latent_links.bends(weights[latent], at[latent]).reshape(len(left), -1), where)
        result += self._by_block_cells(self._by_block_cells(linked[:-1, :-1], component).T, component)
