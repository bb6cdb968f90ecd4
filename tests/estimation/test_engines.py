"""Two engines give one answer, and semopy's silent faults stay out of it."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, item_table, responses, with_gaps
from scipy.special import expit, logit
from strict import assert_allclose

import contirt as ct
from contirt.estimation import estimate

DATA = responses(6, 500)
ALL = "f =~ q1 + q2 + q3 + q4 + q5 + q6"
UNEVEN = responses(item_table(6).assign(alpha=[0.01, 0.05, 0.3, 1, 2, 3], a=[8, 1, 3, 0.5, 6, 2]), 500)
PERSONS = DATA.assign(x=DATA["q1"] / 20 + np.random.default_rng(0).normal(size=500), w=np.linspace(0.5, 2, 500))
CASES = {
    "plain": (DATA, {}),
    "three items": (DATA.iloc[:, :3], {}),
    "unscaled": (UNEVEN, {}),
    "alpha fixed": (DATA, {"fixed": {"alpha": 1}}),
    "every loading labelled": (DATA, {"model": "f =~ k*q1 + k*q2 + l*q3 + m*q4 + n*q5 + o*q6"}),
    "NA": (DATA, {"model": "f =~ NA*q1 + q2 + q3 + q4 + q5 + q6"}),
    "marker and a pair": (DATA, {"model": ALL.replace("q1", "1*q1") + "\nq2 ~~ q3"}),
    "weights and a covariate": (PERSONS, {"covariates": ["x"], "weights": "w", "direct": {"q1": ["x"]}}),
    "odd names": (DATA.set_axis([3, "theta", "q-2", "a b", ("t", 1), "p1"], axis=1), {}),
}


@pytest.fixture
def by_semopy(monkeypatch):
    """`ct.crm`, failing unless semopy itself ended at the estimates. The native engine would finish any job."""
    handed, finish = [], estimate.maximise
    monkeypatch.setattr(estimate, "maximise", lambda p, x, *args, **kw: handed.append(x) or finish(p, x, *args, **kw))

    def fit(data, **options):
        handed.clear()
        found = ct.crm(data, **options)
        assert found.engine == "semopy"
        reached, best = handed[0], found.solution.x
        if "covariates" in options:  # the search has them centred, which moves only the intercepts
            reached, best = (np.delete(x, found.solution.table.free.intercepts[0]) for x in (reached, best))
        assert_allclose(reached, best, rtol=1e-4, atol=1e-6)
        return found

    return fit


@pytest.mark.parametrize("case", CASES)
def test_the_engines_agree(case, by_semopy):
    data, options = CASES[case]
    default, native = by_semopy(data, bounds=BOUNDS, **options), ct.crm(data, bounds=BOUNDS, engine="native", **options)
    assert native.engine == "native"
    assert_allclose(default.params, native.params, rtol=1e-5, atol=1e-7)
    assert_allclose(default.bse, native.bse, rtol=1e-5, atol=1e-7)
    assert_allclose(default.llf, native.llf, rtol=1e-10)


def test_three_items_reach_the_closed_form_with_a_perfect_fit(by_semopy):
    for seed in range(15):
        data = responses(item_table(3).assign(a=[3.2, 5.2, 4.6]), 800, seed)
        s = np.cov(logit(data / 100).T, ddof=0)
        fit = by_semopy(data, bounds=BOUNDS)
        assert_allclose(
            fit.item_params()["alpha"], np.sqrt(s[0, 1] * s[0, 2] * s[1, 2]) / s[[1, 0, 0], [2, 2, 1]], rtol=1e-7
        )
        measures = fit.fit_measures()
        assert measures[["chisq", "df", "rmsea", "cfi", "tli", "chisq_scaled"]].tolist() == [0, 0, 0, 1, 1, 0]
        assert np.isnan(measures["pvalue"])


@pytest.mark.parametrize(
    ("data", "options", "reason"),
    [
        (with_gaps(DATA, 0.1), {}, "missing responses"),
        (DATA.assign(g=[1, 2] * 250), {"group": "g"}, "groups"),
        (heaped(4, 300), {}, "censored"),
        (DATA, {"fixed": item_table(6)[:2]}, "intercepts"),
    ],
)
def test_what_semopy_gets_wrong_goes_to_the_native_engine(data, options, reason):
    assert ct.crm(data, bounds=BOUNDS, **options).engine == "native"
    with pytest.raises(ct.ModelError, match=reason):
        ct.crm(data, bounds=BOUNDS, engine="semopy", **options)


def test_many_items_and_fewer_persons_go_to_the_native_engine():
    items = item_table(80)
    fit = ct.crm(responses(items, 60), bounds=BOUNDS)
    assert fit.engine == "native" and fit.converged
    assert np.corrcoef(fit.item_params()["b"], items["b"])[0, 1] > 0.95
    assert np.isnan(fit.fit_measures()["chisq"]) and "too few persons" in str(fit.summary())


@pytest.mark.parametrize("engine", ["semopy", "native"])
def test_a_zero_residual_variance_is_named_and_scores_stay_finite(engine):
    z = np.random.default_rng(2).multivariate_normal(np.zeros(3), [[1, 0.5, 0.8], [0.5, 1, 0.8], [0.8, 0.8, 1]], 400)
    with pytest.warns(ct.HeywoodWarning, match="'z'.*sample_posterior") as caught:
        fit = ct.crm(pd.DataFrame(expit(z), columns=list("xyz")), bounds=(0, 1), engine=engine)
    assert caught[0].filename == __file__
    assert fit.converged and np.isfinite(fit.theta()).all(axis=None)
    assert fit.item_params()["a_se"].isna().tolist() == [False, False, True]
    assert "HeywoodWarning" in str(fit.summary())


def test_threads_do_not_corrupt_each_other():
    tables = [responses(3 + k % 5, 200, k) for k in range(16)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda data: ct.crm(data, bounds=BOUNDS).llf, tables))
    assert together == [ct.crm(data, bounds=BOUNDS).llf for data in tables]


def test_a_fit_survives_pickling():
    fit = ct.crm(DATA, bounds=BOUNDS)
    fit.summary(), fit.to_semopy()
    copy = pickle.loads(pickle.dumps(fit))
    pd.testing.assert_frame_equal(copy.item_params(), fit.item_params())
    pd.testing.assert_frame_equal(copy.theta(), fit.theta())


def test_importing_is_light_and_fitting_is_silent():
    program = """
import logging, sys
import contirt as ct, pandas as pd
assert not {"semopy", "statsmodels", "matplotlib", "scipy.stats", "joblib"} & set(sys.modules)
items = pd.DataFrame({"a": [1, 2, 1.5], "b": 0, "alpha": 1})
assert ct.crm(ct.Calibration(items, bounds=(0, 1)).simulate(300, random_state=0), bounds=(0, 1)).engine == "semopy"
assert logging.root.handlers == logging.root.filters == []
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")
