"""The nonparametric bootstrap: refitting to persons, or clusters, drawn with replacement."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from contirt.arrays import Array, Matrix, Seed, diagonal, outer, spans
from contirt.data.persons import Persons
from contirt.data.responses import Responses
from contirt.diagnostics.classification import Classification
from contirt.errors import ConvergenceWarning, DataError, ModelError, require_count, require_level, seeded, warn
from contirt.estimation.checks import FEWEST_PERSONS
from contirt.estimation.estimate import estimate
from contirt.estimation.multistart import is_collapsed, reordered
from contirt.estimation.optimiser import climb
from contirt.inference.quantities import Quantities, label_of
from contirt.inference.solution import Solution
from contirt.likelihood.batch import batch_from_products
from contirt.model.parameters import Parameters
from contirt.model.scale import oriented
from contirt.model.spec import TOLERANCE
from contirt.output.sem_table import SemRows
from contirt.parallel import run_tasks
from contirt.results import Fit
from contirt.workflows.common import reason_for, solution_of

MOST_FAILED = 0.05  # the share of replicates that may fail without a warning
_JOINT_STEPS = 60
_ESTIMATES_ONLY = 1e-7  # a tolerance: the last Newton step squares it, and no replicate needs its information
_JOINT_VALUES = 2**16  # of the cross-products that are iterated together, so that they stay in cache
_TASK_ROWS = 2**22  # resampled rows in one task


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """What `ct.bootstrap` returns.

    Attributes
    ----------
    table
        The rows and columns of `item_params()` with bootstrap standard errors, and percentile limits such as
        `a_lower` and `a_upper`.
    latent
        The same for `latent_params()`.
    sem_params
        The rows of `sem_params()`, with `est`, `std_all` and the bootstrap's `se lower upper` of each, as in
        `std_all_lower`.
    draws
        A row for each replicate that succeeded, and a column for each quantity, labelled as in `fit.params`.
    failures
        The number of failed replicates, by reason.
    replicates, heywood
        How many replicates were drawn, and how many of those that succeeded had a variance of zero.
    """

    table: pd.DataFrame
    latent: pd.DataFrame
    sem_params: pd.DataFrame
    draws: pd.DataFrame
    failures: pd.Series
    replicates: int
    heywood: int
    level: float
    unit: str
    is_structural: bool

    @property
    def failed(self) -> int:
        """The number of replicates that failed."""
        return int(self.failures.sum())

    def __repr__(self) -> str:
        lines = [
            f"Bootstrap of {self.unit}: {self.replicates:,} replicates, {self.failed:,} failed; "
            f"{100 * self.level:g}% percentile intervals",
            *(f"  {count:,} failed: {reason}" for reason, count in self.failures.items()),
        ]
        if self.heywood:
            lines.append(f"  {self.heywood:,} had a zero variance. An infinite a counts in intervals but not in a_se.")
        table = self.table
        if self.is_structural:
            rows = self.sem_params.iloc[:, :-3]
            table = rows[between] if (between := rows["op"].isin(["~", ":="])).any() else rows
        return "\n".join([*lines, repr(table.round(3))])


def bootstrap(
    fit: Fit, *, replicates: int = 1000, level: float = 0.95, random_state: Seed = None, n_jobs: int | None = None
) -> Bootstrap:
    """Standard errors and percentile intervals from refits to resampled data.

    Persons are drawn within their groups, or whole clusters if the fit has `cluster=`. With `strata=`, each stratum
    gives one cluster fewer than it has, with rescaled weights (Rao and Wu). Every replicate keeps the fit's options
    and its treatment of the bounds. Its factors point the way of the fit's, and its classes are matched to the fit's.

    Parameters
    ----------
    fit
        Any fit to responses, rather than to moments.
    replicates
        The number of resamples.
    level
        The coverage of the intervals.
    random_state
        The same seed gives the same result.
    n_jobs
        How many workers to use, as in joblib. It does not change the result.

    Warns
    -----
    ConvergenceWarning
        If more than 5% of the replicates fail.
    """
    solution = solution_of(fit, "ct.bootstrap", "ct.crm, ct.mixture or ct.rasch")
    quantities = Quantities(solution)
    solution.responses.require_persons("The bootstrap")
    require_count("replicates", replicates, 2)
    require_level(level)

    seeds = seeded(random_state).integers(2**63, size=replicates)
    chunks = list(spans(int(replicates), _chunk_size(solution)))
    tasks = ((solution, seeds[chunk]) for chunk in chunks)
    outcomes = [each for run in run_tasks(_run, tasks, len(chunks), n_jobs=n_jobs, label="bootstrap") for each in run]
    kept = {number: each for number, each in enumerate(outcomes, 1) if isinstance(each, _Replicate)}
    failures = _failures([each for each in outcomes if isinstance(each, str)], len(outcomes))

    items, latent, rows = (np.array(part) for part in list(zip(*kept.values(), strict=True))[:3])
    listing, roles = SemRows(solution), solution.responses.persons.roles
    return Bootstrap(
        quantities.items.frame(
            quantities.item_values(solution.parameters),
            **_summary(items, _tails(solution, quantities.item_jacobian, level)),
        ),
        quantities.latent_frame(
            quantities.latent_values(solution.parameters),
            **_summary(latent, _tails(solution, quantities.latent_jacobian, level)),
        ),
        _sem_params(listing, rows, _tails(solution, listing.jacobian, level)),
        _draws(quantities, listing, items, latent, rows[:, 0], pd.Index(list(kept), name="replicate")),
        failures,
        len(outcomes),
        sum(each.heywood for each in kept.values()),
        float(level),
        ("persons" if roles.cluster is None else "clusters") + " within strata" * (roles.strata is not None),
        solution.is_structural,
    )


def _failures(reasons: list[str], replicates: int) -> pd.Series:
    counts = pd.Series(dict(Counter(reasons).most_common()), dtype=int, name="replicates").rename_axis("reason")
    if len(reasons) > MOST_FAILED * replicates:
        text = f"{len(reasons):,} of {replicates:,} replicates failed, most often because {counts.index[0]}"
        remedy = "Simplify the model, or leave out the items, groups or classes that have few responses."
        if replicates - len(reasons) < 2:
            raise ModelError(f"{text}. {remedy}")
        warn(ConvergenceWarning(f"{text}. The intervals leave them out, and may be too narrow. {remedy}"))
    return counts


class _Tails(NamedTuple):
    share: Array | float  # of the draws, beyond each limit
    widening: float = 1.0  # how much too small the SD of the draws is
    stretch: Array | float = 1.0  # the most by which limits may be moved apart


def _tails(solution: Solution, jacobian: Matrix, level: float) -> _Tails:
    """Resamples of few clusters vary too little, and know nothing of the error in their variance (Hesterberg 2015).

    Those within strata are rescaled to vary enough, but with two clusters to a stratum they have no tails.
    """
    if (clusters := solution.clusters) is None:
        return _Tails((1 - level) / 2)
    reach = solution.reference(jacobian).reach(1 - level)
    if solution.responses.persons.stratum is not None:
        return _Tails(ndtr(-reach), stretch=reach / ndtri((1 + level) / 2))
    widening = np.sqrt(len(clusters) / (len(clusters) - len(clusters.members)))
    return _Tails(ndtr(-widening * reach), widening)


def _summary(draws: Array, tails: _Tails) -> dict[str, Array]:
    """Standard errors and limits over the first axis. Limits are order statistics, since a draw may be infinite."""
    table = pd.DataFrame(draws.reshape(len(draws), -1))
    finite = table.where(np.isfinite(table))
    ordered = np.sort(table, 0)
    last = np.maximum(table.count().to_numpy() - 1, 0)
    outside, columns = np.floor(np.nan_to_num(tails.share) * last + 1e-9).astype(int), np.arange(table.shape[1])
    se = tails.widening * (finite - finite.median()).std().to_numpy()  # so that a fixed value's is exactly zero
    limits, centre = ordered[[outside, last - outside], columns], finite.median().to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):  # towards the width of the t interval, if they fall short
        stretch = np.minimum(-2 * ndtri(tails.share) * se / (limits[1] - limits[0]), tails.stretch)
        lower, upper = np.where(stretch > 1, centre + stretch * (limits - centre), limits)
    return {name: each.reshape(draws.shape[1:]) for name, each in (("se", se), ("lower", lower), ("upper", upper))}


def _sem_params(listing: SemRows, draws: Array, tails: _Tails) -> pd.DataFrame:
    parameters = listing.solution.parameters
    columns = (
        listing.names() | {"label": listing.labels, "est": listing.values(parameters)} | _summary(draws[:, 0], tails)
    )
    columns["std_all"] = listing.standardised()(parameters)
    return pd.DataFrame(columns | {f"std_all_{name}": each for name, each in _summary(draws[:, 1], tails).items()})


def _draws(
    quantities: Quantities, listing: SemRows, items: Array, latent: Array, rows: Array, index: pd.Index
) -> pd.DataFrame:
    table = quantities.solution.table
    names = [
        name
        + label_of([block] * (len(table.blocks) > 1) + [factor] * (len(table.factors) > 1 and name != "proportion"))
        for name in quantities.LATENT
        for block in table.blocks
        for factor in table.factors
    ]
    named = listing.named()
    values = np.hstack(
        [*(each.reshape(len(index), each[0].size) for each in (items, latent)), rows[:, list(named.values())]]
    )
    draws = pd.DataFrame(values, index, [*quantities.items.labels(), *names, *named])
    unwanted = [] if quantities.solution.table.is_mixture else names[2 * len(names) // 3 :]
    return draws.loc[:, ~draws.columns.duplicated() & ~draws.columns.isin(unwanted) & ~np.isnan(values).all(0)]


class _Replicate(NamedTuple):
    """The values of `Quantities` and of `SemRows`, plain above standardised, in the fit's rows and columns."""

    items: Array
    latent: Array
    rows: Array
    heywood: bool = False


