"""Permutation p-values of any set of tests.

What is permuted is each test's scaled statistic, by way of its p-value. Where the labels are exchangeable any
statistic would be exact. Where groups differ in ways that the test allows, only one that is scaled by its own
permutation's scores has the same distribution under the observed labels as under the others.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from contirt.arrays import Array, Seed, spans
from contirt.data.persons import Persons
from contirt.errors import DataError, ModelError, require_count, seeded
from contirt.estimation.estimate import estimate
from contirt.inference.solution import Solution
from contirt.parallel import ONE_BLAS_THREAD, require_jobs, run_tasks
from contirt.workflows.common import reason_for
from contirt.workflows.permutation_linear import LinearTests, Nested
from contirt.workflows.shuffling import Shuffle, on_one_grid

_TIED = 1e-3  # p-values this near, relatively, differ only by the tolerance of their fits
_PER_TASK = 5
_TOLERANCE = 1e-8  # per person; a p-value needs less than a standard error does


@dataclass(frozen=True, eq=False)
class Permuted:
    """The tests' own p-values: `observed`, and `draws` as (permutations, tests), NaN where one failed."""

    observed: Array
    draws: Array
    notes: tuple[str, ...]

    def pvalues(self) -> Array:
        """Of each test alone."""
        return self._share(self.draws)

    def stepped_down(self) -> Array:
        """Westfall and Young's adjustment: each test against the most extreme of those that are no clearer."""
        order = np.argsort(self.observed, kind="stable")[: np.count_nonzero(~np.isnan(self.observed))]
        least = np.full(self.draws.shape, np.nan)
        least[:, order[::-1]] = np.fmin.accumulate(self.draws[:, order[::-1]], 1)
        adjusted = np.maximum(self._share(least), self.pvalues())  # they may count different permutations
        order = order[~np.isnan(adjusted[order])]
        adjusted[order] = np.maximum.accumulate(adjusted[order])
        return adjusted

    def _share(self, draws: Array) -> Array:
        count, successes = (draws <= self.observed * (1 + _TIED)).sum(0), (~np.isnan(draws)).sum(0)
        return np.where(np.isnan(self.observed) | (successes == 0), np.nan, (1 + count) / (1 + successes))


@dataclass(frozen=True, eq=False)
class Permutations:
    """The options of a permutation test, checked."""

    count: int
    shuffle: Shuffle
    rng: np.random.Generator
    n_jobs: int | None

    @classmethod
    def of(
        cls, solution: Solution, of_covariates: bool, permutations: int | None, random_state: Seed, n_jobs: int | None
    ) -> Permutations | None:
        """None if none are asked for. They are of the groups and moderators, or else `of_covariates`."""
        require_jobs(n_jobs)
        rng, persons = seeded(random_state), solution.responses.persons
        if permutations is None:
            return None
        require_count("permutations", permutations)
        if persons.roles.timeline:
            raise ModelError(
                "A person's occasions have an order, so they cannot be exchanged. Leave permutations= out."
            )
        present = {"group": persons.group is not None, "moderators": len(persons.moderators) > 0}
        compared = ("covariates",) if of_covariates else tuple(name for name in present if present[name])
        return cls(int(permutations), Shuffle.of(persons, compared, persons.stratum), rng, n_jobs)

    def run(self, solution: Solution, tests: Callable[[Solution], Array], nested: Nested) -> Permuted:
        """`tests` gives the p-values from the solution's model on any data. `nested` states the same tests."""
        responses = solution.responses
        notes = [f"pvalue_permuted is from {self.count:,} permutations of {self.shuffle}."]
        seeds = [None, *self.rng.integers(2**63, size=self.count).tolist()]  # the data itself goes the same way
        solution = replace(solution, spec=replace(solution.spec, se="robust", engine="native", tolerance=_TOLERANCE))
        with ONE_BLAS_THREAD:
            if responses.coding.group_steps:
                solution = estimate(on_one_grid(responses, self.rng), solution.spec, near=solution)
                notes.append("The groups' steps differ, so it is of the responses rounded to each item's coarsest.")
            linear = LinearTests.of(solution, nested)
        function = linear.pvalues if linear else partial(_one_by_one, solution, tests)
        chunks = list(spans(len(seeds), linear.chunk_size if linear else _PER_TASK))
        tasks = ((function, self.shuffle, seeds[chunk]) for chunk in chunks)
        runs = run_tasks(_run, tasks, len(chunks), n_jobs=self.n_jobs, label="Permutations")
        outcomes = [each for run in runs for each in run]
        found = np.array([np.full(len(nested.tests), np.nan) if isinstance(each, str) else each for each in outcomes])
        reasons = Counter(
            each if isinstance(each, str) else "a model did not converge, or gave no test"
            for each, values in zip(outcomes[1:], found[1:], strict=True)
            if (np.isnan(values) & ~np.isnan(found[0])).any()
        )
        if reasons:
            notes.append(
                f"{reasons.total():,} of them failed, most often because {reasons.most_common(1)[0][0]}. "
                "Each test counts those in which it succeeded."
            )
        if np.isnan(found[0]).any():
            notes.append("A test that fails on the data itself has no pvalue_permuted.")
        return Permuted(found[0], found[1:], tuple(notes))


def _run(
    function: Callable[[list[Persons]], list[Array | str]], shuffle: Shuffle, seeds: list[int | None]
) -> list[Array | str]:
    return function([shuffle.drawn(seed) for seed in seeds])


def _one_by_one(solution: Solution, tests: Callable[[Solution], Array], samples: list[Persons]) -> list[Array | str]:
    """The p-values of each sample, or the reason why it failed."""
    found = list[Array | str]()
    for persons in samples:
        try:
            found.append(tests(estimate(replace(solution.responses, persons=persons), solution.spec, near=solution)))
        except (DataError, ModelError) as error:
            found.append(reason_for(error))
    return found
