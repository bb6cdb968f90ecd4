import base64
import re
import subprocess
import sys
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, item_table, responses, right_wrong, with_gaps

import contirt as ct


def written(fit, folder, **options):
    fit.report(folder / "report.html", **options)
    return (folder / "report.html").read_text(encoding="utf-8")


def pictures(page):
    return [base64.b64decode(data).decode() for data in re.findall(r"svg\+xml;base64,([^\"]+)", page)]


def prose(page):
    return unescape(re.sub(r"<[^>]+>", "", page))


@pytest.fixture(scope="module")
def fit():
    data = with_gaps(heaped(6, 600), 0.05)
    data["q5"] = ((data["q5"] + data["q4"]) / 2).round()
    data.iloc[17] = [1, 99, 1, 99, 1, 99]
    data.index = [f"patient-{row}" for row in range(600)]
    names = {"q1": "<script>x</script>", "q2": r"$5 or $\frac", "q3": "幸福\x01"}
    return ct.crm(data.rename(columns=names), bounds=BOUNDS, missing_codes=[-9])


@pytest.fixture(scope="module")
def page(fit, tmp_path_factory):
    return written(fit, tmp_path_factory.mktemp("report"))


def test_findings_come_first_and_name_the_dependent_pair(page):
    assert re.findall(r'<h2 id="(\w+)"', page) == ["findings", "tables", "plots", "methods"]
    assert "largest gap is between 'q4' and 'q5'" in prose(page)
    assert "rejects exact fit" in page


def test_methods_record_the_choices(page):
    methods = prose(page.split('id="methods"')[1])
    for choice in ("bounds 0 to 100", "step of 1", "censored", "full-information", "native engine", "robust", "-9"):
        assert choice in methods
    assert f"numpy {np.__version__}" in methods


def test_the_page_needs_no_other_file(page):
    assert all(target.startswith(("#", "data:")) for target in re.findall(r'(?:src|href)="([^"]*)', page))


def test_names_stay_text_in_the_page_and_its_pictures(page):
    assert "<script" not in page and "&lt;script&gt;x" in page
    said = {text for picture in pictures(page) for text in ElementTree.fromstring(picture).itertext()}
    assert {"<script>x</script>", r"$5 or $\frac", "幸福 "} <= said


def test_persons_are_named_only_on_request(fit, page, tmp_path):
    assert "patient-" not in page + "".join(pictures(page))
    assert not any("PathCollection" in picture for picture in pictures(page)), "a scatter of single responses"
    assert "patient-17<" in written(fit, tmp_path, persons=True)


def test_a_mixture_reports_its_classes(tmp_path):
    items = item_table(5)
    data = pd.concat([responses(items, 250), responses(items.assign(b=-3 * items["b"]), 150, 1)], ignore_index=True)
    fit = ct.mixture(data, bounds=BOUNDS, classes=2, equal=[], starts=3, random_state=0)
    text = prose(written(fit, tmp_path))
    assert f"Entropy is {fit.entropy:.2f}" in text and "no chi2 test" in text


def test_a_rasch_fit_to_groups_reports_them(tmp_path):
    data = right_wrong(6, 400).assign(school=["a", "b"] * 200)
    text = prose(written(ct.rasch(data, group="school"), tmp_path))
    assert "Groups were given by 'school'" in text and "logits, ln" not in text


def test_a_fit_to_moments_gives_its_warning_and_says_what_it_cannot_check(tmp_path):
    cov = np.array([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])
    with pytest.warns(ct.HeywoodWarning):
        fit = ct.crm(ct.Responses.from_moments(np.zeros(3), cov, 200, bounds=BOUNDS))
    text = prose(written(fit, tmp_path))
    assert text.index("HeywoodWarning") < text.index("Overall fit")
    assert "Persons. Not checked" in text and "no degrees of freedom" in text


def test_pyplot_the_backend_and_the_style_are_left_alone(tmp_path):
    code = f"""
import sys, matplotlib, contirt as ct
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from made_up import responses
matplotlib.rcParams.update({{"backend": "pdf", "text.usetex": True, "font.size": 30}})
before = dict(matplotlib.rcParams)
ct.crm(responses(3, 100), bounds=(0, 100), engine="native").report("report.html")
assert "matplotlib.pyplot" not in sys.modules and dict(matplotlib.rcParams) == before
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
