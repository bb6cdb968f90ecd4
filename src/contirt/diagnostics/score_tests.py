"""Score tests of parameters that the model leaves out, allowing for those that it estimated.

A person's score g for a new parameter is replaced by g - βs, where s is their score for the estimated ones and β is
the regression of g on s under the model. The variance of the total is then taken from the data, by persons or
clusters, so it holds under heavy tails and weights. β is found on simulated persons, since a regression on the data
itself would understate that variance when tails are heavy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.special import chdtrc

from contirt.arrays import Array, Matrix, dense, diagonal, gram, outer
from contirt.data.grid import DenseGrid
from contirt.data.responses import Responses
from contirt.diagnostics.slopes import Slopes
from contirt.diagnostics.twin import simulated_twin
from contirt.inference.solution import Solution
from contirt.likelihood.objective import Objective
from contirt.likelihood.passes import Pass
from contirt.likelihood.problem import Problem
from contirt.likelihood.scores import scale_persons

# From a batch under each of its blocks, and its persons' positions (None if they are simulated), pieces of the new
# scores: some of the persons, the first row that the piece fills, and (rows, persons). Only the tests of one kind
# may be split into pieces by row.
Scorer = Callable[[list[Slopes], Array | None], Iterable[tuple[Array | slice, int, Matrix]]]

ABSORBED = 1e-5  # a score with less of its variance left than this belongs to a parameter that is free already
_SIMULATED, _SIMULATED_PER_PARAMETER = 10_000, 30


@dataclass(frozen=True, eq=False)
class ScoreTests:
    """Each test has one or more kinds of score."""

    plain: Array  # (tests, kinds): the total score
    total: Array  # the same, less what the estimated parameters account for
    observed: Array  # (tests, kinds, kinds): its variance in the data
    expected: Array  # and under the model, were the persons independent and equally weighted
    retained: Array  # (tests, kinds): the share of the score's variance that the estimated parameters leave

    @property
    def exists(self) -> Array:
        """(tests, kinds): whether there is anything to test."""
        return self.retained > ABSORBED

    def chi_square(self, discrete: Array) -> tuple[Array, Array, Array]:
        """Statistics, degrees of freedom and p-values; NaN where there is nothing to test.

        The data understates the variance of a `discrete` test if a rare outcome happens not to occur, so those take
        whichever variance gives the smaller statistic.
        """
        statistic, df = self._quadratic(self.observed)
        if discrete.any():
            statistic = np.where(discrete, np.minimum(statistic, self._quadratic(self.expected)[0]), statistic)
        statistic = np.where(df > 0, statistic, np.nan)
        return statistic, df, chdtrc(np.maximum(df, 1), statistic)

    def z(self, discrete: Array) -> Array:
        """(tests, kinds): each score over its standard error, with the same care for `discrete` tests."""
        variance = np.maximum(diagonal(self.observed), diagonal(self.expected) * discrete[:, None])
        return self.total / np.sqrt(np.where(self.exists & (variance > 0), variance, np.nan))

    def _quadratic(self, cov: Array) -> tuple[Array, Array]:
        usable = self.exists & (diagonal(cov) > 0)
        scale = usable / np.sqrt(np.where(usable, diagonal(cov), 1))
        z = self.total * scale
        if z.shape[1] == 1:
            return z[:, 0] ** 2, usable[:, 0] * 1
        values, vectors = np.linalg.eigh(cov * outer(scale))
        kept = values > ABSORBED
        return (np.einsum("tk,tkm->tm", z, vectors) ** 2 * kept / np.where(kept, values, 1)).sum(1), kept.sum(1)


def score_tests(solution: Solution, scorer: Scorer, tests: int, kinds: int = 1, *, adjust: bool = True) -> ScoreTests:
    """The tests of the scores that `scorer` gives, kind by kind. Without `adjust`, β is taken as zero."""
    data = _gather(solution, solution.responses, scorer, _Sums(tests, kinds, solution.table.size * adjust))
    plain, seen = data.total.reshape(kinds, tests).T, diagonal(data.squares) > 0
    if not adjust:
        return ScoreTests(plain, plain, data.squares, np.full(data.squares.shape, np.nan), 1.0 * seen)
    twin = simulated_twin(solution, max(_SIMULATED, _SIMULATED_PER_PARAMETER * data.size))
    model = _gather(solution, twin, scorer, _Sums(tests, kinds, data.size))
    beta = regress(model.cross, model.products, solution.held[: data.size])
    left = model.variance(beta)
    whole = diagonal(model.squares)
    retained = seen * np.divide(diagonal(left), whole, out=np.ones(whole.shape), where=whole > 0)
    total = (data.total - beta @ data.gradient).reshape(kinds, tests).T
    return ScoreTests(plain, total, data.variance(beta), left, retained)


def regress(cross: Array, information: Array, fixed: Array) -> Array:
    """`cross` times the inverse of `information`, leaving out the `fixed` parameters."""
    beta, kept = np.zeros(cross.shape), np.flatnonzero(~fixed & (np.diag(information) > 0))
    if len(kept):
        sd = np.sqrt(np.diag(information)[kept])
        correlation = information[np.ix_(kept, kept)] / outer(sd) + 1e-10 * np.eye(len(kept))
        beta[:, kept] = linalg.cho_solve(linalg.cho_factor(correlation), (cross[:, kept] / sd).T).T / sd
    return beta


class _Sums:
    """Sums, and sums of products, of the new scores and of the `size` old ones."""

    def __init__(self, tests: int, kinds: int, size: int) -> None:
        self.tests, self.kinds, self.size = tests, kinds, size
        self.total, self.gradient = np.zeros(tests * kinds), np.zeros(size)
        self.squares = np.zeros((tests, kinds, kinds))
        self.cross, self.products = np.zeros((tests * kinds, size)), np.zeros((size, size))

    def add_products(self, start: int, new: Matrix, old: Matrix | None, used: Array | slice = slice(None)) -> None:
        """Add those of some independent units, which are the columns. `old` has the rows that are `used`."""
        count = new.shape[0] // self.kinds
        parts = [new] if self.kinds == 1 else [new[k * count : (k + 1) * count] for k in range(self.kinds)]
        for k, m in np.ndindex(self.kinds, self.kinds):
            self.squares[start : start + count, k, m] += _row_products(parts[k], parts[m])
        if old is not None:
            self.cross[start : start + new.shape[0], used] += dense(new @ old.T)

    def variance(self, beta: Array) -> Array:
        """(tests, kinds, kinds): the sum of the products of g - βs."""
        shape = self.kinds, self.tests, self.size
        half = np.einsum("ktp,mtp->tkm", beta.reshape(shape), (beta @ self.products / 2 - self.cross).reshape(shape))
        return self.squares + half + half.mT


def _row_products(left: Matrix, right: Matrix) -> Array:
    if isinstance(left, np.ndarray):
        return np.einsum("rn,rn->r", left, right)
    if left is right and left.format == "csc":
        return np.bincount(left.indices, left.data**2, left.shape[0])
    return left.multiply(right).sum(1)


def exact_passes(solution: Solution, responses: Responses) -> tuple[Objective, Iterator[Pass]]:
    """These persons at the estimates, by the default integration: a coarse rule, such as Laplace's, biases scores."""
    problem = Problem.of(responses, solution.table, like=solution.problem)
    return problem.objective, problem.passes(solution.x, solution.sites if responses is solution.responses else None)


