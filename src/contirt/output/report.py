"""The report of a fit: one HTML page that needs no other file."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from contirt.diagnostics import dependence, item_fit, person_fit, reliability
from contirt.diagnostics.fit_measures import FitMeasures
from contirt.errors import ModelError, require_flag
from contirt.estimation.verdict import cautions
from contirt.files import writable_target, write_atomically
from contirt.inference.quantities import Quantities
from contirt.inference.solution import Solution
from contirt.output import findings
from contirt.output.findings import Checks
from contirt.output.plots import FitPlots, misfit
from contirt.output.plots.canvas import MOST_NAMES, SIZE, size_for_rows
from contirt.output.plots.path import diagram_size
from contirt.output.plots.structure import Structure
from contirt.output.summary import Summary, cells_of, summarise
from contirt.parallel import SETTINGS_LOCK
from contirt.scoring.model import ScoringModel, require_factors

_MOST_ROWS = 15  # of pairs and of persons
_MOST_FACTORS = 6
_MOST_BLOCKS = 4


@dataclass(frozen=True)
class _Picture:
    title: str
    caption: str
    svg: str  # in base64


def write_report(
    quantities: Quantities,
    measured: Callable[[], FitMeasures],
    path: str | os.PathLike[str],
    *,
    title: str | None,
    include: Any,
    persons: bool,
) -> None:
    """Write findings, tables, plots and methods. Persons are named only if `persons` is true."""
    require_flag("persons", persons)
    if include:
        raise ModelError("include= has no sections yet. Leave it out.")
    target, solution, measures = writable_target(path), quantities.solution, measured()
    summary = summarise(quantities, measured, True)
    summary = replace(summary, title=title or summary.title)
    with SETTINGS_LOCK:  # for the tables too, since pandas and SciPy also save and restore the warning filters
        page = _page(solution, summary, measures, persons)
    write_atomically(target, page)


def _page(solution: Solution, summary: Summary, measures: FitMeasures, persons: bool) -> str:
    model = ScoringModel.of(solution)
    diagnostics = reliability.reliability, item_fit.item_fit, dependence.local_dependence, partial(_person_fit, model)
    checks = Checks(*(_or_reason(each, solution) for each in diagnostics))
    named = checks  # a row with a frequency is listed once
    if persons and solution.responses.repeats and not isinstance(checks.persons, str):
        named = replace(checks, persons=person_fit.person_fit(model, solution.responses.as_given))
    warned = len(cautions(solution))  # the summary's notes start with these
    tables = summary.tables | dict(_check_tables(named, persons))
    environment = Environment(
        loader=PackageLoader("contirt.output"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template("report.html").render(
        title=summary.title,
        warnings=summary.notes[:warned],
        findings=list(findings.findings(solution, measures, checks)),
        notes=[note for note in summary.notes[warned:] if note != measures.note],
        tables={name: cells_of(table) for name, table in tables.items()},
        pictures=_pictures(solution, model, checks),
        methods=list(findings.methods(solution)),
        choices={name: cells_of(table) for name, table in findings.choices(solution)},
    )


def _or_reason(diagnostic: Callable[[Solution], Any], solution: Solution) -> Any:
    try:
        require_factors(solution.table.factors, "This check")
        return diagnostic(solution)
    except ModelError as refusal:
        return str(refusal)


def _person_fit(model: ScoringModel, solution: Solution) -> pd.DataFrame:
    solution.responses.require_persons("person_fit()")
    return person_fit.person_fit(model, solution.responses)


def _check_tables(checks: Checks, persons: bool) -> Iterator[tuple[str, pd.DataFrame]]:
    if not isinstance(checks.reliability, str):
        table = checks.reliability
        yield "Reliability", table.to_frame("") if isinstance(table, pd.Series) else table
    if not isinstance(checks.items, str):
        yield "Item fit", checks.items
    if not isinstance(checks.pairs, str) and len(checks.pairs):
        yield "Pairs of items with the smallest p-values", _smallest_pvalues(checks.pairs)
    if persons and not isinstance(checks.persons, str):
        table = _smallest_pvalues(checks.persons)
        yield (
            "Persons with the smallest p-values",
            table if any(table.index.names) or table.index.nlevels > 1 else table.rename_axis("row"),
        )


def _smallest_pvalues(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[np.argsort(table["pvalue"].to_numpy(), kind="stable")[:_MOST_ROWS]]


def _pictures(solution: Solution, model: ScoringModel, checks: Checks) -> list[_Picture]:
    pictures = []
    # The reader's browser sets the text, so it does not matter which glyphs Matplotlib's font has.
    style = {"svg.fonttype": "none", "svg.hashsalt": "contirt", "font.size": 11}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        for draw, size, caption in _plan(solution, model, checks):
            figure, buffer = Figure(size, layout="constrained"), io.BytesIO()
            title = draw(figure.subplots()).get_title().replace(r"\$", "$")
            figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
            pictures.append(_Picture(title, caption, base64.b64encode(buffer.getvalue()).decode("ascii")))
    return pictures


def _plan(
    solution: Solution, model: ScoringModel, checks: Checks
) -> Iterator[tuple[Callable[[Axes], Axes], tuple[float, float], str]]:
    """Each plot, with its size and caption. None draws a person's single responses."""
    plots, has_persons, index = FitPlots(solution), not solution.responses.moments, model.coding.index
    if solution.is_structural:
        for block in range(min(len(model.blocks), _MOST_BLOCKS)):
            structure = Structure.of(solution, block)
            yield structure.draw, structure.size, "Ovals are factors. Arcs are correlations, and dashes are negative."
    loads = model.measures[0] & ~model.coding.unbounded[:, None]
    if not loads.any():
        return
    measured = np.flatnonzero(loads.any(0))[:_MOST_FACTORS]
    for position in measured:
        factor = model.factors[position]
        yield (
            partial(plots.expected_score, factor=factor, points=False),
            SIZE,
            "The mean score that the model expects at each θ. Any dots are observed means.",
        )
        yield partial(plots.information, factor=factor), SIZE, "Where information is high, scores are precise."
        if position == measured[0] or len(model.blocks) > 1:
            yield partial(plots.theta, factor=factor), SIZE, "The distribution of θ that the model estimates."
    if model.roles.timeline and model.one_scale:
        yield partial(plots.trajectories, persons=0), SIZE, "The mean of θ on each occasion."
    for name in model.roles.moderators.columns:
        yield partial(plots.theta, moderator=name), SIZE, "How θ varies along a moderator, with any others held."
        for item in [item for item in solution.spec.free if loads[index.get_loc(item)].any()][:2]:
            draw = partial(plots.expected_score, items=[item], moderator=name)
            yield draw, SIZE, "An item that may work differently along a moderator."
    if "b" not in solution.spec.equal or solution.spec.free:
        for block in range(1, min(len(model.blocks), _MOST_BLOCKS)):
            draw = partial(plots.expected_score, block=model.blocks[block], points=False)
            yield draw, SIZE, "The expected scores in another group or class."
    if has_persons:
        count = loads[:, measured[0]].sum()
        size = size_for_rows(count + 8 if count <= MOST_NAMES else 0)
        yield plots.person_item, size, "Persons and items on one scale. At θ = b, the median response is mid-range."
    yield plots.operating, SIZE, "The chance of reaching each score, for the first item."
    if not isinstance(checks.items, str):
        for item in findings.flagged(checks.items).index[:2]:
            draw = partial(plots.expected_score, items=[item], points=False)
            yield draw, SIZE, "An item that the test of item fit flags, with its observed means."
    if has_persons:
        yield partial(plots.residuals, points=False), SIZE, "Under the model, the mean stays at 0 and the SD at 1."
        yield plots.residual_histogram, SIZE, "Each response against what the person's other responses predict."
        yield plots.qq, SIZE, "Points that leave the line at its ends show heavier or lighter tails than the model's."
    if not isinstance(checks.pairs, str):
        yield (
            partial(misfit.correlations, pairs=checks.pairs, items=index),
            misfit.map_size(len(index)),
            "Red pairs correlate more positively than the model implies, and blue pairs more negatively. "
            f"Pairs that fewer than {misfit.FEWEST_PER_PAIR} persons answered are grey.",
        )
    if not solution.is_structural:
        yield (
            plots.path,
            diagram_size(model, len(index)),
            "Loadings α and any residual variances ψ, on the logit scale.",
        )
