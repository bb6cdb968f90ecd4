"""What a report says of a fit in plain words: its findings and its methods."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import pandas as pd

from contirt.data.treatment import described
from contirt.diagnostics.classification import Classification
from contirt.diagnostics.fit_measures import FitMeasures
from contirt.errors import listed, shown
from contirt.inference.solution import Solution
from contirt.output.notes import design_phrases, model_title, stated_pvalue, step_notes
from contirt.output.sem_table import sem_table

LEVEL = 0.05
PERSON_LEVEL = 0.01


@dataclass(frozen=True, eq=False)
class Checks:
    """The diagnostics of a fit. One that the fit cannot give is the reason why."""

    reliability: pd.Series | pd.DataFrame | str
    items: pd.DataFrame | str
    pairs: pd.DataFrame | str
    persons: pd.DataFrame | str


def flagged(table: pd.DataFrame) -> pd.DataFrame:
    """The rows whose p-value stays under 5% after Bonferroni's correction, the smallest first."""
    return table[table["pvalue"] * table["pvalue"].count() < LEVEL].sort_values("pvalue", kind="stable")


def findings(solution: Solution, measures: FitMeasures, checks: Checks) -> Iterator[tuple[str, str]]:
    """Each topic, with what was found."""
    kind = "variables" if solution.is_structural else "items"
    size = f"{solution.counted} and {len(solution.table.items):,} {kind}"
    ending = "converged" if solution.converged else "did NOT converge, so nothing below can be relied on"
    yield "Data", f"The model was fitted to {size}. The estimation {ending}."
    yield "Overall fit", _overall(measures)
    if solution.is_structural:
        yield from _effects(solution)
    if solution.table.is_mixture:
        shares = ", ".join(f"{share:.0%}" for share in solution.class_sizes())
        entropy = Classification.of(solution, "").entropy
        yield (
            "Classes",
            f"They hold {shares} of the persons. Entropy is {entropy:.2f}, where 1 means certain membership.",
        )
    for topic, table, describe in (
        ("Precision", checks.reliability, _precision),
        ("Items", checks.items, _items),
        ("Pairs of items", checks.pairs, _pairs),
        ("Persons", checks.persons, _persons),
    ):
        if solution.table.factors:
            yield topic, f"Not checked: {table}" if isinstance(table, str) else describe(table)


def _effects(solution: Solution) -> Iterator[tuple[str, str]]:
    rows = sem_table(solution, standardized=True, trends=False).dropna(subset="pvalue")
    several = len(solution.table.blocks) > 1
    if len(tested := rows[rows["op"] == "~"]):
        clear = tested[tested["pvalue"] < LEVEL].sort_values("std_all", key=abs, ascending=False)
        largest = [
            f"{shown(row.rhs)} on {shown(row.lhs)}{f' in {shown(row.block)}' * several} ({row.std_all:.2f})"
            for row in clear[:5].itertuples()
        ]
        text = f"Of the {len(tested):,} regressions, {len(clear):,} differ from zero at the {LEVEL:.0%} level."
        yield "Effects", text + f" The largest in standard deviations: {'; '.join(largest)}." * bool(largest)
    defined = [
        f"{row.lhs} is {row.est:.3g} (95% interval {row.lower:.3g} to {row.upper:.3g})."
        for row in rows[rows["op"] == ":="].itertuples()
    ]
    if defined:
        yield "Defined quantities", " ".join(defined)


