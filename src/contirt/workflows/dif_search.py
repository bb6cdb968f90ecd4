"""The nested models behind the DIF tests, and the search for anchor items."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from contirt.arrays import Array
from contirt.data.items import FEWEST_RESPONSES
from contirt.errors import DataError, ModelError, shown
from contirt.inference.likelihood_ratio import RatioTest
from contirt.inference.solution import Solution
from contirt.model.building import build_table
from contirt.model.parameters import Parameters
from contirt.model.rows import FIXED
from contirt.model.table import ParameterTable
from contirt.parallel import ONE_BLAS_THREAD, run_tasks
from contirt.workflows.common import refit
from contirt.workflows.curvature import Scope, each_free
from contirt.workflows.dif_effects import Effects
from contirt.workflows.drafts import Draft, is_significant, ratio
from contirt.workflows.measurement import sharing_indicators
from contirt.workflows.permutation_linear import Nested

FEWEST_ANCHORS = 2  # per factor; one alone could not be tested
MOST_SCANS = 8
_RELEASES_PER_GUIDE = 7  # after which a new curvature saves the climbs more than it costs
NO_TEST = RatioTest(np.nan, 0, np.nan)

Freed = Mapping[Hashable, tuple[Hashable, ...]]


def _tied(table: ParameterTable) -> dict[str, Array]:
    """For each parameter, the items in which a label settles what it equals."""
    tied = Parameters(table.layout, table.flagged((table.rows.label != "") & (table.rows.free != FIXED)).cells.max(0))
    return {"alpha": np.any(tied.loadings, 1), "b": tied.intercepts, "a": tied.psi}


def _links(table: ParameterTable) -> Array:
    """The indicators that persons of more than one kind saw."""
    return table.indicators & (table.answered.sum(0) >= _fewest_blocks(table))


def _fewest_blocks(table: ParameterTable) -> int:
    """In which an item must be seen for a test."""
    return 1 if table.layout.moderators else min(len(table.blocks), 2)


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """For each item that can be tested, the values of `free=` or `direct=` that release it step by step."""

    option: str  # the field of the specification
    steps: Mapping[Hashable, list[tuple[Hashable, ...]]]  # no DIF, uniform DIF, and perhaps non-uniform DIF
    shared: Solution  # the user's model, with α and b shared but for their own exceptions

    @classmethod
    def for_groups(cls, solution: Solution) -> Hypotheses:
        """Free b, then α. A parameter that `fixed=` sets, or that a label ties to another, stays as it is."""
        equal = solution.spec.preset.among({"alpha", "b", *solution.spec.equal})
        solution = sharing_indicators(solution, equal) if solution.spec.preset.is_lavaan else solution
        spec, table = solution.spec, solution.table
        # What free= has released from fixed= is an ordinary parameter, to be shared or not.
        fixed = {
            item: {name: value for name, value in values.items() if name not in spec.free.get(item, ())}
            for item, values in spec.fixed.items()
            if "alpha" not in spec.free.get(item, ())
        }
        steps: dict[Hashable, list[tuple[Hashable, ...]]] = {}
        tied, links = _tied(table), _links(table)
        for place, item in enumerate(table.items):
            freed = spec.free.get(item, ())
            held = {*fixed.get(item, ())}
            if "alpha" not in freed:
                held |= {name for name in ("alpha", "b") if tied[name][place] and name not in freed}
                if tied["a"][place] and "a" in equal and "a" not in freed:
                    held.add("alpha")  # freeing it would free a
            if links[place] and "b" not in held:
                kept = ("a",) if "a" in freed else ()
                steps[item] = [kept, (*kept, "b")]
                if "alpha" in equal and "alpha" not in held:
                    steps[item].append(("alpha",))
        return cls("free", steps, refit(solution, equal=equal, fixed=fixed))

    @classmethod
    def for_covariates(cls, solution: Solution) -> Hypotheses:
        """Give the item a direct effect of every covariate that predicts a factor."""
        table, spec, first = solution.table, solution.spec, solution.table.layout.factors + 1
        terms = solution.responses.persons.roles.covariates.terms
        predicts = map(np.any, table.acts.paths[0, :, first:].T)
        columns = tuple(dict.fromkeys(column for (column, _), acts in zip(terms, predicts, strict=True) if acts))
        if not columns:
            raise ModelError("No covariate predicts a factor, so DIF cannot be told from a true gap. Use covariates=.")
        steps: dict[Hashable, list[tuple[Hashable, ...]]] = {}
        for item in compress(table.items, table.indicators):
            # With a fixed b, a direct effect would turn about the covariate's zero, and so test a shift of b instead.
            anchored = "b" in spec.fixed.get(item, ()) and not {"alpha", "b"} & {*spec.free.get(item, ())}
            if anchored and item not in spec.direct:
                continue
            kept = tuple(column for column in spec.direct.get(item, ()) if column not in columns)
            steps[item] = [kept, (*kept, *columns)]
        return cls("direct", steps, solution)

    @cached_property
    def given(self) -> Freed:
        """The user's own exceptions."""
        return getattr(self.shared.spec, self.option)

    @cached_property
    def suspects(self) -> frozenset[Hashable]:
        """The items that the user's model releases already, which are never anchors."""
        table = self.shared.table
        in_syntax = np.any(table.flagged(table.rows.written).coefs[0, table.layout.factors + 1 :], 0) & (
            self.option == "direct"
        )
        return frozenset(
            item
            for place, item in enumerate(table.items)
            if item in self.steps and (set(self.given.get(item, ())) - set(self.steps[item][0]) or in_syntax[place])
        )

    @cached_property
    def links(self) -> Array:
        """Which items could be anchors: with groups, those that more than one saw."""
        return _links(self.shared.table)

    def spare_anchors(self, out: frozenset[Hashable]) -> Array:
        """Which items could leave the anchors, after `out`, with enough left on each of their factors."""
        table = self.shared.table
        loads, anchors = table.measures.max(0), self.links & [item not in out for item in table.items]
        short = loads[anchors].sum(0) <= FEWEST_ANCHORS
        return anchors & ~loads[:, short].any(1) & [item in self.steps for item in table.items]

    def released(self, items: Iterable[Hashable]) -> Freed:
        """The option with these items wholly released."""
        return {**self.given, **{item: self.steps[item][-1] for item in items}}

    @cached_property
    def start(self) -> Draft:
        """`shared`, from which the other models are reached."""
        shared = self.shared
        try:
            widest = build_table(shared.responses, replace(shared.spec, **self._changes(self.released(self.steps))))
        except ModelError:  # it is too large, though each item's models need not be
            widest = shared.table
        return Draft(shared, Scope.of(shared, widest))

    def nested(self, baseline: Solution, items: list[Hashable]) -> Nested:
        """The items' joint tests. Each has `baseline` at one end."""
        freed, specs, tests = getattr(baseline.spec, self.option), [baseline.spec], []
        for place, item in enumerate(items, 1):
            is_out = freed.get(item, ()) == self.steps[item][-1]
            specs.append(
                replace(baseline.spec, **self._changes({**freed, item: self.steps[item][0 if is_out else -1]}))
            )
            tests.append((place, 0, 0) if is_out else (0, place, 0))
        return Nested(specs, tests)

    def _changes(self, freed: Freed) -> dict[str, Any]:
        return {self.option: {item: names for item, names in freed.items() if names}}

    def fit(self, freed: Freed, near: Draft, *, roughly: bool = False) -> Draft:
        """The model with this value of the option."""
        found = near.changed(roughly=roughly, **self._changes(freed))
        if not found.estimates.table.one_scale:
            raise ModelError(
                "The shared items do not put every group on one scale. Each factor needs an anchor in each group: "
                "name more in anchors=, or fewer in free=."
            )
        return found

    def stepped(self, item: Hashable, steps: list[tuple[Hashable, ...]], baseline: Draft) -> list[Draft]:
        """The models with the item at each of these steps, and every other as it is in `baseline`."""
        freed, models = getattr(baseline.estimates.spec, self.option), [baseline]
        way = -1 if freed.get(item, ()) == steps[-1] else 1  # each starts from its neighbour
        for step in steps[::way]:
            models.append(self.fit({**freed, item: step}, models[-1]))
        return models[1:][::way]


