"""Empirical Bayes: estimating how a bank's items differ, in turn with the items themselves."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from contirt.arrays import Array, diagonal, spans
from contirt.estimation.optimiser import climb
from contirt.estimation.relations import belonging
from contirt.inference.covariate_moments import CovariateSample
from contirt.inference.factorisation import Factorisation
from contirt.likelihood.prior import Prior, Spread
from contirt.likelihood.problem import Problem
from contirt.model.banks import NOISE, Bank, pooled_sets
from contirt.model.parameters import Parameters
from contirt.model.scale import oriented
from contirt.model.spec import Spec

_FIRST = Spread(np.diag([0.2, 0.5, 0.4]) ** 2, np.full(3, 0.2**2))
# As if a few more items of this spread had been seen, which keeps an estimated spread off zero.
_LEAST, _IMAGINED = Spread(np.diag([0.1, 0.2, 0.2]) ** 2, np.full(3, 0.1**2)), 1.0
_MOST_GAIN = 8.0  # of log-likelihood, were an item freed of its prior in one direction
_ROUNDS, _STEPS = 12, 80
_SETTLED = 0.05  # the root mean square move of the traits in a round, in their standard errors


def with_priors(problem: Problem, spec: Spec, x: Array, like: tuple[Prior, ...] = ()) -> Problem:
    """With a prior for each bank: a wide one, or that of the same bank in `like`."""
    table, responses = problem.table, problem.responses
    at = table.expand(x)
    mean, cov = CovariateSample(responses, table.group_of).moments()
    centre = np.hstack([at.marginal(mean, cov).means, np.ones((len(mean), 1)), mean])
    centre[:] = centre.mean(0) if table.one_scale else centre
    known = {(each.bank.factor, int(table.family.has_variance[each.bank.items[0]])): each for each in like}
    priors: list[Prior] = []
    for factor, items in pooled_sets(table, responses):
        used = np.ones(len(table.items))
        if old := known.get((factor, int(table.family.has_variance[items[0]]))):
            items, used[old.bank.items] = np.intersect1d(items, old.bank.items), old.used
        else:
            items = belonging(responses.pilot, items, at.loadings[..., factor].mean(0))
        bank = Bank.of(table, responses, spec, factor, items, at, centre)
        spread = old.spread if old else _FIRST
        cov = spread.cov(bank.kinds)
        prior = Prior(bank, spread, used[items], np.broadcast_to(cov, (len(items), *cov.shape)))
        if spec.resample is not None:  # so that replicates differ by the prior's uncertainty too
            draws = np.random.default_rng([spec.resample, len(priors)]).normal(size=bank.present.shape)
            prior = replace(prior, shift=draws @ np.linalg.cholesky(cov).T)
        priors.append(prior)
    return replace(problem, priors=tuple(priors))


def settled(
    problem: Problem, spec: Spec, x: Array, floor: Array, like: Parameters | None
) -> tuple[Problem, Array, Array | None]:
    """With the estimated spreads, a point near the maximum under them, and a metric for `climb` there.

    Factors point the default way, or that of `like`, and must stay so from then on.
    """
    end, metric = climb(problem.objective, x, floor, steps=60, tolerance=1e-4), None
    for _ in range(_ROUNDS):
        x = oriented(problem.table, end.x, like)
        problem = with_priors(problem, spec, x, problem.priors)
        information = replace(problem, priors=()).objective.information(x, end.sites)
        cov = _posterior_cov(information, problem.priors, x)
        priors, moves = zip(*(_updated(prior, x, cov) for prior in problem.priors), strict=True)
        problem = replace(problem, priors=priors)
        metric = _posterior_cov(information, priors, x)
        if max(moves) < _SETTLED:
            break
        end = climb(problem.objective, x, floor, steps=20, tolerance=1e-6, metric=metric, starts=end.sites)
    return problem, x, metric


def _posterior_cov(information: Array, priors: tuple[Prior, ...], x: Array) -> Array:
    information = np.nan_to_num(information)
    for prior in priors:
        prior.add_information(information, x)
    return Factorisation.damped(information).inverse()


def _updated(prior: Prior, x: Array, cov: Array) -> tuple[Prior, float]:
    """With the spread that best explains what each item's own responses say, and how far that moves the traits."""
    bank, deviations = prior.bank, prior.deviations(x)
    both, unit = bank.present[:, :, None] & bank.present[:, None], np.eye(len(bank.kinds))
    posterior = np.linalg.inv(np.where(both, _doubt(prior, x, cov) + 1e-8 * unit, unit)) * both
    values, vectors = np.linalg.eigh(posterior - prior.precision)
    # A likelihood that has a slope and no curvature, as on a bound, would widen the bank without end.
    least = (vectors.mT @ prior.precision @ deviations[..., None])[..., 0] ** 2 / (2 * _MOST_GAIN)
    own = (vectors * np.maximum(values, least)[:, None]) @ vectors.mT  # the information in its responses
    pulls, spread, by_kind = (own + prior.precision) @ deviations[..., None], prior.spread, np.eye(3)[bank.kinds]
    for _ in range(_STEPS):
        precision = np.linalg.inv(spread.cov(bank.kinds))
        moved = (doubt := np.linalg.inv(own + precision)) @ pulls
        # One step of EM. The bank's mean costs one item.
        excess = precision @ (moved[..., 0].T @ moved[..., 0] + doubt.sum(0)) @ precision - (len(own) - 1) * precision
        between = spread.between @ by_kind.T @ excess @ by_kind @ spread.between + _IMAGINED * (
            _LEAST.between - spread.between
        )
        within = spread.within**2 * (diagonal(excess) @ by_kind) + _IMAGINED * (_LEAST.within - spread.within)
        spread = Spread(
            spread.between + between / (len(own) + _IMAGINED),
            spread.within + (by_kind.sum(0) > 1) * within / (len(own) * by_kind.sum(0) + _IMAGINED),
        )
        if (diagonal(abs(between)) < 1e-3 * len(own) * diagonal(spread.between)).all():
            break
    used = (diagonal(doubt @ own) * (bank.kinds != NOISE)).sum(1)
    moves = ((moved[..., 0] - deviations) ** 2 / diagonal(doubt))[bank.present]
    return replace(prior, spread=spread, used=used, doubt=doubt), float(np.sqrt(moves.mean()))


def _doubt(prior: Prior, x: Array, cov: Array) -> Array:
    """(items, traits, traits): the covariance of each item's traits less the bank's, from that of `x`."""
    (count, size), jacobian = prior.bank.present.shape, prior.bank.jacobian(x)
    of_mean, result = prior.mean_cov @ prior.weighted(jacobian)[1], np.empty((count, size, size))
    with_mean = of_mean @ cov
    for span in spans(count, 2**21 / (size * len(x))):
        rows = jacobian[span.start * size : span.stop * size]
        left, right = (each.reshape(-1, size, len(x)) for each in (rows @ cov, rows.toarray()))
        result[span] = (left - with_mean) @ (right - of_mean).mT
    return result + prior.mean_cov
