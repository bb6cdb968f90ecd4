"""The section for `ct.dif`."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from contirt.inference.multiplicity import adjusted
from contirt.inference.solution import Solution
from contirt.output.plots import plot_dif
from contirt.output.plots.canvas import as_text, size_for_rows
from contirt.output.report import words
from contirt.output.report.included.origin import require_same_data
from contirt.output.report.messages import permutations_in, plain_sentences
from contirt.output.report.section import FIGURE_SIZE, MOST_ROWS, Finding, Method, Parts, Picture, Section, Table, Text
from contirt.output.report.subject import Names, Subject, terms_of
from contirt.output.report.words import LEVEL, amount, counted, named, number, numbers, quoted, when

_CORRECTIONS = {
    "holm": "with Holm’s correction",
    "bonferroni": "with Bonferroni’s correction",
    "fdr_bh": "with Benjamini and Hochberg’s correction",
    "fdr_by": "with Benjamini and Yekutieli’s correction",
    "none": "with no correction for testing many items",
}
_MOST_NOTES = 8


def section(subject: Subject, result: Any) -> Section:
    """Its groups are its own, which need not be the fit's."""
    solution = result.fit.solution
    require_same_data(subject, solution)
    return Section.of(f"Items that work differently across {Names(solution).compared}", _parts(result, solution))


def _contrasts(solution: Solution) -> dict[Hashable, tuple[str, str, str]]:
    """By the label of each focal group or term: its cell in a table, and both sides within a sentence."""
    names, roles, blocks = Names(solution), solution.responses.persons.roles, solution.table.blocks
    # An item that the reference never saw is compared with the first group that did.
    first = names.block(blocks[0]) if solution.table.answered[0].all() else "the first group that answered it"
    found = {label: (names.block(label, as_text), names.block(label), first) for label in blocks[1:]}
    for term, (column, levels) in terms_of(roles.moderators if roles.are_compared else roles.covariates).items():
        sides = [f"persons whose {quoted(column)} is {side}" for side in map(quoted, levels)]
        focal, other = sides or [f"persons higher in {quoted(column)}", "those lower"]
        found[term] = names.variable(term), focal, other
    return found


def _parts(result: Any, solution: Solution) -> Parts:
    table, contrasts = result.table, _contrasts(solution)
    is_permuted = "p_adjusted_permuted" in table
    table = table.assign(
        focal=table["focal"] if "focal" in table else pd.Series([next(iter(contrasts))] * len(table), table.index),
        decisive=table["p_adjusted_permuted" if is_permuted else "p_adjusted"],
    )
    tested = table[table["pvalue"].notna()]
    ranked = tested.sort_values(["flagged", "std_unsigned_effect"], ascending=False, kind="stable")
    yield _finding(ranked, result.test_effect, contrasts, Names(solution).compared)
    yield Text(
        "An item works differently if persons with the same score answer it differently, depending on who they are "
        "or when they are asked. This is called differential item functioning (DIF). It is measured against anchor "
        f"items that are taken to work alike: here {named(result.anchors) or 'none'}."
    )
    if len(shown := ranked[:MOST_ROWS]):
        yield _table(shown, len(ranked), contrasts)
        yield Picture(
            "The gap in each item’s average response, at the same score",
            "Flagged items work differently beyond chance. The further a mark lies from zero, the more that matters."
            + when(len(contrasts) > 1, " Each item is shown for the comparison in which its gap is largest."),
            partial(plot_dif, result.table),
            "Gap, in points of the item’s scale",
            "",
            size_for_rows(len(table)) if len(table) > 10 else FIGURE_SIZE,
            keeps_title=len(table) > MOST_ROWS,
        )
    if remarks := [sentence for note in result.notes for sentence in plain_sentences(note)[:1]][:_MOST_NOTES]:
        yield Text(" ".join(remarks))
    yield Method(_method(table, solution, permutations_in(result.notes)))


