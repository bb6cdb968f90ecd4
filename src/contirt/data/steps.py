"""Finding the grid that responses lie on: its step, for all items and where an item or a group has a coarser one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import bdtrc, expit

from contirt.arrays import Array
from contirt.data.coding import FINEST_STEP, SAME, Coding
from contirt.data.grid import Grid

_SAMPLE = 60_000  # responses for each pair of bounds
_SAMPLE_PER_ITEM = 100  # in each group, at least
_OFF_GRID = 0.02  # the share of responses that may miss a grid, as slips do
_NEAR = 0.03  # of a step
_TYPED = 0.12  # the same for a whole scale: twelfths typed as 0.08 are on their grid
_CHANCE = 1e-7  # below this, responses did not fall on a coarser grid by luck
_MOST_STEPS = 100  # in a grid that counts as coarser


def measured(coding: Coding, coded: Grid, group: Array | None = None, labels: Sequence[Hashable] = ()) -> Coding:
    """`coding` with its steps and margins settled from the responses. `group` is each person's place in `labels`."""
    if not coding.bounded.any():
        return coding.settled()
    span, groups = coding.high - coding.low, max(len(labels), 1)
    # Items with the same bounds share a step. Those without bounds have a pool of their own, whose step is not used.
    _, pool = np.unique(np.where(coding.bounded, coding.low + 1j * coding.high, np.inf), return_inverse=True)
    shares, origin = np.tile(coding.settled().step / span, (1 + groups, 1)), np.full(len(span), np.nan)
    sizes = np.maximum(_SAMPLE, _SAMPLE_PER_ITEM * groups * np.bincount(pool))
    strides = np.maximum(np.bincount(pool, coded.item_counts) // sizes, 1).astype(int)
    for place, (values, item, person) in enumerate(coded.pooled(pool, strides)):
        found, items = expit(values * coding.sign[item]), np.flatnonzero(pool == place)
        if not coding.bounded[items[0]]:
            continue
        ordered, unknown = np.sort(found, axis=None), items[~coding.stated[items]]
        ordered = ordered[: np.searchsorted(ordered, np.nan)]
        gaps = np.diff(ordered)
        apart = gaps > SAME
        # Most gaps of continuous data are below the finest step, which spares finding their median.
        is_fine = np.count_nonzero(apart) > 2 / FINEST_STEP or not apart.any()
        step = FINEST_STEP if is_fine else float(np.clip(np.median(gaps[apart]), FINEST_STEP, 0.5))
        unit = 1 / span[items[0]]
        if step > unit >= FINEST_STEP and _on_grid(ordered + coding.low[items[0]] * unit, unit).all():
            step, origin[unknown] = unit, -coding.low[items[0]] % 1 * unit  # a few whole numbers have wide gaps
        shares[:, unknown] = step
        if (apart[1:] | apart[:-1]).all():  # responses that do not repeat are on no grid
            continue
        firsts = np.flatnonzero(np.append(True, apart))
        distinct, counts = ordered[firsts], np.diff(firsts, append=len(ordered))
        if not (repeated := (counts > 2) & (distinct > SAME) & (distinct < 1 - SAME)).any():
            continue
        for each in np.unique(shares[0, items[coding.stated[items]]]):
            origin[items[shares[0, items] == each]] = _best_grid(distinct, counts, [(each, 0.0), (each, np.nan)])[1]
        if grid := _common_grid(distinct, counts, step):
            shares[:, unknown], origin[unknown] = step, _ = grid
        if len(unknown):
            seen = ~np.isnan(found)
            cell = np.broadcast_to(item + (0 if group is None else len(span) * group[person]), found.shape)[seen]
            value = np.searchsorted(distinct, found[seen], "right") - 1
            table = sparse.csr_array((np.ones(len(cell)), (cell, value)), (groups * len(span), len(distinct)))
            coarser = _coarser_steps(table, distinct, repeated, step, groups, coding.take(items[:1]))[:, unknown]
            shares[:, unknown] = np.maximum(step, coarser)
            origin[unknown[coarser[0] > 0]] = np.inf  # it follows from the step
    steps = np.where(coding.stated, coding.step, _tidy(shares * span))
    origin = np.where(coding.stated, np.nan_to_num(origin), origin) * span + coding.low
    return replace(
        coding,
        step=steps[0],
        margin=_margins(coding, coded, pool, steps[0]),
        origin=np.where(np.isinf(origin), coding.origin_of(steps[0]), origin),
        group_steps={label: row for label, row in zip(labels, steps[1:], strict=False) if (row != steps[0]).any()},
    )


def _tidy(steps: Array) -> Array:
    """Without the noise that a logit and its inverse leave."""
    distinct, places = np.unique(steps, return_inverse=True)
    return np.array([float(f"{step:.9g}") for step in distinct])[places].reshape(steps.shape)


def _on_grid(distances: Array, step: Array | float, near: float = _NEAR) -> Array:
    multiples = distances / step
    return abs(multiples - multiples.round()) < near


def _best_grid(distinct: Array, counts: Array, grids: list[tuple[float, float]]) -> tuple[float, float]:
    """Of these steps and origins, the one nearest to the responses; its origin is NaN if they are not on it.

    An origin of NaN stands for the commonest response. A bound is on every grid.
    """
    counts = counts * ((distinct > SAME) & (distinct < 1 - SAME))
    grids = [(step, distinct[counts.argmax()] % step if np.isnan(origin) else origin) for step, origin in grids]
    multiples = np.array([(distinct - origin) / step for step, origin in grids])
    misses = abs(multiples - multiples.round())
    best = int((np.minimum(misses, _TYPED) @ counts / counts.sum()).round(6).argmin())
    step, origin = grids[best]
    return float(step), float(origin) if counts @ (misses[best] > _TYPED) <= _OFF_GRID * counts.sum() else np.nan


def _common_grid(distinct: Array, counts: Array, gap: float) -> tuple[float, float] | None:
    """The step and origin of the grid that all but a few slips lie on, if there is one. `gap` counts those too."""
    order = np.argsort(counts, kind="stable")
    is_rare = (np.cumsum(counts[order]) <= _OFF_GRID * counts.sum()) & (counts[order] < counts.max() / 20)
    for values in (np.sort(distinct[order[~is_rare]]), distinct):
        if len(values) > 2 and (step := float(np.median(np.diff(values)))) >= gap * 0.999:
            # Shares typed to few digits have uneven gaps, so their step is that of the whole run.
            even = np.ptp(values) / np.maximum((np.diff(values) / step).round(), 1).sum()
            whole = _best_grid(distinct, counts, [(1 / round(1 / even), 0.0)])
            found = _best_grid(distinct, counts, [(step, 0.0), (step, np.nan), (even, values[0] % even)])
            if not np.isnan(whole[1]) and not (
                counts @ _on_grid(distinct - found[1], found[0], 1e-6) > 0.9 * counts.sum()
            ):
                found = whole
            if not np.isnan(found[1]) and found[0] <= 0.5:
                return found
    return None


def _coarser_steps(
    table: sparse.csr_array, distinct: Array, repeated: Array, step: float, groups: int, scale: Coding
) -> Array:
    """(1 + groups, items): the coarsest step that an item clearly has, in all groups and then in each; else zero.

    `table` counts the `distinct` shares of the range for each group and item. A grid is clear if nearly all of
    those responses are on it, and the rate among all the other responses makes that too unlikely to be luck.
    """
    span = (scale.high - scale.low)[0]
    round_numbers = np.outer(10.0 ** (np.floor(np.log10(span)) - np.arange(3)), [1, 2, 2.5, 5]).ravel() / span
    candidates = np.union1d(1 / np.arange(2, _MOST_STEPS + 1), round_numbers)
    candidates = candidates[(candidates > 1.15 * step) & (candidates <= 0.5) & (candidates >= 1 / _MOST_STEPS)]
    origins = (scale.origin_of(candidates * span) - scale.low) / span
    inside = (distinct > SAME) & (distinct < 1 - SAME)
    marks = _on_grid(distinct[repeated, None] - origins, candidates)
    on = (table[:, np.flatnonzero(repeated)] @ (1.0 * marks)).reshape(groups, table.shape[0] // groups, -1)
    total = (table @ (1.0 * inside)).reshape(groups, -1, 1)
    # One or two values, as from an item that nearly everyone gets right, show no grid.
    varied = (table.sign() @ np.ones(len(distinct))).reshape(total.shape) > 2

    def coarsest(axis: int | tuple[()]) -> Array:
        hits, count = on.sum(axis, keepdims=True), total.sum(axis, keepdims=True)
        rate = np.maximum((on.sum((0, 1)) - hits + 1) / (total.sum() - count + 2), step / candidates)
        clear = (hits >= (1 - _OFF_GRID) * count) & (hits > 0) & varied.any(axis, keepdims=True)
        clear[clear] = (
            bdtrc(hits[clear] - 1, np.broadcast_to(count, hits.shape)[clear].astype(int), rate[clear]) < _CHANCE
        )
        return (clear * candidates).max(-1, initial=0)

    by_item = coarsest(0)
    return np.vstack([by_item, np.maximum(np.maximum(coarsest(()), coarsest(1)), by_item)])


def _margins(coding: Coding, coded: Grid, pool: Array, step: Array) -> Array:
    """Half a step, narrowed to hold no response where none is exactly on a bound."""
    nearest = np.full(pool.max() + 1, np.inf)
    reach = np.nan_to_num(np.abs(coded.extremes).max(0), posinf=np.inf)
    np.minimum.at(nearest, pool, (coding.high - coding.low) * expit(-reach))
    clear = (nearest[pool] > coding.slack) & coding.bounded
    return np.where(clear, np.minimum(step / 2, 0.999 * nearest[pool]), step / 2)


def with_steps_of(coding: Coding, coded: Grid, anchors: Coding) -> Coding:
    """`coding` with the steps of those of its items that `anchors` has, unless the responses show another.

    A few responses can suggest too large a step. Many on a coarser grid, or any off the anchors' grid, show one.
    """
    old = anchors.index.get_indexer(coding.index)
    known = (old >= 0) & ~coding.stated & coding.bounded
    step, span = anchors.step[old], coding.high - coding.low
    origin = np.where(np.isnan(anchors.origin), anchors.low, anchors.origin)[old]
    misses = coded.by_item(
        ~_on_grid(coding.decode(coded) - coded.per_item(origin), coded.per_item(step)) & ~np.isnan(coded.values)
    )
    fits = (misses <= _OFF_GRID * coded.item_counts) | (step <= FINEST_STEP * span)
    with np.errstate(divide="ignore"):
        luck = np.log(step / coding.step) * coded.item_counts[known].sum()
    taken = known & fits & ~(~np.isnan(coding.origin) & (luck < np.log(_CHANCE)))
    fields = {name: np.where(taken, getattr(anchors, name)[old], getattr(coding, name)) for name in ("step", "origin")}
    margin = np.where(taken & (step != coding.step), anchors.margin[old], coding.margin)
    by_group = {label: np.where(row == coding.step, fields["step"], row) for label, row in coding.group_steps.items()}
    return replace(coding, step=fields["step"], origin=fields["origin"], margin=margin, group_steps=by_group)
