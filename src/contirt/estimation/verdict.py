"""What a solution's end point says of the model: unidentified, improper, or not converged."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from contirt.arrays import Array, diagonal, outer
from contirt.data.items import two_valued
from contirt.errors import ContirtWarning, ConvergenceWarning, HeywoodWarning, ModelError, listed, shown
from contirt.estimation.boundaries import PERFECT, VANISHED, unexplained_shares
from contirt.inference.factorisation import Factorisation
from contirt.inference.solution import Solution
from contirt.model.banks import pooled_sets
from contirt.model.identification import undetermined
from contirt.model.listing import describe

# Eigenvalues of the information, scaled to a unit diagonal.
DOUBTFUL = 1e-4  # a singular matrix can look like this until the search has gone on to full precision
SINGULAR = 1e-9
_STEP_SLOPE = 20  # logits per standard deviation of θ


def least_information(solution: Solution) -> float:
    """About the least eigenvalue of the scaled information; zero if it is not positive."""
    return Factorisation(solution.free_information).least_eigenvalue()


def refuse_unidentified(solution: Solution) -> None:
    """Raise a `ModelError` that names the parameters along which the likelihood is flat, if there are any."""
    if not np.isfinite(solution.information).all() or _improper(solution) or steep_items(solution):
        return
    kept, information = np.flatnonzero(~solution.held), solution.free_information
    sizes = outer(np.sqrt(abs(diagonal(information)) + 1e-30))
    values, vectors = np.linalg.eigh(information / sizes)
    flat = abs(values) < SINGULAR
    if solution.problem.objective.has_terms:
        # Its error can curve a flat direction, but gives persons' scores along it only the square of that.
        products = solution.score_products()[np.ix_(kept, kept)] / sizes
        for place in np.flatnonzero(abs(values) < DOUBTFUL):
            flat[place] |= vectors[:, place] @ products @ vectors[:, place] < SINGULAR
    if flat.any():
        involvement = (vectors[:, flat] ** 2).sum(1)
        order = np.argsort(-involvement.round(3), kind="stable")
        raise _unidentified(solution, kept[order[involvement[order] > involvement.max() / 50]])


def refuse_unidentified_syntax(solution: Solution) -> None:
    """An improper or unfinished end point hides a flat likelihood, so judge the user's model by its form."""
    if solution.spec.syntax and cautions(solution) and len(positions := undetermined(solution.table)):
        raise _unidentified(solution, positions)


def _unidentified(solution: Solution, positions: Array) -> ModelError:
    names = describe(solution.table, positions)
    if items := two_valued(solution.responses):
        return ModelError(
            f"The model is not identified: the rounded responses to {listed(items)} take only two values, so the data "
            f"cannot determine {listed(names)}. Code those items 0 and 1 and list them in binary=, or pass "
            "rounding=False."
        )
    return ModelError(
        f"The model is not identified: the data cannot determine {listed(names)}. Fix or share some of them, give "
        "each factor three items that people answer together, or simplify the model."
    )


def _improper(solution: Solution) -> list[str]:
    """The sets of factors or residuals that are perfectly correlated."""
    table, found = solution.table.whole, []
    parameters = table.expand(solution.x)
    among = list(table.layout.correlated)
    factors, residuals = parameters.covariance_matrices()
    for kind, names, covs in (
        ("residuals of" if table.variables.carried else "factors", table.structural, factors),
        ("residuals of", [table.items[item] for item in among], residuals),
    ):
        for block, cov in zip(table.blocks, covs if len(names) > 1 else (), strict=False):
            cov = cov + np.diag(diagonal(cov) == 0)
            values, vectors = np.linalg.eigh(cov / outer(np.sqrt(diagonal(cov))))
            if values[0] < (20 * PERFECT if solution.barrier else PERFECT):
                where = f" in {shown(block)}" if len(table.blocks) > 1 else ""
                found.append(f"the {kind} {listed(names[k] for k in np.flatnonzero(abs(vectors[:, 0]) > 0.2))}{where}")
    return found


