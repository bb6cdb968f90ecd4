"""Standard errors and percentile intervals from the bootstrap's replicates."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from contirt.arrays import Array, Matrix
from contirt.inference.quantities import Quantities, label_of
from contirt.inference.solution import Solution
from contirt.output.sem_table import SemRows
from contirt.workflows.bootstrap_refits import Replicate


class Tables(NamedTuple):
    """Those of `Bootstrap`."""

    table: pd.DataFrame
    latent: pd.DataFrame
    sem_params: pd.DataFrame
    draws: pd.DataFrame


def summarise(solution: Solution, replicates: dict[int, Replicate], level: float) -> Tables:
    """From the replicates that succeeded, by their numbers."""
    quantities, listing = Quantities(solution), SemRows(solution)
    items, latent, rows = (np.array(part) for part in list(zip(*replicates.values(), strict=True))[:3])
    return Tables(
        quantities.items.frame(
            quantities.item_values(solution.parameters),
            **_summary(items, _tails(solution, quantities.item_jacobian, level)),
        ),
        quantities.latent_frame(
            quantities.latent_values(solution.parameters),
            **_summary(latent, _tails(solution, quantities.latent_jacobian, level)),
        ),
        _sem_params(listing, rows, _tails(solution, listing.jacobian, level)),
        _draws(quantities, listing, items, latent, rows[:, 0], pd.Index(list(replicates), name="replicate")),
    )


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
    unwanted = [] if table.is_mixture else names[2 * len(names) // 3 :]
    return draws.loc[:, ~draws.columns.duplicated() & ~draws.columns.isin(unwanted) & ~np.isnan(values).all(0)]
