import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, item_table, responses, right_wrong
from strict import assert_allclose

import contirt as ct

ITEMS = item_table(8)
MEANS, SDS = np.array([0, 0.5, -0.4, 0.2, 0.8]), np.array([1, 1.3, 0.8, 1, 1.2])


def five_groups(n=1000):
    tables = [ITEMS.copy() for _ in MEANS]
    tables[1].loc["q1", "b"] += 0.7
    tables[3].loc["q2", ["a", "b", "alpha"]] *= [1.6, 1 / 1.6, 1.6]
    parts = [responses(items, n, g, MEANS[g], SDS[g]).assign(g=g) for g, items in enumerate(tables)]
    return pd.concat(parts, ignore_index=True)


DATA = five_groups()


def align(data=DATA, **options):
    return ct.align(ct.crm(data, bounds=BOUNDS, group="g", **options))


def test_it_recovers_the_groups_and_marks_what_differs():
    result = align()
    assert_allclose(result.latent["mean"], MEANS, atol=0.12)
    assert_allclose(result.latent["var"] ** 0.5, SDS, atol=0.1)
    assert list(result.table.query("flagged").index) == [(1, "q1"), (3, "q2")]
    assert result.table.loc[(1, "q1"), "b_pvalue"] < 0.001 < result.table.loc[(1, "q1"), "alpha_pvalue"]
    assert "2 of 40" in repr(result)


def test_the_calibration_scores_all_groups_on_one_scale(tmp_path):
    result = align()
    result.calibration.save(tmp_path / "aligned.json")
    scores = ct.load(tmp_path / "aligned.json").theta(DATA)["theta"]
    assert_allclose(scores.groupby(DATA["g"]).mean(), result.latent["mean"], atol=1e-4)


def test_errors_are_near_those_of_the_true_partial_model():
    partial = ct.crm(DATA, bounds=BOUNDS, group="g", free={"q1": "b", "q2": "alpha"}).latent_params()
    assert_allclose(align().latent[["mean_se", "var_se"]], partial[["mean_se", "var_se"]], rtol=0.2, atol=1e-9)


def test_an_unseen_item_and_a_covariate():
    data = DATA.assign(q8=DATA["q8"].where(DATA["g"] > 1), x=np.random.default_rng(0).normal(size=len(DATA)))
    result = align(data, covariates="x")
    assert_allclose(result.latent["mean"], MEANS, atol=0.12)
    assert (0, "q8") not in result.table.index and result.table["b_pvalue"].notna().all()


def test_factors_are_aligned_one_by_one():
    data = DATA.join(responses(4, len(DATA), 7).add_prefix("s"))
    model = f"f =~ {' + '.join(ITEMS.index)}\nh =~ sq1 + sq2 + sq3 + sq4"
    latent = align(data, model=model).latent
    assert_allclose(latent.query("factor == 'f'")["mean"], align().latent["mean"], atol=0.005)
    assert_allclose(latent.query("factor == 'h'")["mean"], 0, atol=0.15)
    with pytest.raises(ct.ModelError, match="'q1'"):
        align(data, model=model + " + q1")


def test_rasch_groups_are_only_shifted():
    data = pd.concat([right_wrong(8, 1500, g, mean=mean).assign(g=g) for g, mean in enumerate(MEANS[:3])])
    scalar = ct.rasch(data, group="g")
    result = ct.align(scalar)
    assert_allclose(result.latent["mean"], scalar.latent_params()["mean"], atol=0.03)
    assert_allclose(result.latent[["var", "var_se"]], result.fit.latent_params()[["var", "var_se"]])
    assert not result.table["flagged"].any()


def test_refusals():
    with pytest.raises(ct.ModelError, match="sets the scale itself"):
        align(fixed=ITEMS[:2])
    apart = DATA.copy()
    apart.loc[apart["g"] == 0, ITEMS.index[:4]] = apart.loc[apart["g"] > 0, ITEMS.index[4:]] = np.nan
    with pytest.raises(ValueError, match=r"scale|joins"):
        align(apart)


def test_a_covariate_does_not_shrink_the_errors():
    theta = np.random.default_rng(3).normal(np.repeat([0, 0.5, -0.4], 800))
    data = responses(ITEMS, 2400, theta=theta).assign(g=np.arange(2400) // 800)
    with_covariate = align(data.assign(x=theta + np.random.default_rng(4).normal(0, 0.5, 2400)), covariates="x")
    errors = ["mean_se", "var_se"]
    assert_allclose(with_covariate.latent[errors], align(data).latent[errors], rtol=0.1, atol=1e-9)
