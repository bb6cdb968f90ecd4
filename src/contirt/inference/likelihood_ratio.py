"""The likelihood-ratio test between nested solutions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh

from contirt.arrays import Array
from contirt.inference.factorisation import Factorisation
from contirt.inference.few_clusters import Reference
from contirt.inference.sandwich import cluster_scores, score_products
from contirt.inference.solution import Solution
from contirt.likelihood.integration import Integration


class RatioTest(NamedTuple):
    """The statistic is scaled if the fits have robust errors."""

    statistic: float
    df: int
    pvalue: float


def likelihood_ratio(restricted: Solution, general: Solution, *, releases_cells: bool = False) -> RatioTest:
    """Test `restricted` against `general`, which must nest it and be of the same data. NaN where there is no test.

    If `general` only `releases_cells` of the same blocks, a more exact scaling than lavaan's can be used.
    """
    df, statistic = (
        general.table.size - restricted.table.size,
        2 * float(np.diff(comparable_llfs(restricted, general))[0]),
    )
    if df <= 0 or statistic < -1e-2:
        return RatioTest(np.nan, df, np.nan)
    statistic = max(statistic, 0.0)
    if "robust" in (restricted.spec.se, general.spec.se):
        factor = _scaling_of_release(restricted, general, df) if releases_cells else np.nan
        statistic /= factor if factor > 0 else _scaling(restricted, general, df)
    reference = general.clusters.overall if general.clusters else Reference()
    return RatioTest(statistic, df, reference.scaled_pvalue(statistic, df))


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
    embedded = table.layout.filled(0.0, len(table.blocks))
    for name, shape in restricted.table.layout.shapes.items():  # direct effects add predictors to `coefs`
        embedded.view(name)[:, : shape[0]] = restricted.parameters.view(name)
    if not table.holds(embedded) or restricted.held.sum() != general.held.sum():
        return np.nan
    restricted_sites = (
        restricted.sites
        if (restricted.problem.batches, restricted.problem.method) == (general.problem.batches, general.problem.method)
        else None
    )
    x, among = table.average(embedded), np.ix_(kept, kept)
    inverse = Factorisation(general.problem.objective.information(x, restricted_sites)[among]).inverse()
    if general.clusters:
        products = general.clusters.centred_products(cluster_scores(general.problem, x, restricted_sites))
    else:
        products = score_products(general.problem, x, restricted_sites)
    return float(np.vdot(inverse, products[among]) + general.held.sum() - _trace(restricted)) / df


def _products(solution: Solution) -> Array:
    return solution.clusters.centred_products(solution.cluster_scores) if solution.clusters else solution.score_products


def _trace(solution: Solution) -> float:
    """`robust_trace`, without what the groups' disagreement with shared parameters adds to that of clusters."""
    return float(np.vdot(solution.inverse_information, _products(solution)) + solution.held.sum())


def _scaling(restricted: Solution, general: Solution, df: int) -> float:
    """Satorra and Bentler's (2001) factor, which is lavaan's.

    What it estimates is a mean of values no smaller than the least eigenvalue of information⁻¹ · score products.
    Being a difference of two traces it can fall below that, even below zero. The mean eigenvalue then takes its place.
    """
    factor, mean = ((trace := _trace(general)) - _trace(restricted)) / df, trace / general.table.size
    if not factor < mean / 2:
        return factor
    kept = np.ix_(~general.held, ~general.held)
    least = eigvalsh(_products(general)[kept], general.free_information, subset_by_index=[0, 0])[0]
    return factor if factor > max(least, mean / 20) else mean
