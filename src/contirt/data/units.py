"""Rows that belong together: a person's occasions, or a cluster's members."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.columns import get_column, refuse_cell, to_labels
from contirt.data.tables import first_rows, read_keys
from contirt.errors import DataError, ModelError, shown

MOST_OCCASIONS = 15


class Occasion(NamedTuple):
    """An occasion within a group. It equals the plain pair."""

    group: Hashable
    time: Hashable

    def __repr__(self) -> str:
        return repr(tuple(self))

    def __str__(self) -> str:
        return f"{self.group}, {self.time}"


@dataclass(frozen=True)
class Timeline:
    """The column of occasions, their labels in order, and their times since the first if that order is real."""

    column: Hashable
    labels: tuple[Hashable, ...]
    times: tuple[float, ...] | None

    @classmethod
    def read(cls, column: pd.Series, used: Array) -> tuple[Timeline, Array]:
        """With each row's occasion, or -1."""
        positions, labels = to_labels(
            column.where(used) if not used.all() and column.dtype.kind not in "iub" else column
        )
        refuse_cell(
            column, used & (positions < 0), "Every row with a response needs its time: give it, or drop the row."
        )
        present = np.bincount(positions[used], minlength=len(labels)) > 0
        labels = tuple(label for label, flag in zip(labels, present, strict=True) if flag)
        if len(labels) < 2:
            raise DataError(f"Column {shown(column.name)} has one occasion, and change takes two. Use ct.crm.")
        if len(labels) > MOST_OCCASIONS:
            raise ModelError(
                f"Column {shown(column.name)} has {len(labels):,} occasions, and free covariances allow "
                f"{MOST_OCCASIONS}. Use ct.multilevel with the person as cluster= and time among covariates=, or "
                "give the wave in place of an exact time."
            )
        times: Sequence[float] | None = None
        if all(isinstance(label, Real) and np.isfinite(float(label)) for label in labels):
            times = [float(label) for label in labels]  # type: ignore[arg-type]
        elif all(isinstance(label, date | timedelta) for label in labels):
            times = ((pd.Series(labels) - labels[0]) / pd.Timedelta(days=1)).tolist()
        elif all(isinstance(label, pd.Period) for label in labels):
            times = pd.PeriodIndex(labels).asi8.astype(float).tolist()
        elif isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
            times = column.dtype.categories.get_indexer(list(labels)).astype(float).tolist()
        since = None if times is None else tuple(time - times[0] for time in times)
        return cls(column.name, labels, since), np.append(np.where(present, np.cumsum(present) - 1, -1), -1)[positions]


@dataclass(frozen=True, eq=False)
class Units:
    """Each row's person or cluster, as a position in `labels`; -1 for a row that is left out."""

    of_rows: Array
    labels: pd.Index

    @classmethod
    def read(cls, frame: pd.DataFrame, columns: Sequence[Hashable], used: Array, option: str) -> Units:
        """In order of appearance."""
        of_rows = np.full(len(frame), -1)
        of_rows[used], labels = read_keys(frame if used.all() else frame[used], columns, option)
        return cls(of_rows, labels)

    @classmethod
    def of_codes(cls, codes: Array, used: Array, labels: pd.Index) -> Units:
        """From a number and a label for each row."""
        of_rows = np.full(len(codes), -1)
        of_rows[used] = pd.factorize(codes[used])[0]
        return cls(of_rows, labels[used][first_rows(of_rows[used])])

    def take(self, positions: Array, is_copy: Array) -> Units:
        """Of these rows. Rows that agree in `is_copy` are copies, and each goes to a copy of its unit."""
        copy, units = pd.Series(is_copy).groupby(is_copy).cumcount().to_numpy(), self.of_rows[positions]
        of_rows = np.full(len(units), -1)
        of_rows[units >= 0], keys = pd.factorize((copy * len(self.labels) + units)[units >= 0])
        return Units(of_rows, self.labels[keys % len(self.labels)])

    def first_rows(self, chosen: Array) -> Array:
        """Each unit's first `chosen` row, or else its first."""
        first, rows = np.zeros(len(self.labels), dtype=int), np.flatnonzero(self.of_rows >= 0)[::-1]
        for own in (rows, rows[chosen[rows]]):
            first[self.of_rows[own]] = own
        return first

    def require_constant(
        self, values: Array, chosen: Array, index: pd.Index, name: Hashable, unit: str, remedy: str
    ) -> None:
        """Refuse `values` that differ between two `chosen` rows of one unit."""
        first = self.first_rows(chosen)[self.of_rows]
        if (varies := chosen & (values != values[first]) & ~(pd.isna(values) & pd.isna(values[first]))).any():
            row = int(varies.argmax())
            raise DataError(
                f"Column {shown(name)} differs between rows {shown(index[first[row]])} and {shown(index[row])}, which "
                f"are both of {unit} {shown(self.labels[self.of_rows[row]])}. {remedy}"
            )


def filled_by_person(frame: pd.DataFrame, person: Sequence[Hashable], names: Iterable[Hashable]) -> pd.DataFrame:
    """With what is given on one of a person's rows, as at baseline, on all of them."""
    frame, keys = frame.copy(deep=False), [get_column(frame, name, "person=").to_numpy() for name in person]
    for name in names:
        if name in frame.columns and (column := get_column(frame, name, "covariates=")).hasnans:
            frame[name] = column.where(column.notna(), column.groupby(keys).transform("first").array)
    return frame


def refuse_partly_blank(frame: pd.DataFrame, cluster: Hashable, names: Iterable[Hashable]) -> None:
    """Refuse a cluster's own column that only some of its rows have, since the others would be left out."""
    for name in names:
        column = get_column(frame, name, "cluster_covariates= or group=")
        is_blank = column.isna() & filled_by_person(frame, [cluster], [name])[name].notna()
        remedy = "Other rows of its cluster have a value. Fill it in, as groupby(cluster).transform('first') does."
        refuse_cell(column, is_blank.to_numpy(), remedy)


def refuse_repeats(frame: pd.DataFrame, person: Sequence[Hashable], time: Hashable, answered: Array) -> None:
    """Refuse a person who has two rows on one occasion."""
    rows = frame[answered]
    keys = read_keys(rows, [*person, time], "person= or time=")[0]
    if (again := pd.Index(keys).duplicated()).any():
        first, second = np.flatnonzero(keys == keys[again.argmax()])[:2]
        who, when = (
            ", ".join(shown(get_column(rows, name, "person=").iloc[first]) for name in names)
            for names in (person, [time])
        )
        raise DataError(
            f"Person {who} is on occasion {when} twice, in rows {shown(rows.index[first])} and "
            f"{shown(rows.index[second])}. Keep one, or use ct.multilevel for many rows a person."
        )
