"""How raw responses become logits: bounds, direction, missing codes, and the margin at the bounds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from contirt.arrays import Array
from contirt.data.columns import as_names, locate
from contirt.data.grid import Grid
from contirt.errors import DataError, listed, shown

BOUNDARIES = ("auto", "half_step", "censored", "inflated")
MOST_ITEMS = 4000
FINEST_STEP = 1e-3  # of the range
FINEST_ROUNDING = 1e-5  # of the range; finer steps are too many to sum over
SAME = 1e-9  # of the range
UNBOUNDED = "unbounded"  # in place of a pair of bounds
_LARGEST = 1e15  # of an unbounded value
_FLOAT32 = 6e-8  # relative rounding error
_ARRAYS = ("low", "high", "reverse", "binary", "unbounded", "step", "margin", "stated", "origin", "heaped")


@dataclass(frozen=True, eq=False)
class Coding:
    """One entry per item. Bounded responses are coded as logits, infinite on a bound; binary ones as 0 or 1.

    An unbounded variable is its own code. It has 0 and 1 for `low` and `high`, so that it is its own share too.
    """

    items: tuple[Hashable, ...]
    low: Array
    high: Array
    reverse: Array
    binary: Array
    unbounded: Array
    missing_codes: tuple[tuple[Any, ...], ...]
    step: Array
    margin: Array  # a response this near a bound counts as on it
    stated: Array  # whether the user gave the step
    origin: Array  # a point of the grid that the responses lie on; NaN if they lie on none
    heaped: Array  # (2, items): whether the lower and the upper bound, as coded, is an outcome of its own
    boundary: str = "half_step"
    rounding: bool = False
    group_steps: Mapping[Hashable, Array] = field(default_factory=dict)  # of the groups that have their own
    coarser_steps: tuple[float, ...] = ()  # to which some responses were rounded further
    heaps: tuple[float, ...] = ()  # raw responses that some give whatever their θ

    @classmethod
    def declare(
        cls,
        items: Sequence[Hashable],
        *,
        bounds: Any,
        among: Iterable[Hashable] | None = None,
        reverse: Any = None,
        binary: Any = None,
        missing_codes: Any = None,
        step: Any = None,
    ) -> Coding:
        """The coding that the options describe. A step that is not given is NaN until it is measured or `settled`.

        Options may name anything `among` the columns that the items were chosen from.
        """
        require_few_items(len(items))
        locate(items, items, "items=", "item")
        among = items if among is None else among
        for option, value in (("missing_codes=", missing_codes), ("step=", step)):
            if isinstance(value, Mapping | pd.Series):
                locate(list(value.keys()), among, option, "item")
        is_binary, is_reversed = _flags("binary=", binary, items, among), _flags("reverse=", reverse, items, among)
        pairs = _per_item(bounds, items)
        unbounded = np.array([pair is UNBOUNDED for pair in pairs], dtype=bool) & ~is_binary
        low, high = _bounds(pairs, items, is_binary | unbounded)
        steps = _steps(step, items, np.where(is_binary | unbounded, np.inf, high - low))
        steps[is_binary | unbounded] = np.nan
        if isinstance(missing_codes, Mapping | pd.Series):
            codes = tuple(map(read_codes, _per_item(missing_codes, items)))
        else:
            codes = (read_codes(missing_codes),) * len(items)
        stated, unheaped = ~np.isnan(steps), np.full((2, len(items)), False)
        origin = np.where(stated, low, np.nan)
        flags = is_reversed, is_binary, unbounded
        return cls(tuple(items), low, high, *flags, codes, steps, steps / 2, stated, origin, unheaped)

    @cached_property
    def bounded(self) -> Array:
        """Which items are continuous between two bounds."""
        return ~(self.binary | self.unbounded)

    @property
    def ends(self) -> tuple[Array, Array]:
        """The lowest and the highest possible response."""
        return np.where(self.unbounded, -np.inf, self.low), np.where(self.unbounded, np.inf, self.high)

    def settled(self) -> Coding:
        """With the finest step for each item that has none."""
        step = np.where(np.isnan(self.step), FINEST_STEP * (self.high - self.low), self.step)
        return replace(self, step=step, margin=step / 2)

    def origin_of(self, step: Array) -> Array:
        """A point of a coarser grid: the lower bound if `step` divides the range, and else a round number."""
        steps = (self.high - self.low) / step
        return np.where(abs(steps - steps.round()) < 1e-6, self.low, np.ceil(self.low / step) * step)

    def within(self, group: Hashable) -> Coding:
        """The coding of one group's responses."""
        step = self.group_steps.get(group)
        if step is None:
            return self
        own = step != self.step
        margin, origin = np.where(own, step / 2, self.margin), np.where(own, self.origin_of(step), self.origin)
        return replace(self, step=step, margin=margin, origin=origin, group_steps={})

    def takes_step(self, step: float) -> Array:
        """The items for which this is a whole number of their own steps, and under their range."""
        count = step / self.step
        return self.bounded & (abs(count - count.round()) < 1e-6) & (count > 1.5) & (step < self.high - self.low)

    def in_steps(self, step: float) -> Coding:
        """With this step for the items that take it, whose values are its multiples if those are responses."""
        own, steps = self.takes_step(step), np.full(len(self.items), step)
        multiple = np.ceil(self.low / step) * step
        count = (multiple - self.origin) / self.step
        origin = np.where(abs(count - count.round()) > 1e-6, self.origin_of(steps), multiple)
        new = {"step": steps, "margin": steps / 2, "origin": origin}
        return replace(self, **{name: np.where(own, values, getattr(self, name)) for name, values in new.items()})

    @cached_property
    def heap_shares(self) -> Array:
        """(heaps, items): each as a share of the range; NaN where it is not a possible response."""
        values = np.reshape(self.heaps, (-1, 1))
        shares, count = (values - self.low) / (self.high - self.low), (values - self.origin) / self.step
        is_possible = self.bounded & (abs(shares - 0.5) <= 0.5) & ~(abs(count - count.round()) > 1e-6)
        return np.where(is_possible, shares, np.nan)

    @property
    def has_habits(self) -> bool:
        """Whether some responses may be on a heap or a coarser step."""
        return bool(self.heaps or self.coarser_steps)

    def coarser(self) -> Array:
        """Which items were found to have a larger step than another with the same bounds."""
        steps = np.where(self.stated | ~self.bounded, np.nan, self.step)
        _, pool = np.unique(self.low + 1j * self.high, return_inverse=True)
        finest = np.full(len(steps), np.inf)
        np.fmin.at(finest, pool, steps)
        return steps > finest[pool]

    def as_numbers(self) -> Coding:
        """With every response taken as a normal logit or number, which is good enough to start a search."""
        nothing = np.zeros_like(self.heaped)
        return replace(
            self, boundary="half_step", rounding=False, binary=nothing[0], heaped=nothing, coarser_steps=(), heaps=()
        )

    def for_draws(self) -> Coding:
        """For responses drawn from the model, which has logits beyond the margin unless it censors them."""
        if self.boundary == "censored" or self.rounding:
            return self
        return replace(self, margin=self.margin * 1e-100, group_steps={})

    def take(self, positions: Array) -> Coding:
        """The coding of these items."""
        arrays = {name: getattr(self, name)[..., positions] for name in _ARRAYS}
        items, codes = (tuple(values[place] for place in positions) for values in (self.items, self.missing_codes))
        steps = {group: step[positions] for group, step in self.group_steps.items()}
        return replace(self, items=items, missing_codes=codes, group_steps=steps, **arrays)

    @cached_property
    def index(self) -> pd.Index:
        """The items as a table's index."""
        return pd.Index(self.items, name="item", tupleize_cols=False)

    @cached_property
    def limit(self) -> Array:
        """The logit at the margin of the upper bound; its negative is that of the lower."""
        return np.where(self.bounded, np.log((self.high - self.low - self.margin) / self.margin), np.inf)

    @cached_property
    def sign(self) -> Array:
        """-1 for a reversed item, else 1."""
        return np.where(self.reverse, -1.0, 1.0)

    @cached_property
    def slack(self) -> Array:
        """How far from a bound a value may be through rounding alone, that of 32-bit floats included."""
        span = self.high - self.low
        return np.clip(_FLOAT32 * np.maximum(abs(self.low), abs(self.high)), SAME * span, 1e-4 * span)

    @cached_property
    def _numeric_codes(self) -> Array:
        """(codes, items), padded with NaN."""
        numbers = [pd.to_numeric(list(codes), errors="coerce") if codes else () for codes in self.missing_codes]
        table = np.full((max(map(len, numbers), default=0), len(numbers)), np.nan)
        for item, codes in enumerate(numbers):
            table[: len(codes), item] = codes
        return table

    def encode(self, raw: Grid, row_label: Callable[[int], Hashable], out: Array | None = None) -> Array:
        """The coded values of `raw`. A value outside its bounds is refused, never clipped."""
        values = raw.values
        for codes in self._numeric_codes:
            # Through rounding, a code in a 32-bit column is not quite the code.
            span = self.high - self.low
            reach = np.minimum(_FLOAT32 * abs(codes) + 1e-13 * span, 1e-4 * span)
            coded_missing = (values >= raw.per_item(codes - reach)) & (values <= raw.per_item(codes + reach))
            values = np.where(coded_missing, np.nan, values)
        low, high, given = raw.per_item(self.low), raw.per_item(self.high), values
        if self.unbounded.any():  # they pass as the middle of their range, unless they are out of any
            values = np.where(raw.per_item(self.unbounded) & ~(abs(values) > _LARGEST), 0.5, values)
        with np.errstate(all="ignore"):
            coded = np.subtract(values, low, out=out)
            room = np.subtract(high, values, order="C")
            if self.binary.any() or not (coded.min(initial=1) > 0 and room.min(initial=1) > 0):
                self._check(raw.with_values(values), coded, room, row_label)
                np.maximum(coded, 0, out=coded)
                np.maximum(room, 0, out=room)
            np.log(np.divide(coded, room, out=coded), out=coded)
        if self.unbounded.any():
            np.copyto(coded, given, where=raw.per_item(self.unbounded))
        if self.reverse.any():
            coded *= raw.per_item(self.sign)
        if self.binary.any():
            np.copyto(coded, np.sign(coded) / 2 + 0.5, where=raw.per_item(self.binary))
        return coded

    def _check(self, raw: Grid, above: Array, room: Array, row_label: Callable[[int], Hashable]) -> None:
        nearest = np.minimum(above, room)
        bad = nearest < -raw.per_item(self.slack)
        if self.binary.any():
            bad |= raw.per_item(self.binary) & (nearest > 0)
        if not bad.any():
            return
        found = raw.entries(bad)
        item, value = found.item[0], found.values[0]
        where = f"Item {shown(self.items[item])} has {value:.10g} in row {shown(row_label(found.person[0]))}"
        if self.binary[item]:
            cause, remedy = "but a binary item takes only 0 and 1", "give its bounds= if the item is continuous"
        elif self.unbounded[item]:
            cause, remedy = "which is too large to fit", "change the column's unit"
        else:
            cause = f"outside its bounds {self.low[item]:.10g} to {self.high[item]:.10g}"
            remedy = "widen bounds= if the scale allows it"
        count = int(np.count_nonzero(found.item == item))
        raise DataError(
            f"{where}, {cause}. Correct it, list it in missing_codes= if it marks a missing response, or {remedy}."
            + (count > 1) * " It is not the item's only such value: if this is no item, name the others with items=."
        )

    def decode(self, coded: Grid) -> Array:
        """The raw responses behind coded values."""
        share = expit(coded.values * coded.per_item(self.sign))
        if self.binary.any():
            share = np.where(coded.per_item(self.binary), abs(coded.values - coded.per_item(self.reverse)), share)
        if self.unbounded.any():
            share = np.where(coded.per_item(self.unbounded), coded.values * coded.per_item(self.sign), share)
        return coded.per_item(self.low) * (1 - share) + coded.per_item(self.high) * share

    def sides(self, coded: Grid) -> tuple[Array, Array]:
        """Which responses are on the lower bound and which on the upper, as coded (so swapped if reversed)."""
        edge = coded.per_item(self.limit) - SAME
        return coded.values <= -edge, coded.values >= edge

    def reaches_bounds(self, coded: Grid) -> bool:
        """Whether any response is on a bound."""
        return bool((np.abs(coded.extremes) >= self.limit - SAME).any())

    def moved_inside(self, coded: Grid) -> Array:
        """Coded values with those on a bound moved to its margin."""
        limit = coded.per_item(self.limit)
        return np.minimum(np.maximum(coded.values, -limit), limit)

    def fault(self) -> str | None:
        """What makes this a coding that no options and responses give, if anything."""
        span, steps = self.high - self.low, np.array([self.step, *self.group_steps.values()])
        if not ((self.margin > 0) & (2 * self.margin < span) & (steps > 0) & (steps < span)).all():
            return "an item's bounds or step are impossible"
        faults = {
            "the boundary is unknown": self.boundary not in BOUNDARIES[1:],
            "a binary item is not coded 0 and 1": not ((self.low == 0) & (self.high == 1))[~self.bounded].all(),
            "a binary item is unbounded": (self.binary & self.unbounded).any(),
            "a margin is too small": not np.isfinite(self.limit[self.bounded]).all(),
            "the heaps do not agree with their items": (
                self.heaped & (~self.bounded | (self.boundary != "inflated"))
            ).any(),
            "rounding does not agree with the boundary": self.rounding and self.boundary == "half_step",
            "a step is too small to round to": self.rounding and (steps < FINEST_ROUNDING * span).any(),
            "a coarser step fits no item": not all(
                self.rounding and self.takes_step(s).any() for s in self.coarser_steps
            ),
            "a heap fits no item": np.isnan(self.heap_shares).all(1).any(),
            "a grid lies outside its bounds": (abs(self.origin - self.low) > span).any(),
        }
        return next((fault for fault, applies in faults.items() if applies), None)

    def tidy(self, raw: Array) -> Array:
        """(items, ...) raw scores without the noise that a logit and its inverse leave in their last digits."""
        digits = 12 - int(np.ceil(np.log10(max(abs(self.low).max(), abs(self.high).max()))))
        return raw.round(digits)

    def difference(self, other: Coding) -> tuple[str, int] | None:
        """The first option under which an item's logit is not the one in `other`, and that item's position."""
        for option, name in (
            ("binary", "binary"),
            *(("bounds", each) for each in ("unbounded", "low", "high")),
            ("reverse", "reverse"),
        ):
            if (differs := ~np.isclose(getattr(self, name), getattr(other, name), rtol=1e-9, atol=1e-12)).any():
                return option, int(differs.argmax())
        return None


