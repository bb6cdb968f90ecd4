"""The plots of an exploratory factor analysis."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from contirt.errors import ModelError, listed, shown
from contirt.output.plots.canvas import BLUE, MOST_NAMES, VERMILION, literal, prepared, size_for_rows

_MOST_EIGENVALUES = 20
_SALIENT = 0.3


class ExploratoryPlots:
    """Each draws on `ax`, or on a new figure, and returns the Axes."""

    def __init__(self, eigenvalues: pd.DataFrame, suggested: int, loadings: Mapping[int, Callable[[], pd.DataFrame]]):
        self._eigenvalues, self._suggested, self._loadings = eigenvalues, suggested, loadings

    def __repr__(self) -> str:
        return "<Plots: loadings, scree>"

    def scree(self, ax: Axes | None = None) -> Axes:
        """The eigenvalues, beside those that unrelated items exceed in 5% of samples."""
        ax, table = prepared(ax), self._eigenvalues.iloc[: max(_MOST_EIGENVALUES, self._suggested + 2)]
        ax.plot(table.index, table["eigenvalue"], "o-", color=BLUE, label="Data")
        ax.plot(table.index, table["parallel"], "--", color=VERMILION, label="Unrelated items, 95th percentile")
        ax.set(
            xlabel="Factor", ylabel="Eigenvalue", title=f"Parallel analysis suggests {self._suggested}", ylim=(0, None)
        )
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend(frameon=False)
        return ax

    def loadings(self, ax: Axes | None = None, *, factors: int | None = None) -> Axes:
        """A map of the standardised loadings, with items sorted by their main factor.

        `factors` is by default the fitted number that is nearest to the suggested one.
        """
        count = min(self._loadings, key=lambda each: abs(each - self._suggested)) if factors is None else factors
        if count not in self._loadings:
            raise ModelError(f"factors={shown(factors)} was not fitted. Use one of {listed(self._loadings)}.")
        table = self._loadings[count]()
        sizes = abs(table.to_numpy())
        table = table.iloc[np.lexsort((-sizes.max(1), sizes.argmax(1)))]
        ax, is_short = prepared(ax, size_for_rows(min(len(table), MOST_NAMES))), len(table) <= MOST_NAMES
        image = ax.imshow(table.to_numpy(), cmap="RdBu", vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
        ax.figure.colorbar(image, ax=ax, label="Standardised loading")
        ax.set_xticks(range(count), list(table.columns))
        ax.set_yticks(*((range(len(table)), list(map(literal, table.index))) if is_short else ([], [])))
        for (row, column), value in np.ndenumerate(table.to_numpy()) if is_short else ():
            style = {"color": "white" if abs(value) > 0.6 else "black", "alpha": 1.0 if abs(value) >= _SALIENT else 0.5}
            ax.text(column, row, f"{value:z.2f}".replace("-", "−"), style, ha="center", va="center", fontsize="small")
        ax.grid(False)
        ax.set_title(f"Loadings on {count} factor{'s' * (count > 1)}")
        return ax
