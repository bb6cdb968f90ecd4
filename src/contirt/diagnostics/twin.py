"""Simulated persons with the design of the fitted ones, for expectations under the model that have no closed form."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from contirt.arrays import private_stream, spans
from contirt.data.grid import DenseGrid
from contirt.data.responses import Responses
from contirt.inference.solution import Solution
from contirt.scoring.model import ScoringModel
from contirt.scoring.simulation import simulate_like

_PER_ITEM = 300  # simulated responses, at least, to each item in each group
_MOST_COPIES = 20  # of a person, for the sake of a rare item
_PIECE = 2**20  # responses


def simulated_twin(solution: Solution, size: int) -> Iterator[Responses]:
    """At least about `size` persons with the same groups, covariates and gaps, a piece at a time. The seed is fixed.

    Their weights sum to the number of fitted persons, so weighted sums estimate those of the data.
    """
    responses, persons = solution.responses, solution.responses.persons
    rng = private_stream("twin")
    rates = np.zeros(len(persons.index))
    for grid, members, counts in zip(responses.group_grids, responses.members, responses.item_counts, strict=True):
        need = np.minimum(_PER_ITEM / np.maximum(counts, 1), _MOST_COPIES)
        rates[members] = size / responses.nobs
        if grid.shape[1] and (rare := (need > size / responses.nobs) & (counts > 0)).any():
            found = grid.entries(~np.isnan(grid.values) & grid.per_item(rare))
            np.maximum.at(rates, np.arange(len(rates))[members][found.person], need[found.item])
    chosen = np.repeat(np.arange(len(rates)), (rates + rng.random(len(rates))).astype(int))
    weights = persons.row_weights()[chosen] / rates[chosen]
    weights = weights * responses.nobs / weights.sum()
    model, pieces = ScoringModel.of(solution, solution.x), -(-int(responses.grid.person_counts[chosen].sum()) // _PIECE)
    for span in spans(len(chosen), -(-len(chosen) // pieces)):
        copies = responses.take(chosen[span])
        # Responses are drawn in one order, so that a wide and a long table of the same data have the same twin.
        listed = copies.grid.entries(~np.isnan(copies.grid.values))
        listed = replace(listed, item=listed.item[np.lexsort((listed.item, listed.person))])
        copies = replace(copies, grid=listed, persons=replace(copies.persons, weights=weights[span], cluster=None))
        twin = simulate_like(model, copies, rng)
        if isinstance(responses.grid, DenseGrid):
            twin = replace(twin, grid=DenseGrid(twin.grid.table()))
        yield replace(twin, coding=twin.coding.for_draws())
