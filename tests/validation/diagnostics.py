"""False-alarm rates of the diagnostics at the 5% level, on simulated data that the fitted model describes.

Run as `python tests/validation/diagnostics.py [replicates] [case ...]`.
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import contirt as ct

sys.path.insert(0, str(Path(__file__).parents[1]))
from made_up import BOUNDS, heaped, item_table, responses, right_wrong, several_factors, with_gaps

ITEMS, N = item_table(8), 600


def plain(seed):
    return ct.crm(responses(ITEMS, N, seed), bounds=BOUNDS, engine="native")


def four_items(seed):
    return ct.crm(responses(4, N, seed), bounds=BOUNDS, engine="native")


def missing(seed):
    return ct.crm(with_gaps(responses(ITEMS, N, seed), 0.25, seed), bounds=BOUNDS)


def groups(seed):
    data = pd.concat([responses(ITEMS, 400, seed).assign(g="a"), responses(ITEMS, 200, seed, 0.6, 1.3).assign(g="b")])
    return ct.crm(data, bounds=BOUNDS, group="g", equal=["alpha", "b"])


def classes(seed):
    other = ITEMS.assign(b=ITEMS["b"] + np.resize([0.8, -0.8], len(ITEMS)))
    data = pd.concat([responses(ITEMS, 400, seed), responses(other, 200, seed)])
    return ct.mixture(data, bounds=BOUNDS, classes=2, starts=4, random_state=seed)


def censored(seed):
    data = responses(ITEMS.assign(alpha=3.5), N, seed)
    return ct.crm(data.mask(data < 0.5, 0).mask(data > 99.5, 100), bounds=BOUNDS, step=1, boundary="censored")


def rounded(seed):
    return ct.crm(heaped(8, N, seed), bounds=BOUNDS, boundary="censored")


def inflated(seed):
    rng = np.random.default_rng(seed)
    theta = rng.normal(size=N)
    data, pull = responses(ITEMS, N, seed, theta=theta), np.outer(theta, ITEMS["alpha"])
    chance = rng.random(pull.shape)
    data = data.mask(chance < expit(-2.5 - pull), 0).mask(chance > expit(2.5 - pull), 100)
    return ct.crm(data, bounds=BOUNDS, boundary="inflated")


def rasch(seed):
    return ct.rasch(right_wrong(12, N, seed))


def binary(seed):
    return ct.crm(right_wrong(12, N, seed), binary=True)


def _scores(theta, noise):
    logits = ITEMS["alpha"].to_numpy() * (theta[:, None] + noise / ITEMS["a"].to_numpy() - ITEMS["b"].to_numpy())
    return pd.DataFrame(100 * expit(logits), columns=ITEMS.index)


def heavy_tails(seed):
    """Residuals that are t on 5 df, with one scale for all of a person's."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(N, len(ITEMS))) * np.sqrt(3 / rng.chisquare(5, (N, 1)))
    return ct.crm(_scores(rng.normal(size=N), noise), bounds=BOUNDS, boundary="half_step", engine="native")


def weights(seed):
    data = responses(ITEMS, N, seed).assign(w=np.random.default_rng(seed).lognormal(0, 0.7, N))
    return ct.crm(data, bounds=BOUNDS, weights="w")


def wide_weights(seed):
    """Weights whose largest is about 20 times their median."""
    data = responses(ITEMS, N, seed).assign(w=np.random.default_rng(seed).lognormal(0, 1, N))
    return ct.crm(data, bounds=BOUNDS, weights="w", engine="native")


def structured(seed):
    """Two factors and a covariate under those weights, so that cross-loadings and direct effects are tested too."""
    (data, model), rng = several_factors(ITEMS, N, 2, seed), np.random.default_rng(seed)
    data = data.assign(x=rng.normal(2, 1, N), w=rng.lognormal(0, 1, N))
    return ct.crm(data, bounds=BOUNDS, model=model + "\nf1 ~ x\nf2 ~ x\nf1 ~~ f2", weights="w", engine="native")


def clusters(count, seed):
    """Clusters of one size, which share 30% of the variance of θ and of each residual."""
    rng, school = np.random.default_rng(seed), np.arange(N) * count // N
    draws = 0.7**0.5 * rng.normal(size=(N, 9)) + 0.3**0.5 * rng.normal(size=(count, 9))[school]
    data = _scores(draws[:, 0], draws[:, 1:]).assign(school=school)
    return ct.crm(data, bounds=BOUNDS, cluster="school", engine="native")


def long_test(seed):
    """So long that the tests of items allow for their own parameters only, and those of pairs for none."""
    return ct.crm(responses(260, N, seed), bounds=BOUNDS, engine="native")


CASES = {
    case.__name__: case
    for case in (
        *(plain, four_items, missing, groups, classes, censored, rounded, inflated, rasch, binary),
        *(heavy_tails, weights, wide_weights, structured, long_test),
    )
} | {f"clusters_{count}": partial(clusters, count) for count in (6, 10, 20, 50)}


def rates(fit):
    tables = {name: getattr(fit, name)() for name in ("item_fit", "local_dependence", "modindices", "person_fit")}
    found = {name: (table["pvalue"].dropna() < 0.05).mean() for name, table in tables.items()}
    found["mi"] = (tables["modindices"]["mi"] > 3.84).mean()
    return found | {"leave_one_out": (fit.residuals("leave_one_out").stack().dropna().abs() > 1.96).mean()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", ct.HeywoodWarning)
    replicates, names = int(sys.argv[1]) if sys.argv[1:] else 100, sys.argv[2:]
    for label, case in CASES.items():
        if label in names or not names:
            table = 100 * pd.DataFrame([rates(case(seed)) for seed in range(replicates)])
            cells = [f"{name} {table[name].mean():.1f} ± {table[name].sem():.1f}" for name in table]
            print(f"{label:12}", *cells, sep="   ", flush=True)
