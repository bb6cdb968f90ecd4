"""Drawing responses from a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from contirt.arrays import Array
from contirt.data.grid import Grid
from contirt.data.responses import Responses
from contirt.families import Family, Given
from contirt.likelihood import classes
from contirt.likelihood.batch import design_of
from contirt.model.parameters import Parameters
from contirt.scoring.model import ScoringModel


def draw_latent(parameters: Parameters, covariates: Array, rng: np.random.Generator) -> Array:
    """(factors, persons): θ in one block, given (covariates, persons)."""
    factors = parameters.layout.factors
    noise = np.linalg.cholesky(parameters.disturbance) @ rng.standard_normal((factors, covariates.shape[1]))
    return parameters.total_effects() @ (parameters.paths[:, factors:] @ design_of(covariates) + noise)


def draw_responses(
    family: Family, parameters: Parameters, pattern: Grid, theta: Array, covariates: Array, rng: np.random.Generator
) -> Array:
    """Coded responses of one block, wherever `pattern` has one."""
    layout, shape = parameters.layout, pattern.values.shape
    t = np.vstack([theta, design_of(covariates)])[: len(parameters.coefs)]
    mean = pattern.product(parameters.coefs, t)
    among = list(layout.correlated)
    sd = np.sqrt(parameters.psi)
    sd[among] = 0.0
    residual = pattern.per_item(sd) * rng.standard_normal(shape)
    if among:
        root = np.zeros((len(among), layout.items))
        root[:, among] = np.linalg.cholesky(parameters.residual + np.diag(parameters.psi[among])).T
        residual += pattern.product(root, rng.standard_normal((len(among), pattern.shape[1])))
    item, psi, extras = map(pattern.per_item, (np.arange(layout.items), parameters.psi, parameters.extras))
    values = family.draw(Given(item, mean, mean, psi, extras), residual, rng)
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
        block = draw_blocks(classes.log_prior(model.parameters.logits, design), len(block), rng)
    covariates = np.nan_to_num(persons.covariates)

    def drawn(position: int, members: Array) -> Array:
        return draw_latent(model.parameters[position], covariates[:, members], rng)

    return _filled(model, model.parameters, responses, block, drawn, rng)


def responses_given(
    model: ScoringModel, responses: Responses, theta: Array, block: Array, rng: np.random.Generator, covariates: bool
) -> Responses:
    """The same at (factors, persons) `theta` and in these blocks, with or without the covariates' effects on items."""
    parameters = model.parameters if covariates else model.marginal
    return _filled(model, parameters, responses, block, lambda _, members: theta[:, members], rng)


def _filled(
    model: ScoringModel,
    parameters: Parameters,
    responses: Responses,
    block: Array,
    theta: Callable[[int, Array], Array],
    rng: np.random.Generator,
) -> Responses:
    grid, covariates = responses.grid, np.nan_to_num(responses.persons.covariates)
    values = np.full(grid.values.shape, np.nan)
    for position, family in enumerate(model.families):
        members = np.flatnonzero(block == position)
        drawn = draw_responses(
            family, parameters[position], grid.take(members), theta(position, members), covariates[:, members], rng
        )
        values[np.broadcast_to(grid.per_person(block == position), values.shape)] = drawn.ravel()
    return replace(responses, grid=grid.with_values(values))
