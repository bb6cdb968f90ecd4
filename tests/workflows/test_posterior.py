import pickle
import sys
import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest
from made_up import BOUNDS, PARAMS, heaped, item_table, responses, right_wrong, with_gaps
from scipy import integrate, stats
from scipy.special import logit, softmax
from strict import assert_allclose

import contirt as ct
from contirt.workflows.posterior import HalfCauchy, InverseGamma, Normal, Pooled
from contirt.workflows.posterior.density import Density
from contirt.workflows.posterior.geometry import approximate
from contirt.workflows.posterior.priors import read_priors

matplotlib.use("Agg")
THETA = np.random.default_rng(5).normal(size=200)


def crm(data, **options):
    return ct.crm(data, bounds=BOUNDS, **{"se": "standard"} | options)


def sample(fit, **options):
    """A run too short to be sure of passing the checks of convergence."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ct.ConvergenceWarning)
        return ct.sample_posterior(fit, **{"draws": 100, "tune": 60, "chains": 2, "random_state": 0} | options)


def two_factors():
    second = responses(3, 200, 1, theta=0.5 * THETA + np.random.default_rng(6).normal(size=200)).add_prefix("s")
    return pd.concat([responses(3, 200, theta=THETA), second], axis=1)


def grouped():
    return pd.concat([responses(3, 150).assign(g="x"), responses(3, 150, 1, 0.5).assign(g="y")], ignore_index=True)


def dated():
    return responses(3, 200, theta=THETA).assign(year=2000 + 3 * THETA + np.random.default_rng(7).normal(0, 4, 200))


def mixed():
    return pd.concat([responses(3, 200, theta=THETA), right_wrong(2, 200, theta=THETA)], axis=1)


def from_moments():
    logits = logit(responses(3, 200) / 100)
    return ct.crm(ct.Responses.from_moments(logits.mean(), logits.cov(ddof=0), 200, bounds=BOUNDS))


KINDS = {
    "groups": lambda: crm(grouped(), group="g", equal=["alpha", "b"], free={"q1": ["b"]}),
    "censored": lambda: crm(with_gaps(heaped(3, 100), 0.1), boundary="censored"),
    "inflated": lambda: crm(heaped(3, 100), boundary="inflated"),
    "binary": lambda: crm(mixed(), binary=["r1", "r2"]),
    "rasch": lambda: ct.rasch(right_wrong(4, 300)),
    "factors": lambda: crm(two_factors(), model="f =~ q1 + q2 + q3 + sq1\nh =~ sq1 + sq2 + sq3\nq1 ~~ sq2"),
    "labels": lambda: crm(
        two_factors(), model="f =~ 1*q1 + q2 + q3\nh =~ l*sq1 + l*sq2 + sq3\nh ~ f\nq2 ~~ v*q2\nq3 ~~ v*q3"
    ),
    "covariates": lambda: crm(dated(), covariates=["year"]),
    "fixed": lambda: crm(responses(3, 200), fixed={"alpha": 1}),
    "moments": from_moments,
}


@pytest.fixture(scope="module")
def data():
    scores = responses(4, 500)
    return scores.assign(q2=100 - scores["q2"]).set_axis([1, ("x", 2), "$y_{$/", "q4"], axis=1)


@pytest.fixture(scope="module")
def fit(data):
    return crm(data)


@pytest.fixture(scope="module")
def posterior(fit):
    return sample(fit, draws=300)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "covariates"])
def test_the_gradient_is_that_of_the_density(kind):
    solution = KINDS[kind]().solution
    density = Density(solution, read_priors(None, solution.spec.preset))
    approximation = approximate(density)
    u = approximation.centre + approximation.root @ np.random.default_rng(0).normal(size=density.size)
    differences = [(density(u + step)[0] - density(u - step)[0]) / 2e-5 for step in 1e-5 * np.eye(density.size)]
    assert_allclose(density(u)[1], differences, rtol=1e-3, atol=1e-2)


def test_the_density_is_the_stated_prior_under_the_change_of_variables():
    """Against SciPy's densities, with μ integrated and the Jacobian taken numerically."""
    solution = crm(responses(item_table(3).assign(a=1.5, b=0.3, alpha=1.0), 60)).solution
    density = Density(solution, read_priors(None, solution.spec.preset))
    approximation = approximate(density)
    assert all(pool.shrinkage is not None for pool in density.pools)

    def natural(u):
        x = density.parameters(u)
        return np.concatenate([*(pool.values(x) for pool in density.pools), np.exp(u[9:])])

    def expected(u):
        *values, sds = natural(u).reshape(4, 3)
        jacobian = [(natural(u + step) - natural(u - step)) / 2e-6 for step in 1e-6 * np.eye(12)]
        total = solution.problem.objective.evaluate(density.parameters(u)[:9]).llf + np.linalg.slogdet(jacobian)[1]
        for items, sd in zip(values, sds, strict=True):
            mu = items.mean() + sd * np.linspace(-8, 8, 2001)
            joint = stats.norm.pdf(items[:, None], mu, sd).prod(0) * stats.norm.pdf(mu, 0, 5)
            total += np.log(integrate.trapezoid(joint, mu)) + stats.halfcauchy.logpdf(sd, scale=2.5)
        return total

    points = approximation.centre + np.random.default_rng(0).normal(size=(5, 12)) @ approximation.root.T
    assert np.ptp([density(u)[0] - expected(u) for u in points]) < 1e-6


