"""Choosing the pilot: a sample of a partitioned table that fits in memory and lacks nothing rare.

It has evenly spread rows, and enough of those that show something rare in their group: an item, a level of a
predictor, or a variable's least or greatest value. So it has every label and extreme that the whole table has.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.coding import Coding
from contirt.data.columns import get_column, holds_numbers, to_labels, to_numbers
from contirt.data.grid import DenseGrid, Grid
from contirt.data.partitioned.tasks import Partitions, concatenated
from contirt.data.persons import rows_in_use
from contirt.data.roles import PREDICTORS
from contirt.data.tables import check_rows, read_wide
from contirt.errors import DataError, shown

ROWS = 20_000  # that are evenly spread
_MOST_CELLS = 2e7  # among those
_ENOUGH = 50  # rows of anything rare
_GOLDEN = (np.sqrt(5) - 1) / 2  # its multiples spread evenly, and follow no period that rows may have


@dataclass(frozen=True)
class _Row:
    """How a message names a row of the pilot. Partitions often repeat each other's labels."""

    label: Hashable
    partition: int

    def __str__(self) -> str:
        return f"{shown(self.label)} of partition {self.partition}"


class _Range(NamedTuple):
    """Of each variable: its number of values, and (2, variables) its least and greatest with how often they occur."""

    seen: Array
    ends: Array
    at_ends: Array

    @classmethod
    def of(cls, grid: Grid) -> _Range:
        ends = np.array(grid.extremes)
        return cls(grid.item_counts, ends, np.array([grid.by_item(grid.values == grid.per_item(end)) for end in ends]))

    def merged(self, other: _Range) -> _Range:
        ends = np.array([np.fmin(self.ends[0], other.ends[0]), np.fmax(self.ends[1], other.ends[1])])
        at_ends = self.at_ends * (self.ends == ends) + other.at_ends * (other.ends == ends)
        return _Range(self.seen + other.seen, ends, at_ends)

    def rates(self, grid: Grid, rate: float) -> Array:
        """Each person's chance of being chosen: `rate`, or that of the rarest thing that they show."""
        rates = np.full(grid.shape[1], rate)
        for counts, value in [(self.seen, None), *zip(self.at_ends, self.ends, strict=True)]:
            own = _ENOUGH / np.maximum(counts, 1)
            if (own > rate).any():
                has = ~np.isnan(grid.values) if value is None else grid.values == grid.per_item(value)
                found = grid.entries(has & grid.per_item(own > rate))
                np.maximum.at(rates, found.person, own[found.item])
        return rates


class _Group(NamedTuple):
    """What one group's rows show."""

    ranges: tuple[_Range, _Range]  # of the items, and of the numeric predictors
    levels: Counter[tuple[Hashable, Hashable]]  # by predictor

    def merged(self, other: _Group) -> _Group:
        items, numbers = map(_Range.merged, self.ranges, other.ranges)
        return _Group((items, numbers), self.levels + other.levels)


class _Census(NamedTuple):
    """What some partitions show."""

    lengths: dict[int, int]
    groups: dict[Hashable, _Group]
    first: dict[Hashable, int]  # the partition in which each group first appears

    def merged(self, other: _Census) -> _Census:
        both = {label: own.merged(other.groups[label]) for label, own in self.groups.items() if label in other.groups}
        return _Census(self.lengths | other.lengths, self.groups | other.groups | both, other.first | self.first)


@dataclass(frozen=True, eq=False)
class Survey:
    """How to look at a partition before the labels of the whole table are known."""

    prepare: Callable[[pd.DataFrame], pd.DataFrame]
    coding: Coding
    names: Mapping[str, Any]  # of the columns, by role
    counts_everyone: bool  # even those with no response

    def _groups(self, frame: pd.DataFrame) -> Iterator[tuple[Hashable, int, Array, list[Grid], pd.DataFrame]]:
        """Each label, its first row, the rows that count, their items and numeric predictors, and their others."""
        grid, names = read_wide(frame, self.coding), self.names
        columns = list(dict.fromkeys(name for role in PREDICTORS for name in names.get(role, ())))
        counted = rows_in_use(frame, (grid.person_counts > 0) | self.counts_everyone, columns, names.get("group"))
        for role in {"weights", "frequencies"} & names.keys():
            counted &= to_numbers(get_column(frame, names[role], f"{role}=")) != 0
        numbers = np.full((len(columns), len(frame)), np.nan)
        for values, name in zip(numbers, columns, strict=True):
            values[:] = to_numbers(frame[name]) if holds_numbers(frame[name].dtype) else np.nan
        texts = frame[[name for name in columns if not holds_numbers(frame[name].dtype)]]
        group, labels = to_labels(frame[names["group"]]) if "group" in names else (np.zeros(len(frame)), (None,))
        for place, label in enumerate(labels):
            rows = np.flatnonzero((is_own := group == place) & counted)
            own = slice(None) if len(rows) == len(frame) else rows
            yield label, int(is_own.argmax()), rows, [grid.take(own), DenseGrid(numbers[:, own])], texts.iloc[own]

    def census(self, frame: pd.DataFrame, number: int) -> _Census:
        """Of one partition. This is where a bad response is found."""
        check_rows(frame := self.prepare(frame))
        groups = {}
        for label, _, _, (items, numbers), texts in self._groups(frame):
            levels = {(name, level): count for name in texts for level, count in texts[name].value_counts().items()}
            groups[label] = _Group((_Range.of(items), _Range.of(numbers)), Counter(levels))
        return _Census({number: len(frame)}, groups, dict.fromkeys(groups, number))

    def sample(
        self, census: _Census, rate: float, frame: pd.DataFrame, number: int
    ) -> list[tuple[pd.DataFrame, Array]]:
        """A partition's rows of the pilot, and the chance that each had."""
        before = sum(length for other, length in census.lengths.items() if other < number)
        draws = (before + np.arange(len(frame))) * _GOLDEN % 1
        rates = np.full(len(frame), rate)
        for label, first, rows, grids, texts in self._groups(self.prepare(frame)):
            known = census.groups[label]
            found = [own.rates(grid, rate) for own, grid in zip(known.ranges, grids, strict=True)]
            for name in texts:
                codes, levels = pd.factorize(texts[name])
                found.append(_ENOUGH / np.array([known.levels[name, level] for level in levels])[codes])
            rates[rows] = np.max(found, 0)
            if census.first[label] == number:  # which keeps the groups' order of appearance
                rates[first] = 1.0
        chosen = frame[draws < rates]
        labels = pd.Index([_Row(label, number) for label in chosen.index], dtype=object)
        return [(chosen.set_axis(labels), np.minimum(rates[draws < rates], 1.0))]


def pilot_rows(partitions: Partitions, survey: Survey) -> tuple[pd.DataFrame, Array, dict[int, int]]:
    """The pilot, how many rows each of its own stands for, and the length of each partition that has rows."""
    if (census := partitions.merged(survey.census, _Census.merged)) is None:
        raise DataError("The Dask frame has no rows. Check its filters, or the files that it reads.")
    rate = min(ROWS, _MOST_CELLS / len(survey.coding.items)) / sum(census.lengths.values())
    frames, rates = zip(*partitions.merged(partial(survey.sample, census, rate), list.__add__) or (), strict=True)
    return concatenated(list(frames)), 1 / np.concatenate(rates), census.lengths
