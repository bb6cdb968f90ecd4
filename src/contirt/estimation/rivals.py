"""Other maxima. A factor whose items fall into clusters can settle on any one of them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from contirt.arrays import Array, outer
from contirt.estimation.optimiser import climb
from contirt.estimation.starts import ItemMoments
from contirt.likelihood.batch import batch_from_products
from contirt.likelihood.objective import Objective
from contirt.model.cells import CellMap
from contirt.model.parameters import Layout
from contirt.model.rows import FIXED
from contirt.model.table import ParameterTable

_MOST_ITEMS = 400
_MOST_STARTS = 12
_MOST_RIVALS = 2
_LEAST_MISFIT = 0.04  # the sum of squared residual correlations, beyond chance
_REACH = 0.7  # of log-likelihood per person: a maximum further below the highest is no rival


def rival_loadings(table: ParameterTable, moments: ItemMoments, standard: Array) -> Iterator[Array]:
    """`standard`, the (items, factors) start, with one factor's loadings at another maximum for its correlations.

    Where a factor explains its items' correlations, this costs one small matrix product.
    """
    loads = table.measures.max(0)
    for factor, free in enumerate((table.free.loadings >= 0).max(0).T[: len(table.factors)]):
        items = np.flatnonzero(loads[:, factor] & (loads.sum(1) == 1))
        if not 3 < len(items) <= _MOST_ITEMS or free[items].sum() < len(items) - 1:
            continue
        own, among, apart = standard[items, factor], np.ix_(items, items), ~np.eye(len(items), dtype=bool)
        counts, correlations = moments.pair_counts[among][apart], np.where(apart, moments.correlations[among], 1.0)
        misses = ((correlations - outer(own)) * apart) ** 2
        if counts.min() < 10:
            continue
        # With gaps, each pair has a sample of its own, which adds to the misfit that chance gives.
        chance = outer(1 - own**2)[apart] + (1 + outer(own**2)[apart]) * (1 - counts / moments.counts.sum(0).max())
        if misses.sum() < _LEAST_MISFIT + 1.5 * (chance / counts).sum():
            continue
        # Each start takes one badly explained item for the factor itself.
        centres = np.argsort(-misses.sum(1), kind="stable")[:_MOST_STARTS]
        for found in _other_maxima(correlations, np.vstack([own, 0.95 * correlations[centres]])):
            rival = standard.copy()
            rival[items, factor] = np.clip(found * np.sign(found @ own or 1), -0.99, 0.99)
            yield rival


def _other_maxima(correlations: Array, starts: Array) -> list[Array]:
    """The loadings at the best maxima of one factor, other than the one that the first of `starts` leads to."""
    count, size = starts.shape
    free, products = Layout(size).filled(FIXED, 1), np.tile(np.eye(1 + size), (count, 1, 1, 1))
    free.loadings[0, :, 0], free.psi[0] = np.arange(2 * size).reshape(2, size)
    values = Layout(size).defaults(1)
    values.disturbance[:], products[..., 1:, 1:] = 1.0, correlations
    objective = Objective(CellMap(free, values), [batch_from_products(products, np.zeros(size), np.arange(1))])
    floor = np.repeat([-np.inf, 5e-3], size)
    x, llf, _, _ = climb(objective, np.hstack([starts, 1 - starts**2]), floor, steps=60, tolerance=1e-7)
    found = [x[0, :size]]
    for start in np.argsort(-llf):
        is_new = all(abs(abs(x[start, :size]) - abs(known)).max() > 0.08 for known in found)
        if is_new and llf[start] > np.nanmax(llf) - _REACH:
            found.append(x[start, :size])
    return found[1 : 1 + _MOST_RIVALS]
