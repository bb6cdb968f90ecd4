"""How θ and the items vary along moderators."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

import numpy as np
import pandas as pd

from contirt.inference.trends import listed_trends
from contirt.output.moderation import moderation_table
from contirt.output.report import words
from contirt.output.report.section import Finding, Parts, Picture, Table
from contirt.output.report.subject import Subject, terms_of
from contirt.output.report.topics.blocks import sharing
from contirt.output.report.words import LEVEL, amount, named, opening, quoted, when

_ASPECTS = {
    "mean": "average",
    "log_var": "spread (log variance)",
    "alpha": "slope",
    "intercept": "level (intercept)",
    "log_psi": "scatter (log residual variance)",
    "gamma0": "tendency to the bottom of the scale",
    "gamma1": "tendency to the top of the scale",
}
_PREFIXES = {"z_cor_": "correlation (Fisher’s z) with", "slope_": "effect of", "alpha_": "slope on"}
_MOST_STATED = 4


def parts(subject: Subject) -> Parts:
    """Nothing without moderators."""
    columns, names, is_linked = subject.roles.moderators.columns, subject.names, subject.table.one_scale
    if not columns:
        return
    trends = listed_trends(subject.table)
    table = moderation_table(subject.quantities).reset_index(drop=True) if trends else pd.DataFrame(columns=["pvalue"])
    table = table.assign(trend=pd.Series(trends, dtype=object))
    if is_linked:
        yield from _finding(subject, table)
    elif subject.table.factors:
        yield Finding(
            f"Scores cannot be compared across values of {named(columns)}",
            "The model lets every item work differently along them, so no shared items link the scale.",
        )
    if len(subject.table.blocks) == 1:
        yield from sharing(subject, is_linked)
    if trends:
        terms, digits = subject.table.variables.moderators, list(map(words.digits_for, table["se"]))
        yield Table(
            f"What changes with {named(columns)}",
            "Each row is the change for one unit more of the characteristic, or from its first category, with the "
            "others held equal. Clear changes are in bold. The p-values do not allow for making many tests.",
            {
                names.block_heading: names.block_cells(each.block for each in trends),
                "Of": [names.variable(each.owner) for each in trends],
                "What changes": [_aspect(subject, each.parameter) for each in trends],
                "With": [names.variable(terms[each.term]) for each in trends],
            },
            {
                "Change (standard error)": words.estimates(table["est"], table["se"], digits),
                "p-value": words.pvalues(table["pvalue"]),
            },
            list(table["pvalue"] < LEVEL),
        )
    for factor in subject.drawn_factors[:1] if is_linked else ():
        for column in columns[:_MOST_STATED]:
            yield Picture(
                f"{opening(names.score(factor))} by {quoted(column)}",
                "The average, and the range that holds the middle 90% of persons, with other characteristics held.",
                partial(subject.plots.theta, factor=factor, moderator=column),
                y="Score",
            )


def _aspect(subject: Subject, parameter: str) -> str:
    for prefix, text in _PREFIXES.items():
        if parameter.startswith(prefix):
            return f"{text} {subject.names.variable(parameter.removeprefix(prefix))}"
    return _ASPECTS.get(parameter, parameter.replace("_", " "))


def _finding(subject: Subject, table: pd.DataFrame) -> Parts:
    means = table[np.array([each.parameter == "mean" for each in table["trend"]], bool) & table["pvalue"].notna()]
    if means.empty:
        return
    terms = list(terms_of(subject.roles.moderators).values())
    clear = means[means["pvalue"] < LEVEL].sort_values("pvalue", kind="stable")
    if clear.empty:
        yield Finding(
            f"The average score does not vary clearly with {named(subject.roles.moderators.columns)}",
            f"The smallest p-value is {words.pvalues([means['pvalue'].min()])[0]}.",
        )
        return
    text = " ".join(_change(subject, row, *terms[row["trend"].term]) for _, row in clear[:_MOST_STATED].iterrows())
    text += when(len(clear) > _MOST_STATED, f" The table has {len(clear) - _MOST_STATED} more.")
    varied = dict.fromkeys(terms[each.term][0] for each in clear["trend"])
    yield Finding(f"The average score varies with {named(varied)}", text)


def _change(subject: Subject, row: pd.Series, column: Hashable, levels: tuple[Hashable, ...]) -> str:
    trend, blocks, factors = row["trend"], subject.table.blocks, subject.table.factors
    variance = subject.quantities.latent_estimates[0][1].reshape(len(blocks), -1)[
        trend.block, factors.index(trend.owner)
    ]
    size = f"{amount(abs(row['est']) / np.sqrt(variance))} SD {'higher' if row['est'] > 0 else 'lower'}"
    contrast = f"for each unit more of {quoted(column)}"
    if levels:
        contrast = f"where {quoted(column)} is {quoted(levels[0])} than where it is {quoted(levels[1])}"
    where = subject.names.within(trend.block)
    return f"{opening(subject.names.score(trend.owner))}{where} is {size} {contrast} ({words.stated_p(row['pvalue'])})."
