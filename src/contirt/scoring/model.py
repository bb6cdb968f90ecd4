"""All that scoring needs to know of a model, on the reported scale."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from contirt.arrays import Array, diagonal, invert
from contirt.data.coding import Coding
from contirt.data.columns import locate
from contirt.data.predictors import Moderators
from contirt.data.roles import Roles
from contirt.errors import DataError, ModelError, listed, shown
from contirt.families import Family, family_of
from contirt.inference.quantities import ItemQuantities
from contirt.inference.solution import Solution
from contirt.likelihood.integration import Integration
from contirt.model.banks import NOISE
from contirt.model.links import moderated
from contirt.model.parameters import Parameters
from contirt.scoring.curves import Curves

MOST_INFLATION = 5  # of the error of a ψ near zero, by estimating everything else


@dataclass(frozen=True, eq=False)
class ScoringModel:
    """The plain values behind a `Calibration`."""

    coding: Coding
    roles: Roles
    blocks: tuple[Hashable, ...]
    factors: tuple[str, ...]
    parameters: Parameters  # (blocks, cells), given the covariates
    covariate_mean: Array  # (blocks, covariates)
    covariate_cov: Array
    proportions: Array
    available: Array  # (blocks, items): whether the block has the item's parameters
    one_scale: bool
    indicators: Array  # which items measure a factor; the others are its outcomes or causes
    by_quadrature: bool = False  # whether several factors are scored so, and not by expectation propagation

    least_psi: Array | None = None  # (blocks, items): scores take no residual variance to be below this
    covariate_trends: Array | None = None  # (blocks, moderators, covariates), if there are moderators
    psi_floor: Array | float = 0.0  # the same as `least_psi`, once it applies to each person
    whole: Parameters | None = None  # if rows belong to persons or clusters, of all those: `parameters` are of one row
    hidden: tuple[str, ...] = ()  # the names of its factors after `factors`, such as those of growth
    covariate_between: Array | None = None  # with two levels, the part of `covariate_cov` between clusters

    @classmethod
    def of(cls, solution: Solution, x: Array | None = None, moments: tuple[Array, Array] | None = None) -> ScoringModel:
        """A solution's model, at its estimates or at other free parameters `x` and `moments` of covariates."""
        table, responses = solution.table, solution.responses
        parameters = solution.parameters if x is None else table.expand(x)
        reported = solution.reported(parameters, moments := moments or solution.covariate_moments)
        return cls(
            responses.coding,
            responses.persons.roles,
            table.blocks,
            table.factors,
            table.reduced.for_scores(reported, len(table.factors))
            if table.reduced
            else reported.laid_out(replace(table.layout, occasions=0)),
            *moments,
            solution.proportions(parameters),
            table.available,
            table.one_scale,
            table.indicators,
            solution.problem.integration.nodes is not None,
            (_predictive_psi if solution.spec.pool else _least_psi)(solution) if x is None else None,
            solution.covariate_sample.trends() if table.layout.moderators else None,
            whole=reported if table.has_units else None,
            hidden=tuple(str(each.name) for each in table.variables.hidden),
            covariate_between=solution.covariate_sample.between() if table.layout.has_levels else None,
        )

    @cached_property
    def for_scores(self) -> ScoringModel:
        """With no ψ below `least_psi`."""
        if self.least_psi is None:
            return self
        parameters, whole = self.parameters.copy(), self.whole and self.whole.copy()
        for each in filter(None, (parameters, whole)):
            np.maximum(each.psi, self.least_psi, out=each.psi)
        if self.parameters.layout.moderators:
            return replace(self, psi_floor=self.least_psi, least_psi=None)
        return replace(self, parameters=parameters, whole=whole, least_psi=None)

    @np.errstate(over="ignore", invalid="ignore")  # scoring refuses such persons
    def of_persons(self, moderators: Array | None, covariates: bool) -> Parameters:
        """The parameters given the covariates, or else `marginal`. With moderators, as (persons, blocks, cells)."""
        if moderators is None or not len(moderators):
            return self.parameters if covariates else self.marginal
        own = moderated(self.parameters, moderators)
        np.maximum(own.psi, self.psi_floor, out=own.psi)
        return own if covariates else own.marginal(self._covariates_at(moderators), self.covariate_cov)

    def _covariates_at(self, moderators: Array) -> Array:
        assert self.covariate_trends is not None
        return self.covariate_mean + (moderators.T @ self.covariate_trends).swapaxes(0, 1)

    def at(self, moderators: Array) -> ScoringModel:
        """The model without moderators that holds where their terms have these values."""
        return replace(
            self,
            roles=replace(self.roles, moderators=Moderators()),
            parameters=Parameters((own := moderated(self.parameters, moderators[:, None])).layout, own.cells[0]),
            covariate_mean=self._covariates_at(moderators[:, None])[0],
            covariate_trends=None,
            whole=self.whole and _whole_at(self.whole, moderators),
        )

    @property
    def classes(self) -> int:
        """The number of blocks in each group."""
        return self.parameters.layout.classes

    @property
    def is_mixture(self) -> bool:
        """Whether there are several latent classes."""
        return self.parameters.layout.class_terms > 0

    @cached_property
    def families(self) -> list[Family]:
        """The distribution of the responses in each block."""
        found = [
            family_of(self.coding.within(group), self.parameters.layout.correlated)
            for group in self.roles.groups or [None]
        ]
        return [family for family in found for _ in range(self.classes)]

    @cached_property
    def integration(self) -> Integration:
        """How θ is integrated out of responses that are not normal logits."""
        return Integration.of(self.parameters, self.families[0], by_ladder=self.by_quadrature)

    def curves(self, block: int, theta: Array) -> Curves:
        """Those of one block at (points, factors), with the covariates averaged out."""
        return Curves(self.families[block], self.marginal[block], theta)

    @cached_property
    def marginal(self) -> Parameters:
        """The parameters with covariates and paths averaged out."""
        return self.parameters.marginal(self.covariate_mean, self.covariate_cov)

    @cached_property
    def has_equal_slopes(self) -> bool:
        """Whether this is a Rasch model, in which the number right is all that matters."""
        loadings = self.parameters.loadings
        return bool(
            self.families[0].sums_suffice and (loadings == loadings[:, :1]).all() and not self.roles.moderators.columns
        )

    @property
    def too_steep(self) -> Array:
        """(blocks, items): where θ's range spans so many residual SDs that tail probabilities lose all precision."""
        marginal, factors = self.marginal, len(self.factors)
        extent = abs(marginal.means) + np.sqrt(abs(diagonal(marginal.disturbance)))
        reach = (abs(marginal.coefs[:, :factors]) * extent[..., None]).sum(1) + abs(marginal.coefs[:, factors])
        return reach > 1e7 * np.sqrt(marginal.psi)

    @cached_property
    def measures(self) -> Array:
        """(blocks, items, factors): which items are indicators of which factors."""
        return (self.marginal.loadings != 0) & (self.available & self.indicators)[..., None]

    def item_table(self) -> pd.DataFrame:
        """The item parameters, without standard errors."""
        quantities = ItemQuantities(self.families[0], self.blocks, self.factors, self.measures)
        return quantities.frame(quantities.values(self.marginal))

    def block_position(self, block: Hashable | None, *, required: bool = False) -> int:
        """The position of a group or class; by default that of the reference."""
        if block is None and required and len(self.blocks) > 1:
            raise ModelError(f"The model has several blocks. Name one of {listed(self.blocks)} with block=.")
        return 0 if block is None else locate([block], self.blocks, "block=", "group or class")[0]

    def item_positions(self, items: list[Hashable], option: str) -> Array:
        """The positions of these items."""
        return np.array(locate(items, self.coding.items, option, "item"), dtype=int)


