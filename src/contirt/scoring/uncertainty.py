"""The sampling error of what a scoring model gives, by the delta method."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from contirt.arrays import Array, outer, private_stream
from contirt.inference.solution import Solution
from contirt.scoring.model import ScoringModel

_STEP = 1e-4  # standard errors
_DIRECTIONS = 16


def added_errors(solution: Solution, scores: Callable[[ScoringModel], Array]) -> Array:
    """What the estimates' own error adds to that of some scores, from a few fixed random directions of it."""
    values, vectors = np.linalg.eigh(np.nan_to_num(solution.covariance))
    normals = private_stream("errors").standard_normal((_DIRECTIONS, len(values)))
    moves, here = (normals * np.sqrt(np.maximum(values, 0))) @ vectors.T, scores(ScoringModel.of(solution, solution.x))
    changes = [scores(ScoringModel.of(solution, solution.x + 10 * _STEP * move)) - here for move in moves]
    return np.sqrt(np.mean(np.nan_to_num(changes) ** 2, 0)) / (10 * _STEP)


def sampling_errors(solution: Solution, terms: Callable[[ScoringModel], Array], items: Array, blocks: Array) -> Array:
    """(values, sources): independent errors of one standard deviation, in the sums of (values, items) `terms`.

    Each term must depend on its own item alone among the items, and on that in its own block.
    """
    table, x, moments = solution.table, solution.x, solution.covariate_moments
    steps = np.append(_STEP * np.sqrt(np.nan_to_num(np.diag(solution.covariance))), 0.0)

    def change(positions: Array, by: tuple[Array | float, Array | float] = (0.0, 0.0)) -> Array:
        move = (steps * np.isin(np.arange(len(steps)), positions))[:-1]
        ends = [
            terms(ScoringModel.of(solution, x + side * move, (moments[0] + side * by[0], moments[1] + side * by[1])))
            for side in (1, -1)
        ]
        return (ends[0] - ends[1]) / 2

    jacobian = np.zeros((len(change(np.empty(0))), len(steps)))
    latent = table.latent_positions if solution.has_paths else np.empty(0, int)
    for position in latent:  # these move θ's reported scale
        jacobian[:, position] = change(np.array([position])).sum(1)
    for positions in table.free.by_item[blocks, :, items].T:  # one kind of cell, of all items at once
        positions = np.where(np.isin(positions, latent), -1, positions)
        np.add.at(jacobian.T, positions, change(positions).T)
    used = np.flatnonzero(jacobian[:, :-1].any(0) & (steps[:-1] > 0))
    values, vectors = np.linalg.eigh(solution.covariance[np.ix_(used, used)] / outer(steps[used]))
    parts = [jacobian[:, used] @ (vectors * np.sqrt(np.maximum(values, 0)))]
    for errors in solution.covariate_sample.errors(solution.parameters.paths[..., table.layout.factors + 1 :]):
        for mean, spread in zip(*errors, strict=True):
            parts.append(change(np.empty(0), (_STEP * mean, _STEP * spread)).sum(1, keepdims=True) / _STEP)
    return np.hstack(parts) * (1.0 if solution.converged else np.nan)
