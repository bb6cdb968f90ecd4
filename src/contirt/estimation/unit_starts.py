"""Start values for what a person's occasions, or a cluster's rows, have in common."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array, diagonal
from contirt.data.units import Timeline
from contirt.model.parameters import Parameters
from contirt.model.table import ParameterTable

_SHARED = 0.5  # of a factor's variance
_OF_RESIDUALS = 0.25


def start_units(table: ParameterTable, start: Parameters, correlations: Array, timeline: Timeline | None) -> None:
    """Share out the variances of `start`, which takes every row for a person of its own."""
    named, count = np.arange(len(table.factors)), table.layout.items
    hidden = (table.variables.of_hidden - count).reshape(len(named), -1) if table.variables.hidden else None
    variances = diagonal(start.disturbance)
    if hidden is not None:
        start.paths[..., hidden.ravel()] = table.values.paths[..., hidden.ravel()]
        variances[:, named], variances[:, hidden[:, 0]] = 1 - _SHARED, _SHARED
    elif timeline is not None:
        start.lags[:] = _SHARED * np.eye(len(named)) * table.acts.lags
    if hidden is not None and timeline is not None and timeline.times is not None:
        _start_growth(table, start, hidden, np.array(timeline.times))
    if table.variables.effects:
        _start_effects(table, start, correlations)


def _start_growth(table: ParameterTable, start: Parameters, hidden: Array, times: Array) -> None:
    powers, count = np.vander(times, hidden.shape[1], increasing=True), len(hidden)
    means = start.means[:, :count].reshape(-1, len(times), count)
    start.means[:, hidden], start.means[:, :count] = (np.linalg.pinv(powers) @ means).mT.repeat(len(times), 0), 0.0
    diagonal(start.disturbance)[:, hidden[:, 1:]] = 0.1 / (powers[:, 1:] ** 2).max(0)
    start.cells[:] = start.scaled(np.full(start.means.shape, _SHARED**-0.5)).cells  # the level's variance is 1


def _start_effects(table: ParameterTable, start: Parameters, correlations: Array) -> None:
    named, items = table.variables, list(table.variables.effects)
    effects, variances = named.of_effects - len(named.items), diagonal(start.disturbance)
    start.loadings[:, items, effects] = 1.0
    variances[:, effects] = _OF_RESIDUALS * start.psi[:, items]
    start.psi[:, items] *= 1 - _OF_RESIDUALS
    if not table.as_lavaan:
        return
    # lavaan's second level has the intercepts, and factors that only the effects measure.
    moved = table.free.means[:, effects] >= 0
    own = np.where(
        np.isin(items, named.carried),
        start.means[:, named.observed[items] - len(named.items)],
        start.intercepts[:, items],
    )
    start.means[:, effects] = own * moved
    start.intercepts[:, items] *= ~moved
    start.means[:, named.observed[np.intersect1d(items, named.carried).astype(int)] - len(named.items)] = 0.0
    sds = np.sqrt((start.loadings[0, items, : len(named.factors)] ** 2).sum(1) + start.psi[0, items])
    for factor in np.flatnonzero(table.measured_by[effects].any(0)):
        own = table.measured_by[effects, factor]
        first = np.array(items)[own]
        start.paths[:, effects[own], factor] = (
            0.4 * sds[own] * np.where(correlations[first[0], first] < 0, -1, 1) ** (first != first[0])
        )
