"""Decisions at a cut, and how far they can be trusted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from contirt.arrays import Array, diagonal, private_stream
from contirt.data.coding import is_number
from contirt.data.columns import locate
from contirt.data.responses import Responses
from contirt.errors import ModelError, listed, shown
from contirt.scoring.forms import Form
from contirt.scoring.model import ScoringModel
from contirt.scoring.scale_scores import scale_table
from contirt.scoring.scores import draw_theta, theta_arrays
from contirt.scoring.simulation import responses_given

_RETESTED = 20_000  # simulated persons, whose agreement then has an error under 0.003
_FARTHEST_CUT = 6.0  # standard deviations from any block's mean


@dataclass(frozen=True, eq=False, repr=False)
class Decisions:
    """What `fit.classify` returns.

    Attributes
    ----------
    table
        By person: `p_above`, the chance that their true score is above the cut, and `above`, whether that is over half.
    accuracy
        The expected share of decisions that are right.
    consistency
        The expected share that would be the same if each person answered the same items afresh.
    cut, theta_cut
        The cut as it was given, and on θ.
    """

    table: pd.DataFrame
    accuracy: float
    consistency: float
    cut: float
    theta_cut: float
    scores: pd.DataFrame  # `score`, `lower` and `upper` in the cut's units, with 95% intervals
    unit: str

    def __repr__(self) -> str:
        above = self.table["above"][self.table["p_above"].notna()]
        return (
            f"Cut at {self.cut:g} on {self.unit}: {above.sum():,} of {len(above):,} persons are above it.\n"
            f"Accuracy {self.accuracy:.3f}, consistency {self.consistency:.3f}"
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the persons' scores and intervals in order, against the cut. Returns the axes."""
        from contirt.output.plots.decisions import ranked_scores

        return ranked_scores(ax, self.scores, self.unit, self.cut)


class _Cut(NamedTuple):
    factor: int
    theta: Array  # in each block
    sign: int  # -1 if a higher score means a lower θ

    def margin(self, theta: Array, block: Array) -> Array:
        return self.sign * (theta[self.factor] - self.theta[block])


def decide(model: ScoringModel, responses: Responses, cut: Any, items: Any, factor: Any, covariates: bool) -> Decisions:
    """The result of `classify()`."""
    if not is_number(cut):
        raise ModelError(f"cut={shown(cut)} cannot be used. Give one number.")
    line = _on_theta(model, float(cut), factor) if items is None else _on_scores(model, float(cut), items, factor)
    theta, se, block, _ = theta_arrays(model, responses, "eap", covariates)
    if not (scored := np.flatnonzero(block >= 0)).size:
        raise ModelError("No one has a response to be classified by. Check the data's columns.")
    chance = ndtr(line.margin(theta, block) / se[line.factor])
    weights = np.ones(len(block)) if responses.persons.weights is None else responses.persons.weights
    above = pd.array(chance > 0.5, dtype="boolean" if len(scored) < len(block) else bool)
    if len(scored) < len(block):
        above[block < 0] = pd.NA
    table = pd.DataFrame({"p_above": chance, "above": above}, responses.persons.index)
    if items is None:
        limits = theta[line.factor] + np.outer([0, -1, 1], ndtri(0.975) * se[line.factor])
        scores, unit = pd.DataFrame(limits.T, table.index, ["score", "lower", "upper"]), model.factors[line.factor]
    else:
        scores = scale_table(model, responses, items, 0.95, covariates).drop(columns="score_se")
        unit = f"expected score ({Form.of(model, items, 'items=').name(model)})"
    copies = np.resize(
        private_stream("retested persons").permutation(scored), _RETESTED // len(scored) * len(scored) or _RETESTED
    )
    agrees = _retested(model, responses.take(copies), line, covariates) == (chance > 0.5)[copies]
    accuracy = np.average(np.maximum(chance, 1 - chance)[scored], weights=weights[scored])
    consistency = np.average(agrees, weights=weights[copies])
    return Decisions(table, float(accuracy), float(consistency), float(cut), float(line.theta[0]), scores, unit)


def _on_theta(model: ScoringModel, cut: float, factor: Any) -> _Cut:
    if not model.one_scale:
        raise ModelError("The blocks are not on one scale, so no cut on theta serves all. Give items= too.")
    if factor is None and len(model.factors) > 1:
        raise ModelError(f"The model has the factors {listed(model.factors)}. Name the cut's with factor=.")
    place = 0 if factor is None else locate([factor], model.factors, "factor=", "factor")[0]
    means, sds = model.marginal.means[:, place], np.sqrt(diagonal(model.marginal.disturbance)[:, place])
    if (abs(cut - means) > _FARTHEST_CUT * sds).all():
        raise ModelError(
            f"cut={cut:g} is outside the scale of theta, which has a mean of {means[0]:z.2f} and an SD of "
            f"{sds[0]:.2f}. For a cut in raw units, give items= too."
        )
    return _Cut(place, np.full(len(means), cut), 1)


def _on_scores(model: ScoringModel, cut: float, items: Any, factor: Any) -> _Cut:
    forms = [Form.of(model, items, "items=", block) for block in range(1 if model.one_scale else len(model.blocks))]
    if factor not in (None, own := model.factors[forms[0].factor]):
        raise ModelError(f"factor={shown(factor)}, but items= measure {shown(own)}. Leave factor= out.")
    forms[0].require_within(model, np.array([cut]), "cut=", strictly=True)
    thetas = [form.theta_at(model, form.expected, np.array([cut])) for form in forms]
    return _Cut(forms[0].factor, np.resize(thetas, len(model.blocks)), 1 if forms[0].rises else -1)


def _retested(model: ScoringModel, responses: Responses, line: _Cut, covariates: bool) -> Array:
    """Whether each person is above the cut on fresh responses, drawn at a plausible θ."""
    rng, model = private_stream("retest"), model.for_scores
    theta, block = draw_theta(model, responses, 1, rng, covariates)
    fresh = responses_given(model, responses, theta[:, 0], block[0], rng, covariates)
    found, _, block, _ = theta_arrays(replace(model, coding=model.coding.for_draws()), fresh, "eap", covariates)
    return line.margin(found, block) > 0
