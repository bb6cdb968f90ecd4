"""The two models that fit measures compare with: any means and covariances, and independent items."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from contirt.arrays import Array, Matrix, dot, gram, outer, spans
from contirt.data.grid import Grid
from contirt.data.responses import Responses

MOST_INCOMPLETE_ITEMS = 150  # each step of EM inverts a matrix per missing pattern
MOST_SCALED_ITEMS = 100  # the saturated information has items⁴/4 entries
_LOG_2PI = np.log(2 * np.pi)
_EM_CYCLES = 500


class NoSaturatedModel(Exception):
    """The saturated model has no estimate. The message says why."""


@dataclass(frozen=True, eq=False)
class Sample:
    """One group's covariates and logits, (variables, persons), with NaN where missing."""

    grid: Grid
    limit: Array
    items: Array  # those that the group answered
    covariates: Array
    weights: Array
    clusters: Matrix | None  # (persons, units) of `Persons.cluster_sums`

    def values(self) -> Array:
        """Made anew each time, since they are as large as the data."""
        table = self.grid.table() if len(self.items) == len(self.limit) else self.grid.table()[self.items]
        values = np.empty((len(self.covariates) + len(table), table.shape[1]))
        values[: len(self.covariates)] = self.covariates
        np.clip(table, -self.limit[self.items, None], self.limit[self.items, None], out=values[len(self.covariates) :])
        return values

    def squared(self, scores: Array) -> Array:
        """For each row of (rows, persons), the sum of squares of its weighted totals per person or cluster."""
        weighted = scores * self.weights
        totals = weighted if self.clusters is None else weighted @ self.clusters
        return np.einsum("rn,rn->r", totals, totals)


class Sampling(NamedTuple):
    """Matrices over a group's means and the lower triangle of its covariances."""

    information: Array
    products: Array  # of the scores
    complete: Array  # the information that complete logits would have
    ratio: Array  # information⁻¹ · complete
    solved: Array  # information⁻¹ · products


@dataclass(frozen=True, eq=False)
class Saturated:
    """One group's unrestricted moments of (covariates, items). Log-likelihoods are conditional on the covariates."""

    items: Array
    count: float
    mean: Array
    cov: Array
    llf: float
    baseline_llf: float
    sample: Sample | None
    alone: Array | None = None  # the baseline's means and variances, if they are not those above

    def _residuals(self) -> tuple[Sample, Array]:
        assert self.sample is not None
        residuals = self.sample.values()
        residuals -= self.mean[:, None]
        return self.sample, residuals

    @cached_property
    def covariate_trace(self) -> float:
        """The covariates' part in a trace, which no test of the items counts."""
        assert self.sample is not None
        given = len(self.sample.covariates)
        residuals = self.sample.covariates - self.mean[:given, None]
        return _complete_trace(self.sample, residuals, self.cov[:given, :given]) if given else 0.0

    @cached_property
    def sampling(self) -> Sampling:
        """For incomplete logits."""
        information, products = _incomplete_information(*self._residuals(), self.cov)
        (row, column), precision = np.tril_indices(len(self.cov)), np.linalg.inv(self.cov)
        spread = precision[row[:, None], row] * precision[column[:, None], column]
        spread += precision[row[:, None], column] * precision[column[:, None], row]
        complete = self.count * block_diag(precision, spread * outer(np.where(row == column, 0.5, 1.0)))
        return Sampling(
            information,
            products,
            complete,
            *np.hsplit(np.linalg.solve(information, np.hstack([complete, products])), 2),
        )

    @cached_property
    def traces(self) -> tuple[float, float]:
        """tr(information⁻¹ · score products) of this model and of the baseline, which scale their tests."""
        sample, residuals = self._residuals()
        baseline, given = 0.0, len(sample.covariates)
        for row in residuals[given:]:
            seen = ~np.isnan(row)
            total, row = sample.weights @ seen, np.where(seen, row, 0.0)
            row -= seen * (row @ sample.weights / total)
            row /= np.sqrt(row**2 @ sample.weights / total)
            baseline += sample.squared(np.array([row, row**2 - seen])) @ [1, 0.5] / total
        if not np.isnan(residuals.sum()):
            return _complete_trace(sample, residuals, self.cov) - self.covariate_trace, baseline
        if len(self.cov) > MOST_SCALED_ITEMS:
            return np.nan, baseline
        return float(np.trace(self.sampling.solved)) - self.covariate_trace, baseline