def steep_items(solution: Solution, slope: float = _STEP_SLOPE) -> list[Hashable]:
    """The items without a residual variance whose curves are steeper than this, and by default have become steps."""
    unobserved, parameters = ~solution.table.family.has_variance, solution.parameters
    if not unobserved.any():
        return []
    reach = parameters.loadings @ parameters.total_effects()
    steep = (((reach @ parameters.disturbance) * reach).sum(-1) > slope**2).any(0)
    return [solution.table.items[item] for item in np.flatnonzero(steep & unobserved)]


def _pooling_advice(solution: Solution) -> str:
    if solution.spec.preset.is_lavaan or solution.spec.pool:
        return ""
    option = "pool=True or " if pooled_sets(solution.table, solution.responses) else ""
    return f", or pool the items with {option}ct.sample_posterior"


def cautions(solution: Solution) -> list[ContirtWarning]:
    """The warnings that a solution deserves."""
    table, found = solution.table, list[ContirtWarning]()
    if solution.at_floor.any():
        at_floor = np.append(solution.at_floor, False)
        is_upper = np.isin(np.arange(table.layout.factors), table.layout.upper)
        for names, cells, text in (
            (
                table.items,
                table.free.psi,
                "The residual variance of {} reached zero (a Heywood case), so its a is only a lower bound and "
                "has no standard error. Collect more responses or drop the item"
                f"{_pooling_advice(solution)}.",
            ),
            (
                table.structural,
                np.where(is_upper, diagonal(table.free.disturbance), -1),
                "The variance of {} between "
                + ("persons" if table.join else "clusters")
                + " reached zero, so it is held there and has no standard error. The other estimates stand.",
            ),
            (
                table.structural,
                np.where(is_upper, -1, diagonal(table.free.disturbance)),
                "The variance of factor {} reached zero (a Heywood case), so it does not tell persons apart beyond "
                "what predicts it. Remove the factor, or check that its items belong together.",
            ),
        ):
            if (flags := at_floor[cells]).any():
                blocks = [table.blocks[k] for k in np.flatnonzero(flags.any(1))]
                where = f" (in {listed(blocks)})" if len(table.blocks) > 1 else ""
                found.append(
                    HeywoodWarning(text.format(listed((names[k] for k in np.flatnonzero(flags.any(0))), 30) + where))
                )
    floors = np.append(np.where(solution.at_floor, 0, solution.floor), 0)[table.free.psi]
    sunk = [table.items[item] for item in np.flatnonzero((solution.lowest_psi < floors).any(0))]
    flat = np.append(solution.at_floor, False)[diagonal(table.free.trends.disturbance)].any((0, 1))
    if vanished := sunk + [table.structural[factor] for factor in np.flatnonzero(flat)]:
        found.append(
            HeywoodWarning(
                f"For some values of the moderators, the residual variance of {listed(vanished, 30)} reached zero "
                "(a Heywood case), so the slope of its log is in effect infinite. Share it with equal=, collect more "
                "responses, or drop the item."
            )
        )
    if (explained := unexplained_shares(solution) < VANISHED).any():
        found.append(
            HeywoodWarning(
                f"What predicts the factor {listed(table.factors[k] for k in np.flatnonzero(explained.any(0)))} "
                "explains all of its variance (a Heywood case), so its coefficients in sem_params() are in effect "
                "infinite. item_params() and scores hold. Merge the factor with its predictors, or remove a path."
            )
        )
    remedy = "Merge them, or drop one."
    if table.has_units:
        remedy = "That is common where persons or clusters are few, or differ little. The other estimates stand."
    for subject in _improper(solution):
        found.append(HeywoodWarning(f"In the estimates {subject} are perfectly correlated. {remedy}"))
    if steps := steep_items(solution):
        found.append(
            HeywoodWarning(
                f"theta predicts the binary items {listed(steps)} almost without error, so their slopes, or the "
                f"variance of theta, are in effect infinite. Drop such an item{_pooling_advice(solution)}."
            )
        )
    if solution.rival is not None:
        found.append(
            ContirtWarning(
                f"The likelihood has a rival maximum, lower by {solution.llf - solution.rival:.2f}, at which a factor "
                "follows other items. So they measure more than one thing: see local_dependence(), and add a factor "
                "or a residual covariance."
            )
        )
    if not solution.converged:
        found.append(
            ConvergenceWarning(
                "Estimation did not converge, so the estimates and their errors cannot be trusted. "
                "Simplify the model, or leave out items that have few responses or are unrelated to the rest."
            )
        )
    return found
