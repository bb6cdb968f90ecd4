"""Differential item functioning."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array, Seed
from contirt.data.columns import as_names, locate
from contirt.errors import ModelError, listed, require_choice, require_level
from contirt.inference.multiplicity import ADJUSTMENTS, adjusted
from contirt.inference.solution import Solution
from contirt.results import Fit, announced
from contirt.workflows.common import printed, require_groups, small_group_notes, solution_of
from contirt.workflows.dif_effects import COLUMNS, Effects
from contirt.workflows.dif_pooled import purify_pooled, scan_pooled
from contirt.workflows.dif_search import Hypotheses, ItemTests, purify, scan
from contirt.workflows.drafts import Draft
from contirt.workflows.measurement import require_measurement
from contirt.workflows.permutation import Permutations

_MOST_PRINTED = 60  # items, beyond which the clearest are shown


@dataclass(frozen=True, eq=False, repr=False)
class Dif:
    """The result of `ct.dif`.

    Attributes
    ----------
    table
        A row per item. `statistic df pvalue p_adjusted flagged` are of the joint test, and `uniform_` and
        `nonuniform_` `statistic` and `pvalue` of its parts. `effect` is the mean gap in expected raw score, focal
        minus reference, at equal θ; `unsigned_effect` is the mean absolute gap; `std_effect` and
        `std_unsigned_effect` are in the item's SDs. With several focal groups they are those of the one named in
        `focal`, which has the largest. An item without a test has NaN. With `permutations=`, the joint test also has
        `pvalue_permuted` and `p_adjusted_permuted`, which then decides `flagged`.
    effects
        The four effect sizes for every (focal, item).
    test_effect
        The same for the sum of the items under `fit`, by focal group, standardised by the SD of the expected sum.
    anchors
        The items that held the scale during the tests.
    fit
        The partial model, which releases the flagged items.
    notes
        What a reader of the table must know.
    """

    table: pd.DataFrame
    effects: pd.DataFrame
    test_effect: pd.DataFrame
    anchors: tuple[Hashable, ...]
    fit: Fit
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        columns = ["statistic", "p_adjusted", "flagged", "uniform_pvalue", "nonuniform_pvalue", "effect", "std_effect"]
        columns[2:2] = ["p_adjusted_permuted"] * ("p_adjusted_permuted" in self.table)
        table = self.table[columns + ["focal"] * ("focal" in self.table)].dropna(axis=1, how="all")
        if len(table) > _MOST_PRINTED:
            table = table.dropna(subset="statistic").iloc[
                np.argsort(self.table["pvalue"].dropna().to_numpy(), kind="stable")
            ][:_MOST_PRINTED]
        title = f"DIF: {self.table['flagged'].sum()} of {self.table['pvalue'].count()} tested items flagged"
        whole = printed("Effect on the whole test", self.test_effect, self.notes)
        return f"{printed(f'{title}, against {len(self.anchors)} anchors', table)}\n\n{whole}"

    def plot(self, ax: Any = None) -> Any:
        """Draw each item's effect, with the flagged ones marked. Returns the axes."""
        from contirt.output.plots import plot_dif

        return plot_dif(self.table, ax)


