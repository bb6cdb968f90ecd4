"""Class means of an outside variable, corrected for misclassification."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.columns import to_numbers
from contirt.data.frames import as_pandas
from contirt.diagnostics.classification import Classification, require_mixture
from contirt.errors import DataError, ModelError, shown
from contirt.inference.few_clusters import Reference
from contirt.inference.solution import Solution

_FEWEST_ASSIGNED = 2


@dataclass(frozen=True, eq=False, repr=False)
class Distal:
    """What `fit.distal` returns.

    Attributes
    ----------
    table
        For each class, the outcome's `mean` and `mean_se`.
    pairs
        For each pair of classes, the `difference` of the first's mean from the second's, its `se` and `pvalue`.
    statistic, df, pvalue
        The Wald χ² test that all means are equal.
    nobs
        The number of fitted persons who have the outcome.
    """

    table: pd.DataFrame
    pairs: pd.DataFrame
    statistic: float
    df: int
    pvalue: float
    nobs: int

    def __repr__(self) -> str:
        return (
            f"BCH-corrected class means of {self.nobs:,} persons\n{self.table.round(4)!r}\n"
            f"Equal means: chi2 = {self.statistic:.2f} on {self.df} df, p = {self.pvalue:.3g}"
        )


def distal(solution: Solution, outcome: Any) -> Distal:
    """The class means of `outcome` by Bolck, Croon and Hagenaars' method, with persons in their likeliest class.

    The means make the outcome's total in each assigned class equal the total that the class probabilities predict.
    Their errors are robust, and include those of the mixture's own estimates.
    """
    require_mixture(solution, "distal()")
    if len(solution.table.blocks) < 2:
        raise ModelError("distal() compares classes, and this fit has one. Fit the mixture with classes=2 or more.")
    persons, classification = solution.responses.persons, Classification.of(solution, "distal()")
    responses = solution.responses
    values = _read_outcome(outcome, responses.as_given.persons.index)[responses.given_rows][persons.counted]
    known = ~np.isnan(values)
    if not known.any() or np.ptp(values[known]) == 0:
        raise DataError("The outcome is missing or constant among the fitted persons. Give one that varies.")
    shares, assigned = classification.shares, classification.assigned * known
    if (sizes := assigned.sum(1)).min() < _FEWEST_ASSIGNED:
        raise ModelError(
            f"Class {sizes.argmin() + 1} is the likeliest for {sizes.min():.0f} of the persons who have the outcome, "
            "so its mean cannot be estimated. Use fewer classes, or an outcome that more persons have."
        )
    weighted, values = assigned * classification.weights, np.nan_to_num(values)
    correction = np.linalg.inv(weighted @ shares.T)
    means = correction @ (weighted @ values)

    influence = -_through_estimates(solution, shares, assigned, means)
    influence[:, persons.counted] += weighted * (values - means @ shares)
    influence = correction @ (influence if persons.cluster is None else influence @ persons.cluster_sums())
    return _tested(
        means,
        influence @ influence.T,
        int(known.sum()),
        solution.clusters.overall if solution.clusters else Reference(),
    )


def _read_outcome(outcome: Any, index: pd.Index) -> Array:
    """A value or NaN for each row of the fitted data. A pandas Series is matched by index, the rest by position."""
    if not isinstance(outcome, pd.Series):
        outcome = found.to_numpy() if isinstance(found := as_pandas(outcome), pd.Series) else found
        if np.ndim(outcome) != 1 or len(outcome) != len(index):
            raise DataError(
                f"The outcome must be one variable with a value for each of the fitted data's {len(index):,} rows. "
                'Give a Series, such as data["income"].'
            )
        outcome = pd.Series(outcome, index)
    elif not outcome.index.equals(index):
        if not outcome.index.is_unique or not index.is_unique or not index.isin(outcome.index).any():
            raise DataError(
                "The outcome's index cannot be matched to the fitted data's: it has other labels, or they repeat. "
                "Give it the same index, or give outcome.to_numpy() to match rows by position."
            )
        outcome = outcome.reindex(index)
    values = to_numbers(outcome.rename("outcome") if outcome.name is None else outcome)
    if (infinite := np.isinf(values)).any():
        raise DataError(
            f"The outcome is infinite in row {shown(index[infinite.argmax()])}. Correct it, or set it to NaN."
        )
    return values


def _through_estimates(solution: Solution, shares: Array, assigned: Array, means: Array) -> Array:
    """(classes, rows): how each person moves the predicted totals by moving the mixture's estimates."""
    problem, counted = solution.problem, solution.responses.persons.counted
    spread = np.ptp(means) or 1.0

    def gradient(membership: Array) -> Array:
        padded = np.zeros((len(means), len(counted)))
        padded[:, counted] = membership
        return replace(problem.objective, membership=padded).evaluate(solution.x, starts=solution.sites).gradient

    # A prediction's derivative is a sum of the person's scores in each class, with these signed weights. The
    # gradient is linear in the memberships, so tilting them gives that sum over each assigned class.
    tilt, level = shares * (means[:, None] - means @ shares) / spread, gradient(shares)
    slopes = spread * np.array([gradient(shares + tilt * members) - level for members in assigned])
    slopes = slopes @ solution.inverse_information
    result = np.zeros((len(means), len(counted)))
    for rows, positions, scores in problem.scores(solution.x, solution.sites):
        result[:, rows] = slopes[:, positions] @ scores
    return result


def _tested(means: Array, cov: Array, nobs: int, reference: Reference) -> Distal:
    count = len(means)
    first, second = np.triu_indices(count, 1)
    contrasts = np.eye(count)[first] - np.eye(count)[second]
    differences, among = contrasts @ means, contrasts @ cov @ contrasts.T
    errors, df = np.sqrt(np.diag(among)), count - 1
    statistic = float(differences[:df] @ np.linalg.solve(among[:df, :df], differences[:df]))
    return Distal(
        pd.DataFrame({"mean": means, "mean_se": np.sqrt(np.diag(cov))}, pd.RangeIndex(1, count + 1, name="class")),
        pd.DataFrame(
            {"difference": differences, "se": errors, "pvalue": reference.pvalue(differences / errors)},
            pd.MultiIndex.from_arrays([first + 1, second + 1], names=["class", "other"]),
        ),
        statistic,
        df,
        reference.wald_pvalue(statistic, df),
        nobs,
    )
