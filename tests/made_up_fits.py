"""A fit of every kind, with its simulated data."""

from functools import cache

import numpy as np
from made_up import (
    BOUNDS,
    heaped,
    in_steps,
    item_table,
    responses,
    right_wrong,
    several_factors,
    styled,
    with_gaps,
    with_habits,
)
from made_up_classes import two_classes
from made_up_units import diary, panel

import contirt as ct

N = 300
_RNG = np.random.default_rng(5)
_AGE, _NOISE = _RNG.normal(size=(2, N))
_THETA = 0.6 * _AGE + 0.8 * _NOISE
_GROUP = np.array(["north", "south"])[np.arange(N) % 2]
_TOWN = np.array(["x", "y", "z"])[np.arange(N) % 3]
_SIX = responses(6, N, theta=_THETA)
_TWO = _SIX[["q1", "q2", "q3"]].join(responses(6, N, 1, theta=0.5 * _THETA + _RNG.normal(size=N))[["q4", "q5", "q6"]])
_CLASSES = two_classes(N, shift=1.2)[0]
_FACTORS = "f =~ q1 + q2 + q3\ng =~ q4 + q5 + q6\n"
_WIDE = several_factors(item_table(6).assign(alpha=2.6), N, 2)[0].round()
# Those with the most responses on a bound come first: only with several does the method of integration show.
_WIDE = _WIDE.iloc[np.argsort(-_WIDE.isin(BOUNDS).sum(axis=1).to_numpy(), kind="stable")].reset_index(drop=True)
_HEAPS = heaped(4, N)
_MIXTURE = {"starts": 4, "random_state": 0}
_STEEP = item_table(4).assign(alpha=2.2)
_PANEL = panel(_STEEP, 120, seed=6, gain=0.2, spread=0.5, dropout=0.15).iloc[:, :6].round()
_DIARY = diary(_STEEP, 1 + np.arange(50) % 11, habit=0.9).iloc[:, :5].round()
_OVER_TIME = {"person": "id", "time": "time"}
_OUTCOMES = _TWO.assign(age=_AGE, income=_THETA + _RNG.normal(size=N), region=_GROUP)
_WAVES = panel(1, N, times=(0, 1, 2, 3), spread=0.5).pivot(index="id", columns="time", values="q1")
_WAVES = _WAVES.add_prefix("w").rename_axis(index=None, columns=None)


def _two_exploratory_factors(data, **options):
    return ct.efa(data, factors=2, **options).fits[2]


