"""The nested models behind the DIF tests, and the search for anchor items."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from contirt.arrays import Array
from contirt.data.items import FEWEST_RESPONSES
from contirt.errors import DataError, ModelError, shown
from contirt.inference.likelihood_ratio import RatioTest, likelihood_ratio
from contirt.inference.solution import Solution
from contirt.model.cells import CellMap
from contirt.model.parameters import Parameters
from contirt.model.rows import FIXED
from contirt.model.table import ParameterTable
from contirt.parallel import run_tasks
from contirt.workflows.common import refit
from contirt.workflows.dif_effects import Effects

FEWEST_ANCHORS = 2  # per factor; one alone could not be tested
MOST_SCANS = 8
NO_TEST = RatioTest(np.nan, 0, np.nan)
_ratio = partial(likelihood_ratio, releases_cells=True)

Freed = Mapping[Hashable, tuple[Hashable, ...]]


def _tied(table: ParameterTable) -> dict[str, Array]:
    """For each parameter, the items in which a label settles what it equals."""
    tied = Parameters(table.layout, table.flagged((table.rows.label != "") & (table.rows.free != FIXED)).cells.max(0))
    return {"alpha": np.any(tied.loadings, 1), "b": tied.intercepts, "a": tied.psi}


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """For each item that can be tested, the values of `free=` or `direct=` that release it step by step."""

    option: str  # the field of the specification
    steps: Mapping[Hashable, list[tuple[Hashable, ...]]]  # no DIF, uniform DIF, and perhaps non-uniform DIF
    shared: Solution  # the user's model, with α and b shared but for their own exceptions

    @classmethod
    def for_groups(cls, solution: Solution) -> Hypotheses:
        """Free b, then α. A parameter that `fixed=` sets, or that a label ties to another, stays as it is."""
        spec, table = solution.spec, solution.table
        equal = spec.preset.among({"alpha", "b", *spec.equal})
        # What free= has released from fixed= is an ordinary parameter, to be shared or not.
        fixed = {
            item: {name: value for name, value in values.items() if name not in spec.free.get(item, ())}
            for item, values in spec.fixed.items()
            if "alpha" not in spec.free.get(item, ())
        }
        steps: dict[Hashable, list[tuple[Hashable, ...]]] = {}
        tied = _tied(table)
        for place, item in enumerate(table.items):
            freed = spec.free.get(item, ())
            held = {*fixed.get(item, ())}
            if "alpha" not in freed:
                held |= {name for name in ("alpha", "b") if tied[name][place] and name not in freed}
                if tied["a"][place] and "a" in equal and "a" not in freed:
                    held.add("alpha")  # freeing it would free a
            if table.answered[:, place].sum() > 1 and "b" not in held:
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
        for item in table.items:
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
        answered = self.shared.table.answered
        return answered.sum(0) >= min(len(answered), 2)

    def spare_anchors(self, out: frozenset[Hashable]) -> Array:
        """Which items could leave the anchors, after `out`, with enough left on each of their factors."""
        table = self.shared.table
        loads, anchors = np.any(table.acts.loadings, 0), self.links & [item not in out for item in table.items]
        short = loads[anchors].sum(0) <= FEWEST_ANCHORS
        return anchors & ~loads[:, short].any(1) & [item in self.steps for item in table.items]

    def released(self, items: Iterable[Hashable]) -> Freed:
        """The option with these items wholly released."""
        return {**self.given, **{item: self.steps[item][-1] for item in items}}

    def fit(self, freed: Freed, near: Solution) -> Solution:
        """The model with this value of the option."""
        solution = refit(near, **{self.option: {item: names for item, names in freed.items() if names}})
        if not solution.table.one_scale:
            raise ModelError(
                "The shared items do not put every group on one scale. Each factor needs an anchor in each group: "
                "name more in anchors=, or fewer in free=."
            )
        return solution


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
    hypotheses: Hypotheses, effects: Effects, baseline: Solution, items: list[Hashable], n_jobs: int | None
) -> dict[Hashable, ItemTests]:
    """Test each item, with every other as it is in `baseline`."""
    tasks = ((hypotheses, effects, baseline, item) for item in items)
    return dict(zip(items, run_tasks(_test_item, tasks, len(items), n_jobs=n_jobs, label="Items"), strict=True))


def _test_item(hypotheses: Hypotheses, effects: Effects, baseline: Solution, item: Hashable) -> ItemTests:
    freed, models = getattr(baseline.spec, hypotheses.option), list[Solution]()
    counts = baseline.responses.item_counts[:, baseline.table.items.index(item)]
    if (counts >= FEWEST_RESPONSES).sum() < min(len(counts), 2):
        return ItemTests(is_thin=True)
    try:
        for step in hypotheses.steps[item]:
            near = baseline if step == freed.get(item, ()) or not models else models[-1]
            models.append(hypotheses.fit({**freed, item: step}, near))
    except (DataError, ModelError) as error:
        return ItemTests(failure=f"Item {shown(item)} has no test. {error}")
    if not all(model.converged for model in models):
        return ItemTests(failure=f"Item {shown(item)} has no test, because a model for it did not converge.")
    overall = _ratio(models[0], models[-1])
    if np.isnan(overall.pvalue):
        return ItemTests(failure=f"Item {shown(item)} has no test: releasing it adds nothing that can be tested.")
    parts = [_ratio(*models[:2]), _ratio(*models[1:])] if len(models) > 2 else [overall, NO_TEST]
    return ItemTests(overall, parts[0], parts[1], effects.of_item(models[-1], item))


def purify(
    hypotheses: Hypotheses, effects: Effects, level: float, n_jobs: int | None
) -> tuple[frozenset[Hashable], Solution, dict[Hashable, ItemTests]]:
    """The items that are no anchors, the model that releases them, and every item's tests against it.

    Items leave the anchors one at a time, the worst first. Dropping all that a first scan flags would fail when DIF
    runs one way, because the clean items then seem to run the other.
    """
    items, out = list(hypotheses.steps), hypotheses.suspects
    baseline = hypotheses.fit(hypotheses.released(out), hypotheses.shared)
    scanned: set[frozenset[Hashable]] = set()
    while True:
        while (worst := _most_strained(hypotheses, baseline, out)) is not None:
            if (better := _released_if_due(hypotheses, baseline, out, worst, level)) is None:
                break
            out, baseline = out | {worst}, better
        tests = scan(hypotheses, effects, baseline, items, n_jobs)
        if out in scanned or len(scanned) == MOST_SCANS:
            return out, baseline, tests
        scanned.add(before := out)
        flagged = [item for item in items if is_due(hypotheses, out - {item}, tests[item].overall, level)]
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


def is_due(hypotheses: Hypotheses, out: frozenset[Hashable], test: RatioTest, level: float) -> bool:
    """Whether a test passes Holm's next step, with the items `out` gone."""
    return test.pvalue * (len(hypotheses.steps) - len(out)) < level


