"""What the user asked to be fitted, as plain values."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from contirt.arrays import Array
from contirt.data.columns import as_names
from contirt.errors import ModelError, listed, require_choice, shown
from contirt.model.rotation import Rotation
from contirt.model.syntax import Syntax

ITEM_PARAMETERS = ("alpha", "b", "a")
# Per person. Twice the log-likelihood still to be gained when the information at one point serves for the next.
TOLERANCE = 1e-11


@dataclass(frozen=True)
class Preset:
    """What sets one estimator's default rules apart."""

    title: str
    parameters: tuple[str, ...] = ITEM_PARAMETERS  # those that an item has of its own
    slope: float | None = None  # of every item, if it is no parameter
    se: str = "robust"  # without weights or clusters
    scale: str = "linked"  # unit variances that ties and fixed values free; or lavaan's "marker" or "std_lv"
    orthogonal: bool = False  # whether factors do not covary by default
    fixed_x: bool = True  # whether observed predictors are taken as given
    growth: bool = False  # whether factors have means by default, and observed variables no intercepts

    @property
    def is_lavaan(self) -> bool:
        """Whether lavaan's rules say what is free, and its words name things."""
        return self.scale != "linked"

    def among(self, names: Any) -> tuple[str, ...]:
        """Those of `names` that are its parameters."""
        return tuple(name for name in self.parameters if name in names)


CRM = Preset("Continuous Response Model")
RASCH = Preset("Rasch model", ("b",), slope=1.0, se="standard")
SEM = Preset("Structural equation model", scale="marker")
GROWTH = Preset("Growth model", scale="marker", growth=True)
LONGITUDINAL = Preset("Longitudinal Continuous Response Model")
MULTILEVEL = Preset("Multilevel Continuous Response Model")
EXPLORATORY = Preset("Exploratory factor model", scale="std_lv")
# What groups can share, by lavaan's names and by ours.
GROUP_EQUAL = {
    "loadings": "alpha",
    "intercepts": "b",
    "residuals": "a",
    "residual.covariances": "residual_covariances",
    "regressions": "regressions",
    "lv.variances": "lv_variances",
    "lv.covariances": "lv_covariances",
    "means": "means",
}


@dataclass(frozen=True, eq=False)
class Spec:
    """A model and how to estimate it. Workflows refit with `dataclasses.replace(spec, ...)`."""

    syntax: Syntax | None = None
    equal: tuple[str, ...] = ()
    free: Mapping[Hashable, tuple[str, ...]] = field(default_factory=dict)
    partial: tuple[str, ...] = ()  # exceptions to `equal` by lavaan's names, such as "x1~1"
    fixed: Mapping[Hashable, Mapping[str, float]] = field(default_factory=dict)  # item → parameter → value
    direct: Mapping[Hashable, tuple[Hashable, ...]] = field(default_factory=dict)  # item → covariate columns
    predictors: tuple[Hashable, ...] = ()  # from covariates=: they predict every factor unless the syntax says which
    preset: Preset = CRM
    classes: int | None = None  # None unless a mixture was asked for
    starts: int = 20
    seed: int = 0
    quadrature_points: int | None = None
    se: str = "robust"
    engine: str = "auto"
    tolerance: float = TOLERANCE  # of a refit
    pool: bool = False
    resample: int | None = None  # the seed of a bootstrap replicate, which keeps the spreads of pooling as they are
    rotation: Rotation | None = None  # what picks one of an exploratory model's equivalent solutions
    trends: Array | None = None  # (2, blocks, terms, factors): those of θ's mean and log variance that are not free
    growth: int = 0  # over occasions, the degree of θ's polynomial in time; 0 for free means and covariances
    lagged_residuals: bool = True  # whether an item's residuals covary over occasions
    of_clusters: tuple[Hashable, ...] = ()  # with two levels, the covariates of the second
    style: bool = False

    def factor_variance(self, block: int) -> float:
        """The value that a factor's variance has by default, or NaN if it is free."""
        return np.nan if self.preset.scale == "marker" or self._is_freed_by("alpha", block) else 1.0

    @property
    def intercept(self) -> float:
        """An observed variable's by default; NaN if it is free."""
        return 0.0 if self.preset.growth else float("nan")

    def factor_mean(self, block: int) -> float:
        """The same for its mean."""
        return np.nan if self.preset.growth or self._is_freed_by("b", block) else 0.0

    def _is_freed_by(self, shared: str, block: int) -> bool:
        """lavaan frees a later group's scale where groups share what sets it, but not in a text of `group:` blocks."""
        is_one_text = self.syntax is not None and None in self.syntax.sections
        return self.preset.is_lavaan and is_one_text and block > 0 and shared in self.equal


def read_equal(equal: Any, preset: Preset) -> tuple[str, ...]:
    """The `equal=` option, checked."""
    names = as_names(equal)
    for name in names:
        require_choice("equal", name, tuple(GROUP_EQUAL.values()))
    if "means" in names and "b" not in names:
        raise ModelError("equal= shares 'means', which compare only under a shared 'b'. Add 'alpha' and 'b' to it.")
    if set(names) - {"residual_covariances"} and "alpha" not in names and preset.slope is None:
        raise ModelError(f"equal= shares {listed(names)}, which needs a shared 'alpha'. Add 'alpha' to it.")
    return tuple(name for name in GROUP_EQUAL.values() if name in names)


def read_per_item(option: str, value: Any, example: str) -> dict[Hashable, tuple[Any, ...]]:
    """An option that lists names for some items."""
    if value is not None and not isinstance(value, Mapping):
        raise ModelError(f"{option}={shown(value)} cannot be used. Give a dict, such as {option}={example}.")
    return {item: tuple(as_names(names)) for item, names in (value or {}).items()}
