"""A fitted model: what both engines fill, and all that follows reads."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy.linalg import null_space

from contirt.arrays import Array, Matrix, dense, gram
from contirt.data.responses import Responses
from contirt.inference.class_shares import class_shares
from contirt.inference.covariate_moments import CovariateSample
from contirt.inference.factorisation import Factorisation
from contirt.inference.few_clusters import Clusters, Reference
from contirt.inference.sandwich import cluster_scores, sandwich, score_products
from contirt.likelihood.batches import Batches
from contirt.likelihood.passes import Starts
from contirt.likelihood.problem import Problem
from contirt.model.parameters import Parameters
from contirt.model.scale import standardised
from contirt.model.spec import Spec
from contirt.model.style import NONE
from contirt.model.table import ParameterTable

_FROM_PERSONS = ("_sandwich", "cluster_scores", "covariate_sample")  # too costly to find again from partitions


@dataclass(frozen=True)
class Start:
    """One start of a mixture."""

    kind: str
    llf: float
    status: str  # "best", "local" (another maximum), "short" (not followed up) or "collapsed"
    smallest_class: float


@dataclass(frozen=True, eq=False)
class Solution:
    """The estimates `x` of a table's free parameters. What is costly is computed when first needed."""

    problem: Problem
    spec: Spec
    x: Array
    floor: Array
    llf: float
    converged: bool
    information: Array
    sites: Starts
    engine: str
    normals: Array | None = None  # (constraints that bind, free parameters)
    starts: tuple[Start, ...] = ()
    rival: float | None = None  # the log-likelihood of the next maximum, if one was found
    barrier: float = 0.0  # these two are those of `Restrained`, on a boundary
    pinned: tuple[int, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        kept = (*self.__dataclass_fields__, *_FROM_PERSONS * self.responses.is_partitioned)
        return {name: value for name, value in vars(self).items() if name in kept}

    def finished(self) -> Solution:
        """Itself. If its persons are in partitions, it first reads what the errors need, while the workers are up."""
        if self.responses.is_partitioned:
            slopes = self.parameters.paths[..., self.table.layout.factors + 1 :]
            _ = self.covariance, self.covariate_moments, list(self.covariate_sample.errors(slopes))
        return self

    @property
    def in_memory(self) -> Solution:
        """The same with every person at hand, which diagnostics and workflows need."""
        if (responses := self.responses.in_memory) is self.responses:
            return self
        return replace(self, problem=replace(self.problem, batches=Batches(responses, self.problem.batches.reduction)))

    @property
    def responses(self) -> Responses:
        """The data."""
        return self.problem.responses

    @property
    def counted(self) -> str:
        """`nobs`, with what it counts."""
        return f"{self.nobs:,} {'rows' if self.table.layout.has_levels else 'persons'}"

    @property
    def nobs(self) -> int:
        """The number of persons, however many occasions each has."""
        return self.problem.batches.responses.nobs

    @cached_property
    def jointly(self) -> Solution:
        """The same with the occasions side by side, as a model of several factors. Itself if there are none."""
        if self.table.joined is None:
            return self
        batches, integration = self.problem.batches, self.problem.integration
        problem = Problem(self.table.joined, batches, integration, self.problem.priors)
        found = replace(self, problem=problem, spec=replace(self.spec, syntax=None), sites={})
        vars(found).update({"_sandwich": self._sandwich} if self.spec.se == "robust" else {})
        return found

    @property
    def table(self) -> ParameterTable:
        """The model."""
        return self.problem.table

    @cached_property
    def parameters(self) -> Parameters:
        """Every block's cells, on lavaan's scale."""
        return self.table.expand(self.x)

    @cached_property
    def evaluated(self) -> Parameters:
        """The same in the form that the likelihood's passes have."""
        return self.table.reduced.conditional(self.parameters).parameters if self.table.reduced else self.parameters

    @cached_property
    def at_floor(self) -> Array:
        """Which free parameters are variances that reached zero, or trends that take one there."""
        return self.x <= self.floor * (1 + 1e-6 * np.sign(self.floor))

    def floor_in(self, table: ParameterTable) -> Array:
        """`floor`, for another table of the same blocks and items."""
        free = self.table.free.cells
        floors = np.maximum(np.append(self.floor, 0.0)[free], 0)
        floors = np.where(free < 0, 1e-4 * abs(np.nan_to_num(self.parameters.cells)), floors)
        by_cell = Parameters(self.table.layout, floors).laid_out(table.layout)
        return np.where(table.is_variance, table.average(by_cell), table.least)

    @cached_property
    def held(self) -> Array:
        """Which free parameters are on a boundary, or on their way to infinity. They count as fixed."""
        absent = self.table.free.style[:, :2][(abs(self.parameters.style[:, :2]) < NONE).all(1)]
        pinned = np.isin(np.arange(len(self.x)), np.append(self.pinned, absent))
        return self.at_floor | (abs(self.x) >= self.table.reach) | pinned

    @property
    def free_information(self) -> Array:
        """The information of the parameters that are not `held`."""
        return self.information[np.ix_(~self.held, ~self.held)] if self.held.any() else self.information

    @cached_property
    def inverse_information(self) -> Array:
        """The normal-theory covariance of `x`; NaN if the search ended where the information is not positive."""
        return self._inverse()

    def _inverse(self) -> Array:
        inverse = Factorisation(self.free_information).inverse()
        if self.held.any():
            inverse, kept = np.zeros(self.information.shape), inverse
            inverse[np.ix_(~self.held, ~self.held)] = kept
        return inverse if self.normals is None or np.isnan(inverse).any() else _within(inverse, self.normals)

    @cached_property
    def tangents(self) -> Array | None:
        """(parameters not `held`, directions): those in which the constraints let them move, if there are any."""
        if self.normals is None or not len(self.normals):
            return None
        sizes = abs(np.diag(self.free_information)) ** -0.5
        normals = self.normals[:, ~self.held] * sizes
        return sizes[:, None] * null_space(normals / (np.linalg.norm(normals, axis=1)[:, None] + 1e-300), 1e-8)

    def score_products(self) -> Array:
        """The middle of the sandwich."""
        return gram(self.cluster_scores) if self.clusters else score_products(self.problem, self.x, self.sites)

    @cached_property
    def clusters(self) -> Clusters | None:
        """Those of the design, if it has any."""
        return Clusters.of(self.problem.batches.responses.design)

    @cached_property
    def cluster_scores(self) -> Matrix:
        """(free parameters, clusters)."""
        return cluster_scores(self.problem, self.x, self.sites)

    def influence(self, jacobian: Matrix) -> Array:
        """(quantities, clusters): how each cluster moves the quantities that have this Jacobian."""
        return dense(jacobian @ self.inverse_information @ self.cluster_scores)

    def reference(self, jacobian: Matrix) -> Reference:
        """The distribution of those quantities over their standard errors."""
        if self.clusters is None:
            return Reference()
        if len(self.clusters.members) == 1:
            return self.clusters.overall
        return self.clusters.reference_of(self.influence(jacobian))

    @property
    def score_reference(self) -> Reference:
        """That of a score test. Its variance is taken about zero, which suits the χ², unless strata centre it."""
        return self.clusters.overall if self.clusters and self.responses.persons.stratum is not None else Reference()

    @cached_property
    def without_error(self) -> Array:
        """Which free parameters have no standard error: those `held`, and those whose size a pinned path sets."""
        table, flags = self.table, np.append(self.held, False)
        for block, factor, _ in np.argwhere(np.isin(table.free.paths, self.pinned)):
            free = table.free[block]
            flags[np.concatenate([free.paths[factor], free.paths[:, factor], free.coefs[factor]])] = True
        if self.normals is not None and len(self.normals) > len(self.x) - table.npar:  # an inequality binds
            flags[:-1] |= np.diag(self.inverse_information) == 0
        return flags[:-1]

    @cached_property
    def covariance(self) -> Array:
        """Of `x`, by the kind of standard errors that was asked for."""
        return self.inverse_information if self.spec.se == "standard" else self._sandwich[0]

    @property
    def robust_trace(self) -> float:
        """tr(information⁻¹ · score products), which scales tests. It is the number of parameters under normality."""
        return self._sandwich[1]

    @cached_property
    def _sandwich(self) -> tuple[Array, float]:
        products, inverse = self.score_products(), self._inverse()  # a long test has no room to keep these
        for prior in self.problem.priors:  # pooled estimates also err by as much as items differ from their bank
            prior.add_variation(products, self.x)
        trace = float(np.vdot(inverse, products) + self.held.sum())
        return sandwich(inverse, products), trace

    @cached_property
    def npar(self) -> float:
        """The number of parameters; the effective number if they are pooled."""
        if not self.problem.priors:
            return self.table.npar
        held = np.zeros(self.information.shape)
        for prior in self.problem.priors:
            prior.add_variation(held, self.x)
        return self.table.npar - float(np.vdot(held, self.inverse_information))

    @cached_property
    def variance_errors(self) -> Array:
        """(blocks, items): the normal-theory error of each ψ, as if one that is held at zero could pass it."""
        variances, free = np.append(np.diag(self.inverse_information), 0.0), self.table.free.psi
        products = cache(self.score_products)
        for position in np.intersect1d(free, np.flatnonzero(self.at_floor)):
            row = self.information[position]
            left = row[position] - row @ self.inverse_information @ row
            variances[position] = 1 / (left if left > 0 else products()[position, position])
        return np.sqrt(np.nan_to_num(np.maximum(variances, 0)))[free]

    def proportions(self, parameters: Parameters | None = None, *, within_groups: bool = False) -> Array:
        """Each block's share of all persons, or of its group."""
        table, sizes = self.table, self.responses.group_sizes
        shares = np.ones(len(table.blocks)) if within_groups else (sizes / sizes.sum())[table.group_of]
        if not table.is_mixture:
            return shares
        logits = (self.parameters if parameters is None else parameters).logits
        return shares * class_shares(self.responses, logits, table.layout.classes)

    def class_sizes(self) -> Array:
        """Each class's share of all persons."""
        return self.proportions().reshape(-1, self.table.layout.classes).sum(0)

    @cached_property
    def covariate_sample(self) -> CovariateSample:
        """The covariates of each block."""
        logits = self.parameters.logits if self.table.class_covariates else None
        return CovariateSample(self.responses, self.table.group_of, logits)

    @cached_property
    def covariate_moments(self) -> tuple[Array, Array]:
        """The mean and covariance of the covariates in each block."""
        return self.covariate_sample.moments()

    @cached_property
    def has_paths(self) -> bool:
        """Whether anything predicts a factor, or an item takes part in the structure."""
        return bool(self.table.variables.carried) or bool(
            np.delete(self.table.acts.paths, self.table.layout.factors, -1).any()
        )

    @property
    def is_normal(self) -> bool:
        """Whether each group's logits have one normal distribution, given any covariates."""
        return self.responses.is_linear and not (
            self.table.is_mixture or self.table.layout.moderators or self.table.layout.styled or self.table.has_units
        )

    @cached_property
    def lowest_psi(self) -> Array:
        """(blocks, items): the least ψ that any fitted person has."""
        if not (trends := self.parameters.trends.psi).size:
            return self.parameters.psi
        lowest = self.responses.summed(partial(_least_trends, trends=trends, group_of=self.table.group_of), np.minimum)
        return self.parameters.psi * np.exp(lowest)

    @property
    def is_structural(self) -> bool:
        """Whether it is reported as lavaan would, by its rows, rather than by its items."""
        return self.spec.preset.is_lavaan or bool(self.table.variables.carried)

    def reported(self, parameters: Parameters | None = None, moments: tuple[Array, Array] | None = None) -> Parameters:
        """The estimates, or other `parameters` of the same table, on the scale of `item_params()` and scores."""
        parameters = self.parameters if parameters is None else parameters
        return (
            standardised(self.table, parameters, *(moments or self.covariate_moments)) if self.has_paths else parameters
        )


def _least_trends(responses: Responses, trends: Array, group_of: Array) -> Array:
    """(blocks, items): the least that the (blocks, moderators, items) trends add for any person."""
    moderators = [responses.persons.moderators[:, members] for members in responses.members]
    pairs = zip(trends, group_of, strict=True)
    return np.array([[(trend @ moderators[group]).min(initial=np.inf) for trend in own.T] for own, group in pairs])


def _within(inverse: Array, normals: Array) -> Array:
    """The covariance of estimates that cannot move along `normals`; exactly zero for one that cannot move at all."""
    normals = normals / np.sqrt(np.vecdot(normals @ inverse, normals) + 1e-300)[:, None]
    along = normals @ inverse
    left = inverse - along.T @ np.linalg.pinv(along @ normals.T, 1e-10, hermitian=True) @ along
    moves = np.diag(left) > 1e-9 * np.diag(inverse)
    return left * np.outer(moves, moves)
