"""The means and covariances that a block's cells imply at each level, and the chain rule back."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from contirt.arrays import Array, diagonal
from contirt.model.parameters import Layout, Parameters


class Moments(NamedTuple):
    """Of the logits, or derivatives by them. Leading axes carry through."""

    means: Array  # (items, 1 + covariates)
    within: Array  # (items, items)
    between: Array  # the same, of clusters

    def flat(self) -> Array:
        """End to end."""
        return np.concatenate([each.reshape(*each.shape[:-2], -1) for each in self], -1)

    @classmethod
    def of_flat(cls, values: Array, layout: Layout) -> Moments:
        """The inverse of `flat`."""
        parts = np.split(values, layout.items * (1 + layout.covariates + np.array([0, layout.items])), -1)
        return cls(*(each.reshape(*values.shape[:-1], layout.items, -1) for each in parts))

    def of_block(self, block: int) -> Moments:
        """From those of all blocks."""
        return Moments(self.means[block], self.within[block], self.between[block])


class Implied:
    """Those of some parameters, which may be complex. No variance need be positive, and paths may loop."""

    def __init__(self, parameters: Parameters) -> None:
        layout, self.parameters, self.effects = parameters.layout, parameters, parameters.total_effects()
        self.reach, self.is_upper = parameters.loadings @ self.effects, np.isin(np.arange(layout.factors), layout.upper)
        self.levels = [np.outer(each, each) for each in (~self.is_upper, self.is_upper)]
        self.spreads = [self.reach @ (parameters.disturbance * level) for level in self.levels]

    @property
    def moments(self) -> Moments:
        """Each item's mean is linear in (1, covariates)."""
        parameters, factors = self.parameters, self.parameters.layout.factors
        means, own = self.reach @ parameters.paths[..., factors:], parameters.coefs[..., factors:, :].mT
        means[..., : own.shape[-1]] += own
        within, between = (each @ self.reach.mT for each in self.spreads)
        return Moments(means, within + parameters.residual_cov(), between)

    def pulled_back(self, gradient: Moments) -> Array:
        """From a gradient by `moments` to one by the cells."""
        parameters, reach = self.parameters, self.reach
        layout, factors = parameters.layout, parameters.layout.factors
        result, among = Parameters(layout, np.zeros_like(parameters.cells)), np.array(layout.correlated, dtype=int)
        by_reach = gradient.means @ parameters.paths[..., factors:].mT
        for by_cov, spread, level in zip((gradient.within, gradient.between), self.spreads, self.levels, strict=True):
            by_reach = by_reach + 2 * by_cov @ spread
            result.disturbance[:] += reach.mT @ by_cov @ reach * level
        result.loadings[:] = by_loadings = by_reach @ self.effects.mT
        result.coefs[..., factors:, :] = gradient.means.mT[..., : result.coefs.shape[-2] - factors, :]
        result.paths[..., :factors], result.paths[..., factors:] = reach.mT @ by_loadings, reach.mT @ gradient.means
        result.psi[:], result.residual[:] = diagonal(gradient.within), gradient.within[..., among[:, None], among]
        return result.cells
