"""Responses that stay in the partitions of a Dask frame.

In memory are their counts, a pilot for start values and checks, and two rows for each cluster. All else is `summed`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from contirt.arrays import Array, Matrix, added
from contirt.data.frames import MOST_GATHERED
from contirt.data.grid import DenseGrid, Grid
from contirt.data.partitioned.part import CHANGED, Reader
from contirt.data.partitioned.tasks import Partitions, Result
from contirt.data.persons import Persons
from contirt.data.responses import LeftOut, Responses
from contirt.errors import DataError, ModelError


class Tally(NamedTuple):
    """Sums over partitions. The first four are by group, in the order in which they were read."""

    sizes: Array
    weights: Array
    item_counts: Array
    bound_counts: Array
    moderators: Array  # their weighted products
    left_out: LeftOut
    lengths: list[Array]  # for each partition that has rows: their number, and that of each group's persons

    @staticmethod
    def of(part: Responses) -> tuple[Any, ...]:
        """The fields for one partition."""
        persons = part.persons
        weights = np.bincount(persons.group_numbers.clip(0), persons.row_weights(), len(part.members))
        return (
            part.group_sizes,
            weights,
            part.item_counts,
            part.bound_counts,
            persons.moderator_products(),
            part.left_out,
            [np.append(part.grid.shape[1], part.group_sizes)],
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Partitioned(Responses):
    """Its `grid` and `persons` have no rows, and only say what there is."""

    partitions: Partitions
    lengths: dict[int, int]
    reader: Reader
    tally: Tally
    sample: Responses  # the pilot as it was read
    clusters: Persons | None = None  # `design`, likewise
    products: Array | None = None  # `Persons.moderator_products`

    is_partitioned: ClassVar[bool] = True

    def summed(self, function: Callable[[Responses], Result], merge: Callable[..., Result] = added) -> Result:
        known = {"clusters": self._cluster_sums, "products": self.products}
        return self.reader.summed(self.partitions, self.lengths, self.coding, function, merge, **known)

    def mapped(self, function: Callable[[Responses], pd.DataFrame]) -> Any:
        reader, coding = self.reader, self.coding
        return self.partitions.mapped(lambda frame, _: function(reader.read(frame, coding).as_given))

    def spaced(self, persons: int) -> list[Grid]:
        reader, coding = self.reader, self.coding
        lengths = np.array(self.tally.lengths)[:, [0, *(1 + place for place in self._order)]]
        strides = np.maximum(lengths.sum(0) // persons, 1)
        before = dict(zip(self.lengths, lengths.cumsum(0) - lengths, strict=True))

        def tables(frame: pd.DataFrame, number: int) -> list[list[Array]]:
            part = reader.read(frame, coding)
            each = zip((part.grid, *part.group_grids), strides, before[number], strict=True)
            return [
                [grid.take(np.arange(-first % stride, grid.shape[1], stride)).table() for grid, stride, first in each]
            ]

        found = self.partitions.merged(tables, list.__add__) or []
        return [DenseGrid(np.hstack(parts)) for parts in zip(*found, strict=True)]

    def with_persons(self, change: Callable[[Persons], Persons]) -> Responses:
        reader = replace(self.reader, changes=(*self.reader.changes, change))
        return replace(self, persons=change(self.persons), reader=reader)

    @cached_property
    def pilot(self) -> Responses:
        return Responses(self.coding, self.sample.grid, self.reader.changed(self.sample.persons))

    @cached_property
    def design(self) -> Persons:
        return self.persons if self.clusters is None else self.reader.changed(self.clusters)

    @cached_property
    def _cluster_sums(self) -> tuple[pd.Index, Matrix] | None:
        if self.clusters is None or (labels := self.clusters.cluster_labels) is None:
            return None
        count = len(labels) // 2
        return labels[:count], self.design.cluster_sums()[:count]

    @property
    def fits_in_memory(self) -> bool:
        return sum(self.lengths.values()) * len(self.partitions.frame.columns) <= MOST_GATHERED

    @cached_property
    def in_memory(self) -> Responses:
        if not self.fits_in_memory:
            raise ModelError(
                f"This needs every person in memory, and the Dask frame has {sum(self.lengths.values()):,} rows of "
                f"{len(self.partitions.frame.columns):,} columns, of which at most {MOST_GATHERED:,} cells are "
                "gathered. Fit a sample for it, such as data.sample(frac=0.01, random_state=0)."
            )
        found = self.reader.read(self.partitions.gathered(), self.coding)
        if not np.array_equal(found.item_counts, self.item_counts):
            raise DataError(CHANGED)
        return found

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "in_memory"}

    @cached_property
    def _order(self) -> list[int]:
        return [self.reader.roles.groups.index(label) for label in self.persons.roles.groups] or [0]

    @cached_property
    def nobs(self) -> int:
        return int(self.tally.sizes.sum())

    @cached_property
    def group_sizes(self) -> Array:
        return self.tally.sizes[self._order]

    @cached_property
    def item_counts(self) -> Array:
        return self.tally.item_counts[self._order]

    @cached_property
    def bound_counts(self) -> Array:
        counted = [self.sample.codings[place].limit for place in self._order]
        if np.array_equal(counted, [coding.limit for coding in self.codings]):
            return self.tally.bound_counts[self._order]
        return self.summed(attrgetter("bound_counts"))

    @property
    def left_out(self) -> LeftOut:
        return LeftOut(*self.tally.left_out)

    @property
    def is_complete(self) -> bool:
        return bool((self.item_counts == self.group_sizes[:, None]).all())
