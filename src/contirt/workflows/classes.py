"""Choosing the number of latent classes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Seed
from contirt.data.columns import as_names
from contirt.data.responses import Responses
from contirt.data.treatment import rounding_under_style
from contirt.diagnostics.classification import Separation
from contirt.diagnostics.fit_measures import information_criteria
from contirt.diagnostics.habits import has_marked_style
from contirt.errors import DataError, HeywoodWarning, ModelError, require_count, seeded
from contirt.estimation.estimate import estimate
from contirt.estimation.verdict import cautions
from contirt.estimators.irt import MOST_CLASSES
from contirt.inference.solution import Solution
from contirt.model.spec import Spec
from contirt.parallel import require_jobs, run_tasks
from contirt.results import Fit
from contirt.scoring.model import ScoringModel
from contirt.scoring.simulation import simulate_like
from contirt.workflows.common import MOST_FAILED, solution_of

_MEASURES = ["llf", "npar", "aic", "bic", "bic2", "icl", "entropy", "smallest_class"]
_TEST = ["statistic", "pvalue", "replicates"]
_FEWEST_MEMBERS = 30


@dataclass(frozen=True, eq=False, repr=False)
class ClassSelection:
    """What `ct.select_classes` returns.

    Attributes
    ----------
    table
        A row for each number of classes: `llf`, `npar`, `aic`, `bic`, `bic2` (adjusted for sample size), `icl`,
        `entropy` and `smallest_class` (a proportion). With the bootstrap test, its `statistic`, `pvalue` and the number
        of `replicates` that succeeded. `note` says why a row cannot be trusted, and is otherwise empty.
    fits
        The fit of each number of classes that could be fitted.
    """

    table: pd.DataFrame
    fits: dict[int, Fit]

    def plot(self, ax: Any = None) -> Any:
        """The information criteria against the number of classes. Returns the axes."""
        from contirt.output.plots import plot_class_selection

        return plot_class_selection(self.table, ax)

    def __repr__(self) -> str:
        digits = dict.fromkeys(["llf", "aic", "bic", "bic2", "icl", "statistic"], 1)
        lines = [self.table.drop(columns="note").round(4).round(digits).to_string()]
        if self.fits:
            lines.append(f"BIC is lowest at {_counted(self.table['bic'].idxmin())}.")
        return "\n".join(lines + [f"{_counted(count)}: {note}" for count, note in self.table["note"].items() if note])


def select_classes(
    fit: Fit,
    *,
    classes: Iterable[int] = (1, 2, 3, 4),
    replicates: int = 0,
    starts: int | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> ClassSelection:
    """Refit with each number of latent classes, and compare the fits.

    Parameters
    ----------
    fit
        A mixture, whose data and options every row keeps, or another fit. Its classes then share nothing, or with
        moderators what its `equal=` has.
    classes
        The numbers of classes, such as `range(1, 5)`.
    replicates
        If not zero, test each row against one class fewer by a parametric bootstrap of the likelihood ratio.
        The least p-value is 1 / (`replicates` + 1), so 99 is a usual choice.
    starts
        The starts of every mixture, the test's included. By default as many as the fit had, or 20.
    random_state
        The same seed gives the same result. By default the fit's own seed is used.
    n_jobs
        How many workers to use, as in joblib. It does not change the result.
    """
    given = solution_of(fit, "ct.select_classes", "ct.mixture")
    _require_mixable(given)
    counts = _checked(given.responses, classes, replicates)
    require_jobs(n_jobs)
    spec = replace(given.spec, engine="native")
    if spec.classes is None and given.responses.persons.group is not None:  # those were the groups' options
        spec = replace(spec, equal=(), free={} if not spec.fixed else spec.free)
    if starts is not None:
        require_count("starts", starts)
        spec = replace(spec, starts=int(starts))
    if random_state is not None:
        spec = replace(spec, seed=int(seeded(random_state).integers(2**63)))

    solutions: dict[int, Solution] = {}
    refusals: dict[int, str] = {}
    for count in sorted({*counts, *(count - 1 for count in counts if replicates and count > 1)}):
        try:
            if (count, spec.starts) == (given.spec.classes, given.spec.starts):
                solutions[count] = given
            else:
                solutions[count] = estimate(given.responses, replace(spec, classes=count), n_jobs=n_jobs)
        except (DataError, ModelError) as error:
            refusals[count] = str(error)

    rows: list[dict[str, Any]] = []
    styled = _bic_with_style(given.responses, spec, solutions)
    for count in counts:
        if count in refusals:
            rows.append({"note": refusals[count]})
            continue
        row, notes = _measures(solutions[count]), list(_doubts(solutions, count))
        if count > 1 and styled < row["bic"]:
            notes.append(
                f"These classes may be only response style: one class with style=True has a BIC of {styled:.1f}."
            )
        if replicates and count - 1 in refusals:
            notes.append(f"There is no test, because {_counted(count - 1)} could not be fitted.")
        elif replicates and count > 1:
            row |= _test(solutions[count - 1], solutions[count], int(replicates), spec.seed, n_jobs)
            if (failed := replicates - row["replicates"]) > MOST_FAILED * replicates:
                notes.append(f"{failed} of the test's {replicates} replicates failed, and are left out of its p-value.")
        rows.append(row | {"note": " ".join(notes)})
    table = pd.DataFrame(rows, pd.Index(counts, name="classes"), [*_MEASURES, *_TEST * bool(replicates), "note"])
    fits = {count: fit if found is given else Fit(found) for count, found in solutions.items() if count in counts}
    return ClassSelection(table, fits)


def _bic_with_style(responses: Responses, spec: Spec, solutions: dict[int, Solution]) -> float:
    """Of one class, if the responses show a style that `spec` lacks; else infinity."""
    with suppress(DataError, ModelError):
        single = replace(spec, classes=1)
        if max(solutions, default=1) > 1 and has_marked_style(solutions.get(1) or estimate(responses, single)):
            rounding_under_style(
                responses, responses.coding.boundary, responses.coding.rounding, responses.coding.heaps
            )
            return information_criteria(estimate(responses, replace(single, style=True)))["bic"]
    return np.inf


def _counted(classes: int) -> str:
    return "1 class" if classes == 1 else f"{classes} classes"


def _require_mixable(solution: Solution) -> None:
    if solution.table.has_units:
        raise ModelError(
            "ct.select_classes gives each row a class, and this fit joins rows into persons or clusters. Fit "
            "ct.mixture to one occasion, or to all rows with cluster=."
        )
    if solution.spec.rotation:
        raise ModelError("ct.select_classes cannot rotate the factors of each class. State them in ct.mixture(model=).")


def _checked(responses: Responses, classes: Any, replicates: int) -> list[int]:
    """The numbers of classes in rising order, if the request can be met."""
    responses.require_persons("A mixture")
    require_count("replicates", replicates, 0)
    if replicates and responses.persons.cluster is not None:
        raise ModelError(
            "The bootstrap test simulates independent persons, so it fails with cluster= or strata=. "
            "Leave replicates= out."
        )
    counts: list[Any] = as_names(classes)
    if not isinstance(classes, Iterable) or not counts:
        raise ModelError("classes= lists the numbers of classes to compare. Give several, such as range(1, 5).")
    for count in counts:
        require_count("classes", count)
        if count > MOST_CLASSES:
            raise ModelError(f"classes={count} is more than the {MOST_CLASSES} that are supported. Use fewer.")
    return sorted({int(count) for count in counts})


def _measures(solution: Solution) -> dict[str, float]:
    criteria, classification = information_criteria(solution), Separation.of(solution, "ct.select_classes")
    return criteria | {
        "llf": solution.llf,
        "icl": criteria["bic"] + 2 * classification.uncertainty,
        "entropy": classification.entropy,
        "smallest_class": float(solution.class_sizes().min()),
    }


def _doubts(solutions: dict[int, Solution], count: int) -> Iterator[str]:
    """Why the fit of `count` classes cannot be trusted."""
    solution = solutions[count]
    if not solution.converged:
        yield "Estimation did not converge."
    if any(isinstance(caution, HeywoodWarning) for caution in cautions(solution)):
        yield "A variance is zero or a correlation perfect (a Heywood case)."
    if better := [fewer for fewer, other in solutions.items() if fewer < count and other.llf > solution.llf + 0.01]:
        yield f"The log-likelihood is below that of {_counted(better[-1])}, so it is a local maximum: raise starts=."
    elif [start.status for start in solution.starts].count("best") == 1:
        yield "Only one start reached this log-likelihood, so a higher one may exist: raise starts=."
    if count > 1 and (members := solution.class_sizes().min() * solution.responses.nobs) < _FEWEST_MEMBERS:
        yield f"The smallest class has only about {members:.0f} persons."


def _test(null: Solution, general: Solution, replicates: int, seed: int, n_jobs: int | None) -> dict[str, float]:
    """The parametric bootstrap of twice the gain in log-likelihood."""
    count, statistic = general.table.layout.classes, max(2 * (general.llf - null.llf), 0.0)
    # Simulated statistics are around twice the added parameters, and further starts raise them by far less than that.
    remote = statistic > 10 * (general.table.npar - null.table.npar + 5)
    seeds = np.random.default_rng([seed, count]).integers(2**63, size=replicates).tolist()
    tasks = ((null, replace(general.spec, seed=each), statistic / 4 if remote else None) for each in seeds)
    label = f"testing {count} classes"
    simulated = np.array(run_tasks(_simulated_statistic, tasks, replicates, n_jobs=n_jobs, label=label))
    simulated = simulated[~np.isnan(simulated)]
    pvalue = (1 + np.count_nonzero(simulated >= statistic)) / (1 + len(simulated)) if len(simulated) else np.nan
    return {"statistic": statistic, "pvalue": pvalue, "replicates": len(simulated)}


def _simulated_statistic(null: Solution, general: Spec, negligible: float | None) -> float:
    """In data drawn from `null`; NaN if it cannot be fitted.

    The larger model is searched as hard as it was in the real data, since fewer starts would make p-values too small.
    One start is enough only if it finds a `negligible` statistic, which more could not raise to the observed one.
    """
    rng = np.random.default_rng([general.seed, 1])  # apart from the stream that the starts use
    responses = simulate_like(ScoringModel.of(null), null.responses, rng)

    def llf(spec: Spec, near: Solution | None = None) -> float:
        try:
            return estimate(responses, replace(spec, engine="native"), near=near, n_jobs=1).llf
        except (DataError, ModelError):
            return np.nan

    if np.isnan(restricted := llf(null.spec, null)):
        return np.nan
    if negligible is not None and (first := 2 * (llf(replace(general, starts=1)) - restricted)) < negligible:
        return max(first, 0.0)
    return float(np.maximum(2 * (llf(general) - restricted), 0.0))
