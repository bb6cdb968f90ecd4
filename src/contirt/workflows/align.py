"""Alignment: many groups on one scale, without assuming that any item is invariant."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from contirt.arrays import Array, diagonal
from contirt.calibration import Calibration
from contirt.errors import ModelError, listed, require_level
from contirt.inference.few_clusters import Reference
from contirt.inference.quantities import Quantities
from contirt.inference.solution import Solution
from contirt.model.building import build_table
from contirt.model.parameters import Parameters
from contirt.model.sharing import ANCHORED
from contirt.results import Fit, announced
from contirt.scoring.model import ScoringModel
from contirt.workflows.align_loss import AlignmentLoss
from contirt.workflows.common import (
    printed,
    refit,
    require_groups,
    require_unpooled,
    require_untied,
    solution_of,
)
from contirt.workflows.measurement import require_measurement, without_markers


@dataclass(frozen=True, eq=False, repr=False)
class Alignment:
    """The result of `ct.align`.

    Attributes
    ----------
    table
        A row per (block, item): the aligned `a b alpha`; `alpha_pvalue` and `b_pvalue`, which test the loading and
        the intercept against the mean of the groups where it is invariant; and `flagged`, if either differs.
    latent
        A row per group: `mean var mean_se var_se` on the reference's scale.
    calibration
        The aligned model, which scores every group on that scale.
    fit
        The configural fit, whose likelihood the aligned model shares.
    """

    table: pd.DataFrame
    latent: pd.DataFrame
    calibration: Calibration
    fit: Fit

    def __repr__(self) -> str:
        flagged = self.table.index[self.table["flagged"]]
        blocks: dict[object, list[object]] = {}
        for block, item in flagged:
            blocks.setdefault(item, []).append(block)
        notes = [f"{len(flagged)} of {len(self.table)} pairs of a group and an item are not invariant."]
        notes += [f"  {item}: {listed(where)}" for item, where in blocks.items()]
        return printed("Aligned groups", self.latent, notes)


def align(fit: Fit, *, level: float = 0.001) -> Alignment:
    """Choose each group's mean and variance so that few item parameters differ much (Asparouhov and Muthén).

    It starts from the configural model, and assumes that most parameters are nearly invariant.

    Parameters
    ----------
    fit
        A fit with `group=`, at any level of invariance. Several factors are aligned one by one, so no item may load
        on two.
    level
        A parameter is flagged if its p-value is below this. The default allows for there being many.
    """
    solution = solution_of(fit, "ct.align")
    require_groups(solution, "ct.align")
    require_measurement(solution, "ct.align")
    require_level(level)
    require_unpooled(solution, "ct.align")
    require_untied(solution, "ct.align")
    _require_independent_groups(solution)
    if solution.spec.preset.scale == "marker":
        solution = without_markers(refit(solution, equal=(), partial=()))
    _require_alignable(solution)
    solution = refit(solution, equal=())
    configural = fit if solution is fit.solution else announced(solution)
    quantities, model = Quantities(solution), ScoringModel.of(solution)
    table, (blocks, items, factors) = solution.table, quantities.items.rows
    scale, shift, errors = np.ones(table.unit.shape), np.zeros(table.unit.shape), np.zeros((2, *table.unit.shape))
    pvalues = np.full((2, *table.answered.shape), np.nan)
    for factor in np.unique(factors):
        own = np.unique(items[factors == factor])
        found = _align_factor(quantities, model.marginal, factor, own, level)
        scale[:, factor], shift[:, factor], errors[..., factor], pvalues[..., own] = found

    model = replace(model, parameters=model.parameters.scaled(scale).shifted(shift), one_scale=True)
    aligned = quantities.items.frame(quantities.items.values(model.marginal))
    aligned["alpha_pvalue"], aligned["b_pvalue"] = pvalues[:, blocks, items]
    aligned["flagged"] = (pvalues[:, blocks, items] < level).any(0)
    latent = configural.latent_params().drop(columns="proportion")
    columns = model.marginal.means, diagonal(model.marginal.disturbance), *errors
    latent[["mean", "var", "mean_se", "var_se"]] = np.column_stack([column.ravel() for column in columns])
    measured = np.tile(table.acts.loadings.any((0, 1)), len(table.blocks))
    return Alignment(aligned, latent[measured], Calibration(model), configural)


def _require_independent_groups(solution: Solution) -> None:
    if solution.table.layout.moderators:
        raise ModelError("ct.align aligns groups, and this fit has moderators too. Leave them out, or use ct.dif.")
    if solution.table.has_units:
        raise ModelError("ct.align aligns independent groups of one level. Use ct.dif, or ct.crm with cluster=.")


def _require_alignable(solution: Solution) -> None:
    responses, spec = solution.responses, solution.spec
    if spec.preset.is_lavaan and solution.has_paths:
        raise ModelError(
            "ct.align sets each factor's whole mean and variance, and in this model paths explain part of them. "
            "Fit the factors without the paths, or use ct.crm(model=)."
        )
    table = build_table(responses, replace(spec, equal=()))
    loads = table.measures & table.answered[..., None]
    if (several := loads.any(0).sum(1) > 1).any():
        raise ModelError(
            f"ct.align needs each item on one factor, unlike {listed(responses.coding.index[several])}. "
            "Drop the cross-loadings, or use ct.dif."
        )
    partly_fixed = (table.unit == ANCHORED).any(0) & (loads & (table.free.loadings >= 0)).any((0, 1))
    if partly_fixed.any() or (table.origin == ANCHORED).any():
        raise ModelError("ct.align sets the scale itself. Leave the fixed loadings and b out of model= and fixed=.")
    if not build_table(responses, replace(spec, equal=("alpha", "b"), free={})).one_scale:
        raise ModelError(
            "No chain of common items joins all the groups, so they cannot be aligned. Align each set apart."
        )


def _align_factor(
    quantities: Quantities, marginal: Parameters, factor: int, items: Array, level: float
) -> tuple[Array, Array, Array, Array]:
    """Each group's scale and shift, the (2, groups) errors of mean and variance, and (2, groups, items) p-values."""
    solution = quantities.solution
    table, counts = solution.table, solution.responses.item_counts[:, items]
    groups, rescales = len(counts), bool((table.unit[:, factor] != ANCHORED).all())
    # Logits share a unit. Variables without bounds have any, and the loss must not depend on it.
    variances = np.average(marginal.variances(np.zeros((0, 0)))[0][:, items], 0, counts)
    units = np.where(solution.responses.coding.unbounded[items], np.sqrt(variances), 1.0)
    loss = AlignmentLoss(marginal.loadings[:, items, factor], marginal.intercepts[:, items], counts, units, rescales)
    x = loss.minimum()
    mean, log_sd, loadings, intercepts = loss.aligned(x)

    # The delta method, with the minimum as an implicit function of the configural estimates.
    cov, moves = _configural_covariance(quantities, marginal, factor, items), loss.sensitivity(x)
    cross, reference = cov @ moves.T, Reference()
    if clusters := solution.clusters:  # a group's own clusters give nearly all the variance of its contrast
        reference = clusters.of_groups(groups)
    scale_cov, pvalues = moves @ cross, np.full((2, *counts.shape), np.nan)
    for item in range(len(items)):
        own = np.arange(2 * groups) * len(items) + item
        joint = np.block([[cov[np.ix_(own, own)], cross[own]], [cross[own].T, scale_cov]])
        slope, zero = loadings[:, item], np.zeros(groups)
        # Derivatives by the group's configural loading and intercept, and by its mean and log SD.
        of_loading = np.array([np.exp(-log_sd[:, 0]), zero, zero, -slope])
        of_intercept = np.array([zero, zero + 1, -slope, zero]) - mean[:, 0] * of_loading
        for kind, (values, parts) in enumerate(((loadings, of_loading), (intercepts, of_intercept))):
            if kind or rescales:
                jacobian = np.hstack([np.diag(part) for part in parts])
                among = jacobian @ joint @ jacobian.T
                pvalues[kind, :, item] = _against_invariant(values[:, item], among, counts[:, item], level, reference)

    scale, shift = np.exp(log_sd[:, 0] - log_sd[0]), mean[:, 0] * np.exp(-log_sd[0])
    first, unit = np.eye(groups)[:1], np.eye(groups)
    of_mean = np.hstack([unit * np.exp(-log_sd[0]), -shift[:, None] * first])
    of_log_scale = np.hstack([0 * unit, unit - first])
    errors = np.sqrt([((jacobian @ scale_cov) * jacobian).sum(1) for jacobian in (of_mean, of_log_scale)])
    errors[1] *= 2 * scale**2 * marginal.disturbance[:, factor, factor]
    if not rescales:
        errors[1] = quantities.latent_estimates[1][1].reshape(groups, -1)[:, factor]
    return scale, shift, errors, pvalues


