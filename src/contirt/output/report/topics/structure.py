"""The linear model among the variables: effects, correlations, growth and defined quantities."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from datetime import date

import numpy as np
import pandas as pd

from contirt.output.plots.canvas import as_text
from contirt.output.plots.path import diagram_size
from contirt.output.plots.structure import Structure
from contirt.output.report import words
from contirt.output.report.section import Finding, Parts, Picture, Table
from contirt.output.report.subject import Subject
from contirt.output.report.words import LEVEL, counted, joined, number, numbers, opening, quoted, when
from contirt.output.sem_table import beyond_items, r_squared, sem_table

_MOST_STATED = 4
_MOST_VALUES = 8
_MOST_DIAGRAMS = 3
_CLEAR = " Estimates in bold differ clearly from zero."
_TABLES = {  # by kind of row: the title, the headings of its two names, and how to read it
    "effect": (
        "Effects",
        ("Outcome", "Predictor"),
        "The change in the outcome for one unit more of the predictor, with its other predictors held equal. The "
        "standardised value has both in standard deviations." + _CLEAR,
    ),
    "covariance": (
        "Covariances and correlations",
        ("Variable", "Other variable"),
        "The standardised value is the correlation, from −1 to 1, of what the model’s predictors leave of the two."
        + _CLEAR,
    ),
    "defined": ("Quantities defined in the model", ("Name", "Formula"), "These combine other estimates." + _CLEAR),
    "loading": (
        "Loadings",
        ("Factor", "Measured by"),
        "How closely each follows its factor. A standardised value near 0 means hardly, and near 1 or −1 closely.",
    ),
    "intercept": ("Means and intercepts", ("Variable", ""), "The expected value where any predictors are zero."),
    "variance": (
        "Variances",
        ("Variable", ""),
        "The variation that any predictors leave unexplained. The standardised value is its share of the whole.",
    ),
}


def parts(subject: Subject) -> Parts:
    """Every row of a structural model; of another, those that the items' own table lacks."""
    solution, table = subject.solution, subject.table
    has_more = subject.spec.syntax or table.covariates or table.class_covariates or table.has_units
    if not (solution.is_structural or has_more) or (rows := _rows(subject)).empty:
        return
    yield from _growth(subject, rows)
    yield from _growth_factors(subject, rows)
    yield from _effects(subject, rows[rows["kind"] == "effect"].dropna(subset="pvalue"))
    yield from _correlations(subject, rows)
    if len(defined := rows[rows["kind"] == "defined"].dropna(subset="est")):
        text = " ".join(_stated(row) for _, row in defined[:_MOST_VALUES].iterrows())
        yield Finding("Quantities defined in the model", text)
    yield from _diagrams(subject)
    for kind, (title, headings, guide) in _TABLES.items():
        if len(own := rows[rows["kind"] == kind]):
            yield _table(subject, own, title, headings, guide)
    if solution.is_structural and len(explained := r_squared(solution).dropna()):
        blocks = explained.index.droplevel(-1) if explained.index.nlevels > 1 else []
        yield Table(
            "Variation explained",
            "The share of each variable’s variation that its predictors account for (R²).",
            {
                subject.names.block_heading: subject.names.block_cells(map(table.blocks.index, blocks)),
                "Variable": list(map(subject.names.variable, explained.index.get_level_values(-1))),
            },
            {"Share explained": words.percents(explained)},
        )


def _rows(subject: Subject) -> pd.DataFrame:
    rows, table = sem_table(subject.solution, standardized=True, trends=False), subject.table
    kind = rows["op"].map({"~": "effect", "~~": "covariance", ":=": "defined", "=~": "loading", "~1": "intercept"})
    kind[(kind == "covariance") & (rows["lhs"] == rows["rhs"])] = "variance"
    kept = ~((rows["est"] == 0) & (rows["se"] == 0)) & (
        (kind != "defined") | rows["lhs"].isin(table.formulas.definitions)
    )
    if not subject.solution.is_structural:
        upper, between = beyond_items(subject.solution, rows)
        kept &= upper | between
    return rows.assign(kind=kind)[kept & kind.notna()]


