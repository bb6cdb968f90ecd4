"""The numbers of a model, laid out as one vector of cells per block.

With predictors t = (θ, 1, covariates), a block is

    z = coefs' t + ε,    Var ε = diag(psi) + residual
    θ = paths t + ζ,     Var ζ = disturbance

With moderators, these are the cells where all of them are zero, and each has a trend along each: see `links.py`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from contirt.arrays import Array, diagonal, outer
from contirt.families import Extra


@dataclass(frozen=True)
class Layout:
    """The shape of one block."""

    items: int
    factors: int = 1
    covariates: int = 0
    direct: bool = False  # whether covariates may act on items
    extras: tuple[Extra, ...] = ()
    correlated: tuple[int, ...] = ()  # the items that have a residual covariance
    class_terms: int = 0  # the intercept and slopes of a class's logit; none outside mixtures
    moderators: int = 0
    classes: int = 1  # the blocks of each group
    occasions: int = 0  # if the blocks are those, how many each group has
    upper: tuple[int, ...] = ()  # the factors that a person's occasions share, or else a cluster's rows
    styled: tuple[int, ...] = ()  # the items that response style acts on: see `style.py`

    @property
    def has_levels(self) -> bool:
        """Whether rows are nested in clusters."""
        return bool(self.upper) and not self.occasions

    def blocks_of(self, group: int) -> list[int]:
        """The positions of a group's blocks."""
        return list(range(group * self.classes, (group + 1) * self.classes))

    @cached_property
    def unmoderated(self) -> Layout:
        """The cells that can have trends, which come first."""
        return replace(self, class_terms=0, moderators=0, classes=1, styled=())

    @cached_property
    def plain(self) -> Layout:
        """Without style, whose cells come last."""
        return replace(self, styled=())

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The matrices of a block, in the order of its cells."""
        predictors = self.factors + 1 + self.covariates
        return {
            "coefs": (predictors if self.direct else self.factors + 1, self.items),
            "psi": (self.items,),
            "extras": (len(self.extras), self.items),
            "paths": (self.factors, predictors),
            "disturbance": (self.factors, self.factors),
            "residual": (len(self.correlated), len(self.correlated)),
            "lags": (self.occasions, self.factors, self.factors),
            "repeats": (self.occasions, self.items),
            "trends": (self.moderators, self.unmoderated.size if self.moderators else 0),
            "logits": (self.class_terms,),
            "style": (4 * bool(self.styled),),
        }

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Where each matrix lies among the cells."""
        ends = np.cumsum([0, *map(prod, self.shapes.values())]).tolist()
        return {name: slice(ends[k], ends[k + 1]) for k, name in enumerate(self.shapes)}

    @cached_property
    def size(self) -> int:
        """The number of cells."""
        return self.slices["style"].stop

    def filled(self, value: float, *blocks: int) -> Parameters:
        """Parameters whose cells all hold `value`, and have its type."""
        return Parameters(self, np.full((*blocks, self.size), value))

    def defaults(self, *blocks: int) -> Parameters:
        """Parameters that nothing has been said of: residual variances of 1, no extras, and zeros."""
        parameters = self.filled(0.0, *blocks)
        parameters.psi[:], parameters.extras[:] = 1.0, np.reshape([extra.absent for extra in self.extras], (-1, 1))
        return parameters

    def numbered(self) -> Parameters:
        """Parameters whose cells hold their own positions."""
        return Parameters(self, np.arange(self.size))