def _configural_covariance(quantities: Quantities, marginal: Parameters, factor: int, items: Array) -> Array:
    """Of the loadings and then the intercepts, each (groups, items) and flattened. Zero for an unseen item."""
    columns, (block, item, on) = quantities.items.columns, quantities.items.rows
    rows = np.flatnonzero(on == factor)
    alpha = marginal.loadings[block[rows], item[rows], factor]
    b = -marginal.intercepts[block[rows], item[rows]] / alpha
    pick = sparse.eye_array(len(columns) * len(on), format="csr")
    of_b = pick[columns.index("b") * len(on) + rows]
    of_alpha = pick[columns.index("alpha") * len(on) + rows] if "alpha" in columns else 0 * of_b
    of_intercept = -sparse.diags_array(alpha) @ of_b - sparse.diags_array(b) @ of_alpha
    places = block[rows] * len(items) + np.searchsorted(items, item[rows])
    shape = len(marginal.cells) * len(items), len(rows)
    spread = sparse.csr_array((np.ones(len(rows)), (places, np.arange(len(rows)))), shape)
    by_quantity = sparse.vstack([spread @ of_alpha, spread @ of_intercept], format="csr")
    jacobian = by_quantity @ quantities.item_jacobian
    sampled = by_quantity @ quantities.covariate_errors(quantities.item_values, pick.shape[0])
    return jacobian @ (jacobian @ quantities.solution.covariance).T + sampled @ sampled.T


def _against_invariant(values: Array, cov: Array, counts: Array, level: float, reference: Reference) -> Array:
    """Each group's p-value against the mean of the other invariant ones. The most deviant leave that set first."""
    seen, invariant = counts > 0, counts > 0
    if seen.sum() < 2:
        return np.full(len(values), np.nan)
    while True:
        others = (1 - np.eye(len(values))) * counts * invariant
        contrasts = np.eye(len(values)) - others / others.sum(1, keepdims=True)
        with np.errstate(all="ignore"):
            z = np.where(seen, abs(contrasts @ values) / np.sqrt(((contrasts @ cov) * contrasts).sum(1)), np.nan)
        pvalues, worst = reference.pvalue(z), np.nan_to_num(z * invariant).argmax()
        if invariant.sum() == 2 or not pvalues[worst] < level:
            return pvalues
        invariant[worst] = False
