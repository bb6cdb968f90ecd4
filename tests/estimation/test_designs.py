"""Scales, direction, anchors, sparse banks and awkward groups."""

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, PARAMS, item_table, responses, right_wrong, with_gaps
from scipy.special import expit, logit
from strict import assert_allclose

import contirt as ct

ITEMS = item_table(6)
DATA = responses(ITEMS, 600)
GROUPS = pd.concat(
    [responses(ITEMS, 1500).assign(g="old"), responses(ITEMS, 1500, 1, 0.6, 1.3).assign(g="new")], ignore_index=True
)


def bank(items, booklets, persons, seed=0):
    """Long data in which each person takes one of `booklets`."""
    wide = responses(items, persons, seed)
    given = np.array([np.isin(np.arange(len(items)), booklet) for booklet in booklets])[
        np.arange(persons) % len(booklets)
    ]
    long = wide.where(given).rename_axis("person").reset_index().melt("person", var_name="item").dropna()
    return ct.Responses.from_long(long, person="person", item="item", response="value", bounds=BOUNDS)


def test_an_item_that_runs_against_theta_keeps_its_sign_and_is_named():
    plain, fit = (ct.crm(data, bounds=BOUNDS) for data in (DATA, DATA.assign(q1=100 - DATA["q1"])))
    assert_allclose(fit.item_params().loc["q1", PARAMS], plain.item_params().loc["q1", PARAMS] * [-1, 1, -1], rtol=1e-6)
    assert_allclose(fit.theta()["theta"], plain.theta()["theta"], atol=1e-6)
    assert "run against theta" in str(fit.summary())


def test_a_fixed_alpha_sets_the_direction():
    fit = ct.crm(DATA, bounds=BOUNDS, fixed={"alpha": {"q1": -1}})
    assert (fit.item_params()["alpha"] < 0).all() and fit.latent_params()["var_se"].iloc[0] > 0


def test_groups_point_the_way_of_the_reference():
    opposed = GROUPS.assign(**{item: 100 - GROUPS[item] for item in ("q1", "q2", "q3")})
    signs = np.sign(ct.crm(opposed, bounds=BOUNDS, group="g", equal=[]).item_params()["alpha"])
    assert (signs["new"] == signs["old"]).all()


@pytest.mark.parametrize(
    ("equal", "free_mean", "free_var", "column"),
    [
        ([], False, False, "theta_within"),
        (["alpha"], False, True, "theta_within"),
        (["alpha", "b"], True, True, "theta"),
    ],
)
def test_sharing_frees_the_mean_and_variance(equal, free_mean, free_var, column):
    fit = ct.crm(GROUPS, bounds=BOUNDS, group="g", reference="old", equal=equal)
    latent = fit.latent_params()
    assert list(latent.index) == ["old", "new"] and latent.loc["old", ["mean", "var"]].tolist() == [0, 1]
    assert_allclose(latent.loc["new", ["mean", "var"]], [0.6 * free_mean, 1.69 if free_var else 1], atol=0.15)
    assert fit.theta().columns[0] == column


def test_freeing_every_b_leaves_no_common_origin():
    fit = ct.crm(GROUPS, bounds=BOUNDS, group="g", free={item: ["b"] for item in ITEMS.index})
    assert_allclose(fit.llf, ct.crm(GROUPS, bounds=BOUNDS, group="g", equal=["alpha"]).llf)
    assert "theta" not in fit.theta()


def test_groups_that_only_a_third_links_are_on_one_scale():
    data = pd.concat([GROUPS, responses(ITEMS, 1500, 2, -0.5).assign(g="third")], ignore_index=True)
    data.loc[data["g"] == "old", ["q1", "q2", "q3"]] = data.loc[data["g"] == "third", ["q4", "q5", "q6"]] = np.nan
    fit = ct.crm(data, bounds=BOUNDS, group="g", reference="old")
    assert_allclose(fit.latent_params()["mean"], [0, 0.6, -0.5], atol=0.12)
    assert len(fit.item_params()) == 12 and fit.fit_measures()["df"] == (9 + 27 + 9) - (12 + 12 + 4)


def test_rows_without_a_group_are_left_out_and_counted():
    fit = ct.crm(GROUPS.assign(g=GROUPS["g"].mask(GROUPS.index < 7)), bounds=BOUNDS, group="g")
    assert fit.nobs == 2993 and fit.theta()["theta"].isna().sum() == 7
    assert "7 rows with no group label" in str(fit.summary())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (GROUPS.assign(q2=GROUPS["q2"].mask(GROUPS["g"] == "new", 40.0)), "'q2' is constant in group 'new'"),
        (GROUPS.assign(g=GROUPS["g"].mask(GROUPS.index < 4, "tiny")), "'tiny' has 4 persons"),
        (GROUPS.assign(g="all"), "one group"),
    ],
)
def test_awkward_groups_are_named(data, message):
    with pytest.raises(ct.DataError, match=message):
        ct.crm(data, bounds=BOUNDS, group="g")


@pytest.mark.parametrize("form", [lambda table: table, lambda table: ct.Calibration(table, bounds=BOUNDS)])
def test_anchors_put_a_new_cohort_on_the_old_scale(form):
    fit = ct.crm(responses(ITEMS, 8000, 3, 0.7, 1.2), bounds=BOUNDS, fixed=form(ITEMS[:3]))
    table = fit.item_params()
    assert_allclose(table[PARAMS][:3], ITEMS[:3], rtol=1e-12)
    assert_allclose(table[PARAMS], ITEMS, atol=0.06)
    assert_allclose(fit.latent_params()[["mean", "var"]].iloc[0], [0.7, 1.44], atol=0.06)


