"""Bias, coverage and error rates of ct.longitudinal and ct.multilevel, as docs/validation.md reports.

PYTHONPATH=tests python tests/validation/units.py [samples] [name filters]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from made_up import BOUNDS, in_steps, item_table
from made_up_units import diary, panel

import contirt as ct

ITEMS = item_table(4).assign(alpha=2.2, b=[-1.2, -0.9, -0.6, -0.3])
NAMES = list(ITEMS.index)


def read(data, step):
    return data.assign(**in_steps(data[NAMES], step))


def covers(estimate, error, truth):
    return np.mean((abs(estimate - truth) < 1.96 * error)[estimate.notna()])


def growth(seed, n, step=1, **options):
    """The mean slope is 0.4. Low scorers drop out more."""
    data = read(panel(ITEMS, n, range(4), seed, dropout=0.1), step)
    fit = ct.longitudinal(data, person="id", time="time", items=NAMES, bounds=BOUNDS, growth="linear", **options)
    slope = fit.sem_params().query("lhs == 'slope' and op == '~1'").iloc[0]
    theta = data.set_index(["time", "id"])["theta"]
    change = fit.change(source=0, target=3)
    return {
        "last on ceiling": (data.query("time == 3")[NAMES] == 100).mean(axis=None),
        "slope": slope["est"],
        "covered": slope["lower"] < 0.4 < slope["upper"],
        "changes covered": covers(change["change"], change["change_se"], theta[3] - theta[0]),
        "fit rejected": fit.fit_measures()["pvalue_scaled"] < 0.05,
    }


def ladder(seed, n):
    data = read(panel(ITEMS, n, seed=seed, dropout=0.1), 1)
    table = ct.invariance(ct.longitudinal(data, person="id", time="time", items=NAMES, bounds=BOUNDS)).table
    return table["pvalue"].iloc[1:] < 0.05


def levels(seed, clusters, size, step=1, **options):
    """The ICC of θ is 0.39. Sizes run from 1 to twice `size`."""
    data = read(diary(ITEMS, 1 + np.arange(clusters) * 2 * size // clusters, seed, habit=0.8), step)
    fit = ct.multilevel(data, cluster="id", items=NAMES, bounds=BOUNDS, **options)
    icc = fit.icc(level=0.95).loc["theta"]
    scores = fit.theta(level="cluster")
    pvalue = fit.fit_measures()["pvalue_scaled"]
    return {
        "on ceiling": (data[NAMES] == 100).mean(axis=None),
        "alpha": fit.item_params()["alpha"].mean() / 2.2,
        "alpha covered": fit.t_test("alpha[q1] = 2.2").pvalue > 0.05,
        "icc": icc["icc"],
        "icc covered": icc["lower"] < 0.64 / 1.64 < icc["upper"],
        "clusters covered": covers(scores["theta"], scores["theta_se"], data.groupby("id")["mean"].first()),
        "fit rejected": np.nan if np.isnan(pvalue) else pvalue < 0.05,
    }


DESIGNS = {
    "growth, 300 persons": partial(growth, n=300),
    "growth, half step": partial(growth, n=300, boundary="half_step"),
    "growth, 80 persons": partial(growth, n=80),
    "growth, in tens": partial(growth, n=300, step=10),
    "ladder, 200 persons": partial(ladder, n=200),
    "levels, 100 of 10": partial(levels, clusters=100, size=10),
    "levels, half step": partial(levels, clusters=100, size=10, boundary="half_step"),
    "levels, 20 of 20": partial(levels, clusters=20, size=20),
    "levels, in tens": partial(levels, clusters=100, size=10, step=10),
}


def main(samples=200, *filters):
    warnings.simplefilter("ignore", ct.HeywoodWarning)
    for name in (name for name in DESIGNS if not filters or any(text in name for text in filters)):
        means = pd.DataFrame([DESIGNS[name](seed) for seed in range(int(samples))]).astype(float).mean()
        print(f"{name:<22}", "  ".join(f"{column} {value:.3f}" for column, value in means.items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
