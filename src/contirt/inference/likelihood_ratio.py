"""The likelihood-ratio test between nested solutions."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, eigvalsh, qr, solve_triangular

from contirt.arrays import Array, diagonal, gram
from contirt.inference.factorisation import Factorisation
from contirt.inference.few_clusters import Clusters, Reference
from contirt.inference.sandwich import score_products
from contirt.inference.solution import Solution
from contirt.likelihood.integration import Integration
from contirt.model.parameters import Parameters
from contirt.model.scale import absorbed
from contirt.model.table import ParameterTable

_SPENT = 3.0  # persons of each group
_MOST_EXCESS = 3  # of a scaling factor, over the most that any one score varies beyond the model
_NEGLIGIBLE = 0.1  # of the statistic's SD


class RatioTest(NamedTuple):
    """The statistic is scaled if the fits have robust errors."""

    statistic: float
    df: int
    pvalue: float


def likelihood_ratio(restricted: Solution, general: Solution, *, releases_cells: bool = False) -> RatioTest:
    """Test `restricted` against `general`, which must nest it and be of the same data. NaN where there is no test.

    If `general` only `releases_cells` of the same blocks, a more exact scaling than lavaan's can be used.
    """
    df = general.table.npar - restricted.table.npar
    statistic = 2 * float(np.diff(comparable_llfs(restricted, general))[0])
    if df <= 0 or statistic < -1e-2:
        return RatioTest(np.nan, df, np.nan)
    statistic = max(statistic, 0.0) / bartlett_factor(general, df)
    if general.clusters:
        return _clustered(statistic, df, restricted, general, general.clusters)
    if "robust" in (restricted.spec.se, general.spec.se):
        factor = _scaling_of_release(restricted, general, df) if releases_cells else np.nan
        statistic /= factor if factor > 0 else _scaling(restricted, general, df)
    return RatioTest(statistic, df, Reference().scaled_pvalue(statistic, df))


def bartlett_factor(solution: Solution, df: int) -> float:
    """How much a ratio over many small groups exceeds its χ². It is 1, as in lavaan, unless that would matter.

    A group of n adds n / (n − 2) times too much for a regression's line, and θ's mean and variance add to that.
    """
    counts = solution.problem.batches.responses.item_counts
    if len(counts) < 3:
        return 1.0
    spent = _SPENT + (solution.spec.se == "robust")  # the scaling factor runs low too
    factor = float(np.mean(1 / (1 - spent / np.maximum(counts[counts > 0], 2 * spent))))
    return factor if (factor - 1) * np.sqrt(df / 2) > _NEGLIGIBLE else 1.0


def comparable_llfs(*solutions: Solution) -> list[float]:
    """Their log-likelihoods, all by expectation propagation if any is.

    Its error is tiny for a person, but over thousands it could pass for a gain. Between nested models it cancels.
    """
    propagation = Integration(propagates=True)
    methods, wanted = [each.problem.method for each in solutions], propagation.method(1)
    return [
        float(replace(each.problem.objective, integration=propagation).evaluate(each.x).llf)
        if wanted in methods and method not in (None, wanted)
        else each.llf
        for each, method in zip(solutions, methods, strict=True)
    ]


def _scaling_of_release(restricted: Solution, general: Solution, df: int) -> float:
    """Satorra's (2000) factor, with both traces taken at the restricted estimates; NaN if it does not apply.

    Under heavy tails, traces at two different estimates are noisy enough to raise false alarms at small p-values.
    """
    table, kept = general.table, ~general.held
    embedded = restricted.parameters.laid_out(table.layout)
    if not table.holds(embedded) or restricted.held.sum() != general.held.sum():
        return np.nan
    restricted_sites = (
        restricted.sites
        if (restricted.problem.batches, restricted.problem.method) == (general.problem.batches, general.problem.method)
        else None
    )
    x, among = table.average(embedded), np.ix_(kept, kept)
    information = general.problem.objective.information(x, restricted_sites)[among]
    products = score_products(general.problem, x, restricted_sites)[among]
    trace = np.vdot(Factorisation(information).inverse(), products) + general.held.sum()
    factor = float(trace - restricted.robust_trace) / df
    # Far from its own maximum the information can be nearly singular, and the factor then of any size.
    return factor if factor < _MOST_EXCESS * np.max(diagonal(products) / diagonal(information)) else np.nan


def _on_own_scales(parameters: Parameters, table: ParameterTable) -> Parameters:
    """With θ's variance and mean moved to those that `table` fixes, as a configural model does in each group."""
    fixed, variance = diagonal(table.values.disturbance), diagonal(parameters.disturbance)
    sets_unit = (diagonal(table.free.disturbance) < 0) & (fixed > 0) & (variance > 0)
    scaled = parameters.scaled(np.sqrt(np.divide(fixed, variance, out=np.ones(fixed.shape), where=sets_unit)))
    gaps = np.where(table.free.means < 0, table.values.means - scaled.means, 0.0)
    return scaled.shifted((scaled.total_effects() @ gaps[..., None])[..., 0])


