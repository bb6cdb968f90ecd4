import io
from functools import cache

import matplotlib
import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, heaped, item_table, responses, right_wrong, with_gaps
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy.special import logit
from strict import assert_allclose

import contirt as ct
from contirt.output.plots import plot_class_selection, plot_dif, sample

matplotlib.use("Agg")

CURVES = ["operating", "expected_score", "information", "theta", "path"]
OF_PERSONS = ["person_item", "residuals", "residual_histogram", "qq"]
AWKWARD = [r"$5 or $\frac", "<b>", "_hidden", ("a", 1), 7]


def two_groups():
    return pd.concat([responses(5, 300).assign(g="x"), responses(5, 100, 1, mean=1).assign(g="y")], ignore_index=True)


def two_classes():
    items = item_table(5)
    return pd.concat([responses(items, 250), responses(items.assign(b=-3 * items["b"]), 150, 1)], ignore_index=True)


def two_factors():
    rng = np.random.default_rng(0)
    age, first, second = rng.normal(size=(3, 400))
    parts = responses(4, 400, theta=first + 0.5 * age), responses(4, 400, 1, theta=second + 0.5 * first).add_prefix("s")
    model = "f =~ q1 + q2 + q3 + q4\ng =~ sq1 + sq2 + sq3 + sq4 + q4\nf ~ age\ng ~ f\nq1 ~~ q2"
    return ct.crm(pd.concat(parts, axis=1).assign(age=age), bounds=BOUNDS, model=model)


def from_moments():
    z = logit(responses(4, 200) / 100)
    return ct.crm(ct.Responses.from_moments(z.mean(), z.cov(ddof=0), 200, bounds=BOUNDS))


KINDS = {
    "plain": lambda: ct.crm(responses(5, 2000), bounds=BOUNDS, reverse=["q2"]),
    "groups": lambda: ct.crm(two_groups(), bounds=BOUNDS, group="g", equal=["alpha", "b"]),
    "mixture": lambda: ct.mixture(two_classes(), bounds=BOUNDS, classes=2, equal=[], starts=3, random_state=0),
    "censored": lambda: ct.crm(with_gaps(heaped(4, 300), 0.2), bounds=BOUNDS),
    "inflated": lambda: ct.crm(heaped(4, 300), bounds=BOUNDS, boundary="inflated"),
    "rasch": lambda: ct.rasch(right_wrong(6, 300)),
    "factors": two_factors,
    "bank": lambda: ct.crm(with_gaps(responses(45, 300), 0.5), bounds=BOUNDS),
}


@cache
def fitted(kind):
    return KINDS[kind]()


def axes():
    return Figure().subplots()


