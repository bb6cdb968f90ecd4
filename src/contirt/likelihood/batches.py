"""Responses cut into the batches that the likelihood sums over, and reduced where sufficient statistics allow."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from contirt.arrays import Array, spans
from contirt.data.grid import DenseGrid, Grid
from contirt.data.responses import Responses, Result
from contirt.families import Family, family_of
from contirt.likelihood.batch import (
    Batch,
    batch_from_products,
    cross_products,
    design_of,
    make_batch,
    same_totals,
    stacked,
)
from contirt.model.cells import CellMap

_DENSE_VALUES = 2**17  # per batch, so that its arrays stay in cache
_SPARSE_VALUES = 2**22  # larger, since each batch also pays for a whole information matrix
_INTEGRATED_PERSONS = 4096
_WORTH_A_BATCH = 300  # persons


@dataclass(frozen=True)
class Reduction:
    """What the batches depend on in a model. Models that agree in this can share them."""

    correlated: tuple[int, ...] = ()
    by_products: bool = True  # whether complete normal responses enter only through their cross-products
    by_totals: bool = False  # whether persons with the same items and total have one posterior
    by_patterns: bool = False  # whether persons with the same responses are to be integrated as one

    @classmethod
    def of(cls, cells: CellMap, family: Family, is_costly: bool) -> Reduction:
        """All that this model allows. Patterns are sought only among binary items, and if integration `is_costly`."""
        layout = cells.layout
        equal_slopes = (
            family.sums_suffice
            and layout.factors
            and (cells.free.loadings < 0).all()
            and np.ptp(cells.values.loadings) == 0
        )
        alone = not layout.class_terms and not layout.moderators and not layout.styled
        is_bare = alone and not layout.covariates
        return cls(
            layout.correlated,
            alone,
            bool(is_bare and equal_slopes),
            is_bare and is_costly and not family.has_variance.any(),
        )


@dataclass(frozen=True, eq=False)
class Batches:
    """One data set, ready for the likelihood."""

    responses: Responses
    reduction: Reduction

    @cached_property
    def centre(self) -> Array:
        """Roughly each item's mean logit. Taking it off keeps sums of squares from cancelling."""
        if self.responses.moments:
            return self.responses.moments.mean
        sample = self.responses.pilot.grid.sample(20_000)
        logits = np.nan_to_num(self.responses.coding.moved_inside(sample))
        return sample.by_item(logits) / np.maximum(sample.item_counts, 1)

    @cached_property
    def reduced(self) -> list[Batch]:
        """The whole likelihood, from as few persons as possible."""
        if moments := self.responses.moments:
            products = np.eye(1 + len(moments.mean))
            products[1:, 1:] = moments.cov
            return [batch_from_products(moments.n * products, self.centre)]
        if not self.responses.is_partitioned:
            return [batch for group in self._groups(self.centre) for batch in group.reduced(self.reduction)]
        assert self.is_at_hand
        if self.reduction.by_totals:
            return self.summed(attrgetter("reduced"))
        products = self.summed(partial(Batches._products, centre=self.centre))
        return [batch_from_products(each, self.centre, group) for group, each in enumerate(products)]

    @property
    def is_at_hand(self) -> bool:
        """Whether `reduced` fits in memory, as it does for partitions only if their persons reduce to a few."""
        responses, reduction = self.responses, self.reduction
        reduces = reduction.by_totals or (reduction.by_products and responses.is_linear)
        return not responses.is_partitioned or (reduces and responses.is_complete)

    def summed(self, function: Callable[[Batches], Result]) -> Result:
        """As `Responses.summed`."""
        if not self.responses.is_partitioned:
            return function(self)
        reduction = self.reduction
        return self.responses.summed(lambda part: function(Batches(part, reduction)))

    def _products(self, centre: Array) -> Array:
        size = 1 + len(self.responses.persons.covariates) + len(centre)
        products = np.zeros((len(self.responses.members), size, size))
        for group in self._groups(centre):
            products[group.place] = cross_products(group.of_persons())
        return products

    @cached_property
    def stacked(self) -> list[Batch]:
        """The same, with the groups that are reduced to their moments as one batch."""
        alike = [batch for batch in self.reduced if batch.persons is None and not batch.terms]
        return self.reduced if len(alike) < 2 else [stacked(alike), *(b for b in self.reduced if b not in alike)]

    def of_persons(self) -> Iterator[Batch]:
        """Every person in the likelihood, once."""
        if all(batch.persons is not None for batch in self.reduced):
            yield from self.reduced
        else:
            yield from (batch for group in self._groups(self.centre) for batch in group.of_persons())

    def _groups(self, centre: Array) -> Iterator[_Group]:
        responses = self.responses
        for place, (coding, grid, members) in enumerate(
            zip(responses.codings, responses.group_grids, responses.members, strict=True)
        ):
            positions = np.arange(members.stop) if isinstance(members, slice) else members
            if len(positions):
                yield _Group(responses, centre, place, family_of(coding, self.reduction.correlated), grid, positions)