def require_few_items(count: int) -> None:
    """Refuse more items than a fit can hold in memory."""
    if count > MOST_ITEMS:
        raise DataError(
            f"The data has {count:,} items, and at most {MOST_ITEMS:,} are supported. If those are persons, "
            "transpose the table, or swap person= and item=; otherwise choose some with items=."
        )


def read_codes(codes: Any) -> tuple[Any, ...]:
    """Missing codes as text and numbers. NaN and its kin are missing anyway."""
    kept: list[Any] = []
    for code in as_names(codes):
        if isinstance(code, str):
            kept.append(code.strip())
        elif is_number(code) or (isinstance(code, float) and np.isinf(code)):
            kept.append(code)
        elif pd.isna(code) is not True:
            raise DataError(f"missing_codes= has {shown(code)}. Give numbers or text, such as [-99, 'refused'].")
    return tuple(kept)


def is_number(value: Any) -> bool:
    """Whether an option's value is a finite real number. True and False are not."""
    return isinstance(value, Real) and not isinstance(value, bool) and abs(np.asarray(value).item()) < 1e150


def _flags(option: str, names: Any, items: Sequence[Hashable], among: Iterable[Hashable]) -> Array:
    """Which items an option names; all if it is True, and none if False."""
    if isinstance(names, bool | np.bool_):
        return np.full(len(items), names)
    if isinstance(names, Mapping):
        raise DataError(f"{option} takes a list of items, not a dict. List only the items that it applies to.")
    locate(names := as_names(names), among, option, "item")
    named = set(names)
    return np.array([item in named for item in items], dtype=bool)


