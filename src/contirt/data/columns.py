"""Finding a table's columns and reading their cells as numbers or labels."""

import datetime as dt
import re
import reprlib
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from difflib import get_close_matches
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.frames import as_pandas
from contirt.errors import DataError, listed, shown

NOT_A_RESPONSE = (
    "Correct it, list it in missing_codes= if it marks a missing response, "
    "or name the item columns with items= if this column is not one."
)


def as_frame(data: Any) -> pd.DataFrame:
    """`data` as a table with a row per person."""
    if isinstance(data := as_pandas(data), pd.DataFrame):
        return data
    if isinstance(data, list | tuple | Mapping) and any(
        isinstance(part, pd.DataFrame) for part in islice(data.values() if isinstance(data, Mapping) else data, 2)
    ):
        raise DataError(f"The data is a {type(data).__name__} that holds a table. Give the one DataFrame to use.")
    if isinstance(data, np.ndarray | list | tuple | Mapping):
        try:
            if isinstance(data, Mapping) or np.ndim(data) == 2:
                return pd.DataFrame(data)
        except (TypeError, ValueError) as error:
            raise DataError(f"The data is not a table ({error}). Give every row the same length.") from None
    raise DataError(
        f"The data must be a table of pandas, Polars, Arrow or Dask, or a 2-D array, not this {type(data).__name__}. "
        "Give a row per person and a column per item; read files with pandas first."
    )


def with_products(frame: pd.DataFrame, products: Mapping[str, Sequence[str]], codes: Collection[Any]) -> pd.DataFrame:
    """With a column for each product of others, which are named as text and must hold none of the missing `codes`."""
    columns = {str(column): column for column in frame.columns} if products else {}
    for name, parts in products.items():
        factors = [get_column(frame, columns.get(part, part), f"The product {shown(name)}") for part in parts]
        remedy = f"The product {shown(name)} takes numbers: correct it, or make a dummy column of each level."
        values = np.array([to_numbers(column, remedy=remedy) for column in factors])
        if (coded := np.isin(values, pd.to_numeric(list(codes), errors="coerce"))).any():
            raise DataError(
                f"Column {shown(parts[int(coded.any(1).argmax())])} has the missing code {values[coded][0]:g}, which "
                f"cannot enter the product {shown(name)}. Set it to NaN."
            )
        frame = frame.copy(deep=False)
        frame[name] = values.prod(0)
    return frame


def as_names(names: Any) -> list[Hashable]:
    """An option that takes one name or several, as a list."""
    if names is None:
        return []
    if isinstance(names, np.ndarray) and not names.ndim:
        return [names.item()]
    return [names] if isinstance(names, str | bytes) or not isinstance(names, Iterable) else list(names)


def as_numbers(values: Any, name: str, dimensions: int = 1) -> Array:
    """An argument that takes one number or several."""
    try:
        numbers = np.asarray(values, dtype=float)
    except (OverflowError, TypeError, ValueError):
        numbers = None
    if numbers is None or values is None or numbers.ndim > dimensions or np.isinf(numbers).any():
        raise DataError(f"{name} must be a finite number or a list of them, not {reprlib.repr(values)}. Correct it.")
    return numbers


def plain(name: Hashable) -> str:
    """A name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def lookalike(name: Hashable, candidates: Iterable[Hashable]) -> Hashable | None:
    """The candidate that `name` is most likely a misspelling of, if any."""
    known = {plain(candidate): candidate for candidate in candidates}
    matches = get_close_matches(plain(name), known, n=1, cutoff=0.8)
    return known[matches[0]] if matches else None


def is_unnamed(name: Hashable) -> bool:
    """Whether pandas made this name up for a column that had no header."""
    return isinstance(name, str) and re.fullmatch(r"Unnamed: \d+", name) is not None


def misreading(columns: Collection[Hashable]) -> str | None:
    """What a table's header shows of a file that was read with the wrong options, and the remedy."""
    first = next(iter(columns), None)
    if isinstance(first, str):
        for mark in ";\t|,":
            if len(columns) == 1 and first.count(mark) > 1:
                return f"The whole header was read as the one name {shown(first)}: read the file with sep={mark!r}."
        if first.startswith("sep="):
            return "The file's first line names its separator: read it with that sep= and skiprows=1."
        if len(columns) == 1:
            return (
                f"The table has the one column {shown(first)}. If that is a title above the header, "
                "read the file with skiprows=; otherwise give a column per item."
            )
    if len(columns) > 1 and 2 * sum(map(is_unnamed, columns)) > len(columns):
        return "Most columns have no header, so a title probably stands above it: read the file with skiprows=."
    return None