_KNOWN: WeakKeyDictionary[Responses, list[Saturated] | str] = WeakKeyDictionary()


def saturated_models(responses: Responses) -> list[Saturated]:
    """One per group, with responses on a bound moved inside. Fits of the same responses share them."""
    if responses not in _KNOWN:
        try:
            _KNOWN[responses] = [_saturated(responses, group) for group in range(len(responses.members))]
        except NoSaturatedModel as error:
            _KNOWN[responses] = str(error)
    if isinstance(found := _KNOWN[responses], str):
        raise NoSaturatedModel(found)
    return found


def normal_llf(count: Array | float, logdet: Array | float, size: int) -> float:
    """The log-likelihood of normal variables at their own moments."""
    return float(np.sum(-0.5 * count * (logdet + size * (1 + _LOG_2PI))))


def log_determinant(cov: Array) -> float:
    """Of a covariance matrix that was estimated, and so must not be singular."""
    values = np.linalg.eigvalsh(cov / outer(np.sqrt(np.diag(cov)))) if np.diag(cov).all() else np.zeros(1)
    if values.min(initial=1) < 1e-9:
        raise NoSaturatedModel("there are too few persons to estimate every covariance, or other items determine one")
    return float(np.log(values).sum() + np.log(np.diag(cov)).sum())


def require_pairs(grid: Grid) -> None:
    """Refuse a group in which no one answered both of some two items."""
    items = np.flatnonzero(grid.item_counts)
    if not grid.complete and (
        grid.person_counts @ (grid.person_counts - 1) < len(items) * (len(items) - 1)
        or not gram(grid.matrix(1.0 * ~np.isnan(grid.values)))[np.ix_(items, items)].all()
    ):
        raise NoSaturatedModel("some pairs of items were never answered together")


def require_pairs_in_groups(responses: Responses) -> None:
    """The same for each group. Moments have every pair."""
    for grid in () if responses.moments else responses.group_grids:
        require_pairs(grid)


def _saturated(responses: Responses, group: int) -> Saturated:
    items = np.flatnonzero(responses.item_counts[group])
    if moments := responses.moments:
        llf = normal_llf(moments.n, log_determinant(moments.cov), len(items))
        baseline = normal_llf(moments.n, np.log(np.diag(moments.cov)), 1)
        return Saturated(items, moments.n, moments.mean, moments.cov, llf, baseline, None)
    persons, members, grid = responses.persons, responses.members[group], responses.group_grids[group]
    count, given = grid.shape[1], len(persons.covariates)
    complete = (grid.item_counts[items] == count).all()
    if not complete:
        require_pairs(grid)
        if len(items) > MOST_INCOMPLETE_ITEMS:
            raise NoSaturatedModel(f"responses are missing and there are more than {MOST_INCOMPLETE_ITEMS} items")
    weights = persons.row_weights()[members]
    clusters = None if persons.cluster is None else persons.cluster_sums()[members]
    sample = Sample(grid, responses.codings[group].limit, items, persons.covariates[:, members], weights, clusters)

    values = sample.values()
    seen = None if complete else ~np.isnan(values)
    totals = np.full(len(values), float(count)) if seen is None else seen @ weights
    if seen is not None:
        values[~seen] = 0.0
    mean = values @ weights / totals
    values -= mean[:, None]
    if seen is not None:
        values *= seen
    cov = gram(values if persons.weights is None else values * np.sqrt(weights)) / outer(np.sqrt(totals))
    baseline = normal_llf(totals[given:], np.log(np.diag(cov)[given:] + 1e-300), 1)
    alone = np.array([mean, np.diag(cov)])
    if seen is None:
        llf = normal_llf(count, log_determinant(cov), len(cov))
    else:
        shift, cov, llf = _em(values, _Patterns(seen), weights, cov)
        mean = mean + shift
    return Saturated(
        items,
        count,
        mean,
        cov,
        llf - normal_llf(count, log_determinant(cov[:given, :given]), given),
        baseline,
        sample,
        alone,
    )


