"""Likelihood-ratio tests and information criteria of several fits."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from contirt.diagnostics.fit_measures import information_criteria
from contirt.errors import ModelError, shown
from contirt.inference.likelihood_ratio import RatioTest, likelihood_ratio
from contirt.inference.solution import Solution
from contirt.results import Fit
from contirt.workflows.common import fit_labels, solution_of
from contirt.workflows.comparable import data_difference
from contirt.workflows.nesting import nesting_obstacle, structures_match


def compare(*fits: Fit, names: Sequence[Hashable] | None = None) -> pd.DataFrame:
    """Compare fits of the same data, testing each against the one before it.

    Parameters
    ----------
    *fits
        Two or more fits. Of each neighbouring pair, either may be the larger model.
    names
        A label for each fit; by default 1, 2 and so on.

    Returns
    -------
    DataFrame
        A row per fit: `llf npar aic bic chisq_diff df_diff pvalue note`. `chisq_diff` is scaled if either fit has
        robust errors. Where no χ² test is valid it and `pvalue` are NaN, and `note` says why; AIC and BIC still hold.

    Raises
    ------
    ModelError
        If the fits differ in their rows, responses, weights, clusters, strata, bounds, step or boundary treatment.
    """
    solutions = [solution_of(fit, "ct.compare") for fit in fits]
    if len(fits) < 2:
        raise ModelError("ct.compare needs at least two fits. Give them as ct.compare(first, second).")
    labels = fit_labels(names, len(fits))
    for label, solution in zip(labels[1:], solutions[1:], strict=True):
        if difference := data_difference(solutions[0], solution):
            raise ModelError(
                f"The likelihoods of fits {shown(labels[0])} and {shown(label)} do not compare, because they differ in "
                f"{difference}. Fit both to the same rows, with the same options about the data. ct.cross_validate "
                "compares any treatments of the same responses."
            )
    tests, notes = zip(*(_test(*pair) for pair in pairwise(solutions)), strict=True)
    index = pd.Index(labels, name="fit", tupleize_cols=False)
    return comparison_table(solutions, tests, index).assign(note=["", *notes])


def comparison_table(solutions: Sequence[Solution], tests: Sequence[RatioTest], index: pd.Index) -> pd.DataFrame:
    """A row per solution, with the test of each but the first against the one before it."""
    table = pd.DataFrame(map(information_criteria, solutions), index).rename(columns={"logl": "llf"})
    table[["chisq_diff", "df_diff", "pvalue"]] = np.array([[np.nan] * 3, *tests])
    return table[["llf", "npar", "aic", "bic", "chisq_diff", "df_diff", "pvalue"]]


def _test(first: Solution, second: Solution) -> tuple[RatioTest, str]:
    restricted, general = sorted((first, second), key=lambda solution: solution.table.npar)
    obstacle = nesting_obstacle(restricted, general)
    if first.spec.pool or second.spec.pool:
        obstacle = "pooled estimates do not maximise the likelihood (use wald_test or ct.dif, or pool=False)"
    if obstacle is None and not (first.converged and second.converged):
        obstacle = "one of them did not converge"
    if obstacle is None:
        test = likelihood_ratio(restricted, general)
        if not np.isnan(test.pvalue):
            checked = structures_match(restricted.table, general.table)
            return test, "" if checked else "the structures differ, so nesting is assumed"
        obstacle = "the larger model fits worse"
    return RatioTest(np.nan, general.table.npar - restricted.table.npar, np.nan), f"no test: {obstacle}"
