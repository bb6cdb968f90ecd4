"""Curves of items against θ, and of one item against another."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from contirt.arrays import Array
from contirt.errors import DataError, shown
from contirt.inference.solution import Solution
from contirt.output.plots.canvas import (
    BLUE,
    COLOURS,
    GREY,
    MOST_LINES,
    add_labels,
    add_legend,
    line_style,
    literal,
    prepared,
)
from contirt.output.plots.sample import Sample, bands, thinned
from contirt.output.plots.view import View, block_label
from contirt.scoring.equating import Conversion


def operating(ax: Axes | None, view: View, scores: Any) -> Axes:
    """P(X ≥ x | θ) for the first item of the view."""
    coding, item = view.curves.coding, view.items[0]
    low, high, step = coding.low[item], coding.high[item], coding.step[item]
    if scores is None and not view.has_variance[item]:
        scores = 1
    elif scores is None:
        inside = np.round(np.linspace(0.1, 0.9, 5) * (high - low) / step) * step
        scores = np.unique([float(f"{low + score:.{3 if low == 0 else 6}g}") for score in inside[inside > 0]])
    values = pd.to_numeric(np.ravel(scores), errors="coerce")
    if not len(values) or not ((values >= low) & (values <= high)).all():
        raise DataError(
            f"scores={shown(scores)} cannot be drawn for item {shown(coding.items[item])}. "
            f"Give numbers from {low:g} to {high:g}."
        )
    ax = prepared(ax)
    entries = [
        (ax.plot(view.grid, view.curves.at_least(score)[:, item], **line_style(position))[0], f"x = {score:g}")
        for position, score in enumerate(values)
    ]
    ax.set_ylim(-0.02, 1.02)
    add_legend(ax, entries, "Score")
    return add_labels(ax, view.titled(f"Operating curves: {view.names[0]}"), view.theta_label, "P(X ≥ x | θ)")


def expected_scores(ax: Axes | None, view: View, sample: Sample | None) -> Axes:
    """The mean raw score of several items, with the observed means if there is room for them."""
    ax, coding, items = prepared(ax), view.model.coding, view.items
    low, span = coding.low[items], (coding.high - coding.low)[items]
    alike = not np.ptp(low) and not np.ptp(span)
    origin, unit = (0 * low, np.ones(len(low))) if alike else (low, span / 100)
    entries = _item_lines(ax, view, (view.curves.expected()[:, items] - origin) / unit)
    if sample is not None and len(items) <= MOST_LINES:
        for position, item in enumerate(items):
            x, y = _band_means(*_observed(sample, view, item))
            colour = line_style(position)["color"]
            fill = "full" if position < len(COLOURS) else "none"  # hollow dots go with dashed lines
            ax.plot(x, (y - origin[position]) / unit[position], "o", color=colour, markersize=3.5, fillstyle=fill)
        entries.append(_observed_entry(ax))
    _frame_scores(ax, view, *((low[0], low[0] + span[0]) if alike else (0, 100)))
    add_legend(ax, entries)
    label = _score_label(view) if alike else "Expected score (% of the item's range)"
    return add_labels(ax, view.titled("Expected scores"), view.theta_label, label)


def expected_score(ax: Axes | None, view: View, blocks: list[int], sample: Sample | None, points: bool) -> Axes:
    """The mean raw score of one item in these blocks, over the observed data."""
    ax, model, item, entries = prepared(ax), view.model, view.items[0], []
    for position, block in enumerate(blocks):
        own, style = replace(view, block=block), line_style(position)
        line = ax.plot(own.grid, own.curves.expected()[:, item], **style)[0]
        entries.append((line, block_label(model, block) if len(model.blocks) > 1 else "Model"))
        if sample is None:
            continue
        theta, score, weights = _observed(sample, own, item)
        if points and view.has_variance[item]:
            some = thinned(len(theta), len(blocks))
            alpha = 0.2 if len(some) > 300 else 0.5
            ax.scatter(theta[some], score[some], 6, color=style["color"], alpha=alpha, linewidths=0)
        means = _band_means(theta, score, weights)
        ax.plot(*means, "o", color=style["color"], markeredgecolor="black", markeredgewidth=0.6, markersize=5)
    _frame_scores(ax, view, model.coding.low[item], model.coding.high[item])
    add_legend(ax, entries if sample is None else [*entries, _observed_entry(ax)])
    return add_labels(ax, f"Expected score: {view.names[0]}", view.theta_label, _score_label(view))


def _score_label(view: View) -> str:
    return "Raw score" if view.has_variance[view.items].any() else "Probability of a 1"


def _frame_scores(ax: Axes, view: View, low: float, high: float) -> None:
    ax.set(xlim=view.grid[[0, -1]], ylim=(low - 0.03 * (high - low), high + 0.03 * (high - low)))


def _observed(sample: Sample, view: View, item: int) -> tuple[Array, Array, Array]:
    """The plausible θ, response and weight of those in the view's block who answered the item."""
    (theta, block), answers = sample.plausible, sample.answers
    chosen = (answers.item == item) & (block[answers.person] == view.block)
    persons = answers.person[chosen]
    return theta[view.factor, persons], answers.values[chosen], sample.weights[persons]


