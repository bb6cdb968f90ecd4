"""What every plot shares: its Axes, its colours, and names that stay text."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from datetime import datetime, time
from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes

from contirt.errors import ModelError

# Okabe and Ito's palette for colour-blind readers, without its yellow, which is faint on white.
COLOURS = BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
GREY = "#777777"
MOST_LINES = 12  # that a legend can tell apart
MOST_NAMES = 40  # along an axis
SIZE = 7.0, 4.2
_DASHES = "-", "--", "-.", ":"


def prepared(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    """The user's Axes, or those of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise ModelError(
            f"ax= takes Matplotlib Axes, not a {type(ax).__name__}. Give one Axes, and other options by name."
        )
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def size_for_rows(rows: int) -> tuple[float, float]:
    """The size of a figure that names this many rows."""
    return SIZE[0], max(SIZE[1], 1.6 + 0.19 * min(rows, MOST_NAMES))


def as_text(name: Hashable) -> str:
    """A name or label, and a date without the midnight that pandas gives it."""
    return str(name.date() if isinstance(name, datetime) and name.time() == time() else name)


def literal(name: Hashable, most: int = 28) -> str:
    """A name as Matplotlib must get it to show it as text. A long one loses its middle."""
    text = "".join(letter if letter.isprintable() else " " for letter in as_text(name))
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"
    return text.replace("$", r"\$") if rcParams["text.parse_math"] else text


def line_style(position: int) -> dict[str, Any]:
    """The colour and dashes of one of several lines."""
    lap, place = divmod(position, len(COLOURS))
    return {"color": COLOURS[place], "linestyle": _DASHES[lap % len(_DASHES)]}


def add_legend(ax: Axes, entries: Sequence[tuple[Any, str]], title: str | None = None, gap: float = 0.5) -> None:
    """A legend of (artist, label) pairs, `gap` letters beside the Axes, where it hides nothing."""
    legend = ax.legend(
        [artist for artist, _ in entries],
        [" "] * len(entries),
        title=title,
        loc="center left",
        bbox_to_anchor=(1.0, 0.5),
        borderaxespad=gap,
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        alignment="left",
    )
    # Set afterwards, because a legend drops the labels that start with an underscore.
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(label)


def add_labels(ax: Axes, title: str, x: str, y: str) -> Axes:
    """Name the plot and its axes."""
    ax.set_title(title, fontsize="medium")
    ax.set(xlabel=x, ylabel=y)
    return ax