KINDS = {
    "plain": (ct.crm, _SIX, {"engine": "native"}),
    "censored": (ct.crm, with_gaps(heaped(4, N), 0.1), {"missing_codes": [-99, "refused"]}),
    "inflated": (
        ct.crm,
        heaped(4, N).assign(q2=lambda data: 100 - data["q2"], region=_GROUP),
        {"boundary": "inflated", "group": "region", "reverse": "q2"},
    ),
    "groups": (ct.crm, _SIX.assign(region=_GROUP), {"group": "region", "reference": "south", "free": {"q2": ["b"]}}),
    "unlinked": (ct.crm, _SIX.assign(region=_GROUP), {"group": "region", "equal": []}),
    "unasked": (
        ct.crm,
        _SIX.assign(q6=_SIX["q6"].where(_GROUP == "north"), region=_GROUP),
        {"group": "region", "equal": []},
    ),
    "covariates": (
        ct.crm,
        _SIX.assign(age=_AGE, town=_TOWN),
        {"covariates": ["age", "town"], "direct": {"q1": ["age"]}},
    ),
    "factors": (ct.crm, _TWO.assign(age=_AGE), {"model": _FACTORS + "g ~ f\nf ~ age\nq1 ~~ q4"}),
    "binary": (ct.crm, _SIX.join(right_wrong(2, N, theta=_THETA)), {"binary": ["r1", "r2"]}),
    "rasch": (ct.rasch, with_gaps(right_wrong(6, N), 0.1), {}),
    "classes": (ct.mixture, _CLASSES.assign(age=_AGE), {"class_covariates": "age", "equal": ["alpha"], **_MIXTURE}),
    "heapless": (
        ct.crm,
        _HEAPS.assign(q1=_HEAPS["q1"].clip(lower=1 * (_GROUP == "south")), region=_GROUP),
        {"boundary": "inflated", "group": "region", "equal": []},
    ),
    "rounded": (ct.crm, in_steps(_SIX, [20, 20, 10, 10, 10, 10]), {}),
    "group_steps": (
        ct.crm,
        in_steps(_SIX, np.where(_GROUP == "north", 1, 20)[:, None]).assign(region=_GROUP),
        {"group": "region"},
    ),
    "propagated": (ct.crm, _WIDE, {"model": _FACTORS}),
    "correlated_binary": (
        ct.crm,
        _SIX[["q1", "q2", "q3"]].join(right_wrong(3, N, theta=_THETA)),
        {"binary": ["r1", "r2", "r3"], "model": "f =~ q1 + q2 + q3 + r1 + r2 + r3\nr1 ~~ r2"},
    ),
    "moderated": (
        ct.crm,
        _TWO.assign(age=_AGE, region=_GROUP, town=_TOWN),
        {"model": _FACTORS, "moderators": ["age", "region"], "covariates": "town", "free": {"q2": ["alpha"]}},
    ),
    "classes_in_groups": (ct.mixture, _CLASSES.assign(region=_GROUP), {"group": "region", **_MIXTURE}),
    "occasions": (ct.longitudinal, _PANEL, _OVER_TIME),
    "growth": (
        ct.longitudinal,
        _PANEL.assign(region=_GROUP[_PANEL["id"]], age=_AGE[_PANEL["id"]]),
        {**_OVER_TIME, "growth": "linear", "group": "region", "covariates": "age"},
    ),
    "levels": (
        ct.multilevel,
        _DIARY.assign(age=_AGE[_DIARY["id"]], noise=_NOISE[: len(_DIARY)]),
        {"cluster": "id", "covariates": "noise", "cluster_covariates": "age"},
    ),
    "style": (ct.crm, styled(6, N)[0].assign(region=_GROUP), {"style": True, "group": "region"}),
    "habits": (ct.crm, with_habits(_SIX[["q1", "q2", "q3", "q4"]]), {"heaps": [50], "rounding": [5, 10]}),
    "pooled": (ct.crm, with_gaps(responses(12, N), 0.5), {"pool": True}),
    "sem": (
        ct.sem,
        _OUTCOMES,
        {
            "model": _FACTORS + "g ~ one*f\nincome ~ two*g + f + age\nindirect := one*two\none + two == 0.6",
            "group": "region",
            "group_equal": ["loadings", "intercepts"],
        },
    ),
    "sem_growth": (ct.growth, _WAVES, {"model": "i =~ 1*w0 + 1*w1 + 1*w2 + 1*w3\ns =~ 0*w0 + 1*w1 + 2*w2 + 3*w3"}),
    "sem_levels": (
        ct.sem,
        _DIARY,
        {"model": "level: 1\nf =~ q1 + q2 + q3 + q4\nlevel: 2\nf =~ q1 + q2 + q3 + q4", "cluster": "id"},
    ),
    "efa": (_two_exploratory_factors, several_factors(item_table(8), N, 2)[0], {}),
    "moderated_occasions": (
        ct.longitudinal,
        panel(4, 120, times=(0, 1)).iloc[:, :6].assign(age=lambda data: _AGE[data["id"]]),
        {**_OVER_TIME, "moderators": "age"},
    ),
    "one_class": (ct.mixture, _SIX, {"classes": 1, **_MIXTURE}),
}


@cache
def fit_of(kind):
    estimator, data, options = KINDS[kind]
    return estimator(data, **({} if estimator is ct.rasch else {"bounds": BOUNDS}), **options)


def data_of(kind):
    return KINDS[kind][1].copy()
