"""A model's text with its names resolved to the data's columns, and the part that each variable plays."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

from contirt.data.columns import lookalike
from contirt.errors import ModelError, listed, shown
from contirt.model.parser import Parsed, Statement, parse
from contirt.model.tokens import refusal

_SCORE_COLUMNS = ("n_items", "block")  # what theta() has beside each factor and its _se


@dataclass(frozen=True)
class Between:
    """What an item's name stands for at the second level: its cluster effect."""

    item: Hashable

    def __repr__(self) -> str:
        return repr(self.item)


@dataclass(frozen=True)
class Syntax(Parsed):
    """Observed variables are `covariates`, which the likelihood takes as given, or `items`, which it describes."""

    text: str
    observed: tuple[Hashable, ...]  # in the data's order
    indicators: frozenset[Hashable]
    exogenous: tuple[Hashable, ...]  # the observed ones that predict, and of which nothing else is said
    covariates: tuple[Hashable, ...]  # those of them that are taken as given
    also_carried: tuple[Hashable, ...] = ()
    levels: tuple[Syntax, ...] = ()  # each as a text of its own, if it has two

    @cached_property
    def items(self) -> tuple[Hashable, ...]:
        """In the data's order."""
        return tuple(name for name in self.observed if name not in self.covariates)

    @cached_property
    def sections(self) -> dict[str | None, tuple[Statement, ...]]:
        """The statements of each `group:` block, or all under None."""
        names = dict.fromkeys(statement.group for statement in self.statements)
        return {name: tuple(each for each in self.statements if each.group == name) for name in names}

    @cached_property
    def varies(self) -> bool:
        """Whether it says different things of different blocks."""
        lengths = (len(entries) for each in self.statements for entries in each.modifiers.values())
        return None not in self.sections or max(lengths, default=1) > 1

    def of_blocks(self, blocks: Sequence[Hashable], *, exactly: bool) -> list[tuple[Statement, ...]]:
        """The statements of each block. Unless `exactly`, the text may be for more blocks."""
        for statement in self.statements if exactly else ():
            if wrong := [count for count in map(len, statement.modifiers.values()) if count not in (1, len(blocks))]:
                raise statement.refuse(
                    f"c() has {wrong[0]} entries, and the model has {len(blocks)} groups or classes. "
                    "Give one for each, the reference's first."
                )
        if None in self.sections:
            return [self.statements] * len(blocks)
        # lavaan goes by the blocks' order alone, so a name that says otherwise is refused.
        names = list(self.sections)
        is_named = names in ([str(label) for label in blocks], [str(place + 1) for place in range(len(names))])
        if exactly and not (is_named and len(names) == len(blocks)):
            raise refusal(
                f"group: {names[0]}",
                f"the text has blocks for {listed(names)}, and the data's groups are {listed(blocks)}. Give group= and "
                "a block for each in that order, numbered from 1 or named by its label.",
            )
        return list(self.sections.values())[: len(blocks)]

    def covarying(self, statements: Sequence[Statement]) -> list[tuple[Hashable, Hashable]]:
        """The pairs that covary unless the text says otherwise, as in lavaan. A path that is fixed to zero counts.

        They are factors that nothing predicts; outcomes that neither predict nor measure; and exogenous items.
        """
        if self.levels:
            return [pair for level in self.levels for pair in level.covarying(level.statements)]
        measuring = {each.rhs for each in statements if each.op == "=~"}
        predicted, predicting = (
            {getattr(each, side) for each in statements if each.op == "~"} for side in ("lhs", "rhs")
        )
        sets = (
            [name for name in self.factors if name not in predicted and name not in measuring],
            [n for n in (*self.factors, *self.items) if n in predicted and n not in predicting and n not in measuring],
            [name for name in self.exogenous if name not in self.covariates],
        )
        return [pair for names in sets for pair in combinations(names, 2)]

    @cached_property
    def carried(self) -> frozenset[Hashable]:
        """The items that take part in the structure as a factor does: they predict, or covary with one that does."""
        if self.levels:
            return self.levels[0].carried
        found = {*self.factors, *(each.rhs for each in self.statements if each.op == "~")} - {*self.covariates}
        found = found | {*self.also_carried} or set(self.items[:1])
        pairs = []
        for statements in self.sections.values():
            stated = {frozenset((each.lhs, each.rhs)): not each.is_zero for each in statements if each.op == "~~"}
            every = dict.fromkeys(map(frozenset, self.covarying(statements)), True) | stated
            pairs += [pair for pair, acts in every.items() if acts]
        while joined := [pair for pair in pairs if pair & found and pair - found]:
            found = found.union(*joined)
        return frozenset(found - {*self.factors})

    def require_freeable(self, free: Mapping[Hashable, tuple[str, ...]]) -> None:
        """Refuse a `free=` that could have no effect, because the model fixes that parameter in every block."""
        for statement in self.statements:
            item = statement.rhs if statement.op == "=~" else statement.lhs
            name = {"=~": "alpha", "~1": "b", "~~": "a" if statement.lhs == statement.rhs else None}.get(statement.op)
            if any(value != 0 or name == "b" for value in statement.values) and name in free.get(item, ()):
                raise statement.refuse(
                    f"the value holds in every block, so free= cannot free the {name} of {shown(item)}. "
                    "Remove one of them, or fix another item."
                )


