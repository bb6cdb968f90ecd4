"""The ladder of measurement invariance."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from contirt.arrays import Array, Seed
from contirt.diagnostics.fit_measures import fit_measures
from contirt.inference.likelihood_ratio import likelihood_ratio
from contirt.inference.solution import Solution
from contirt.results import Fit, announced
from contirt.workflows.common import (
    printed,
    refit,
    require_groups,
    require_unpooled,
    require_untied,
    small_group_notes,
    solution_in_place,
    solution_of,
)
from contirt.workflows.compare import comparison_table
from contirt.workflows.permutation import Permutations
from contirt.workflows.permutation_linear import Nested

LEVELS = {"configural": (), "metric": ("alpha",), "scalar": ("alpha", "b"), "strict": ("alpha", "b", "a")}


@dataclass(frozen=True, eq=False, repr=False)
class Invariance:
    """The result of `ct.invariance`.

    Attributes
    ----------
    table
        A row per level: the columns of `ct.compare`, then `chisq df cfi rmsea srmr cfi_diff rmsea_diff`, and for
        robust fits `chisq_scaled cfi_scaled rmsea_scaled cfi_robust rmsea_robust`.
        A difference is from the row above. With `permutations=`, `pvalue_permuted` follows `pvalue`.
    fits
        The fit of each level, by name.
    notes
        What a reader of the table must know.
    """

    table: pd.DataFrame
    fits: dict[str, Fit]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        columns = ["npar", "bic", "chisq", "df", "cfi", "rmsea", "chisq_diff", "df_diff", "pvalue"]
        columns += ["pvalue_permuted"] * ("pvalue_permuted" in self.table)
        table = self.table[[*columns, "cfi_diff", "rmsea_diff"]].dropna(axis=1, how="all")
        counts = [name for name in ("df", "df_diff") if name in table]
        table[counts] = table[counts].map(lambda count: "" if pd.isna(count) else int(count))
        return printed("Measurement invariance: each level against the one above", table, self.notes)


def invariance(
    fit: Fit, *, permutations: int | None = None, random_state: Seed = None, n_jobs: int | None = None
) -> Invariance:
    """Fit and test configural, metric (α equal), scalar (α and b) and strict (α, b and a) invariance.

    Every level keeps the fit's data and options, its `free=` among them; only `equal=` changes. A Rasch fit has the
    configural and scalar levels, and one with only binary items has no strict level.

    Parameters
    ----------
    fit
        A fit with groups, occasions or moderators, at any level. The tests are scaled if it has robust errors.
    permutations
        Repeat the tests this many times with the group labels shuffled, for p-values that hold in small groups.
        Labels move among whole clusters if groups are made of clusters, else within clusters, and within strata.
    random_state
        The same seed gives the same permutations.
    n_jobs
        How many workers share the permutations, as in joblib. It does not change the result.

    Raises
    ------
    DataError
        If the design leaves too little to permute.
    """
    solution = (solution_in_place if permutations is None else solution_of)(fit, "ct.invariance")
    require_groups(solution, "ct.invariance")
    require_unpooled(solution, "ct.invariance")
    require_untied(solution, "ct.invariance")
    shuffles = Permutations.of(solution, False, permutations, random_state, n_jobs)
    known = solution.spec.preset.among({"alpha", "b", "a" if solution.table.family.has_variance.any() else None})
    levels = {
        name: tuple(each for each in equal if each in known)
        for name, equal in LEVELS.items()
        if not equal or equal[-1] in known
    }
    solutions = _climb(refit(solution, growth=0), list(levels.values()))
    fits = {name: fit if each is solution else announced(each) for name, each in zip(levels, solutions, strict=True)}
    tests = [likelihood_ratio(restricted, general) for general, restricted in pairwise(solutions)]
    table = comparison_table(solutions, tests, pd.Index(list(levels), name="level"))

    found = [fit_measures(each) for each in solutions]
    measures = pd.DataFrame([each.values for each in found], table.index)
    table = table.join(measures[["chisq", "df", "cfi", "rmsea", "srmr"]])
    table = table.join(measures[["cfi", "rmsea"]].diff().add_suffix("_diff"))
    notes = list(dict.fromkeys(each.note for each in found if each.note))
    notes += small_group_notes(solution, table["df_diff"])
    if not solution.responses.is_linear and table["chisq"].notna().any():
        notes.append("chisq and the indices are of the underlying logits; chisq_diff is from the fits' likelihoods.")
    if solution.spec.se == "robust":
        table = table.join(measures[["chisq_scaled", "cfi_scaled", "rmsea_scaled", "cfi_robust", "rmsea_robust"]])
        notes.append("chisq_diff is scaled, because the fit has robust errors.")
    if solution.spec.growth:
        notes.append("Growth needs one scale, so here theta's means and covariances over time are free.")
    if shuffles:
        permuted = shuffles.run(solution, partial(_pvalues, list(levels.values())), _nested(solutions))
        table.insert(list(table).index("pvalue") + 1, "pvalue_permuted", [np.nan, *permuted.pvalues()])
        notes.extend(permuted.notes)
    return Invariance(table, fits, tuple(notes))


def _pvalues(levels: list[tuple[str, ...]], solution: Solution) -> Array:
    """Of each level against the one before it."""
    return np.array(
        [
            likelihood_ratio(restricted, general).pvalue if restricted.converged and general.converged else np.nan
            for general, restricted in pairwise(_climb(solution, levels))
        ]
    )


def _nested(solutions: list[Solution]) -> Nested:
    """The same tests. The scalar level holds if the strict one does, so its estimates scale both."""
    tests = [(place + 1, place, min(place + 1, 2)) for place in range(len(solutions) - 1)]
    return Nested([each.spec for each in solutions], tests)


def _climb(solution: Solution, levels: list[tuple[str, ...]]) -> list[Solution]:
    """The solution of each level, the loosest first."""
    if solution.table.layout.moderators:  # see `nesting_trends`
        solutions = [refit(solution, equal=levels[-1])]
        for equal in levels[-2::-1]:
            solutions.insert(0, refit(solution if equal == solution.spec.equal else solutions[0], equal=equal))
    else:
        solutions = [refit(solution, equal=equal) for equal in levels]
    for place in reversed(range(len(levels) - 1)):
        # A level that fits worse than a stricter one is at a local maximum, which a start from there avoids.
        if solutions[place].llf < solutions[place + 1].llf - 1e-3:
            solutions[place] = refit(solutions[place + 1], equal=levels[place])
    return solutions
