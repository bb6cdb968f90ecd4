"""The persons that a plot is drawn from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from contirt.arrays import Array, private_stream
from contirt.data.grid import SparseGrid
from contirt.data.responses import Responses
from contirt.diagnostics.residuals import residual_grid
from contirt.scoring.model import ScoringModel
from contirt.scoring.scores import draw_theta, theta_arrays

MOST_PERSONS = 30_000
_MOST_POINTS = 3000
_SMALLEST_BAND = 10
_MOST_RESPONSES = 4_000_000
_MOST_RESCORINGS = 10


@dataclass(frozen=True, eq=False)
class Sample:
    """Everyone in the likelihood, or a seeded random sample from each group if they are many."""

    model: ScoringModel
    responses: Responses
    weights: Array

    @classmethod
    def of(cls, model: ScoringModel, responses: Responses) -> Sample:
        """The weights undo the sampling, so that groups keep their shares."""
        responses.require_persons("This plot")
        rng, everyone = private_stream("plotted persons"), np.arange(responses.grid.shape[1])
        weights = responses.persons.row_weights()
        limit = int(min(MOST_PERSONS, _MOST_RESPONSES / responses.grid.width))
        most = limit if responses.nobs <= limit else max(limit // len(responses.members), 1)
        parts = [everyone[members] for members in responses.members]
        for group, part in enumerate(parts):
            if len(part) > most:
                weights[part] *= len(part) / most
                parts[group] = rng.choice(part, most, replace=False)
        chosen = np.sort(np.concatenate(parts))
        return cls(model, responses.take(chosen), weights[chosen])

    @cached_property
    def plausible(self) -> tuple[Array, Array]:
        """One draw from each person's posterior: θ as (factors, persons), and the block.

        Under the model these have the true θ's joint distribution with the responses, which estimates of θ do not.
        """
        theta, block = draw_theta(self.model, self.responses, 1, private_stream("plotted theta"), True)
        return theta[:, 0], block[0]

    @cached_property
    def scores(self) -> tuple[Array, Array]:
        """EAP θ as (factors, persons), and each person's group or likeliest class."""
        theta, _, block, _ = theta_arrays(self.model, self.responses, "eap", False)
        return theta, block

    @cached_property
    def answers(self) -> SparseGrid:
        """Every response, in the user's units."""
        raw = self.responses.raw()
        return raw.entries(~np.isnan(raw.values))

    @cached_property
    def residuals(self) -> SparseGrid:
        """The leave-one-out residual of each of `answers`."""
        grid = self.responses.grid
        return residual_grid(self.model, self.responses, "leave_one_out").entries(~np.isnan(grid.values))

    def theta_without(self, chosen: Array) -> Array:
        """(factors, answers): for the `chosen` answers, the EAP θ from that person's other responses; else NaN.

        Each scoring leaves out one response of every person, so it covers only a random few of a long test's.
        """
        grid = self.responses.grid
        coded, rng = grid.entries(~np.isnan(grid.values)), private_stream("plotted residuals")
        theta = np.full((len(self.model.factors), len(chosen)), np.nan)
        places = np.flatnonzero(chosen)
        counts = np.bincount(coded.person[places], minlength=grid.shape[1])
        first, offset = np.cumsum(counts) - counts, rng.integers(np.maximum(counts, 1))
        affordable = max(MOST_PERSONS // int(np.count_nonzero(counts)), 1)
        for turn in range(min(int(counts.max()), _MOST_RESCORINGS, affordable)):
            persons = np.flatnonzero(counts > turn)
            left_out = places[first[persons] + (offset[persons] + turn) % counts[persons]]
            kept = np.full(len(chosen), True)
            kept[left_out] = False
            others = replace(self.responses, grid=coded.entries(kept).compact()).take(persons)
            theta[:, left_out] = theta_arrays(self.model, others, "eap", False)[0]
        return theta


def bands(x: Array, most: int = 10) -> list[Array]:
    """The positions in equally large bands of `x`. None is so small that its mean would show one person."""
    count = min(most, len(x) // _SMALLEST_BAND, round(len(x) ** (1 / 3)))
    return np.array_split(np.argsort(x), count) if count else []


def thinned(count: int, series: int = 1) -> Array:
    """The positions of as many of `count` points as are worth drawing, in each of several `series`."""
    return private_stream("plotted points").choice(count, min(count, _MOST_POINTS // series), replace=False)
