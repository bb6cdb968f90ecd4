"""Where each response lies in its distribution given the same person's other responses."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from contirt.arrays import Array
from contirt.data.grid import Grid
from contirt.families import Family, Given, Position, Spread
from contirt.families.binary import OGIVE_VARIANCE
from contirt.families.chances import MEAN, VAR
from contirt.likelihood.gaussian import ThetaPosterior, normal_errors, predictor_cov, predictors
from contirt.likelihood.integration import Integration
from contirt.scoring.curves import expected_scores
from contirt.scoring.scores import Scored

_TINY = 1e-300
_NEGLIGIBLE = 1e-9  # a component's share in a person


def given_at(posterior: ThetaPosterior) -> Given:
    """What each response depends on, at the posterior mean of θ and of any shared residuals."""
    component, grid = posterior.component, posterior.batch.grid
    t = predictors(component, posterior.batch, posterior.mean)
    shared = slice(component.given.factors, component.factors)
    eta = grid.product(component.coefs, t)
    common = eta - grid.product(component.coefs[shared], t[shared]) if component.given.correlated else eta
    shape = grid.per_item(component.shape)
    return Given(posterior.batch.item_grid.per_item(np.arange(grid.shape[0])), eta, common, shape[0], shape[1:])


def leave_one_out(scored: Scored, rng: np.random.Generator | None) -> Array:
    """Normal quantiles, as coded; NaN where there is no response.

    A response that has a chance of its own spans a range of quantiles. `rng` draws one from that range, which makes
    them all Normal(0, 1); without it, the one nearest to zero is taken.
    """
    if len(scored.found.blocks) == 1 and not scored.batch.terms:
        quantiles = _deleted(scored.found.posteriors[0])
    else:
        below, at, above, _ = _position(scored)
        share = np.clip((0.5 - below) / np.maximum(at, _TINY), 0, 1) if rng is None else rng.random(at.shape)
        lower, upper = below + share * at, above + (1 - share) * at
        quantiles = np.copysign(ndtri(np.maximum(np.minimum(lower, upper), _TINY)), lower - upper)
    return np.where(np.isnan(scored.coded.values), np.nan, quantiles)


def _deleted(posterior: ThetaPosterior) -> Array:
    """The studentised residual of each normal logit."""
    component, batch = posterior.component, posterior.batch
    psi = batch.grid.per_item(component.psi)
    kept = np.maximum(1 - predictor_cov(batch, component.loadings, posterior.cov, component.loadings) / psi, 1e-12)
    return normal_errors(component, batch, posterior.mean) / np.sqrt(psi * kept)


def _without_each(scored: Scored) -> tuple[list[tuple[Given, Spread]], Array, Array]:
    """For each component: every response's `_cavity` and position, and the component's probability given the others."""
    found = scored.integrated(Integration(propagates=True))
    with np.errstate(invalid="ignore"):
        cavities = list(map(_cavity, found.posteriors))
        parts = np.array([scored.family.position(*each, scored.coded.values) for each in cavities])
    if len(parts) == 1:
        return cavities, parts, np.ones(parts[:, 0].shape)
    # A class's probability given the other responses is its probability given all, over this response's density.
    weights = scored.coded.per_person(found.joint) - parts[:, -1]
    weights = np.exp(weights - weights.max(0))
    return cavities, parts, weights / weights.sum(0)


def _position(scored: Scored) -> Position:
    return Position(*np.einsum("cf...,c...->f...", *_without_each(scored)[1:]))


def weighted_scores(family: Family, given: Given, grid: Grid, weights: Array) -> Array:
    """`weights` times the mean raw scores of one component. Most persons have no share in most nodes of style."""
    shape = grid.values.shape
    if (counts := np.broadcast_to(weights > _NEGLIGIBLE, shape)).all():
        return weights * expected_scores(family, given, grid)
    item, eta, common, psi, *extras = (np.broadcast_to(each, shape)[counts] for each in (*given[:-1], *given.extras))
    chosen, found = Given(item, eta, common, psi, np.reshape(extras, (len(extras), len(item)))), np.zeros(shape)
    found[counts] = expected_scores(family, chosen, grid.entries(counts))
    return weights * found


def expected_from_others(scored: Scored) -> Array:
    """The mean raw score of each response, given the same person's other responses."""
    (cavities, _, weights), total = _without_each(scored), np.zeros(scored.coded.values.shape)
    has_variance = scored.coded.per_item(scored.family.has_variance)
    for (given, spread), weight in zip(cavities, weights, strict=True):
        # What is unknown of η adds to a normal residual, and flattens a logistic curve.
        flatter = [(1 + var / OGIVE_VARIANCE) ** -0.5 for var in spread[:2]]
        eta = np.where(has_variance, given.eta, given.eta * flatter[0])
        extras = np.array(
            [
                own * flatter[1] ** (not extra.pool)
                for own, extra in zip(given.extras, scored.family.extras, strict=True)
            ]
        )
        wider = Given(given.item, eta, given.common * flatter[1], given.psi + spread.var * has_variance, extras)
        total += weighted_scores(scored.family, wider, scored.coded, weight)
    return total


def _cavity(posterior: ThetaPosterior) -> tuple[Given, Spread]:
    """Each response's η, and its common part, with what the response itself says divided out of the posterior."""
    component, batch, given = posterior.component, posterior.batch, given_at(posterior)
    whole, common = component.loadings, component.common_loadings
    slopes, precisions = np.zeros((2, 2, *given.eta.shape))
    for local in posterior.locals():
        slopes[int(local.loadings is not whole)] += local.first[MEAN]
        precisions[int(local.loadings is not whole)] -= 2 * local.first[VAR]
    var = own = cov = predictor_cov(batch, whole, posterior.cov, whole)
    if component.given.correlated:
        own, cov = (predictor_cov(batch, each, posterior.cov, common) for each in (common, whole))
    kept, own_kept = 1 - var * precisions[0], 1 - own * precisions[1]
    scale = 1 / np.maximum(kept * own_kept - cov**2 * precisions[0] * precisions[1], 1e-12)
    spread = Spread(
        (own_kept * var + cov**2 * precisions[1]) * scale, (kept * own + cov**2 * precisions[0]) * scale, cov * scale
    )
    eta = given.eta - spread.var * slopes[0] - spread.cov * slopes[1]
    return given._replace(eta=eta, common=given.common - spread.cov * slopes[0] - spread.common_var * slopes[1]), spread
