"""Responses that put their normal logit in an interval: those on a bound, or all if they are rounded."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_ndtr, logit, ndtr, roots_legendre

from contirt.arrays import Array
from contirt.data.coding import SAME
from contirt.data.grid import Grid, SparseGrid
from contirt.families.base import Atom, Given, Part, Position, Spread
from contirt.families.chances import FAR, VAR, Chance, NormalChance, Variable
from contirt.families.normal import Normal
from contirt.families.terms import Terms

_BY_PSI: dict[int, Variable] = {0: (2, (0.5, 0.5))}
_REACH = 6.0  # residual SDs that hold all of a normal distribution that matters


class Intervals(Terms):
    """`data` holds the lower and the upper end."""

    def chance(self, eta: Array, shape: Array, var: Array | None = None) -> Chance:
        psi = self.grid.per_item(shape[0])
        return NormalChance([self.data[0] - eta, self.data[1] - eta], None, psi if var is None else psi + var, _BY_PSI)

    def sharpness(self, shape: Array) -> Array:
        return 1 / shape[0]


class Tails(Intervals):
    """Intervals that are open at one end, for half the work. `data` holds the cut, and -1 if it is the lower end."""

    def chance(self, eta: Array, shape: Array, var: Array | None = None) -> Chance:
        psi = self.grid.per_item(shape[0])
        return NormalChance([self.data[0] - eta], self.data[1], psi if var is None else psi + var, _BY_PSI)


def interval_position(low: Array, high: Array, mean: Array, var: Array) -> Position:
    """Of an interval under a normal distribution."""
    log, sd = _between(low, high, mean, var).log, np.sqrt(var)
    return Position(ndtr((low - mean) / sd), np.exp(log), ndtr((mean - high) / sd), log)


def _between(low: Array | float, high: Array | float, mean: Array, var: Array) -> Chance:
    return NormalChance([np.clip(end, -FAR, FAR) - mean for end in (low, high)], None, var)


def _atom(low: Array | float, high: Array | float, given: Given) -> Atom:
    """An interval's deviance is the mean square of the standardised residuals in it."""
    found = _between(low, high, given.eta, given.psi)
    bend = found.bend * np.isfinite(high - low)
    return Atom(np.exp(found.log), 1 + 2 * given.psi * found.first(VAR), found.slope, bend)


class Censored(Normal):
    """A response on a bound says only that its logit is beyond the margin."""

    def _on_bound(self, item: Array, coded: Array) -> Array:
        return abs(coded) >= self.coding.limit[item] - SAME

    def parts(self, coded: Grid) -> tuple[Array, list[Part]]:
        def tails(found: SparseGrid) -> Terms:
            side = np.sign(found.values)
            return Tails(found.with_values(side), np.array([side * found.per_item(self.coding.limit), -side]))

        edge, size = coded.per_item(self.coding.limit) - SAME, abs(coded.values)
        return size < edge, [(size >= edge, tails)]

    def interval(self, item: Array, coded: Array) -> tuple[Array, Array]:
        inside, beyond = self.logit(item, coded), self._on_bound(item, coded)
        return np.where(beyond & (coded < 0), -np.inf, inside), np.where(beyond & (coded > 0), np.inf, inside)

    def cut_below(self, item: Array, share: Array) -> Array:
        return self.logit(item, logit(share))

    def mean(self, given: Given) -> Array:
        # A response within the margin is recorded on the bound.
        mean, sd, limit = given.eta * self.coding.sign, np.sqrt(given.psi), np.minimum(self.coding.limit, 40.0)
        return super().mean(given) + _tail_share(-mean, sd, limit) - _tail_share(mean, sd, limit)

    def _tails(self, given: Given) -> list[Atom]:
        limit = self.coding.limit[given.item]
        return [_atom(-np.inf, -limit, given), _atom(limit, np.inf, given)]

    def information(self, given: Given) -> Array:
        # A tail tells only that the response was in it.
        lost = sum(tail.chance * (tail.deviance / given.psi - tail.score**2) for tail in self._tails(given))
        return np.maximum(1 / given.psi - lost, 0)

    def draw(self, given: Given, residual: Array, rng: np.random.Generator) -> Array:
        values = given.eta + residual
        return np.where(self._on_bound(given.item, values), np.copysign(np.inf, values), values)

    def position(self, given: Given, spread: Spread, coded: Array) -> Position:
        found, beyond = np.array(super().position(given, spread, coded)), self._on_bound(given.item, coded)
        whole = (*self.interval(given.item, coded), given.eta, given.psi + spread.var)
        found[:, beyond] = interval_position(*(np.broadcast_to(each, beyond.shape)[beyond] for each in whole))
        return Position(*found)

    def atoms(self, given: Given) -> Iterator[Atom]:
        yield from self._tails(given)
        limit, sd = self.coding.limit[given.item], np.sqrt(given.psi)
        low, high = (np.clip((end - given.eta) / sd, -_REACH, _REACH) for end in (-limit, limit))
        for node, weight in zip(*roots_legendre(20), strict=True):
            error = (low + high + node * (high - low)) / 2
            chance = np.exp(-0.5 * error**2) * (high - low) * (weight / 2 / np.sqrt(2 * np.pi))
            yield Atom(chance, error**2, error / sd, 1 / given.psi)

    def observed(self, given: Given, coded: Array) -> tuple[Array, Array]:
        found, beyond = super().observed(given, coded), self._on_bound(given.item, coded)
        tail = _atom(*self.interval(given.item, np.copysign(np.inf, coded)), given)
        return np.where(beyond, tail.deviance, found[0]), np.where(beyond, tail.score, found[1])


