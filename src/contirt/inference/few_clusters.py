"""Reference distributions for clustered fits, whose variances rest on only as many numbers as there are clusters."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from contirt.arrays import Array, Matrix, dense
from contirt.data.persons import Persons


@dataclass(frozen=True, eq=False)
class Clusters:
    """Each cluster's stratum and its share of that stratum's weight.

    A stratum is a group that holds whole clusters, or those of them that share a two-valued covariate, such as a
    treatment. A contrast between strata is only as well known as the smaller one.
    """

    stratum: Array
    share: Array
    group: Array | None  # None if clusters span groups

    @classmethod
    def of(cls, persons: Persons) -> Clusters | None:
        """In the order of `Persons.cluster_sums`; None if there are none."""
        if persons.cluster is None:
            return None
        members = (persons.cluster_sums() > 0).astype(float)
        weights, first = persons.row_weights() @ members, dense(members.argmax(axis=0)).ravel()

        def of_whole(values: Array) -> Array | None:
            return values[first] if (members @ values[first] == values)[persons.counted].all() else None

        group = None if persons.group is None else of_whole(persons.group)
        stratum = np.zeros(len(first), dtype=int) if group is None else np.unique(group, return_inverse=True)[1]
        for values in map(of_whole, persons.covariates):
            if values is not None and len(np.unique(values)) == 2:
                _, finer, sizes = np.unique(
                    2 * stratum + (values == values[0]), return_inverse=True, return_counts=True
                )
                stratum = finer if sizes.min() > 1 else stratum
        return cls(stratum, weights / np.bincount(stratum, weights)[stratum], group)

    def __len__(self) -> int:
        return len(self.stratum)

    @cached_property
    def members(self) -> list[Array]:
        """The clusters of each stratum."""
        return [np.flatnonzero(self.stratum == each) for each in range(self.stratum.max() + 1)]

    @cached_property
    def _by_stratum(self) -> tuple[Array, Array]:
        """The degrees of freedom of a variance, and how much too small it is. Unequal sizes lower both."""
        squares = np.bincount(self.stratum, self.share**2)
        return 1 / squares - 1, (1 - squares) / (1 - 1 / np.bincount(self.stratum))

    def reference(self, variances: Iterable[Array]) -> Reference:
        """For estimates to whose variances each stratum adds these, by Welch and Satterthwaite's rule."""
        parts, (df, bias) = np.array(list(variances)).T + 1e-300, self._by_stratum
        shares = parts / parts.sum(-1, keepdims=True)
        return Reference(1 / (shares**2 @ (1 / df)), shares @ (1 / bias))

    def reference_of(self, influence: Matrix) -> Reference:
        """For estimates that each cluster moves by (estimates, clusters)."""
        squares = dense(influence) ** 2
        return self.reference(squares[:, members].sum(1) for members in self.members)

    def of_groups(self, count: int) -> Reference:
        """For an estimate from each of `count` groups."""
        within = np.ones((len(self), count)) if self.group is None else np.eye(count)[self.group]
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
        statistic, left = self.as_f(wald, count) if np.isfinite(self.df) else (wald, np.inf)
        return float(chdtrc(count, wald) if np.isinf(left) else fdtrc(count, left, statistic))

    def scaled_pvalue(self, statistic: float, count: float) -> float:
        """Of a χ² that was divided by an estimate of its mean over `count` (Thomas and Rao 1987)."""
        if np.isinf(self.df):
            return float(chdtrc(count, statistic))
        return float(fdtrc(count, count * self.df, statistic / count / self.inflation))