def _per_item(value: Any, items: Sequence[Hashable]) -> list[Any]:
    """An option given once for all items, or per item; None for an item that it leaves out."""
    return [value.get(item) for item in items] if isinstance(value, Mapping | pd.Series) else [value] * len(items)


def _bounds(given: list[Any], items: Sequence[Hashable], unit: Array) -> Array:
    pairs = [(0, 1) if flag else pair for pair, flag in zip(given, unit, strict=True)]
    if lacking := [item for item, pair in zip(items, pairs, strict=True) if pair is None]:
        raise DataError(
            f"No bounds are given for {listed(lacking)}, and they are never guessed. Give the lowest and highest "
            "possible response as bounds=(low, high), or as bounds={item: (low, high), ...}."
        )
    for item, pair in zip(items, pairs, strict=True):
        ends = pair.tolist() if isinstance(pair, np.ndarray | pd.Series) else pair
        if not (isinstance(ends, list | tuple) and len(ends) == 2 and all(map(is_number, ends)) and ends[0] < ends[1]):
            raise DataError(
                f"The bounds of item {shown(item)} are {pair!r}. Give two finite numbers, (low, high), with low < high."
            )
    return np.array(pairs, dtype=float).reshape(-1, 2).T.copy()


def _steps(step: Any, items: Sequence[Hashable], spans: Array) -> Array:
    steps = _per_item(step, items)
    for item, value, span in zip(items, steps, spans, strict=True):
        if value is not None and not (is_number(value) and 0 < float(value) < span):
            raise DataError(
                f"The step of item {shown(item)} is {shown(value)}. "
                f"Give the scale's resolution, a number between 0 and its range of {span:.10g}."
            )
    return np.array([np.nan if value is None else value for value in steps], dtype=float)
