"""Checked responses, with all that the data says about how to use them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from contirt.arrays import Array, added
from contirt.data import tables
from contirt.data.coding import UNBOUNDED, Coding
from contirt.data.columns import as_frame, as_names, get_column, locate
from contirt.data.frequencies import Repeats, repeated
from contirt.data.grid import DenseGrid, Grid
from contirt.data.moments import Moments, read_moments
from contirt.data.persons import Persons
from contirt.data.roles import read_roles, role_columns
from contirt.data.steps import measured
from contirt.data.units import refuse_repeats
from contirt.errors import DataError, ModelError, listed, shown

Result = TypeVar("Result")


class LeftOut(NamedTuple):
    """The table's rows, and how many lack each thing that the likelihood needs. Counts include any copies."""

    rows: int
    frequency: int
    responses: int
    group: int
    predictor: int
    weight: int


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
    copies: Array | None = None  # the frequencies of rows that are `as_given`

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
        options = {"reverse": reverse, "binary": binary, "missing_codes": missing_codes, "step": step}
        return read_table(as_frame(data), bounds=bounds, items=items, **options, **roles)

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
        keys, roles = person if isinstance(person, list) and person else [person], read_roles(roles)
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
        persons = tables.person_table(frame, role_columns(roles), person_of, index)
        column, items = get_column(frame, response, "response="), names.tolist() if items is None else as_names(items)
        if (chosen := locate(items, names, "items=", "item")) != list(range(len(names))):
            ranks = np.full(len(names), -1)
            ranks[chosen] = np.arange(len(items))
            kept = ranks[item_of] >= 0
            column, item_of, person_of = column[kept], ranks[item_of[kept]], person_of[kept]
        binary = True if bounds is None and binary is None else binary
        options = {"reverse": reverse, "binary": binary, "missing_codes": missing_codes, "step": step}
        coding = Coding.declare(items, among=names, bounds=bounds, **options)
        return cls.assemble(coding, tables.read_long(column, item_of, person_of, coding, index), persons, roles)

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
    def assemble(
        cls, coding: Coding, grid: Grid, frame: pd.DataFrame, roles: dict[str, Any], counts_everyone: bool = False
    ) -> Responses:
        """With the persons of `frame`, and the steps that their responses show. It is not for users to call."""
        if ("time" in roles) != ("person" in roles):
            raise DataError("person= and time= go together, in a table with a row per person and occasion. Give both.")
        if "time" in roles:
            refuse_repeats(frame, roles["person"], roles["time"], grid.person_counts > 0)
        grid, frame, repeats = repeated(grid, frame, roles)
        if repeats and not len(frame):
            name = shown(roles["frequencies"])
            raise DataError(f"Every frequency in column {name} is zero. Give each row's number of persons.")
        persons = Persons.read(frame, (grid.person_counts > 0) | counts_everyone, **roles)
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

    @cached_property
    def group_sizes(self) -> Array:
        """That number in each group."""
        return np.array([self.nobs] if self.moments else [grid.shape[1] for grid in self.group_grids])

    @property
    def left_out(self) -> LeftOut:
        """How many rows are not in the likelihood, by reason."""
        persons, answered, repeats = self.persons, self.grid.person_counts > 0, self.repeats
        no_group = answered & (persons.group_numbers < 0)
        lacking = ~answered, no_group, answered & ~no_group & ~persons.used, persons.used & ~persons.counted
        rows, repeated = (len(repeats.table), len(np.unique(repeats.rows))) if repeats else (len(answered),) * 2
        return LeftOut(rows, rows - repeated, *(int(flags.sum()) for flags in lacking))

    # All that is done through these next methods works for a table in partitions too.

    is_partitioned: ClassVar[bool] = False

    def summed(self, function: Callable[[Responses], Result], merge: Callable[..., Result] = added) -> Result:
        """`function` of the responses. It must give the same as its results for any parts of them do when merged."""
        return function(self)

    def mapped(self, function: Callable[[Responses], pd.DataFrame]) -> Any:
        """The table that `function` makes of the rows `as_given`, each by itself."""
        return function(self.as_given)

    def spaced(self, persons: int) -> list[Grid]:
        """The responses of about so many evenly spaced rows, and then of so many persons of each group."""
        return [grid.sample(int(persons * grid.width)) for grid in (self.grid, *self.group_grids)]

    def with_persons(self, change: Callable[[Persons], Persons]) -> Responses:
        """With a change that treats each person by themselves."""
        return replace(self, persons=change(self.persons))

    @property
    def pilot(self) -> Responses:
        """Persons in memory, who show every label and extreme, and whose likelihood estimates that of all."""
        return self

    @property
    def design(self) -> Persons:
        """Persons in memory, who have the clusters and strata of all."""
        return self.persons

    @property
    def fits_in_memory(self) -> bool:
        """Whether `in_memory` can be had."""
        return True

    @property
    def in_memory(self) -> Responses:
        """With every person at hand."""
        return self

    @property
    def as_given(self) -> Responses:
        """With a person for each row of the user's table, whatever its frequency. It is for scoring, not fitting."""
        if self.repeats is None:
            return self
        grid, persons = self.repeats.grid, self.repeats.persons(self.persons)
        return Responses(self.coding, grid, persons, copies=np.bincount(self.repeats.rows, minlength=grid.shape[1]))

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
        arms = np.arange(len(self.persons.roles.groups)) // self.persons.roles.occasions
        return self.with_persons(
            partial(Persons.with_order, order=np.argsort(arms != position, kind="stable").tolist())
        )

    def in_order_of_appearance(self) -> Responses:
        """With any groups in that order, which is lavaan's."""
        if (group := self.pilot.persons.group) is None:
            return self
        return self.with_persons(partial(Persons.with_order, order=pd.unique(group[group >= 0]).tolist()))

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


def declared(
    frame: pd.DataFrame, *, bounds: Any = None, items: Any = None, binary: Any = None, **options: Any
) -> tuple[Coding, dict[str, Any]]:
    """What the options of `Responses.from_wide` say of a table's items, and its other columns by role."""
    coded = {name: options.pop(name, None) for name in ("reverse", "missing_codes", "step")}
    roles, binary = read_roles(options), list(binary) if isinstance(binary, Iterator) else binary
    taken = role_columns(roles)
    for role, names in roles.items():
        locate(role_columns({role: names}), frame.columns, f"{role}=")
    if items is None:
        items = tables.default_items(frame, bounds, [] if isinstance(binary, bool) else as_names(binary), taken)
    locate(items := as_names(items), frame.columns, "items=")
    if both := [item for item in items if item in set(taken)]:
        raise DataError(f"{listed(both)} cannot be both an item and describe persons. Use it as one of them.")
    return Coding.declare(items, among=frame.columns, bounds=bounds, binary=binary, **coded), roles


def read_table(frame: pd.DataFrame, counts_everyone: bool = False, /, **options: Any) -> Responses:
    """As `Responses.from_wide`. If it `counts_everyone`, so it does those who have no response."""
    tables.check_rows(frame)
    coding, roles = declared(frame, **options)
    return Responses.assemble(coding, tables.read_wide(frame, coding), frame, roles, counts_everyone)
