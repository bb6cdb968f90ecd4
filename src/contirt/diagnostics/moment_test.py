"""A test of fit for any family: the score test of every mean, variance and covariance that the model constrains.

Each person has a score for a change in any item's mean, variance or slope on a covariate, and for a residual covariance
of any pair. Under the model their totals are zero but for chance, also where responses are missing at random. The
totals are weighted as they would be for normal logits, and the sum of their squares is shifted and scaled to have the
mean and variance of a χ². That mean and variance come from the scores of the persons or clusters themselves.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix, dense, diagonal, gram, spans
from contirt.data.grid import DenseGrid
from contirt.data.responses import Responses
from contirt.diagnostics.score_tests import exact_passes, regress
from contirt.diagnostics.slopes import Slopes
from contirt.inference.solution import Solution

_VALUES = 10**7  # scores × independent units. More persons are merged into fewer units, which are as independent.
_FEWEST_UNITS = 500


class _GroupScores:
    """Sums over one group's persons: of the new scores, of those of the estimated parameters, and of products."""

    def __init__(self, solution: Solution, group: int, units: int) -> None:
        responses, size = solution.responses, solution.table.size
        self.items = np.flatnonzero(responses.item_counts[group])
        self.lower, self.has_variance = np.tril_indices(len(self.items)), solution.table.family.has_variance[self.items]
        self.terms = 1 + solution.table.layout.covariates
        count = len(self.lower[0]) + self.terms * len(self.items)
        self.used = np.unique(solution.table.free.cells[group][solution.table.free.cells[group] >= 0])
        self.new, self.old = np.zeros((units, count)), np.zeros((units, len(self.used)))
        # A contrast between clusters has a net weight near zero, but varies as a cluster of their mean size does.
        self.weights, self.sizes = np.zeros(units), np.zeros(units)
        self.is_stratified = responses.persons.stratum is not None
        self.new_total, self.old_total, self.cross = np.zeros(count), np.zeros(size), np.zeros((count, len(self.used)))
        self.products, self.design = np.zeros((len(self.used),) * 2), np.zeros((self.terms,) * 2)
        self.precision = np.zeros((len(self.items),) * 2)

    def add(self, slopes: Slopes, old: Array, members: Matrix) -> None:
        """Add a batch, with its (parameters, persons) `old` scores and its (persons, units) membership."""
        batch, items, old = slopes.batch, self.items, old[self.used].T
        by_mean, spreads, known = slopes.by_mean[:, items], slopes.mean(slopes.by_spread)[items], slopes.variances()[0]
        means = slopes.mean(by_mean)
        for span in spans(batch.count, 2**21 / len(items) ** 2):
            weights, own = batch.weights[span], by_mean[..., span].T
            pairs = (own * slopes.weights[:, span].T[:, None]) @ own.mT
            lost = np.tensordot(weights, pairs, 1) - (means[:, span] * weights) @ means[:, span].T
            diagonal(lost)[:] = -known[items, span] @ weights
            diagonal(pairs)[:] = spreads[:, span].T * self.has_variance
            shifts = (batch.design[:, None, span] * means[:, span]).reshape(-1, len(weights)).T
            new = np.hstack([pairs[:, self.lower[0], self.lower[1]], shifts]) * weights[:, None]
            touched = np.unique(members[span].indices)
            summer, weighted = members[span][:, touched].T, old[span] * weights[:, None]
            for sums, values in ((self.new, new), (self.old, weighted), (self.weights, weights)):
                sums[touched] += summer @ values
            self.sizes[touched] += (summer.power(2) if self.is_stratified else summer) @ weights
            self.new_total += new.sum(0)
            self.old_total[self.used] += weighted.sum(0)
            self.cross += new.T @ old[span]
            self.products += weighted.T @ old[span]
            self.precision -= lost
        self.design += (batch.design * batch.weights) @ batch.design.T

    def centre(self) -> None:
        """Take each unit's share of the totals off, so that misfit does not pass for variance."""
        shares = self.weights[:, None] / self.design[0, 0]
        self.new -= shares * self.new_total
        self.old -= shares * self.old_total[self.used]

    def whitened(self, scores: Array) -> Array:
        """(..., new scores) in units in which normal logits would give their total the identity for its covariance."""
        count, size, (row, column) = self.design[0, 0], len(self.items), self.lower
        root, design_root = (_inverse_root(each) for each in (self.precision / count, self.design))
        result = np.empty(scores.shape)
        for span in spans(len(scores), 2**21 / size**2):
            pairs = np.empty((span.stop - span.start, size, size))
            pairs[:, row, column] = pairs[:, column, row] = scores[span, : len(row)]
            result[span, : len(row)] = (root @ pairs @ root.T)[:, row, column] / np.sqrt(count * (1 + (row == column)))
            shifts = design_root @ scores[span, len(row) :].reshape(len(pairs), self.terms, size) @ root.T
            result[span, len(row) :] = shifts.reshape(len(pairs), -1)
        return result


