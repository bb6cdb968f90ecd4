"""The items that are pooled together, and the scale on which they are alike.

An item's *traits* are the log of its slope, its mean logit, and the log of its residual variance. A change of θ's unit
or origin moves all items' traits by the same amount, so pooling them cannot pull on θ's scale.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix
from contirt.data.responses import Responses
from contirt.model.parameters import Parameters
from contirt.model.spec import ITEM_PARAMETERS, Spec
from contirt.model.table import ParameterTable

FEWEST_ITEMS = 4
_WIDE_SLOPE, _WIDE_LEVEL = 1.5, 4.0  # on the scale of log α, and of logits
_NOISE_TREND = 0.25  # how far items differ in the trend of log ψ, per SD or level of a moderator
SLOPE, LEVEL, NOISE = range(3)  # in the order of `ITEM_PARAMETERS`


def wants_pooling(responses: Responses) -> bool:
    """What `pool="auto"` chooses."""
    counts, sizes = responses.item_counts, responses.group_sizes
    overall = counts.sum(0) < min(50, responses.nobs / 2)
    within = (counts < np.minimum(50, sizes[:, None] / 2))[counts > 0]  # each group has its own ψ
    return len(overall) >= 10 and bool(overall.any() or within.mean() > 0.5)


def pooled_sets(table: ParameterTable, responses: Responses) -> list[tuple[int, Array]]:
    """Each factor with its continuous items, and with its binary ones. An item on several factors is in none."""
    coding, loads = responses.coding, table.acts.loadings.max(0)
    alone = (loads.sum(1) == 1) & table.measures.any((0, 2)) & table.answered.any(0)
    alone[list(table.variables.carried)] = False
    sets = [
        (factor, np.flatnonzero(alone & loads[:, factor] & kind))
        for factor in range(len(table.factors))
        for kind in (coding.bounded, coding.binary)
    ]
    is_free = (table.free.by_item >= 0).max((0, 1))
    return [(factor, items) for factor, items in sets if len(items) >= FEWEST_ITEMS and is_free[items].any()]


@dataclass(frozen=True, eq=False)
class Bank:
    """Traits as `logs` · log|x| + `plain` · x + `offset`, (items, traits).

    A kind of parameter that blocks share gives one trait, of its mean over them, so the differences that `free=`
    allows are not pooled. Any other kind gives a trait in each block.
    """

    factor: int
    items: Array
    kinds: Array  # (traits,): SLOPE, LEVEL or NOISE
    present: Array
    logs: Matrix
    plain: Matrix
    offset: Array
    signs: Array  # of the free parameters: an item keeps its direction
    gaps: tuple[Matrix, Matrix]  # as `logs` and `plain`: each DIF parameter, in units that no real one exceeds by much
    variances: Matrix  # (free parameters, items): each ψ's share of its item's responses

    @classmethod
    def of(
        cls,
        table: ParameterTable,
        responses: Responses,
        spec: Spec,
        factor: int,
        items: Array,
        at: Parameters,
        centre: Array,
    ) -> Bank:
        """`at` gives each item's direction. `centre` has each block's means of θ, 1 and the covariates."""
        cell, blocks, count = table.layout.numbered(), len(table.blocks), len(items)
        counts = responses.item_counts[table.group_of][:, items]
        shares, signs = counts / counts.sum(0), np.sign(at.loadings[:, items, factor])
        places = table.layout.size * np.arange(blocks)[:, None]
        terms = [
            [(cell.loadings[items, factor], 1.0)],
            [(row[items], signs * mean[:, None]) for row, mean in zip(cell.coefs, centre.T, strict=False)],
            [(cell.psi[items], 1.0)],
        ]
        parts: list[tuple[int, Matrix]] = []
        for kind, own in enumerate(terms):
            if (table.free.cells[:, own[table.layout.factors if kind == LEVEL else 0][0]] >= 0).any():
                is_shared = (spec.classes or blocks) == 1 or ITEM_PARAMETERS[kind] in spec.equal
                apart = ((counts > 0) | bool(spec.classes)) & ~(table.borrows[:, items] & (kind == NOISE))
                for weights in [shares] if is_shared else (np.eye(blocks)[..., None] * apart)[: spec.classes]:
                    parts.append((kind, _combination(own, weights, places, table.free.cells.size)))
        kinds = np.array([kind for kind, _ in parts])
        order = np.arange(len(parts) * count).reshape(len(parts), count).T.ravel()
        by_cell = sparse.vstack([part for _, part in parts], format="csr")[order]
        is_log = np.tile(kinds != LEVEL, count)
        logs, plain = (sparse.diags_array(1.0 * chosen) @ by_cell for chosen in (is_log, ~is_log))
        fixed = np.where((table.free.cells < 0) & np.isfinite(table.values.cells), table.values.cells, 0.0).ravel()
        offset = logs @ np.log(abs(fixed) + (fixed == 0)) + plain @ fixed
        present = (abs(by_cell).sum(1) > 0).reshape(count, -1)
        variances = table.collector @ _combination(terms[NOISE], shares, places, table.free.cells.size).T
        gaps = _gaps(table, responses, spec, factor, items)
        logs, plain = (each @ table.collector.T for each in (logs, plain))
        return cls(factor, items, kinds, present, logs, plain, offset, np.sign(table.average(at)), gaps, variances)

    @cached_property
    def logged(self) -> Array:
        """Which free parameters enter by their logs."""
        return abs(self.logs).sum(0) > 0

    def log_values(self, x: Array) -> Array:
        """log|x| of those, and zero for the rest. It is NaN for one that has changed its sign."""
        return np.log(np.where(self.logged, self.signs * x, 1.0))

    def log_slopes(self, x: Array) -> Array:
        """Its derivative."""
        return self.logged / np.where(self.logged, x, 1.0)

    def traits(self, x: Array) -> Array:
        """(items, traits)."""
        return (self.logs @ self.log_values(x) + self.plain @ x + self.offset).reshape(self.present.shape)

    def jacobian(self, x: Array) -> Matrix:
        """(items × traits, free parameters)."""
        return (self.logs @ sparse.diags_array(self.log_slopes(x)) + self.plain).tocsr()


def _gaps(table: ParameterTable, responses: Responses, spec: Spec, factor: int, items: Array) -> tuple[Matrix, Matrix]:
    """Each freed slope or intercept less that of the item's largest group, and each direct effect per SD."""
    free, unit = table.free, sparse.eye_array(table.size, format="csr")
    largest, found = responses.item_counts[table.group_of][:, items].argmax(0), []
    for name, positions, size in (
        ("alpha", free.loadings[:, items, factor], _WIDE_SLOPE),
        ("b", free.intercepts[:, items], _WIDE_LEVEL),
    ):
        base = np.broadcast_to(positions[largest, np.arange(len(items))], positions.shape)
        differs = (positions != base) & (np.minimum(positions, base) >= 0) & (name in spec.equal)
        found.append((unit[positions[differs]] - unit[base[differs]]) / size)
    direct = free.coefs[:, table.layout.factors + 1 :][..., items]
    if (is_free := direct >= 0).any():
        persons = responses.pilot.persons
        sds = persons.covariates[:, persons.counted].std(1)[np.nonzero(is_free)[1]]
        found[1] = sparse.vstack([found[1], sparse.diags_array(2 * sds / _WIDE_LEVEL) @ unit[direct[is_free]]], "csr")
    if table.layout.moderators:
        found[1] = sparse.vstack([found[1], *_trend_gaps(table, factor, items)], "csr")
    return found[0], found[1]


