"""Modification indices: score tests of the parameters that the model holds at zero, by expected information.

The p-value of a fit with robust errors takes the score's variance from the data instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd

from contirt.arrays import Array, Matrix, add_at, apply, spans
from contirt.diagnostics.apart import rows_apart
from contirt.diagnostics.expected_information import LinearGroup, Moves, joined
from contirt.diagnostics.pairs import SHORT, Pairs, adjusts, pair_tests
from contirt.diagnostics.releases import omitted_paths
from contirt.diagnostics.score_tests import (
    ABSORBED,
    MOST_REGRESSORS,
    ScoreTests,
    can_adjust,
    one_df_pvalue,
    regress,
    score_tests,
)
from contirt.diagnostics.slopes import Slopes
from contirt.errors import ModelError
from contirt.inference.solution import Solution
from contirt.model.table import MOST_CORRELATED

# The most items for which the information is found exactly. Beyond them it is simulated.
_MOST_COMPLETE, _MOST_INCOMPLETE = 400, 60
_MOST_CROSSED = 1.5e8  # candidates × a block's free cells, likewise: about a quarter of a minute
_MOST_CANDIDATES = 1e7  # over all blocks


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

    @property
    def others(self) -> int:
        """How many are not pairs of items."""
        return self.pairs.items * len(self.predictors) + len(self.factor_pairs[0])

    def __len__(self) -> int:
        return len(self.pairs) + self.others


def modindices(solution: Solution) -> pd.DataFrame:
    """The table of `modindices()`: `lhs op rhs block mi epc pvalue`, largest first, without the unidentified."""
    solution = rows_apart(solution, "modindices()")
    table = solution.table
    can_widen = table.layout.items <= MOST_CORRELATED and not table.layout.moderators
    if table.reduced or (solution.spec.preset.is_lavaan and can_widen):
        return omitted_paths(solution)
    responses, candidates, blocks = solution.responses, _Candidates.of(solution), len(solution.table.blocks)
    exact, robust = _is_exact(solution, candidates), solution.spec.se == "robust" and not responses.moments
    _require_room(solution, candidates, exact, robust)
    # One block's tests of pairs are those of `local_dependence()`, unless their units are needed for `epc`.
    tests = _tests(solution, candidates, by_block=blocks > 1 or not exact) if robust or not exact else None
    if tests is None or exact:
        score, information, retained = _exact(solution, candidates)
        if tests is not None and not adjusts(solution, candidates.pairs, blocks):
            # The estimates take about the same share of the variance in the data as under the model.
            is_pair = np.tile(np.arange(len(candidates)) < len(candidates.pairs), blocks)
            tests = replace(tests, observed=tests.observed * np.where(is_pair, retained, 1)[:, None, None])
    else:
        score, information = tests.total[:, 0], tests.expected[:, 0, 0]
        information = np.where(tests.exists[:, 0] & (information > 0), information, np.nan)
    mi = score**2 / information
    reference = solution.score_reference
    pvalue = (
        tests.chi_square(_is_discrete(solution, candidates), reference)[2] if robust and tests else one_df_pvalue(mi)
    )
    columns, is_left_out = _rows(solution, candidates)
    kept = np.flatnonzero(is_left_out & ~np.isnan(information))
    kept = kept[np.argsort(-mi[kept], kind="stable")]
    block, row = np.divmod(kept, max(len(candidates), 1))
    labels = {name: values[row] for name, values in columns.items()}
    labels["block"] = pd.Index(solution.table.blocks, tupleize_cols=False)[block]
    return pd.DataFrame(
        labels | {"mi": mi[kept], "epc": (score / information)[kept], "pvalue": pvalue[kept]}, copy=False
    )


def _is_exact(solution: Solution, candidates: _Candidates) -> bool:
    responses, table = solution.responses, solution.table
    most = _MOST_COMPLETE if responses.is_complete else _MOST_INCOMPLETE
    is_small = candidates.pairs.items <= most and len(candidates) * (table.free.cells >= 0).sum() <= _MOST_CROSSED
    return bool(responses.moments) or (solution.is_normal and is_small and table.size <= MOST_REGRESSORS)


def _require_room(solution: Solution, candidates: _Candidates, exact: bool, robust: bool) -> None:
    """Only pairs in a long test can do without allowing for the estimates."""
    table, pairs, blocks = solution.table, candidates.pairs, len(solution.table.blocks)
    if robust or not exact:
        needs_pairs = pairs.items <= SHORT and not exact
        regressed = max(candidates.others, len(pairs) * needs_pairs)
        fits = not regressed or can_adjust(solution, blocks * regressed)
    else:
        fits = len(candidates) * table.size <= 10 * _MOST_CROSSED * blocks
    if not fits or blocks * len(candidates) > _MOST_CANDIDATES:
        raise ModelError(
            f"modindices() would test {blocks * len(candidates):,} parameters against the model's {table.size:,}, "
            "which takes too much memory or time. Fit fewer items, groups or covariate levels at a time, or use "
            "local_dependence() for pairs of items."
            + ' With se="standard" there are indices, but no robust p-values.'
            * (exact and robust)
        )


def _is_discrete(solution: Solution, candidates: _Candidates) -> Array:
    """Whether each candidate of each block is the effect of a predictor on a binary item."""
    flags, (item, _) = np.full(len(candidates), False), candidates.regressions
    flags[len(candidates.pairs) :][: len(item)] = ~solution.table.family.has_variance[item]
    return np.tile(flags, len(solution.table.blocks))


def _rows(solution: Solution, candidates: _Candidates) -> tuple[dict[str, Array], Array]:
    """The candidates' labels, and block after block which of them the model holds at zero and could take."""
    table, layout, continuous = solution.table, solution.table.layout, solution.table.family.has_variance
    pairs, (item, predictor), (factor, other) = candidates.pairs, candidates.regressions, candidates.factor_pairs
    names = pd.Series([*table.items, *table.factors, "", *table.covariates], dtype=object).to_numpy()
    loads, after = predictor < layout.factors, layout.items
    lhs = np.concatenate([pairs.first, np.where(loads, after + predictor, item), after + factor])
    rhs = np.concatenate([pairs.second, np.where(loads, item, after + predictor), after + other])
    op = np.array(["~~", "=~", "~"], dtype=object)[np.concatenate([np.zeros(len(pairs), int), 2 - loads, 0 * factor])]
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
    return {"lhs": names[lhs], "op": op, "rhs": names[rhs]}, np.concatenate(left_out)


