"""What must be read before any finding."""

from __future__ import annotations

from collections.abc import Iterator

from contirt.errors import HeywoodWarning
from contirt.estimation import verdict
from contirt.output.report.messages import cause
from contirt.output.report.section import Finding
from contirt.output.report.subject import Subject
from contirt.output.report.words import quoted

_FEW_CLUSTERS = 20  # below which the tests of a whole model lose their power


def cautions(subject: Subject) -> Iterator[Finding]:
    """The fit's warnings, by what they mean for the reader."""
    solution = subject.solution
    if not solution.converged:
        yield Finding(
            "The estimation did not converge",
            "It stopped short of the best-fitting values, so this report draws no findings. The numbers below show "
            "where it stopped, and must not be relied on.",
        )
    warned = [str(each) for each in verdict.cautions(solution) if isinstance(each, HeywoodWarning)]
    if edges := [cause(each, subject.names.variable) for each in warned]:
        yield Finding(
            "Some estimates are at the edge of what is possible",
            f"{' '.join(edges)} This is known as a Heywood case. It is common in small samples, and can also mean that "
            "the model does not suit the data. Read the estimates concerned, and any precision that rests on them, "
            "with caution.",
        )
    if solution.clusters and subject.roles.cluster is not None and len(solution.clusters) < _FEW_CLUSTERS:
        yield Finding(
            f"The data come from only {len(solution.clusters)} clusters",
            f"Tests and intervals allow for that, so they rest on the few values of {quoted(subject.roles.cluster)} "
            "and not on the number of rows. A test that finds no misfit or no difference is then weak evidence that "
            "there is none.",
        )
    if solution.rival is not None:
        yield Finding(
            "The items seem to measure more than one thing",
            "A second solution exists, in which a score follows other items. The one reported here fits better, by "
            f"{solution.llf - solution.rival:,.2f} in log-likelihood.",
        )
