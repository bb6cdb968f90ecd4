"""Many permutations of complete normal logits at once: one climb for each model, on their cross-products."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from contirt.arrays import Array, diagonal, outer
from contirt.data.grid import DenseGrid
from contirt.data.persons import Persons
from contirt.errors import DataError, ModelError
from contirt.estimation.estimate import estimate
from contirt.estimation.optimiser import Climb, climb
from contirt.inference.solution import Solution
from contirt.likelihood.batch import batch_from_products, design_of
from contirt.likelihood.reduced import objective_of
from contirt.model.building import build_table
from contirt.model.parameters import Parameters
from contirt.model.scale import project
from contirt.model.spec import Spec
from contirt.model.table import ParameterTable
from contirt.workflows.common import reason_for
from contirt.workflows.curvature import Curvature, Inverse, wanted_by
from contirt.workflows.linear_curvature import LinearCurvature

_LEFT = 1e-4  # twice the log-likelihood still to be gained
_STEPS = 60
_MOST_TOGETHER = 250
_MOST_VALUES = 2**22  # of a task's responses, or of its information matrices


class Nested(NamedTuple):
    """Likelihood-ratio tests among models of the same data."""

    specs: list[Spec]
    # Positions among them: the restricted model, the general one, and one that holds if the restricted one does. Tests
    # that take their scaling from the same estimates share the work.
    tests: list[tuple[int, int, int]]


class _Model(NamedTuple):
    spec: Spec
    table: ParameterTable
    floor: Array
    x: Array  # where every climb starts
    metric: Inverse | None = None


@dataclass(frozen=True, eq=False)
class LinearTests:
    """The tests are scaled by Satorra's factor with the expected information, which needs no second derivatives."""

    solution: Solution
    models: list[_Model]
    tests: list[tuple[int, int, int]]
    wanted: Parameters

    @classmethod
    def of(cls, solution: Solution, nested: Nested) -> LinearTests | None:
        """None unless the persons are independent, and cross-products say all there is of them."""
        is_special = solution.clusters or solution.spec.pool or solution.table.constraints
        if is_special or not (solution.is_normal and solution.responses.is_complete):
            return None
        models = []
        for spec in nested.specs:
            table = build_table(solution.responses, spec)
            x = project(table, solution.parameters.laid_out(table.layout))
            models.append(_Model(replace(spec, engine="native"), table, solution.floor_in(table), x))
        tests = cls(solution, models, nested.tests, wanted_by(*(model.table for model in models)))
        return replace(tests, models=tests._centred())

    @property
    def chunk_size(self) -> float:
        """Permutations in a task. It must not depend on the number of workers."""
        table, cells = self.solution.table, int(self.wanted.cells.any(0).sum())
        each = max(len(table.blocks) * cells**2, self.solution.responses.nobs * table.layout.items)
        return min(_MOST_TOGETHER, _MOST_VALUES / each)

    @np.errstate(all="ignore")
    def _centred(self) -> list[_Model]:
        """The models with the start and the metric of a typical permutation."""
        products = self._products(self._by_block([self.solution.responses.persons]))
        pooled, terms = products.sum(1, keepdims=True), 1 + self.solution.table.layout.covariates
        products, found = products[..., :1, :1] * pooled / pooled[..., :1, :1], []
        for model in self.models:
            for _ in range(2):
                linear = self._linear(model.table.expand(model.x), products[0, :, :terms, :terms])
                model = model._replace(metric=Curvature(self.wanted, linear.information()).of(model.table))
                model = model._replace(x=self._climb(model, products).x[0])
            found.append(model)
        return found

    def _by_block(self, samples: list[Persons]) -> list[tuple[Array, Array | None]]:
        """Each group's (samples, design and logits, persons) and weights. A group has one size in all samples."""
        responses = self.solution.responses
        logits = responses.coding.moved_inside(DenseGrid(responses.grid.table())) - self._centre[:, None]
        rows = np.flatnonzero(responses.persons.counted)
        orders = [rows if each.group is None else rows[np.argsort(each.group[rows], kind="stable")] for each in samples]
        terms = 1 + len(responses.persons.covariates)
        values = np.empty((len(samples), terms + len(logits), len(rows)))
        for own, each, order in zip(values, samples, orders, strict=True):
            own[:terms], own[terms:] = design_of(each.covariates[:, order]), logits.take(order, 1)
        weights = None
        if responses.persons.weights is not None:
            weights = np.array([each.row_weights()[order] for each, order in zip(samples, orders, strict=True)])
        ends = np.cumsum([0, *(grid.shape[1] for grid in responses.group_grids)])
        return [(values[..., a:b], None if weights is None else weights[:, a:b]) for a, b in pairwise(ends)]

    @property
    def _centre(self) -> Array:
        return self.solution.problem.batches.centre

    @staticmethod
    def _products(blocks: list[tuple[Array, Array | None]]) -> Array:
        return np.stack([(u if weights is None else u * weights[:, None]) @ u.mT for u, weights in blocks], 1)

    def _linear(self, parameters: Parameters, design: Array) -> LinearCurvature:
        centred = parameters.laid_out(self.wanted.layout)
        centred.intercepts[:] -= self._centre
        return LinearCurvature(centred, design, np.any(self.wanted.cells, 0))

    def _climb(self, model: _Model, products: Array) -> Climb:
        table, problem = model.table, self.solution.problem
        batch = batch_from_products(products, self._centre, np.arange(len(table.blocks)))
        objective = objective_of(table, table.reduced, [batch], problem.integration)
        x = np.tile(model.x, (len(products), 1))
        return climb(objective, x, model.floor, steps=_STEPS, tolerance=self._tolerance, metric=model.metric)

    @property
    def _tolerance(self) -> float:
        return _LEFT / self.solution.responses.nobs

    @np.errstate(all="ignore")
    def pvalues(self, samples: list[Persons]) -> list[Array | str]:
        """Those of each sample, or the reason why it failed."""
        blocks, failures = self._by_block(samples), dict[int, str]()
        products, terms = self._products(blocks), 1 + self.solution.table.layout.covariates
        design = products[..., :terms, :terms].copy()
        is_varied = np.linalg.eigvalsh(design / outer(np.sqrt(diagonal(design) + 1e-300))).min((1, 2)) > 1e-12
        maxima = [self._maxima(model, products, is_varied, samples, failures) for model in self.models]

        @cache
        def curvature(at: int) -> Curvature:
            linear = self._linear(self.models[at].table.expand(maxima[at][0]), design)
            found = np.stack([linear.score_products(block, *own) for block, own in enumerate(blocks)], 1)
            return Curvature(self.wanted, linear.information(), found)

        @cache
        def excess(model: int, at: int) -> Array:
            return curvature(at).of(self.models[model].table).excess

        columns = []
        for restricted, general, at in self.tests:
            df = self.models[general].table.npar - self.models[restricted].table.npar
            statistic = 2 * (maxima[general][1] - maxima[restricted][1])
            factor = 1 + (excess(general, at) - excess(restricted, at)) / max(df, 1)
            is_test = (statistic > -1e-2) & (factor > 0) & (df > 0)
            columns.append(np.where(is_test, chdtrc(df, np.maximum(statistic, 0) / factor), np.nan))
        return [failures.get(place, row) for place, row in enumerate(np.transpose(columns))]

    def _maxima(
        self, model: _Model, products: Array, is_varied: Array, samples: list[Persons], failures: dict[int, str]
    ) -> tuple[Array, Array]:
        """The estimates and log-likelihoods. A sample that the climb leaves in doubt gets the full engine."""
        x, llf, left, _ = self._climb(model, products)
        # On the log scale, a variance on its way to zero seems to settle.
        settled = is_varied & (left < self._tolerance) & (x > 10 * model.floor).all(1)
        for place in np.flatnonzero(~settled).tolist():
            x[place], llf[place] = model.x, np.nan
            if place in failures:
                continue
            try:
                found = estimate(
                    replace(self.solution.responses, persons=samples[place]), model.spec, near=self.solution
                )
            except (DataError, ModelError) as error:
                failures[place] = reason_for(error)
            else:
                x[place], llf[place] = found.x, found.llf if found.converged else np.nan
        return x, llf
