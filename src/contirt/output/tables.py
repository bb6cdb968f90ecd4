"""A solution's parameters as statsmodels lays them out."""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from contirt.arrays import Array, Matrix, gram
from contirt.errors import ContirtWarning, ModelError, listed, warn
from contirt.inference.few_clusters import Reference
from contirt.inference.quantities import Quantities, label_of
from contirt.inference.solution import Solution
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

    def _by_position(self, hypothesis: Any) -> Any:
        """A contrast whose entries have labels, in the order of the parameters and with zero for the others."""
        if isinstance(hypothesis, tuple) and hypothesis:
            return self._by_position(hypothesis[0]), *hypothesis[1:]
        if isinstance(hypothesis, list) and any(isinstance(row, pd.Series) for row in hypothesis):
            return np.vstack([self._by_position(row) for row in hypothesis])
        table = hypothesis.to_frame().T if isinstance(hypothesis, pd.Series) else hypothesis
        if not isinstance(table, pd.DataFrame) or table.columns.equals(pd.RangeIndex(len(self.labels))):
            return hypothesis
        if len(unknown := table.columns[~table.columns.isin(self.labels) | table.columns.duplicated()]):
            raise ModelError(
                f"The contrast has {listed(unknown)}, which is no parameter or stands twice. Label it as fit.params "
                f"is: {listed(self.labels, 4)}."
            )
        return table.reindex(columns=self.labels, fill_value=0).to_numpy()

    def test(self, method: str, hypothesis: Any, **options: Any) -> Any:
        """statsmodels' `t_test` or `wald_test` of a linear hypothesis."""
        cov, unknown, hypothesis = self._covariance(), np.isnan(self.errors), self._by_position(hypothesis)

        def variances(matrix: Array) -> Array:
            with np.errstate(invalid="ignore"):  # rounding can take a variance of zero below it
                return np.nan_to_num(self._run("t_test", hypothesis, matrix).sd) ** 2

        if variances(np.diag(1.0 * unknown)).any():
            raise ModelError(
                f"The hypothesis involves a parameter at its limit ({listed(self.labels[unknown])}), which has no "
                "standard error. Test other parameters, or use the contrasts of ct.sample_posterior."
            )
        if (variances(cov) <= 1e-12 * variances(np.diag(np.diag(cov)))).any():
            raise ModelError(
                "The model fixes or shares what the hypothesis names, so that has no sampling error to test it by. "
                "Free those parameters and fit again."
            )
        if (clusters := self.solution.clusters) is None:
            return self._run(method, hypothesis, cov, **options)
        influence = self.solution.influence(self.jacobian)
        reference = clusters.reference(np.ravel(variances(gram(influence[:, each]))) for each in clusters.members)
        if method == "t_test":
            df, inflation = np.min(reference.df), np.max(reference.inflation)
            return self._run(method, hypothesis, cov * inflation, float(df))
        return self._hotelling(hypothesis, cov, reference.joint(), len(clusters))

    def _hotelling(self, hypothesis: Any, cov: Array, reference: Reference, clusters: int) -> Any:
        """The F test that takes the place of Wald's χ² when variances come from clusters."""
        from statsmodels.stats.contrast import ContrastResults

        count = int(self._run("wald_test", hypothesis, np.eye(len(cov)), scalar=True).df_denom)
        statistic, left = reference.as_f(0.0, count)
        if np.isnan(left):
            warn(
                ContirtWarning(
                    f"{clusters} clusters are too few to test {count} hypotheses together, so there is no p-value. "
                    "Test fewer at once, or compare two fits with ct.compare."
                )
            )
        else:
            statistic, _ = reference.as_f(float(self._run("wald_test", hypothesis, cov, scalar=True).statistic), count)
        return ContrastResults(F=statistic, df_num=count, df_denom=left)

    def _run(self, method: str, hypothesis: Any, cov: Array, df: float = np.inf, **options: Any) -> Any:
        from statsmodels.base.model import LikelihoodModelResults

        names = list(self.labels)
        model = SimpleNamespace(data=SimpleNamespace(param_names=names, cov_names=names), exog_names=names)
        results = LikelihoodModelResults(model, self.values, normalized_cov_params=cov, use_t=bool(np.isfinite(df)))
        results.df_resid = df
        try:
            return getattr(results, method)(hypothesis, **options)
        except Exception as error:  # the parser's own error types differ between versions of statsmodels
            reason = str(error).partition("\n")[0]
            raise ModelError(
                f"The hypothesis cannot be read: {reason}. Write it in the labels of fit.params: {listed(names, 4)}."
            ) from None
