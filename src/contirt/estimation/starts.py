"""Start values, from principal axes of the items' correlations."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from contirt.arrays import Array, diagonal, gram, outer
from contirt.errors import ModelError
from contirt.estimation.unit_starts import start_units
from contirt.likelihood.batches import Batches, Reduction
from contirt.likelihood.problem import Problem
from contirt.likelihood.scores import scale_persons
from contirt.model.parameters import Parameters
from contirt.model.scale import project
from contirt.model.style import START
from contirt.model.table import ParameterTable

_PAIRED_RESPONSES = 1_000_000  # enough for correlations that only start the search


@dataclass(frozen=True, eq=False)
class ItemMoments:
    """Of the logits, with responses on a bound moved inside, and of binary responses as numbers."""

    counts: Array  # (groups, items)
    means: Array  # (groups, items)
    variances: Array  # (groups, items); the pooled ones where a group has no spread
    correlations: Array  # (items, items), within groups
    pair_counts: Array


def item_moments(problem: Problem) -> ItemMoments:
    """Each group's item means and variances, and pooled pairwise correlations."""
    problem = problem.pilot
    responses, layout, source = problem.responses, problem.table.layout, problem.batches
    if problem.table.has_units or layout.styled or problem.objective.has_terms:
        source = Batches(replace(responses, coding=responses.coding.as_numbers()), Reduction())
    batches, centre = source.reduced, source.centre
    counts, sums, squares = np.zeros((3, len(responses.members), layout.items))
    for batch in batches:
        counts[batch.group] += batch.sum_over_persons(batch.weights[None])[0]
        sums[batch.group] += batch.logits @ (batch.weights * batch.design[0])
        squares[batch.group] += batch.squares @ batch.weights
    means = sums / np.maximum(counts, 1e-9)
    squares -= sums * means
    pooled = squares.sum(0) / np.maximum(counts.sum(0), 1e-9)
    pooled[pooled < 1e-20] = 1.0
    variances = np.where(squares > 1e-6 * pooled * counts, squares / np.maximum(counts, 1e-9), pooled)

    products, pair_counts = np.zeros((2, layout.items, layout.items))
    stride = (
        1 if layout.items < 100 else max(int(sum(batch.grid.values.size for batch in batches) / _PAIRED_RESPONSES), 1)
    )
    for batch in batches if (problem.table.free.loadings >= 0).any() or problem.table.reduced else ():
        if batch.persons is not None and stride > 1:
            batch = batch.take(slice(None, None, stride))
        grid, roots = batch.grid, np.sqrt(batch.weights)
        values = grid.values - grid.per_item(means[batch.group]) * grid.per_person(batch.design[0])
        values = values * grid.per_item(variances[batch.group] ** -0.5) * (1.0 if batch.seen is None else batch.seen)
        products += gram(scale_persons(grid.matrix(values), roots))
        pair_counts += batch.weights.sum() if batch.seen is None else gram(scale_persons(batch.mask, roots))
    diagonal(pair_counts)[:] = 0
    correlations = np.clip(products / np.maximum(pair_counts, 1e-9), -1, 1)
    return ItemMoments(counts, means + centre, variances, correlations, pair_counts)


def variance_floor(table: ParameterTable, moments: ItemMoments, start: Array) -> Array:
    """The least value of each free parameter. A variance that reaches it counts as zero."""
    floors = table.layout.filled(-np.inf, len(table.blocks))
    floors.psi[:] = 1e-4 * moments.variances
    diagonal(floors.disturbance)[:] = 1e-4 * diagonal(table.expand(start).disturbance).max(0)
    floors.cells[table.free.cells < 0] = 0.0
    return np.maximum(table.average(floors), table.least)


def start_values(problem: Problem, moments: ItemMoments, standard: Array, least_unique: float = 0.02) -> Array:
    """A vector near the maximum, for a model without classes, from `standard_loadings`."""
    table, responses = problem.table, problem.responses
    layout = table.layout
    unique = np.maximum(1 - (standard**2).sum(1), least_unique)
    means, scale = table.family.start(moments.means, moments.variances, unique)
    pooled_scale = np.average(scale, axis=0, weights=moments.counts + 1e-9)

    start = layout.defaults(len(table.blocks))
    start.loadings[:] = standard * pooled_scale[:, None]
    start.psi[:] = unique * scale**2
    start.disturbance[:] = np.eye(layout.factors)
    for group in range(1, len(table.blocks)):
        both = (moments.counts[group] > 0) & (moments.counts[0] > 0)
        gaps = (means[group] - means[0]) / pooled_scale
        start.means[group] = np.linalg.lstsq(standard[both], gaps[both], rcond=0.05)[0]
    start.intercepts[:] = means - start.means @ start.loadings[0].T
    unseen = moments.counts == 0
    start.intercepts[unseen] = np.average(start.intercepts, 0, moments.counts + 1e-9)[np.nonzero(unseen)[1]]
    if (higher := table.measured_by & np.outer(*[np.arange(layout.factors) < len(table.factors)] * 2)).any():
        start.paths[:, :, : layout.factors] = loadings = _higher_loadings(standard, moments, higher)
        diagonal(start.disturbance)[:] = np.maximum(1 - (loadings**2).sum(1), 0.1)
    _start_carriers(table, start)
    if table.has_units:
        start_units(table, start, moments.correlations, responses.persons.roles.timeline)
    start.extras[:] = table.family.start_extras(responses.pilot, means)
    start.style[:] = START[: start.style.shape[-1]]
    return _feasible(problem, project(table, start))


