"""What every family knows: the distribution of a response, given its linear predictor η = ν + λθ."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from contirt.arrays import Array
from contirt.data.coding import Coding
from contirt.data.grid import Grid, SparseGrid
from contirt.data.responses import Responses
from contirt.families.terms import Terms

# Which responses have a term of one kind in the likelihood, and what makes those terms.
Part = tuple[Array, Callable[[SparseGrid], Terms]]


class Extra(NamedTuple):
    """A parameter that a family gives each item beside ν, λ and ψ. It does not depend on θ's unit or origin."""

    name: str
    absent: float  # its value in an item or group that does not have it
    on_intercept: float = 0.0  # it is reported with this multiple of ν added
    reach: float = np.inf  # beyond this, it is as good as absent
    least: float = -np.inf
    pool: str = ""  # if it is the odds of a way of responding, what it is reported as a share of


class Given(NamedTuple):
    """What a response's distribution depends on. The arrays broadcast together, and `extras` has a row for each."""

    item: Array
    eta: Array
    common: Array  # η without any part of the residual, such as the part that it shares with another item
    psi: Array
    extras: Array


class Spread(NamedTuple):
    """The uncertainty of `Given.eta` and `Given.common`."""

    var: Array
    common_var: Array
    cov: Array


class Position(NamedTuple):
    """The chances of a lower response, of the same one, and of a higher; and the log of its chance or density."""

    below: Array
    at: Array
    above: Array
    log: Array


class Atom(NamedTuple):
    """A response that could have been given, or a node that stands for a range of them."""

    chance: Array
    deviance: Array
    score: Array  # the slope of its log-probability in η
    bend: Array | float  # half the second derivative of its deviance in η, as far as it is like a normal logit


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """Responses are `coded` as `coding` codes them. Scores, `share`s of the range, are in the user's direction."""

    coding: Coding

    # Parameters

    @property
    def extras(self) -> tuple[Extra, ...]:
        """Its further parameters."""
        return ()

    @property
    def fixed_variance(self) -> Array:
        """For each item, the variance of its underlying residual if that is no parameter; else NaN."""
        return np.full(len(self.coding.items), np.nan)

    @property
    def has_variance(self) -> Array:
        """Which items have ψ as a parameter. The others have no logit to observe, and their a is their α."""
        return np.isnan(self.fixed_variance)

    @property
    def names(self) -> Array:
        """For each item, its kind of curve. Two fits are nested only if these agree."""
        return np.full(len(self.coding.items), "normal", dtype=object)

    @property
    def is_normal_inside(self) -> bool:
        """Whether every response between the bounds is a normal logit and no more."""
        return False

    @property
    def sums_suffice(self) -> bool:
        """Whether, under equal slopes, a person's total is all that their responses say of θ."""
        return False

    def has_extras(self, responses: Responses) -> Array:
        """(groups, extras, items): where some response bears on an extra parameter."""
        return np.full((len(responses.members), 0, len(self.coding.items)), True)

    def start(self, means: Array, variances: Array, unique: Array) -> tuple[Array, Array]:
        """The mean and SD of the underlying logit, from those of the responses and the share that θ leaves."""
        return means, np.sqrt(variances)

    def start_extras(self, responses: Responses, means: Array) -> Array:
        """(groups, extras, items), from the items' mean η."""
        return np.zeros((len(means), 0, means.shape[-1]))

    def allows(self, extras: Array) -> bool:
        """Whether (..., extras, items) describe a distribution."""
        return bool((extras >= 0).all())

    # Likelihood

    @abstractmethod
    def parts(self, coded: Grid) -> tuple[Array, list[Part]]:
        """Which responses have a normal logit, and the other terms of their probability."""

    @abstractmethod
    def interval(self, item: Array, coded: Array) -> tuple[Array, Array]:
        """The ends of the range in which a response puts its underlying logit. They are equal if it shows it."""

    # Distribution

    @abstractmethod
    def at_least(self, given: Given, share: Array) -> Array:
        """The chance of at least this share of the range, for shares above 0 and up to 1."""

    @abstractmethod
    def mean(self, given: Given) -> Array:
        """The mean share of the range, from `given` of the shape (points, items)."""

    @abstractmethod
    def on_bounds(self, given: Given) -> tuple[Array, Array]:
        """The chances of the lower and the upper bound, as coded."""

    @abstractmethod
    def information(self, given: Given) -> Array:
        """Fisher's information about η."""

    @abstractmethod
    def draw(self, given: Given, residual: Array, rng: np.random.Generator) -> Array:
        """Coded responses, from normal residuals that have the variance ψ."""

    @abstractmethod
    def position(self, given: Given, spread: Spread, coded: Array) -> Position:
        """Where responses lie in their distribution, when η is only known to be normal."""

    # Residuals

    @abstractmethod
    def atoms(self, given: Given) -> Iterator[Atom]:
        """The distribution of a response's deviance and score."""

    @abstractmethod
    def observed(self, given: Given, coded: Array) -> tuple[Array, Array]:
        """The deviance and score of these responses, as in `atoms`."""

    @abstractmethod
    def residual(self, given: Given, coded: Array) -> tuple[Array, Array]:
        """The fitted value of each response, as coded, and its residual in standard deviations."""

    def ml_shift(self, given: Given) -> Array:
        """How far above η lies the logit whose ML estimate is η. It is less than ψ in size, and rises with η."""
        return np.zeros(np.shape(given.eta))
