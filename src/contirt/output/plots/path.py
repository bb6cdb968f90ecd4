"""The path diagram."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from contirt.arrays import Array
from contirt.output.plots.canvas import GREY, prepared
from contirt.output.plots.shapes import Node, arc, arrow, box, loading, oval, spaced
from contirt.output.plots.view import View
from contirt.scoring.model import ScoringModel

_MOST_ITEMS = 30
_WIDTH = 7.0  # inches, like every length here


def diagram_size(model: ScoringModel, items: int) -> tuple[float, float]:
    """The size of a figure that has room for this many items."""
    rows = max(min(items, _MOST_ITEMS), 2.5 * len(model.factors), model.parameters.layout.covariates)
    return _WIDTH, max(3.0, 0.7 + 0.28 * rows)


def path_diagram(ax: Axes | None, model: ScoringModel, block: int, items: Array | None) -> Axes:
    """Covariates, factors and items from left to right. Of many items, an evenly spaced choice is shown."""
    parameters, count, title = model.parameters[block], len(model.factors), "Path diagram"
    everything = np.flatnonzero(model.available[block])
    items = everything if items is None else items[model.available[block, items]]
    items = items[np.argsort(abs(parameters.loadings[items]).argmax(1), kind="stable")]
    if len(items) > _MOST_ITEMS:
        items = items[np.linspace(0, len(items) - 1, _MOST_ITEMS).round().astype(int)]
    if len(items) < len(everything):
        title += f": {len(items)} of {len(everything):,} items"
    size = diagram_size(model, len(items))
    ax, height = prepared(ax, size), size[1] - 0.7
    ax.set(xlim=(0, _WIDTH), ylim=(height + 0.2, -0.25))
    ax.set_axis_off()
    ax.set_title(View(model, block, 0, items).titled(title), fontsize="medium")

    names = [name for _, name in model.roles.covariates.terms][: parameters.layout.covariates]
    covariates = [box(ax, name, 0.7, y) for name, y in zip(names, spaced(len(names), height), strict=True)]
    rows = spaced(len(items), height)
    boxes = {item: box(ax, model.coding.items[item], 5.3, y) for item, y in zip(items, rows, strict=True)}
    factors = _factors(ax, model, parameters.paths[:, :count] != 0, height, bool(names))
    ax.text(4.25, -0.12, "α", ha="center", va="center", fontsize="small", color=GREY)
    has_variance = model.families[block].has_variance
    if has_variance[items].any():
        ax.text(6.05, -0.12, "ψ", va="center", fontsize="small", color=GREY)
    for item, own in boxes.items():
        for place, factor in enumerate(np.flatnonzero(parameters.loadings[item])):
            loading(ax, factors[factor].right, own.left, parameters.loadings[item, factor], place)
        for covariate in np.flatnonzero(parameters.coefs[count + 1 :, item]):
            corner = own.left - [0, 0.11]  # clear of the loading's value
            arrow(ax, covariates[covariate].right, corner, parameters.coefs[count + 1 + covariate, item], 0.3)
        if has_variance[item]:
            ax.text(6.05, own.y, f"{parameters.psi[item]:.2f}", va="center", fontsize="x-small")
    sources = [*factors, None, *covariates]
    for factor, predictor in np.argwhere(parameters.paths):
        if (source := sources[predictor]) is not None:
            share = 0.18 + 0.2 * ((predictor - count - 1) % 2) if predictor > count else 0.6
            arrow(ax, source.right, factors[factor].left, parameters.paths[factor, predictor], share)
    for first, second in np.argwhere(np.triu(parameters.disturbance, 1)):
        value = parameters.disturbance[first, second]
        arc(ax, factors[first].left, factors[second].left, value, -(0.2 if names else 0.4) * abs(second - first) ** 0.8)
    among = parameters.layout.correlated
    for first, second in np.argwhere(np.triu(parameters.residual)):
        if among[first] in boxes and among[second] in boxes:
            start, end = (np.array([6.35, boxes[among[place]].y]) for place in (first, second))
            arc(ax, start, end, parameters.residual[first, second], min(0.5, 0.25 + 0.1 * abs(end - start)[1]))
    return ax


def _factors(ax: Axes, model: ScoringModel, predicts: Array, height: float, has_covariates: bool) -> list[Node]:
    """Each factor lies to the left of those that it predicts. `predicts` is (outcome, predictor)."""
    depth = np.zeros(len(predicts), dtype=int)
    for _ in range(len(predicts) - 1):
        depth = (predicts * (depth[:, None] + 1)).max(0)
    measured = (model.parameters.loadings != 0).any((0, 1))
    rows = np.empty(len(depth))
    for chosen in (measured, ~measured):
        rows[chosen] = spaced(chosen.sum(), height)
    columns = np.linspace(
        3.2 if has_covariates or depth.any() else 2.2, 2.05 if has_covariates else 0.9, depth.max() + 1
    )
    return [oval(ax, *each) for each in zip(model.factors, columns[depth], rows, strict=True)]