def _whole_at(whole: Parameters, moderators: Array) -> Parameters:
    """Covariances over occasions keep their correlations."""
    own = moderated(whole, moderators[:, None])
    own, count = Parameters(own.layout, own.cells[0]), whole.layout.occasions
    factors, items = np.sqrt(diagonal(own.disturbance) / diagonal(whole.disturbance)), np.sqrt(own.psi / whole.psi)
    own.lags[:] *= factors[:, None, :, None] * factors.reshape(-1, count, 1, factors.shape[1]).repeat(count, 0)
    own.repeats[:] *= items[:, None] * items.reshape(-1, count, items.shape[1]).repeat(count, 0)
    return own


def require_factors(factors: tuple[str, ...], what: str) -> None:
    """Refuse `what` for a model that has only observed variables."""
    if not factors:
        raise ModelError(f"{what} needs a factor, and this model has only observed variables. See sem_params().")


@np.errstate(all="ignore")
def require_distributions(parameters: Parameters, blocks: list[int], index: pd.Index) -> None:
    """Far from the moderators that were fitted, three correlations may not agree, or a variance may overflow."""
    own = parameters[blocks]
    is_valid: Array = ((own.psi > 1e-30) & (own.psi < 1e30)).min(-1)
    gates = own.extras[..., [not each.pool for each in own.layout.extras], :]
    is_valid &= (np.diff(gates, axis=-2) > 0).all((-1, -2))
    for matrices in own.covariance_matrices():
        is_valid &= np.isfinite(invert(np.moveaxis(matrices, 0, -1))[1].T) if matrices.size else True
    if not is_valid.all():
        raise DataError(
            f"Row {shown(index[is_valid.all(1).argmin()])} has moderators so far from those that were fitted that "
            "the model describes no distribution there. Correct them, or leave the row out."
        )


