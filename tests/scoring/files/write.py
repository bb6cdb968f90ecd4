"""Writes calibration files of the current format version in this folder, from simulated data, and what each must give.

Later releases must go on reading them, so an existing file is never written again. Run
`PYTHONPATH=tests python tests/scoring/files/write.py [KIND...]`; by default it writes every kind that has no file.
"""

import json
import sys
from pathlib import Path

from made_up_fits import KINDS, data_of, fit_of

from contirt.scoring.storage import VERSION


def path_of(kind, version=VERSION):
    return Path(__file__).with_name(f"v{version}-{kind}.json")


def results(calibration, data):
    """What a calibration gives, as plain lists."""
    tables = {
        "eap": calibration.theta(data),
        "ml": calibration.theta(data, method="ml"),
        "given_covariates": calibration.theta(data, covariates=True),
        "items": calibration.item_params(),
        "expected": calibration.expected_score([-1.0, 0.5]),
    }
    return {name: as_lists(table) for name, table in tables.items()}


def as_lists(table):
    return {name: column.astype(object).where(column.notna(), None).tolist() for name, column in table.items()}


def write(kind):
    calibration, data = fit_of(kind).calibration, data_of(kind)[:8]
    expected = {"data": as_lists(data), "results": results(calibration, data)}
    with path_of(kind).with_suffix(".expected.json").open("x") as file:
        print(json.dumps(expected), file=file)
    calibration.save(path_of(kind))


if __name__ == "__main__":
    for kind in sys.argv[1:] or [kind for kind in KINDS if not path_of(kind).exists()]:
        write(kind)
