"""A solution's parameters as statsmodels lays them out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from contirt.arrays import Array, Matrix, gram
from contirt.inference.quantities import Quantities, label_of
from contirt.inference.solution import Solution
from contirt.output.hypotheses import Hypotheses
from contirt.output.sem_table import SemRows
from contirt.scoring.curves import mean_information
from contirt.scoring.model import ScoringModel


def item_contributions(quantities: Quantities) -> dict[str, Array]:
    """The columns `n` and `share` of `item_params()`."""
    solution, (block, item, factor) = quantities.solution, quantities.items.rows
    model, counts = ScoringModel.of(solution, solution.x), solution.responses.item_counts
    information = np.array([mean_information(family, model.marginal[k]) for k, family in enumerate(model.families)])
    information *= quantities.items.loads
    shares = information[block, item, factor] / information.sum(1)[block, factor]
    return {"n": counts[solution.table.group_of[block], item], "share": shares}


@dataclass(frozen=True, eq=False)
class LabelledParameters:
    """What `params` holds: the item parameters, then whatever else was estimated."""

    labels: pd.Index
    values: Array
    errors: Array
    jacobian: Matrix
    covariate_errors: Array  # see Quantities.covariate_errors
    solution: Solution
    kept: Array  # the places of the labels among the item values, the latent values and the paths, end to end
    paths: Array  # the places of those paths, labels and defined parameters among `SemRows`

    @classmethod
    def of(cls, quantities: Quantities) -> LabelledParameters:
        """Those of a solution."""
        solution, table = quantities.solution, quantities.solution.table
        blocks = [[block] if len(table.blocks) > 1 else [] for block in table.blocks]
        factors = [[factor] if len(table.factors) > 1 else [] for factor in table.factors]
        latent = [
            name + label_of(b + f * (name != "proportion"))
            for name in quantities.LATENT
            for b in blocks
            for f in factors
        ]
        has_more = (
            solution.spec.syntax
            or table.covariates
            or table.class_covariates
            or table.layout.moderators
            or table.has_units
            or table.layout.styled
        )
        rows = SemRows(solution) if has_more else None
        named = rows.named() if rows else {}
        chosen = np.array(list(named.values()), dtype=int)
        others = rows.jacobian[chosen] if rows else sparse.csr_array((0, table.size))
        more = (rows.values(solution.parameters)[chosen], rows.errors()[chosen]) if rows else np.empty((2, 0))
        labels = pd.Index([*quantities.items.labels(), *latent, *named])
        values, errors = (
            np.concatenate([part.ravel() for part in parts])
            for parts in zip(quantities.item_estimates, quantities.latent_estimates, more, strict=True)
        )
        kept = np.isfinite(values) & ~labels.duplicated()
        first = quantities.item_estimates[0].size
        kept[first : first + len(latent)] &= errors[first : first + len(latent)] != 0
        if solution.responses.persons.group is not None:
            kept[first : first + 2 * len(latent) // 3] = True  # the reference's too, so that contrasts can name it
        jacobian = sparse.vstack([quantities.item_jacobian, quantities.latent_jacobian, others], format="csr")
        places = np.flatnonzero(kept)
        sampled = [
            quantities.covariate_errors(quantities.item_values, first),
            quantities.covariate_errors(quantities.latent_values, len(latent)),
        ]
        added = np.pad(np.vstack(sampled), ((0, others.shape[0]), (0, 0)))
        return cls(labels[kept], values[kept], errors[kept], jacobian[places], added[kept], solution, places, chosen)

    def path_values(self, x: Array) -> Array:
        """(..., paths), at other free parameters."""
        if not len(self.paths):
            return x[..., :0]
        return SemRows(self.solution).values(self.solution.table.expand(x))[..., self.paths]

    def _covariance(self) -> Array:
        return self.jacobian @ (self.jacobian @ self.solution.covariance).T + gram(self.covariate_errors)

    def covariance(self) -> pd.DataFrame:
        """By the delta method; NaN for a parameter that has no standard error."""
        unknown = np.isnan(self.errors)
        return pd.DataFrame(np.where(unknown[:, None] | unknown, np.nan, self._covariance()), self.labels, self.labels)

    def conf_int(self, alpha: float) -> pd.DataFrame:
        """Wald intervals."""
        reach = self.solution.reference(self.jacobian).reach(alpha) * self.errors
        return pd.DataFrame({0: self.values - reach, 1: self.values + reach}, self.labels)

    def test(self, method: str, hypothesis: Any, **options: Any) -> Any:
        """statsmodels' `t_test` or `wald_test` of a linear hypothesis."""
        tests = Hypotheses(self.labels, self.values, self.errors, self._covariance(), self.jacobian, self.solution)
        return tests.test(method, hypothesis, **options)
