"""Putting one calibration on the scale of another, through the items that both have."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.calibration import Calibration
from contirt.data.columns import as_names, locate
from contirt.errors import DataError, ModelError, listed, require_choice, shown
from contirt.results import Fit
from contirt.scoring.anchors import depends_on_boundary, ignores_rounding
from contirt.scoring.keying import require_keyed, require_one_direction, require_one_order
from contirt.scoring.model import ScoringModel
from contirt.scoring.uncertainty import sampling_errors
from contirt.workflows.common import printed, solution_of, theta_points

_LEAVE_OUT = "leave it out with items="
_WEAK = 0.25  # a smaller standardised loading may have its sign by chance


@dataclass(frozen=True, eq=False, repr=False)
class Link:
    """The result of `ct.link`: θ on the base scale is `slope` × θ on the new scale + `intercept`.

    Attributes
    ----------
    slope_se, intercept_se
        Their standard errors, from the sampling of each side that is a fit; NaN if neither is.
    table
        A row per common item: `b_base b_linked alpha_base alpha_linked`, and `drift`, the root mean square gap
        between its two expected raw scores over the base population.
    calibration
        All of the new calibration, its distribution of θ included, on the base scale.
    """

    slope: float
    intercept: float
    method: str
    table: pd.DataFrame
    calibration: Calibration
    slope_se: float
    intercept_se: float

    def __repr__(self) -> str:
        title = f"Link ({self.method}): base theta = {self.slope:.3f} x new theta {self.intercept:+.3f}"
        errors = f"Standard errors: {self.slope_se:.3f} of the slope and {self.intercept_se:.3f} of the intercept."
        return printed(title, self.table, [errors] * bool(np.isfinite(self.intercept_se)))


def link(new: Fit | Calibration, base: Fit | Calibration, *, method: str = "haebara", items: Any = None) -> Link:
    """Put `new` on the scale of `base`.

    Parameters
    ----------
    new, base
        Fits or calibrations with one factor. Of several groups or classes, the reference's items make the link.
        Between two Rasch models the slope is 1.
    method
        `"haebara"` brings the common items' expected scores, as shares of their ranges, as close as possible over
        the base population. `"mean_sigma"` matches the mean and SD of their b.
    items
        The common items to use; by default all that have the same name in both.
    """
    require_choice("method", method, ("haebara", "mean_sigma"))
    source, target = _model_of(new, "new"), _model_of(base, "base")
    common = _common_items(source, target, items)
    here, there = source.item_positions(common, "items="), target.item_positions(common, "items=")
    _require_same_coding(source, target, here, there)
    theta, weights = theta_points(target.marginal[0])
    wanted = target.curves(0, theta).expected()[:, there]

    def gaps(slope: float, intercept: float) -> Array:
        return source.curves(0, (theta - intercept) / slope).expected()[:, here] - wanted

    (alpha, b), (base_alpha, base_b) = _alpha_and_b(source, here), _alpha_and_b(target, there)
    unit_slope = all(model.has_equal_slopes and (model.marginal.loadings == 1).all() for model in (source, target))
    slope = np.copysign(np.linalg.norm(alpha) / np.linalg.norm(base_alpha), alpha @ base_alpha)
    clear = _has_direction(new, source, here) & _has_direction(base, target, there)
    names = source.coding.index[here]
    require_one_direction(names, np.sign(alpha * base_alpha) * clear, _LEAVE_OUT)
    require_one_order(names[clear], base_b[clear], slope * b[clear], base_alpha[clear])
    for given, model in ((new, source), (base, target)):
        if isinstance(given, Fit) and model.has_equal_slopes:  # its slopes cannot turn, so ask its responses
            require_keyed(solution_of(given, "link"), set(common), _LEAVE_OUT)
    if method == "haebara":
        ranges = (target.coding.high - target.coding.low)[there]
        start = slope, np.average(base_b - slope * b, weights=base_alpha**2)
        slope, intercept = _least_gaps(
            lambda *line: gaps(*line) / ranges * np.sqrt(weights)[:, None], start, unit_slope
        )
    else:
        if not unit_slope:
            if min(b.std(), base_b.std()) < 1e-8:
                raise ModelError('The mean-sigma link needs two common items that differ in b. Use method="haebara".')
            slope = np.copysign(base_b.std() / b.std(), slope)
        intercept = base_b.mean() - slope * b.mean()

    table = {"b_base": base_b, "b_linked": slope * b + intercept, "alpha_base": base_alpha}
    table |= {"alpha_linked": alpha / slope, "drift": np.sqrt(weights @ gaps(slope, intercept) ** 2)}
    moved = source.parameters.scaled(np.array([slope])).shifted(np.array([intercept]))
    calibration = Calibration(replace(source, parameters=moved))
    equations = partial(_haebara, theta, weights) if method == "haebara" else _mean_sigma
    errors = _errors(equations, [(new, source, here), (base, target, there)], np.array([slope, intercept]), unit_slope)
    return Link(float(slope), float(intercept), method, pd.DataFrame(table, names), calibration, *errors)


Side = tuple[ScoringModel, Array]  # a model, and the positions of the common items in it


def _haebara(theta: Array, weights: Array, new: Side, base: Side, line: Array) -> Array:
    """(2, items): each item's part in the two sums that the slope and the intercept make zero."""
    (source, here), (target, there), at = new, base, (theta - line[1]) / line[0]
    step = 1e-3 * at.std()
    below, middle, above = (source.curves(0, at + move).of_items(here).expected() for move in (-step, 0, step))
    pulls = (middle - target.curves(0, theta).of_items(there).expected()) * (above - below)
    return (
        (weights * np.array([at[:, 0], np.ones(len(at))]))
        @ pulls
        / (target.coding.high - target.coding.low)[there] ** 2
        / step
    )