def parse_model(text: str, columns: Iterable[Hashable]) -> Syntax:
    """Read `text`, whose observed variables must be among `columns`. Every exogenous one is taken as given."""
    parsed, known = parse(text), dict[str, Hashable]({str(column): column for column in columns})
    if not parsed.statements:
        raise ModelError("The model defines no factor or regression. Add a line such as 'f =~ item1 + item2 + item3'.")
    names = known | {name: name for name in parsed.products}
    parsed = replace(parsed, statements=tuple(_resolve(statement, names, parsed) for statement in parsed.statements))
    syntax = (_of_two_levels if parsed.statements[0].level else _with_parts)(parsed, text, names)
    statements, factors = syntax.statements, syntax.factors
    _check_sections(syntax)
    taken = {*_SCORE_COLUMNS, *(f"{factor}_se" for factor in factors)}
    for statement in statements:
        if statement.op == "=~" and statement.lhs in taken:
            raise statement.refuse(f"theta() has another column named {shown(statement.lhs)}. Rename the factor.")
    return syntax


def _with_parts(parsed: Parsed, text: str, names: Mapping[str, Hashable]) -> Syntax:
    statements, factors = parsed.statements, set(parsed.factors)
    used = {name for each in statements for name in (each.lhs, each.rhs)} - factors - {None}
    described = {each.lhs for each in statements} | {each.rhs for each in statements if each.op != "~"}
    # As in lavaan, the product of a variable that the model describes is described too.
    described |= {name for name, parts in parsed.products.items() if described & {names[part] for part in parts}}
    exogenous = tuple(dict.fromkeys(each.rhs for each in statements if each.rhs in used and each.rhs not in described))
    return Syntax(
        *(statements, parsed.factors, parsed.products, parsed.definitions, parsed.constraints),
        text=text,
        observed=tuple(name for name in names.values() if name in used),
        indicators=frozenset(each.rhs for each in statements if each.op == "=~") - factors,
        exogenous=exogenous,
        covariates=exogenous,
    )


def _of_two_levels(parsed: Parsed, text: str, names: Mapping[str, Hashable]) -> Syntax:
    """A predictor of one level alone is a covariate. Any other variable has a part at each level that names it."""
    parts = []
    for level in (1, 2):
        if not (own := tuple(each for each in parsed.statements if each.level == level)):
            raise refusal(
                f"level: {3 - level}", f"the text says nothing of level {level}. Give it a block, such as 'y ~~ y'."
            )
        used = {name for each in own for name in (each.lhs, each.rhs)}
        parts.append(
            _with_parts(
                replace(parsed, statements=own, factors=tuple(f for f in parsed.factors if f in used)), text, names
            )
        )
    within, between = parts
    both = {*within.observed} & {*between.observed}
    covariates = tuple(name for name in (*within.exogenous, *between.exogenous) if name not in both)
    renamed: dict[Hashable, Hashable] = {name: Between(name) for name in between.observed if name not in covariates}
    renamed |= {factor: f"{factor}_between" for factor in between.factors if factor in within.factors}

    def second(some: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(renamed.get(name, name) for name in some)

    statements = tuple(
        replace(each, lhs=renamed.get(each.lhs, each.lhs), rhs=renamed.get(each.rhs, each.rhs))
        for each in between.statements
    )
    renames: dict[str, Any] = {name: second(getattr(between, name)) for name in ("factors", "observed", "exogenous")}
    levels = (
        replace(within, covariates=covariates),
        replace(between, statements=statements, covariates=covariates, **renames),
    )
    return replace(
        within,
        statements=within.statements + statements,
        factors=within.factors + levels[1].factors,
        observed=tuple(name for name in names.values() if name in {*within.observed, *between.observed}),
        indicators=within.indicators | between.indicators,
        exogenous=covariates,
        covariates=covariates,
        levels=levels,
    )


def refuse_variables_as_labels(syntax: Syntax, variables: Collection[Hashable]) -> None:
    """'x*z' is more likely meant as a product than as z with the label x."""
    for statement in syntax.statements:
        for label in statement.modifiers.get("label", ()):
            if label is not None and (label in variables or label in syntax.factors):
                raise statement.refuse(
                    f"{shown(label)} is a variable, but before a '*' it would be a label. Join terms with '+', "
                    "write a product of two columns as 'x:z', or choose another label."
                )


def _check_sections(syntax: Syntax) -> None:
    """The blocks of one model share their variables."""

    def parts(statements: Sequence[Statement]) -> set[tuple[Hashable, bool]]:
        described = {each.lhs for each in statements} | {each.rhs for each in statements if each.op != "~"}
        names = {name for each in statements for name in (each.lhs, each.rhs)} - {None}
        return {(name, name in described or name in syntax.factors) for name in names}

    first, *others = syntax.sections.values()
    for statements in others:
        if differing := parts(first) ^ parts(statements):
            raise refusal(
                f"group: {statements[0].group}",
                f"{listed(sorted({str(name) for name, _ in differing}))} must be in every block, and be exogenous in "
                "all or in none. Write it in each, with a path fixed to 0 where it has none.",
            )


def _resolve(statement: Statement, columns: dict[str, Hashable], parsed: Parsed) -> Statement:
    def column(name: Hashable) -> Hashable:
        if name in parsed.factors and name in columns:
            raise statement.refuse(f"{shown(name)} is both a factor and a column. Give the factor another name.")
        if name is None or name in parsed.factors:
            return name
        if name not in columns:
            near = lookalike(name, [*columns, *parsed.factors])
            hint = f"The columns are {listed(columns)}." if near is None else f"Did you mean `{near}`?"
            raise statement.refuse(f"{shown(name)} is neither a column nor a factor. {hint}")
        if any(column(part) in parsed.factors for part in parsed.products.get(str(name), ())):
            raise statement.refuse("a product with a factor is not supported. Only columns can be multiplied.")
        return columns[str(name)]

    return replace(statement, lhs=column(statement.lhs), rhs=column(statement.rhs))
