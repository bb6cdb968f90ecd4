"""The fit that a report is about, and what the report calls its parts."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.predictors import Covariates
from contirt.data.units import Occasion
from contirt.diagnostics.fit_measures import FitMeasures
from contirt.errors import ModelError
from contirt.inference.quantities import Quantities
from contirt.inference.solution import Solution
from contirt.model.blocks import Within
from contirt.output.gathering import has_persons
from contirt.output.plots import FitPlots
from contirt.output.plots.canvas import as_text
from contirt.output.report.words import joined, named, opening, quoted, when
from contirt.scoring.model import ScoringModel

_HIDDEN = {
    "between": "cluster’s score",
    "level": "starting level",
    "slope": "rate of change",
    "curve": "curvature",
}
_SHARED = {
    "alpha": "slopes",
    "b": "locations",
    "a": "residual variances",
    "residual_covariances": "residual covariances",
    "regressions": "regressions",
    "lv_variances": "factor variances",
    "lv_covariances": "factor covariances",
    "means": "factor means",
}


class Names:
    """The words for a solution's blocks, factors and predictors."""

    def __init__(self, solution: Solution) -> None:
        self._table, self._roles = solution.table, solution.responses.persons.roles
        self._is_lavaan, self._has_classes = solution.spec.preset.is_lavaan, bool(solution.spec.classes)
        self.item = "variable" if solution.is_structural else "item"
        self.row = "row" if solution.table.has_units else "person"

    @property
    def _kinds(self) -> list[tuple[str, str]]:
        kinds = {
            ("group", "groups"): self._roles.arms,
            ("occasion", "occasions"): self._roles.timeline,
            ("class", "classes"): self._table.is_mixture,
        }
        return [kind for kind, has in kinds.items() if has]

    @property
    def block_heading(self) -> str:
        """Such as "Group" or "Group and occasion"."""
        return opening(joined(one for one, _ in self._kinds))

    @property
    def blocks(self) -> str:
        """Such as "groups" or "groups and occasions"."""
        return joined(several for _, several in self._kinds)

    @property
    def compared(self) -> str:
        """After "across": all that the items' parameters could differ by."""
        by_group = f" by {quoted(self._roles.group)}" if self._roles.arms and not self._roles.timeline else ""
        columns = self._roles.moderators.columns or (() if self.blocks else self._roles.covariates.columns)
        return joined(
            [f"the {self.blocks}{by_group}"] * bool(self.blocks) + [f"values of {named(columns)}"] * bool(columns)
        )

    def block(self, label: Hashable, name: Callable[[Hashable], str] = quoted) -> str:
        """Within a sentence."""
        if isinstance(label, Within):
            return f"class {label.number} of {name(label.group)}"
        if isinstance(label, Occasion):
            return f"{name(label.group)} at occasion {name(label.time)}"
        if self._has_classes:
            return f"class {label}"
        return (
            f"occasion {name(label)}" if self._roles.timeline and label in self._roles.timeline.labels else name(label)
        )

    def within(self, position: int) -> str:
        """Such as " in class 2", to follow a phrase; empty if there is one block."""
        blocks, is_occasion = self._table.blocks, self._roles.timeline and not self._roles.arms
        return when(len(blocks) > 1, f" {'at' if is_occasion else 'in'} {self.block(blocks[position])}")

    def block_cells(self, positions: Iterable[int]) -> list[str]:
        """A column; empty if there is one block."""
        blocks = self._table.blocks
        is_plain = len(self._kinds) == 1 and not self._has_classes
        cells = [as_text(label) if is_plain else self.block(label, as_text) for label in blocks]
        return [when(len(blocks) > 1, cells[position]) for position in positions]

    def factor(self, name: Hashable) -> str:
        """The user's name. Where both levels have that, the model has marked the upper one's."""
        stem = str(name).removesuffix("_between")
        is_marked = self._table.layout.has_levels and stem != name and stem in self._table.factors
        return f"{stem} between clusters" if is_marked else str(name)

    def score(self, factor: Hashable) -> str:
        """Within a sentence."""
        return "the score" if factor == "theta" else f"the score on {quoted(self.factor(factor))}"

    def factor_cells(self, positions: Iterable[int]) -> list[str]:
        """A column; empty if there is one factor."""
        factors = self._table.factors
        return [self.factor(factors[position]) if len(factors) > 1 else "" for position in positions]

    @cached_property
    def _own(self) -> dict[Hashable, str]:
        """The factors that the model named itself."""
        table, timeline = self._table, self._roles.timeline
        found: dict[Hashable, str] = {"theta": "score"} if "theta" in table.factors else {}
        for label in timeline.labels if timeline else ():
            found |= {
                f"{factor}[{label}]": f"{self.score(factor).removeprefix('the ')} at occasion {as_text(label)}"
                for factor in table.factors
            }
        for each in table.variables.hidden:
            factor, _, kind = str(each.name).rpartition("_")
            found[each.name] = _HIDDEN.get(kind, kind) + when(factor not in ("", "theta"), f" on {quoted(factor)}")
        return found

    @cached_property
    def _variables(self) -> dict[Hashable, str]:
        roles, found = self._roles, dict(self._own)
        for label in roles.timeline.labels if roles.timeline else ():
            found |= {f"{item}[{label}]": f"{item} at occasion {as_text(label)}" for item in self._table.items}
        for predictors in (roles.covariates, roles.class_covariates, roles.moderators):
            for term, (column, levels) in terms_of(predictors).items():
                found[term] = f"{column}: {as_text(levels[0])} against {as_text(levels[1])}" if levels else str(column)
        return found

    def variable(self, name: Hashable) -> str:
        """For a cell: a factor, item or term, from its name in the rows of the linear model."""
        return self._variables.get(name) or self.factor(name)

    def mention(self, name: Hashable) -> str:
        """The same within a sentence."""
        return f"the {self._own[name]}" if name in self._own else quoted(self.variable(name))

    def shared(self, equal: Iterable[str]) -> str:
        """What `equal` stands for."""
        own = {"alpha": "loadings", "b": "intercepts"} if self._is_lavaan else {}
        return joined((_SHARED | own).get(name, name) for name in equal)


