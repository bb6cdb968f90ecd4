"""The summary and the report of a fit to a Dask frame."""

import dask.dataframe as dd
import pytest
from made_up import BOUNDS
from made_up_fits import KINDS, fit_of
from report_pages import CODE, findings, prose, undrawn, written

from contirt.data import frames
from contirt.data.partitioned import responses as partitioned


def in_partitions(kind):
    estimator, data, options = KINDS[kind]
    return estimator(dd.from_pandas(data, npartitions=2), bounds=BOUNDS, **options)


def test_a_small_frame_gives_what_pandas_gives(tmp_path):
    fit, expected = in_partitions("censored"), fit_of("censored")
    assert findings(undrawn(fit, tmp_path)) == findings(undrawn(expected, tmp_path))
    assert (fit.summary().notes, list(fit.summary().tables)) == (
        expected.summary().notes,
        list(expected.summary().tables),
    )


@pytest.mark.parametrize(("kind", "unchecked"), [("inflated", 3), ("classes", 3), ("moderated", 2)])
def test_a_frame_that_cannot_be_gathered_says_what_is_not_checked(kind, unchecked, monkeypatch, tmp_path):
    for module in (partitioned, frames):
        monkeypatch.setattr(module, "MOST_GATHERED", 0)
    fit = in_partitions(kind)
    text = prose(written(fit, tmp_path))
    assert "300 persons" in text and text.count("the data are too large") == unchecked and not CODE.findall(text)
    assert "Item parameters" in fit.summary().tables and "Item parameters" in text