def _band_means(theta: Array, score: Array, weights: Array) -> Array:
    means = [np.average([theta[band], score[band]], 1, weights[band]) for band in bands(theta)]
    return np.reshape(means, (-1, 2)).T


def _observed_entry(ax: Axes) -> tuple[Any, str]:
    return ax.plot([], [], "o", color=GREY, markersize=4)[0], "Observed mean"


def _item_lines(ax: Axes, view: View, values: Array) -> list[tuple[Any, str]]:
    """A line for each column, and their entries in the legend: by name if they are few."""
    if len(view.items) > MOST_LINES:
        ax.plot(view.grid, values, color=BLUE, linewidth=0.7, alpha=max(0.15, 2.5 / len(view.items) ** 0.5))
        return [(ax.plot([], [], color=BLUE, linewidth=0.7)[0], f"Each of {len(view.items):,} items")]
    return [
        (ax.plot(view.grid, values[:, position], linewidth=1.3, **line_style(position))[0], name)
        for position, name in enumerate(view.names)
    ]


def information(ax: Axes | None, view: View, answered: Array | None) -> Axes:
    """The information of items and of their test. `answered` is the share of persons who answered each item."""
    ax, items, parameters = prepared(ax), view.items, view.curves.parameters
    loadings = parameters.loadings[items]
    toward = loadings[:, view.factor] / np.linalg.norm(loadings, axis=1)
    roots = np.sqrt(view.curves.information()[:, items]) * toward
    each, total = roots**2, (roots**2).sum(1)
    if parameters.layout.correlated:  # items whose residuals correlate partly repeat each other
        sd = np.sqrt(parameters.psi[items])
        correlation = parameters.residual_cov()[np.ix_(items, items)] / np.outer(sd, sd)
        total = (roots * np.linalg.solve(correlation, roots.T).T).sum(1)
    entries = []
    if len(items) > 1:
        entries.append((ax.plot(view.grid, total, color="black", linewidth=2)[0], f"All {len(items):,} items"))
        if answered is not None and answered[items].mean() < 0.95:
            line = ax.plot(view.grid, each @ answered[items], "--", color="black")[0]
            entries.append((line, f"As answered ({answered[items].sum():.1f} items)"))
    entries += _item_lines(ax, view, each)
    if len(items) > MOST_LINES:  # or the test would flatten its items
        ax.set(yscale="log", ylim=(each.max(0).min() / 4, 1.5 * max(total.max(), each.max())))
        ax.yaxis.set_major_formatter("{x:g}")
    else:
        ax.set_ylim(0, 1.08 * max(total.max(), each.max()))
    errors = ax.secondary_yaxis("right")
    errors.yaxis.set_major_formatter(lambda value, _: f"{value**-0.5:.2g}" if value > 0 else "")
    errors.yaxis.set_minor_formatter("")
    errors.set_ylabel("Standard error of ML θ")
    add_legend(ax, entries, gap=6.8)
    return add_labels(ax, view.titled("Information"), view.theta_label, "Information")


def equating(ax: Axes | None, conversion: Conversion, solution: Solution | None) -> Axes:
    """A conversion table, with a 95% band if it is a `solution`'s."""
    ax, model, forms = prepared(ax), conversion.model, (conversion.source, conversion.target)
    limits, scores = np.array([form.ends(model) for form in forms]), conversion.every_score()
    table = conversion.table(scores if len(scores) <= 501 else np.linspace(scores[0], scores[-1], 501))
    entries: list[tuple[Any, str]] = [(ax.plot(table.index, table.to_numpy(), color=BLUE)[0], "Equal θ")]
    if solution is not None:
        reach = 1.96 * conversion.errors(solution, table.index.to_numpy())
        entries.append((ax.fill_between(table.index, table - reach, table + reach, color=BLUE, alpha=0.2, lw=0), "95%"))
    ends = np.array([limits[:, 0].max(), limits[:, 1].min()])
    if ends[0] < ends[1]:
        entries.append((ax.plot(ends, ends, ":", color=GREY)[0], "Equal score"))
    ax.set(xlim=limits[0], ylim=limits[1])
    ax.grid(alpha=0.25)
    add_legend(ax, entries)
    title = View(model, conversion.source.blocks[0], 0, conversion.source.items).titled("Equating")
    return add_labels(ax, title, *(f"Score on {literal(form.name(model))}" for form in forms))
