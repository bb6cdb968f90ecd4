"""The information and score products by cell, from which those of any model of the same blocks follow.

Blocks meet only in the parameters that they share, so the work grows with their number and not with its cube.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from contirt.arrays import Array, diagonal, gram, outer
from contirt.estimation.verdict import DOUBTFUL
from contirt.inference.solution import Solution
from contirt.likelihood.batch import Batch
from contirt.likelihood.batches import Batches, Reduction
from contirt.model.cells import CellMap
from contirt.model.parameters import Parameters
from contirt.model.rows import FIXED


def wanted_by(*models: CellMap) -> Parameters:
    """Flags the cells that any of these frees."""
    layout = max((each.layout for each in models), key=lambda each: each.size)
    return Parameters(layout, np.max([each.free.laid_out(layout, FIXED).cells for each in models], 0) >= 0)


@dataclass(frozen=True, eq=False)
class Scope:
    """What the curvatures of a set of models have in common."""

    wanted: Parameters  # flags the cells that any of them frees
    persons: Batches | None  # every person, read once; None if no score products are needed

    @classmethod
    def of(cls, solution: Solution, widest: CellMap) -> Scope:
        """For the models between the solution's and one that frees more."""
        batches = solution.problem.batches
        if any(batch.persons is None for batch in batches.reduced):
            batches = replace(batches, reduction=Reduction(batches.reduction.correlated, by_products=False))
        return cls(wanted_by(solution.table, widest), batches if solution.spec.se == "robust" else None)


@dataclass(frozen=True, eq=False)
class Curvature:
    """At one point, by the cells that are `wanted` in any block. The matrices are (..., blocks, cells, cells)."""

    wanted: Parameters
    information: Array
    products: Array | None = None  # of the persons' scores
    footing: Parameters | None = None  # as in `ascend`

    @classmethod
    def at(cls, solution: Solution, scope: Scope) -> Curvature:
        """At the solution's estimates, which need not have the layout of the scope."""
        problem, wanted = solution.problem, scope.wanted
        values = solution.parameters.laid_out(wanted.layout)
        table = replace(problem.table, free=each_free(wanted.cells, values).free, values=values)
        wider, x = replace(problem, table=table), values.cells[wanted.cells]
        footing, place = wanted.layout.filled(0.0, len(table.blocks)), np.cumsum(wanted.cells.any(0)) - 1
        footing.cells[wanted.cells] = wider.objective.evaluate(x, curvature=True, starts=solution.sites).curvature

        information, batches = np.zeros((len(table.blocks), *(place[-1] + 1,) * 2)), defaultdict[int, list[Batch]](list)
        for batch in problem.batches.reduced:
            batches[int(batch.group)].append(batch)
        for block, own in batches.items():
            chosen = wanted.cells & (np.arange(len(table.blocks)) == block)[:, None]
            objective = replace(problem.objective, cells=each_free(chosen, values), batches=own)
            among = place[wanted.cells[block]]
            information[block][np.ix_(among, among)] = objective.information(values.cells[chosen], solution.sites)
        if scope.persons is None:
            return cls(wanted, information, None, footing)
        products, (block_of, cell_of) = np.zeros(information.shape), np.nonzero(wanted.cells)
        for _, positions, scores in replace(wider, batches=scope.persons).scores(x, solution.sites, for_sandwich=True):
            among = place[cell_of[positions]]
            products[block_of[positions[0]]][np.ix_(among, among)] += gram(scores)
        return cls(wanted, information, products, footing)

    def chosen(self, values: Parameters, fill: float = 0.0) -> Array:
        """(blocks, cells): `values` at the cells of the matrices, and `fill` where their layout has none."""
        return values.laid_out(self.wanted.layout, fill).cells[:, self.wanted.cells.any(0)]

    def covers(self, cells: CellMap) -> bool:
        """Whether it has every cell that this model frees."""
        free = Parameters(cells.layout, cells.free.cells >= 0)
        return bool((free.laid_out(self.wanted.layout, False).cells & self.wanted.cells).sum() == free.cells.sum())

    def of(self, cells: CellMap, held: Array | None = None) -> Inverse:
        """The inverse information of a model that it `covers`. Free parameters that are `held` count as fixed."""
        free = self.chosen(cells.free, FIXED)
        return Inverse(self, free if held is None else np.where(held[free], FIXED, free), cells.size)

    def gradient(self, gap: Parameters) -> Parameters:
        """That of the log-likelihood where the cells fall short of their maximum by `gap`."""
        chosen, result = self.wanted.cells.any(0), gap.laid_out(self.wanted.layout)
        result.cells[:, chosen] = _times(self.information, np.where(self.wanted.cells, result.cells, 0.0)[:, chosen])
        return result


