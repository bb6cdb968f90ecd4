"""Tables as pandas returns them from files as people save them: the clean result, or the cause."""

from io import StringIO

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, responses
from strict import assert_allclose

import contirt as ct

DATA = responses(4, 40).round(1)
TEXT = DATA.to_csv(index=False, lineterminator="\n")
LINES = TEXT.splitlines(keepends=True)


def loaded(text, **options):
    return pd.read_csv(StringIO(text), **options)


def fit(data, **options):
    return ct.crm(data, bounds=BOUNDS, engine="native", **options)


def with_blank_row(data):
    return pd.concat([data[:3], pd.DataFrame(np.nan, ["blank"], data.columns), data[3:]])


def labelled(column, label):
    """As `read_spss` gives a variable of which only some values have labels."""
    return column.astype(object).mask(column == column.max(), label).astype("category")


@pytest.mark.parametrize(
    "data",
    [
        loaded(TEXT.replace(",", " , ")),
        loaded(TEXT.replace(",", " , "), dtype=str),
        loaded("".join([*LINES[:5], ",,,\n", *LINES[5:], ",,,\n"])),
        loaded("".join([*LINES[:5], ",,,\n", *LINES[5:]]), keep_default_na=False),
        DATA.set_axis(["1.1", "1.2", "1.10", "2.1"], axis=1),
    ],
)
def test_harmless_forms_give_the_clean_result(data):
    assert_allclose(fit(data).params, fit(DATA).params, rtol=1e-6)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (loaded(DATA.to_csv(index=False, sep=";", decimal=","), sep=";"), "decimal=','"),
        (loaded(DATA.to_csv(index=False, sep=";")), "sep=';'"),
        (loaded(DATA.to_csv(index=False, sep="\t")), r"sep='\\t'"),
        (loaded(DATA.to_csv()), "'Unnamed: 0'.*index_col=0"),
        (loaded(TEXT.replace("\n", ",\n")), "'Unnamed: 4'.*empty column"),
        (loaded("Spring scores,,,\n" + TEXT), "title.*skiprows="),
        (loaded("Spring scores\n" + TEXT), "title.*skiprows="),
        (loaded("sep=,\n" + TEXT), "skiprows=1"),
        (pd.concat([DATA, DATA.mean().to_frame("Average").T]), "'Average', looks like a summary"),
        (loaded(TEXT + TEXT), "repeats the header"),
        (loaded("".join(LINES[1:])), "header=None"),
        (with_blank_row(DATA.assign(pupil=np.arange(1, 41))), "'pupil' counts the rows"),
        (DATA.assign(pupil=np.random.default_rng(0).permutation(40) + 11), "'pupil' counts the rows"),
        (DATA.assign(ID=np.arange(40) * 2), "'ID' looks like an identifier"),
        (DATA.assign(q2=labelled(DATA["q2"], "Very warm")), "'Very warm'.*convert_categoricals=False"),
    ],
)
def test_a_misread_file_is_refused_with_its_cause(data, words):
    with pytest.raises(ct.DataError, match=words):
        fit(data)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TEXT.replace(",", ", "), "' q2'"),
        (TEXT.replace(",", ";"), "sep=';'"),
        (LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"), "index_col=False"),
        ("Spring scores,,,\n" + TEXT, "skiprows="),
    ],
)
def test_the_cause_is_named_when_items_are_named_and_when_scoring(text, words):
    with pytest.raises(ct.DataError, match=words):
        fit(loaded(text), items=list(DATA))
    with pytest.raises(ct.DataError, match=words):
        fit(DATA).theta(loaded(text))


def test_a_measurement_with_value_labels_is_not_dummy_coded():
    age = labelled(pd.Series(np.arange(40.0) % 4 + 20), "Refused")
    with pytest.raises(ct.DataError, match=r"'age' has 'Refused'.*convert_categoricals=False"):
        fit(DATA.assign(age=age), covariates="age")
