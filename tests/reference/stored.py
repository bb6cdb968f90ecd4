"""The simulated data, the results that R gave for them, and how closely each quantity must agree."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from strict import assert_allclose

HERE = Path(__file__).parent

# (relative, absolute). They allow for the precision of R's optimisers and numerical Hessians.
TOLERANCES = {
    "estimate": (1e-4, 5e-5),
    "se": (5e-4, 1e-6),
    "llf": (0, 1e-4),
    "chisq": (2e-4, 2e-4),
    "pvalue": (0, 1e-4),
    "index": (0, 5e-5),
    "count": (0, 0),
    "score": (0, 1e-4),
    "mi": (1e-3, 1e-3),
    "epc": (1e-3, 2e-5),
}


def read_data(name):
    return pd.read_csv(HERE / "data" / f"{name}.csv")


def read_results(name):
    return json.loads((HERE / "results" / f"{name}.json").read_text())


def assert_agrees(actual, expected, quantity, label=""):
    rtol, atol = TOLERANCES[quantity]
    actual, expected = np.asarray(actual, dtype=float), np.asarray(expected, dtype=float)
    assert_allclose(actual, expected, rtol=rtol, atol=atol, err_msg=label or quantity)


def assert_columns_agree(table, expected):
    """Compare estimates and standard errors. A fixed parameter's error may be given as 0 or NaN."""
    for column, values in expected.items():
        if column == "se" or column.endswith("_se"):
            assert_agrees(table[column].fillna(0), values, "se", column)
        else:
            assert_agrees(table[column], values, "estimate", column)
