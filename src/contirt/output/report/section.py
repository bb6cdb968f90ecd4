"""What a report is made of. A topic yields these parts, and the page puts each kind in its place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from matplotlib.axes import Axes

FIGURE_SIZE = 7.0, 3.3  # inches
MOST_ROWS = 40  # of a table that lists only the most notable


@dataclass(frozen=True)
class Finding:
    """It goes to the top of the page: a verdict in a few words, and the numbers behind it."""

    kind: ClassVar[str] = "finding"
    headline: str
    text: str


@dataclass(frozen=True)
class Text:
    """A paragraph of the section."""

    kind: ClassVar[str] = "text"
    text: str


@dataclass(frozen=True)
class Method:
    """A sentence or two for the methods, at the end of the page."""

    kind: ClassVar[str] = "method"
    text: str


@dataclass(frozen=True)
class Table:
    """Columns of text by their headings. One that is empty throughout is not shown."""

    kind: ClassVar[str] = "table"
    title: str
    guide: str  # how to read it
    labels: Mapping[str, Sequence[str]]
    values: Mapping[str, Sequence[str]]
    marked: Sequence[bool] = ()  # the rows in bold

    @property
    def columns(self) -> list[tuple[str, Sequence[str], bool]]:
        """The heading, the cells and whether they are labels."""
        sides = (self.labels, True), (self.values, False)
        return [(name, cells, is_label) for side, is_label in sides for name, cells in side.items() if any(cells)]

    @property
    def size(self) -> int:
        """The number of rows."""
        return max((len(cells) for _, cells, _ in self.columns), default=0)


@dataclass(frozen=True)
class Picture:
    """A plot, under a title and labels of the axes that need no knowledge of the model."""

    kind: ClassVar[str] = "picture"
    title: str
    guide: str
    draw: Callable[[Axes], Axes]
    x: str | None = None
    y: str | None = None
    size: tuple[float, float] = FIGURE_SIZE
    keeps_title: bool = False  # the plot's own, where that says how much of the model it shows


Part = Finding | Text | Method | Table | Picture
Parts = Iterator[Part]


@dataclass(frozen=True, eq=False)
class Section:
    """One question about the fit, and all that the report has on it."""

    title: str
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, title: str, parts: Iterable[Part]) -> Section:
        """With everything but the pictures worked out."""
        return cls(title, tuple(parts))

    @property
    def findings(self) -> list[Finding]:
        """For the top of the page."""
        return [part for part in self.parts if isinstance(part, Finding)]

    @property
    def methods(self) -> list[str]:
        """For its end."""
        return [part.text for part in self.parts if isinstance(part, Method)]

    @property
    def body(self) -> list[Part]:
        """What stands under its own heading."""
        return [part for part in self.parts if not isinstance(part, Finding | Method)]
