"""Refits that go only as far as a likelihood-ratio test needs, for scans of many models that differ in a few cells.

One climb, guided by the curvature of a model nearby, finds each maximum. Whatever is not plainly regular gets the
full engine instead, with its checks.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from contirt.arrays import Array, diagonal, outer
from contirt.estimation.boundaries import on_boundaries
from contirt.estimation.checks import check_model
from contirt.estimation.estimate import estimate, is_too_steep
from contirt.estimation.optimiser import ascend
from contirt.estimation.verdict import steep_items
from contirt.inference.few_clusters import Reference
from contirt.inference.likelihood_ratio import RatioTest, bartlett_factor, comparable_llfs, likelihood_ratio
from contirt.inference.solution import Solution
from contirt.likelihood.problem import Problem
from contirt.model.building import build_table
from contirt.model.parameters import Parameters
from contirt.model.scale import project
from contirt.model.spec import Spec
from contirt.workflows.common import refit
from contirt.workflows.curvature import Curvature, Inverse, Scope

# Twice the log-likelihood that a climb may leave. A last step then gains most of it.
_LEFT, _LEFT_IF_INTEGRATED, _ROUGHLY_LEFT = 1e-6, 1e-3, 0.1
_CLIMBS = 3
_STEPS = 60
_BEYOND_DOUBT = 1e-6  # a p-value
_MARGIN = 3  # how many times larger a scaling factor could be at estimates nearby


@dataclass(frozen=True, eq=False)
class Draft:
    """A maximum. Until it is `finished` its `estimates` have no information matrix, and so no errors."""

    estimates: Solution
    scope: Scope
    guide: Curvature | None = None  # that of a model nearby; None if the full engine found the estimates
    is_rough: bool = False  # whether it is only near the maximum

    @cached_property
    @np.errstate(all="ignore")
    def finished(self) -> Solution:
        """The whole solution."""
        if self.guide is None:
            return self.estimates
        # Not converged, so that nothing asks it for its information.
        near = replace(self.estimates, converged=False)
        return estimate(near.responses, near.spec, near=near)

    @cached_property
    def curvature(self) -> Curvature:
        """At the estimates."""
        return Curvature.at(self.estimates, self.scope)

    @cached_property
    def inverse(self) -> Inverse:
        """Of its own information."""
        return self.curvature.of(self.estimates.table, self.estimates.held)

    @property
    def is_determined(self) -> bool:
        """Whether its information is clearly positive definite."""
        return self.curvature.covers(self.estimates.table) and self.inverse.is_positive

    @property
    def nearest_curvature(self) -> Curvature:
        """Its own if that is known, or else its guide's, which costs nothing."""
        return self.curvature if self.guide is None or "curvature" in vars(self) else self.guide

    def prepare(self) -> None:
        """Compute what tasks that start from it would share, so that they start alike in any process."""
        if _is_regular(self.estimates):
            _ = self.curvature

    @cached_property
    def settled(self) -> Draft:
        """At the maximum, if it `is_rough`."""
        if not self.is_rough:
            return self
        return self._reached(self.estimates, roughly=False) or Draft(self.finished, self.scope)

    def changed(self, *, roughly: bool = False, **changes: Any) -> Draft:
        """As `refit`."""
        near = self.estimates
        if all(getattr(near.spec, name) == value for name, value in changes.items()):
            return self if roughly else self.settled
        start = self._start(replace(near.spec, engine="native", **changes)) if _is_regular(near) else None
        found = start and self._reached(start, roughly=roughly)
        return found or Draft(refit(self.finished, **changes), self.scope)

    @np.errstate(all="ignore")
    def _start(self, spec: Spec) -> Solution | None:
        near, guide = self.estimates, self.nearest_curvature
        table = build_table(near.responses, spec)
        check_model(near.responses, spec, table)
        if not (table.one_scale and guide.covers(table)):
            return None
        problem, floor = Problem.of(near.responses, table, spec.quadrature_points, near.problem), near.floor_in(table)
        x = np.maximum(project(table, near.parameters.laid_out(table.layout)), floor)
        sites = near.sites if problem.batches is near.problem.batches else {}
        start = Solution(problem, spec, x, floor, np.nan, False, np.empty((0, 0)), sites, "native")
        return replace(start, x=_nearest(start, near, guide)) if table.size < near.table.size else start

    @np.errstate(all="ignore")
    def _reached(self, found: Solution, *, roughly: bool) -> Draft | None:
        guide, left = self.nearest_curvature, _LEFT_IF_INTEGRATED if found.problem.objective.has_terms else _LEFT
        for attempt in range(_CLIMBS):
            guide = Curvature.at(found, self.scope) if attempt else guide
            if (found := _climb(found, guide, _ROUGHLY_LEFT if roughly else left)).converged:
                break
        return (
            Draft(found, self.scope, guide, roughly) if _is_regular(found) and on_boundaries(found) is found else None
        )


