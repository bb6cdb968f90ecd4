"""How each of a bank's items goes with the rest: which way it points, and whether it belongs at all."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array
from contirt.data.responses import Responses

_STRAY = 6.0  # the log odds that an item is unrelated to its bank, beyond which it is not pooled


def keyed(responses: Responses, standard: Array) -> Array:
    """Standardised start loadings with each item's likeliest direction, which pooling will keep.

    The evidence is its correlation with the persons' other responses. A thin item needs much to go against its bank.
    """
    standard, counts, relations = standard.copy(), responses.item_counts.sum(0), _Relations(responses)
    for loadings in standard.T:
        for _ in range(2 if (chosen := loadings != 0).any() else 0):
            related = relations.with_rest(loadings)
            evidence = 2 * np.maximum(counts - 2, 0) * np.median(abs(related[chosen])) * related  # about the log odds
            clear = evidence[chosen & (abs(evidence) > 5)]
            odds = ((clear > 0).sum() + 0.5) / ((clear < 0).sum() + 0.5)
            loadings[:] = np.copysign(loadings, evidence + np.log(odds)) * chosen
    return standard


class _Relations:
    """The responses, standardised by item."""

    def __init__(self, responses: Responses) -> None:
        grid = self.grid = responses.grid
        self.seen = ~np.isnan(grid.values) & grid.per_person(responses.persons.counted)
        self.counts = np.maximum(grid.by_item(self.seen), 1)
        self.own = self._standardised(np.nan_to_num(responses.coding.moved_inside(grid)))

    def _standardised(self, values: Array) -> Array:
        grid = self.grid
        centred = (values - grid.per_item(grid.by_item(values * self.seen) / self.counts)) * self.seen
        return centred / grid.per_item(np.sqrt(grid.by_item(centred**2) / self.counts) + 1e-9)

    def with_rest(self, weights: Array) -> Array:
        """Each item's correlation with the weighted sum of the others."""
        grid, parts = self.grid, self.own * self.grid.per_item(weights)
        return grid.by_item(self.own * self._standardised(grid.per_person(grid.by_person(parts)) - parts)) / self.counts

    def worth(self) -> Array:
        """The number of normal responses that each item's are worth."""
        squares = self.own**2
        return self.grid.by_item(squares) / np.maximum(self.grid.by_item(squares**2) / self.counts / 3, 1)


def belonging(responses: Responses, items: Array, loadings: Array) -> Array:
    """`items` less those that are clearly unrelated to the rest: a prior on log α would give them a slope anyway."""
    relations = _Relations(responses)
    related, worth = relations.with_rest(np.sign(loadings)), relations.worth()
    fisher = np.arctanh(np.minimum(abs(related[items]), 0.99))
    usual = np.median(fisher)
    return items[np.maximum(worth[items] - 3, 0) * usual * (usual / 2 - fisher) < _STRAY]
