"""How much DIF moves expected raw scores."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.predictors import Covariates
from contirt.data.responses import Responses
from contirt.inference.solution import Solution
from contirt.model.links import moderated
from contirt.model.parameters import Parameters
from contirt.scoring.curves import Curves
from contirt.workflows.common import standard_points

COLUMNS = ["effect", "std_effect", "unsigned_effect", "std_unsigned_effect"]

Contrast = tuple[Parameters, Parameters, Array]  # focal, reference, and the items that both have


@dataclass(frozen=True, eq=False)
class Effects:
    """Contrasts of each focal group with the reference, or of two values of each moderator or covariate."""

    labels: pd.Index
    item_sd: Array  # of the raw responses, within groups

    @classmethod
    def of(cls, solution: Solution) -> Effects:
        """Those of a fit with groups or moderators, or else with covariates."""
        terms = solution.responses.persons.roles.moderators.terms
        labels = (*solution.table.blocks[1:], *(name for _, name in terms)) or solution.table.covariates
        return cls(pd.Index(labels, name="focal", tupleize_cols=False), _within_sd(solution.responses))

    def of_item(self, solution: Solution, item: Hashable) -> Array:
        """(COLUMNS, contrasts)."""
        return self.of_items(solution, solution.parameters, np.array([solution.table.items.index(item)]))[..., 0]

    def of_items(self, solution: Solution, parameters: Parameters, items: Array | None = None) -> Array:
        """(COLUMNS, contrasts, items), at any parameters of the solution's items."""
        items = np.arange(len(self.item_sd)) if items is None else items
        focal, reference, weights = _expected_scores(solution, parameters, items)
        return np.array(_sizes(focal - reference, weights, self.item_sd[items]))

    def of_test(self, solution: Solution) -> pd.DataFrame:
        """The same for the sum of the items, with reversed ones keyed."""
        sizes, sign = [], solution.responses.coding.sign
        *both, weights = _expected_scores(solution, solution.parameters, np.arange(len(sign)))
        for focal, reference in zip(*both, strict=True):
            total = np.nansum(focal * sign, 1)
            sd = np.sqrt(weights @ (total - weights @ total) ** 2)
            sizes.append(_sizes(np.nansum((focal - reference) * sign, 1), weights, sd))
        return pd.DataFrame(sizes, self.labels, COLUMNS)


@np.errstate(divide="ignore", invalid="ignore")  # a pooled item may have one response
def _sizes(gaps: Array, weights: Array, sd: Array) -> list[Array]:
    signed, unsigned = weights @ gaps, weights @ abs(gaps)
    return [signed, signed / sd, unsigned, unsigned / sd]


def _expected_scores(solution: Solution, parameters: Parameters, items: Array) -> tuple[Array, Array, Array]:
    """(contrasts, points, items) under the focal and the reference parameters, and the points' weights."""
    contrasts = [*_groups(solution, parameters), *_moderators(solution, parameters)]
    focal, reference, compared = zip(*contrasts or _covariates(solution, parameters), strict=True)
    layout, (standard, weights) = focal[0].layout, standard_points(focal[0].layout.factors)
    both = Parameters(layout, np.array([[each.cells for each in side] for side in (focal, reference)]))
    # On the focal θ's standard scale all share their points, so each side of each contrast is just further items.
    both.intercepts[:] += (both.loadings @ both.means[0, ..., None])[..., 0]
    both.loadings[:] = both.loadings @ np.linalg.cholesky(both.disturbance[0])
    columns = np.moveaxis(both.by_item[..., items], 2, 0).reshape(both.by_item.shape[2], -1)
    like = Curves(solution.table.family, focal[0], standard).of_items(np.tile(items, 2 * len(focal)))
    like.parameters.by_item[:] = columns[: len(like.parameters.by_item)]
    scores = Curves(like.family, like.parameters, standard).expected().reshape(len(standard), 2, len(focal), -1)
    scores = np.where((np.array(compared) & solution.table.indicators)[:, items], scores, np.nan).transpose(1, 2, 0, 3)
    return scores[0], scores[1], weights


