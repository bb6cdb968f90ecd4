"""Score tests within a wider model: of each equality that a model imposes, and of the paths that it leaves out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from contirt.arrays import Array, Matrix, dense, gram
from contirt.diagnostics.apart import rows_apart
from contirt.diagnostics.expected_information import LinearGroup, Moves
from contirt.diagnostics.score_tests import ABSORBED, regress
from contirt.diagnostics.twin import simulated_twin
from contirt.errors import ModelError
from contirt.inference.solution import Solution
from contirt.likelihood.batches import Batches
from contirt.likelihood.integration import Integration
from contirt.likelihood.objective import Objective
from contirt.likelihood.reduced import objective_of
from contirt.model.building import build_table
from contirt.model.rows import FIXED, Rows
from contirt.model.table import MOST_CORRELATED, ParameterTable
from contirt.model.widened import Widened

MOST_PARAMETERS = 4000  # of the wider model
_MOST_VECTORS = 110  # of a `LinearGroup` with missing responses, whose sums grow with their fourth power
_SIMULATED = 5000  # persons, at least, for an information that has no closed form


def score_test(solution: Solution) -> pd.DataFrame:
    """The table of `score_test()`."""
    solution = rows_apart(solution, "score_test()")
    table = solution.table
    _require_room(int((table.rows.free != FIXED).sum()), "score_test()", "ct.dif or ct.compare")
    wider = Widened.of(table)
    first = np.unique(wider.rows.free, return_index=True)[1][wider.rows.free]
    tied = np.flatnonzero(first != np.arange(len(first)))
    names = pd.DataFrame(
        {"lhs": _texts(table, wider.rows[first[tied]]), "op": "==", "rhs": _texts(table, wider.rows[tied])}
    )
    directions = np.eye(wider.size)[:, tied]
    if table.formulas.constraints:
        formulas, normals = table.formulas, table.jacobian(table.formulas.values, solution.x)
        binding = np.flatnonzero(formulas.is_equality)
        sides = [formulas.lines[place].partition("==") for place in binding]
        names = pd.concat(
            [names, pd.DataFrame([[part.strip() for part in each] for each in sides], columns=names.columns)]
        )
        directions = np.hstack([directions, wider.embedding(table) @ np.linalg.pinv(normals[binding])])
    if names.empty:
        raise ModelError(
            "score_test() releases equalities, and this model has none. For what it omits see modindices()."
        )
    _, robust, epc = _tests(solution, wider, directions)
    return names.reset_index(drop=True).assign(
        statistic=robust, df=1, pvalue=solution.score_reference.wald_pvalues(robust, 1), epc=epc
    )


def omitted_paths(solution: Solution) -> pd.DataFrame:
    """The table of `modindices()` for a structural model, which has regressions too."""
    table = _with_carriers(solution)
    added = Rows.of_blocks([_omitted(table, block) for block in range(len(table.blocks))])
    _require_room(len(added) + int((table.rows.free != FIXED).sum()), "modindices()", "local_dependence()")
    wider = Widened.of(table, added)
    mi, robust, epc = _tests(solution, wider, np.eye(wider.size)[:, len(wider.rows) - len(added) : len(wider.rows)])
    names = np.array([*(each.name for each in table.variables.numbered), None], dtype=object)
    columns = {"lhs": names[added.lhs], "op": added.op.astype(object), "rhs": names[added.rhs]}
    columns["block"] = pd.Index(table.blocks, tupleize_cols=False)[added.block]
    found = pd.DataFrame(
        columns | {"mi": mi, "epc": epc, "pvalue": solution.score_reference.wald_pvalues(robust, 1)}
    ).dropna(subset="mi")
    return found.sort_values("mi", ascending=False, kind="stable", ignore_index=True)


def _with_carriers(solution: Solution) -> ParameterTable:
    """The same model, with its free rows in the same order, in which any variable can predict or covary with any."""
    table, syntax = solution.table, solution.spec.syntax
    is_structure = syntax is not None and any(statement.op == "~" for statement in syntax.statements)
    if (
        not (syntax and is_structure and table.answered.all())
        or table.layout.extras
        or table.layout.styled
        or len(table.items) > MOST_CORRELATED
    ):
        return table
    continuous = tuple(solution.responses.coding.index[table.family.has_variance])
    return build_table(solution.responses, replace(solution.spec, syntax=replace(syntax, also_carried=continuous)))


def _require_room(size: int, what: str, instead: str) -> None:
    if size > MOST_PARAMETERS:
        raise ModelError(
            f"{what} would need a model of {size:,} parameters, and takes {MOST_PARAMETERS:,}. Fit fewer items or "
            f"groups at a time, or use {instead}."
        )


def _texts(table: ParameterTable, rows: Rows) -> list[str]:
    names = [str(each.name) for each in table.variables.numbered]
    where = [f" [{block}]" if len(table.blocks) > 1 else "" for block in table.blocks]
    columns = zip(rows.lhs, rows.op, rows.rhs, rows.block, strict=True)
    return [f"{names[lhs]}{op}{names[rhs]}{where[block]}" for lhs, op, rhs, block in columns]


def _omitted(table: ParameterTable, block: int) -> Rows:
    """Loadings, covariances and intercepts, and regressions among the variables that take part in one."""
    named, every = table.variables, table.rows[table.rows.block == block]
    count, own = len(named.items), every[every.acts]
    varying, observed = own.lhs[own.lhs == own.rhs], named.observed[table.answered[block] & table.family.has_variance]
    plain, structural = np.intersect1d(observed[observed < count], varying), varying[varying >= count]
    regressions, indicators = every[(every.op == "~") & (every.lhs < named.one)], own.rhs[own.is_loading]
    involved, means = np.union1d(regressions.lhs, regressions.rhs), every[every.op == "~1"]
    parts = [
        Rows.of(named.latent[:, None], "=~", np.intersect1d(named.observed[table.answered[block]], indicators)),
        Rows.of(np.intersect1d(involved, [*structural, *plain])[:, None], "~", involved[involved >= count]),
        Rows.of(np.intersect1d(means.lhs, [*observed, *named.latent]), "~1", named.one),
    ]
    for chosen in (plain[: len(plain) * (len(plain) <= MOST_CORRELATED)], np.sort(structural)):
        first, second = np.triu_indices(len(chosen), 1)
        parts.append(Rows.of(chosen[first], "~~", chosen[second]))
    rows = own.with_defaults(*parts)[len(own) :]
    # An indicator covaries only with observed variables.
    is_mixed = np.isin(rows.lhs, named.latent) != np.isin(rows.rhs, named.latent)
    is_idle = (
        rows.is_covariance & is_mixed & np.isin(np.maximum(rows.lhs, rows.rhs), np.setdiff1d(indicators, involved))
    )
    return rows[(rows.lhs != rows.rhs) & ~is_idle]


def _tests(solution: Solution, wider: Widened, directions: Array) -> tuple[Array, Array, Array]:
    """For each of the `directions`: the normal-theory statistic, that by the fit's errors, and the expected change."""
    table, batches = solution.table, solution.problem.batches
    embedding, objective = wider.embedding(table), objective_of(wider, wider.reduced, batches.stacked, Integration())
    x = embedding @ solution.x
    information = _expected_information(solution, wider, objective, x)
    whole = np.vecdot(directions.T @ information, directions.T)
    # What the estimates account for is taken off each direction.
    beta = regress(directions.T @ information @ embedding, embedding.T @ information @ embedding, solution)
    efficient = directions.T - beta @ embedding.T
    left, score = np.vecdot(efficient @ information, efficient), efficient @ objective.evaluate(x).gradient
    left = variance = np.where(left > ABSORBED * whole, left, np.nan)
    if solution.spec.se == "robust":
        persons = solution.responses.persons
        sums = None if persons.cluster is None else persons.cluster_sums()
        totals = np.zeros((len(score), 1 if sums is None else sums.shape[1]))
        for members, weights, scores in _person_scores(objective, x, batches):
            part = efficient @ scores * weights
            totals += (part**2).sum(1, keepdims=True) if sums is None else part @ sums[members]
        variance = 0 * left + (totals[:, 0] if sums is None else (totals**2).sum(1))
    return score**2 / left, score**2 / variance, score / left