class _Resampler:
    """Draws persons or clusters: within strata, or else within groups, unless some cluster spans groups.

    Of a stratum's n clusters it draws n - 1, and `scale` multiplies their rows' weights by n/(n - 1) (Rao and Wu 1988).
    """

    def __init__(self, persons: Persons) -> None:
        self.counted, self.scale = persons.counted, np.ones(len(persons.used))
        self.fewer = int(persons.stratum is not None)
        clusters = persons.apart().cluster
        labels = np.arange(len(self.counted)) if clusters is None else clusters
        self.rows = np.flatnonzero(self.counted if persons.stratum is None else labels >= 0)
        _, first, self.unit = np.unique(labels[self.rows], return_index=True, return_inverse=True)
        if persons.stratum is None:
            group = (
                np.zeros(len(self.rows), dtype=int)
                if persons.group is None
                else persons.group[self.rows] // persons.roles.occasions
            )
            stratum = group[first] * (group == group[first][self.unit]).all()
        else:
            stratum, sizes = persons.stratum[self.rows][first], persons.stratum_sizes()[persons.stratum[self.counted]]
            self.scale[self.counted] = sizes / (sizes - 1)
        self.strata = [np.flatnonzero(stratum == each) for each in np.unique(stratum)]

    def counts(self, seed: int) -> Array:
        """How often each row of the data is drawn."""
        rng, counts = np.random.default_rng(seed), np.zeros(len(self.counted), dtype=int)
        drawn = np.concatenate([units[rng.integers(len(units), size=len(units) - self.fewer)] for units in self.strata])
        counts[self.rows] = np.bincount(drawn, minlength=len(self.rows))[self.unit]
        return counts * self.counted


