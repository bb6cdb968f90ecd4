"""Saving and loading calibrations."""

import datetime as dt
import json
import os
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, item_table, responses
from made_up_fits import KINDS, data_of, fit_of
from pandas.testing import assert_frame_equal
from scoring.damage import check_damaged
from scoring.files.write import path_of, results
from strict import assert_allclose

import contirt as ct
from contirt.scoring.storage import VERSION

FIRST = "plain censored inflated heapless unasked covariates factors propagated binary rasch classes"
SECOND = f"{FIRST} groups unlinked rounded group_steps correlated_binary one_class"
KEPT = [path_of(kind, version) for version, kinds in enumerate((FIRST, SECOND), 1) for kind in kinds.split()]
KEPT += [path_of(kind) for kind in KINDS]
NAMES = [
    *(7, 2.5, np.inf, 'é "q"\n', "7", b"\xff", ("wave", (1, None)), frozenset({1}), np.int64(9), np.float32(0.1)),
    *(Decimal("1.10"), Fraction(1, 3), UUID(int=5), dt.date(2020, 1, 2), dt.time(3, 4), pd.Period("2020Q1")),
    *(pd.Timestamp("2020-01-02 03:04", tz="UTC"), dt.timedelta(days=1, microseconds=5), pd.Interval(0, 1), None),
]


def reloaded(calibration, folder):
    calibration.save(folder / "saved.json")
    return ct.load(folder / "saved.json")


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_fit_comes_back_whole(kind, tmp_path):
    before, data = fit_of(kind).calibration, data_of(kind)[:40]
    after = reloaded(before, tmp_path)
    assert results(after, data) == results(before, data)
    assert_frame_equal(after.simulate(20, random_state=0), before.simulate(20, random_state=0))
    assert (after.bounds, after.boundary, after.rounding) == (before.bounds, before.boundary, before.rounding)
    assert after.steps.equals(before.steps)


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.stem)
def test_files_of_every_version_open_whole(path, tmp_path):
    stored = json.loads(path.with_suffix(".expected.json").read_text())
    calibration = ct.load(path)
    found = results(calibration, pd.DataFrame(stored["data"]))
    for name, table in stored["results"].items():
        assert_frame_equal(pd.DataFrame(found[name])[list(table)], pd.DataFrame(table), atol=1e-4, obj=name)
    assert results(reloaded(calibration, tmp_path), pd.DataFrame(stored["data"])) == found


def test_a_gate_that_version_1_put_far_away_becomes_none(tmp_path):
    ct.load(path_of("heapless", 1)).save(tmp_path / "saved.json")
    north, south = json.loads((tmp_path / "saved.json").read_text())["blocks"]
    assert north["extras"][0][0] is not None and south["extras"][0][0] is None


def test_no_stored_file_goes_untested():
    assert set(KEPT) == {path for path in KEPT[0].parent.glob("*.json") if ".expected" not in path.suffixes}


def test_item_names_of_any_type(tmp_path):
    data = responses(len(NAMES), 100).set_axis(pd.Index(NAMES, dtype=object, tupleize_cols=False), axis=1)
    fit = ct.crm(data, bounds=BOUNDS, engine="native")
    after = reloaded(fit.calibration, tmp_path)
    assert list(after.bounds) == NAMES
    assert_frame_equal(after.theta(data.iloc[:, ::-1]), fit.theta())


@pytest.mark.parametrize("labels", [(False, True), (1.5, 2), (("a", 1), ("a", 2)), pd.date_range("2020", periods=2)])
def test_group_labels_of_any_type(labels, tmp_path):
    data = responses(4, 100).assign(g=list(labels) * 50).rename(columns={"g": 0})
    fit = ct.crm(data, bounds=BOUNDS, group=0, equal=[])
    after = reloaded(fit.calibration, tmp_path)
    assert_frame_equal(after.theta(data), fit.theta())
    assert_frame_equal(after.theta(data[1::2].drop(columns=0), block=labels[1]), fit.theta()[1::2])


def test_a_heywood_case_comes_back(tmp_path):
    z = np.random.default_rng(1).multivariate_normal([0] * 3, [[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]], 300)
    with pytest.warns(ct.HeywoodWarning):
        fit = ct.crm(1 / (1 + np.exp(-z)), bounds=(0, 1), engine="native")
    assert_allclose(reloaded(fit.calibration, tmp_path).theta(1 / (1 + np.exp(-z))), fit.theta())


def test_a_failed_save_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    path = tmp_path / "saved.json"
    path.write_text("old")
    with pytest.raises(ct.DataError, match="cannot be saved"):
        ct.Calibration(item_table(1).set_axis([object()]), bounds=BOUNDS).save(path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit_of("plain").calibration.save(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


PLAIN = path_of("plain", 1).read_bytes()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (PLAIN[:-40], "not a whole contirt calibration"),
        (b"\x80\x04", "not a whole"),
        (b"[" * 100_000, "not a whole"),
        (PLAIN.replace(b'"version": 1', b'"version": %d' % (VERSION + 1)), f"version {VERSION + 1}.*Upgrade"),
        (PLAIN.replace(b'"psi"', b'"phi"'), "lacks 'psi'"),
        (PLAIN.replace(b'"binary": false', b'"binary": true'), "not coded 0 and 1"),
    ],
    ids=range(6),
)
def test_another_file_is_refused(content, words, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ct.DataError, match=words):
        ct.load(tmp_path / "file")


def test_a_path_is_needed():
    with pytest.raises(ct.DataError, match="path"):
        ct.load(None)


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.stem)
def test_a_damaged_file_is_refused_or_works(path, tmp_path):
    for seed in range(5):
        check_damaged(path, seed, tmp_path)
