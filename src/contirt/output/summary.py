"""The summary of a fit, for a terminal or a notebook."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from contirt.diagnostics.bounds import bound_shares
from contirt.diagnostics.classification import Classification
from contirt.diagnostics.fit_measures import FitMeasures, information_criteria
from contirt.diagnostics.saturated import MOST_INCOMPLETE_ITEMS, MOST_SCALED_ITEMS, NoSaturatedModel, require_pairs
from contirt.diagnostics.two_levels import icc_table
from contirt.inference.quantities import Quantities
from contirt.inference.solution import Solution
from contirt.output.gathering import gathered, has_persons
from contirt.output.mean_differences import sizes_against_reference
from contirt.output.moderation import moderation_table
from contirt.output.notes import design_phrases, model_title, notes
from contirt.output.pooling import pooling_table
from contirt.output.sem_table import r_squared, sem_table
from contirt.output.style import style_table
from contirt.output.tables import item_contributions
from contirt.scoring.model import ScoringModel

_QUICK_SATURATED = 3e10  # persons × items⁴ with missing responses, which takes a few seconds
_QUICK_UNDERLYING = 1e7  # persons × items² whose logits do not all show, likewise


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Titled tables and notes. It prints as text, and shows as HTML in a notebook."""

    title: str
    tables: dict[str, pd.DataFrame]
    notes: list[str]

    def as_text(self) -> str:
        """For a terminal."""
        from statsmodels.iolib.table import SimpleTable

        parts = [self.title]
        for title, table in self.tables.items():
            header, rows, labels = _cells_of(table)
            aligns = {"data_aligns": ["l"] * labels + ["r"] * (len(rows[0]) - labels)}
            style = {"colsep": "  ", "table_dec_above": "-", "table_dec_below": None, "title_align": "l", **aligns}
            lines = SimpleTable([header, *rows] if header else rows, txt_fmt=style).as_text().splitlines()
            parts.append("\n".join(line.rstrip() for line in (title, *lines)))
        if self.notes:
            parts.append(
                "\n".join(textwrap.fill(note, 100, initial_indent="- ", subsequent_indent="  ") for note in self.notes)
            )
        return "\n\n".join(parts)

    def as_html(self) -> str:
        """For a notebook."""
        from statsmodels.iolib.table import SimpleTable

        parts = [f"<h3>{escape(self.title)}</h3>"]
        for title, table in self.tables.items():
            header, rows, _ = _cells_of(table)
            escaped = [[escape(cell) for cell in row] for row in rows]
            parts.append(SimpleTable(escaped, [escape(cell) for cell in header] or None, title=escape(title)).as_html())
        return "\n".join([*parts, "<ul>", *(f"<li>{escape(note)}</li>" for note in self.notes), "</ul>"])

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def _cells_of(table: pd.DataFrame) -> tuple[list[str], list[list[str]], int]:
    """A table as text: its header (none if its one column has no name), its rows, and how many columns are labels."""
    labelled = not isinstance(table.index, pd.RangeIndex) or table.index.name is not None
    labels = [table.index.get_level_values(level) for level in range(table.index.nlevels)] if labelled else []
    columns = [[str(label) for label in level] for level in labels]
    columns += [[_formatted(value, str(name)) for value in column] for name, column in table.items()]
    header = [str(level.name or "") for level in labels] + [str(name) for name in table.columns]
    return header if any(header) else [], [list(row) for row in zip(*columns, strict=True)], len(labels)


def _formatted(value: Any, column: str = "") -> str:
    """A number as a table shows it."""
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(value):
        return ""
    if "pvalue" in column and value < 0.001:
        return "<0.001"
    return f"{value:.0f}" if column in ("df", "n") else f"{value + 0.0:.3f}".replace("-0.000", "0.000")


