"""Tables and columns of other libraries, as those of pandas."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from contirt.data.partitioned.tasks import Partitions
from contirt.errors import DataError

MOST_GATHERED = 10**8  # cells of a Dask frame that are brought into memory


def is_dask(data: Any) -> bool:
    """Whether this is a Dask DataFrame. Asking imports nothing of Dask's."""
    if isinstance(data, pd.DataFrame):
        return False
    from narwhals.dependencies import is_dask_dataframe

    return is_dask_dataframe(data)


def as_pandas(data: Any) -> Any:
    """A table or column of Polars, Arrow, Dask or the like in pandas, and anything else as it is."""
    if isinstance(data, pd.DataFrame | pd.Series | np.ndarray | Mapping | list | tuple | str | float | int | None):
        return data
    if is_dask(data):
        if (cells := len(data) * len(data.columns)) > MOST_GATHERED:
            raise DataError(
                f"This needs the whole table in memory, and the Dask frame has {cells:,} cells, of which at most "
                f"{MOST_GATHERED:,} are gathered. Give fewer columns or a sample, or data.compute() if there is room."
            )
        return Partitions(data).gathered()
    import narwhals as nw

    found = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(found, nw.LazyFrame):
        found = found.collect()
    if isinstance(found, nw.Series):
        return _in_order(found.to_pandas(), found.dtype == nw.Enum)
    if not isinstance(found, nw.DataFrame):
        return data
    frame, kinds = found.to_pandas(), found.schema
    for place, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            frame.isetitem(place, _in_order(frame.iloc[:, place], kinds.get(frame.columns[place]) == nw.Enum))
    return frame


def _in_order(column: pd.Series, is_enum: bool) -> pd.Series:
    """Unordered categories come in order of appearance, which would let the first row choose the reference."""
    if not isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.ordered:
        return column
    return column.cat.as_ordered() if is_enum else column.cat.reorder_categories(column.cat.categories.sort_values())
