"""The report of a fit: one HTML page, for a reader who knows no Python."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from contirt.diagnostics.fit_measures import FitMeasures
from contirt.errors import ModelError, require_flag
from contirt.files import writable_target, write_atomically
from contirt.inference.quantities import Quantities
from contirt.output.gathering import gathered
from contirt.output.report.included import included_sections
from contirt.output.report.page import rendered
from contirt.output.report.pictures import own_style
from contirt.output.report.section import Section
from contirt.output.report.subject import Subject
from contirt.output.report.topics import checks, comparisons, details
from contirt.parallel import SETTINGS_LOCK


def write_report(
    quantities: Quantities,
    measured: Callable[[], FitMeasures],
    path: str | os.PathLike[str],
    *,
    title: str | None,
    include: Any,
    persons: bool,
) -> None:
    """Write findings, sections and methods. Persons are named only if `persons` is true."""
    require_flag("persons", persons)
    if title is not None and not (isinstance(title, str) and title.strip()):
        given = "empty" if isinstance(title, str) else f"a {type(title).__name__}"
        raise ModelError(f'title= is {given}. Give the heading as text, such as title="Wellbeing survey".')
    target, subject = writable_target(path), Subject(gathered(quantities), measured, persons)
    # The lock covers the tables too, since pandas and SciPy also save and restore the warning filters.
    with SETTINGS_LOCK, own_style():
        page = rendered(subject, _plan(subject, include), title)
    write_atomically(target, page)


def _plan(subject: Subject, include: Any) -> list[Section]:
    """The sections in order. Those of `include` are made first, so that a wrong entry is refused at once."""
    added = included_sections(subject, include)
    return [*checks(subject), *comparisons(subject), *added, *details(subject)]
