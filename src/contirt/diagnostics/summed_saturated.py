"""The saturated and baseline models of complete normal logits that stay in partitions: one pass, and one to scale."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from contirt.arrays import Array, outer
from contirt.data.responses import Responses
from contirt.diagnostics.saturated import Saturated, log_determinant, normal_llf, squared_scores
from contirt.inference.solution import Solution
from contirt.likelihood.batch import cross_products
from contirt.likelihood.batches import Batches, Reduction


@dataclass(frozen=True, eq=False, kw_only=True)
class _Summed(Saturated):
    group: int
    every_trace: Callable[[], Array]

    @property
    def traces(self) -> tuple[float, float]:
        return tuple(self.every_trace()[self.group] / self.count)


def summed_saturated_models(solution: Solution) -> list[Saturated]:
    """As `saturated_models`, from the made-up persons that the fit was reduced to."""
    responses, batches = solution.responses, solution.problem.batches
    given, moments = len(responses.persons.covariates), []
    for batch in batches.reduced:
        products = (sums := cross_products([batch])) / sums[0, 0]
        mean = products[0, 1:] + np.append(np.zeros(given), batches.centre)
        moments.append((mean, products[1:, 1:] - outer(products[0, 1:])))
    every_trace = cache(partial(responses.summed, partial(_traces, moments=moments)))
    found: list[Saturated] = []
    for group, (count, (mean, cov)) in enumerate(zip(responses.group_sizes, moments, strict=True)):
        items = np.arange(len(mean) - given)
        llf = normal_llf(count, log_determinant(cov) - log_determinant(cov[:given, :given]), len(items))
        baseline = normal_llf(count, np.log(np.diag(cov)[given:]), 1)
        found.append(_Summed(items, count, mean, cov, llf, baseline, None, group=group, every_trace=every_trace))
    return found


def _traces(part: Responses, moments: list[tuple[Array, Array]]) -> Array:
    """(groups, 2): each of `Saturated.traces`, times the size of the whole group."""
    found, given = np.zeros((len(moments), 2)), len(part.persons.covariates)
    for group, values, weights in _values(part):
        mean, cov = moments[group]
        residuals = values - mean[:, None]
        whole, of_covariates = (squared_scores(residuals[:size], cov[:size, :size]) for size in (len(cov), given))
        standard = residuals[given:] ** 2 / np.diag(cov)[given:, None]
        found[group] += np.array([whole - of_covariates, (standard**2 + 1).sum(0) / 2]) @ weights**2
    return found


def _values(part: Responses) -> Iterator[tuple[int, Array, Array]]:
    for batch in Batches(part, Reduction(by_products=False)).of_persons():
        yield int(batch.group), np.vstack([batch.design[1:], batch.logits + batch.centre[:, None]]), batch.weights
