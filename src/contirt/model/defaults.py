"""The rows of one block: those that the user wrote, and those that the estimator's rules add."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

import numpy as np

from contirt.arrays import Array
from contirt.data.columns import locate
from contirt.data.responses import Responses
from contirt.errors import ModelError, listed, require_choice, shown
from contirt.families import Family
from contirt.model.rows import FIXED, Rows, Variables
from contirt.model.spec import Spec
from contirt.model.stated import stated_rows

Terms = Mapping[Hashable, list[int]]  # the variables that each covariate's column stands for


def template_rows(responses: Responses, spec: Spec, variables: Variables, family: Family) -> Rows:
    """Every parameter of a block, with each factor standardised."""
    terms: dict[Hashable, list[int]] = {}
    for number, (column, _) in enumerate(responses.persons.roles.covariates.terms, variables.one + 1):
        terms.setdefault(column, []).append(number)
    stated = stated_rows(spec.syntax, variables, terms, family.has_variance)
    items, factors = np.split(np.arange(variables.one), [len(variables.items)])
    # A residual covariance of zero is no parameter, and would only make its items costly.
    stated = stated[stated.acts | ~stated.is_covariance | (stated.lhs >= len(items))]
    extra, owner = np.nonzero(family.has_extras(responses).any(0))
    rows = stated.with_defaults(
        *([] if spec.syntax else [Rows.of(factors[0], "=~", items)]),
        Rows.of(items, "~~", items, family.fixed_variance),
        Rows.of(factors, "~~", factors, 1.0),
        Rows.of(items, "~1", variables.one),
        Rows.of(factors, "~1", variables.one, 0.0),
        *([Rows.of(owner, "|", variables.first_extra + extra)] if len(extra) else []),
        *(_structural_rows(stated, spec, variables, terms) if spec.syntax or terms else ()),
        *_class_rows(spec, variables),
    )
    locate(list(spec.free), variables.items, "free=", "item")
    for names in spec.free.values():
        for name in names:
            require_choice("free", name, spec.preset.parameters)
    _fix_slopes(rows, spec, variables)
    for item, given in spec.fixed.items():
        if "alpha" not in (freed := spec.free.get(item, ())):
            _fix_item(rows, spec, variables, family, item, {k: v for k, v in given.items() if k not in freed})
    return rows


def _structural_rows(stated: Rows, spec: Spec, variables: Variables, terms: Terms) -> Iterator[Rows]:
    """Covariances of factors, and the effects of covariates."""
    count, acting = len(variables.items), stated[stated.acts & ~stated.is_covariance]
    factors = np.arange(count, variables.one)
    if spec.syntax:
        _refuse_loops(acting, variables)
        if (empty := ~np.isin(factors, acting.lhs[acting.is_loading])).any():
            raise ModelError(
                f"Every loading of the factor {shown(variables.factors[empty.argmax()])} is fixed to zero, so nothing "
                "measures it. Free a loading, or remove the factor."
            )
    indicators = np.isin(factors, stated.rhs[stated.is_loading])
    # As in lavaan, factors covary if nothing predicts them, or if they are outcomes that predict nothing.
    # A path that is fixed to zero counts, and covariates= does not.
    paths = stated[~stated.is_covariance & (stated.target >= count) & (stated.source != variables.one)]
    exogenous = ~np.isin(factors, paths.target)
    final = ~exogenous & ~np.isin(factors, paths.source[~paths.is_loading]) & ~indicators
    for chosen in (factors[exogenous], factors[final]):
        first, second = np.triu_indices(len(chosen), 1)
        yield Rows.of(chosen[first], "~~", chosen[second])
    for column, numbers in terms.items():
        if column in spec.predictors and not np.isin(stated.rhs[stated.lhs >= count], numbers).any():
            yield Rows.of(factors[~indicators, None], "~", numbers)
    for item, columns in spec.direct.items():
        place = locate([item], variables.items, "direct=", "item")[0]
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


def _refuse_loops(acting: Rows, variables: Variables) -> None:
    graph: dict[Hashable, list[Hashable]] = {}
    among = acting[(acting.target >= len(variables.items)) & (acting.source < variables.one)]
    for target, source in zip(among.target, among.source, strict=True):
        graph.setdefault(variables.numbered[target].name, []).append(variables.numbered[source].name)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        raise ModelError(
            f"The factors {listed(error.args[1])} form a loop, which is not supported. Remove a path."
        ) from None


def _fix_slopes(rows: Rows, spec: Spec, variables: Variables) -> None:
    """Give every item the preset's slope, if it has one."""
    if (slope := spec.preset.slope) is None:
        return
    for statement in spec.syntax.statements if spec.syntax else ():
        if statement.op == "=~" and statement.rhs in variables.items and statement.modifier not in (None, 0, slope):
            raise statement.refuse(
                f"every loading of the {spec.preset.title} is {slope:g}. Use ct.crm(binary=...) for other slopes."
            )
    free = rows.is_loading & (rows.rhs < len(variables.items)) & (rows.free != FIXED)
    rows.free[free], rows.value[free] = FIXED, slope


def _fix_item(
    rows: Rows, spec: Spec, variables: Variables, family: Family, item: Hashable, given: Mapping[str, float]
) -> None:
    """Apply `fixed=`."""
    place, slope = variables.items.index(item), spec.preset.slope
    own: Array = np.flatnonzero(rows.target == place)
    source, loadings = rows.source[own], own[rows.is_loading[own] & rows.acts[own]]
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
    if "a" in given and family.has_variance[place]:
        values[place] = (alpha / given["a"]) ** 2
    for row, other in zip(own, source.tolist(), strict=True):
        if other in values:
            is_preset = slope is not None and rows.is_loading[row]
            if rows.written[row] and (rows.free[row] == FIXED or rows.label[row]) and not is_preset:
                raise ModelError(f"Item {shown(item)} is constrained by both model= and fixed=. Keep one of them.")
            rows.free[row], rows.value[row], rows.written[row] = FIXED, values[other], True
