import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, item_table, responses, with_gaps
from made_up_fits import KINDS, data_of, fit_of
from report_pages import CODE, findings, pictures, prose, undrawn, written

import contirt as ct
from contirt.output.report.messages import cause, plain_sentences

HOSTILE = {"q1": "<script>x</script>", "q2": r"$5 or $\frac", "q3": "幸福\x01"}
DRAWN = {"factors", "moderated", "classes_in_groups", "levels", "rasch", "unasked"}


@pytest.fixture(scope="module")
def fit():
    data = with_gaps(heaped(6, 600), 0.05)
    data["q5"] = ((data["q5"] + data["q4"]) / 2).round()
    data.iloc[17] = [1, 99, 1, 99, 1, 99]
    data.index = [f"patient-{row}" for row in range(600)]
    return ct.crm(data.rename(columns=HOSTILE), bounds=BOUNDS, missing_codes=[-9])


@pytest.fixture(scope="module")
def page(fit, tmp_path_factory):
    return written(fit, tmp_path_factory.mktemp("report"), title="<i>Mood</i> & $x$ {{ 1 }} \ud800")


def test_findings_come_first_and_have_the_fit_s_numbers(fit, page):
    headings, text, measures = re.findall(r'<h2 id="([\w-]+)"', page), findings(page), fit.fit_measures()
    assert (headings[0], headings[-1]) == ("findings", "methods")
    assert f"Reliability is {fit.reliability()['empirical']:.2f}" in text
    assert f"CFI is {measures['cfi_robust']:.3f}" in text and f"χ² = {measures['chisq_scaled']:.1f}" in text
    assert "finds clear departures" in text and "largest gap is between “q4” and “q5”" in text


def test_methods_record_the_choices(page):
    methods = prose(page.split('id="methods"')[1])
    for choice in ("censored", "Full-information", "robust", "“-9”", f"numpy {np.__version__}"):
        assert choice in methods
    assert "0 to 100, step 1" in page


def test_the_page_needs_no_other_file_and_its_links_lead_somewhere(page):
    targets = re.findall(r'(?:src|href)="([^"]*)', page)
    assert all(target.startswith("data:") or f'id="{target[1:]}"' in page for target in targets)


def test_names_and_the_title_stay_text(page):
    assert "<script" not in page and "&lt;script&gt;x" in page
    assert page.count("&lt;i&gt;Mood&lt;/i&gt; &amp; $x$ {{ 1 }}") == 2 and "\x01" not in page
    said = {text for picture in pictures(page) for text in ElementTree.fromstring(picture).itertext()}
    assert {"<script>x</script>", r"$5 or $\frac", "幸福 "} <= said


@pytest.mark.parametrize("title", [3, ["a"], "", " ", b"x"])
def test_a_title_must_be_text(fit, tmp_path, title):
    with pytest.raises(ct.ModelError, match=r"title= is .* Give the heading as text"):
        fit.report(tmp_path / "report.html", title=title)
    assert not list(tmp_path.iterdir())


def test_persons_are_named_only_on_request(fit, page, tmp_path):
    assert "patient-" not in page + "".join(pictures(page))
    assert not any("PathCollection" in picture for picture in pictures(page)), "a scatter of single responses"
    assert "patient-17<" in undrawn(fit, tmp_path, persons=True)


def test_clusters_are_not_named(tmp_path):
    data = data_of("levels").assign(id=lambda data: "client-" + data["id"].astype(str)).drop(columns=["age", "noise"])
    fit = ct.multilevel(data, cluster="id", bounds=BOUNDS)
    text = prose(undrawn(fit, tmp_path))
    assert "client-" not in text and f"{fit.icc()['theta']:.0%} of the variation in scores lies between" in text


def test_an_average_of_very_few_responses_is_withheld(tmp_path):
    data = responses(12, 200)
    data["q12"] = [*[77.7, 77.7, 11.1], *[np.nan] * 197]
    text = prose(undrawn(ct.crm(data, bounds=BOUNDS, pool=True), tmp_path))
    assert "55.5" not in text and f"{data['q1'].mean():.1f}" in text and "borrow from each other" in text
    assert "55 pairs" in text, "the pairs with that item are too thin to judge"


@pytest.mark.parametrize("kind", KINDS)
def test_no_kind_of_fit_shows_code(kind, tmp_path):
    page = (written if kind in DRAWN else undrawn)(fit_of(kind), tmp_path)
    assert not CODE.findall(prose(page)) and "Reliability" in findings(page)


STRUCTURAL = {
    "paths": lambda data: ct.sem(data, "q1 ~ a*q2\nq3 ~ b*q1\nboth := a*b", bounds={}),
    "factors": lambda data: ct.sem(data, "f =~ q1 + q2 + q3\ng =~ q4 + q5 + q6\ng ~ f", bounds=BOUNDS),
    "growth": lambda data: ct.growth(data, "i =~ 1*q1 + 1*q2 + 1*q3\ns =~ 0*q1 + 1*q2 + 2*q3", bounds=BOUNDS),
    "exploratory": lambda data: ct.efa(data.drop(columns="age"), bounds=BOUNDS, factors=[2]).fits[2],
}


@pytest.mark.filterwarnings("ignore::contirt.HeywoodWarning")
@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ("paths", "“both” is"),
        ("factors", "“f” is positively related to “g”"),
        ("growth", "“s” is"),
        ("exploratory", "geomin"),
    ],
)
def test_structural_models(kind, said, tmp_path):
    text = prose(undrawn(STRUCTURAL[kind](data_of("factors")), tmp_path))
    assert said in text and not CODE.findall(text)


