"""The χ² test, CFI, TLI and RMSEA, from the misfit of a model and of its baseline."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chndtr, chndtrinc

INDICES = ("cfi", "tli", "rmsea", "rmsea_ci_lower", "rmsea_ci_upper", "rmsea_pvalue")


class Misfit(NamedTuple):
    """A discrepancy, summed over persons, whose mean under the model is `factor` × `df`."""

    total: float
    df: float
    factor: float = 1.0

    @property
    def excess(self) -> float:
        """Over its mean."""
        return self.total - self.factor * self.df

    @property
    def scaled(self) -> Misfit:
        """With a factor of 1."""
        return Misfit(self.total / self.factor, self.df)


def chi_square_test(model: Misfit, baseline: Misfit) -> dict[str, float]:
    """The scaled statistics, and the model's p-value."""
    chisq = model.scaled.total
    pvalue = chdtrc(model.df, chisq) if model.df > 0 else np.nan
    return {"chisq": chisq, "pvalue": pvalue, "baseline_chisq": baseline.scaled.total}


def fit_indices(model: Misfit, baseline: Misfit, per_person: float) -> dict[str, float]:
    """All of `INDICES`. `per_person` is the number of groups over that of persons."""
    excess = max(model.excess, 0.0)
    cfi = 1 - excess / max(excess, baseline.excess) if excess else 1.0
    tli = 1 - model.excess * baseline.df / (baseline.excess * model.df) if model.df > 0 and baseline.excess else 1.0
    return {"cfi": cfi, "tli": tli} | rmsea_measures(model, per_person)


def rmsea_measures(model: Misfit, per_person: float) -> dict[str, float]:
    """The RMSEA, its 90% interval, and the p-value of close fit."""
    if model.df <= 0:
        return dict(zip(INDICES[2:], (0.0, 0.0, 0.0, np.nan), strict=True))
    (chisq, df, _), unit = model.scaled, model.factor * per_person / model.df
    ends = [chndtrinc(chisq, df, level) if chndtr(chisq, df, 0) > level else 0.0 for level in (0.95, 0.05)]
    rmsea = np.sqrt(np.array([max(chisq - df, 0.0), *ends]) * unit)
    return dict(zip(INDICES[2:], (*rmsea, 1 - chndtr(chisq, df, 0.05**2 / unit)), strict=True))
