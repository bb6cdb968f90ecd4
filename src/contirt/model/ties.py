"""What a text's labels, `equal()`, `lower()`, `upper()` and constraints make of the rows of all blocks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from contirt.arrays import Array
from contirt.errors import ModelError, shown
from contirt.model.expressions import Expression
from contirt.model.formulas import Formulas
from contirt.model.parser import Constraint, Statement
from contirt.model.rows import FIXED, Rows, Variables
from contirt.model.stated import Numbers, named_rows
from contirt.model.syntax import Syntax
from contirt.model.tokens import refusal


def read_names(
    syntax: Syntax,
    sections: Sequence[Sequence[Statement]],
    rows: Rows,
    cells: Array,
    variables: Variables,
    numbers: Numbers,
) -> tuple[Formulas, list[tuple[int, int]]]:
    """The formulas, and the pairs of rows that are one parameter."""
    first: dict[str, int] = {}
    pairs = [(first.setdefault(rows.label[row], row), row) for row in np.flatnonzero(rows.label != "").tolist()]
    labels, constraints = tuple(first), list[Constraint]()
    for statement, block, row in _with_calls(sections, rows, variables, numbers):
        if name := statement.modifier("equal", block):
            text, group = re.fullmatch(r"(.*?)(?:\.g([1-9]\d{0,5}))?", name).groups()  # type: ignore[union-attr]
            chosen = np.flatnonzero(named_rows(rows, variables, numbers, text) & (rows.block == int(group or 1) - 1))
            if name not in first and not len(chosen):
                raise statement.refuse(f'the model has no parameter {shown(name)}. Name one as in equal("f=~x2").')
            pairs.append((first[name] if name in first else int(chosen[0]), row))
        for kind in ("lower", "upper"):
            limit = statement.modifier(kind, block)
            if limit is None or np.isnan(limit):
                continue
            if rows.free[row] == FIXED and (rows.value[row] < limit if kind == "lower" else rows.value[row] > limit):
                raise statement.refuse(f"it is fixed to {rows.value[row]:g}, beyond its {kind}() limit. Remove one.")
            if rows.free[row] != FIXED:
                first[name := f"row {row}"] = row
                own, bound = (Expression((step,), statement.line) for step in (("name", name), ("number", limit)))
                constraints.append(Constraint(own.minus(bound) if kind == "lower" else bound.minus(own), False))
    for constraint in syntax.constraints:
        names = constraint.expression.names
        if constraint.is_equality and len(constraint.expression.steps) == 3 and len(set(names) & {*labels}) == 2:
            pairs.append((first[names[0]], first[names[1]]))
        else:
            constraints.append(constraint)
    for constraint in constraints if variables.membership in rows.lhs else ():
        used = [name for name in constraint.expression.names if name in first]
        if any(len({*rows.block[rows.label == name].tolist()}) < len(sections) for name in used):
            raise refusal(
                constraint.expression.line,
                "it limits one class alone, and classes are only numbered by their size. Give all classes one label.",
            )
    places = {name: (int(rows.block[row]), int(cells[row])) for name, row in first.items()}
    return Formulas.checked(places, labels, syntax.definitions, tuple(constraints)), pairs


def _with_calls(
    sections: Sequence[Sequence[Statement]], rows: Rows, variables: Variables, numbers: Numbers
) -> Iterator[tuple[Statement, int, int]]:
    """Each statement that has `equal()`, `lower()` or `upper()`, in each block, with its row."""
    for block, statements in enumerate(sections):
        for statement in statements:
            if statement.modifiers.keys() & {"equal", "lower", "upper"}:
                rhs = variables.one if statement.rhs is None else numbers[statement.rhs]
                own = Rows.of(numbers[statement.lhs], statement.op, rhs).identity
                for row in np.flatnonzero(np.isin(rows.identity, own) & (rows.block == block)).tolist():
                    yield statement, block, row


def tie(rows: Rows, keys: Array, pairs: Sequence[tuple[int, int]]) -> None:
    """Give rows one number if they have one of the `keys` or are paired. If one of them is fixed, so are all."""
    parents: dict[int, int] = {}

    def root(key: int) -> int:
        while key in parents:
            key = parents[key]
        return key

    for pair in pairs:
        low, high = sorted(root(int(keys[row])) for row in pair)
        parents |= {high: low} if low != high else {}
    merged = np.flatnonzero(np.isin(keys, list(parents)))
    keys[merged] = [root(key) for key in keys[merged].tolist()]
    is_fixed = rows.free == FIXED
    for one, other in pairs:
        if is_fixed[one] and is_fixed[other] and rows.value[one] != rows.value[other]:
            raise ModelError(
                f"Parameters that are tied{f' by the label {shown(rows.label[one])}' * bool(rows.label[one])} are "
                f"fixed to both {rows.value[one]:g} and {rows.value[other]:g}. Remove a value or the tie."
            )
    fixed_keys, firsts = np.unique(keys[is_fixed], return_index=True)
    follows = ~is_fixed & np.isin(keys, fixed_keys)
    rows.value[follows] = rows.value[is_fixed][firsts[np.searchsorted(fixed_keys, keys[follows])]]
    rows.free[:] = np.where(is_fixed | follows, FIXED, keys)
