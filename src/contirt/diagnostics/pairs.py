"""Score tests of a residual covariance between two items."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix, gram, spans
from contirt.data.grid import DenseGrid, Grid, SparseGrid
from contirt.diagnostics.score_tests import ScoreTests, can_adjust, exact_passes, score_tests
from contirt.diagnostics.slopes import Slopes
from contirt.errors import ModelError
from contirt.inference.solution import Solution

_PAIR_VALUES = 2**21  # per span of persons
# Past so many pairs × parameters the tests do not allow for the estimates, in which any one pair has little say.
_MOST_DENSE, _MOST_SPARSE = 1e6, 2e7
SHORT = 85  # items: in a longer test, the estimates absorb little of any one pair
_COMMON = 0.2  # a pair with a smaller share of the persons has too few simulated ones to give its variance
_MOST_CLUSTERED = 1e10  # pairs × persons × factors in a wide table, where clusters rule out matrix products

# Two diagnostics need the tests over all blocks, which take a pass over the persons. Small ones live with their fit.
_KEPT: WeakKeyDictionary[Solution, ScoreTests] = WeakKeyDictionary()
_MOST_KEPT = 100_000


@dataclass(frozen=True, eq=False)
class Pairs:
    """Pairs of items, each once, in the order of the upper triangle."""

    first: Array
    second: Array
    items: int

    @classmethod
    def of(cls, grid: Grid) -> Pairs:
        """Every pair; in sparse data, those that someone answered."""
        size = grid.shape[0]
        if isinstance(grid, DenseGrid):
            first, second = np.triu_indices(size, 1)
            return cls(first, second, size)
        seen = grid.matrix(np.ones(len(grid.values), dtype=np.float32))
        first, second = np.nonzero(np.triu((seen @ seen.T).toarray(), 1))
        return cls(first, second, size)

    def __len__(self) -> int:
        return len(self.first)

    def of_matrix(self, matrix: Array) -> Array:
        """Each pair's element of an (items, items) matrix."""
        return matrix[self.first, self.second]

    @cached_property
    def _lookup(self) -> Array:
        table = np.zeros((self.items,) * 2, dtype=np.int32)
        table[self.first, self.second] = table[self.second, self.first] = np.arange(len(self))
        return table

    def scores(self, grid: Grid, values: Array, weights: Array) -> Iterator[tuple[Array | slice, Matrix]]:
        """Some persons, and for them (pairs, persons): the sum over nodes of `weights` times a pair's two `values`."""
        if isinstance(grid, SparseGrid):
            yield from self._sparse_scores(grid, values, weights)
            return
        if len(self) < self.items * (self.items - 1) // 2:  # those of sparse data, laid out densely
            for span in spans(grid.shape[1], _PAIR_VALUES / max(len(self) * len(values), 1)):
                part = values[..., span]
                yield span, np.einsum("qpn,qpn,qn->pn", part[:, self.first], part[:, self.second], weights[:, span])
            return
        for span in spans(grid.shape[1], max(_PAIR_VALUES / 4 / max(len(self), 1), min(32, 2**23 / max(len(self), 1)))):
            part, result, start = values[..., span], np.empty((len(self), span.stop - span.start)), 0
            for item in range(self.items - 1):
                out = result[start : (start := start + self.items - 1 - item)]
                np.einsum("qn,qjn->jn", part[:, item] * weights[:, span], part[:, item + 1 :], out=out)
            yield span, result

    def _sparse_scores(self, grid: SparseGrid, values: Array, weights: Array) -> Iterator[tuple[Array, Matrix]]:
        counts = np.diff(grid.starts)
        for count in np.unique(counts[counts > 1]):
            alike, (left, right) = np.flatnonzero(counts == count), np.triu_indices(count, 1)
            for span in spans(len(alike), _PAIR_VALUES / (count * max(count / 2, len(values)))):
                persons = alike[span]
                slots = grid.starts[persons, None] + np.arange(count)
                own, items = values.T[slots], grid.item[slots]
                products = ((own * weights.T[persons, None]) @ own.mT)[:, left, right]
                pair, starts = self._lookup[items[:, left], items[:, right]], len(left) * np.arange(len(persons) + 1)
                yield persons, sparse.csc_array((products.ravel(), pair.ravel(), starts), (len(self), len(persons)))


def adjusts(solution: Solution, pairs: Pairs, blocks: int) -> bool:
    """Whether the tests of these pairs, in each of so many blocks, allow for the estimates."""
    most = _MOST_DENSE if isinstance(solution.responses.grid, DenseGrid) else _MOST_SPARSE
    is_needed = len(pairs) * solution.table.size <= most * len(solution.table.blocks)
    return is_needed and can_adjust(solution, blocks * len(pairs))


