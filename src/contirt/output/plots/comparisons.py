"""Plots of the tables that workflows return."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from contirt.arrays import Array
from contirt.output.plots.canvas import (
    BLUE,
    GREY,
    MOST_NAMES,
    SKY,
    VERMILION,
    add_labels,
    add_legend,
    line_style,
    literal,
    prepared,
    size_for_rows,
)


def plot_dif(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each item's `effect` in raw score units, marked if it is `flagged`.

    Of more than 40 items it shows 40: the flagged ones first, then those with the largest `std_effect`.
    """
    order = np.lexsort((-table["std_effect"].abs().fillna(0).to_numpy(), ~table["flagged"].to_numpy(bool)))
    shown = table.iloc[np.sort(order[:MOST_NAMES])]
    ax = prepared(ax, size_for_rows(len(shown)))
    rows, effect, flagged = np.arange(len(shown)), shown["effect"].to_numpy(float), shown["flagged"].to_numpy(bool)
    tested = flagged | shown["p_adjusted"].notna().to_numpy()
    ax.axvline(0, color=GREY, linewidth=0.8)
    entries = []
    for chosen, label, colour, marker in (
        (flagged, "Flagged", VERMILION, "D"),
        (tested & ~flagged, "Not flagged", BLUE, "o"),
        (~tested, "Not tested", GREY, "x"),
    ):
        if chosen.any():
            ax.hlines(rows[chosen], 0, effect[chosen], color=colour, linewidth=1)
            entries.append((ax.plot(effect[chosen], rows[chosen], marker, color=colour, markersize=5)[0], label))
    ax.set_yticks(rows, [literal(item) for item in shown.index], fontsize="small")
    ax.set_ylim(len(shown) - 0.4, -0.6)
    add_legend(ax, entries)
    part = f": {len(shown)} of {len(table):,} items" if len(shown) < len(table) else ""
    return add_labels(ax, f"Differential item functioning{part}", "Difference in expected raw score at equal θ", "Item")


def plot_class_selection(table: pd.DataFrame, ax: Axes | None = None, *, names_lowest: bool = True) -> Axes:
    """Information criteria by the number of classes. A row with a `note` is hollow, and is never the lowest."""
    ax = prepared(ax)
    counts, trusted = table.index.to_numpy(), (table["note"].fillna("") == "").to_numpy()
    names = {"aic": "AIC", "bic": "BIC", "bic2": "Adjusted BIC", "icl": "ICL"}
    entries = []
    for position, (column, marker) in enumerate(zip(names, "os^D", strict=True)):
        values, style = table[column].to_numpy(float), line_style(position)
        usable = np.where(trusted, values, np.nan)
        lowest = f" (lowest at {counts[np.nanargmin(usable)]})" if names_lowest and np.isfinite(usable).any() else ""
        ax.plot(counts, values, ":", marker=marker, color=style["color"], markerfacecolor="white", linewidth=1)
        entries.append((ax.plot(counts, usable, marker=marker, **style)[0], names[column] + lowest))
    if not trusted.all():
        entries.append((ax.plot([], [], "o", color=GREY, markerfacecolor="white")[0], "Not to be trusted"))
    ax.set_xticks(counts)
    ax.ticklabel_format(axis="y", useOffset=False, style="plain")
    add_legend(ax, entries)
    return add_labels(ax, "Choosing the number of classes", "Number of classes", "Criterion (lower is better)")


def plot_changes(changes: Array, is_clear: Array, ax: Axes | None = None) -> Axes:
    """A histogram of the persons' changes, with the clear ones apart."""
    ax, edges = prepared(ax), np.histogram_bin_edges(changes, int(np.clip(2 * len(changes) ** (1 / 3), 5, 40)))
    unclear, everyone = (np.histogram(each, edges)[0] for each in (changes[~is_clear], changes))
    entries = [
        (ax.stairs(everyone, edges, baseline=unclear, fill=True, color=VERMILION), "Clear change"),
        (ax.stairs(unclear, edges, fill=True, color=SKY), "No clear change"),
    ]
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_ylim(0, 1.05 * everyone.max())
    add_legend(ax, entries)
    return add_labels(ax, "Change", "Change in the score", "Persons")
