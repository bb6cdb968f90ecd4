"""The sections, set in the template."""

from __future__ import annotations

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from contirt.output.report.pictures import image_address
from contirt.output.report.section import Section
from contirt.output.report.subject import Subject
from contirt.output.report.topics import methods, overview
from contirt.output.report.topics.cautions import cautions

# Control characters, halves of surrogate pairs, and what would turn the direction of the text that follows.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e]")


def rendered(subject: Subject, sections: list[Section], title: str | None) -> str:
    """The whole page. It draws the pictures."""
    page = _template().render(
        title=title or overview.model_name(subject),
        subtitle=overview.subtitle(subject, with_model=title is not None),
        introduction=overview.introduction(subject),
        cautions=list(cautions(subject)),
        converged=subject.solution.converged,
        sections=sections,
        image_address=image_address,
        methods=methods.paragraphs(subject, sections),
        appendix=list(methods.appendix(subject)),
    )
    return _UNWRITABLE.sub(" ", page)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("contirt.output.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("page.html")
