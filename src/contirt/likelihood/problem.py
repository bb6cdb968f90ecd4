"""A model and the data that it is fitted to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from contirt.arrays import Array, Matrix
from contirt.data.responses import Responses
from contirt.likelihood.batches import Batches, Reduction
from contirt.likelihood.integration import Integration
from contirt.likelihood.objective import Objective
from contirt.likelihood.passes import Pass, Starts
from contirt.likelihood.prior import Prior
from contirt.likelihood.reduced import objective_of
from contirt.likelihood.scores import scale_persons
from contirt.model.table import ParameterTable


@dataclass(frozen=True, eq=False)
class Problem:
    """The objective, and each person's part in it."""

    table: ParameterTable
    batches: Batches
    integration: Integration
    priors: tuple[Prior, ...] = ()

    @classmethod
    def of(
        cls, responses: Responses, table: ParameterTable, nodes: int | None = None, like: Problem | None = None
    ) -> Problem:
        """If `like` has the same responses, they are not read again. `nodes` is that of `Integration`."""
        cells = table.evaluated
        reduction, integration = (
            Reduction.of(cells, table.family, nodes is not None),
            Integration.of(cells.acts, table.family, nodes),
        )
        if like is not None and like.responses is responses and like.batches.reduction == reduction:
            return cls(table, like.batches, integration)
        return cls(table, Batches(responses, reduction), integration)

    @property
    def responses(self) -> Responses:
        """The data."""
        return self.batches.responses

    @cached_property
    def objective(self) -> Objective:
        """The log-likelihood, with any priors."""
        plain = objective_of(self.table, self.table.reduced, self.batches.stacked, self.integration)
        return replace(plain, priors=self.priors)

    @property
    def method(self) -> str | None:
        """How θ is integrated out, if that has no closed form."""
        return self.integration.method(self.objective.factors) if self.objective.has_terms else None

    def passes(self, x: Array, starts: Starts | None = None) -> Iterator[Pass]:
        """The posteriors at `x` of every person in the likelihood, batch by batch."""
        return self.objective.passes(x, self.batches.of_persons(), starts)

    def scores(self, x: Array, starts: Starts | None = None) -> Iterator[tuple[Array, Array, Matrix]]:
        """Batches of weighted scores: the persons' positions, and then what `Objective.scores` gives."""
        for found in self.passes(x, starts):
            assert found.batch.persons is not None
            positions, scores = self.objective.scores(found)
            if self.responses.persons.weights is not None:
                scores = scale_persons(scores, found.batch.weights)
            yield found.batch.persons, positions, scores
