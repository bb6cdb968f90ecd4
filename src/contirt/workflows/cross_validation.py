"""Comparing fits by how they predict persons whom they were not fitted to."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from contirt.arrays import Array, Seed
from contirt.data.responses import Responses
from contirt.diagnostics.held_out import log_chances, squared_errors
from contirt.errors import DataError, ModelError, require_count, seeded, shown
from contirt.estimation.estimate import estimate
from contirt.inference.solution import Solution
from contirt.parallel import require_jobs, run_tasks
from contirt.results import Fit
from contirt.scoring.model import ScoringModel
from contirt.workflows.common import fit_labels, printed, solution_of
from contirt.workflows.comparable import response_difference, step_difference
from contirt.workflows.one_climb import climbed

_FEWEST_TO_SPARE = 25  # responses to an item in a group, below which none is held out
_FEWEST_ON_A_BOUND = 8
_TOLERANCE = 1e-7  # per person


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The result of `ct.cross_validate`.

    Attributes
    ----------
    table
        A row per fit. `log_score` is the held-out log-probability per response, and higher is better. `gain` is its
        excess over the first fit's, with the standard error `gain_se`. `rmse` is in raw units.
    folds
        Each row's fold, from 1; 0 for one that was never held out.
    notes
        What a reader of the table must know.
    """

    table: pd.DataFrame
    folds: pd.Series
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return printed(f"Held-out prediction, in {self.folds.max()} folds", self.table, self.notes)