def _exact(solution: Solution, candidates: _Candidates) -> tuple[Array, Array, Array]:
    """Each candidate's score, the information that is left for it (NaN if there is none), and the share that is."""
    table, pairs, (factor, other) = solution.table, candidates.pairs, candidates.factor_pairs

    @lru_cache(1)  # a group's sums are large, so only one is held
    def group_of(block: int) -> tuple[LinearGroup, Moves, Array]:
        group, chosen = LinearGroup(solution, block), np.flatnonzero(table.free.cells[block] >= 0)
        return group, group.cells()[chosen], table.free.cells[block, chosen]

    def crossed(group: LinearGroup, moves: Moves, own: Moves) -> Iterator[tuple[Moves, Array]]:
        for span in spans(len(moves.a), 2**19 / max(len(own.a), 1)):
            yield moves[span], group.information(moves[span], own)

    free = np.zeros((table.size,) * 2)
    for group, own, positions in map(group_of, range(len(table.blocks))):
        if len(positions):
            add_at(free, positions, np.vstack([part for _, part in crossed(group, own, own)]))
    inverse = regress(np.eye(table.size), free, solution)
    found = [np.empty((3, 0))]
    for group, own, positions in map(group_of, range(len(table.blocks))):
        every = joined(
            group.covariances(pairs.first, pairs.second),
            group.regressions(*candidates.regressions),
            group.covariances(pairs.items + factor, pairs.items + other),
        )
        cov = inverse[np.ix_(positions, positions)]
        for moves, shared in crossed(group, every, own):
            whole = group.information(moves, moves, crossed=False)
            rest = whole - np.einsum("cp,cp->c", shared @ cov, shared)
            rest = np.where((whole > 0) & (rest > ABSORBED * whole), rest, np.nan)
            found.append(np.array([group.score(moves), rest, rest / whole]))
    score, information, retained = np.concatenate(found, 1)
    return score, information, retained


def _tests(solution: Solution, candidates: _Candidates, by_block: bool) -> ScoreTests:
    """The candidates' tests, block after block, from the scores of the fitted persons and of simulated ones."""
    pairs, factors, blocks = candidates.pairs, solution.table.layout.factors, len(solution.table.blocks)
    count = candidates.others

    def scorer(slopes: list[Slopes], _: Array | None) -> Iterator[tuple[Array | slice, int, Matrix]]:
        for each in slopes:
            grid, start = each.batch.item_grid, each.block * count
            values = each.by_mean / each.batch.grid.per_item(each.sd)
            for predictor in candidates.predictors:
                t = each.theta[:, predictor] if predictor < factors else each.batch.design[predictor - factors]
                yield slice(None), start, grid.matrix(each.mean(values * grid.per_person(t)))
                start += pairs.items
            if factors > 1:
                component, (first, second) = each.component, candidates.factor_pairs
                weighted, precision = (
                    component.per_person(m, each.batch) for m in (component.weighted, component.precision)
                )
                pull = apply(weighted[:, : component.factors], each.theta)
                pull += apply(weighted[:, component.factors :], each.batch.design)
                products = pull[:, first] * pull[:, second] - precision[first, second]
                yield slice(None), start, np.einsum("qcn,qn->cn", products, each.weights)

    parts = [pair_tests(solution, pairs, by_block=by_block)] if len(pairs) else []
    parts += [score_tests(solution, scorer, blocks * count)] if count else []
    return ScoreTests.interleaved(parts, blocks)
