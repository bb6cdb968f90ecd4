"""Responses whose bounds are outcomes of their own (Molenaar, Cúri and Bazán 2022).

A logistic variable around η falls below a lower gate, above an upper one, or between them, where the response is
that of another family. The gates lie at γ + ν, so they do not move with θ's origin.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from contirt.arrays import Array
from contirt.data.coding import SAME
from contirt.data.grid import Grid, SparseGrid
from contirt.data.responses import Responses
from contirt.families.base import Atom, Extra, Family, Given, Part, Position, Spread
from contirt.families.chances import FAR, Chance, logistic_chance
from contirt.families.terms import Terms

_NEVER = 20.0  # a gate that no one passes, as in a class with no response on that bound
_GATE_REACH = 60.0  # so that a response on a bound that its group never reached is very unlikely, but can be scored


def _passage(side: Array | float, gates: Array, eta: Array, var: Array | None = None) -> Chance:
    """Of falling below the lower gate, where `side` is -1, between the two, or above the upper."""
    low, high = np.clip(gates[:2], -_GATE_REACH, _GATE_REACH)
    under, between, over = (np.asarray(side == k) for k in (-1, 0, 1))
    ends = np.where(under, -FAR, np.where(over, high, low)), np.where(over, FAR, np.where(under, low, high))
    own = {1: (1, (between, under)), 2: (1, (over, between))}
    return logistic_chance([ends[0] - eta, ends[1] - eta], None, var, own)


class Gates(Terms):
    """The grid's values are the sides."""

    has_residual = False
    tail_allowance = 3.0

    def chance(self, eta: Array, shape: Array, var: Array | None = None) -> Chance:
        return _passage(self.grid.values, self.grid.per_item(shape[1:]), eta, var)

    def sharpness(self, shape: Array) -> Array:
        return np.full(shape.shape[1], 0.5)


@dataclass(frozen=True, eq=False)
class Inflated(Family):
    """`inner` is the family of the responses between the bounds."""

    inner: Family

    @property
    def extras(self) -> tuple[Extra, ...]:
        return Extra("gamma0", -np.inf, -1.0, _NEVER), Extra("gamma1", np.inf, -1.0, _NEVER), *self.inner.extras

    def has_extras(self, responses: Responses) -> Array:
        return np.hstack([(responses.bound_counts > 0) & self.coding.heaped, self.inner.has_extras(responses)])

    def start_extras(self, responses: Responses, means: Array) -> Array:
        shares = (responses.bound_counts + 0.5) / (responses.item_counts[:, None] + 2)
        return np.hstack([means[:, None] + logit(shares) * [[1], [-1]], self.inner.start_extras(responses, means)])

    def allows(self, extras: Array) -> bool:
        gates, others = np.split(extras, [2], -2)
        is_valid = (gates[..., 0, :] < gates[..., 1, :]).all() and (self.coding.heaped | np.isinf(gates)).all()
        return bool(is_valid) and self.inner.allows(others)

    def _side(self, item: Array, coded: Array) -> Array:
        edge, heaped = self.coding.limit[item] - SAME, self.coding.heaped[:, item]
        return 1.0 * ((coded >= edge) & heaped[1]) - ((coded <= -edge) & heaped[0])

    def _chances(self, given: Given) -> tuple[Array, Array, Array]:
        low, high = expit(given.extras[0] - given.common), expit(given.common - given.extras[1])
        return low, np.maximum(1 - low - high, 0), high

    def parts(self, coded: Grid) -> tuple[Array, list[Part]]:
        def gates(found: SparseGrid) -> Terms:
            return Gates(found.with_values(self._side(found.item, found.values)), np.empty((0, len(found.values))))

        between = self._side(coded.per_item(np.arange(coded.shape[0])), coded.values) == 0
        normal, parts = self.inner.parts(coded.with_values(np.where(between, coded.values, np.nan)))
        return normal, [*parts, (~np.isnan(coded.values) & coded.per_item(self.coding.heaped.max(0)), gates)]

    def interval(self, item: Array, coded: Array) -> tuple[Array, Array]:
        return self.inner.interval(item, np.where(self._side(item, coded) == 0, coded, np.nan))

    def _with_top(self, given: Given, inner: Array) -> Array:
        low, between, high = self._chances(given)
        return np.where(self.coding.reverse[given.item], low, high) + between * inner

    def at_least(self, given: Given, share: Array) -> Array:
        return self._with_top(given, self.inner.at_least(given, share))

    def mean(self, given: Given) -> Array:
        return self._with_top(given, self.inner.mean(given))

    def on_bounds(self, given: Given) -> tuple[Array, Array]:
        (low, between, high), heaped = self._chances(given), self.coding.heaped[:, given.item]
        below, above = self.inner.on_bounds(given)
        return np.where(heaped[0], low, between * below), np.where(heaped[1], high, between * above)

    def information(self, given: Given) -> Array:
        low, between, high = self._chances(given)
        return (
            low * (1 - low) ** 2
            + high * (1 - high) ** 2
            + between * ((low - high) ** 2 + self.inner.information(given))
        )

    def draw(self, given: Given, residual: Array, rng: np.random.Generator) -> Array:
        (low, _, high), chance = self._chances(given), rng.random(residual.shape)
        return np.where(
            chance < low, -np.inf, np.where(chance > 1 - high, np.inf, self.inner.draw(given, residual, rng))
        )

    def position(self, given: Given, spread: Spread, coded: Array) -> Position:
        under, passed, over = (_passage(k, given.extras, given.common, spread.common_var) for k in (-1, 0, 1))
        # Lying between the gates says something of η.
        informed = given._replace(eta=given.eta + spread.cov * passed.slope)
        inner = self.inner.position(informed, spread._replace(var=spread.var - spread.cov**2 * passed.bend), coded)
        low = np.exp(under.log)
        between = np.exp(passed.log)
        high = np.exp(over.log)
        side = self._side(given.item, coded)
        cases: tuple[Any, ...] = (
            (0.0, low, between + high, under.log),
            (low + between * inner.below, between * inner.at, high + between * inner.above, passed.log + inner.log),
            (low + between, high, 0.0, over.log),
        )
        return Position(*(np.where(side < 0, a, np.where(side > 0, c, b)) for a, b, c in zip(*cases, strict=True)))

    def atoms(self, given: Given) -> Iterator[Atom]:
        under, passed, over = (_passage(k, given.extras, given.common) for k in (-1, 0, 1))
        for found in (under, over):
            yield Atom(np.exp(found.log), -2 * found.log, found.slope, 0.0)
        between = np.exp(passed.log)
        for atom in self.inner.atoms(given):
            yield Atom(between * atom.chance, atom.deviance - 2 * passed.log, atom.score + passed.slope, atom.bend)

    def observed(self, given: Given, coded: Array) -> tuple[Array, Array]:
        side = self._side(given.item, coded)
        found, (deviance, score) = _passage(side, given.extras, given.common), self.inner.observed(given, coded)
        return deviance * (side == 0) - 2 * found.log, score * (side == 0) + found.slope

    def residual(self, given: Given, coded: Array) -> tuple[Array, Array]:
        return self.inner.residual(given, coded)

    def ml_shift(self, given: Given) -> Array:
        low, _, high = self._chances(given)
        return given.psi * (high - low)  # missing the bounds is evidence too
