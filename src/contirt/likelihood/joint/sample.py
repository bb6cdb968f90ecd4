"""One group's rows, sorted by how many of their logits are hidden: missing, or known only to lie in an interval."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix, gram, spans
from contirt.data.responses import Responses
from contirt.families import family_of
from contirt.families.chances import FAR
from contirt.likelihood.batch import design_of

_VALUES = 2**17  # of one part's largest array


@dataclass(frozen=True, eq=False)
class Part:
    """Rows with equally many hidden logits, along the last axis. Logits are less the sample's centre."""

    values: Array  # (items, rows); zero where hidden
    design: Array  # (1 + covariates, rows). Its first row multiplies the cluster's effects too
    weights: Array
    hidden: Array  # (slots, rows): their items
    ends: Array  # (2, slots, rows): their intervals, which for a missing one are the whole line
    persons: Array | None  # None if the rows only stand in for others
    cluster: Array | None = None

    @cached_property
    def terms(self) -> Array:
        """The positions, among the flattened (slots, rows), of the hidden logits that have an interval."""
        return np.flatnonzero(abs(self.ends).min(0) < FAR)

    @property
    def has_terms(self) -> bool:
        """Whether there are any."""
        return len(self.terms) > 0

    @cached_property
    def cuts(self) -> tuple[Array, Array | None]:
        """Their ends and signs, as a `Chance` takes them. If all are open at one end, that is half the work."""
        low, high = ends = self.ends.reshape(2, -1)[:, self.terms]
        if (abs(ends).max(0) < FAR).any():
            return ends, None
        return np.where(high < FAR, high, low)[None], np.where(high < FAR, 1.0, -1.0)

    @cached_property
    def places(self) -> Array:
        """The hidden logits' positions in `values`, flattened."""
        return self.hidden * self.values.shape[1] + np.arange(self.values.shape[1])

    @cached_property
    def pairs(self) -> Array:
        """(slots, slots, rows): their positions in a flattened (items, items) matrix."""
        return self.hidden[:, None] * len(self.values) + self.hidden

    @cached_property
    def cluster_places(self) -> tuple[Array, Array]:
        """Those in a flattened (clusters, items) array, and those of `pairs` in (clusters, items, items)."""
        assert self.cluster is not None
        return self.cluster * len(self.values) + self.hidden, self.cluster * len(self.values) ** 2 + self.pairs

    def spread(self, values: Array) -> Array:
        """(slots, rows) as (items, rows), with zeros elsewhere."""
        result = np.zeros(self.values.shape)
        result.put(self.places, values)
        return result


