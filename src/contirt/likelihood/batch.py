"""A batch of persons, arranged so that the likelihood is a few thin matrix products."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from contirt.arrays import Array, Matrix
from contirt.data.grid import DenseGrid, Grid
from contirt.families import Family
from contirt.families.terms import Terms
from contirt.likelihood.own_grid import OwnGrid


@dataclass(frozen=True, eq=False)
class Batch:
    """Persons of one group, who run along the last axis. Made-up persons may have leading axes too."""

    grid: Grid  # the normal logits less `centre`; zero where there is none
    seen: Array | None  # 1 where there is one, else 0; None if there always is
    centre: Array
    design: Array  # (1 + covariates, persons)
    weights: Array
    terms: tuple[Terms, ...] = ()  # the rest of the responses' probability
    group: int | Array = 0
    persons: Array | None = None  # their positions in the data; None if they only stand in for persons
    class_design: Array | None = None  # (1 + class covariates, persons), if there are any
    tilt: Array | None = None  # the log-likelihood gains this times the intercepts
    moderators: Array | None = None  # (terms, persons), if there are any

    @cached_property
    def personal(self) -> Batch:
        """The same, for parameters that differ from person to person."""
        assert self.moderators is not None
        grid, like = OwnGrid(self.grid.values, self.count, slice(None)), np.empty(0, dtype=int)
        if self.terms:  # persons with the same moderators share their tables of chances
            _, first, member_of = np.unique(self.moderators, True, True, axis=1)
            like = first[member_of]
        return replace(
            self,
            grid=grid,
            seen=np.ones(grid.shape) if self.seen is None else self.seen,
            centre=self.centre.repeat(self.count),
            terms=tuple(replace(terms, grid=grid.own(terms.grid, like)) for terms in self.terms),
        )

    @property
    def item_grid(self) -> Grid:
        """`grid` with the items as they are named, even if each person has parameters of their own for them."""
        return DenseGrid(self.grid.values) if isinstance(self.grid, OwnGrid) else self.grid

    @property
    def count(self) -> int:
        """The number of persons."""
        return self.grid.shape[1]

    @cached_property
    def logits(self) -> Matrix:
        """(items, persons)."""
        return self.grid.matrix(self.grid.values)

    @cached_property
    def squares(self) -> Matrix:
        """(items, persons)."""
        return self.grid.matrix(self.grid.values**2)

    @cached_property
    def mask(self) -> Matrix:
        """(items, persons), ones included when every response is seen."""
        return self.grid.matrix(np.ones(self.grid.values.shape) if self.seen is None else self.seen)

    @cached_property
    def has_logits(self) -> bool:
        """Whether any response may be a normal logit."""
        return not self.terms or self.seen is None or bool(self.seen.any())

    @cached_property
    def places(self) -> list[Array]:
        """For each of `terms`, the positions of its responses among the flattened values of `grid`."""
        return [self.grid.places(terms.grid) for terms in self.terms]

    def spread(self, kind: int, values: Array) -> Array:
        """(..., responses) values of one of `terms`, lined up with the values of `grid`; zero elsewhere."""
        result = np.zeros((*values.shape[:-1], self.grid.values.size))
        result[..., self.places[kind]] = values
        return result.reshape(values.shape[:-1] + self.grid.values.shape)

    def sum_over_items(self, values: Array) -> Array:
        """From (..., terms, items), each person's sum over their items. One column serves all if they are complete."""
        return values.sum(-1, keepdims=True) if self.seen is None else values @ self.mask

    def sum_over_persons(self, values: Array) -> Array:
        """From (..., terms, persons), each item's sum over its persons. One column serves all if they are complete."""
        return values.sum(-1, keepdims=True) if self.seen is None else values @ self.mask.T

    def take(self, persons: Array | slice) -> Batch:
        """These persons, repeats allowed."""
        return Batch(
            self.grid.take(persons),
            None if self.seen is None else self.grid.with_values(self.seen).take(persons).values,
            self.centre,
            self.design[:, persons],
            self.weights[persons],
            tuple(terms.take(persons) for terms in self.terms),
            self.group,
            None if self.persons is None else self.persons[persons],
            None if self.class_design is None else self.class_design[:, persons],
            moderators=None if self.moderators is None else self.moderators[:, persons],
        )

    @cached_property
    def _subsets(self) -> dict[bytes, Batch]:
        return {}

    def with_terms_of(self, items: bytes) -> Batch:
        """With only the terms of the items whose flags these are. It is kept, and so are its tables."""
        if items not in self._subsets:
            chosen = [terms.grid.per_item(np.frombuffer(items, dtype=bool)) for terms in self.terms]
            kept = tuple(terms.pick(own) for terms, own in zip(self.terms, chosen, strict=True) if own.any())
            self._subsets[items] = replace(self, terms=kept)
        return self._subsets[items]

    def parts(self, spans: Sequence[slice]) -> list[Batch]:
        """The same likelihood in several batches."""
        return [replace(self.take(span), tilt=None if span.start else self.tilt) for span in spans]

    def unstacked(self) -> list[Batch]:
        """A batch for each group."""
        if not np.ndim(self.group):
            return [self]
        columns = zip(self.logits, self.design, self.weights, np.ravel(self.group).tolist(), strict=True)
        return [
            Batch(DenseGrid(z), None, self.centre, design, weights, (), group) for z, design, weights, group in columns
        ]


