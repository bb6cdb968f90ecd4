"""The expected information and the scores of complete normal logits in closed form, for many estimates at once.

With u = (design, logits), a cell moves E[uu'] by `size` (ab' + ba'), where a and b come from a short list of vectors.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from contirt.arrays import Array, outer, spans
from contirt.model.parameters import Layout, Parameters

_SCORED_AT_ONCE = 2**15  # values, so that they stay in cache


@lru_cache(maxsize=8)
def _moves(layout: Layout) -> tuple[Array, Array, Array]:
    """Each cell's a, b and size. The list has the items' and the factors' effects on u, and then E[u (θ, design)]."""
    a, b, size = layout.filled(0), layout.filled(0), layout.filled(0.0)
    items, among = np.arange(layout.items), np.array(layout.correlated, dtype=int)
    factors, predictors = layout.items + np.arange(layout.factors), np.arange(layout.shapes["paths"][1])
    predictors = (layout.items + layout.factors + predictors)[:, None]
    for name, first, second, each in (
        ("coefs", items, predictors[: layout.shapes["coefs"][0]], 1.0),
        ("psi", items, items, 0.5),
        ("paths", factors[:, None], predictors.T, 1.0),
        ("disturbance", factors[:, None], factors, 0.5),
        ("residual", among[:, None], among, 0.5),
    ):
        a.view(name)[:], b.view(name)[:], size.view(name)[:] = first, second, each
    return a.cells, b.cells, size.cells


class LinearCurvature:
    """At (..., blocks) parameters, by the `chosen` cells. `design` is each block's sum of the design's products."""

    def __init__(self, parameters: Parameters, design: Array, chosen: Array) -> None:
        layout, effects, terms = parameters.layout, parameters.total_effects(), design.shape[-1]
        self.a, self.b, self.size = (each[chosen] for each in _moves(layout))
        self.count = design[..., :1, :1]
        # θ and the logits have these means given the design, and so are split into those and a rest.
        of_theta = effects @ parameters.paths[..., layout.factors :]
        self.slopes = parameters.loadings @ of_theta
        self.slopes[..., : parameters.coefs.shape[-2] - layout.factors] += parameters.coefs[..., layout.factors :, :].mT
        reach = parameters.loadings @ effects
        with_theta = reach @ parameters.disturbance @ effects.mT
        lead = reach.shape[:-2]
        unit = np.broadcast_to(np.eye(layout.items), (*lead, layout.items, layout.items))
        vectors = np.concatenate([unit, reach, with_theta, np.zeros(self.slopes.shape)], -1)
        self.of_rest = np.linalg.solve(with_theta @ parameters.loadings.mT + parameters.residual_cov(), vectors).mT
        self.of_design = np.zeros((*lead, vectors.shape[-1], terms))
        self.of_design[..., -terms - layout.factors : -terms, :] = of_theta
        self.of_design[..., -terms:, :] = np.eye(terms)
        self.among = self.of_rest @ vectors + self.of_design @ (design / self.count) @ self.of_design.mT

    def information(self) -> Array:
        """(..., blocks, cells, cells)."""
        of_a, of_b = self.among.take(self.a, -2), self.among.take(self.b, -2)
        crossed = of_a.take(self.b, -1)
        found = of_a.take(self.a, -1) * of_b.take(self.b, -1) + crossed * crossed.mT
        found *= self.count * outer(self.size)
        return found

    def score_products(self, block: int, values: Array, weights: Array | None) -> Array:
        """(estimates, cells, cells), of one block's persons. `values` is their (estimates, u, persons)."""
        of_rest, of_design = self.of_rest[:, block], self.of_design[:, block]
        reading = np.concatenate([of_design - of_rest @ self.slopes[:, block], of_rest], -1)
        means, products = self.among[:, block, self.a, self.b, None], np.empty((len(values), *(len(self.a),) * 2))
        for span in spans(len(values), _SCORED_AT_ONCE / (len(self.a) * values.shape[-1])):
            read = reading[span] @ values[span]
            scores = read.take(self.a, 1)
            scores *= read.take(self.b, 1)
            scores -= means[span]
            if weights is not None:
                scores *= weights[span, None]
            products[span] = scores @ scores.mT
        return products * outer(self.size)
