"""Scores in raw units."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, roots_hermitenorm

from contirt.arrays import Array
from contirt.data.responses import Responses
from contirt.scoring.forms import Form
from contirt.scoring.model import ScoringModel
from contirt.scoring.scores import theta_arrays

_GRID = 401


def scale_table(model: ScoringModel, responses: Responses, items: Any, level: float, covariates: bool) -> pd.DataFrame:
    """The table of `scale_scores()`."""
    (theta, se, block) = theta_arrays(model, responses, "eap", covariates)[:3]
    result = np.full((4, responses.grid.shape[1]), np.nan)
    reach, (nodes, weights) = ndtri((1 + level) / 2), roots_hermitenorm(9)
    for scale in [0] if model.one_scale else range(len(model.blocks)):
        form = Form.of(model, items, "items=", scale)
        if (chosen := block >= 0 if model.one_scale else block == scale).any():
            at = theta[form.factor, chosen] + np.append([0, -reach, reach], nodes)[:, None] * se[form.factor, chosen]
            scores = _interpolated(model, form, at)
            spread = np.average((scores[3:] - np.average(scores[3:], 0, weights)) ** 2, 0, weights)
            result[:, chosen] = scores[0], np.sqrt(spread), *np.sort(scores[1:3], 0)
    return pd.DataFrame(result.T, responses.persons.index, ["score", "score_se", "lower", "upper"])


def _interpolated(model: ScoringModel, form: Form, theta: Array) -> Array:
    """The form's expected score. Its grid is the model's, so that a score never depends on who else is scored."""
    from scipy.interpolate import CubicSpline

    marginal = model.marginal[form.blocks[0]]
    centre, unit = marginal.means[form.factor], np.sqrt(marginal.disturbance[form.factor, form.factor])
    grid = np.linspace(-4.5, 4.5, _GRID)
    curve = CubicSpline(grid, form.expected(model, centre + unit * np.sinh(grid)).mean(1))
    return np.clip(curve(np.clip(np.arcsinh((theta - centre) / unit), -4.5, 4.5)), *form.ends(model))