def _finding(
    ranked: pd.DataFrame, whole: pd.DataFrame, contrasts: dict[Hashable, tuple[str, str, str]], across: str
) -> Finding:
    flagged, tested = ranked[ranked["flagged"]], counted(len(ranked), "item")
    if ranked.empty:
        return Finding(f"No item could be tested across {across}", "The data allow no test of any single item.")
    if flagged.empty:
        return Finding(
            f"No single item works clearly differently across {across}",
            f"In the {tested} that could be tested, the responses of persons with the same score differ by no more "
            "than chance explains.",
        )
    verb = "works" if len(flagged) == 1 else "work"
    text = f"{'It is' if len(flagged) == 1 else 'They are'} {named(flagged.index)}."
    if np.isfinite((row := flagged.iloc[0])["effect"]):
        _, focal, other = contrasts[row["focal"]]
        text += (
            f" At the same score, responses to {quoted(flagged.index[0])} average {amount(abs(row['effect']))} points "
            f"{'higher' if row['effect'] > 0 else 'lower'} for {focal} than for {other} "
            f"({number(abs(row['std_effect']))} of the item’s SD)."
        )
        if row["unsigned_effect"] > 1.5 * abs(row["effect"]):
            text += f" The gap changes direction along the scale, and is typically {amount(row['unsigned_effect'])}."
    if len(whole := whole[whole["std_effect"].abs() > 0]):
        total = whole.iloc[whole["std_effect"].abs().argmax()]
        text += (
            f" Over all items together, the gaps shift the total by {when(len(whole) > 1, 'up to ')}"
            f"{amount(abs(total['effect']))} points ({number(abs(total['std_effect']))} SD)."
        )
    text += when(
        2 * len(flagged) >= len(ranked) > 1 and ranked["anchor"].any(),
        " With so many, the data alone cannot say which items are the fair ones.",
    )
    return Finding(
        f"{len(flagged):,} of {tested} tested {verb} differently across {across}",
        text,
    )


def _table(shown: pd.DataFrame, tested: int, contrasts: dict[Hashable, tuple[str, str, str]]) -> Table:
    _, focal, other = next(iter(contrasts.values()))
    sides = f"for {focal} than for {other}"
    if len(contrasts) > 1:
        sides = "for those named than for the reference, which is the first group or category, or a lower value"
    digits = words.digits_for(shown["unsigned_effect"], 1)
    kinds = np.where(shown["nonuniform_pvalue"] < LEVEL, "varies with the score", "steady")
    return Table(
        "Differences in each item" if len(shown) == tested else f"The {len(shown)} most notable of {tested:,} items",
        f"Items in bold work differently beyond chance. A positive gap means higher responses {sides}, at the same "
        "score. The typical size ignores the gap’s direction. A gap of 0.2 of the item’s SD is usually called small.",
        {
            "Item": list(map(str, shown.index)),
            "Largest gap for": [contrasts.get(each, [""])[0] for each in shown["focal"]] * (len(contrasts) > 1),
            "Kind of gap": np.where(shown["flagged"] & shown["nonuniform_pvalue"].notna(), kinds, "").tolist(),
        },
        {
            "Gap (points)": numbers(shown["effect"], digits),
            "Gap (item’s SD)": numbers(shown["std_effect"]),
            "Typical size (points)": numbers(shown["unsigned_effect"], digits),
            "χ² (df)": [f"{number(row.statistic, 1)} ({row.df:.0f})" for row in shown.itertuples()],
            "Adjusted p-value": words.pvalues(shown["decisive"]),
        },
        list(shown["flagged"]),
    )


def _method(table: pd.DataFrame, solution: Solution, permutations: int) -> str:
    """The result does not keep its options, so the correction and the level are read off its numbers."""
    plain, own = table["pvalue"].to_numpy(float), table["p_adjusted"].to_numpy(float)
    matches = (text for name, text in _CORRECTIONS.items() if np.allclose(adjusted(plain, name), own, 1e-9, 0, True))
    correction = next(matches, "with adjusted p-values")
    if permutations:
        correction = f"with adjusted p-values from {permutations:,} permutations"
    is_usual = (table["flagged"] == (table["decisive"] <= LEVEL)).all()
    tests = "score tests" if solution.spec.pool else when(solution.spec.se == "robust", "scaled ") + "likelihood ratios"
    return (
        f"Differential item functioning was tested item by item against the anchors, by {tests} {correction}. "
        + ("Flagged items have an adjusted p-value of at most 0.05. " if is_usual else "The level was not 0.05. ")
        + "A gap is the mean difference in expected response at equal θ, over the focal persons’ distribution."
    )
