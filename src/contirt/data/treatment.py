"""What `boundary=` and `rounding=` mean for given responses, and what "auto" makes of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array, dense, gram
from contirt.data.coding import BOUNDARIES, FINEST_ROUNDING, Coding, is_number
from contirt.data.columns import as_names
from contirt.data.grid import Grid
from contirt.data.responses import Responses
from contirt.errors import ModelError, listed, require_choice, require_flag, shown

TREATMENTS = {
    "half_step": "moved half a step inside",
    "censored": "treated as censored",
    "inflated": "modelled as outcomes of their own",
}
_NOTICEABLE = 0.03  # the change in a
_MOST_RELIABLE = 0.99  # the share of an item's variance that θ explains, where a is 10
_MOST_CENTRED = 0.012  # such responses per person; they move τ by about 0.02
_JUDGED_PERSONS = 2000
_JUDGED_ITEMS = 100


def treated(responses: Responses, boundary: str = "auto", rounding: Any = "auto", heaps: Any = None) -> Responses:
    """`responses` under these options, with each "auto" settled."""
    steps = _numbers("rounding", rounding) if pd.api.types.is_list_like(rounding) or is_number(rounding) else None
    responses = _on_bounds_and_grid(responses, boundary, rounding if steps is None else True)
    coding, habits = responses.coding, {"coarser_steps": steps or (), "heaps": _numbers("heaps", heaps)}
    if (coding.coarser_steps, coding.heaps) == tuple(habits.values()):
        return responses
    responses.require_persons("heaps=")
    _check_habits(coding := replace(coding, **habits))  # type: ignore[arg-type]
    return replace(responses, coding=coding)


def rounding_under_style(responses: Responses, boundary: str, rounding: Any, heaps: Any) -> Any:
    """`rounding=`, settled where some persons answer the midpoint throughout.

    Style can shrink their logits' distribution onto zero, where a density grows without bound. A probability cannot.
    """
    responses.require_persons("style=True")
    if responses.coding.bounded.sum() < 3:
        raise ModelError("style=True needs three or more continuous items with bounds. Leave it out.")
    centred = partial(_centred, heaps=_numbers("heaps", heaps))
    given, persons = responses.summed(lambda part: (centred(part).sum(), np.count_nonzero(centred(part))))
    if given <= _MOST_CENTRED * responses.nobs or rounding is True or pd.api.types.is_list_like(rounding):
        return rounding
    if rounding is False or boundary == "half_step":
        row = responses.pilot.persons.index[centred(responses.pilot).argmax()]
        raise ModelError(
            f"{persons:,} persons, such as row {shown(row)}, "
            "answer the midpoint throughout, which style=True would fit infinitely well as points. Leave rounding= "
            "and boundary= at their defaults, or give the midpoint in heaps=."
        )
    return True if rounding == "auto" else rounding


def _centred(responses: Responses, heaps: tuple[float, ...]) -> Array:
    """The number of responses of each person who answers the midpoint throughout; zero for the others."""
    coding, grid = responses.coding, responses.grid
    is_heap = np.isin((coding.low + coding.high) / 2, heaps)
    given = grid.by_person(~np.isnan(grid.values) & grid.per_item(coding.bounded))
    middle = grid.by_person((abs(grid.values) < 1e-6) & grid.per_item(coding.bounded & ~is_heap))
    return given * ((middle == given) & (given > 2) & responses.persons.counted)


def _numbers(option: str, given: Any) -> tuple[float, ...]:
    values: list[Any] = as_names(given)
    if isinstance(given, Mapping) or not all(map(is_number, values)):
        raise ModelError(f"{option}={shown(given)} cannot be used. Give a list of numbers in the responses' unit.")
    return tuple(sorted({float(value) for value in values}))


def _check_habits(coding: Coding) -> None:
    """Each step and heap holds for the items on whose scale it lies, and there must be some."""
    if not coding.bounded.any():
        raise ModelError("heaps= and rounding=[...] are for continuous items with bounds, and there are none.")
    finest = int(np.where(coding.bounded, coding.step, np.inf).argmin())
    scale = f"{coding.low[finest]:.10g} to {coding.high[finest]:.10g} in steps of {coding.step[finest]:.4g}"
    scale = f"Item {shown(coding.items[finest])} runs from {scale}"
    for step in coding.coarser_steps:
        if not coding.takes_step(step).any():
            raise ModelError(
                f"rounding= has {step:.10g}, which is no multiple of the scale's step, or no coarser step within its "
                f"range. {scale}. Give larger multiples, or the true step as step=."
            )
    for value, shares in zip(coding.heaps, coding.heap_shares, strict=True):
        if np.isnan(shares).all():
            is_inside = (coding.bounded & (coding.low <= value) & (value <= coding.high)).any()
            raise ModelError(
                f"heaps= has {value:.10g}, which is {'off the grid' if is_inside else 'outside the bounds'} of the "
                f"responses. {scale}. Give a response that persons could give."
            )
        if coding.boundary == "inflated" and np.isin(shares, (0, 1)).any():
            raise ModelError(f'heaps= has {value:.10g}, a bound that boundary="inflated" models already. Keep one.')


def _on_bounds_and_grid(responses: Responses, boundary: str, rounding: Any) -> Responses:
    require_choice("boundary", boundary, BOUNDARIES)
    is_auto = isinstance(rounding, str) and rounding == "auto"
    if not is_auto and not isinstance(rounding, bool | np.bool_):
        raise ModelError(f"rounding={shown(rounding)} is not known. Use True, False, 'auto' or a list of steps.")
    if is_auto:
        rounding = boundary != "half_step" and _rounding_matters(responses)
    if responses.moments and (rounding or boundary in ("censored", "inflated")):
        option = "rounding=True" if rounding else f"boundary={boundary!r}"
        raise ModelError(f"{option} needs the responses, not their moments. Leave it out.")
    _refuse_conflict(responses.coding, boundary, rounding)
    coding, on_bounds = responses.coding, responses.bound_counts.sum(0)
    rounding = bool(rounding) and bool(coding.bounded.any())
    if boundary == "auto":
        many = (on_bounds.sum(0) >= 5) & (on_bounds.sum(0) > responses.item_counts.sum(0) / 100)
        boundary = "censored" if rounding or many.any() else "half_step"
    heaped = (on_bounds > 0) & (boundary == "inflated")
    if (boundary, rounding) == (coding.boundary, coding.rounding) and np.array_equal(heaped, coding.heaped):
        return responses
    return replace(responses, coding=replace(coding, boundary=boundary, rounding=rounding, heaped=heaped))


def declared(coding: Coding, boundary: str | None, rounding: Any, heaped: Array) -> Coding:
    """`coding` under these options where there are no responses, only (2, items) bounds known to be `heaped`."""
    require_flag("rounding", rounding)
    heaped = heaped & ~coding.binary
    if boundary is None:
        boundary = "inflated" if heaped.any() else "censored" if rounding else "half_step"
    require_choice("boundary", boundary, ["inflated"] if heaped.any() else BOUNDARIES[1:3])
    _refuse_conflict(coding, boundary, rounding)
    if rounding and not (coding.stated | coding.binary).all():
        raise ModelError("rounding=True needs the resolution of every item's scale. Give step= too.")
    return replace(coding, boundary=boundary, rounding=bool(rounding) and not coding.binary.all(), heaped=heaped)


def described(coding: Coding) -> Iterator[str]:
    """Sentences that say how responses were coded."""
    if coding.binary.any():
        yield f"Binary items ({coding.binary.sum():,}) followed a logistic model."
    if coding.unbounded.any():
        yield f"These variables have no bounds and were used as they are: {listed(coding.index[coding.unbounded], 30)}."
    if coding.bounded.any():
        scales = np.unique(np.column_stack([coding.low, coding.high, coding.step])[coding.bounded], axis=0)
        scale = "each item's bounds and step as listed below"
        if len(scales) == 1:
            scale = "bounds {:.10g} to {:.10g} and a step of {:.4g}".format(*scales[0])
        yield f"Continuous responses were transformed to logits, ln((x - low) / (high - x)), with {scale}."
        yield f"Any responses on a bound were {TREATMENTS[coding.boundary]} (boundary={coding.boundary!r})."


def why_not_linear(coding: Coding) -> str:
    """What keeps some responses from being normal logits, and then the remedy."""
    if coding.binary.any():
        return f"the binary items {listed(coding.index[coding.binary])} are logistic. Fit continuous items alone"
    if coding.heaps:
        return "heaps are no part of one. Refit without heaps="
    kind = "rounded responses" if coding.rounding else "responses on a bound"
    return f'the {coding.boundary} likelihood of {kind} is not one. Refit with boundary="half_step"'


def _refuse_conflict(coding: Coding, boundary: str, rounding: bool) -> None:
    if rounding and (fine := coding.step < FINEST_ROUNDING * (coding.high - coding.low)).any():
        raise ModelError(
            f"The step of {listed(coding.index[fine])} is under 1/100,000 of the range, so rounding=True would change "
            "nothing. Leave it out."
        )
    if rounding and boundary == "half_step":
        raise ModelError(
            'rounding=True takes a response on a bound as an open interval, and boundary="half_step" moves it to a '
            "point. Leave one of them out."
        )


def _rounding_matters(responses: Responses) -> bool:
    """Whether rounding adds enough to some item's residual variance to move its a. No model enters this."""
    coding = responses.coding
    on_grid = (~np.isnan(coding.origin) & coding.bounded) | np.any(
        [steps != coding.step for steps in coding.group_steps.values()], 0
    )
    if responses.moments or not on_grid.any():
        return False
    sample, *by_group = responses.spaced(_JUDGED_PERSONS)
    logits = coding.moved_inside(sample)
    counts = np.maximum(sample.item_counts, 1)
    centred = logits - sample.per_item(sample.by_item(np.nan_to_num(logits)) / counts)
    variance = sample.by_item(np.nan_to_num(centred) ** 2) / counts
    noise = np.max(list(map(_rounding_variance, responses.codings, by_group)), 0) * on_grid
    least = variance * (1 - (1 - _NOTICEABLE) ** 2)  # the noise that matters if none of the variance is explained
    if not (noise > least * (1 - _MOST_RELIABLE)).any():
        return False
    judged = np.argsort(-noise / (least + 1e-300), kind="stable")[:_JUDGED_ITEMS]
    explained = _explained(sample, centred, judged)
    return bool((noise[judged] > least[judged] * (1 - explained)).any())


