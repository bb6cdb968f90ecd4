"""The posterior of a sample's hidden logits, and of its clusters' effects.

Given its cluster's effects, a row's logits are normal with one precision matrix Q for all rows. So a row costs only the
inverse of Q among its hidden logits, and a cluster one more matrix, whatever its size. Expectation propagation puts a
site, exp(shift · z − precision · z²/2), in the place of each interval.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from contirt.arrays import Array, apply, diagonal, dot, invert, outer
from contirt.families.chances import NormalChance
from contirt.likelihood.gaussian import Sites
from contirt.likelihood.joint.moments import Moments
from contirt.likelihood.joint.sample import Part, Sample

TOLERANCE = 1e-13  # of the mean squared change of a site in a sweep, in posterior SDs
_MOST_SWEEPS = 300
_LOG_2PI = np.log(2 * np.pi)


class Rows:
    """A part under some moments. `mean` and `cov` are the hidden logits' posterior, once it has been `placed`."""

    def __init__(self, part: Part, means: Array, precision: Array, sites: Array | None) -> None:
        self.part, self.precision, self.errors = part, precision, part.values - means @ part.design
        self.pulls, self.among = precision @ self.errors, precision.take(part.pairs)
        self.given(np.zeros(part.ends.shape) if sites is None else sites)

    def given(self, sites: Array) -> None:
        """Condition on these (precision and shift, slots, rows), with the clusters' effects at zero."""
        self.sites, self.shift, among = sites, sites[1] - self.pulls.take(self.part.places), self.among.copy()
        np.einsum("kkn->kn", among)[:] += sites[0]
        self.own_cov, self.logdet = invert(among)
        self.mean = self.own_mean = apply(self.own_cov, self.shift)
        self.cov = self.own_cov

    def placed(self, pulls: Array, spreads: Array) -> None:
        """Allow for the clusters' effects, from Q times their means, and their covariances with Q on both sides."""
        places, pairs = self.part.cluster_places
        self.mean = self.own_mean + apply(self.own_cov, pulls.take(places))
        half = np.einsum("kln,lmn->kmn", self.own_cov, spreads.take(pairs))
        self.cov = self.own_cov + np.einsum("kmn,mln->kln", half, self.own_cov)

    def tilt(self) -> None:
        """Put each interval in the place of its site."""
        chosen, self.var = self.part.terms, np.einsum("kkn->kn", self.cov).take(self.part.terms)
        mean, (precision, shift) = self.mean.take(chosen), self.sites.reshape(2, -1).take(chosen, 1)
        self.cavity_var = self.var / np.maximum(1 - precision * self.var, 1e-12)
        pull = shift - precision * mean
        cavity_mean = mean - self.cavity_var * pull
        cuts, signs = self.part.cuts
        self.chance = chance = NormalChance([cut - cavity_mean for cut in cuts], signs, self.cavity_var)
        left = np.maximum(1 - self.cavity_var * chance.bend, 1e-12)
        self.step = np.array(
            [chance.bend / left - precision, (chance.slope + cavity_mean * chance.bend) / left - shift]
        )
        self.change = self.var * (chance.slope - pull) ** 2 + 0.5 * (self.var * self.step[0]) ** 2
        # Each site is scaled so that its integral over the cavity is the interval's.
        self._site = mean * (shift - 0.5 * precision * mean) - 0.5 * self.cavity_var * pull**2

    def advance(self, damping: float) -> None:
        """Move the sites towards those that `tilt` found."""
        sites = self.sites.copy()
        sites.reshape(2, -1)[:, self.part.terms] += damping * self.step
        self.given(sites)

    @property
    def loglik(self) -> Array:
        """Of each row, without the clusters' effects, and without the determinant of Q."""
        part, shown = self.part, len(self.errors) - len(self.part.hidden)
        total = -0.5 * (dot(self.errors, self.pulls) - dot(self.shift, self.own_mean) + self.logdet + shown * _LOG_2PI)
        if part.has_terms:
            own = self.chance.log - self._site - 0.5 * np.log(self.var / self.cavity_var)
            total += np.bincount(part.terms % len(total), own, len(total))
        return total


