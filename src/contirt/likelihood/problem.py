"""A model and the data that it is fitted to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from contirt.arrays import Array, Matrix
from contirt.data.responses import Responses, Result
from contirt.data.wide import side_by_side
from contirt.likelihood.batches import Batches, Reduction
from contirt.likelihood.integration import Integration
from contirt.likelihood.joint.objective import JointObjective, samples_of, takes_occasions
from contirt.likelihood.objective import Objective
from contirt.likelihood.partitioned import PartitionedObjective
from contirt.likelihood.passes import Pass, Starts
from contirt.likelihood.prior import Prior
from contirt.likelihood.reduced import objective_of
from contirt.likelihood.scores import scale_persons
from contirt.model.cells import CellMap
from contirt.model.reduced import Reduced
from contirt.model.table import ParameterTable


@dataclass(frozen=True, eq=False)
class Problem:
    """The objective, and each person's part in it."""

    table: ParameterTable
    batches: Batches
    integration: Integration
    priors: tuple[Prior, ...] = ()
    stacked: Responses | None = None  # a row per person and occasion, if `batches` has those side by side

    @classmethod
    def of(
        cls, responses: Responses, table: ParameterTable, nodes: int | None = None, like: Problem | None = None
    ) -> Problem:
        """If `like` has the same responses, they are not read again. `nodes` is that of `Integration`."""
        cells, family = table.whole.evaluated, table.whole.family
        fitted, stacked = (side_by_side(responses), responses) if table.join else (responses, None)
        reduction = Reduction.of(cells, family, nodes is not None)
        integration = Integration(propagates=True) if is_joint(table) else Integration.of(cells.acts, family, nodes)
        is_same = like is not None and like.responses is responses and like.batches.reduction == reduction
        return cls(table, like.batches if like and is_same else Batches(fitted, reduction), integration, (), stacked)

    @property
    def responses(self) -> Responses:
        """The data."""
        return self.stacked or self.batches.responses

    @property
    def pilot(self) -> Problem:
        """That of `Responses.pilot`, or itself if its batches are at hand."""
        if self.batches.is_at_hand:
            return self
        return replace(self, batches=Batches(self.responses.pilot, self.batches.reduction))

    def summed(self, function: Callable[[Problem], Result]) -> Result:
        """As `Responses.summed`. The parts of a table in partitions have no priors."""
        if not self.responses.is_partitioned:
            return function(self)
        table, integration = self.table, self.integration
        return self.batches.summed(lambda batches: function(Problem(table, batches, integration)))

    @cached_property
    def objective(self) -> Objective:
        """The log-likelihood, with any priors."""
        return replace(self.objective_of(self.table, self.table.reduced), priors=self.priors)

    def objective_of(self, cells: CellMap, reduced: Reduced | None) -> Objective:
        """The log-likelihood of the table's model, or of one with other cells free."""
        if self.table.join:
            cells, reduced = replace(self.table.join, layout=cells.layout).cells(cells), None
        if is_joint(self.table):
            return JointObjective(cells, (), self.integration, samples=samples_of(self.batches, self.table.whole))
        if not self.batches.is_at_hand:
            return PartitionedObjective(cells, (), self.integration, reduced=reduced, source=self.batches)
        return objective_of(cells, reduced, self.batches.stacked, self.integration)

    @property
    def method(self) -> str | None:
        """How θ is integrated out, if that has no closed form."""
        return self.integration.method(self.objective.factors) if self.objective.has_terms else None

    def passes(self, x: Array, starts: Starts | None = None) -> Iterator[Pass]:
        """The posteriors at `x` of every person in the likelihood, batch by batch."""
        return self.objective.passes(x, self.batches.of_persons(), starts)

    def scores(
        self, x: Array, starts: Starts | None = None, *, for_sandwich: bool = False
    ) -> Iterator[tuple[Array, Array, Matrix]]:
        """What `Objective.person_scores` gives, weighted."""
        persons = self.batches.responses.persons
        weights = persons.score_weights() if for_sandwich else persons.weights
        for rows, positions, scores in self.objective.person_scores(x, self.batches.of_persons(), starts):
            yield rows, positions, scores if weights is None else scale_persons(scores, weights[rows])


def is_joint(table: ParameterTable) -> bool:
    """Whether the likelihood is to be that of `JointObjective`."""
    return table.layout.has_levels or (
        table.join is not None and takes_occasions(table.whole.layout, table.whole.family)
    )
