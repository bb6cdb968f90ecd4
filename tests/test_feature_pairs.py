"""Every pair of features works, through scoring, saving, diagnostics and the report."""

import pickle
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, item_table, responses, right_wrong, with_gaps
from scipy.special import expit, logit

import contirt as ct

N = 700
ITEMS = item_table(8).assign(alpha=1.0)
FEATURES = [
    "groups",
    "classes",
    "missing",
    "long",
    "weights",
    "clusters",
    "censored",
    "inflated",
    "rounded",
    "binary",
    "factors",
    "correlated",
    "covariates",
    "anchors",
    "moderators",
    "style",
]
PAIRS = [pair for pair in combinations_with_replacement(FEATURES, 2) if pair != ("censored", "inflated")]
# A report takes a second or two, so it is drawn for each feature alone and for these.
REPORTED = [("groups", "censored"), ("classes", "missing"), ("groups", "factors"), ("weights", "binary")]


def make_table(features):
    rng = np.random.default_rng(7)
    theta = rng.normal(size=N)
    second = 0.5 * theta + 0.85 * rng.normal(size=N) if "factors" in features else theta
    data = pd.concat([responses(ITEMS[:4], N, 1, theta=theta), responses(ITEMS[4:], N, 2, theta=second)], axis=1)
    if "classes" in features:
        shifted = ITEMS.assign(b=ITEMS["b"] + [0, 0, 1.6, -1.6] * 2)
        other = pd.concat(
            [responses(shifted[:4], N, 3, theta=theta), responses(shifted[4:], N, 4, theta=second)], axis=1
        )
        data.iloc[: N // 3] = other.iloc[: N // 3]
    if "style" in features:
        data = 100 * expit(logit(data / 100) * rng.lognormal(0, 0.25, (N, 1)))
    if {"censored", "inflated"} & set(features):
        data = data.mask(data > 92, 100).mask(data < 6, 0)
    if "rounded" in features:
        data = (data / 12.5).round() * 12.5
    if "binary" in features:
        data = data.join(right_wrong(2, N, theta=theta))
    if "missing" in features:
        data = with_gaps(data, 0.15)
    persons = {
        "g": rng.choice(["A", "B"], N),
        "w": rng.uniform(0.5, 2, N),
        "c": np.arange(N) // 7,
        "x": theta + rng.normal(size=N),
        "m": rng.uniform(20, 60, N),
    }
    return data, pd.DataFrame(persons)


def fit_with(features):
    data, persons = make_table(features)
    roles = {
        "groups": ("group", "g"),
        "weights": ("weights", "w"),
        "clusters": ("cluster", "c"),
        "covariates": ("covariates", ["x"]),
        "moderators": ("moderators", ["m"]),
    }
    about_data = dict(roles[name] for name in features if name in roles) | {"bounds": BOUNDS}
    binary = [item for item in data if item.startswith("r")]
    about_data["binary"] = binary or None
    first, second = " + ".join([*ITEMS.index[:4], *binary]), " + ".join(ITEMS.index[4:])
    options = {"boundary": "inflated" if "inflated" in features else "auto", "style": "style" in features}
    if {"factors", "correlated"} & set(features):
        options["model"] = f"f =~ {first}\nh =~ {second}" if "factors" in features else f"f =~ {first} + {second}"
        options["model"] += "\nq3 ~~ q7" * ("correlated" in features)
    if "anchors" in features:
        options["fixed"] = ITEMS.loc[["q1", "q5"]]
    table = data.join(persons)
    if "long" in features:
        long = table.reset_index().melt(["index", *persons], var_name="item").dropna()
        source = ct.Responses.from_long(long, person="index", item="item", response="value", **about_data)
    else:
        source, options = table, options | about_data | {"items": data.columns}
    if "classes" in features:
        return ct.mixture(source, starts=5, random_state=0, **options), table
    return ct.crm(source, **options), table


@pytest.mark.parametrize("pair", PAIRS, ids="+".join)
def test_a_pair_works(pair, tmp_path):
    fit, table = fit_with(pair)
    assert fit.converged
    assert np.isfinite(fit.bse).all() and "Item parameters" in str(fit.summary())

    scores = fit.theta()
    assert scores.iloc[:, 0].notna().all()
    fit.calibration.save(tmp_path / "saved.json")
    for scorer in (ct.load(tmp_path / "saved.json"), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(
            scorer.theta(table.loc[scores.index[:9]]), scores[:9], check_names=False, atol=1e-7
        )

    assert fit.residuals("leave_one_out").stack().std() == pytest.approx(1, abs=0.2)
    for tested in (fit.item_fit(), fit.person_fit(), fit.local_dependence()):
        assert tested["pvalue"].dropna().between(0, 1).all() and tested["pvalue"].notna().any()
    assert np.isfinite(fit.reliability()).all(axis=None)
    if pair[0] == pair[1] or pair in REPORTED:
        fit.report(tmp_path / "report.html")
        assert "q8" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("third", ["censored", "inflated", "rounded", "binary"])
def test_a_mixture_of_several_factors_takes_every_family(third):
    fit, _ = fit_with(("classes", "factors", third))
    assert fit.converged and fit.rounding == (third == "rounded")
    assert (fit.class_probabilities()[2][: N // 3] > 0.5).mean() > 0.85
