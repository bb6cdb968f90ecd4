"""Blocks that are the same persons on several occasions: what covaries between them, and the model that they make."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from contirt.arrays import Array, dense, gram
from contirt.data.responses import Responses
from contirt.data.wide import asked, side_by_side
from contirt.errors import DataError, shown
from contirt.model.cells import CellMap
from contirt.model.parameters import Layout, Parameters
from contirt.model.rows import FIXED, Rows, Variable, Variables
from contirt.model.spec import Spec

_FEWEST = 10  # persons, for a covariance


def free_lags(free: Parameters, responses: Responses, spec: Spec) -> None:
    """Number, after the other free parameters, the covariances of θ over time and those of each item's residuals."""
    layout, wide, used = free.layout, side_by_side(responses), asked(responses)
    count, earlier = layout.occasions, np.tri(layout.occasions, k=-1, dtype=bool)
    variable, occasion = (np.cumsum(used) - 1).reshape(used.shape), np.eye(count)[:, np.nonzero(used)[0]]
    lags, repeats = np.full(free.lags.shape, False), np.full(free.repeats.shape, False)
    for arm, grid in enumerate(wide.group_grids):
        seen, blocks = grid.matrix(1.0 * ~np.isnan(grid.values)), slice(arm * count, (arm + 1) * count)
        if spec.lagged_residuals:
            both = gram(seen)[variable[:, None], variable] * (used[:, None] & used)
            repeats[blocks] = (both >= _FEWEST) & earlier[..., None]
        if not spec.growth:
            _require_overlap(gram(1.0 * (dense(occasion @ seen) > 0)), responses, blocks.start)
            lags[blocks] = earlier[..., None, None]
    for cells, chosen, name in ((free.lags, lags, "lv_covariances"), (free.repeats, repeats, "residual_covariances")):
        keys = np.arange(chosen.size).reshape(chosen.shape) % (
            chosen[:count].size if name in spec.equal else chosen.size
        )
        cells[chosen] = free.cells.max() + 1 + np.unique(keys[chosen], return_inverse=True)[1]


def _require_overlap(both: Array, responses: Responses, first_block: int) -> None:
    if both.min() < _FEWEST:
        one, other = (responses.persons.roles.groups[first_block + k] for k in divmod(int(both.argmin()), len(both)))
        raise DataError(
            f"Only {both.min():.0f} persons were seen on both {shown(one)} and {shown(other)}, too few for the "
            "covariance of theta. Check person=. Or use growth=, leave an occasion out, or, if the persons differ, "
            "use ct.crm with the occasions as groups."
        )


