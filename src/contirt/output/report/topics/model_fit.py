"""Whether the model fits."""

from __future__ import annotations

import numpy as np

from contirt.diagnostics.fit_measures import FitMeasures
from contirt.output.report.messages import plain_sentences
from contirt.output.report.section import Finding, Method, Parts, Table, Text
from contirt.output.report.subject import Subject
from contirt.output.report.words import LEVEL, interval, joined, number, pvalues, stated_test, when

_RULES = {"CFI": (1, 0.95), "RMSEA": (-1, 0.06), "SRMR": (-1, 0.08)}  # the direction that is better, and the limit


def parts(subject: Subject) -> Parts:
    """The test, the indices and the information criteria."""
    measures = subject.measured()
    values, notes = measures.values, plain_sentences(measures.note or "")[:1]
    is_testable = np.isfinite(values["chisq"]) and values["df"] > 0
    yield _finding(measures) if is_testable else _untestable(measures, notes)
    if is_testable and notes:
        yield Text(notes[0])
    rows = _test_rows(measures) if is_testable else []
    rows += [
        ("Log-likelihood", "For comparing models of the same data; higher is better", number(values["logl"], 1)),
        ("AIC", "The same, allowing for the model’s size; lower is better", number(values["aic"], 1)),
        ("BIC", "Like AIC, and stricter on large models", number(values["bic"], 1)),
        (
            "Parameters",
            "The effective number" if subject.spec.pool else "The number estimated",
            number(values["npar"], 0),
        ),
    ]
    measure, meaning, value = zip(*(row for row in rows if row[2]), strict=True)
    guide = "These compare the model with other models of the same data, and mean nothing alone."
    if is_testable:
        guide = (
            "In a large sample the test detects even slight misfit, so the indices are the better guide to its size. "
            "Their limits are rules of thumb."
        )
        yield Method(_method(subject, measures))
    yield Table("Measures of fit", guide, {"Measure": measure, "How to read it": meaning}, {"Value": value})


def _test(measures: FitMeasures) -> tuple[float, float, float]:
    """A scaled statistic goes with its own p-value, even where that is missing."""
    suffix = when(_has(measures, "chisq_scaled"), "_scaled")
    return measures.values["chisq" + suffix], measures.values["df"], measures.values["pvalue" + suffix]


def _has(measures: FitMeasures, name: str) -> bool:
    return bool(np.isfinite(measures.values.get(name, np.nan)))


def _indices(measures: FitMeasures) -> dict[str, float]:
    """Those that exist. With two levels, SRMR's limit is for the one within clusters."""
    srmr = measures.values.get("srmr_within", measures.values["srmr"])
    found = {"CFI": measures.best("cfi"), "RMSEA": measures.best("rmsea"), "SRMR": srmr}
    return {name: value for name, value in found.items() if np.isfinite(value)}


def _untestable(measures: FitMeasures, notes: list[str]) -> Finding:
    if np.isfinite(measures.values["chisq"]):
        notes = ["The model has no degrees of freedom: it can reproduce any means and correlations."]
    return Finding("Overall fit cannot be tested", " ".join(notes) or "There is no χ² test of this model.")


def _finding(measures: FitMeasures) -> Finding:
    (chisq, df, pvalue), indices = _test(measures), _indices(measures)
    test = "The test of exact fit has no p-value here."
    if np.isfinite(pvalue):
        outcome = "finds clear departures" if pvalue < LEVEL else "finds no clear departure"
        test = f"The test of exact fit {outcome} from the model ({stated_test(chisq, df, pvalue)})."
    if not indices:
        verdict = "does not fit exactly" if pvalue < LEVEL else "shows no clear misfit"
        headline = f"The model {verdict}" if np.isfinite(pvalue) else "Overall fit cannot be tested"
        return Finding(headline, f"{test} The indices that say how large any misfit is do not exist for these data.")
    met = [name for name, value in indices.items() if _RULES[name][0] * (round(value, 3) - _RULES[name][1]) >= 0]
    verdict = "closely" if len(met) == len(indices) else "only in part" if met else "poorly"
    names = {"SRMR": "SRMR within clusters"} if "srmr_within" in measures.values else {}
    listing = joined(
        f"{names.get(name, name)} is {number(value, 3)} "
        f"(at {'least' if _RULES[name][0] > 0 else 'most'} {_RULES[name][1]} is wanted)"
        for name, value in indices.items()
    )
    share = "all" if len(met) == len(indices) else f"{len(met) or 'none'} of the"
    is_mixed = len(met) < len(indices) and pvalue >= LEVEL
    return Finding(
        "The evidence on the model’s fit is mixed" if is_mixed else f"The model fits the data {verdict}",
        f"It meets {share} {len(indices)} usual rules of thumb for a close fit: {listing}. {test}",
    )


def _test_rows(measures: FitMeasures) -> list[tuple[str, str, str]]:
    (chisq, df, pvalue), values = _test(measures), measures.values
    reach = interval(measures.best("rmsea_ci_lower"), measures.best("rmsea_ci_upper"), 3)
    srmr = {"SRMR": "srmr"}
    if "srmr_within" in values:
        srmr = {"SRMR within clusters": "srmr_within", "SRMR between clusters": "srmr_between"}
    return [
        ("χ²", "Misfit; near the degrees of freedom if the model is exactly right", number(chisq, 1)),
        ("Degrees of freedom (df)", "The number of ways in which the model could be wrong", number(df, 0)),
        ("p-value", "Under 0.05, the model is not exactly right", pvalues([pvalue])[0]),
        ("CFI", "The gain over a model of unrelated variables; at least 0.95", number(measures.best("cfi"), 3)),
        ("TLI", "Like CFI, and stricter on large models", number(measures.best("tli"), 3)),
        ("RMSEA", "Misfit per degree of freedom; at most 0.06", number(measures.best("rmsea"), 3)),
        ("RMSEA, 90% interval", "How uncertain RMSEA is", reach),
        *(
            (name, "The typical error in a correlation; at most 0.08", number(values[key], 3))
            for name, key in srmr.items()
        ),
    ]


def _method(subject: Subject, measures: FitMeasures) -> str:
    text = "Overall fit was tested by the likelihood ratio to the saturated model"
    text += ", scaled for non-normality." if _has(measures, "chisq_scaled") else "."
    if not (subject.responses.is_linear or subject.table.layout.has_levels):
        text = "Overall fit was tested by a score test of the means and covariances of the underlying logits."
    text += when(subject.spec.pool, " It is that of the model without pooling.")
    return text + when(_has(measures, "cfi_robust"), " CFI, TLI and RMSEA are the robust versions.")
