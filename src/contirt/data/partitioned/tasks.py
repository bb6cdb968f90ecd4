"""Work on each partition of a Dask DataFrame. Nothing is kept on a worker, so Dask can redo whatever one loses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from contirt.errors import DataError
from contirt.parallel import ONE_BLAS_THREAD

Result = TypeVar("Result")
_MERGED_AT_ONCE = 4


@dataclass(frozen=True, eq=False)
class Partitions:
    """Each of its functions takes a partition and its number."""

    frame: Any

    def __getstate__(self) -> dict[str, Any]:
        return {"frame": self.frame}

    @cached_property
    def _each(self) -> list[Any]:
        return list(self.frame.to_delayed())

    def merged(
        self, function: Callable[[pd.DataFrame, int], Result | None], merge: Callable[[Result, Result], Result]
    ) -> Result | None:
        """The results that are not None, merged in a fixed order, so that no worker's pace changes a digit."""
        from dask import delayed

        job = delayed(_Job(function), traverse=False)
        tasks = [delayed(_unless_empty)(job, part, number) for number, part in enumerate(self._each)]
        combine = delayed(partial(_merged, merge))
        while len(tasks) > 1:
            tasks = [
                combine(*tasks[first : first + _MERGED_AT_ONCE]) for first in range(0, len(tasks), _MERGED_AT_ONCE)
            ]
        return tasks[0].compute()

    def gathered(self) -> pd.DataFrame:
        """The whole table."""
        frames = self.merged(lambda frame, _: [frame], list.__add__)
        return concatenated(frames) if frames else self.frame.compute()

    def mapped(self, function: Callable[[pd.DataFrame, int], pd.DataFrame]) -> Any:
        """A lazy frame of the results. It is first tried on no rows, which finds its columns and any wrong option."""
        from dask.dataframe.utils import make_meta

        return self.frame.map_partitions(
            _Job(function), meta=function(make_meta(self.frame), 0), enforce_metadata=False
        )


class _Job:
    """A function, with the partition named in its errors. Dask passes this on whole, and does not search it."""

    def __init__(self, function: Callable[[pd.DataFrame, int], Any]) -> None:
        self.function = function

    def __call__(self, frame: pd.DataFrame, partition_info: dict[str, Any]) -> Any:
        number = partition_info["number"]
        try:
            with ONE_BLAS_THREAD, np.errstate(all="ignore"):
                return self.function(frame, number)
        except DataError as error:
            raise DataError(f"In partition {number}: {error}") from None


def _unless_empty(job: _Job, frame: pd.DataFrame, number: int) -> Any:
    return job(frame, {"number": number}) if len(frame) else None


def _merged(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    found = [result for result in results if result is not None]
    return reduce(merge, found) if found else None


def concatenated(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """As one table. Categories that each partition found for itself are sorted, as pandas would have found them."""
    from dask.dataframe.dispatch import concat

    whole = concat(frames)
    for place, dtype in enumerate(whole.dtypes):
        is_unordered = isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered
        if is_unordered and not all(each.iloc[:, place].cat.categories.equals(dtype.categories) for each in frames):
            whole.isetitem(place, whole.iloc[:, place].cat.reorder_categories(dtype.categories.sort_values()))
    return whole
