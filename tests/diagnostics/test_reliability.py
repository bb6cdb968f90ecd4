import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, responses, right_wrong
from scipy.special import logit
from strict import assert_allclose

import contirt as ct


def test_complete_data_and_its_moments_give_the_closed_form():
    data = responses(4, 300)
    z = logit(data / 100)
    for source in (
        ct.Responses.from_wide(data, bounds=BOUNDS),
        ct.Responses.from_moments(z.mean(), z.cov(ddof=0), 300, bounds=BOUNDS),
    ):
        fit = ct.crm(source)
        information = (fit.item_params()["a"] ** 2).sum()
        assert_allclose(fit.reliability()[["marginal", "empirical"]], information / (1 + information), atol=1e-5)
    for name in ("local_dependence", "item_fit", "item_bands", "person_fit", "residuals"):
        with pytest.raises(ct.ModelError, match=name):
            getattr(fit, name)()


def test_it_is_the_squared_correlation_of_scores_with_theta():
    theta = np.random.default_rng(3).normal(0, 1.2, 8000)
    fit = ct.rasch(right_wrong(10, 8000, theta=theta))
    assert_allclose(
        fit.reliability()[["marginal", "empirical"]], np.corrcoef(theta, fit.theta()["theta"])[0, 1] ** 2, atol=0.02
    )


def test_a_narrow_group_is_less_reliable():
    data = pd.concat([responses(4, 500).assign(g="wide"), responses(4, 400, sd=0.4).assign(g="narrow")])
    table = ct.crm(data, bounds=BOUNDS, group="g", reference="wide", equal=["alpha", "b"]).reliability()
    assert table.index.tolist() == ["wide", "narrow"]
    assert (table.loc["narrow"] < table.loc["wide"] - 0.15).all()
