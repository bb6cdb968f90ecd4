"""How often tests reject a true hypothesis in stratified samples, and intervals of mean differences miss.

python tests/validation/surveys.py [samples] [name filters]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import contirt as ct

N, B = 800, np.linspace(-1, 1, 6)
GAP, SD = 0.5, 1.2  # of θ in the second group


def sample(rng, strata=0, clusters=0, *, apart=0, alpha=0.9, step=0.0, n=N):
    """Two groups, which span the clusters unless the second is `apart` in so many of them.

    Strata have 30% of θ's variance. A cluster's members share another 15%, and 5% of each residual's.
    """
    count = strata * clusters or n
    unit = np.arange(n) * count // n
    stratum = np.arange(n) * strata // n
    group = 1 * np.isin(unit, rng.choice(count, apart, replace=False)) if apart else rng.integers(2, size=n)
    shared = np.sqrt([0.15 / 0.7] + [0.05] * 6)
    draws = shared * rng.normal(size=(count, 7))[unit] + np.sqrt(1 - shared**2) * rng.normal(size=(n, 7))
    if strata:
        draws[:, 0] = np.sqrt(0.7) * draws[:, 0] + np.sqrt(0.3) * (stratum - stratum.mean()) / stratum.std()
    theta = np.where(group, GAP + SD * draws[:, 0], draws[:, 0])
    scores = 100 * expit(alpha * (theta[:, None] - B + draws[:, 1:] / 1.5))
    roles = {"group": group}
    if strata:
        roles |= {"strata": stratum, "weights": rng.lognormal(0, 0.4, n)} | ({"cluster": unit} if clusters else {})
    data = pd.DataFrame(np.round(scores / step) * step if step else scores).add_prefix("q").assign(**roles)
    return ct.crm(data, bounds=(0, 100), **{role: role for role in roles})


DESIGNS = {
    "no design, 100 persons": partial(sample, n=100),
    "no design": sample,
    "8 strata of persons": partial(sample, strata=8),
    "20 strata of 2 clusters": partial(sample, strata=20, clusters=2),
    "6 strata of 2 clusters": partial(sample, strata=6, clusters=2),
    "4 strata of 4 clusters, censored": partial(sample, strata=4, clusters=4, alpha=2.5, step=1),
    "4 strata of 10, a group in 5": partial(sample, strata=4, clusters=10, apart=5),
}


def rejections(name, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ct.ContirtWarning)
        fit = DESIGNS[name](np.random.default_rng([seed, 17]))
        metric = ct.crm(fit.solution.responses, equal=["alpha"], rounding=fit.rounding)
        row, shares = fit.mean_differences().iloc[0], fit.latent_params()["proportion"]
        pvalues = {
            "t": fit.t_test(f"b[0, q1] = {B[1]}").pvalue,
            "ratio": ct.compare(metric, fit)["pvalue"].iloc[1],
            "fit": fit.fit_measures()["pvalue_scaled"],
            "item fit": fit.item_fit()["pvalue"],
            "pairs": fit.local_dependence()["pvalue"],
        }
        return {
            "difference": not row["lower"] < GAP < row["upper"],
            "effect size": not row["effect_size_lower"] < GAP / np.sqrt(shares @ [1, SD**2]) < row["effect_size_upper"],
            **{test: np.mean(np.where(np.isnan(p), np.nan, p < 0.05)) for test, p in pvalues.items()},
        }


def bootstrap_misses(name, seed):
    found = ct.bootstrap(DESIGNS[name](np.random.default_rng([seed, 18])), replicates=250, random_state=seed)
    items, latent = found.table.loc[0], found.latent.loc[1]
    return not latent["mean_lower"] < GAP < latent["mean_upper"], np.mean(
        (items["b_lower"] > B) | (items["b_upper"] < B)
    )


def main(samples=400, *filters):
    for name in (name for name in DESIGNS if not filters or any(text in name for text in filters)):
        rates = pd.DataFrame([rejections(name, seed) for seed in range(int(samples))]).mean()
        print(f"{name:<34}", "  ".join(f"{test} {rate:5.1%}" for test, rate in rates.items()), flush=True)
    if not filters or "bootstrap" in filters:
        for name in ("20 strata of 2 clusters", "6 strata of 2 clusters"):
            mean, b = np.mean([bootstrap_misses(name, seed) for seed in range(int(samples))], 0)
            print(f"{name}: bootstrap intervals miss the mean in {mean:.1%}, and b in {b:.1%}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