def _released_if_due(
    hypotheses: Hypotheses, baseline: Solution, out: frozenset[Hashable], item: Hashable, level: float
) -> Solution | None:
    """The model with `item` released too, if it can be spared and its test is significant."""
    if not hypotheses.spare_anchors(out)[baseline.table.items.index(item)]:
        return None
    try:
        trial = hypotheses.fit(hypotheses.released(out | {item}), baseline)
    except (DataError, ModelError):  # the scan reports why
        return None
    return trial if trial.converged and is_due(hypotheses, out, _ratio(baseline, trial), level) else None


def _most_strained(hypotheses: Hypotheses, baseline: Solution, out: frozenset[Hashable]) -> Hashable | None:
    """The anchor whose constraints the likelihood pulls at hardest. One gradient ranks them all; it tests nothing."""
    table, layout, spare = baseline.table, baseline.table.layout, hypotheses.spare_anchors(out)
    if not spare.any() or (hypotheses.option == "direct" and not layout.direct):
        return None
    cells = baseline.parameters.cells
    every_cell = CellMap(Parameters(layout, np.arange(cells.size).reshape(cells.shape)), table.values)
    found = replace(baseline.problem.objective, cells=every_cell).evaluate(
        cells.ravel(), curvature=True, starts=baseline.sites
    )
    strain = Parameters(layout, (found.gradient**2 / np.maximum(found.curvature, 1e-12)).reshape(cells.shape)).coefs
    pulls = strain[:, layout.factors + 1 :] if hypotheses.option == "direct" else strain * (table.free.coefs >= 0)
    return table.items[int(np.where(spare, pulls.sum((0, 1)), -1).argmax())]