@dataclass(frozen=True, eq=False)
class ItemTests:
    """One item's tests, and its (signed and unsigned, contrasts) effects."""

    overall: RatioTest = NO_TEST
    uniform: RatioTest = NO_TEST
    nonuniform: RatioTest = NO_TEST
    effects: Array | None = None
    failure: str | None = None
    is_thin: bool = False  # whether it has too few responses for a test


def scan(
    hypotheses: Hypotheses, effects: Effects | None, baseline: Draft, items: list[Hashable], n_jobs: int | None
) -> dict[Hashable, ItemTests]:
    """Test each item, with every other as it is in `baseline`. Without `effects` it gets the joint test alone."""
    with ONE_BLAS_THREAD:
        baseline.prepare()
    tasks = ((hypotheses, effects, baseline, item) for item in items)
    return dict(zip(items, run_tasks(_test_item, tasks, len(items), n_jobs=n_jobs, label="Items"), strict=True))


def _test_item(hypotheses: Hypotheses, effects: Effects | None, baseline: Draft, item: Hashable) -> ItemTests:
    table = baseline.estimates.table
    counts = baseline.estimates.responses.item_counts[:, table.items.index(item)]
    if (counts >= FEWEST_RESPONSES).sum() < _fewest_blocks(table):
        return ItemTests(is_thin=True)
    steps = hypotheses.steps[item]
    try:
        models = hypotheses.stepped(item, steps if effects else [steps[0], steps[-1]], baseline)
        if not all(model.estimates.converged for model in models):
            return ItemTests(failure=f"Item {shown(item)} has no test, because a model for it did not converge.")
        overall = ratio(models[0], models[-1])
        parts = (
            [ratio(models[0], models[1], models[2]), ratio(models[1], models[2])]
            if len(models) > 2
            else [overall, NO_TEST]
        )
    except (DataError, ModelError) as error:
        return ItemTests(failure=f"Item {shown(item)} has no test. {error}")
    if np.isnan(overall.pvalue):
        return ItemTests(failure=f"Item {shown(item)} has no test: releasing it adds nothing that can be tested.")
    if effects is None:
        return ItemTests(overall)
    return ItemTests(overall, parts[0], parts[1], effects.of_item(models[-1].estimates, item))


