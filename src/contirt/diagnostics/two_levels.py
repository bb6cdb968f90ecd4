"""How a model's variance and reliability divide between its two levels."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from contirt.arrays import Array, diagonal
from contirt.diagnostics.saturated_levels import variables_by_level
from contirt.errors import ModelError
from contirt.inference.quantities import Quantities
from contirt.inference.solution import Solution
from contirt.likelihood.joint.moments import Implied
from contirt.model.blocks import under_blocks
from contirt.model.parameters import Parameters
from contirt.scoring.model import ScoringModel
from contirt.scoring.unit_tables import LEVELS, level_weights
from contirt.scoring.units import UnitScores, averaged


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
    factors = table.factors if table.variables.hidden else ()
    items = np.flatnonzero(variables_by_level(solution)[0].all(0))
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
