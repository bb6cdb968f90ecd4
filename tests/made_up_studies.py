"""Every feature of the estimators, and a simulated study that has any set of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from inspect import signature

import numpy as np
import pandas as pd
from made_up import BOUNDS, in_steps, item_table, with_gaps, with_habits
from scipy.special import expit, logit, ndtr

import contirt as ct

ITEMS = item_table(8).assign(alpha=1.0)
NAMES = list(ITEMS.index)
ANCHORS, STEEP = ITEMS.loc[["q1", "q5"]], 2.2
TIMES = np.tile([0, 1, 2, 3], 2)  # of the items, in a growth model of wide data
ROLES = ["group", "weights", "cluster", "strata", "frequencies", "time", "covariates", "moderators"]
READING = {*signature(ct.Responses.from_long).parameters, *ROLES} - {"person"}


@dataclass(frozen=True)
class Feature:
    """What the user writes for it, and how it shows in the data. A `model` among the options is added to the text."""

    options: dict = field(default_factory=dict)
    estimator: Callable | None = None
    trait: Callable | None = None  # draws a factor for each row, from one for each unit
    truth: Callable | None = None  # changes the study before responses are drawn
    answers: Callable | None = None  # changes the responses
    beside: dict = field(default_factory=dict)  # its options where it is written otherwise, by the other features
    units: int = 240  # the fewest persons or clusters that estimate it
    rows: int = 1  # of each unit


class Study:
    """The truth, the table and the call. Features act in the order of `FEATURES`, and the last estimator is taken."""

    def __init__(self, names, seed=0):
        self.names = [name for name in FEATURES if name in names]
        features = [FEATURES[name] for name in self.names]
        self.rng, rows = np.random.default_rng(seed), max(feature.rows for feature in features)
        units = max(feature.units for feature in features) // (1 + rows // 4)
        self.unit = np.repeat(np.arange(units), rows)
        self.persons = _persons(self.rng, units).iloc[self.unit].reset_index(drop=True)
        self.persons["time"] = np.tile(np.arange(rows), units)
        self.items, self.factors, self.loading = ITEMS.copy(), {"f": NAMES}, ""
        self._trait = _last(features, "trait", lambda _, lasting: lasting)
        self.theta = np.tile(self.trait(self.persons[["x"]].to_numpy()), len(NAMES))
        self.bias, self.noise, self.stretch = np.zeros(self.theta.shape), self.normal(len(NAMES)), 1.0
        for feature in filter(lambda each: each.truth, features):
            feature.truth(self)
        self.persons["y"] = self.theta[:, 0] + (self.normal() + self.normal(shared=True))[:, 0]
        a, b, alpha = self.items[["a", "b", "alpha"]].to_numpy().T
        logits = self.stretch * alpha * (self.theta + self.bias - b + self.noise / a)
        self.scores = pd.DataFrame(100 * expit(logits), columns=NAMES)
        for feature in filter(lambda each: each.answers, features):
            self.scores = feature.answers(self.scores, self)
        self.table = self.scores.join(self.persons)
        self.estimator = _last(features, "estimator", ct.crm)
        self.options = self._options()

    def normal(self, columns=1, shared=False):
        """Draws for each row, or for each unit."""
        draws = self.rng.normal(size=(len(self.unit), columns))
        return draws[self.unit] if shared else draws

    def trait(self, cause=0.0):
        """A further factor."""
        return self._trait(self, 0.5 * cause + 0.75**0.5 * self.normal(shared=True))

    def _options(self):
        taken = signature(self.estimator).parameters
        options = {name: value for name, value in {"bounds": BOUNDS, "items": NAMES}.items() if name in taken}
        lines = []
        for feature in map(FEATURES.get, self.names):
            others = [given for beside, given in feature.beside.items() if {*beside.split()} & {*self.names}]
            given = dict(others[0] if others else feature.options)
            lines += [given.pop("model")] if "model" in given else []
            options |= given
        if lines:
            heads = [f"{name} =~ {' + '.join(self.loading + q for q in own)}" for name, own in self.factors.items()]
            upper = [line for line in lines if line.startswith("level: 2")]
            lower = [*heads, *(line for line in lines if line not in upper)]
            options["model"] = "\n".join(["level: 1", *lower, *upper] if upper else lower)
        return options

    def lacking(self):
        """The options that the estimator does not have."""
        return {*self.options} - {*signature(self.estimator).parameters, *(READING if "long" in self.names else ())}

    def fit(self):
        options, table = dict(self.options), self.table
        if "long" in self.names:
            reading = {name: options.pop(name) for name in READING & {*options}}
            keys = options.pop("person", "index")
            rows = table.reset_index().melt(["index", *self.persons], var_name="item").dropna()
            table = ct.Responses.from_long(rows, person=keys, item="item", response="value", **reading)
        found = self.estimator(table, **options)
        return found.fits[2] if self.estimator is ct.efa else found


def _last(features, name, default):
    return [default, *filter(None, (getattr(feature, name) for feature in features))][-1]


def _persons(rng, count):
    place = np.arange(count)
    columns = {"id": place, "g": np.array(["A", "B"])[place % 2], "c": place // 4, "s": place // 4 % 3}
    columns |= {"w": rng.uniform(0.5, 2, count), "k": rng.integers(1, 3, count)}
    return pd.DataFrame(columns | {"x": rng.normal(size=count), "m": rng.uniform(20, 60, count)})


def _over_time(study, lasting):
    slope = 0.2 + 0.5 * study.normal(shared=True)
    return 0.85 * lasting + study.persons[["time"]].to_numpy() * slope + 0.53 * study.normal()


def _in_clusters(study, lasting):
    return 0.9 * lasting + study.normal()


def _habits(study):
    study.noise = 0.8 * study.noise + 0.6 * study.normal(len(NAMES), shared=True)


def _cluster_effects(study):
    study.bias += 0.8 * study.normal(len(NAMES), shared=True)


def _second_factor(study):
    if len(study.factors) == 1:
        study.theta[:, 4:] = 0.3 * study.theta[:, 4:] + study.trait()
        study.factors = {"f": NAMES[:4], "h": NAMES[4:]}


def _growing(study):
    study.items["b"], study.loading = 0.0, "1*"
    study.bias += (TIMES - 1.5) * (0.1 + 0.4 * study.trait())


def _second_class(study):
    study.bias[study.unit % 3 == 0] += [0, 0, 2.2, -2.2, 0, 1.5, 2.2, -2.2]


def _shared_residual(study):
    study.noise[:, 6] = 0.4 * study.noise[:, 2] + 0.84**0.5 * study.noise[:, 6]


def _styled(study):
    study.stretch = np.exp(0.3 * study.normal(shared=True))


def _steep(study):
    study.items["alpha"] = STEEP


def _right_or_wrong(items):
    def answers(scores, study):
        chances = expit(1.4 * (study.theta + study.bias - study.items["b"].to_numpy()))
        return scores.assign(**pd.DataFrame(1.0 * (ndtr(-study.noise) < chances), columns=NAMES)[items])

    return answers


def _inflated(scores, study):
    gate = logit(study.rng.random(scores.shape)) + study.items["alpha"].to_numpy() * study.theta
    edge = 2 + study.items["alpha"].to_numpy()
    return scores.mask(gate > edge, 100.0).mask(gate < -edge, 0.0)


def _recoded(scores, study):
    top = 1 if scores["q2"].max() == 1 else 100
    return scores.assign(q2=top - scores["q2"], q3=scores["q3"].mask(study.unit % 20 == 1, -99))


LAVAAN = "sem random_x level_blocks growth"
SLOPE = "slope =~ " + " + ".join(f"{time - 1.5}*{item}" for time, item in zip(TIMES, NAMES, strict=True))
SHARED = {"group_equal": ["loadings", "intercepts"]}
OVER_TIME = {"person": "id", "time": "time"}
NO_LAGS = {"lagged_residuals": False}
SLOW = "moderators inflated coarser heaps"  # these need a further factor for each lagged residual
RANDOM_X = {"model": "f ~ x", "fixed_x": False}
BINARY = ["q4", "q8"]

FEATURES = {
    # Estimators
    "rasch": Feature(
        {},
        ct.rasch,
        answers=_right_or_wrong(NAMES),
        beside={
            LAVAAN: {"binary": NAMES},
            "efa classes longitudinal trajectories multilevel": {"binary": NAMES, "fixed": {"alpha": 1}},
        },
        units=400,
    ),
    "sem": Feature(
        {"model": "y ~ effect*f\ntwice := 2*effect\neffect > 0"},
        ct.sem,
        beside={"long": {"model": "f ~ effect*x\ntwice := 2*effect\neffect > 0", "covariates": ["x"]}},
    ),
    "random_x": Feature(
        RANDOM_X | {"std_lv": True, "orthogonal": True},
        ct.sem,
        beside={"growth": RANDOM_X, "long": RANDOM_X | {"covariates": ["x"]}},
    ),
    "level_blocks": Feature(
        {"model": f"level: 2\nbetween =~ {' + '.join(NAMES)}", "cluster": "id"},
        ct.sem,
        _in_clusters,
        _cluster_effects,
        rows=4,
    ),
    "growth": Feature(
        {"model": SLOPE}, ct.growth, truth=_growing, beside={"level_blocks": {"model": f"{SLOPE}\nf + slope ~ 0*1"}}
    ),
    "efa": Feature({"factors": 2, "rotation": "oblimin"}, ct.efa, truth=_second_factor),
    "classes": Feature({"classes": 2, "starts": 3, "random_state": 0}, ct.mixture, truth=_second_class, units=360),
    "longitudinal": Feature(
        OVER_TIME, ct.longitudinal, _over_time, _habits, beside={SLOW: OVER_TIME | NO_LAGS}, rows=2
    ),
    "trajectories": Feature(OVER_TIME | NO_LAGS | {"growth": "linear"}, ct.longitudinal, _over_time, rows=3),
    "multilevel": Feature({"cluster": "id"}, ct.multilevel, _in_clusters, _cluster_effects, rows=4),
    # Persons
    "groups": Feature(
        {"group": "g", "reference": "B", "free": {"q2": ["b"]}},
        beside={
            "classes": {"group": "g"},
            LAVAAN: {"group": "g", "reference": "B", "group_partial": ["q2~1"], **SHARED},
        },
    ),
    "unlinked": Feature({"group": "g", "equal": []}, beside={f"{LAVAAN} groups": {"group": "g"}}),
    "moderators": Feature({"moderators": ["m"]}, beside={LAVAAN: {"moderators": ["m"], **SHARED}}),
    "covariates": Feature(
        {"covariates": ["x"], "direct": {"q2": ["x"]}},
        beside={
            "classes": {"covariates": ["x"], "class_covariates": ["w"]},
            "multilevel": {"cluster_covariates": ["x"]},
            LAVAAN: {"model": "f ~ x\nq2 ~ x"},
        },
    ),
    "weights": Feature({"weights": "w"}),
    "clusters": Feature({"cluster": "c"}, beside={"multilevel level_blocks": {}}),
    "strata": Feature({"strata": "s"}),
    "frequencies": Feature({"frequencies": "k"}),
    "standard_errors": Feature({"se": "standard"}),
    # Items
    "factors": Feature({"model": ""}, truth=_second_factor, beside={"efa": {}}),
    "correlated": Feature({"model": "q3 ~~ q7"}, truth=_shared_residual),
    "anchors": Feature({"fixed": ANCHORS}, beside={"censored half_step": {"fixed": ANCHORS.assign(alpha=STEEP)}}),
    "pooled": Feature({"pool": True}),
    "style": Feature({"style": True}, truth=_styled),
    "quadrature": Feature({"quadrature_points": 64}),
    # Responses
    "censored": Feature({"boundary": "censored"}, truth=_steep, answers=lambda scores, _: scores.round()),
    "half_step": Feature({"boundary": "half_step"}, truth=_steep, answers=lambda scores, _: scores.round()),
    "inflated": Feature({"boundary": "inflated"}, answers=_inflated),
    "heaps": Feature({"heaps": [50]}, answers=lambda scores, _: with_habits(scores, fives=0, tens=0)),
    "coarser": Feature({"rounding": [5, 10]}, answers=lambda scores, _: with_habits(scores, 1, middle=0)),
    "rounded": Feature({"rounding": True}, answers=lambda scores, _: in_steps(scores, 5)),
    "steps": Feature({"step": {"q1": 25, "q5": 25}}, answers=lambda scores, _: in_steps(scores, [25, 1, 1, 1] * 2)),
    "binary": Feature({"binary": BINARY}, answers=_right_or_wrong(BINARY)),
    "recoded": Feature({"reverse": ["q2"], "missing_codes": [-99]}, answers=_recoded),
    "missing": Feature(answers=lambda scores, _: with_gaps(scores, 0.15)),
    "long": Feature(),
}
