"""Tables of change, of trajectories, and of scores at each of two levels."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from datetime import date

import numpy as np
import pandas as pd
from scipy.special import ndtr

from contirt.arrays import Array
from contirt.data.columns import locate
from contirt.data.responses import Responses
from contirt.data.units import Timeline
from contirt.errors import ModelError, listed, require_choice
from contirt.scoring.model import ScoringModel
from contirt.scoring.units import UnitScores

LEVELS = ("within", "cluster")


def require_timeline(model: ScoringModel, what: str) -> Timeline:
    """That of a longitudinal model."""
    if model.roles.timeline is None:
        raise ModelError(f"{what} follows persons over occasions, and this model has none. Use ct.longitudinal.")
    if not model.one_scale:
        raise ModelError(f'{what} needs the occasions on one scale. Let them share items: equal=["alpha", "b"].')
    return model.roles.timeline


def _paired(names: Sequence[str], values: Array, errors: Array, index: pd.Index) -> pd.DataFrame:
    columns = {}
    for name, own, error in zip(names, values, errors, strict=True):
        columns[name], columns[f"{name}_se"] = own, error
    return pd.DataFrame(columns, index)


def change_table(
    model: ScoringModel, responses: Responses, source: Hashable, target: Hashable, factor: str | None, covariates: bool
) -> pd.DataFrame:
    """The table of `change()`."""
    labels, count = require_timeline(model, "change()").labels, len(model.factors)
    named = [pd.Timestamp(name) if isinstance(name, date) and name not in labels else name for name in (source, target)]
    times = [
        locate([name], labels, option, "occasion")[0]
        for name, option in zip(named, ("source=", "target="), strict=True)
    ]
    if times[0] == times[1]:
        raise ModelError(f"source= and target= are the same occasion. Name two of {listed(labels)}.")
    if factor is None and count > 1:
        raise ModelError(f"The model has several factors. Name one of {listed(model.factors)} with factor=.")
    place = 0 if factor is None else locate([factor], model.factors, "factor=", "factor")[0]
    scores = UnitScores.of(model, responses, covariates)
    unit = np.eye(len(scores.mean))
    (change,), (se,) = scores.of_sums(unit[[times[1] * count + place]] - unit[[times[0] * count + place]])
    for time in times:
        change[~np.isin(np.arange(len(change)), scores.column[scores.places[0] == time * count])] = np.nan
    return tested_changes(change, se, scores.units.labels)


def tested_changes(change: Array, se: Array, index: pd.Index) -> pd.DataFrame:
    """With their p-values."""
    return pd.DataFrame({"change": change, "change_se": se + 0 * change, "pvalue": 2 * ndtr(-abs(change) / se)}, index)


def trajectory_table(model: ScoringModel, responses: Responses, covariates: bool) -> pd.DataFrame:
    """The table of `trajectories()`."""
    require_timeline(model, "trajectories()")
    if not model.hidden:
        raise ModelError(
            'trajectories() gives growth factors, and this model has none. Give growth="linear", or use change().'
        )
    scores = UnitScores.of(model, responses, covariates)
    return _paired(model.hidden, *scores.of_sums(np.eye(len(scores.mean))[-len(model.hidden) :]), scores.units.labels)


def level_weights(model: ScoringModel, level: str) -> tuple[list[str], Array]:
    """The names of a level's scores, and each as a sum of the named and hidden factors."""
    if model.whole is None or not model.whole.layout.has_levels:
        raise ModelError("level= belongs to a model of two levels. Leave it out, or use ct.multilevel.")
    require_choice("level", level, LEVELS)
    count = len(model.factors)
    unit = np.eye(count + len(model.hidden))
    if model.hidden:
        return list(model.factors), unit[count:] if level == "cluster" else unit[:count] - unit[count:]
    chosen = np.flatnonzero(np.isin(np.arange(count), model.whole.layout.upper) == (level == "cluster"))
    return [model.factors[place] for place in chosen], unit[chosen]


def level_table(model: ScoringModel, responses: Responses, level: str, method: str, covariates: bool) -> pd.DataFrame:
    """The table of `theta(level=)`."""
    names, weights = level_weights(model, level)
    if method != "eap":
        raise ModelError("Only method=\"eap\" tells a cluster's part from a row's. Leave method= or level= out.")
    if not names:
        raise ModelError(f"The model has no factor at the level {level!r}. Score the other, or add one.")
    scores = UnitScores.of(model, responses, covariates)
    values, errors = scores.of_sums(weights)
    if level == "within":
        return _paired(names, values, errors, responses.persons.index).assign(
            n_items=np.array(responses.grid.person_counts)
        )
    first, rows = scores.units.first_rows(scores.column >= 0), scores.units.of_rows[scores.column >= 0]
    return _paired(names, values[:, first], errors[:, first], scores.units.labels).assign(
        n_rows=np.bincount(rows, minlength=len(first))
    )
