"""DIF tests of a pooled bank. One Newton step from the fit estimates every item's differences, so none is refitted.

The bank's prior is on each item's mean over the groups, and all but leaves their differences alone.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.special import fdtrc

from contirt.arrays import Array, Matrix, dense, spans
from contirt.data.items import FEWEST_RESPONSES
from contirt.errors import ModelError
from contirt.inference.factorisation import Factorisation
from contirt.inference.likelihood_ratio import RatioTest
from contirt.inference.sandwich import unit_scores
from contirt.inference.solution import Solution
from contirt.likelihood.objective import Objective
from contirt.model.defaults import numbers_of
from contirt.model.moderation import seen_terms
from contirt.model.rows import FIXED, Rows
from contirt.model.table import MOST_PARAMETERS
from contirt.model.widened import Widened
from contirt.workflows.dif_effects import Effects
from contirt.workflows.dif_search import MOST_SCANS, NO_TEST, Hypotheses, ItemTests, holm_level
from contirt.workflows.drafts import Draft

_BANK_WEIGHT = 20  # persons or clusters: how far the bank's dispersion counts beside an item's own
_VANISHED = 1e-6  # of a difference's information, left by the other parameters


def purify_pooled(
    hypotheses: Hypotheses, effects: Effects, level: float
) -> tuple[frozenset[Hashable], Draft, dict[Hashable, ItemTests]]:
    """As `dif_search.purify`. Each item has little say in a bank's scale, so the clearest leave together."""
    out, items, baseline = hypotheses.suspects, list(hypotheses.steps), hypotheses.start
    for scans in range(1, MOST_SCANS + 1):
        baseline, before = hypotheses.fit(hypotheses.released(out), baseline), out
        tests = scan_pooled(hypotheses, effects, baseline.finished, items)
        joint = {item: tests[item].overall for item in items if item not in out}
        least = holm_level(hypotheses, out, level)
        due = {item: test.statistic for item, test in joint.items() if test.pvalue < least}
        for item in sorted(due, key=due.__getitem__, reverse=True) if scans < MOST_SCANS else ():
            if (
                2 * due[item] > max(due.values())
                and hypotheses.spare_anchors(out)[hypotheses.shared.table.items.index(item)]
            ):
                out |= {item}
        if out == before:
            break
    return out, baseline, tests


@dataclass(frozen=True, eq=False)
class _Differences:
    """One item's, each a parameter of the wider model less that of its `base`, or -1 for zero."""

    places: Array
    bases: Array
    is_slope: Array
    directions: Matrix  # (differences, wider parameters): changes each, and keeps the item's pooled traits


def scan_pooled(
    hypotheses: Hypotheses, effects: Effects | None, baseline: Solution, items: list[Hashable]
) -> dict[Hashable, ItemTests]:
    """As `dif_search.scan`."""
    wider, found = (_by_group if hypotheses.option == "free" else _by_covariate)(hypotheses, baseline, items)
    results = {item: ItemTests(is_thin=True) for item in items if item not in found}
    if not found:
        return results
    table, embedding = baseline.table, wider.embedding(baseline.table)
    x, objective = embedding @ baseline.x, baseline.problem.objective_of(wider, wider.reduced)
    # ψ is taken as known: its observed information with the rest would grow with the very differences that are tested.
    kept = np.flatnonzero(~baseline.held & ~np.isin(np.arange(table.size), table.free.psi))
    embedding, cov = embedding[:, kept], Factorisation.damped(baseline.information[np.ix_(kept, kept)]).inverse()
    information = objective.information(x, baseline.sites)
    gradient = objective.evaluate(x, starts=baseline.sites).gradient

    estimates, moved = dict[Hashable, tuple[Array, Array, Array]](), x.copy()
    for item, own in found.items():
        contrasts = np.equal.outer(own.places, np.arange(len(x))) * 1.0 - np.equal.outer(own.bases, np.arange(len(x)))
        known = contrasts @ embedding
        directions = own.directions[is_new := ~known.any(1)]
        curved = directions @ information
        beta = (cross := curved @ embedding) @ cov
        whole = dense(curved @ directions.T)
        left = whole - beta @ cross.T
        if np.linalg.eigvalsh(left - _VANISHED * whole).min(initial=1) > 0:
            carried = (np.eye(len(known))[:, is_new] - known @ beta.T) @ np.linalg.inv(left)
            moved += np.linalg.solve(left, directions @ gradient) @ directions
            influence = carried @ dense(directions) + (embedding @ (known @ cov - carried @ beta).T).T
            spread = carried @ left @ carried.T + known @ cov @ known.T
            estimates[item] = contrasts @ x + carried @ (directions @ gradient), spread, influence
    sizes = None if effects is None else effects.of_items(baseline, wider.expand(moved))
    results |= {item: ItemTests(is_thin=True) for item in found if item not in estimates}
    for (item, (values, spread, _)), scaling in zip(
        estimates.items(), _dispersions(baseline, objective, x, estimates), strict=True
    ):
        slopes = found[item].is_slope
        overall = values @ np.linalg.solve(spread, values)
        steeper = values[slopes] @ np.linalg.solve(spread[np.ix_(slopes, slopes)], values[slopes])
        parts = (overall, len(slopes)), (overall - steeper, int((~slopes).sum())), (steeper, int(slopes.sum()))
        whole_test, uniform, nonuniform = (_test(float(statistic), df, *scaling) for statistic, df in parts)
        size = None if sizes is None else sizes[..., table.items.index(item)]
        results[item] = ItemTests(whole_test, uniform, nonuniform, size)
    return results


