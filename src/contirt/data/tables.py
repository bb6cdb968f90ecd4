"""Wide and long tables read into a grid of coded responses."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array, spans
from contirt.data.coding import Coding, require_few_items
from contirt.data.columns import (
    NOT_A_RESPONSE,
    get_column,
    holds_numbers,
    is_unnamed,
    locate,
    misreading,
    plain,
    to_labels,
    to_numbers,
)
from contirt.data.grid import DenseGrid, Grid, SparseGrid
from contirt.errors import DataError, listed, shown


def default_items(frame: pd.DataFrame, bounds: Any, binary: Sequence[Hashable], taken: Sequence[Hashable]) -> list[Any]:
    """The item columns when the user names none: those with bounds of their own, or all with no other role."""
    others = set(taken)
    if isinstance(bounds, Mapping | pd.Series):
        named = [*bounds.keys(), *binary]
        locate(list(bounds.keys()), frame.columns, "bounds=")
        locate(binary, frame.columns, "binary=")
        chosen = set(named) - others
        return [name for name in frame.columns if name in chosen]
    rest = {place: name for place, name in enumerate(frame.columns.tolist()) if name not in others}
    require_few_items(len(rest))
    if cause := misreading(frame.columns):
        raise DataError(cause)
    _require_header(list(rest.values()))
    counters = _counters(frame)
    for place, name in rest.items():
        if is_unnamed(name):
            raise DataError(
                f"Column {shown(name)} had no header, so it is probably a saved index or an empty column, or a title "
                "stands above the header. Read the file with index_col=0 or skiprows=, or name the items with items=."
            )
        if place in counters or str(name).strip().casefold() == "id":
            raise DataError(
                f"Column {shown(name)} {'counts the rows, so it ' if place in counters else ''}looks like an "
                "identifier. Make it the index with set_index, or name the items with items=."
            )
    return list(rest.values())


def _require_header(names: Sequence[Any]) -> None:
    """Numbered items come in order. Numbers in disorder are a first person, whom pandas took for the header."""
    if all(isinstance(name, str) and re.fullmatch(r"-?\d{1,3}(\.\d+)*", name) for name in names):
        parts = [[int(part) for part in name.split(".")] for name in names]
        if parts != sorted(parts):
            raise DataError(
                f"The column names {listed(names, 3)} look like a person's responses. If the file has no header, "
                "read it with header=None; if they are names, give them in items=."
            )


def _counters(frame: pd.DataFrame) -> set[int]:
    """The columns that begin by counting from 0 or 1, or that hold a run of whole numbers in any order."""
    numeric = [place for place, dtype in enumerate(frame.dtypes) if holds_numbers(dtype)]
    head = frame.iloc[:40] if len(numeric) == frame.shape[1] else frame.iloc[:40, numeric]
    head = head.to_numpy(dtype=float, na_value=np.nan)
    ordered = np.sort(head, 0)
    suspects = ~(np.floor(head) < head).any(0) & ~(ordered[1:] == ordered[:-1]).any(0)
    found = set()
    for place in np.array(numeric, dtype=int)[suspects].tolist():
        values = frame.iloc[:, place].dropna().to_numpy(dtype=float)
        if len(values) >= 10 and (
            values[:10].tolist() in (list(range(10)), list(range(1, 11)))
            or np.array_equal(np.sort(values), values.min() + np.arange(len(values)))
        ):
            found.add(place)
    return found


def check_rows(frame: pd.DataFrame) -> None:
    """Refuse a wide table whose index shows that its rows are not simply persons."""
    index = frame.index
    if len(index) < 10 or isinstance(index, pd.RangeIndex) or not frame.shape[1]:
        return
    if isinstance(index[-1], str) and plain(index[-1]) in ("total", "totals", "sum", "mean", "average"):
        raise DataError(
            f"The last row, {shown(index[-1])}, looks like a summary of the others. Drop it, with data.iloc[:-1], "
            "or rename it if it is a person."
        )
    shifted = index.name is None and index.dtype.kind in "fi" and frame.iloc[:, -1].isna().all()
    if shifted and (index.dtype.kind == "f" or index.has_duplicates):
        raise DataError(
            f"The last column, {shown(frame.columns[-1])}, is empty and the index looks like responses, as when a "
            "file's rows end in a separator. Read it with index_col=False, or name the index if it is right."
        )


def read_wide(frame: pd.DataFrame, coding: Coding, present: Array | None = None) -> Grid:
    """The coded responses in the columns of `frame`. Items that are not `present` are missing for everyone."""
    if present is not None and not present.all():
        held = np.flatnonzero(present)
        part = read_wide(frame, coding.take(held))
        found = part.entries(~np.isnan(part.values))
        return SparseGrid(found.values, held[found.item], found.person, (len(present), len(frame))).compact()
    places = locate(coding.items, frame.columns, "items=")
    if places != list(range(frame.shape[1])):
        frame = frame.iloc[:, places]
    dtypes = frame.dtypes.tolist()
    for place, dtype in enumerate(dtypes):
        if dtype.kind == "b" and coding.bounded[place]:
            raise DataError(
                f"Item {shown(coding.items[place])} holds True and False. List it in binary= if it is right/wrong, "
                "or leave it out with items=."
            )
    if textual := [place for place, dtype in enumerate(dtypes) if not holds_numbers(dtype)]:
        frame = frame.copy(deep=False)
        for place in textual:
            frame.isetitem(place, to_numbers(frame.iloc[:, place], coding.missing_codes[place], remedy=NOT_A_RESPONSE))
    coded = np.empty(frame.shape[::-1])
    # In pieces, so that the only large array made is the result.
    for span in spans(len(frame), max(2**18 / max(len(places), 1), 4096)):
        piece = frame.iloc[span]
        raw = DenseGrid(piece.to_numpy(dtype=float, na_value=np.nan).T)
        coding.encode(raw, piece.index.__getitem__, out=coded[:, span])
    return DenseGrid(coded).compact()


def read_keys(frame: pd.DataFrame, names: Sequence[Hashable], option: str) -> tuple[Array, pd.Index]:
    """Each row's position among the distinct keys in these columns, in order of appearance, and those keys."""
    columns = [get_column(frame, name, option) for name in names]
    combined = np.zeros(len(frame), dtype=np.intp)
    for column in columns:
        positions = _positions(column)
        if (positions < 0).any():
            raise DataError(
                f"Column {shown(column.name)} is blank in row {shown(frame.index[positions.argmin()])}, "
                "which has a response. Fill it in, or drop the row."
            )
        combined = pd.factorize(combined * (positions.max(initial=0) + 1) + positions)[0]
    keys = [column.iloc[first_rows(combined)] for column in columns]
    return combined, pd.Index(keys[0]) if len(keys) == 1 else pd.MultiIndex.from_arrays(keys)