def purify(
    hypotheses: Hypotheses, effects: Effects, level: float, n_jobs: int | None
) -> tuple[frozenset[Hashable], Draft, dict[Hashable, ItemTests]]:
    """The items that are no anchors, the model that releases them, and every item's tests against it.

    Items leave the anchors one at a time, the worst first. Dropping all that a first scan flags would fail when DIF
    runs one way, because the clean items then seem to run the other.
    """
    items, out = list(hypotheses.steps), hypotheses.suspects
    baseline = hypotheses.fit(hypotheses.released(out), hypotheses.start)
    scanned: set[frozenset[Hashable]] = set()
    while True:
        while (worst := _most_strained(hypotheses, baseline.estimates, out)) is not None:
            if (better := _released_if_due(hypotheses, baseline, out, worst, level)) is None:
                break
            out, baseline = out | {worst}, better
        baseline = baseline.settled
        tests = scan(hypotheses, effects, baseline, items, n_jobs)
        if out in scanned or len(scanned) == MOST_SCANS:
            return out, baseline, tests
        scanned.add(before := out)
        flagged = [item for item in items if tests[item].overall.pvalue < holm_level(hypotheses, out - {item}, level)]
        tested_against = baseline
        cleared = {item for item in out - hypotheses.suspects if item not in flagged and not tests[item].failure}
        if cleared:
            out = out - cleared
            baseline = hypotheses.fit(hypotheses.released(out), baseline)
        for item in sorted(flagged, key=lambda item: (tests[item].overall.pvalue, -tests[item].overall.statistic)):
            if item not in out and (better := _released_if_due(hypotheses, baseline, out, item, level)):
                out, baseline = out | {item}, better
        if out == before:
            return out, tested_against, tests


def holm_level(hypotheses: Hypotheses, out: frozenset[Hashable], level: float) -> float:
    """The level of Holm's next step, with the items `out` gone."""
    return level / max(len(hypotheses.steps) - len(out), 1)


def _released_if_due(
    hypotheses: Hypotheses, baseline: Draft, out: frozenset[Hashable], item: Hashable, level: float
) -> Draft | None:
    """The model with `item` released too, if it can be spared and its test is significant."""
    if not hypotheses.spare_anchors(out)[baseline.estimates.table.items.index(item)]:
        return None
    if len(out) % _RELEASES_PER_GUIDE == 0:
        baseline.prepare()
    try:
        trial = hypotheses.fit(hypotheses.released(out | {item}), baseline, roughly=True)
        is_due = is_significant(baseline, trial, holm_level(hypotheses, out, level))
    except (DataError, ModelError):  # the scan reports why
        return None
    return trial if is_due else None


def _most_strained(hypotheses: Hypotheses, baseline: Solution, out: frozenset[Hashable]) -> Hashable | None:
    """The anchor whose constraints the likelihood pulls at hardest. One gradient ranks them all; it tests nothing."""
    table, layout, spare = baseline.table, baseline.table.layout, hypotheses.spare_anchors(out)
    if not spare.any() or (hypotheses.option == "direct" and not layout.direct):
        return None
    chosen, first = layout.filled(False, len(table.blocks)), layout.factors + 1
    if hypotheses.option == "direct":
        chosen.coefs[:, first:] = True
    else:
        chosen.coefs[:] = table.free.coefs >= 0
        chosen.trends.coefs[:] = chosen.coefs[:, None]
    cells = each_free(chosen.cells, baseline.parameters)
    objective = baseline.problem.objective_of(cells, None)
    found = objective.evaluate(cells.average(baseline.parameters), curvature=True, starts=baseline.sites)
    strain = Parameters(layout, np.append(found.gradient**2 / np.maximum(found.curvature, 1e-12), 0)[cells.free.cells])
    pulls = strain.coefs.sum((0, 1)) + strain.trends.coefs.sum((0, 1, 2))
    return table.items[int(np.where(spare, pulls, -1).argmax())]
