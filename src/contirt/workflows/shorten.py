"""The most informative short form of a bank."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.calibration import Calibration
from contirt.data.coding import is_number
from contirt.data.columns import locate
from contirt.errors import ModelError, listed, require_count, shown
from contirt.likelihood.quadrature import rule
from contirt.results import Fit
from contirt.workflows.common import printed

_LISTED = 200  # lengths in the table, unless the form is longer
_FARTHEST = 6.0  # standard deviations from the mean


@dataclass(frozen=True, eq=False, repr=False)
class ShortForm:
    """What `ct.shorten` returns.

    Attributes
    ----------
    items
        The form's items, the most useful first.
    table
        By length: the `item` that is added, and the `reliability` and `se` of the scores, in the population or at `at`.
    """

    items: list[Hashable]
    table: pd.DataFrame
    at: float | None

    def __repr__(self) -> str:
        where = "in the population" if self.at is None else f"at theta = {self.at:g}"
        return printed(f"The {len(self.items)} most informative items {where}", self.table.iloc[: len(self.items)])

    def plot(self, ax: Any = None) -> Any:
        """Draw the reliability against the length, with the form marked. Returns the axes."""
        from contirt.output.plots.decisions import reliability_by_length

        return reliability_by_length(ax, self.table["reliability"], len(self.items))


def shorten(
    fit: Fit | Calibration,
    *,
    length: int,
    at: float | None = None,
    factor: str | None = None,
    block: Hashable | None = None,
) -> ShortForm:
    """Choose a form item by item, each time adding the one that lowers the error variance of θ most.

    Parameters
    ----------
    fit
        A fit or a calibration.
    length
        The number of items.
    at
        A θ to be precise at, such as a cut's `theta_cut`. By default the form is for the whole population.
    factor
        The factor to measure, if there are several. Only items that measure it alone are considered.
    block
        The group or class whose population and parameters count; by default the reference.
    """
    if not isinstance(fit, Fit | Calibration):
        raise ModelError(f"ct.shorten takes a fit or a calibration, not a {type(fit).__name__}. Give one of those.")
    require_count("length", length)
    model = (fit.calibration if isinstance(fit, Fit) else fit).model.for_scores
    if factor is None and len(model.factors) > 1:
        raise ModelError(f"The model has the factors {listed(model.factors)}. Name the form's with factor=.")
    which, place = (
        0 if factor is None else locate([factor], model.factors, "factor=", "factor")[0],
        model.block_position(block),
    )
    items = np.flatnonzero(model.measures[place, :, which] & (model.measures[place].sum(1) == 1))
    if length > len(items):
        raise ModelError(
            f"length={length} is more than the {len(items)} items that there are to choose from. Lower it."
        )
    marginal = model.marginal[place]
    mean, variance = marginal.means[which], marginal.disturbance[which, which]
    if at is not None and not (is_number(at) and abs(at - mean) < _FARTHEST * np.sqrt(variance)):
        raise ModelError(
            f"at={shown(at)} is outside the scale of theta, which has a mean of {mean:z.2f} and an SD of "
            f"{np.sqrt(variance):.2f}. For a cut in raw units, give fit.classify(cut=, items=).theta_cut."
        )
    nodes, log_weights = rule(1, 21)
    theta, weights = (
        (mean + np.sqrt(variance) * nodes[0], np.exp(log_weights)) if at is None else (np.array([at]), np.ones(1))
    )
    curves = model.curves(place, np.outer(theta, np.arange(len(model.factors)) == which))
    noise = 1 / np.maximum(curves.family.information(curves.given)[:, items], 1e-12)
    among = np.isin(items, marginal.layout.correlated)
    shared = marginal.residual[np.ix_(*[np.searchsorted(marginal.layout.correlated, items[among])] * 2)]
    steps = min(len(items), max(length, _LISTED))
    order, errors = _greedy(
        marginal.loadings[items, which], noise, np.flatnonzero(among), shared, weights, variance, steps
    )
    names = model.coding.index[items[order]]
    columns = {"item": names, "reliability": 1 - errors / variance, "se": np.sqrt(errors)}
    return ShortForm(names[:length].tolist(), pd.DataFrame(columns, pd.RangeIndex(1, steps + 1, name="length")), at)


def _greedy(
    loadings: Array, noise: Array, among: Array, shared: Array, weights: Array, variance: float, steps: int
) -> tuple[list[int], Array]:
    """The items in order, and the mean error variance after each. `noise` is their (points, items) residual variance.

    The items `among` have the residual covariances `shared`, so each tells only what those before it have not.
    """
    slopes, cov = np.tile(loadings, (len(noise), 1)), np.tile(shared, (len(noise), 1, 1))
    precision, order, errors = np.full(len(noise), 1 / variance), list[int](), np.empty(steps)
    for step in range(steps):
        gained = precision[:, None] + slopes**2 / noise
        left = weights @ (1 / gained)
        left[order] = np.inf
        order.append(best := int(left.argmin()))
        precision, errors[step] = gained[:, best], left[best]
        for place in np.flatnonzero(among == best):
            with_best = cov[:, place] * ~np.isin(among, order)
            slopes[:, among] -= with_best / noise[:, best, None] * slopes[:, best, None]
            noise[:, among] -= with_best**2 / noise[:, best, None]
            cov -= with_best[:, :, None] * with_best[:, None] / noise[:, best, None, None]
    return order, errors
