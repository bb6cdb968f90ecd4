"""The posterior of the factors given all of a person's occasions, or all of a cluster's rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from contirt.arrays import Array, apply, cholesky
from contirt.data.responses import Responses
from contirt.data.units import Units
from contirt.data.wide import asked, side_by_side
from contirt.errors import DataError, listed, require_flag, shown
from contirt.families import family_of
from contirt.likelihood.batches import Batches, Reduction
from contirt.likelihood.integration import Integration
from contirt.likelihood.joint.moments import Implied
from contirt.likelihood.joint.objective import cluster_items, takes_occasions
from contirt.likelihood.joint.posterior import Posterior, Rows
from contirt.likelihood.joint.sample import Sample
from contirt.likelihood.passes import Pass
from contirt.model.occasions import Join
from contirt.model.parameters import Parameters
from contirt.scoring.model import ScoringModel, require_distributions


@dataclass(frozen=True, eq=False)
class UnitScores:
    """The factors' posterior in some columns: the persons over time, or else the rows. NaN where there is none.

    A column's factors are `mean + own @ e + shared @ u`, with standard normal e for it alone and u for its unit.
    """

    mean: Array  # (factors, columns)
    own: Array  # (factors, sources, columns)
    shared: Array  # the same; without sources over time
    units: Units
    column: Array  # of each row, or -1
    places: Array  # (the model's named and hidden factors, rows): their positions among `mean`'s

    @classmethod
    def of(cls, model: ScoringModel, responses: Responses, covariates: bool) -> UnitScores:
        """With or without what the covariates say of the factors."""
        require_flag("covariates", covariates)
        model, persons = model.for_scores, responses.persons
        if persons.units is None or model.whole is None:
            raise DataError(
                f"Scores rest on all the rows of a {'person' if model.roles.timeline else 'cluster'}, and the data "
                f'lacks {listed(model.roles.unit)}. Add that, or use method="ml", which scores each row alone.'
            )
        if responses.copies is not None and not model.roles.timeline:
            return cls._of_copies(model, responses, covariates, persons.units, responses.copies)
        parameters, persons = model.whole, replace(persons, weights=None)
        if not covariates:
            parameters = averaged(model)
            blocks = np.zeros(len(persons.used), dtype=int) if persons.group is None else persons.group
            persons = replace(persons, covariates=model.covariate_mean[blocks].T)
        _require_calibrated(model, responses := replace(responses, persons=persons))
        for block, members in enumerate(responses.members if parameters.layout.moderators else ()):
            moderated = model.of_persons(persons.moderators[:, members], covariates)
            require_distributions(moderated, [block], persons.index[members])
        count, units = len(model.factors) + len(model.hidden), persons.units
        assert units is not None
        places, column = np.arange(count)[:, None] + 0 * units.of_rows, np.arange(len(units.of_rows))
        if model.roles.timeline and persons.group is not None and persons.used.any():
            join = Join.of(parameters, asked(responses))
            places, column = join.factor_of[persons.group % model.roles.occasions].T, units.of_rows
            parameters, responses, count = join.joined(parameters), side_by_side(responses), join.wide.factors
        elif model.roles.timeline:  # no row can be scored
            nothing = np.zeros((count * model.roles.occasions, 0, 1))
            return cls(nothing.sum(1) + np.nan, nothing, nothing, units, np.full(len(column), -1), places)
        size = responses.grid.shape[1]
        mean, own = np.full((count, size), np.nan), np.zeros((count, count, size))
        shared = np.zeros((count, len(parameters.layout.upper), size))
        for rows, *found in _posteriors(parameters, responses, count):
            mean[:, rows], own[..., rows], shared[..., rows] = found
        return cls(mean, own, shared, units, np.where(persons.used, column, -1), places)

    @classmethod
    def _of_copies(
        cls, model: ScoringModel, responses: Responses, covariates: bool, units: Units, copies: Array
    ) -> UnitScores:
        """Every copy of a row tells of its cluster. A row with none is scored as if it had one."""
        rows = np.repeat(np.arange(len(copies)), np.maximum(copies, 1))
        repeated, first = responses.take(rows), np.flatnonzero(np.diff(rows, prepend=-1))
        persons = replace(repeated.persons, units=replace(units, of_rows=units.of_rows[rows]))
        found = cls.of(model, replace(repeated, persons=persons), covariates)
        mean, own, shared, places = (each[..., first] for each in (found.mean, found.own, found.shared, found.places))
        return cls(mean, own, shared, units, np.where(found.column[first] < 0, -1, np.arange(len(first))), places)

    def of_sums(self, weights: Array) -> tuple[Array, Array]:
        """The means and standard errors of (sums, factors) weighted sums, in each column."""
        spread = np.tensordot(weights, np.hstack([self.own, self.shared]), 1)
        mean = weights @ self.mean
        return mean, np.linalg.norm(spread, axis=1) + 0 * mean

    def by_row(self, values: Array, count: int) -> Array:
        """From (factors, ..., columns), the first `count` of the model's factors as (count, ..., rows)."""
        own = np.moveaxis(np.moveaxis(values, -1, 1)[self.places[:count], self.column], 1, -1)
        return np.where(self.column < 0, np.nan, own)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """(factors, count, columns), from the normal distribution that has the posterior's moments."""
        noise = rng.standard_normal((count, *self.own.shape[1:]))
        found = self.mean + apply(self.own, noise)
        if sources := self.shared.shape[1]:
            found += apply(
                self.shared, rng.standard_normal((count, sources, len(self.units.labels)))[..., self.units.of_rows]
            )
        return found.swapaxes(0, 1)


