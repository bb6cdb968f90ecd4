"""The section for `ct.select_classes`."""

from __future__ import annotations

from functools import partial
from typing import Any

import pandas as pd

from contirt.output.plots import plot_class_selection
from contirt.output.report import words
from contirt.output.report.included.origin import require_same_data
from contirt.output.report.messages import plain_sentences
from contirt.output.report.section import Finding, Method, Parts, Picture, Section, Table, Text
from contirt.output.report.subject import Subject
from contirt.output.report.words import LEVEL, joined, number, numbers, when

_CLOSE = 2  # in BIC


def section(subject: Subject, result: Any) -> Section:
    """The report's own fit need not be among those compared."""
    for fit in list(result.fits.values())[:1]:
        require_same_data(subject, fit.solution)
    return Section.of("How many classes there are", _parts(subject, result.table))


def _classes(count: Any) -> str:
    return words.counted(count, "class", "classes")


def _doubt(row: pd.Series) -> str:
    if pd.isna(row["bic"]):
        return "The model could not be fitted."
    return " ".join(plain_sentences(row["note"])) or when(row["note"], "The result is in doubt.")


def _parts(subject: Subject, table: pd.DataFrame) -> Parts:
    fitted, has_test = table.dropna(subset="bic"), "pvalue" in table and table["pvalue"].notna().any()
    if fitted.empty:
        yield Finding("The number of classes could not be chosen", "None of the models could be fitted.")
        return
    yield _finding(subject, fitted, has_test)
    yield Text(
        "A class is a kind of respondent that is not recorded in the data, and shows only in the pattern of "
        "responses. More classes always fit a little better, so the criteria weigh fit against complexity."
    )
    yield Table(
        "Models with different numbers of classes",
        "Lower criteria are better, and the lowest BIC is in bold. Entropy near 1 means distinct classes."
        + when(has_test, " A p-value under 0.05 favours a model over that with one class fewer."),
        {"Classes": list(map(str, table.index))},
        {
            "Log-likelihood": numbers(table["llf"], 1),
            "Parameters": numbers(table["npar"], 0),
            "AIC": numbers(table["aic"], 1),
            "BIC": numbers(table["bic"], 1),
            "ICL": numbers(table["icl"], 1),
            "Entropy": numbers(table["entropy"]),
            "Smallest class": words.percents(table["smallest_class"]),
            "p-value": words.pvalues(table.get("pvalue", [])),
        },
        list(table.index == fitted["bic"].idxmin()),
    )
    for count, row in table.iterrows():
        if doubt := _doubt(row):
            yield Text(f"With {_classes(count)}: {doubt}")
    yield Picture(
        "The criteria by the number of classes",
        "Each criterion prefers the model at its lowest point. Hollow marks are models in doubt.",
        partial(plot_class_selection, table, names_lowest=False),
    )
    replicates = f"{table['replicates'].max():,.0f}" if has_test else ""
    yield Method(
        f"Models with {joined(map(str, table.index), 20)} classes were compared by BIC"
        + when(has_test, f", and by a parametric bootstrap of the likelihood ratio with up to {replicates} replicates")
        + "."
    )


def _finding(subject: Subject, fitted: pd.DataFrame, has_test: bool) -> Finding:
    ranked = fitted.sort_values("bic", kind="stable")
    best, own = ranked.index[0], subject.table.layout.classes
    if len(ranked) == 1:
        return Finding("The number of classes could not be chosen", f"Only the model with {_classes(best)} was fitted.")
    lead, doubt = ranked["bic"].iloc[1] - ranked["bic"].iloc[0], _doubt(ranked.iloc[0])
    text = [
        f"Of the models with {joined(map(str, fitted.index), 20)} classes, that with {best} has the lowest BIC, "
        f"which weighs fit against complexity. It leads the model with {_classes(ranked.index[1])} by "
        f"{number(lead, 1)}{when(lead < _CLOSE, ', which is too little to choose by')}."
    ]
    if best == fitted.index.max():
        text.append("It is the largest that was fitted, so more classes might do better still.")
    if doubt:
        sound = ranked.index[ranked["note"] == ""]
        text += [doubt, *(f"The best model that is not in doubt has {_classes(count)}." for count in sound[:1])]
    if has_test and 1 / (1 + fitted["replicates"].max()) > LEVEL:
        text.append("The bootstrap test had too few replicates to show anything.")
    elif has_test:
        gains = fitted.index[fitted["pvalue"] <= LEVEL]
        steps = f"from going to {joined(map(str, gains))} classes" if len(gains) else "from any added class"
        text.append(f"The bootstrap test finds {'a' if len(gains) else 'no'} clear gain {steps}.")
    if own != best:
        text.append(f"The rest of this report describes a model with {_classes(own)}.")
    return Finding(
        f"The data favour {_classes(best)}{when(doubt or lead < _CLOSE, ', with reservations')}", " ".join(text)
    )
