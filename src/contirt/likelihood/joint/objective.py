"""The objective of a model by its implied moments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from contirt.arrays import Array, Matrix, gram
from contirt.families import Family
from contirt.likelihood.batch import Batch
from contirt.likelihood.batches import Batches
from contirt.likelihood.joint.information import Along
from contirt.likelihood.joint.moments import Implied, Moments
from contirt.likelihood.joint.posterior import Posterior
from contirt.likelihood.joint.sample import Sample
from contirt.likelihood.objective import Evaluation, Objective
from contirt.likelihood.passes import Starts
from contirt.model.cells import CellMap
from contirt.model.parameters import Layout, Parameters
from contirt.model.reduced import is_valid

_ROUGH = 1e-3  # of the sites' first change, while the search is under way
_STEP = 1e-3  # of a difference, in standard errors, that the sites' own error does not swamp
_SETTLED = 1e-6  # of the sites' first change after such a step


MOST_VARIABLES = 100
_SAMPLES: WeakKeyDictionary[Batches, list[Sample]] = WeakKeyDictionary()


def takes_occasions(wide: Layout, family: Family) -> bool:
    """Whether it serves occasions that lie side by side: only if residuals covary, and all are normal."""
    is_normal = not wide.extras and np.isin(np.flatnonzero(~family.has_variance), wide.correlated).all()
    return bool(wide.correlated and is_normal and not wide.moderators and wide.items <= MOST_VARIABLES)


def cluster_items(acts: Parameters) -> Array | None:
    """With two levels, which items have no part of their own in a row."""
    if not acts.layout.has_levels:
        return None
    return ~(acts.psi[0] != 0) & ~np.delete(acts.loadings[0] != 0, acts.layout.upper, 1).any(1)


def samples_of(batches: Batches, table: CellMap) -> list[Sample]:
    """One for each group. Refits of the same batches share them."""
    if batches not in _SAMPLES:
        groups = range(len(batches.responses.members))
        _SAMPLES[batches] = [Sample.of(batches.responses, k, batches.centre, cluster_items(table.acts)) for k in groups]
    return _SAMPLES[batches]


@dataclass(frozen=True, eq=False)
class JointObjective(Objective):
    """Each block has a `Sample`, and there are no batches."""

    samples: Sequence[Sample] = field(kw_only=True)
    is_bounded: bool = field(default=True, kw_only=True)  # whether the cells' own covariance matrices must be valid

    @cached_property
    def total_weight(self) -> Array:
        return np.array(sum(sample.weight for sample in self.samples))

    @property
    def has_terms(self) -> bool:
        return any(part.has_terms for sample in self.samples for part in sample.rows)

    def posteriors(self, moments: Moments, starts: Starts | None, rough: float = 0.0) -> list[Posterior]:
        """Of each sample, reduced."""
        return [
            Posterior(sample, sample.reduced, moments.of_block(block), (starts or {}).get((0, block)), rough)
            for block, sample in enumerate(self.samples)
        ]

    def of_rows(self, x: Array, starts: Starts | None) -> Iterator[Posterior]:
        """Of each sample, with every row as it is."""
        moments = Implied(self.cells.expand(x)).moments
        for block, sample in enumerate(self.samples):
            known = dict(zip(sample.reduced, (starts or {}).get((0, block), ()), strict=False))
            start = tuple(known.get(part, np.zeros(part.ends.shape)) for part in sample.rows)
            yield Posterior(sample, sample.rows, moments.of_block(block), start)

    @np.errstate(all="ignore")
    def evaluate(
        self, x: Array, *, curvature: bool = False, starts: Starts | None = None, rough: bool = False
    ) -> Evaluation:
        parameters, nothing = self.cells.expand(x), Evaluation(np.array(np.nan), np.zeros(len(x)), np.ones(len(x)), {})
        try:
            if not np.isfinite(x).all() or (self.is_bounded and not is_valid(parameters)):
                return nothing
            found = self.posteriors((implied := Implied(parameters)).moments, starts, _ROUGH * rough)
        except np.linalg.LinAlgError:
            return nothing
        gradient = self.cells.collect(implied.pulled_back(_gradient(found)))
        sizes = np.diag(self.expected_information(x)).copy() if curvature else np.empty(0)
        sites: Starts = {(0, block): each.sites for block, each in enumerate(found)}
        return self._with_priors(Evaluation(np.array(sum(each.llf for each in found)), gradient, sizes, sites), x)

    def _changes(self, x: Array) -> Array:
        """(free parameters, blocks, moments)."""
        return self.cells.jacobian(lambda at: Implied(at).moments.flat(), x).T.reshape(len(x), len(self.samples), -1)

    def _whitened(self, x: Array, changes: Array) -> Array:
        """(directions, ...), whose products are about the information of complete logits in equal clusters."""
        moments, parts = Implied(self.cells.expand(x)).moments, []
        for block, sample in enumerate(self.samples):
            (_, within, between) = moments.of_block(block)
            change = Moments.of_flat(changes[:, block], self.cells.layout)
            size, units = sample.weight / (sample.clusters or 1), sample.clusters
            levels = [(within + np.diag(np.diag(between) * sample.of_clusters), change.within, sample.weight - units)]
            levels += [(within + size * between, change.within + size * change.between, units)] if units else []
            for (cov, by_cov, count), design in zip(levels, sample.design_roots, strict=False):
                root = np.linalg.inv(np.linalg.cholesky(cov))
                parts += [root @ change.means @ design, root @ by_cov @ root.T * np.sqrt(max(count, 1) / 2)]
        return np.hstack([part.reshape(len(changes), -1) for part in parts])

    def expected_information(self, x: Array) -> Array:
        """Roughly."""
        return gram(self._whitened(x, self._changes(x)))

    def metric(self, x: Array) -> Array | None:
        information = self.expected_information(x)
        for prior in self.priors:
            prior.add_variation(information, x)
        return np.linalg.inv(information + np.diag(1e-4 * np.diag(information) + 1e-12))

    def _information(self, x: Array, starts: Starts | None) -> Array:
        moments, changes, layout = Implied(self.cells.expand(x)).moments, self._changes(x), self.cells.layout
        found = self.posteriors(moments, starts)
        slopes = _gradient(found)
        result = -self.cells.jacobian(lambda at: self.cells.collect(Implied(at).pulled_back(slopes)), x)
        for block, posterior in enumerate(found):
            own = np.flatnonzero(changes[:, block].any(1))
            if posterior.sample.clusters:
                whitened = self._whitened(x, changes[own] * (np.arange(len(found)) == block)[:, None])
                part = self._by_differences(posterior, moments.of_block(block), changes[own, block], whitened)
            else:
                part = Along(posterior, Moments.of_flat(changes[own, block], layout)).information()
            result[np.ix_(own, own)] += part
        return (result + result.T) / 2

    def _by_differences(self, here: Posterior, moments: Moments, changes: Array, whitened: Array) -> Array:
        """The sites of a cluster all move each other, so its information has no short form.

        Steps are taken along independent changes of the moments, so that a flat direction stays exactly flat.
        """
        sizes = np.linalg.norm(whitened, axis=1)
        values, vectors = np.linalg.eigh(gram(whitened / sizes[:, None]))
        roots, vectors = np.sqrt(values[values > 1e-13]), vectors[:, values > 1e-13]
        steps, sample, slopes = (vectors / sizes[:, None] / roots).T @ changes, here.sample, here.gradient().flat()
        size = _STEP if self.has_terms else _STEP / 100
        moved = (Moments.of_flat(moments.flat() + size * step, self.cells.layout) for step in steps)
        rises = np.array(
            [Posterior(sample, sample.reduced, each, here.sites, _SETTLED).gradient().flat() for each in moved]
        )
        back = vectors * roots * sizes[:, None]
        return back @ ((slopes - rises) @ steps.T / size) @ back.T

    def person_scores(
        self, x: Array, batches: Iterable[Batch], starts: Starts | None = None
    ) -> Iterator[tuple[Array, Array, Matrix]]:
        changes = self._changes(x)
        for block, posterior in enumerate(self.of_rows(x, starts)):
            own = np.flatnonzero(changes[:, block].any(1))
            for persons, scores in Along(posterior, Moments.of_flat(changes[own, block], self.cells.layout)).scores():
                yield persons, own, scores


def _gradient(found: list[Posterior]) -> Moments:
    parts: Any = zip(*(each.gradient() for each in found), strict=True)
    return Moments(*map(np.array, parts))
