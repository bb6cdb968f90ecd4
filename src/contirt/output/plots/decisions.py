"""Plots for decisions: persons against a cut, the length of a form, and what each item contributes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from contirt.output.plots.canvas import (
    BLUE,
    GREY,
    MOST_NAMES,
    SKY,
    VERMILION,
    add_labels,
    add_legend,
    literal,
    prepared,
)

_MOST_PERSONS = 400
_NAMED_ITEMS = 5


def ranked_scores(ax: Axes | None, scores: pd.DataFrame, unit: str, cut: float | None = None) -> Axes:
    """Each person's interval, from the lowest score to the highest. Of many persons, an evenly spaced choice."""
    ax, table = prepared(ax), scores.dropna().sort_values("score")
    ranks = np.unique(np.linspace(0, len(table) - 1, _MOST_PERSONS).round().astype(int)) if len(table) else np.arange(0)
    shown, x = table.iloc[ranks], (ranks + 0.5) / max(len(table), 1)
    is_open = np.full(len(x), False) if cut is None else ((shown["lower"] < cut) & (cut < shown["upper"])).to_numpy()
    entries: list[tuple[Any, str]] = []
    for chosen, colour, label in ((~is_open, SKY, "Interval"), (is_open, VERMILION, "Interval holds the cut")):
        if chosen.any():
            lines = ax.vlines(x[chosen], shown["lower"][chosen], shown["upper"][chosen], colour, alpha=0.6, linewidth=1)
            entries.append((lines, label))
    entries.insert(0, (ax.plot(x, shown["score"], ".", color=BLUE, markersize=3)[0], "Score"))
    if cut is not None:
        entries.append((ax.axhline(cut, color="black", linewidth=0.8), f"Cut at {cut:g}"))
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    add_legend(ax, entries)
    label = "θ" if unit == "theta" else literal(unit, 50)
    return add_labels(ax, f"Scores of {len(table):,} persons", "Persons, from the lowest score", label)


def reliability_by_length(ax: Axes | None, reliability: pd.Series, length: int) -> Axes:
    """Of the best form of each length, up to a few times the chosen one."""
    ax, shown = prepared(ax), reliability.iloc[: max(3 * length, 20)]
    entries = [
        (ax.plot(shown.index, shown, ".-", color=BLUE)[0], "Best form"),
        (ax.plot(length, reliability[length], "o", color=VERMILION)[0], f"{length} items: {reliability[length]:.3f}"),
    ]
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.25)
    add_legend(ax, entries)
    return add_labels(ax, "Reliability by length", "Items", "Reliability")


def item_shares(ax: Axes | None, table: pd.DataFrame, title: str) -> Axes:
    """Each item's `share` against its `n`. A large share that rests on few responses may be luck."""
    ax = prepared(ax)
    entries = [
        (ax.scatter(table["n"], table["share"], 14, color=BLUE), "Item"),
        (ax.axhline(1 / len(table), color=GREY, linestyle=":"), "Equal shares"),
    ]
    for row in table.nlargest(len(table) if len(table) <= MOST_NAMES / 2 else _NAMED_ITEMS, "share").itertuples():
        ax.annotate(literal(row.Index), (row.n, row.share), (4, 2), textcoords="offset points", fontsize="x-small")
    ax.set(xlim=(0, 1.12 * table["n"].max()), ylim=(0, 1.1 * table["share"].max()))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(ax, entries)
    return add_labels(ax, title, "Responses to the item", "Share of the information")
