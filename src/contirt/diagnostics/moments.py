"""The means and covariances that a model implies, and how the data's correlations differ from them."""

from __future__ import annotations

import numpy as np
import pandas as pd

from contirt.arrays import Array, outer
from contirt.diagnostics.saturated import NoSaturatedModel
from contirt.diagnostics.underlying import own_moments
from contirt.errors import ModelError
from contirt.inference.solution import Solution


def _labelled(solution: Solution, block: int, matrix: Array, kept: Array) -> pd.DataFrame:
    """`matrix` is over the `kept` of (covariates, items). The table has the items first."""
    table = solution.table
    names, order = [*table.covariates, *table.items], np.argsort(kept < len(table.covariates), kind="stable")
    index = pd.Index([names[place] for place in kept[order]], name="variable", tupleize_cols=False)
    return pd.DataFrame(matrix[np.ix_(order, order)], index, index.rename(None))


def _implied(solution: Solution, block: int) -> tuple[Array, Array, Array]:
    """The variables that a block has, their means and their covariances."""
    mean, cov = solution.parameters[block].implied(*(each[block] for each in solution.covariate_moments))
    kept = np.flatnonzero(np.append(np.full(len(solution.table.covariates), True), solution.table.answered[block]))
    return kept, mean[kept], cov[np.ix_(kept, kept)]


def implied_moments(solution: Solution) -> list[pd.DataFrame]:
    """For each block, the covariances and a last column of means."""
    parts = []
    for block in range(len(solution.table.blocks)):
        kept, mean, cov = _implied(solution, block)
        parts.append(table := _labelled(solution, block, cov, kept))
        table.insert(len(kept), "mean", np.roll(mean, -len(solution.table.covariates)), allow_duplicates=True)
    return parts


def residual_correlations(solution: Solution) -> list[pd.DataFrame]:
    """For each group, the correlations that the data has less those that the model implies."""
    responses, parts = solution.responses, []
    try:
        if solution.spec.style or responses.coding.has_habits:
            raise NoSaturatedModel("style, heaps or mixed rounding move them (see local_dependence())")
        if solution.table.is_mixture:
            raise NoSaturatedModel("classes are not observed (see local_dependence())")
        if solution.table.layout.has_levels:
            raise NoSaturatedModel("there are two levels (see srmr_within and srmr_between, and local_dependence())")
        if solution.table.layout.moderators:
            raise NoSaturatedModel("they vary with the moderators (see local_dependence())")
        groups = own_moments(responses)
    except NoSaturatedModel as reason:
        raise ModelError(f"The data's own correlations cannot be estimated, because {reason}.") from None
    for block, group in enumerate(groups):
        kept, _, cov = _implied(solution, block)
        found, wanted = (each / outer(np.sqrt(np.diag(each))) for each in (group.cov, cov))
        parts.append(_labelled(solution, block, (found - wanted) * (1 - np.eye(len(cov))), kept))
    return parts
