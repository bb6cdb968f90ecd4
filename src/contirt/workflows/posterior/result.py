"""The draws, and what is read from them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from contirt.arrays import Array, Seed, spans
from contirt.data.responses import Responses
from contirt.errors import ConvergenceWarning, ModelError, listed, require_count, seeded_apart, shown
from contirt.inference.quantities import Quantities
from contirt.inference.solution import Solution
from contirt.output.tables import LabelledParameters
from contirt.scoring import scores
from contirt.scoring.model import ScoringModel
from contirt.scoring.new_data import chosen_responses
from contirt.workflows.posterior.names import columns_of, variable_name
from contirt.workflows.posterior.predictive import predictive_table
from contirt.workflows.posterior.priors import Prior

if TYPE_CHECKING:
    from contirt.workflows.posterior.plots import PosteriorPlots

MOST_R_HAT = 1.01
LEAST_ESS = 400


def covariate_centres(solution: Solution) -> Array:
    """(covariates, 1): their means over the fitted persons."""
    persons = solution.responses.persons
    return persons.covariates[:, persons.counted].mean(1, keepdims=True)


def with_centred_covariates(responses: Responses, centres: Array) -> Responses:
    """With `centres` taken off the covariates."""
    return replace(responses, persons=replace(responses.persons, covariates=responses.persons.covariates - centres))


def reported_draws(solution: Solution, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """`item_values` and `latent_values` at (chains, draws, free parameters)."""
    quantities, table, flat = Quantities(solution), solution.table, x.reshape(-1, x.shape[-1])
    seed, found = rng.integers(2**62), []
    for function in (quantities.item_values, quantities.latent_values):
        batches = spans(len(flat), 2**22 / table.free.cells.size)
        values = np.concatenate([function(table.expand(flat[span])) for span in batches])
        # The reported scale rests on the covariates' moments, whose error the likelihood does not know of.
        errors = quantities.covariate_errors(function, values[0].size)
        values += (np.random.default_rng(seed).normal(size=(len(flat), errors.shape[1])) @ errors.T).reshape(
            values.shape
        )
        found.append(values.reshape(x.shape[:2] + values.shape[1:]))
    return found[0], found[1]


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws from the posterior of a fit's parameters, from `ct.sample_posterior`.

    Attributes
    ----------
    trace
        For ArviZ. Its posterior has a variable for each column of `item_params()`, for the free means and variances of
        θ and for each pool's μ and σ.
    priors
        Those that were used, defaults included.
    """

    trace: Any
    priors: Mapping[str, Prior]
    _fitted: Solution
    _sampled: Solution  # the fit's, with any covariates centred
    _x: Array  # (chains, draws, free parameters of `_sampled`)
    _reported: tuple[Array, Array]  # see `reported_draws`
    _pools: Mapping[str, Array]

    def _fill_trace(self) -> None:
        """Replace the sampler's own variable in `trace` by the reported ones."""
        import xarray

        x, trace = self._x, self.trace
        variables, coords = {}, {"chain": np.arange(x.shape[0]), "draw": np.arange(x.shape[1])}
        table, items, latent = self._sampled.table, *self._reported
        labels = self._quantities.items.labels()[: items.shape[-1]]
        names = pd.Series([label[label.index("[") + 1 : -1] for label in labels])
        repeats = names.groupby(names).cumcount()  # items such as 1 and "1" read alike, and ArviZ needs them apart
        coords["item"] = np.array([name + "'" * count for name, count in zip(names, repeats, strict=True)])
        for column, values in zip(self._quantities.items.columns, np.moveaxis(items, 2, 0), strict=True):
            variables[column] = ("chain", "draw", "item"), values
        several = len(table.factors) > 1
        for name, values in zip(("mean", "var"), np.moveaxis(latent, 2, 0), strict=False):
            if _varies(values).any():
                variables[name] = ("chain", "draw", "block"), values
                coords["block"] = np.array(
                    [f"{b}, {f}" if several else f"{b}" for b in table.blocks for f in table.factors]
                )
        named = self.draws.iloc[:, self._first_path :]
        variables |= {name: (("chain", "draw"), each.to_numpy().reshape(x.shape[:2])) for name, each in named.items()}
        variables = {variable_name(name): each for name, each in variables.items()}
        trace["posterior"] = xarray.Dataset(variables, coords, trace["posterior"].attrs)

    def __repr__(self) -> str:
        table, (chains, draws, _) = self.table, self._x.shape
        return (
            f"<Posterior: {chains} chains of {draws:,} draws, largest R-hat {table['r_hat'].max():.3f}, "
            f"least effective sample size {table['ess_bulk'].min():,.0f}, {self.divergences} divergences>"
        )

    @cached_property
    def _quantities(self) -> Quantities:
        return Quantities(self._sampled)

    @cached_property
    def _labelled(self) -> LabelledParameters:
        return LabelledParameters.of(Quantities(self._fitted))

    @property
    def _first_path(self) -> int:
        """The first column of `draws` that is neither an item's nor a block's."""
        return int((self._labelled.kept < sum(each[0, 0].size for each in self._reported)).sum())

    @cached_property
    def draws(self) -> pd.DataFrame:
        """A row per (chain, draw), with the labels of `fit.params` and then each pool's μ and σ, such as `b_mean`."""
        labelled, lead = self._labelled, self._x.shape[:2]
        values = np.concatenate(
            [*(each.reshape(*lead, -1) for each in self._reported), labelled.path_values(self._x)], -1
        )
        values = np.dstack([values[..., labelled.kept], *self._pools.values()])
        index = pd.MultiIndex.from_product(map(range, lead), names=["chain", "draw"])
        return pd.DataFrame(values.reshape(len(index), -1), index, [*labelled.labels, *self._pools])

    def _chains(self, draws: pd.DataFrame) -> Array:
        return draws.to_numpy().reshape(*self._x.shape[:2], -1)

    @cached_property
    def _table(self) -> pd.DataFrame:
        return _summarise(self._chains(self.draws), self.draws.columns, 0.95)

    @property
    def table(self) -> pd.DataFrame:
        """`summary()` with its default interval."""
        return self._table.copy()

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """For each column of `draws`: `mean sd hdi_low hdi_high ess_bulk ess_tail r_hat`. The interval holds `prob`."""
        low, high = _hdi(self._chains(self.draws), prob)
        return self._table.assign(hdi_low=low, hdi_high=high)

    @property
    def divergences(self) -> int:
        """The number of kept draws whose trajectory diverged."""
        return int(self.trace["sample_stats"]["diverging"].sum())

    @property
    def converged(self) -> bool:
        """Whether every R-hat is at most 1.01, every effective sample size at least 400, and nothing diverged."""
        return not self._cautions()

    def _cautions(self) -> list[ConvergenceWarning]:
        table, faults = self._table, []
        ess = table[["ess_bulk", "ess_tail"]].min(axis=1)
        if len(worst := table["r_hat"][table["r_hat"] > MOST_R_HAT].sort_values(ascending=False)):
            faults.append(f"R-hat is up to {worst.iloc[0]:.3f}, for {listed(worst.index, 4)}")
        if len(worst := ess[ess < LEAST_ESS].sort_values()):
            faults.append(f"the effective sample size is down to {worst.iloc[0]:.0f}, for {listed(worst.index, 4)}")
        if self.divergences:
            faults.append(f"{self.divergences} of {len(self.draws):,} draws diverged")
        remedy = "Raise target_accept= to 0.95, or narrow the priors." if self.divergences else "Raise draws=."
        return [ConvergenceWarning(f"The draws cannot be trusted yet: {'; '.join(faults)}. {remedy}")] if faults else []

    def _estimates(self, values: Array, prob: float) -> dict[str, Array]:
        low, high = _hdi(values, prob)
        return {"values": values.mean((0, 1)), "se": _sd(values), "low": low, "high": high}

    def item_params(self, *, prob: float = 0.95) -> pd.DataFrame:
        """As `fit.item_params()`, with the posterior mean and SD, and the `prob` HDI as `a_low`, `a_high` etc."""
        return self._quantities.items.frame(**self._estimates(self._reported[0], prob))

    def latent_params(self, *, prob: float = 0.95) -> pd.DataFrame:
        """As `fit.latent_params()`, with the posterior mean, SD and HDI."""
        return self._quantities.latent_frame(**self._estimates(self._reported[1], prob))

    def contrast(self, first: str, second: str | float = 0.0, *, prob: float = 0.95) -> pd.Series:
        """The posterior of one parameter minus another, or minus a number, as in `contrast("b[q1]", "b[q2]")`.

        It has the columns of `summary()` and `p_greater`, the probability that the first exceeds the second.
        """
        is_number = isinstance(second, Real) and np.isfinite(second)
        other = second if is_number else columns_of(self.draws, [second]).to_numpy()
        gap = columns_of(self.draws, [first]) - other
        found = _summarise(self._chains(gap), pd.Index([f"{first} - {second}"]), prob)
        return found.assign(p_greater=(gap.to_numpy() > 0).mean()).iloc[0]

    def _models(self, count: int) -> Iterator[ScoringModel]:
        """At `count` evenly spaced draws, or at all if there are fewer."""
        x = self._x.reshape(-1, self._x.shape[-1])
        for place in np.linspace(0, len(x) - 1, min(count, len(x))).astype(int):
            yield ScoringModel.of(self._sampled, x[place])

    def theta(
        self, data: Any = None, *, draws: int = 400, covariates: bool = False, block: Hashable | None = None
    ) -> pd.DataFrame:
        """The posterior mean and SD of each person's θ, as in `fit.theta()`, with the uncertainty of the items.

        It averages over `draws` draws of the parameters. New `data` is scored without informing them.
        """
        require_count("draws", draws, 2)
        responses = chosen_responses(
            ScoringModel.of(self._fitted), self._fitted.responses, data, "theta()", covariates=covariates, block=block
        )
        if covariates and self._sampled.table.covariates:
            responses = with_centred_covariates(responses, covariate_centres(self._fitted))
        model = ScoringModel.of(self._sampled)
        table, count = scores.theta_table(model, responses, "eap", covariates), 0
        mean, squares = np.zeros((2, len(model.factors), len(table)))
        for count, drawn in enumerate(self._models(draws), 1):
            theta, se, *_ = scores.theta_arrays(drawn, responses, "eap", covariates)
            gap = theta - mean
            mean += gap / count
            squares += gap * (theta - mean) + se**2
        for name, values, variances in zip(scores.score_names(model), mean, squares / count, strict=True):
            table[name], table[f"{name}_se"] = values, np.sqrt(variances)
        return table

    def predictive_check(
        self, statistic: Callable[[pd.DataFrame], Any] | None = None, *, draws: int = 400, random_state: Seed = None
    ) -> pd.DataFrame:
        """Compare the data with replicates, in which new persons answer the same items under a draw of the parameters.

        Parameters
        ----------
        statistic
            Takes a wide table of raw scores and returns a number or a Series. By default, each item's `mean`, `sd`,
            share `on_bound` and `item_rest` correlation.
        draws
            The number of replicates.
        random_state
            Makes them repeatable.

        Returns
        -------
        pandas.DataFrame
            `observed`; the replicates' mean, `expected`, and central 95%, `low` to `high`; and `pvalue`, the share of
            them above the observed value. A share near 0 or 1 marks misfit.
        """
        require_count("draws", draws, 2)
        if statistic is not None and not callable(statistic):
            raise ModelError(f"statistic={shown(statistic)} cannot be used. Give a function of a table of scores.")
        responses = self._sampled.responses
        responses.require_persons("predictive_check()")
        rng = seeded_apart(random_state)
        return predictive_table(self._models(draws), responses, statistic, rng)

    @property
    def plot(self) -> PosteriorPlots:
        """`plot.trace(labels)` and `plot.density(labels)`."""
        from contirt.workflows.posterior.plots import PosteriorPlots

        return PosteriorPlots(self.draws, self._table["ess_bulk"])


