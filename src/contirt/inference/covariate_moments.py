"""The covariates' means and covariances, which set the reported scale, and their sampling error."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from contirt.arrays import Array, gram
from contirt.data.responses import Responses
from contirt.data.wide import side_by_side
from contirt.likelihood.batch import design_of


@dataclass(frozen=True, eq=False)
class CovariateSample:
    """The persons behind each block's moments. Over time they are the same on every occasion, whoever was present."""

    responses: Responses
    group_of: Array
    shares: list[Array]  # for each block, its group's chances of being in it before any response

    @property
    def blocks(self) -> int:
        """Their number."""
        return len(self.group_of)

    @property
    def _persons(self) -> Responses:
        return side_by_side(self.responses) if self.responses.persons.roles.timeline else self.responses

    def _with_trends(self) -> Iterator[tuple[slice, Array | slice, Array, Array, Array]]:
        """Some blocks, their members, their covariates where the moderators are zero, weights, and those trends."""
        persons, count = self._persons.persons, self.responses.persons.roles.occasions
        if not len(persons.covariates):
            return
        row_weights = persons.row_weights()
        for block in range(0, self.blocks, count):
            members = self._persons.members[self.group_of[block] // count]
            values, weights = persons.covariates[:, members], row_weights[members] * self.shares[block]
            trends = np.zeros((0, len(values)))
            if len(moderators := persons.moderators[:, members]):
                roots = np.sqrt(weights)
                trends = np.linalg.lstsq((design_of(moderators) * roots).T, (values * roots).T)[0][1:]
                values = values - trends.T @ moderators
            yield slice(block, block + count), members, values, weights / weights.sum(), trends

    def _each(self) -> Iterator[tuple[slice, Array | slice, Array, Array]]:
        return (each[:4] for each in self._with_trends())

    def trends(self) -> Array:
        """(blocks, moderators, covariates): the regression of the covariates on the moderators."""
        persons = self.responses.persons
        found = np.zeros((self.blocks, len(persons.moderators), len(persons.covariates)))
        for blocks, *_, trends in self._with_trends():
            found[blocks] = trends
        return found

    def between(self) -> Array:
        """With two levels, the part of each block's covariance that lies between clusters."""
        units, result = self.responses.persons.units, self.moments()[1]
        assert units is not None
        for block, members, values, weights in self._each():
            _, cluster, sizes = np.unique(units.of_rows[members], return_inverse=True, return_counts=True)
            own = values - np.array([np.bincount(cluster, each) / sizes for each in values])[:, cluster]
            variances, axes = np.linalg.eigh(
                result[block][0] - gram(own * np.sqrt(weights)) / (weights @ (1 - 1 / sizes[cluster]))
            )
            result[block] = gram(axes * np.sqrt(np.maximum(variances, 0)))
        return result

    def moments(self) -> tuple[Array, Array]:
        """(blocks, covariates) and (blocks, covariates, covariates)."""
        count = len(self.responses.persons.covariates)
        mean, cov = np.zeros((self.blocks, count)), np.zeros((self.blocks, count, count))
        for block, _, values, weights in self._each():
            mean[block], cov[block] = values @ weights, np.cov(values, ddof=0, aweights=weights)
        return mean, cov

    def errors(self, slopes: Array) -> Iterator[tuple[Array, Array]]:
        """For each block, independent errors of one standard deviation in `moments`, along a leading axis.

        The covariance matters only along `slopes`, (blocks, factors, covariates), so only that part of it is kept.
        """
        persons, count = self._persons.persons, slopes.shape[-1]
        clusters = persons.cluster_sums() if count and persons.cluster is not None else None
        for block, members, values, weights in self._each():
            centred, basis = values - (values @ weights)[:, None], np.linalg.qr(slopes[block].reshape(-1, count).T)[0]
            along = basis.T @ centred
            products = (along[:, None] * along).reshape(-1, len(weights))
            influence = np.vstack([centred, products - (products @ weights)[:, None]]) * weights
            if clusters is not None:
                influence = influence @ clusters[members]
            sizes = np.linalg.norm(influence, axis=1) + 1e-300
            variances, axes = np.linalg.eigh(gram(influence / sizes[:, None]))
            errors = (axes * np.sqrt(np.maximum(variances, 0))).T * sizes
            mean, cov = np.zeros((len(errors), self.blocks, count)), np.zeros((len(errors), self.blocks, count, count))
            mean[:, block] = errors[:, None, :count]
            cov[:, block] = basis @ errors[:, count:].reshape(-1, 1, len(along), len(along)) @ basis.T
            yield mean, cov
