"""The fields of a saved calibration, each read with its checks."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.columns import to_labels
from contirt.model.parameters import Layout, Parameters
from contirt.scoring.names import decode_name

LARGEST = 1e40


def with_gaps(values: Array | None) -> Any:
    """As lists, with null for what an item or the model does not have."""
    return None if values is None else np.where(np.isfinite(values), values, np.array(None)).tolist()


def require(condition: Any, problem: str) -> None:
    """Raise the `ValueError` by which loading reports a damaged file."""
    if not condition:
        raise ValueError(problem)


def read_numbers(records: list[dict[str, Any]], field: str, shape: tuple[int, ...] = (), kind: type = float) -> Array:
    """One field of every record, stacked."""
    values = np.array([record[field] for record in records])
    if values.size == 0 and 0 in shape:
        return np.zeros((len(records), *shape))
    require(values.shape[1:] == shape and values.dtype.kind in ("b" if kind is bool else "if"), f"{field} is malformed")
    require((abs(values.astype(float)) < 1e100).all(), f"{field} is not finite")
    return values.astype(kind)


def read_array(record: dict[str, Any], field: str, *shape: int) -> Array:
    """One field of one record."""
    return read_numbers([record], field, shape)[0]


def read_optional(records: list[dict[str, Any]], field: str, absent: Array) -> Array:
    """As `read_numbers`, for a field in which null stands for the values in `absent`."""
    stored = np.array([record[field] for record in records], dtype=object)
    gaps = np.equal(stored, np.array(None))
    values = read_numbers([{field: row} for row in np.where(gaps, 0.0, stored).tolist()], field, absent.shape)
    return np.where(gaps.reshape(values.shape), absent, values)


def read_names(stored: Any, what: str) -> tuple[Any, ...]:
    """Distinct ones, at least one."""
    require(isinstance(stored, list), f"the {what} are malformed")
    names = tuple(map(decode_name, stored))
    require(len(set(names)) == len(names) > 0, f"the {what} are absent or repeated")
    require(all(name == name for name in names), f"one of the {what} has no name")  # NaN
    return names


def read_labels(stored: Any, what: str) -> tuple[Any, ...]:
    """Names of which none is blank."""
    labels = read_names(stored, what)
    require((to_labels(pd.Series(labels, dtype=object, name=what))[0] >= 0).all(), f"one of the {what} has no name")
    return labels


def read_cells(blocks: list[dict[str, Any]], layout: Layout) -> Parameters:
    """Of every block."""
    matrices = [
        read_optional(blocks, name, layout.defaults().extras) if name == "extras" else read_numbers(blocks, name, shape)
        for name, shape in layout.shapes.items()
    ]
    return Parameters(layout, np.hstack([matrix.reshape(len(blocks), -1) for matrix in matrices]))


def read_positions(stored: Any, count: int, what: str) -> tuple[int, ...]:
    """Distinct ones, below `count`."""
    require(all(type(each) is int and 0 <= each < count for each in stored), f"{what} names no item or factor")
    require(len(set(stored)) == len(stored), f"{what} repeats an item or factor")
    return tuple(stored)
