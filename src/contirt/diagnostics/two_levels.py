"""What a model of two levels is compared with, and how its variance and reliability divide between them."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from contirt.arrays import Array, diagonal, gram, outer
from contirt.diagnostics.saturated import NoSaturatedModel
from contirt.errors import ModelError
from contirt.estimation.optimiser import climb
from contirt.inference.factorisation import Factorisation
from contirt.inference.quantities import Quantities
from contirt.inference.sandwich import unit_scores
from contirt.inference.solution import Solution
from contirt.likelihood.joint.moments import Implied, Moments
from contirt.likelihood.joint.objective import JointObjective
from contirt.model.blocks import under_blocks
from contirt.model.cells import CellMap
from contirt.model.parameters import Layout, Parameters
from contirt.model.rows import FIXED
from contirt.scoring.model import ScoringModel
from contirt.scoring.unit_tables import LEVELS, level_weights
from contirt.scoring.units import UnitScores, averaged


class Reference(NamedTuple):
    """A model without factors, at its maximum."""

    llf: float
    size: int
    trace: float  # as `Solution.robust_trace`
    moments: Moments


class _Unbounded(CellMap):
    """Only a cluster's whole covariance matrix need be valid. Bounds on its parts would make the test conservative."""

    @cached_property
    def is_variance(self) -> Array:
        return np.full(self.size, False)


def _levels(solution: Solution) -> tuple[Array, Array]:
    """(2, items) and (2, covariates): which are variables of each level."""
    table, terms = solution.table, solution.responses.persons.roles.covariates.terms
    objective = solution.problem.objective
    of_clusters = np.array([name in solution.spec.of_clusters for name, _ in terms], dtype=bool)
    assert isinstance(objective, JointObjective)
    items = np.array([~objective.samples[0].of_clusters, np.isin(np.arange(len(table.items)), table.variables.effects)])
    return items, np.array([~of_clusters, of_clusters])


def reference_model(solution: Solution, *, related: bool) -> Reference:
    """The saturated model, or if the variables are not `related`, the baseline."""
    table, (items, covariates), count = solution.table, _levels(solution), len(solution.table.items)
    every, blocks = tuple(range(count)), len(table.blocks)
    layout = Layout(count, count, table.layout.covariates, True, correlated=every, upper=every)
    implied = Implied(solution.parameters).moments
    values = layout.filled(0.0, blocks)
    chosen = layout.filled(False, blocks)
    pairs = [outer(level & table.answered) & (related | np.eye(count, dtype=bool)) for level in items]
    slopes = (covariates.T @ items) & related
    values.loadings[:] = np.eye(count)
    values.psi[:] = diagonal(implied.within)
    values.disturbance[:] = implied.between * pairs[1]
    values.residual[:] = implied.within * pairs[0] * (1 - np.eye(count))
    values.coefs[:, count + 1 :], means = implied.means.mT[:, 1:] * slopes, solution.covariate_moments[0]
    values.intercepts[:] = implied.means[..., 0] + np.vecdot(implied.means[..., 1:] * ~slopes.T, means[:, None])
    chosen.intercepts[:], chosen.coefs[:, count + 1 :] = table.answered, slopes & table.answered[:, None]
    chosen.psi[:] = diagonal(pairs[0]) & table.family.has_variance
    chosen.residual[:] = np.triu(pairs[0], 1)
    chosen.disturbance[:] = np.triu(pairs[1])
    free = Parameters(layout, np.where(chosen.cells, np.cumsum(chosen.cells).reshape(blocks, -1) - 1, FIXED))
    for matrix in (free.residual, free.disturbance):
        matrix[:] = np.maximum(matrix, matrix.mT)
    objective = replace(solution.problem.objective, cells=(cells := _Unbounded(free, values)), is_bounded=False)  # type: ignore[call-arg]
    x, sites, floor = cells.average(values), solution.sites, np.full(cells.size, -np.inf)
    with np.errstate(all="ignore"):
        for _ in range(5):
            try:
                x, _, left, sites = climb(
                    objective, x, floor, steps=40, tolerance=1e-10, metric=objective.metric(x), starts=sites
                )
            except np.linalg.LinAlgError:
                break
            if left < 1e-10:
                found, trace = objective.evaluate(x, starts=sites), float(cells.size)
                if solution.spec.se == "robust":
                    products = gram(unit_scores(objective, solution.problem.batches, x, found.sites).toarray())
                    trace = float(np.vdot(Factorisation(objective.information(x, found.sites)).inverse(), products))
                return Reference(float(found.llf), cells.size, trace, Implied(cells.expand(x)).moments)
    raise NoSaturatedModel("the clusters are too few or too small for free covariances at both levels")