def unit_loglik(model: ScoringModel, responses: Responses) -> Array:
    """For each row, an equal part of the log-likelihood of its person or cluster. All rows must be in use."""
    units, parameters = responses.persons.units, model.whole
    assert units is not None and parameters is not None
    responses = replace(responses, persons=replace(responses.persons, weights=None))
    totals = np.zeros(len(units.labels))
    if model.roles.timeline:
        parameters, responses = Join.of(parameters, asked(responses)).joined(parameters), side_by_side(responses)
    for found in _fitted(parameters, responses):
        if isinstance(found, Pass):
            totals[found.batch.persons] = found.loglik
            continue
        for rows, values in found[1].logliks():
            np.add.at(totals, rows if model.roles.timeline else units.of_rows[rows], values)
    return (totals / np.bincount(units.of_rows))[units.of_rows]


def averaged(model: ScoringModel) -> Parameters:
    """`model.whole`, with what the covariates add to the factors' disturbances, at the level where they vary."""
    assert model.whole is not None
    layout, result, cov = model.whole.layout, model.whole.copy(), model.covariate_cov
    slopes, is_upper = result.paths[..., layout.factors + 1 :], np.isin(np.arange(layout.factors), layout.upper)
    if count := layout.occasions:
        others = slopes.reshape(len(slopes) // count, count, *slopes.shape[1:]).repeat(count, 0)
        result.lags[:] += (slopes @ cov)[:, None] @ others.mT
    elif model.covariate_between is not None and (count := len(model.hidden)):
        own, upper = slice(count), slice(count, 2 * count)
        both = slopes[:, own] + slopes[:, upper]
        result.disturbance[:, own, own] += slopes[:, own] @ (cov - model.covariate_between) @ slopes[:, own].mT
        result.disturbance[:, upper, upper] += both @ model.covariate_between @ both.mT
        return result
    result.disturbance[:] += slopes @ cov @ slopes.mT * (is_upper[:, None] == is_upper)
    return result


def _require_calibrated(model: ScoringModel, responses: Responses) -> None:
    for block, item in np.argwhere((responses.item_counts > 0) & ~model.available)[:1]:
        raise DataError(
            f"Item {shown(model.coding.items[item])} was not calibrated in {shown(model.blocks[block])}, where the "
            "data has it. Set those responses to NaN."
        )


def _fitted(parameters: Parameters, responses: Responses) -> Iterator[tuple[Implied, Posterior] | Pass]:
    """The posteriors of some columns at a time, in the form that the model's likelihood has."""
    layout = parameters.layout
    batches = Batches(responses, Reduction(layout.correlated, False))
    family = family_of(responses.coding, layout.correlated)
    if not layout.upper and not takes_occasions(layout, family):
        yield from (Pass.of(parameters, batch, Integration.of(parameters, family)) for batch in batches.of_persons())
        return
    for block, members in enumerate(responses.members):
        if responses.persons.used[members].any():
            sample = Sample.of(responses, block, batches.centre, cluster_items(parameters))
            implied = Implied(parameters[block])
            yield implied, Posterior(sample, sample.rows, implied.moments)


def _posteriors(
    parameters: Parameters, responses: Responses, count: int
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Some columns at a time: their positions, and the first `count` factors' part in the fields of `UnitScores`."""
    for found in _fitted(parameters, responses):
        if isinstance(found, Pass):
            (own,) = found.posteriors
            assert found.batch.persons is not None
            yield found.batch.persons, own.mean[:count], _roots(own.cov[:count, :count]), np.empty((count, 0, 1))
        else:
            yield from (_of_rows(*found, rows, count) for rows in found[1].rows)


def _of_rows(implied: Implied, posterior: Posterior, rows: Rows, count: int) -> tuple[Array, Array, Array, Array]:
    """The disturbances of a row and of its cluster are a regression on the logits' errors."""
    parameters, part, (within, between) = implied.parameters, rows.part, implied.spreads
    effects, upper, q = implied.effects[:count], list(parameters.layout.upper), posterior.precision
    known = within @ effects.T

    def weighed(other: Array) -> Array:
        """(count, columns of `other`, rows): `known` and `other` about the precision that is left in each row."""
        left, right = ((q @ each)[part.hidden] for each in (known, other))
        return (known.T @ q @ other)[..., None] - np.einsum(
            "knf,kgn->fgn", left, np.einsum("kln,lng->kgn", rows.own_cov, right)
        )

    mean = effects @ parameters.paths[:, parameters.layout.factors :] @ part.design + known.T @ posterior.pulls(rows)
    own = (effects @ (parameters.disturbance * implied.levels[0]) @ effects.T)[..., None] - weighed(known)
    shared = np.empty((count, 0, 1))
    if part.cluster is not None:
        (slope, bend), spread = posterior.cluster_pulls, between[:, upper]
        mean += effects[:, upper] @ (slope @ spread)[part.cluster].T
        roots = _roots((parameters.disturbance[np.ix_(upper, upper)] - spread.T @ bend @ spread).transpose(1, 2, 0))
        shared = np.einsum(
            "fun,usn->fsn", effects[:, upper, None] - weighed(implied.reach[:, upper]), roots[..., part.cluster]
        )
    assert part.persons is not None
    return part.persons, mean, _roots(own), shared


def _roots(covs: Array) -> Array:
    """Of (factors, factors, columns) matrices, which may be singular."""
    ridge = 1e-12 * np.einsum("kkn->n", covs) + 1e-300
    return np.nan_to_num(cholesky(covs + np.eye(len(covs))[..., None] * ridge))
