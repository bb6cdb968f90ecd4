"""The covariates' means and covariances, which set the reported scale, and their sampling error."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from contirt.arrays import Array, gram
from contirt.data.responses import Responses
from contirt.likelihood.batch import design_of


@dataclass(frozen=True, eq=False)
class CovariateSample:
    """The persons behind each block's moments."""

    responses: Responses
    group_of: Array
    shares: list[Array]  # for each block, its group's chances of being in it before any response

    @property
    def blocks(self) -> int:
        """Their number."""
        return len(self.group_of)

    def _with_trends(self) -> Iterator[tuple[int, Array | slice, Array, Array, Array]]:
        """Each block's members, their covariates where the moderators are zero, their weights, and those trends."""
        persons = self.responses.persons
        if not len(persons.covariates):
            return
        row_weights = persons.row_weights()
        for block, group in enumerate(self.group_of):
            members = self.responses.members[group]
            values, weights = persons.covariates[:, members], row_weights[members] * self.shares[block]
            trends = np.zeros((0, len(values)))
            if len(moderators := persons.moderators[:, members]):
                roots = np.sqrt(weights)
                trends = np.linalg.lstsq((design_of(moderators) * roots).T, (values * roots).T)[0][1:]
                values = values - trends.T @ moderators
            yield block, members, values, weights / weights.sum(), trends

    def _each(self) -> Iterator[tuple[int, Array | slice, Array, Array]]:
        return (each[:4] for each in self._with_trends())

    def trends(self) -> Array:
        """(blocks, moderators, covariates): the regression of the covariates on the moderators."""
        persons = self.responses.persons
        shape = self.blocks, len(persons.moderators), len(persons.covariates)
        return np.reshape([each[4] for each in self._with_trends()], shape)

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
        persons, count = self.responses.persons, slopes.shape[-1]
        clusters = persons.cluster_sums() if count and persons.cluster is not None else None
        for block, members, values, weights in self._each():
            centred, basis = values - (values @ weights)[:, None], np.linalg.qr(slopes[block].T)[0]
            along = basis.T @ centred
            products = (along[:, None] * along).reshape(-1, len(weights))
            influence = np.vstack([centred, products - (products @ weights)[:, None]]) * weights
            if clusters is not None:
                influence = influence @ clusters[members]
            sizes = np.linalg.norm(influence, axis=1) + 1e-300
            variances, axes = np.linalg.eigh(gram(influence / sizes[:, None]))
            errors = (axes * np.sqrt(np.maximum(variances, 0))).T * sizes
            mean, cov = np.zeros((len(errors), self.blocks, count)), np.zeros((len(errors), self.blocks, count, count))
            mean[:, block] = errors[:, :count]
            cov[:, block] = basis @ errors[:, count:].reshape(-1, len(along), len(along)) @ basis.T
            yield mean, cov
