"""Every pairwise difference of latent means, plain and as an effect size."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse

from contirt.arrays import Array, Matrix
from contirt.errors import ModelError
from contirt.inference.multiplicity import adjusted
from contirt.inference.quantities import Quantities
from contirt.model.table import ParameterTable


def mean_differences(quantities: Quantities, adjust: str, level: float) -> pd.DataFrame:
    """The table of `mean_differences()`: each block less each earlier one on its scale, factor by factor."""
    solution, table = quantities.solution, quantities.solution.table
    factors, values = len(table.factors), quantities.latent_values(solution.parameters)
    other, block = np.tile(np.triu_indices(len(table.blocks), 1), factors)
    factor = np.arange(factors).repeat(len(block) // factors)
    is_linked = np.all([roots[block, factor] == roots[other, factor] for roots in (table.unit, table.origin)], 0)
    is_linked |= table.one_scale
    _require_comparable(table, is_linked.any() and (table.one_scale or table.is_mixture))
    other, block, factor = other[is_linked], block[is_linked], factor[is_linked]
    # (LATENT, 2, rows): where the mean, variance and proportion of both blocks are among the latent values.
    places = np.arange(values.size).reshape(3, -1, factors)[:, [block, other], factor]
    sampled = quantities.covariate_errors(quantities.latent_values, values.size)

    def with_errors(estimates: Array, slopes: Array) -> tuple[dict[str, Array], Array]:
        rows = np.broadcast_to(np.arange(len(block)), places.shape)
        by_latent = sparse.csr_array((slopes.ravel(), (rows.ravel(), places.ravel())), (len(block), values.size))
        jacobian: Matrix = sparse.csr_array(by_latent @ quantities.latent_jacobian)
        errors = np.hypot(quantities.standard_errors(jacobian), np.linalg.norm(by_latent @ sampled, axis=1))
        reference = solution.reference(jacobian)
        reach = reference.reach(1 - level) * errors
        pvalues = reference.pvalue(estimates / np.where(errors > 0, errors, np.nan))  # none if the model fixes it
        return {"se": errors, "lower": estimates - reach, "upper": estimates + reach}, pvalues

    units = np.ones(places.shape)  # a class's proportion is of its own group
    units[2] = (solution.proportions() / values[2, ::factors])[np.array([block, other])]
    (difference, of_difference), (size, of_size) = _contrasts(*values.ravel()[places] * units)
    plain, pvalues = with_errors(difference, of_difference)
    columns = {"factor": np.array(table.factors, dtype=object)[factor]} if factors > 1 else {}
    columns |= {"difference": difference, **plain, "effect_size": size}
    columns |= {f"effect_size_{name}": each for name, each in with_errors(size, of_size * units)[0].items()}
    columns |= {"pvalue": pvalues, "p_adjusted": adjusted(pvalues, adjust)}
    labels = pd.Index(table.blocks, tupleize_cols=False)
    return pd.DataFrame(columns, pd.MultiIndex([labels, labels], [block, other], names=["block", "other"]))


def sizes_against_reference(values: Array, blocks: int) -> Array:
    """The effect size of each block and factor against the first block, from `Quantities.latent_values`."""
    first = np.tile(values.reshape(3, blocks, -1)[:, 0], blocks)
    return _contrasts(*np.stack([values, first], 1))[1][0]


def _contrasts(means: Array, variances: Array, proportions: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The difference and the effect size of (2, rows) values, each with its (3, 2, rows) derivatives by them."""
    difference, total = means[0] - means[1], proportions.sum(0)
    pooled = (proportions * variances).sum(0) / total
    pooled = np.where(pooled > 0, pooled, np.nan)
    size, nothing = difference / np.sqrt(pooled), np.zeros(means.shape)
    of_difference = np.array([nothing + np.array([[1], [-1]]), nothing, nothing])
    of_pooled = np.array([nothing, proportions, variances - pooled]) / total
    return (difference, of_difference), (size, of_difference / np.sqrt(pooled) - size / (2 * pooled) * of_pooled)


def _require_comparable(table: ParameterTable, is_linked: bool) -> None:
    if len(table.blocks) < 2:
        raise ModelError(
            "mean_differences() compares groups or classes, and this fit has one. Fit the model with group=, or use "
            "ct.mixture with two classes or more. Along moderators, see moderation()."
        )
    if not is_linked:
        raise ModelError(
            "The groups or classes are not on one scale, so their means cannot be compared. Let them share some "
            'items: equal=["alpha", "b"], with any exceptions in free=, or in ct.sem group_equal=["loadings", '
            '"intercepts"].'
        )
