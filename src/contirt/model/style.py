"""Response style: a person's u ~ Normal(0, 1) stretches their logits, and widens their residuals.

    z | θ, u ~ Normal(exp(stretch + κu) η, exp(scatter + τu)² ψ)

At a node of u that is the plain model with some cells rescaled. Only later groups have `stretch` or `scatter`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from contirt.arrays import Array
from contirt.model.parameters import Layout, Parameters

NAMES = "kappa", "tau", "stretch", "scatter"  # of a block's `style` cells
START = 0.2, 0.3, 0.0, 0.0
NONE = 2e-3  # κ and τ this small are zero
_REACH = 5.1
_SPACING = 1.5  # of u's posterior SD
_MOST_ITEMS = 60


@lru_cache(maxsize=32)
def _powers(layout: Layout) -> Array:
    """(4, plain cells): each is multiplied by exp(this × each of the style's effects)."""
    powers, styled = layout.plain.filled(0.0, 2), np.isin(np.arange(layout.items), layout.styled)
    among = 1.0 * styled[list(layout.correlated)]
    powers.coefs[0] = powers.trends.coefs[0] = styled
    powers.psi[1], powers.residual[1] = 2 * styled, among[:, None] + among
    return np.tile(powers.cells, (2, 1))


def rescaled(layout: Layout) -> Array:
    """Which cells the style acts on."""
    return np.append(_powers(layout).any(0), np.full(len(NAMES), False))


@dataclass(frozen=True, eq=False)
class Node:
    """A block at one value of u. Without style there is a single node, which is the block as it is."""

    block: Parameters
    u: float = 0.0
    log_weight: float = 0.0

    @cached_property
    def powers(self) -> Array:
        """(4, plain cells): the derivative of the log of each cell by each of the style's."""
        return _powers(self.block.layout) * np.array([self.u, self.u, 1.0, 1.0])[:, None]

    @cached_property
    def scale(self) -> Array:
        """What each plain cell is multiplied by."""
        return np.exp(self.block.style @ self.powers)

    @property
    def noise(self) -> Array | float:
        """What the residual variances are multiplied by."""
        return np.exp(2 * (self.block.style[..., 1::2] @ [self.u, 1.0])) if self.block.layout.styled else 1.0

    @cached_property
    def parameters(self) -> Parameters:
        """Without style."""
        layout = self.block.layout
        if not layout.styled:
            return self.block
        return Parameters(layout.plain, self.block.cells[..., : layout.plain.size] * self.scale)

    @cached_property
    def slopes(self) -> Array:
        """(4, plain cells): the derivatives of `parameters` by the style's cells."""
        return self.powers * np.nan_to_num(self.parameters.cells, posinf=0.0, neginf=0.0)

    def pulled(self, sums: Array) -> Array:
        """A gradient and perhaps its curvature, from the cells of `parameters` to those of the block."""
        if not self.block.layout.styled:
            return sums
        parts = [np.append(own * self.scale**k, self.slopes**k @ own) for k, own in enumerate(sums, 1)]
        return np.array(parts)

    def chained(self, rows: Array, cells: Array) -> Array:
        """From derivatives by these `cells` of `parameters`, to those by the block's and then by the style's."""
        return np.vstack([rows * self.scale[cells, None], self.slopes[:, cells] @ rows])

    def chained_information(self, information: Array, gradient: Array, cells: Array) -> Array:
        """The same for minus the second derivatives. `gradient` is by every cell of `parameters`."""
        result, count = self.chained(self.chained(information, cells).T, cells), len(cells)
        crossed = (self.powers * gradient * self.scale)[:, cells]
        result[count:, :count] -= crossed
        result[:count, count:] -= crossed.T
        result[count:, count:] -= (self.slopes * gradient) @ self.powers.T
        return result


def nodes_of(block: Parameters) -> list[Node]:
    """Evenly spaced, about as closely as the items can tell u. The spacing moves in steps, so that refits share it."""
    if not block.layout.styled:
        return [Node(block)]
    told = np.nan_to_num(block.style[..., :2] ** 2 @ [0.5, 2.0]).max() * min(len(block.layout.styled), _MOST_ITEMS)
    spacing = 2 ** -np.clip(np.ceil(4 * np.log2(np.sqrt(1 + told) / _SPACING)) / 4, 0.25, 3.25)
    points = spacing * np.arange(-(half := int(_REACH / spacing)), half + 1)
    logs = -0.5 * points**2
    return list(map(Node, [block] * len(points), points.tolist(), (logs - np.log(np.exp(logs).sum())).tolist()))


def free_style(free: Parameters) -> None:
    """Number the style's cells after the other free parameters. A group's classes have one style.

    A later group has a stretch if enough intercepts are shared to tell it from θ's means, and a scatter if it shares ψ.
    """
    layout, styled = free.layout, list(free.layout.styled)
    groups = free[:: layout.classes]
    chosen = np.full(groups.style.shape, True)
    for place, own, fewest in ((2, groups.intercepts, layout.factors + 2), (3, groups.psi, 2)):
        chosen[:, place] = ((own == own[0]) & (own >= 0))[:, styled].sum(1) >= fewest
    chosen[0, 2:] = False
    if layout.classes > 1:  # their ψ are the same in every group, whatever `equal=` says
        chosen[:, 3] = False
    positions = free.cells.max() + np.cumsum(chosen).reshape(chosen.shape)
    free.style[:] = np.where(chosen, positions, free.style[:: layout.classes]).repeat(layout.classes, 0)


def upright(parameters: Parameters) -> Parameters:
    """With u pointing the way that makes τ positive. It is `parameters` itself if it does."""
    if not (against := parameters.style[..., 1:2] < -NONE / 10).any():
        return parameters
    result = parameters.copy()
    result.style[..., :2] *= np.where(against, -1.0, 1.0)
    return result