def terms_of(predictors: Covariates) -> dict[str, tuple[Hashable, tuple[Hashable, ...]]]:
    """By each term's name: its column, and if that has levels, the term's own and the first."""
    pairs = [
        pair
        for levels in predictors.levels
        for pair in ([(each, levels[0]) for each in levels[1:]] if levels else [()])
    ]
    return {name: (column, pair) for (column, name), pair in zip(predictors.terms, pairs, strict=True)}


class Subject:
    """What every topic draws on."""

    def __init__(self, quantities: Quantities, measured: Callable[[], FitMeasures], lists_persons: bool) -> None:
        self.quantities, self.measured, self.lists_persons = quantities, measured, lists_persons
        self.solution = solution = quantities.solution
        self.table, self.spec, self.responses = solution.table, solution.spec, solution.responses
        self.coding, self.roles = solution.responses.coding, solution.responses.persons.roles
        self.names, self.has_persons = Names(solution), has_persons(solution.responses)

    @cached_property
    def model(self) -> ScoringModel:
        """For scores."""
        return ScoringModel.of(self.solution)

    @cached_property
    def plots(self) -> FitPlots:
        """They share one sample of persons."""
        return FitPlots(self.solution)

    @cached_property
    def curved(self) -> Array:
        """(items, factors): the items that have a range of responses to draw against a factor, in the first block."""
        return self.model.measures[0] & ~self.coding.unbounded[:, None]

    @property
    def drawn_factors(self) -> list[str]:
        """The first few of those factors."""
        return [self.table.factors[place] for place in np.flatnonzero(self.curved.any(0))[:6]]

    def check(self, diagnostic: Callable[[Solution], pd.DataFrame]) -> pd.DataFrame | None:
        """Its table, unless it has no form for this fit."""
        try:
            return diagnostic(self.solution) if self.has_persons else None
        except ModelError:
            return None

    @property
    def why_unchecked(self) -> str:
        """Where `check` gives nothing."""
        if self.responses.moments:
            return "Not checked, because that needs each person’s responses and only summary statistics were given."
        if not self.has_persons:
            return "Not checked, because that needs every person’s responses at once and the data are too large."
        return "Not checked, because the test does not exist for a model of this kind or size."
