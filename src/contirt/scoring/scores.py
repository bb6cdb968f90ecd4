"""Each person's θ, class probabilities and plausible values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from contirt.arrays import Array, apply, cholesky, outer, spans
from contirt.data.grid import DenseGrid, Grid
from contirt.data.responses import Responses
from contirt.errors import DataError, ModelError, require_choice, require_flag, shown
from contirt.families import Family
from contirt.likelihood import classes
from contirt.likelihood.batch import Batch, design_of, make_batch, same_totals
from contirt.likelihood.gaussian import NormalPosterior, ThetaPosterior
from contirt.likelihood.integration import Integration
from contirt.likelihood.moderated import bound
from contirt.likelihood.passes import Pass
from contirt.likelihood.quadrature import Integrand
from contirt.model.parameters import Parameters
from contirt.model.style import Node, nodes_of
from contirt.scoring.model import ScoringModel, require_distributions
from contirt.scoring.unit_tables import level_table, level_weights
from contirt.scoring.units import UnitScores

_VALUES = 2**18  # per batch
_INTEGRATED_PERSONS = 8192
_UNBOUNDED = 1e6  # an ML variance this many times the prior's: the likelihood has no maximum
_CHAIN_STEPS = 24


@dataclass(frozen=True, eq=False)
class Scored:
    """A batch of persons under each component: their group or every class, at each node of any style."""

    model: ScoringModel
    persons: Array | slice  # their positions in the data
    coded: Grid
    batch: Batch
    family: Family
    parameters: Parameters  # from `ScoringModel.of_persons`
    log_prior: Array | None  # of the classes, if there are any

    def integrated(self, integration: Integration) -> Pass:
        """Their posteriors. Factors past the model's own stand for correlated residuals."""
        return Pass.of(self.parameters, self.batch, integration, self.log_prior)

    @cached_property
    def found(self) -> Pass:
        """Their posteriors, as scores use them."""
        return self.integrated(self.model.integration)

    @property
    def classes(self) -> list[int]:
        """The positions of their group, or of its classes."""
        return self.model.parameters.layout.blocks_of(int(self.batch.group))

    @cached_property
    def components(self) -> list[tuple[int, Node]]:
        """Each one's block, and its node."""
        return [(block, node) for block in self.classes for node in nodes_of(self.parameters[block])]

    @property
    def blocks(self) -> list[Any]:
        """The position of each component's group or class."""
        return [block for block, _ in self.components]

    @property
    def shares(self) -> Array:
        """(components, persons): the posterior probability of each."""
        return self.found.shares if len(self.components) > 1 else np.ones((1, self.batch.count))

    @property
    def class_shares(self) -> Array:
        """(classes, persons): the same for their classes."""
        return self.shares.reshape(self.model.classes, -1, self.batch.count).sum(1)

    def style(self) -> tuple[Array, Array]:
        """The posterior mean and SD of u."""
        points = np.array([node.u for _, node in self.components])
        mean = points @ self.shares
        return mean, np.sqrt(np.maximum(points**2 @ self.shares - mean**2, 0))

    def estimates(self, method: str) -> tuple[Array, Array]:
        """(components, factors, persons): θ within each, and its variance."""
        factors = len(self.model.factors)
        if self.model.has_equal_slopes and self.log_prior is None and not self.parameters.layout.covariates:
            first, member_of = same_totals(self.coded)
            if len(first) < self.batch.count / 2:
                fewer = replace(self, coded=self.coded.take(first), batch=self.batch.take(first))
                means, variances = fewer.estimates(method)
                return means[..., member_of], variances[..., member_of]
        if method == "ml":
            pairs = [self._maximum(block, node.parameters) for block, node in self.components]
        else:
            pairs = [(each.mean, each.cov) for each in self.found.posteriors]
        means = np.array([mean[:factors] for mean, _ in pairs])
        return means, np.broadcast_to([np.einsum("kkn->kn", cov)[:factors] for _, cov in pairs], means.shape)

    def class_estimates(self, method: str) -> tuple[Array, Array]:
        """The same within each class, whatever the style."""
        means, variances = self.estimates(method)
        if len(means) == len(self.classes):
            return means, variances
        shape = len(self.classes), -1, *means.shape[1:]
        shares = (self.shares + 1e-300).reshape(len(self.classes), -1, 1, self.batch.count)
        shares, means = shares / shares.sum(1, keepdims=True), means.reshape(shape)
        mean = (shares * means).sum(1)
        return mean, (shares * (variances.reshape(shape) + (means - mean[:, None]) ** 2)).sum(1)

    def _maximum(self, block: int, own: Parameters) -> tuple[Array, Array]:
        factors, variances = len(self.model.factors), np.diag(self.model.marginal.disturbance[block])
        mean, cov = self._mode(own, flat_prior=True)
        # To a factor with no items of its own, those below it are indicators, and their disturbances are errors.
        for higher in np.flatnonzero(~self.model.parameters.loadings[block].any(0)):
            parameters = own.copy()
            whole = self.model.of_persons(self.batch.moderators, True)[block].total_effects()[..., higher, None]
            direction = np.linalg.solve(parameters.total_effects(), whole)[..., 0]
            parameters.disturbance[:] += 100 * _UNBOUNDED * variances[higher] * outer(direction)
            own_mean, own_cov = self._mode(parameters)
            mean[higher], cov[higher, higher] = own_mean[higher], own_cov[higher, higher]
        mean, cov = mean[:factors], cov[:factors, :factors]
        lost = np.einsum("kkn->kn", cov) > _UNBOUNDED * variances[:, None]
        return np.where(lost, np.nan, mean), np.where(lost, np.nan, cov)

    @np.errstate(over="ignore", invalid="ignore")  # where nothing holds θ, a step can go very far
    def _mode(self, parameters: Parameters, flat_prior: bool = False) -> tuple[Array, Array]:
        normal = NormalPosterior(*bound(parameters, self.batch, flat_prior=flat_prior))
        return Integrand(normal).mode(1e-20)[:2] if self.batch.terms else (normal.mean, normal.cov)


