"""Arithmetic on labels, for `:=` and constraints. It is read into a list of steps, and never run as code."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from contirt.arrays import Array
from contirt.errors import listed, shown
from contirt.model.tokens import MOST_NESTING, Token, refusal

MOST_TOKENS = 2000


def _qnorm(p: Array) -> Array:
    z = ndtri(p.real)
    return z + 1j * p.imag * np.sqrt(2 * np.pi) * np.exp(z * z / 2)


def _power(base: Array, exponent: Array) -> Array:
    slope = exponent.real * base.real ** (exponent.real - 1)
    value = base.real**exponent.real
    by_exponent = np.where(exponent.imag == 0, 0.0, exponent.imag * value * np.log(base.real))
    return value + 1j * (np.where(base.imag == 0, 0.0, base.imag * slope) + by_exponent)


def _positive(x: Array) -> Array:
    return np.where(x.real >= 0, x, np.nan)


# All take complex numbers, whose tiny imaginary parts carry derivatives.
FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "abs": lambda x: x * np.sign(x.real),
    "sqrt": lambda x: np.sqrt(_positive(x)),
    "exp": np.exp,
    "log": lambda x: np.log(_positive(x)),
    "log10": lambda x: np.log10(_positive(x)),
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "atanh": lambda x: np.arctanh(np.where(abs(x.real) < 1, x, np.nan)),
    "plogis": lambda x: 1 / (1 + np.exp(-x)),
    "qlogis": lambda x: np.log(_positive(x / (1 - x))),
    "pnorm": ndtr,
    "qnorm": _qnorm,
}
_OPERATORS: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": _power}

Step = tuple[str, Any]  # a number, name, function or operator, in the order of evaluation


@dataclass(frozen=True)
class Expression:
    """Steps for a stack machine, and the line that they came from."""

    steps: tuple[Step, ...]
    line: str

    @classmethod
    def read(cls, tokens: Sequence[Token], line: str) -> Expression:
        """With R's precedence."""
        if len(tokens) > MOST_TOKENS:
            raise refusal(line, f"an expression has over {MOST_TOKENS:,} parts. Define parts of it by :=.")
        reader = _Reader(tokens, line)
        reader.sum(0)
        if reader.ahead:
            raise reader.unexpected()
        return cls(tuple(reader.steps), line)

    @property
    def names(self) -> list[str]:
        """The labels and defined parameters that it uses."""
        return [value for kind, value in self.steps if kind == "name"]

    def minus(self, other: Expression) -> Expression:
        """This less `other`."""
        return Expression((*self.steps, *other.steps, ("operator", "-")), self.line)

    def text(self, names: Mapping[str, str]) -> str:
        """As R reads it, with these in place of its names."""
        stack: list[str] = []
        for kind, value in self.steps:
            if kind == "operator":
                stack[-2:] = [f"({stack[-2]} {value} {stack[-1]})"]
            elif kind == "function":
                stack[-1] = f"{value}({stack[-1]})"
            else:
                stack.append(names[value] if kind == "name" else f"({value!r})" if value < 0 else repr(value))
        return stack[0]

    @np.errstate(all="ignore")
    def value(self, names: Mapping[str, Array]) -> Array:
        """A complex array; NaN where it is undefined."""
        stack: list[Array] = []
        for kind, value in self.steps:
            if kind == "operator":
                stack[-2:] = [_OPERATORS[value](*stack[-2:])]
            elif kind == "function":
                stack[-1] = FUNCTIONS[value](stack[-1])
            else:
                stack.append(np.asarray(names[value] if kind == "name" else value, dtype=complex))
        return stack[0]


class _Reader:
    def __init__(self, tokens: Sequence[Token], line: str) -> None:
        self.ahead, self.line, self.steps = list(reversed(tokens)), line, list[Step]()

    def unexpected(self) -> ValueError:
        found = f"{shown(self.ahead[-1].text)} cannot stand there" if self.ahead else "the expression ends too soon"
        return refusal(self.line, f"{found}. Write arithmetic on labels and numbers, with + - * / ^ and parentheses.")

    def takes(self, *marks: str) -> str:
        return self.ahead.pop().text if self.ahead and self.ahead[-1].is_mark(*marks) else ""

    def sum(self, depth: int) -> None:
        self.product(depth)
        while mark := self.takes("+", "-"):
            self.product(depth)
            self.steps.append(("operator", mark))

    def product(self, depth: int) -> None:
        self.power(depth)
        while mark := self.takes("*", "/"):
            self.power(depth)
            self.steps.append(("operator", mark))

    def power(self, depth: int) -> None:
        if depth > MOST_NESTING:
            raise refusal(self.line, f"the expression nests over {MOST_NESTING} deep. Define parts of it by :=.")
        if sign := self.takes("+", "-"):
            self.steps.append(("number", 0.0))
            self.power(depth + 1)
            self.steps.append(("operator", sign))
            return
        self.atom(depth)
        if len(self.ahead) > 1 and all(token.is_mark("*") for token in self.ahead[-2:]):
            self.ahead[-2:] = [Token("mark", "^")]
        if self.takes("^"):
            self.power(depth + 1)
            self.steps.append(("operator", "^"))

    def atom(self, depth: int) -> None:
        if self.takes("("):
            self.enclosed(depth)
            return
        if not self.ahead or self.ahead[-1].kind not in ("number", "name"):
            raise self.unexpected()
        kind, text, _ = self.ahead.pop()
        if kind == "name" and self.takes("("):
            if text not in FUNCTIONS:
                raise refusal(self.line, f"{shown(text)} is not a function here. Use {listed(FUNCTIONS, 20)}.")
            self.enclosed(depth)
            kind = "function"
        self.steps.append((kind, float(text) if kind == "number" else text))

    def enclosed(self, depth: int) -> None:
        self.sum(depth + 1)
        if not self.takes(")"):
            raise self.unexpected()
