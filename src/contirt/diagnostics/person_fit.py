"""Whether each person's responses agree with each other. An extreme θ alone is no misfit."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from contirt.arrays import Array, apply, dot, invert
from contirt.data.responses import Responses
from contirt.diagnostics.predictive import given_at
from contirt.families import Atom
from contirt.likelihood.gaussian import NormalPosterior, normal_errors
from contirt.likelihood.moderated import bound
from contirt.scoring.model import ScoringModel
from contirt.scoring.scores import Scored, scored_batches


def person_fit(model: ScoringModel, responses: Responses) -> pd.DataFrame:
    """The table of `person_fit()`: `statistic df pvalue n_items`. A mixture averages them over a person's classes.

    With style, the statistic is on the scale of a style of zero, and the p-value is over everyone's styles.
    """
    results = np.full((3, responses.grid.shape[1]), np.nan)
    for scored in scored_batches(model, responses, covariates=True):
        test = _exact if responses.is_linear else _matched
        statistic, df = np.array([test(scored, place) for place in range(len(scored.blocks))]).swapaxes(0, 1)
        shares, shape = scored.shares * (df > 0), (len(scored.classes), -1, scored.batch.count)
        noise = np.array([node.noise + 0 * df[0] for _, node in scored.components])
        prior = np.exp([node.log_weight for _, node in scored.components]).reshape(*shape[:2], 1)
        with np.errstate(invalid="ignore", divide="ignore"):
            within = (shares + 1e-300).reshape(shape)
            statistic, df = ((each.reshape(shape) * within).sum(1) / within.sum(1) for each in (statistic * noise, df))
            tails = chdtrc(np.where(df > 0, df, 1)[:, None], statistic[:, None] / noise.reshape(shape))
            parts, shares = np.array([statistic, df, (tails * prior).sum(1)]), shares.reshape(shape).sum(1)
            results[:, scored.persons] = (parts * shares).sum(1) / shares.sum(0)
    columns = dict(zip(("statistic", "df", "pvalue"), results, strict=True))
    return pd.DataFrame(columns | {"n_items": np.array(responses.grid.person_counts)}, responses.persons.index)


def _freedom(scored: Scored, flat: NormalPosterior) -> Array:
    """The number of responses, less the number of dimensions of θ that they measure."""
    factors = len(scored.model.factors)
    unmeasured = np.einsum("lkn,lkn->n", flat.prior[: flat.component.factors, :factors], flat.cov[:, :factors])
    return scored.coded.person_counts - np.round(factors - unmeasured)


def _exact(scored: Scored, place: int) -> tuple[Array, Array]:
    """The sum of squared residuals about the θ that fits best, which is χ²."""
    flat = NormalPosterior(*bound(scored.components[place][1].parameters, scored.batch, flat_prior=True))
    component, batch, grid = flat.component, flat.batch, flat.batch.grid
    statistic = grid.by_person(normal_errors(component, batch, flat.mean) ** 2 / grid.per_item(component.psi))
    extra = slice(len(scored.model.factors), None)  # the factors that stand for correlated residuals
    precision = component.per_person(component.precision, batch)[extra, extra]
    statistic += np.einsum("kn,kln,ln->n", flat.mean[extra], precision, flat.mean[extra])
    return statistic, _freedom(scored, flat)


def _matched(scored: Scored, place: int) -> tuple[Array, Array]:
    """The deviance at the EAP θ, as the χ² that has its first three cumulants.

    The part that is linear in the score for θ is taken out first, which allows for θ having been estimated.
    """
    found, coded = scored.found.posteriors[place], scored.coded
    component, given, seen, grid = found.component, given_at(found), ~np.isnan(coded.values), found.batch.grid
    loadings, moments = component.loadings, _Moments(scored.family.atoms(given))

    def by_person(items: Array, values: Array) -> Array:
        total = items.reshape(-1, loadings.shape[1]) @ grid.matrix(np.where(seen, values, 0.0))
        return total.reshape(*items.shape[:-1], -1)

    products, ones = loadings[:, None] * loadings, np.ones(loadings.shape[1])
    information, covariance = moments.ss, moments.ds
    prior = component.per_person(component.to_disturbance.mT @ component.weighted, found.batch)
    prior = prior[: component.factors, : component.factors]
    ridge = prior * np.where(np.arange(component.factors) < len(scored.model.factors), 1e-6, 1.0)[:, None, None]
    inverse = invert(by_person(products, information) + ridge)[0]
    slope = grid.product(loadings, apply(inverse, by_person(loadings, covariance)))
    with np.errstate(invalid="ignore"):
        observed = scored.family.observed(given, coded.values)
    excess, variance, third = (by_person(ones, values) for values in moments.cumulants(slope, *observed))
    # Fitting θ also takes a degree of freedom from the normal logits for each dimension that they settle.
    normal = by_person(products, moments.bend).reshape(component.factors**2, -1)
    lost = dot(invert(by_person(products, information) + prior)[0].reshape(normal.shape), normal)
    lost = np.minimum(lost, variance / 4)
    excess, variance, third = excess + lost, variance - 2 * lost, third - 8 * lost
    own = slice(len(scored.model.factors))
    testable = (coded.person_counts > _rank(by_person(products[own, own], np.ones(seen.shape)))) & (variance > 1e-6)
    variance = np.where(testable, variance, 1.0)
    df = 8 / np.maximum(third / variance**1.5, 0.05) ** 2
    return np.maximum(df + excess * np.sqrt(2 * df / variance), 0), df * testable


def _rank(matrices: Array) -> Array:
    """Of each of (factors, factors, persons) sums of products of loadings: the dimensions of θ that they measure."""
    ridged = matrices + 1e-9 * np.eye(len(matrices))[..., None]
    return np.einsum("kln,kln->n", invert(ridged)[0], matrices).round()


class _Moments:
    """Of a response's deviance d and its score s for η, up to the third order. The mean of s is zero."""

    def __init__(self, atoms: Iterable[Atom]) -> None:
        sums: list[Array | float] = [0.0] * 9
        for chance, deviance, score, bend in atoms:
            with_d, with_ss = chance * deviance, chance * score * score
            with_dd = with_d * deviance
            products = with_d, with_dd, with_d * score, with_ss, with_dd * deviance, with_dd * score
            for place, product in enumerate((*products, with_ss * deviance, with_ss * score, chance * bend)):
                sums[place] += product
        self.d, self.dd, self.ds, self.ss, self.ddd, self.dds, self.dss, self.sss, self.bend = map(np.asarray, sums)

    def cumulants(self, slope: Array, deviance: Array, score: Array) -> tuple[Array, Array, Array]:
        """Of d - `slope` · s: the observed value less its mean, its variance, and its third cumulant."""
        variance = self.dd - slope * (2 * self.ds - slope * self.ss) - self.d**2
        cube = self.ddd - slope * (3 * self.dds - slope * (3 * self.dss - slope * self.sss))
        return deviance - slope * score - self.d, variance, cube - self.d * (3 * variance + self.d**2)
