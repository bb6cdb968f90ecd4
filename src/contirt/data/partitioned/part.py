"""One partition, read as a part of the whole table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from contirt.arrays import Array, Matrix, added
from contirt.data.coding import Coding
from contirt.data.frequencies import repeated
from contirt.data.partitioned.pilot import Survey
from contirt.data.partitioned.tasks import Partitions, Result
from contirt.data.persons import Persons
from contirt.data.responses import Responses
from contirt.data.roles import Roles
from contirt.data.tables import read_wide
from contirt.errors import DataError


@dataclass(frozen=True, eq=False)
class PartPersons(Persons):
    """Those of one partition, who know what the sandwich needs of all the others."""

    clusters: tuple[pd.Index, Matrix] | None = None  # their labels, and their rows of the whole's `cluster_sums`
    products: Array | None = None  # the whole's `moderator_products`

    def cluster_sums(self) -> Matrix:
        assert self.clusters is not None and self.cluster_labels is not None
        (labels, sums), rows = self.clusters, np.flatnonzero(self.counted)
        places = labels.get_indexer(self.cluster_labels[rows])
        return sparse.csr_array((np.ones(len(rows)), (rows, places)), (len(self.used), len(labels))) @ sums

    def moderator_products(self) -> Array:
        return super().moderator_products() if self.products is None else self.products


@dataclass(frozen=True, eq=False)
class Reader:
    """Reads some of a table's rows as they would be read among all of them."""

    survey: Survey
    roles: Roles
    scales: Array | None = None  # by which each group's weights come to sum to its size
    changes: tuple[Callable[[Persons], Persons], ...] = ()

    def read(self, frame: pd.DataFrame, coding: Coding) -> Responses:
        """Their responses."""
        frame = self.survey.prepare(frame)
        grid, frame, repeats = repeated(read_wide(frame, coding), frame, self.survey.names)
        persons = Persons.among(frame, (grid.person_counts > 0) | self.survey.counts_everyone, self.roles)
        if persons.weights is not None and self.scales is not None:
            persons = replace(persons, weights=persons.weights * self.scales[persons.group_numbers])
        return Responses(coding, grid, self.changed(persons), repeats=repeats)

    def summed(
        self,
        partitions: Partitions,
        lengths: dict[int, int],
        coding: Coding,
        function: Callable[[Responses], Result],
        merge: Callable[..., Result] = added,
        **known: Any,
    ) -> Result:
        """`function` of each partition's responses, merged. What is `known` of the whole goes to `PartPersons`."""

        def of_part(frame: pd.DataFrame, number: int) -> Result:
            if len(frame) != lengths.get(number):
                raise DataError(CHANGED)
            part = self.read(frame, coding)
            return function(replace(part, persons=PartPersons(**vars(part.persons), **known)))

        found = partitions.merged(of_part, merge)
        assert found is not None
        return found

    def changed(self, persons: Persons) -> Persons:
        """With the `changes` made."""
        for change in self.changes:
            persons = change(persons)
        return persons


CHANGED = (
    "The Dask frame has other rows than when it was first read. Leave its files alone while the fit is in use, and "
    "give any sample a random_state=."
)
