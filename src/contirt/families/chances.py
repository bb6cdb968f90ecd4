"""The chance that η plus noise falls between two cuts, or beyond one, with every derivative that is needed.

The chance is Z = Σ sign · F(cut − η), summed over its edges, plus one if it is open above. Extra normal variance in η
smooths F by the heat equation, so its derivatives are derivatives of F too.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy.special import expit, log_ndtr, ndtr

from contirt.arrays import Array

FAR = 1e30  # a cut that stands for infinity, and whose powers stay finite
MEAN, VAR = "mean", "var"
_ROOT_2PI = np.sqrt(2 * np.pi)
_UNDERFLOW = 1e-280
# Normal variances and their weights, fitted by least squares so that the mixture is the logistic within 8e-5.
_LOGISTIC_VARIANCES = 1.1846241, 2.6800498, 5.7509431, 11.8401122
_LOGISTIC_WEIGHTS = 0.22381034, 0.51456499, 0.23846194, 0.02316273

# A variable moves each edge by its coefficient: as a cut does if its order is 1, or by smoothing it if that is 2.
Variable = tuple[int, Sequence[Array | float]]


class Chance(ABC):
    """`gaps` are the cuts less η: a lower and an upper one, or a single one with the `sign` -1 if it is a lower."""

    log: Array

    def __init__(self, gaps: Sequence[Array], sign: Array | None, own: Mapping[int, Variable] | None = None) -> None:
        self.gaps, self.signs = gaps, (-1.0, 1.0) if sign is None else (sign,)
        self.own = own or {}  # by their rows among an item's ψ and extras
        self._rises: dict[int, list[Array]] = {}

    @abstractmethod
    def _derivatives(self, order: int) -> list[Array]:
        """For each edge, its sign times this derivative of F, over Z."""

    def rises(self, order: int) -> list[Array]:
        """`_derivatives`, computed once."""
        if order not in self._rises:
            self._rises[order] = self._derivatives(order)
        return self._rises[order]

    def _variable(self, name: Hashable) -> Variable:
        if isinstance(name, int):
            return self.own[name]
        return (1, (-1.0, -1.0)) if name == MEAN else (2, (0.5, 0.5))

    def _total(self, order: int, coefficients: Sequence[Array | float]) -> Array:
        rises = self.rises(order)
        if len(rises) == 1:
            return coefficients[0] * rises[0]
        if isinstance(coefficients[0], float) and coefficients[0] == coefficients[1]:
            return coefficients[0] * (rises[0] + rises[1])
        return coefficients[0] * rises[0] + coefficients[1] * rises[1]

    def first(self, name: Hashable) -> Array:
        """The derivative of `log` by MEAN, by VAR or by one of `own`."""
        return self.slope if name == MEAN else self._total(*self._variable(name))

    def second(self, one: Hashable, other: Hashable) -> Array:
        """A second derivative of `log`."""
        (order, left), (more, right) = self._variable(one), self._variable(other)
        both = [a * b for a, b in zip(left, right, strict=True)]
        return self._total(order + more, both) - self.first(one) * self.first(other)

    def footing(self, row: int) -> Array:
        """A positive stand-in for minus the second derivative by one of `own`. That by a variance can be negative."""
        return abs(self.second(row, row)) if self.own[row][0] == 1 else self.first(row) ** 2

    @cached_property
    def slope(self) -> Array:
        """The derivative of `log` in η."""
        return self._total(1, (-1.0, -1.0))

    @cached_property
    def bend(self) -> Array:
        """Minus its second derivative, which rounding could take below zero far in a tail."""
        return np.maximum(self.slope**2 - self._total(2, (1.0, 1.0)), 0.0)


def _hermite(order: int, u: Array, densities: Array, inverse_sd: Array | float) -> Array:
    """The derivative of this order of a normal F, from its first."""
    if order == 2:
        return densities * u * -inverse_sd
    polynomial = u * u - 1 if order == 3 else u * (3 - u * u)
    return densities * polynomial * inverse_sd ** (order - 1)


def _in_lower_tail(gaps: Sequence[Array], sign: Array | None) -> tuple[Array | None, Array]:
    """The ends of the same or the mirrored interval, whichever lies lower, where F keeps its precision."""
    if sign is not None:
        return None, gaps[0] * sign
    return np.minimum(gaps[0], -gaps[1]), np.minimum(gaps[1], -gaps[0])


class NormalChance(Chance):
    """Under normal noise of this variance."""

    def __init__(
        self, gaps: Sequence[Array], sign: Array | None, var: Array, own: Mapping[int, Variable] | None = None
    ) -> None:
        super().__init__(gaps, sign, own)
        self.inverse_sd = 1 / np.sqrt(var)
        self.units = [gap * self.inverse_sd for gap in gaps]
        low, high = _in_lower_tail(self.units, sign)
        chance = ndtr(high) if low is None else ndtr(high) - ndtr(low)
        self.log = np.log(np.maximum(chance, _UNDERFLOW))
        if (lost := chance <= _UNDERFLOW).any():
            top = log_ndtr(high[lost])
            self.log[lost] = top if low is None else top + np.log(1e-300 - np.expm1(log_ndtr(low[lost]) - top))

    def _derivatives(self, order: int) -> list[Array]:
        if order > 1:
            return [_hermite(order, u, d, self.inverse_sd) for u, d in zip(self.units, self.rises(1), strict=True)]
        return [
            np.exp(np.maximum(-0.5 * u * u - self.log, -600.0)) * (self.inverse_sd * (sign / _ROOT_2PI))
            for u, sign in zip(self.units, self.signs, strict=True)
        ]

    @cached_property
    def bend(self) -> Array:
        return np.clip(self.slope**2 - self._total(2, (1.0, 1.0)), 0.0, self.inverse_sd**2)


class LogisticChance(Chance):
    """Under standard logistic noise."""

    def __init__(self, gaps: Sequence[Array], sign: Array | None, own: Mapping[int, Variable] | None = None) -> None:
        super().__init__(gaps, sign, own)
        self.sign = sign
        if sign is not None:
            self.log = _log_logistic(gaps[0] * sign)
        else:
            self.between = -np.expm1(gaps[0] - gaps[1])
            self.log = _log_logistic(gaps[1]) + _log_logistic(-gaps[0]) + np.log(self.between)

    def _derivatives(self, order: int) -> list[Array]:
        if order == 1:
            if self.sign is not None:
                return [np.expm1(self.log) * -self.sign]
            low, high = self.gaps
            return [
                -np.exp(_log_logistic(low) - _log_logistic(high)) / self.between,
                np.exp(_log_logistic(-high) - _log_logistic(-low)) / self.between,
            ]
        found = []
        for gap, density in zip(self.gaps, self.rises(1), strict=True):
            p = expit(gap)
            found.append(density * (1 - 6 * p * (1 - p) if order == 3 else 1 - 2 * p))
            if order == 4:
                found[-1] *= 1 - 12 * p * (1 - p)
        return found

    @cached_property
    def bend(self) -> Array:
        if self.sign is None:
            return sum((0.25 / np.cosh(np.clip(gap, -600, 600) / 2) ** 2 for gap in self.gaps), np.zeros(()))
        other = self.rises(1)[0] * self.sign
        return other * (1 - other)


def _log_logistic(values: Array) -> Array:
    return np.minimum(values, 0.0) - np.log1p(np.exp(-abs(values)))


class SmoothedChance(Chance):
    """Under logistic noise plus normal noise of this variance, with the logistic as a mixture of normals."""

    def __init__(
        self, gaps: Sequence[Array], sign: Array | None, var: Array, own: Mapping[int, Variable] | None = None
    ) -> None:
        super().__init__(gaps, sign, own)
        self.scales = [1 / np.sqrt(var + part) for part in _LOGISTIC_VARIANCES]
        reach = 30 / self.scales[-1]  # beyond this even the widest part would underflow
        self.gaps = [np.clip(gap, -reach - (sign is None and k == 0), reach + k) for k, gap in enumerate(gaps)]
        low, high = _in_lower_tail(self.gaps, sign)
        self.chance = np.zeros(())
        for weight, scale in zip(_LOGISTIC_WEIGHTS, self.scales, strict=True):
            self.chance = self.chance + weight * (ndtr(high * scale) - (0.0 if low is None else ndtr(low * scale)))
        self.log = np.log(self.chance)

    @cached_property
    def _parts(self) -> list[list[tuple[Array, Array, Array]]]:
        """For each edge and each normal part: the gap in its SDs, its weighted density, and one over its SD."""
        found = []
        for gap in self.gaps:
            units = [gap * scale for scale in self.scales]
            parts = zip(units, _LOGISTIC_WEIGHTS, self.scales, strict=True)
            found.append([(u, np.exp(-0.5 * u * u) * scale * weight, scale) for u, weight, scale in parts])
        return found

    def _derivatives(self, order: int) -> list[Array]:
        return [
            sum(part[1] if order == 1 else _hermite(order, *part) for part in parts) * (sign / _ROOT_2PI) / self.chance
            for parts, sign in zip(self._parts, self.signs, strict=True)
        ]


def logistic_chance(
    gaps: Sequence[Array], sign: Array | None, var: Array | None, own: Mapping[int, Variable] | None = None
) -> Chance:
    """Under logistic noise, with a normal η of this variance if it is given."""
    return LogisticChance(gaps, sign, own) if var is None else SmoothedChance(gaps, sign, var, own)