def _tangents(restricted: Solution, table: ParameterTable) -> Array | None:
    """How the free parameters of `table` move with those of `restricted`; None if it cannot be written in them."""
    own, step = restricted.table, 1e-6
    if not own.layout.shapes.keys() <= table.layout.shapes.keys() or own.factors != table.factors:
        return None
    if len(own.blocks) != len(table.blocks) or own.covariates != table.covariates[: len(own.covariates)]:
        return None
    if own.variables.moderators != table.variables.moderators[: own.layout.moderators]:
        return None
    for rescale in (lambda parameters, _: parameters, _on_own_scales):

        def placed(x: Array, rescale: Callable[..., Parameters] = rescale) -> Parameters:
            return absorbed(table, rescale(own.expand(x).laid_out(table.layout), table))

        if table.holds(centre := placed(restricted.x)):
            moved = (restricted.x + step * (np.arange(own.size) == k) for k in np.flatnonzero(~restricted.held))
            ends = [table.average(placed(x)) for x in moved]
            return (np.array(ends) - table.average(centre)).T / step
    return None


def _clustered(statistic: float, df: int, restricted: Solution, general: Solution, clusters: Clusters) -> RatioTest:
    """Scaled by how the clusters move the general estimates away from the restrictions (Satorra 2000).

    A difference of two traces would be swamped by the noise in the intercepts' large design effects. The effects of
    what is tested differ too, which takes Satterthwaite's degrees of freedom.
    """
    kept, tangents = ~general.held, _tangents(restricted, general.table)
    if tangents is None or kept.sum() - tangents.shape[1] != df or np.isnan(general.inverse_information).any():
        statistic /= max(_scaling(restricted, general, df), general.robust_trace / general.table.npar)
        return RatioTest(statistic, df, clusters.overall.scaled_pvalue(statistic, df))
    contrasts = np.zeros((df, len(kept)))
    contrasts[:, kept] = qr(tangents[kept])[0][:, -df:].T
    root = cholesky(contrasts @ general.inverse_information @ contrasts.T, lower=True)
    influence = solve_triangular(root, general.influence(contrasts), lower=True)
    effects = gram(influence)
    statistic /= np.trace(effects) / df
    count = np.trace(effects) ** 2 / np.vdot(effects, effects)
    reference = clusters.reference_of(np.linalg.norm(influence, axis=0)[None]).joint()
    return RatioTest(statistic, df, reference.scaled_pvalue(statistic * count / df, count))


def _scaling(restricted: Solution, general: Solution, df: int) -> float:
    """Satorra and Bentler's (2001) factor, which is lavaan's.

    What it estimates is a mean of values no smaller than the least eigenvalue of information⁻¹ · score products.
    Being a difference of two traces it can fall below that, even below zero. The mean eigenvalue then takes its place.
    """
    factor, mean = ((trace := general.robust_trace) - restricted.robust_trace) / df, trace / general.table.npar
    if general.table.layout.moderators:  # a few persons at the ends of a moderator make it noisier still
        return max(factor, mean)
    if not factor < mean / 2:
        return factor
    kept = np.ix_(~general.held, ~general.held)
    least = eigvalsh(general.score_products()[kept], general.free_information, subset_by_index=[0, 0])[0]
    return factor if factor > max(least, mean / 20) else mean