def dif(
    fit: Fit,
    anchors: Any = None,
    *,
    adjust: str = "holm",
    level: float = 0.05,
    permutations: int | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Dif:
    """Test whether each item works differently between groups or occasions, or along moderators, at equal θ.

    The uniform test frees the item's b, and the non-uniform one then its α. Their joint test decides the flag. A fit
    with only covariates gets the MIMIC test instead: a direct effect of the covariates on the item.
    The tests are likelihood ratios, or score tests if the fit is pooled.

    Parameters
    ----------
    fit
        A fit with groups, occasions, moderators or covariates. The tests are scaled if it has robust errors. Items in
        its `free=`, `group_partial=` or `direct=` are tested, but are never anchors and stay released.
    anchors
        Items known to be free of DIF, which are not tested. By default they are found: items leave the anchors one
        at a time, the worst first, while their test is significant by Holm's rule. That assumes that most items
        have no DIF.
    adjust
        The correction for testing many items: `"holm"`, `"bonferroni"`, `"fdr_bh"`, `"fdr_by"` or `"none"`.
    level
        An item is flagged if its adjusted p-value is below this.
    permutations
        Repeat the joint tests this many times, against the same anchors, with the group labels or the covariates
        shuffled as in `ct.invariance`. An item is then flagged if `p_adjusted_permuted` is at most `level`. For
        `"holm"` and `"bonferroni"` that is Westfall and Young's step-down adjustment.
    random_state
        The same seed gives the same permutations.
    n_jobs
        How many items or permutations to test at once, as in joblib. It does not change the result.

    Raises
    ------
    ModelError
        If nothing is left to test, or the anchors do not link the groups.
    DataError
        If the design leaves too little to permute.
    """
    solution = solution_of(fit, "ct.dif")
    require_measurement(solution, "ct.dif")
    require_choice("adjust", adjust, ADJUSTMENTS)
    require_level(level)
    if len(solution.table.blocks) == 1 and solution.table.covariates and not solution.table.layout.moderators:
        hypotheses = Hypotheses.for_covariates(solution)
    else:
        require_groups(solution, "ct.dif", "Fit the model with group=, moderators= or covariates=.")
        hypotheses = Hypotheses.for_groups(solution)
    if not hypotheses.steps:
        raise ModelError(
            "No item is left to test: each has a fixed or labelled b, or was seen by one group only. "
            "Constrain fewer in fixed= and model=."
        )
    shuffles = Permutations.of(solution, hypotheses.option == "direct", permutations, random_state, n_jobs)
    if shuffles and 1 / (1 + shuffles.count) > level:
        raise ModelError(
            f"With permutations={shuffles.count} no p-value can reach level={level:g}, so no item could be flagged. "
            f"Give at least {np.ceil(1 / level - 1):.0f}."
        )
    effects = Effects.of(solution)
    if anchors is None:
        out, baseline, tests = (
            purify_pooled(hypotheses, effects, level) if fit.pool else purify(hypotheses, effects, level, n_jobs)
        )
    else:
        studied = _studied(hypotheses, as_names(anchors))
        out, baseline = frozenset(studied), hypotheses.fit(hypotheses.released(studied), hypotheses.start)
        tests = _scan(hypotheses, effects, baseline, studied, n_jobs)

    coding, links = solution.responses.coding, hypotheses.links
    rows = [tests.get(item, ItemTests()) for item in coding.items]
    table = _test_table(rows, coding.index)
    table.insert(3, "p_adjusted", adjusted(table["pvalue"].to_numpy(), adjust))
    table.insert(4, "flagged", table["p_adjusted"] < level)
    table.insert(5, "anchor", links & np.array([item not in out for item in coding.items]))
    of_permutations = _add_permuted(table, shuffles, hypotheses, baseline, adjust, level) if shuffles else ()
    largest, by_focal = _effect_tables(rows, effects, coding.index)
    final, kept = _partial_model(hypotheses, baseline, table, level)
    notes = _notes(table, hypotheses, kept, anchors is None)
    notes += [] if fit.pool else small_group_notes(solution, table["df"])
    if final.spec.preset != solution.spec.preset:
        notes.append("So that the markers can be tested, unit variances in the reference group set the scale.")
    if thin := [item for item, row in zip(coding.items, rows, strict=True) if row.is_thin]:
        notes.append(
            f"No test of {listed(thin, 30)}: a test takes 5 responses in each of two groups, or a covariate that "
            "varies among an item's respondents."
        )
    return Dif(
        pd.concat([table, largest], axis=1),
        by_focal,
        effects.of_test(final),
        tuple(coding.index[table["anchor"]]),
        fit if final is solution else announced(final),
        (*notes, *(row.failure for row in rows if row.failure), *of_permutations),
    )


def _scan(
    hypotheses: Hypotheses, effects: Effects | None, baseline: Draft, items: list[Hashable], n_jobs: int | None
) -> dict[Hashable, ItemTests]:
    """By likelihood ratios, or by score tests if the fit is pooled."""
    if hypotheses.shared.spec.pool:
        return scan_pooled(hypotheses, effects, baseline.finished, items)
    return scan(hypotheses, effects, baseline, items, n_jobs)


def _add_permuted(
    table: pd.DataFrame,
    shuffles: Permutations,
    hypotheses: Hypotheses,
    baseline: Draft,
    adjust: str,
    level: float,
) -> tuple[str, ...]:
    """Add the permutations' columns to `table`, let them decide its flags, and return their notes."""
    tested, columns, notes = table["pvalue"].notna().to_numpy(), np.full((2, len(table)), np.nan), tuple[str, ...]()
    if items := list(table.index[tested]):
        tests, nested = partial(_pvalues, hypotheses, items), hypotheses.nested(baseline.finished, items)
        found = shuffles.run(baseline.finished, tests, nested)
        own, notes = found.pvalues(), found.notes
        columns[:, tested] = own, found.stepped_down() if adjust in ("holm", "bonferroni") else adjusted(own, adjust)
    table.insert(4, "pvalue_permuted", columns[0])
    table.insert(5, "p_adjusted_permuted", columns[1])
    table["flagged"] = columns[1] <= level
    return notes


def _pvalues(hypotheses: Hypotheses, items: list[Hashable], baseline: Solution) -> Array:
    """Of the items' joint tests, on the data of `baseline`."""
    hypotheses = replace(hypotheses, shared=baseline)
    tests = _scan(hypotheses, None, hypotheses.start, items, n_jobs=1)
    return np.array([tests[item].overall.pvalue for item in items])


def _studied(hypotheses: Hypotheses, anchors: list[Hashable]) -> list[Hashable]:
    """The items to test against the user's anchors."""
    locate(anchors, hypotheses.shared.table.items, "anchors=", "item")
    if not anchors:
        raise ModelError("anchors= is empty. Name at least one item, or leave it out to have them found.")
    if both := [item for item in anchors if item in hypotheses.suspects]:
        raise ModelError(f"The fit releases {listed(both)}, so they cannot be anchors. Leave them out of anchors=.")
    studied = [item for item in hypotheses.steps if item not in anchors]
    if not studied:
        raise ModelError("No item is left to test, because every one is an anchor. Name fewer in anchors=.")
    return studied


def _test_table(rows: list[ItemTests], index: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame([row.overall for row in rows], index)
    table["df"] = table["df"].where(table["pvalue"].notna())
    for part in ("uniform", "nonuniform"):
        for name in ("statistic", "pvalue"):
            table[f"{part}_{name}"] = [getattr(getattr(row, part), name) for row in rows]
    return table


def _effect_tables(rows: list[ItemTests], effects: Effects, index: pd.Index) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each item's largest effect, and all of them."""
    labels = effects.labels
    lacking = np.full((len(COLUMNS), len(labels)), np.nan)
    sizes = np.array([lacking if row.effects is None else row.effects for row in rows]).transpose(2, 0, 1)
    worst = np.nan_to_num(sizes[..., COLUMNS.index("unsigned_effect")], nan=-1).argmax(0)
    largest = pd.DataFrame(sizes[worst, np.arange(len(rows))], index, COLUMNS)
    if len(labels) > 1:
        largest["focal"] = pd.Series(labels[worst], index, dtype=object).where(largest["effect"].notna())
    pairs = pd.MultiIndex([labels, index], np.indices(sizes.shape[:2]).reshape(2, -1), names=["focal", "item"])
    return largest, pd.DataFrame(sizes.reshape(-1, len(COLUMNS)), pairs, COLUMNS)


def _partial_model(
    hypotheses: Hypotheses, baseline: Draft, table: pd.DataFrame, level: float
) -> tuple[Solution, list[Hashable]]:
    """The model that releases the flagged items, and those of them that had to stay shared to hold the scale."""
    freed, kept = dict(hypotheses.given), []
    flagged = table[table["flagged"]].sort_values("pvalue", kind="stable")
    out = frozenset(table.index[~table["anchor"]])
    for item, pvalue in zip(flagged.index, flagged["nonuniform_pvalue"], strict=True):
        if item in out or hypotheses.spare_anchors(out)[hypotheses.shared.table.items.index(item)]:
            step, out = hypotheses.steps[item][2 if pvalue < level else 1], out | {item}
            freed[item] = tuple(dict.fromkeys((*freed.get(item, ()), *step)))
        else:
            kept.append(item)
    return hypotheses.shared if freed == hypotheses.given else hypotheses.fit(freed, baseline).finished, kept


def _notes(table: pd.DataFrame, hypotheses: Hypotheses, kept: list[Hashable], purified: bool) -> list[str]:
    notes, links = [], hypotheses.links
    if held := [item for item in table.index[links] if item not in hypotheses.steps]:
        notes.append(f"The b of {listed(held)} is fixed or tied by a label, so they are anchors and have no test.")
    measures = hypotheses.shared.table.indicators
    if (lone := measures & ~links).any():
        notes.append(f"Only one group saw {listed(table.index[lone])}, so there is no test.")
    if not measures.all():
        notes.append(f"No factor is measured by {listed(table.index[~measures])}, so there is no test.")
    if purified and table["flagged"].sum() >= table["pvalue"].count() / 2 > 0:
        notes.append(
            "Half or more of the items are flagged, so the data alone cannot say which are the clean ones. "
            "Judge by the effect sizes, and name anchors= on substantive grounds."
        )
    if kept:
        notes.append(f"{listed(kept)} are flagged but stay shared in the partial model, to hold its scale.")
    return notes
