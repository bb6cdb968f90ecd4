"""Stratified designs against the results of survey.R."""

import pandas as pd
import pytest
from reference.stored import assert_columns_agree, read_data, read_results

import contirt as ct

RESULTS = read_results("survey")
DATA = read_data("single").join(pd.DataFrame(RESULTS["design"]))
pytestmark = pytest.mark.parametrize("design", RESULTS["fits"])


def fitted(data, design, model="x1 ~ age + girl", **options):
    cluster = "psu" if design == "clusters" else None
    return ct.sem(data, model, bounds={"x1": (0, 100)}, weights="weight", cluster=cluster, strata="stratum", **options)


def coefficients(fit):
    table = fit.sem_params().query("lhs == 'x1'")
    return pd.concat([table.query("op == '~1'"), table.query("op == '~'")])


def test_a_regression_and_its_degrees_of_freedom(design):
    fit, expected = fitted(DATA, design), RESULTS["fits"][design]
    assert_columns_agree(coefficients(fit), expected["regression"])
    assert fit.t_test(fit.params.index[-1] + " = 0").df_denom == pytest.approx(expected["df"])


@pytest.mark.parametrize("column, value", [("weight", 0), ("age", None)])
def test_rows_that_are_left_out_make_a_subset(design, column, value):
    fit = fitted(DATA.assign(**{column: DATA[column].where(DATA["kept"], value)}), design)
    assert_columns_agree(coefficients(fit), RESULTS["fits"][design]["subset"])


def test_groups_are_domains(design):
    fit = fitted(DATA, design, "x1 ~ 1", group="girl", reference=0)
    assert_columns_agree(coefficients(fit), RESULTS["fits"][design]["domains"])
