"""Printed text is ASCII, so that it passes through a pipe of any encoding."""

import warnings

import pytest
from made_up import BOUNDS, item_table, responses
from made_up_fits import KINDS, data_of, fit_of

import contirt as ct


def beyond_ascii(*results):
    return [line for each in results for line in f"{each}\n{each!r}".splitlines() if not line.isascii()]


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_of_every_kind(kind):
    fit = fit_of(kind)
    assert not beyond_ascii(fit, fit.summary(), fit.calibration, fit.plot, fit.item_params())


RESULTS = {
    "fit_measures": lambda: fit_of("censored").fit_measures(),
    "invariance": lambda: ct.invariance(fit_of("groups")),
    "dif": lambda: ct.dif(fit_of("groups")),
    "align": lambda: ct.align(fit_of("unlinked")),
    "link": lambda: ct.link(fit_of("plain").calibration, fit_of("binary").calibration),
    "bootstrap": lambda: ct.bootstrap(fit_of("plain"), replicates=40, random_state=0),
    "sensitivity": lambda: ct.sensitivity(fit_of("censored")),
    "select_classes": lambda: ct.select_classes(fit_of("one_class"), classes=[1, 2], replicates=0, random_state=0),
    "distal": lambda: fit_of("classes").distal(data_of("classes")["age"]),
    "clusters": lambda: ct.crm(responses(4, 200).assign(c=[*range(10)] * 20), bounds=BOUNDS, cluster="c").summary(),
}


@pytest.mark.parametrize("result", RESULTS.values(), ids=RESULTS)
def test_other_results(result):
    assert not beyond_ascii(result())


def test_warnings_and_the_summary_that_repeats_them():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ct.ContirtWarning)
        fit = ct.crm(responses(item_table(4).assign(a=[30.0, 1, 1, 1]), 60, 2), bounds=BOUNDS)
    assert caught and not beyond_ascii(fit.summary(), *(each.message for each in caught))
