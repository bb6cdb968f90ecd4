"""What a saved calibration holds of occasions and of two levels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from contirt.arrays import diagonal
from contirt.data.units import Occasion, Timeline
from contirt.likelihood.joint.moments import Implied
from contirt.likelihood.joint.objective import cluster_items
from contirt.model.occasions import Join
from contirt.model.parameters import Parameters
from contirt.model.reduced import is_valid
from contirt.scoring.model import ScoringModel
from contirt.scoring.names import encode_name
from contirt.scoring.stored_values import (
    LARGEST,
    read_array,
    read_cells,
    read_labels,
    read_positions,
    require,
    with_gaps,
)
from contirt.scoring.units import averaged

_STEEPEST = 1e14  # common variance over residual variance, beyond which rounding loses the second


def write_units(model: ScoringModel, whole: Parameters) -> dict[str, Any]:
    """The field `units`."""
    layout, timeline = whole.layout, model.roles.timeline
    return {
        "columns": [encode_name(name) for name in model.roles.unit],
        "time": timeline and encode_name(timeline.column),
        "occasions": timeline and [encode_name(label) for label in timeline.labels],
        "times": timeline and timeline.times,
        "hidden": model.hidden,
        "covariate_between": with_gaps(model.covariate_between),
        **{name: getattr(layout, name) for name in ("factors", "upper", "direct", "correlated")},
        "blocks": [{name: with_gaps(whole.view(name)[k]) for name in layout.shapes} for k in range(len(model.blocks))],
    }


def with_units(model: ScoringModel, stored: dict[str, Any]) -> ScoringModel:
    """The model with what that field says."""
    roles = replace(model.roles, unit=read_labels(stored["columns"], "units' columns"))
    hidden = tuple(stored["hidden"])
    count = stored["factors"]
    if stored["occasions"] is not None:
        labels = read_labels(stored["occasions"], "occasions")
        times = None if stored["times"] is None else tuple(read_array(stored, "times", len(labels)).tolist())
        timeline = Timeline(read_labels([stored["time"]], "columns")[0], labels, times)
        arms = [] if timeline.column == roles.group else [each[0] for each in roles.groups[:: len(labels)]]  # type: ignore[index]
        groups = tuple(Occasion(arm, label) for arm in arms for label in labels) or labels
        require(groups == roles.groups == model.blocks, "the blocks do not agree with the occasions")
        roles = replace(roles, groups=groups, timeline=timeline)
    require(
        all(isinstance(name, str) for name in hidden) and type(count) is int and isinstance(stored["direct"], bool),
        "the units are malformed",
    )
    upper = read_positions(stored["upper"], count, "upper")
    among = read_positions(stored["correlated"], len(model.coding.items), "correlated")
    own = len(model.factors)
    is_growth = upper == tuple(range(own, count)) and len(hidden) == len(upper) and len(upper) in (0, 2 * own, 3 * own)
    is_nested = bool(upper) and len(hidden) in (0, own) and own + len(hidden) <= count and not roles.moderators.columns
    require(
        is_growth if roles.timeline else is_nested and not model.is_mixture,
        "the units' factors do not agree with the model's",
    )
    layout = replace(model.parameters.layout, factors=count, direct=stored["direct"], correlated=among, upper=upper)
    whole = read_cells(stored["blocks"], replace(layout, occasions=roles.occasions * bool(roles.timeline)))
    require(
        len(whole.cells) == len(model.blocks) and (abs(whole.cells) < LARGEST)[np.isfinite(whole.cells)].all(),
        "the units' blocks are malformed",
    )
    joined = Join.of(whole, np.full((roles.occasions, layout.items), True)).joined(whole) if roles.timeline else whole
    alone = cluster_items(joined)
    within = np.ones((1, 1)) if alone is None else Implied(joined).moments.within + np.diag(alone)
    is_positive = (np.linalg.eigvalsh(within) > 0).all() and (joined.psi >= 0).all() and is_valid(joined)
    require(
        is_positive and all(np.allclose(m, m.mT) for m in joined.covariance_matrices()),
        "a covariance matrix of the units is not valid",
    )
    common = ((whole.loadings @ whole.total_effects()) ** 2 * diagonal(whole.disturbance)[:, None]).sum(-1)
    require((common < _STEEPEST * whole.psi)[whole.psi > 0].all(), "an item is too steep to score")
    if not roles.timeline:
        model = replace(model, covariate_between=read_array(stored, "covariate_between", *model.covariate_cov.shape))
    model = replace(model, roles=roles, blocks=roles.groups or model.blocks, whole=whole, hidden=hidden)
    spreads = np.linalg.eigvalsh(averaged(model).disturbance)
    require(spreads.min() >= -1e-9 * spreads.max(), "the covariates' covariance matrix is not valid")
    return model
