"""Moments in place of responses."""

import numpy as np
import pytest
from made_up import BOUNDS, responses
from strict import assert_allclose

import contirt as ct

DATA = responses(4, 200)
LOGITS = np.log(DATA / (100 - DATA))
MOMENTS = {"mean": LOGITS.mean(), "cov": LOGITS.cov(ddof=0), "n": 200, "bounds": BOUNDS}


def test_moments_give_the_fit_of_the_data_and_are_matched_by_label():
    shuffled = MOMENTS["cov"].iloc[[2, 0, 1, 3], ::-1]
    fit = ct.crm(ct.Responses.from_moments(**{**MOMENTS, "cov": shuffled}), engine="native")
    whole = ct.crm(DATA, bounds=BOUNDS, se="standard", engine="native")
    assert_allclose(fit.item_params(), whole.item_params(), rtol=1e-6)
    assert_allclose(fit.llf, whole.llf)
    assert_allclose(fit.theta(DATA), whole.theta(), atol=1e-6)
    with pytest.raises(ct.ModelError, match="only moments"):
        fit.theta()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"mean": DATA.mean(), "cov": DATA.cov()}, "looks like a raw score"),
        ({"mean": np.zeros(3)}, "shape"),
        ({"mean": None}, "shape"),
        ({"mean": list("abcd")}, "must be numbers"),
        ({"mean": LOGITS.mean().rename({"q1": "Q1"})}, "Did you mean 'q1'"),
        ({"cov": np.tril(MOMENTS["cov"])}, "both of its triangles"),
        ({"cov": np.ones((4, 4))}, "not positive definite"),
        ({"n": 3}, "n=3"),
        ({"n": 200.5}, "n=200.5"),
        ({"n": "200"}, "n='200'"),
        ({"bounds": None}, "No bounds"),
    ],
)
def test_refusals(change, words):
    with pytest.raises(ct.DataError, match=words):
        ct.Responses.from_moments(**{**MOMENTS, **change})