def _has_sufficient_products(solution: Solution) -> bool:
    """Whether cross-products say all there is of a replicate."""
    return solution.is_normal and solution.responses.is_complete


def _chunk_size(solution: Solution) -> float:
    """Replicates in a task. It must not depend on the number of workers."""
    table = solution.table
    together = _JOINT_VALUES / (len(table.blocks) * (table.layout.items + table.layout.covariates + 1) ** 2)
    most = np.clip(together, 10, 250) if _has_sufficient_products(solution) else 10
    return min(most, _TASK_ROWS / len(solution.responses.persons.used))


def _run(solution: Solution, seeds: Array) -> list[_Replicate | str]:
    """A replicate for each seed, or the reason why it failed."""
    resampler, quantities = _Resampler(solution.responses.persons), Quantities(solution)
    counts = np.array([resampler.counts(seed) for seed in seeds.tolist()])
    found: dict[int, _Replicate] = {}
    listing = SemRows(solution)
    is_interior = not (solution.held.any() or solution.barrier or solution.table.constraints or solution.spec.pool)
    if _has_sufficient_products(solution) and solution.converged and is_interior:
        places, parameters, moments = _refit_together(solution, counts, resampler.scale)
        if len(places):
            values = (each(parameters, moments) for each in (quantities.item_values, quantities.latent_values))
            rows = _row_values(listing, parameters, moments[1])
            found = dict(zip(places.tolist(), map(_Replicate, *values, rows), strict=True))
    shares = Classification.of(solution, "The bootstrap").shares if solution.table.is_mixture else None
    return [
        found.get(place) or _refit(quantities, listing, each, resampler.scale, shares, int(seeds[place]))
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


def _refit(
    quantities: Quantities, listing: SemRows, counts: Array, scale: Array, shares: Array | None, seed: int
) -> _Replicate | str:
    """One replicate by the full engine. `shares` are the fit's class probabilities, if it is a mixture."""
    solution = quantities.solution
    try:
        found = estimate(
            _resample(solution, counts, scale),
            replace(solution.spec, engine="native", tolerance=_ESTIMATES_ONLY, resample=seed),
            near=solution,
            n_jobs=1,
        )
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
    with np.errstate(divide="ignore", invalid="ignore"):
        return _Replicate(
            _laid_out(own, quantities),
            own.latent_values(table.expand(x)),
            _row_values(listing, _in_layout(table.expand(x), solution), own.solution.covariate_moments[1]),
            bool(found.at_floor.any() or found.pinned or found.barrier),
        )


def matched(found: Solution, shares: Array) -> Array:
    """`found.x` with its classes in the order that keeps most persons in the class that `shares` gives them."""
    from scipy.optimize import linear_sum_assignment

    own = Classification.of(found, "The bootstrap")
    return reordered(found, linear_sum_assignment((shares * own.weights) @ own.shares.T, maximize=True)[1])


def _in_layout(parameters: Parameters, wanted: Solution) -> Parameters:
    """A replicate's cells in the fit's layout. It lacks the extra parameters if it drew no response on a bound."""
    return parameters.laid_out(wanted.table.layout, np.nan)


def _laid_out(own: Quantities, wanted: Quantities) -> Array:
    """A replicate's item values in the fit's rows and columns. It may lack a rare heap, or a group's rare item."""
    values = dict(zip(own.items.columns, own.item_values(own.solution.parameters), strict=True))
    cells = np.full((len(wanted.items.columns), *wanted.items.loads.shape), np.nan)
    for column, name in zip(cells, wanted.items.columns, strict=True):
        column[own.items.rows] = values.get(name, np.nan)
    return cells[:, wanted.items.loads]
