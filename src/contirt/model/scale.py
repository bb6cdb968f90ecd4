"""Moving θ's unit, origin and direction to where the identification rules put them."""

import numpy as np

from contirt.arrays import Array, diagonal
from contirt.model.cells import CellMap
from contirt.model.parameters import Parameters
from contirt.model.rows import FIXED
from contirt.model.sharing import ANCHORED
from contirt.model.style import upright
from contirt.model.table import ParameterTable

_RARE = 5.0  # where an extra parameter starts that was absent


def _at_roots(roots: Array, values: Array, anchored: Array | float) -> Array:
    """(..., blocks, factors): the value at each scale's root."""
    return np.where(roots == ANCHORED, anchored, values.reshape(*values.shape[:-2], -1)[..., roots])


def _standard_scale(table: ParameterTable, variances: Array, anchored: Array | float = 1.0) -> Array:
    fixed = (diagonal(table.free.disturbance) == FIXED) & diagonal(table.acts.disturbance)
    ratios = np.where(fixed, diagonal(table.values.disturbance), 1.0) / np.where(fixed, variances, 1.0)
    return _at_roots(table.unit, np.sqrt(ratios), anchored)


def _standard_shift(table: ParameterTable, means: Array) -> Array:
    return np.where(table.free.means == FIXED, table.values.means - means, 0.0)


def _marks_alone(table: ParameterTable) -> Array:
    """(blocks, factors, factors): the fixed loadings on factors that have no item's loading fixed."""
    unmarked = ~((table.free.loadings == FIXED) & table.acts.loadings).any((0, 1))
    return (table.free.paths[..., : table.layout.factors] == FIXED) & table.measured_by & unmarked


def project(table: ParameterTable, parameters: Parameters) -> Array:
    """The free parameters nearest to `parameters`, which may be on any scale of θ."""
    factors = table.layout.factors
    for slopes, fixed, values in (
        (lambda each: each.loadings, (table.free.loadings == FIXED) & table.answered[..., None], table.values.loadings),
        # Those that only other factors or carriers measure take their unit once these have theirs.
        (lambda each: each.paths[..., :factors], _marks_alone(table), table.values.paths[..., :factors]),
    )[: 1 + table.measured_by.any()]:
        anchors = np.where(fixed, values, 0.0)
        with np.errstate(all="ignore"):
            ratio = (anchors * slopes(parameters)).sum((0, 1)) / (anchors**2).sum((0, 1))
        ratio = np.where(abs(ratio) > 1e-100, ratio, 1.0)
        parameters = parameters.scaled(_standard_scale(table, diagonal(parameters.disturbance), ratio))

    held = (table.free.intercepts == FIXED) & table.answered
    anchored: Array | float = 0.0
    if held.any():
        gaps = (parameters.intercepts - table.values.intercepts)[held]
        anchored = np.linalg.lstsq(parameters.loadings[held], gaps)[0]
    shift = (parameters.total_effects() @ _standard_shift(table, parameters.means)[..., None])[..., 0]
    parameters = parameters.shifted(_at_roots(table.origin, shift, anchored))
    parameters.extras[:] = np.nan_to_num(parameters.extras, neginf=-_RARE, posinf=_RARE)
    return table.average(absorbed(table, parameters))


def absorbed(table: ParameterTable, parameters: Parameters) -> Parameters:
    """With the items' trends standing in, to the first order, for those of θ that the table fixes otherwise."""
    if not table.layout.moderators:
        return parameters
    result, free, values = parameters.copy(), table.free.trends, table.values.trends
    trends, variances = result.trends, diagonal(result.trends.disturbance)
    spread = np.where(diagonal(free.disturbance) == FIXED, variances - diagonal(values.disturbance), 0.0)
    shift = np.where(free.means == FIXED, trends.means - values.means, 0.0)
    trends.means[:], variances[:] = trends.means - shift, variances - spread
    trends.loadings[:] += result.loadings[:, None] * spread[..., None, :] / 2
    trends.intercepts[:] += (shift - spread * result.means[:, None] / 2) @ result.loadings.mT
    return result


def standardised(table: ParameterTable, parameters: Parameters, mean: Array, cov: Array) -> Parameters:
    """On the reported scale, where θ's total mean and variance are the fixed ones, given the covariates' moments."""
    if table.as_lavaan or table.layout.has_levels:
        return parameters
    total = parameters.marginal(mean, cov)
    variances = diagonal(total.disturbance)
    scale = _at_roots(table.unit, variances**-0.5, 1.0) if table.layout.upper else _standard_scale(table, variances)
    return parameters.scaled(scale).shifted(_at_roots(table.origin, _standard_shift(table, scale * total.means), 0.0))


def mirrored(table: ParameterTable, x: Array) -> Array:
    """`x` with each factor that is free to turn pointing the way in which it is nearer to meeting the constraints."""
    constraints = table.constraints
    assert constraints is not None

    def violation(parameters: Parameters) -> float:
        values = constraints.values(parameters)
        return float(
            np.nan_to_num(np.where(constraints.is_equality, abs(values), -values.clip(None, 0)), nan=1e300).sum()
        )

    for root in np.unique(table.unit[table.unit != ANCHORED]):
        flipped = (parameters := table.expand(x)).scaled(np.where(table.unit == root, -1.0, 1.0))
        if violation(flipped) < violation(parameters) - 1e-6 and CellMap.holds(table, flipped):
            x = table.average(flipped)
    return x


def oriented(table: ParameterTable, x: Array, like: Parameters | None = None) -> Array:
    """`x` with each factor pointing the way of the reference block's, or of `like`'s.

    A factor stays as it is where a constraint, such as a fixed loading, gives it its direction.
    """
    layout = table.layout
    if layout.styled and (turned := upright(given := table.expand(x))) is not given:
        x = table.average(turned)
    indicators = np.concatenate([table.flagged(table.rows.is_loading).loadings.max(0), table.measured_by])
    # A higher factor's direction depends on those of the factors that measure it, so it comes later.
    for factor in np.argsort(table.measured_by.max(0)[: len(table.factors)], kind="stable"):
        if (table.unit[:, factor] == ANCHORED).all():
            continue
        parameters = table.expand(x)
        loadings = parameters.standardised_loadings()[..., factor] * indicators[:, factor]
        if like is None:
            own = loadings[0, table.rows.rhs[table.rows.is_loading & (table.rows.lhs == layout.items + factor)]]
            leading = own[abs(own) >= abs(own).max(initial=0) / 2][:1] if table.as_lavaan else loadings[0]
            target = loadings[0] * (1 if leading.sum() >= 0 else -1)
        else:
            target = like.standardised_loadings()[..., factor]
        against = np.flatnonzero((loadings * target).sum(-1) < 0) * layout.factors + factor
        scale = np.where(np.isin(table.unit, against), -1.0, 1.0) if len(against) else np.ones(1)
        if (scale < 0).any() and table.holds(flipped := parameters.scaled(scale)):
            x = table.average(flipped)
    return x
