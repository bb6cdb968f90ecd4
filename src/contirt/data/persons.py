"""What a table says of its persons beside their responses: groups, the design and covariates."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from contirt.arrays import Array, Matrix, dot, gram
from contirt.data.columns import as_names, get_column, holds_numbers, match_labels, refuse_cell, to_labels
from contirt.data.design import nested, read_units, read_weights, shared_values, stratified_contrasts
from contirt.data.predictors import Covariates, Moderators
from contirt.data.roles import PREDICTORS, Roles
from contirt.data.units import Occasion, Timeline, Units, filled_by_person
from contirt.errors import DataError, listed, shown

_USUAL_LEVERAGE = 3  # times the mean


@dataclass(frozen=True, eq=False)
class Persons:
    """One entry per row of the user's table, repeated by any frequencies, along the last axis."""

    index: pd.Index
    roles: Roles
    used: Array  # has a response, a group, and every covariate and moderator
    group: Array | None  # position in roles.groups, or -1
    weights: Array | None  # normalised to each group's N
    cluster: Array | None  # set whenever `stratum` is, and distinct between strata
    covariates: Array
    class_covariates: Array
    moderators: Array
    stratum: Array | None = None  # position in roles.stratum_labels, or -1
    units: Units | None = None  # those of roles.unit
    cluster_labels: pd.Index | None = None  # of each row, with its stratum if it has one

    @classmethod
    def read(
        cls,
        frame: pd.DataFrame,
        answered: Array,
        *,
        group: Hashable | None = None,
        weights: Hashable | None = None,
        cluster: Hashable | None = None,
        strata: Hashable | None = None,
        frequencies: Hashable | None = None,
        covariates: Any = None,
        class_covariates: Any = None,
        moderators: Any = None,
        person: Any = None,
        time: Hashable | None = None,
    ) -> Persons:
        """The persons of a table that a model is to be fitted to. Its rows already repeat by any `frequencies`."""
        predictors = as_names(covariates), as_names(class_covariates), as_names(moderators)
        columns = list(dict.fromkeys(name for names in predictors for name in names))
        if time is not None:
            frame = filled_by_person(frame, as_names(person), [*columns, group, weights, cluster, strata])
        used = rows_in_use(frame, answered, columns, group)
        if (group is not None or columns) and not used.any():
            raise DataError(
                "No row has a response, a group, and every covariate and moderator. Check those columns for blanks."
            )
        sizes = None if weights is None else read_weights(get_column(frame, weights, "weights="), used)
        # Labels are those of the rows in use, so a row that is left out cannot add a group or a level.
        kept = frame.loc[used, columns] if columns else frame
        declared = (
            Covariates.declare(kept, predictors[0]),
            Covariates.declare(kept, predictors[1]),
            Moderators.declare(kept, predictors[2], None if sizes is None else sizes[used]),
        )
        designs = [np.full((len(each.terms), len(frame)), np.nan) for each in declared]
        for design, each in zip(designs, declared, strict=True):
            if each.columns:
                design[:, used] = each.design(kept)
        positions, groups = (None, ()) if group is None else _groups(get_column(frame, group, "group="), used)
        roles = Roles(group, groups, weights, cluster, *declared, strata, (), frequencies)
        # The index is copied so that renaming that of a result leaves the caller's table alone.
        found = cls(
            frame.index.copy(), roles, used, positions, sizes, None, designs[0], designs[1], designs[2]
        )._in_design(frame)
        return (found if time is None else found._over_time(frame, as_names(person), time)).normalised()

    @classmethod
    def among(cls, frame: pd.DataFrame, answered: Array, roles: Roles) -> Persons:
        """Some rows of the table that `roles` were read from. Their weights are as they were given."""
        found = cls.match(with_known_labels(frame, roles), answered, roles)
        if roles.weights is not None:
            found = replace(found, weights=read_weights(get_column(frame, roles.weights, "weights="), found.used))
        return found._in_design(frame)

    def _in_design(self, frame: pd.DataFrame) -> Persons:
        """With the clusters and strata that the roles name."""
        found, cluster, strata = self, self.roles.cluster, self.roles.strata
        if cluster is not None:
            codes = read_units(get_column(frame, cluster, "cluster="), self.used, "cluster")[0]
            found = replace(found, cluster=codes, cluster_labels=_keys(frame, [strata, cluster][strata is None :]))
        if strata is not None:
            stratum, labels = read_units(get_column(frame, strata, "strata="), self.used, "stratum")
            roles = replace(self.roles, stratum_labels=labels)
            found = replace(found, roles=roles, cluster=nested(found.cluster, stratum), stratum=stratum)
        return found

    def _over_time(self, frame: pd.DataFrame, person: list[Hashable], time: Hashable) -> Persons:
        """With each occasion of each group as a group."""
        roles, (timeline, occasion) = self.roles, Timeline.read(get_column(frame, time, "time="), self.used)
        units = Units.read(frame, person, self.used, "person=")
        named = roles.group, roles.weights, roles.cluster, roles.strata, roles.frequencies
        for name in (
            *(each for each in named if each is not None),
            *roles.covariates.columns,
            *roles.moderators.columns,
        ):
            remedy = "Give each person one value. For a predictor that changes over time, use ct.multilevel."
            units.require_constant(to_labels(frame[name])[0], self.used, self.index, name, "person", remedy)
        units = units.take(np.arange(len(frame)), units.of_rows * len(timeline.labels) + occasion)
        groups = tuple(Occasion(arm, label) for arm in roles.groups for label in timeline.labels) or timeline.labels
        arm = 0 if self.group is None else self.group
        column = time if roles.group is None else roles.group
        return replace(
            self,
            roles=replace(roles, group=column, groups=groups, unit=tuple(person), timeline=timeline),
            group=np.where(np.minimum(arm, occasion) < 0, -1, arm * len(timeline.labels) + occasion),
            units=units,
            # Without cluster=, strata are of persons and not of their rows.
            cluster=self.cluster if self.stratum is None or roles.cluster is not None else units.of_rows,
        )

    def in_clusters(self, of_clusters: Sequence[Hashable]) -> Persons:
        """With the clusters as units. The group, the weight and the predictors `of_clusters` may not vary in one."""
        assert self.cluster is not None and self.cluster_labels is not None
        roles = self.roles
        unit = (*([] if roles.strata is None else [roles.strata]), roles.cluster)
        units, table = Units.of_codes(self.cluster, self.used, self.cluster_labels), self.predictor_table()
        checked = [
            (name, table[name], "Give each cluster one value, or let it predict within clusters.")
            for name in of_clusters
        ]
        for name, values in ((roles.group, self.group), (roles.weights, self.weights)):
            checked += (
                [] if values is None else [(name, values, "Give each cluster one value, or leave the column out.")]
            )
        for name, values, remedy in checked:
            units.require_constant(values, self.used, self.index, name, "cluster", remedy)
        return replace(self, roles=replace(roles, unit=unit), units=units)

    def apart(self) -> Persons:
        """With each row as a person, and their units as clusters unless they lie in larger ones."""
        if self.units is None:
            return self
        roles = replace(self.roles, unit=(), timeline=None, cluster=self.roles.cluster or self.roles.unit[0])
        return replace(
            self, roles=roles, units=None, cluster=self.units.of_rows if self.cluster is None else self.cluster
        )

    @classmethod
    def match(cls, frame: pd.DataFrame, answered: Array, roles: Roles) -> Persons:
        """The persons of new data, coded as those of a fit were."""
        group = None
        if roles.timeline and all(name in frame.columns for name in roles.unit):
            frame = filled_by_person(
                frame,
                roles.unit,
                [
                    *roles.covariates.columns,
                    *roles.moderators.columns,
                    *roles.group_columns.keys() - {roles.timeline.column},
                ],
            )
        for name, labels in roles.group_columns.items():
            own = match_labels(get_column(frame, name, "The model's group="), labels)
            group = own if group is None else np.where(np.minimum(group, own) < 0, -1, group * len(labels) + own)
        designs = roles.covariates.design(frame), roles.class_covariates.design(frame), roles.moderators.design(frame)
        used = answered & ~np.isnan(np.vstack(designs)).any(0) & (True if group is None else group >= 0)
        units = None
        if roles.unit and all(name in frame.columns for name in roles.unit):
            units = Units.read(frame, roles.unit, answered, "The model's person= or cluster=")
        return cls(frame.index.copy(), roles, used, group, None, None, *designs, units=units)

    @property
    def counted(self) -> Array:
        """Who is in the likelihood: the persons in use whose weight is not zero."""
        return self.used if self.weights is None else self.used & (self.weights > 0)

    def row_weights(self) -> Array:
        """A new array of each row's weight in the likelihood: 1 without sampling weights, and 0 if it is left out."""
        return self.counted * (1.0 if self.weights is None else self.weights)

    def score_weights(self) -> Array | None:
        """For the sandwich. A fit bends towards a person whose moderators are extreme, and so hides their score."""
        if not len(self.moderators):
            return self.weights
        design, products = self._moderator_design(), self.moderator_products()
        leverage = dot(design, np.linalg.pinv(products) @ design)
        return self.row_weights() / (1 - np.clip(leverage - _USUAL_LEVERAGE * len(design) / products[0, 0], 0, 0.7))

    def _moderator_design(self) -> Array:
        return np.nan_to_num(np.vstack([self.counted, self.moderators])) * np.sqrt(self.row_weights())

    def moderator_products(self) -> Array:
        """The weighted sums of products of 1 and the moderators' terms."""
        return gram(self._moderator_design())

    @property
    def group_numbers(self) -> Array:
        """`group`, or zeros if there are no groups."""
        return np.zeros(len(self.used), dtype=int) if self.group is None else self.group

    def members(self, chosen: Array | None = None) -> list[Array | slice]:
        """The positions of the persons in each group, among those counted or those `chosen`."""
        chosen = self.counted if chosen is None else chosen
        if self.group is None:
            return [slice(0, len(chosen)) if chosen.all() else np.flatnonzero(chosen)]
        positions = np.flatnonzero(chosen)
        group = self.group[positions]
        sizes = np.bincount(group, minlength=len(self.roles.groups))
        return list(np.split(positions[np.argsort(group, kind="stable")], np.cumsum(sizes)[:-1]))

    def normalised(self) -> Persons:
        """With weights that sum to the number of persons in each group."""
        if self.weights is None:
            return self
        weights = np.zeros(len(self.used))
        arms = self if self.group is None else replace(self, group=self.group // self.roles.occasions)
        for members in arms.members():
            if self.weights[members].size:
                weights[members] = self.weights[members] / self.weights[members].mean()
        return replace(self, weights=weights)

    def cluster_members(self) -> Matrix:
        """(rows, clusters): 1 where a counted person is in a cluster. Only clusters that have one are listed."""
        assert self.cluster is not None
        rows = np.flatnonzero(self.counted)
        codes, cluster = np.unique(self.cluster[rows], return_inverse=True)
        return sparse.csr_array((np.ones(len(rows)), (rows, cluster)), (len(self.used), len(codes)))

    def cluster_kinds(self, members: Matrix) -> Array:
        """A number for each cluster of `members`: for its group, and its side of each two-valued covariate.

        Only those count that no cluster spans, such as a treatment of schools.
        """
        kind = self._cluster_groups(members)
        for values in (shared_values(members, each) for each in (*self.covariates, *self.moderators)):
            if not np.isnan(values).any() and len(np.unique(values)) == 2:
                _, finer, sizes = np.unique(2 * kind + (values == values[0]), return_inverse=True, return_counts=True)
                kind = finer if sizes.min() > 1 else kind
        return kind

    def _cluster_groups(self, members: Matrix) -> Array:
        """Zero for every cluster, if some of them span groups."""
        if self.group is None or np.isnan(group := shared_values(members, self.group)).any():
            return np.zeros(members.shape[1], dtype=int)
        return np.unique(group, return_inverse=True)[1]

    def cluster_sums(self) -> Matrix:
        """(rows, units): the sum of squares of `values @ cluster_sums()` is the variance of the values' total.

        Without strata a unit is a cluster, times the root of C/(C - 1) for their number. As in lavaan, they are
        counted within their group, unless some of them span groups. With strata a unit is a contrast between clusters
        of one stratum, so it has entries of both signs, and a row is in several.
        """
        members = self.cluster_members()
        group = self._cluster_groups(members)
        counts = np.bincount(group)[group]
        if self.stratum is not None:
            stratum, sampled = shared_values(members, self.stratum).astype(int), self.stratum_sizes()
            self._refuse_lonely(np.unique(stratum[sampled[stratum] < 2]))
        if counts.min() < 2:
            raise DataError(
                f"Column {shown(self.roles.cluster)} gives a single cluster to the data, or to one of its groups. "
                "Clustered errors need several: choose another column, or leave cluster= out."
            )
        if self.stratum is None:
            return sparse.csr_array(members * np.sqrt(counts / (counts - 1)))
        return members @ stratified_contrasts(stratum, self.cluster_kinds(members), sampled)

    def stratum_sizes(self) -> Array:
        """The number of clusters that were sampled in each stratum, with those whose rows are all left out."""
        assert self.cluster is not None and self.stratum is not None
        codes, first = np.unique(self.cluster, return_index=True)
        return np.bincount(self.stratum[first[codes >= 0]], minlength=len(self.roles.stratum_labels))

    def _refuse_lonely(self, strata: Array) -> None:
        if len(strata):
            labels = [self.roles.stratum_labels[k] for k in strata]
            unit = "row" if self.roles.cluster is None else "cluster"
            raise DataError(
                f"Column {shown(self.roles.strata)} has a single {unit} in {'strata' if labels[1:] else 'stratum'} "
                f"{listed(labels)}, and a variance needs two. Merge such a stratum with a similar one"
                + ("." if self.roles.cluster is None else ", keeping their clusters' codes distinct.")
            )

    def predictor_table(self) -> dict[Hashable, Array]:
        """The columns of the covariates and moderators, as they were given."""
        return {k: v for name in PREDICTORS for k, v in getattr(self.roles, name).table(getattr(self, name)).items()}

    def refuse_missing_codes(self, codes: Iterable[Any]) -> None:
        """Refuse a numeric predictor that holds one of the items' missing codes, far from all its other values."""
        numbers = sorted(float(code) for code in codes if isinstance(code, Real))
        for name, values in self.predictor_table().items() if numbers else ():
            if values.dtype != object:
                is_code = np.isclose(values[:, None], numbers, rtol=1e-9, atol=1e-9).any(1)
                if (rest := values[self.used & ~is_code]).size and np.ptp(rest):
                    gap = np.maximum(rest.min() - values, values - rest.max())
                    is_far = (gap > 1) & ((gap > np.ptp(rest)) | ((values < 0) & (rest.min() >= 0)))
                    remedy = "missing_codes= applies only to items: set it to NaN, or shift the column if it is real."
                    refuse_cell(pd.Series(values.round(9), self.index, name=name), is_code & is_far, remedy)

    def take(self, positions: Array) -> Persons:
        """These rows, repeats allowed. A unit whose rows repeat becomes several."""
        names = ("used", "group", "weights", "cluster", "stratum", "covariates", "class_covariates", "moderators")
        taken = {name: getattr(self, name)[..., positions] for name in names if getattr(self, name) is not None}
        taken |= {"units": self.units.take(positions, positions)} if self.units else {}
        return replace(self, index=self.index[positions], **taken).normalised()

    def with_order(self, order: Sequence[int]) -> Persons:
        """With the groups at these positions, in this order."""
        assert self.group is not None
        roles = replace(self.roles, groups=tuple(self.roles.groups[k] for k in order))
        return replace(self, roles=roles, group=np.append(np.argsort(order), -1)[self.group])

    def without_class_covariates(self) -> Persons:
        """The same persons, for a model without classes."""
        roles = replace(self.roles, class_covariates=Covariates())
        return replace(self, roles=roles, class_covariates=self.class_covariates[:0])

    def shifted(self, covariates: Array, class_covariates: Array) -> Persons:
        """With these values taken off their terms."""
        return replace(
            self,
            covariates=self.covariates - covariates[:, None],
            class_covariates=self.class_covariates - class_covariates[:, None],
        )


def rows_in_use(frame: pd.DataFrame, answered: Array, predictors: Sequence[Hashable], group: Hashable | None) -> Array:
    """Those that were `answered`, and have a group and every predictor."""
    used = answered.copy()
    for name in (*predictors, *([] if group is None else [group])):
        column = get_column(frame, name, "group=" if name is group else "covariates=")
        used &= column.notna().to_numpy() if holds_numbers(column.dtype) else to_labels(column)[0] >= 0
    return used


def with_known_labels(frame: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    """With a blank for each group or level that only rows which were left out have."""
    frame, labelled = frame.copy(deep=False), list(roles.group_columns.items())
    for each in (roles.covariates, roles.class_covariates, roles.moderators):
        labelled += [(name, levels) for name, levels in zip(each.columns, each.levels, strict=True) if levels]
    for name, labels in labelled:
        if not (is_known := frame[name].isin(labels)).all():
            frame[name] = frame[name].astype(object).where(is_known)
    return frame


def _keys(frame: pd.DataFrame, names: Sequence[Hashable]) -> pd.Index:
    columns = [get_column(frame, name, "cluster=") for name in names]
    return pd.MultiIndex.from_arrays(columns) if columns[1:] else pd.Index(columns[0])


def _groups(column: pd.Series, used: Array) -> tuple[Array, tuple[Hashable, ...]]:
    positions, labels = to_labels(column)
    present = np.bincount(positions[used], minlength=len(labels)) > 0
    ranks = np.append(np.where(present, np.cumsum(present) - 1, -1), -1)
    return ranks[positions], tuple(label for label, flag in zip(labels, present, strict=True) if flag)