def test_a_chain_of_booklets_finds_every_sign():
    items = item_table(90)
    items.loc[::4, ["a", "alpha"]] *= -1
    fit = ct.crm(bank(items, [range(k, k + 4) for k in range(0, 87, 2)], 6000))
    assert fit.converged and (np.sign(fit.item_params()["alpha"]) == np.sign(items["alpha"])).all()
    assert np.isnan(fit.fit_measures()["chisq"]) and "never answered together" in " ".join(fit.summary().notes)


def test_sets_that_no_person_links_are_refused():
    with pytest.raises(ct.DataError, match="No person links the items 'q1', 'q2', 'q3'"):
        ct.crm(bank(item_table(7), [range(3), range(3, 7)], 400))


def test_one_anchor_and_one_other_item_each_is_not_identified():
    with pytest.raises(ct.ModelError, match=r"not identified.*alpha\[q1\]"):
        ct.crm(bank(ITEMS, [(0, other) for other in range(1, 6)], 2000))


def test_quadrature_does_not_hide_an_unidentified_design():
    data = right_wrong(4, 900).astype(float)
    data.iloc[:, 1:] = data.iloc[:, 1:].where(np.arange(900)[:, None] % 3 == np.arange(3))
    for unidentified in (data, right_wrong(2, 500)):
        with pytest.raises(ct.ModelError, match="not identified"):
            ct.crm(unidentified, binary=True)


def test_binary_items_without_error_are_named():
    with pytest.warns(ct.HeywoodWarning, match="almost without error"):
        ct.rasch(pd.DataFrame(np.random.default_rng(0).normal(size=(300, 1)) > np.linspace(-1, 1, 5)))


def test_the_errors_of_b_allow_for_the_sampling_of_a_covariate():
    rng, estimates = np.random.default_rng(6), []
    for seed in range(600):
        x = rng.normal(size=300)
        data = responses(ITEMS[2:], 300, seed, theta=0.9 * x + 0.4 * rng.normal(size=300)).assign(x=x)
        estimates.append(ct.crm(data, bounds=BOUNDS, covariates=["x"], engine="native").item_params().iloc[0])
    table = pd.DataFrame(estimates)
    assert_allclose(table["b_se"].mean(), table["b"].std(), rtol=0.1)


def test_a_collapsed_item_does_not_stop_the_bank():
    theta = np.random.default_rng(0).normal(size=600)
    data = with_gaps(responses(ITEMS, 600, theta=theta), 0.3)
    data["thin"] = pd.Series(100 * expit(theta[:12]))
    with pytest.warns(ct.HeywoodWarning, match="'thin'"):
        fit = ct.crm(data, bounds=BOUNDS)
    assert fit.converged and np.isfinite(fit.item_params()[:6]).all(axis=None)


def test_moments_give_the_fit_of_the_data():
    z = logit(DATA / 100)
    fit, full = (
        ct.crm(ct.Responses.from_moments(z.mean(), z.cov(ddof=0), 600, bounds=BOUNDS)),
        ct.crm(DATA, bounds=BOUNDS, se="standard"),
    )
    pd.testing.assert_frame_equal(fit.item_params(), full.item_params(), rtol=1e-5)
    pd.testing.assert_series_equal(fit.fit_measures(), full.fit_measures(), rtol=1e-6)


@pytest.mark.parametrize("shift", [0, 2000])
def test_a_covariate_leaves_the_reported_scale_alone(shift):
    rng = np.random.default_rng(5)
    x = rng.normal(size=3000)
    data = responses(ITEMS, 3000, theta=0.7 * x + 0.7 * rng.normal(size=3000)).assign(x=3 * x + shift)
    fit, plain = (ct.crm(data, bounds=BOUNDS, items=ITEMS.index, covariates=c) for c in (["x"], None))
    assert_allclose(fit.item_params(), plain.item_params(), rtol=0.03, atol=0.003)
    assert_allclose(fit.theta()["theta"], plain.theta()["theta"], atol=0.03)
    assert_allclose(fit.params["theta~x"], 1 / 3, atol=0.02)
    assert (fit.theta(covariates=True)["theta_se"] < fit.theta()["theta_se"]).all()


def test_a_rasch_item_that_all_pass_is_named():
    with pytest.raises(ct.DataError, match="Everyone passed item 'r2'"):
        ct.rasch(right_wrong(5, 200).assign(r2=1))


def test_perfect_rasch_scorers_have_an_eap_but_no_ml_score():
    data = right_wrong(5, 400)
    fit, extreme = ct.rasch(data.astype(bool)), data.sum(axis=1).isin([0, 5])
    assert extreme.any() and np.isfinite(fit.theta()).all(axis=None)
    assert (fit.theta(method="ml")["theta"].isna() == extreme).all()
    found = fit.theta(method="ml")["theta"][~extreme].to_numpy()
    assert_allclose(
        expit(found[:, None] - fit.item_params()["b"].to_numpy()).sum(1), data.sum(axis=1)[~extreme], atol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"equal": ["b"], "group": "g"}, "needs a shared 'alpha'"),
        ({"equal": ["alpha"], "items": ITEMS.index}, "Give group="),
        ({"fixed": {"b": 0}, "group": "g"}, "needs a fixed alpha"),
        ({"group": "g", "weights": "q1", "se": "standard"}, "would ignore the weights"),
        ({"group": "g", "se": "mlr"}, "not known"),
        ({"items": ["q1", "q2"]}, "not identified"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(ct.ModelError, match=message):
        ct.crm(GROUPS, bounds=BOUNDS, **options)