def cross_validate(
    *fits: Fit,
    folds: int = 5,
    names: Sequence[Hashable] | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> CrossValidation:
    """Refit each model without a share of the persons at a time, and see how it predicts their responses.

    Every response counts as an interval of one step, so fits compare whatever they make of bounds, rounding, heaps and
    style. `rmse` is of predicting each response from the person's others. Weights apply to both.

    Parameters
    ----------
    *fits
        Fits of the same responses.
    folds
        Into how many parts each group is divided. A cluster, or a person's occasions, stay in one.
    names
        A label for each fit; by default 1, 2 and so on.
    random_state
        The same seed gives the same folds.
    n_jobs
        How many refits to run at once, as in joblib. It does not change the result.

    Raises
    ------
    ModelError
        If the fits differ in their rows, responses, weights or steps.
    """
    solutions = [solution_of(fit, "ct.cross_validate") for fit in fits]
    if not fits:
        raise ModelError("ct.cross_validate needs fits. Give them as ct.cross_validate(first, second).")
    require_count("folds", folds, 2)
    require_jobs(n_jobs)
    labels, first = fit_labels(names, len(fits)), solutions[0].responses
    for label, solution in zip(labels, solutions, strict=True):
        solution.responses.require_persons("ct.cross_validate")
        if difference := _difference(first, solution.responses):
            raise ModelError(
                f"Fits {shown(labels[0])} and {shown(label)} differ in {difference}, so they predict different things. "
                "Fit both to the same table, with the same options for it."
            )
    unit = _units([each.responses for each in solutions])
    fold = _folds([each.responses for each in solutions], unit, int(folds), seeded(random_state))
    tasks = (
        (solution, label, fold, k)
        for label, solution in zip(labels, solutions, strict=True)
        for k in range(1, folds + 1)
    )
    found = run_tasks(_held_out, tasks, len(fits) * folds, n_jobs=n_jobs, label="Folds")
    weights = first.persons.row_weights() * (fold > 0)
    logs, squares = np.reshape([each for each, _ in found], (len(fits), folds, 2, -1)).sum(1).swapaxes(0, 1) * weights
    counts = first.grid.person_counts * weights
    scores = logs.sum(1) / counts.sum()
    parts = (logs - logs[0] - np.outer(scores - scores[0], counts)) / counts.sum()
    columns = {
        "log_score": scores,
        "gain": scores - scores[0],
        "gain_se": [np.linalg.norm(np.bincount(unit, each)) for each in parts],
        "rmse": np.sqrt(squares.sum(1) / counts.sum()),
    }
    notes = []
    if kept := np.count_nonzero(first.persons.counted & (fold == 0)):
        notes.append(f"{kept:,} rows were never held out, because an item, or an inflated bound, has too few others.")
    if failures := sum(not converged for _, converged in found):
        notes.append(f"{failures} of the {len(found)} refits did not converge, and count as they ended.")
    return CrossValidation(
        pd.DataFrame(columns, pd.Index(labels, name="fit", tupleize_cols=False)),
        pd.Series(fold, first.persons.index, name="fold"),
        tuple(notes),
    )


def _difference(one: Responses, other: Responses) -> str | None:
    if difference := response_difference(one, other) or step_difference(one, other):
        return difference
    is_alike = one.persons.index.equals(other.persons.index) and (one.persons.counted == other.persons.counted).all()
    return None if is_alike else "the order of their rows"


def _units(samples: list[Responses]) -> Array:
    """For each row, the smallest set of rows that no fit's clusters or persons reach out of."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows, links = np.arange(len(samples[0].persons.used)), []
    for responses in samples:
        persons = responses.persons
        for codes in (persons.cluster, persons.units and persons.units.of_rows):
            if isinstance(codes, np.ndarray):
                _, first, member_of = np.unique(codes, return_index=True, return_inverse=True)
                links.append([rows[codes >= 0], first[member_of][codes >= 0]])
    ends = np.hstack([[rows, rows], *links])
    return connected_components(coo_array((np.ones(ends.shape[1]), tuple(ends))), directed=False)[1]


def _folds(samples: list[Responses], unit: Array, count: int, rng: np.random.Generator) -> Array:
    """Each row's fold, from 1. Units are dealt out in turn, one group after another."""
    is_needed, kind = np.full(len(unit), False), np.zeros(unit.max() + 1)
    for responses in samples:
        for grid, members, counts in zip(responses.group_grids, responses.members, responses.item_counts, strict=True):
            is_rare = (counts < _FEWEST_TO_SPARE) & (responses.item_counts.sum(0) < _FEWEST_TO_SPARE * 2)
            is_needed[members] |= grid.by_person(~np.isnan(grid.values) & grid.per_item(is_rare)) > 0
        for coding, grid, members, counts in zip(
            responses.codings, responses.group_grids, responses.members, responses.bound_counts, strict=True
        ):
            # An inflated bound that no one in the refit reached would be all but impossible.
            for side, is_rare in zip(coding.sides(grid), coding.heaped & (counts < _FEWEST_ON_A_BOUND), strict=True):
                is_needed[members] |= grid.by_person(side & grid.per_item(is_rare)) > 0
        if responses.persons.group is not None:
            kind[unit] = responses.persons.group // responses.persons.roles.occasions
    counted = samples[0].persons.counted
    free = np.setdiff1d(unit[counted], unit[is_needed])
    if len(free) < count:
        raise DataError(
            f"Only {len(free)} persons or clusters can be held out, and folds= is {count}. Give fewer folds, or leave "
            f"out the items that have under {_FEWEST_TO_SPARE} responses."
        )
    folds = np.zeros(len(kind), dtype=int)
    folds[free[np.argsort(kind[free] + rng.random(len(free)))]] = 1 + np.arange(len(free)) % count
    return folds[unit] * counted


def _held_out(solution: Solution, label: Hashable, fold: Array, number: int) -> tuple[Array, bool]:
    """(2, rows): the log-probability and the squared errors of those in the fold; and whether the refit converged."""
    responses, found = solution.responses, np.zeros((2, len(fold)))
    training = responses.take(np.flatnonzero(responses.persons.counted & (fold != number)))
    spec = replace(solution.spec, engine="native", tolerance=_TOLERANCE)
    try:
        refit = climbed(training, solution, _TOLERANCE) or estimate(training, spec, near=solution, n_jobs=1)
    except (DataError, ModelError) as error:
        raise type(error)(f"Fit {shown(label)} fails without fold {number}. Give more folds. {error}") from None
    model, held = ScoringModel.of(refit).for_scores, responses.take(rows := np.flatnonzero(fold == number))
    found[:, rows] = log_chances(model, held), squared_errors(model, held)
    return found, refit.converged