def _block(subject: Subject, label: Hashable, name: Callable[[Hashable], str] = quoted) -> str:
    """Of a row. With occasions side by side, the blocks are their groups."""
    if len(subject.table.whole.blocks) == 1 or label == "":
        return ""
    return name(label) if subject.table.join else subject.names.block(label, name)


def _where(subject: Subject, row: pd.Series) -> str:
    block = _block(subject, row["block"])
    return when(block, f" in {block}") + {1: " within clusters", 2: " between clusters"}.get(row.get("level"), "")


def _is_of_class(subject: Subject, row: pd.Series) -> bool:
    return subject.table.is_mixture and row["lhs"] == "class" and np.isnan(row["std_all"])


def _growth(subject: Subject, rows: pd.DataFrame) -> Parts:
    """A linear slope's mean is its intercept only where nothing predicts it."""
    slopes = rows[(rows["kind"] == "intercept") & (rows["lhs"] == "slope")].dropna(subset="pvalue")
    if subject.spec.growth != 1 or subject.table.covariates or slopes.empty or subject.roles.timeline is None:
        return
    changes = joined(
        f"{words.amount(row['est'])}{_where(subject, row)}"
        f"{words.with_interval(row['lower'], row['upper'], words.digits_for(row['est'], 1))}"
        for _, row in slopes.iterrows()
    )
    timeline = subject.roles.timeline
    unit = "day" if isinstance(timeline.labels[0], date) else f"unit of {quoted(timeline.column)}"
    yield Finding(
        "Scores change over time" if (slopes["pvalue"] < LEVEL).any() else "There is no clear trend over time",
        f"For each {unit}, the average score changes by {changes}. The unit "
        "is the SD on the first occasion" + when(subject.roles.arms, " in the first group") + ".",
    )


def _growth_factors(subject: Subject, rows: pd.DataFrame) -> Parts:
    """The means of those that the user wrote, where nothing predicts them."""
    means = rows[(rows["kind"] == "intercept") & rows["lhs"].isin(_unpredicted(subject, rows))]
    if subject.spec.preset.growth and len(means):
        text = " ".join(_stated(row, _where(subject, row)) for _, row in means[:_MOST_VALUES].iterrows())
        yield Finding("The average of each growth factor", text)


def _unpredicted(subject: Subject, rows: pd.DataFrame) -> list[str]:
    predicted = {*rows.loc[rows["kind"] == "effect", "lhs"], *rows.loc[rows["kind"] == "loading", "rhs"]}
    return [name for name in subject.table.whole.factors if name not in predicted]


def _effects(subject: Subject, tested: pd.DataFrame) -> Parts:
    if tested.empty:
        return
    clear = tested[tested["pvalue"] < LEVEL].sort_values("std_all", key=abs, ascending=False, kind="stable")
    if clear.empty:
        smallest = f"{when(len(tested) > 1, 'smallest ')}p-value is {number(tested['pvalue'].min(), 3)}"
        yield Finding("No predictor has a clear effect", f"The {smallest}.")
        return
    text = when(len(clear) > _MOST_STATED, "The largest: ")
    text += " ".join(_effect(subject, row) for _, row in clear[:_MOST_STATED].iterrows())
    yield Finding(
        f"{len(clear):,} of {counted(len(tested), 'effect')} in the model {'is' if len(clear) == 1 else 'are'} clear",
        f"{text} Each holds the other predictors equal, and does not by itself show a cause.",
    )


