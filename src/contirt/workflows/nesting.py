"""Whether one model lies within another of the same data."""

from __future__ import annotations

import numpy as np
import pandas as pd

from contirt.arrays import Array, diagonal
from contirt.inference.solution import Solution
from contirt.model.parameters import Parameters
from contirt.model.rows import FIXED
from contirt.model.table import ParameterTable
from contirt.workflows.comparable import are_same, item_order, matched_rows


def structures_match(restricted: ParameterTable, general: ParameterTable) -> bool:
    """Whether both have the same factors and paths among them, so that their constraints can be compared."""
    count = len(general.factors)
    if (
        len(restricted.factors) != count
        or restricted.structural[count:] != general.structural[count:]
        or general.constraints
    ):
        return False
    among = [table.acts.paths[0, :, :count] for table in (restricted, general)]
    return count == 1 or (restricted.factors == general.factors and np.array_equal(among[0], among[1]))


def nesting_obstacle(restricted: Solution, general: Solution) -> str | None:
    """Why no χ² test of `restricted` against `general` is valid, if that can be seen. Their data is the same."""
    inner, outer = restricted.table, general.table
    if (restricted.spec.classes or 1) != (general.spec.classes or 1):
        return "they have different numbers of classes (see ct.select_classes)"
    if (inner.family.names != outer.family.names[item_order(restricted.responses, general.responses)]).any():
        return "a binary item has another curve where its residual is correlated (test that by fit.t_test)"
    if inner.npar == outer.npar:
        return "they have equally many parameters"
    uses = [
        (each.spec.style, each.responses.coding.heaps, each.responses.coding.coarser_steps)
        for each in (restricted, general)
    ]
    if uses[0] != uses[1]:
        return "they differ in style, heaps or steps, whose absence is a boundary (see bic, or ct.cross_validate)"
    if (inner.has_units or outer.has_units) and (obstacle := _unit_obstacle(restricted, general)):
        return obstacle
    if inner.layout.moderators or outer.layout.moderators:
        return _moderated_obstacle(restricted, general)
    return _obstacle_in_blocks(restricted, general)


def _unit_obstacle(restricted: Solution, general: Solution) -> str | None:
    """What rows share must nest too."""
    inner, outer = restricted.table, general.table
    units = [each.responses.persons.units for each in (restricted, general)]
    pairs = zip(units, matched_rows(restricted.responses, general.responses), strict=True)
    codes = [pd.factorize(own.of_rows[rows])[0] for own, rows in pairs if own is not None]
    if len(codes) < 2 or not are_same(*codes) or inner.layout.occasions != outer.layout.occasions:
        return "they join the rows into different persons or clusters"
    if general.spec.growth and not 0 < restricted.spec.growth <= general.spec.growth:
        return "the larger model has the stricter curve of growth"
    if inner.acts.repeats.any() and not outer.acts.repeats.any():
        return "only the smaller model has lagged residuals"
    if restricted.spec.growth and general.spec.growth > restricted.spec.growth:
        return "the curve's variance is on its boundary in the smaller model (see bic, or fit.t_test of its mean)"
    return None


def _moderated_obstacle(restricted: Solution, general: Solution) -> str | None:
    """Slopes along moderators must nest too."""
    inner, outer = restricted.table, general.table
    rows, matching = matched_rows(restricted.responses, general.responses)
    if not _spans(general.responses.persons.moderators[:, matching], restricted.responses.persons.moderators[:, rows]):
        return "the smaller model has a moderator that the larger lacks"
    if (obstacle := _obstacle_in_blocks(restricted, general)) or not inner.layout.moderators:
        return obstacle
    if (inner.layout.unmoderated, inner.items, len(inner.blocks)) != (
        outer.layout.unmoderated,
        outer.items,
        len(outer.blocks),
    ):
        return None
    trends, free = restricted.parameters.trends, outer.free.trends
    is_held = (free.cells == FIXED).all(1) & trends.cells.any(1)
    if inner.layout == outer.layout:
        is_held &= (trends.cells != outer.values.trends.cells).any(1)
    held = Parameters(trends.layout, is_held)
    # The items' own slopes can stand in for θ's exactly if the moderators only sort persons into groups.
    design = general.responses.persons.moderators[:, matching]
    are_groups, loose = np.unique(design, axis=1).shape[1] == len(design) + 1, (free.coefs >= 0).min((0, 1, 3))
    factors = trends.layout.factors
    if are_groups and loose[:factors].all():
        diagonal(held.disturbance)[:] = False
    if loose[factors] and (are_groups or not trends.loadings.any()):
        held.means[:] = False
    return "the larger model lacks a slope that the smaller has (see ct.invariance)" if is_held.any() else None