def scored_batches(model: ScoringModel, responses: Responses, *, covariates: bool = False) -> Iterator[Scored]:
    """Everyone who can be scored, in batches. With `covariates`, those enter the prior of θ and of the classes."""
    require_flag("covariates", covariates)
    persons, grid = responses.persons, responses.grid
    able, layout = (grid.person_counts > 0) & ~np.isnan(persons.moderators).any(0), model.parameters.layout
    if persons.group is not None:
        able &= persons.group >= 0
    for group, members in enumerate(persons.members(able & persons.used if covariates else able)):
        blocks = layout.blocks_of(group)
        family, size = model.families[blocks[0]], max(_VALUES / grid.width, 1024)
        size = size if family.is_normal_inside and not layout.styled else min(size, _INTEGRATED_PERSONS)
        if layout.moderators:
            size = min(size, max(8 * _VALUES / (len(model.blocks) * layout.unmoderated.size), 64))
        for span in spans(members.stop if isinstance(members, slice) else len(members), size):
            chosen = span if isinstance(members, slice) else members[span]
            coded, moderators = grid.take(chosen), persons.moderators[:, chosen] if layout.moderators else None
            _require_parameters(model, responses, blocks[0], coded, chosen)
            parameters = model.of_persons(moderators, covariates)
            if moderators is not None:
                coded = DenseGrid(coded.table())
                require_distributions(parameters, blocks, persons.index[chosen])
            batch = make_batch(coded, family, persons.covariates[: parameters.layout.covariates, chosen])
            log_prior = None
            if model.is_mixture:
                log_prior = np.log(model.proportions[blocks] / model.proportions[blocks].sum())[:, None]
                if covariates:
                    design = design_of(persons.class_covariates[:, chosen])
                    log_prior = classes.log_prior(model.parameters.logits[blocks], design)
            batch = replace(batch, group=group, moderators=moderators)
            yield Scored(model, chosen, coded, batch, family, parameters, log_prior)