@dataclass(frozen=True, eq=False)
class Parameters:
    """Cells of shape (..., layout.size), with a writable view of each matrix. Leading axes are usually blocks."""

    layout: Layout
    cells: Array

    def __getitem__(self, block: int | Array | slice | list[int]) -> Parameters:
        return Parameters(self.layout, self.cells[..., block, :])

    def view(self, name: str) -> Array:
        """The matrix with this name in `Layout.shapes`."""
        return self.cells[..., self.layout.slices[name]].reshape(self.cells.shape[:-1] + self.layout.shapes[name])

    def copy(self) -> Parameters:
        """With cells of its own."""
        return Parameters(self.layout, self.cells.copy())

    def laid_out(self, layout: Layout, fill: float = 0.0) -> Parameters:
        """A copy in a layout with more or fewer predictors, extras, occasions or moderators."""
        result = layout.filled(fill, *self.cells.shape[:-1])
        for name in layout.shapes:
            own, other = (each.cells[..., each.layout.slices[name]] for each in (self, result))
            other[..., : own.shape[-1]] = own[..., : other.shape[-1]]
        if terms := min(layout.moderators, self.layout.moderators):
            result.trends.cells[:] = fill
            result.trends.cells[..., :terms, :] = self.trends[:terms].laid_out(layout.unmoderated, fill).cells
        return result

    @property
    def coefs(self) -> Array:
        """(predictors, items)."""
        return self.view("coefs")

    @property
    def psi(self) -> Array:
        """(items,): residual variances."""
        return self.view("psi")

    @property
    def extras(self) -> Array:
        """(extras, items): the families' further parameters."""
        return self.view("extras")

    @property
    def by_item(self) -> Array:
        """(kinds, items): `coefs`, `psi` and `extras`, one below the other."""
        cells = self.cells[..., : self.layout.slices["extras"].stop]
        return cells.reshape(*cells.shape[:-1], cells.shape[-1] // self.layout.items, self.layout.items)

    @property
    def paths(self) -> Array:
        """(factors, predictors)."""
        return self.view("paths")

    @property
    def disturbance(self) -> Array:
        """(factors, factors): the covariance of what the paths leave unexplained."""
        return self.view("disturbance")

    @property
    def residual(self) -> Array:
        """Covariances among `layout.correlated`, with a zero diagonal."""
        return self.view("residual")

    @property
    def lags(self) -> Array:
        """(occasions, factors, factors): the covariances of the disturbances with those of each earlier occasion."""
        return self.view("lags")

    @property
    def repeats(self) -> Array:
        """(occasions, items): the same for each item's residual."""
        return self.view("repeats")

    @property
    def trends(self) -> Parameters:
        """(moderators, cells): the slope of each cell's linked value along each moderator."""
        plain = self.layout.unmoderated
        return Parameters(
            plain, self.view("trends").reshape(*self.cells.shape[:-1], self.layout.moderators, plain.size)
        )

    @property
    def logits(self) -> Array:
        """(class_terms,)."""
        return self.view("logits")

    @property
    def style(self) -> Array:
        """κ, τ, and the group's stretch and scatter; empty without style."""
        return self.view("style")

    @property
    def loadings(self) -> Array:
        """(items, factors)."""
        return self.coefs[..., : self.layout.factors, :].mT

    @property
    def slopes(self) -> Array:
        """(items + factors, factors): a copy of the loadings, above the paths among factors."""
        return np.concatenate([self.loadings, self.paths[..., : self.layout.factors]], -2)

    @property
    def intercepts(self) -> Array:
        """(items,)."""
        return self.coefs[..., self.layout.factors, :]

    @property
    def means(self) -> Array:
        """(factors,): the factors' intercepts, which are their means once `marginal`."""
        return self.paths[..., self.layout.factors]

    @np.errstate(invalid="ignore")  # standardised parameters have NaN for them
    def reported_extras(self) -> Array:
        """(extras, items), as tables give them; NaN where an item has none."""
        shares, reach = np.reshape([(each.on_intercept, each.reach) for each in self.layout.extras], (-1, 2)).T[
            ..., None
        ]
        pools = np.array([each.pool for each in self.layout.extras], dtype=str)
        result = np.where(abs(self.extras) < reach, self.extras, np.nan) + shares * self.intercepts[..., None, :]
        for pool in {*pools} - {""}:
            odds = self.extras[..., pools == pool, :]
            result[..., pools == pool, :] = odds / (1 + odds.sum(-2, keepdims=True))
        return result

    def residual_cov(self) -> Array:
        """(items, items): the covariance of the residuals."""
        cov = self.psi[..., None] * np.eye(self.layout.items)
        among = np.array(self.layout.correlated, dtype=int)
        cov[..., among[:, None], among] += self.residual
        return cov

    def covariance_matrices(self) -> tuple[Array, Array]:
        """That of the disturbances, and that of the residuals which are correlated."""
        residuals = self.residual.copy()
        diagonal(residuals)[:] = self.psi[..., list(self.layout.correlated)]
        return self.disturbance, residuals

    def variances(self, cov: Array) -> tuple[Array, Array]:
        """The total variance of each item and of each factor, given the covariates' covariance."""
        given, effects = self.layout.factors + 1, self.total_effects()
        among, slopes = effects @ self.disturbance @ effects.mT, effects @ self.paths[..., given:]
        reach = self.loadings @ slopes + (self.coefs[..., given:, :].mT if self.layout.direct else 0.0)
        of_items = ((self.loadings @ among) * self.loadings).sum(-1) + ((reach @ cov) * reach).sum(-1) + self.psi
        return of_items, diagonal(among) + ((slopes @ cov) * slopes).sum(-1)

    def total_effects(self) -> Array:
        """(factors, factors): the effect of each disturbance on each factor, (I - B)⁻¹."""
        return np.linalg.inv(np.eye(self.layout.factors) - self.paths[..., : self.layout.factors])

    def marginal(self, mean: Array, cov: Array) -> Parameters:
        """Without paths or covariates: θ has its total mean and covariance, and items are at the covariates' mean.

        Any moderators are at zero.
        """
        layout, factors = self.layout, self.layout.factors
        plain = replace(layout.unmoderated, covariates=0, direct=False, occasions=0, upper=(), styled=layout.styled)
        result = Parameters(plain, np.zeros((*self.cells.shape[:-1], plain.size), self.cells.dtype))
        effects, slopes = self.total_effects(), self.paths[..., factors + 1 :]
        result.means[:] = (effects @ (self.means[..., None] + slopes @ mean[..., None]))[..., 0]
        result.disturbance[:] = effects @ (self.disturbance + slopes @ cov @ slopes.mT) @ effects.mT
        result.coefs[:] = self.coefs[..., : factors + 1, :]
        if layout.direct:
            result.coefs[..., factors, :] += (mean[..., None, :] @ self.coefs[..., factors + 1 :, :])[..., 0, :]
        result.psi[:], result.extras[:], result.residual[:] = self.psi, self.extras, self.residual
        result.style[:] = self.style
        return result

    def implied(self, mean: Array, cov: Array) -> tuple[Array, Array]:
        """The mean and covariance of (covariates, logits) in one block, given those of the covariates."""
        factors, count = self.layout.factors, self.layout.covariates
        reach = self.loadings @ self.total_effects()
        slopes = reach @ self.paths[:, factors + 1 :]
        if self.layout.direct:
            slopes = slopes + self.coefs[factors + 1 :].T
        both = np.vstack([np.eye(count), slopes])
        joint = both @ cov @ both.T
        joint[count:, count:] += reach @ self.disturbance @ reach.T + self.residual_cov()
        return np.concatenate([mean, self.intercepts + reach @ self.means + slopes @ mean]), joint

    def scaled(self, scale: Array) -> Parameters:
        """The same model in terms of `scale * θ`."""
        result, factors = self.copy(), self.layout.factors
        for part, by in result._linear_parts(scale):
            part.coefs[..., :factors, :] /= by[..., :, None]
            part.paths[:] *= by[..., :, None]
            part.paths[..., :factors] /= by[..., None, :]
            part.disturbance[:] *= outer(by if part is result else np.sign(by.real))
        if count := self.layout.occasions:
            of_group = scale.reshape(*scale.shape[:-2], -1, count, factors).repeat(count, -3)
            result.lags[:] *= scale[..., None, :, None] * of_group[..., None, :]
        return result

    def shifted(self, shift: Array) -> Parameters:
        """The same model in terms of `θ + shift`."""
        result, factors = self.copy(), self.layout.factors
        for part, by in result._linear_parts(shift):
            part.coefs[..., factors, :] -= (by[..., None, :] @ part.coefs[..., :factors, :])[..., 0, :]
            part.means[:] -= (part.paths[..., :factors] @ by[..., None])[..., 0]
        result.means[:] += shift
        return result

    def _linear_parts(self, by_factor: Array) -> list[tuple[Parameters, Array]]:
        """Itself and any trends, whose coefficients change alike, each with `by_factor` shaped to suit."""
        return [(self, by_factor), *([(self.trends, by_factor[..., None, :])] if self.layout.moderators else [])]

    def standardised_loadings(self) -> Array:
        """(items + factors, factors): what each factor's indicators load, over their standard deviation."""
        effects = self.total_effects()
        cov = effects @ self.disturbance @ effects.mT
        explained = ((self.loadings @ cov) * self.loadings).sum(-1)
        variances = np.concatenate([explained + self.psi, diagonal(cov)], -1)
        return self.slopes * np.sqrt(diagonal(cov)[..., None, :] / (variances[..., None] + 1e-300))
