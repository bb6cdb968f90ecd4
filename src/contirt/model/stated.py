"""The rows that a model's text states."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from contirt.arrays import Array
from contirt.errors import ModelError, listed, shown
from contirt.model.parser import Statement, parse
from contirt.model.rows import Rows, Variables
from contirt.model.spec import Spec
from contirt.model.syntax import Syntax

Numbers = Mapping[Hashable, list[int]]  # of the variables that each name stands for; a covariate may have several


def stated_rows(
    statements: Sequence[Statement], block: int, spec: Spec, variables: Variables, numbers: Numbers, has_variance: Array
) -> Rows:
    """A row for each parameter that the text has for one block."""
    found, marked, count = [], set[Hashable](), len(variables.items)
    for statement in statements:
        lhs, others = numbers[statement.lhs][0], [variables.one] if statement.op == "~1" else numbers[statement.rhs]
        _check(statement, lhs, others, variables, has_variance)
        if statement.op == "~~" and (lhs < count) != (others[0] < count):  # zero, or the item would have a carrier
            continue
        value, start = statement.modifier("value", block), statement.modifier("start", block)
        if value is None:
            value = np.nan
            if statement.op == "=~" and spec.preset.scale == "marker" and statement.lhs not in marked:
                value = 1.0 if start is None else start
            elif statement.op == "~~" and statement.lhs == statement.rhs and statement.lhs in variables.factors:
                value = spec.factor_variance(block) if spec.preset.is_lavaan else np.nan
        marked |= {statement.lhs} if statement.op == "=~" else set()
        label, start = statement.modifier("label", block) or "", np.nan if start is None else start
        found += [(lhs, statement.op, rhs, value, label, start) for rhs in others]
    lhs_of, ops, rhs_of, values, labels, starts = zip(*found, strict=True) if found else [()] * 6
    return Rows.of(lhs_of, ops, rhs_of, values, labels, starts, written=True)


def named_rows(rows: Rows, variables: Variables, numbers: Numbers, text: str) -> Array:
    """Which rows are the parameter that lavaan calls `text`, such as "f=~x2" or "x1~1", in any block."""
    try:
        (statement,) = parse(text).statements
    except ValueError:
        return np.full(len(rows), False)
    by_text = {str(name): found for name, found in numbers.items()} | {"None": [variables.one]}
    lhs, rhs = (by_text.get(str(name), [-1]) for name in (statement.lhs, statement.rhs))
    return np.isin(rows.identity, Rows.of(lhs[0], statement.op, rhs).identity)


def require_items(syntax: Syntax, variables: Variables) -> None:
    """Refuse items that are not the model's."""
    if unused := [item for item in variables.items if item not in syntax.items]:
        raise ModelError(f"No factor of the model measures {listed(unused)}. Add them to it, or drop them from items=.")
    if absent := [item for item in syntax.items if item not in variables.items]:
        raise ModelError(
            f"The model has {listed(absent)} as items, and items= does not. Add them to it, or leave it out."
        )


def _check(statement: Statement, lhs: int, others: list[int], variables: Variables, has_variance: Array) -> None:
    if max(lhs, 0 if statement.op in ("~", "~1") else others[0]) > variables.one:
        raise statement.refuse("a covariate of these Responses can only predict. Make it one of their items instead.")
    if statement.op == "~~":
        if lhs == others[0] and (item := variables.item_of[lhs]) >= 0 and not has_variance[item]:
            raise statement.refuse("a binary item has no residual variance to fix or free. Remove that term.")
        if lhs == others[0] and min(statement.values, default=0) < 0:
            raise statement.refuse("a variance cannot be fixed to a negative value. Give another, or leave it free.")
    elif lhs == others[0]:
        raise statement.refuse(f"{shown(statement.lhs)} cannot depend on itself. Remove that term.")
    if statement.modifiers and not statement.is_zero and len(others) > 1:
        raise statement.refuse(f"{shown(statement.rhs)} has several levels. Make a column of each to constrain it.")