def summarise(quantities: Quantities, measures: Callable[[], FitMeasures], measured: bool) -> Summary:
    """The summary of a solution. `measures` is called unless it would be slow and has not been `measured` yet."""
    solution = (quantities := gathered(quantities)).solution
    responses, extra = solution.responses, []
    tables = {"Estimation": _facts(solution)}
    if measured or (responses.fits_in_memory and _is_quick(solution)):
        found = measures()
        extra += [found.note] if found.note else []
        if not np.isnan(found.values["chisq"]):
            tables["Model fit" + ("" if responses.is_linear else " of the underlying logits")] = _fit_table(
                found, responses.is_linear
            )
    elif responses.fits_in_memory:
        extra.append("chi2 and the indices built on it take a while on this much data: call fit_measures().")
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
    if responses.bound_counts.any() and has_persons(responses):
        shares = bound_shares(solution, ScoringModel.of(solution))
        tables["Share of responses on the bounds"] = shares[shares[["low_observed", "high_observed"]].any(axis=1)]
    return Summary(model_title(solution), tables, [*notes(quantities), *extra])


def _is_quick(solution: Solution) -> bool:
    responses, items = solution.problem.batches.responses, solution.table.whole.layout.items
    if solution.table.layout.has_levels:
        return responses.is_linear or responses.nobs * items**4 < _QUICK_UNDERLYING
    if (
        solution.table.is_mixture
        or solution.table.layout.moderators
        or solution.table.layout.styled
        or responses.coding.has_habits
        or responses.grid.values.ndim == 1
        or items > MOST_INCOMPLETE_ITEMS
    ):
        return True  # there is no test
    try:
        for grid in responses.group_grids:
            require_pairs(grid)
    except NoSaturatedModel:
        return True
    if responses.is_linear:
        return responses.is_complete or responses.nobs * items**4 < _QUICK_SATURATED
    return responses.nobs * items**2 < _QUICK_UNDERLYING or items > MOST_SCALED_ITEMS


def _paired(table: pd.DataFrame) -> pd.DataFrame:
    """With each standard error beside its estimate."""
    names = [name for name in table.columns if not name.endswith("_se")]
    return table[[column for name in names for column in (name, f"{name}_se") if column in table.columns]]


def _facts(solution: Solution) -> pd.DataFrame:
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


def _fit_table(measures: FitMeasures, has_plain: bool) -> pd.DataFrame:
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
        *["label"] * rows["label"].any(),
    ]
    is_variance, is_void = rows["lhs"] == rows["rhs"], (rows["est"] == 0) & (rows["se"] == 0)
    for title, chosen in (
        ("Latent variables", rows["op"] == "=~"),
        ("Regressions", rows["op"] == "~"),
        ("Covariances", (rows["op"] == "~~") & ~is_variance & ~is_void),
        ("Intercepts", (rows["op"] == "~1") & ~is_void),
        ("Variances", (rows["op"] == "~~") & is_variance),
        ("Defined parameters", rows["op"] == ":="),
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
    if table.variables.hidden:
        rows = sem_table(solution, trends=False).drop(
            columns=["label", "lower", "upper", *["block"] * (len(table.whole.blocks) == 1)]
        )
        upper = rows["lhs"].isin([each.name for each in table.variables.hidden]) & (rows["op"] != "=~")
        yield (
            "Growth" if table.join else "Between clusters",
            rows[upper].drop(columns="level", errors="ignore").reset_index(drop=True),
        )
    if (
        solution.spec.syntax or table.covariates or table.class_covariates or table.join
    ) and not solution.is_structural:
        rows = sem_table(solution, trends=False).drop(columns=["label", "lower", "upper"])
        between = rows["op"].isin(["~", "~~", ":="]) | ((rows["op"] == "=~") & rows["rhs"].isin(table.factors))
        between &= ~rows["lhs"].isin([each.name for each in table.variables.hidden])
        if table.join:  # an item's residuals over time are many, and of little interest
            between &= (rows["op"] != "~~") | rows["lhs"].isin(table.whole.factors)
        if (shown := rows[between & (rows["lhs"] != rows["rhs"])]).size:
            yield (
                "Regressions and covariances",
                shown.drop(columns=["block"] * (len(table.whole.blocks) == 1)).reset_index(drop=True),
            )
    if solution.table.is_mixture and has_persons(solution.responses):
        found = Classification.of(solution, "")
        yield f"Mean class probabilities by assigned class (entropy {found.entropy:.3f})", found.table()
