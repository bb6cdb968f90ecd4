"""Occasions and two levels against the results of units.R."""

import pandas as pd
import pytest
from reference.stored import assert_agrees, assert_columns_agree, read_data, read_results

import contirt as ct

RESULTS = read_results("units")
ITEMS = ["x1", "x2", "x3", "x4"]


def assert_same_fit(fit, expected, same_variables=True):
    found, measures = fit.fit_measures(), expected["measures"]
    if same_variables:
        assert_agrees(fit.llf, expected["llf"], "llf")
    assert found["df"] == measures["df"]
    assert_agrees(found["chisq"], measures["chisq"], "chisq")
    assert_agrees(found["rmsea"], measures["rmsea"], "index")


@pytest.mark.parametrize("name, growth", [("free", None), ("growth", "linear")])
def test_occasions_are_the_wide_model(name, growth):
    fit = ct.longitudinal(
        read_data("units_waves"), person="id", time="time", items=ITEMS, bounds=(0, 100), growth=growth
    )
    assert_same_fit(fit, RESULTS[name])
    assert_agrees(fit.fit_measures()["chisq_scaled"], RESULTS[name]["measures"]["chisq.scaled"], "chisq")
    expected = pd.DataFrame(RESULTS[name]["params"]).query("op != '=='")
    expected = expected.replace({r"^(x\d)_(\d)$": r"\1[\2]", r"^t(\d)$": r"theta[\1]"}, regex=True)
    both = expected.merge(fit.sem_params(), "left", ["lhs", "op", "rhs"], suffixes=("_r", ""))
    assert_columns_agree(both, {"est": both["est_r"], "se": both["se_r"]})


@pytest.mark.parametrize("name", [*RESULTS["texts"], "gaps"])
def test_texts_of_two_levels(name):
    expected, text = RESULTS["levels"].get(name, RESULTS["gaps"]), RESULTS["texts"].get(name)
    data = read_data("units_rows" if text else "units_rows_gaps")
    text = text or RESULTS["texts"]["covariates"]
    # lavaan's two-level sandwich lacks the factor for few clusters.
    se, factor = ("robust", (80 / 79) ** 0.5) if name == "shared" else ("standard", 1.0)
    fit = ct.sem(data, text, bounds={item: (0, 100) for item in ITEMS if item in text}, cluster="id", se=se)
    assert_same_fit(fit, expected, name != "paths")  # its llf is of the covariates too
    both = pd.DataFrame(expected["params"]).query("se > 0 and lhs not in ['age', 'stress']")
    if name == "paths":  # lavaan's x2 covaries with the covariates, and ours is regressed on them
        both = both.query("lhs != 'x2' and op != '~1'")
    both = both.merge(fit.sem_params(), "left", ["lhs", "op", "rhs", "level"], suffixes=("_r", ""))
    assert_columns_agree(both, {"est": both["est_r"], "se": both["se_r"] * factor})


def test_the_multilevel_preset_is_the_text_with_shared_loadings():
    fit = ct.multilevel(read_data("units_rows"), cluster="id", items=ITEMS, bounds=(0, 100))
    assert_same_fit(fit, RESULTS["levels"]["shared"])
    between = pd.DataFrame(RESULTS["levels"]["shared"]["params"]).query("lhs == rhs == 'm'")["est"].item()
    assert_agrees(fit.icc()["theta"], between / (1 + between), "estimate")
