"""What the workflows share: checking their fit, refitting it, and printing a result."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.columns import as_names
from contirt.diagnostics.classification import Classification
from contirt.errors import DataError, ModelError, shown
from contirt.estimation.estimate import estimate
from contirt.estimation.multistart import reordered
from contirt.inference.likelihood_ratio import bartlett_factor
from contirt.inference.solution import Solution
from contirt.model.parameters import Parameters
from contirt.model.rows import FIXED
from contirt.results import Fit

MOST_FAILED = 0.05  # the share of replicates that may fail without a word


def solution_of(fit: Any, workflow: str, estimator: str = "ct.crm or ct.rasch") -> Solution:
    """The solution of what a workflow was given as a fit."""
    if not isinstance(fit, Fit):
        raise ModelError(f"{workflow} takes a fit, not a {type(fit).__name__}. Give the result of {estimator}.")
    return fit.solution


def solution_in_place(fit: Any, workflow: str) -> Solution:
    """The same, but left in its partitions if there is no room for its persons. Refits and their tests work there."""
    is_too_large = isinstance(fit, Fit) and not fit._found.responses.fits_in_memory
    return fit._found if is_too_large else solution_of(fit, workflow)


def fit_labels(names: Any, count: int) -> list[Hashable]:
    """The option `names=`, checked."""
    labels = list[Hashable](range(1, count + 1)) if names is None else as_names(names)
    if len(labels) != count:
        raise ModelError(f"names= has {len(labels)} labels for {count} fits. Give one for each.")
    return labels


def require_groups(solution: Solution, workflow: str, remedy: str = "Fit the model with group=.") -> None:
    """Refuse a fit without observed groups, occasions or moderators."""
    if solution.table.is_mixture:
        raise ModelError(
            f"{workflow} needs observed groups, and this fit has latent classes. Fit mixtures with different equal= "
            "or free=, and give them to ct.compare."
        )
    if not solution.responses.persons.roles.are_compared:
        raise ModelError(f"{workflow} compares groups, and this fit has none. {remedy}")


def require_unpooled(solution: Solution, workflow: str) -> None:
    """Refuse a pooled fit, where each group's own maximum of the likelihood is needed."""
    if solution.spec.pool:
        raise ModelError(
            f"{workflow} fits each group's items apart, which a pooled fit does not. Use ct.dif, which tests a thin "
            "bank item by item, or fit the well-answered items with pool=False."
        )


def require_untied(solution: Solution, workflow: str) -> None:
    """Refuse a model whose labels leave it no configural form."""
    rows = solution.table.rows
    ties = (rows.label != "") & (rows.free != FIXED) & (rows.target < len(solution.table.items))
    if shared := sorted({*rows.label[ties & (rows.block == 0)]} & {*rows.label[ties & (rows.block > 0)]}):
        raise ModelError(
            f"{workflow} starts from groups that share nothing, and the label {shown(shared[0])} in model= is one "
            f"parameter in all of them. Remove it, or give each group its own, as in c({shared[0]}1, {shared[0]}2)."
        )


def refit(solution: Solution, **changes: Any) -> Solution:
    """The same data and options, but for these fields of the specification."""
    if all(getattr(solution.spec, name) == value for name, value in changes.items()):
        return solution
    return estimate(solution.responses, replace(solution.spec, engine="native", **changes), near=solution)


def is_interior(solution: Solution) -> bool:
    """Whether it is the likelihood's own maximum, which no boundary, constraint or prior holds in place."""
    is_held = solution.held.any() or solution.barrier or solution.table.constraints or solution.spec.pool
    return solution.converged and not is_held


def matched(found: Solution, shares: Array) -> Array:
    """`found.x` with its classes in the order that keeps most persons in the class that `shares` gives them."""
    from scipy.optimize import linear_sum_assignment

    own = Classification.of(found, "Matching classes")
    return reordered(found, linear_sum_assignment((shares * own.weights) @ own.shares.T, maximize=True)[1])


def small_group_notes(solution: Solution, dfs: pd.Series) -> list[str]:
    """What `bartlett_factor` did to likelihood ratios of these degrees of freedom."""
    factor = max((bartlett_factor(solution, df) for df in dfs.dropna()), default=1.0)
    return [f"The groups are many and small, so likelihood ratios are divided by up to {factor:.3f}."] * (factor > 1)


def reason_for(error: Exception) -> str:
    """Why a refit to resampled or permuted data failed, in words that serve for all such failures."""
    if isinstance(error, DataError):
        return "an item, group or covariate had too few distinct responses"
    return "the model was not identified"


def standard_points(factors: int) -> tuple[Array, Array]:
    """(points, factors) and their weights, to average over a standard normal θ."""
    if factors == 1:
        standard = np.linspace(-5, 5, 61)[:, None]
        weights = np.exp(-0.5 * standard[:, 0] ** 2)
    else:  # a fixed sample, given a normal distribution's first three moments exactly
        half = np.random.default_rng(0).standard_normal((500, factors))
        half = np.linalg.qr(half)[0] * np.sqrt(len(half))
        standard, weights = np.vstack([half, -half]), np.ones(2 * len(half))
    return standard, weights / weights.sum()


def theta_points(block: Parameters) -> tuple[Array, Array]:
    """The same for θ in one block without paths."""
    standard, weights = standard_points(block.layout.factors)
    return block.means + standard @ np.linalg.cholesky(block.disturbance).T, weights


def printed(title: str, table: pd.DataFrame, notes: Iterable[str] = ()) -> str:
    """A result as text."""
    body = table.to_string(float_format="{:.3f}".format, na_rep="", max_rows=60)
    return "\n".join([title, body, *(fill(note, 110) for note in notes)])