class Posterior:
    """Of some parts of a sample, which hold whole clusters. Raises `LinAlgError` where there is no distribution."""

    def __init__(
        self, sample: Sample, parts: list[Part], moments: Moments, start: Sites | None = None, rough: float = 0.0
    ) -> None:
        """It stops early once the sites change by `rough` times as little as they did at first."""
        # Any share of the variance of an item that a cluster answers once can be called that of its row.
        moved = np.diag(diagonal(moments.between) * sample.of_clusters)
        self.sample, self.between, means = sample, moments.between - moved, moments.means.copy()
        means[:, 0] -= sample.centre
        root = np.linalg.inv(np.linalg.cholesky(moments.within + moved))
        self.precision, self.logdet = root.T @ root, -2 * np.log(diagonal(root)).sum()
        self.rows = [Rows(part, means, self.precision, start[k] if start else None) for k, part in enumerate(parts)]
        self._settle(rough)

    def _settle(self, rough: float) -> None:
        moving = [each for each in self.rows if each.part.has_terms]
        count, damping, before, tolerance = sum(len(each.part.terms) for each in moving), 1.0, np.inf, TOLERANCE
        for sweep in range(_MOST_SWEEPS):
            if self.sample.clusters:
                self._place_clusters()
            for each in moving:
                each.tilt()
            change = sum(each.change.sum() for each in moving) / max(count, 1)
            tolerance = tolerance if sweep else max(tolerance, min(rough * change, 1e-4))
            if not change > tolerance or sweep == _MOST_SWEEPS - 1:
                return
            # Sites that all say the same thing overshoot together.
            damping, before = max(0.7 * damping, 0.05) if change > 0.7 * before else min(1.1 * damping, 1.0), change
            for each in moving:
                each.advance(damping)

    def _place_clusters(self) -> None:
        sample, q = self.sample, self.precision
        sums, lost = self._error_sums.copy(), np.zeros((sample.clusters, *q.shape))
        hiding = [each for each in self.rows if len(each.part.hidden)]
        for each in hiding:
            places, pairs = each.part.cluster_places
            sums += np.bincount(places.ravel(), each.own_mean.ravel(), sums.size).reshape(sums.shape)
            lost += np.bincount(pairs.ravel(), each.own_cov.ravel(), lost.size).reshape(lost.shape)
        self.lost, self.sums = q @ lost, sums @ q
        self.information = sample.sizes[:, None, None] * q - self.lost @ q
        self.widening = np.eye(len(q)) + self.between @ self.information
        self.cov = np.linalg.solve(self.widening, self.between)
        self.effects, self.spreads = (self.cov @ self.sums[..., None])[..., 0], q @ self.cov @ q
        for each in hiding:
            each.placed(self.effects @ q, self.spreads)

    @cached_property
    def _error_sums(self) -> Array:
        return np.sum([self.sample.members(each.part).T @ each.errors.T for each in self.rows], 0)

    @property
    def sites(self) -> Sites:
        """For a later posterior of the same parts to start from."""
        return tuple(each.sites for each in self.rows)

    @property
    def llf(self) -> float:
        """The weighted log-likelihood."""
        total = sum((each.loglik - 0.5 * self.logdet) @ each.part.weights for each in self.rows)
        weights = self.sample.cluster_weights
        return float(total if weights is None else total + weights @ self._cluster_loglik())

    def _cluster_loglik(self) -> Array:
        sign, logdet = np.linalg.slogdet(self.widening)
        return 0.5 * np.where(sign > 0, np.vecdot(self.sums, self.effects) - logdet, np.nan)

    def logliks(self) -> Iterator[tuple[Array, Array]]:
        """Some rows' positions in the data, and their log-likelihoods. A cluster's own is spread over its rows."""
        shares = self._cluster_loglik() / self.sample.sizes if self.sample.clusters else None
        for each in self.rows:
            assert each.part.persons is not None
            yield (
                each.part.persons,
                each.loglik - 0.5 * self.logdet + (0 if shares is None else shares[each.part.cluster]),
            )

    def pulls(self, rows: Rows) -> Array:
        """(items, rows): Q times the posterior mean of each row's own residuals."""
        part = rows.part
        errors = rows.errors + part.spread(rows.mean)
        return self.precision @ (
            errors if part.cluster is None else errors - self.effects[part.cluster].T * part.design[0]
        )

    @cached_property
    def cluster_pulls(self) -> tuple[Array, Array]:
        """The slope and the bend of each cluster's log-likelihood in the mean of its effects."""
        information = self.information
        return self.sums - (information @ self.effects[..., None])[
            ..., 0
        ], information - information @ self.cov @ information

    def cluster_scores(self) -> tuple[Array, Array]:
        """(clusters, items, items): what each adds to the derivatives by the covariances within, and between."""
        crossed, (slope, bend) = self.lost @ self.spreads, self.cluster_pulls
        within = self.sample.sizes[:, None, None] * self.spreads - crossed - crossed.mT
        return 0.5 * within, 0.5 * (outer(slope) - bend)

    def gradient(self) -> Moments:
        """Of `llf`."""
        q, means = self.precision, np.zeros((len(self.precision), len(self.rows[0].part.design)))
        within, hidden, between = np.zeros((3, *q.shape))
        for each in self.rows:
            part, pulls = each.part, self.pulls(each)
            means += (weighted := pulls * part.weights) @ part.design.T
            within += weighted @ pulls.T - part.weights.sum() * q
            hidden += np.bincount(part.pairs.ravel(), (each.cov * part.weights).ravel(), q.size).reshape(q.shape)
        within = 0.5 * (within + q @ hidden @ q)
        if (weights := self.sample.cluster_weights) is not None:
            more, between = (np.tensordot(weights, each, 1) for each in self.cluster_scores())
            within += more
        return Moments(means, within, between)