def _require_parameters(
    model: ScoringModel, responses: Responses, group: int, coded: Grid, chosen: Array | slice
) -> None:
    if model.available[group].all():
        return
    found = coded.entries(~np.isnan(coded.values) & coded.per_item(~model.available[group]))
    if len(found.values):
        raise DataError(
            f"Row {shown(responses.persons.index[chosen][found.person[0]])} has item "
            f"{shown(model.coding.items[found.item[0]])}, which was not calibrated in group "
            f"{shown(model.blocks[group])}. Set those responses to NaN."
        )


def score_names(model: ScoringModel) -> list[str]:
    """The column of each factor's scores. Scores that do not compare across blocks say so."""
    return [name if model.one_scale else f"{name}_within" for name in model.factors]


def block_labels(model: ScoringModel, positions: Array) -> pd.Categorical:
    """The blocks at these positions; missing at -1."""
    return pd.Categorical.from_codes(positions, pd.Index(model.blocks, tupleize_cols=False))


class Scores(NamedTuple):
    """Of every row."""

    theta: Array  # (factors, rows)
    se: Array
    block: Array  # its group or likeliest class, or -1
    style: Array | None = None  # (2, rows): u and its standard error


def theta_arrays(model: ScoringModel, responses: Responses, method: str, covariates: bool) -> Scores:
    """NaN for the rows that cannot be scored."""
    require_choice("method", method, ("eap", "ml"))
    model, count = model.for_scores, responses.grid.shape[1]
    (theta, se), block = np.full((2, len(model.factors), count), np.nan), np.full(count, -1, dtype=np.int16)
    if model.whole is not None and method == "eap":
        scores, group = UnitScores.of(model, responses, covariates), responses.persons.group
        theta, se = (scores.by_row(each, len(theta)) for each in scores.of_sums(np.eye(len(scores.mean))))
        return Scores(theta, se, np.where(scores.column < 0, -1, 0 if group is None else group))
    style = np.full((2, count), np.nan) if model.parameters.layout.styled else None
    for scored in scored_batches(model, responses, covariates=covariates):
        means, variances = scored.class_estimates(method)
        mean, variance, likeliest = means[0], variances[0], scored.classes[0]
        if len(means) > 1:
            likeliest = likeliest + (number := scored.class_shares.argmax(0))
            shares = (scored.class_shares if model.one_scale else np.eye(len(means))[:, number])[:, None]
            mean = (shares * means).sum(0)
            variance = (shares * (variances + (means - mean) ** 2)).sum(0)
        theta[:, scored.persons], se[:, scored.persons], block[scored.persons] = mean, np.sqrt(variance), likeliest
        if style is not None:
            style[:, scored.persons] = scored.style()
    return Scores(theta, se, block, style)


def theta_table(
    model: ScoringModel, responses: Responses, method: str, covariates: bool, level: str | None = None
) -> pd.DataFrame:
    """The table of `theta()`."""
    if level is not None:
        return level_table(model, responses, level, method, covariates)
    theta, se, block, style = theta_arrays(model, responses, method, covariates)
    columns: dict[str, object] = {}
    for name, values, errors in zip(score_names(model), theta, se, strict=True):
        columns[name], columns[f"{name}_se"] = values, errors
    if model.whole is not None and model.whole.layout.has_levels and not model.hidden:
        rows = level_weights(model, "within")[0]  # the others are their clusters'
        columns = {name: columns[name] for own in rows for name in (own, f"{own}_se") if name in columns} or columns
    if style is not None:
        columns["style"], columns["style_se"] = style
    columns["n_items"] = np.array(responses.grid.person_counts)
    if not model.one_scale:
        columns["block"] = block_labels(model, block)
    return pd.DataFrame(columns, index=responses.persons.index, copy=False)


