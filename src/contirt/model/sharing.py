"""Which rows are one parameter, and which means and variances that makes estimable."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array
from contirt.errors import ModelError, shown
from contirt.model.rows import FIXED, Rows, Variables
from contirt.model.spec import Spec

ANCHORED = -1  # fixed item parameters set the scale, not a factor's own variance or mean


def shared_rows(rows: Rows, spec: Spec, variables: Variables) -> Array:
    """Which rows of a template are one parameter in all of several blocks."""
    count, equal = len(variables.items), {*spec.equal, *(["alpha"] if spec.preset.slope else [])}
    is_extra = rows.source >= variables.first_extra
    kinds = {
        "alpha": rows.is_loading,
        "b": (rows.target < count) & ((rows.source == variables.one) | is_extra),
        "a": (rows.target < count) & (rows.source == rows.target),
    }
    shared = np.full(len(rows), False)
    for name, chosen in kinds.items():
        freed = [variables.items.index(item) for item, names in spec.free.items() if {name, "alpha"} & {*names}]
        is_freed = chosen & np.isin(rows.target, freed) if freed else np.full(len(rows), False)
        if tied := [row for row in np.flatnonzero(is_freed) if rows.label[row] and rows.label[row][:2] != "c("]:
            raise ModelError(
                f"The label {shown(rows.label[tied[0]])} in model= is one parameter in every block, so free= cannot "
                f"free the {name} of {shown(variables.items[rows.target[tied[0]]])}. Remove one of them, or give each "
                "block its own label, as in c(a, b)."
            )
        shared |= chosen & ~is_freed & (name in equal)
    return shared


def label_blocks(rows: Rows, blocks: int, *, single_class: bool) -> None:
    """Give each block its own of the labels in a `c(...)`. The one class that a mixture starts from has the first."""
    for row in np.flatnonzero(rows.label != ""):
        if (label := rows.label[row]).startswith("c("):
            if len(names := label[2:-1].split(",")) != blocks and not single_class:
                raise ModelError(
                    f"{label} in model= has {len(names)} labels, and the model has {blocks} groups or classes. "
                    "Give one for each, the reference's first."
                )
            rows.label[row] = names[rows.block[row]]


def identify(rows: Rows, variables: Variables, informed: Array, own: Array) -> tuple[Array, Array]:
    """Free each variance and mean that fixed or shared item parameters make estimable, as the parameter `own`.

    A scale is a factor in a block, numbered block by block. Returns, as (blocks, factors), the scale whose fixed
    variance sets each one's unit and the one whose fixed mean sets its origin, or ANCHORED.
    """
    count, factors, blocks = len(variables.items), len(variables.factors), rows.block[-1] + 1
    scale = rows.block * factors + rows.lhs - count
    slopes = np.flatnonzero(rows.is_loading & informed & rows.acts)
    of_items, intercepts = slopes[rows.rhs[slopes] < count], np.zeros((blocks, count), dtype=int)
    is_intercept = (rows.rhs == variables.one) & (rows.lhs < count)
    intercepts[rows.block[is_intercept], rows.lhs[is_intercept]] = rows.free[is_intercept]
    unit = _roots(blocks * factors, scale[slopes], rows.free[slopes])
    # The intercept of an item on several factors links none of them to another.
    at = rows.block[of_items], rows.rhs[of_items]
    loadings = np.zeros((blocks, count), dtype=int)
    np.add.at(loadings, at, 1)
    which = np.where(loadings.max(0)[at[1]] > 1, 1 + scale[of_items] % factors, 0)
    origin = _roots(
        blocks * factors,
        scale[of_items],
        np.where(intercepts[at] == FIXED, FIXED, intercepts[at] * (factors + 1) + which),
    )
    is_default = (rows.lhs >= count) & (rows.lhs < variables.one) & ~rows.written
    for roots, chosen in ((unit, rows.rhs == rows.lhs), (origin, rows.rhs == variables.one)):
        places = np.flatnonzero(is_default & chosen)
        places = places[roots[scale[places]] != scale[places]]
        rows.free[places] = own[places]
    return unit.reshape(blocks, factors), origin.reshape(blocks, factors)


def _roots(count: int, scales: Array, keys: Array) -> Array:
    """For each scale, the first that shared `keys` link it to; ANCHORED if they link it to a fixed value."""
    roots = np.arange(count)
    roots[scales[keys == FIXED]] = ANCHORED
    if count == 1:
        return roots
    scales, keys = scales[keys != FIXED], keys[keys != FIXED]
    parameter = np.unique(keys, return_inverse=True)[1]
    while True:
        least = np.full(len(parameter), len(roots))
        np.minimum.at(least, parameter, roots[scales])
        if (least[parameter] >= roots[scales]).all():
            return roots
        np.minimum.at(roots, scales, least[parameter])
