"""The summary of a fit, for a terminal or a notebook."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from contirt.diagnostics.fit_measures import FitMeasures, can_be_summed
from contirt.diagnostics.saturated import MOST_INCOMPLETE_ITEMS, MOST_SCALED_ITEMS, NoSaturatedModel, require_pairs
from contirt.inference.quantities import Quantities
from contirt.inference.solution import Solution
from contirt.output.notes import model_title, notes
from contirt.output.summary_tables import estimate_tables, facts, fit_table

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
    solution = quantities.solution
    responses, extra = solution.responses, []
    tables = {"Estimation": facts(solution)}
    if measured or _is_quick(solution):
        found = measures()
        extra += [found.note] if found.note else []
        if not np.isnan(found.values["chisq"]):
            tables["Model fit" + ("" if responses.is_linear else " of the underlying logits")] = fit_table(
                found, responses.is_linear
            )
    else:
        extra.append("chi2 and the indices built on it take a while on this much data: call fit_measures().")
    tables |= estimate_tables(quantities)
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
        or responses.pilot.grid.values.ndim == 1
        or items > MOST_INCOMPLETE_ITEMS
        or not (responses.fits_in_memory or can_be_summed(solution))
    ):
        return True  # there is no test
    try:
        for grid in responses.pilot.group_grids:
            require_pairs(grid)
    except NoSaturatedModel:
        return True
    if responses.is_linear:
        return responses.is_complete or responses.nobs * items**4 < _QUICK_SATURATED
    return responses.nobs * items**2 < _QUICK_UNDERLYING or items > MOST_SCALED_ITEMS
