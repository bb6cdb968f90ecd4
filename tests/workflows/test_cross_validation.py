"""The refits of ct.cross_validate."""

import pytest
from made_up_fits import fit_of
from strict import assert_allclose

import contirt as ct
from contirt.workflows import cross_validation


@pytest.mark.parametrize("kind", ["plain", "groups", "censored", "levels"])
def test_one_climb_predicts_as_the_full_engine_does(kind, monkeypatch):
    fit = fit_of(kind)
    with monkeypatch.context() as patch:
        patch.setattr(cross_validation, "estimate", lambda *_, **__: pytest.fail("a regular fold was refitted in full"))
        climbed = ct.cross_validate(fit, folds=3, random_state=0).table
    monkeypatch.setattr(cross_validation, "climbed", lambda *_: None)
    assert_allclose(climbed, ct.cross_validate(fit, folds=3, random_state=0).table, rtol=1e-5)