def design_of(covariates: Array) -> Array:
    """(1 + covariates, persons)."""
    return np.vstack([np.ones(covariates.shape[1]), covariates])


def make_batch(coded: Grid, family: Family, covariates: Array, centre: Array | None = None) -> Batch:
    """Sort coded responses into normal logits and other terms, as their family says."""
    coding, design, values = family.coding, design_of(covariates), coded.values
    normal, terms = None, tuple[Terms, ...]()
    if not family.is_normal_inside or (
        values.size and not max(values.max(), -values.min()) < coding.limit.min() - 1e-6  # NaN comes this way too
    ):
        normal, parts = family.parts(coded)
        values, terms = coding.moved_inside(coded), tuple(make(coded.entries(c)) for c, make in parts if c.any())
    if centre is not None:
        values = values - coded.per_item(centre)
    seen: Array | None
    if normal is not None and not normal.all():
        values, seen = np.where(normal, values, 0.0), normal.astype(float)
    else:
        seen = None if isinstance(coded, DenseGrid) else np.ones(len(values))
    centre = np.zeros(coded.shape[0]) if centre is None else centre
    return Batch(coded.with_values(values), seen, centre, design, design[0], terms)


def cross_products(batches: Iterable[Batch]) -> Array:
    """The weighted sums of products of (design, logits) over complete batches."""
    sums: list[Array | float] = [0.0, 0.0, 0.0]
    for batch in batches:
        design, logits = batch.design, batch.logits
        if (batch.weights != 1).any():
            design, logits = design * np.sqrt(batch.weights), logits * np.sqrt(batch.weights)
        sums = [sums[0] + design @ design.T, sums[1] + design @ logits.T, sums[2] + logits @ logits.T]
    return np.vstack([np.hstack(sums[:2]), np.hstack([np.transpose(sums[1]), sums[2]])])


def batch_from_products(products: Array, centre: Array, group: int | Array = 0) -> Batch:
    """A few made-up persons with these (..., variables, variables) cross-products.

    Complete normal data enters the likelihood only through its cross-products, so these give the same likelihood,
    gradient and information at a cost that does not depend on N.
    """
    size, weight = products.shape[-1], products[..., :1, :1] / products.shape[-1]
    try:
        root = np.linalg.cholesky(products / weight)
    except np.linalg.LinAlgError:  # singular, as when a covariate is constant in a group
        values, vectors = np.linalg.eigh(products / weight)
        root = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
    first = size - len(centre)
    logits, design = root[..., first:, :].copy(), root[..., :first, :].copy()
    return Batch(DenseGrid(logits), None, centre, design, np.repeat(weight[..., 0], size, -1), group=group)


def stacked(batches: Sequence[Batch]) -> Batch:
    """Equally long complete batches of different groups as one, along a leading axis."""
    logits, design, weights, group = (
        np.stack([getattr(batch, name) for batch in batches]) for name in ("logits", "design", "weights", "group")
    )
    return replace(batches[0], grid=DenseGrid(logits), design=design, weights=weights, group=group)


def same_totals(coded: Grid) -> tuple[Array, Array]:
    """Sets of persons who took the same binary items and got as many right: one member of each, and everyone's set.

    Under equal slopes the members of a set have one posterior.
    """
    answered = ~np.isnan(coded.values)
    key = coded.by_person(np.where(answered, coded.values, 0.0))
    if not coded.complete:
        marks = np.random.default_rng(0).integers(2**40, size=(2, coded.shape[0])).astype(float)  # sums stay exact
        key = key + marks[0] @ coded.matrix(answered.astype(float)) + 1j * (marks[1] @ coded.matrix(answered * 1.0))
    _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
    return first, inverse
