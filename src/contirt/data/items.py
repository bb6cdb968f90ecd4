"""Refusing, by name, items that cannot inform a model."""

from collections.abc import Hashable

import numpy as np

from contirt.arrays import Array
from contirt.data.responses import Responses
from contirt.errors import DataError, listed, shown

FEWEST_RESPONSES = 5


def check_items(responses: Responses, estimated: Array, own: Array) -> None:
    """Each `estimated` item must vary among enough persons, and so must (groups, items) with their `own` parameters."""
    coding, groups, counts = responses.coding, responses.persons.roles.groups, responses.item_counts
    least, greatest = np.clip(
        [grid.extremes for grid in responses.pilot.group_grids], -coding.limit, coding.limit
    ).swapaxes(0, 1)
    inside = counts - responses.bound_counts.sum(1)

    cases = [("", estimated, counts.sum(0), inside.sum(0), np.fmin.reduce(least), np.fmax.reduce(greatest))]
    cases += [
        (f" in group {shown(g)}", own[k], counts[k], inside[k], least[k], greatest[k]) for k, g in enumerate(groups)
    ]
    for where, needed, count, between, low, high in cases:
        remedy = "Leave it out with items=" + (", or set its responses in that group to NaN." if where else ".")
        if (few := np.flatnonzero(needed & (count < FEWEST_RESPONSES))).size:
            raise DataError(
                f"Item {shown(coding.items[few[0]])} has {count[few[0]]} responses{where}, and at least "
                f"{FEWEST_RESPONSES} are needed. {remedy}"
                + (f" The same holds for {listed(coding.items[k] for k in few[1:])}." if len(few) > 1 else "")
            )
        for item in np.flatnonzero(needed & ((high - low < 1e-9) | ((between == 0) & ~coding.binary))):
            name = shown(coding.items[item])
            if coding.binary[item]:
                outcome = "passed" if low[item] != coding.reverse[item] else "failed"
                raise DataError(f"Everyone{where} {outcome} item {name}, so its difficulty is infinite. {remedy}")
            if high[item] - low[item] < 1e-9:
                raise DataError(f"Item {name} is constant{where}, so it says nothing of theta. {remedy}")
            raise DataError(
                f"Every response to item {name}{where} is on a bound. "
                "If it is right/wrong, code it 0/1 and list it in binary=."
            )


def check_units(responses: Responses) -> None:
    """Refuse a variable without bounds whose size would drown its parameters in rounding error."""
    coding = responses.coding
    if not coding.unbounded.any():
        return
    grid = responses.grid.sample(20_000)
    values, counts = np.where(grid.per_item(coding.unbounded), grid.values, 0.0), np.maximum(grid.item_counts, 1)
    mean = grid.by_item(np.nan_to_num(values)) / counts
    sd = np.sqrt(grid.by_item(np.nan_to_num(values - grid.per_item(mean)) ** 2) / counts)
    for item in np.flatnonzero(coding.unbounded & (sd > 0)):
        name = f"Variable {shown(coding.items[item])} has a mean of {mean[item]:.3g} and an SD of {sd[item]:.3g}"
        if not 1e-6 < sd[item] < 1e6:
            raise DataError(
                f"{name}, and an SD must lie between 1e-6 and 1e6. Give it another unit, such as thousands."
            )
        if abs(mean[item]) > 1e4 * sd[item]:
            raise DataError(f"{name}, which is too far from zero to fit. Subtract a number near its mean.")


def two_valued(responses: Responses) -> list[Hashable]:
    """The rounded items whose responses take only two values, and so show neither their unit nor their origin."""
    grid, coding = responses.pilot.grid, responses.coding
    least, greatest = grid.extremes
    between = grid.by_item((grid.values > grid.per_item(least)) & (grid.values < grid.per_item(greatest)))
    return coding.index[(between == 0) & (least < greatest) & coding.bounded & coding.rounding].tolist()


def check_duplicates(responses: Responses) -> None:
    """Two items are copies, or mirror images, if their standardised logits give one sum against random weights."""
    coding = responses.coding
    candidates = np.flatnonzero(~coding.binary)
    for grid in (responses.grid.sample(20_000), responses.grid):
        if len(candidates) < 2:
            return
        values = coding.moved_inside(grid)
        with np.errstate(all="ignore"):
            values = np.nan_to_num(values - grid.per_item(grid.by_item(np.nan_to_num(values)) / grid.item_counts))
            marks = abs(grid.matrix(values) @ np.sin(np.arange(1.0, grid.shape[1] + 1) ** 2)) / np.sqrt(
                grid.by_item(values**2)
            )
        order = candidates[np.argsort(np.nan_to_num(marks[candidates]), kind="stable")]
        same = np.flatnonzero(np.diff(np.nan_to_num(marks[order])) < 1e-12)
        candidates = np.union1d(order[same], order[same + 1])
    for first, second in zip(order[same], order[same + 1], strict=True):
        if marks[first] > 0 and grid.item_counts[first] == grid.item_counts[second] >= FEWEST_RESPONSES:
            pair = listed(coding.items[k] for k in sorted((first, second)))
            raise DataError(
                f"Items {pair} are duplicates: one is a copy or mirror image of the other. Leave one out with items=."
            )
