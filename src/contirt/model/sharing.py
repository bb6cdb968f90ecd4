"""Which rows are one parameter, and which means and variances that makes estimable."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array
from contirt.data.items import FEWEST_RESPONSES
from contirt.data.responses import Responses
from contirt.errors import ModelError, shown
from contirt.model.parameters import Layout
from contirt.model.rows import FIXED, Rows, Variables
from contirt.model.spec import ITEM_PARAMETERS, Spec
from contirt.model.stated import Numbers, named_rows

ANCHORED = -1  # fixed item parameters set the scale, not a factor's own variance or mean


def shared_rows(rows: Rows, spec: Spec, variables: Variables, numbers: Numbers) -> Array:
    """Which rows are one parameter with the reference block's. A label in a later block says otherwise."""
    equal, syntax = {*spec.equal, *(["alpha"] if spec.preset.slope else [])}, spec.syntax
    stands_for, is_factor = variables.item_of.copy(), np.isin(rows.target, [*variables.latent, *variables.of_hidden])
    stands_for[variables.of_effects] = variables.effects
    item = stands_for[rows.target]
    # lavaan shares the intercepts and residuals of all that the model explains, and the CRM those of indicators.
    is_explained = np.full(len(variables.items) + 1, True)
    if syntax:
        is_explained[:-1] = [
            name not in syntax.exogenous if spec.preset.is_lavaan else name in syntax.indicators
            for name in variables.items
        ]
    of_item, is_mean, is_variance = (item >= 0) & is_explained[item], rows.op == "~1", rows.lhs == rows.rhs
    is_covariance = rows.is_covariance & ~is_variance
    kinds = {
        "alpha": rows.is_loading & ~np.isin(rows.lhs, variables.of_hidden),
        "b": of_item & (is_mean | (rows.source >= variables.first_extra)),
        "a": of_item & is_variance,
        "residual_covariances": of_item & is_covariance,
        "regressions": (rows.op == "~") & (rows.lhs != variables.membership),
        "lv_variances": is_factor & is_variance,
        "lv_covariances": is_factor & is_covariance,
        "means": is_factor & is_mean,
    }
    shared = np.full(len(rows), False)
    for name, chosen in kinds.items():
        freed = [variables.items.index(item) for item, names in spec.free.items() if {name, "alpha"} & {*names}]
        is_freed = chosen & np.isin(item, freed if name in ITEM_PARAMETERS else [])
        _refuse_tied(rows[is_freed], name, variables)
        shared |= chosen & ~is_freed & (name in equal)
    for text in spec.partial:
        if not (chosen := named_rows(rows, variables, numbers, text) | (rows.label == text)).any():
            raise ModelError(
                f"group_partial= has {shown(text)}, which is no parameter of the model. Name each as in "
                "'visual=~x2' or 'x7~1'."
            )
        shared &= ~chosen
    return shared & ((rows.label == "") | (rows.block == 0))


def _refuse_tied(freed: Rows, name: str, variables: Variables) -> None:
    for label in {*freed.label[freed.block == 0]} & {*freed.label[freed.block > 0]} - {""}:
        item = variables.numbered[freed.target[freed.label == label][0]].name
        raise ModelError(
            f"The label {shown(label)} in model= is one parameter in every block, so free= cannot free the {name} of "
            f"{shown(item)}. Remove one of them, or give each block its own label, as in c(a, b)."
        )


def borrowing(responses: Responses, spec: Spec, blocks: int) -> Array:
    """(blocks, items): where an item is too thin for parameters of its own, and another group has more of it.

    A pooled bank also lends to the groups that never saw an item, so that it can be scored in them.
    """
    if spec.classes:
        return np.full((blocks, len(responses.coding.items)), False)
    counts = responses.item_counts
    is_thin = (counts < FEWEST_RESPONSES) & ((counts > 0) | spec.pool) & (len(responses.members) > 1)
    return is_thin & (np.arange(blocks)[:, None] != counts.argmax(0)) & (not spec.preset.is_lavaan)


def lend(keys: Array, rows: Rows, cells: Array, layout: Layout, spec: Spec, borrows: Array, lender: Array) -> None:
    """Give a borrowing item's rows the `keys` of its lender's: its ψ, and its α and b where those link the groups."""
    lent = layout.filled(False)
    lent.loadings[:], lent.psi[:] = "alpha" in spec.equal, True
    lent.intercepts[:] = lent.extras[:] = "b" in spec.equal
    chosen = np.flatnonzero(lent.cells[cells] & (rows.label == ""))
    chosen = chosen[borrows[rows.block[chosen], rows.target[chosen]]]
    by_cell = np.full((len(borrows), layout.size), FIXED)
    by_cell[rows.block, cells] = keys
    theirs = by_cell[lender[rows.target[chosen]], cells[chosen]]
    keys[chosen] = np.where(theirs == FIXED, keys[chosen], theirs)


def identify(rows: Rows, variables: Variables, informed: Array, own: Array | None) -> tuple[Array, Array]:
    """Free each variance and mean that fixed or shared item parameters make estimable, as the parameter `own`.

    A scale is a factor in a block, numbered block by block. Returns, as (blocks, factors), the scale whose fixed
    variance sets each one's unit and the one whose fixed mean sets its origin, or ANCHORED.
    Without `own` it frees nothing.
    """
    count, factors, blocks = len(variables.items), variables.one - len(variables.items), rows.block[-1] + 1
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
    is_default = np.isin(rows.lhs, variables.latent) & ~rows.written & (rows.free == FIXED)
    for roots, chosen in ((unit, rows.rhs == rows.lhs), (origin, rows.rhs == variables.one)):
        places = np.flatnonzero(is_default & chosen)
        places = places[roots[scale[places]] != scale[places]]
        if own is not None:
            rows.free[places] = own[places]
    return unit.reshape(blocks, factors), origin.reshape(blocks, factors)


def follow_reference(rows: Rows, variables: Variables, cells: Array, shared: Array) -> None:
    """Make each `shared` variance and mean of a factor the reference block's again, whatever `identify` freed."""
    is_scale = np.isin(rows.lhs, variables.latent) & ((rows.rhs == rows.lhs) | (rows.rhs == variables.one))
    first = dict(zip(cells[is_scale & (rows.block == 0)], rows.free[is_scale & (rows.block == 0)], strict=True))
    rows.free[is_scale & shared] = [first[cell] for cell in cells[is_scale & shared]]


def scale_hidden(rows: Rows, variables: Variables, unit: Array, origin: Array, occasions: int) -> None:
    """Give each hidden factor the scale of the one that it is part of.

    In a growth model a disturbance may vanish, so the first group's level holds the scale while it is fitted.
    """
    hidden = variables.of_hidden.reshape(len(variables.factors), -1)
    for factor, numbers in enumerate(hidden - len(variables.items)):
        unit[:, numbers], origin[:, numbers] = unit[:, [factor]], ANCHORED
        if occasions:
            origin[:, numbers[0]], level = origin[:, factor], hidden[factor, 0]
            for roots, other, value in ((unit, level, 1.0), (origin, variables.one, 0.0)):
                if roots[0, factor] != ANCHORED:
                    chosen = rows.free == rows.free[(rows.lhs == level) & (rows.rhs == other)][0]
                    rows.free[chosen], rows.value[chosen] = FIXED, value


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
