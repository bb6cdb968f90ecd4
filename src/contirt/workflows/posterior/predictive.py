"""Posterior predictive checks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from contirt.data.responses import Responses
from contirt.errors import ModelError
from contirt.families import family_of
from contirt.scoring.model import ScoringModel
from contirt.scoring.simulation import simulate_like


def item_statistics(responses: Responses) -> pd.Series:
    """Of each item's raw scores: the mean, the SD, the share on a bound and the correlation with the other items."""
    raw, coding = responses.raw(), responses.coding
    seen = ~np.isnan(raw.values)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = raw.by_item(np.where(seen, raw.values, 0.0)) / raw.item_counts
        gaps = np.where(seen, raw.values - raw.per_item(mean), 0.0)
        sd = np.sqrt(raw.by_item(gaps**2) / raw.item_counts)
        low, high = coding.sides(responses.grid)
        on_bound = np.where(family_of(coding).has_variance, raw.by_item(1.0 * (low | high)) / raw.item_counts, np.nan)

        own = gaps * raw.per_item(np.where(sd > 0, coding.sign / sd, 0.0))
        others = raw.per_person(raw.person_counts - 1)
        paired = seen & (others > 0)
        rest = np.where(paired, (raw.per_person(raw.by_person(own)) - own) / others, 0.0)
        count = raw.by_item(1.0 * paired)
        own, rest = (paired * (each - raw.per_item(raw.by_item(each * paired) / count)) for each in (own, rest))
        item_rest = raw.by_item(own * rest) / np.sqrt(raw.by_item(own**2) * raw.by_item(rest**2))
    names = ["mean", "sd", "on_bound", "item_rest"]
    places = np.divmod(np.arange(len(names) * len(mean)), len(mean))
    index = pd.MultiIndex([names, coding.index], places, names=["statistic", "item"])
    return pd.Series(np.concatenate([mean, sd, on_bound, item_rest]), index)


def predictive_table(
    models: Iterable[ScoringModel],
    responses: Responses,
    statistic: Callable[[pd.DataFrame], Any] | None,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """The table of `Posterior.predictive_check()`, with one replicate from each of `models`."""

    def measure(data: Responses) -> pd.Series:
        if statistic is None:
            return item_statistics(data)
        found = statistic(pd.DataFrame(data.raw().table().T, data.persons.index, data.coding.index))
        if found is None or np.ndim(found) > 1:
            raise ModelError(
                f"statistic= returned a {type(found).__name__}. Return a number or a Series; .stack() makes one of "
                "a table."
            )
        return pd.Series(found)

    responses = responses.take(np.flatnonzero(responses.persons.counted))
    observed = measure(responses).astype(float)
    replicated = pd.DataFrame([measure(simulate_like(model, responses, rng)) for model in models], dtype=float)
    replicated = replicated.reindex(columns=observed.index)
    table = {
        "observed": observed,
        "expected": replicated.mean(),
        "low": replicated.quantile(0.025),
        "high": replicated.quantile(0.975),
        # Ties count half, or an item that never reaches a bound would look extreme.
        "pvalue": ((replicated > observed).sum() + (replicated == observed).sum() / 2) / replicated.count(),
    }
    return pd.DataFrame(table)[observed.notna().to_numpy()]
