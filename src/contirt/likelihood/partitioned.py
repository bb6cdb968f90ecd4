"""The objective of a table in partitions: the sum of that of each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from contirt.arrays import Array
from contirt.likelihood.batch import Batch
from contirt.likelihood.batches import Batches
from contirt.likelihood.objective import Evaluation, Objective
from contirt.likelihood.passes import Starts
from contirt.likelihood.reduced import objective_of
from contirt.model.reduced import Reduced


@dataclass(frozen=True, eq=False)
class PartitionedObjective(Objective):
    """It has no batches of its own. Each evaluation reads the partitions again, and keeps no sites."""

    reduced: Reduced | None = field(kw_only=True)
    source: Batches = field(kw_only=True)

    @property
    def _of(self) -> Callable[[Sequence[Batch]], Objective]:
        return partial(objective_of, self.cells, self.reduced, integration=self.integration)

    @cached_property
    def total_weight(self) -> Array:
        return np.array(float(self.source.responses.nobs))

    @property
    def factors(self) -> int:
        return self._of(()).factors

    @property
    def has_terms(self) -> bool:
        return not self.source.responses.is_linear

    @property
    def pilot(self) -> Objective:
        """One that estimates it from persons in memory."""
        return replace(
            self._of(Batches(self.source.responses.pilot, self.source.reduction).stacked), priors=self.priors
        )

    def evaluate(self, x: Array, *, curvature: bool = False, **_: Any) -> Evaluation:
        objective = self._of

        def evaluated(batches: Batches) -> tuple[Array, Array, Array]:
            found = objective(batches.stacked).evaluate(x, curvature=curvature)
            return found.llf, found.gradient, found.curvature

        return self._with_priors(Evaluation(*self.source.summed(evaluated), {}), x)

    def _information(self, x: Array, starts: Starts | None) -> Array:
        if self.integration.is_coarse(self.factors) and self.has_terms:  # by differences of the whole gradient
            return super()._information(x, None)
        objective = self._of
        return self.source.summed(lambda batches: objective(batches.stacked).information(x))
