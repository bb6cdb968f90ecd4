"""The Continuous Response Model itself: a response shows its logit, which is normal."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, logit, ndtr, roots_hermitenorm

from contirt.arrays import Array, spans
from contirt.data.grid import Grid
from contirt.families.base import Atom, Family, Given, Part, Position, Spread

_WIDE = 4.0  # a residual SD beyond which the normal curve is the smoother one to integrate


class Normal(Family):
    """A response on a bound is moved inside, to the margin."""

    @property
    def is_normal_inside(self) -> bool:
        return True

    def parts(self, coded: Grid) -> tuple[Array, list[Part]]:
        return ~np.isnan(coded.values), []

    def logit(self, item: Array, coded: Array) -> Array:
        """The responses with those on a bound moved inside."""
        limit = self.coding.limit[item]
        return np.minimum(np.maximum(coded, -limit), limit)

    def interval(self, item: Array, coded: Array) -> tuple[Array, Array]:
        return (self.logit(item, coded),) * 2

    def at_least(self, given: Given, share: Array) -> Array:
        return ndtr((given.eta * self.coding.sign[given.item] - self.cut_below(given.item, share)) / np.sqrt(given.psi))

    def cut_below(self, item: Array, share: Array) -> Array:
        """The least logit, in the user's direction, that is recorded as at least this share."""
        return logit(share)

    def mean(self, given: Given) -> Array:
        return _mean_share(given.eta * self.coding.sign, np.sqrt(given.psi))

    def on_bounds(self, given: Given) -> tuple[Array, Array]:
        limit, sd = self.coding.limit[given.item], np.sqrt(given.psi)
        return ndtr((-limit - given.eta) / sd), ndtr((given.eta - limit) / sd)

    def information(self, given: Given) -> Array:
        return np.ones(given.eta.shape) / given.psi

    def draw(self, given: Given, residual: Array, rng: np.random.Generator) -> Array:
        return given.eta + residual

    def position(self, given: Given, spread: Spread, coded: Array) -> Position:
        sd = np.sqrt(given.psi + spread.var)
        z = (self.logit(given.item, coded) - given.eta) / sd
        tail = ndtr(-abs(z))
        below, above = np.where(z < 0, tail, 1 - tail), np.where(z < 0, 1 - tail, tail)
        return Position(below, np.zeros(z.shape), above, -0.5 * z**2 - np.log(sd))

    def atoms(self, given: Given) -> Iterator[Atom]:
        ones = np.ones(given.eta.shape)
        for node, weight in zip(*roots_hermitenorm(4), strict=True):  # exact for the deviance cubed
            yield Atom(ones * weight / np.sqrt(2 * np.pi), ones * node**2, node / np.sqrt(given.psi), 1 / given.psi)

    def observed(self, given: Given, coded: Array) -> tuple[Array, Array]:
        error = self.logit(given.item, coded) - given.eta
        return error**2 / given.psi, error / given.psi

    def residual(self, given: Given, coded: Array) -> tuple[Array, Array]:
        return given.eta, (self.logit(given.item, coded) - given.eta) / np.sqrt(given.psi)


def _mean_share(mean: Array, sd: Array) -> Array:
    """E logistic(z) for z ~ Normal(mean, sd²), by the trapezoid rule, which converges geometrically here."""
    sd = np.broadcast_to(sd, mean.shape)
    wide = sd > _WIDE
    narrow = np.where(wide, 1.0, sd)
    step = 0.7 / max(narrow.max(initial=0), 1.0)  # small beside the logistic's width
    nodes = step * np.arange(-np.ceil(6.5 / step), np.ceil(6.5 / step) + 1)
    weights = np.exp(-0.5 * nodes**2) / np.exp(-0.5 * nodes**2).sum()
    share = np.zeros(mean.shape)
    for span in spans(len(mean), 2**15 / mean.shape[1]):
        odds, total = np.exp(np.minimum(-mean[span], 500)), share[span]
        own = narrow[span] if sd.strides[0] else narrow[0]
        for node, weight in zip(nodes, weights, strict=True):
            total += weight / (1 + odds * np.exp(node * own))
    if wide.any():  # the same integral as the chance that z exceeds a logistic variable
        nodes = 0.7 * np.arange(-36.0, 37.0)
        weights = 0.7 * expit(nodes) * expit(-nodes)
        centre = mean[wide]
        share[wide] = sum(w * ndtr((centre - node) / sd[wide]) for node, w in zip(nodes, weights, strict=True))
    return share
