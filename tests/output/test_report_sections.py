"""The sections that `include=` adds."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, item_table, responses
from made_up_fits import data_of, fit_of
from made_up_units import panel
from report_pages import CODE, findings, pictures, prose, undrawn, written

import contirt as ct


@pytest.fixture(scope="module")
def data():
    data = responses(6, 500).assign(arm=["a", "<b>"] * 250, age=np.random.default_rng(1).normal(size=500))
    data.loc[data["arm"] == "<b>", "q3"] *= 0.7
    return data


def fitted(data, **options):
    return ct.crm(data, bounds=BOUNDS, items=list(data.filter(like="q")), **options)


@pytest.fixture(scope="module")
def fit(data):
    return fitted(data, group="arm", reference="a")


@pytest.fixture(scope="module")
def ladder(fit):
    return ct.invariance(fit)


def test_invariance_and_dif(fit, ladder, tmp_path):
    scan = ct.dif(fit)
    page = written(fit, tmp_path, include=[ladder, scan])
    text, effect = findings(page), scan.table.loc["q3", "effect"]
    assert "The items do not measure alike across the groups by “arm”" in text and "needs caution" in text
    assert effect < 0 and f"“q3” average {-effect:.1f} points lower for “<b>” than for “a”" in text
    assert "Configural" in page and "with Holm’s correction" in page
    assert "<b>" not in page and not CODE.findall(prose(page))


@pytest.mark.parametrize(
    ("pvalues", "cfi", "said"),
    [
        ([0.5, 0.5, 0.0], [1, 1, 1, 0.9], "So average scores can be compared"),
        ([0.5, 0.01, 0.5], [1, 1, 0.995, 0.995], "nearly alike"),
        ([0.01, 0.5, 0.5], [1, 0.9, 0.9, 0.9], "do not measure alike"),
        ([0.5, 0.01, 0.5], np.nan, "do not measure alike"),
        ([0.5, np.nan, 0.5], 1.0, "could not be settled"),
        ([0.5, 0.5, 0.5], [1, 1, 0.95, 0.95], "CFI drops by more"),
    ],
)
def test_the_verdict_on_invariance_follows_the_table(fit, ladder, tmp_path, pvalues, cfi, said):
    table = ladder.table.assign(pvalue=[np.nan, *pvalues], cfi=cfi, cfi_robust=cfi)
    assert said in findings(undrawn(fit, tmp_path, include=replace(ladder, table=table)))


@pytest.mark.parametrize("count", [9, 19])
def test_too_few_permutations_do_not_pass_for_invariance(fit, count, tmp_path):
    text = prose(undrawn(fit, tmp_path, include=ct.invariance(fit, permutations=count, random_state=0)))
    assert "do not measure alike" in text and (f"from {count} permutations" in text) == (count == 19)


@pytest.mark.parametrize("kind", ["moderated", "unasked"])
def test_other_comparisons(kind, tmp_path):
    fit = fit_of(kind)
    text = prose(undrawn(fit, tmp_path, include=[ct.invariance(fit), ct.dif(fit)]))
    assert "Whether the items measure alike" in text and "Differences in each item" in text and not CODE.findall(text)


def test_dif_by_covariates_pooling_permutations_and_other_levels(data, fit, tmp_path):
    scans = [
        ct.dif(fitted(data, covariates=["arm", "age"]), adjust="fdr_bh"),
        ct.dif(fitted(data, group="arm", pool=True), adjust="none", level=0.9),
        ct.dif(fit, anchors=["q1", "q2"], permutations=39, random_state=0),
    ]
    text = prose(undrawn(fitted(data), tmp_path, include=scans))
    assert "higher for persons whose “arm” is “a” than for persons whose “arm” is “<b>”" in text
    for method in ("Hochberg", "score tests with no correction", "The level was not 0.05", "from 39 permutations"):
        assert method in text
    assert not CODE.findall(text)


def test_class_selection(tmp_path):
    fit = fit_of("one_class")
    found = ct.select_classes(fit, classes=[1, 2], starts=1, random_state=0)
    assert "starts=" in found.table.loc[2, "note"]
    text = prose(written(fit, tmp_path, include=[found]))
    assert "The data favour 1 class" in text and f"by {found.table['bic'].diff()[2]:.1f}" in text
    assert "Only one start reached" in text and not CODE.findall(text)
    tested = replace(found, table=found.table.assign(bic=[9.0, 1.0], pvalue=[np.nan, 0.01], replicates=[np.nan, 99]))
    text = findings(undrawn(fit, tmp_path, include=tested))
    for said in ("2 classes, with reservations", "not in doubt has 1 class", "clear gain from going to 2 classes"):
        assert said in text
    few = replace(tested, table=tested.table.assign(pvalue=[np.nan, 0.1], replicates=[np.nan, 9]))
    assert "too few replicates" in findings(undrawn(fit, tmp_path, include=few))


def test_cross_validation(data, fit, tmp_path):
    named = data.set_axis([f"patient-{row}" for row in range(len(data))])
    shared, freed = fitted(named, group="arm"), fitted(named, group="arm", free={"q3": ["b", "alpha"]})
    results = [
        ct.cross_validate(shared, freed, names=["shared", "<freed>"], folds=2, random_state=0),
        ct.cross_validate(freed, shared, folds=2, random_state=0),
        ct.cross_validate(shared, folds=2, random_state=0),
    ]
    text = prose(undrawn(shared, tmp_path, include=results))
    assert "“<freed>” predicts new responses best Its" in text and "Its lead over model 2 is clear" in text
    assert f"typically {results[2].table['rmse'].item():.1f} points" in text
    assert "patient-" not in text and not CODE.findall(text)
    with pytest.raises(ct.ModelError, match="it is of other rows"):
        fit.report(tmp_path / "report.html", include=results)


@pytest.fixture(scope="module")
def over_time():
    data = panel(item_table(4), 120, seed=6, gain=0.4, spread=0.5, dropout=0.15).iloc[:, :6]
    return ct.longitudinal(data.assign(id="patient-" + data["id"].astype(str)), person="id", time="time", bounds=BOUNDS)


def test_change_is_counted_and_names_persons_only_on_request(over_time, tmp_path):
    table = over_time.change(source=2, target=0)
    clear = table["change"][table["pvalue"] < 0.05]
    page = written(over_time, tmp_path, include=[table.sort_values("pvalue")])
    text = findings(page)
    assert "from occasion “2” to occasion “0”" in text and f"Of the {table['change'].count()} persons" in text
    assert f", {(clear > 0).sum()} (" in text and f"rose and {(clear < 0).sum()} (" in text
    assert "from how the others changed" in text and "more than measurement error" not in text
    assert "patient-" not in page + "".join(pictures(page)) and not CODE.findall(prose(page))
    listed = undrawn(over_time, tmp_path, include=table, persons=True).partition("The persons who changed most")[2]
    assert f">{table['change'].abs().idxmax()}<" in listed


def test_occasions_are_compared(over_time, tmp_path):
    text = findings(undrawn(over_time, tmp_path, include=[ct.invariance(over_time), ct.dif(over_time)]))
    assert "measure alike across the occasions" in text and "differently across the occasions" in text


@pytest.mark.filterwarnings("ignore::contirt.HeywoodWarning")
def test_groups_on_dates_whose_scores_correlate_perfectly(tmp_path):
    days, theta = pd.to_datetime(["2024-01-01", "2024-04-01"]), np.random.default_rng(0).normal(size=200)
    bank = ct.Calibration(item_table(4), bounds=BOUNDS)
    data = pd.concat(
        bank.simulate(200, theta=theta + wave, random_state=wave).assign(id=range(200), day=day, arm=["a", "b"] * 100)
        for wave, day in enumerate(days)
    )
    fit = ct.longitudinal(data, person="id", time="day", group="arm", bounds=BOUNDS)
    page = written(fit, tmp_path, include=fit.change(source=days[0], target=days[1]))
    assert "the factors “score at occasion 2024-01-01”" in findings(page) and not CODE.findall(prose(page))
    assert "Of 4 comparisons within a group or an occasion" in findings(page)
    assert "00:00" not in page + (drawn := "".join(pictures(page))) and ">2024-04-01<" in drawn


@pytest.mark.filterwarnings("ignore::contirt.HeywoodWarning")
def test_growth_over_dates_is_by_the_day(tmp_path):
    data = panel(item_table(4), 120).iloc[:, :6]
    data["time"] = pd.to_datetime(30 * data["time"], unit="D")
    fit = ct.longitudinal(data, person="id", time="time", growth="linear", bounds=BOUNDS)
    assert "For each day, the average" in findings(undrawn(fit, tmp_path))


def test_change_given_covariates(tmp_path):
    fit = fit_of("growth")
    page = undrawn(fit, tmp_path, include=fit.change(source=1, target=2, covariates=True))
    assert "from occasion “1” to occasion “2”" in findings(page)


def test_a_change_that_is_not_the_fit_s_is_refused(over_time, fit, tmp_path):
    table = over_time.change(source=0, target=1)
    for owner, given, reason in (
        (over_time, table[table["pvalue"] < 0.5], "persons who were seen on both"),
        (over_time, table * 2, "its changes are not those"),
        (over_time, table.reset_index(drop=True), "of other persons"),
        (fit, table, "no occasions"),
    ):
        with pytest.raises(ct.ModelError, match=reason):
            owner.report(tmp_path / "report.html", include=[given])


def test_a_result_must_be_of_the_same_data(data, ladder, tmp_path):
    changed = data.assign(q1=data["q1"].mask(data.index == 0, 50.0))
    for other, reason in (
        (fitted(changed), "other responses"),
        (fitted(data.drop(columns="q1")), "other items"),
        (fitted(data.assign(w=1 + data.index % 2), weights="w"), "other weights"),
    ):
        with pytest.raises(ct.ModelError, match=f"Entry 1 of include=, a result of ct.invariance, .*{reason}"):
            other.report(tmp_path / "report.html", include=[ladder])
    assert not list(tmp_path.iterdir())
    shuffled = fitted(data.iloc[::-1, ::-1])
    assert "by “arm”" in findings(undrawn(shuffled, tmp_path, include=[pickle.loads(pickle.dumps(ladder))]))


def test_what_has_no_section_is_refused(fit, ladder, tmp_path):
    for entry in ("dif", ct.dif, fit, data_of("plain"), None, [ladder], ct.compare(fit, fit)):
        with pytest.raises(ct.ModelError, match=r"Entry 2 of include= is a \w+ that .* results of ct.invariance"):
            fit.report(tmp_path / "report.html", include=[ladder, entry])
    with pytest.raises(ct.ModelError, match=r"only the table of ct\.invariance"):
        fit.report(tmp_path / "report.html", include=[ladder.table])