def _trend_gaps(table: ParameterTable, factor: int, items: Array) -> Iterator[Matrix]:
    """Each freed slope's or intercept's trend, and each log ψ's less the bank's mean one."""
    trends, unit = table.free.trends, sparse.eye_array(table.size, format="csr")
    for positions, size in (
        (trends.loadings[..., items, factor], _WIDE_SLOPE),
        (trends.intercepts[..., items], _WIDE_LEVEL),
    ):
        yield unit[np.unique(positions[positions >= 0])] * (2 / size)
    for positions in np.unique(trends.psi[..., items].reshape(-1, len(items)), axis=0):
        if count := int(np.count_nonzero(positions >= 0)):
            yield sparse.csr_array((np.eye(count) - 1 / count) / _NOISE_TREND) @ unit[positions[positions >= 0]]


def _combination(terms: list, weights: Array, places: Array, size: int) -> Matrix:
    """(items, cells of all blocks): the sum over blocks, by (blocks, items) `weights`, of cells times factors."""
    values = np.array([weights * factors for _, factors in terms])
    columns, item = np.array([places + cells for cells, _ in terms]), np.indices(values.shape)[-1]
    kept = values != 0
    return sparse.csr_array((values[kept], (item[kept], columns[kept])), (weights.shape[1], size))
