"""The part of a model that a plot shows: one block, one factor and some items."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from contirt.arrays import Array
from contirt.data.columns import as_names, locate
from contirt.errors import ModelError, listed, shown
from contirt.model.blocks import Within
from contirt.output.plots.canvas import literal
from contirt.scoring.curves import Curves
from contirt.scoring.model import ScoringModel, require_factors

_REACH = 3.2  # standard deviations of θ


@dataclass(frozen=True, eq=False)
class View:
    """Positions in a model."""

    model: ScoringModel
    block: int
    factor: int
    items: Array

    @classmethod
    def of(cls, model: ScoringModel, items: Any, block: Hashable | None, factor: str | None) -> View:
        """From the user's options. By default the reference block, and all items of the first factor that has any."""
        require_factors(model.factors, "This plot")
        position = model.block_position(block)
        loads = model.measures[position]
        chosen = None if items is None else item_positions(model, items)
        if factor is not None:
            which = factor_position(model, factor)
        else:
            which = int((loads if chosen is None else loads[chosen]).sum(0).astype(bool).argmax())
        view = cls(model, position, which, np.flatnonzero(loads[:, which]) if chosen is None else chosen)
        if not len(view.items):
            raise ModelError(f"No item measures {shown(model.factors[which])} directly. Name another with factor=.")
        if not loads[view.items, which].all():
            raise ModelError(
                f"{listed(model.coding.index[view.items[~loads[view.items, which]]])} cannot be drawn against "
                f"{shown(model.factors[which])} in this block. Choose other items, or another factor= or block=."
            )
        return view

    def with_bounds(self) -> View:
        """Only the items that have a range of scores to draw."""
        if (unbounded := self.model.coding.unbounded[self.items]).all():
            names = listed(self.model.coding.index[self.items])
            raise ModelError(f"This plot shows a range of scores, and {names} have no bounds. See plot.path().")
        return replace(self, items=self.items[~unbounded])

    @cached_property
    def grid(self) -> Array:
        """Values of θ that cover every block on this one's scale."""
        marginal = self.model.marginal[slice(None) if self.model.one_scale else slice(self.block, self.block + 1)]
        return covering(marginal.means[:, self.factor], np.sqrt(marginal.disturbance[:, self.factor, self.factor]))

    @cached_property
    def curves(self) -> Curves:
        """Over `grid`."""
        return self.curves_at(self.grid)

    def curves_at(self, theta: Array) -> Curves:
        """At these values of the factor, with any others at their expected value given it."""
        parameters, factor = self.model.marginal[self.block], self.factor
        slopes = parameters.disturbance[factor] / parameters.disturbance[factor, factor]
        points = parameters.means + np.outer(theta - parameters.means[factor], slopes)
        return self.model.curves(self.block, points)

    @property
    def has_variance(self) -> Array:
        """Which of the model's items have continuous scores."""
        return self.model.families[self.block].has_variance

    @property
    def names(self) -> list[str]:
        """Of the items, ready to be drawn."""
        return [literal(item) for item in self.model.coding.index[self.items]]

    @property
    def theta_label(self) -> str:
        """The label of the θ axis."""
        return theta_label(self.model, self.factor)

    def titled(self, title: str) -> str:
        """With the block, if the model has several."""
        return title if len(self.model.blocks) == 1 else f"{title} ({block_label(self.model, self.block)})"


def covering(means: Array, sds: Array) -> Array:
    """A grid of θ over these normal distributions."""
    return np.linspace((means - _REACH * sds).min(), (means + _REACH * sds).max(), 161)


def item_positions(model: ScoringModel, items: Any) -> Array:
    """Of one item, which may be named by a tuple, or of several."""
    names: list[Hashable] = [items] if isinstance(items, tuple) and items in model.coding.items else as_names(items)
    if not names:
        raise ModelError("items= is empty. Name some items, or leave it out to draw all.")
    return model.item_positions(names, "The plot")


def factor_position(model: ScoringModel, factor: str | None) -> int:
    """Of a factor; by default the first."""
    require_factors(model.factors, "This plot")
    return 0 if factor is None else locate([factor], model.factors, "factor=", "factor")[0]


def theta_label(model: ScoringModel, factor: int) -> str:
    """The label of a factor's axis, which says so if each block has a scale of its own."""
    name = "θ" if model.factors[factor] == "theta" else f"θ: {literal(model.factors[factor])}"
    return name if model.one_scale else f"{name} within {'class' if model.is_mixture else 'group'}"


def block_label(model: ScoringModel, block: int) -> str:
    """A group's name, or a class's number."""
    if isinstance(label := model.blocks[block], Within):
        return f"{literal(label.group)}, class {label.number}"
    return ("Class " if model.is_mixture else "") + literal(model.blocks[block])
