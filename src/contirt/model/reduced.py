"""Models that the likelihood cannot take as they are stated, rewritten in a form that it can.

It needs every variance to be positive and no loop of paths. Observed variables that predict, variances fixed to zero
and feedback break that. But any such model is also the plain model of the items given some of its factors: those that
neither the items nor each other determine. What the other factors add becomes correlated residuals.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from contirt.arrays import Array, diagonal, outer
from contirt.errors import ModelError
from contirt.model.cells import CellMap
from contirt.model.parameters import Parameters
from contirt.model.rows import FIXED

_NEGLIGIBLE = 1e-5  # a variance fixed this low is too near zero to divide by
_TRACE = 1e-6  # of a variable's variance, which stands in for none where every factor is to be scored


class Conditional:
    """The items given the `kept` factors. Leading axes and complex numbers carry through."""

    def __init__(self, stated: Parameters, kept: tuple[int, ...], correlated: tuple[int, ...]) -> None:
        self.stated, self.kept, self.among = stated, list(kept), list(correlated)
        factors, self.effects = stated.layout.factors, stated.total_effects()
        self.means = self.effects @ stated.paths[..., factors:]
        self.cov = self.effects @ stated.disturbance @ self.effects.mT
        self.precision = np.linalg.inv(self.cov[..., self.kept, :][..., self.kept])
        self.slopes = self.cov[..., self.kept] @ self.precision
        self.rest = np.eye(factors) - self.slopes @ np.eye(factors)[self.kept]  # takes off what the kept ones predict
        self.rest_means, self.rest_cov = self.rest @ self.means, self.rest @ self.cov @ self.rest.mT

    @cached_property
    def parameters(self) -> Parameters:
        """Without paths among factors."""
        stated, count, loadings = self.stated, len(self.kept), self.stated.loadings
        layout = replace(
            stated.layout,
            factors=count,
            direct=bool(stated.layout.covariates),
            correlated=tuple(self.among),
            occasions=0,
            upper=(),
        )
        result = Parameters(layout, np.zeros((*stated.cells.shape[:-1], layout.size), stated.cells.dtype))
        own = stated.coefs[..., stated.layout.factors :, :]
        result.loadings[:], result.coefs[..., count:, :] = loadings @ self.slopes, (loadings @ self.rest_means).mT
        result.coefs[..., count : count + own.shape[-2], :] += own
        shared = loadings @ self.rest_cov
        result.psi[:] = stated.psi + (shared * loadings).sum(-1)
        result.residual[:] = shared[..., self.among, :] @ loadings[..., self.among, :].mT
        result.residual[..., self._stated_pairs[0], self._stated_pairs[1]] += stated.residual
        diagonal(result.residual)[:] = 0.0
        result.paths[..., count:] = self.means[..., self.kept, :]
        result.disturbance[:] = self.cov[..., self.kept, :][..., self.kept]
        result.extras[:], result.logits[:] = stated.extras, stated.logits
        return result

    @cached_property
    def _stated_pairs(self) -> tuple[Array, ...]:
        return np.ix_(*[np.searchsorted(self.among, self.stated.layout.correlated).astype(int)] * 2)

    def pulled_back(self, gradient: Parameters) -> Array:
        """The chain rule, from a gradient by the cells of `parameters` to one by the stated cells."""
        stated, count, loadings = self.stated, len(self.kept), self.stated.loadings
        factors, choice = stated.layout.factors, np.eye(stated.layout.factors)[self.kept]
        result = Parameters(stated.layout, np.zeros(stated.cells.shape, np.result_type(stated.cells, gradient.cells)))
        by_offsets = gradient.coefs[..., count:, :].mT
        weighted = gradient.psi[..., None] * loadings + 0 * result.loadings
        weighted[..., self.among, :] += gradient.residual @ loadings[..., self.among, :]
        result.loadings[:] = gradient.loadings @ self.slopes.mT + by_offsets @ self.rest_means.mT
        result.loadings[:] += 2 * weighted @ self.rest_cov
        result.coefs[..., factors:, :] = by_offsets.mT[..., : result.coefs.shape[-2] - factors, :]
        result.psi[:], result.extras[:], result.logits[:] = gradient.psi, gradient.extras, gradient.logits
        result.residual[:] = gradient.residual[..., self._stated_pairs[0], self._stated_pairs[1]]

        by_rest = loadings.mT @ by_offsets
        by_slopes = loadings.mT @ gradient.loadings - by_rest @ self.means[..., self.kept, :].mT
        by_means = self.rest.mT @ by_rest + choice.T @ gradient.paths[..., count:]
        by_cov = self.rest.mT @ (loadings.mT @ weighted @ self.rest + by_slopes @ self.precision @ choice)
        by_cov = (by_cov + by_cov.mT) / 2 + choice.T @ gradient.disturbance @ choice
        result.disturbance[:] = self.effects.mT @ by_cov @ self.effects
        result.paths[..., factors:] = self.effects.mT @ by_means
        result.paths[..., :factors] = self.effects.mT @ (2 * by_cov @ self.cov + by_means @ self.means.mT)
        return result.cells


@dataclass(frozen=True, eq=False)
class Reduced(CellMap):
    """The map that the likelihood works on. Each of its cells that can vary is a free parameter of its own."""

    kept: tuple[int, ...]

    @classmethod
    def of(cls, stated: CellMap, named: int, has_variance: Array, kept: tuple[int, ...] | None = None) -> Reduced:
        """By default as many of the first `named` factors are `kept` as can be. The others are observed."""
        points = _arbitrary(stated)
        if (
            abs(
                np.linalg.det(
                    np.eye(stated.layout.factors)
                    - Parameters(stated.layout, points).paths[..., : stated.layout.factors]
                )
            )
            < 1e-12
        ).any():
            raise ModelError(
                "The fixed paths of a loop multiply to 1, so it has no solution. Free or change one of them."
            )
        kept = _undetermined(stated, points[0], named) if kept is None else kept
        found = Conditional(Parameters(stated.layout, points), kept, ())
        shared = found.stated.loadings @ found.rest_cov
        touched = np.flatnonzero(((shared * found.stated.loadings).sum(-1) > 1e-12).any((0, 1)))
        pairs = abs(shared[..., touched, :] @ found.stated.loadings[..., touched, :].mT).max((0, 1)) > 1e-12
        # A logistic residual can take no part of another variable, so such an item becomes an ogive.
        among = {*touched[(pairs.sum(1) > 1) | ~has_variance[touched]].tolist(), *stated.layout.correlated}
        if not kept:  # some residual must stand in for a factor, and all binary items are to have one curve
            among = among | {*np.flatnonzero(~has_variance).tolist()} or {0}
        correlated = tuple(sorted(among))
        both = Conditional(Parameters(stated.layout, points), kept, correlated).parameters
        values = Parameters(both.layout, np.where(abs(both.cells[0]) < 1e-12, 0.0, both.cells[0]))
        with np.errstate(invalid="ignore"):  # an extra that is absent is infinite
            varies = abs(both.cells[0] - both.cells[1]) > 1e-10 * abs(both.cells[0]) + 1e-12
        free = Parameters(both.layout, np.where(varies, np.arange(varies.size).reshape(varies.shape), FIXED))
        for matrix in (free.disturbance, free.residual):
            matrix[:] = np.maximum(matrix, matrix.mT)
        free.cells[:] = np.unique(np.append(free.cells, FIXED), return_inverse=True)[1][:-1].reshape(varies.shape) - 1
        return cls(free, values, kept)

    def conditional(self, stated: Parameters) -> Conditional:
        """Of stated parameters."""
        return Conditional(stated, self.kept, self.layout.correlated)

    def picked(self, parameters: Parameters) -> Array:
        """Its free parameters, from (..., blocks, cells)."""
        return parameters.cells.reshape(*parameters.cells.shape[:-2], -1)[..., self._first_cells]

    @cached_property
    def _first_cells(self) -> Array:
        positions, places = np.unique(self.free.cells, return_index=True)
        return places[positions >= 0]

    def for_scores(self, stated: Parameters, named: int) -> Parameters:
        """The items given all the `named` factors, for which a trace of variance takes the place of none."""
        stated, (of_items, of_factors) = stated.copy(), stated.variances(np.zeros((stated.layout.covariates,) * 2))
        least = np.where(of_factors.real > 0, of_factors.real, _TRACE * of_items.real.min(-1, keepdims=True))
        own = diagonal(stated.disturbance)
        own[:] = np.where(own.real > 0, own, _TRACE * least)
        found = Conditional(stated, tuple(range(named)), self.layout.correlated).parameters
        sizes = np.sqrt(diagonal(found.disturbance).real[..., None, :] / of_items.real[..., None])
        found.loadings[abs(found.loadings) * sizes < 1e-9] = 0.0  # what rounding left of none
        found.psi[:] = np.where(found.psi.real > 1e-3 * _TRACE * of_items.real, found.psi, _TRACE * of_items.real)
        return found


def needs_reduction(cells: CellMap) -> bool:
    """Whether some variance is fixed to about zero, or paths form a loop."""
    links = cells.acts.paths[..., : cells.layout.factors] * 1.0
    return bool(_vanishing(cells).any() or np.linalg.matrix_power(links, cells.layout.factors).any())


def _vanishing(cells: CellMap) -> Array:
    """(blocks, items + factors): whose own variance is fixed to about zero."""
    free, values = (np.hstack([each.psi, diagonal(each.disturbance)]) for each in (cells.free, cells.values))
    return (free == FIXED) & (values < _NEGLIGIBLE)


def _arbitrary(cells: CellMap) -> Array:
    """The cells at two points at which nothing cancels by chance."""
    x = np.random.default_rng(0).uniform(0.5, 1.0, (2, cells.size))
    return cells.expand(np.where(cells.is_variance, x, x / 3)).cells


def _undetermined(cells: CellMap, point: Array, named: int) -> tuple[int, ...]:
    """As many factors as possible, such that in no block any of them follows from the items and the rest."""
    stated, (exact, constant) = Parameters(cells.layout, point), np.split(_vanishing(cells), [cells.layout.items], 1)
    sources = stated.total_effects() * ~constant[:, None]

    def is_independent(factors: list[int]) -> bool:
        for own, loadings, chosen in zip(sources, stated.loadings, exact, strict=True):
            rows = np.vstack([loadings[chosen] @ own, own[factors]])
            if len(rows) and np.linalg.matrix_rank(rows, 1e-9) < len(rows):
                return False
        return True

    if not is_independent([]):
        raise ModelError(
            "The variances that are fixed to zero leave some observed variable determined by the others, which no "
            "data can fit. Free one of them."
        )
    kept: list[int] = []
    for factor in range(named):
        kept += [factor] * is_independent([*kept, factor])
    return tuple(kept)


def is_valid(stated: Parameters) -> Array:
    """For each leading index before the blocks: whether the stated covariance matrices could be real."""
    valid = np.full(stated.cells.shape[:-2], True)
    for matrix in stated.covariance_matrices():
        sd = np.sqrt(np.where(diagonal(matrix) > 0, diagonal(matrix), 1.0))
        valid &= (np.linalg.eigvalsh(np.nan_to_num(matrix / outer(sd))) > -1e-12).all((-1, -2))
    return valid
