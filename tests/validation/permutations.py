"""The level of the permutation tests of ct.invariance and ct.dif, as docs/validation.md reports it.

python tests/validation/permutations.py [CONDITION...]     simulated data; those whose name holds any of these
python tests/validation/permutations.py FILE.csv LOW HIGH  100 persons of real data, in random halves
"""

import sys
import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit

import contirt as ct

BOUNDS = (0, 100)
ITEMS = 6
PERMUTATIONS = 19  # a test at 5% is as exact with these as with more
HOPELESS = 0.25  # a p-value above this beats all the permutations in under 1 of 5,000 runs, so they are skipped
LEVELS = ["metric", "scalar", "strict"]


@dataclass(frozen=True)
class Condition:
    """The items are invariant. The first group is the smaller, and its θ has this `mean` and `sd`."""

    runs: int
    mean: float = 1.0
    sd: float = 1.5
    sizes: tuple = (50, 150)
    noise: float = 1.0  # the first group's residual SDs over the second's. Unless it is 1, the strict level is false
    heavy: bool = False  # whether the first group's residuals follow t(5)
    stretch: float = 1.0  # of the logits, which puts responses on the bounds
    steps: tuple | None = None  # of each group
    clusters: str | None = None  # of 5 persons, "whole" in a group or "across" groups
    options: dict = field(default_factory=lambda: {"group": "g"})

    def draw(self, rng):
        a, b, alpha = rng.uniform([0.9, -0.9, 0.6], [2.2, 0.9, 1.2], (ITEMS, 3)).T
        group = np.repeat([0, 1], self.sizes)
        is_first, cluster = group[:, None] == 0, np.arange(len(group)) // 5
        cluster = rng.permutation(cluster) if self.clusters == "across" else cluster
        draws = rng.normal(size=(len(group), 1 + ITEMS))
        if self.clusters:
            draws = 0.8**0.5 * draws + 0.2**0.5 * rng.normal(size=draws.shape)[cluster]
        theta, noise = np.where(is_first, self.mean + self.sd * draws[:, :1], draws[:, :1]), draws[:, 1:]
        noise = np.where(
            is_first, rng.standard_t(5, noise.shape) * 0.6**0.5 if self.heavy else noise * self.noise, noise
        )
        scores = 100 * expit(self.stretch * alpha * (theta + noise / a - b))
        if self.steps:
            step = np.where(is_first, *self.steps)
            scores = (scores / step).round() * step
        return pd.DataFrame(scores).assign(g=group, cluster=cluster)


CLUSTERED = {"group": "g", "cluster": "cluster"}
CONDITIONS = {
    "alike": Condition(400, 0.0, 1.0, (50, 50)),
    "wider": Condition(400),
    "narrower": Condition(400, sd=0.6),
    "precise": Condition(400, noise=0.6),
    "heavy": Condition(400, heavy=True),
    "covariate": Condition(400, options={"covariates": "g"}),
    "censored": Condition(100, stretch=2.0, steps=(1, 1), options={"group": "g", "boundary": "censored"}),
    "rounded": Condition(100, steps=(10, 10), options={"group": "g", "rounding": True}),
    "steps": Condition(100, steps=(10, 1), options={"group": "g", "rounding": True}),
    "whole-clusters": Condition(120, clusters="whole", options=CLUSTERED),
    "across-clusters": Condition(120, clusters="across", options=CLUSTERED),
}


def rejections(fit, rng):
    """(permuted and not, the levels and then any item): whether it is rejected at 5%."""
    options, found = {"permutations": PERMUTATIONS, "random_state": rng}, np.full((2, 4), np.nan)
    if fit.solution.responses.persons.group is not None:
        found[:, :3] = ct.invariance(fit).table.loc[LEVELS, "pvalue"]
        if found[1, :3].min() < HOPELESS:
            found[0, :3] = ct.invariance(fit, **options).table.loc[LEVELS, "pvalue_permuted"]
    found[:, 3] = ct.dif(fit).table["p_adjusted"].min()
    if found[1, 3] < HOPELESS:
        found[0, 3] = ct.dif(fit, **options).table["p_adjusted_permuted"].min()
    return np.where(np.isnan(found), np.nan, found <= 0.05)


def report(name, runs):
    rates = (
        f"{test} {permuted:.1%} ({plain:.1%})"
        for test, permuted, plain in zip([*LEVELS, "any item"], *np.nanmean(runs, 0), strict=True)
        if not np.isnan(plain)
    )
    print(f"{name}, {len(runs)} runs, permuted (not): {', '.join(rates)}", flush=True)


def simulated(name):
    condition, rng = CONDITIONS[name], np.random.default_rng(list(name.encode()))
    options = {"bounds": BOUNDS, "items": range(ITEMS), **condition.options}
    report(name, [rejections(ct.crm(condition.draw(rng), **options), rng) for _ in range(condition.runs)])


def random_halves(path, low, high, runs=300):
    data, rng = pd.read_csv(path), np.random.default_rng(0)
    samples = (data.sample(100, random_state=rng).assign(half=np.arange(100) % 2) for _ in range(runs))
    report(path, [rejections(ct.crm(each, bounds=(float(low), float(high)), group="half"), rng) for each in samples])


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # small groups have Heywood cases
    if sys.argv[1:] and sys.argv[1].endswith(".csv"):
        random_halves(*sys.argv[1:])
    else:
        for name in CONDITIONS:
            if any(text in name for text in sys.argv[1:] or [""]):
                simulated(name)
