"""A model as lavaan lays it out: a row for each parameter, with `lhs op rhs block free value label`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from contirt.arrays import Array

FIXED = -1
_TYPES: tuple[Any, ...] = int, "U2", int, int, int, float, object, float, bool


class Variable(NamedTuple):
    """A factor, item or covariate. Its kind keeps apart those that share a name."""

    kind: str
    name: Hashable


@dataclass(frozen=True, eq=False)
class Variables:
    """Rows name these by number: items, factors, carriers, hidden factors, cluster effects, the constant, covariates,
    the class, its covariates, extras.

    An item that predicts, or covaries with a factor, has a carrier: a further factor that it equals exactly, and that
    takes its place in every row that the user sees.
    """

    items: tuple[Hashable, ...]
    factors: tuple[str, ...]
    covariates: tuple[str, ...] = ()
    class_covariates: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    carried: tuple[int, ...] = ()  # the item of each carrier
    moderators: tuple[str, ...] = ()  # the names of their terms, which no row has
    hidden: tuple[Variable, ...] = ()  # factors above the named ones: those of growth, or their means in a cluster
    effects: tuple[int, ...] = ()  # the items that have a cluster effect, which is a factor too

    @property
    def one(self) -> int:
        """The number of the constant."""
        return len(self.items) + len(self.factors) + len(self.carried) + len(self.hidden) + len(self.effects)

    @property
    def of_hidden(self) -> Array:
        """The numbers of the hidden factors."""
        return self.one - len(self.effects) + np.arange(-len(self.hidden), 0)

    @property
    def of_effects(self) -> Array:
        """Those of the cluster effects."""
        return self.one + np.arange(-len(self.effects), 0)

    @cached_property
    def observed(self) -> Array:
        """The number that stands for each item: its own, or its carrier's."""
        numbers = np.arange(len(self.items))
        numbers[list(self.carried)] = len(self.items) + len(self.factors) + np.arange(len(self.carried))
        return numbers

    @cached_property
    def item_of(self) -> Array:
        """The item that each number stands for, or -1."""
        items = np.full(self.first_extra + len(self.extras), -1)
        items[self.observed] = np.arange(len(self.items))
        return items

    @property
    def latent(self) -> Array:
        """The numbers of the factors."""
        return len(self.items) + np.arange(len(self.factors))

    @property
    def membership(self) -> int:
        """The number of the latent class."""
        return self.one + 1 + len(self.covariates)

    @property
    def first_extra(self) -> int:
        """The number of the first of the families' extra parameters."""
        return self.membership + 1 + len(self.class_covariates)

    def of_kind(self, kind: str) -> list[Variable]:
        """The items, factors, covariates or extras."""
        return [Variable(kind, name) for name in getattr(self, f"{kind}s")]

    @cached_property
    def numbered(self) -> list[Variable]:
        """All, in the order of their numbers."""
        return [
            *self.of_kind("item"),
            *self.of_kind("factor"),
            *(Variable("item", self.items[item]) for item in self.carried),
            *self.hidden,
            *(Variable("item", self.items[item]) for item in self.effects),
            Variable("constant", ""),
            *self.of_kind("covariate"),
            Variable("class", "class"),
            *(Variable("covariate", name) for name in self.class_covariates),
            *self.of_kind("extra"),
        ]


@dataclass(frozen=True, eq=False)
class Rows:
    """The columns. `op` is =~, ~, ~~, ~1, or | for an extra parameter of an item."""

    lhs: Array
    op: Array
    rhs: Array
    block: Array
    free: Array  # FIXED, or a number that rows share if they are one parameter
    value: Array  # of a fixed row
    label: Array
    start: Array  # NaN unless the user gave one
    written: Array  # whether the user gave the row, rather than a default rule

    @classmethod
    def of(
        cls,
        lhs: Any,
        op: Any,
        rhs: Any,
        value: Any = np.nan,
        label: Any = "",
        start: Any = np.nan,
        written: bool = False,
    ) -> Rows:
        """Rows of the first block, from columns that broadcast together. A `value` of NaN is free."""
        is_free = np.isnan(value)
        given = lhs, op, rhs, 0, np.where(is_free, 0, FIXED), np.where(is_free, 0.0, value), label, start, written
        shape, columns = np.broadcast(lhs, rhs).shape, []
        for column, kind in zip(given, _TYPES, strict=True):
            columns.append(np.empty(shape, kind))
            columns[-1][...] = column
        return cls(*(column.ravel() for column in columns))

    def _columns(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    def __len__(self) -> int:
        return len(self.lhs)

    def __getitem__(self, chosen: Array | slice) -> Rows:
        return Rows(*(column[chosen] for column in self._columns()))

    @cached_property
    def is_loading(self) -> Array:
        """Which rows are =~."""
        return self.op == "=~"

    @cached_property
    def is_covariance(self) -> Array:
        """Which rows are ~~, variances included."""
        return self.op == "~~"

    @cached_property
    def target(self) -> Array:
        """The variable that each row explains; of two that covary, the first."""
        return np.where(self.is_loading | (self.is_covariance & (self.rhs < self.lhs)), self.rhs, self.lhs)

    @cached_property
    def source(self) -> Array:
        """The other variable of each row."""
        return self.lhs + self.rhs - self.target

    @property
    def acts(self) -> Array:
        """Which rows are free, or fixed to something other than zero."""
        return (self.free != FIXED) | (self.value != 0)

    @cached_property
    def identity(self) -> Array:
        """A number that two rows of a block share only if they state the same parameter."""
        return (self.target << 32) + 2 * self.source + self.is_covariance

    def with_defaults(self, *defaults: Rows) -> Rows:
        """With those of `defaults` that state a parameter which no row before them does."""
        rows = Rows.joined((self, *defaults))
        first = np.unique(rows.identity, return_index=True)[1]
        return rows if len(first) == len(rows) else rows[np.sort(first)]

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        """One after another."""
        return cls(*map(np.concatenate, zip(*(each._columns() for each in parts), strict=True)))

    @classmethod
    def of_blocks(cls, blocks: Sequence[Rows]) -> Rows:
        """Each block's rows, one after another."""
        rows = cls.joined(blocks)
        rows.block[:] = np.arange(len(blocks)).repeat([len(each) for each in blocks])
        return rows
