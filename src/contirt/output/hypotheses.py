"""Tests of linear hypotheses on labelled parameters, by statsmodels."""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array, Matrix, gram
from contirt.errors import ContirtWarning, ModelError, listed, warn
from contirt.inference.few_clusters import Reference
from contirt.inference.solution import Solution


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """The parameters that a hypothesis may name."""

    labels: pd.Index
    values: Array
    errors: Array
    covariance: Array
    jacobian: Matrix
    solution: Solution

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
        cov, unknown, hypothesis = self.covariance, np.isnan(self.errors), self._by_position(hypothesis)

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