def _test(statistic: float, df: int, dispersion: float, dispersion_df: float) -> RatioTest:
    statistic /= dispersion
    return RatioTest(statistic, df, float(fdtrc(df, dispersion_df, statistic / df))) if df else NO_TEST


def _dispersions(
    baseline: Solution, objective: Objective, x: Array, estimates: dict[Hashable, tuple[Array, Array, Array]]
) -> list[tuple[float, float]]:
    """How many times more each item's differences vary, by person or cluster, than the model says; and its df.

    A thin item's own figure is too noisy, so it is drawn towards the bank's.
    """
    if not estimates:
        return []
    whitened = np.vstack([np.linalg.solve(np.linalg.cholesky(cov), moves) for _, cov, moves in estimates.values()])
    means = block_diag(*(np.full(len(values), 1 / len(values)) for values, _, _ in estimates.values()))
    scores, sums = unit_scores(objective, baseline.problem.batches, x).tocsc(), np.zeros((2, len(estimates)))
    for span in spans(scores.shape[1], 2**22 / len(whitened)):
        shares = sparse.csr_array(means) @ (whitened @ scores[:, span]) ** 2
        sums += shares.sum(1), (shares**2).sum(1)
    own, counts = sums[0], 2 * sums[0] ** 2 / sums[1]
    bank = max(float(np.median(own)), 1.0)
    dispersions = np.maximum((counts * own + _BANK_WEIGHT * bank) / (counts + _BANK_WEIGHT), 1.0)
    return list(zip(dispersions, (counts + _BANK_WEIGHT) / means.max(1), strict=True))


def _widened(baseline: Solution, added: Rows | None = None) -> Widened:
    if (size := int((baseline.table.rows.free != FIXED).sum()) + len(added or ())) > MOST_PARAMETERS:
        raise ModelError(
            f"The scan would need {size:,} parameters, and takes {MOST_PARAMETERS:,}. Scan fewer items or groups."
        )
    return Widened.of(baseline.table, added)


def _by_group(
    hypotheses: Hypotheses, baseline: Solution, items: list[Hashable]
) -> tuple[Widened, dict[Hashable, _Differences]]:
    """Between the group that answered an item most and each other that has enough responses, and along moderators."""
    wider, table, found = _widened(baseline), baseline.table, {}
    wider = wider.with_item_trends(seen_terms(baseline.responses)) if table.layout.moderators else wider
    for item in items:
        counts = baseline.responses.item_counts[:, (place := table.items.index(item))]
        others = np.flatnonzero((counts >= FEWEST_RESPONSES) & (np.arange(len(counts)) != counts.argmax()))
        slopes = np.flatnonzero(table.measures[:, place].any(0)) if len(hypotheses.steps[item]) > 2 else ()
        weights, parts = np.eye(len(counts))[others] - counts[others, None] / counts.sum(), []
        for row in (intercept := table.layout.factors, *slopes):
            positions, trends = wider.free.coefs[:, row, place], wider.free.trends.coefs[:, :, row, place]
            for other, own in zip(others, weights, strict=True) if (positions[others] >= 0).all() else ():
                direction = np.bincount(positions + 1, own, wider.size + 1)[1:]
                parts.append((positions[other], positions[counts.argmax()], row != intercept, direction))
            parts += [
                (each, -1, row != intercept, np.arange(wider.size) == each) for each in np.unique(trends[trends >= 0])
            ]
        if parts:
            places, bases, is_slope, directions = map(np.array, zip(*parts, strict=True))
            found[item] = _Differences(places, bases, is_slope, sparse.csr_array(directions, dtype=float))
    return wider, found


def _by_covariate(
    hypotheses: Hypotheses, baseline: Solution, items: list[Hashable]
) -> tuple[Widened, dict[Hashable, _Differences]]:
    """The direct effects of the covariates, for the items whose persons vary enough in them."""
    table, responses, terms, found = baseline.table, baseline.responses, {}, {}
    named, numbers, seen = table.variables, numbers_of(responses, table.variables), ~np.isnan(responses.grid.values)
    answers = responses.grid.entries(seen & responses.grid.per_person(responses.persons.counted))
    for item in items:
        kept, every = hypotheses.steps[item]
        own = np.array([n for column in every if column not in kept for n in numbers[column]])
        values = responses.persons.covariates[own - named.one - 1][:, answers.person[answers.item == numbers[item][0]]]
        if (
            values.size
            and min((values != end(values, 1)[:, None]).sum(1).min() for end in (np.min, np.max)) >= FEWEST_RESPONSES
        ):
            terms[item] = own
    parts = [Rows.of(numbers[item][0], "~", own) for item, own in terms.items()]
    wider = _widened(baseline, table.rows.with_defaults(*parts)[len(table.rows) :])
    for item, own in terms.items():
        coefs, directions = wider.free.coefs[0, :, numbers[item][0]], np.zeros((len(own), wider.size + 1))
        if ((places := coefs[own - len(table.items)]) >= 0).all():
            directions[np.arange(len(own)), places] = 1.0
            directions[:, coefs[table.layout.factors]] = -baseline.covariate_moments[0][0, own - named.one - 1]
            found[item] = _Differences(places, np.full(len(own), -1), own < 0, sparse.csr_array(directions[:, :-1]))
    return wider, found
