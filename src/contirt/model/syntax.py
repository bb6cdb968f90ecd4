"""`model=` text read into statements.

semopy parses each line. It would drop or misread what it does not expect, so a line is first checked to be plain,
and its names are replaced by generated ones.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from contirt.data.columns import lookalike
from contirt.errors import ModelError, listed, shown
from contirt.model.semopy_access import semopy_session

_TOKEN = re.compile(
    r"""[^\S\n]+ | \#[^\n]* | (?P<end>[\n;]) | (?P<op>=~|~~|~) | (?P<mark>[+*,])
    | (?P<labels>c\(\s*[A-Za-z][\w.]*(?:\s*,\s*[A-Za-z][\w.]*)+\s*\)(?=\s*\*))
    | (?P<number>-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))
    | `(?P<quoted>(?:[^`\n]|``)+)` | (?P<name>\w[\w.]*) | (?P<other>.)""",
    re.VERBOSE,
)
# One letter per token: v a name, n a number, o an operator.
_LINE = re.compile(r"v(,v)*o([vn]\*)?[vn](\+([vn]\*)?[vn])*")
_FORMS = (
    "Write 'factor =~ item + item', 'name ~~ name', 'name ~ predictor' or 'name ~ 1', each term with at most one "
    "number, label or NA before a '*'. Put a name that has spaces or hyphens, or is a number, in `backticks`."
)
_UNSUPPORTED = {
    r":=": "Test linear functions of parameters with fit.t_test() instead.",
    r"==|[<>]": "Give parameters one label to make them equal; inequalities cannot be set.",
    r"\bc\(": "c() takes a label for each group. Say what else they share with equal= and free=.",
    r"(?i)\bstart\b": "Start values are not needed: remove them.",
}
_SCORE_COLUMNS = ("n_items", "block")  # what theta() has beside each factor and its _se


@dataclass(frozen=True)
class Statement:
    """One parameter that the user wrote. `op` is =~, ~~, ~ or ~1, whose `rhs` is None."""

    lhs: Hashable
    op: str
    rhs: Hashable
    modifier: float | str | None  # a fixed value, a label, or nothing
    line: str

    def refuse(self, problem: str) -> ModelError:
        """An error about this statement."""
        return ModelError(f"In the model line {self.line!r}: {problem}")


@dataclass(frozen=True)
class Syntax:
    """A parsed model, its names resolved to the data's columns."""

    text: str
    statements: tuple[Statement, ...]
    factors: tuple[str, ...]
    items: tuple[Hashable, ...]  # in the data's order
    covariates: tuple[Hashable, ...]

    def require_freeable(self, free: Mapping[Hashable, tuple[str, ...]]) -> None:
        """Refuse a `free=` that could have no effect, because the model fixes that parameter in every block."""
        for statement in self.statements:
            item = statement.rhs if statement.op == "=~" else statement.lhs
            name = {"=~": "alpha", "~1": "b", "~~": "a" if statement.lhs == statement.rhs else None}.get(statement.op)
            is_fixed = isinstance(statement.modifier, float) and (statement.modifier != 0 or name == "b")
            if is_fixed and name in free.get(item, ()):
                raise statement.refuse(
                    f"the value holds in every block, so free= cannot free the {name} of {shown(item)}. "
                    "Remove one of them, or fix another item."
                )


def parse_model(text: str, columns: Iterable[Hashable]) -> Syntax:
    """Read `text`, whose observed variables must be among `columns`."""
    if not isinstance(text, str):
        raise ModelError(f"model= takes text, not a {type(text).__name__}. {_FORMS}")
    written = [statement for line, tokens in _lines(text) for statement in _parse_line(line, tokens)]
    factors = tuple(dict.fromkeys(str(statement.lhs) for statement in written if statement.op == "=~"))
    if not factors:
        raise ModelError("The model defines no factor. Add a line such as 'theta =~ item1 + item2 + item3'.")
    columns = list(columns)
    known: dict[str, Hashable] = {str(column): column for column in columns}
    statements = tuple(_resolve(statement, known, factors) for statement in written)
    _check_names(statements, known, factors)
    indicators = {statement.rhs for statement in statements if statement.op == "=~"}
    predictors = dict.fromkeys(statement.rhs for statement in statements if statement.op == "~")
    items = tuple(dict.fromkeys(column for column in columns if column in indicators))
    covariates = tuple(name for name in predictors if name not in factors and name not in indicators)
    return Syntax(text, statements, factors, items, covariates)


def _check_names(statements: tuple[Statement, ...], columns: dict[str, Hashable], factors: tuple[str, ...]) -> None:
    taken = {*_SCORE_COLUMNS, *(f"{factor}_se" for factor in factors)}
    for statement in statements:
        if statement.op == "=~" and statement.lhs in taken:
            raise statement.refuse(f"theta() has another column named {shown(statement.lhs)}. Rename the factor.")
        if statement.modifier in columns or statement.modifier in factors:
            raise statement.refuse(
                f"{shown(statement.modifier)} is a variable, but before a '*' it would be a label. Join terms with "
                "'+', make a column for an interaction, or choose another label."
            )


def _lines(text: str) -> Iterator[tuple[str, list[re.Match[str]]]]:
    """Each line's text and tokens. A line goes on after an operator or a '+', and before a '+'."""
    lines: list[list[re.Match[str]]] = []
    ended = True
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "end":
            ended = ended or token[0] == ";" or lines[-1][-1].lastgroup not in ("op", "mark")
        elif token.lastgroup is not None:
            if ended and not (lines and token[0] == "+"):
                lines.append([])
            lines[-1].append(token)
            ended = False
    for tokens in lines:
        yield " ".join(text[tokens[0].start() : tokens[-1].end()].split()), tokens


def _parse_line(line: str, tokens: list[re.Match[str]]) -> list[Statement]:
    letters = {"name": "v", "labels": "v", "quoted": "v", "number": "n", "op": "o", "other": "?"}
    shape = "".join(letters.get(str(token.lastgroup), token[0]) for token in tokens)
    if not _LINE.fullmatch(shape):
        remedy = next((text for form, text in _UNSUPPORTED.items() if re.search(form, line)), _FORMS)
        raise ModelError(f"The model line {line!r} cannot be read, or uses syntax that is not supported. {remedy}")
    generated = {f"t{place}": token for place, token in enumerate(tokens)}
    plain = " ".join(name if kind in "vn" else generated[name][0] for name, kind in zip(generated, shape, strict=True))
    with semopy_session() as semopy:
        effects, _ = semopy.parser.parse_desc(plain)
    statements = [
        _statement(line, generated[lhs], op, generated[rhs], generated.get(modifier))
        for op, sides in effects.items()
        for lhs, terms in sides.items()
        for rhs, modifier in terms.items()
    ]
    # lavaan's way to free and label one parameter is 'NA*x + label*x'.
    labelled = {(s.lhs, s.rhs) for s in statements if isinstance(s.modifier, str)}
    return [s for s in statements if s.modifier is not None or (s.lhs, s.rhs) not in labelled]


def _statement(line: str, lhs: re.Match[str], op: str, rhs: re.Match[str], prefix: re.Match[str] | None) -> Statement:
    def name(token: re.Match[str]) -> str:
        return token["quoted"].replace("``", "`") if token["quoted"] else "".join(token[0].split())

    modifier: float | str | None = None
    if prefix is not None and prefix[0] != "NA":
        modifier = float(prefix[0]) if prefix["number"] else name(prefix)
    statement = Statement(name(lhs), op, name(rhs), modifier, line)
    if prefix is not None and (prefix["labels"] or prefix["quoted"]) and re.search(r"\bNA\b|^`c\(", prefix[0]):
        raise statement.refuse("c() takes a label for each group, and NA is none. Give each its own name.")
    if isinstance(modifier, float) and not (modifier == 0 or 1e-6 <= np.abs(modifier) <= 1e6):
        raise statement.refuse(f"{modifier:g} is too extreme a value. Use 0, or a size between 1e-6 and 1e6.")
    if not rhs["number"]:
        return statement
    if op != "~" or rhs[0] != "1":
        raise statement.refuse(f"the number {rhs[0]} stands where a name should. {_FORMS}")
    return Statement(name(lhs), "~1", None, modifier, line)


def _resolve(statement: Statement, columns: dict[str, Hashable], factors: tuple[str, ...]) -> Statement:
    def column(name: Hashable) -> Hashable:
        if name in factors and name in columns:
            raise statement.refuse(f"{shown(name)} is both a factor and a column. Give the factor another name.")
        if name is None or name in factors:
            return name
        if name not in columns:
            near = lookalike(name, [*columns, *factors])
            hint = f"The columns are {listed(columns)}." if near is None else f"Did you mean `{near}`?"
            raise statement.refuse(f"{shown(name)} is neither a column nor a factor. {hint}")
        return columns[str(name)]

    return Statement(column(statement.lhs), statement.op, column(statement.rhs), statement.modifier, statement.line)