def class_table(model: ScoringModel, responses: Responses, covariates: bool) -> pd.DataFrame:
    """The table of `class_probabilities()`."""
    if model.blocks == model.roles.groups:
        raise ModelError("Class probabilities belong to a mixture, and this model has observed groups. Use ct.mixture.")
    shares = np.full((model.classes, responses.grid.shape[1]), np.nan)
    for scored in scored_batches(model, responses, covariates=covariates):
        shares[:, scored.persons] = scored.class_shares
    return pd.DataFrame(
        shares.T, responses.persons.index, pd.Index(np.arange(model.classes) + 1, name="class"), copy=False
    )


def draw_theta(
    model: ScoringModel, responses: Responses, draws: int, rng: np.random.Generator, covariates: bool
) -> tuple[Array, Array]:
    """Draws from each person's posterior: θ as (factors, draws, rows), and the block as (draws, rows)."""
    factors, count = len(model.factors), responses.grid.shape[1]
    theta, block = np.full((factors, draws, count), np.nan), np.full((draws, count), -1)
    for scored in scored_batches(model, responses, covariates=covariates):
        for draw in range(draws):
            chosen = (rng.random(scored.batch.count) > np.cumsum(scored.shares, 0)[:-1]).sum(0)
            for place in np.unique(chosen).tolist():
                drawn = _draw_within(scored.found.posteriors[place], np.flatnonzero(chosen == place), rng)[:factors]
                theta[:, draw, np.arange(count)[scored.persons][chosen == place]] = drawn
            block[draw, scored.persons] = np.array(scored.blocks)[chosen]
    return theta, block


def _draw_within(found: ThetaPosterior, persons: Array, rng: np.random.Generator) -> Array:
    root, factors, count = cholesky(found.cov), len(found.mean), len(persons)
    if not found.batch.terms:
        return (found.mean + np.einsum("kln,ln->kn", root, rng.standard_normal(found.mean.shape)))[:, persons]
    # The posterior is not normal: a short Metropolis chain on heavy-tailed proposals of its mean and covariance.
    freedom = max(6, 2 * factors)
    unit = rng.standard_normal((_CHAIN_STEPS, factors, count))
    unit /= np.sqrt(rng.chisquare(freedom, (_CHAIN_STEPS, 1, count)) / freedom)
    proposals = found.mean[:, persons] + apply(root[..., persons], unit)
    integrand = Integrand(NormalPosterior(found.component, found.batch.take(persons)))
    log_ratio = np.array([integrand.at(proposal)[0] for proposal in proposals])
    log_ratio += (freedom + factors) / 2 * np.log1p((unit**2).sum(1) / freedom)
    current, everyone = np.zeros(count, dtype=int), np.arange(count)
    for step in range(1, _CHAIN_STEPS):
        current[log_ratio[step] + rng.standard_exponential(count) > log_ratio[current, everyone]] = step
    return proposals[current, :, everyone].T


def plausible_table(
    model: ScoringModel, responses: Responses, draws: int, rng: np.random.Generator, covariates: bool
) -> pd.DataFrame:
    """The table of `plausible_values()`."""
    if model.whole is None:
        theta, block = draw_theta(model.for_scores, responses, draws, rng, covariates)
    else:
        scores, group = UnitScores.of(model, responses, covariates), responses.persons.group
        theta = scores.by_row(scores.draws(draws, rng), len(model.factors))
        block = np.where(scores.column < 0, -1, 0 if group is None else group)[None]
    columns: dict[str, object] = {
        f"{name}_{draw + 1}": values[draw]
        for name, values in zip(score_names(model), theta, strict=True)
        for draw in range(draws)
    }
    if model.is_mixture:
        columns |= {f"block_{draw + 1}": block_labels(model, block[draw]) for draw in range(draws)}
    elif not model.one_scale:
        columns["block"] = block_labels(model, block[0])
    return pd.DataFrame(columns, index=responses.persons.index)