@dataclass(frozen=True, eq=False)
class _Group:
    responses: Responses
    centre: Array
    place: int
    family: Family
    grid: Grid
    positions: Array

    @cached_property
    def has_terms(self) -> Array:
        """Those with terms get batches of their own, since only they need integration. A few others join them."""
        flags = np.full(self.grid.shape[1], False)
        for chosen, _ in () if self.responses.is_linear else self.family.parts(self.grid)[1]:
            flags |= self.grid.by_person(chosen) > 0
        return flags | (flags.any() and np.count_nonzero(~flags) < _WORTH_A_BATCH)

    def of_persons(self) -> Iterator[Batch]:
        yield from self._batches(self.has_terms, _INTEGRATED_PERSONS)
        yield from self._batches(~self.has_terms)

    def reduced(self, reduction: Reduction) -> Iterator[Batch]:
        if reduction.by_totals:
            yield from self._by_totals()
            return
        if reduction.by_patterns and isinstance(self.grid, DenseGrid):
            yield from self._by_patterns()
            return
        grid, rest = self.grid, ~self.has_terms
        plain = rest if grid.complete else rest & (grid.person_counts == grid.shape[0])
        least = max(grid.shape[0] + len(self.responses.persons.covariates) + 1, 0 if plain.all() else 1000)
        if reduction.by_products and np.count_nonzero(plain) > least:
            yield batch_from_products(cross_products(self._batches(plain)), self.centre, self.place)
            rest = rest & ~plain
        yield from self._batches(self.has_terms, _INTEGRATED_PERSONS)
        yield from self._batches(rest)

    def _batches(self, chosen: Array, most: float = np.inf) -> Iterator[Batch]:
        grid, persons, places = self.grid, self.responses.persons, None if chosen.all() else np.flatnonzero(chosen)
        size = _SPARSE_VALUES / grid.width
        if is_moderated := bool(len(persons.moderators)):  # each person has parameters for every item
            size = min(max(_DENSE_VALUES / grid.shape[0], 256), _INTEGRATED_PERSONS)
        elif isinstance(grid, DenseGrid):
            size = min(max(_DENSE_VALUES / grid.width, 2048), most)
        for span in spans(int(np.count_nonzero(chosen)), size):
            local = span if places is None else places[span]
            members, coded = self.positions[local], grid.take(local)
            if not isinstance(coded, DenseGrid) and (is_moderated or len(coded.values) == np.prod(coded.shape)):
                coded = DenseGrid(coded.table())
            batch = make_batch(coded, self.family, persons.covariates[:, members], self.centre)
            yield replace(
                batch,
                weights=batch.weights if persons.weights is None else persons.weights[members],
                group=self.place,
                persons=members,
                class_design=design_of(persons.class_covariates[:, members]) if len(persons.class_covariates) else None,
                moderators=persons.moderators[:, members] if is_moderated else None,
            )

    def _by_patterns(self) -> Iterator[Batch]:
        _, first, member_of = np.unique(np.nan_to_num(self.grid.values, nan=2), True, True, axis=1)
        totals = np.bincount(member_of, self.responses.persons.row_weights()[self.positions])
        for span in spans(len(first), _INTEGRATED_PERSONS):
            batch = make_batch(self.grid.take(first[span]), self.family, np.empty((0, span.stop - span.start)))
            yield replace(batch, weights=totals[span], group=self.place)

    def _by_totals(self) -> Iterator[Batch]:
        """One person for each set with the same items and total. The others differ by a term linear in intercepts."""
        first, member_of = same_totals(self.grid)
        weights = self.responses.persons.row_weights()[self.positions]
        totals, excess = np.bincount(member_of, weights), weights.copy()
        excess[first] -= totals
        tilt: Array | None = self.grid.matrix(np.nan_to_num(self.grid.values)) @ excess
        for span in spans(len(first), _INTEGRATED_PERSONS):
            batch = make_batch(self.grid.take(first[span]), self.family, np.empty((0, span.stop - span.start)))
            yield replace(batch, weights=totals[span], group=self.place, tilt=tilt)
            tilt = None
