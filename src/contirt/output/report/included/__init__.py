"""The sections for the results in `include=`.

The workflows lie above this layer, so a result is known by what it holds: each `Kind` names its attributes and the
columns of its table.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

from contirt.errors import ModelError
from contirt.output.report.included import change, dif, invariance, selection, validation
from contirt.output.report.included.origin import OtherData
from contirt.output.report.section import Section
from contirt.output.report.subject import Subject


class Kind(NamedTuple):
    """One kind of result, and what makes its section."""

    source: str
    attributes: tuple[str, ...]
    columns: tuple[str, ...]
    section: Callable[[Subject, Any], Section]

    def has_table(self, table: Any) -> bool:
        """Whether that is the table of such a result."""
        return isinstance(table, pd.DataFrame) and set(self.columns) <= set(table.columns)

    def holds(self, result: Any) -> bool:
        """Whether that is such a result. One without attributes is its own table."""
        has_all = all(hasattr(result, name) for name in self.attributes)
        return has_all and self.has_table(getattr(result, "table", None) if self.attributes else result)


KINDS = (
    Kind("ct.invariance", ("fits", "notes"), ("chisq_diff", "cfi_diff"), invariance.section),
    Kind("ct.dif", ("fit", "effects", "test_effect", "anchors"), ("flagged", "uniform_pvalue"), dif.section),
    Kind("ct.select_classes", ("fits",), ("icl", "smallest_class"), selection.section),
    Kind("ct.cross_validate", ("folds", "notes"), ("log_score", "gain_se"), validation.section),
    Kind("fit.change", (), ("change", "change_se", "pvalue"), change.section),
)


def included_sections(subject: Subject, include: Any) -> list[Section]:
    """A section for each result, in their order. A single result needs no list."""
    results = [] if include is None else list(include) if isinstance(include, list | tuple) else [include]
    kinds, sections = [_kind_of(result, place) for place, result in enumerate(results, 1)], []
    for place, (kind, result) in enumerate(zip(kinds, results, strict=True), 1):
        try:
            sections.append(kind.section(subject, result))
        except OtherData as difference:
            raise ModelError(
                f"Entry {place} of include=, a result of {kind.source}, does not belong to this fit: {difference}. "
                f"Run {kind.source} on this fit, or report the fit that it came from."
            ) from None
    return sections


def _kind_of(result: Any, place: int) -> Kind:
    for kind in KINDS:
        if kind.holds(result):
            return kind
        if kind.has_table(result):
            raise ModelError(f"Entry {place} of include= is only the table of {kind.source}. Give the whole result.")
    raise ModelError(
        f"Entry {place} of include= is a {type(result).__name__} that the report has no section for. Give a list of "
        f"results of {', '.join(kind.source for kind in KINDS)}, such as include=[ct.dif(fit)]."
    )