def locate(names: Sequence[Hashable], known: Iterable[Hashable], option: str, kind: str = "column") -> list[int]:
    """The position of each name among `known`, which must hold it exactly once."""
    places: dict[Hashable, list[int]] = {}
    for place, name in enumerate(known if len(names) else ()):
        places.setdefault(name, []).append(place)
    for name in names:
        try:
            found = places.get(name)
        except TypeError:
            raise DataError(
                f"{option} takes the name of each {kind}, not a {type(name).__name__}. Give the name."
            ) from None
        # Python holds True equal to 1, so a mask would pass for the names of an array's columns.
        if isinstance(name, bool | np.bool_) and not any(isinstance(key, bool | np.bool_) for key in places):
            raise DataError(f"{option} takes the name of each {kind}, not True or False. Use one of {listed(places)}.")
        if found is None:
            raise DataError(f"{option} names {shown(name)}, but there is no such {kind}. {_hint(name, places)}")
        if len(found) > 1:
            raise DataError(f"More than one {kind} is named {shown(name)}. Give each its own name.")
    return [places[name][0] for name in names]


def _hint(name: Hashable, known: Collection[Hashable]) -> str:
    near = lookalike(name, islice(known, 10_000))
    if near is None:
        return misreading(known) or f"Use one of {listed(known)}."
    padded = isinstance(near, str) and near != near.strip()
    return (
        f"Did you mean {shown(near)}?" + padded * " Its name is padded with spaces: use data.rename(columns=str.strip)."
    )


def get_column(frame: pd.DataFrame, name: Hashable, option: str) -> pd.Series:
    """The one column with this name."""
    return frame.iloc[:, locate([name], frame.columns, option)[0]]


def holds_numbers(dtype: Any) -> bool:
    """Whether a column of this type converts to floats as it is."""
    return dtype.kind in "fiub" and not isinstance(dtype, pd.CategoricalDtype)


def to_numbers(
    column: pd.Series,
    codes: Sequence[Any] = (),
    *,
    remedy: str = "Correct it.",
    item_at: Callable[[int], Hashable] | None = None,
) -> Array:
    """A column as floats. Blank cells and text among `codes` become NaN; other text is refused."""
    if holds_numbers(column.dtype):
        return column.to_numpy(dtype=float, na_value=np.nan)
    try:
        positions, distinct = pd.factorize(column)
    except TypeError:
        raise DataError(f"Column {shown(column.name)} holds lists or the like. Put one number in each cell.") from None
    numbers = np.full(len(distinct) + 1, np.nan)
    for place, cell in enumerate(distinct.tolist()):
        number = _read_cell(cell, codes)
        if number is None:
            row = int(np.argmax(positions == place))
            item = "" if item_at is None else f" for item {shown(item_at(row))}"
            raise DataError(
                f"Column {shown(column.name)} has {shown(cell)}{item} in row {shown(column.index[row])}, "
                f"which is not a number. {_cause(column, cell, remedy)}"
            )
        numbers[place] = number
    return numbers[positions]


def _read_cell(cell: Any, codes: Sequence[Any]) -> float | None:
    if isinstance(cell, str):
        cell = cell.strip().replace("\N{MINUS SIGN}", "-")
        if not cell or cell in codes:
            return np.nan
        if "_" in cell:  # Python would read 1_0 as ten
            return None
    elif isinstance(cell, complex | np.complexfloating | np.datetime64 | np.timedelta64):
        return None
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return None