def _predictive_psi(solution: Solution) -> Array:
    """Each pooled ψ, with what the item's uncertain parameters add to the error of a response about its curve."""
    psi, marginal = solution.parameters.psi, solution.parameters.marginal(*solution.covariate_moments)
    result = np.zeros(psi.shape)
    for prior in solution.problem.priors:
        bank, factor = prior.bank, prior.bank.factor
        if NOISE in bank.kinds:
            doubts = diagonal(prior.doubt) * bank.present
            slope, level, noise = (doubts @ own / np.maximum(bank.present @ own, 1) for own in np.eye(3)[bank.kinds].T)
            common = marginal.loadings[:, bank.items, factor] ** 2 * marginal.disturbance[:, factor, factor, None]
            result[:, bank.items] = psi[:, bank.items] * np.exp(noise / 2) + level + slope * common
    return result


def _least_psi(solution: Solution) -> Array | None:
    """The standard error of each ψ that lies within one of zero.

    The data cannot tell such a ψ from one of that size, and scores that trusted it would claim to be nearly exact.
    """
    parameters = solution.parameters
    reach = parameters.loadings @ parameters.total_effects()
    common = ((reach @ parameters.disturbance) * reach).sum(-1)
    if solution.table.layout.moderators:
        return _least_moderated_psi(solution, common)
    # Were all else known, each would have this error. Only those near it are worth the inverse of the information.
    known = np.append(abs(np.diag(solution.information)) + 1e-300, np.inf)[solution.table.free.psi] ** -0.5
    if not (parameters.psi < np.minimum(0.5 * common, MOST_INFLATION * known)).any():
        return None
    errors = np.minimum(solution.variance_errors, 0.5 * common)
    return np.where(errors > parameters.psi, errors, 0.0) if (errors > parameters.psi).any() else None


def _least_moderated_psi(solution: Solution, common: Array) -> Array | None:
    """A log has no error to speak of at zero. There it is that of a variance about what the other items predict."""
    precisions = common / np.maximum(solution.parameters.psi, 1e-3 * common + 1e-300)
    loads = solution.table.acts.loadings.astype(float)
    others = np.maximum(((loads @ loads.mT > 0) * precisions[:, None]).sum(-1) - precisions, 0)
    counts = solution.responses.item_counts[solution.table.group_of] / (1 + solution.table.layout.moderators)
    errors = np.minimum(np.sqrt(2 / np.maximum(counts, 1)) * common / (1 + others), 0.5 * common)
    is_low = (errors > solution.lowest_psi) & (solution.table.free.psi >= 0)
    return errors * is_low if is_low.any() else None
