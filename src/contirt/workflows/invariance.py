"""The ladder of measurement invariance."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import pandas as pd

from contirt.diagnostics.fit_measures import fit_measures
from contirt.inference.likelihood_ratio import likelihood_ratio
from contirt.inference.solution import Solution
from contirt.results import Fit, announced
from contirt.workflows.common import printed, refit, require_groups, require_unpooled, require_untied, solution_of
from contirt.workflows.compare import comparison_table

LEVELS = {"configural": (), "metric": ("alpha",), "scalar": ("alpha", "b"), "strict": ("alpha", "b", "a")}


@dataclass(frozen=True, eq=False, repr=False)
class Invariance:
    """The result of `ct.invariance`.

    Attributes
    ----------
    table
        A row per level: the columns of `ct.compare`, then `chisq df cfi rmsea srmr cfi_diff rmsea_diff`, and for
        robust fits `chisq_scaled cfi_scaled rmsea_scaled cfi_robust rmsea_robust`.
        A difference is from the row above.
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
        table = self.table[[*columns, "cfi_diff", "rmsea_diff"]].dropna(axis=1, how="all")
        counts = [name for name in ("df", "df_diff") if name in table]
        table[counts] = table[counts].map(lambda count: "" if pd.isna(count) else int(count))
        return printed("Measurement invariance: each level against the one above", table, self.notes)


def invariance(fit: Fit) -> Invariance:
    """Fit and test configural, metric (α equal), scalar (α and b) and strict (α, b and a) invariance.

    Every level keeps the fit's data and options, its `free=` among them; only `equal=` changes. A Rasch fit has the
    configural and scalar levels, and one with only binary items has no strict level.

    Parameters
    ----------
    fit
        A fit with `group=`, at any level. The tests are scaled if it has robust errors.
    """
    solution = solution_of(fit, "ct.invariance")
    require_groups(solution, "ct.invariance")
    require_unpooled(solution, "ct.invariance")
    require_untied(solution, "ct.invariance")
    known = solution.spec.preset.among({"alpha", "b", "a" if solution.table.family.has_variance.any() else None})
    levels = {
        name: tuple(each for each in equal if each in known)
        for name, equal in LEVELS.items()
        if not equal or equal[-1] in known
    }
    solutions = _climb(solution, list(levels.values()))
    fits = {name: fit if each is solution else announced(each) for name, each in zip(levels, solutions, strict=True)}
    tests = [likelihood_ratio(restricted, general) for general, restricted in pairwise(solutions)]
    table = comparison_table(solutions, tests, pd.Index(list(levels), name="level"))

    found = [fit_measures(each) for each in solutions]
    measures = pd.DataFrame([each.values for each in found], table.index)
    table = table.join(measures[["chisq", "df", "cfi", "rmsea", "srmr"]])
    table = table.join(measures[["cfi", "rmsea"]].diff().add_suffix("_diff"))
    notes = list(dict.fromkeys(each.note for each in found if each.note))
    if not solution.responses.is_linear:
        notes.append("chisq and the indices are of the underlying logits; chisq_diff is from the fits' likelihoods.")
    if solution.spec.se == "robust":
        table = table.join(measures[["chisq_scaled", "cfi_scaled", "rmsea_scaled", "cfi_robust", "rmsea_robust"]])
        notes.append("chisq_diff is scaled, because the fit has robust errors.")
    return Invariance(table, fits, tuple(notes))


def _climb(solution: Solution, levels: list[tuple[str, ...]]) -> list[Solution]:
    """The solution of each level, the loosest first."""
    solutions = [refit(solution, equal=equal) for equal in levels]
    for place in reversed(range(len(levels) - 1)):
        # A level that fits worse than a stricter one is at a local maximum, which a start from there avoids.
        if solutions[place].llf < solutions[place + 1].llf - 1e-3:
            solutions[place] = refit(solutions[place + 1], equal=levels[place])
    return solutions
