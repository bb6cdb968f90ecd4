"""What the page opens with."""

from __future__ import annotations

from contirt.output.report.subject import Subject
from contirt.output.report.words import counted, joined, named, when


def model_name(subject: Subject) -> str:
    """The kind of model."""
    factors, table = len(subject.table.factors), subject.table
    extras = [f"{factors} factors"] * (factors > 1) + [f"{table.layout.classes} classes"] * table.is_mixture
    extras += ["response style"] * subject.spec.style
    extras += [[], ["linear growth"], ["quadratic growth"]][subject.spec.growth]
    return subject.spec.preset.title + when(extras, f" with {joined(extras)}")


def variables(subject: Subject) -> str:
    """What was measured. A structural model's predictors are among its variables."""
    predictors = len(subject.roles.covariates.columns) if subject.solution.is_structural else 0
    return counted(len(subject.table.items) + predictors, subject.names.item)


def sample(subject: Subject) -> str:
    """Who was measured."""
    roles, text = subject.roles, subject.solution.counted
    if subject.table.layout.has_levels and (clusters := subject.solution.clusters):
        text += f" from {counted(len(clusters), 'cluster')}"
    text += when(roles.arms, f" in {counted(len(roles.arms), 'group')}")
    return text + when(roles.timeline, f" on up to {roles.occasions} occasions")


def subtitle(subject: Subject, with_model: bool) -> str:
    """The size of the data."""
    size = f"{variables(subject)}, {sample(subject)}"
    return when(with_model, f"{model_name(subject)}: ") + size + when(subject.roles.weights is not None, ", weighted")


def introduction(subject: Subject) -> str:
    """The few terms that the findings need."""
    factors, clear = subject.table.factors, "A result is called clear if chance alone would seldom give it (p < 0.05)."
    if not factors:
        return f"The model describes how the variables depend on each other. {clear}"
    responses = "each row of responses" if subject.table.layout.has_levels else "a person’s responses"
    responses += when(subject.roles.timeline, " on each occasion")
    scores = (
        "one score"
        if len(factors) == 1
        else f"scores on {len(factors)} factors, {named(map(subject.names.factor, factors))}"
    )
    return (
        f"The model sums up {responses} in {scores}. Scores have no natural unit, so they are given in standard "
        f"deviations (SD). A difference of 0.2 SD is usually called small, 0.5 medium and 0.8 large. {clear}"
    )
