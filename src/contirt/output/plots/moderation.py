"""θ's distribution, and an item's curve, along a moderator."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from contirt.data.columns import locate
from contirt.data.responses import Responses
from contirt.errors import ModelError
from contirt.output.plots.canvas import BLUE, MOST_LINES, add_labels, add_legend, line_style, literal, prepared
from contirt.output.plots.view import View, block_label, covering, theta_label
from contirt.scoring.model import ScoringModel
from contirt.scoring.new_data import read_moderators


@dataclass(frozen=True, eq=False)
class Along:
    """Values of one moderator, and the model at each, with the others at their origin."""

    name: Hashable
    values: list[Any]
    models: list[ScoringModel]
    is_numeric: bool

    @classmethod
    def of(cls, model: ScoringModel, name: Hashable, fitted: Responses | None, count: int, tail: float) -> Along:
        """Its levels, or `count` numbers over the fitted persons' but for each `tail`; without those, ±2 SD."""
        moderators = model.roles.moderators
        if not moderators.columns:
            raise ModelError("moderator= names a moderator, and the model has none. Fit it with moderators=.")
        levels = moderators.levels[locate([name], moderators.columns, "moderator=", "moderator")[0]]
        values = list(levels or ())
        if levels is None:
            design = np.outer(np.ones(len(moderators.terms)), [-2, 2])
            if fitted is not None:
                design = fitted.persons.moderators[:, fitted.persons.counted]
            column = moderators.table(design)[name]
            ends = column if fitted is None else np.quantile(column, [tail, 1 - tail], method="nearest")
            is_few = fitted is not None and len(np.unique(column)) <= count
            values = (np.unique(column) if is_few else np.linspace(ends[0], ends[1], count)).tolist()
        return cls(name, values, [model.at(read_moderators(model, {name: each})) for each in values], levels is None)

    @property
    def labels(self) -> list[str]:
        """Of the values."""
        return [f"{value:.4g}" if self.is_numeric else literal(value) for value in self.values]


def theta_along(ax: Axes | None, along: Along, factor: int) -> Axes:
    """θ's mean and middle 90% in each block."""
    ax, model, entries = prepared(ax), along.models[0], []
    means = np.array([each.marginal.means[:, factor] for each in along.models]).T
    reach = 1.645 * np.sqrt([each.marginal.disturbance[:, factor, factor] for each in along.models]).T
    count = min(len(model.blocks), MOST_LINES)
    for block in range(count):
        style, mean = line_style(block), means[block]
        if along.is_numeric:
            line: Any = ax.plot(along.values, mean, **style)[0]
            ax.fill_between(
                along.values, mean - reach[block], mean + reach[block], color=style["color"], alpha=0.15, lw=0
            )
        else:
            places = np.arange(len(mean)) + 0.5 * (block - (count - 1) / 2) / count
            line = ax.errorbar(places, mean, reach[block], fmt="o", color=style["color"], capsize=3)
            ax.set_xticks(np.arange(len(mean)), along.labels)
            ax.set_xlim(-0.5, len(mean) - 0.5)
        entries.append((line, block_label(model, block) if len(model.blocks) > 1 else "Mean"))
    if along.is_numeric:
        entries.append((ax.fill([], [], color=BLUE, alpha=0.15, lw=0)[0], "Middle 90%"))
    add_legend(ax, entries)
    title = "Distribution of θ" + ("" if along.is_numeric else ": mean and middle 90%")
    return add_labels(ax, title, literal(along.name), theta_label(model, factor))


def curves_along(ax: Axes | None, along: Along, view: View) -> Axes:
    """One item's mean raw score against θ, at each value of the moderator."""
    if len(view.items) != 1:
        raise ModelError("With moderator=, the plot shows one item. Name it with items=.")
    ax, item, marginals = prepared(ax), view.items[0], [each.marginal[view.block] for each in along.models]
    means, variances = np.transpose(
        [(each.means[view.factor], each.disturbance[view.factor, view.factor]) for each in marginals]
    )
    grid, entries = covering(means, np.sqrt(variances)), []
    for position, (model, label) in enumerate(zip(along.models[:MOST_LINES], along.labels, strict=False)):
        expected = replace(view, model=model).curves_at(grid).expected()[:, item]
        entries.append((ax.plot(grid, expected, **line_style(position))[0], label))
    ax.set(xlim=grid[[0, -1]], ylim=(view.model.coding.low[item], view.model.coding.high[item]))
    add_legend(ax, entries, literal(along.name))
    return add_labels(ax, view.titled(f"Expected score: {view.names[0]}"), view.theta_label, "Expected raw score")
