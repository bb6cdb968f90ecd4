"""Right/wrong responses, coded 0 and 1."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import logit

from contirt.arrays import Array
from contirt.data.grid import Grid, SparseGrid
from contirt.families.base import Atom, Family, Given, Part, Position, Spread
from contirt.families.chances import Chance, NormalChance, logistic_chance
from contirt.families.interval import Tails
from contirt.families.terms import Terms

OGIVE_VARIANCE = 1.702**2  # of the normal curve that stays within 0.01 of the logistic
_LOGISTIC_SD = np.pi / np.sqrt(3)


class Passes(Terms):
    """`data` holds -1 for a right answer and 1 for a wrong one."""

    has_residual = False
    tail_allowance = 3.0

    def chance(self, eta: Array, shape: Array, var: Array | None = None) -> Chance:
        return logistic_chance([-eta], self.data[0], var)

    def sharpness(self, shape: Array) -> Array:
        return np.full(shape.shape[1], 0.3)


class Binary(Family):
    """P(1) = logistic(η)."""

    @property
    def fixed_variance(self) -> Array:
        return np.full(len(self.coding.items), OGIVE_VARIANCE)

    @property
    def names(self) -> Array:
        return np.full(len(self.coding.items), "logistic", dtype=object)

    @property
    def sums_suffice(self) -> bool:
        return True

    def start(self, means: Array, variances: Array, unique: Array) -> tuple[Array, Array]:
        # A logistic residual around a line, cut at zero.
        centre = logit(np.clip(means, 0.01, 0.99)) / np.sqrt(unique)
        return centre, np.broadcast_to(_LOGISTIC_SD / np.sqrt(unique), centre.shape)

    def _chance(self, given: Given, right: Array | float, spread: Spread | None = None) -> Chance:
        return logistic_chance([-given.eta], np.asarray(1 - 2 * right), spread and spread.var)

    def _terms(self, found: SparseGrid) -> Terms:
        return Passes(found, 1 - 2 * found.values[None])

    def parts(self, coded: Grid) -> tuple[Array, list[Part]]:
        return np.full(coded.values.shape, False), [(~np.isnan(coded.values), self._terms)]

    def interval(self, item: Array, coded: Array) -> tuple[Array, Array]:
        return np.where(coded == 0, -np.inf, 0 * coded), np.where(coded == 1, np.inf, 0 * coded)

    def at_least(self, given: Given, share: Array) -> Array:
        return self.mean(given) + 0 * share

    def mean(self, given: Given) -> Array:
        return np.exp(self._chance(given, 1.0 - self.coding.reverse[given.item]).log)

    def on_bounds(self, given: Given) -> tuple[Array, Array]:
        return np.zeros(given.eta.shape), np.zeros(given.eta.shape)

    def information(self, given: Given) -> Array:
        return -self._chance(given, 0.0).slope * self._chance(given, 1.0).slope

    def draw(self, given: Given, residual: Array, rng: np.random.Generator) -> Array:
        return 1.0 * (rng.random(residual.shape) < np.exp(self._chance(given, 1.0).log))

    def position(self, given: Given, spread: Spread, coded: Array) -> Position:
        log = self._chance(given, coded, spread).log
        other = -np.expm1(np.minimum(log, 0))
        return Position(other * coded, np.exp(log), other * (1 - coded), log)

    def atoms(self, given: Given) -> Iterator[Atom]:
        for right in (0.0, 1.0):
            found = self._chance(given, right)
            yield Atom(np.exp(found.log), -2 * found.log, found.slope, 0.0)

    def observed(self, given: Given, coded: Array) -> tuple[Array, Array]:
        found = self._chance(given, coded)
        return -2 * found.log, found.slope

    def residual(self, given: Given, coded: Array) -> tuple[Array, Array]:
        wrong, right = (self._chance(given, value).log for value in (0.0, 1.0))
        return np.exp(right), (2 * coded - 1) * np.exp((coded - 0.5) * (wrong - right))


class Ogive(Binary):
    """P(1) = Φ(η / 1.702), for an item with a residual covariance: logistic residuals have no joint distribution."""

    @property
    def names(self) -> Array:
        return np.full(len(self.coding.items), "ogive", dtype=object)

    @property
    def sums_suffice(self) -> bool:
        return False

    def _chance(self, given: Given, right: Array | float, spread: Spread | None = None) -> Chance:
        return NormalChance([-given.eta], np.asarray(1 - 2 * right), given.psi + (spread.var if spread else 0.0))

    def _terms(self, found: SparseGrid) -> Terms:
        return Tails(found, np.array([0 * found.values, 1 - 2 * found.values]))

    def draw(self, given: Given, residual: Array, rng: np.random.Generator) -> Array:
        return 1.0 * (given.eta + residual > 0)
