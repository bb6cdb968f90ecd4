"""Linear models against the results of lavaan.R. A fit's key is "case-complete|missing-standard|robust"."""

from functools import cache

import pandas as pd
import pytest
from reference.stored import assert_agrees, assert_columns_agree, read_data, read_results
from scipy.stats import chi2

import contirt as ct

STORED = read_results("lavaan")
FITS = STORED["fits"]

SIX = ["x1", "x2", "x3", "x4", "x5", "x6"]
ONE = "theta =~ x1 + x2 + x3 + x4 + x5 + x6\n"
TWO = "f =~ x1 + x2 + x3\ng =~ x4 + x5 + x6\n"
THREE = TWO + "h =~ x7 + x8 + x9\n"
GENERAL = "general =~ x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8 + x9\n"
ORTHOGONAL = "\n".join(["f ~~ 0*g", "f ~~ 0*h", "g ~~ 0*h", "general ~~ 0*f", "general ~~ 0*g", "general ~~ 0*h"])
LEVELS = {"configural": [], "metric": ["alpha"], "scalar": ["alpha", "b"], "strict": ["alpha", "b", "a"]}

CASES = {
    "plain": ("single", {}),
    "weights": ("single", {"weights": "weight"}),
    "clusters": ("single", {"cluster": "school"}),
    "weights_clusters": ("single", {"weights": "weight", "cluster": "school"}),
    "alpha_one": ("single", {"fixed": {"alpha": 1}}),
    **{level: ("groups", {"group": "group", "equal": equal}) for level, equal in LEVELS.items()},
    "partial": ("groups", {"group": "group", "free": {"x2": ["b"], "x4": ["alpha"]}}),
    "residual_pair": ("single", {"model": ONE + "x5 ~~ x6"}),
    "labels": ("single", {"model": "theta =~ 0.8*x1 + l*x2 + l*x3 + x4 + x5 + x6\nx4 ~~ v*x4\nx5 ~~ v*x5"}),
    "two_factors": ("factors", {"model": TWO}),
    "two_factors_groups": ("factors", {"model": TWO, "group": "group"}),
    "bifactor": ("factors", {"model": THREE + GENERAL + ORTHOGONAL}),
    "second_order": ("factors", {"model": THREE + "general =~ f + g + h"}),
    "factor_on_factor": ("factors", {"model": TWO + "g ~ f"}),
    "covariates": ("single", {"covariates": ["age", "girl"]}),
    "mimic": ("single", {"model": ONE + "theta ~ age + girl\nx3 ~ girl"}),
}

# The tolerance of each fit measure, scaled or not. Any other is an "index".
MEASURES = {
    **dict.fromkeys(["npar", "df", "baseline_df"], "count"),
    **dict.fromkeys(["chisq", "baseline_chisq"], "chisq"),
    **dict.fromkeys(["aic", "bic", "bic2"], "llf"),
    "pvalue": "pvalue",
}


@cache
def fitted(key, engine="auto"):
    case, responses, se = key.split("-")
    name, options = CASES[case]
    data = read_data(name if responses == "complete" else f"{name}_missing")
    items = {} if "model" in options else {"items": SIX}
    return ct.crm(data, bounds=(0, 100), se=se, engine=engine, **items, **options)


def having(part):
    return [key for key in FITS if part in FITS[key]]


def matching_rows(table, stored):
    """Our rows and lavaan's, in lavaan's order. A covariance may name its variables either way round."""
    expected = pd.DataFrame(stored)
    grouped = expected["block"].nunique() > 1

    def indexed(rows):
        labels = [
            f"{(' ~~ '.join(sorted([lhs, rhs])) if op == '~~' else f'{lhs} {op} {rhs}')} {block if grouped else ''}"
            for lhs, op, rhs, block in rows[["lhs", "op", "rhs", "block"]].itertuples(index=False)
        ]
        return rows.set_axis(labels)

    table, expected = indexed(table), indexed(expected)
    if "est" in expected:
        # Listing a parameter that is fixed at zero is optional.
        expected = expected[(expected["est"] != 0) | expected.index.isin(table.index)]
    return table.loc[expected.index], expected


@pytest.mark.parametrize("key", FITS)
def test_sem_params_and_likelihood(key):
    fit = fitted(key)
    assert fit.converged
    assert_agrees(fit.llf, FITS[key]["measures"]["logl"], "llf")
    table, expected = matching_rows(fit.sem_params(), FITS[key]["params"])
    assert_columns_agree(table, expected[["est", "se"]])


@pytest.mark.parametrize("key", having("items"))
def test_item_params(key):
    assert_columns_agree(fitted(key).item_params(), FITS[key]["items"])


@pytest.mark.parametrize("engine", ["semopy", "native"])
@pytest.mark.parametrize("case", ["plain", "residual_pair", "two_factors"])
def test_each_engine(case, engine):
    key = f"{case}-complete-standard"
    assert_columns_agree(fitted(key, engine).item_params(), FITS[key]["items"])


@pytest.mark.parametrize("key", FITS)
def test_fit_measures(key):
    measures = fitted(key).fit_measures()
    if "clusters" in key:  # our p-value is then a score test's, and lavaan's is that of the scaled χ²
        measures["pvalue_scaled"] = chi2.sf(measures["chisq_scaled"], measures["df"])
    for lavaan_name, value in FITS[key]["measures"].items():
        name = lavaan_name.replace(".", "_")
        if name != "logl":
            assert_agrees(measures[name], value, MEASURES.get(name.removesuffix("_scaled"), "index"), name)


@pytest.mark.parametrize("method", ["eap", "ml"])
@pytest.mark.parametrize("key", having("scores"))
def test_scores(key, method):
    expected = pd.DataFrame(FITS[key]["scores"][method]).set_index("row")
    assert_agrees(fitted(key).theta(method=method).loc[expected.index, expected.columns], expected, "score")


@pytest.mark.parametrize("key", having("modindices"))
def test_modindices(key):
    table, expected = matching_rows(fitted(key).modindices(), FITS[key]["modindices"])
    for column in ("mi", "epc"):
        assert_agrees(table[column], expected[column], column)


def assert_differences_agree(table, expected):
    assert_agrees(table["chisq_diff"].iloc[1:], expected["chisq_diff"], "chisq")
    assert_agrees(table["pvalue"].iloc[1:], expected["pvalue"], "pvalue")


@pytest.mark.parametrize("key", STORED["ladders"])
def test_invariance(key):
    table = ct.invariance(fitted(key.replace("ladder", "scalar"))).table.loc[list(LEVELS)]
    expected = pd.DataFrame([FITS[key.replace("ladder", level)]["measures"] for level in LEVELS])
    assert_differences_agree(table, STORED["ladders"][key])
    assert_agrees(table["llf"], expected["logl"], "llf")
    assert_agrees(table["df"], expected["df"], "count")
    if key.endswith("standard"):
        for name in ("chisq", "cfi", "rmsea"):
            assert_agrees(table[name], expected[name], MEASURES.get(name, "index"), name)


@pytest.mark.parametrize("key", STORED["ladders"])
def test_compare(key):
    table = ct.compare(*(fitted(key.replace("ladder", level)) for level in LEVELS))
    assert_differences_agree(table, STORED["ladders"][key])
    assert_agrees(table["df_diff"].iloc[1:], STORED["ladders"][key]["df_diff"], "count")
