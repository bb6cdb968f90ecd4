"""The methods: every choice behind the numbers, as a paper would state it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version

import numpy as np

from contirt.data.treatment import TREATMENTS, described
from contirt.output.notes import design_phrases, irregular_items, left_out
from contirt.output.report.messages import plain_sentences
from contirt.output.report.section import Section, Table
from contirt.output.report.subject import Subject
from contirt.output.report.topics.overview import model_name, sample, variables
from contirt.output.report.topics.responses import scales_table
from contirt.output.report.words import counted, joined, named, numbers, percent, quoted, when

_ALL = 100  # names in a list
_COMMENT = re.compile(r"(`[^`\n]*`)|[#!].*")  # the group is a name, which may have those signs
_PARAMETERS = {"a": "discrimination", "b": "location", "alpha": "slope"}


def paragraphs(subject: Subject, sections: Iterable[Section]) -> list[tuple[str, str]]:
    """By heading. Each section adds the methods of its own checks."""
    packages = ["numpy", "scipy", "pandas", "matplotlib"] + ["semopy"] * (subject.solution.engine == "semopy")
    libraries = joined(f"{name} {version(name)}" for name in packages)
    found = {
        "Data": _data(subject),
        "Model": [*_model(subject), *_options(subject)],
        "Estimation": _estimation(subject),
        "Checks and comparisons": dict.fromkeys(text for section in sections for text in section.methods),
        "Software": [f"The analysis used contirt {version('contirt')}, with {libraries}."],
    }
    return [(heading, text) for heading, sentences in found.items() if (text := " ".join(sentences))]


def _data(subject: Subject) -> Iterator[str]:
    responses, coding, roles = subject.responses, subject.coding, subject.roles
    yield f"The analysis covers {variables(subject)} and {sample(subject)}."
    if responses.moments:
        yield f"Only the means and covariances{when(coding.bounded.any(), ' of the logits')} were available."
        return
    if roles.frequencies is not None:
        yield f"Each row of the table stood for as many persons as {quoted(roles.frequencies)} gives."
    yield from left_out(responses)
    if codes := dict.fromkeys(code for own in coding.missing_codes for code in own):
        marks = (f"{code:.10g}" if isinstance(code, float) else code for code in codes)
        yield f"Missing responses were marked by {named(marks, _ALL)}."
    given = responses.item_counts.sum()
    if missing := responses.nobs * len(coding.items) - given:
        yield (
            f"Of the possible responses, {percent(missing / (missing + given), 1)} were missing. Full-information "
            "likelihood used all the others, which assumes that they are missing at random."
        )
    else:
        yield "No response was missing from the rows that were analysed."
    if coding.reverse.any():
        yield f"Before the analysis, responses to {named(coding.index[coding.reverse], _ALL)} were reversed."
    if count := responses.bound_counts.sum():
        yield (
            f"Responses at an end of their scale ({count:,}, or {percent(count / given, 1)}) were "
            f"{TREATMENTS[coding.boundary]}."
        )
    if coding.rounding:
        yield "Each response was taken as an interval of half a step to either side."


def _model(subject: Subject) -> Iterator[str]:
    spec, coding, table, roles = subject.spec, subject.coding, subject.table, subject.roles
    yield f"{model_name(subject)}."
    for note in (*described(coding), *irregular_items(subject.solution)):
        yield from plain_sentences(note)
    if coding.bounded.any() and subject.solution.is_structural:
        yield "Estimates for variables with bounds are in logits."
    elif coding.bounded.any():
        yield (
            "Given the latent trait θ, which this report calls the score, a logit is normal with mean α(θ − b) and "
            "standard deviation α / a."
        )
    for values, what in (
        (coding.coarser_steps, "rounded to steps of"),
        (coding.heaps, "given, whatever the score, as"),
    ):
        if values:
            yield f"An estimated share of each item’s responses was {what} {joined(f'{v:.10g}' for v in values)}."
    if spec.style:
        yield (
            "Each person also had a normally distributed response style. The items’ parameters and standardised "
            "values are at the average style."
        )
    if spec.rotation and len(table.factors) > 1:
        yield f"The factors were rotated by {spec.rotation.name}, and the standard errors allow for that."
    elif spec.syntax and not spec.rotation:
        yield "The structure is listed below."
    if roles.timeline:
        lags = when(spec.lagged_residuals, ", and so did an item’s residuals where persons repeated it")
        yield f"Occasions were given by {quoted(roles.timeline.column)}. Scores covaried over them{lags}."
    elif roles.unit:
        yield f"Rows were nested in the clusters of {quoted(roles.cluster)}, each with random effects of its own."
    if roles.arms:
        yield f"Groups were given by {quoted(roles.group)}, with {quoted(roles.arms[0])} as the reference."


def _options(subject: Subject) -> Iterator[str]:
    spec, roles, names, table = subject.spec, subject.roles, subject.names, subject.table
    for predictors, role in (
        (roles.covariates, "The model’s predictors were {}."),
        (roles.class_covariates, "Membership of the classes was predicted from {}."),
        (roles.moderators, "Parameters could vary with {}, and are given at the mean or first category of each."),
    ):
        if predictors.columns:
            yield role.format(named(predictors.columns, _ALL))
    if len(table.blocks) > 1 or roles.moderators.columns:
        freed = [
            f"the {joined(_PARAMETERS.get(name, name) for name in own)} of {quoted(item)}"
            for item, own in spec.free.items()
        ]
        exceptions = joined([*freed, *map(quoted, spec.partial)], _ALL)
        if spec.equal:
            ending = when(exceptions, f", except {exceptions}")
            yield f"The {names.shared(spec.equal)} were held equal across {names.compared}{ending}."
        else:
            yield f"No kind of parameter was held equal across {names.compared}."
    if (thin := (table.borrows & table.answered).any(0)).any():
        items = named(subject.coding.index[thin])
        yield f"Where a group had under 5 responses to {items}, it took another group’s parameters."
    for item, columns in spec.direct.items():
        yield f"{quoted(item)} also depended directly on {named(columns, _ALL)}."
    if spec.fixed:
        yield "The parameters that were fixed in advance are listed below."


def _estimation(subject: Subject) -> Iterator[str]:
    solution, spec, roles = subject.solution, subject.spec, subject.roles
    if spec.pool:
        yield (
            "The model was fitted by empirical Bayes: a normal prior for the item parameters, estimated from all "
            "items, was added to the marginal likelihood."
        )
    else:
        yield "The model was fitted by maximum likelihood."
    if method := solution.problem.method:
        points = when(spec.quadrature_points, f", with {counted(spec.quadrature_points or 0, 'point')}")
        yield f"The latent variables were integrated out by {method}{points}."
    yield "The estimation converged." if solution.converged else "The estimation did not converge."
    if roles.weights is not None:
        ending = when(roles.arms, ", normalised to each group’s size")
        yield f"Persons were weighted by {quoted(roles.weights)}{ending}."
    yield f"Standard errors are {'robust (sandwich)' if spec.se == 'robust' else 'from the observed information'}."
    if roles.strata is not None:
        design = ", ".join(design_phrases(solution))
        yield f"They follow a stratified design ({design}), by linearisation, for sampling with replacement."
    elif roles.cluster is not None and solution.clusters:
        yield f"They allow for the {counted(len(solution.clusters), 'cluster')} of {quoted(roles.cluster)}."
    if solution.clusters:
        yield f"Tests and intervals use t and F distributions on up to {float(solution.clusters.overall.df):,.0f} df."


def appendix(subject: Subject) -> Iterator[Table]:
    """The choices that are too long for a paragraph."""
    spec = subject.spec
    yield scales_table(subject)
    if spec.syntax and not spec.rotation:
        yield Table(
            "The model’s structure",
            "In this notation, =~ means “is measured by”, ~ “is predicted by”, and ~~ “covaries with”.",
            {"Statement": list(filter(None, map(str.strip, _COMMENT.sub(r"\1", spec.syntax.text).splitlines())))},
            {},
        )
    if spec.fixed:
        kinds = dict.fromkeys(name for own in spec.fixed.values() for name in own)
        values = {kind: [own.get(kind, np.nan) for own in spec.fixed.values()] for kind in kinds}
        yield Table(
            "Parameters that were fixed in advance",
            "They set the scale of the scores.",
            {"Item": list(map(str, spec.fixed))},
            {_PARAMETERS.get(kind, kind).capitalize(): numbers(column, 3) for kind, column in values.items()},
        )
