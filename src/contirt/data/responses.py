"""Checked responses, with all that the data says about how to use them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data import tables
from contirt.data.coding import UNBOUNDED, Coding
from contirt.data.columns import as_frame, as_names, get_column, locate
from contirt.data.frequencies import Repeats
from contirt.data.grid import DenseGrid, Grid
from contirt.data.moments import Moments, read_moments
from contirt.data.persons import Persons
from contirt.data.steps import measured
from contirt.data.units import refuse_repeats
from contirt.errors import DataError, ModelError, listed

_SINGLES = ("group", "weights", "cluster", "strata", "frequencies", "time")
_LISTS = ("covariates", "class_covariates", "moderators", "person")
ROLES = _SINGLES + _LISTS


@dataclass(frozen=True, eq=False, repr=False)
class Responses:
    """Responses that are ready to be fitted or scored.

    Estimators make these from a wide table themselves. Use `from_long` for a table with a row per response, and
    `from_moments` for published means and covariances.
    """

    coding: Coding
    grid: Grid
    persons: Persons
    moments: Moments | None = None  # stands in for the persons when only moments are known
    repeats: Repeats | None = None  # the user's rows, if frequencies have repeated them

    @classmethod
    def from_wide(
        cls,
        data: Any,
        *,
        bounds: Any = None,
        items: Any = None,
        reverse: Any = None,
        missing_codes: Any = None,
        step: Any = None,
        binary: Any = None,
        **roles: Any,
    ) -> Responses:
        """Read a table with a row per person and a column per item. The options are those of `ct.crm`."""
        tables.check_rows(frame := as_frame(data))
        roles, binary = _read_roles(roles), list(binary) if isinstance(binary, Iterator) else binary
        taken = _role_columns(roles)
        for role, names in roles.items():
            locate(names if role in _LISTS else [names], frame.columns, f"{role}=")
        if items is None:
            items = tables.default_items(frame, bounds, [] if isinstance(binary, bool) else as_names(binary), taken)
        options = {"reverse": reverse, "binary": binary, "missing_codes": missing_codes, "step": step}
        locate(items := as_names(items), frame.columns, "items=")
        if both := [item for item in items if item in set(taken)]:
            raise DataError(f"{listed(both)} cannot be both an item and describe persons. Use it as one of them.")
        coding = Coding.declare(items, among=frame.columns, bounds=bounds, **options)
        return cls._assemble(coding, tables.read_wide(frame, coding), frame, roles)

    @classmethod
    def from_long(
        cls,
        data: pd.DataFrame,
        *,
        person: Any,
        item: Hashable,
        response: Hashable,
        bounds: Any = None,
        items: Any = None,
        reverse: Any = None,
        missing_codes: Any = None,
        step: Any = None,
        binary: Any = None,
        **roles: Any,
    ) -> Responses:
        """Read a table with a row per response. Time and memory grow with the number of responses.

        Parameters
        ----------
        data
            The long table.
        person
            The column that identifies a person, or a list of columns that do so together.
        item, response
            The columns that hold the item's name and the response.
        bounds
            As in `ct.crm`. Leave it out only if every item is binary.
        items
            The items to keep, in this order. By default all, in order of appearance.
        reverse, missing_codes, step, binary
            As in `ct.crm`.
        **roles
            `group`, `weights`, `cluster`, `strata`, `frequencies`, `covariates`, `class_covariates` and `moderators`,
            as in `ct.crm`. Their columns must not vary within a person. `time` is the column of occasions, for
            `ct.longitudinal`.
        """
        frame = as_frame(data)
        keys, roles = person if isinstance(person, list) and person else [person], _read_roles(roles)
        if "time" in roles:
            keys, roles = [*keys, roles["time"]], roles | {"person": keys}
        named = (("response=", response), ("item=", item), *(("person=", key) for key in keys))
        places = [locate([name], frame.columns, option)[0] for option, name in named]
        if len(set(places)) < len(places):
            raise DataError("person=, item= and response= name a column twice. Give each its own.")
        if frame.iloc[:, places[0]].hasnans:
            frame = frame[frame.iloc[:, places].notna().any(axis=1).to_numpy()]  # drops blank lines
        item_of, names = tables.read_keys(frame, [item], "item=")
        person_of, index = tables.read_keys(frame, keys, "person=")
        persons = tables.person_table(frame, _role_columns(roles), person_of, index)
        column, items = get_column(frame, response, "response="), names.tolist() if items is None else as_names(items)
        if (chosen := locate(items, names, "items=", "item")) != list(range(len(names))):
            ranks = np.full(len(names), -1)
            ranks[chosen] = np.arange(len(items))
            kept = ranks[item_of] >= 0
            column, item_of, person_of = column[kept], ranks[item_of[kept]], person_of[kept]
        binary = True if bounds is None and binary is None else binary
        options = {"reverse": reverse, "binary": binary, "missing_codes": missing_codes, "step": step}
        coding = Coding.declare(items, among=names, bounds=bounds, **options)
        return cls._assemble(coding, tables.read_long(column, item_of, person_of, coding, index), persons, roles)

    @classmethod
    def from_moments(cls, mean: Any, cov: Any, n: int, *, bounds: Any, step: Any = None) -> Responses:
        """Stand in for complete data by the moments of its logits.

        Parameters
        ----------
        mean, cov
            The logits' means and covariance matrix (ddof=0). A Series or DataFrame names the items.
        n
            The number of persons.
        bounds, step
            As in `ct.crm`. They serve to score raw responses later. `bounds={}` says that the variables have none.
        """
        is_linear = isinstance(bounds, dict) and not bounds
        items, moments = read_moments(mean, cov, n, of_logits=not is_linear)
        bounds = UNBOUNDED if is_linear else bounds
        coding = Coding.declare(items, bounds=bounds, step=step).settled()
        return cls(
            coding, DenseGrid(np.empty((len(items), 0))), Persons.read(pd.DataFrame(), np.full(0, True)), moments
        )

    @classmethod
    def _assemble(cls, coding: Coding, grid: Grid, frame: pd.DataFrame, roles: dict[str, Any]) -> Responses:
        repeats = None
        if ("time" in roles) != ("person" in roles):
            raise DataError("person= and time= go together, in a table with a row per person and occasion. Give both.")
        if "time" in roles:
            refuse_repeats(frame, roles["person"], roles["time"], grid.person_counts > 0)
        if "frequencies" in roles:
            repeats = Repeats.read(grid, frame.loc[:, frame.columns.isin(_role_columns(roles))], roles["frequencies"])
            grid, frame = grid.take(repeats.rows), repeats.table.iloc[repeats.rows]
        persons = Persons.read(frame, grid.person_counts > 0, **roles)
        counted = slice(None) if persons.counted.all() else np.flatnonzero(persons.counted)
        group = None if persons.group is None else persons.group[counted]
        fitted = grid if isinstance(counted, slice) else grid.take(counted)
        return cls(measured(coding, fitted, group, persons.roles.groups), grid, persons, repeats=repeats)

    def __repr__(self) -> str:
        return f"<Responses: {self.nobs:,} persons, {len(self.coding.items):,} items>"

    @cached_property
    def nobs(self) -> int:
        """The number of persons in the likelihood."""
        return int(self.moments.n if self.moments else np.count_nonzero(self.persons.counted))

    @property
    def as_given(self) -> Responses:
        """With a person for each row of the user's table, whatever its frequency. It is for scoring, not fitting."""
        if self.repeats is None:
            return self
        return Responses(self.coding, self.repeats.grid, self.repeats.persons(self.persons))

    @property
    def given_rows(self) -> Array | slice:
        """Each person's position in `as_given`."""
        return slice(None) if self.repeats is None else self.repeats.rows

    @cached_property
    def members(self) -> list[Array | slice]:
        """The positions of each group's persons in the likelihood."""
        return self.persons.members()

    @cached_property
    def group_grids(self) -> list[Grid]:
        """The responses of each group."""
        return [self.grid if isinstance(members, slice) else self.grid.take(members) for members in self.members]

    @cached_property
    def codings(self) -> list[Coding]:
        """The coding of each group."""
        return [self.coding.within(group) for group in self.persons.roles.groups] or [self.coding]

    @cached_property
    def item_counts(self) -> Array:
        """(groups, items): the number of responses."""
        if self.moments:
            return np.full((1, len(self.coding.items)), self.nobs)
        return np.array([grid.item_counts for grid in self.group_grids])

    @cached_property
    def bound_counts(self) -> Array:
        """(groups, 2, items): the responses on the lower and the upper bound, as coded."""
        counts = np.zeros((len(self.members), 2, len(self.coding.items)), dtype=int)
        for group, (coding, grid) in enumerate(zip(self.codings, self.group_grids, strict=True)):
            if coding.reaches_bounds(grid):
                counts[group] = [grid.by_item(side) for side in coding.sides(grid)]
        return counts

    @property
    def is_linear(self) -> bool:
        """Whether every response enters the likelihood as a normal logit."""
        if self.coding.binary.any() or self.coding.rounding or self.coding.heaps:
            return False
        return self.coding.boundary == "half_step" or not self.bound_counts.any()

    @property
    def is_complete(self) -> bool:
        """Whether everyone in the likelihood answered every item."""
        return all(grid.complete for grid in self.group_grids)

    def with_reference(self, reference: Hashable | None) -> Responses:
        """With this group as the first."""
        if reference is None:
            return self
        if not self.persons.roles.arms:
            raise ModelError(
                "reference= names a group, but there are none. Give group= too, or leave it out. That of a "
                "moderator or of time= is its first category: order them with pd.Categorical."
            )
        position = locate([reference], self.persons.roles.arms, "reference=", "group")[0]
        return replace(self, persons=self.persons.with_reference(position))

    def take(self, positions: Array) -> Responses:
        """These rows, repeats allowed, with the same coding."""
        return Responses(self.coding, self.grid.take(positions), self.persons.take(positions))

    def of_items(self, positions: Array) -> Responses:
        """These items alone, from a table that is small enough to be laid out wide."""
        moments = self.moments and Moments(
            self.moments.mean[positions], self.moments.cov[np.ix_(positions, positions)], self.moments.n
        )
        repeats = self.repeats and replace(self.repeats, grid=self.as_given.of_items(positions).grid)
        grid = DenseGrid(self.grid.table()[positions])
        return Responses(self.coding.take(positions), grid, self.persons, moments, repeats)

    def raw(self) -> Grid:
        """The responses in the user's units."""
        return self.grid.with_values(self.coding.decode(self.grid))

    def recoded(self, coding: Coding) -> Responses:
        """The same raw responses under another coding of the same items."""
        raw, repeats = self.raw(), self.repeats and replace(self.repeats, grid=self.as_given.recoded(coding).grid)
        grid = raw.with_values(coding.encode(raw, self.persons.index.__getitem__))
        return replace(self, coding=coding, grid=grid, repeats=repeats)

    def as_binary(self) -> Responses:
        """The same raw responses with every item as right or wrong."""
        coding = self.coding
        if coding.binary.all():
            return self
        self.require_persons("The Rasch model")
        binary = Coding.declare(coding.items, bounds=None, binary=True, reverse=coding.index[coding.reverse])
        return self.recoded(replace(binary, missing_codes=coding.missing_codes).settled())

    def require_persons(self, what: str) -> None:
        """Refuse `what` if only moments are known."""
        if self.moments:
            raise ModelError(f"{what} needs each person's responses, and this fit has only moments. Fit the raw data.")


def _read_roles(roles: dict[str, Any]) -> dict[str, Any]:
    """The options that name columns about persons, without those that are None."""
    for role, name in roles.items():
        if role not in ROLES:
            raise DataError(
                f"{role}= is not an option about the data. Check its spelling, or give it to the estimator instead."
            )
        if role in _SINGLES and not isinstance(name, Hashable):
            raise DataError(
                f"{role}= takes the name of one column, not a {type(name).__name__}. "
                "Add the values to the table, with data.assign(name=values), and give that name."
            )
    return {role: as_names(name) if role in _LISTS else name for role, name in roles.items() if name is not None}


def _role_columns(roles: dict[str, Any]) -> list[Hashable]:
    return [name for role, names in roles.items() for name in (names if role in _LISTS else [names])]