@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        (InverseGamma(shape=3, rate=6), lambda var: stats.invgamma.logpdf(var, 3, scale=6)),
        (HalfCauchy(scale=0.2), lambda var: stats.halfcauchy.logpdf(var**0.5, scale=0.2) - np.log(var) / 2),
    ],
)
def test_draws_match_a_posterior_computed_on_a_grid(prior, log_prior):
    items = item_table(3)
    scores = responses(items, 12)
    found = sample(crm(scores, fixed=items), draws=600, priors={"var": prior, "other": Normal(mean=1, sd=0.5)})
    # With known items, each person's weighted mean is θ plus a known error.
    precision = (items["a"] ** 2).sum()
    means = ((items["b"] + logit(scores / 100) / items["alpha"]) @ items["a"] ** 2 / precision).to_numpy()
    mean, var = np.meshgrid(np.linspace(-2, 3, 150), np.geomspace(0.005, 40, 200))
    joint = stats.norm.logpdf(means[:, None, None], mean, np.sqrt(var + 1 / precision)).sum(0)
    weights = softmax(joint + stats.norm.logpdf(mean, 1, 0.5) + log_prior(var) + np.log(var))
    for label, grid in (("mean", mean), ("var", var)):
        row = found.table.loc[label]
        assert abs(row["mean"] - (weights * grid).sum()) < 4 * row["sd"] / np.sqrt(row["ess_bulk"])


@pytest.mark.parametrize("kind", ["groups", "censored", "rasch", "factors", "covariates", "moments"])
def test_with_ample_data_the_posterior_is_near_the_fit(kind):
    fit = KINDS[kind]()
    # The a of an item on two factors has a long tail, so its SD needs more draws.
    found = sample(fit, **({"draws": 400, "tune": 150} if kind == "factors" else {}))
    free = fit.bse.index[fit.bse > 0]
    assert (abs(found.table["mean"] - fit.params)[free] < 1.5 * fit.bse[free]).all()
    assert_allclose(found.table["sd"][free], fit.bse[free], rtol=0.4)
    assert found.item_params().index.equals(fit.item_params().index)
    assert_allclose(found.latent_params()["mean"], fit.latent_params()["mean"], atol=0.1)
    if kind != "moments":
        options = {"covariates": kind == "covariates"}
        assert_allclose(found.theta(draws=30, **options), fit.theta(**options), atol=0.2)


def test_a_strong_covariate_does_not_narrow_the_items():
    scores = responses(item_table(3).assign(a=4.0), 200, theta=THETA)
    year = 2000 + THETA + np.random.default_rng(7).normal(0, 0.3, 200)
    found = sample(crm(scores.assign(year=year), covariates=["year"])).item_params()
    assert_allclose(found[["b_se", "alpha_se"]], crm(scores).item_params()[["b_se", "alpha_se"]], rtol=0.25)


def test_tables_keep_the_items_names_and_signs(fit, posterior):
    table = posterior.item_params()
    assert table.index.equals(fit.item_params().index)
    assert_allclose(table[PARAMS], fit.item_params()[PARAMS], atol=0.08)
    assert (posterior.trace["posterior"]["a"][..., 1] < 0).all()
    assert_allclose(posterior.trace["posterior"]["b"].mean(("chain", "draw")), table["b"])
    inside = posterior.draws["b[q4]"].between(*posterior.summary(prob=0.5).loc["b[q4]", ["hdi_low", "hdi_high"]])
    assert inside.mean() == pytest.approx(0.5, abs=0.005)
    assert_allclose(table.loc["q4", ["b_low", "b_high"]], posterior.table.loc["b[q4]", ["hdi_low", "hdi_high"]])
    assert pickle.loads(pickle.dumps(posterior)).item_params().equals(table)


def test_a_contrast_agrees_with_the_wald_test(fit, posterior):
    found, weights = posterior.contrast("b[1]", "b[q4]"), 1.0 * (fit.params.index == "b[1]")
    weights -= fit.params.index == "b[q4]"
    gap, se = weights @ fit.params, np.sqrt(weights @ fit.cov_params() @ weights)
    assert found["mean"] == pytest.approx(gap, abs=se / 2)
    assert found["sd"] == pytest.approx(se, rel=0.15)
    assert found["p_greater"] == pytest.approx(stats.norm.cdf(gap / se), abs=0.1)
    assert posterior.contrast("b[1]", posterior.draws["b[1]"].median())["p_greater"] == pytest.approx(0.5, abs=0.01)
    with pytest.raises(ct.ModelError, match=r"No parameter is labelled 'b\[q9\]'"):
        posterior.contrast("b[q9]")


