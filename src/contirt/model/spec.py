"""What the user asked to be fitted, as plain values."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from contirt.data.columns import as_names
from contirt.errors import ModelError, listed, require_choice, shown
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

    def among(self, names: Any) -> tuple[str, ...]:
        """Those of `names` that are its parameters."""
        return tuple(name for name in self.parameters if name in names)


CRM = Preset("Continuous Response Model")
RASCH = Preset("Rasch model", ("b",), slope=1.0, se="standard")


@dataclass(frozen=True, eq=False)
class Spec:
    """A model and how to estimate it. Workflows refit with `dataclasses.replace(spec, ...)`."""

    syntax: Syntax | None = None
    equal: tuple[str, ...] = ()
    free: Mapping[Hashable, tuple[str, ...]] = field(default_factory=dict)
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


def read_equal(equal: Any, preset: Preset) -> tuple[str, ...]:
    """The `equal=` option, checked."""
    names = as_names(equal)
    for name in names:
        require_choice("equal", name, ITEM_PARAMETERS)
    if names and "alpha" not in names and preset.slope is None:
        raise ModelError(f"equal= shares {listed(names)}, which needs a shared 'alpha'. Add 'alpha' to it.")
    return tuple(name for name in ITEM_PARAMETERS if name in names)


def read_per_item(option: str, value: Any, example: str) -> dict[Hashable, tuple[Any, ...]]:
    """An option that lists names for some items."""
    if value is not None and not isinstance(value, Mapping):
        raise ModelError(f"{option}={shown(value)} cannot be used. Give a dict, such as {option}={example}.")
    return {item: tuple(as_names(names)) for item, names in (value or {}).items()}