def _start_carriers(table: ParameterTable, start: Parameters) -> None:
    """Hand each carried item's start values on to its carrier."""
    named, items = len(table.factors), list(table.variables.carried)
    if items:
        own = slice(named, named + len(items))
        start.paths[:, own, :named], start.means[:, own] = (
            start.loadings[:, items, :named],
            start.intercepts[:, items],
        )
        diagonal(start.disturbance)[:, own] = start.psi[:, items]
        start.loadings[:, items], start.intercepts[:, items] = np.eye(table.layout.factors)[own], 0.0


def _feasible(problem: Problem, x: Array) -> Array:
    """Move the free variances and covariances until they can hold any covariance that the user fixed or tied."""
    table = problem.table
    start, unit = table.expand(x), np.eye(table.layout.factors)
    if not (table.has_units or start.residual.any() or (start.disturbance * (1 - unit)).any()):
        return x
    for _ in range(0 if table.has_units else 200):
        parameters = table.expand(x)
        diagonal(parameters.disturbance)[~diagonal(table.acts.disturbance)] = 1.0
        sizes = outer(np.sqrt(diagonal(parameters.disturbance)))
        values, vectors = np.linalg.eigh(parameters.disturbance / sizes)
        if values.min() > 0.01:
            break
        parameters.disturbance[:] = (vectors * np.maximum(values, 0.05)[:, None]) @ vectors.mT * sizes
        x = table.average(parameters)
    for _ in range(40):
        with np.errstate(all="ignore"):
            if np.isfinite(problem.objective.evaluate(x).llf):
                return x
        x = np.where(table.is_variance, 2 * x, x)
    raise ModelError("The fixed values describe no distribution, as when a correlation reaches 1. Change them.")


def standard_loadings(table: ParameterTable, moments: ItemMoments) -> Array:
    """(items, factors). The factor with most items goes first, and each takes from what those before it left."""
    acts, left = table.measures.max(0), moments.correlations.copy()
    loadings = np.zeros((len(acts), table.layout.factors))
    for factor in np.argsort(-acts.sum(0), kind="stable"):
        items = np.flatnonzero(acts[:, factor])
        among = np.ix_(items, items)
        if moments.pair_counts[among].any():
            found = _principal_axis(left[among], moments.pair_counts[among])
        else:
            found = np.where(table.values.loadings[0, items, factor] < 0, -1, 1) * (0.5 if len(items) > 1 else 0.9)
        later = (acts & (loadings[:, : acts.shape[1]] == 0))[items].sum(1)
        loadings[items, factor] = found * np.where(later > 1, 0.85, 1.0)
        left -= outer(loadings[:, factor])
    return loadings / np.sqrt(np.maximum((loadings**2).sum(1, keepdims=True) / 0.98, 1))


def _principal_axis(correlations: Array, weights: Array) -> Array:
    """Loadings whose products fit the correlations by weighted least squares."""
    weighted = correlations * weights
    # Signs come from the whole graph of items at once, so that weakly linked parts of a bank agree.
    degrees = np.sqrt(abs(weighted).sum(1) + 1e-9)
    graph = weighted / outer(degrees)
    if (weights > 0).sum(1).min() == len(weights) - 1 and len(weights) > 30:
        axis = graph[abs(graph).sum(1).argmax()]
        for _ in range(10):
            axis = graph @ axis + axis
    else:
        from scipy.linalg import eigh

        axis = eigh(graph, subset_by_index=[len(graph) - 1] * 2, check_finite=False)[1][:, 0]
    loadings = np.where(axis * (np.sign(axis).sum() + 0.5) < 0, -0.6, 0.6)
    for _ in range(12):
        loadings = np.clip((loadings + (weighted @ loadings) / (weights @ loadings**2 + 1e-9)) / 2, -0.99, 0.99)
    return np.where(abs(loadings) < 0.1, np.copysign(0.1, loadings), loadings)


def _higher_loadings(standard: Array, moments: ItemMoments, measured_by: Array) -> Array:
    """(factors, factors): each factor's standardised loading on a higher one."""
    scores, loadings = standard / ((standard**2).sum(0) + 1e-9), 0.6 * measured_by
    related = np.clip(scores.T @ moments.correlations @ scores, -0.95, 0.95)
    for factor in np.flatnonzero(measured_by.sum(0) > 1):
        below = np.flatnonzero(measured_by[:, factor])
        if related[np.ix_(below, below)].all():
            loadings[below, factor] = np.clip(
                _principal_axis(related[np.ix_(below, below)], 1 - np.eye(len(below))), -0.9, 0.9
            )
    return loadings
