"""How often the tests and intervals of a structural model miss the truth, and how often ct.efa miscounts.

python tests/validation/structural.py [samples] [name filters]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import contirt as ct

MODEL = """
f =~ q0 + q1 + l*q2 + l*q3
g =~ q4 + q5 + q6 + q7
m ~ a*f
g ~ b*m + f
indirect := a*b
"""
ITEMS = [f"q{k}" for k in range(8)]


def sample(rng, n=600, *, clusters=0, weights=False, gaps=0.0, alpha=0.8, ease=0.0, step=0.0):
    """f acts on g directly by 0.2, and through m by 0.5 × 0.4. All three have a variance of 1."""
    cluster, shared = np.arange(n) % (clusters or n), np.sqrt([0.2] * 3 + [0.05] * 8)
    draws = shared * rng.normal(size=(clusters or n, 11))[cluster] + np.sqrt(1 - shared**2) * rng.normal(size=(n, 11))
    m = 0.5 * (f := draws[:, 0]) + np.sqrt(0.75) * draws[:, 1]
    g = 0.4 * m + 0.2 * f + np.sqrt(0.72) * draws[:, 2]
    scores = 100 * expit(alpha * (np.repeat([f, g], 4, 0).T + 0.7 * draws[:, 3:] + ease))
    data = pd.DataFrame(np.round(scores / step) * step if step else scores, columns=ITEMS)
    roles = {"cluster": cluster} if clusters else {"weights": rng.lognormal(0, 0.7, n)} if weights else {}
    return data.mask(rng.random(data.shape) < gaps).assign(m=m, **roles), {role: role for role in roles}


DESIGNS = {
    "plain": sample,
    "100 persons": partial(sample, n=100),
    "20% missing": partial(sample, gaps=0.2),
    "a ceiling of 25%": partial(sample, alpha=2.5, ease=1.3, step=1),
    "five points": partial(sample, step=25),
    "five points, 150 persons": partial(sample, n=150, step=25),
    "weights": partial(sample, weights=True),
    "20 clusters": partial(sample, clusters=20),
}


def misses(name, seed):
    data, roles = DESIGNS[name](np.random.default_rng([seed, 15]))
    fit = ct.sem(data, MODEL, bounds=(0, 100), **roles)
    rows = fit.sem_params(standardized=True).set_index("label")
    indirect, path = rows.loc["indirect"], rows.loc["b"]
    explored = ct.efa(data, items=ITEMS, bounds=(0, 100), factors=2, **roles)
    cross = explored.fits[2].sem_params(standardized=True).query("lhs == 'f2' and rhs == 'q0'").iloc[0]
    return {
        "fit": fit.fit_measures()["pvalue_scaled"] < 0.05,
        "indirect": not indirect["lower"] < 0.2 < indirect["upper"],
        "standardised": not path["std_all_lower"] < 0.4 < path["std_all_upper"],
        "score_test": fit.score_test()["pvalue"].item() < 0.05,
        "modindices": (fit.modindices()["pvalue"] < 0.05).mean(),
        "rotated": cross["pvalue"] < 0.05,
        "suggested": explored.suggested != 2,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", ct.ContirtWarning)
    samples = int(sys.argv[1]) if sys.argv[1:] else 200
    for name in (name for name in DESIGNS if not sys.argv[2:] or any(part in name for part in sys.argv[2:])):
        shares = pd.DataFrame(misses(name, seed) for seed in range(samples)).mean()
        print(f"{name:26}", *(f"{test} {share:5.1%} " for test, share in shares.items()), flush=True)
