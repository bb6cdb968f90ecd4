"""How often each default test rejects a true hypothesis: plainly, under weights, and with few clusters.

python tests/validation/clusters.py [samples] [name filters]
"""

import sys
import warnings
from functools import partial
from multiprocessing import Pool

import numpy as np
import pandas as pd
from scipy.special import expit

import contirt as ct

N = 1200
SLOPES = ", ".join(f"alpha[0, q0] = alpha[0, q{k}]" for k in (1, 2, 3))
B = np.linspace(-1, 1, 6)


def sample(rng, clusters=0, *, weights=False, spanning=False, unequal=False, alpha=0.9, step=0.0, shift=0.0):
    """Two alike groups. A cluster's members share 20% of θ's variance and 5% of each residual's."""
    count = clusters or N
    sizes = np.resize([1, 2, 5], count // 2).repeat(2).reshape(-1, 2).T.ravel() if unequal else np.ones(count)
    cluster = np.searchsorted(np.cumsum(sizes) / sizes.sum(), (np.arange(N) + 0.5) / N)
    group = np.arange(N) % 2 if spanning else 1 * (cluster >= count // 2)
    shared = np.sqrt([0.2] + [0.05] * 6)
    draws = shared * rng.normal(size=(count, 7))[cluster] + np.sqrt(1 - shared**2) * rng.normal(size=(N, 7))
    scores = 100 * expit(alpha * (draws[:, :1] - B + draws[:, 1:] / 1.5 - shift * np.outer(group, np.arange(6) == 2)))
    data = pd.DataFrame(np.round(scores / step) * step if step else scores).add_prefix("q").assign(group=group)
    roles = {"cluster": cluster} if clusters else {"weights": rng.lognormal(0, 0.7, N)} if weights else {}
    return ct.crm(data.assign(**roles), bounds=(0, 100), group="group", **{role: role for role in roles})


DESIGNS = {
    "independent persons": sample,
    "weights": partial(sample, weights=True),
    "five points": partial(sample, step=25),
    **{f"{count} clusters": partial(sample, clusters=count) for count in (6, 10, 20, 50)},
    "20 clusters, unequal": partial(sample, clusters=20, unequal=True),
    "20 clusters, spanning groups": partial(sample, clusters=20, spanning=True),
    "20 clusters, censored": partial(sample, clusters=20, alpha=2.5, step=1),
}


def pvalues(name, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ct.ContirtWarning)
        fit = DESIGNS[name](np.random.default_rng([seed, 14]))
        metric = ct.crm(fit.solution.responses, equal=["alpha"], rounding=fit.rounding)
        configural = ct.crm(fit.solution.responses, equal=[], rounding=fit.rounding)
        steps = ct.compare(configural, metric, fit)["pvalue"]
        low, high = fit.conf_int().loc["mean[1]"]
        return {
            "fit": fit.fit_measures()["pvalue_scaled"],
            "metric": steps.iloc[1],
            "scalar": steps.iloc[2],
            "Wald": float(fit.wald_test(SLOPES).pvalue),
            "t": float(fit.t_test(f"b[0, q1] = {B[1]}").pvalue),
            "interval": 1.0 * (low <= 0 <= high),
            "DIF": ct.dif(fit, anchors=["q0", "q1", "q3", "q4", "q5"]).table.loc["q2", "pvalue"],
        }


def finds_shift(seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ct.ContirtWarning)
        flagged = ct.dif(sample(np.random.default_rng([seed, 15]), 12, shift=1.0)).table["flagged"]
        return flagged["q2"], flagged.drop("q2").any()


def main(samples=400, *filters):
    with Pool() as pool:
        for name in (name for name in DESIGNS if not filters or any(text in name for text in filters)):
            found = pd.DataFrame(pool.map(partial(pvalues, name), range(int(samples))))
            rates = (found < 0.05).sum() / found.count()
            print(f"{name:<30}", "  ".join(f"{test} {rate:5.1%}" for test, rate in rates.items()), flush=True)
        if not filters or "shift" in filters:
            found, alarms = np.mean(pool.map(finds_shift, range(int(samples) // 4)), 0)
            print(f"A shift of 1 SD with 12 clusters is found in {found:.0%}; a clean item is flagged in {alarms:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