def _overall(measures: FitMeasures) -> str:
    values = measures.values
    if np.isnan(values["chisq"]):
        return measures.note or "There is no χ² test of this model."
    if values["df"] == 0:
        return "The model has no degrees of freedom: it reproduces any means and covariances, so they cannot test it."
    scaled = np.isfinite(values.get("chisq_scaled", np.nan))
    chisq, pvalue, cfi, rmsea = map(measures.best, ("chisq", "pvalue", "cfi", "rmsea"))
    verdict = "rejects" if pvalue < LEVEL else "does not reject"
    p = stated_pvalue(pvalue)
    test = f"The data {verdict} exact fit ({'scaled ' * bool(scaled)}χ² = {chisq:.1f} on {values['df']:.0f} df, {p})."
    if np.isnan(cfi):
        return f"{test} {measures.note}"
    met = sum((cfi >= 0.95, rmsea <= 0.06, values["srmr"] <= 0.08))
    robust = np.isfinite(values.get("cfi_robust", np.nan))
    return (
        f"{test} {'The robust ' * bool(robust)}CFI is {cfi:.3f}, RMSEA {rmsea:.3f} and SRMR {values['srmr']:.3f}, "
        f"which meets {('none', 'one', 'two', 'all')[met]} of the usual rules of thumb for a close fit (at least "
        f"0.95, at most 0.06 and at most 0.08). {measures.note or ''}"
    ).strip()


def _precision(table: pd.Series | pd.DataFrame) -> str:
    values = np.ravel(table["empirical"])
    kind = "empirical" if np.isfinite(values).any() else "marginal"
    values = np.ravel(table[kind])
    low, high = f"{np.nanmin(values):.2f}", f"{np.nanmax(values):.2f}"
    return (
        f"The {kind} reliability of the scores is {low if low == high else f'between {low} and {high}'}. "
        "That is the share of the variance in θ that the scores capture."
    )


def _items(table: pd.DataFrame) -> str:
    tested, found = table["pvalue"].count(), flagged(table)
    if not tested:
        return "No item could be tested."
    if found.empty:
        return f"None of the {tested:,} items tested departs detectably from the model's relation to θ."
    return (
        f"The relation to θ departs from the model's for {len(found):,} of the {tested:,} items tested: "
        f"{listed(found.index)}. Large samples detect small departures, so judge their size from the plots."
    )


def _pairs(table: pd.DataFrame) -> str:
    tested, found = table["pvalue"].count(), flagged(table)
    if not tested:
        return "No pair could be tested."
    if found.empty:
        return (
            f"In none of the {tested:,} pairs tested do the residuals correlate detectably more or less than expected."
        )
    worst = found.iloc[(found["r"] - found["expected"]).abs().argmax()]
    return (
        f"The residuals correlate more or less than expected in {len(found):,} of the {tested:,} pairs tested. The "
        f"largest gap is between {shown(worst.name[0])} and {shown(worst.name[1])}: {worst['r']:.2f}, where the model "
        f"implies {worst['expected']:.2f}."
    )


def _persons(table: pd.DataFrame) -> str:
    tested, found = table["pvalue"].count(), (table["pvalue"] < PERSON_LEVEL).sum()
    if not tested:
        return "No person could be tested."
    return (
        f"Responses disagree with each other at p < {PERSON_LEVEL} for {found:,} of the {tested:,} persons tested "
        f"({found / tested:.1%}). Chance alone gives about {PERSON_LEVEL:.0%}."
    )


def methods(solution: Solution) -> Iterator[str]:
    """Paragraphs that record every choice."""
    yield " ".join(_data_methods(solution))
    yield " ".join(_model_methods(solution))
    packages = ["contirt", "numpy", "scipy", "pandas", "matplotlib"] + ["semopy"] * (solution.engine == "semopy")
    yield (
        f"Items and pairs are flagged at the {LEVEL:.0%} level after Bonferroni's correction; the tables give the "
        f"uncorrected p-values. Software: {', '.join(f'{name} {version(name)}' for name in packages)} and Python "
        f"{platform.python_version()}."
    )


def _data_methods(solution: Solution) -> Iterator[str]:
    responses, coding = solution.responses, solution.responses.coding
    yield from described(coding)
    yield from step_notes(solution)
    if coding.reverse.any():
        yield f"These items were reversed: {listed(coding.index[coding.reverse], len(coding.items))}."
    if responses.moments:
        yield "Only the means and covariances of the logits were available."
    elif responses.is_complete:
        yield "No responses were missing among the persons fitted."
    else:
        yield "Missing responses were handled by full-information likelihood, which assumes them missing at random."


