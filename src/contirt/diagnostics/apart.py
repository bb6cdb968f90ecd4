"""The model of one row alone, for the checks of items that a model of several rows a person has no form for."""

from __future__ import annotations

from dataclasses import replace
from weakref import WeakKeyDictionary

from contirt.errors import ModelError
from contirt.estimation.estimate import estimate
from contirt.inference.solution import Solution

_KNOWN: WeakKeyDictionary[Solution, Solution] = WeakKeyDictionary()


def rows_apart(solution: Solution, what: str) -> Solution:
    """Refitted with any occasions as groups, and with errors that allow for the persons or clusters."""
    responses, spec = solution.responses, solution.spec
    if not solution.table.has_units:
        return solution
    if spec.syntax and spec.syntax.levels:
        raise ModelError(
            f"{what} has no form for a text of two levels. Compare fits with ct.compare, or use ct.multilevel."
        )
    if solution not in _KNOWN:
        plain = replace(spec, growth=0, of_clusters=(), se="robust")
        _KNOWN[solution] = estimate(replace(responses, persons=responses.persons.apart()), plain)
    return _KNOWN[solution]
