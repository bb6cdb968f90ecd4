"""The rows that a model's text states."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np

from contirt.arrays import Array
from contirt.errors import ModelError, listed, shown
from contirt.model.rows import Rows, Variables
from contirt.model.syntax import Statement, Syntax


def stated_rows(
    syntax: Syntax | None, variables: Variables, terms: Mapping[Hashable, list[int]], has_variance: Array
) -> Rows:
    """A row for each parameter in the text. `terms` numbers the variables that each covariate's column stands for."""
    if syntax is None:
        return Rows.of([], "", [])
    _require_items(syntax, variables)
    numbers = {**terms, **{name: [k] for k, name in enumerate((*variables.items, *variables.factors))}}
    found, seen = [], set()
    for statement in syntax.statements:
        for name in (statement.lhs, statement.rhs):
            if name is not None and name not in numbers:
                raise statement.refuse(f"{shown(name)} is not an item of any factor. Add it to a '=~' line.")
        lhs, others = numbers[statement.lhs][0], [variables.one] if statement.op == "~1" else numbers[statement.rhs]
        _check(statement, lhs, others, variables, has_variance)
        modifier = statement.modifier
        for rhs in others:
            ends = frozenset((lhs, rhs)) if statement.op == "~~" else (rhs, lhs) if statement.op == "=~" else (lhs, rhs)
            if ends in seen:
                name = statement.lhs if statement.rhs is None else statement.rhs
                raise statement.refuse(f"the parameter of {shown(name)} is stated twice. Keep one.")
            seen.add(ends)
            value, label = (modifier, "") if isinstance(modifier, float) else (np.nan, modifier or "")
            found.append((lhs, statement.op, rhs, value, label))
    lhs_of, ops, rhs_of, values, labels = zip(*found, strict=True)
    return Rows.of(lhs_of, ops, rhs_of, values, labels, written=True)


def _require_items(syntax: Syntax, variables: Variables) -> None:
    if unused := [item for item in variables.items if item not in syntax.items]:
        raise ModelError(f"No factor of the model measures {listed(unused)}. Add them to it, or drop them from items=.")
    if absent := [item for item in syntax.items if item not in variables.items]:
        raise ModelError(
            f"The model has {listed(absent)} as items, and items= does not. Add them to it, or leave it out."
        )


def _check(statement: Statement, lhs: int, others: list[int], variables: Variables, has_variance: Array) -> None:
    items, rhs, modifier = len(variables.items), others[0], statement.modifier
    if statement.op == "~~":
        if max(lhs, rhs) > variables.one or (lhs < items) != (rhs < items):
            raise statement.refuse(
                "'~~' joins two factors or two items. Covariates are taken as given: relate them to a factor with '~'."
            )
        if lhs == rhs < items and not has_variance[lhs]:
            raise statement.refuse("a binary item has no residual variance to fix or free. Remove that term.")
        if lhs == rhs and isinstance(modifier, float) and modifier <= 0:
            raise statement.refuse("a variance can only be fixed to a positive value. Give one, or leave it free.")
        return
    target, source = (rhs, lhs) if statement.op == "=~" else (lhs, rhs)
    if target > variables.one or source < items:
        raise statement.refuse(
            "only factors and covariates can predict, and only factors and items can be predicted. "
            "Use '~~' between two items."
        )
    if target == source:
        raise statement.refuse(f"{shown(statement.lhs)} cannot depend on itself. Remove that term.")
    if modifier is not None and modifier != 0 and len(others) > 1:
        raise statement.refuse(f"{shown(statement.rhs)} has several levels. Make a column of each to constrain it.")