def _varies(values: Array) -> Array:
    """Which of (chains, draws, ...) are not fixed, up to rounding."""
    return np.ptp(values, (0, 1)) > 1e-10 * abs(values).max((0, 1)) + 1e-13


def _sd(values: Array) -> Array:
    return values.std((0, 1), ddof=1) * _varies(values)


def _by_arviz(function: Callable[..., Any], values: Array, *arguments: Any, **options: Any) -> Array:
    """An ArviZ statistic of each of (chains, draws, quantities). Both major versions take a Dataset alike."""
    import xarray

    return function(xarray.Dataset({"x": (("chain", "draw", "k"), values)}), *arguments, **options)["x"].to_numpy()


def _hdi(values: Array, prob: float) -> Array:
    """(2, ...) from (chains, draws, ...)."""
    import arviz

    if not isinstance(prob, float) or not 0 < prob < 1:
        raise ModelError(f"prob={shown(prob)} cannot be used. Give 0.95 for a 95% interval.")
    ends = _by_arviz(arviz.hdi, np.nan_to_num(values).reshape(*values.shape[:2], -1), prob)
    return np.where(np.isnan(values[0, 0]), np.nan, ends.T.reshape(2, *values.shape[2:]))


def _summarise(values: Array, labels: pd.Index, prob: float) -> pd.DataFrame:
    import arviz

    low, high = _hdi(values, prob)
    table = pd.DataFrame({"mean": values.mean((0, 1)), "sd": _sd(values), "hdi_low": low, "hdi_high": high}, labels)
    varies = _varies(values)
    for name, function, options in (
        ("ess_bulk", arviz.ess, {"method": "bulk"}),
        ("ess_tail", arviz.ess, {"method": "tail", "prob": (0.05, 0.95)}),
        ("r_hat", arviz.rhat, {"method": "rank"}),
    ):
        table[name] = np.nan
        if varies.any():
            table.loc[varies, name] = _by_arviz(function, values[..., varies], **options)
    return table
