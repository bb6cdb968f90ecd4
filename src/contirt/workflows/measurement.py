"""A model in lavaan's terms, restated so that the loading and intercept of any one indicator can be compared."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from contirt.errors import ModelError
from contirt.inference.solution import Solution
from contirt.model.defaults import numbers_of
from contirt.model.stated import named_rows
from contirt.workflows.common import refit

_SAME_LLF = 1e-3


def require_measurement(solution: Solution, workflow: str) -> None:
    """Refuse a model that has no items to compare, or in which they are more than effects of the factors."""
    table = solution.table
    if solution.spec.preset.growth or not table.indicators.any():
        raise ModelError(
            f"{workflow} compares the loadings and intercepts of a factor's items, and this model estimates none. "
            "Test its equalities with fit.score_test() or ct.compare."
        )
    if table.reduced and not table.variables.hidden:
        raise ModelError(
            f"{workflow} compares the items of a measurement model, without observed mediators, loops, variances of "
            "zero or a text of two levels. Fit that part alone, or test this model's equalities with "
            "fit.score_test() and what it omits with fit.modindices()."
        )


def without_markers(solution: Solution) -> Solution:
    """With unit variances in the reference group in place of marker loadings, if that is the same model."""
    preset = solution.spec.preset
    if preset.scale != "marker":
        return solution
    found = refit(solution, preset=replace(preset, scale="std_lv"))
    return found if found.npar == solution.npar and abs(found.llf - solution.llf) < _SAME_LLF else solution


def sharing_indicators(solution: Solution, equal: tuple[str, ...]) -> Solution:
    """With `equal` for indicators alone and no markers, and what `group_partial=` says of items as `free=`."""
    table, spec = solution.table, solution.spec
    rows, numbers = table.rows, numbers_of(solution.responses, table.variables)
    kinds = {"alpha": rows.is_loading, "b": rows.op == "~1", "a": rows.is_covariance & (rows.lhs == rows.rhs)}
    outcomes = {item: ("b", "a") for item, flag in zip(table.items, table.indicators, strict=True) if not flag}
    free, others = dict[Hashable, tuple[str, ...]](), []
    for text in spec.partial:
        named = named_rows(rows, table.variables, numbers, text) | (rows.label == text)
        named &= (rows.target < len(table.items)) & np.any([*kinds.values()], 0)
        others += [text] * (not named.any())
        for name, chosen in kinds.items():
            for item in (table.items[place] for place in np.unique(rows.target[named & chosen])):
                free[item] = (*free.get(item, ()), name)
    whole = without_markers(refit(solution, equal=equal, partial=tuple(others), free=outcomes))
    return refit(whole, free={**spec.free, **free, **outcomes})
