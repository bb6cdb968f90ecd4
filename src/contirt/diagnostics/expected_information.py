"""Exact scores and expected information of any cells of the linear model, whether they are free or not.

A cell moves the covariance of the logits by ab' + ba' and their mean by a (c · design). The vectors a, b and c come
from short lists, so all that is needed of a pattern of answered items is its precision between members of a list.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from contirt.arrays import Array, dense, gram, spans
from contirt.diagnostics.saturated import distinct_patterns
from contirt.inference.solution import Solution
from contirt.likelihood.batch import design_of
from contirt.likelihood.component import Component
from contirt.likelihood.gaussian import NormalPosterior, normal_errors
from contirt.model.parameters import Parameters


@dataclass(frozen=True, eq=False)
class Moves:
    """What each of some cells does. The covariance moves by `size` (ab' + ba')."""

    a: Array  # positions in the list of vectors
    b: Array
    size: Array
    c: Array  # a position among the predictors' means, of which the last is zero

    def __getitem__(self, chosen: Array | slice) -> Moves:
        return Moves(self.a[chosen], self.b[chosen], self.size[chosen], self.c[chosen])


class LinearGroup:
    """One group of a fit in which every response is a normal logit."""

    def __init__(self, solution: Solution, group: int, stated: Parameters | None = None) -> None:
        """`stated` are its estimates in another layout."""
        self.parameters = parameters = (solution.parameters if stated is None else stated)[group]
        layout, effects = parameters.layout, parameters.total_effects()
        self.items, self.factors, self.terms = layout.items, layout.factors, 1 + layout.covariates
        reach = parameters.loadings @ effects
        with_theta = reach @ parameters.disturbance @ effects.T
        self.vectors = np.hstack([np.eye(layout.items), reach, with_theta])
        # Each predictor's mean given the design.
        self.means = np.vstack([effects @ parameters.paths[:, layout.factors :], np.eye(self.terms + 1, self.terms)])
        self._sum_patterns(solution, group, with_theta @ parameters.loadings.T + parameters.residual_cov())
        self._sum_residuals(solution, group)

    def _sum_patterns(self, solution: Solution, group: int, cov: Array) -> None:
        size = self.vectors.shape[1]
        row, column = np.triu_indices(size)
        self._pair = np.empty((size, size), dtype=int)
        self._pair[row, column] = self._pair[column, row] = np.arange(len(row))
        seen, pattern = _patterns(solution, group)
        # The sums over a single pattern are products of two factors, which are kept apart.
        self._is_single, length = len(seen) == 1, len(self.means)
        self._precision = np.zeros(len(row))
        if not self._is_single:
            self._by_design, self._products = np.zeros((len(row), length, length)), np.zeros((len(row),) * 2)
        for span, design in _designs(
            solution, group, pattern, spans(len(seen), max(2**20 / (size + length) ** 2, 200))
        ):
            both = seen[span, :, None] & seen[span, None, :]
            precision = np.linalg.inv(np.where(both, cov, np.eye(len(cov)))) * both
            among = (self.vectors.T @ precision @ self.vectors)[:, row, column].T
            counts, design = design[:, 0, 0], self.means @ design @ self.means.T
            self._precision += among @ counts
            if self._is_single:
                self._among, self._design, self._count = among[:, 0], design[0], counts[0]
                return
            self._products += gram(among * np.sqrt(counts))
            for rows in spans(len(row), 2**22 / length**2):
                self._by_design[rows] += np.tensordot(among[rows], design, 1)

    def _sum_residuals(self, solution: Solution, group: int) -> None:
        component = Component(solution.evaluated[group])
        squares = np.zeros((self.items,) * 2)
        sums = np.zeros((self.items, self.terms))
        for batch in (batch for batch in solution.problem.batches.reduced if batch.group == group):
            errors = normal_errors(component, batch, NormalPosterior(component, batch).mean)
            u = errors / batch.grid.per_item(component.psi)  # the precision times the residuals
            squares += gram(batch.grid.matrix(u * batch.grid.per_person(np.sqrt(batch.weights))))
            sums += batch.grid.matrix(u) @ (batch.design * batch.weights).T
        self._excess = self.vectors.T @ squares @ self.vectors - self._precision[self._pair]
        self._sums = self.vectors.T @ sums @ self.means.T

    def regressions(self, target: Array, predictor: Array) -> Moves:
        """Of items, or of factors numbered after them, on (θ, 1, covariates)."""
        on_factor = predictor < self.factors
        b = np.where(on_factor, self.items + self.factors + predictor, 0)
        return Moves(target, b, 1.0 * on_factor, predictor)

    def covariances(self, first: Array, second: Array, size: Array | float = 1.0) -> Moves:
        """Between the residuals of items, or of factors numbered after them."""
        return Moves(first, second, np.full(len(first), size), np.full(len(first), -1))

    def cells(self) -> Moves:
        """Of every cell of the layout, in order."""
        shapes, items = self.parameters.layout.shapes, self.items
        predictor, item = np.indices(shapes["coefs"]).reshape(2, -1)
        factor, cause = np.indices(shapes["paths"]).reshape(2, -1)
        among = np.array(self.parameters.layout.correlated, dtype=int)
        factor_pairs, item_pairs = (np.indices(shapes[name]).reshape(2, -1) for name in ("disturbance", "residual"))
        return joined(
            self.regressions(item, predictor),
            self.covariances(np.arange(items), np.arange(items), 0.5),
            self.regressions(items + factor, cause),
            self.covariances(items + factor_pairs[0], items + factor_pairs[1], 0.5),
            self.covariances(among[item_pairs[0]], among[item_pairs[1]], 0.5),
        )

    def score(self, moves: Moves) -> Array:
        """The derivative of the log-likelihood."""
        return moves.size * self._excess[moves.a, moves.b] + self._sums[moves.a, moves.c]

    def information(self, one: Moves, other: Moves, *, crossed: bool = True) -> Array:
        """Between each of `one` and each of `other`; without `crossed`, between those in the same position."""
        a, b, size, c = (part[:, None] if crossed else part for part in (one.a, one.b, one.size, one.c))
        pair = self._pair
        spread = self._product(pair[a, other.a], pair[b, other.b]) + self._product(pair[a, other.b], pair[b, other.a])
        both = pair[a, other.a]
        shift = self._among[both] * self._design[c, other.c] if self._is_single else self._by_design[both, c, other.c]
        return size * other.size * spread + shift

    def _product(self, left: Array, right: Array) -> Array:
        return self._count * self._among[left] * self._among[right] if self._is_single else self._products[left, right]


def joined(*parts: Moves) -> Moves:
    """One after another."""
    return Moves(*(np.concatenate([getattr(part, name) for part in parts]) for name in ("a", "b", "size", "c")))


def _patterns(solution: Solution, group: int) -> tuple[Array, Array]:
    """Each pattern of answered items, and each person's among them."""
    grid = solution.responses.group_grids[group]
    if solution.responses.moments or grid.complete:
        return np.full((1, grid.shape[0]), True), np.zeros(grid.shape[1], dtype=int)
    return distinct_patterns(~np.isnan(grid.table()))


def _designs(solution: Solution, group: int, pattern: Array, parts: Iterator[slice]) -> Iterator[tuple[slice, Array]]:
    """Some patterns at a time, and for each the weighted sums of products of its persons' designs."""
    responses, persons = solution.responses, solution.responses.persons
    if responses.moments:
        yield slice(1), np.full((1, 1, 1), float(responses.nobs))
        return
    order = np.argsort(pattern, kind="stable")
    pattern, members = pattern[order], np.arange(len(persons.index))[responses.members[group]][order]
    terms, weights = 1 + len(persons.covariates), persons.row_weights()
    for span in parts:
        start, stop = np.searchsorted(pattern, [span.start, span.stop])
        sums = np.zeros(((span.stop - span.start) * terms, terms))
        for some in spans(stop - start, 2**20 / terms):
            chosen, place = members[start:stop][some], pattern[start:stop][some] - span.start
            design = design_of(persons.covariates[:, chosen]).T
            person, term = np.nonzero(design)
            values = design[person, term] * weights[chosen][person]
            sums += dense(
                sparse.coo_array((values, (place[person] * terms + term, person)), (len(sums), len(chosen))) @ design
            )
        yield span, sums.reshape(-1, terms, terms)