def _is_regular(solution: Solution) -> bool:
    """Whether it is a plain maximum, but for any residual variances at zero."""
    is_special = solution.spec.pool or solution.table.constraints or solution.barrier or solution.pinned
    is_special = is_special or solution.table.has_units or bool(solution.table.layout.styled)
    is_coarse = solution.problem.integration.is_coarse(solution.problem.objective.factors)
    is_infinite = (solution.held & ~solution.at_floor).any() or steep_items(solution) or is_too_steep(solution)
    return solution.converged and not (is_special or is_coarse or is_infinite)


def _metric(guide: Curvature, solution: Solution) -> Inverse:
    """The inverse information, damped if it is not positive. A variance at its floor is kept apart from the rest."""
    apart = Parameters(solution.table.layout, np.append(solution.at_floor, False)[solution.table.free.cells])
    joined = ~guide.chosen(apart, False)
    information, own = guide.information * outer(joined), abs(diagonal(guide.information))
    for damping in (0, *10.0 ** np.arange(-2, 3)):
        diagonal(information)[:] = own * (1 + damping)
        if (inverse := replace(guide, information=information, products=None).of(solution.table)).is_positive:
            break
    return inverse


def _nearest(start: Solution, near: Solution, guide: Curvature) -> Array:
    """Where a smaller model's maximum would be, were the likelihood quadratic about that of `near`."""
    table, layout = start.table, guide.wanted.layout
    gap = near.parameters.laid_out(layout).cells - start.parameters.laid_out(layout).cells
    gradient = table.collect(guide.gradient(Parameters(layout, gap)).laid_out(table.layout).cells)
    x = start.x + gradient @ _metric(guide, start)
    return np.where(table.is_variance, np.maximum(x, start.x / 2), x)


def _climb(start: Solution, guide: Curvature, enough: float) -> Solution:
    """Until twice the log-likelihood that is still to be gained is below `enough`, and then one step more."""
    assert guide.footing is not None
    table, objective, floor, metric = start.table, start.problem.objective, start.floor, _metric(guide, start)
    footing, tolerance = table.collect(guide.footing.laid_out(table.layout).cells), enough / start.responses.nobs
    x, here, left = ascend(
        objective, start.x, floor, steps=_STEPS, tolerance=tolerance, metric=metric, footing=footing, starts=start.sites
    )
    scale = np.sqrt((footing + 1e-8) / (here.curvature + 1e-8))
    if here.sites:  # they lagged
        here = objective.evaluate(x, starts=here.sites)
    movable = (x > floor * (1 + 1e-6)) | (here.gradient > 0)
    gradient, found = here.gradient * movable, replace(start, x=x, converged=False, sites=here.sites)
    # On the log scale, a variance on its way to zero seems to settle. On its own it is still far from rest.
    if (falling := table.is_variance & movable & (x + gradient @ metric < x / 2)).any() and enough < _ROUGHLY_LEFT:
        return replace(found, x=np.where(falling, floor, x))
    step = (gradient * scale) @ metric * scale * movable
    if not (left < tolerance and 0 <= (ascent := float(step @ gradient)) < 10 * enough and metric.is_positive):
        return found
    return replace(found, x=np.maximum(x + step, floor), llf=float(here.llf) + ascent / 2, converged=True)


