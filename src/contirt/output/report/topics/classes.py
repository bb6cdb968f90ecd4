"""A mixture's classes: how large they are, how distinct, and how they respond."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array
from contirt.diagnostics.classification import Classification
from contirt.output.report.section import Finding, Method, Parts, Table
from contirt.output.report.subject import Subject
from contirt.output.report.topics.responses import average_table, averages
from contirt.output.report.words import amount, counted, joined, number, numbers, percent, percents, quoted

_SHARPNESS = (0.8, "well separated"), (0.6, "moderately well separated"), (-np.inf, "only weakly separated")


def parts(subject: Subject) -> Parts:
    """Nothing unless there are several classes."""
    if not subject.table.is_mixture:
        return
    reached = [start.status for start in subject.solution.starts].count("best")
    yield Method(
        f"The search for classes used {counted(len(subject.solution.starts), 'start')}, of which {reached} reached the "
        "best log-likelihood."
    )
    if reached == 1:
        yield Finding("A better division into classes may exist", "Only one start of the search reached this one.")
    if subject.has_persons:
        yield from _described(subject)
    else:
        sizes = joined(map(percent, subject.solution.class_sizes()), 20)
        yield Finding(f"The classes hold {sizes} of the persons", f"How distinct are they? {subject.why_unchecked}")


def _described(subject: Subject) -> Parts:
    solution, found = subject.solution, Classification.of(subject.solution, "The report")
    sizes, table = solution.class_sizes(), (separation := found.separation()).table()
    labels = [f"class {place}" for place in table.index]
    weights = np.zeros((len(sizes), subject.responses.grid.shape[1]))
    weights[:, subject.responses.persons.counted] = found.shares
    moments = averages(subject, weights)
    sharpness = next(word for least, word in _SHARPNESS if round(separation.entropy, 2) >= least)
    right = np.average(found.shares.max(0), weights=found.weights)
    text = (
        "The model was asked for this many kinds of respondent, and finds them whether or not they exist. They hold "
        f"{joined(map(percent, sizes), 20)} of the persons. If each is put in their likeliest class, an expected "
        f"{percent(right)} are put in the right one (entropy {number(separation.entropy)}, where 1 is certainty)."
    )
    for what, values in zip(("Average responses differ", "The spread (SD) of responses differs"), moments, strict=True):
        text += _widest_gap(subject, what, values)
    yield Finding(f"The {len(sizes)} classes are {sharpness}", text)
    yield Table(
        "Size and distinctness of the classes",
        "The last column is how likely those put in a class are to belong to it. Near 100%, the class is distinct.",
        {"Class": labels},
        {
            "Share of persons": percents(sizes),
            "Persons put in it": numbers(table["n"], 0),
            "Chance of belonging": percents(np.diag(table.to_numpy())),
        },
    )
    yield from average_table(subject, labels, moments, " Persons count by their chance of being in each class.")
    yield Method("Classes are called well separated from an entropy of 0.80, and moderately so from 0.60.")


def _widest_gap(subject: Subject, what: str, values: Array) -> str:
    """Among the items that have a range to judge it by."""
    coding = subject.coding
    gaps = np.ptp(values, axis=0) / np.where(coding.unbounded, np.nan, coding.high - coding.low)
    if not np.isfinite(gaps).any():
        return ""
    own = values[:, item := np.nanargmax(gaps)]
    low, high = (f"{amount(own[place])} in class {place + 1}" for place in (own.argmin(), own.argmax()))
    return f" {what} most on {quoted(coding.items[item])}: {low}, and {high}."
