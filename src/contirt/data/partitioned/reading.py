"""Reading a Dask frame: the same checks, labels, steps and weights as if it were one table."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.columns import as_names
from contirt.data.partitioned.part import Reader
from contirt.data.partitioned.pilot import Survey, pilot_rows
from contirt.data.partitioned.responses import Partitioned, Tally
from contirt.data.partitioned.tasks import Partitions
from contirt.data.persons import Persons
from contirt.data.responses import Responses, declared
from contirt.data.roles import role_columns
from contirt.data.tables import read_wide


def header(data: Any) -> pd.DataFrame:
    """The frame's columns, with no rows."""
    from dask.dataframe.utils import make_meta

    return make_meta(data)


def read_partitions(
    data: Any,
    prepare: Callable[[pd.DataFrame], pd.DataFrame],
    also: Iterable[str],
    counts_everyone: bool,
    **options: Any,
) -> Partitioned:
    """`options` are those of `Responses.from_wide`. `prepare` adds columns to a partition, from those named `also`."""
    # Where no items are named, the first rows show whether a column is an identifier.
    head = header(data) if "items" in options else data.partitions[0].compute()
    coding, names = declared(prepare(head), **options)
    needed, parts = {*coding.items, *role_columns(names)}, set(also)
    partitions = Partitions(data[[name for name in data.columns if name in needed or str(name) in parts]])
    survey = Survey(prepare, coding, names, counts_everyone)
    rows, stands_for, lengths = pilot_rows(partitions, survey)
    first = Responses.assemble(coding, read_wide(prepare(rows), coding), prepare(rows), names, counts_everyone)

    # The pilot has settled the labels and the steps. The weights and the moderators' scale need everyone.
    coding, reader = first.coding, Reader(survey, first.persons.roles)
    tally = Tally(*reader.summed(partitions, lengths, coding, Tally.of))
    roles = replace(reader.roles, moderators=reader.roles.moderators.restandardised(tally.moderators))
    reader = replace(reader, roles=roles, scales=tally.sizes / np.maximum(tally.weights, 1e-300))
    clusters = products = None
    if roles.cluster is not None:
        clusters = _cluster_persons(reader.summed(partitions, lengths, coding, _by_cluster, _merged_clusters), reader)
        reader = replace(reader, roles=clusters.roles)
    if roles.moderators.columns:
        products = reader.summed(partitions, lengths, coding, _moderator_products)
    pilot = reader.read(rows, coding)
    nobody = np.arange(0)
    return Partitioned(
        coding,
        pilot.grid.take(nobody),
        replace(pilot.persons.take(nobody), roles=reader.roles),
        partitions=partitions,
        lengths=lengths,
        reader=reader,
        tally=tally,
        sample=_standing_for_all(pilot, stands_for, tally.sizes),
        clusters=clusters,
        products=products,
    )


def _moderator_products(part: Responses) -> Array:
    return part.persons.moderator_products()


def _standing_for_all(pilot: Responses, stands_for: Array, sizes: Array) -> Responses:
    """With weights under which its likelihood estimates that of the whole table."""
    persons = pilot.persons
    weights, group = persons.row_weights() * stands_for[pilot.given_rows], persons.group_numbers.clip(0)
    weights *= (sizes / np.maximum(np.bincount(group, weights, len(sizes)), 1e-300))[group]
    return Responses(pilot.coding, pilot.grid, replace(persons, weights=weights))


def _by_cluster(part: Responses) -> tuple[pd.DataFrame, pd.Series]:
    """By cluster: the greatest of its persons' groups and predictors and of their negatives, and its weight."""
    persons = part.persons
    assert persons.cluster is not None and persons.cluster_labels is not None
    values = np.where(
        persons.counted, np.vstack([persons.group_numbers, persons.covariates, persons.moderators]), np.nan
    )
    labels = persons.cluster_labels[known := persons.cluster >= 0]
    ends, weights = np.vstack([values, -values]).T[known], persons.row_weights()[known]
    return _merged_clusters((pd.DataFrame(ends, labels), pd.Series(weights, labels)))


def _merged_clusters(*found: tuple[pd.DataFrame, pd.Series]) -> tuple[pd.DataFrame, pd.Series]:
    ends, weights = (pd.concat(each) for each in zip(*found, strict=True))
    by = {"level": list(range(ends.index.nlevels)), "sort": False, "observed": True}
    return ends.groupby(**by).max(), weights.groupby(**by).sum()


def _cluster_persons(found: tuple[pd.DataFrame, pd.Series], reader: Reader) -> Persons:
    """Two made-up persons for each cluster, at its extremes. They show what its own have in common."""
    (ends, weights), roles = found, reader.roles
    greatest, least = np.vsplit(ends.to_numpy().T, 2)
    group, covariates, moderators = np.vsplit(np.hstack([greatest, -least]), [1, 1 + len(roles.covariates.terms)])
    names: list[Hashable] = [*as_names(roles.strata), roles.cluster]
    keys = pd.concat([ends.index.to_frame(index=False).set_axis(names, axis=1)] * 2)
    persons = Persons.read(keys, ~np.isnan(group[0]), cluster=roles.cluster, strata=roles.strata)
    return replace(
        persons,
        roles=replace(roles, stratum_labels=persons.roles.stratum_labels),
        group=None if roles.group is None else np.nan_to_num(group[0], nan=-1).astype(int),
        weights=np.tile(weights.to_numpy() / 2, 2),
        covariates=covariates,
        class_covariates=np.zeros((len(roles.class_covariates.terms), len(keys))),
        moderators=moderators,
    )