def ratio(restricted: Draft, general: Draft, widest: Draft | None = None) -> RatioTest:
    """The `likelihood_ratio` of a model that only releases cells. It finishes the two only where it must.

    If the restricted estimates are rejected beyond doubt, Satorra's factor may be taken at those of `widest`, by
    default `general`. It is where their own information takes an integration, or is so near singular that the factor
    would hide the rejection. A factor far above what the released cells' scores show is taken there too.
    """
    statistic, df = _statistic(restricted, general)
    widest = widest or general
    if general.estimates.spec.se != "robust":
        if statistic >= 0 and widest.is_determined:
            return _scaled(statistic, df, 1.0)
        return likelihood_ratio(restricted.finished, general.finished, releases_cells=True)
    if _scaled(statistic, df, 1.0).pvalue < _BEYOND_DOUBT:
        factor = _satorra(widest.curvature, restricted.estimates, general.estimates, df)
        if (test := _scaled(statistic, df, factor)).pvalue < _BEYOND_DOUBT and (
            general.estimates.problem.objective.has_terms or _scaling(restricted, general, df) > _MARGIN * factor
        ):
            return test
    if statistic >= 0 and (factor := _scaling(restricted, general, df)) > 0:
        if factor > _MARGIN * (rough := _rough_factor(restricted, general)):  # no heavy tail explains it
            released = _satorra(widest.curvature, restricted.estimates, general.estimates, df)
            factor = min(factor, max(released, rough)) if released > 0 else rough
        return _scaled(statistic, df, factor)
    return likelihood_ratio(restricted.finished, general.finished, releases_cells=True)


def is_significant(restricted: Draft, general: Draft, level: float) -> bool:
    """Whether the p-value of `ratio` is below `level`. Where it is far below, rough figures suffice."""
    statistic, df = _statistic(restricted, general)
    if statistic > 0 and _scaled(statistic, df, _MARGIN * _rough_factor(restricted, general)).pvalue < level:
        return True
    return general.settled.estimates.converged and ratio(restricted.settled, general.settled).pvalue < level


def _rough_factor(restricted: Draft, general: Draft) -> float:
    """How much more the scores of the released cells vary than the model says, by a curvature at hand."""
    curvature = general.nearest_curvature
    if curvature.products is None:
        return 1.0
    before, after = (
        curvature.chosen(Parameters(table.layout, np.append(table.counts, 0)[table.free.cells]))
        for table in (restricted.estimates.table, general.estimates.table)
    )
    products, information = (diagonal(each)[before != after] for each in (curvature.products, curvature.information))
    return max(float(np.mean(products / np.maximum(information, 1e-300))), 1.0) if len(products) else np.nan


def _scaled(statistic: float, df: int, factor: float) -> RatioTest:
    statistic = statistic / factor if factor > 0 else np.nan
    return RatioTest(statistic, df, Reference().scaled_pvalue(statistic, df))


def _statistic(restricted: Draft, general: Draft) -> tuple[float, int]:
    """Before the robust scaling, and its df. NaN unless the curvature can scale it."""
    pair = restricted.estimates, general.estimates
    df = pair[1].table.npar - pair[0].table.npar
    if df <= 0 or pair[1].clusters or not all(map(_is_regular, pair)) or restricted.guide is general.guide is None:
        return np.nan, df
    statistic = 2 * float(np.diff(comparable_llfs(*pair))[0])
    return (max(statistic, 0.0) / bartlett_factor(pair[1], df) if statistic > -1e-2 else np.nan), df


def _satorra(curvature: Curvature, restricted: Solution, general: Solution, df: int) -> float:
    """The factor with both traces from one curvature; NaN unless both models are determined there."""
    if restricted.held.sum() != general.held.sum() or not curvature.covers(general.table):
        return np.nan
    smaller, larger = (curvature.of(each.table, each.held) for each in (restricted, general))
    if not (smaller.is_positive and larger.is_positive):
        return np.nan
    return 1 + float(larger.excess - smaller.excess) / df


def _scaling(restricted: Draft, general: Draft, df: int) -> float:
    """Satorra's factor at the restricted estimates, or else Satorra and Bentler's. NaN if that too is in doubt."""
    if (factor := _satorra(restricted.curvature, restricted.estimates, general.estimates, df)) > 0:
        return factor
    if not (restricted.is_determined and general.is_determined):
        return np.nan
    factor = 1 + float(general.inverse.excess - restricted.inverse.excess) / df
    return factor if 2 * factor >= 1 + general.inverse.excess / general.estimates.table.npar else np.nan
