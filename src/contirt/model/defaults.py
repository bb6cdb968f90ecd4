"""The rows of one block: those that the user wrote, and those that the estimator's rules add."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from contirt.arrays import Array
from contirt.data.columns import locate
from contirt.data.responses import Responses
from contirt.errors import ModelError, require_choice, shown
from contirt.families import Family
from contirt.model.levels import level_defaults, multilevel_rows
from contirt.model.occasions import growth_rows
from contirt.model.parser import Statement
from contirt.model.rows import FIXED, Rows, Variables
from contirt.model.spec import Spec
from contirt.model.stated import Numbers, stated_rows
from contirt.model.syntax import Between


def numbers_of(responses: Responses, variables: Variables) -> Numbers:
    """The variables that each item, factor and covariate's column stands for."""
    numbers: dict[Hashable, list[int]] = {}
    for number, (column, _) in enumerate(responses.persons.roles.covariates.terms, variables.one + 1):
        numbers.setdefault(column, []).append(number)
    named = zip((*variables.factors, *variables.items), np.append(variables.latent, variables.observed), strict=True)
    effects = zip((Between(variables.items[item]) for item in variables.effects), variables.of_effects, strict=True)
    return numbers | {name: [int(number)] for name, number in (*named, *effects)}


def block_template(
    responses: Responses, spec: Spec, variables: Variables, family: Family, block: int, statements: Sequence[Statement]
) -> Rows:
    """Every parameter of a block, of which the text has these `statements`."""
    numbers, count = numbers_of(responses, variables), len(variables.items)
    stated = stated_rows(statements, block, spec, variables, numbers, family.has_variance)
    observed, factors, carried = variables.observed, variables.latent, np.array(variables.carried, dtype=int)
    extra, owner = np.nonzero(family.has_extras(responses).any(0))
    rows = stated.with_defaults(
        *([] if spec.syntax else [Rows.of(factors[0], "=~", observed)]),
        *_single_indicators(statements, numbers, variables, family) if spec.preset.is_lavaan else (),
        *_upper_rows(responses, spec, variables, numbers, block),
        Rows.of(observed, "~~", observed, family.fixed_variance),
        Rows.of(factors, "~~", factors, spec.factor_variance(block)),
        Rows.of(observed, "~1", variables.one, spec.intercept),
        Rows.of(factors, "~1", variables.one, spec.factor_mean(block)),
        *([Rows.of(owner, "|", variables.first_extra + extra)] if len(extra) else []),
        *(_carrier_rows(carried, variables) if len(carried) else ()),
        *(_covariance_rows(statements, spec, variables, numbers) if spec.syntax else ()),
        *(_covariate_rows(stated, spec, variables, numbers) if variables.covariates else ()),
        *_class_rows(spec, variables),
    )
    if spec.syntax:
        _refuse_unmeasured(rows, variables)
        # A residual covariance of zero is no parameter, and would only make its items costly.
        rows = rows[rows.acts | ~rows.is_covariance | (rows.lhs >= count) | (rows.lhs == rows.rhs) | (rows.label != "")]
    locate(list(spec.free), variables.items, "free=", "item")
    for names in spec.free.values():
        for name in names:
            require_choice("free", name, spec.preset.parameters)
    _fix_slopes(rows, spec, variables)
    for item, given in spec.fixed.items():
        if "alpha" not in (freed := spec.free.get(item, ())):
            _fix_item(rows, spec, variables, family, item, {k: v for k, v in given.items() if k not in freed})
    return rows


def _upper_rows(responses: Responses, spec: Spec, variables: Variables, numbers: Numbers, block: int) -> list[Rows]:
    """Those of what a person's occasions, or a cluster's rows, have in common."""
    timeline = responses.persons.roles.timeline
    if spec.syntax and spec.syntax.levels:
        return level_defaults(variables, numbers, spec.syntax.levels, spec.intercept)
    if spec.growth and timeline and timeline.times:
        terms = [term for column in spec.predictors for term in numbers[column]]
        return growth_rows(variables, timeline.times[block % len(timeline.times)], terms)
    terms = [term for column in spec.of_clusters for term in numbers[column]]
    return multilevel_rows(variables, terms) if variables.hidden else []


def _single_indicators(
    statements: Sequence[Statement], numbers: Numbers, variables: Variables, family: Family
) -> Iterator[Rows]:
    """A factor's only indicator has no residual, unless it measures another factor too."""
    loadings = [statement for statement in statements if statement.op == "=~"]
    sizes, uses = Counter(each.lhs for each in loadings), Counter(each.rhs for each in loadings)
    for number in (numbers[each.rhs][0] for each in loadings if sizes[each.lhs] == uses[each.rhs] == 1):
        if (item := variables.item_of[number]) < 0 or family.has_variance[item]:
            yield Rows.of(number, "~~", number, 0.0)


def _carrier_rows(carried: Array, variables: Variables) -> Iterator[Rows]:
    yield Rows.of(variables.observed[carried], "=~", carried, 1.0)
    yield Rows.of(carried, "~~", carried, 0.0)
    yield Rows.of(carried, "~1", variables.one, 0.0)


