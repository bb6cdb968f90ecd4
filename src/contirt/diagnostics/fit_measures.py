"""The χ² test of a model, and the indices built on it, by lavaan's conventions."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from math import comb

import numpy as np
from scipy.special import chdtrc, chdtri

from contirt.arrays import Array, outer
from contirt.diagnostics.fit_indices import INDICES, Misfit, chi_square_test, fit_indices, rmsea_measures
from contirt.diagnostics.moment_test import moment_test
from contirt.diagnostics.saturated import (
    MOST_SCALED_ITEMS,
    NoSaturatedModel,
    Saturated,
    log_determinant,
    require_pairs_in_groups,
    saturated_models,
)
from contirt.diagnostics.saturated_levels import reference_model, srmr_by_level
from contirt.diagnostics.scaling import completed_traces, exogenous_items
from contirt.diagnostics.summed_saturated import summed_saturated_models
from contirt.diagnostics.underlying import underlying_moments
from contirt.errors import DataError, ModelError
from contirt.estimation.estimate import estimate
from contirt.inference.solution import Solution

_TESTED = ("chisq", "pvalue", "baseline_chisq", *INDICES)
_PLAIN = ("chisq", "df", *_TESTED[1:], "baseline_df", "srmr", "unrestricted_logl")
_ROBUST = (
    *(f"{name}_scaled" for name in (*_TESTED, "df")),
    "chisq_scaling_factor",
    *(f"{name}_robust" for name in INDICES),
)


@dataclass(frozen=True)
class FitMeasures:
    """The measures by name, and what a reader must know of them."""

    values: dict[str, float]
    note: str | None = None

    def best(self, name: str) -> float:
        """The robust form of a measure if there is one, else the scaled form, else the plain."""
        forms = (self.values.get(name + suffix, np.nan) for suffix in ("_robust", "_scaled", ""))
        return next((value for value in forms if np.isfinite(value)), np.nan)


def information_criteria(solution: Solution) -> dict[str, float]:
    """The measures that need only the log-likelihood. `bic2` is the BIC adjusted for sample size."""
    npar, n, deviance = solution.npar, solution.nobs, -2 * solution.llf
    return {
        "npar": npar,
        "ntotal": n,
        "logl": solution.llf,
        "aic": deviance + 2 * npar,
        "bic": deviance + npar * float(np.log(n)),
        "bic2": deviance + npar * float(np.log((n + 2) / 24)),
    }


def fit_measures(solution: Solution) -> FitMeasures:
    """Every measure; NaN for those that do not exist for this model or data."""
    is_linear = solution.responses.is_linear
    names = _PLAIN + _ROBUST * (solution.spec.se == "robust" or not is_linear)
    values = information_criteria(solution) | dict.fromkeys(names, np.nan)
    if solution.table.is_mixture:
        return FitMeasures(values, "A mixture has no chi2 test of fit. Compare models by BIC, and see item_fit().")
    if solution.table.layout.moderators:
        return FitMeasures(
            values, "A moderated model has no chi2 test of fit. Compare nested ones, and see item_fit()."
        )
    if solution.table.layout.styled or solution.responses.coding.has_habits:
        return FitMeasures(values, "Style, heaps and mixed rounding have no chi2 test of fit. See ct.cross_validate.")
    try:
        solution = solution if can_be_summed(solution) else _gathered(solution)
        solution = _unpooled(solution) if solution.spec.pool else solution
        measure = _of_logits if is_linear else _of_underlying_logits
        found = _of_two_levels(solution) if solution.table.layout.has_levels else measure(solution.jointly)
    except NoSaturatedModel as reason:
        return FitMeasures(values, f"chi2 and the indices built on it do not exist here, because {reason}.")
    values |= found.values
    if solution.table.has_units and values.get("pvalue_scaled", 0) > 0:
        values["pvalue_scaled"] = _for_many_variables(solution, values["pvalue_scaled"], values["df"])
    return replace(found, values=values)


def can_be_summed(solution: Solution) -> bool:
    """Whether its persons are in partitions, and can stay there for the test."""
    responses = solution.responses
    is_plain = responses.is_linear and responses.is_complete and not solution.spec.pool
    return responses.is_partitioned and is_plain and not solution.clusters and len(exogenous_items(solution)) < 2


def _gathered(solution: Solution) -> Solution:
    if not solution.responses.fits_in_memory:
        raise NoSaturatedModel("they need every person in memory, and the data are too large for that")
    return solution.in_memory


def _for_many_variables(solution: Solution, pvalue: float, df: float) -> float:
    """With Bartlett's factor. Persons seen many times, and clusters, are soon few beside their variables."""
    table, units = solution.table.whole, solution.responses.persons.units
    assert units is not None
    spent = 1 + (2 * len(table.items) + 5) / 6 + 2 * len(table.factors) / 3
    return float(chdtrc(df, chdtri(df, pvalue) * max(1 - spent * len(table.blocks) / len(units.labels), 0.5)))


