"""The items' parameters and curves."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

import numpy as np

from contirt.output.pooling import pooling_table
from contirt.output.report import words
from contirt.output.report.section import Parts, Picture, Table
from contirt.output.report.subject import Subject
from contirt.output.report.words import when
from contirt.output.sem_table import standardised_loadings

_MAIN = {
    "a": ("Discrimination (a)", "The higher its discrimination, the better an item tells persons apart."),
    "b": ("Location (b)", "The location is the score at which a typical response is in the middle of the scale."),
    "alpha": ("Slope (α)", "The slope is how fast responses rise with the score."),
}
_OTHERS = {
    "gamma0": "Bottom of the scale (γ₀)",
    "gamma1": "Top of the scale (γ₁)",
    "mdisc": "Overall discrimination",
    "mdiff": "Overall location",
}
_SHARES = {"heap": "Share given as {}", "step": "Share rounded to steps of {}"}


def parts(subject: Subject) -> Parts:
    """Nothing unless some item with a scale measures a factor."""
    if not (subject.table.measures.any((0, 2)) & ~subject.coding.unbounded).any():
        return
    names, items = subject.names, subject.quantities.items
    cells = {
        name: words.estimates(values, errors)
        for name, values, errors in zip(items.columns, *subject.quantities.item_estimates, strict=True)
    }
    main = {heading: cells[name] for name, (heading, _) in _MAIN.items() if name in cells}
    main["Standardised loading"] = words.numbers(standardised_loadings(subject.solution)[items.rows])
    guide = " ".join(text for name, (_, text) in _MAIN.items() if name in cells)
    guide += " The loading, from −1 to 1, is how closely an item follows the score. Standard errors are in brackets."
    guide += when(subject.coding.reverse.any(), " Reversed items are described after their reversal.")
    yield _table(subject, "Item parameters", guide, main)
    if others := {_heading(name): column for name, column in cells.items() if name not in _MAIN}:
        guide = "Standard errors are in brackets."
        guide += when("gamma0" in cells, " γ₀ and γ₁ govern how often responses are at the very ends of the scale.")
        guide += when("mdisc" in cells, " Overall values sum up an item that measures several factors.")
        yield _table(subject, "Further item parameters", guide, others)
    if subject.spec.pool:
        yield _pooling(subject)
    where = names.within(0)
    for factor in subject.drawn_factors:
        yield Picture(
            f"How responses follow {names.score(factor)}{where}",
            "Each line is the average response to an item that the model predicts. The steeper it is, the more the "
            "response changes with the score. Any dots are observed averages.",
            partial(subject.plots.expected_score, factor=factor, points=False),
            "Score",
        )


def _heading(name: str) -> str:
    kind, _, value = name.partition("_")
    return _SHARES[kind].format(value) if kind in _SHARES else _OTHERS.get(name, name)


def _table(subject: Subject, title: str, guide: str, columns: dict[str, list[str]]) -> Table:
    """Item by item. One that reads the same in every block has a single row."""
    (block, item, factor), cells = subject.quantities.items.rows, list(zip(*columns.values(), strict=True))
    rows_of = defaultdict[tuple[int, int], list[int]](list)
    for row in np.lexsort((block, factor, item)):
        rows_of[item[row], factor[row]].append(row)
    rows, blocks = list[int](), list[str]()
    labels = subject.names.block_cells(range(len(subject.table.blocks)))
    for own in rows_of.values():
        is_shared = len(own) == len(labels) > 1 and len({cells[row] for row in own}) == 1
        rows += own[:1] if is_shared else own
        blocks += ["all"] if is_shared else [labels[block[row]] for row in own]
    return Table(
        title,
        guide,
        {
            "Item": [str(subject.coding.items[place]) for place in item[rows]],
            "Factor": subject.names.factor_cells(factor[rows]),
            subject.names.block_heading: blocks,
        },
        {heading: [column[row] for row in rows] for heading, column in columns.items()},
    )


def _pooling(subject: Subject) -> Table:
    table = pooling_table(subject.quantities)
    banks = table.index.get_level_values(0) if table.index.nlevels > 1 else []
    return Table(
        "How much the items borrow from each other",
        "An item with few responses is drawn towards the typical item. The last columns give the share of an item’s "
        "estimate that comes from the other items.",
        {
            "Items": [bank.replace("theta, ", "") if bank != "theta" else "continuous" for bank in banks],
            "Parameter": [_MAIN[name][0] for name in table.index.get_level_values(-1)],
        },
        {
            "Typical value": words.numbers(table["median"]),
            "Spread between items (SD)": words.numbers(table["sd"]),
            "Borrowed by a typical item": words.percents(table["bank_weight"]),
            "Borrowed at most": words.percents(table["bank_weight_max"]),
        },
    )
