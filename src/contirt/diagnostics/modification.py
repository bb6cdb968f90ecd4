"""Modification indices: score tests of the parameters that the model holds at zero, by expected information."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from contirt.arrays import Array, Matrix, spans
from contirt.diagnostics.expected_information import LinearGroup, joined
from contirt.diagnostics.pairs import Pairs, pair_tests
from contirt.diagnostics.score_tests import ABSORBED, regress, score_tests
from contirt.diagnostics.slopes import Slopes
from contirt.inference.solution import Solution

# The most items for which the information is found exactly. Beyond them it is simulated.
_MOST_COMPLETE, _MOST_INCOMPLETE = 400, 60


@dataclass(frozen=True, eq=False)
class _Candidates:
    """The same for every block: pairs of items, then items on predictors, then pairs of factors."""

    pairs: Pairs
    predictors: Array  # positions in (θ, 1, covariates)
    factor_pairs: tuple[Array, ...]

    @classmethod
    def of(cls, solution: Solution) -> _Candidates:
        layout = solution.table.layout
        predictors = np.delete(np.arange(layout.shapes["paths"][1]), layout.factors)
        pairs = Pairs.of(solution.responses.grid)
        if not solution.table.family.has_variance.any():
            pairs = Pairs(pairs.first[:0], pairs.second[:0], pairs.items)
        if layout.factors == 1 and solution.table.acts.loadings.all():
            predictors = predictors[1:]
        return cls(pairs, predictors, np.triu_indices(layout.factors, 1))

    @property
    def regressions(self) -> tuple[Array, Array]:
        """The item and predictor of each."""
        items = np.arange(self.pairs.items)
        return np.tile(items, len(self.predictors)), np.repeat(self.predictors, len(items))


def modindices(solution: Solution) -> pd.DataFrame:
    """The table of `modindices()`: `lhs op rhs block mi epc`, largest first, without what would not be identified."""
    responses, candidates = solution.responses, _Candidates.of(solution)
    most = _MOST_COMPLETE if responses.is_complete else _MOST_INCOMPLETE
    is_normal = responses.is_linear and not solution.table.is_mixture
    exact = responses.moments or (is_normal and candidates.pairs.items <= most)
    score, information = (_exact if exact else _simulated)(solution, candidates)
    table, is_left_out = _rows(solution, candidates)
    table = table.assign(mi=score**2 / information, epc=score / information)
    return table[is_left_out & ~np.isnan(information)].sort_values(
        "mi", ascending=False, kind="stable", ignore_index=True
    )


def _rows(solution: Solution, candidates: _Candidates) -> tuple[pd.DataFrame, Array]:
    """The candidates of every block, and which of them the model holds at zero and could take."""
    table, layout, continuous = solution.table, solution.table.layout, solution.table.family.has_variance
    pairs, (item, predictor), (factor, other) = candidates.pairs, candidates.regressions, candidates.factor_pairs
    names = pd.Series([*table.items, *table.factors, "", *table.covariates], dtype=object).to_numpy()
    loads, after = predictor < layout.factors, layout.items
    lhs = np.concatenate([pairs.first, np.where(loads, after + predictor, item), after + factor])
    rhs = np.concatenate([pairs.second, np.where(loads, item, after + predictor), after + other])
    op = np.concatenate([np.full(len(pairs), "~~"), np.where(loads, "=~", "~"), np.full(len(factor), "~~")])
    among, left_out = np.array(layout.correlated, dtype=int), []
    for block, answered in enumerate(table.answered):
        acts, usable = table.acts[block], answered & continuous
        covaries, acted_on = np.full((after, after), False), np.full((layout.shapes["paths"][1], after), False)
        covaries[among[:, None], among], acted_on[: len(acts.coefs)] = acts.residual, acts.coefs
        left_out += [
            ~covaries[pairs.first, pairs.second] & usable[pairs.first] & usable[pairs.second],
            ~acted_on[predictor, item] & answered[item],
            ~acts.disturbance[factor, other],
        ]
    count = len(table.blocks)
    columns = {
        "lhs": np.tile(names[lhs], count),
        "op": np.tile(op, count),
        "rhs": np.tile(names[rhs], count),
        "block": pd.Index(table.blocks, tupleize_cols=False).repeat(len(op)),
    }
    return pd.DataFrame(columns), np.concatenate(left_out)


def _exact(solution: Solution, candidates: _Candidates) -> tuple[Array, Array]:
    """Each candidate's score, and the information that is left for it; NaN if there is none."""
    table, pairs, (factor, other) = solution.table, candidates.pairs, candidates.factor_pairs
    free, groups = np.zeros((table.size,) * 2), []
    for block, positions in enumerate(table.free.cells):
        group, chosen = LinearGroup(solution, block), np.flatnonzero(positions >= 0)
        own = group.cells()[chosen]
        collector = sparse.csr_array(
            (np.ones(len(chosen)), positions[chosen], np.arange(len(chosen) + 1)), (len(chosen), table.size)
        )
        free += collector.T @ group.information(own, own) @ collector
        groups.append((group, own, collector))
    inverse = regress(np.eye(table.size), free, solution.held)
    scores, left = [], []
    for group, own, collector in groups:
        moves = joined(
            group.covariances(pairs.first, pairs.second),
            group.regressions(*candidates.regressions),
            group.covariances(pairs.items + factor, pairs.items + other),
        )
        scores.append(group.score(moves))
        cov = collector @ inverse @ collector.T
        for span in spans(len(moves.a), 2**20 / max(len(cov), 1)):
            shared, whole = (
                group.information(moves[span], own),
                group.information(moves[span], moves[span], crossed=False),
            )
            rest = whole - np.einsum("cp,cp->c", shared @ cov, shared)
            left.append(np.where((whole > 0) & (rest > ABSORBED * whole), rest, np.nan))
    return np.concatenate(scores), np.concatenate(left)


def _simulated(solution: Solution, candidates: _Candidates) -> tuple[Array, Array]:
    """The same from the scores of simulated persons."""
    pairs, factors, blocks = candidates.pairs, solution.table.layout.factors, len(solution.table.blocks)
    count = pairs.items * len(candidates.predictors) + len(candidates.factor_pairs[0])

    def scorer(slopes: list[Slopes], _: Array | None) -> Iterator[tuple[Array | slice, int, Matrix]]:
        for each in slopes:
            grid, start = each.batch.grid, each.block * count
            values = each.by_mean / grid.per_item(each.sd)
            for predictor in candidates.predictors:
                t = each.theta[:, predictor] if predictor < factors else each.batch.design[predictor - factors]
                yield slice(None), start, grid.matrix(each.mean(values * grid.per_person(t)))
                start += pairs.items
            if factors > 1:
                weighted, (first, second) = each.component.weighted, candidates.factor_pairs
                pull = weighted[:, : each.component.factors] @ each.theta
                pull += weighted[:, each.component.factors :] @ each.batch.design
                products = pull[:, first] * pull[:, second] - each.component.precision[first, second, None]
                yield slice(None), start, np.einsum("qcn,qn->cn", products, each.weights)

    parts = [pair_tests(solution, pairs, by_block=True)] if len(pairs) else []
    parts += [score_tests(solution, scorer, blocks * count)] if count else []
    found = [np.empty((2, blocks, 0))]
    for tests in parts:
        information = np.where(tests.exists[:, 0] & (tests.expected[:, 0, 0] > 0), tests.expected[:, 0, 0], np.nan)
        found.append(np.reshape([tests.total[:, 0], information], (2, blocks, -1)))
    score, information = np.concatenate(found, -1).reshape(2, -1)
    return score, information