def _mean_sigma(new: Side, base: Side, line: Array) -> Array:
    """The same."""
    linked, wanted = line[0] * _alpha_and_b(*new)[1] + line[1], _alpha_and_b(*base)[1]
    return np.array([linked**2 - wanted**2, linked - wanted])


def _errors(
    equations: Callable[[Side, Side, Array], Array],
    sides: list[tuple[Any, ScoringModel, Array]],
    line: Array,
    unit_slope: bool,
) -> list[float]:
    """By the delta method, through the equations that the constants solve. The two samples are independent."""
    new, base = ((model, items) for _, model, items in sides)
    terms = (lambda moved: equations((moved, new[1]), base, line), lambda moved: equations(new, (moved, base[1]), line))
    parts = [
        sampling_errors(given.solution, own, items, 0 * items)
        for (given, _, items), own in zip(sides, terms, strict=True)
        if isinstance(given, Fit)
    ]
    if not parts:
        return [np.nan, np.nan]
    steps, free = 1e-5 * abs(line[0]) * np.eye(2), slice(int(unit_slope), 2)
    slopes = np.array(
        [(equations(new, base, line + h) - equations(new, base, line - h)).sum(1) / (2 * h.sum()) for h in steps]
    )
    return [0.0] * unit_slope + np.linalg.norm(
        np.linalg.solve(slopes.T[free, free], np.hstack(parts)[free]), axis=1
    ).tolist()


def _model_of(given: Any, name: str) -> ScoringModel:
    if not isinstance(given, Fit | Calibration):
        raise ModelError(
            f"ct.link takes fits or calibrations, and {name} is a {type(given).__name__}. "
            "Wrap a table of parameters in ct.Calibration."
        )
    model = (given.calibration if isinstance(given, Fit) else given).model
    if len(model.factors) > 1:
        raise ModelError(f"ct.link needs one factor, and {name} has {listed(model.factors)}. Fit and link each apart.")
    if not model.one_scale:
        raise ModelError(f"The blocks of {name} are not on one scale. Share alpha and b with equal=, or use ct.align.")
    return model


def _common_items(source: ScoringModel, target: ScoringModel, items: Any) -> list[Hashable]:
    ours, theirs = (
        model.coding.index[model.available[0] & (model.marginal.loadings[0, :, 0] != 0)].tolist()
        for model in (source, target)
    )
    known = set(theirs)
    common = [item for item in ours if item in known]
    if not common:
        raise DataError(
            f"The calibrations have no item in common: new has {listed(ours, 3)}, and base {listed(theirs, 3)}. "
            "Give a common item the same name in both."
        )
    if items is None:
        return common
    if not (chosen := as_names(items)):
        raise DataError("items= is empty. Name at least one common item, or leave it out.")
    return [common[place] for place in dict.fromkeys(locate(chosen, common, "items=", "common item"))]


def _require_same_coding(source: ScoringModel, target: ScoringModel, here: Array, there: Array) -> None:
    if difference := source.coding.take(here).difference(target.coding.take(there)):
        raise DataError(
            f"Item {shown(source.coding.items[here[difference[1]]])} has other {difference[0]}= in new than in base, "
            "so its parameters do not compare. Give it the same in both, or leave it out with items=."
        )
    if (source.coding.rounding and ignores_rounding(target, there)) or (
        target.coding.rounding and ignores_rounding(source, here)
    ):
        raise ModelError(
            f"new has rounding={source.coding.rounding} and base has rounding={target.coding.rounding}. On so coarse a "
            "scale that alone changes alpha, so the link would be wrong. Give both the same rounding=."
        )
    treatments = source.coding.boundary, target.coding.boundary
    if treatments[0] != treatments[1] and depends_on_boundary(source, here) and depends_on_boundary(target, there):
        raise ModelError(
            "new treats responses on a bound as {!r} and base as {!r}. That alone changes alpha, so the link would be "
            "wrong. Give both the same boundary=.".format(*treatments)
        )


def _has_direction(given: Fit | Calibration, model: ScoringModel, places: Array) -> Array:
    """Whether each of these items follows θ closely enough for the sign of its alpha to be trusted."""
    marginal = model.marginal
    explained = marginal.loadings[0, places, 0] ** 2 * marginal.disturbance[0, 0, 0]
    clear = explained > _WEAK**2 * (explained + marginal.psi[0, places])
    if isinstance(given, Fit) and "alpha_se" in (table := given.item_params()):
        table = table.loc[model.blocks[0]] if len(model.blocks) > 1 else table
        table = table.reindex(model.coding.index[places])
        clear &= ~(table["alpha"].abs() < 2.5 * table["alpha_se"]).to_numpy()
    return clear


def _alpha_and_b(model: ScoringModel, places: Array) -> tuple[Array, Array]:
    alpha = model.marginal.loadings[0, places, 0]
    return alpha, -model.marginal.intercepts[0, places] / alpha


def _least_gaps(gaps: Callable[..., Array], start: tuple[Any, Any], unit_slope: bool) -> tuple[float, float]:
    from scipy.optimize import least_squares

    def line(x: Array) -> tuple[float, float]:
        return start[0] * (1.0 if unit_slope else np.exp(x[1])), start[1] + x[0]

    origin = np.zeros(1 if unit_slope else 2)
    return line(least_squares(lambda x: gaps(*line(x)).ravel(), origin, method="lm", xtol=1e-12, ftol=1e-12).x)
