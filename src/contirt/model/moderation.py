"""Which parameters depend on moderators: those that a further group would have of its own."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array, diagonal
from contirt.data.responses import Responses
from contirt.model.parameters import Parameters
from contirt.model.rows import FIXED, Rows, Variables

_LEAST_SPREAD = 4.0  # a term's sum of squares among an item's respondents; five of them at a level exceed it


def varying_rows(rows: Rows, variables: Variables, held: Array, informed: Array) -> Array:
    """The free rows that are not `held`, and each factor's variance and mean that its other rows make estimable."""
    varies = (rows.free != FIXED) & ~held & (rows.lhs != variables.membership)
    steady, blocks = informed & ~varies, (rows.block[-1] + 1, variables.one)
    is_loading, is_mean = rows.is_loading & rows.acts & informed, rows.rhs == variables.one
    has_unit, has_origin, has_intercept = np.full((3, *blocks), False)
    has_unit[rows.block[is_loading & steady], rows.lhs[is_loading & steady]] = True
    chosen = is_mean & steady & (rows.lhs < len(variables.items))
    has_intercept[rows.block[chosen], rows.lhs[chosen]] = True
    loadings = rows[is_loading]
    np.logical_or.at(has_origin, (loadings.block, loadings.lhs), has_intercept[loadings.block, loadings.rhs])
    is_default = np.isin(rows.lhs, variables.latent) & ~rows.written & ~held
    for linked, chosen in ((has_unit, is_default & (rows.lhs == rows.rhs)), (has_origin, is_default & is_mean)):
        varies[chosen] |= linked[rows.block[chosen], rows.lhs[chosen]]
    return varies


def free_trends(free: Parameters, rows: Rows, cells: Array, varies: Array, seen: Array) -> None:
    """Number the trends of the rows that vary, after the other free parameters. Tied rows have tied trends.

    `cells` is that of `cells_of`, and `seen` that of `seen_terms` for each block.
    """
    size, items = free.cells.max() + 1, seen.shape[-1]
    keys = np.where(rows.free == FIXED, size + np.arange(len(rows)), rows.free)[varies]
    block, ends = rows.block[varies], np.minimum([rows.lhs[varies], rows.rhs[varies]], items)
    seen = np.append(seen, np.full((*seen.shape[:2], 1), True), -1)
    keys = keys[:, None] * seen.shape[1] + np.arange(seen.shape[1])
    known = np.unique(keys[seen[block, :, ends[0]] & seen[block, :, ends[1]]])
    positions = np.where(np.isin(keys, known), size + np.searchsorted(known, keys), FIXED)
    free.trends.cells[block, :, cells[:, varies]] = positions


def nesting_trends(parameters: Parameters, is_loosened: bool) -> Array | None:
    """`Spec.trends` for a refit that shares other parameters.

    A slope that is linear in a moderator cannot quite stand in for an SD that is exponential in it. So a model that
    shares less contains this one only if it keeps those of θ's trends that it cannot estimate.
    """
    trends = parameters.trends
    return np.array([trends.means, diagonal(trends.disturbance)]) if is_loosened else None


def seen_terms(responses: Responses) -> Array:
    """(groups, terms, items): whether an item's respondents vary enough in a term, beyond the terms before it."""
    found = []
    for left in responses.summed(_term_products):
        seen = np.empty(left.shape[1:], dtype=bool)
        for term in range(len(left)):
            seen[term] = left[term, term] > (_LEAST_SPREAD if term else 0)
            left = left - left[term, :, None] * left[term] / np.where(seen[term], left[term, term], np.inf)
        found.append(seen[1:])
    return np.array(found)


def _term_products(responses: Responses) -> Array:
    """(groups, 1 + terms, 1 + terms, items): sums over each item's respondents."""
    found = []
    for grid, members in zip(responses.group_grids, responses.members, strict=True):
        design = np.vstack([np.ones(grid.shape[1]), responses.persons.moderators[:, members]])
        products = (design[:, None] * design).reshape(len(design) ** 2, -1)
        found.append((grid.matrix(1.0 * ~np.isnan(grid.values)) @ products.T).T.reshape(*[len(design)] * 2, -1))
    return np.array(found)
