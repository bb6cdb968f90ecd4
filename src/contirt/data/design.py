"""How a sample was drawn: its weights, clusters and strata."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy import sparse

from contirt.arrays import Array, Matrix
from contirt.data.columns import refuse_cell, to_labels, to_numbers


def read_weights(column: pd.Series, used: Array) -> Array:
    """Zero for a row that is not in use."""
    weights = to_numbers(column)
    bad = used & ~(np.isfinite(weights) & (weights >= 0))
    refuse_cell(column, bad, "A weight must be a finite number, zero or more: correct it or drop the row.")
    return np.where(used, weights, 0.0)


def read_units(column: pd.Series, used: Array, what: str) -> tuple[Array, tuple[Hashable, ...]]:
    """Each row's position among the clusters or strata, and their labels. Only a row that is left out may have -1."""
    positions, labels = to_labels(column)
    refuse_cell(column, used & (positions < 0), f"Every person needs a {what}: give one, or drop the row.")
    return positions, labels


def nested(cluster: Array | None, stratum: Array) -> Array:
    """Codes that tell the clusters of all strata apart, or -1. Without clusters, each row is one."""
    cluster = np.arange(len(stratum)) if cluster is None else cluster
    return np.where((cluster < 0) | (stratum < 0), -1, stratum.astype(np.int64) * len(stratum) + cluster)


def shared_values(members: Matrix, values: Array) -> Array:
    """For each column of the sparse (rows, columns) `members`, the value that all its rows have, or else NaN."""
    columns = members.tocsc()
    low, high = (end.reduceat(values[columns.indices], columns.indptr[:-1]) for end in (np.minimum, np.maximum))
    return np.where(low == high, low, np.nan)


def stratified_contrasts(stratum: Array, kind: Array, sampled: Array) -> Matrix:
    """(clusters, contrasts), whose Gram matrix centres clusters within strata and multiplies by n/(n - 1).

    Each stratum has `sampled` clusters, n; those that are not listed have totals of zero. Centring itself would be
    dense. These are Haar's orthonormal contrasts, which have about log n entries for each cluster. Clusters of one
    `kind` are compared first, so that few contrasts mix kinds.
    """
    count = len(stratum)
    absent = sampled - np.bincount(stratum, minlength=len(sampled))
    short = np.flatnonzero(absent * (absent < sampled))
    # The absent clusters of a stratum are one last set, since contrasts among them would all be zero.
    strata, kinds = np.append(stratum, short), np.append(kind, np.full(len(short), kind.max() + 1))
    order = np.lexsort((kinds, strata))
    sets, sizes = sparse.eye_array(len(order), count, format="csr")[order], np.append(np.ones(count), absent[short])
    sizes, keys, found = sizes[order], np.array([strata, kinds])[:, order], []
    for depth in (2, 1):
        while len(left := _pairs(keys[:depth])):
            a, b = sizes[left, None], sizes[left + 1, None]
            n = sampled[keys[0, left], None]
            found.append((sets[left] * (1 / a) - sets[left + 1] * (1 / b)) * np.sqrt(a * b / (a + b) * n / (n - 1)))
            kept = np.full(len(sizes), True)
            kept[left + 1] = False
            merge = sparse.csr_array((np.ones(len(kept)), (np.cumsum(kept) - 1, np.arange(len(kept)))))
            sets, sizes, keys = merge @ sets, merge @ sizes, keys[:, kept]
    return sparse.csr_array(sparse.vstack(found).T)


def _pairs(keys: Array) -> Array:
    """The first of each pair of neighbours, within runs of equal columns."""
    places, continues = np.arange(keys.shape[1]), (np.diff(keys) == 0).all(0)
    within = places - np.maximum.accumulate(places * np.append(True, ~continues))
    return np.flatnonzero(continues & (within[:-1] % 2 == 0))