def each_free(chosen: Array, values: Parameters) -> CellMap:
    """The map in which each `chosen` cell is a parameter, and the others have their `values`."""
    positions = np.cumsum(chosen).reshape(chosen.shape) - 1
    return CellMap(Parameters(values.layout, np.where(chosen, positions, FIXED)), values)


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


class Inverse:
    """Of one model's information: each block's own parameters are eliminated, which leaves the shared ones.

    `vector @ inverse` is what it would be for the matrix, so it can be the metric of `climb`.
    """

    __array_ufunc__ = None  # so that NumPy leaves `@` to this class

    def __init__(self, curvature: Curvature, free: Array, size: int) -> None:
        """`free` is (blocks, cells): the position of each among `size` free parameters."""
        self.curvature, self.size = curvature, size
        is_in = np.full((len(free), size + 1), False)
        is_in[np.arange(len(free))[:, None], free] = True
        blocks = is_in[:, :size].sum(0)
        block, own = np.nonzero(is_in[:, :size] & (blocks == 1))
        rank = np.arange(len(own)) - np.searchsorted(block, block)
        # A block with fewer parameters of its own is padded with one that fills no cell.
        self.own, self.shared = np.full((len(free), rank.max(initial=-1) + 1), size), np.flatnonzero(blocks > 1)
        self.own[block, rank] = own
        self.to_own, to_shared = 1.0 * (free[..., None] == self.own[:, None]), 1.0 * (free[..., None] == self.shared)

        of_own, of_shared = self.to_own.mT @ curvature.information, to_shared.mT @ curvature.information
        self.within = of_own @ self.to_own
        diagonal(self.within)[:] += self.own == size
        self.inverse_within = _inverse(self.within)
        self.following = self.inverse_within @ (of_own @ to_shared)  # how the own make up for a shared one
        self.moves = to_shared - self.to_own @ self.following
        self.between = (of_shared @ self.moves).sum(-3)
        self.inverse_between = _inverse(self.between)

    @cached_property
    def is_positive(self) -> bool:
        """Whether the information is positive definite, and too far from singular to be in doubt."""
        try:
            with np.errstate(all="ignore"):
                roots = [np.linalg.cholesky(m / outer(np.sqrt(diagonal(m)))) for m in (self.within, self.between)]
        except np.linalg.LinAlgError:
            return False
        return all((diagonal(root) ** 2 > DOUBTFUL).all() for root in roots)

    def __rmatmul__(self, vector: Array) -> Array:
        result, own = np.zeros((*vector.shape[:-1], self.size + 1)), vector.take(self.own, -1, mode="clip")
        own = own * (self.own < self.size)
        shared = _times(self.inverse_between, vector[..., self.shared] - _times(self.following.mT, own).sum(-2))
        result[..., self.own] = _times(self.inverse_within, own) - _times(self.following, shared[..., None, :])
        result[..., self.shared] = shared
        return result[..., :-1]

    @cached_property
    def excess(self) -> Array:
        """tr(information⁻¹ · score products), less its value under the model, which is the number of parameters."""
        products = self.curvature.products
        assert products is not None
        own = (self.inverse_within * (self.to_own.mT @ products @ self.to_own)).sum((-3, -2, -1))
        shared = (self.inverse_between * (self.moves.mT @ products @ self.moves).sum(-3)).sum((-2, -1))
        return own + shared - np.count_nonzero(self.own < self.size) - len(self.shared)


def _inverse(matrices: Array) -> Array:
    """NaN for each that is singular."""
    try:
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        return np.array([_inverse(each) for each in matrices]) if matrices.ndim > 2 else np.full(matrices.shape, np.nan)
