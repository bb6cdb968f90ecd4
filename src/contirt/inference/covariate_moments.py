"""The covariates' means and covariances, which set the reported scale, and their sampling error."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from contirt.arrays import Array, dense, gram
from contirt.data.responses import Responses
from contirt.data.wide import side_by_side
from contirt.inference.class_shares import class_chances
from contirt.likelihood.batch import design_of


@dataclass(frozen=True, eq=False)
class CovariateSample:
    """The persons behind each block's moments. Over time they are the same on every occasion, whoever was present.

    With moderators, the moments are those where the moderators are zero.
    """

    responses: Responses
    group_of: Array
    logits: Array | None = None  # of the classes, if covariates predict them
    _errors: dict[bytes, list[Array]] = field(default_factory=dict)

    @property
    def _occasions(self) -> int:
        return self.responses.persons.roles.occasions

    @property
    def _persons(self) -> Responses:
        return side_by_side(self.responses) if self.responses.persons.roles.timeline else self.responses

    @cached_property
    def _view(self) -> _View:
        persons = self._persons.pilot.persons
        centre = persons.covariates[:, persons.counted].mean(1)  # so that sums of squares do not cancel
        return _View(self.group_of[:: self._occasions] // self._occasions, self.logits, centre)

    @cached_property
    def _regressions(self) -> tuple[Array, Array, Array]:
        """For the first occasion's blocks: their weight, and the covariates on 1 and the moderators, with the rest."""
        persons, blocks = self.responses.persons, len(self.group_of) // self._occasions
        first = 1 + len(persons.moderators)
        if not len(persons.covariates):
            return np.ones(blocks), np.zeros((blocks, first, 0)), np.zeros((blocks, 0, 0))
        products = self._persons.summed(self._view.products)
        coefs = np.array([np.linalg.lstsq(each[:first, :first], each[:first, first:])[0] for each in products])
        left = products[:, first:, first:] - products[:, first:, :first] @ coefs
        return products[:, 0, 0], coefs, (left + left.mT) / 2 / products[:, :1, :1]

    def trends(self) -> Array:
        """(blocks, moderators, covariates): the regression of the covariates on the moderators."""
        return self._regressions[1][:, 1:].repeat(self._occasions, 0)

    def moments(self) -> tuple[Array, Array]:
        """(blocks, covariates) and (blocks, covariates, covariates)."""
        _, coefs, cov = self._regressions
        mean = coefs[:, 0] + self._view.centre if cov.size else coefs[:, 0]
        return mean.repeat(self._occasions, 0), cov.repeat(self._occasions, 0)

    def between(self) -> Array:
        """With two levels, the part of each block's covariance that lies between clusters."""
        units, result = self.responses.persons.units, self.moments()[1]
        assert units is not None
        for block, (members, _, values, weights) in enumerate(self._view.each(self.responses) if result.size else ()):
            _, cluster, sizes = np.unique(units.of_rows[members], return_inverse=True, return_counts=True)
            own = values - np.array([np.bincount(cluster, each) / sizes for each in values])[:, cluster]
            within = gram(own * np.sqrt(weights)) / (weights @ (1 - 1 / sizes[cluster]))
            variances, axes = np.linalg.eigh(result[block] - within)
            result[block] = gram(axes * np.sqrt(np.maximum(variances, 0)))
        return result

    def errors(self, slopes: Array) -> Iterator[tuple[Array, Array]]:
        """For each block, independent errors of one standard deviation in `moments`, along a leading axis.

        The covariance matters only along `slopes`, (blocks, factors, covariates), so only that part of it is kept.
        """
        if not (count := slopes.shape[-1]):
            return
        bases = np.linalg.qr(slopes.reshape(len(self._regressions[0]), -1, count).mT)[0]
        if (key := bases.tobytes()) not in self._errors:
            self._errors[key] = self._independent_errors(bases)
        for place, (errors, basis) in enumerate(zip(self._errors[key], bases, strict=True)):
            block, shape = slice(place * self._occasions, (place + 1) * self._occasions), (len(errors), len(slopes))
            mean, cov = np.zeros((*shape, count)), np.zeros((*shape, count, count))
            mean[:, block] = errors[:, None, :count]
            cov[:, block] = basis @ errors[:, count:].reshape(-1, 1, *[basis.shape[1]] * 2) @ basis.T
            yield mean, cov

    def _independent_errors(self, bases: Array) -> list[Array]:
        (totals, coefs, cov), found = self._regressions, []
        summed = self._persons.summed(partial(self._view.influence, coefs=coefs, cov=cov, bases=bases))
        for total, own in zip(totals, summed, strict=True):
            products = (own if self._persons.persons.cluster is None else gram(dense(own))) / total**2
            sizes = np.sqrt(np.diag(products)) + 1e-150
            variances, axes = np.linalg.eigh(products / sizes / sizes[:, None])
            found.append((axes * np.sqrt(np.maximum(variances, 0))).T * sizes)
        return found


@dataclass(frozen=True, eq=False)
class _View:
    """What is summed over any persons, for each block."""

    group_of: Array
    logits: Array | None
    centre: Array

    def each(self, responses: Responses) -> Iterator[tuple[Array | slice, Array, Array, Array]]:
        """A block's members, the design of their moderators, their covariates less `centre`, and their weights."""
        persons, row_weights = responses.persons, responses.persons.row_weights()
        for block, group in enumerate(self.group_of):
            members = responses.members[group]
            weights = row_weights[members]
            if self.logits is not None:
                chances = class_chances(responses, self.logits, group)
                weights = weights * chances[block % len(chances)]
            values = persons.covariates[:, members] - self.centre[:, None]
            yield members, design_of(persons.moderators[:, members]), values, weights

    def products(self, responses: Responses) -> Array:
        """The weighted products of that design and the covariates."""
        return np.array([gram(np.vstack([ones, x]) * np.sqrt(weights)) for _, ones, x, weights in self.each(responses)])

    def influence(self, responses: Responses, coefs: Array, cov: Array, bases: Array) -> tuple[Array, ...]:
        """The persons' weighted parts in the moments: their products, or with clusters their sums in each."""
        clusters, found = None if responses.persons.cluster is None else responses.persons.cluster_sums(), []
        for block, (members, design, values, weights) in enumerate(self.each(responses)):
            left, basis = values - coefs[block].T @ design, bases[block]
            along = basis.T @ left
            products = along[:, None] * along - (basis.T @ cov[block] @ basis)[..., None]
            influence = np.vstack([left, products.reshape(len(along) ** 2, -1)]) * weights
            found.append(gram(influence) if clusters is None else influence @ clusters[members])
        return tuple(found)
