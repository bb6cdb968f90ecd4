"""How precise the scores are."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from contirt.diagnostics.reliability import reliability
from contirt.output.report.section import Finding, Method, Parts, Picture, Table
from contirt.output.report.subject import Subject
from contirt.output.report.words import number, numbers, quoted, when

_GRADES = (0.9, "very high"), (0.8, "good"), (0.7, "moderate"), (-np.inf, "low")
_USES = {
    "very high": "enough for decisions about individuals",
    "good": "enough for comparing groups, and for a fair picture of an individual",
    "moderate": "enough for comparing groups, but rough for an individual",
    "low": "too low for judging an individual",
}
_LEVELS = {"within": "within clusters", "cluster": "between clusters"}


def parts(subject: Subject) -> Parts:
    """Reliability, and where on the scale the items measure well."""
    if not subject.table.factors:
        return
    found = reliability(subject.solution)
    table = found.to_frame().T if isinstance(found, pd.Series) else found
    rows = pd.DataFrame(_rows(subject, table), columns=["block", "level", "factor"])
    rows["value"] = table["empirical"].fillna(table["marginal"]).to_numpy()
    rows["margin"] = 1.96 * np.sqrt((1 - rows["value"]).clip(0, 1))
    for level, own in rows.dropna(subset="value").groupby("level", sort=False):
        yield _finding(subject, own, _LEVELS.get(str(level), ""))
    yield Table(
        "Reliability of the scores",
        "Reliability is the share of the differences between scores that is real, from 0 to 1. The margin of error is "
        "how far a typical score may lie from the true one, 19 times in 20. Omega is the reliability of a simple sum "
        "of the items, on the model’s scale."
        + when("ave" in table, " The last column is the share of the items’ variation that the score explains."),
        {
            subject.names.block_heading: subject.names.block_cells(rows["block"]),
            "Level": [_LEVELS.get(level, "") for level in rows["level"]],
            "Factor": subject.names.factor_cells(rows["factor"]),
        },
        {
            "Reliability": numbers(rows["value"]),
            "Margin of error (SD)": numbers(rows["margin"]),
            "Reliability implied by the model": numbers(table["marginal"]),
            "Omega": numbers(table["omega"]),
            "Average variance extracted": numbers(table.get("ave", [])),
        },
    )
    yield from _pictures(subject)
    yield Method(
        "Reliability is the empirical reliability of the expected a posteriori scores: their variance over that plus "
        "their mean posterior variance. It is called very high from 0.90, good from 0.80 and moderate from 0.70. The "
        "margin of error is 1.96 √(1 − reliability) standard deviations."
    )


def _pictures(subject: Subject) -> Parts:
    """Normal logits are equally informative everywhere, which leaves nothing to draw."""
    if subject.responses.is_linear or len(subject.table.factors) > 2:
        return
    for factor in subject.drawn_factors:
        where = subject.names.within(0)
        yield Picture(
            f"Where on the scale {subject.names.score(factor)} is precise{where}",
            "The higher a line, the more it tells about a person with that score. The right-hand axis gives the "
            "standard error of a score that rests on those responses alone.",
            partial(subject.plots.information, factor=factor),
            "Score",
        )


def _rows(subject: Subject, table: pd.DataFrame) -> Iterator[tuple[int, str, int]]:
    """The block, level and factor of each row of `reliability()`."""
    factors, index = subject.table.factors, table.index
    for place in range(len(table)):
        level = index.get_level_values("level")[place] if "level" in index.names else ""
        factor = factors.index(index.get_level_values("factor")[place]) if "factor" in index.names else 0
        yield place * len(subject.table.blocks) // len(table), level, factor


def _finding(subject: Subject, rows: pd.DataFrame, level: str) -> Finding:
    low, high = (rows.loc[place] for place in (rows["value"].idxmin(), rows["value"].idxmax()))
    worst, best = (next(word for least, word in _GRADES if round(row["value"], 2) >= least) for row in (low, high))
    headline = f"The precision of the scores{when(level, f' {level}')} is {worst}{when(worst != best, f' to {best}')}"
    if number(low["value"]) == number(high["value"]):
        text, which = f"Reliability is {number(low['value'])} on a scale from 0 to 1.", "That"
    else:
        first, last = (f"{number(row['value'])}{_where(subject, row, rows)}" for row in (low, high))
        text, which = f"Reliability, on a scale from 0 to 1, runs from {first} to {last}.", "The lowest"
    use = when(not level, f"{which} is usually thought {_USES[worst]}.")
    reach = number(low["margin"], 1), number(high["margin"], 1)
    margin = reach[0] if reach[0] == reach[1] else f"{reach[1]} to {reach[0]}"
    error = f"A typical score is within {margin} SD of the true one, 19 times in 20."
    return Finding(headline, " ".join(filter(None, [text, use, error])))


def _where(subject: Subject, row: pd.Series, rows: pd.DataFrame) -> str:
    name = subject.names.factor(subject.table.factors[row["factor"]])
    factor = when(rows["factor"].nunique() > 1, f" for {quoted(name)}")
    return factor + when(rows["block"].nunique() > 1, subject.names.within(row["block"]))
