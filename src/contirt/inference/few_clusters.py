"""Reference distributions for clustered fits, whose variances rest on only as many numbers as there are clusters."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from contirt.arrays import Array, Matrix, dense
from contirt.data.design import shared_values
from contirt.data.persons import Persons


@dataclass(frozen=True, eq=False)
class Clusters:
    """The units of `Persons.cluster_sums`, in parts that each give a variance of their own.

    A part is a group that holds whole clusters, or those of them that share a two-valued covariate, such as a
    treatment. A contrast between parts is only as well known as the smaller one.
    """

    count: int  # of clusters
    part: Array  # of each unit
    group: Array  # of each unit; NaN if it may span groups
    df: Array  # of each part's variance
    bias: Array  # how much too small that is

    @classmethod
    def of(cls, persons: Persons) -> Clusters | None:
        """None if there are none."""
        if persons.cluster is None:
            return None
        members, sums = persons.cluster_members(), persons.cluster_sums()
        group = np.zeros(sums.shape[1]) if persons.group is None else shared_values(sums, persons.group)
        part = persons.cluster_kinds(members)
        if persons.stratum is None:
            weights = persons.row_weights() @ members
            squares = np.bincount(part, (weights / np.bincount(part, weights)[part]) ** 2)  # unequal sizes raise it
            group = np.full(len(group), np.nan) if np.isnan(group).any() else group
            return cls(len(part), part, group, 1 / squares - 1, (1 - squares) / (1 - 1 / np.bincount(part)))
        # Each contrast is a degree of freedom, so they add up to clusters less strata. Those between kinds are a part.
        kinds = shared_values(sums, members @ part * (persons.roles.cluster is not None))
        _, part, df = np.unique(np.nan_to_num(kinds, nan=-1), return_inverse=True, return_counts=True)
        return cls(int(persons.stratum_sizes().sum()), part, group, df.astype(float), np.ones(len(df)))

    def __len__(self) -> int:
        return self.count

    @cached_property
    def members(self) -> list[Array]:
        """The units of each part."""
        return [np.flatnonzero(self.part == each) for each in range(len(self.df))]

    def reference(self, variances: Iterable[Array]) -> Reference:
        """For estimates to whose variances each part adds these, by Welch and Satterthwaite's rule."""
        parts = np.array(list(variances)).T + 1e-300
        shares = parts / parts.sum(-1, keepdims=True)
        return Reference(1 / (shares**2 @ (1 / self.df)), shares @ (1 / self.bias))

    def reference_of(self, influence: Matrix) -> Reference:
        """For estimates that each unit moves by (estimates, units)."""
        squares = dense(influence) ** 2
        return self.reference(squares[:, members].sum(1) for members in self.members)

    def of_groups(self, count: int) -> Reference:
        """For an estimate from each of `count` groups."""
        within = 1.0 * (np.isnan(self.group[:, None]) | (self.group[:, None] == np.arange(count)))
        return self.reference(within[members].sum(0) for members in self.members)

    @property
    def overall(self) -> Reference:
        """For a statistic to which every cluster adds alike."""
        return self.reference(np.array(float(len(members))) for members in self.members)


@dataclass(frozen=True, eq=False)
class Reference:
    """t and F in place of the normal and χ², for variances on `df` degrees of freedom that need `inflation`."""

    df: Array | float = np.inf
    inflation: Array | float = 1.0

    def pvalue(self, z: Array) -> Array:
        """Two-sided."""
        return 2 * stdtr(self.df, -abs(z) / np.sqrt(self.inflation))

    def reach(self, alpha: float) -> Array:
        """The half-width of a 1 - `alpha` interval, in standard errors."""
        return stdtrit(self.df, 1 - alpha / 2) * np.sqrt(self.inflation)

    def joint(self) -> Reference:
        """For a test of all its estimates together."""
        return Reference(
            1 / np.mean(1 / np.asarray(self.df)) if np.isfinite(self.df).all() else np.inf,
            float(np.mean(self.inflation)),
        )

    def as_f(self, wald: float, count: int) -> tuple[float, float]:
        """Hotelling's F for a Wald statistic of `count` hypotheses, and its second df; NaN if that is under one."""
        left = float(self.df) - count + 1
        return (wald * left / float(self.df * self.inflation * count), left) if left > 0.999 else (np.nan, np.nan)

    def wald_pvalue(self, wald: float, count: int) -> float:
        """Of a Wald statistic."""
        return float(self.wald_pvalues(np.array(wald), count))

    def wald_pvalues(self, wald: Array, count: Array | int) -> Array:
        """Of many Wald statistics, each of `count` hypotheses."""
        if np.isinf(self.df):
            return chdtrc(count, wald)
        left = np.where(self.df - count > -0.001, self.df - count + 1, np.nan)
        return fdtrc(count, left, wald * left / (self.df * self.inflation * count))

    def scaled_pvalue(self, statistic: float, count: float) -> float:
        """Of a χ² that was divided by an estimate of its mean over `count` (Thomas and Rao 1987)."""
        if np.isinf(self.df):
            return float(chdtrc(count, statistic))
        return float(fdtrc(count, count * self.df, statistic / count / self.inflation))