def _effect(subject: Subject, row: pd.Series) -> str:
    predictor, rises = opening(subject.names.mention(row["rhs"])), row["est"] > 0
    if _is_of_class(subject, row):
        odds = f"{'higher' if rises else 'lower'} odds of being in {_block(subject, row['block'])}"
        return f"{predictor} goes with {odds} rather than the first class ({words.stated_p(row['pvalue'])})."
    size = when(np.isfinite(row["std_all"]), f"standardised effect {number(row['std_all'])}, ")
    return (
        f"{predictor} is {'positively' if rises else 'negatively'} related to {subject.names.mention(row['lhs'])}"
        f"{_where(subject, row)} ({size}{words.stated_p(row['pvalue'])})."
    )


def _correlations(subject: Subject, rows: pd.DataFrame) -> Parts:
    """Only between factors that nothing predicts, since the others' are of their residuals."""
    free = _unpredicted(subject, rows)
    pairs = rows[(rows["kind"] == "covariance") & rows["lhs"].isin(free) & rows["rhs"].isin(free)].dropna(
        subset="std_all"
    )
    if pairs.empty:
        return
    row, ends = pairs.iloc[pairs["std_all"].abs().argmax()], (pairs["std_all"].min(), pairs["std_all"].max())
    low, high = map(number, ends)
    both = f"{subject.names.mention(row['lhs'])} and {subject.names.mention(row['rhs'])}{_where(subject, row)}"
    yield Finding(
        f"{opening(both)} correlate at {low}" if len(pairs) == 1 else f"Correlations run from {low} to {high}",
        f"The {'correlation is' if len(pairs) == 1 else f'strongest is between {both}:'} {number(row['std_all'])}"
        f"{words.with_interval(max(row['std_all_lower'], -1), min(row['std_all_upper'], 1))}. It allows for "
        "measurement error. At 0 two scores are unrelated, and at 1 they are the same.",
    )


def _stated(row: pd.Series, where: str = "") -> str:
    digits = words.digits_for(row["se"])
    reach = words.with_interval(row["lower"], row["upper"], digits)
    return f"{quoted(row['lhs'])}{where} is {number(row['est'], digits)}{reach}."


def _diagrams(subject: Subject) -> Parts:
    guide = "Ovals are factors and boxes are observed variables. Arrows are effects, and dashed lines are negative."
    if subject.solution.is_structural:
        for block in range(min(len(subject.table.blocks), _MOST_DIAGRAMS)):
            structure = Structure.of(subject.solution, block)
            text = f"{guide} Arcs are correlations."
            yield Picture("Path diagram", text, structure.draw, size=structure.size, keeps_title=True)
    elif subject.solution.has_paths and not subject.table.has_units:
        text = f"{guide} Arcs are covariances, α marks the items’ slopes and ψ their residual variances."
        size = diagram_size(subject.model, len(subject.coding.items))
        yield Picture("Path diagram", text, subject.plots.path, size=size, keeps_title=True)


def _table(subject: Subject, rows: pd.DataFrame, title: str, headings: tuple[str, str], guide: str) -> Table:
    names, digits = subject.names, [words.digits_for(error * 5) for error in rows["se"]]
    outcomes = [
        "class membership (log odds)" if _is_of_class(subject, row) else names.variable(row["lhs"])
        for _, row in rows.iterrows()
    ]
    is_tested = guide.endswith(_CLEAR)
    return Table(
        title,
        guide,
        {
            "Group" if subject.table.join else names.block_heading: [
                _block(subject, each, as_text) for each in rows["block"]
            ],
            "Level": [{1: "within", 2: "between"}.get(level, "") for level in rows.get("level", [])],
            headings[0]: outcomes,
            headings[1] or "Other": list(map(names.variable, rows["rhs"])) if headings[1] else [],
        },
        {
            "Estimate (standard error)": words.estimates(rows["est"], rows["se"], digits),
            "95% interval": list(map(words.interval, rows["lower"], rows["upper"], digits)),
            "p-value": words.pvalues(rows["pvalue"]) if is_tested else [],
            "Standardised": numbers(rows["std_all"]),
        },
        list(is_tested & (rows["pvalue"] < LEVEL)),
    )
