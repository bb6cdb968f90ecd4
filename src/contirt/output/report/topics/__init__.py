"""The sections that a fit has by itself. A topic that does not apply to it yields nothing."""

from __future__ import annotations

from collections.abc import Iterator

from contirt.output.report.section import Section
from contirt.output.report.subject import Subject
from contirt.output.report.topics import (
    blocks,
    classes,
    items,
    levels,
    model_fit,
    moderators,
    parameters,
    persons,
    precision,
    structure,
)


def checks(subject: Subject) -> Iterator[Section]:
    """Whether the measurement can be relied on."""
    yield Section.of("How precise the scores are", precision.parts(subject))
    yield Section.of("How well the model fits", model_fit.parts(subject))
    yield Section.of("Items to look at", items.parts(subject))
    yield Section.of("How persons responded", persons.parts(subject))


def comparisons(subject: Subject) -> Iterator[Section]:
    """What it shows."""
    yield Section.of("The classes", classes.parts(subject))
    yield Section.of(f"How the {subject.names.blocks} differ", blocks.parts(subject))
    yield Section.of("How scores vary with persons’ characteristics", moderators.parts(subject))
    yield Section.of("Differences within and between clusters", levels.parts(subject))
    yield Section.of("How the variables relate", structure.parts(subject))


def details(subject: Subject) -> Iterator[Section]:
    """For look-up."""
    yield Section.of("The items in detail", parameters.parts(subject))
