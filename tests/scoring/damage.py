"""Damages saved calibrations at random. Each must be refused in clear words, or else work throughout.

The tests try a few seeds for each file. For a range of seeds, run
`PYTHONPATH=tests python tests/scoring/damage.py FIRST LAST [FILE...]`.
"""

import json
import sys
import tempfile
import traceback
import warnings
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd

import contirt as ct

FILES = sorted(path for path in Path(__file__).with_name("files").glob("*.json") if ".expected" not in path.suffixes)
NUMBERS = [0, 1, -1, 2, 3, 7, 0.5, -0.5, 30.0, -30.0, 1e3, 1e6, 1e-6, 1e-12, 1e20, 1e-30, 1e90, 10**12, 10**400]
ODDITIES = [None, True, False, "", "q1", "theta", "id", "censored", "inflated", "half_step", np.nan, np.inf, [], {}]
TYPES = ["tuple", "frozenset", "float", "decimal", "fraction", "uuid", "timestamp", "timedelta", "period", "interval"]


def places(holder, trail=()):
    """Each value's holder and key, with the names of the fields that lead to it."""
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        fields = (*trail, key if isinstance(key, str) else None)
        yield fields, holder, key
        if isinstance(holder[key], list | dict):
            yield from places(holder[key], fields)


def damage(document, random):
    """Change one value. Every field is as likely, however many numbers it holds."""
    found = list(places(document))
    field = random.choice(list(dict.fromkeys(fields for fields, *_ in found)))
    _, holder, key = random.choice([place for place in found if place[0] == field])
    old, kind = holder[key], random.random()
    if kind < 0.5 and isinstance(old, bool):
        holder[key] = not old
    elif kind < 0.7 and isinstance(old, int | float):
        holder[key] = random.choice(NUMBERS[:-1]) * random.choice([1, old if abs(old) < 1e100 else 1])
    elif kind < 0.4 and isinstance(old, list) and old:
        holder[key] = random.choice([old[::-1], old[1:], [*old, deepcopy(old[-1])], old[:1] * len(old)])
    elif kind < 0.75:  # from the same field of any file, or else from any field
        others = list(places(json.loads(random.choice(FILES).read_text())))
        _, source, name = random.choice([place for place in others if place[0] == field] or others)
        holder[key] = source[name]
    elif kind < 0.8:
        del holder[key]
    else:
        typed = {"type": random.choice(TYPES), "value": random.choice([*NUMBERS, "nan", "NaT", "sNaN", [1, 2], []])}
        holder[key] = deepcopy(random.choice([*NUMBERS, *ODDITIES, *[typed] * 8]))


def check_damaged(original, seed, folder):
    random, document = Random(f"{original.stem} {seed}"), json.loads(original.read_text())
    for _ in range(random.choice([1, 1, 1, 2])):
        damage(document, random)
    (path := folder / "damaged.json").write_text(json.dumps(document))
    try:
        calibration = ct.load(path)
    except ct.DataError as error:
        assert "damaged.json" in str(error)
        return
    check_works(calibration, pd.DataFrame(json.loads(original.with_suffix(".expected.json").read_text())["data"]))
    calibration.save(path)
    assert repr(ct.load(path)) == repr(calibration)


def check_works(calibration, data):
    """What every calibration can do gives numbers. What depends on its kind, or on `data`, may be refused."""
    check_numbers(calibration.theta(calibration.simulate(4, random_state=0)))
    assert len(calibration.steps) == len(calibration.bounds) and "Calibration" in repr(calibration)
    calibration.item_params()
    for curve in (calibration.expected_score(0.0), calibration.information(0.0), calibration.prob_at_least(1, 0.0)):
        assert not np.isinf(curve).any() and list(curve.notna()) == list(calibration.model.available[0])
    first, second = (list(calibration.bounds) * 2)[:2]
    for method in (
        lambda: calibration.theta(data, covariates=True),
        lambda: calibration.theta(data, method="ml").dropna(),
        lambda: calibration.theta(data, level="cluster"),
        lambda: calibration.scale_scores(data, items=[first]),
        lambda: calibration.class_probabilities(data),
        lambda: calibration.change(data, source=0, target=1).dropna(),
        lambda: calibration.trajectories(data),
        lambda: calibration.equate([np.mean(calibration.bounds[first])], source=first, target=second).to_frame(),
        lambda: calibration.at({"age": 1}).theta(data),
    ):
        with suppress(ct.DataError, ct.ModelError):
            check_numbers(method())


def check_numbers(table):
    answered = table[table["n_items"] > 0] if "n_items" in table else table
    assert np.isfinite(answered.drop(columns="block", errors="ignore")).all(axis=None)


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
            for file in [*map(Path, sys.argv[3:])] or FILES:
                try:
                    check_damaged(file, seed, Path(scratch))
                except Exception:
                    print(file.name, seed, traceback.format_exc(limit=-2), flush=True)
