"""The estimates of resampled data: many in one climb where cross-products suffice, else one by one."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from contirt.arrays import Array, diagonal, outer, spans
from contirt.data.responses import Responses
from contirt.diagnostics.classification import Classification
from contirt.errors import DataError, ModelError
from contirt.estimation.checks import FEWEST_PERSONS
from contirt.estimation.estimate import estimate
from contirt.estimation.multistart import is_collapsed
from contirt.estimation.optimiser import climb
from contirt.inference.quantities import Quantities
from contirt.inference.solution import Solution
from contirt.likelihood.batch import batch_from_products
from contirt.model.parameters import Parameters
from contirt.model.scale import oriented
from contirt.model.spec import TOLERANCE
from contirt.output.sem_table import SemRows
from contirt.workflows.common import is_interior, matched, reason_for
from contirt.workflows.one_climb import climbed

_JOINT_STEPS = 60
_ESTIMATES_ONLY = 1e-7  # a tolerance: the last Newton step squares it, and no replicate needs its information
_WITHOUT_NEWTON = 1e-9  # the same, for a climb alone
_JOINT_VALUES = 2**16  # of the cross-products that are iterated together, so that they stay in cache
_TASK_ROWS = 2**22  # resampled rows in one task


class Replicate(NamedTuple):
    """The values of `Quantities` and of `SemRows`, plain above standardised, in the fit's rows and columns."""

    items: Array
    latent: Array
    rows: Array
    heywood: bool = False


def chunk_size(solution: Solution, by_products: bool) -> float:
    """Replicates in a task. It must not depend on the number of workers."""
    table = solution.table
    together = _JOINT_VALUES / (len(table.blocks) * (table.layout.items + table.layout.covariates + 1) ** 2)
    most = np.clip(together, 10, 250) if by_products else 10
    return min(most, _TASK_ROWS / len(solution.responses.persons.used))


def refit_resamples(
    solution: Solution, counts: Array, scale: Array, seeds: Array, by_products: bool
) -> list[Replicate | str]:
    """A replicate for each resample, or the reason why it failed.

    `counts` is (resamples, rows): how often each row was drawn. `scale` multiplies the rows' weights. Resamples
    can be fitted together if they are known `by_products`.
    """
    quantities, listing, found = Quantities(solution), SemRows(solution), dict[int, Replicate]()
    if by_products and is_interior(solution):
        places, parameters, moments = _refit_together(solution, counts, scale)
        if len(places):
            values = (each(parameters, moments) for each in (quantities.item_values, quantities.latent_values))
            rows = _row_values(listing, parameters, moments[1])
            found = dict(zip(places.tolist(), map(Replicate, *values, rows), strict=True))
    shares = Classification.of(solution, "The bootstrap").shares if solution.table.is_mixture else None
    return [
        found.get(place) or _refit(quantities, listing, each, scale, shares, int(seeds[place]))
        for place, each in enumerate(counts)
    ]


def _row_values(listing: SemRows, parameters: Parameters, cov: Array) -> Array:
    return np.stack([listing.values(parameters), listing.standardised()(parameters, cov)], -2)


def _group_totals(solution: Solution, values: Array) -> Array:
    """(..., groups), from (..., rows)."""
    return np.stack([values[..., members].sum(-1) for members in solution.responses.members], -1)


def _resampled_products(solution: Solution, counts: Array, scale: Array) -> tuple[Array, Array]:
    """The replicates in which every group has enough persons, and their (replicates, groups, ...) cross-products."""
    batches, given = solution.problem.batches, solution.table.layout.covariates + 1
    size = solution.table.layout.items + given
    scaled = counts * scale
    sizes, totals = (_group_totals(solution, each) for each in (counts, scaled))
    products = np.zeros((*sizes.shape, size, size))
    for batch in batches.of_persons():
        values, (row, column) = np.vstack([batch.design, batch.logits]), np.tril_indices(size)
        for span in spans(batch.count, _JOINT_VALUES * 16 / len(row)):
            weights = scaled[:, batch.persons[span]] * batch.weights[span]  # type: ignore[index]
            products[:, batch.group, row, column] += weights @ (values[row, span] * values[column, span]).T
    products += np.tril(products, -1).mT
    designs = products[..., :given, :given] / outer(np.sqrt(diagonal(products)[..., :given] + 1e-300))
    places = np.flatnonzero(((sizes >= FEWEST_PERSONS) & (np.linalg.eigvalsh(designs)[..., 0] > 1e-9)).all(1))
    products = products[places]
    return places, products * (totals[places, :, None, None] / products[..., :1, :1])  # weights sum to each group's N


