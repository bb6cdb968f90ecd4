"""The objective of a model that the likelihood takes in its reduced form: the plain one, and the chain rule."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from contirt.arrays import Array, Matrix, dense
from contirt.likelihood.batch import Batch
from contirt.likelihood.integration import Integration
from contirt.likelihood.objective import Evaluation, Objective
from contirt.likelihood.passes import Pass, Starts
from contirt.model.cells import CellMap
from contirt.model.parameters import Parameters
from contirt.model.reduced import Reduced, is_valid


def objective_of(
    cells: CellMap, reduced: Reduced | None, batches: Sequence[Batch], integration: Integration
) -> Objective:
    """Of the free parameters of `cells`."""
    if reduced is None:
        return Objective(cells, batches, integration)
    return ReducedObjective(cells, batches, integration, reduced=reduced)


@dataclass(frozen=True, eq=False)
class ReducedObjective(Objective):
    """Its passes are those of the reduced form, and its derivatives are by the stated parameters."""

    reduced: Reduced = field(kw_only=True)

    @cached_property
    def _inner(self) -> Objective:
        return Objective(self.reduced, self.batches, self.integration, self.membership)

    @property
    def factors(self) -> int:
        return self._inner.factors

    def _inner_values(self, stated: Parameters) -> Array:
        return self.reduced.picked(self.reduced.conditional(stated).parameters)

    def _by_cell(self, gradient: Array) -> Parameters:
        """An inner gradient, shared out over the cells of each parameter."""
        cells = self.reduced.expand(gradient / self.reduced.counts).cells
        return Parameters(self.reduced.layout, np.where(self.reduced.free.cells >= 0, cells, 0.0))

    @np.errstate(all="ignore")
    def evaluate(self, x: Array, *, curvature: bool = False, **options: Any) -> Evaluation:
        stated = self.cells.expand(x)
        try:
            conditional = self.reduced.conditional(stated)
        except np.linalg.LinAlgError:  # as when a loop of paths has a product of one
            return Evaluation(np.full(x.shape[:-1], np.nan), np.zeros(x.shape), np.ones(x.shape), {})
        found = self._inner.evaluate(self.reduced.picked(conditional.parameters), curvature=curvature, **options)
        gradient, sizes = self.cells.collect(conditional.pulled_back(self._by_cell(found.gradient))), found.curvature
        if curvature:
            pairs = zip(np.atleast_2d(x), np.atleast_2d(sizes), strict=True)
            sizes = np.reshape([own @ self.cells.jacobian(self._inner_values, at) ** 2 for at, own in pairs], x.shape)
        return self._with_priors(
            Evaluation(np.where(is_valid(stated), found.llf, np.nan), gradient, sizes, found.sites), x
        )

    def passes(self, x: Array, batches: Iterable[Batch], starts: Starts | None = None) -> Iterator[Pass]:
        chain = self.cells.jacobian(self._inner_values, x)
        for found in self._inner.passes(self._inner_values(self.cells.expand(x)), batches, starts):
            yield replace(found, chain=chain)

    def _information(self, x: Array, starts: Starts | None) -> Array:
        inner, chain = self._inner_values(self.cells.expand(x)), self.cells.jacobian(self._inner_values, x)
        slopes = self._by_cell(self._inner.evaluate(inner, starts=starts).gradient)
        bends = self.cells.jacobian(lambda at: self.cells.collect(self.reduced.conditional(at).pulled_back(slopes)), x)
        return chain.T @ self._inner.information(inner, starts) @ chain - (bends + bends.T) / 2

    def scores(self, found: Pass) -> tuple[Array, Matrix]:
        assert found.chain is not None
        positions, scores = self._inner.scores(found)
        return np.arange(self.cells.size), found.chain[positions].T @ dense(scores)
