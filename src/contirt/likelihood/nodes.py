"""A posterior given as weighted points, however they were placed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from contirt.arrays import Array, Matrix, gram, spans
from contirt.data.grid import SparseGrid
from contirt.families.chances import MEAN, Chance
from contirt.likelihood.batch import Batch
from contirt.likelihood.component import Component
from contirt.likelihood.gaussian import Local, ThetaPosterior, normal_local, predictors
from contirt.likelihood.scores import Selection, person_scores, scale_persons, scores_at

_SCORED_AT_ONCE = 4096  # persons × nodes


@dataclass(frozen=True, eq=False)
class AtNodes:
    """The chances of one of a batch's terms. `pick` turns any of their arrays into (nodes, responses)."""

    chance: Chance
    pick: Callable[[Array], Array] = np.asarray

    @cached_property
    def first(self) -> dict[Hashable, Array]:
        """The derivatives by η and by the item's shape."""
        return {name: self.pick(self.chance.first(name)) for name in (MEAN, *self.chance.own)}


class NodePosterior(ThetaPosterior):
    """`theta` is (nodes, factors, persons), and `weights` (nodes, persons) sums to one for each person."""

    def __init__(
        self, component: Component, batch: Batch, theta: Array, weights: Array, terms: Sequence[AtNodes], loglik: Array
    ) -> None:
        self.component, self.batch, self.theta, self.weights, self.terms = component, batch, theta, weights, terms
        self.mean, self._loglik = np.einsum("qkn,qn->kn", theta, weights), loglik
        self.gaps = theta - self.mean
        if component.factors == 1:
            self.cov = np.einsum("qn,qn,qn->n", self.gaps[:, 0], self.gaps[:, 0], weights)[None, None]
        else:
            self.cov = ((self.gaps * weights[:, None]).T @ self.gaps.transpose(2, 0, 1)).transpose(1, 2, 0)

    @property
    def loglik(self) -> Array:
        return self._loglik

    def points(self) -> tuple[Array, Array]:
        return self.theta, self.weights

    def _each(self) -> Iterator[tuple[SparseGrid, AtNodes, Array]]:
        """For each of the terms: its grid, its chances, and the nodes' weights at its responses."""
        for terms, found in zip(self.batch.terms, self.terms, strict=True):
            yield terms.grid, found, terms.grid.per_person(self.weights)

    def _means(self, grid: SparseGrid, found: AtNodes, weights: Array) -> tuple[dict[Hashable, Array], Array]:
        """The posterior means of the first derivatives, and the slope's covariance with each factor."""
        means = {name: np.einsum("qr,qr->r", weights, values) for name, values in found.first.items()}
        return means, np.einsum("qr,qkr->kr", weights * found.first[MEAN], grid.per_person(self.gaps))

    def term_locals(self, second: bool = False) -> list[Local]:
        result, batch = [], self.batch
        for kind, each in enumerate(self._each()):
            means, with_theta = self._means(*each)
            first = {name: batch.spread(kind, values) for name, values in means.items()}
            first |= {("coefs", factor): values for factor, values in enumerate(batch.spread(kind, with_theta))}
            result.append(Local(self.component.loadings_of(batch.terms[kind]), first))
        return result

    def term_sums(self, weights: Array, curvature: bool) -> Array:
        component, t = self.component, predictors(self.component, self.batch, self.mean)
        sums, k = np.zeros((1 + curvature, *component.by_item.shape)), component.factors
        squares = t**2
        squares[:k] += np.einsum("kkn->kn", self.cov)
        for grid, found, nodes in self._each():
            (means, with_theta), own = self._means(grid, found, nodes), grid.per_person(weights)
            scores = grid.per_person(t) * means[MEAN]
            scores[:k] += with_theta
            sums[0, : len(t)] += grid.by_item(scores * own)
            for row in found.chance.own:
                sums[0, len(t) + row] += grid.by_item(means[row] * own)
            if curvature:
                nodes = np.clip(nodes, 0, None) * own / np.maximum(nodes, 0).sum(0)  # some may be signed
                bend = np.einsum("qr,qr->r", nodes, found.pick(found.chance.bend))
                sums[1, : len(t)] += grid.by_item(grid.per_person(squares) * bend)
                for row in found.chance.own:
                    sums[1, len(t) + row] += grid.by_item((nodes * found.pick(found.chance.footing(row))).sum(0))
        return sums

    def term_information(self, weights: Array) -> Array:
        component, size, k = self.component, len(self.component.coefs), self.component.factors
        result = np.zeros((len(component.by_item), *component.by_item.shape))
        for grid, found, nodes in self._each():
            nodes, chance = nodes * grid.per_person(weights), found.chance
            t = np.empty((size, *nodes.shape))
            t[:k] = grid.per_person(self.theta).swapaxes(0, 1)
            t[k:] = grid.per_person(self.batch.design[: size - k])[:, None]
            result[:size, :size] += grid.by_item(np.einsum("uqr,vqr->uvr", t * (nodes * found.pick(chance.bend)), t))
            for row in chance.own:
                mixed = grid.by_item(np.einsum("uqr,qr->ur", t, nodes * found.pick(chance.second(row, MEAN))))
                result[size + row, :size] -= mixed
                result[:size, size + row] -= mixed
                for other in chance.own:
                    bend = np.einsum("qr,qr->r", nodes, found.pick(chance.second(row, other)))
                    result[size + row, size + other] -= grid.by_item(bend)
        return result

    def term_slopes(self, theta: Array) -> Iterator[tuple[Array, Array, Array, Array | None]]:
        for found in self.terms:
            slope = found.first[MEAN]
            yield slope, found.first.get(0, np.zeros(slope.shape)), found.pick(found.chance.bend), None

    def score_variance(self, selection: Selection, weights: Array) -> Array:
        """The weighted sum over persons of the posterior variance of the score."""
        component, count = self.component, self.batch.count
        variance = -gram(scale_persons(person_scores(self, selection), np.sqrt(weights)))
        copies = {1: self.batch}
        for span in spans(len(self.theta), _SCORED_AT_ONCE / count):
            if (size := span.stop - span.start) not in copies:
                copies[size] = self.batch.take(np.tile(np.arange(count), size))
            batch, theta = copies[size], self.theta[span].swapaxes(0, 1).reshape(component.factors, -1)
            found = [normal_local(component, batch, theta, None)] if batch.has_logits else []
            for kind, terms in enumerate(self.terms):
                first = {name: batch.spread(kind, values[span].ravel()) for name, values in terms.first.items()}
                found.append(Local(component.loadings, first))
            scores: Matrix = scores_at(component, batch, found, theta, None, selection)
            # Signed nodes correct the gradient of a coarse rule, whose information is found by differences.
            variance += gram(scale_persons(scores, np.sqrt(np.maximum(self.weights[span], 0) * weights).ravel()))
        return variance
