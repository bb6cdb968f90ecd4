"""`ct.efa` against `lavaan::efa`, as stored by sem.R."""

from functools import cache

import pytest
from reference.sem_texts import EXPLORATIONS, table
from reference.stored import read_results
from reference.stored_sem import assert_measures_agree, assert_rows_agree, keyed

import contirt as ct

FITS = read_results("sem_efa")["fits"]


@cache
def fitted(name):
    given = EXPLORATIONS[name]
    return ct.efa(table(given["data"]), bounds={}, **given["options"]).fits[given["options"]["factors"]]


@pytest.mark.parametrize("name", EXPLORATIONS)
def test_rotated_parameters(name):
    """The factors also come in lavaan's order, with its signs."""
    assert fitted(name).converged
    assert_rows_agree(keyed(fitted(name).sem_params(standardized=True), False), FITS[name]["params"])


@pytest.mark.parametrize("name", EXPLORATIONS)
def test_fit_measures(name):
    assert_measures_agree(fitted(name).fit_measures(), FITS[name]["measures"])