def _cause(column: pd.Series, cell: Any, otherwise: str) -> str:
    """How a file's numbers come to be read as something else, where the cell shows it."""
    if isinstance(cell, dt.date):
        return "If a spreadsheet took a number for a date, type it again there. " + otherwise
    if not isinstance(cell, str):
        return otherwise
    if re.fullmatch(r"\s*[-+]?[\d. ]*,[\d.,]+\s*", cell):
        return "Its comma may be a decimal mark or separate thousands: read the file with decimal=',' or thousands=','."
    if re.fullmatch(r"\s*[-+]?[\d.,]+\s*%\s*", cell):
        return "Remove the percent signs, with column.str.rstrip('%'), and give bounds in the same unit."
    if cell.strip() == str(column.name).strip():
        return "That row repeats the header: drop it."
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "If it is a value label from SPSS or Stata, read the file with convert_categoricals=False. " + otherwise
    return otherwise


def refuse_cell(column: pd.Series, bad: Array, remedy: str) -> None:
    """Name the first `bad` cell, if there is one."""
    if bad.any():
        row = int(bad.argmax())
        raise DataError(
            f"Column {shown(column.name)} has {shown(column.iloc[row])} in row {shown(column.index[row])}. {remedy}"
        )


def to_labels(column: pd.Series) -> tuple[Array, tuple[Hashable, ...]]:
    """Each row's position among the column's sorted labels, or -1 where it is blank, and those labels."""
    try:
        positions, distinct = pd.factorize(column)
    except TypeError:
        raise DataError(f"Column {shown(column.name)} holds lists or the like. Put one label in each cell.") from None
    labels = distinct.tolist()
    kept = [place for place, label in enumerate(labels) if not (isinstance(label, str) and not label.strip())]
    if isinstance(column.dtype, pd.CategoricalDtype):
        kept.sort(key=distinct.codes.__getitem__)
    else:
        kept.sort(key=lambda k: (0, labels[k], "") if isinstance(labels[k], Real) else (1, 0, str(labels[k])))
    spellings: dict[str, Hashable] = {}
    for place in kept:
        twin = spellings.setdefault(str(labels[place]).strip(), labels[place])
        if twin is not labels[place]:
            raise DataError(
                f"Column {shown(column.name)} has both {shown(twin)} and {shown(labels[place])}, which look like "
                "one label. Make them the same, with column.astype('string').str.strip(), or clearly different."
            )
    ranks = np.full(len(labels) + 1, -1)
    ranks[kept] = np.arange(len(kept))
    return ranks[positions], tuple(labels[place] for place in kept)


def match_labels(column: pd.Series, known: Sequence[Hashable]) -> Array:
    """Each row's position among `known`, or -1 where it is blank. An unknown label is refused."""
    positions, labels = to_labels(column)
    places = []
    for place, label in enumerate(labels):
        matches = [known.index(label)] if label in known else _respelt(label, known)
        if len(matches) != 1:
            cause = "which the model has not seen"
            if matches:
                cause = f"which may be any of {listed(known[k] for k in matches)} (read the file with dtype=str)"
            raise DataError(
                f"Column {shown(column.name)} has {shown(label)} in row "
                f"{shown(column.index[np.argmax(positions == place)])}, {cause}. "
                f"Recode it to one of {listed(known)}, or leave those rows out."
            )
        places += matches
    return np.array([*places, -1])[positions]


def _respelt(label: Hashable, known: Sequence[Hashable]) -> list[int]:
    """The positions of the labels that are this one after a trip through a file, which turns "001" into 1."""

    def number(name: Hashable) -> Decimal | None:
        return Decimal(str(name)) if re.fullmatch(r"\s*[-+]?\d+(\.\d*)?\s*", str(name)) else None

    if (value := number(label)) is None:  # such as an interval, which a file holds as its text
        return [k for k, name in enumerate(known) if isinstance(name, pd.Interval) and str(name) == label]
    return [
        k for k, name in enumerate(known) if isinstance(name, str) != isinstance(label, str) and number(name) == value
    ]