@dataclass(frozen=True, eq=False)
class Sample:
    """A group of responses. With `cluster_weights` its rows are nested in clusters."""

    rows: list[Part]
    centre: Array
    cluster_weights: Array | None
    of_clusters: Array  # the items that have one response in each cluster

    @classmethod
    def of(cls, responses: Responses, group: int, centre: Array, of_clusters: Array | None) -> Sample:
        """It has two levels if `of_clusters` is given."""
        persons, coded = responses.persons, responses.group_grids[group].table()
        members, items = np.arange(len(persons.used))[responses.members[group]], np.arange(len(coded))
        family, weights = family_of(responses.codings[group], items.tolist()), persons.row_weights()[members]
        ends = np.array(family.interval(items[:, None], coded)) - centre[:, None]
        cluster = cluster_weights = None
        if of_clusters is not None and persons.units is not None:
            _, first, cluster = np.unique(persons.units.of_rows[members], True, True)
            cluster_weights = weights[first]
            for item in np.flatnonzero(of_clusters):
                given = np.flatnonzero(~np.isnan(coded[item]))
                ends[:, item, np.delete(given, np.unique(cluster[given], True)[1])] = np.nan
        is_hidden, design = ends[0] != ends[1], design_of(persons.covariates[:, members])
        values = np.where(is_hidden, 0.0, ends[0])
        ends = np.clip(np.where(np.isnan(ends), np.reshape([-FAR, FAR], (2, 1, 1)), ends), -FAR, FAR)
        counts, parts = is_hidden.sum(0), []
        for count in np.unique(counts).tolist():
            alike = np.flatnonzero(counts == count)
            for span in spans(len(alike), max(_VALUES / max(count**2, len(items)), 32)):
                rows = alike[span]
                hidden = np.nonzero(is_hidden[:, rows].T)[1].reshape(len(rows), count).T.copy()
                own = values[:, rows], design[:, rows], weights[rows], hidden, ends[:, hidden, rows], members[rows]
                parts.append(Part(*own, None if cluster is None else cluster[rows]))
        return cls(parts, centre, cluster_weights, np.full(len(items), False) if of_clusters is None else of_clusters)

    @cached_property
    def reduced(self) -> list[Part]:
        """The same likelihood, with a few made-up rows in place of those that hide nothing."""
        whole = [part for part in self.rows if not len(part.hidden)]
        size = len(self.centre) + len(self.rows[0].design) + self.clusters
        if sum(len(part.weights) for part in whole) < 2 * size:
            return self.rows
        return [self._stand_in(whole), *(part for part in self.rows if len(part.hidden))]

    def _stand_in(self, whole: list[Part]) -> Part:
        """A row for each cluster's mean, and a few that have the cross-products and the weight that are left."""
        columns, size = [np.vstack([part.design, part.values]) for part in whole], len(whole[0].design)
        means, weights, kept = np.empty((len(columns[0]), 0)), np.empty(0), np.empty(0, dtype=int)
        if self.cluster_weights is not None:
            sums = np.sum([own @ self.members(part) for own, part in zip(columns, whole, strict=True)], 0)
            means, kept = sums / np.maximum(sums[0], 1), np.flatnonzero(sums[0])
            columns = [own - means[:, part.cluster] for own, part in zip(columns, whole, strict=True)]
            means, weights = means[:, kept] * np.sqrt(sums[0, kept]), self.cluster_weights[kept]
        products = np.sum([gram(own * np.sqrt(part.weights)) for own, part in zip(columns, whole, strict=True)], 0)
        each = (sum(part.weights.sum() for part in whole) - weights.sum()) / len(products)
        variances, axes = np.linalg.eigh(products / each)
        rows = np.hstack([means, axes * np.sqrt(np.maximum(variances, 0))])
        hidden, weights = np.empty((0, rows.shape[1]), dtype=int), np.append(weights, np.full(len(axes), each))
        cluster = None if self.cluster_weights is None else np.pad(kept, (0, len(axes)))
        return Part(rows[size:], rows[:size], weights, hidden, np.array([hidden] * 2), None, cluster)

    @property
    def clusters(self) -> int:
        """Their number; zero with one level."""
        return 0 if self.cluster_weights is None else len(self.cluster_weights)

    @cached_property
    def sizes(self) -> Array:
        """The rows in each cluster."""
        return np.bincount(np.concatenate([part.cluster for part in self.rows]))

    @cached_property
    def weight(self) -> float:
        """Of all rows."""
        return float(sum(part.weights.sum() for part in self.rows))

    @cached_property
    def design_roots(self) -> list[Array]:
        """Square roots of the design's weighted cross-products: within any clusters, and between them."""
        levels = [np.sum([gram(part.design * np.sqrt(part.weights)) for part in self.rows], 0)]
        if self.cluster_weights is not None:
            sums = np.sum([part.design @ self.members(part) for part in self.rows], 0)
            between = gram(sums * np.sqrt(self.cluster_weights / self.sizes))
            levels = [levels[0] - between, between]
        return [axes * np.sqrt(np.maximum(values, 0)) for values, axes in map(np.linalg.eigh, levels)]

    def members(self, part: Part) -> Matrix:
        """(rows, clusters): the first row of the design, in each row's cluster."""
        if part not in self._members:
            starts = np.arange(len(part.weights) + 1)
            self._members[part] = sparse.csr_array(
                (part.design[0], part.cluster, starts), (len(starts) - 1, self.clusters)
            )
        return self._members[part]

    @cached_property
    def _members(self) -> dict[Part, Matrix]:
        return {}
