"""lavaan's grammar: a text read into statements, definitions and constraints, with no regard to any data."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from contirt.errors import ModelError, shown
from contirt.model.expressions import Expression
from contirt.model.tokens import Line, Token, lines_of, refusal, split

MOST_STATEMENTS = 50_000
MOST_FORMULAS = 1000  # definitions and constraints
MOST_PRODUCTS, _MOST_PARTS = 200, 6

FORMS = (
    "Write 'factor =~ item + item', 'name ~~ name', 'name ~ predictor' or 'name ~ 1', with any number, label or NA "
    "before a '*'. Put a name that has spaces or hyphens, or is a number, in `backticks`."
)
_UNSUPPORTED = {
    "<~": "composites are not supported. Regress a factor on the columns with '~' instead.",
    "~*~": "scaling factors are not supported. Remove the line.",
    "|": "thresholds follow from bounds= and the scale's step, so they cannot be stated. Remove the line.",
    "|~": "instruments cannot be declared. Write their regressions instead.",
}
_LEVELS = {"1": 1, "within": 1, "2": 2, "between": 2}
_CALLS = ("start", "label", "equal", "lower", "upper")


@dataclass(frozen=True)
class Statement:
    """One parameter that the user wrote. `op` is =~, ~~, ~ or ~1, whose `rhs` is None.

    `modifiers` has one entry for all blocks, or one for each, under "value" (NaN for NA), "label" and the names in
    `_CALLS`. An entry of None says nothing.
    """

    lhs: Hashable
    op: str
    rhs: Hashable
    line: str
    modifiers: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    group: str | None = None  # the `group:` block that it stands in
    level: int = 0  # the same for `level:`, 1 or 2

    def refuse(self, problem: str) -> ModelError:
        """An error about this statement."""
        return refusal(self.line, problem)

    def modifier(self, kind: str, block: int) -> Any:
        """What a block has of one kind, or None."""
        entries = self.modifiers.get(kind, (None,))
        return entries[block if len(entries) > 1 else 0]

    @property
    def values(self) -> list[float]:
        """Those that it is fixed to in any block."""
        return [value for value in self.modifiers.get("value", ()) if value is not None and not np.isnan(value)]

    @property
    def is_zero(self) -> bool:
        """Whether it is fixed to zero in every block, and has no name to be called by."""
        return set(self.modifiers.get("value", [None])) == {0} and "label" not in self.modifiers


@dataclass(frozen=True)
class Constraint:
    """An expression that must be zero, or at least zero."""

    expression: Expression
    is_equality: bool


@dataclass(frozen=True)
class Parsed:
    """All that a text says."""

    statements: tuple[Statement, ...]
    factors: tuple[str, ...]
    products: dict[str, tuple[str, ...]]  # the columns whose product each stands for
    definitions: dict[str, Expression]
    constraints: tuple[Constraint, ...]


def parse(text: str) -> Parsed:
    """Read a model, or refuse the first line that cannot be read."""
    if not isinstance(text, str):
        raise ModelError(f"The model takes text, not a {type(text).__name__}. {FORMS}")
    reader = _Reader()
    for line in lines_of(text):
        reader.read(line)
    statements = tuple(reader.statements.values())
    if reader.group is not None and (early := next((each for each in statements if each.group is None), None)):
        raise early.refuse("it stands before the first 'group:' line. Repeat it in each block.")
    if reader.level and (early := next((each for each in statements if not each.level), None)):
        raise early.refuse("it stands before the first 'level:' line. Move it to its level.")
    return Parsed(statements, tuple(reader.factors), reader.products, reader.definitions, tuple(reader.constraints))


class _Reader:
    def __init__(self) -> None:
        self.statements: dict[Hashable, Statement] = {}
        self.factors: dict[str, None] = {}
        self.products: dict[str, tuple[str, ...]] = {}
        self.definitions: dict[str, Expression] = {}
        self.constraints: list[Constraint] = []
        self.group: str | None = None
        self.level = 0
        self.count = 0  # of terms, repeats included
        self.by_parts: dict[tuple[str, ...], str] = {}

    def read(self, line: Line) -> None:
        text, tokens = line
        places = [place for place, token in enumerate(tokens) if token.kind == "op"]
        if len(tokens) > 2 and tokens[0].text in ("group", "level", "class", "block") and tokens[1].is_mark(":"):
            if not (tokens := self._header(line, places)):
                return
            places = [place - 3 for place in places]
        if len(places) != 1:
            cause = "has several operators; put each formula on its own line" if places else "has no operator"
            raise refusal(text, f"it cannot be read, because it {cause}. {FORMS}")
        left, op, right = tokens[: places[0]], tokens[places[0]].text, tokens[places[0] + 1 :]
        if op in _UNSUPPORTED:
            raise refusal(text, _UNSUPPORTED[op])
        if op not in ("=~", "~", "~~") and len(self.definitions) + len(self.constraints) >= MOST_FORMULAS:
            raise refusal(text, f"the model has over {MOST_FORMULAS:,} definitions and constraints. Use fewer.")
        if op == ":=":
            if len(left) != 1 or left[0].kind != "name" or left[0].text in self.definitions:
                raise refusal(text, "':=' needs one new name on its left. Give each definition its own.")
            self.definitions[left[0].text] = Expression.read(right, text)
        elif op in ("=~", "~", "~~"):
            self._formula(text, left, op, right)
        else:
            larger, smaller = (Expression.read(side, text) for side in ((right, left) if "<" in op else (left, right)))
            self.constraints.append(Constraint(larger.minus(smaller), op == "=="))

    def _header(self, line: Line, operators: list[int]) -> list[Token]:
        """Start a block. Returns any formula that follows on the same line."""
        kind, _, name, *rest = line.tokens
        if kind.text not in ("group", "level"):
            raise refusal(line.text, f"'{kind.text}:' blocks are not supported. Only 'group:' and 'level:' blocks are.")
        if self.level if kind.text == "group" else self.group is not None:
            raise refusal(
                line.text, "a text has 'group:' or 'level:' blocks. With levels, write c() for what groups differ in."
            )
        if kind.text == "level":
            if name.text not in _LEVELS or (rest and not operators):
                raise refusal(line.text, "there are two levels. Write 'level: 1' or 'level: 2' on a line of its own.")
            self.level = _LEVELS[name.text]
            return rest
        if operators and (not rest or rest[0].kind != "name"):
            raise refusal(line.text, "'group:' needs a number or a label. Write 'group: 1' on a line of its own.")
        self.group = line.text.partition(":")[2].strip() if rest and not operators else name.text
        return rest if operators else []

    def _formula(self, line: str, left: list[Token], op: str, right: list[Token]) -> None:
        if any(token.text == "efa" for token in left[:1]) and len(left) > 1 and left[1].is_mark("("):
            raise refusal(line, "efa() blocks are not supported. Use ct.efa.")
        sides, terms = [self._variable(part, line) for part in split(left, "+", ",")], split(right, "+")
        self.count += len(sides) * len(terms)
        if self.count > MOST_STATEMENTS:
            raise refusal(line, f"the model states over {MOST_STATEMENTS:,} parameters. Fit it in parts.")
        if op == "=~":
            self.factors |= dict.fromkeys(sides)
        for term in terms:
            *prefixes, last = split(_with_start_call(term), "*")
            found = list({repr(each): each for prefix in prefixes for each in _modifiers(prefix, line)}.values())
            if len(last) != 1 or last[0].kind != "number":
                own_op, rhs = op, self._variable(last, line)
            elif (op, last[0].text) == ("~", "1"):
                own_op, rhs = "~1", None
            elif last[0].text == "0" and op != "~~" and not found:
                if op == "=~":  # a factor without indicators
                    continue
                own_op, rhs, found = "~1", None, [("value", (0.0,))]
            else:
                raise refusal(line, f"the number {last[0].text} stands where a name should. {FORMS}")
            for lhs in sides:
                self._add(Statement(lhs, own_op, rhs, line, {}, self.group, self.level), found)

    def _variable(self, tokens: list[Token], line: str) -> str:
        parts = split(tokens, ":")
        if any(len(part) != 1 or part[0].kind != "name" for part in parts):
            raise refusal(line, f"it cannot be read, or uses syntax that is not supported. {FORMS}")
        names = tuple(part[0].text for part in parts)
        if len(names) > _MOST_PARTS or (len(names) > 1 and len(self.products) > MOST_PRODUCTS):
            raise refusal(line, f"a model takes {MOST_PRODUCTS} products of up to {_MOST_PARTS} columns. Make columns.")
        if len(names) > 1:
            self.products.setdefault(name := self.by_parts.setdefault(tuple(sorted(names)), ":".join(names)), names)
            return name
        return names[0]

    def _add(self, new: Statement, modifiers: list[tuple[str, tuple[Any, ...]]]) -> None:
        """A term may come again with further modifiers, as in 'NA*x + label*x'."""
        ends = (new.rhs, new.lhs) if new.op == "=~" else (new.lhs, new.rhs)
        key = new.group, new.level, frozenset(ends) if new.op == "~~" else ends
        known, name = self.statements.get(key, new), shown(new.lhs if new.rhs is None else new.rhs)
        merged = dict(known.modifiers)
        is_twice = (known.lhs, known.op) != (new.lhs, new.op) and (modifiers or known.modifiers or new.op != "~~")
        if is_twice or any(repr(merged.setdefault(kind, entries)) != repr(entries) for kind, entries in modifiers):
            raise new.refuse(f"the parameter of {name} is stated twice, in different ways. Keep one.")
        self.statements[key] = replace(known, modifiers=merged)


def _with_start_call(term: list[Token]) -> list[Token]:
    """'0.5?x' is 'start(0.5)*x'."""
    first, *rest = split(term, "?")
    if len(rest) != 1:
        return term
    return [Token("name", "start"), Token("mark", "("), *first, Token("mark", ")"), Token("mark", "*"), *rest[0]]


def _call(tokens: Sequence[Token]) -> tuple[str, list[Token]]:
    """The name and the arguments, if the tokens are one call."""
    is_call = len(tokens) > 2 and tokens[0].kind == "name" and tokens[1].is_mark("(") and tokens[-1].is_mark(")")
    return (tokens[0].text, list(tokens[2:-1])) if is_call else ("", [])


def _modifiers(tokens: list[Token], line: str) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """The kinds that one modifier sets, each with its entries."""
    kind, inner = _call(tokens)
    if kind in ("rv", "prior", "efa"):
        raise refusal(line, f"{kind}() is not supported. Remove it.")
    kind, tokens = (kind, inner) if kind in _CALLS else ("", tokens)
    name, inner = _call(tokens)
    entries = [_entry(each, line) for each in split(inner if name == "c" else tokens, ",")]
    labels = tuple(entry or None if isinstance(entry, str) else None for entry in entries)
    numbers = tuple(entry if isinstance(entry, float) else None for entry in entries)
    is_numeric = any(number is not None and not np.isnan(number) for number in numbers)
    if kind and (is_numeric if kind in ("label", "equal") else any(labels)):
        raise refusal(line, f"{kind}() takes {'labels' if kind in ('label', 'equal') else 'numbers'}. Correct it.")
    if any(labels):
        yield kind or "label", labels
    if kind in ("", "start", "lower", "upper") and (is_numeric or not any(labels)):
        yield kind or "value", numbers


def _entry(tokens: list[Token], line: str) -> float | str:
    if len(tokens) == 1 and tokens[0].kind in ("name", "text"):
        if (
            tokens[0].kind == "name"
            and not tokens[0].quoted
            and re.fullmatch(r"\d.*|Inf|NaN|TRUE|FALSE|NULL", tokens[0].text)
        ):
            raise refusal(line, f"{shown(tokens[0].text)} is neither a number nor a label. Correct it.")
        return np.nan if tokens[0] == Token("name", "NA") else tokens[0].text
    if not tokens or (expression := Expression.read(tokens, line)).names:
        raise refusal(line, f"it cannot be read: a modifier is a number, a label or NA. {FORMS}")
    value = float(expression.value({}).real)
    if not (value == 0 or 1e-9 <= abs(value) <= 1e9):
        raise refusal(line, f"{value:g} is too extreme a value. Use 0, or a size between 1e-9 and 1e9.")
    return value
