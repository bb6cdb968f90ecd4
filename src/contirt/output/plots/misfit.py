"""Plots of residuals."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from scipy.special import ndtri

from contirt.arrays import Array
from contirt.diagnostics.dependence import FEWEST_PER_PAIR
from contirt.diagnostics.item_fit import main_factors
from contirt.errors import ModelError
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
from contirt.output.plots.sample import Sample, bands, thinned
from contirt.output.plots.view import factor_position, item_positions, theta_label

_LABEL = "Leave-one-out residual"


def _chosen(sample: Sample, items: Any) -> tuple[Array, str]:
    """Which of the sample's residuals belong to these items, and how a title says so."""
    model, found = sample.model, sample.residuals
    positions = np.arange(len(model.coding.items)) if items is None else item_positions(model, items)
    chosen = np.isin(found.item, positions)
    if not chosen.any():
        raise ModelError("These items have no residuals to draw. Choose items that more persons answered.")
    return chosen, literal(model.coding.items[positions[0]]) if len(positions) == 1 else f"{len(positions):,} items"


def against_theta(ax: Axes | None, sample: Sample, items: Any, factor: str | None, points: bool) -> Axes:
    """A curved relation moves the bands' means, and a fanning one their spread.

    θ comes from the person's other responses: their own score would rise with the residual under a perfect fit.
    """
    (chosen, subject), found, model = _chosen(sample, items), sample.residuals, sample.model
    main = main_factors(model.marginal.loadings)
    which = (main if factor is None else np.full(len(main), factor_position(model, factor)))[found.item]
    label = theta_label(model, which[chosen][0]) if not np.ptp(which[chosen]) else "θ of the item's factor"
    theta = sample.theta_without(chosen)[which, np.arange(len(which))]
    chosen = np.isfinite(theta)
    theta, values, weights = theta[chosen], found.values[chosen], sample.weights[found.person[chosen]]
    ax, rows = prepared(ax), []
    if points:
        some = thinned(len(theta))
        ax.scatter(theta[some], values[some], 6, color=SKY, alpha=0.35, linewidths=0)
    for band in bands(theta, 15):
        centre, mean = np.average([theta[band], values[band]], 1, weights[band])
        rows.append((centre, mean, np.average((values[band] - mean) ** 2, weights=weights[band]) ** 0.5))
    centres, means, sds = np.reshape(rows, (-1, 3)).T
    expected = [ax.axhline(level, color=GREY, linewidth=0.8, linestyle=":") for level in (0, -1, 1)]
    spread = [ax.plot(centres, means + side * sds, "--", color=VERMILION, marker=".")[0] for side in (-1, 1)]
    line = ax.plot(centres, means, color=BLUE, marker="o", markersize=4)[0]
    add_legend(ax, [(line, "Mean"), (spread[0], "Mean ± 1 SD"), (expected[0], "Expected")])
    return add_labels(ax, f"Residuals against θ: {subject}", f"{label}, from the other responses", _LABEL)


def histogram(ax: Axes | None, sample: Sample, items: Any) -> Axes:
    """The residuals' density."""
    (chosen, subject), found = _chosen(sample, items), sample.residuals
    values, weights = found.values[chosen], sample.weights[found.person[chosen]]
    ax, reach = prepared(ax), np.clip(abs(values).max(), 4, 8)
    bins = int(np.clip(3 * len(values) ** (1 / 3), 12, 80))
    density, edges = np.histogram(values.clip(-reach, reach), bins, (-reach, reach), density=True, weights=weights)
    bars, grid = ax.stairs(density, edges, fill=True, color=SKY), np.linspace(-reach, reach, 200)
    line = ax.plot(grid, np.exp(-0.5 * grid**2) / np.sqrt(2 * np.pi), color="black", linewidth=1.2)[0]
    add_legend(ax, [(bars, "Observed"), (line, "Normal(0, 1)")])
    return add_labels(ax, f"Distribution of residuals: {subject}", _LABEL, "Density")


def quantiles(ax: Axes | None, sample: Sample, items: Any) -> Axes:
    """A normal QQ plot. Its points are evenly spaced along the normal axis, which keeps the tails."""
    (chosen, subject), found = _chosen(sample, items), sample.residuals
    order = np.argsort(found.values[chosen])
    values, weights = found.values[chosen][order], sample.weights[found.person[chosen]][order]
    normal = ndtri(((np.cumsum(weights) - weights / 2) / weights.sum()).clip(1e-12, 1 - 1e-12))
    kept = np.unique(np.searchsorted(normal, np.linspace(normal[0], normal[-1], 200)))
    ax = prepared(ax)
    dots = ax.plot(normal[kept], values[kept], "o", color=BLUE, markersize=2.5)[0]
    line = ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    add_legend(ax, [(dots, "Observed"), (line, "Normal(0, 1)")])
    return add_labels(ax, f"Normal QQ plot: {subject}", "Normal quantile", _LABEL)


def correlations(ax: Axes | None, pairs: pd.DataFrame, items: pd.Index) -> Axes:
    """The map of a `local_dependence()` table, among these items."""
    items = items.unique()
    count, excess = len(items), np.full((len(items), len(items)), np.nan)
    first, second = (
        items.get_indexer(level)[codes] for level, codes in zip(pairs.index.levels, pairs.index.codes, strict=True)
    )
    kept = (first >= 0) & (second >= 0) & (pairs["n"].to_numpy() >= FEWEST_PER_PAIR)
    values = (pairs["r"] - pairs["expected"]).to_numpy()[kept]
    excess[first[kept], second[kept]] = excess[second[kept], first[kept]] = values
    # The scale has a floor, so that trivial correlations stay pale.
    reach = max(0.2, np.abs(values[np.isfinite(values)]).max(initial=0))
    ax = prepared(ax, map_size(count))
    colours = colormaps["RdBu_r"].with_extremes(bad="#D9D9D9")
    image = ax.imshow(excess, cmap=colours, vmin=-reach, vmax=reach, interpolation="none")
    ax.figure.colorbar(image, ax=ax, label="Observed − expected correlation", shrink=0.8)
    ticks = np.arange(0, count, 1 if count <= MOST_NAMES else -(-count // 20))
    names, size = [literal(item, 22) for item in items[ticks]], "small" if count <= 15 else "x-small"
    ax.set_xticks(ticks, names, rotation=90, fontsize=size)
    ax.set_yticks(ticks, names, fontsize=size)
    for row, column in np.argwhere(np.isfinite(excess)) if count <= 10 else ():
        value = excess[row, column]
        text, ink = f"{round(value, 2) + 0.0:.2f}".replace("-", "−"), "white" if abs(value) > 0.6 * reach else "black"
        ax.text(column, row, text, ha="center", va="center", fontsize="x-small", color=ink)
    return add_labels(ax, "Residual correlations", "", "Item")


def map_size(items: int) -> tuple[float, float]:
    """The size of a figure for the map of this many items."""
    return (7.0, 4.2) if items <= 7 else (7.0, 6.0)