def _obstacle_in_blocks(restricted: Solution, general: Solution) -> str | None:
    inner, outer = restricted.table, general.table
    blocks = _containing_blocks(restricted, general)
    if blocks is None:
        return "they divide the persons into different groups"
    if not _has_covariates_of(restricted, general):
        return "the smaller model has a covariate that the larger lacks"
    if structures_match(inner, outer) and not _meets_constraints(restricted, general, blocks):
        return "the larger model has a constraint that the smaller lacks"
    return None


def _containing_blocks(restricted: Solution, general: Solution) -> Array | None:
    """The block of `restricted` that holds each block of `general`, if there is one."""
    inner, outer, count = restricted.responses.persons.group, general.responses.persons.group, len(general.table.blocks)
    if inner is None:
        return np.arange(count) % len(restricted.table.blocks)
    rows, matching = matched_rows(restricted.responses, general.responses)
    outer = np.zeros(len(matching), dtype=int) if outer is None else outer[matching]
    groups, classes = np.zeros(len(general.responses.members), dtype=int), general.table.layout.classes
    groups[outer] = inner[rows]
    blocks = groups.repeat(classes) * classes + np.arange(count) % classes
    return blocks if (groups[outer] == inner[rows]).all() else None


def _has_covariates_of(restricted: Solution, general: Solution) -> bool:
    """Whether each covariate of `restricted` is a linear function of those of `general`."""
    rows, matching = matched_rows(restricted.responses, general.responses)
    return all(
        _spans(
            getattr(general.responses.persons, kind)[:, matching], getattr(restricted.responses.persons, kind)[:, rows]
        )
        for kind in ("covariates", "class_covariates")
    )


def _spans(outer: Array, inner: Array) -> bool:
    if not inner.size:
        return True
    inner, outer = (inner - inner.mean(1, keepdims=True)).T, (outer - outer.mean(1, keepdims=True)).T
    return bool(((inner - outer @ np.linalg.lstsq(outer, inner)[0]).std(0) <= 1e-7 * inner.std(0)).all())


def _meets_constraints(restricted: Solution, general: Solution, blocks: Array) -> bool:
    """Whether the restricted estimates are a point of the general model, on some scale of θ in each block."""
    from scipy.optimize import least_squares

    table, factors = general.table, general.table.layout.factors
    placed = _in_layout_of(restricted, general, blocks)
    if placed is None:
        return False
    bears = table.layout.filled(False, len(blocks))
    bears.coefs[:], bears.psi[:] = table.answered[:, None], table.answered
    bears.paths[:] = bears.disturbance[:] = bears.residual[:] = True
    if not set(restricted.table.covariates) <= set(table.covariates):  # coded in another way, so slopes don't pair up
        bears.paths[..., factors + 1 :] = bears.coefs[:, factors + 1 :] = False
    counts = np.maximum(table.collect(bears.cells * 1.0), 1)

    def misses(change: Array) -> Array:
        scale, shift = change.reshape(2, -1, factors)
        cells = placed.scaled(scale).shifted(shift).cells * bears.cells
        return (cells - table.expand(table.collect(cells) / counts).cells)[bears.cells]

    signs = np.where((placed.loadings * general.parameters.loadings).sum(1) < 0, -1.0, 1.0)
    found = least_squares(misses, np.append(signs, 0 * signs), ftol=1e-12, xtol=1e-12, gtol=1e-12)
    return bool(abs(found.fun).max() < 1e-6)


def _in_layout_of(restricted: Solution, general: Solution, blocks: Array) -> Parameters | None:
    """The restricted estimates as the general model's cells; None if it has no cell for one of them."""
    inner, layout = restricted.parameters[blocks], general.table.layout
    order, given = item_order(general.responses, restricted.responses), layout.factors + 1
    placed, among = layout.filled(0.0, len(blocks)), order[list(layout.correlated)]
    if not set(inner.layout.correlated) <= set(among):
        return None
    placed.coefs[:, :given], placed.psi[:] = inner.coefs[:, :given, order], inner.psi[:, order]
    placed.style[:] = inner.style
    placed.paths[..., :given], placed.disturbance[:] = inner.paths[..., :given], inner.disturbance
    if len(among):
        placed.residual[:] = inner.residual_cov()[:, among[:, None], among] * (1 - np.eye(len(among)))
    if inner.layout.direct and not layout.direct:
        return None
    for old, name in enumerate(restricted.table.covariates, given):
        if name in general.table.covariates:
            new = given + general.table.covariates.index(name)
            placed.paths[..., new] = inner.paths[..., old]
            if inner.layout.direct:
                placed.coefs[:, new] = inner.coefs[:, old, order]
    return placed
