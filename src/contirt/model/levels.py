"""Two levels in one block: the factors of clusters, and one for each item's cluster effect, beside those of rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from contirt.model.rows import Rows, Variable, Variables
from contirt.model.stated import Numbers
from contirt.model.syntax import Syntax


def cluster_factors(factors: tuple[str, ...]) -> tuple[Variable, ...]:
    """Each factor's mean in a cluster."""
    return tuple(Variable("factor", f"{factor}_between") for factor in factors)


def effect_rows(variables: Variables) -> Rows:
    """A cluster effect adds to the item itself, past any carrier, so that nothing within clusters follows it."""
    return Rows.of(variables.of_effects, "=~", np.array(variables.effects, dtype=int), 1.0, written=True)


def multilevel_rows(variables: Variables, predictors: list[int]) -> list[Rows]:
    """Each factor is its cluster's mean and a row's own part. `predictors` are the clusters' covariates."""
    upper, effects = variables.of_hidden, variables.of_effects
    first, second = np.triu_indices(len(upper))
    return [
        Rows.of(upper, "=~", variables.latent, 1.0, written=True),
        Rows.of(upper[first], "~~", upper[second]),
        Rows.of(upper[:, None], "~", predictors),
        effect_rows(variables),
        Rows.of(effects, "~~", effects),
    ]


def level_defaults(variables: Variables, numbers: Numbers, levels: Sequence[Syntax], intercept: float) -> list[Rows]:
    """lavaan's: an item of both levels has its intercept at the second, and one of the second alone no other part."""
    items = [variables.items[item] for item in variables.effects]
    own, effects = np.array([numbers[item][0] for item in items], dtype=int), variables.of_effects
    alone = own[[item not in levels[0].observed for item in items]]
    return [
        effect_rows(variables),
        Rows.of(own, "~1", variables.one, 0.0),
        Rows.of(alone, "~~", alone, 0.0),
        Rows.of(effects, "~~", effects),
        Rows.of(effects, "~1", variables.one, intercept),
        *(_among_predictors(level, numbers) for level in levels),
    ]


def _among_predictors(level: Syntax, numbers: Numbers) -> Rows:
    """The part of a predictor of both levels goes freely with the covariates of its level."""
    parts, terms = (
        np.array([n for name in level.exogenous if (name in level.covariates) == given for n in numbers[name]], int)
        for given in (False, True)
    )
    return Rows.of(parts[:, None], "~", terms)
