"""The section for `ct.invariance`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from contirt.inference.solution import Solution
from contirt.output.report.included.origin import require_same_data
from contirt.output.report.messages import permutations_in, plain_sentences
from contirt.output.report.section import Finding, Method, Parts, Section, Table, Text
from contirt.output.report.subject import Names, Subject
from contirt.output.report.words import LEVEL, joined, named, number, numbers, pvalues, stated_p, when

_DROP = 0.01  # in CFI, which is commonly let pass
_POOR = 0.9  # a CFI
_STEPS = {
    "configural": "the same structure only",
    "metric": "equal slopes",
    "scalar": "equal locations",
    "strict": "equal scatter",
}


def section(subject: Subject, result: Any) -> Section:
    """Its groups are its own, which need not be the fit's."""
    solutions = [fit.solution for fit in result.fits.values()]
    require_same_data(subject, solutions[0])
    title = f"Whether the items measure alike across {Names(solutions[0]).compared}"
    return Section.of(title, _parts(result.table, solutions, result.notes))


def _parts(table: pd.DataFrame, solutions: list[Solution], notes: tuple[str, ...]) -> Parts:
    permutations, is_robust = permutations_in(notes), table.get("cfi_robust", pd.Series([np.nan])).notna().all()
    is_permuted = 1 / (1 + permutations) <= LEVEL  # fewer could reject nothing
    converged = pd.Series([each.converged for each in solutions], table.index)
    cfi, rmsea = (table[name + when(is_robust, "_robust")].where(converged) for name in ("cfi", "rmsea"))
    pvalue = table["pvalue_permuted" if is_permuted else "pvalue"].where(converged & converged.shift(fill_value=True))
    steps = pd.DataFrame({"pvalue": pvalue, "drop": -cfi.diff().round(3)})[1:]
    steps["rejected"] = steps["pvalue"] <= LEVEL if is_permuted else steps["pvalue"] < LEVEL
    yield _finding(steps, cfi.iloc[0], solutions[0])
    yield Text(
        "Scores can be compared only if the items measure the same thing in the same way for everyone. This is called "
        "measurement invariance, and is tested in steps. With equal slopes (metric invariance), spreads and "
        "correlations can be compared. With equal locations too (scalar invariance), so can averages. Equal scatter "
        "(strict invariance) means that the items are also equally precise, which comparing averages does not need."
    )
    yield Table(
        "The steps of measurement invariance",
        "Each step adds to the one above, and is tested against it. Steps in bold fit clearly worse. In a large sample "
        f"even slight differences are clear, so a drop in CFI of up to {_DROP} is commonly let pass.",
        {"Step": [f"{level.capitalize()}: {_STEPS[level]}" for level in table.index]},
        {
            "CFI": numbers(cfi, 3),
            "RMSEA": numbers(rmsea, 3),
            "BIC": numbers(table["bic"], 0),
            "Change in CFI": numbers(cfi.diff(), 3),
            "Change in χ²": numbers(table["chisq_diff"], 1),
            "Change in df": numbers(table["df_diff"], 0),
            "p-value": pvalues(pvalue),
        },
        [False, *steps["rejected"]],
    )
    remarks = [sentence for note in notes for sentence in plain_sentences(note)[:1]]
    if not converged.all():
        remarks.insert(0, f"The {joined(table.index[~converged])} estimation did not converge, and is not judged.")
    if remarks:
        yield Text(" ".join(remarks))
    scaled = when(solutions[0].spec.se == "robust", "scaled ")
    yield Method(
        f"Measurement invariance was tested by {scaled}likelihood ratios between the {joined(table.index)} models"
        f"{when(is_permuted, f', with p-values from {permutations:,} permutations')}."
        + when(is_robust, " Its indices are robust.")
    )


def _finding(steps: pd.DataFrame, first_cfi: float, solution: Solution) -> Finding:
    across, needed = Names(solution).compared, steps.drop(index="strict", errors="ignore")
    failed = needed[needed["rejected"]]
    if len(failed) and (needed["drop"] <= _DROP).all():
        headline = f"The items measure nearly alike across {across}"
        outcome = "The differences are clear but small by the usual rule, so averages can be compared with some care."
    elif len(failed):
        headline = f"The items do not measure alike across {across}"
        outcome = "So differences in the average score may partly come from the items."
    elif needed["pvalue"].isna().any() or "scalar" not in needed.index:
        headline = f"It could not be settled whether the items measure alike across {across}"
        outcome = "So it is open whether average scores can be compared."
    elif (needed["drop"] > _DROP).any():
        headline = f"No clear sign that the items measure differently across {across}"
        outcome = "But CFI drops by more than is commonly let pass, so compare average scores with some care."
    else:
        headline = f"The items measure alike across {across}, as far as the data show"
        outcome = "So average scores can be compared."
    sentences = [*(_step(str(level), row) for level, row in needed.iterrows()), outcome]
    if exceptions := [*solution.spec.free, *solution.spec.partial]:
        sentences.append(f"This leaves aside what the model lets differ: {named(exceptions)}.")
    if first_cfi < _POOR:
        sentences.append(
            f"Even with nothing held equal, the model fits poorly (CFI {number(first_cfi, 3)}). That weakens "
            "these tests."
        )
    return Finding(headline, " ".join(sentences))


def _step(level: str, row: pd.Series) -> str:
    step = f"{_STEPS[level].capitalize()} ({level} invariance)"
    if np.isnan(row["pvalue"]):
        return f"{step} could not be tested."
    drop = f"; CFI drops by {number(row['drop'], 3)}" if row["drop"] > 0 else ""
    return f"{step} are {'rejected' if row['rejected'] else 'not rejected'} ({stated_p(row['pvalue'])}{drop})."
