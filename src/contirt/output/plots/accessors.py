"""What `calibration.plot` and `fit.plot` return."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from contirt.arrays import Array
from contirt.diagnostics import dependence
from contirt.errors import require_count, require_level
from contirt.inference.quantities import Quantities
from contirt.inference.solution import Solution
from contirt.output.gathering import has_persons
from contirt.output.plots import curves, decisions, distributions, misfit
from contirt.output.plots.canvas import MOST_LINES
from contirt.output.plots.moderation import Along, curves_along, theta_along
from contirt.output.plots.path import path_diagram
from contirt.output.plots.sample import Sample
from contirt.output.plots.structure import Structure
from contirt.output.plots.trajectories import trajectories
from contirt.output.plots.view import View, factor_position, item_positions
from contirt.output.tables import item_contributions
from contirt.scoring.equating import Conversion
from contirt.scoring.forms import Form
from contirt.scoring.model import ScoringModel, require_factors
from contirt.scoring.scale_scores import scale_table


class CalibrationPlots:
    """Plots from a model's parameters. Each draws on `ax`, or on a new figure, and returns the Axes.

    `items` is one item or a list, by default all. `block` is a group or class, by default the reference.
    `factor` is the factor along the θ axis, by default the first that the items measure.
    """

    def __init__(self, model: ScoringModel, solution: Solution | None = None) -> None:
        self._model, self._fitted = model, solution

    def __repr__(self) -> str:
        return f"<Plots: {', '.join(name for name in dir(self) if not name.startswith('_'))}>"

    @property
    def _observed(self) -> Sample | None:
        return None

    @property
    def _answered(self) -> Array | None:
        return None

    @property
    def _unmoderated(self) -> Sample | None:
        """A moderated model is drawn at its origin, where the fitted persons are not."""
        return None if self._model.roles.moderators.columns else self._observed

    def _along(self, moderator: Hashable, count: int, tail: float) -> Along:
        return Along.of(self._model, moderator, self._fitted.responses.pilot if self._fitted else None, count, tail)

    def operating(
        self,
        ax: Axes | None = None,
        *,
        item: Hashable | None = None,
        scores: Any = None,
        block: Hashable | None = None,
        factor: str | None = None,
    ) -> Axes:
        """P(X ≥ x | θ) for one `item`, by default the first, at five `scores` across its range or at those given."""
        return curves.operating(
            ax, View.of(self._model, None if item is None else [item], block, factor).with_bounds(), scores
        )

    def expected_score(
        self,
        ax: Axes | None = None,
        *,
        items: Any = None,
        block: Hashable | None = None,
        factor: str | None = None,
        points: bool = True,
        moderator: Hashable | None = None,
    ) -> Axes:
        """The mean raw score against θ. A fit adds the observed means in bands of plausible θ.

        One item is drawn for every block unless `block` names one, and over single responses unless `points=False`.
        With a `moderator` it is drawn at each level, or at three values.
        """
        model = self._model
        if moderator is not None:
            view = View.of(model, items, block, factor).with_bounds()
            return curves_along(ax, self._along(moderator, 3, 0.1), view)
        chosen = None if items is None else item_positions(model, items)
        if chosen is None or len(chosen) > 1:
            return curves.expected_scores(ax, View.of(model, items, block, factor).with_bounds(), self._unmoderated)
        blocks = np.flatnonzero(model.available[:, chosen[0]])[:MOST_LINES].tolist()
        if block is not None or not blocks:
            blocks = [model.block_position(block)]
        view = View.of(model, items, model.blocks[blocks[0]], factor).with_bounds()
        return curves.expected_score(ax, view, blocks, self._unmoderated, points)

    def information(
        self, ax: Axes | None = None, *, items: Any = None, block: Hashable | None = None, factor: str | None = None
    ) -> Axes:
        """The information of each item and of all together, with the standard error on the right-hand axis."""
        return curves.information(ax, View.of(self._model, items, block, factor), self._answered)

    def equating(self, ax: Axes | None = None, *, source: Any, target: Any, block: Hashable | None = None) -> Axes:
        """The score on `target` that has the same θ as each on `source`, items or lists. A fit adds a 95% band."""
        return curves.equating(ax, Conversion.of(self._model, source, target, block), self._fitted)

    def theta(self, ax: Axes | None = None, *, factor: str | None = None, moderator: Hashable | None = None) -> Axes:
        """The distribution of θ in each block, to which a fit adds plausible values; or else along a `moderator`."""
        position = factor_position(self._model, factor)
        if moderator is not None:
            return theta_along(ax, self._along(moderator, 41, 0.005), position)
        return distributions.theta_distribution(ax, self._model, position, self._unmoderated)

    def path(self, ax: Axes | None = None, *, items: Any = None, block: Hashable | None = None) -> Axes:
        """The path diagram, with the loadings α and residual variances ψ of at most 30 items."""
        model = self._model
        chosen = None if items is None else item_positions(model, items)
        return path_diagram(ax, model, model.block_position(block), chosen)


class FitPlots(CalibrationPlots):
    """The plots of a calibration, with the observed data, and those of persons and residuals."""

    def __init__(self, solution: Solution) -> None:
        super().__init__(ScoringModel.of(solution), solution)
        self.solution = solution

    @cached_property
    def _sample(self) -> Sample:
        require_factors(self._model.factors, "This plot")
        return Sample.of(self._model, self.solution.responses)

    @property
    def _observed(self) -> Sample | None:
        return self._sample if has_persons(self.solution.responses) else None

    @property
    def _answered(self) -> Array | None:
        responses = self.solution.responses
        return responses.item_counts.sum(0) / responses.nobs

    def path(self, ax: Axes | None = None, *, items: Any = None, block: Hashable | None = None) -> Axes:
        """The path diagram, of at most 30 items. That of a structural model has its standardised estimates."""
        if not self.solution.is_structural:
            return super().path(ax, items=items, block=block)
        chosen = None if items is None else list(self._model.coding.index[item_positions(self._model, items)])
        return Structure.of(self.solution, self._model.block_position(block), chosen).draw(ax)

    def person_item(
        self, ax: Axes | None = None, *, items: Any = None, block: Hashable | None = None, factor: str | None = None
    ) -> Axes:
        """Persons' EAP scores above the items' b. Blocks on one scale are pooled unless `block` names one."""
        view = View.of(self._model, items, block, factor)
        return distributions.person_item(ax, view, self._sample, block is None and self._model.one_scale)

    def scale_scores(self, ax: Axes | None = None, *, items: Any = None, level: float = 0.95) -> Axes:
        """The persons' expected raw scores on `items`, in order and with their intervals."""
        require_level(level)
        table = scale_table(self._model, self._sample.responses, items, level, False)
        return decisions.ranked_scores(
            ax, table, f"expected score ({Form.of(self._model, items, 'items=').name(self._model)})"
        )

    def trajectories(self, ax: Axes | None = None, *, factor: str | None = None, persons: int = 60) -> Axes:
        """θ's mean over the occasions in each group, and the paths of so many `persons`."""
        require_count("persons", persons, 0)
        return trajectories(ax, self._model, self.solution.responses, factor_position(self._model, factor), persons)

    def shares(self, ax: Axes | None = None, *, block: Hashable | None = None, factor: str | None = None) -> Axes:
        """Each item's `share` of the information against its number of responses, `n`."""
        view, quantities = View.of(self._model, None, block, factor), Quantities(self.solution)
        blocks, items, factors = quantities.items.rows
        table = pd.DataFrame(item_contributions(quantities), self._model.coding.index[items])
        return decisions.item_shares(
            ax, table[(blocks == view.block) & (factors == view.factor)], view.titled("What each item contributes")
        )

    def residuals(
        self, ax: Axes | None = None, *, items: Any = None, factor: str | None = None, points: bool = True
    ) -> Axes:
        """Leave-one-out residuals against θ: their mean and spread by band, over single ones unless `points=False`."""
        return misfit.against_theta(ax, self._sample, items, factor, points)

    def residual_histogram(self, ax: Axes | None = None, *, items: Any = None) -> Axes:
        """Leave-one-out residuals beside the standard normal density."""
        return misfit.histogram(ax, self._sample, items)

    def qq(self, ax: Axes | None = None, *, items: Any = None) -> Axes:
        """The quantiles of leave-one-out residuals against those of the standard normal."""
        return misfit.quantiles(ax, self._sample, items)

    def residual_correlations(self, ax: Axes | None = None, *, items: Any = None) -> Axes:
        """A map of each pair's residual correlation, less the value that the model implies."""
        index = self._model.coding.index
        chosen = index if items is None else index[item_positions(self._model, items)]
        return misfit.correlations(ax, dependence.local_dependence(self.solution), chosen)