def _covariance_rows(statements: Sequence[Statement], spec: Spec, variables: Variables, numbers: Numbers) -> list[Rows]:
    assert spec.syntax is not None
    stated = {frozenset((each.lhs, each.rhs)) for each in statements if each.op == "~~"}
    pairs = [pair for pair in spec.syntax.covarying(statements) if frozenset(pair) not in stated]
    first, second = np.array([[numbers[name][0] for name in pair] for pair in pairs], dtype=int).reshape(-1, 2).T
    are_factors = np.maximum(variables.item_of[first], variables.item_of[second]) < 0
    return [Rows.of(first, "~~", second, np.where(are_factors & spec.preset.orthogonal, 0.0, np.nan))]


def _refuse_unmeasured(rows: Rows, variables: Variables) -> None:
    acting = rows[rows.acts & ~rows.is_covariance]
    if (empty := ~np.isin(variables.latent, acting.source)).any():
        raise ModelError(
            f"Every loading of the factor {shown(variables.factors[empty.argmax()])} is fixed to zero, so nothing "
            "measures it. Free a loading, or remove the factor."
        )


def _covariate_rows(stated: Rows, spec: Spec, variables: Variables, numbers: Numbers) -> Iterator[Rows]:
    """The effects that `covariates=` and `direct=` add."""
    factors = variables.latent[~np.isin(variables.latent, stated.rhs[stated.is_loading])]
    terms = {column: found for column, found in numbers.items() if found[0] > variables.one}
    for column, found in terms.items():
        is_taken = spec.growth or column in spec.of_clusters
        if (
            column in spec.predictors
            and not is_taken
            and not np.isin(stated.rhs[np.isin(stated.lhs, variables.latent)], found).any()
        ):
            yield Rows.of(factors[:, None], "~", found)
    for item, columns in spec.direct.items():
        place = variables.observed[locate([item], variables.items, "direct=", "item")[0]]
        locate(columns, terms, "direct=", "covariate")
        for column in columns:
            if ((stated.lhs == place) & np.isin(stated.rhs, terms[column]) & (stated.free == FIXED)).any():
                raise ModelError(
                    f"model= fixes the effect of {shown(column)} on {shown(item)}, and direct= frees it. Keep one."
                )
            yield Rows.of(place, "~", terms[column])


def _class_rows(spec: Spec, variables: Variables) -> Iterator[Rows]:
    if (spec.classes or 1) > 1:
        yield Rows.of(variables.membership, "~1", variables.one)
        yield Rows.of(variables.membership, "~", np.arange(variables.membership + 1, variables.first_extra))


def _fix_slopes(rows: Rows, spec: Spec, variables: Variables) -> None:
    """Give every item the preset's slope, if it has one."""
    if (slope := spec.preset.slope) is None:
        return
    for statement in spec.syntax.statements if spec.syntax else ():
        if (
            statement.op == "=~"
            and statement.rhs in variables.items
            and ({*statement.values} - {0, slope} or "label" in statement.modifiers)
        ):
            raise statement.refuse(
                f"every loading of the {spec.preset.title} is {slope:g}. Use ct.crm(binary=...) for other slopes."
            )
    free = rows.is_loading & (variables.item_of[rows.rhs] >= 0) & (rows.free != FIXED)
    rows.free[free], rows.value[free] = FIXED, slope


def _fix_item(
    rows: Rows, spec: Spec, variables: Variables, family: Family, item: Hashable, given: Mapping[str, float]
) -> None:
    """Apply `fixed=`."""
    place, slope = variables.observed[variables.items.index(item)], spec.preset.slope
    own: Array = np.flatnonzero(rows.target == place)
    source = rows.source[own]
    loadings = own[rows.is_loading[own] & rows.acts[own] & ~np.isin(rows.source[own], variables.of_effects)]
    alpha = given.get("alpha", slope)
    if alpha is None or alpha == 0 or given.get("a", alpha) * alpha <= 0 or slope not in (None, alpha):
        raise ModelError(
            f"fixed= gives {given} for item {shown(item)}. Fixing a or b needs a fixed alpha too, "
            "which is not zero, has the sign of a, and is 1 in the Rasch model."
        )
    if len(loadings) > 1 and set(given) != {"alpha"}:
        raise ModelError(f"Item {shown(item)} has several factors, so fixed= cannot set its a or b. Use model=.")
    values = dict.fromkeys(rows.source[loadings].tolist(), alpha)
    if "b" in given:
        intercept = values[variables.one] = -alpha * given["b"]
        for number, extra in enumerate(family.extras, variables.first_extra):
            if extra.name in given:
                values[number] = given[extra.name] - extra.on_intercept * intercept
    if (
        "a" in given and family.has_variance[variables.item_of[place]] and not variables.effects
    ):  # that is of two levels
        values[place] = (alpha / given["a"]) ** 2
    for row, other in zip(own, source.tolist(), strict=True):
        if other in values:
            is_preset = slope is not None and rows.is_loading[row]
            if rows.written[row] and (rows.free[row] == FIXED or rows.label[row]) and not is_preset:
                raise ModelError(f"Item {shown(item)} is constrained by both model= and fixed=. Keep one of them.")
            rows.free[row], rows.value[row], rows.written[row] = FIXED, values[other], True