def pair_tests(
    solution: Solution,
    pairs: Pairs,
    *,
    by_block: bool = False,
    watch: Callable[[list[Slopes], Array], None] | None = None,
) -> ScoreTests:
    """A test for each pair, in residual SDs over all blocks, or `by_block` in logits, one block after another.

    `watch` is shown each batch of the fitted persons, and their positions.
    """
    if not by_block and watch is None and solution in _KEPT:
        return _KEPT[solution]
    responses, blocks = solution.responses, len(solution.table.blocks) if by_block else 1
    needs_expected = by_block or not solution.table.family.has_variance.all()
    variance, overlap = np.zeros((2, blocks, len(pairs)))

    def parts(slopes: list[Slopes], persons: Array | None) -> Iterator[tuple[int, Array, Array]]:
        """Each block, and at its points the responses' slopes and the persons' weights."""
        weights, grid = slopes[0].batch.weights, slopes[0].batch.item_grid
        if persons is not None and watch is not None:
            watch(slopes, persons)
        for members in [[each] for each in slopes] if by_block else [slopes]:
            block, unit = (members[0].block, members[0].batch.grid.per_item(members[0].sd)) if by_block else (0, 1.0)
            if persons is not None and needs_expected:
                # With precision P, a normal score has the variance P_jj P_kk + P_jk².
                root = grid.per_person(np.sqrt(weights))
                own, shared = sum(each.variances() for each in members) / unit**2 * root
                for part in own, shared:
                    variance[block] += pairs.of_matrix(gram(grid.matrix(part)))
                if adjust:
                    seen = (own > 0) * root * grid.per_person(np.sqrt(sum(each.weights.sum(0) for each in members)))
                    overlap[block] += pairs.of_matrix(gram(grid.matrix(seen)))
            values = np.concatenate([each.by_mean / unit for each in members])
            yield block, values, np.concatenate([each.weights for each in members])

    def scorer(slopes: list[Slopes], persons: Array | None) -> Iterator[tuple[Array | slice, int, Matrix]]:
        for block, values, weights in parts(slopes, persons):
            for chosen, scores in pairs.scores(slopes[0].batch.item_grid, values, weights):
                yield chosen, block * len(pairs), scores

    adjust, is_dense = adjusts(solution, pairs, blocks), isinstance(responses.grid, DenseGrid)
    if is_dense and not adjust and responses.persons.cluster is None and pairs.items > SHORT:
        tests = _by_products(solution, pairs, blocks, parts)
    else:
        if is_dense and not adjust and len(pairs) * responses.nobs * solution.table.layout.factors > _MOST_CLUSTERED:
            raise ModelError(
                f"Testing {len(pairs):,} pairs of items on {responses.nobs:,} persons one by one would take too long. "
                "Fit fewer items at a time, or a sample of the persons or clusters."
            )
        tests = score_tests(solution, scorer, blocks * len(pairs), adjust=adjust)
    expected = variance.ravel() * tests.retained[:, 0]
    if adjust:
        expected = np.where(overlap.ravel() >= _COMMON * responses.nobs, tests.expected[:, 0, 0], expected)
    tests = replace(tests, expected=expected[:, None, None])
    if not by_block and len(pairs) <= _MOST_KEPT:
        _KEPT[solution] = tests
    return tests


def _by_products(
    solution: Solution,
    pairs: Pairs,
    blocks: int,
    parts: Callable[[list[Slopes], Array | None], Iterator[tuple[int, Array, Array]]],
) -> ScoreTests:
    """Unadjusted tests of a long, dense test from products of items × persons matrices, with no score of a person.

    A score is the product of two mean slopes, plus their posterior covariance. The variance leaves that out: in a long
    test it is small, and it only centres the product.
    """
    total, squares = np.zeros((2, blocks, len(pairs)))
    for found in exact_passes(solution, solution.responses)[1]:
        for block, values, weights in parts(Slopes.of(found), found.batch.persons):
            share = np.maximum(weights.sum(0), 1e-300)
            mean = np.einsum("qjn,qn->jn", values, weights)
            squares[block] += pairs.of_matrix(gram(mean**2 * (found.batch.weights / share)))
            values *= np.sqrt(weights * found.batch.weights)[:, None]
            total[block] += pairs.of_matrix(gram(values.swapaxes(0, 1).reshape(pairs.items, -1)))
    return ScoreTests.unadjusted(total.reshape(-1, 1), squares.reshape(-1, 1, 1))