def _swapped(own: Parameters, columns: Array) -> Parameters:
    """With α and b from these columns of `by_item`. Residual variances stay, so that they don't count as DIF."""
    swapped, given = own.copy(), own.layout.factors + 1
    swapped.coefs[:given], swapped.extras[:] = columns[:given], columns[len(own.coefs) + 1 :]
    return swapped


def _groups(solution: Solution, parameters: Parameters) -> Iterator[Contrast]:
    """At the origin of any moderators."""
    table, (mean, cov) = solution.table, solution.covariate_moments
    parameters = _at(parameters, np.zeros(table.layout.moderators))
    first = table.answered.argmax(0)  # stands in for the reference where that never saw the item
    borrowed = parameters.by_item[first, :, np.arange(table.layout.items)].T
    for block in range(1, len(table.blocks)):
        pair = parameters[block], _swapped(parameters[block], borrowed)
        own, other = (each.marginal(mean[block], cov[block]) for each in pair)
        yield own, other, table.answered[block] & (first != block)


def _moderators(solution: Solution, parameters: Parameters) -> Iterator[Contrast]:
    """In the first block."""
    persons, (mean, cov) = solution.responses.persons, (moment[0] for moment in solution.covariate_moments)
    values, origin = persons.moderators[:, persons.counted], np.zeros(len(persons.moderators))
    for ends in _ends(persons.roles.moderators, values, origin, np.ones(len(origin))):
        high, low = (_at(parameters, end)[0] for end in ends)
        yield high.marginal(mean, cov), _swapped(high, low.by_item).marginal(mean, cov), solution.table.answered[0]


def _covariates(solution: Solution, parameters: Parameters) -> Iterator[Contrast]:
    persons, parameters = solution.responses.persons, parameters[0]
    mean, cov = (moment[0] for moment in solution.covariate_moments)
    for ends in _ends(persons.roles.covariates, persons.covariates[:, persons.counted], mean, np.sqrt(np.diag(cov))):
        high, low = (parameters.marginal(mean, cov).copy() for _ in ends)
        high.coefs[:], low.coefs[:] = (parameters.marginal(end, cov).coefs for end in ends)
        yield high, low, solution.table.answered[0]


def _ends(predictors: Covariates, values: Array, centre: Array, sds: Array) -> Iterator[Array]:
    """(2, terms) for each term: a level and the first, the higher of two values and the lower, or a rise of one SD."""
    columns = [column for column, _ in predictors.terms]
    for term, own in enumerate(values):
        ends = np.tile(centre * [column != columns[term] for column in columns], (2, 1))
        extremes = (own.max(), own.min())
        ends[:, term] = extremes if np.isin(own, extremes).all() else centre[term] + sds[term] * np.array([0.5, -0.5])
        yield ends


def _at(parameters: Parameters, moderators: Array) -> Parameters:
    own = moderated(parameters, moderators[:, None])
    return Parameters(own.layout, own.cells.reshape(-1, own.layout.size))


def _within_sd(responses: Responses) -> Array:
    """Of each item's raw responses, within groups."""
    squares, counts = np.zeros((2, len(responses.coding.items)))
    for grid, members in zip(responses.group_grids, responses.members, strict=True):
        weights = 1.0 * ~np.isnan(grid.values)
        if responses.persons.weights is not None:
            weights *= grid.per_person(responses.persons.weights[members])
        raw, count = np.nan_to_num(responses.coding.decode(grid)), grid.by_item(weights)
        mean = grid.by_item(weights * raw) / np.maximum(count, 1e-12)
        squares += grid.by_item(weights * (raw - grid.per_item(mean)) ** 2)
        counts += count
    return np.sqrt(squares / np.maximum(counts, 1e-12))
