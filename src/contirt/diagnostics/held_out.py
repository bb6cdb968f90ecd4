"""How well a model predicts responses that it was not fitted to, on one footing for every treatment of them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from contirt.arrays import Array
from contirt.data.responses import Responses
from contirt.diagnostics.predictive import expected_from_others
from contirt.likelihood.integration import Integration
from contirt.scoring.model import ScoringModel
from contirt.scoring.scores import scored_batches
from contirt.scoring.units import unit_loglik


def log_chances(model: ScoringModel, responses: Responses) -> Array:
    """Of each row's responses, each taken as an interval of one step. Rows of one unit share theirs equally."""
    coding = model.coding
    boundary = "censored" if coding.boundary == "half_step" else coding.boundary
    rounded = replace(model, coding=replace(coding, rounding=True, boundary=boundary))
    responses = replace(responses, coding=rounded.coding)
    if model.whole is not None:
        return unit_loglik(rounded, responses)
    # Intervals that the fit could ignore are nearly normal, and for those propagation is quick and all but exact.
    is_fine = not (coding.rounding or coding.heaps or coding.binary.any())
    found = np.zeros(responses.grid.shape[1])
    for scored in scored_batches(rounded, responses, covariates=True):
        found[scored.persons] = scored.integrated(
            Integration(propagates=True) if is_fine else rounded.integration
        ).loglik
    return found


def squared_errors(model: ScoringModel, responses: Responses) -> Array:
    """Each row's sum, in raw units, of predicting each response by its mean given the row's others."""
    found = np.zeros(responses.grid.shape[1])
    for scored in scored_batches(model, responses, covariates=True):
        grid = scored.coded
        errors = model.coding.decode(grid) - expected_from_others(scored)
        found[scored.persons] = grid.by_person(np.where(np.isnan(grid.values), 0.0, errors**2))
    return found
