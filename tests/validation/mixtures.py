"""The simulations of docs/validation.md: python tests/validation/mixtures.py [part ...]."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

sys.path.insert(0, str(Path(__file__).parents[1]))
from made_up import BOUNDS, PARAMS, item_table, responses
from made_up_classes import class_items, two_classes

import contirt as ct

ITEMS, PERSONS, SHARE, Z = 8, 1000, 0.65, 1.959964


def choice(shift, samples=25):
    """How often each criterion picks the true two classes from one to three, and how often BIC picks one."""
    rows = []
    for seed in range(samples):
        fit = ct.crm(two_classes(PERSONS, seed, shift, SHARE, ITEMS)[0], bounds=BOUNDS, engine="native")
        table = ct.select_classes(fit, classes=[1, 2, 3], starts=10, random_state=seed).table
        picks = table[["bic", "bic2", "aic", "icl"]].idxmin()
        rows.append({**(picks == 2), "bic picks 1": picks["bic"] == 1})
    return pd.DataFrame(rows).sum()


def recovery(shift, samples=100):
    """Two classes whose difficulties differ by ± `shift`, fitted with nothing shared."""
    truth, rows = pd.concat(class_items(ITEMS, shift))[PARAMS].to_numpy(), []
    for seed in range(samples):
        data, classes = two_classes(PERSONS, seed, shift, SHARE, ITEMS)
        fit, row = ct.mixture(data, bounds=BOUNDS, random_state=seed), {}
        # The fitted class that holds more of the first true class is compared with it.
        order = [1, 2] if np.corrcoef(fit.class_probabilities()[1], classes == 1)[0, 1] > 0 else [2, 1]
        table, first = fit.item_params().loc[order], fit.latent_params().loc[order[0]]
        outcome = classes + np.random.default_rng([seed, 2]).normal(size=PERSONS)
        pair = fit.distal(outcome).pairs.iloc[0]
        gaps = {name: (table[name] - truth[:, k], table[f"{name}_se"]) for k, name in enumerate(PARAMS)}
        gaps["proportion"] = first["proportion"] - SHARE, first["proportion_se"]
        gaps["distal"] = pair["difference"] * (order[0] - order[1]) - 1, pair["se"]
        for name, (gap, se) in gaps.items():
            row |= {f"{name} bias": np.mean(gap), f"{name} rmse": np.mean(gap**2)}
            row[f"{name} coverage"] = np.mean(abs(gap) < Z * se)
        naive = outcome.groupby(fit.class_probabilities().idxmax(axis=1)).mean()
        rows.append(row | {"entropy": fit.entropy, "uncorrected bias": naive[order[1]] - naive[order[0]] - 1})
    means = pd.DataFrame(rows).mean()
    return means.where(~means.index.str.endswith("rmse"), abs(means) ** 0.5)


def one_population(kind, seed, persons=PERSONS):
    """θ and the residuals have unit variance, but not always a normal shape."""
    rng, shape = np.random.default_rng([seed, 3]), (persons, ITEMS)
    a, b, alpha = item_table(ITEMS)[PARAMS].to_numpy().T
    theta = (rng.gamma(4, size=persons) - 4) / 2 if kind == "skewed θ" else rng.normal(size=persons)
    noise = rng.standard_t(5, shape) * 0.6**0.5 if kind == "t(5) residuals" else rng.normal(size=shape)
    if kind == "skewed residuals":
        noise = (rng.gamma(4, size=shape) - 4) / 2
    return 100 * expit(alpha * (theta[:, None] - b + noise / a))


def false_classes(kind, samples=20):
    """How often BIC prefers two classes to the true one."""
    rows = []
    for seed in range(samples):
        data, row = one_population(kind, seed), {}
        for name, equal in (("nothing shared", []), ("all shared", ["alpha", "b", "a"])):
            fit = ct.mixture(data, bounds=BOUNDS, classes=1, equal=equal, starts=5, boundary="half_step")
            row[name] = ct.select_classes(fit, classes=[1, 2], random_state=seed).table["bic"].idxmin() == 2
        rows.append(row)
    return pd.DataFrame(rows).sum()


def null_pvalues(samples=40):
    """The bootstrap test of 1 against 2 classes where there is one. With 9 replicates, p is uniform on tenths."""
    found = []
    for seed in range(samples):
        fit = ct.mixture(responses(5, 300, seed), bounds=BOUNDS, classes=1, equal=["alpha", "a"], starts=3)
        found.append(ct.select_classes(fit, classes=[2], replicates=9, random_state=seed).table["pvalue"].iloc[0])
    pvalues = pd.Series(found).dropna()
    return pd.Series({"tests": len(pvalues), "p ≤ 0.1": (pvalues <= 0.1).mean(), "mean p": pvalues.mean()})


def bootstrap_coverage(kind, samples=100):
    """Of 95% intervals with 300 persons: percentile ones from 500 replicates, and both kinds of Wald interval."""
    truth, rows = item_table(ITEMS).to_numpy(), []
    for seed in range(samples):
        options = {"bounds": BOUNDS, "boundary": "half_step", "engine": "native"}
        fits = {se: ct.crm(one_population(kind, seed, 300), se=se, **options) for se in ("robust", "standard")}
        table = ct.bootstrap(fits["robust"], replicates=500, random_state=seed).table
        lower, upper = (table.filter(like=limit).to_numpy() for limit in ("_lower", "_upper"))
        covered = {"percentile": (lower < truth) & (truth < upper)}
        for se, fit in fits.items():
            covered[se] = abs(table[PARAMS].to_numpy() - truth) < Z * fit.item_params().filter(like="_se").to_numpy()
        rows.append(
            {(how, name): flags[:, k].mean() for how, flags in covered.items() for k, name in enumerate(PARAMS)}
        )
    return pd.DataFrame(rows).mean()


SHAPES = ("normal", "skewed θ", "skewed residuals", "t(5) residuals")
PARTS = {
    "recovery": lambda: pd.DataFrame({shift: recovery(shift) for shift in (0.6, 0.35)}),
    "choice": lambda: pd.DataFrame({shift: choice(shift) for shift in (0.6, 0.35)}),
    "shapes": lambda: pd.DataFrame({kind: false_classes(kind) for kind in SHAPES}),
    "test": null_pvalues,
    "bootstrap": lambda: pd.DataFrame({kind: bootstrap_coverage(kind) for kind in (SHAPES[0], SHAPES[-1])}),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        print(f"{part}\n{PARTS[part]().round(3).to_string()}\n", flush=True)
