"""How often the test of fit rejects a true model, and how its indices compare with those of uncensored data.

python tests/validation/fit_test.py [samples] [name filters]
"""

import sys
import warnings
from functools import partial
from multiprocessing import Pool

import numpy as np
import pandas as pd
from scipy.special import expit

import contirt as ct

INDICES = ["rmsea_robust", "cfi_robust", "srmr"]


def logits(rng, n, items=8, a=2.0, alpha=1.0, factors=1, theta=None, shared=0.0, shift=0.0):
    if theta is None:
        theta = rng.multivariate_normal(np.zeros(factors), 0.5 + 0.5 * np.eye(factors), n).repeat(items // factors, 1)
    noise = rng.normal(size=(n, items)) + shared
    return alpha * (theta + shift - np.linspace(-1.5, 1.5, items) + noise / a)


def table(values):
    return pd.DataFrame(values).add_prefix("q")


def in_steps(z, step):
    return table(np.round(100 * expit(z) / step) * step)


def censored(rng, n=1000, **options):
    return in_steps(logits(rng, n, alpha=2.5, **options), 1), {}


def rounded(rng, step, n=1000, **options):
    return in_steps(logits(rng, n, **options), step), {"rounding": True}


def binary(rng, n=1000, items=8, slope=1.5):
    chance = expit(slope * (rng.normal(size=(n, 1)) - np.linspace(-1, 1, items)))
    return table(1 * (rng.random(chance.shape) < chance)), {"binary": True}


def inflated(rng, n=1000):
    theta, chance = rng.normal(size=(n, 1)), rng.random((n, 8))
    scores = 100 * expit(logits(rng, n, theta=theta))
    scores = np.where(chance < expit(-2.2 - theta), 0, np.where(chance > expit(1.8 - theta), 100, scores))
    return table(scores), {"boundary": "inflated"}


def with_gaps(rng, made, at_random=False):
    """Responses go missing by chance, or mostly for those who scored low on the first item."""
    data, options = made
    low = (data["q0"].rank(pct=True, method="first") < 0.5).to_numpy()[:, None]
    gaps = rng.random(data.shape) < (0.6 * low if at_random else 0.25)
    gaps[:, 0] = False
    return data.mask(gaps), options


def with_roles(made, **columns):
    data, options = made
    return data.assign(**columns), options | {role: role for role in columns}


def clustered(rng, clusters, size):
    cluster = np.arange(clusters).repeat(size)
    theta = 0.6 * rng.normal(size=(clusters, 1))[cluster] + 0.8 * rng.normal(size=(len(cluster), 1))
    z = logits(rng, len(cluster), alpha=2.5, theta=theta)
    # A cluster's members share part of each residual too.
    z += 2.5 / 2 * 0.4 * rng.normal(size=(clusters, 8))[cluster]
    return with_roles((in_steps(z, 1), {}), cluster=cluster)


def with_covariate(rng):
    x = rng.normal(size=1000)
    return with_roles(censored(rng, theta=0.6 * x[:, None] + 0.8 * rng.normal(size=(1000, 1))), covariates=x)


def several(made, factors, *lines):
    data, options = made
    parts = np.split(data.columns.to_numpy(), factors)
    return data, options | {"model": "\n".join([*(f"f{k} =~ {' + '.join(p)}" for k, p in enumerate(parts)), *lines])}


def pair(rng, n):
    return 0.8 * rng.normal(size=(n, 1)) * [0, 0, 0, 0, 0, 0, 1, 1]


TRUE = {
    "censored, 1,000": censored,
    "censored, 100": lambda rng: censored(rng, 100),
    "censored, ceiling of 35%": lambda rng: censored(rng, shift=1.5),
    "censored, 24 items, 300": lambda rng: censored(rng, 300, items=24),
    "0-10": lambda rng: rounded(rng, 10),
    "five points": lambda rng: rounded(rng, 25),
    "five points, 150": lambda rng: rounded(rng, 25, 150),
    "five points, three factors": lambda rng: several(rounded(rng, 25, items=12, factors=3), 3),
    "censored, a correlated pair": lambda rng: several(censored(rng, shared=pair(rng, 1000)), 1, "q6 ~~ q7"),
    "inflated": inflated,
    "binary": binary,
    "binary, 200": lambda rng: binary(rng, 200),
    "censored, 25% missing": lambda rng: with_gaps(rng, censored(rng)),
    "five points, missing at random": lambda rng: with_gaps(rng, rounded(rng, 25), at_random=True),
    "five points, three groups": lambda rng: with_roles(rounded(rng, 25, 900), group=np.arange(900) % 3),
    "censored, a covariate": with_covariate,
    "censored, weights": lambda rng: with_roles(censored(rng), weights=rng.lognormal(size=1000)),
    "censored, 50 clusters": lambda rng: clustered(rng, 50, 20),
    "censored, 20 clusters": lambda rng: clustered(rng, 20, 50),
    "censored, 8 clusters": lambda rng: clustered(rng, 8, 100),
}
MISFITS = {
    "a correlated pair": lambda rng: logits(rng, 5000, shared=pair(rng, 5000)),
    "two factors": lambda rng: logits(rng, 5000, factors=2),
}
RECORDINGS = {
    "as drawn": lambda z: (table(100 * expit(z)), {}),
    "censored": lambda z: (in_steps(2.5 * z, 1), {}),
    "ceiling of 35%": lambda z: (in_steps(2.5 * (z + 1.5), 1), {}),
    "0-10": lambda z: (in_steps(z, 10), {}),
    "five points": lambda z: (in_steps(z, 25), {}),
    "binary": lambda z: (table(1 * (z > z.mean(0))), {"binary": True}),
}


def measures(data, options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ct.ContirtWarning)
        return ct.crm(data, bounds=(0, 100), **options).fit_measures()


def one_sample(name, seed):
    return measures(*TRUE[name](np.random.default_rng([seed, 13])))


def main(samples=400, *filters):
    for name in (name for name in TRUE if not filters or any(text in name for text in filters)):
        with Pool() as pool:
            found = pd.DataFrame(pool.map(partial(one_sample, name), range(int(samples))))
        rejected, rmsea = (found["pvalue"] < 0.05).mean(), found["rmsea_robust"]
        print(f"{name:<34} rejected {rejected:5.1%}  RMSEA {rmsea.mean():.3f}  no indices {rmsea.isna().mean():.0%}")
    for name, draw in MISFITS.items() if not filters or "misfit" in filters else ():
        z = draw(np.random.default_rng(1))
        found = {way: measures(*record(z))[INDICES] for way, record in RECORDINGS.items()}
        print(name, pd.DataFrame(found).T.round(3), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