def _person_scores(objective: Objective, x: Array, batches: Batches) -> Iterator[tuple[Array | None, Array, Matrix]]:
    for batch in batches.of_persons():
        for found in objective.passes(x, [batch]):
            positions, scores = objective.scores(found)
            yield found.batch.persons, found.batch.weights, dense(objective.spread(scores, positions))


def _expected_information(solution: Solution, wider: Widened, objective: Objective, x: Array) -> Array:
    responses = solution.responses
    result, rows, count = np.zeros((wider.size,) * 2), wider.rows, wider.layout.items
    is_small = responses.is_complete or count + 2 * wider.layout.factors <= _MOST_VECTORS
    if not solution.is_normal or not is_small:
        for twin in simulated_twin(solution, max(_SIMULATED, 10 * solution.table.size)):
            for _, weights, scores in _person_scores(objective, x, Batches(twin, solution.problem.batches.reduction)):
                result += gram(scores * np.sqrt(weights))
        return result
    for block in range(len(solution.table.blocks)):
        group, chosen = LinearGroup(solution, block, wider.expand(x)), np.flatnonzero(rows.block == block)
        own = rows[chosen]
        paths = group.regressions(own.target, np.maximum(own.source - count, 0))
        covariances = group.covariances(own.target, own.source, np.where(own.lhs == own.rhs, 0.5, 1.0))
        moves = Moves(
            *(
                np.where(own.is_covariance, *pair)
                for pair in zip(vars(covariances).values(), vars(paths).values(), strict=True)
            )
        )
        result[np.ix_(chosen, chosen)] = group.information(moves, moves)
    return result
