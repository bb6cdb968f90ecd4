"""A picture as an image that the page holds itself."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from contirt.output.report.section import Picture

# The reader's browser sets the text, so it does not matter which glyphs Matplotlib's font has.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "contirt", "font.size": 11}
_PLAINER = {
    "Plausible values": "In the data",
    "Normal(0, 1)": "Expected",
    "Observed mean": "Observed average",
    "Not to be trusted": "In doubt",
    "Raw score": "Response",
    "Expected score (% of the item's range)": "Response (% of the item’s range)",
    "Standard error of ML θ": "Standard error",
}


@contextmanager
def own_style() -> Iterator[None]:
    """Within this, pictures owe nothing to the user's Matplotlib settings."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def image_address(picture: Picture) -> str:
    """A data URL of the picture as SVG."""
    figure, buffer = Figure(picture.size), io.BytesIO()
    ax = picture.draw(figure.subplots())
    ax.set(**{name: label for name, label in (("xlabel", picture.x), ("ylabel", picture.y)) if label is not None})
    if not picture.keeps_title:
        ax.set_title("")
    entries = legend.get_texts() if (legend := ax.get_legend()) else []
    for text in (*entries, *(each.yaxis.label for each in (ax, *ax.child_axes))):
        text.set_text(_PLAINER.get(text.get_text(), text.get_text()))
    # Once, and not as the figure's own engine, which would have it drawn twice.
    TightLayoutEngine(pad=0.4).execute(figure)
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode('ascii')}"
