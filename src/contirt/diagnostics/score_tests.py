"""Score tests of parameters that the model leaves out, allowing for those that it estimated.

A person's score g for a new parameter is replaced by g - βs, where s is their score for the estimated ones and β is
the regression of g on s under the model. The variance of the total is then taken from the data, by persons or
clusters, so it holds under heavy tails and weights. β is found on simulated persons, since a regression on the data
itself would understate that variance when tails are heavy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg, sparse
from scipy.special import erfc

from contirt.arrays import Array, Matrix, dense, diagonal, gram, outer, spans
from contirt.data.grid import DenseGrid
from contirt.data.responses import Responses
from contirt.diagnostics.slopes import Slopes
from contirt.diagnostics.twin import simulated_twin
from contirt.errors import ModelError
from contirt.inference.few_clusters import Reference
from contirt.inference.solution import Solution
from contirt.likelihood.integration import Integration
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
_SIMULATED_FOR_OWN = 3000  # for a regression on a few scores
MOST_REGRESSORS = 4000  # free parameters: the regression on them holds several square matrices
_MOST_COEFFICIENTS, _MOST_PRODUCTS = 4e7, 3e11  # of that regression: about 1.5 GB, and half a minute
_MOST_CLUSTER_TOTALS = 2e8
_AT_POINTS, _NODES = 2**23, 40  # values in one array of a batch's slopes; about the most nodes for one factor


@dataclass(frozen=True, eq=False)
class ScoreTests:
    """Each test has one or more kinds of score."""

    plain: Array  # (tests, kinds): the total score
    total: Array  # the same, less what the estimated parameters account for
    observed: Array  # (tests, kinds, kinds): its variance in the data
    expected: Array  # and under the model, were the persons independent and equally weighted
    retained: Array  # (tests, kinds): the share of the score's variance that the estimated parameters leave

    @classmethod
    def unadjusted(cls, total: Array, observed: Array) -> ScoreTests:
        """With β taken as zero, and no variance under the model."""
        return cls(total, total, observed, np.broadcast_to(np.nan, observed.shape), 1.0 * (diagonal(observed) > 0))

    @classmethod
    def interleaved(cls, parts: list[ScoreTests], blocks: int) -> ScoreTests:
        """Tests of one kind, of which each part lists one block after another, as one such list."""
        if len(parts) < 2:
            return parts[0] if parts else cls.unadjusted(np.empty((0, 1)), np.empty((0, 1, 1)))
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(
            *(np.hstack([a.reshape(blocks, -1) for a in each]).reshape(-1, *each[0].shape[1:]) for each in fields)
        )

    @property
    def exists(self) -> Array:
        """(tests, kinds): whether there is anything to test."""
        return self.retained > ABSORBED

    def chi_square(self, discrete: Array, reference: Reference) -> tuple[Array, Array, Array]:
        """Statistics, degrees of freedom and p-values; NaN where there is nothing to test.

        The data understates the variance of a `discrete` test if a rare outcome happens not to occur, so those take
        whichever variance gives the smaller statistic.
        """
        statistic, df = self._quadratic(self.observed)
        if discrete.any():
            statistic = np.where(discrete, np.minimum(statistic, self._quadratic(self.expected)[0]), statistic)
        statistic = np.where(df > 0, statistic, np.nan)
        is_plain = self.total.shape[1] == 1 and np.isinf(reference.df)
        return (
            statistic,
            df,
            one_df_pvalue(statistic) if is_plain else reference.wald_pvalues(statistic, np.maximum(df, 1)),
        )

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


def one_df_pvalue(statistic: Array) -> Array:
    """Of a χ² on one degree of freedom. For millions of pairs, `chdtrc` would take most of the time."""
    return erfc(np.sqrt(statistic / 2))


def can_adjust(solution: Solution, tests: int) -> bool:
    """Whether there is the memory and time to regress so many scores, over all blocks, on every estimated one."""
    table, grid = solution.table, solution.responses.grid
    at_once = 1 if table.is_mixture else len(table.blocks)  # a person has the scores of one group only
    used = table.size if table.is_mixture else int((table.free.cells >= 0).sum(1).max())
    filled = min(grid.width / grid.shape[0] * 10, 1)  # a sparse product takes longer for each term
    products = _twin_size(table.size) * used * (used / 2 + tests / at_once) * filled**2
    return table.size <= MOST_REGRESSORS and tests * table.size <= _MOST_COEFFICIENTS and products <= _MOST_PRODUCTS


def _twin_size(parameters: int) -> int:
    return max(_SIMULATED, _SIMULATED_PER_PARAMETER * parameters)


def score_tests(solution: Solution, scorer: Scorer, tests: int, kinds: int = 1, *, adjust: bool = True) -> ScoreTests:
    """The tests of the scores that `scorer` gives, kind by kind. Without `adjust`, β is taken as zero."""
    data = _gather(solution, scorer, _Sums(tests, kinds, solution.table.size * adjust))
    plain, seen = data.total.reshape(kinds, tests).T, diagonal(data.squares) > 0
    if not adjust:
        return ScoreTests.unadjusted(plain, data.squares)
    model = _gather(solution, scorer, _Sums(tests, kinds, data.size), _twin_size(data.size))
    beta = regress(model.cross, model.products, solution)
    left = model.variance(beta)
    total = (data.total - beta @ data.gradient).reshape(kinds, tests).T
    return ScoreTests(plain, total, data.variance(beta), left, seen * _share(left, model.squares))


def local_tests(solution: Solution, scorer: Scorer, tests: int, kinds: int, tested: int) -> ScoreTests:
    """For large models: each test's first `tested` kinds of score, regressed on its other kinds alone.

    Those stand for the few parameters that have most say in the test. Leaving out the rest can only overstate the
    variance, and the cost grows with the number of responses, not with the square of the number of parameters.
    """
    data, model = (_gather(solution, scorer, _Sums(tests, kinds, 0), size) for size in (0, _SIMULATED_FOR_OWN))
    new, old = slice(tested), slice(tested, None)
    beta = model.squares[:, new, old] @ np.linalg.pinv(model.squares[:, old, old], 1e-10, hermitian=True)
    contrast = np.concatenate([np.broadcast_to(np.eye(tested), (tests, tested, tested)), -beta], -1)
    plain, seen = data.total.reshape(kinds, tests).T, diagonal(data.squares)[:, new] > 0
    observed, left = (contrast @ sums.squares @ contrast.mT for sums in (data, model))
    total = np.einsum("tkm,tm->tk", contrast, plain)
    return ScoreTests(plain[:, new], total, observed, left, seen * _share(left, model.squares[:, new, new]))


def _share(left: Array, whole: Array) -> Array:
    return np.divide(diagonal(left), diagonal(whole), out=np.ones(left.shape[:-1]), where=diagonal(whole) > 0)


def regress(cross: Array, information: Array, solution: Solution) -> Array:
    """`cross` times the inverse of `information`, in the directions in which the estimates were free to move."""
    if (tangents := solution.tangents) is None:
        return _regress(cross, information, solution.held)
    basis = np.eye(len(information))[:, ~solution.held] @ tangents
    return _regress(cross @ basis, basis.T @ information @ basis, np.full(basis.shape[1], False)) @ basis.T


def _regress(cross: Array, information: Array, fixed: Array) -> Array:
    beta, kept = np.zeros(cross.shape), np.flatnonzero(~fixed & (np.diag(information) > 0))
    if len(kept):
        sd = np.sqrt(np.diag(information)[kept])
        correlation = information[np.ix_(kept, kept)]
        correlation /= sd
        correlation /= sd[:, None]
        diagonal(correlation)[:] += 1e-10
        root = linalg.cho_factor(correlation.T, overwrite_a=True)
        for span in spans(len(cross), 2**22 / len(kept)):
            beta[span, kept] = linalg.cho_solve(root, (cross[span, kept] / sd).T, check_finite=False).T / sd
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
        for k, m in combinations_with_replacement(range(self.kinds), 2):
            squares = self.squares[start : start + count]
            squares[:, k, m] += _row_products(parts[k], parts[m])
            squares[:, m, k] = squares[:, k, m]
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
    """These persons at the estimates, with each response's own slopes, and without the bias of a coarse rule."""
    problem = Problem.of(responses, solution.table, like=solution.problem)
    problem = replace(problem, integration=Integration(is_styled=problem.integration.is_styled))
    is_same = responses is solution.responses and problem.method == solution.problem.method
    objective, sites = problem.objective, solution.sites if is_same else None

    def passes() -> Iterator[Pass]:
        for batch in problem.batches.of_persons():
            points = max(2 * objective.factors, _NODES * bool(batch.terms))
            parts = list(spans(batch.count, max(_AT_POINTS / points / batch.grid.width, 32)))
            if len(parts) == 1:
                yield from objective.passes(solution.x, [batch], sites)
            else:  # the sites are those of whole batches
                yield from objective.passes(solution.x, map(batch.take, parts))

    return objective, passes()


def _gather(solution: Solution, scorer: Scorer, sums: _Sums, simulated: int = 0) -> _Sums:
    """One pass over the fitted persons, or over about so many `simulated` ones."""
    for responses in simulated_twin(solution, simulated) if simulated else [solution.responses]:
        _add(solution, responses, scorer, sums)
    return sums


def _add(solution: Solution, responses: Responses, scorer: Scorer, sums: _Sums) -> None:
    """The weights of simulated persons count persons."""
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


class _Clusters:
    """Each cluster's total of the new scores, and below them of the old."""

    def __init__(self, responses: Responses, sums: _Sums) -> None:
        self.members = sparse.csr_array(responses.persons.cluster_sums())
        shape = len(sums.total) + sums.size, self.members.shape[1]
        if isinstance(responses.grid, DenseGrid) and shape[0] * shape[1] > _MOST_CLUSTER_TOTALS:
            raise ModelError(
                f"{sums.tests:,} tests in {shape[1]:,} clusters need {shape[0] * shape[1] * 8e-9:.1f} GB for the "
                "totals of their scores. Fit fewer items at a time, or a sample of the clusters."
            )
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
