"""The gradient of the log-likelihood, from expected sums per item (Fisher's identity)."""

import numpy as np

from contirt.arrays import Array, diagonal, outer
from contirt.likelihood.component import Sums
from contirt.likelihood.gaussian import ThetaPosterior


class ExpectedSums:
    """Weighted sums, over persons, of posterior expectations. With t = (θ, design) they give every derivative."""

    def __init__(self, posterior: ThetaPosterior, weights: Array) -> None:
        component, batch = posterior.component, posterior.batch
        self.component, self.posterior, self.weights = component, posterior, weights
        k, coefs = component.factors, component.centred(batch.centre)
        size, lead, weights = coefs.shape[-2], coefs.shape[:-2], weights[..., None, :]
        t = np.empty((*lead, k + batch.design.shape[-2], batch.count))
        t[..., :k, :], t[..., k:, :] = posterior.mean, batch.design
        weighted = t * weights
        self.total, self.products = component.moments(batch, t, posterior.cov, weights)
        # The same over those who have each item's normal logit: (..., predictors, predictors, items), and their number.
        if batch.seen is None:
            self.item_products, self.counts = self.products[..., :size, :size, None], self.total[..., 0]
        else:
            self.item_products = np.zeros((size, size, 1))
            if batch.has_logits:
                each = weighted[:size, None] * t[:size]
                each[:k, :k] += posterior.cov * weights
                self.item_products = batch.sum_over_persons(each.reshape(size * size, -1)).reshape(size, size, -1)
            self.counts = self.item_products[k, k]
        self.precisions = 1 / component.psi
        with_logits = weighted[..., :size, :] @ _transposed(batch.logits)
        self.residual_products = with_logits - (self.item_products * coefs[..., None, :, :]).sum(-2)
        self.squares = (weights @ _transposed(batch.squares))[..., 0, :]
        self.squares -= (coefs * (with_logits + self.residual_products)).sum(-2)
        self.path_gradient = component.weighted @ self.products
        self.disturbance_squares = self.path_gradient @ component.weighted.mT

    def by_cell(self, curvature: bool = False) -> Array:
        """(1 or 2, ..., cells): the gradient, and about the diagonal of the information were θ known.

        The first over the second is nearly an EM step, so it puts all parameters on one footing for the optimiser.
        """
        return self.component.by_cell(self.by_working_cell(curvature))

    def by_working_cell(self, curvature: bool = False) -> Sums:
        """The same by the component's own cells."""
        component, precisions, size = self.component, self.precisions, self.residual_products.shape[-2]
        _, by_item, paths, disturbance = sums = component.blank(1 + curvature)
        coefs, psi = by_item[..., :size, :], by_item[..., size, :]
        coefs[0] = self.residual_products * precisions[..., None, :]
        psi[0] = 0.5 * precisions * (self.squares * precisions - self.counts)
        paths[0], disturbance[0] = (
            self.path_gradient,
            0.5 * (self.disturbance_squares - self.total * component.precision),
        )
        if curvature:
            own = diagonal(component.precision)
            coefs[1] = np.einsum("...uuj->...uj", self.item_products) * precisions[..., None, :]
            psi[1] = 0.5 * self.counts * precisions**2
            paths[1], disturbance[1] = (
                own[..., :, None] * diagonal(self.products)[..., None, :],
                0.5 * self.total * outer(own),
            )
        if self.posterior.batch.terms:
            by_item += self.posterior.term_sums(self.weights, curvature)
        return sums


def _transposed(matrix: Array) -> Array:
    return matrix.mT if matrix.ndim > 2 else matrix.T
