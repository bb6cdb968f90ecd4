"""The labels of a model's blocks: its groups, its classes, or each class within each group."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import pandas as pd

from contirt.arrays import Array
from contirt.data.units import Occasion


class Within(NamedTuple):
    """A class within a group. It equals the plain pair."""

    group: Hashable
    number: int

    def __repr__(self) -> str:
        return repr(tuple(self))

    def __str__(self) -> str:
        return f"{self.group}, {self.number}"


def block_names(groups: Sequence[Hashable], classes: int | None) -> tuple[Hashable, ...]:
    """Group by group, and class by class within each."""
    numbers = range(1, (classes or 1) + 1)
    if groups and classes:
        return tuple(Within(group, number) for group in groups for number in numbers)
    return tuple(groups or numbers)


def block_index(blocks: Sequence[Hashable]) -> pd.Index:
    """With the name `block`, or the levels `group` and `class` or `time`."""
    if isinstance(blocks[0], Within | Occasion):
        codes, levels = zip(
            *(pd.Index(part, tupleize_cols=False).factorize() for part in zip(*blocks, strict=True)), strict=True
        )
        return pd.MultiIndex(levels, codes, names=["group", "class" if isinstance(blocks[0], Within) else "time"])
    return pd.Index(blocks, name="block", tupleize_cols=False)


def under_blocks(blocks: Sequence[Hashable], positions: Sequence[int] | Array, inner: pd.Index) -> pd.Index:
    """`inner` below the levels of the blocks at these `positions`, if there are several blocks."""
    if len(blocks) == 1:
        return inner
    levels, codes = [], []
    for index in (block_index(blocks).take(positions), inner):
        for place in range(index.nlevels):
            own, labels = index.get_level_values(place).factorize(use_na_sentinel=False)
            levels.append(labels.rename(index.names[place]))
            codes.append(own)
    return pd.MultiIndex(levels, codes, names=[level.name for level in levels])