def _rounding_variance(coding: Coding, coded: Grid) -> Array:
    """For each item, the mean variance of a logit within its step, over the responses between the bounds."""
    inside = abs(coded.values) < coded.per_item(np.where(coding.bounded, coding.limit, 0))
    widths = coded.per_item(coding.step / (coding.high - coding.low)) * (
        2 + 2 * np.cosh(np.where(inside, coded.values, 0))
    )
    return coded.by_item(inside * widths**2 / 12) / np.maximum(coded.item_counts, 1)


def _explained(coded: Grid, centred: Array, items: Array) -> Array:
    """Roughly the share of these items' variance that a factor explains, from the two that each is most related to."""
    values, seen = (coded.matrix(each)[items] for each in (np.nan_to_num(centred), 1.0 * ~np.isnan(centred)))
    pairs = gram(seen)
    scale = np.sqrt(dense((values * values) @ seen.T))
    related = abs(gram(values)) / (scale * scale.T + 1e-300) * (pairs >= 10) * (1 - np.eye(len(items)))
    if len(items) < 3:
        return related.max(1)
    first, second = np.argsort(-related, 1)[:, :2].T
    own = np.arange(len(items))
    best = related[own, first]
    return np.clip(best * related[own, second] / (related[first, second] + 1e-9), best**2, _MOST_RELIABLE)
