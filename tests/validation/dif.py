"""False alarms and power of ct.dif, and the accuracy of ct.align, as docs/validation.md reports them.

python tests/validation/dif.py                             simulated data
python tests/validation/dif.py moderators                  along a moderator, for docs/validation.md
python tests/validation/dif.py small                       many small groups
python tests/validation/dif.py FILE.csv LOW HIGH [ITEM...] random halves of real data
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import contirt as ct

BOUNDS = (0, 100)


def draw(rng, n, means, sds, shifts, heavy=False):
    """`shifts` is (groups, items), and is added to b. Heavy residuals follow t with 5 degrees of freedom."""
    groups, items = shifts.shape
    a, b, alpha = rng.uniform([0.9, -0.9, 0.6], [2.2, 0.9, 1.2], (items, 3)).T
    group = np.repeat(np.arange(groups), n)
    theta = rng.normal(np.take(means, group), np.take(sds, group))
    noise = rng.standard_t(5, (len(group), items)) * 0.6**0.5 if heavy else rng.normal(size=(len(group), items))
    return pd.DataFrame(100 * expit(alpha * (theta[:, None] + noise / a - b - shifts[group]))).assign(group=group)


def dif_rates(shift, heavy, replicates):
    rng, shifted = np.random.default_rng([round(100 * shift), heavy]), np.arange(10) < (3 if shift else 0)
    flags, gaps = [], []
    for _ in range(replicates):
        data = draw(rng, 500, [0, 0.5], [1, 1.2], np.outer([0, shift], shifted), heavy)
        fit = ct.crm(data, bounds=BOUNDS, group="group")
        result = ct.dif(fit)
        flags.append(result.table["flagged"].to_numpy())
        gaps.append([each.latent_params().loc[1, "mean"] for each in (fit, result.fit)])
    clean, (before, after) = np.array(flags)[:, ~shifted], np.mean(gaps, 0)
    power = f"{np.array(flags)[:, shifted].mean():.1%}" if shift else "-"
    print(
        f"shift {shift}, {'t(5)' if heavy else 'normal'}, {replicates} runs: any alarm {clean.any(1).mean():.1%}, "
        f"per clean item {clean.mean():.2%}, power {power}, gap {before:.3f} then {after:.3f}",
        flush=True,
    )


def moderator_rates(shift, slope, alpha, n, replicates):
    """θ's mean and SD rise with age. Two of eight items shift along it, or have their α rise by a share `slope`."""
    rng, flags = np.random.default_rng([round(100 * shift), round(100 * slope), n]), []
    differs = (np.arange(8) < 2) * bool(shift or slope)
    for _ in range(replicates):
        age = rng.uniform(-1.73, 1.73, (n, 1))
        theta = 0.5 * age + np.exp(0.15 * age) * rng.normal(size=(n, 1))
        logits = theta * (1 + slope * age * differs) + shift * age * differs - rng.uniform(-0.9, 0.9, 8)
        scores = pd.DataFrame(100 * expit(alpha * (logits + rng.normal(size=(n, 8)) / 1.5)))
        fit = ct.crm((scores.round() if alpha > 1 else scores).assign(age=age), bounds=BOUNDS, moderators="age")
        flags.append(ct.dif(fit).table["flagged"].to_numpy())
    flags = np.array(flags)
    power = f"{flags[:, differs].mean():.1%}" if differs.any() else "-"
    alarms = flags[:, ~differs].any(1).mean()
    print(
        f"{n} persons, {fit.boundary}, shift {shift}, slope {slope}: any alarm {alarms:.1%}, power {power}", flush=True
    )


def small_group_rates(groups, n, replicates):
    """Without DIF, and with θ's means and SDs differing."""
    rng, found = np.random.default_rng([groups, n]), []
    for _ in range(replicates):
        data = draw(rng, n, rng.normal(0, 0.4, groups), rng.uniform(0.8, 1.2, groups), np.zeros((groups, 8)))
        fit = ct.crm(data, bounds=BOUNDS, group="group")
        found.append([ct.dif(fit).table["flagged"].any(), *(ct.invariance(fit).table["pvalue"].iloc[1:] < 0.05)])
    print(f"{groups} groups of {n}: any alarm, metric, scalar, strict", np.mean(found, 0).round(3), flush=True)


def skewed_rates(replicates):
    """Along a lognormal moderator that bears on nothing."""
    rng, found = np.random.default_rng(3), []
    for _ in range(replicates):
        data = draw(rng, 500, [0], [1], np.zeros((1, 6))).assign(group=rng.lognormal(size=500))
        fit = ct.crm(data, bounds=BOUNDS, moderators="group")
        found.append(
            [(fit.moderation()["pvalue"] < 0.05).mean(), *(ct.invariance(fit).table["pvalue"].iloc[1:] < 0.05)]
        )
    print("skewed moderator: slopes, metric, scalar, strict", np.mean(found, 0).round(3), flush=True)


def alignment_rates(replicates):
    rng, means, sds = np.random.default_rng(1), np.linspace(0, 0.8, 10), np.linspace(1, 1.3, 10)
    errors, covered, flags, truth = [], [], [], []
    for _ in range(replicates):
        shifts = 0.5 * rng.choice([-1, 0, 1], (10, 10), p=[0.1, 0.8, 0.1])
        result = ct.align(ct.crm(draw(rng, 500, means, sds, shifts), bounds=BOUNDS, group="group"))
        errors.append((result.latent["mean"] - means)[1:])
        covered.append(abs(errors[-1]) < 1.96 * result.latent["mean_se"][1:])
        flags.append(result.table["flagged"].to_numpy())
        truth.append(shifts.ravel() != 0)
    flags, truth = np.array(flags), np.array(truth)
    print(
        f"alignment, {replicates} runs: bias {np.mean(errors):.3f}, RMSE {np.sqrt(np.mean(np.square(errors))):.3f}, "
        f"coverage {np.mean(covered):.1%}, false flags {flags[~truth].mean():.2%}, power {flags[truth].mean():.1%}"
    )


def random_halves(path, low, high, *items, replicates=400):
    data, rng = pd.read_csv(path), np.random.default_rng(0)
    options = {"bounds": (float(low), float(high)), "items": list(items or data.columns), "group": "half"}
    alarms = []
    for _ in range(replicates):
        halves = data.assign(half=rng.permutation(len(data)) % 2)
        fits = (ct.crm(halves, se=se, **options) for se in ("robust", "standard"))
        alarms.append([ct.dif(fit).table["flagged"].any() for fit in fits])
    print("{} splits: any false alarm {:.1%} robust, {:.1%} standard".format(replicates, *np.mean(alarms, 0)))


if __name__ == "__main__":
    if sys.argv[1:] == ["moderators"]:
        for condition in [
            (0, 0, 0.9, 600),
            (0, 0, 0.9, 150),
            (0, 0, 2.2, 600),
            (0.1, 0, 0.9, 600),
            (0, 0.15, 0.9, 600),
        ]:
            moderator_rates(*condition, 150)
        skewed_rates(300)
    elif sys.argv[1:] == ["small"]:
        small_group_rates(20, 30, 100)
    elif sys.argv[1:]:
        random_halves(*sys.argv[1:])
    else:
        for condition in [(0, False, 600), (0, True, 600), (0.2, False, 500), (0.4, False, 500)]:
            dif_rates(*condition)
        alignment_rates(100)
