"""The nonparametric bootstrap: refitting to persons, or clusters, drawn with replacement."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from contirt.arrays import Array, Seed, spans
from contirt.data.persons import Persons
from contirt.errors import ConvergenceWarning, ModelError, require_count, require_level, seeded, warn
from contirt.inference.solution import Solution
from contirt.parallel import run_tasks
from contirt.results import Fit
from contirt.workflows.bootstrap_refits import Replicate, chunk_size, refit_resamples
from contirt.workflows.bootstrap_tables import summarise
from contirt.workflows.common import MOST_FAILED, solution_of


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """What `ct.bootstrap` returns.

    Attributes
    ----------
    table
        The rows and columns of `item_params()` with bootstrap standard errors, and percentile limits such as
        `a_lower` and `a_upper`.
    latent
        The same for `latent_params()`.
    sem_params
        The rows of `sem_params()`, with `est`, `std_all` and the bootstrap's `se lower upper` of each, as in
        `std_all_lower`.
    draws
        A row for each replicate that succeeded, and a column for each quantity, labelled as in `fit.params`.
    failures
        The number of failed replicates, by reason.
    replicates, heywood
        How many replicates were drawn, and how many of those that succeeded had a variance of zero.
    """

    table: pd.DataFrame
    latent: pd.DataFrame
    sem_params: pd.DataFrame
    draws: pd.DataFrame
    failures: pd.Series
    replicates: int
    heywood: int
    level: float
    unit: str
    is_structural: bool

    @property
    def failed(self) -> int:
        """The number of replicates that failed."""
        return int(self.failures.sum())

    def __repr__(self) -> str:
        lines = [
            f"Bootstrap of {self.unit}: {self.replicates:,} replicates, {self.failed:,} failed; "
            f"{100 * self.level:g}% percentile intervals",
            *(f"  {count:,} failed: {reason}" for reason, count in self.failures.items()),
        ]
        if self.heywood:
            lines.append(f"  {self.heywood:,} had a zero variance. An infinite a counts in intervals but not in a_se.")
        table = self.table
        if self.is_structural:
            rows = self.sem_params.iloc[:, :-3]
            table = rows[between] if (between := rows["op"].isin(["~", ":="])).any() else rows
        return "\n".join([*lines, repr(table.round(3))])


def bootstrap(
    fit: Fit, *, replicates: int = 1000, level: float = 0.95, random_state: Seed = None, n_jobs: int | None = None
) -> Bootstrap:
    """Standard errors and percentile intervals from refits to resampled data.

    Persons are drawn within their groups, or whole clusters if the fit has `cluster=`. With `strata=`, each stratum
    gives one cluster fewer than it has, with rescaled weights (Rao and Wu). Every replicate keeps the fit's options
    and its treatment of the bounds. Its factors point the way of the fit's, and its classes are matched to the fit's.

    Parameters
    ----------
    fit
        Any fit to responses, rather than to moments.
    replicates
        The number of resamples.
    level
        The coverage of the intervals.
    random_state
        The same seed gives the same result.
    n_jobs
        How many workers to use, as in joblib. It does not change the result.

    Warns
    -----
    ConvergenceWarning
        If more than 5% of the replicates fail.
    """
    solution = solution_of(fit, "ct.bootstrap", "ct.crm, ct.mixture or ct.rasch")
    solution.responses.require_persons("The bootstrap")
    require_count("replicates", replicates, 2)
    require_level(level)

    seeds = seeded(random_state).integers(2**63, size=replicates)
    chunks = list(spans(int(replicates), chunk_size(solution, _has_sufficient_products(solution))))
    tasks = ((solution, seeds[chunk]) for chunk in chunks)
    outcomes = [each for run in run_tasks(_run, tasks, len(chunks), n_jobs=n_jobs, label="bootstrap") for each in run]
    kept = {number: each for number, each in enumerate(outcomes, 1) if isinstance(each, Replicate)}
    failures = _failures([each for each in outcomes if isinstance(each, str)], len(outcomes))

    roles = solution.responses.persons.roles
    return Bootstrap(
        *summarise(solution, kept, level),
        failures,
        len(outcomes),
        sum(each.heywood for each in kept.values()),
        float(level),
        ("persons" if roles.cluster is None else "clusters") + " within strata" * (roles.strata is not None),
        solution.is_structural,
    )


def _failures(reasons: list[str], replicates: int) -> pd.Series:
    counts = pd.Series(dict(Counter(reasons).most_common()), dtype=int, name="replicates").rename_axis("reason")
    if len(reasons) > MOST_FAILED * replicates:
        text = f"{len(reasons):,} of {replicates:,} replicates failed, most often because {counts.index[0]}"
        remedy = "Simplify the model, or leave out the items, groups or classes that have few responses."
        if replicates - len(reasons) < 2:
            raise ModelError(f"{text}. {remedy}")
        warn(ConvergenceWarning(f"{text}. The intervals leave them out, and may be too narrow. {remedy}"))
    return counts


class _Resampler:
    """Draws persons or clusters: within strata, or else within groups, unless some cluster spans groups.

    Of a stratum's n clusters it draws n - 1, and `scale` multiplies their rows' weights by n/(n - 1) (Rao and Wu 1988).
    """

    def __init__(self, persons: Persons) -> None:
        self.counted, self.scale = persons.counted, np.ones(len(persons.used))
        self.fewer = int(persons.stratum is not None)
        clusters = persons.apart().cluster
        labels = np.arange(len(self.counted)) if clusters is None else clusters
        self.rows = np.flatnonzero(self.counted if persons.stratum is None else labels >= 0)
        _, first, self.unit = np.unique(labels[self.rows], return_index=True, return_inverse=True)
        if persons.stratum is None:
            group = (
                np.zeros(len(self.rows), dtype=int)
                if persons.group is None
                else persons.group[self.rows] // persons.roles.occasions
            )
            stratum = group[first] * (group == group[first][self.unit]).all()
        else:
            stratum, sizes = persons.stratum[self.rows][first], persons.stratum_sizes()[persons.stratum[self.counted]]
            self.scale[self.counted] = sizes / (sizes - 1)
        self.strata = [np.flatnonzero(stratum == each) for each in np.unique(stratum)]

    def counts(self, seed: int) -> Array:
        """How often each row of the data is drawn."""
        rng, counts = np.random.default_rng(seed), np.zeros(len(self.counted), dtype=int)
        drawn = np.concatenate([units[rng.integers(len(units), size=len(units) - self.fewer)] for units in self.strata])
        counts[self.rows] = np.bincount(drawn, minlength=len(self.rows))[self.unit]
        return counts * self.counted


def _has_sufficient_products(solution: Solution) -> bool:
    """Whether cross-products say all there is of a replicate."""
    return solution.is_normal and solution.responses.is_complete


def _run(solution: Solution, seeds: Array) -> list[Replicate | str]:
    resampler = _Resampler(solution.responses.persons)
    counts = np.array([resampler.counts(seed) for seed in seeds.tolist()])
    return refit_resamples(solution, counts, resampler.scale, seeds, _has_sufficient_products(solution))