def _refit_together(solution: Solution, counts: Array, scale: Array) -> tuple[Array, Parameters, tuple[Array, Array]]:
    """The replicates that one climb brings to a proper maximum, their parameters, and their covariates' moments."""
    table, (places, products) = solution.table, _resampled_products(solution, counts, scale)
    if not len(places):
        return places, solution.parameters, solution.covariate_moments
    batch = batch_from_products(products, solution.problem.batches.centre, np.arange(len(table.blocks)))
    with np.errstate(all="ignore"):
        x, _, left, _ = climb(
            replace(solution.problem.objective, batches=[batch]),
            np.tile(solution.x, (len(places), 1)),
            solution.floor,
            steps=_JOINT_STEPS,
            tolerance=TOLERANCE,
            metric=solution.inverse_information,
        )
        # On the log scale, a variance on its way to zero seems to settle.
        settled = (left < TOLERANCE) & (x > 10 * solution.floor).all(1)
        parameters = table.expand(x[settled])
        agreement = parameters.standardised_loadings() * solution.parameters.standardised_loadings()
    aligned = (agreement.sum(-2) >= 0).all((1, 2))
    own, given = products[settled][aligned], slice(1, 1 + table.layout.covariates)
    mean = own[..., 0, given] / own[..., :1, 0]
    moments = mean, own[..., given, given] / own[..., :1, :1] - outer(mean)
    return places[settled][aligned], Parameters(table.layout, parameters.cells[aligned]), moments


def _resample(solution: Solution, counts: Array, scale: Array) -> Responses:
    """The rows that were drawn, as independent persons. A group's weights sum to its rescaled size."""
    rows = np.repeat(np.arange(len(counts)), counts)
    responses = solution.responses.take(rows)
    persons = replace(responses.persons, cluster=None, stratum=None)
    if responses.persons.stratum is not None:
        weights = persons.row_weights() * scale[rows]
        for members in responses.members:
            weights[members] *= scale[rows[members]].sum() / (weights[members].sum() or 1)
        persons = replace(persons, weights=weights)
    return replace(responses, persons=persons)


def _estimates(responses: Responses, solution: Solution, seed: int) -> Solution:
    # Gaps or classes can leave a resample without identification, which only its own information shows.
    is_safe = solution.responses.is_complete and not solution.table.is_mixture
    if is_safe and (found := climbed(responses, solution, _WITHOUT_NEWTON)):
        return found
    spec = replace(solution.spec, engine="native", tolerance=_ESTIMATES_ONLY, resample=seed)
    return estimate(responses, spec, near=solution, n_jobs=1)


def _refit(
    quantities: Quantities, listing: SemRows, counts: Array, scale: Array, shares: Array | None, seed: int
) -> Replicate | str:
    """One replicate alone. `shares` are the fit's class probabilities, if it is a mixture."""
    solution = quantities.solution
    try:
        found = _estimates(_resample(solution, counts, scale), solution, seed)
    except (DataError, ModelError) as error:
        return reason_for(error)
    if shares is not None and is_collapsed(found):
        return "a class collapsed"
    if not found.converged:
        return "estimation did not converge"
    x, table = found.x, found.table
    if shares is not None:
        x = matched(found, np.repeat(shares, counts[solution.responses.persons.counted], 1))
    x = oriented(table, x, solution.parameters).copy()
    # The floor of a residual variance stands for zero, and so for an infinite a.
    x[(x <= found.floor * (1 + 1e-6)) & np.isin(np.arange(table.size), table.free.psi)] = 0.0
    own = Quantities(replace(found, x=x))
    # A replicate that drew no response on a bound lacks the extra parameters.
    parameters = table.expand(x).laid_out(solution.table.layout, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        return Replicate(
            _laid_out(own, quantities),
            own.latent_values(table.expand(x)),
            _row_values(listing, parameters, own.solution.covariate_moments[1]),
            bool(found.at_floor.any() or found.pinned or found.barrier),
        )


def _laid_out(own: Quantities, wanted: Quantities) -> Array:
    """A replicate's item values in the fit's rows and columns. It may lack a rare heap, or a group's rare item."""
    values = dict(zip(own.items.columns, own.item_values(own.solution.parameters), strict=True))
    cells = np.full((len(wanted.items.columns), *wanted.items.loads.shape), np.nan)
    for column, name in zip(cells, wanted.items.columns, strict=True):
        column[own.items.rows] = values.get(name, np.nan)
    return cells[:, wanted.items.loads]