def drawn_texts(ax):
    """What an SVG of the plot says. Text that was read as mathematics is not in it whole."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(buffer := io.StringIO(), format="svg")
    return buffer.getvalue()


def texts(ax):
    return [text.get_text() for text in ax.findobj(Text)]


@pytest.mark.parametrize("kind", KINDS)
def test_every_plot_draws_every_kind_of_fit_on_the_given_axes(kind):
    plots = fitted(kind).plot
    for name in [*CURVES, *OF_PERSONS, "residual_correlations"]:
        ax = axes()
        assert getattr(plots, name)(ax) is ax
        assert ax.get_title() and (ax.has_data() or ax.patches)
        assert np.isfinite([ax.get_xlim(), ax.get_ylim()]).all()


def test_without_axes_a_plot_opens_one_new_figure():
    from matplotlib import pyplot

    before = pyplot.get_fignums()
    figure = fitted("plain").plot.theta().figure
    assert pyplot.get_fignums() == [*before, figure.number]
    pyplot.close(figure)


def test_curves_are_the_calibrations_own():
    calibration = fitted("censored").calibration
    theta, chance = calibration.plot.operating(axes(), item="q2", scores=[40]).lines[0].get_data()
    assert_allclose(chance, calibration.prob_at_least(40, theta)["q2"])
    score = calibration.plot.expected_score(axes()).lines[2].get_ydata()
    assert_allclose(score, calibration.expected_score(theta)["q3"])
    total = calibration.plot.information(axes()).lines[0].get_ydata()
    assert_allclose(total, calibration.information(theta).sum(axis=1))
    source, target = calibration.plot.equating(axes(), source="q1", target="q3").lines[0].get_data()
    assert_allclose(target, calibration.equate(source, source="q1", target="q3"))


def test_information_allows_for_correlated_residuals():
    data = responses(5, 500).assign(q2=lambda table: (table["q1"] + table["q2"]) / 2)
    fit = ct.crm(data, bounds=BOUNDS, model="f =~ q1 + q2 + q3 + q4 + q5\nq1 ~~ q2")
    total = fit.plot.information(axes()).lines[0].get_ydata()
    assert_allclose(total**-0.5, fit.theta(method="ml")["f_se"].iloc[0], rtol=1e-5)


def test_observed_means_follow_the_curve_even_on_an_unreliable_test():
    fit = ct.crm(responses(item_table(3).assign(a=0.7), 20_000), bounds=BOUNDS, reverse=["q1"])
    theta, observed = fit.plot.expected_score(axes(), items="q1").lines[1].get_data()
    assert_allclose(observed, fit.calibration.expected_score(theta)["q1"], atol=2.5)


def test_items_with_different_bounds_are_drawn_in_percent():
    calibration = ct.Calibration(item_table(2), bounds={"q1": (0, 1), "q2": (-10, 10)})
    ax = calibration.plot.expected_score(axes())
    theta, share = ax.lines[1].get_data()
    assert "%" in ax.get_ylabel()
    assert_allclose(share, 5 * (calibration.expected_score(theta)["q2"] + 10))


def test_the_map_puts_items_at_b():
    fit = fitted("plain")
    assert_allclose(fit.plot.person_item(axes()).lines[1].get_xdata(), fit.item_params()["b"])


def test_unlinked_blocks_say_so():
    assert fitted("mixture").plot.theta(axes()).get_xlabel() == "θ within class"
    assert fitted("groups").plot.theta(axes()).get_xlabel() == "θ"


def test_the_path_diagram_has_every_variable_and_loading():
    fit = fitted("factors")
    loadings = [f"{alpha:.2f}".replace("-", "−") for alpha in fit.item_params()["alpha"]]
    assert {"age", "f", "g", "q1", "sq4", *loadings} <= set(texts(fit.plot.path(axes())))
    assert fitted("bank").plot.path(axes()).get_title() == "Path diagram: 30 of 45 items"


@pytest.mark.parametrize("items", [None, "q3"])
def test_residuals_of_a_true_model_have_no_trend(items):
    plots = ct.crm(responses(3, 20_000), bounds=BOUNDS).plot
    assert_allclose(plots.residuals(axes(), items=items).lines[-1].get_ydata(), 0, atol=0.1)
    normal, observed = plots.qq(axes(), items=items).lines[0].get_data()
    assert_allclose(observed[abs(normal) < 2], normal[abs(normal) < 2], atol=0.06)


def test_the_correlation_map_shows_the_excess_over_the_model():
    fit = fitted("plain")
    pair = fit.local_dependence().loc[("q2", "q4")]
    cells = fit.plot.residual_correlations(axes(), items=["q4", "q1", "q2"]).images[0].get_array()
    assert_allclose([cells[0, 2], cells[2, 0]], pair["r"] - pair["expected"])


def test_the_correlation_map_leaves_out_pairs_of_very_few_persons():
    data = responses(5, 200)
    data.loc[:99, "q1"] = data.loc[105:, "q2"] = np.nan
    cells = ct.crm(data, bounds=BOUNDS).plot.residual_correlations(axes()).images[0].get_array()
    assert cells.mask[0].tolist() == [True, True, False, False, False]


def test_a_sample_keeps_small_groups_and_their_shares(monkeypatch):
    monkeypatch.setattr(sample, "MOST_PERSONS", 200)
    found = fitted("groups").plot._sample
    assert np.bincount(found.responses.persons.group).tolist() == [100, 100]
    assert_allclose(np.bincount(found.responses.persons.group, found.weights), [300, 100])


def test_names_stay_text():
    plots = ct.crm(responses(5, 200).set_axis(pd.Index(AWKWARD, tupleize_cols=False), axis=1), bounds=BOUNDS).plot
    for name in ("expected_score", "information", "path", "person_item", "residual_correlations"):
        page = drawn_texts(getattr(plots, name)(axes()))
        assert all(f">{text}<" in page for text in (r"$5 or $\frac", "&lt;b&gt;", "_hidden", "7")), name
    assert r"Score on $5 or $\frac" in drawn_texts(plots.equating(axes(), source=AWKWARD[0], target=("a", 1)))
    assert plots.expected_score(axes(), items=("a", 1)).get_title() == "Expected score: ('a', 1)"


def test_a_fit_to_moments_has_curves_and_refuses_the_rest():
    plots = from_moments().plot
    assert all(getattr(plots, name)(axes()).get_title() for name in CURVES)
    for name in OF_PERSONS:
        with pytest.raises(ct.ModelError, match="only moments"):
            getattr(plots, name)(axes())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("operating", {"item": "q11"}, "no such item"),
        ("operating", {"scores": [50, 101]}, "from 0 to 100"),
        ("operating", {"scores": "high"}, "from 0 to 100"),
        ("information", {"items": []}, "empty"),
        ("information", {"items": ["q1", "sq1"]}, "'sq1' cannot be drawn against 'f'"),
        ("theta", {"factor": "h"}, "no such factor"),
        ("path", {"block": "z"}, "no such group"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises((ct.DataError, ct.ModelError), match=message):
        getattr(fitted("factors").plot, name)(axes(), **options)


def test_the_dif_plot_of_a_bank_keeps_the_flagged_items():
    effect = np.linspace(0.1, 5, 100)
    table = pd.DataFrame({"effect": effect, "std_effect": effect, "p_adjusted": 0.5, "flagged": effect == 0.1})
    ax = plot_dif(table.rename(index={0: AWKWARD[0]}), axes())
    assert ax.lines[1].get_xydata().tolist() == [[0.1, 0]]
    assert "40 of 100" in ax.get_title() and f">{AWKWARD[0]}<" in drawn_texts(ax)


def test_an_untrusted_number_of_classes_is_never_the_lowest():
    table = pd.DataFrame(dict.fromkeys(["aic", "bic", "bic2", "icl"], (9, 5, 1, np.nan)), index=[1, 2, 3, 4])
    ax = plot_class_selection(table.assign(note=["", "", "collapsed", "failed"]), axes())
    assert {"BIC (lowest at 2)", "Not to be trusted"} <= set(texts(ax))