def _model_methods(solution: Solution) -> Iterator[str]:
    spec, roles = solution.spec, solution.responses.persons.roles
    yield f"The model ({model_title(solution)}) was fitted by maximum likelihood with the {solution.engine} engine."
    if spec.pool:
        yield "Item parameters were pooled: a normal prior, estimated from the bank, was added to the likelihood."
    if spec.syntax:
        yield "Its structure is listed below."
    if roles.timeline:
        lags = (
            "and so did an item's residuals where persons repeated it"
            if spec.lagged_residuals
            else "and residuals did not"
        )
        yield f"Occasions were given by {shown(roles.timeline.column)}. θ covaried over them, {lags}."
    elif roles.unit:
        yield f"Rows were nested in the clusters of {shown(roles.cluster)}, each with random effects of its own."
    if roles.arms:
        yield f"Groups were given by {shown(roles.group)}, with {shown(roles.arms[0])} as the reference."
    if spec.classes:
        yield f"The search used {len(solution.starts)} starts."
    if len(solution.table.blocks) > 1 or roles.moderators.columns:
        exceptions = f", except {listed(spec.partial, 100)}" * bool(spec.partial)
        yield f"Shared parameters: {', '.join(spec.equal) or 'none'}{exceptions}."
    for label, option in (("Freed", spec.free), ("Direct effects of covariates", spec.direct)):
        if option:
            yield f"{label}: {'; '.join(f'{listed(names, 100)} for {shown(item)}' for item, names in option.items())}."
    predictors = roles.covariates, roles.class_covariates, roles.moderators
    for label, names in zip(("Covariates", "Covariates of class membership", "Moderators"), predictors, strict=True):
        if names.columns:
            yield f"{label}: {listed(names.columns, 100)}."
    if spec.fixed:
        yield "Fixed parameters are listed below."
    if roles.frequencies is not None:
        yield f"Each row stood for as many persons as {shown(roles.frequencies)} gives."
    if roles.weights is not None:
        yield f"Persons were weighted by {shown(roles.weights)}, normalised to each group's size."
    if method := solution.problem.method:
        points = spec.quadrature_points
        yield f"θ was integrated out by {method}{f' (quadrature_points={points})' if points else ''}."
    errors = "robust (sandwich)" if spec.se == "robust" else "from the inverse observed information"
    yield f"Standard errors are {errors}{'' if roles.cluster is None else f', clustered by {shown(roles.cluster)}'}."
    if roles.strata is not None:
        design = ", ".join(design_phrases(solution))
        yield f"They follow a stratified design ({design}), by linearisation, for sampling with replacement."


def choices(solution: Solution) -> Iterator[tuple[str, pd.DataFrame]]:
    """The options that are too long for a paragraph."""
    spec, coding = solution.spec, solution.responses.coding
    numbers = {"low": coding.low, "high": coding.high, "step": coding.step, "margin": coding.margin}
    columns = {name: ["" if np.isnan(v) else f"{v:.10g}" for v in values] for name, values in numbers.items()}
    columns = {name: np.where(coding.unbounded, "", values).tolist() for name, values in columns.items()}
    columns["reversed"] = ["yes" if flag else "no" for flag in coding.reverse]
    columns["missing codes"] = [listed(codes, 100) for codes in coding.missing_codes]
    yield "How each item was coded", pd.DataFrame(columns, coding.index)
    if spec.fixed:
        yield (
            "Fixed parameters",
            pd.DataFrame(
                list(spec.fixed.values()), coding.index[coding.index.get_indexer(list(spec.fixed))], dtype=float
            ),
        )
    if spec.syntax:
        lines = filter(None, map(str.strip, spec.syntax.text.splitlines()))
        yield "Model syntax", pd.DataFrame(index=pd.Index(list(lines), name="line"))
