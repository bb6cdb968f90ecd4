"""A model's text cut into lines of tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from contirt.errors import ModelError

MOST_CHARACTERS = 200_000
MOST_NESTING = 30

_TOKEN = re.compile(
    r"""[^\S\n]+ | [\#!][^\n]* | (?P<end>[\n;])
    | (?P<op>=[ ]?~ | ~\*~ | ~[ ]?~ | <~ | \|~ | ~ | := | == | [<>]=? | \|)
    | (?P<number>(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?(?![\w.]))
    | `(?P<quoted>(?:[^`\n]|``)+)` | (?P<name>[\w.]+)
    | ["'\u201c\u2018](?P<text>[^"'\u201c\u201d\u2018\u2019\n]*+)["'\u201d\u2019] | (?P<mark>.)""",
    re.VERBOSE,
)
# What a text gets in place of these signs when it is copied from a typeset page.
_TYPESET = str.maketrans("\u02dc\u223c\u2212\u2217\ufeff\r", "~~-* \n")
_GOES_ON = ("+", "-", "*", "/", "^", ",", "(", "?")


class Token(NamedTuple):
    """`kind` is op, number, name, text or mark. A name in backticks is never a keyword, so it is `quoted`."""

    kind: str
    text: str
    quoted: bool = False

    def is_mark(self, *marks: str) -> bool:
        """Whether it is one of these signs."""
        return self.kind == "mark" and self.text in marks


class Line(NamedTuple):
    """One formula, as it was written and as tokens."""

    text: str
    tokens: list[Token]


def refusal(line: str, problem: str) -> ModelError:
    """An error about a line of the model."""
    return ModelError(f"In the model line {line if len(line) <= 200 else line[:200] + '...'!r}: {problem}")


def lines_of(text: str) -> Iterator[Line]:
    """A formula goes on over a line break after an operator or a sign, before one, and within parentheses."""
    if len(text) > MOST_CHARACTERS:
        raise ModelError(f"The model has {len(text):,} characters, and at most {MOST_CHARACTERS:,} are read. Cut it.")
    lines: list[list[re.Match[str]]] = []
    gap, depth = ";", 0
    for found in _TOKEN.finditer(text.translate(_TYPESET)):
        if found.lastgroup == "end":
            gap = gap if gap == ";" else found[0]
        elif found.lastgroup is not None:
            if gap == ";" or (gap and depth <= 0 and not _goes_on(lines[-1][-1], found)):
                lines.append([])
                depth = 0
            lines[-1].append(found)
            gap, depth = "", depth + (found[0] == "(") - (found[0] == ")")
            if depth > MOST_NESTING:
                raise refusal(
                    _written(text, lines[-1]), f"parentheses nest over {MOST_NESTING} deep. Define parts by :=."
                )
    for line in lines:
        yield Line(_written(text, line), [_token(text, found) for found in line])


def _goes_on(last: re.Match[str], first: re.Match[str]) -> bool:
    return "op" in (last.lastgroup, first.lastgroup) or last[0] in _GOES_ON or first[0] in _GOES_ON[:5]


def _written(text: str, line: list[re.Match[str]]) -> str:
    return " ".join(text[line[0].start() : line[-1].end()].split())


def _token(text: str, found: re.Match[str]) -> Token:
    kind = str(found.lastgroup)
    if kind == "quoted":
        return Token("name", text[found.start(kind) : found.end(kind)].replace("``", "`"), True)
    return Token(kind, found[kind].replace(" ", "") if kind == "op" else found[kind])


def split(tokens: Sequence[Token], *marks: str) -> list[list[Token]]:
    """The parts between these marks, where they stand outside parentheses."""
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += token.is_mark("(") - token.is_mark(")")
        if not depth and token.is_mark(*marks):
            parts.append([])
        else:
            parts[-1].append(token)
    return parts
