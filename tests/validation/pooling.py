"""Pooled posteriors against maximum likelihood in thinly read banks of simulated passages, for docs/validation.md."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import contirt as ct

REPLICATES, PASSAGES, READERS, EACH = 8, 32, 96, 4
PARAMS = ["a", "b", "alpha"]


def replicate(seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal([3.0, 1.0, 0.8], [0.4, 0.3, 0.08], (PASSAGES, 3))
    a, b, alpha = truth.T
    logits = alpha * (rng.normal(size=(READERS, 1)) - b + rng.normal(size=(READERS, PASSAGES)) / a)
    rounds = [rng.permutation(PASSAGES) for _ in range(READERS * EACH // PASSAGES)]
    read = (np.reshape(rounds, (READERS, EACH, 1)) == np.arange(PASSAGES)).any(1)
    fit = ct.crm(np.where(read, 300 * expit(logits), np.nan), bounds=(0, 300), pool=False)
    posterior = ct.sample_posterior(fit, draws=250, tune=150, chains=2, random_state=seed)
    ml, pooled = fit.item_params(), posterior.item_params()
    rows = {"Heywood cases per bank": np.full(PASSAGES, ml["a_se"].isna().sum())}
    rows["divergences per bank"] = np.full(PASSAGES, posterior.divergences)
    for name, true in zip(PARAMS, truth.T, strict=True):
        rows[f"{name}: ML error"], rows[f"{name}: pooled error"] = abs(ml[name] - true), abs(pooled[name] - true)
        rows[f"{name}: HDI covers"] = (pooled[f"{name}_low"] < true) & (true < pooled[f"{name}_high"])
    return pd.DataFrame(rows, dtype=float)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ct.ContirtWarning)
    print(pd.concat(map(replicate, range(REPLICATES))).agg(["median", "mean"]).T.round(3))
