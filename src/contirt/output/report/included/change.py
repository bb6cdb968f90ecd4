"""The section for `change()`. Its table is by person, so the page has only counts unless persons were asked for."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from contirt.output.plots.comparisons import plot_changes
from contirt.output.report import words
from contirt.output.report.included.origin import OtherData
from contirt.output.report.section import Finding, Method, Parts, Picture, Section, Table
from contirt.output.report.subject import Subject
from contirt.output.report.topics.persons import MOST_PERSONS, labels_of
from contirt.output.report.words import LEVEL, counted, number, numbers, percent, when
from contirt.scoring.unit_tables import change_table
from contirt.scoring.units import UnitScores

_FEWEST = 10  # persons, below which an average or a histogram would say too much of one


class _Request(NamedTuple):
    source: Hashable
    target: Hashable
    factor: str
    covariates: bool


def section(subject: Subject, table: pd.DataFrame) -> Section:
    """The table does not say between which occasions it is, so the fit's own scores must."""
    if not (subject.roles.timeline and subject.table.one_scale):
        raise OtherData("this fit has no occasions on one scale")
    table = table.dropna(subset="change")
    gap, request = min(_candidates(subject, table["change"]), key=lambda each: each[0])
    if not gap < 1e-6:
        raise OtherData("its changes are not those that this fit gives its own persons")
    if (count := change_table(subject.model, subject.responses, *request)["change"].count()) != len(table):
        raise OtherData(f"it has {len(table):,} of the {count:,} persons who were seen on both occasions")
    source, target = (f"occasion {words.quoted(label)}" for label in request[:2])
    span = f"from {source} to {target}"
    of = when(len(subject.table.factors) > 1, f" in {words.quoted(request.factor)}")
    return Section.of(f"Who changed{of} {span}", _parts(subject, table, f"{of} {span}"))


def _candidates(subject: Subject, changes: pd.Series) -> Iterator[tuple[float, _Request]]:
    """Every request, with the largest gap between its changes and these."""
    factors, timeline = subject.table.factors, subject.roles.timeline
    assert timeline is not None
    for covariates in (False, True)[: 1 + bool(subject.table.covariates)]:
        scores = UnitScores.of(subject.model, subject.responses, covariates)
        labels = scores.units.labels
        is_alike = len(changes) and changes.index.is_unique and changes.index.nlevels == labels.nlevels
        if not is_alike or ((places := labels.get_indexer(changes.index)) < 0).any():
            raise OtherData("it is of other persons" if len(changes) else "no person in it has a change")
        means = scores.mean[: len(timeline.labels) * len(factors), places].reshape(-1, len(factors), len(places))
        for source, target in permutations(range(len(means)), 2):
            gaps = np.nan_to_num(abs(means[target] - means[source] - changes.to_numpy()), nan=np.inf).max(1)
            for factor, gap in zip(factors, gaps, strict=True):
                yield gap, _Request(timeline.labels[source], timeline.labels[target], factor, covariates)


def _parts(subject: Subject, table: pd.DataFrame, span: str) -> Parts:
    is_clear, total = table["pvalue"] < LEVEL, len(table)
    rose, fell = (is_clear & (table["change"] > 0)).sum(), (is_clear & (table["change"] < 0)).sum()
    text = (
        f"Of the {counted(total, 'person')} seen both times, {rose:,} ({percent(rose / total)}) rose and {fell:,} "
        f"({percent(fell / total)}) fell clearly. Each change is estimated from the person’s responses and from how "
        "the others changed. So where most change alike, a person can count as changed whose own responses do not "
        "show it."
    )
    text += when(subject.roles.weights is not None, " These counts are not weighted.")
    yield Finding(f"{percent((rose + fell) / total)} of persons changed clearly{span}", text)
    sets = {"Clearly rose": is_clear & (table["change"] > 0), "No clear change": ~is_clear}
    sets |= {"Clearly fell": is_clear & (table["change"] < 0), "All": is_clear | True}
    counts = np.array([chosen.sum() for chosen in sets.values()])
    yield Table(
        "Persons by how they changed",
        f"Change is in units of the score. An average is shown where it is of at least {_FEWEST} persons. A person "
        "with no clear change may still have changed by less than the items can detect.",
        {"Change": list(sets)},
        {
            "Persons": numbers(counts, 0),
            "Share": words.percents(counts / total),
            "Average change": [
                when(own.sum() >= _FEWEST, number(table["change"][own].mean())) for own in sets.values()
            ],
        },
    )
    if total >= _FEWEST:
        yield Picture(
            "How much persons changed",
            "Bars to the right of zero are persons whose score rose.",
            partial(plot_changes, table["change"].to_numpy(), is_clear.to_numpy()),
        )
    if subject.lists_persons:
        shown = table.sort_values("change", key=abs, ascending=False, kind="stable")[:MOST_PERSONS]
        yield Table(
            "The persons who changed most",
            "Clear changes are in bold.",
            {"Person": labels_of(shown.index)},
            {
                "Change (standard error)": words.estimates(shown["change"], shown["change_se"]),
                "p-value": words.pvalues(shown["pvalue"]),
            },
            list(shown["pvalue"] < LEVEL),
        )
    yield Method(
        "A person’s change is the posterior mean of the difference in θ, given all their responses. It is called "
        "clear if it exceeds 1.96 standard errors, with no correction for the number of persons."
    )
