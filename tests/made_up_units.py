"""Simulated responses of persons over time, and of rows within clusters, drawn without the library."""

import numpy as np
import pandas as pd
from made_up import item_table
from scipy.special import expit


def _scores(items, theta, lasting, rng):
    noise = rng.normal(size=(len(theta), len(items))) / items["a"].to_numpy()
    logits = items["alpha"].to_numpy() * (theta[:, None] + noise - items["b"].to_numpy()) + lasting
    return pd.DataFrame(100 * expit(logits), columns=items.index)


def panel(items, n, times=(0, 1, 2), seed=0, gain=0.4, dropout=0.0, habit=0.4, spread=0.25):
    """A row per person and time, with the true `theta`, `level` and `slope`. θ starts as Normal(0, 1).

    Each person has a `habit` on each item. Those who scored low the time before are the likelier to drop out.
    """
    items, rng = item_table(items) if isinstance(items, int) else items, np.random.default_rng([seed, n, 1])
    level, slope = np.sqrt(0.75) * rng.normal(size=n), rng.normal(gain, spread, n)
    lasting, stays, waves = habit * rng.normal(size=(n, len(items))), np.full(n, True), []
    for time in times:
        theta = level + slope * (time - times[0]) + 0.5 * rng.normal(size=n)
        scores = _scores(items, theta, lasting, rng)
        waves.append(scores.assign(id=range(n), time=time, theta=theta, level=level, slope=slope)[stays])
        stays = stays & (rng.random(n) > 2 * dropout * (1 - scores.mean(axis=1).rank(pct=True).to_numpy()))
    return pd.concat(waves, ignore_index=True)


def diary(items, sizes, seed=0, between=0.8, habit=0.4):
    """Clusters of these sizes, with the true `theta` and `mean`. θ has SD 1 within them, and `between` them."""
    items, rng = item_table(items) if isinstance(items, int) else items, np.random.default_rng([seed, len(sizes), 2])
    cluster = np.repeat(np.arange(len(sizes)), sizes)
    mean = between * rng.normal(size=len(sizes))[cluster]
    theta, lasting = mean + rng.normal(size=len(cluster)), habit * rng.normal(size=(len(sizes), len(items)))
    return _scores(items, theta, lasting[cluster], rng).assign(id=cluster, theta=theta, mean=mean)
