"""The section for `ct.cross_validate`."""

from __future__ import annotations

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import pandas as pd

from contirt.output.report import words
from contirt.output.report.included.origin import OtherData
from contirt.output.report.messages import plain_sentences
from contirt.output.report.section import Finding, Method, Parts, Section, Table, Text
from contirt.output.report.subject import Subject
from contirt.output.report.words import joined, number, numbers, opening, quoted, when

_CLEAR = 1.96  # standard errors


def section(subject: Subject, result: Any) -> Section:
    """The result keeps no responses, so only its rows can be told from the fit's."""
    if not subject.has_persons:
        raise OtherData("this fit has no rows at hand to match with its folds")
    ours, theirs = subject.responses.persons.index, result.folds.index
    if (
        len(ours) != len(theirs)
        or ours.nlevels != theirs.nlevels
        or not (ours.equals(theirs) or theirs.isin(ours).all())
    ):
        raise OtherData("it is of other rows")
    return Section.of("How well new responses are predicted", _parts(result.table, result.folds.max(), result.notes))


def _model(label: Hashable) -> str:
    return f"model {label}" if isinstance(label, Integral) else quoted(label)


def _parts(table: pd.DataFrame, folds: int, notes: tuple[str, ...]) -> Parts:
    yield _finding(table)
    yield Text(
        f"The persons were divided into {folds} parts. Each part’s responses were predicted by a model fitted to the "
        "other parts, so a model gains nothing from fitting the accidents of one sample. This is cross-validation."
    )
    gains = table[1:]
    digits, reach = words.digits_for(gains["gain_se"], 3), _CLEAR * gains["gain_se"]
    yield Table(
        "Prediction of responses that were held out",
        "The log score is the average log-probability of a response, and higher is better. The typical error is that "
        "of predicting a response from the person’s others, in points of the response scale."
        + when(len(gains), " The best log score is in bold."),
        {"Model": list(map(str, table.index))},
        {
            "Log score": numbers(table["log_score"], digits),
            "Gain over the first": ["", *numbers(gains["gain"], digits)],
            "95% interval": ["", *words.intervals(gains["gain"] - reach, gains["gain"] + reach, digits)],
            "Typical error": numbers(table["rmse"], words.digits_for(table["rmse"] / 100, 1)),
        },
        list((table["log_score"] == table["log_score"].max()) & bool(len(gains))),
    )
    if remarks := [sentence for note in notes for sentence in plain_sentences(note)]:
        yield Text(" ".join(remarks))
    yield Method(
        f"Prediction was assessed by {folds}-fold cross-validation, with each response taken as an interval of one "
        "step. The typical error is the root mean squared error."
    )


def _finding(table: pd.DataFrame) -> Finding:
    place = int(table["log_score"].argmax())
    best, first, others = table.iloc[place], _model(table.index[0]), table[1:]
    error = f"misses a held-out response by typically {words.amount(best['rmse'])} points."
    if others.empty:
        return Finding(
            "The model was tried on persons it had not seen", f"Given a person’s other responses, it {error}"
        )
    winner = _model(table.index[place])
    if place:
        margin = _CLEAR * best["gain_se"]
        is_clear, digits = best["gain"] > margin, words.digits_for(best["gain_se"], 3)
        reach = words.with_interval(best["gain"] - margin, best["gain"] + margin, digits)
        text = (
            "Its log score, which is higher the likelier it finds the responses, is "
            f"{number(best['gain'], digits)} above that of {first}{reach}"
        )
        text += "." if is_clear else ", which could be chance."
        text += when(len(others) > 1, " Its lead over the other models was not tested.")
    else:
        close = others.index[-others["gain"] <= _CLEAR * others["gain_se"]]
        is_clear = not len(close)
        text = f"Its lead over {joined(map(_model, others.index if is_clear else close))} "
        text += "is clear." if is_clear else "could be chance."
    headline = f"{opening(winner)} predicts new responses best{when(not is_clear, ', but not clearly')}"
    return Finding(headline, f"{text} It {error}")
