from functools import cache

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, with_gaps
from matplotlib.figure import Figure
from scipy.special import expit
from strict import assert_allclose

import contirt as ct

ROTATIONS = ["geomin", "oblimin", "varimax"]
PATTERN = np.kron(np.eye(2), np.full((4, 1), 0.8))
RNG = np.random.default_rng(0)
THETA = RNG.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 600)
LOGITS = pd.DataFrame(THETA @ PATTERN.T + 0.6 * RNG.normal(size=(600, 8))).add_prefix("q")
SLIDERS = 100 * expit(LOGITS)


@cache
def explored(rotation="geomin"):
    return ct.efa(SLIDERS, bounds=BOUNDS, factors=[1, 2], rotation=rotation)


def correlation(fit):
    return fit.sem_params().query("lhs == 'f1' and op == '~~' and rhs == 'f2'")["est"].sum()


@pytest.mark.parametrize("rotation", ["geomin", "oblimin"])
def test_recovery(rotation):
    result = explored(rotation)
    assert result.suggested == result.table["bic"].idxmin() == 2
    assert_allclose(result.fits[2].loadings(), PATTERN, atol=0.08)
    assert_allclose(correlation(result.fits[2]), 0.4, atol=0.08)


def test_the_table():
    result = explored()
    assert list(result.table["df"]) == [20, 13]
    assert_allclose(result.eigenvalues["eigenvalue"], np.linalg.eigvalsh(LOGITS.corr())[::-1])
    with pytest.warns(ct.ContirtWarning, match="rival maximum"):
        assert_allclose(result.fits[1].llf, ct.crm(SLIDERS, bounds=BOUNDS).llf, atol=1e-6)
    assert "Parallel analysis suggests 2." in repr(result)


@pytest.mark.parametrize("rotation", ROTATIONS)
def test_a_rotation_has_the_fit_of_an_echelon_form(rotation):
    model = f"f =~ {' + '.join(LOGITS)}\ng =~ {' + '.join(LOGITS.columns[1:])}"
    echelon, fit = ct.sem(LOGITS, model, bounds={}, std_lv=True, orthogonal=True), explored(rotation).fits[2]
    assert_allclose([fit.llf, fit.bic], [echelon.llf, echelon.bic], atol=1e-5)
    assert_allclose(fit.implied(), echelon.implied(), atol=1e-5)


def test_no_turn_improves_on_varimax():
    fit = explored("varimax").fits[2]
    rows = fit.loadings().to_numpy() / np.linalg.norm(fit.loadings(), axis=1, keepdims=True)
    turns = [[[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]] for angle in np.arange(0, 1.57, 1e-3)]
    assert ((rows @ turns) ** 2).var(1).sum(1).argmax() == 0
    assert correlation(fit) == 0


def test_a_ceiling_makes_no_second_factor():
    rng = np.random.default_rng(1)
    logits = 2 * rng.normal(size=(800, 1)) + rng.normal(size=(800, 8)) + np.repeat([-4.5, 4.5], 4)
    data = pd.DataFrame(100 * expit(logits)).round()
    assert ct.efa(data, bounds={}, factors=1).suggested == 2
    result = ct.efa(data, bounds=BOUNDS, factors=1, rounding=True)
    assert result.suggested == 1
    assert_allclose(result.fits[1].loadings(), np.sqrt(0.8), atol=0.05)


def test_parallel_values_are_those_of_unrelated_items_with_the_same_gaps():
    data, rng = with_gaps(LOGITS, 0.3), np.random.default_rng(2)
    noise = (pd.DataFrame(rng.normal(size=data.shape)).mask(data.isna().to_numpy()) for _ in range(300))
    expected = np.quantile([np.linalg.eigvalsh(each.corr())[::-1] for each in noise], 0.95, 0)
    assert_allclose(ct.efa(data, bounds={}, factors=1).eigenvalues["parallel"], expected, atol=0.03)


def test_units_and_keying_change_only_signs():
    signs = np.array([1, -1, 1, 1, 1, 1, -1, 1])
    result = ct.efa(LOGITS * signs * np.logspace(-3, 3, 8), bounds={}, factors=2)
    assert_allclose(result.fits[2].loadings(), explored().fits[2].loadings() * signs[:, None], atol=1e-5)


def test_moments_give_the_same_loadings():
    data = ct.Responses.from_moments(LOGITS.mean(), LOGITS.cov(), len(LOGITS), bounds={})
    assert_allclose(ct.efa(data, factors=2).fits[2].loadings(), explored().fits[2].loadings(), atol=1e-5)


@pytest.mark.parametrize("name", ["f1", "a `b` + c", "$\\frac$", 7, "How calm\nare you?"])
def test_an_item_may_have_any_name(name, tmp_path):
    result = ct.efa(LOGITS.rename(columns={"q0": name}), bounds={}, factors=2)
    assert_allclose(result.fits[2].loadings().loc[name], explored().fits[2].loadings().loc["q0"], atol=1e-5)
    ax = Figure().subplots()
    result.plot.loadings(ax)
    ax.figure.savefig(tmp_path / "loadings.png", dpi=30)  # fails if a name is taken for mathematics


def test_a_saved_calibration_gives_the_same_scores(tmp_path):
    fit = explored().fits[2]
    fit.calibration.save(tmp_path / "saved.json")
    scores = ct.load(tmp_path / "saved.json").theta(SLIDERS)
    pd.testing.assert_frame_equal(scores, fit.theta())
    assert min(np.corrcoef(scores[f"f{k + 1}"], THETA[:, k])[0, 1] for k in range(2)) > 0.9


def test_errors_allow_for_the_rotation():
    fit = explored("oblimin").fits[2]
    resampled = ct.bootstrap(fit, replicates=60, random_state=0, n_jobs=1)
    found, expected = (each.query("op == '=~'")["se"] for each in (resampled.sem_params, fit.sem_params()))
    assert resampled.failed == 0
    assert_allclose(found, expected, rtol=0.3)  # an SD of 60 draws has a standard error of 9%


@pytest.mark.parametrize(
    ("data", "options", "problem"),
    [
        (LOGITS, {"factors": 5}, "at most 4"),
        (LOGITS, {"factors": 0}, "at least 1"),
        (LOGITS, {"factors": []}, "factors"),
        (LOGITS, {"rotation": "promax"}, "geomin"),
        (LOGITS.assign(copy=LOGITS["q0"]), {}, "duplicates"),
        (LOGITS.assign(total=LOGITS.sum(axis=1)), {"factors": 1}, "determine"),
        (LOGITS.assign(q0=LOGITS["q0"][:300], q1=LOGITS["q1"][300:]), {"factors": 1}, "every correlation"),
    ],
)
def test_refusals(data, options, problem):
    with pytest.raises((ct.ModelError, ct.DataError), match=problem):
        ct.efa(data, bounds={}, **options)