def _gather(solution: Solution, responses: Responses, scorer: Scorer, sums: _Sums) -> _Sums:
    """One pass over the fitted persons, or over simulated ones, whose weights count persons."""
    is_data, (objective, passes) = responses is solution.responses, exact_passes(solution, responses)
    clusters = None if responses.persons.cluster is None else _Clusters(responses, sums)
    for found in passes:
        batch, persons = found.batch, found.batch.persons
        assert persons is not None
        weights = None if responses.persons.weights is None else batch.weights if is_data else np.sqrt(batch.weights)
        old, used = None, np.arange(0)
        if sums.size:
            positions, old = objective.scores(found)
            old = objective.spread(old if weights is None else scale_persons(old, weights), positions)
            old = old if isinstance(old, np.ndarray) else old.tocsc()
            sums.gradient += old.sum(1)
            if clusters is None:
                used = np.unique(positions)  # a group has only some of the parameters
                old = old if len(used) == sums.size else old[used]
                sums.products[np.ix_(used, used)] += gram(old)
            else:
                clusters.add(persons, len(sums.total), old)
        for chosen, start, new in scorer(Slopes.of(found), persons if is_data else None):
            new = new if weights is None else scale_persons(new, weights[chosen])
            sums.total[start : start + new.shape[0]] += new @ np.ones(new.shape[1])
            if clusters is None:
                sums.add_products(start, new, None if old is None else old[:, chosen], used)
            else:
                clusters.add(persons[chosen], start, new)
    if clusters is not None:
        totals, rows_of_new = clusters.totals(), len(sums.total)
        old = totals[rows_of_new:] if sums.size else None
        sums.add_products(0, totals[:rows_of_new], old)
        sums.products += 0.0 if old is None else gram(old)
    return sums


class _Clusters:
    """Each cluster's total of the new scores, and below them of the old."""

    def __init__(self, responses: Responses, sums: _Sums) -> None:
        self.members = sparse.csr_array(responses.persons.cluster_sums())
        shape = len(sums.total) + sums.size, self.members.shape[1]
        self.sums = np.zeros(shape, order="F") if isinstance(responses.grid, DenseGrid) else sparse.csr_array(shape)

    def add(self, persons: Array, start: int, scores: Matrix) -> None:
        members = self.members[persons]
        if isinstance(self.sums, np.ndarray):
            touched = np.unique(members.indices)
            self.sums[start : start + scores.shape[0], touched] += dense(scores @ members[:, touched])
        else:
            part = (sparse.csr_array(scores) @ members).tocoo()
            self.sums += sparse.csr_array((part.data, (part.row + start, part.col)), self.sums.shape)

    def totals(self) -> Matrix:
        return self.sums
