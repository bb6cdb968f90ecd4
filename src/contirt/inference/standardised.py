"""A model's cells in units of standard deviations, by lavaan's conventions."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array, diagonal, outer
from contirt.model.parameters import Parameters


@np.errstate(all="ignore")
def standardise(parameters: Parameters, cov: Array, latent: int | None = None) -> Parameters:
    """With every variable standardised, or only the first `latent` factors. `cov` is that of the covariates.

    A covariance becomes the correlation of the two residuals. Complex numbers and leading axes carry through.
    """
    result, factors, among = parameters.copy(), parameters.layout.factors, list(parameters.layout.correlated)
    (of_items, of_factors), psi, own = parameters.variances(cov), parameters.psi, diagonal(parameters.disturbance)
    of_covariates = np.broadcast_to(diagonal(cov), (*psi.shape[:-1], cov.shape[-1]))
    if latent is not None:
        of_items, psi, of_covariates = (np.ones(each.shape) for each in (psi, psi, of_covariates))
        of_factors, own = (np.where(np.arange(factors) < latent, each, 1.0) for each in (of_factors, own))
    predictors = np.sqrt(np.concatenate([of_factors, np.ones((*psi.shape[:-1], 1)), of_covariates], -1))
    result.coefs[:] *= predictors[..., : result.coefs.shape[-2], None] / np.sqrt(of_items)[..., None, :]
    result.psi[:] /= of_items
    result.residual[:] /= outer(np.sqrt(psi[..., among]))
    result.paths[:] *= predictors[..., None, :] / np.sqrt(np.where(of_factors == 0, np.nan, of_factors))[..., None]
    result.disturbance[:] /= outer(np.sqrt(own))
    diagonal(result.disturbance)[:] = diagonal(parameters.disturbance) / of_factors
    result.cells[parameters.cells == 0] = 0.0
    result.extras[:] = result.logits[:] = np.nan
    return result
