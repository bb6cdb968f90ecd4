"""Pooled thin banks against their truth: scores, items, drift scans, equating, linking and decisions.

python tests/validation/banks.py [samples] [name filters]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import contirt as ct

ITEMS, N, EACH = 100, 660, 6
NAMES = [f"q{k}" for k in range(ITEMS)]
REFERENCE = NAMES[-3:]


class Bank:
    """Three alike groups. A person gets six items, or twelve binary ones, and some items are ten times as common."""

    def __init__(self, seed, *, alpha=0.6, step=0.0, tails=0, schools=0, binary=False, weights=False):
        rng = self.rng = np.random.default_rng([seed, 16])
        a, slopes = (1.6 if binary else 3) * rng.lognormal(0, 0.15, ITEMS), alpha * rng.lognormal(0, 0.1, ITEMS)
        self.items = pd.DataFrame({"a": a, "b": rng.normal(0.5, 0.4, ITEMS), "alpha": a if binary else slopes}, NAMES)
        self.theta, self.persons = rng.normal(size=N), pd.DataFrame({"group": np.arange(N) % 3})
        order = np.argsort(-np.log(np.linspace(0.1, 1, ITEMS)) - rng.gumbel(size=(N, ITEMS)), 1)
        self.seen = np.argsort(order, 1) < EACH * (1 + binary)
        self.options = {"items": NAMES} | ({"binary": True} if binary else {"bounds": (0, 100)})
        self.step, self.tails, self.binary, self.shared = step, tails, binary, np.zeros((N, ITEMS))
        if schools:  # within groups, each with an effect on every item that is a tenth of its residual variance
            self.persons["cluster"], self.options["cluster"] = np.arange(N) % schools, "cluster"
            self.shared = np.sqrt(0.1 / 0.9) * rng.normal(size=(schools, ITEMS))[self.persons["cluster"]]
        if weights:
            self.persons["weights"], self.options["weights"] = rng.lognormal(0, 0.5, N), "weights"

    def draw(self, drift=0.0):
        """`drift` makes the last item harder in the last group."""
        (a, b, alpha), shape = self.items.to_numpy().T, (N, ITEMS)
        gaps = self.theta[:, None] - b - drift * np.outer(self.persons["group"] == 2, np.arange(ITEMS) == ITEMS - 1)
        noise = (
            self.rng.standard_t(self.tails, shape) * np.sqrt(1 - 2 / self.tails)
            if self.tails
            else self.rng.normal(size=shape)
        )
        noise = (noise + self.shared) / np.sqrt(1 + self.shared.var())
        scores = (
            1.0 * (self.rng.random(shape) < expit(a * gaps)) if self.binary else 100 * expit(alpha * (gaps + noise / a))
        )
        scores = np.round(scores / self.step) * self.step if self.step else scores
        return pd.DataFrame(np.where(self.seen, scores, np.nan), columns=NAMES).join(self.persons)


DESIGNS = {
    "plain": Bank,
    "heavy tails": partial(Bank, tails=5),
    "censored": partial(Bank, alpha=3.0, step=1),
    "0-10": partial(Bank, alpha=1.0, step=10),
    "binary": partial(Bank, binary=True),
    "weights": partial(Bank, weights=True),
    "30 schools": partial(Bank, schools=30),
}


def shares(name, seed):
    bank = DESIGNS[name](seed)
    data, fresh, truth = bank.draw(), bank.draw(), bank.items
    fit, grouped = ct.crm(data, **bank.options), partial(ct.crm, group="group", **bank.options)
    scores, items, decisions = fit.theta(fresh), fit.item_params(), fit.classify(cut=0.3)
    coding = {"binary": True} if bank.binary else {"bounds": (0, 100), "boundary": fit.boundary}
    true = ct.Calibration(truth, **coding, **({"rounding": True, "step": bank.step} if fit.rounding else {}))
    raw, wanted = (
        fit.scale_scores(fresh, items=REFERENCE),
        true.expected_score(bank.theta)[REFERENCE].mean(axis=1).to_numpy(),
    )
    forms, score = {"source": NAMES[10:12], "target": REFERENCE}, 0.5 if bank.binary else 50
    equated = fit.equate(score, **forms).iloc[0]
    bank.theta, first = 0.4 + 0.9 * bank.rng.normal(size=N), bank.theta
    link = ct.link(ct.crm(bank.draw(), **bank.options), fit)
    bank.theta = first
    standard = (first - first.mean()) / first.std()  # a fit's scale is that of its own sample
    return {
        "theta": (abs(scores["theta"] - standard) < 1.96 * scores["theta_se"]).mean(),
        "scale": ((raw["lower"] < wanted) & (wanted < raw["upper"])).mean(),
        **{each: (abs(items[each] - truth[each]) < 1.96 * items[f"{each}_se"]).mean() for each in truth},
        "equated": abs(equated["equated"] - true.equate(score, **forms)) < 1.96 * equated["se"],
        "slope": abs(link.slope - 0.9) < 1.96 * link.slope_se,
        "intercept": abs(link.intercept - 0.4) < 1.96 * link.intercept_se,
        "accuracy": decisions.accuracy - (decisions.table["above"] == (first > 0.3)).mean(),
        "consistency": decisions.consistency - (decisions.table["above"] == (scores["theta"] > 0.3)).mean(),
        "alarm": ct.dif(grouped(data)).table["flagged"].any(),
        "found": ct.dif(grouped(bank.draw(drift=0.6))).table["flagged"].iloc[-1],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", ct.ContirtWarning)
    samples = int(sys.argv[1]) if sys.argv[1:] else 100
    for name in (name for name in DESIGNS if not sys.argv[2:] or any(part in name for part in sys.argv[2:])):
        means = pd.DataFrame(shares(name, seed) for seed in range(samples)).mean()
        print(f"{name:12}", *(f"{what} {share:.1%}" for what, share in means.items()), flush=True)
