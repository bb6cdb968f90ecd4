"""The CRM's own parameters, as functions of the linear model's, with standard errors by the delta method."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import pandas as pd
from scipy import sparse

from contirt.arrays import Array, Matrix, diagonal, spans
from contirt.families import Family
from contirt.inference.solution import Solution
from contirt.model.blocks import block_index, under_blocks
from contirt.model.parameters import Parameters
from contirt.model.scale import standardised
from contirt.model.spec import ITEM_PARAMETERS

_STEP = 1e-30  # a complex step gives derivatives that are exact to rounding


@dataclass(frozen=True, eq=False)
class ItemQuantities:
    """The rows and columns of `item_params()`: a row for each block, item and factor in `loads`."""

    family: Family
    blocks: tuple[Hashable, ...]
    factors: tuple[str, ...]
    loads: Array  # (blocks, items, factors)
    own: tuple[str, ...] = ITEM_PARAMETERS  # those that are parameters of the model

    @cached_property
    def rows(self) -> tuple[Array, ...]:
        """The block, item and factor of each row."""
        return np.nonzero(self.loads)

    @cached_property
    def columns(self) -> list[str]:
        """The names of the quantities."""
        several = (self.loads.sum(-1) > 1).any()
        return (
            sorted(self.own, key=["a", "b", "alpha"].index)
            + [extra.name for extra in self.family.extras]
            + ["mdisc", "mdiff"] * bool(several)
        )

    @np.errstate(divide="ignore", invalid="ignore")  # an item without a residual has an infinite a
    def values(self, marginal: Parameters) -> Array:
        """(..., columns, rows), from parameters without paths or covariates."""
        block, item, factor = self.rows
        alpha, intercept = marginal.loadings[..., block, item, factor], marginal.intercepts[..., block, item]
        sd = np.sqrt(np.where(self.family.has_variance[item], marginal.psi[..., block, item], 1.0))
        found = {
            "a": alpha / sd,
            "b": np.where(self.loads.sum(-1)[block, item] == 1, -intercept / alpha, np.nan),
            "alpha": alpha,
        }
        for row, extra in enumerate(self.family.extras):
            found[extra.name] = marginal.reported_extras()[..., block, row, item]
        if "mdisc" in self.columns:
            length = np.sqrt((marginal.loadings**2).sum(-1))[..., block, item]
            found["mdisc"], found["mdiff"] = length / sd, -intercept / length
        return np.stack([found[column] for column in self.columns], -2)

    @cached_property
    def index(self) -> pd.Index:
        """The items; (block, item) if there are several blocks."""
        block, item, _ = self.rows
        return under_blocks(self.blocks, block, self.family.coding.index[item])

    def frame(self, values: Array, **others: Array) -> pd.DataFrame:
        """A table of (columns, rows) `values`. Each of `others` adds columns with its name as their suffix."""
        return pd.DataFrame(self.by_column(values, **others), index=self.index)

    def by_column(self, values: Array, **others: Array) -> dict[str, Array]:
        """The columns of `frame`."""
        table = {"factor": np.array(self.factors, dtype=object)[self.rows[2]]} if len(self.factors) > 1 else {}
        table |= dict(zip(self.columns, values, strict=True))
        for suffix, more in others.items():
            table |= {f"{column}_{suffix}": row for column, row in zip(self.columns, more, strict=True)}
        return table

    def labels(self) -> list[str]:
        """Of every quantity, column by column: `a[item]`, with the block before the item and the factor after."""
        names = [
            label_of(
                [self.blocks[b]] * (len(self.blocks) > 1)
                + [self.family.coding.items[j]]
                + [self.factors[k]] * int(self.loads[b, j].sum() > 1)
            )
            for b, j, k in zip(*self.rows, strict=True)
        ]
        return [column + name for column in self.columns for name in names]


def _slopes(moved: Array) -> Array:
    """From values after a complex step; zero where a value is infinite or has no meaning."""
    return np.where(np.isfinite(moved), moved.imag, 0.0) / _STEP


def chooser(positions: Array, size: int) -> Matrix:
    """The Jacobian of these free parameters, or of nothing at -1."""
    return sparse.csr_array(
        (1.0 * (positions >= 0), np.maximum(positions, 0), np.arange(len(positions) + 1)), (len(positions), size)
    )


def standard_errors(solution: Solution, jacobian: Matrix) -> Array:
    """By the delta method. It is exactly zero for a quantity that a constraint fixes."""
    variances, cov = np.zeros(jacobian.shape[0]), solution.covariance
    for span in spans(len(variances), 2**22 / jacobian.shape[1]):
        part = jacobian if span.stop - span.start == len(variances) else jacobian[span]
        if isinstance(part, np.ndarray):
            variances[span] = np.vecdot(part @ cov, part)
        else:
            rows = np.repeat(np.arange(part.shape[0]), np.diff(part.indptr))
            variances[span] = np.bincount(rows, (part @ cov)[rows, part.indices] * part.data, part.shape[0])
    if solution.normals is not None:
        variances[variances < 1e-9 * (jacobian**2 @ np.diag(cov))] = 0.0
    return np.sqrt(np.maximum(variances, 0))


def label_of(parts: list[Hashable]) -> str:
    """The brackets of a parameter's label."""
    return f"[{', '.join(map(str, parts))}]" if parts else ""


