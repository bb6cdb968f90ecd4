"""Drawing responses from a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from contirt.arrays import Array
from contirt.data.grid import Grid
from contirt.data.responses import Responses
from contirt.families import Family
from contirt.likelihood import classes
from contirt.likelihood.batch import design_of
from contirt.model.parameters import Parameters
from contirt.scoring.curves import given_for
from contirt.scoring.model import ScoringModel


def draw_latent(parameters: Parameters, covariates: Array, rng: np.random.Generator) -> Array:
    """(factors, persons): θ in one block, given (covariates, persons)."""
    factors = parameters.layout.factors
    noise = _times(np.linalg.cholesky(parameters.disturbance), rng.standard_normal((factors, covariates.shape[1])))
    return _times(parameters.total_effects(), _times(parameters.paths[..., factors:], design_of(covariates)) + noise)


def _times(matrices: Array, vectors: Array) -> Array:
    """One matrix, or each person's, times (rows, persons)."""
    return matrices @ vectors if matrices.ndim == 2 else np.einsum("nkl,ln->kn", matrices, vectors)


def draw_responses(
    family: Family, parameters: Parameters, pattern: Grid, theta: Array, covariates: Array, rng: np.random.Generator
) -> Array:
    """Coded responses of one block, wherever `pattern` has one."""
    given = given_for(parameters, pattern, np.vstack([theta, design_of(covariates)]))
    among = parameters.layout.correlated
    residual = np.sqrt(given.psi) * rng.standard_normal(pattern.values.shape)
    if among:
        root = np.linalg.cholesky(parameters.covariance_matrices()[1])
        shared = _times(root, rng.standard_normal((len(among), pattern.shape[1])))
        places = np.eye(parameters.layout.items)[list(among)]
        residual = np.where(pattern.per_item(places.max(0) > 0), pattern.product(places, shared), residual)
    if styled := parameters.layout.styled:
        kappa, tau, stretch, scatter = np.moveaxis(parameters.style, -1, 0)
        u, acts = rng.standard_normal(pattern.shape[1]), np.isin(given.item, styled)
        wider, noisier = (np.exp(pattern.per_person(each) * acts) for each in (stretch + kappa * u, scatter + tau * u))
        given, residual = given._replace(eta=given.eta * wider, common=given.common * wider), residual * noisier
    values = family.draw(given, residual, rng)
    return np.where(np.isnan(pattern.values), np.nan, values)


def draw_blocks(log_prior: Array, count: int, rng: np.random.Generator) -> Array:
    """A block for each of `count` persons, from (blocks, persons or 1) log-probabilities."""
    return (rng.random(count) > np.cumsum(np.exp(log_prior), 0)[:-1]).sum(0)


def simulate_like(model: ScoringModel, responses: Responses, rng: np.random.Generator) -> Responses:
    """New responses by the same persons to the same items, keeping their groups, weights and covariates."""
    persons, grid = responses.persons, responses.grid
    block = np.zeros(grid.shape[1], dtype=int) if persons.group is None else persons.group
    if model.is_mixture:
        design = design_of(np.nan_to_num(persons.class_covariates))
        log_prior = np.zeros((model.classes, len(block)))
        for group, members in enumerate(persons.members(block >= 0)):
            logits = model.parameters.logits[model.parameters.layout.blocks_of(group)]
            log_prior[:, members] = classes.log_prior(logits, design[:, members])
        block = block * model.classes + draw_blocks(log_prior, len(block), rng)
    covariates = np.nan_to_num(persons.covariates)
    return _filled(
        model, True, responses, block, lambda own, members: draw_latent(own, covariates[:, members], rng), rng
    )


def responses_given(
    model: ScoringModel, responses: Responses, theta: Array, block: Array, rng: np.random.Generator, covariates: bool
) -> Responses:
    """The same at (factors, persons) `theta` and in these blocks, with or without the covariates' effects on items."""
    return _filled(model, covariates, responses, block, lambda _, members: theta[:, members], rng)


def _filled(
    model: ScoringModel,
    with_covariates: bool,
    responses: Responses,
    block: Array,
    theta: Callable[[Parameters, Array], Array],
    rng: np.random.Generator,
) -> Responses:
    grid, persons = responses.grid, responses.persons
    covariates, moderators = np.nan_to_num(persons.covariates), np.nan_to_num(persons.moderators)
    values = np.full(grid.values.shape, np.nan)
    for position, family in enumerate(model.families):
        members = np.flatnonzero(block == position)
        own = model.of_persons(moderators[:, members], with_covariates)[position]
        drawn = draw_responses(family, own, grid.take(members), theta(own, members), covariates[:, members], rng)
        values[np.broadcast_to(grid.per_person(block == position), values.shape)] = drawn.ravel()
    return replace(responses, grid=grid.with_values(values))