def test_theta_includes_the_uncertainty_of_the_items(fit, posterior, data):
    theta = posterior.theta(draws=100)
    assert theta["theta_se"].mean() > fit.theta()["theta_se"].mean()
    assert theta["theta_se"][theta["theta"].abs().idxmax()] > 1.03 * theta["theta_se"].min()
    assert_allclose(posterior.theta(data.iloc[3:5], draws=100), theta.iloc[3:5])


def test_pooling_cures_a_heywood_case():
    with pytest.warns(ct.HeywoodWarning, match="sample_posterior"):
        fit = crm(responses(item_table(4).assign(a=[8, 1, 1.2, 1.5]), 40, 1))
    table = sample(fit).item_params()
    assert fit.item_params().loc["q1", "a"] > 30
    assert table.loc["q1", "a_low"] < 5 < table.loc["q1", "a_high"] < 20


def test_predictive_checks_find_misfit_only_where_it_is(posterior, data):
    table = posterior.predictive_check(draws=100, random_state=0)
    assert table["pvalue"].between(0.02, 0.98).all()
    assert_allclose(table.loc["sd", "observed"], data.std(ddof=0))
    standard = (data - data.mean()) / data.std()
    assert table.loc[("item_rest", "q4"), "observed"] == pytest.approx(
        standard["q4"].corr(standard.iloc[:, :3].sum(axis=1))
    )

    scores = responses(3, 300)
    scores.iloc[:4, 0] = 99.9
    odd = sample(crm(scores)).predictive_check(lambda table: logit(table / 100).kurt(), draws=50, random_state=0)
    assert odd.loc["q1", "pvalue"] == 0


def test_predictive_checks_take_long_data():
    wide = with_gaps(responses(4, 80), 0.2)
    long = wide.rename_axis("person").reset_index().melt("person").dropna()
    fit = ct.crm(ct.Responses.from_long(long, person="person", item="variable", response="value", bounds=BOUNDS))
    found = sample(fit, draws=50).predictive_check(draws=20, random_state=0)
    assert_allclose(found.loc["mean", "observed"], wide.mean())
    assert_allclose(found.loc["mean", "expected"], wide.mean(), atol=4)


def test_plots_show_names_as_text(posterior):
    import matplotlib.pyplot as plt

    labels = ["a[$y_{$/]", "b[1]"]
    posterior.plot.trace(labels)
    plt.gcf().canvas.draw()
    ax = posterior.plot.density(labels)
    ax.figure.canvas.draw()
    grid, density = ax.lines[1].get_data()
    assert integrate.trapezoid(grid * density, grid) == pytest.approx(posterior.table.loc["b[1]", "mean"], abs=0.02)
    plt.close("all")


def test_short_runs_warn_and_seeds_repeat(fit):
    with pytest.warns(ct.ConvergenceWarning, match="effective sample size.*Raise"):
        first = ct.sample_posterior(fit, draws=20, tune=30, chains=2, random_state=1)
    assert not first.converged
    assert first.draws.equals(sample(fit, draws=20, tune=30, random_state=1).draws)
    assert not first.draws.equals(sample(fit, draws=20, tune=30, random_state=2).draws)


def test_what_cannot_be_sampled_is_refused(fit):
    scores = responses(3, 200)
    classes = pd.concat([responses(4, 200), responses(item_table(4).assign(b=[3, -3, 3, -3]), 200, 1)])
    for match, other in {
        "sampling weights": crm(scores.assign(w=1 + np.arange(200) % 3), weights="w", se="robust"),
        "clusters": crm(scores.assign(c=np.arange(200) % 40), cluster="c", se="robust"),
        "mixture": ct.mixture(classes, bounds=BOUNDS, classes=2, starts=4, random_state=0),
        "takes a fit": scores,
    }.items():
        with pytest.raises(ct.ModelError, match=match):
            ct.sample_posterior(other)
    for match, options in {
        "draws=0": {"draws": 0},
        "chains=1": {"chains": 1},
        "target_accept=2": {"target_accept": 2},
        "priors='c'": {"priors": {"c": Pooled()}},
        "Give ct.Pooled or ct.Normal": {"priors": {"a": HalfCauchy()}},
        "random_state=-1": {"random_state": -1},
    }.items():
        with pytest.raises(ct.ModelError, match=match):
            ct.sample_posterior(fit, **options)
    with pytest.raises(ct.ModelError, match="sd=0"):
        Normal(sd=0)


def test_without_the_extra_the_error_says_what_to_install(fit, monkeypatch):
    monkeypatch.setitem(sys.modules, "nutpie", None)
    with pytest.raises(ImportError, match="bayes extra"):
        ct.sample_posterior(fit)


def test_the_results_refuse_what_they_cannot_use(posterior):
    for message, call in {
        "returned a DataFrame": lambda: posterior.predictive_check(lambda table: table.corr(), draws=2),
        "returned a NoneType": lambda: posterior.predictive_check(lambda table: None, draws=2),
        "random_state=-1": lambda: posterior.predictive_check(random_state=-1),
        "labelled nan": lambda: posterior.contrast("b[q1]", np.nan),
    }.items():
        with pytest.raises(ct.ModelError, match=message):
            call()
