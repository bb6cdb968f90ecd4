"""Trace and density plots."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import arviz
import pandas as pd
import xarray
from matplotlib.axes import Axes

from contirt.data.columns import as_names
from contirt.errors import ModelError, listed
from contirt.output.plots.canvas import MOST_LINES, add_labels, add_legend, line_style, literal, prepared
from contirt.workflows.posterior.names import columns_of, variable_name


@dataclass(frozen=True, eq=False)
class PosteriorPlots:
    """`labels` are columns of `posterior.draws`. By default they are the four with the least effective sample size."""

    _draws: pd.DataFrame
    _ess: pd.Series

    def _chosen(self, labels: Any) -> pd.DataFrame:
        ess = self._ess
        labels = list(ess.nsmallest(4).dropna().index) if labels is None else list(as_names(labels))
        draws = columns_of(self._draws, labels)
        if not 0 < len(labels) <= MOST_LINES:
            raise ModelError(f"A plot shows 1 to {MOST_LINES} parameters, not {len(labels)}. Change the labels.")
        if fixed := [label for label in labels if ess.isna()[label]]:
            raise ModelError(f"The model fixes {listed(fixed)}, so there are no draws to plot. Name free parameters.")
        return draws

    def trace(self, labels: Any = None) -> Any:
        """Each chain's draws in order, in a panel per parameter. It returns what `arviz.plot_trace` does."""
        draws = self._chosen(labels)
        values = draws.to_numpy().reshape(*draws.index.levshape, -1)
        variables = {
            variable_name(literal(label, 200)): (("chain", "draw"), values[..., place])
            for place, label in enumerate(draws.columns)
        }
        coords = {"chain": range(values.shape[0]), "draw": range(values.shape[1])}
        return arviz.plot_trace(xarray.Dataset(variables, coords))

    def density(self, labels: Any = None, *, ax: Axes | None = None) -> Axes:
        """ArviZ's kernel estimate of each parameter's posterior density."""
        draws, ax = self._chosen(labels), prepared(ax)
        entries = []
        for place, (label, values) in enumerate(draws.items()):
            grid, density = arviz.kde(values.to_numpy())[:2]
            entries.append((ax.plot(grid, density, **line_style(place))[0], literal(label)))
        add_legend(ax, entries)
        ax.set_ylim(bottom=0)
        return add_labels(ax, "Posterior density", "Value", "Density")