def _tail_share(mean: Array, sd: Array, limit: Array) -> Array:
    """The part of E logistic(z) that comes from z < -limit, by the logistic's series in exp(z)."""
    terms = int(min(np.ceil(21 / limit.min()), 200))
    total = np.zeros(mean.shape)
    for k in range(1, terms + 1):
        power = k * mean + (k * sd) ** 2 / 2 + log_ndtr((-limit - mean) / sd - k * sd)
        total -= (-1) ** k * np.exp(np.minimum(power, -k * limit))
    return total


class _Scale(NamedTuple):
    """Each item's possible responses, in shares of its range: `first` + k × `step`, for k from 0 to `last`."""

    first: Array
    step: Array
    last: Array

    def at(self, item: Array) -> _Scale:
        return _Scale(*(field[item] for field in self))

    def value(self, k: Array | float) -> Array:
        return np.clip(self.first + np.clip(k, 0, self.last) * self.step, 0, 1)

    def cut(self, k: Array | float) -> Array:
        """The logit between response k - 1 and response k, which may be fractional. The two ends are open."""
        inner = logit(np.clip(self.first + (k - 0.5) * self.step, 0, 1))
        return np.where(k < 0.25, -np.inf, np.where(k > self.last + 0.75, np.inf, inner))


class Rounded(Normal):
    """Every response stands for half a step to either side. A bound that is an outcome of its own is left out."""

    @property
    def is_normal_inside(self) -> bool:
        return False

    def _scale(self, reverse: Array, heaped: Array) -> _Scale:
        coding = self.coding
        span = coding.high - coding.low
        step = np.where(coding.binary, 1.0, coding.step / span)
        point = np.nan_to_num((coding.origin - coding.low) / span)
        first = (np.where(reverse, 1 - point, point) + step * 0.499) % step - step * 0.499
        first = first + step * (heaped[0] & (first < step / 4))
        last = np.floor((1 - first) / step + np.where(heaped[1], -0.25, 0.499))
        return _Scale(first, step, np.maximum(last, 0))

    @cached_property
    def _coded(self) -> _Scale:
        return self._scale(self.coding.reverse, self.coding.heaped)

    @cached_property
    def _raw(self) -> _Scale:
        reverse, heaped = self.coding.reverse, self.coding.heaped
        return self._scale(np.zeros_like(reverse), np.where(reverse, heaped[::-1], heaped))

    def parts(self, coded: Grid) -> tuple[Array, list[Part]]:
        def intervals(found: SparseGrid) -> Terms:
            return Intervals(found, np.clip(self.interval(found.item, found.values), -FAR, FAR))

        return np.full(coded.values.shape, False), [(~np.isnan(coded.values), intervals)]

    def interval(self, item: Array, coded: Array) -> tuple[Array, Array]:
        scale = self._coded.at(item)
        k = np.clip((expit(coded) - scale.first) / scale.step, 0, scale.last)
        return scale.cut(k), scale.cut(k + 1)

    def nearest(self, item: Array, coded: Array) -> Array:
        """The possible response that is nearest to each, as coded."""
        scale = self._coded.at(item)
        share = scale.value(np.round((expit(coded) - scale.first) / scale.step))
        return logit(np.where(np.minimum(share, 1 - share) < SAME, share.round(), share))

    def is_value(self, item: Array, coded: Array) -> Array:
        """Which are possible responses."""
        return abs(expit(coded) - expit(self.nearest(item, coded))) < 1e-6

    def cut_below(self, item: Array, share: Array) -> Array:
        scale = self._raw.at(item)
        return scale.cut(np.ceil((share - scale.first) / scale.step - 1e-6))

    def mean(self, given: Given) -> Array:
        scale, mean, sd = self._raw, given.eta * self.coding.sign, np.sqrt(given.psi)
        total = np.zeros(mean.shape) + scale.value(0)
        for k in range(1, int(scale.last.max()) + 1):
            total += (scale.value(k) - scale.value(k - 1)) * ndtr((mean - scale.cut(k)) / sd)
        return total

    def on_bounds(self, given: Given) -> tuple[Array, Array]:
        scale, sd = self._coded.at(given.item), np.sqrt(given.psi)
        low, high = ndtr((scale.cut(1) - given.eta) / sd), ndtr((given.eta - scale.cut(scale.last)) / sd)
        margin = expit(-self.coding.limit[given.item]) + SAME
        return low * (scale.value(0) <= margin), high * (scale.value(scale.last) >= 1 - margin)

    def information(self, given: Given) -> Array:
        return sum((atom.chance * atom.score**2 for atom in self.atoms(given)), np.zeros(()))

    def draw(self, given: Given, residual: Array, rng: np.random.Generator) -> Array:
        return self.nearest(given.item, given.eta + residual)

    def position(self, given: Given, spread: Spread, coded: Array) -> Position:
        return interval_position(*self.interval(given.item, coded), given.eta, given.psi + spread.var)

    def atoms(self, given: Given) -> Iterator[Atom]:
        scale = self._coded.at(given.item)
        for k in range(int(scale.last.max()) + 1):
            own = np.minimum(k, scale.last)
            atom = _atom(scale.cut(own), scale.cut(own + 1), given)
            yield atom._replace(chance=atom.chance * (k <= scale.last))

    def observed(self, given: Given, coded: Array) -> tuple[Array, Array]:
        return _atom(*self.interval(given.item, coded), given)[1:3]

    def residual(self, given: Given, coded: Array) -> tuple[Array, Array]:
        return given.eta, self.observed(given, coded)[1] * np.sqrt(given.psi)  # its mean within the interval
