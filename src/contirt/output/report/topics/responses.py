"""The responses themselves, summed up by item."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from contirt.arrays import Array
from contirt.diagnostics.bounds import bound_shares
from contirt.output.report.section import MOST_ROWS, Parts, Table
from contirt.output.report.subject import Subject
from contirt.output.report.words import bracketed, digits_for, numbers, percents, when

_FEWEST = 5  # responses, below which an average would say too much of a single person
_MOST_COLUMNS = 6


def scales_table(subject: Subject) -> Table:
    """Each item's scale, count and average, and the shares on its bounds."""
    coding, responses = subject.coding, subject.responses
    counts = responses.item_counts.sum(0)
    values = {"Responses": numbers(counts, 0)}
    guide = "How each variable was recorded."
    if subject.has_persons:
        means = averages(subject, 1.0 * responses.persons.counted[None])[0, 0]
        values["Average"] = numbers(means, digits_for(means / 10, 1))
        guide = f"Averages are of the responses as given{_weighted(subject)}, where there are at least {_FEWEST}."
    if responses.bound_counts.any():
        shares = bound_shares(subject.solution, subject.model).to_numpy()
        columns = np.full((len(counts), 4), np.nan)
        columns[subject.table.family.has_variance] = shares
        columns[coding.unbounded | (counts < _FEWEST)] = np.nan
        for heading, seen, expected in (("At the bottom", *columns.T[:2]), ("At the top", *columns.T[2:])):
            values[f"{heading} (expected)"] = bracketed(percents(seen), percents(expected))
        guide += " The last columns give the share of responses at each end of the scale, and what the model expects."
    return Table(
        f"The {subject.names.item}s and their scales",
        guide,
        {subject.names.item.capitalize(): list(map(str, coding.items)), "Scale": _scales(subject)},
        values,
    )


def _scales(subject: Subject) -> list[str]:
    coding = subject.coding
    return [
        ("no bounds" if unbounded else f"{low:.10g} to {high:.10g}, step {step:.4g}") + when(reverse, ", reversed")
        for unbounded, low, high, step, reverse in zip(
            coding.unbounded, coding.low, coding.high, coding.step, coding.reverse, strict=True
        )
    ]


def _weighted(subject: Subject) -> str:
    return when(subject.roles.weights is not None, ", weighted")


def averages(subject: Subject, memberships: Array) -> Array:
    """(2, sets, items): the raw responses' mean and SD, from each row's share in each set. NaN where they are few."""
    raw, weights = subject.responses.raw(), subject.responses.persons.row_weights()
    seen, values = 1.0 * ~np.isnan(raw.values), np.nan_to_num(raw.values)
    totals, sums, squares = (raw.matrix(each) @ (memberships * weights).T for each in (seen, values, values**2))
    totals[raw.matrix(seen) @ memberships.T < _FEWEST] = np.nan
    means = sums / totals
    return np.array([means.T, np.sqrt(np.maximum(squares / totals - means**2, 0)).T])


def is_small(subject: Subject, sets: int) -> bool:
    """Whether a table of averages has room for them all."""
    return sets <= _MOST_COLUMNS and len(subject.coding.items) <= MOST_ROWS


def average_table(subject: Subject, labels: Sequence[str], moments: Array, remark: str) -> Parts:
    """Items by sets of persons, if that is small."""
    if is_small(subject, len(labels)):
        digits = digits_for(moments[1] / 5, 1)
        yield Table(
            f"Average response to each {subject.names.item}",
            f"These are of the responses as given{_weighted(subject)}, with their SD in brackets.{remark}",
            {subject.names.item.capitalize(): list(map(str, subject.coding.items))},
            {
                label: bracketed(numbers(mean, digits), numbers(sd, digits))
                for label, mean, sd in zip(labels, *moments, strict=True)
            },
        )
