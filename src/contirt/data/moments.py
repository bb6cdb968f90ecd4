"""Means and covariances of logits, as published or as pooled from chunks of data."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array, outer
from contirt.data.coding import is_number, require_few_items
from contirt.data.columns import locate
from contirt.data.frames import as_pandas
from contirt.errors import DataError, shown

_LARGEST_LOGIT = 20  # a response there is within 2e-9 of the range from its bound


@dataclass(frozen=True, eq=False)
class Moments:
    """The mean and covariance (ddof=0) of `n` persons."""

    mean: Array
    cov: Array
    n: float


def read_moments(mean: Any, cov: Any, n: Any, *, of_logits: bool) -> tuple[list[Hashable], Moments]:
    """Checked moments and their items' names. Labelled inputs are matched by label."""
    is_labelled, mean, cov = isinstance(mean, pd.Series), as_pandas(mean), as_pandas(cov)
    if isinstance(mean, pd.DataFrame) and len(mean) == 1:  # as Polars gives means
        mean = mean.iloc[0]
    elif isinstance(mean, pd.Series) and not is_labelled:
        mean = mean.to_numpy()
    if isinstance(mean, dict):
        mean = pd.Series(mean)
    items = list(mean.index) if isinstance(mean, pd.Series) else None
    if isinstance(cov, pd.DataFrame):
        items = list(cov.columns) if items is None else items
        if cov.shape == (len(items),) * 2:
            columns = locate(items, cov.columns, "mean", "covariance column")
            labelled = set(cov.index) == set(cov.columns)
            cov = cov.iloc[locate(items, cov.index, "mean", "covariance row") if labelled else columns, columns]
    try:
        mean, cov = np.array(mean, dtype=float), np.array(cov, dtype=float)
    except (OverflowError, TypeError, ValueError) as error:
        raise DataError(f"The moments must be numbers ({error}). Correct the entry.") from None
    if mean.ndim != 1 or cov.shape != (len(mean),) * 2:
        raise DataError(f"mean has shape {mean.shape} and cov {cov.shape}. Give a mean, a row and a column per item.")
    if not (np.isfinite(mean).all() and np.isfinite(cov).all() and np.allclose(cov, cov.T, rtol=1e-6, atol=1e-9)):
        raise DataError("The moments must be finite and cov symmetric. Fill in both of its triangles.")
    if not is_number(n) or n <= len(mean) or n != round(n):
        raise DataError(f"n={shown(n)} cannot be used. Give the number of persons, which must exceed that of items.")
    require_few_items(len(mean))
    if of_logits and (abs(mean) > _LARGEST_LOGIT).any():
        raise DataError(
            f"mean has {mean[abs(mean).argmax()]:g}, which looks like a raw score. "
            "Give the moments of the logits, ln((x - low) / (high - x))."
        )
    sd = np.sqrt(abs(np.diag(cov))) + 1e-150
    if not len(mean) or np.linalg.eigvalsh(cov / outer(sd))[0] <= 1e-12 * len(mean):
        raise DataError("cov is not positive definite. Check it for a mistyped entry or a repeated item.")
    return items or list(range(len(mean))), Moments(mean, (cov + cov.T) / 2, float(n))
