"""Each row's scores, and the information of one level by Louis's identity, along some changes of the moments."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix, gram, spans
from contirt.families.chances import MEAN, VAR
from contirt.likelihood.joint.moments import Moments
from contirt.likelihood.joint.posterior import Posterior, Rows

_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class Along:
    """`changes` has a leading axis of directions, and the results of the methods are by those."""

    posterior: Posterior
    changes: Moments

    @cached_property
    def _whitened(self) -> tuple[Array, Array]:
        """(items, 1 + covariates + items, directions) and (items², directions): how Q·mean, and -Q, change."""
        q = self.posterior.precision
        means, within = q @ self.changes.means, q @ self.changes.within
        by_pull = np.concatenate([means, within], -1).transpose(1, 2, 0)
        return np.ascontiguousarray(by_pull), np.ascontiguousarray((within @ q).reshape(len(means), -1).T)

    def _of_hidden(self, pairs: Array, values: Array) -> Array:
        """(rows, directions): the sum over (pairs, rows) of `values` times the change of -Q there."""
        (count, rows), by_pair = pairs.shape, self._whitened[1]
        return (
            sparse.csr_array((values.T.ravel(), pairs.T.ravel(), count * np.arange(rows + 1)), (rows, len(by_pair)))
            @ by_pair
        )

    @cached_property
    def _sparse(self) -> Matrix:
        return sparse.csr_array(
            np.concatenate([self.changes.means, self.changes.within / 2], -1).reshape(len(self.changes.means), -1)
        )

    def scores(self) -> Iterator[tuple[Array, Array]]:
        """Some rows' positions, and their (directions, rows) scores. A cluster's own go to its first row."""
        posterior, changes = self.posterior, self.changes
        pending, count = np.full(posterior.sample.clusters, True), len(changes.means)
        level = 0.5 * changes.within.reshape(count, -1) @ posterior.precision.ravel()
        if posterior.sample.clusters:
            pairs = zip(posterior.cluster_scores(), (changes.within, changes.between), strict=True)
            of_clusters = np.sum([np.tensordot(change, own, ((1, 2), (1, 2))) for own, change in pairs], 0)
        for rows in posterior.rows:
            part, pulls = rows.part, posterior.pulls(rows)
            assert part.persons is not None
            slots, size = len(part.hidden) ** 2, len(part.weights)
            scores = (
                0.5 * self._of_hidden(part.pairs.reshape(slots, size), rows.cov.reshape(slots, size)).T - level[:, None]
            )
            sources = np.vstack([part.design, pulls])
            for span in spans(size, _VALUES / self._sparse.shape[1]):
                scores[:, span] += self._sparse @ (pulls[:, None, span] * sources[:, span]).reshape(
                    self._sparse.shape[1], -1
                )
            if part.cluster is not None:
                clusters, first = np.unique(part.cluster, return_index=True)
                scores[:, first] += of_clusters[:, clusters] * pending[clusters]
                pending[clusters] = False
            yield part.persons, scores

    def information(self) -> Array:
        """Minus the second derivatives. The sample must have one level."""
        posterior, changes, count = self.posterior, self.changes, len(self.changes.means)
        q, (by_pull, by_pair) = posterior.precision, self._whitened
        products, hidden, total = np.zeros((by_pull.shape[1],) * 2), np.zeros(q.size), 0.0
        result = np.zeros((count, count))
        for rows in posterior.rows:
            part, sources = rows.part, np.vstack([rows.part.design, posterior.pulls(rows)])
            products += gram(sources * np.sqrt(part.weights))
            hidden += np.bincount(part.pairs.ravel(), (rows.cov * part.weights).ravel(), q.size)
            total += part.weights.sum()
            slots = len(part.hidden)
            for span in spans(len(part.weights), _VALUES / (count * max(slots**2, len(q)))) if slots else ():
                result -= self._lost(rows, span, sources[:, span])
        # Were the hidden logits known.
        products[-len(q) :, -len(q) :] += q @ hidden.reshape(q.shape) @ q
        moved = (np.concatenate([changes.means, changes.within], -1) @ products).reshape(count, -1)
        return result + moved @ by_pull.reshape(-1, count) - 0.5 * total * changes.within.reshape(count, -1) @ by_pair

    def _lost(self, rows: Rows, span: slice, sources: Array) -> Array:
        """The posterior variance of some rows' scores."""
        part, (by_pull, by_pair), count = rows.part, self._whitened, len(self.changes.means)
        hidden, cov, roots = part.hidden[:, span].T, rows.cov[..., span].transpose(2, 0, 1), np.sqrt(part.weights[span])
        (size, slots), root = hidden.shape, np.linalg.cholesky(cov)
        # The score is linear · h + ½ h'·square·h in the hidden logits' deviations h from their mean.
        linear = np.empty((size, slots, count))
        for item in np.unique(hidden).tolist():
            row, slot = np.nonzero(hidden == item)
            linear[row, slot] = sources[:, row].T @ by_pull[item]
        linear = root.mT @ linear * roots[:, None, None]
        square = root.mT @ by_pair[part.pairs[..., span].transpose(2, 0, 1)].reshape(size, slots, -1)
        square = (root.mT * roots[:, None, None])[:, None] @ square.reshape(size, slots, slots, count)
        row, column = np.tril_indices(slots)
        halves = square[:, row, column] * np.where(row == column, np.sqrt(0.5), 1.0)[:, None]
        result = gram(linear.reshape(-1, count).T) + gram(halves.reshape(-1, count).T)
        if not part.has_terms:
            return result
        # An interval is skewed and flat where its site is not, so it follows a change of the moments differently.
        axes = root / np.linalg.norm(root, axis=2, keepdims=True)
        by_var = (axes[..., None] * axes[:, :, None]).reshape(size, slots, -1) @ square.reshape(size, slots**2, count)
        moves, related = np.hstack([axes @ linear, 0.5 * by_var]), axes @ axes.mT - np.eye(slots)
        skew, flat = (each[:, span].T[..., None] * np.eye(slots) for each in _cumulants(rows))
        excess = np.block([[0 * skew, skew], [skew, flat]])
        ties = np.block([[related, 0 * skew], [0 * skew, 0.5 * related**2]])
        stiffness = np.linalg.solve(np.eye(2 * slots) - excess @ ties, excess)
        return result + moves.reshape(-1, count).T @ (stiffness @ moves).reshape(-1, count)


def _cumulants(rows: Rows) -> Array:
    """(2, slots, rows): the standardised third and fourth of each hidden logit, with its interval for its site."""
    chance, ratio = rows.chance, rows.cavity_var / np.sqrt(rows.var)
    slope, bend = chance.slope, chance.bend
    third = 2 * (chance.second(VAR, MEAN) + slope * bend)
    fourth = 4 * chance.second(VAR, VAR) - 2 * bend**2 - 4 * slope * third + 4 * slope**2 * bend
    result = np.zeros(rows.sites.shape)
    result.reshape(2, -1)[:, rows.part.terms] = third * ratio**3, fourth * ratio**4
    return result