def distinct_patterns(seen: Array) -> tuple[Array, Array]:
    """From (variables, persons) flags: each (patterns, variables) that occurs, and each person's among them."""
    packed = np.ascontiguousarray(np.packbits(seen, 0).T)
    _, first, pattern = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    return seen[:, first].T, pattern


def summed_among(gaps: Array, matrices: Array, weights: Array, size: int) -> Array:
    """(size, size): the weighted sum of `matrices`, each of which is among its row of the variables `gaps`."""
    cells = gaps[:, :, None] * size + gaps[:, None, :]
    return np.bincount(cells.ravel(), (matrices * weights[:, None, None]).ravel(), size * size).reshape(size, size)


class _Patterns:
    """Persons sorted by how many variables they lack, so that their small matrices can be inverted together."""

    def __init__(self, seen: Array) -> None:
        self.seen, lacking = seen, (~seen).sum(0)
        self.sets: list[tuple[Array, Array, Array]] = []
        for size in np.unique(lacking):
            everyone = np.flatnonzero(lacking == size)
            for span in spans(len(everyone), 2**22 / (size * size + len(seen))):
                persons = everyone[span]
                distinct, pattern = distinct_patterns(seen[:, persons])
                self.sets.append((persons, pattern, np.nonzero(~distinct)[1].reshape(len(distinct), size)))

    def fill(self, residuals: Array, precision: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Write the expected residuals into the gaps, and yield each set with its gaps' conditional covariances."""
        residuals[~self.seen] = 0.0
        pull = precision @ residuals
        for persons, pattern, gaps in self.sets:
            cov = np.linalg.inv(precision[gaps[:, :, None], gaps[:, None, :]])
            places = gaps[pattern], persons[:, None]
            residuals[places] = -np.einsum("nab,nb->na", cov[pattern], pull[places])
            yield persons, pattern, gaps, cov


def _em(values: Array, patterns: _Patterns, weights: Array, cov: Array) -> tuple[Array, Array, float]:
    """The saturated estimates under missing data, and their log-likelihood."""
    size, total, sd = len(cov), weights.sum(), np.sqrt(np.diag(cov))

    def step(state: Array, with_llf: bool = False) -> tuple[Array, float]:
        mean, cov = state[0], state[1:]
        logdet, precision, residuals = total * log_determinant(cov), np.linalg.inv(cov), values - mean[:, None]
        unknown = np.zeros((size, size))
        for persons, pattern, gaps, gap_cov in patterns.fill(residuals, precision):
            shares = np.bincount(pattern, weights[persons])
            unknown += summed_among(gaps, gap_cov, shares, size)
            logdet -= shares @ np.linalg.slogdet(gap_cov)[1] if with_llf else 0.0
        shift, products = residuals @ weights / total, gram(residuals * np.sqrt(weights))
        llf = -0.5 * (logdet + np.vdot(precision, products) + _LOG_2PI * (patterns.seen @ weights).sum())
        return np.vstack([mean + shift, (products + unknown) / total - outer(shift)]), llf

    unit = np.vstack([sd, outer(sd)])
    state, settled = extrapolated_em(
        lambda state, nothing: (step(state * unit)[0] / unit, nothing),
        np.vstack([0 * sd, cov]) / unit,
        np.empty(0),
        1e-8,
        _EM_CYCLES,
    )
    if not settled:
        raise NoSaturatedModel("too few persons answered some items together to estimate every covariance")
    return state[0] * sd, (state * unit)[1:], step(state * unit, True)[1]


def extrapolated_em(
    step: Callable[[Array, Array], tuple[Array, Array]], state: Array, beside: Array, tolerance: float, cycles: int
) -> tuple[Array, bool]:
    """EM with squared extrapolation (Varadhan and Roland 2008), and whether it settled.

    `state` is a mean above a covariance matrix, in standard units. `beside` is whatever else a step updates.
    """
    for _ in range(cycles):
        first, near = step(state, beside)
        if abs(first - state).max() < tolerance:
            return first, True
        second, far = step(first, near)
        change, bend = first - state, second - 2 * first + state
        length = np.clip(np.linalg.norm(change) / (np.linalg.norm(bend) + 1e-300), 1, 30)
        jump = state + 2 * length * change + length**2 * bend
        if np.linalg.eigvalsh(jump[1:] - 0.5 * second[1:])[0] > 0:
            state, beside = step(jump, beside + 2 * length * (near - beside) + length**2 * (far - 2 * near + beside))
        else:
            state, beside = second, far
    return state, False


def squared_scores(residuals: Array, cov: Array) -> Array:
    """The squared length of each complete person's scores, whitened as in `_complete_trace`."""
    return (dot(residuals, np.linalg.inv(cov) @ residuals) ** 2 + len(cov)) / 2


def _complete_trace(sample: Sample, residuals: Array, cov: Array) -> float:
    """Whitened, the scores are y and (yy' - I)/√2, and the information is N times the identity."""
    if sample.clusters is None:
        total = sample.weights**2 @ squared_scores(residuals, cov)
    else:
        white = solve_triangular(np.linalg.cholesky(cov), np.eye(len(cov)), lower=True) @ residuals
        total = sample.squared(white).sum()
        total += sum(
            sample.squared(white * row - unit[:, None]).sum() / 2
            for row, unit in zip(white, np.eye(len(cov)), strict=True)
        )
    return float(total / sample.weights.sum())


def _incomplete_information(sample: Sample, residuals: Array, cov: Array) -> tuple[Array, Array]:
    """And the score products, from each person's precision P over what they answered, and u = P · residuals."""
    size, precision = len(cov), np.linalg.inv(cov)
    row, column = np.tril_indices(size)
    pairs, half = len(row), np.where(row == column, 0.5, 1.0)
    pair = np.empty((size, size), dtype=int)
    pair[row, column] = pair[column, row] = np.arange(pairs)
    sums = np.zeros((pairs, 1 + size + pairs))  # of P with 1, u and uu' - P/2
    products = np.zeros((size + pairs, size + pairs if sample.clusters is None else sample.clusters.shape[1]))
    for everyone, pattern, gaps, gap_cov in _Patterns(~np.isnan(residuals)).fill(residuals, precision):
        for span in spans(len(everyone), max(2**21 / size**2, 1000)):
            persons, reach = everyone[span], precision[gaps[pattern[span]]]
            own = precision[row, column] - (reach.mT @ gap_cov[pattern[span]] @ reach)[:, row, column]
            u, weights = residuals[:, persons].T @ precision, sample.weights[persons, None]
            squares = u[:, row] * u[:, column]
            sums += own.T @ (np.hstack([np.ones_like(weights), u, squares - own / 2]) * weights)
            scores = (np.hstack([u, (squares - own) * half]) * weights).T
            products += gram(scores) if sample.clusters is None else scores @ sample.clusters[persons]
    by_u, by_spread = sums[:, 1 : 1 + size], sums[:, 1 + size :]
    mixed = (by_u[pair[:, row], column] + by_u[pair[:, column], row]) * half
    orders = (row, column), (column, row)
    spread = sum(by_spread[pair[a[:, None], c], pair[b[:, None], d]] for a, b in orders for c, d in orders)
    information = np.block([[sums[pair, 0], mixed], [mixed.T, spread * outer(half)]])
    return information, products if sample.clusters is None else gram(products)
