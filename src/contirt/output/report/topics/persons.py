"""Persons whose responses disagree, and habits in using the scale."""

from __future__ import annotations

import numpy as np
import pandas as pd

from contirt.diagnostics.habits import has_marked_style, marked_habits
from contirt.diagnostics.person_fit import person_fit
from contirt.output.report.section import Finding, Method, Parts, Picture, Table
from contirt.output.report.subject import Subject
from contirt.output.report.words import counted, estimates, joined, numbers, percent, pvalues, when
from contirt.output.style import style_table

MOST_PERSONS = 15
_LEVEL = 0.01
_STYLE = {
    "kappa": "How much persons differ in extremeness (κ)",
    "tau": "How much persons differ in erratic responding (τ)",
    "stretch": "Extremeness against the first group (log ratio)",
    "scatter": "Erratic responding against the first group (log ratio)",
}


def parts(subject: Subject) -> Parts:
    """Person fit, habits that the model leaves out, and any response style that it has."""
    if not subject.has_persons:
        return
    if subject.table.factors:
        yield from _person_fit(subject)
    yield from _habits(subject)
    if subject.spec.style:
        yield _style(subject)


def labels_of(index: pd.Index) -> list[str]:
    """Persons' labels, for a report that was asked to list them."""
    return [", ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in index]


def _person_fit(subject: Subject) -> Parts:
    table = subject.check(lambda solution: person_fit(subject.model, solution.responses))
    if table is None or not (tested := table["pvalue"].count()):
        return
    noun, found = subject.names.row, (table["pvalue"] < _LEVEL).sum()
    is_many = found - _LEVEL * tested > max(_LEVEL * tested / 2, 3 * np.sqrt(_LEVEL * tested))
    yield Finding(
        f"More {noun}s than expected have inconsistent responses" if is_many else "Inconsistent responding is rare",
        f"For {found:,} of the {counted(tested, noun)} tested ({percent(found / tested, 1)}), the responses "
        f"contradict each other more than the model allows. Chance alone gives about {_LEVEL:.0%}."
        + when(is_many, " Their scores are less trustworthy than the others."),
    )
    yield Method(f"A {noun}’s responses count as inconsistent if their person-fit statistic has p < {_LEVEL}.")
    yield Picture(
        "How far responses lie from what the model predicts",
        "Each response is set against what the same person’s other responses predict. A sharper peak and longer "
        "tails than the line’s mean that some responses are more predictable than the model says, and some less.",
        subject.plots.residual_histogram,
        "Distance from the prediction, in standard deviations",
    )
    if subject.lists_persons:
        if subject.responses.repeats:  # a row with a frequency is listed once
            table = person_fit(subject.model, subject.responses.as_given)
        shown = table.dropna(subset="pvalue").sort_values("pvalue", kind="stable")[:MOST_PERSONS]
        yield Table(
            f"The {noun}s whose responses are least consistent",
            f"The smaller the p-value, the more the responses contradict each other. Those under {_LEVEL} are in bold.",
            {noun.capitalize(): labels_of(shown.index)},
            {
                "Items answered": numbers(shown["n_items"], 0),
                "χ²": numbers(shown["statistic"], 1),
                "df": numbers(shown["df"], 1),
                "p-value": pvalues(shown["pvalue"]),
            },
            list(shown["pvalue"] < _LEVEL),
        )


def _habits(subject: Subject) -> Parts:
    found = []
    for option, values, share in marked_habits(subject.responses):
        listing = joined(f"{value:.10g}" for value in values)
        what = f"pile up on {listing}" if option == "heaps" else f"are rounded to steps of {listing}"
        found.append(f"About {percent(share)} of the responses {what}.")
    if has_marked_style(subject.solution):
        found.append(
            "Some persons seem to answer more extremely or erratically than others, so their scores are less precise "
            "than stated. A trait that the model lacks can look like this too."
        )
    if found:
        yield Finding("Persons use the response scale in ways that the model leaves out", " ".join(found))


def _style(subject: Subject) -> Table:
    table = style_table(subject.quantities)
    groups = table.index.get_level_values(0) if table.index.nlevels > 1 else []
    return Table(
        "Response style",
        "Zero means that persons do not differ in style. One standard deviation of style multiplies a person’s "
        "distance from the middle of the scale, in logits, by exp(κ) and their scatter by exp(τ).",
        {"Group": list(map(str, groups)), "Aspect": [_STYLE[name] for name in table.index.get_level_values(-1)]},
        {"Estimate (standard error)": estimates(table["est"], table["se"])},
    )