class Quantities:
    """The reported item and latent parameters of a solution, at its estimates or at other free parameters."""

    LATENT = ("mean", "var", "proportion")

    def __init__(self, solution: Solution) -> None:
        self.solution, table = solution, solution.table
        loads = table.measures & table.answered[..., None]
        self.items = ItemQuantities(table.family, table.blocks, table.factors, loads, solution.spec.preset.parameters)

    def _marginal(self, parameters: Parameters, moments: tuple[Array, Array] | None) -> Parameters:
        solution = self.solution
        if not solution.has_paths and not solution.table.layout.covariates:
            return parameters
        moments = moments or solution.covariate_moments
        table, reported = solution.table, standardised(solution.table, parameters, *moments)
        if table.reduced and table.layout.factors > len(table.factors):
            reported = table.reduced.for_scores(reported, len(table.factors))
        return reported.marginal(*moments)

    def item_values(self, parameters: Parameters, moments: tuple[Array, Array] | None = None) -> Array:
        """(..., columns, rows) of `self.items`, by default at the fit's own moments of the covariates."""
        return self.items.values(self._marginal(parameters, moments))

    def latent_values(self, parameters: Parameters, moments: tuple[Array, Array] | None = None) -> Array:
        """(..., LATENT, blocks × factors)."""
        marginal = self._marginal(parameters, moments)
        shares = self.solution.proportions(parameters, within_groups=bool(self.solution.spec.classes))
        shares = np.broadcast_to(shares[..., None], marginal.means.shape)
        return np.stack([marginal.means, diagonal(marginal.disturbance), shares], -3).reshape(
            *shares.shape[:-2], 3, prod(shares.shape[-2:])
        )

    def covariate_errors(self, function: Callable[..., Array], size: int) -> Array:
        """(quantities, sources): what sampling the covariates adds to the error of `function`'s values.

        The likelihood takes the covariates as given, but the reported scale rests on their moments.
        """
        solution, found = self.solution, [np.zeros((0, size))]
        parameters, (mean, cov) = solution.parameters, solution.covariate_moments
        slopes = parameters.paths[..., parameters.layout.factors + 1 :]
        for mean_error, cov_error in solution.covariate_sample.errors(slopes):
            copies = Parameters(parameters.layout, np.tile(parameters.cells + 0j, (len(mean_error), 1, 1)))
            moved = function(copies, (mean + 1j * _STEP * mean_error, cov + 1j * _STEP * cov_error))
            found.append(_slopes(moved).reshape(len(mean_error), size))
        errors = np.vstack(found).T
        return np.where(abs(errors) < 1e-12, 0.0, errors)

    def latent_frame(self, values: Array, **others: Array) -> pd.DataFrame:
        """A table of `latent_values`. Each of `others` adds columns with its name as their suffix."""
        table = self.solution.table
        columns = {"factor": list(table.factors) * len(table.blocks)} if len(table.factors) > 1 else {}
        for names, rows in ((self.LATENT[:2], slice(2)), (self.LATENT[2:], slice(2, 3))):
            columns |= dict(zip(names, values[rows], strict=True))
            for suffix, more in others.items() if rows.stop == 2 or self.solution.spec.classes else ():
                columns |= {f"{name}_{suffix}": row for name, row in zip(names, more[rows], strict=True)}
        return pd.DataFrame(columns, block_index(table.blocks).repeat(len(table.factors)))

    def _latent_derivatives(self, function: Callable[[Parameters], Array], size: int) -> Matrix:
        """(quantities, free parameters): of `function` of the parameters, by those that are not an item's."""
        table, x = self.solution.table, self.solution.x
        positions = table.latent_positions
        result = sparse.lil_array((table.size, size))
        for span in spans(len(positions), 2**20 / table.free.cells.size):
            moved = np.tile(x.astype(complex), (span.stop - span.start, 1))
            moved[np.arange(len(moved)), positions[span]] += 1j * _STEP
            (at := table.expand(moved)).by_item.imag[:] = 0.0  # a label may put the parameter in an item's cell too
            result[positions[span]] = _slopes(function(at)).reshape(len(moved), size)
        return result.T.tocsr()

    @cached_property
    def item_jacobian(self) -> Matrix:
        """(columns × rows, free parameters)."""
        solution, table = self.solution, self.solution.table
        # A quantity depends on one item's cells, so one step can move the same cell of every item.
        kinds = table.free.by_item.shape[1]
        moved = Parameters(table.layout, np.tile(solution.parameters.cells.astype(complex), (kinds, 1, 1)))
        moved.by_item[np.arange(kinds), :, np.arange(kinds)] += 1j * _STEP
        slopes = _slopes(self.item_values(moved)).reshape(kinds, -1)
        positions = np.tile(table.free.by_item[self.items.rows[0], :, self.items.rows[1]].T, len(self.items.columns))
        kind, quantity = np.nonzero((positions >= 0) & (slopes != 0))
        jacobian = sparse.csr_array(
            (slopes[kind, quantity], (quantity, positions[kind, quantity])), (slopes.shape[1], table.size)
        )
        return (
            jacobian + self._latent_derivatives(self.item_values, slopes.shape[1]) if solution.has_paths else jacobian
        )

    @cached_property
    def latent_jacobian(self) -> Matrix:
        """(LATENT × blocks × factors, free parameters)."""
        table = self.solution.table
        jacobian = self._latent_derivatives(self.latent_values, 3 * len(table.blocks) * len(table.factors))
        jacobian.data[abs(jacobian.data) < 1e-12] = 0.0  # a fixed mean or variance, up to rounding
        return jacobian

    def standard_errors(self, jacobian: Matrix) -> Array:
        """Of the quantities with this Jacobian. NaN for one that rests on a variance at zero."""
        solution = self.solution
        errors = standard_errors(solution, jacobian)
        if solution.held.any():  # nor has one that rests on nothing but held parameters
            errors[(abs(jacobian) @ solution.held > 0) & (abs(jacobian) @ ~solution.held == 0)] = np.nan
            variances_only = solution.at_floor & (
                np.isin(np.arange(len(solution.x)), solution.table.free.psi) | (not solution.has_paths)
            )
            errors[abs(jacobian) @ variances_only > 0] = np.nan
        return errors

    def estimates(self, function: Callable[..., Array], jacobian: Matrix) -> tuple[Array, Array]:
        """The values and standard errors of a function of the parameters and of the covariates' moments."""
        values = function(self.solution.parameters)
        added = np.linalg.norm(self.covariate_errors(function, values.size), axis=1)
        errors = np.hypot(self.standard_errors(jacobian), added).reshape(values.shape)
        return values, np.where(np.isfinite(values), errors, np.nan)

    @cached_property
    def item_estimates(self) -> tuple[Array, Array]:
        """Values and standard errors, (columns, rows)."""
        return self.estimates(self.item_values, self.item_jacobian)

    @cached_property
    def latent_estimates(self) -> tuple[Array, Array]:
        """Values and standard errors, (LATENT, blocks × factors)."""
        return self.estimates(self.latent_values, self.latent_jacobian)