def test_groups_are_compared_with_the_right_sign(tmp_path):
    theta = np.random.default_rng(0).normal(size=400) - 0.8 * (np.arange(400) % 2)
    fit = ct.crm(responses(5, 400, theta=theta).assign(arm=["<a>", "ב"] * 200), bounds=BOUNDS, group="arm")
    row, text = fit.mean_differences().iloc[0], findings(undrawn(fit, tmp_path))
    size, upper, lower = -row[["effect_size", "effect_size_lower", "effect_size_upper"]]
    assert f"{size:.2f} SD higher for “<a>” than for “\u2068ב\u2069” (95% interval {lower:.2f} to {upper:.2f})" in text
    assert "The groups differ" in text and "no obstacle" in text


def test_groups_linked_by_labels_through_a_marker_that_runs_the_other_way(tmp_path):
    data = responses(4, 300).assign(g=["a", "b"] * 150, q1=lambda table: sum(BOUNDS) - table["q1"])
    model = "f =~ q1 + a*q2 + b*q3 + c*q4; q1 ~ i*1; q2 ~ j*1; q3 ~ k*1; f ~ c(0, NA)*1"
    text = findings(undrawn(ct.sem(data, model, group="g", bounds=BOUNDS), tmp_path))
    assert "rests on the parameters that the model ties" in text and "the score is upside down" in text


def test_unlinked_groups_are_not_compared(tmp_path):
    text = prose(undrawn(fit_of("unlinked"), tmp_path))
    assert "groups cannot be compared" in text and "SD higher" not in text and "Differences in the average" not in text


def test_a_mixture_reports_its_classes(tmp_path):
    fit = fit_of("classes")
    text, chances = findings(undrawn(fit, tmp_path)), fit.class_probabilities()
    assert f"entropy {fit.entropy:.2f}" in text and "no χ² test" in text
    item, mean = re.search(r"Average responses differ most on “(\w+)”: .*?([\d.]+) in class 1", text).groups()
    assert mean == f"{np.average(data_of('classes')[item], weights=chances.iloc[:, 0]):.1f}"


def test_an_item_runs_against_the_others_only_if_it_was_not_reversed(tmp_path):
    data = responses(5, 200).assign(q2=lambda data: 100 - data["q2"])
    assert "For “q2”, higher responses go with lower" in findings(undrawn(ct.crm(data, bounds=BOUNDS), tmp_path))
    text = prose(undrawn(ct.crm(data, bounds=BOUNDS, reverse="q2"), tmp_path))
    assert "against the others" not in text and "responses to “q2” were reversed" in text


def test_a_test_without_a_p_value_gets_no_verdict(tmp_path):
    fit = ct.crm(responses(5, 300).assign(c=np.arange(300) % 3), bounds=BOUNDS, cluster="c")
    assert fit.fit_measures()[["pvalue", "pvalue_scaled"]].isna().tolist() == [False, True]
    text = findings(undrawn(fit, tmp_path))
    assert "has no p-value here" in text and "test of exact fit finds" not in text
    assert "only 3 clusters" in text


def test_comments_in_the_model_stay_with_the_analyst(tmp_path):
    data = responses(4, 200).rename(columns={"q4": "q#4"})
    page = undrawn(ct.sem(data, "f =~ q1 + q2 + # private\n q3 + `q#4` ! private", bounds=BOUNDS), tmp_path)
    assert "private" not in page and "q3 + `q#4`" in page


def test_a_fit_that_did_not_converge_has_no_findings(tmp_path):
    fit = fit_of("groups")
    stopped = replace(fit.solution, converged=False, information=-fit.solution.information)
    page = undrawn(type(fit)(stopped), tmp_path)
    assert "did not converge" in findings(page) and "Reliability" not in findings(page)
    assert not CODE.findall(prose(page))


def test_a_fit_to_moments_gives_its_warning_and_says_what_it_cannot_check(tmp_path):
    cov = pd.DataFrame([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]], *[["it's, so. ct.x()", "b", "c"]] * 2)
    with pytest.warns(ct.HeywoodWarning):
        fit = ct.crm(ct.Responses.from_moments(np.zeros(3), cov, 200, bounds=BOUNDS))
    text = findings(written(fit, tmp_path))
    assert text.index("The residual variance of “it's, so. ct.x()” reached zero.") < text.index("Reliability")
    assert text.count("Not checked") == 2 and "no degrees of freedom" in text and "pool" not in text


def test_advice_in_python_stays_in_the_summary(tmp_path):
    data = responses(item_table(6), 600).round()
    fit = ct.crm(data.mask(np.random.default_rng(0).random(data.shape) < 0.15, 50), bounds=BOUNDS)
    text = prose(undrawn(fit, tmp_path))
    assert "heaps=[50]" in str(fit.summary()) and "pile up on 50" in text and not CODE.findall(text)


def test_messages_lose_their_code_and_keep_their_names():
    note = r"Item 'a_b. c=\\d' has no test. Only one start: raise starts=. See item_fit(). theta's chi2 is large."
    assert plain_sentences(note) == [r"Item “a_b. c=\d” has no test.", "Only one start.", "The score's χ² is large."]
    assert cause("theta predicts 'x, so y' without error, so drop it.") == "The score predicts “x, so y” without error."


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