def _unpooled(solution: Solution) -> Solution:
    """The test of fit is the model's, so it needs the maximum of the likelihood."""
    require_pairs_in_groups(solution.problem.batches.responses)
    with suppress(DataError, ModelError):
        if (found := estimate(solution.responses, replace(solution.spec, pool=False), near=solution)).converged:
            return found
    raise NoSaturatedModel("the items are too thin to be fitted without pooling")


def _freedom(solution: Solution) -> tuple[int, int]:
    """Of the model, and of the baseline. Extra parameters answer to responses that the moments leave out."""
    table = solution.table
    sizes, variances = table.answered.sum(1), int((table.answered & table.family.has_variance).sum())
    baseline = int((sizes * (sizes - 1) // 2 + sizes * table.layout.covariates).sum())
    exogenous = len(table.blocks) * comb(len(exogenous_items(solution)), 2)
    extras = len(np.unique(table.free.extras[table.free.extras >= 0]))
    return baseline + int(sizes.sum()) + variances - table.npar + extras, baseline - exogenous


def _of_logits(solution: Solution) -> FitMeasures:
    """By the likelihood ratio to the saturated model."""
    responses, (df, baseline_df) = solution.responses, _freedom(solution)
    groups = summed_saturated_models(solution) if responses.is_partitioned else saturated_models(responses)
    llf, per_person = sum(group.llf for group in groups), len(groups) / solution.responses.nobs
    chisq = max(2 * (llf - solution.llf), 0.0)
    model = Misfit(0.0 if df == 0 and chisq < 1e-9 * abs(llf) else chisq, df)
    exogenous = exogenous_items(solution)
    related = saturated_models(solution.responses.of_items(exogenous)) if len(exogenous) > 1 else []
    gain = sum(group.llf - group.baseline_llf for group in related)
    baseline = Misfit(2 * (llf - gain - sum(group.baseline_llf for group in groups)), baseline_df)
    values = {"df": df, "baseline_df": baseline_df, "unrestricted_logl": llf, "srmr": _srmr(solution, groups)}
    values |= chi_square_test(model, baseline) | fit_indices(model, baseline, per_person)
    if solution.spec.se != "robust":
        return FitMeasures(values)
    trace, baseline_trace = np.sum([group.traces for group in groups], axis=0)
    baseline_trace += sum(group.traces[0] - group.traces[1] for group in related)
    model = model._replace(factor=(trace - solution.robust_trace) / df if df > 0 else 1.0)
    baseline = baseline._replace(factor=(trace - baseline_trace) / baseline_df if baseline_df else 1.0)
    values |= {"chisq_scaling_factor": model.factor if df > 0 else np.nan, "df_scaled": df}
    if not model.factor > 0:
        too_many = f"it is not computed for more than {MOST_SCALED_ITEMS} items and covariates with missing responses"
        reason = too_many if np.isnan(trace) else "its scaling factor is not positive"
        return FitMeasures(values, f"There is no scaled chi2, because {reason}.")
    # lavaan's scaled RMSEA takes the unscaled statistic on factor × df degrees of freedom.
    scaled = fit_indices(model.scaled, baseline.scaled, per_person) | rmsea_measures(
        Misfit(model.total, model.factor * df), per_person
    )
    values, note = values | _suffixed(chi_square_test(model, baseline) | scaled, "scaled"), None
    if solution.clusters and df > 0:  # the scaled χ² rejects too often, by far with few clusters
        is_small = solution.table.answered.sum(1).max() <= MOST_SCALED_ITEMS
        values["pvalue_scaled"] = chdtrc(df, moment_test(solution, df)) if is_small else np.nan
        note = "With clusters, the robust p-value is that of a score test, which holds its level where they are few."
        if np.isnan(values["pvalue_scaled"]):
            note = f"There is no robust p-value: with clusters it needs four, and at most {MOST_SCALED_ITEMS} items."
    if not solution.responses.is_complete:
        # Misfit is that which complete data would show (Zhang and Savalei 2023).
        totals, traces = _discrepancies(solution, groups), completed_traces(solution, groups)
        model = Misfit(totals[0], df, traces[0] / df) if df > 0 else model
        baseline = Misfit(totals[1], baseline_df, traces[1] / max(baseline_df, 1))
    if model.factor > 0:
        values |= _suffixed(fit_indices(model, baseline, per_person), "robust")
    return FitMeasures(values, note)


def _of_underlying_logits(solution: Solution) -> FitMeasures:
    """By a score test. The indices take the share of it that is misfit, of the discrepancy in the underlying logits."""
    responses, (df, baseline_df) = solution.responses, _freedom(solution)
    if responses.item_counts.astype(bool).sum(1).max() > MOST_SCALED_ITEMS:
        raise NoSaturatedModel(
            f"some responses do not show their logits and there are more than {MOST_SCALED_ITEMS} items"
        )
    require_pairs_in_groups(responses)
    if df < 0:
        raise NoSaturatedModel("the means and covariances alone do not determine the model")
    chisq = moment_test(solution, df) if df else 0.0
    if np.isnan(chisq):
        raise NoSaturatedModel("there are too few persons or clusters to tell how much it varies by chance")
    tested, note = chi_square_test(Misfit(chisq, df), Misfit(np.nan, baseline_df)), None
    values = {"df": df, "df_scaled": df, "baseline_df": baseline_df, "chisq_scaling_factor": 1.0 if df else np.nan}
    try:
        groups = [_on_model_scale(solution, block, group) for block, group in enumerate(underlying_moments(responses))]
        total, baseline_total = _discrepancies(solution, groups)
    except NoSaturatedModel as reason:
        note = f"CFI, TLI, RMSEA and SRMR do not exist here, because {reason}."
    else:
        # A statistic far below its df says little of how much chance adds to the discrepancy.
        factor = total / max(chisq, df) if df else 1.0
        model, baseline = Misfit(factor * chisq, df, factor), Misfit(baseline_total, baseline_df, factor)
        indices = fit_indices(model, baseline, len(groups) / responses.nobs)
        tested |= chi_square_test(model, baseline) | indices
        values |= {"srmr": _srmr(solution, groups)} | _suffixed(indices, "robust")
    return FitMeasures(values | tested | _suffixed(tested, "scaled"), note)


def _of_two_levels(solution: Solution) -> FitMeasures:
    """By the likelihood ratio to free covariances at both levels."""
    saturated, unrelated = (reference_model(solution, related=flag) for flag in (True, False))
    df, per_row = saturated.size - solution.table.npar, len(solution.table.blocks) / solution.nobs
    model = Misfit(max(2 * (saturated.llf - solution.llf), 0.0), df)
    baseline = Misfit(2 * (saturated.llf - unrelated.llf), saturated.size - unrelated.size)
    within, between = srmr_by_level(solution, saturated.moments)
    values = {"df": df, "baseline_df": baseline.df, "unrestricted_logl": saturated.llf, "srmr": within + between}
    values |= (
        {"srmr_within": within, "srmr_between": between}
        | chi_square_test(model, baseline)
        | fit_indices(model, baseline, per_row)
    )
    if solution.spec.se != "robust" or df <= 0:
        return FitMeasures(values)
    model = model._replace(factor=(saturated.trace - solution.robust_trace) / df)
    baseline = baseline._replace(factor=(saturated.trace - unrelated.trace) / baseline.df)
    if not min(model.factor, baseline.factor) > 0:
        return FitMeasures(values, "There is no scaled chi2, because its scaling factor is not positive.")
    scaled = chi_square_test(model, baseline) | fit_indices(model.scaled, baseline.scaled, per_row) | {"df": df}
    scaled["pvalue"] = (
        solution.clusters.overall.scaled_pvalue(scaled["chisq"], df) if solution.clusters else scaled["pvalue"]
    )
    values |= {"chisq_scaling_factor": model.factor} | _suffixed(scaled, "scaled")
    return FitMeasures(values | _suffixed(fit_indices(model, baseline, per_row), "robust"))


def _suffixed(values: dict[str, float], suffix: str) -> dict[str, float]:
    return {f"{name}_{suffix}": value for name, value in values.items()}


def _implied(solution: Solution, block: int, group: Saturated) -> tuple[Array, Array]:
    """The model's mean and covariance of a group's variables."""
    given = solution.table.layout.covariates
    mean, cov = solution.parameters[block].implied(group.mean[:given], group.cov[:given, :given])
    kept = np.append(np.arange(given), given + group.items)
    return mean[kept], cov[np.ix_(kept, kept)]


def _on_model_scale(solution: Solution, block: int, group: Saturated) -> Saturated:
    """With the model's variance for each item whose responses give it none."""
    has_variance = np.append(
        np.full(solution.table.layout.covariates, True), solution.table.family.has_variance[group.items]
    )
    scale = np.where(has_variance, 1.0, np.sqrt(np.diag(_implied(solution, block, group)[1]) / np.diag(group.cov)))
    return replace(group, mean=group.mean * scale, cov=group.cov * outer(scale))


def _discrepancies(solution: Solution, groups: list[Saturated]) -> tuple[float, float]:
    """The χ² of the model and of the baseline, were the groups' moments those of complete normal logits."""
    given, totals = solution.table.layout.covariates, np.zeros(2)
    for block, group in enumerate(groups):
        (mean, cov), logdet = _implied(solution, block, group), log_determinant(group.cov)
        misfit = np.trace(np.linalg.solve(cov, group.cov + outer(group.mean - mean))) - len(mean)
        centre, spread = (group.mean, np.diag(group.cov)) if group.alone is None else group.alone
        apart = np.append(np.full(given, False), ~np.isin(group.items, exogenous_items(solution)))
        unrelated = (np.log(spread) + (np.diag(group.cov) + (group.mean - centre) ** 2) / spread - 1)[apart].sum()
        unrelated += log_determinant(group.cov[np.ix_(~apart, ~apart)])
        totals += group.count * (np.array([misfit + np.linalg.slogdet(cov)[1], unrelated]) - logdet)
    return max(totals[0], 1e-12), totals[1]


def _srmr(solution: Solution, groups: list[Saturated]) -> float:
    total = 0.0
    for block, group in enumerate(groups):
        (mean, cov), sd = _implied(solution, block, group), np.sqrt(np.diag(group.cov))
        misses = ((group.cov - cov) / outer(sd))[np.tril_indices(len(sd))]
        total += group.count * np.sqrt(np.mean(np.append(misses, (group.mean - mean) / sd) ** 2))
    return total / solution.responses.nobs
