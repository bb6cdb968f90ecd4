"""Dealing out afresh what a test compares persons by, within what the design allows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

from contirt.arrays import Array
from contirt.data.grid import Grid
from contirt.data.persons import Persons
from contirt.data.responses import Responses
from contirt.errors import DataError

# Fields of `Persons`.
COMPARED = {"group": "the group labels", "covariates": "the covariates", "moderators": "the moderators"}
FEWEST_ARRANGEMENTS = 40  # each may tie with its mirror image, so with fewer no p-value is sure to reach 0.05
LEAST_MOVABLE = 0.1  # of the persons


@dataclass(frozen=True, eq=False)
class _Exchange:
    """Units, which are persons or whole clusters, that swap their `terms` with others of their pool."""

    terms: Array  # positions among the rows of what is compared
    unit: Array  # of each counted person
    values: Array  # (terms, units)
    pool: Array  # of each unit. They are sorted by it
    name: str

    @classmethod
    def of(cls, values: Array, chosen: Array, unit: Array, pool: Array, name: str) -> _Exchange:
        """`values`, `unit` and `pool` are by person, and `chosen` flags the terms."""
        terms = np.flatnonzero(chosen)
        first, unit = np.unique([pool, unit], True, True, axis=1)[1:]
        return cls(terms, unit, values[np.ix_(terms, first)], pool[first], name)

    def drawn(self, rng: np.random.Generator) -> Array:
        """(terms, persons)."""
        return self.values[:, np.argsort(self.pool + rng.random(len(self.pool)))[self.unit]]

    def require_room(self, what: str) -> None:
        """Refuse a design in which few arrangements differ from the observed one, or all differ little."""
        kinds, counts = np.unique(np.vstack([self.pool, self.values]), return_counts=True, axis=1)
        arrangements = np.exp(min(gammaln(np.bincount(self.pool) + 1).sum() - gammaln(counts + 1).sum(), 50))
        movable = (np.bincount(kinds[0].astype(int)) > 1)[self.pool[self.unit]].mean()
        if round(arrangements) < FEWEST_ARRANGEMENTS:
            cause = f"have only {arrangements:.0f} arrangement(s), and a test needs {FEWEST_ARRANGEMENTS}"
        elif movable < LEAST_MOVABLE:
            cause = f"can change for only {movable:.1%} of the persons"
        else:
            return
        raise DataError(
            f"The design leaves too little to permute: {self.name}, {what} {cause}. Leave permutations= out, or "
            "choose clusters or strata that leave more to exchange."
        )


@dataclass(frozen=True, eq=False)
class Shuffle:
    """Of some fields of `persons`, which move together. All else stays with the responses."""

    persons: Persons
    compared: tuple[str, ...]
    exchanges: tuple[_Exchange, ...]

    @classmethod
    def of(cls, persons: Persons, compared: tuple[str, ...], strata: Array | None) -> Shuffle:
        """What is constant within clusters moves among them, and the rest within them; both within `strata`, by row."""
        rows = np.flatnonzero(persons.counted)
        values, each = np.vstack([getattr(persons, name) for name in compared])[:, rows], np.arange(len(rows))
        stratum = np.zeros(len(rows), dtype=int) if strata is None else np.unique(strata[rows], return_inverse=True)[1]
        where = "" if strata is None else " within strata"
        if persons.roles.cluster is None or persons.cluster is None:
            ways = [(np.full(len(values), True), each, stratum, f"among persons{where}")]
        else:
            first, cluster = np.unique([stratum, persons.cluster[rows]], True, True, axis=1)[1:]
            is_whole = (values == values[:, first[cluster]]).all(1)
            ways = [
                (is_whole, cluster, stratum, f"among whole clusters{where}"),
                (~is_whole, each, cluster, "within clusters"),
            ]
        exchanges = tuple(_Exchange.of(values, *way) for way in ways if way[0].any())
        for exchange in exchanges:
            exchange.require_room(_in_words(compared))
        return cls(persons, compared, exchanges)

    def __str__(self) -> str:
        return f"{_in_words(self.compared)} {' and '.join(exchange.name for exchange in self.exchanges)}"

    def drawn(self, seed: int | None) -> Persons:
        """One permutation, or with no seed the persons as they are."""
        if seed is None:
            return self.persons
        fields = {name: getattr(self.persons, name).copy() for name in self.compared}
        rng, terms = np.random.default_rng(seed), [term for own in fields.values() for term in np.atleast_2d(own)]
        for exchange in self.exchanges:
            for term, values in zip(exchange.terms, exchange.drawn(rng), strict=True):
                terms[term][self.persons.counted] = values
        return replace(self.persons, **fields).normalised()


def _in_words(compared: tuple[str, ...]) -> str:
    return " and ".join(COMPARED[name] for name in compared)


def on_one_grid(responses: Responses, rng: np.random.Generator) -> Responses:
    """With each item on the coarsest grid that any group has, so that a response means the same under every label."""
    coding, raw, group = responses.coding, responses.raw(), responses.persons.group
    assert group is not None
    steps = np.array([each.step for each in responses.codings])
    common = replace(coding, group_steps={None: steps.max(0)}).within(None)
    own = _at_responses(raw, steps, group)
    step, origin, low, high = map(raw.per_item, (common.step, common.origin, coding.low, coding.high))
    # A response stands for half its own step to either side, which may straddle two of the coarser values.
    spread = raw.values + own * rng.uniform(-0.5, 0.5, raw.values.shape)
    values = np.where(own < step, np.clip(origin + step * np.round((spread - origin) / step), low, high), raw.values)
    coded = common.encode(raw.with_values(values), responses.persons.index.__getitem__)
    return replace(responses, coding=common, grid=raw.with_values(coded))


def _at_responses(grid: Grid, values: Array, group: Array) -> Array:
    """(groups, items) `values`, lined up with those of the grid."""
    return values[grid.per_person(group), grid.per_item(np.arange(values.shape[1]))]
