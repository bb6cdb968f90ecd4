"""Coverage of the intervals of style, heaps and steps, and false advice in the summary, as docs/validation.md reports.

PYTHONPATH=tests python tests/validation/style.py [samples]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from made_up import BOUNDS, heaped, in_steps, item_table, responses, styled, with_habits

import contirt as ct

ITEMS = item_table(5)


def with_style(seed, n=400, alpha=1.0, clusters=0):
    rng, cluster = np.random.default_rng([seed, 5]), np.arange(n) % (clusters or n)
    theta = (rng.normal(size=n)[cluster] + 2 * rng.normal(size=n)) / np.sqrt(5)
    data, u = styled(ITEMS.assign(alpha=alpha * ITEMS["alpha"]), n, seed, theta=theta)
    roles = {"cluster": "cluster"} if clusters else {"items": list(ITEMS.index)}
    fit = ct.crm((data.round() if alpha > 1 else data).assign(cluster=cluster), bounds=BOUNDS, style=True, **roles)
    style, scores = fit.style_params(), fit.theta()
    found = (abs(style["est"] - [0.3, 0.4]) < 1.96 * style["se"]).to_dict()
    return found | {
        name: np.mean(abs(scores[name] - truth) < 1.96 * scores[f"{name}_se"])
        for name, truth in (("theta", theta), ("style", u))
    }


def habits(seed):
    table = ct.crm(
        with_habits(responses(ITEMS, 400, seed), seed), bounds=BOUNDS, heaps=[50], rounding=[5, 10]
    ).item_params()
    truth = {"heap_50": 0.15, "step_5": 0.2, "step_10": 0.3, "a": ITEMS["a"]}
    return {name: np.mean(abs(table[name] - value) < 1.96 * table[f"{name}_se"]) for name, value in truth.items()}


def advice(seed):
    plain = {
        "plain": responses(5, 1000, seed),
        "censored": heaped(5, 1000, seed),
        "tens": in_steps(responses(5, 300, seed), 10),
    }
    return {name: "Try " in " ".join(ct.crm(data, bounds=BOUNDS).summary().notes) for name, data in plain.items()}


DESIGNS = {
    "style": with_style,
    "style, 100 persons": lambda seed: with_style(seed, n=100),
    "style, censored": lambda seed: with_style(seed, alpha=2.2),
    "style, 40 clusters": lambda seed: with_style(seed, clusters=40),
    "heaps and steps": habits,
    "advice on plain data": advice,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", ct.HeywoodWarning)
    for name, design in DESIGNS.items():
        rates = pd.DataFrame(map(design, range(int(sys.argv[1]) if sys.argv[1:] else 200))).mean()
        print(f"{name:<22}", "  ".join(f"{column} {rate:.1%}" for column, rate in rates.items()), flush=True)