def _inverse_root(matrix: Array) -> Array:
    sd = np.sqrt(np.maximum(np.diag(matrix), 1e-300))
    values, vectors = np.linalg.eigh(matrix / sd / sd[:, None])
    return (vectors / np.sqrt(np.maximum(values, 1e-8))) @ vectors.T / sd


def _units(responses: Responses, most: int) -> Matrix:
    """(rows, units): those of `Persons.cluster_sums`, with persons for clusters if there are none, merged to `most`."""
    persons = responses.persons
    if persons.cluster is None:
        persons = replace(persons, cluster=np.arange(len(persons.used)))
    members = persons.cluster_sums()
    if members.shape[1] <= most:
        return members
    return sparse.csr_array((members.data, members.indices % most, members.indptr), (members.shape[0], most))


def moment_test(solution: Solution, df: int) -> float:
    """The statistic, on `df` degrees of freedom; NaN if there are too few persons or clusters to scale it."""
    responses, layout, size = solution.responses, solution.table.layout, solution.table.size
    if responses.nobs <= size + 3:  # the regression below would leave nothing
        return np.nan
    if not isinstance(responses.grid, DenseGrid):
        responses = replace(responses, grid=DenseGrid(responses.grid.table()))
    count = len(responses.members) * layout.items * (layout.items + 3 + 2 * layout.covariates) // 2
    members = _units(responses, max(_VALUES // count, _FEWEST_UNITS))
    groups = [_GroupScores(solution, group, members.shape[1]) for group in range(len(responses.members))]
    objective, passes = exact_passes(solution, responses)
    for found in passes:
        positions, scores = objective.scores(found)
        groups[found.blocks[0]].add(
            Slopes.of(found)[0], dense(objective.spread(scores, positions)), members[found.batch.persons]
        )
    old, products = np.zeros((members.shape[1], size)), np.zeros((size, size))
    for group in groups:
        group.centre()
        old[:, group.used] += group.old
        products[np.ix_(group.used, group.used)] += group.products

    # What the estimates account for is taken off by regression, and its cost in variance is given back.
    solved = regress(np.vstack([old, sum(group.old_total for group in groups)]), products, solution)
    weights = sum((group.sizes for group in groups), np.zeros(()))
    leverage = np.minimum(np.vecdot(solved[:-1], old) / np.maximum(weights, 1e-300), 0.9)
    # A cluster also pulls the estimates towards itself by its share of its group, as the jackknife allows for.
    share = np.max([group.sizes / group.sizes.sum() for group in groups], 0)
    kept = np.sqrt(1 - leverage) * (1 - np.minimum(share, 0.9))
    parts = [g.whitened(np.vstack([g.new, g.new_total]) - solved[:, g.used] @ g.cross.T) for g in groups]
    residuals = np.hstack(parts)
    return _as_chi_square(
        residuals[-1], residuals[:-1] / kept[:, None], df, is_centred=responses.persons.stratum is None
    )


def _as_chi_square(total: Array, units: Array, df: int, is_centred: bool = True) -> float:
    """The squared length of `total`, from (units, scores), centred or else contrasts. Both moments are unbiased."""
    count, lengths = len(units), np.vecdot(units, units)
    if count < 4:
        return np.nan
    products = gram(units if count < units.shape[1] else units.T)
    mean = lengths.sum()
    if is_centred:
        half_variance = np.vdot(products, products) - lengths @ lengths * count / (count - 2)
        half_variance = (half_variance + mean**2 / ((count - 1) * (count - 2))) * (count - 1) / (count - 3)
    else:
        half_variance = (np.vdot(products, products) - lengths @ lengths) * count / (count - 1)
    return max(df + float(total @ total - mean) * np.sqrt(df / half_variance), 0.0) if half_variance > 0 else np.nan
