"""What lavaan made of `syntax("lavaan")`, as stored by exported.R, against the fits that wrote the texts."""

import re

import pandas as pd
import pytest
from reference.exported import CASES, case
from reference.stored import assert_agrees, assert_columns_agree, read_results

from contirt.output.recipes import safe_names

FITS = read_results("exported")["fits"]


@pytest.mark.parametrize("name", CASES)
def test_the_text_is_the_one_that_lavaan_ran(name):
    def without_starts(text):
        return re.sub(r"start\([^)]*\)", "", text).strip()

    assert without_starts(case(name)[1].syntax("lavaan")) == without_starts(FITS[name]["text"])


@pytest.mark.parametrize("name", CASES)
def test_lavaan_gave_the_same_estimates(name):
    fit, stored = case(name)[1], FITS[name]
    for measure, quantity in {"logl": "llf", "chisq": "chisq", "df": "count", "ntotal": "count"}.items():
        assert_agrees(fit.fit_measures()[measure], stored["measures"][measure], quantity, measure)
    names = {variable.name: safe for variable, safe in safe_names(fit.solution).items()} | {"": ""}
    blocks = {block: place for place, block in enumerate(fit.solution.table.blocks, 1)}
    ours, key = fit.sem_params(), ["lhs", "op", "rhs", "block"]
    ours = ours.assign(lhs=ours["lhs"].map(names), rhs=ours["rhs"].map(names), block=ours["block"].map(blocks))
    ours, theirs = ours.set_index(key), pd.DataFrame(stored["params"]).set_index(key)
    assert (theirs.drop(ours.index)["est"] == 0).all()
    assert_columns_agree(ours, theirs.loc[ours.index])
