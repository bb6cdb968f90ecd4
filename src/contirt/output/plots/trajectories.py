"""θ over the occasions."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from contirt.data.responses import Responses
from contirt.output.plots.canvas import GREY, MOST_LINES, add_labels, add_legend, line_style, literal, prepared
from contirt.output.plots.view import theta_label
from contirt.scoring.model import ScoringModel
from contirt.scoring.unit_tables import require_timeline
from contirt.scoring.units import UnitScores


def trajectories(ax: Axes | None, model: ScoringModel, responses: Responses, factor: int, persons: int) -> Axes:
    """Each group's mean, over the scores of so many evenly spaced persons; in a growth model, over their own curves."""
    timeline, count = require_timeline(model, "This plot"), len(model.factors)
    ax, times, arms = prepared(ax), np.array(timeline.times or range(len(timeline.labels))), model.roles.arms
    entries: list[tuple[Any, str]] = []
    for arm, means in enumerate(model.marginal.means[:, factor].reshape(-1, len(times))[:MOST_LINES]):
        line = ax.plot(times, means, marker="o", linewidth=2.2, zorder=3, **line_style(arm))[0]
        entries.append((line, f"Mean: {literal(arms[arm])}" if arms else "Mean"))
    if persons:
        scores, degree = UnitScores.of(model, responses, False), len(model.hidden) // count
        first, paths = scores.units.first_rows(scores.column >= 0), scores.mean[factor : count * len(times) : count]
        if degree:
            paths = (
                np.vander(times, degree, increasing=True) @ scores.mean[count * len(times) + degree * factor :][:degree]
            )
        assert responses.persons.group is not None
        for person in np.unique(np.linspace(0, len(first) - 1, persons).astype(int)):
            colour = line_style(int(responses.persons.group[first[person]]) // len(times))["color"] if arms else GREY
            ax.plot(times, paths[:, person], color=colour, linewidth=0.6, alpha=0.35)
        entries.append((ax.plot([], [], color=GREY, linewidth=0.6)[0], "Some persons"))
    ax.set_xticks(times, [literal(label, 12) for label in timeline.labels])
    add_legend(ax, entries)
    return add_labels(ax, "Trajectories", literal(timeline.column), theta_label(model, factor))