def _positions(column: pd.Series) -> Array:
    """A number for each distinct cell, or -1 where it is blank."""
    return pd.factorize(column)[0] if holds_numbers(column.dtype) else to_labels(column)[0]


def first_rows(positions: Array) -> Array:
    """The first row of each key, given positions that are numbered in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(positions), prepend=-1))


def read_long(column: pd.Series, item: Array, person: Array, coding: Coding, persons: pd.Index) -> Grid:
    """The coded responses in `column`, whose rows belong to these items and persons."""
    pair = person * len(coding.items) + item
    order = np.argsort(pair, kind="stable")
    if (repeats := np.flatnonzero(np.diff(pair[order]) == 0)).size:
        first, second = order[repeats[0] : repeats[0] + 2]
        raise DataError(
            f"Person {shown(persons[person[first]])} has item {shown(coding.items[item[first]])} twice, in rows "
            f"{shown(column.index[first])} and {shown(column.index[second])}. Keep one, or add the column that tells "
            "the occasions apart to person=[...]."
        )
    text_codes = list({code for codes in coding.missing_codes for code in codes if isinstance(code, str)})
    remedy = "Correct it, or list it in missing_codes= if it marks a missing response."
    numbers = to_numbers(column, text_codes, remedy=remedy, item_at=lambda row: coding.items[item[row]])
    # Coded with a row in place of each person, so that an error names the row of the user's table.
    raw = SparseGrid(numbers, item, np.arange(len(item)), (len(coding.items), len(item)))
    coded = coding.encode(raw, column.index.__getitem__)
    return SparseGrid(coded[order], item[order], person[order], (len(coding.items), len(persons))).compact()


def person_table(frame: pd.DataFrame, names: Sequence[Hashable], person: Array, persons: pd.Index) -> pd.DataFrame:
    """A row per person, from columns of a long table that must not vary within a person."""
    table = {}
    for name in names:
        column = get_column(frame, name, "The option")
        positions = _positions(column)
        table[name] = column.where(positions >= 0).groupby(person).first()
        greatest = np.full(len(persons), -1)
        np.maximum.at(greatest, person, positions)
        if (varies := (positions >= 0) & (positions != greatest[person])).any():
            raise DataError(
                f"Column {shown(name)} has more than one value for person {shown(persons[person[varies.argmax()]])}. "
                "Give each person one, or add the column to person=[...] if it tells persons apart."
            )
    return pd.DataFrame(table, index=range(len(persons))).set_axis(persons)
