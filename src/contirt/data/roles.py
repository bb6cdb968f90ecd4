"""Which columns of a table describe its persons."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.columns import as_names
from contirt.data.predictors import Covariates, Moderators
from contirt.data.units import Occasion, Timeline
from contirt.errors import DataError

PREDICTORS = ("covariates", "class_covariates", "moderators")
_SINGLES = ("group", "weights", "cluster", "strata", "frequencies", "time")
_LISTS = (*PREDICTORS, "person")
ROLES = _SINGLES + _LISTS


@dataclass(frozen=True)
class Roles:
    """Which columns describe persons, and the labels that they had when the model was fitted."""

    group: Hashable | None = None
    groups: tuple[Hashable, ...] = ()  # the reference first
    weights: Hashable | None = None
    cluster: Hashable | None = None
    covariates: Covariates = field(default_factory=Covariates)
    class_covariates: Covariates = field(default_factory=Covariates)
    moderators: Moderators = field(default_factory=Moderators)
    strata: Hashable | None = None
    stratum_labels: tuple[Hashable, ...] = ()
    frequencies: Hashable | None = None
    unit: tuple[Hashable, ...] = ()  # the columns of the person over time, or of a multilevel model's cluster
    timeline: Timeline | None = None  # with it, the groups are occasions: `group` is its column, or that of their arms

    @property
    def occasions(self) -> int:
        """Their number; 1 without a timeline."""
        return len(self.timeline.labels) if self.timeline else 1

    @property
    def arms(self) -> tuple[Hashable, ...]:
        """The labels of `group=`, which with a timeline are not the `groups`."""
        if self.timeline is None:
            return self.groups
        return tuple(each.group for each in self.groups[:: self.occasions] if isinstance(each, Occasion))

    @property
    def group_columns(self) -> dict[Hashable, tuple[Hashable, ...]]:
        """The columns that together give a row's group, and their labels. The last varies fastest."""
        columns = {self.group: self.arms} if self.arms else {}
        return columns | ({self.timeline.column: self.timeline.labels} if self.timeline else {})

    def group_table(self, positions: Array) -> dict[Hashable, pd.Categorical]:
        """Those columns for rows in these groups; missing at -1."""
        columns = self.group_columns
        places = (
            np.unravel_index(np.maximum(positions, 0), [len(labels) for labels in columns.values()]) if columns else ()
        )
        return {
            name: pd.Categorical.from_codes(np.where(positions < 0, -1, own), pd.Index(labels, tupleize_cols=False))
            for (name, labels), own in zip(columns.items(), places, strict=True)
        }

    @property
    def are_compared(self) -> bool:
        """Whether parameters can differ between persons in a way that the data shows."""
        return self.group is not None or bool(self.moderators.columns)


def read_roles(roles: Mapping[str, Any]) -> dict[str, Any]:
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


def role_columns(roles: Mapping[str, Any]) -> list[Hashable]:
    """All the columns that those options name."""
    return [name for role, names in roles.items() for name in (names if role in _LISTS else [names])]
