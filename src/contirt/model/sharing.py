"""Which rows are one parameter, and which means and variances that makes estimable."""

from __future__ import annotations

from collections import Counter

import numpy as np

from contirt.arrays import Array
from contirt.errors import ModelError, listed, shown
from contirt.model.rows import FIXED, Rows, Variables
from contirt.model.spec import Spec

ANCHORED = -1  # fixed item parameters set the scale, not a factor's own variance or mean


def shared_rows(rows: Rows, spec: Spec, variables: Variables) -> Array:
    """Which rows of a template are one parameter in all of several blocks."""
    _refuse_lone_labels(spec)
    count, equal = len(variables.items), {*spec.equal, *(["alpha"] if spec.preset.slope else [])}
    is_extra = rows.source >= variables.first_extra
    kinds = {
        "alpha": rows.is_loading,
        "b": (rows.target < count) & ((rows.source == variables.one) | is_extra),
        "a": (rows.target < count) & (rows.source == rows.target),
    }
    shared = np.full(len(rows), False)
    for name in equal:
        freed = [variables.items.index(item) for item, names in spec.free.items() if {name, "alpha"} & {*names}]
        shared |= kinds[name] & ~np.isin(rows.target, freed)
    if len(labelled := np.flatnonzero(rows.label != "")):
        apart = set(rows.label[labelled[~shared[labelled]]])
        if split := [row for row in labelled if shared[row] and rows.label[row] in apart]:
            names = dict.fromkeys(variables.numbered[target].name for target in rows.target[split])
            raise ModelError(
                f"A label in model= ties a parameter of {listed(names)}, which equal= shares, to one that "
                "is not shared. Remove the label, or share or free all that it ties."
            )
    return shared


def _refuse_lone_labels(spec: Spec) -> None:
    """In lavaan such a label would make the parameter equal across groups, and here it would do nothing."""
    labelled = [s for s in (spec.syntax.statements if spec.syntax else ()) if isinstance(s.modifier, str)]
    uses = Counter(statement.modifier for statement in labelled)
    for statement in labelled:
        if uses[statement.modifier] == 1:
            raise statement.refuse(
                f"the label {shown(statement.modifier)} is used once, and labels tie parameters within a group or "
                "class only. Remove it. Share item parameters with equal=, and test others with fit.wald_test()."
            )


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
    unit = _roots(blocks, factors, scale[slopes], rows.free[slopes])
    origin = _roots(blocks, factors, scale[of_items], intercepts[rows.block[of_items], rows.rhs[of_items]])
    is_default = (rows.lhs >= count) & (rows.lhs < variables.one) & ~rows.written
    for roots, chosen in ((unit, rows.rhs == rows.lhs), (origin, rows.rhs == variables.one)):
        places = np.flatnonzero(is_default & chosen)
        places = places[roots[scale[places]] != scale[places]]
        rows.free[places] = own[places]
    return unit.reshape(blocks, factors), origin.reshape(blocks, factors)


def _roots(blocks: int, factors: int, scales: Array, keys: Array) -> Array:
    """For each scale, the first that shared `keys` link it to; ANCHORED if they link it to a fixed value."""
    roots = np.arange(blocks * factors)
    roots[scales[keys == FIXED]] = ANCHORED
    if blocks == 1:
        return roots
    scales, keys = scales[keys != FIXED], keys[keys != FIXED]
    parameter = np.unique(keys * factors + scales % factors, return_inverse=True)[1]
    while True:
        least = np.full(len(parameter), len(roots))
        np.minimum.at(least, parameter, roots[scales])
        if (least[parameter] >= roots[scales]).all():
            return roots
        np.minimum.at(roots, scales, least[parameter])
