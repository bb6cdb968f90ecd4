"""The path diagram of a structural model, drawn from its rows with standardised estimates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.path import Path

from contirt.arrays import Array
from contirt.inference.solution import Solution
from contirt.model.rows import Variable
from contirt.output.plots.canvas import literal, prepared
from contirt.output.plots.shapes import Node, arc, arrow, box, link, loading, oval, spaced
from contirt.output.sem_table import SemRows

_MOST_INDICATORS = 30
_LIFTS = 0.0, *(side * size for size in (0.25, 0.45, 0.65, 0.9, 1.2) for side in (1, -1))
_COLUMN = 2.3  # inches

Edge = tuple[Variable, Variable, float]


@dataclass(frozen=True, eq=False)
class Structure:
    """One block. Each variable lies to the right of what predicts it, and mere indicators come last."""

    paths: list[Edge]
    covariances: list[Edge]
    columns: list[list[Variable]]
    indicators: list[Variable]
    title: str

    @classmethod
    def of(cls, solution: Solution, block: int = 0, items: list[Hashable] | None = None) -> Structure:
        """Of the mere indicators it has `items`, by default an evenly spaced choice."""
        rows, paths, covariances, named = SemRows(solution), list[Edge](), list[Edge](), dict[Variable, None]()
        values, measuring = rows.standardised()(solution.parameters), set[Variable]()
        for at, (lhs, op, rhs, *_), value in zip(rows.blocks, rows.rows, values, strict=False):
            if at == block and rhs is not None and op != "|":
                named |= {lhs: None, rhs: None}
                measuring |= {rhs} if op == "=~" and rhs.kind == "item" else set()
                if value != 0 and lhs != rhs:
                    (covariances if op == "~~" else paths).append((rhs, lhs, value) if op == "~" else (lhs, rhs, value))
        every = [name for name in named if name in measuring - {source for source, _, _ in paths}]
        last = [name for name in every if items is None or name.name in items]
        last = [last[k] for k in np.linspace(0, len(last) - 1, min(len(last), _MOST_INDICATORS)).round().astype(int)]
        columns = [*_layers([name for name in named if name not in every], paths), *[last] * bool(last)]
        for place in reversed(range(len(columns) - 1)):  # each beside what it predicts
            ranks = {name: (k + 0.5) / len(later) for later in columns[place + 1 :] for k, name in enumerate(later)}
            columns[place].sort(
                key=lambda name: np.mean([ranks[b] for a, b, _ in paths if a == name and b in ranks] or [1])
            )
        title = "Standardised estimates" + f": {len(last)} of {len(every):,} indicators" * (len(last) < len(every))
        blocks = solution.table.blocks
        return cls(paths, covariances, columns, last, title + f" ({literal(blocks[block])})" * (len(blocks) > 1))

    @property
    def size(self) -> tuple[float, float]:
        """Of a figure that has room for it."""
        heights = [sum(0.8 if name.kind == "factor" else 0.32 for name in column) for column in self.columns]
        return max(7.0, _COLUMN * len(self.columns) + 0.6), max(3.2, 0.9 + max(heights))

    def draw(self, ax: Axes | None) -> Axes:
        """On `ax`, or on a new figure."""
        ax, (width, height) = prepared(ax, self.size), np.subtract(self.size, (0, 0.7))
        ax.set(xlim=(0, width), ylim=(height + 0.2, -0.25))
        ax.set_axis_off()
        ax.set_title(self.title, fontsize="medium")
        places = np.linspace(1.3, width - 1.3, len(self.columns))
        nodes, drawn = dict[Variable, Node](), Counter[Variable]()
        for x, column in reversed(list(zip(places, self.columns, strict=True))):
            for name, y in zip(column, self._heights(column, nodes, height), strict=True):
                nodes[name] = (oval if name.kind == "factor" else box)(ax, name.name, x, y)
        for count, (source, target, value) in enumerate(each for each in self.paths if {*each[:2]} <= nodes.keys()):
            is_clear = not _collisions(nodes[source], nodes[target], 0.0, list(nodes.values()))
            if source.kind == "factor" and target in self.indicators and is_clear:
                loading(ax, nodes[source].right, nodes[target].left, value, drawn[target])
                drawn[target] += 1
            else:
                _path(ax, nodes[source], nodes[target], value, list(nodes.values()), 0.6 - 0.12 * (count % 3))
        for first, second, value in (each for each in self.covariances if {*each[:2]} <= nodes.keys()):
            one, other = sorted((nodes[first], nodes[second]), key=lambda node: node.x)
            bulge = min(0.55, 0.22 + 0.12 * abs(one.y - other.y))
            if one.x < other.x:
                arc(ax, one.right, other.left, value, 0.0, -0.5)
            elif one.x == places[-1]:
                arc(ax, one.right, other.right, value, bulge)
            else:
                arc(ax, one.left, other.left, value, -bulge)
        return ax

    def _heights(self, column: list[Variable], placed: dict[Variable, Node], height: float) -> Array:
        """Factors stand level with their indicators where there is room, and all else is evenly spaced."""
        even = spaced(len(column), height)
        own = [[placed[b].y for a, b, _ in self.paths if a == name and b in self.indicators] for name in column]
        wanted = np.array(
            [np.mean(ys) if ys and name.kind == "factor" else y for name, ys, y in zip(column, own, even, strict=True)]
        )
        return wanted if (np.diff(np.sort(wanted)) > 0.6).all() else even


def _layers(names: list[Variable], paths: list[Edge]) -> list[list[Variable]]:
    """By the longest chain of paths that leads to each. Those in one loop share a layer."""
    place = {name: k for k, name in enumerate(names)}
    links = np.full((len(names),) * 2, False)
    for source, target, _ in (each for each in paths if each[1] in place):
        links[place[target], place[source]] = True
    follows, depth = (
        np.linalg.matrix_power(links | np.eye(len(names), dtype=bool), len(names)),
        np.zeros(len(names), int),
    )
    for _ in names:
        depth = (follows * (depth + ~follows.T)).max(1)
    return [[name for name in names if depth[place[name]] == layer] for layer in np.unique(depth)]


def _collisions(source: Node, target: Node, lift: float, nodes: list[Node]) -> int:
    """How many variables an arrow would pass behind, or too near, if its middle were moved down by `lift`."""
    along = np.linspace(0, 1, 60)
    x, y = (
        source.right[:, None]
        + along * (target.left - source.right)[:, None]
        + np.array([[0], [4 * lift]]) * along * (1 - along)
    )
    between = (node for node in nodes if source.x < node.x < target.x)
    return sum(((abs(x - node.x) < node.half_width + 0.05) & (abs(y - node.y) < 0.28)).any() for node in between)


def _path(ax: Axes, source: Node, target: Node, value: float, nodes: list[Node], share: float) -> None:
    """Straight, unless it must go round a variable or stay in its column."""
    start, end = source.right, target.left
    bend: Array = np.zeros(2)
    if source.x == target.x:
        side = 1 if source.y < target.y else -1
        start, end = (
            np.array([node.x + 0.15 * side, node.y + 0.22 * s]) for node, s in ((source, side), (target, -side))
        )
        bend, share = np.array([0.15 * side, 0]), 0.5
    elif lift := min(_LIFTS, key=lambda lift: _collisions(source, target, lift, nodes)):
        bend, share = np.array([0, lift]), 0.5
    if bend.any():
        curve = Path([start, (start + end) / 2 + 2 * bend, end], [Path.MOVETO, Path.CURVE3, Path.CURVE3])
        link(ax, None, None, value, (start + end) / 2 + bend, arrowstyle="-|>", path=curve)
    else:
        arrow(ax, start, end, value, share)