@dataclass(frozen=True, eq=False)
class Join:
    """From the blocks of each group's occasions to one block, for `side_by_side` responses.

    It has each occasion's own factors in turn, and then once those that are the person's, such as a slope.
    """

    layout: Layout
    used: Array  # (occasions, items): those that are variables
    repeated: Array  # (occasions, items): those whose residuals covary with another occasion's

    @classmethod
    def of(cls, acts: Parameters, used: Array) -> Join:
        """For a model in which these (blocks, cells) are not zero."""
        layout = acts.layout
        pairs = (acts.repeats != 0).reshape(-1, layout.occasions, *used.shape).any(0) & used[:, None] & used
        return cls(
            layout, used, pairs.any(0) | pairs.any(1) | used & np.isin(np.arange(layout.items), layout.correlated)
        )

    @cached_property
    def factor_of(self) -> Array:
        """(occasions, factors): the position of each among the joined block's."""
        count, own = self.layout.occasions, self.layout.factors - len(self.layout.upper)
        places = np.arange(self.layout.factors) + own * np.arange(count)[:, None]
        places[:, own:] = places[-1, own:]
        return places

    @cached_property
    def item_of(self) -> Array:
        """(occasions, items): the same; -1 for one that is not used."""
        return np.where(self.used, (np.cumsum(self.used) - 1).reshape(self.used.shape), -1)

    @cached_property
    def wide(self) -> Layout:
        """Of the joined block."""
        among = tuple(self.item_of[self.repeated].tolist())
        sizes = {"items": int(self.used.sum()), "factors": int(self.factor_of.max()) + 1}
        return replace(self.layout, occasions=0, upper=(), correlated=among, **sizes)  # type: ignore[arg-type]

    @cached_property
    def source(self) -> Array:
        """For each of its cells, the position among those of a group's blocks; -1 where it is zero."""
        layout, count = self.layout, self.layout.occasions
        blocks = Parameters(layout, np.arange(count * layout.size).reshape(count, -1))
        result = self.wide.filled(-1)
        self._place(blocks, result)
        for term in range(layout.moderators):
            self._place(Parameters(layout.unmoderated, blocks.trends.cells[:, term]), result.trends[term])
        return result.cells

    def _place(self, blocks: Parameters, wide: Parameters) -> None:
        own = self.layout.factors - len(self.layout.upper)
        rest = wide.layout.factors + np.arange(1 + self.layout.covariates)
        residual, among = np.full((wide.layout.items + 1,) * 2, -1), np.array(self.layout.correlated, dtype=int)
        for time in reversed(range(self.layout.occasions)):
            block, places, used, items = blocks[time], self.factor_of[time], self.used[time], self.item_of[time]
            predictors = np.append(places, rest)
            wide.coefs[np.ix_(predictors[: len(block.coefs)], items[used])] = block.coefs[:, used]
            wide.psi[items[used]], wide.extras[:, items[used]] = block.psi[used], block.extras[:, used]
            wide.paths[np.ix_(places, predictors)] = block.paths
            wide.disturbance[np.ix_(places, places)] = block.disturbance
            residual[np.ix_(items[among], items[among])] = block.residual
            for earlier in range(time):
                pair = np.ix_(places[:own], self.factor_of[earlier, :own])
                wide.disturbance[pair] = wide.disturbance.T[pair] = block.lags[earlier, :own, :own]
                residual[items, self.item_of[earlier]] = residual[self.item_of[earlier], items] = block.repeats[earlier]
        wide.residual[:] = residual[np.ix_(wide.layout.correlated, wide.layout.correlated)]

    def joined(self, parameters: Parameters, fill: float = 0.0) -> Parameters:
        """(..., groups, cells), from (..., blocks, cells)."""
        cells = parameters.cells.reshape(*parameters.cells.shape[:-2], -1, self.layout.occasions * self.layout.size)
        return Parameters(self.wide, np.where(self.source < 0, np.array(fill, cells.dtype), cells[..., self.source]))

    def cells(self, stated: CellMap) -> CellMap:
        """The map from the same free parameters."""
        return CellMap(self.joined(stated.free, FIXED), self.joined(stated.values), least_size=stated.size)

    def variables(self, stated: Variables, items: tuple, labels: tuple) -> Variables:
        """With the joined block's `items`, and each occasion's factors named by its label."""
        factors = [f"{factor}[{label}]" for label in labels for factor in stated.factors]
        return replace(stated, items=items, factors=(*factors, *(str(each.name) for each in stated.hidden)), hidden=())

    def rows(self, stated: Rows, cells: CellMap, old: Variables, new: Variables) -> Rows:
        """Those of the joined blocks, whose map is `cells`."""
        count, others = self.layout.occasions, np.arange(new.one, len(new.numbered))
        numbers = np.hstack([self.item_of, self.factor_of + len(new.items), np.tile(others, (count, 1))])
        arm, time = np.divmod(stated.block, count)
        moved = replace(stated, lhs=numbers[time, stated.lhs], rhs=numbers[time, stated.rhs], block=arm)
        moved = moved[
            (np.minimum(moved.lhs, moved.rhs) >= 0) & ((time == 0) | (stated.target < old.one - len(old.hidden)))
        ]
        parts = []
        for block in range(len(cells.free.cells)):
            free, among, lagged = cells.free[block], np.array(self.wide.correlated, dtype=int), []
            for matrix, names in ((free.disturbance, new.latent), (free.residual, among)):
                first, second = np.nonzero(np.triu(matrix >= 0, 1))
                lagged.append(replace(Rows.of(names[first], "~~", names[second]), free=matrix[first, second]))
            parts.append(moved[moved.block == block].with_defaults(*lagged))
        return Rows.of_blocks(parts)


def growth_factors(factors: tuple[str, ...], degree: int) -> tuple[Variable, ...]:
    """For each factor in turn."""
    names = ("level", "slope", "curve")[: degree + 1 if degree else 0]
    return tuple(
        Variable("factor", f"{factor}_{name}" if factors[1:] else name) for factor in factors for name in names
    )


def growth_rows(variables: Variables, time: float, predictors: list[int]) -> list[Rows]:
    """One occasion's: each factor is its growth factors, weighted by the powers of `time`, and a disturbance."""
    latent, upper = variables.latent, variables.of_hidden.reshape(len(variables.factors), -1)
    first, second = np.triu_indices(upper.size)
    return [
        Rows.of(upper, "=~", latent[:, None], time ** np.arange(upper.shape[1]), written=True),
        Rows.of(latent, "~~", latent, written=True),
        Rows.of(latent, "~1", variables.one, 0.0, written=True),
        Rows.of(upper.ravel()[first], "~~", upper.ravel()[second]),
        Rows.of(upper, "~1", variables.one),
        Rows.of(upper.reshape(-1, 1), "~", predictors),
    ]
