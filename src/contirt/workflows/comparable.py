"""Whether two likelihoods are of the same data."""

from __future__ import annotations

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.responses import Responses
from contirt.inference.solution import Solution


def response_difference(one: Responses, other: Responses) -> str | None:
    """What keeps these from being the same responses, as the object of "they differ in"."""
    if set(one.coding.items) != set(other.coding.items):
        return "their items"
    order = item_order(one, other)
    if difference := one.coding.difference(other.coding.take(order)):
        return f"{difference[0]}="
    if one.nobs != other.nobs:
        return f"their rows ({one.nobs:,} and {other.nobs:,} persons; a row without a group or covariate is left out)"
    if one.moments or other.moments:
        if not (one.moments and other.moments):
            return "their data, which is moments for only one of them"
        means = (one.moments.mean, other.moments.mean[order])
        covs = (one.moments.cov, other.moments.cov[order][:, order])
        return None if are_same(*means) and are_same(*covs) else "their moments"
    rows, matching = matched_rows(one, other)
    if not all(map(are_same, _cells(one, rows, np.arange(len(order))), _cells(other, matching, np.argsort(order)))):
        return "their rows or responses"
    if not are_same(one.persons.row_weights()[rows], other.persons.row_weights()[matching]):
        return "weights= (which are normalised within each group)"
    return None


def step_difference(one: Responses, other: Responses) -> str | None:
    """The same for the steps of the same responses."""
    (rows, matching), order = matched_rows(one, other), item_order(one, other)
    if not are_same(_steps(one, rows, np.arange(len(order))), _steps(other, matching, order)):
        return "step=" + " (which is found for each group)" * bool(one.coding.group_steps or other.coding.group_steps)
    return None


def data_difference(first: Solution, second: Solution) -> str | None:
    """The same for all that keeps two likelihoods from comparing."""
    one, other = first.responses, second.responses
    if (difference := response_difference(one, other)) or one.moments:
        return difference
    rows, matching = matched_rows(one, other)
    if not are_same(_strata(one, rows), _strata(other, matching)):
        return "strata="
    if not are_same(_clusters(one, rows), _clusters(other, matching)):
        return "cluster="
    if not are_same(_stratum_sizes(one, rows), _stratum_sizes(other, matching)):
        return "the clusters of their strata= (a row that is left out still counts there)"
    if one.coding.rounding != other.coding.rounding:
        return f"rounding= ({one.coding.rounding} and {other.coding.rounding})"
    if one.coding.boundary != other.coding.boundary:
        return f"boundary= ({one.coding.boundary!r} and {other.coding.boundary!r})"
    if one.coding.heaps != other.coding.heaps and not one.coding.rounding:
        return "heaps= (whose responses alone have a probability, unless both have rounding=True)"
    if difference := step_difference(one, other):
        return difference
    if not one.is_linear and first.spec.quadrature_points != second.spec.quadrature_points:
        return "quadrature_points="
    return None


def are_same(one: Array, other: Array) -> bool:
    """But for rounding."""
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-9, atol=1e-12, equal_nan=True)


def item_order(one: Responses, other: Responses) -> Array:
    """Where `other` has each of `one`'s items."""
    places = {item: place for place, item in enumerate(other.coding.items)}
    return np.array([places[item] for item in one.coding.items])


def matched_rows(one: Responses, other: Responses) -> tuple[Array, Array]:
    """The persons in each likelihood: paired by their labels if those are the same, else in order."""
    rows, matching = np.flatnonzero(one.persons.counted), np.flatnonzero(other.persons.counted)
    labels, others = one.persons.index[rows], other.persons.index[matching]
    if not labels.equals(others) and labels.is_unique and others.is_unique and labels.isin(others).all():
        matching = matching[others.get_indexer(labels)]
    return rows, matching


def _cells(responses: Responses, rows: Array, item_ranks: Array) -> tuple[Array, Array, Array]:
    """The responses of these persons, in an order that does not depend on how they are stored."""
    grid = responses.grid.take(rows)
    found = grid.entries(~np.isnan(grid.values))
    items = item_ranks[found.item]
    order = np.argsort(found.person.astype(np.int64) * len(item_ranks) + items, kind="stable")
    return np.bincount(found.person, minlength=len(rows)), items[order], found.values[order]


def _steps(responses: Responses, rows: Array, order: Array) -> Array:
    """For each of these persons, a number that tells the steps and margins of their items from any others."""
    marks = np.sqrt(np.arange(2, 2 + 2 * len(order)))
    sums = np.array([np.log(np.append(each.step[order], each.margin[order])) @ marks for each in responses.codings])
    return sums[0 * rows if responses.persons.group is None else responses.persons.group[rows]]


def _clusters(responses: Responses, rows: Array) -> Array:
    cluster = responses.persons.cluster
    return np.arange(len(rows)) if cluster is None else pd.factorize(cluster[rows])[0]


def _strata(responses: Responses, rows: Array) -> Array:
    stratum = responses.persons.stratum
    return np.empty(0) if stratum is None else pd.factorize(stratum[rows])[0]


def _stratum_sizes(responses: Responses, rows: Array) -> Array:
    persons = responses.persons
    return np.empty(0) if persons.stratum is None else persons.stratum_sizes()[persons.stratum[rows]]
