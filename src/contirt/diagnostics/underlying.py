"""The means and covariances of logits that are known only to lie in intervals, with no model of their structure.

They are found by EM on all responses at once, so they hold where responses are missing at random. Expectation
propagation gives each person's expected logits and their covariance.
"""

from __future__ import annotations

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from contirt.arrays import Array, diagonal, gram, outer, spans
from contirt.data.responses import Responses
from contirt.diagnostics.saturated import (
    Saturated,
    extrapolated_em,
    log_determinant,
    require_pairs_in_groups,
    saturated_models,
    summed_among,
)
from contirt.families import family_of
from contirt.families.chances import FAR, NormalChance

_TOLERANCE = 2e-4  # of a step of EM, in standard deviations
_CYCLES = 40
_DAMPING = 0.85

_KNOWN: WeakKeyDictionary[Responses, list[Saturated]] = WeakKeyDictionary()


def own_moments(responses: Responses) -> list[Saturated]:
    """One per group: of the logits where the responses show them, and else of the underlying ones."""
    require_pairs_in_groups(responses)
    return saturated_models(responses) if responses.is_linear else underlying_moments(responses)


def underlying_moments(responses: Responses) -> list[Saturated]:
    """One per group. An item without a variance keeps an arbitrary one. Fits of one data set share them."""
    if responses not in _KNOWN:
        _KNOWN[responses] = [_Group(responses, group).moments() for group in range(len(responses.members))]
    return _KNOWN[responses]


class _Group:
    """Arrays are (persons, variables), with the covariates first."""

    def __init__(self, responses: Responses, group: int) -> None:
        persons, members = responses.persons, responses.members[group]
        self.items, self.weights = np.flatnonzero(responses.item_counts[group]), persons.row_weights()[members]
        coded = responses.group_grids[group].table()[self.items]
        ends = family_of(responses.codings[group]).interval(self.items[:, None], coded)
        low, high = (np.vstack([persons.covariates[:, members], end]).T for end in ends)
        seen, self.hidden = ~np.isnan(low), ~(low == high)
        self.bounded = seen & self.hidden
        # A rough value for each sets the origin and the unit, and starts the search.
        rough = np.where(
            np.isinf(low),
            high - 0.5,
            np.where(np.isinf(high), low + 0.5, np.nan_to_num(low) / 2 + np.nan_to_num(high) / 2),
        )
        rough, totals = np.where(seen & np.isfinite(rough), rough, 0.0), self.weights @ seen + 1e-9
        self.centre = self.weights @ rough / totals
        self.unit = np.sqrt(self.weights @ ((rough - self.centre) * seen) ** 2 / totals)
        self.unit[self.unit < 1e-9] = 1.0
        rough = (rough - self.centre) / self.unit * seen
        self.exact, self.start = rough * ~self.hidden, gram(rough.T * np.sqrt(self.weights)) / outer(np.sqrt(totals))
        diagonal(self.start)[:] = 1.01
        self.ends = [np.clip((end - self.centre) / self.unit, -FAR, FAR)[self.bounded] for end in (low, high)]
        self.sets = list(self._sets())

    def _sets(self) -> Iterator[tuple[Array, Array]]:
        """Persons with equally many hidden logits, as a column, and which those are."""
        counts = self.hidden.sum(1)
        for size in np.unique(counts[counts > 0]):
            everyone = np.flatnonzero(counts == size)
            for span in spans(len(everyone), 2**18 / size**2):
                yield everyone[span, None], np.nonzero(self.hidden[everyone[span]])[1].reshape(-1, size)

    def _sites(self, mean: Array, var: Array) -> Array:
        """The precision and shift that stand for each interval, given these cavities."""
        chance = NormalChance([end - mean for end in self.ends], None, var)
        return np.array([chance.bend, chance.slope + mean * chance.bend]) / np.maximum(1 - var * chance.bend, 1e-7)

    def _step(self, state: Array, sites: Array) -> tuple[Array, Array]:
        mean, cov, size = state[0], state[1:], len(state) - 1
        log_determinant(cov)
        precision, residuals = np.linalg.inv(cov), (self.exact - mean) * ~self.hidden
        unknown, (own, shift, variances) = np.zeros((size, size)), np.zeros((3, *residuals.shape))
        own[self.bounded], shift[self.bounded] = np.maximum(sites[0], 0), sites[1]
        pull = shift - own * mean - residuals @ precision
        for persons, gaps in self.sets:
            is_whole = gaps.shape[1] == size
            among: Array = (
                np.tile(precision, (len(gaps), 1, 1)) if is_whole else precision[gaps[:, :, None], gaps[:, None, :]]
            )
            diagonal(among)[:] += own[persons, gaps]
            among = np.linalg.inv(among)
            residuals[persons, gaps] = (among @ pull[persons, gaps, None])[..., 0]
            variances[persons, gaps], weights = diagonal(among), self.weights[persons[:, 0]]
            unknown += np.tensordot(weights, among, 1) if is_whole else summed_among(gaps, among, weights, size)
        expected, var, own = (residuals + mean)[self.bounded], variances[self.bounded], own[self.bounded]
        var = var / np.maximum(1 - own * var, 1e-12)
        updated = self._sites(expected - var * (sites[1] - own * expected), var)
        total = self.weights.sum()
        moved, products = self.weights @ residuals / total, gram(residuals.T * np.sqrt(self.weights))
        state = np.vstack([mean + moved, (products + unknown) / total - outer(moved)])
        return state, sites + _DAMPING * (updated - sites)

    def moments(self) -> Saturated:
        state, zeros = np.vstack([np.zeros(len(self.start)), self.start]), np.zeros(len(self.ends[0]))
        sites = self._step(state, self._sites(zeros, zeros + 1))[1]
        state = extrapolated_em(self._step, state, sites, _TOLERANCE, _CYCLES)[0]
        mean, cov = self.centre + self.unit * state[0], state[1:] * outer(self.unit)
        return Saturated(self.items, len(self.weights), mean, cov, np.nan, np.nan, None)
