"""From a fit to draws of its parameters, by nutpie's NUTS."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from contirt.arrays import Array, Seed
from contirt.errors import ModelError, require_count, seeded, shown, warn
from contirt.estimation.estimate import estimate
from contirt.inference.solution import Solution
from contirt.model.scale import oriented
from contirt.parallel import ONE_BLAS_THREAD, SETTINGS_LOCK, progress_bar
from contirt.results import Fit
from contirt.workflows.common import solution_of
from contirt.workflows.posterior.density import Density
from contirt.workflows.posterior.families import Unbounded
from contirt.workflows.posterior.priors import Pooled, Prior, read_priors
from contirt.workflows.posterior.result import Posterior, covariate_centres, reported_draws, with_centred_covariates


def sample_posterior(
    fit: Fit,
    *,
    draws: int = 1000,
    tune: int = 300,
    chains: int = 4,
    priors: Mapping[str, Prior] | None = None,
    target_accept: float = 0.85,
    random_state: Seed = None,
) -> Posterior:
    """Sample the posterior of a fit's parameters by NUTS, with θ integrated out. It needs the `bayes` extra.

    Parameters
    ----------
    fit
        From `ct.crm` or `ct.rasch`, without weights or clusters. It may have Heywood cases.
    draws, tune
        The number of draws that each chain keeps, and of those before them that adapt the sampler.
    chains
        The number of chains. They run one after another.
    priors
        Replaces the defaults, by `"a"`, `"b"`, `"alpha"` (`Pooled` or `Normal`), `"var"` (`HalfCauchy` or
        `InverseGamma`) and `"other"` (`Normal`). By default a, b and alpha are each pooled across the items.
    target_accept
        Nearer to 1, the sampler takes smaller steps: slower, but with fewer divergences.
    random_state
        Makes the draws repeatable.

    Returns
    -------
    Posterior
        The draws, with tables, scores and checks. A `ConvergenceWarning` says if they cannot be trusted.
    """
    _refuse_unsupported(fitted := solution_of(fit, "sample_posterior"))
    require_count("draws", draws, 10)
    require_count("tune", tune, 20)
    require_count("chains", chains, 2)
    if not isinstance(target_accept, float) or not 0 < target_accept < 1:
        raise ModelError(f"target_accept={shown(target_accept)} cannot be used. Give a number between 0 and 1.")
    chosen, rng = read_priors(priors, fitted.spec.preset), seeded(random_state)
    _require_extra()
    solution = _centred(fitted)
    density = Density(solution, chosen)
    with ONE_BLAS_THREAD:
        trace = _run_chains(density, rng, draws=draws, tune=tune, chains=chains, target_accept=target_accept)
    x, log_sds = np.split(trace["posterior"]["x"].to_numpy(), [len(density.estimates)], -1)
    pools: dict[str, Array] = {}
    for pool, sd in zip(density.pools, np.moveaxis(np.exp(log_sds), -1, 0), strict=True):
        assert isinstance(pool.prior, Pooled)
        pools[f"{pool.name}_mean"], pools[f"{pool.name}_sd"] = pool.prior.draw_mean(pool.values(x), sd, rng), sd
    x = _pointed(solution, density, x[..., : density.free])
    posterior = Posterior(trace, chosen, fitted, solution, x, reported_draws(solution, x, rng), pools)
    posterior._fill_trace()
    for caution in posterior._cautions():
        warn(caution)
    return posterior


def _refuse_unsupported(solution: Solution) -> None:
    persons = solution.responses.persons
    for found, kind in (
        (solution.table.is_mixture, "a mixture, whose classes can swap between draws"),
        (solution.table.has_units, "a model of occasions or of two levels"),
        (solution.spec.style or solution.responses.coding.has_habits, "response style, heaps or mixed rounding"),
        (solution.table.layout.moderators, "a model with moderators"),
        (persons.weights is not None, "a fit with sampling weights, since a weighted likelihood gives no posterior"),
        (persons.cluster is not None, "a fit with clusters or strata, since its likelihood knows of no design"),
        (solution.responses.coding.unbounded.any(), "variables without bounds, since its priors are for logits"),
        (solution.table.reduced, "a model with loops, variances of zero or observed mediators"),
        (solution.table.constraints, "a model with constraints that are more than ties"),
    ):
        if found:
            raise ModelError(f"sample_posterior cannot sample {kind}. Use ct.bootstrap for its uncertainty.")
    if not solution.table.size:
        raise ModelError("Every parameter of the fit is fixed, so there is nothing to sample. Free some of them.")


def _require_extra() -> None:
    try:
        with SETTINGS_LOCK, warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
            import arviz  # noqa: F401
            import nutpie  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "ct.sample_posterior needs nutpie and ArviZ. Install contirt with its bayes extra."
        ) from error


def _centred(solution: Solution) -> Solution:
    """The same fit with its covariates centred. A covariate far from zero would carry every b away from its prior."""
    if not solution.table.covariates:
        return solution
    responses = with_centred_covariates(solution.responses, covariate_centres(solution))
    centred = estimate(responses, replace(solution.spec, engine="native"))
    if abs(centred.llf - solution.llf) > 0.01:
        raise ModelError(
            "sample_posterior centres the covariates, and under this fit's constraints that changes the model. "
            "Centre them in the data and fit again."
        )
    return centred


def _run_chains(density: Density, rng: np.random.Generator, **settings: Any) -> Any:
    """nutpie's trace, whose variable `x` holds `density.parameters` and then each log σ."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    from contirt.workflows.posterior.geometry import approximate

    approximation = approximate(density)
    centre, root = approximation.centre, approximation.root

    def log_density(y: Array) -> tuple[float, Array]:
        value, gradient = density(centre + root @ y)
        return value, gradient @ root

    def record(y: Array) -> dict[str, Array]:
        bar.update()
        u = centre + root @ y
        return {"x": np.append(density.parameters(u), u[density.free :])}

    model = from_pyfunc(
        density.size,
        lambda: log_density,
        lambda *seeds: record,
        [np.dtype(float)],
        [(len(density.estimates) + len(density.pools),)],
        ["x"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-2, 2, density.size),
    )
    with progress_bar(None, settings["chains"] * (settings["tune"] + settings["draws"]), "sampling") as bar:
        # The density holds the GIL, so more cores would only wait for each other. Left to block, nutpie would
        # swallow an interrupt and return unfinished chains.
        options = {"cores": 1, "blocking": False, "progress_bar": False, "save_warmup": False}
        sampler = nutpie.sample(model, seed=int(rng.integers(2**62)), **options, **settings)
        try:
            return sampler.wait()
        except KeyboardInterrupt:
            sampler.cancel()
            raise


def _pointed(solution: Solution, density: Density, x: Array) -> Array:
    """The draws with each factor pointing as in the fit. Only loadings that keep no sign let a factor turn."""
    table = solution.table
    slopes = np.append(table.free.loadings, table.free.paths[..., : table.layout.factors])
    if not any(isinstance(f, Unbounded) and np.isin(f.positions, slopes).any() for f in density.families):
        return x
    return np.apply_along_axis(lambda draw: oriented(table, draw, solution.parameters), -1, x)
