"""Priors. Each log-density omits its constant and comes with its derivatives."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from contirt.arrays import Array
from contirt.errors import ModelError, require_choice, shown
from contirt.model.spec import Preset


class _Checked:
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, Real) or not math.isfinite(value) or (name != "mean" and value <= 0):
                wanted = "finite" if name == "mean" else "positive, finite"
                raise ModelError(f"{type(self).__name__} cannot have {name}={shown(value)}. Give a {wanted} number.")


@dataclass(frozen=True, kw_only=True)
class Normal(_Checked):
    """Each value is Normal(`mean`, `sd`), whatever the others are."""

    mean: float = 0.0
    sd: float

    def log_density(self, values: Array) -> tuple[float, Array]:
        """Of all `values` together."""
        gaps = values - self.mean
        gradient = gaps * (-1 / self.sd**2)
        return 0.5 * float(gaps @ gradient), gradient


@dataclass(frozen=True, kw_only=True)
class Pooled(_Checked):
    """The items' values are Normal(μ, σ), with μ ~ Normal(`mean`, `mean_sd`) and σ ~ half-Cauchy(`sd_scale`)."""

    mean: float = 0.0
    mean_sd: float = 5.0
    sd_scale: float = 2.5

    def log_density(self, values: Array, log_sd: float) -> tuple[float, Array, float]:
        """Of `values` and log σ together, with μ integrated out."""
        count, variance = len(values), np.exp(2 * log_sd)
        average = values.sum() / count
        gaps, offset = values - average, average - self.mean
        squares, spread = gaps @ gaps / variance, variance / count + self.mean_sd**2
        ratio = variance / self.sd_scale**2
        density = (2 - count) * log_sd - 0.5 * (squares + offset**2 / spread + np.log(spread)) - np.log1p(ratio)
        slope = 2 - count + squares + (offset**2 / spread - 1) * variance / (count * spread) - 2 * ratio / (1 + ratio)
        return density, gaps * (-1 / variance) - offset / (count * spread), slope

    def draw_mean(self, values: Array, sd: Array, rng: np.random.Generator) -> Array:
        """μ given (draws, items) `values` and each draw's σ."""
        precision = values.shape[-1] / sd**2 + self.mean_sd**-2
        centre = (values.sum(-1) / sd**2 + self.mean / self.mean_sd**2) / precision
        return rng.normal(centre, precision**-0.5)


@dataclass(frozen=True, kw_only=True)
class HalfCauchy(_Checked):
    """The root of a variance is half-Cauchy(`scale`)."""

    scale: float = 2.5

    def log_density(self, logs: Array) -> tuple[float, Array]:
        """Of the logarithms of variances."""
        ratio = np.exp(logs) / self.scale**2
        return (logs / 2 - np.log1p(ratio)).sum(), 0.5 - ratio / (1 + ratio)


@dataclass(frozen=True, kw_only=True)
class InverseGamma(_Checked):
    """The inverse of a variance, its precision, is Gamma(`shape`, `rate`)."""

    shape: float
    rate: float

    def log_density(self, logs: Array) -> tuple[float, Array]:
        """Of the logarithms of variances."""
        pull = self.rate * np.exp(-logs)
        return -(self.shape * logs + pull).sum(), pull - self.shape


Prior = Normal | Pooled | HalfCauchy | InverseGamma

_KINDS: dict[str, tuple[type, ...]] = {
    "a": (Pooled, Normal),
    "b": (Pooled, Normal),
    "alpha": (Pooled, Normal),
    "var": (HalfCauchy, InverseGamma),
    "other": (Normal,),
}


def read_priors(priors: Any, preset: Preset) -> dict[str, Any]:
    """The `priors=` option, checked and completed by the defaults."""
    chosen: dict[str, Prior] = {"a": Pooled(), "b": Pooled(), "alpha": Pooled(), "var": HalfCauchy()}
    if preset.slope is not None:
        chosen = {"b": Normal(sd=1000**0.5), "var": InverseGamma(shape=0.01, rate=0.01)}
    chosen["other"] = Normal(sd=100)
    if priors is not None and not isinstance(priors, Mapping):
        raise ModelError(f"priors={shown(priors)} cannot be used. Give a dict, such as {{'b': ct.Normal(sd=2)}}.")
    for name, prior in (priors or {}).items():
        require_choice("priors", name, chosen)
        if not isinstance(prior, _KINDS[name]):
            kinds = " or ".join(f"ct.{kind.__name__}" for kind in _KINDS[name])
            raise ModelError(f"The prior of {name!r} is {shown(prior)}. Give {kinds}.")
    return chosen | dict(priors or {})
