"""The tables of a summary."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from contirt.diagnostics.bounds import bound_shares
from contirt.diagnostics.classification import Separation
from contirt.diagnostics.fit_measures import FitMeasures, information_criteria
from contirt.diagnostics.two_levels import icc_table
from contirt.inference.quantities import Quantities
from contirt.inference.solution import Solution
from contirt.output.mean_differences import sizes_against_reference
from contirt.output.moderation import moderation_table
from contirt.output.notes import design_phrases
from contirt.output.pooling import pooling_table
from contirt.output.sem_table import beyond_items, r_squared, sem_table
from contirt.output.style import style_table
from contirt.output.tables import item_contributions
from contirt.scoring.model import ScoringModel


def estimate_tables(quantities: Quantities) -> dict[str, pd.DataFrame]:
    """By title: those that apply to the model."""
    solution, responses, tables = quantities.solution, quantities.solution.responses, dict[str, pd.DataFrame]()
    if solution.is_structural:
        tables |= _structural_tables(solution)
    if (solution.table.measures.any((0, 2)) & ~responses.coding.unbounded).any():
        values, errors = quantities.item_estimates
        tables["Item parameters"] = _paired(quantities.items.frame(values, se=errors))
    if solution.spec.pool:
        tables["Item parameters"]["n"] = item_contributions(quantities)["n"]
        tables["Pooling"] = pooling_table(quantities)
    if not solution.spec.preset.is_lavaan:
        tables |= _latent_tables(quantities)
    if solution.table.layout.has_levels:
        tables["Share of variance between clusters"] = icc_table(quantities, 0.95)
    if solution.spec.style:
        tables["Response style"] = style_table(quantities)
    if solution.table.is_trend.any():
        tables["Moderation"] = moderation_table(quantities)
    if responses.bound_counts.any():
        shares = bound_shares(solution, ScoringModel.of(solution))
        tables["Share of responses on the bounds"] = shares[shares[["low_observed", "high_observed"]].any(axis=1)]
    return tables


def _paired(table: pd.DataFrame) -> pd.DataFrame:
    """With each standard error beside its estimate."""
    names = [name for name in table.columns if not name.endswith("_se")]
    return table[[column for name in names for column in (name, f"{name}_se") if column in table.columns]]


def facts(solution: Solution) -> pd.DataFrame:
    responses, criteria = solution.responses, information_criteria(solution)
    roles, coding = responses.persons.roles, responses.coding
    errors = ", ".join([solution.spec.se, *design_phrases(solution)])
    treatment = {"Boundary": coding.boundary, "Rounding": "modelled" if coding.rounding else "not modelled"}
    facts = {
        "Rows" if solution.table.layout.has_levels else "Persons": f"{solution.nobs:,}"
        + (f", counted by {roles.frequencies}" if roles.frequencies is not None else "")
        + (f", weighted by {roles.weights}" if roles.weights is not None else ""),
        "Variables" if solution.is_structural else "Items": f"{len(coding.items):,}",
        "Engine": solution.engine,
        "Converged": "yes" if solution.converged else "NO",
        "Standard errors": errors,
        **(treatment if coding.bounded.any() else {}),
        "Free parameters": f"{solution.table.npar:,}"
        + (f", pooled to {solution.npar:,.1f}" if solution.spec.pool else ""),
        **{
            label: f"{criteria[name]:.2f}"
            for label, name in (("Log-likelihood", "logl"), ("AIC", "aic"), ("BIC", "bic"))
        },
    }
    return pd.DataFrame({"": facts})


def fit_table(measures: FitMeasures, has_plain: bool) -> pd.DataFrame:
    """The robust row has the scaled test beside the robust indices."""
    names = ["chisq", "df", "pvalue", "cfi", "tli", "rmsea", "rmsea_ci_lower", "rmsea_ci_upper", "srmr"]
    values = measures.values
    rows = {"plain": [values[name] for name in names]} if has_plain else {}
    if np.isfinite(values.get("chisq_scaled", np.nan)):
        rows["robust"] = [values.get(f"{name}_robust", measures.best(name)) for name in names]
    return pd.DataFrame(rows, [*names[:6], "90% from", "to", "srmr"], dtype=float).T


def _structural_tables(solution: Solution) -> Iterator[tuple[str, pd.DataFrame]]:
    """lavaan's sections, with the standardised estimates."""
    rows = sem_table(solution, standardized=True, trends=False)
    labels = [
        "lhs",
        "op",
        "rhs",
        *["block"] * (len(solution.table.blocks) > 1),
        *["level"] * ("level" in rows),
        *(["label"] if rows["label"].any() else []),
    ]
    is_variance, is_void = rows["lhs"] == rows["rhs"], (rows["est"] == 0) & (rows["se"] == 0)
    for title, chosen in (
        ("Latent variables", rows["op"] == "=~"),
        ("Regressions", rows["op"] == "~"),
        ("Covariances", (rows["op"] == "~~") & ~is_variance & ~is_void),
        ("Intercepts", (rows["op"] == "~1") & ~is_void),
        ("Variances", (rows["op"] == "~~") & is_variance),
        ("Defined parameters", (rows["op"] == ":=") & ~((rows["rhs"] == "style") & solution.spec.style)),
    ):
        if chosen.any():
            shown = [
                name for name in labels if title != "Defined parameters" or name not in ("block", "level", "label")
            ]
            table = rows.loc[chosen, [*shown, "est", "se", "z", "pvalue", "lower", "upper", "std_all"]]
            yield title, table.reset_index(drop=True)
    if len(explained := r_squared(solution)):
        yield "R-squared", explained.to_frame()


def _latent_tables(quantities: Quantities) -> Iterator[tuple[str, pd.DataFrame]]:
    solution, table = quantities.solution, quantities.solution.table
    values, errors = quantities.latent_estimates
    latent = _paired(quantities.latent_frame(values, se=errors))
    if len(table.blocks) > 1 and table.one_scale:
        latent["std_diff"] = sizes_against_reference(
            np.array([*values[:2], solution.proportions().repeat(len(table.factors))]), len(table.blocks)
        )
    if len(table.blocks) > 1:
        yield "Distribution of theta", latent
    elif errors.any():
        yield (
            "Distribution of theta",
            latent.drop(columns=["proportion", "proportion_se"], errors="ignore").reset_index(drop=True),
        )
    has_relations = solution.spec.syntax or table.covariates or table.class_covariates or table.join
    if table.variables.hidden or has_relations:
        rows = sem_table(solution, trends=False)
        upper, between = beyond_items(solution, rows)
        rows = rows.drop(columns=["label", "lower", "upper", *["block"] * (len(table.whole.blocks) == 1)])
        if upper.any():
            title = "Growth" if table.join else "Between clusters"
            yield title, rows[upper].drop(columns="level", errors="ignore").reset_index(drop=True)
        if has_relations and between.any() and not solution.is_structural:
            yield "Regressions and covariances", rows[between].reset_index(drop=True)
    if solution.table.is_mixture:
        found = Separation.of(solution, "")
        yield f"Mean class probabilities by assigned class (entropy {found.entropy:.3f})", found.table()