def srmr_by_level(solution: Solution, saturated: Moments) -> list[float]:
    """The root mean square residual correlation within clusters, and between them."""
    implied, found = Implied(solution.parameters).moments, []
    for chosen, ours, theirs in zip(_levels(solution)[0], implied[1:], saturated[1:], strict=True):
        with np.errstate(all="ignore"):
            gaps = np.subtract(*(each / outer(np.sqrt(diagonal(each))) for each in (ours, theirs)))[:, chosen][
                ..., chosen
            ]
        found.append(float(np.sqrt(np.mean(gaps[:, *np.tril_indices(chosen.sum())] ** 2, 1)) @ solution.proportions()))
    return found


def _variances(parameters: Parameters, covs: Array) -> Array:
    """(2, ..., factors and then items): each one's variance within clusters, and between. `covs` are of covariates."""
    implied, first = Implied(parameters), parameters.layout.factors + 1
    factors = [
        (implied.effects @ (parameters.disturbance * level) * implied.effects).sum(-1) for level in implied.levels
    ]
    slopes = np.concatenate([implied.effects @ parameters.paths[..., first:], implied.moments.means[..., 1:]], -2)
    own = np.concatenate([factors, [diagonal(each) for each in implied.moments[1:]]], -1)
    return own + [(slopes @ cov * slopes).sum(-1) for cov in covs]


def icc_table(quantities: Quantities, level: float) -> pd.DataFrame:
    """`icc se lower upper` of each factor that both levels have, and of each item. Limits are found on the logit."""
    solution, table = quantities.solution, quantities.solution.table
    if not table.layout.has_levels:
        raise ModelError("icc() divides variance between two levels, and this fit has one. Use ct.multilevel.")
    factors, items = table.factors if table.variables.hidden else (), np.flatnonzero(_levels(solution)[0].all(0))
    places = np.append(np.arange(len(factors)), table.layout.factors + items)
    shared = solution.covariate_sample.between()
    covs = np.array([solution.covariate_moments[1] - shared, shared])

    def shares(parameters: Parameters) -> Array:
        within, between = _variances(parameters, covs)[..., places]
        return between / (within + between)

    values, jacobian = shares(solution.parameters).ravel(), table.jacobian(shares, solution.x)
    errors = quantities.standard_errors(jacobian)
    with np.errstate(all="ignore"):
        reach = solution.reference(jacobian).reach(1 - level) * errors / (values * (1 - values))
    names = pd.Index(
        [*factors, *(table.items[item] for item in items)] * len(table.blocks), name="variable", tupleize_cols=False
    )
    columns = {
        "icc": values,
        "se": errors,
        "lower": expit(logit(values) - reach),
        "upper": expit(logit(values) + reach),
    }
    return pd.DataFrame(columns, under_blocks(table.blocks, np.arange(len(table.blocks)).repeat(len(places)), names))


def level_reliability(solution: Solution) -> pd.DataFrame:
    """The table of `reliability()`, by level, and by block and factor if there are several."""
    model, table, persons = ScoringModel.of(solution), solution.table, solution.responses.persons
    scores, weights, rows = UnitScores.of(model, solution.responses, False), persons.row_weights(), []
    is_first = np.isin(np.arange(len(weights)), scores.units.first_rows(persons.counted))
    for block, members in enumerate(solution.responses.members):
        implied = Implied(averaged(model)[block])
        for level, mask, items_cov in zip(LEVELS, implied.levels, implied.moments[1:], strict=True):
            names, sums = level_weights(model, level)
            own = (weights * (is_first | (level == "within")))[members]
            values, errors = (each[:, members] for each in scores.of_sums(sums))
            effects = sums @ implied.effects[: sums.shape[1]]
            with_sources = effects @ (implied.parameters.disturbance * mask)
            variances, error = np.vecdot(with_sources, effects), np.average(errors**2, 1, own)
            spread = np.average((values - np.average(values, 1, own)[:, None]) ** 2, 1, own)
            for place, name in enumerate(names):
                loadings = implied.reach[:, table.factors.index(name)] * _indicates(solution, block, name)
                signs = np.sign(loadings)
                omega = (
                    (signs @ loadings) ** 2 * variances[place] / (signs @ items_cov @ signs) if signs.any() else np.nan
                )
                rows.append(
                    (
                        block,
                        level,
                        name,
                        1 - error[place] / variances[place],
                        spread[place] / (spread + error)[place],
                        omega,
                    )
                )
    found = pd.DataFrame(rows, columns=["block", "level", "factor", "marginal", "empirical", "omega"])
    found = found.set_index(["level", "factor"] if len(table.factors) > 1 else "level")
    return found.drop(columns=["block", "factor"], errors="ignore").set_axis(
        under_blocks(table.blocks, found["block"], found.index)
    )


def _indicates(solution: Solution, block: int, factor: str) -> Array:
    """Which items measure a factor, themselves or by their cluster effects."""
    table, place = solution.table, solution.table.factors.index(factor)
    flags = table.measures[block, :, place].copy()
    flags[list(table.variables.effects)] |= table.measured_by[table.variables.of_effects - len(table.items), place]
    return flags
