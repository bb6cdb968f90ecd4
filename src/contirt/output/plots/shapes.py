"""What path diagrams are made of. Lengths are in inches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse, FancyArrowPatch, Rectangle
from matplotlib.path import Path

from contirt.arrays import Array
from contirt.output.plots.canvas import BLUE, GREY, VERMILION, literal


@dataclass(frozen=True)
class Node:
    """Where a variable is drawn."""

    x: float
    y: float
    half_width: float

    @property
    def left(self) -> Array:
        return np.array([self.x - self.half_width, self.y])

    @property
    def right(self) -> Array:
        return np.array([self.x + self.half_width, self.y])


def spaced(count: int, height: float) -> Array:
    """The middles of so many equal rows."""
    return (np.arange(count) + 0.5) * height / max(count, 1)


def box(ax: Axes, name: Any, x: float, y: float) -> Node:
    """An observed variable."""
    ax.add_patch(Rectangle((x - 0.68, y - 0.11), 1.36, 0.22, facecolor="white", edgecolor=GREY, zorder=2))
    ax.text(x, y, literal(name, 22), ha="center", va="center", fontsize="x-small", color="black")
    return Node(x, y, 0.68)


def oval(ax: Axes, name: Any, x: float, y: float) -> Node:
    """A factor."""
    ax.add_patch(Ellipse((x, y), 1.0, 0.45, facecolor="#E3F1FA", edgecolor=BLUE, zorder=2))
    text, size = ("θ", "large") if name == "theta" else (literal(name, 17), "x-small")
    ax.text(x, y, text, ha="center", va="center", fontsize=size, color="black")
    return Node(x, y, 0.5)


def arrow(ax: Axes, start: Array, end: Array, value: float, share: float) -> None:
    """A directed path, with its value at this share of the way."""
    link(ax, start, end, value, start + share * (end - start), arrowstyle="-|>")


def arc(ax: Axes, start: Array, end: Array, value: float, bulge: float, lift: float = 0.0) -> None:
    """A covariance, which bends sideways by `bulge` and down by `lift`."""
    middle, side = (start + end) / 2, np.array([bulge, lift])
    curve = Path([start, middle + 2 * side, end], [Path.MOVETO, Path.CURVE3, Path.CURVE3])
    link(ax, None, None, value, middle + side, arrowstyle="<|-|>", path=curve)


def link(ax: Axes, start: Any, end: Any, value: float, label_at: Array, **shape: Any) -> None:
    """Any arrow, with its value."""
    colour, dashes = (GREY, "-") if value > 0 else (VERMILION, "--")
    style: dict[str, Any] = {"color": colour, "linestyle": dashes, "linewidth": 0.7, "mutation_scale": 7}
    # add_artist, because the limits are fixed and measuring an arrow for them is slow.
    ax.add_artist(FancyArrowPatch(start, end, shrinkA=0, shrinkB=0, in_layout=False, **style, **shape))
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    text = f"{value:.2f}".replace("-", "−")
    ax.text(label_at[0], label_at[1], text, ha="center", va="center", fontsize="x-small", color="black", bbox=backing)


def loading(ax: Axes, start: Array, end: Array, value: float, place: int) -> None:
    """An item's first loading ends level, so that its value lines up with the item. Any others run straight."""
    if place:
        arrow(ax, start, end, value, 0.7 / place)
    else:
        link(ax, None, None, value, end - [0.35, 0], arrowstyle="-|>", path=Path([start, end - [0.6, 0], end]))
