"""The items that deserve a second look: alone, and in pairs."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.diagnostics.dependence import FEWEST_PER_PAIR, local_dependence
from contirt.diagnostics.item_fit import item_fit
from contirt.output.notes import opposed_items
from contirt.output.plots import misfit
from contirt.output.report.section import MOST_ROWS, Finding, Method, Parts, Picture, Table
from contirt.output.report.subject import Subject
from contirt.output.report.words import LEVEL, counted, named, number, numbers, pvalues, quoted, when
from contirt.output.sem_table import standardised_loadings

_WEAK = 0.3  # a standardised loading
_LISTED = 10  # pairs, or items of a long test
_MOST_MAPPED = 60  # items
_DEPARTURES = {"curve": "shape of the curve", "fan": "uneven scatter", "slope": "steepness"}


def parts(subject: Subject) -> Parts:
    """Weak and opposed items, item fit, and local dependence."""
    if not subject.table.factors:
        return
    yield from _strength(subject)
    tables = subject.check(item_fit), subject.check(local_dependence)
    for name, table, describe in zip(
        ("Fit of single items", "Overlap between items"), tables, (_fit, _pairs), strict=True
    ):
        if table is None:
            yield Finding(name, subject.why_unchecked)
        elif not table["pvalue"].count():
            yield Finding(name, "The data allow no test of this.")
        else:
            yield from describe(
                subject, table.assign(adjusted=(table["pvalue"] * table["pvalue"].count()).clip(upper=1))
            )
    if any(table is not None for table in tables):
        yield Method(
            "Each item’s relation to the score, and each pair’s residual covariance, were checked by score tests, "
            f"at the 5% level after Bonferroni’s correction. A pair needed {FEWEST_PER_PAIR} joint responses."
        )


def _strength(subject: Subject) -> Parts:
    index, loads = subject.coding.index, subject.quantities.items.loads
    sizes = np.where(loads, abs(standardised_loadings(subject.solution)), 0).max((0, 2))
    is_weak = loads.any((0, 2)) & (sizes < _WEAK)
    if (opposed := opposed_items(subject.quantities) & ~is_weak & (loads.sum(2).max(0) == 1)).any():
        some = when(len(subject.table.blocks) > 1, f", in at least one of the {subject.names.blocks}")
        yield Finding(
            f"{_items(opposed, 'runs', 'run')} against the others",
            f"For {named(index[opposed])}, higher responses go with lower scores"
            f"{when(subject.coding.reverse[opposed].any(), ' even after any reversal')}{some}. That is to be expected "
            "of an item worded the other way round, and the scores allow for it. Otherwise, check its coding."
            + when(2 * opposed.sum() > len(opposed), " These are most of the items, so the score is upside down."),
        )
    if is_weak.any():
        yield Finding(
            f"{_items(is_weak, 'says', 'say')} little about the score",
            f"The standardised loading, which shows from 0 to 1 how closely an item follows the score, is under "
            f"{_WEAK} for {named(index[is_weak])}.",
        )


def _items(flags: Array, one: str, several: str) -> str:
    return f"{counted(flags.sum(), 'item')} {one if flags.sum() == 1 else several}"


def _clearest(table: pd.DataFrame, most: int) -> pd.DataFrame:
    rows = np.flatnonzero(table["pvalue"].notna())
    order = np.lexsort((-table["statistic"].to_numpy()[rows], table["pvalue"].to_numpy()[rows]))
    return table.iloc[rows[order[:most]]]


def _fit(subject: Subject, table: pd.DataFrame) -> Parts:
    tested, ranked = table["pvalue"].count(), _clearest(table, len(table))
    flagged = ranked.index[ranked["adjusted"] < LEVEL]
    if len(flagged):
        yield Finding(
            f"{len(flagged):,} of {counted(tested, 'item')} tested {'departs' if len(flagged) == 1 else 'depart'} "
            "from the model",
            f"Responses do not follow the score quite as the model says for {named(flagged)}"
            f"{when(len(flagged) > 1, ', the clearest first')}. A large sample shows up even slight departures.",
        )
    else:
        yield Finding(
            "No item departs clearly from the model",
            f"In the {counted(tested, 'item')} tested, responses follow the score as the model says, within chance.",
        )
    shown = ranked if tested <= MOST_ROWS else ranked[: np.clip(len(flagged), _LISTED, MOST_ROWS)]
    marked, kinds = shown["adjusted"] < LEVEL, shown.filter(list(_DEPARTURES)).abs().fillna(0).idxmax(axis=1)
    yield Table(
        "Fit of each item" if len(shown) == tested else f"Fit of the {len(shown)} items that depart most clearly",
        "Items in bold depart clearly from the model: their average response follows another curve than it predicts, "
        "or the responses scatter more at one end of the scale. The p-values allow for testing many items.",
        {
            "Item": list(map(str, shown.index)),
            "Main departure": [when(flag, _DEPARTURES[kind]) for kind, flag in zip(kinds, marked, strict=True)],
        },
        {
            "Responses": numbers(shown["n"], 0),
            "χ²": numbers(shown["statistic"], 1),
            "df": numbers(shown["df"], 0),
            "Adjusted p-value": pvalues(shown["adjusted"]),
        },
        list(marked),
    )
    drawable = set(subject.coding.index[subject.curved.any(1)])
    for item in [item for item in flagged if item in drawable][:2]:
        has_dots = not subject.roles.moderators.columns
        yield Picture(
            f"Predicted {when(has_dots, 'and observed ')}responses to {quoted(item)}",
            "A line is the average response that the model predicts at each score."
            + when(
                has_dots, " Dots are observed averages: the further from their line, the more the departure matters."
            ),
            partial(subject.plots.expected_score, items=[item], points=False),
            "Score",
            "Response",
        )


def _pairs(subject: Subject, table: pd.DataFrame) -> Parts:
    tested, flagged = counted(table["pvalue"].count(), "pair"), table[table["adjusted"] < LEVEL]
    if len(flagged):
        worst = flagged.iloc[np.nan_to_num((flagged["r"] - flagged["expected"]).abs()).argmax()]
        more = when(worst["r"] > max(worst["expected"], 0), "This often means that two items overlap in content. ")
        yield Finding(
            f"{len(flagged):,} of {tested} of items {'is' if len(flagged) == 1 else 'are'} related in ways that the "
            "model misses",
            f"The largest gap is between {named(worst.name)}: beyond the score they correlate at "
            f"{number(worst['r'])}, where the model expects {number(worst['expected'])}. {more}".strip(),
        )
    else:
        yield Finding(
            "No pair of items overlaps clearly",
            f"In the {tested} tested, the items go together as the model expects, within chance.",
        )
    shown = _clearest(table, _LISTED)
    yield Table(
        "The pairs of items that depart most clearly from the model",
        "The correlation is of what is left of two items once the score is taken out. Pairs in bold differ clearly "
        "from what the model expects. The p-values allow for testing many pairs.",
        {"Item": [str(first) for first, _ in shown.index], "Other item": [str(second) for _, second in shown.index]},
        {
            "Answered both": numbers(shown["n"], 0),
            "Observed correlation": numbers(shown["r"]),
            "Expected correlation": numbers(shown["expected"]),
            "Adjusted p-value": pvalues(shown["adjusted"]),
        },
        list(shown["adjusted"] < LEVEL),
    )
    if len(index := subject.coding.index) <= _MOST_MAPPED:
        yield Picture(
            "What the model misses in each pair of items",
            "Red pairs go together more than the model expects, and blue pairs less. Grey squares are an item with "
            f"itself, or pairs with under {FEWEST_PER_PAIR} joint responses.",
            partial(misfit.correlations, pairs=table, items=index),
            y="",
            size=misfit.map_size(len(index)),
        )
