"""The log-likelihood as a function of the free parameters: a sum over batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix, add_at, dense, gram
from contirt.likelihood import classes
from contirt.likelihood.batch import Batch
from contirt.likelihood.gaussian import Sites, ThetaPosterior
from contirt.likelihood.gradient import ExpectedSums
from contirt.likelihood.information import information
from contirt.likelihood.integration import Integration
from contirt.likelihood.moderated import TrendSelection
from contirt.likelihood.passes import Pass, Starts
from contirt.likelihood.prior import Prior
from contirt.likelihood.scores import Selection, person_scores
from contirt.model.cells import CellMap
from contirt.model.parameters import Layout
from contirt.model.style import rescaled


@lru_cache(maxsize=16)
def _selection(layout: Layout, chosen: bytes, acts: bytes | None) -> Selection:
    """Blocks and refits that free the same cells share one."""
    flags = np.frombuffer(chosen, dtype=bool)
    return Selection(layout, flags) if acts is None else TrendSelection(layout, flags, np.frombuffer(acts, dtype=bool))


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The log-likelihood and its gradient. It is -inf or NaN where the parameters describe no distribution."""

    llf: Array  # a number for each problem
    gradient: Array
    curvature: Array  # see `ExpectedSums`; empty unless asked for
    sites: Starts


@dataclass(frozen=True, eq=False)
class Objective:
    """Groups add their log-likelihoods, and classes and nodes of style mix theirs. Nothing in it changes.

    If the batches have a leading axis of problems, such as resamples, then so have `x` and the results of `evaluate`.
    """

    cells: CellMap
    batches: Sequence[Batch]
    integration: Integration = field(default_factory=Integration)
    membership: Array | None = None  # (classes, rows of the data): takes each person's classes as known
    priors: tuple[Prior, ...] = ()  # of pooling. With them it is a log-posterior, of one problem

    @cached_property
    def total_weight(self) -> Array:
        """The number of persons in each problem."""
        weights = [batch.weights.sum(-1) for batch in self.batches]
        return sum(
            (w.sum(-1) if np.ndim(b.group) else w for w, b in zip(weights, self.batches, strict=True)), np.zeros(())
        )

    @property
    def factors(self) -> int:
        """How many are integrated out."""
        return self.cells.layout.factors + len(self.cells.layout.correlated)

    @property
    def graininess(self) -> float:
        """Twice the gain that may be out of reach, because the rule for style changes its spacing on the way."""
        return 5e-3 if self.cells.layout.styled else 0.0

    @property
    def has_terms(self) -> bool:
        """Whether some response is not a normal logit."""
        return any(batch.terms for batch in self.batches)

    @cached_property
    def _pieces(self) -> list[Batch]:
        return [piece for batch in self.batches for piece in self.integration.pieces(batch, self.factors)]

    def selection(self, block: int) -> Selection:
        """The free cells of a block, and any fixed ones through which its style acts."""
        cells, layout = self.cells, self.cells.layout
        chosen, acts = cells.free.cells[block] >= 0, cells.acts.cells[block]
        if layout.styled:
            chosen = chosen | (acts & rescaled(layout))
        return _selection(layout.plain, chosen.tobytes(), acts.tobytes() if layout.moderators else None)

    def positions(self, block: int) -> Array:
        """The free parameter of each of those cells and then of the style's, or -1."""
        free = self.cells.free[block]
        return np.append(free.cells[self.selection(block).cells], free.style)

    @np.errstate(all="ignore")
    def evaluate(
        self, x: Array, *, curvature: bool = False, starts: Starts | None = None, rough: bool = False
    ) -> Evaluation:
        """The log-likelihood at `x`. `starts` are the sites of an evaluation nearby, and `rough` lets them lag."""
        parameters, llf, sites = self.cells.expand(x), np.zeros(x.shape[:-1]), dict[tuple[float, ...], Sites]()
        sums, spans = np.zeros((1 + curvature, *parameters.cells.shape)), self.cells.layout.slices
        for batch in self._pieces:
            found = Pass.of(parameters, batch, self.integration, None, starts, rough)
            if self.membership is not None:
                found = replace(found, membership=self.membership[:, batch.persons])
            total = np.vecdot(found.loglik, batch.weights)
            llf += total.sum(-1) if total.ndim > llf.ndim else total
            for block, node, posterior, weights in found.weighted():
                found_sums = node.pulled(ExpectedSums(posterior, weights).by_cell(curvature))
                if found_sums.shape == sums.shape:  # every group at once
                    sums += found_sums
                else:
                    sums[..., block, :] += found_sums
            if batch.terms:
                sites.update(found.sites)
            if batch.tilt is not None:
                llf += batch.tilt @ parameters.intercepts[batch.group]
                sums[0, batch.group, self.cells.layout.numbered().intercepts] += batch.tilt
            if found.log_prior is not None:
                logit_sums = classes.logit_sums(found.by_class(found.shares).sum(1), found.log_prior, batch)
                sums[:, found.classes, spans["logits"]] += logit_sums[: len(sums)]
        collected = [self.cells.collect(each) for each in sums]
        return self._with_priors(Evaluation(llf, collected[0], collected[1] if curvature else np.empty(0), sites), x)

    def _with_priors(self, found: Evaluation, x: Array) -> Evaluation:
        for prior in self.priors:
            value, gradient = prior.evaluate(x)
            curvature = found.curvature + prior.curvature(x) if found.curvature.size else found.curvature
            found = Evaluation(found.llf + value, found.gradient + gradient, curvature, found.sites)
        return found

    def passes(self, x: Array, batches: Iterable[Batch], starts: Starts | None = None) -> Iterator[Pass]:
        """The posteriors at `x` of the persons in these batches, in full detail."""
        parameters = self.cells.expand(x)
        for batch in batches:
            for piece in self.integration.pieces(batch, self.factors):
                yield from Pass.of(parameters, piece, self.integration, None, starts).in_detail()

    def _passes_for_derivatives(self, x: Array, batches: Iterable[Batch], starts: Starts | None) -> Iterator[Pass]:
        if not self.cells.layout.styled:
            return self.passes(x, batches, starts)
        pieces = (piece for batch in batches for piece in self.integration.pieces(batch, self.factors))
        parameters = self.cells.expand(x)
        return (Pass.of(parameters, piece, self.integration, None, starts) for piece in pieces)

    def information(self, x: Array, starts: Starts | None = None) -> Array:
        """Minus the Hessian at `x`."""
        if self.priors:
            result = replace(self, priors=()).information(x, starts)
            for prior in self.priors:
                prior.add_information(result, x)
            return result
        return self._information(x, starts)

    def _information(self, x: Array, starts: Starts | None) -> Array:
        if self.integration.is_coarse(self.factors) and self.has_terms:
            steps = np.diag(0.01 / np.sqrt(self.evaluate(x, curvature=True).curvature))
            rows = [(self.evaluate(x - h).gradient - self.evaluate(x + h).gradient) / (2 * h.sum()) for h in steps]
            return (np.array(rows) + np.array(rows).T) / 2
        shape, within = (self.cells.size,) * 2, dict[int, Array]()
        between = np.zeros(shape) if self.cells.layout.class_terms or self.cells.layout.styled else None
        for found in self._passes_for_derivatives(
            x, (own for batch in self.batches for own in batch.unstacked()), starts
        ):
            means = np.zeros((shape[0], found.batch.count if found.is_mixed else 0))
            for place, persons, posterior in found.parts(self.integration):
                block, shares = found.blocks[place], found.shares[place, persons]
                selection, weights = self.selection(block), found.batch.weights[persons] * shares
                part = information(posterior, weights, selection)
                if found.is_styled:
                    gradient = ExpectedSums(posterior, weights).by_cell()[0]
                    part = found.nodes[place].chained_information(part, gradient, selection.cells)
                within[block] = np.add(part, within[block], out=part) if block in within else part
                if between is not None:  # what is lost by not knowing the component is the variance of its scores
                    scores = self._component_scores(found, place, persons, posterior)
                    between -= gram(scores * np.sqrt(weights))
                    means[:, persons] += scores * shares
            if between is not None:
                between += gram(means * np.sqrt(found.batch.weights))
                self._add_class_information(between, found)
        if (
            between is None
            and len(self.cells.free.cells) == 1
            and np.array_equal(self.positions(0), np.arange(shape[0]))
        ):
            return within[0]
        result = np.zeros(shape) if between is None else between
        for block, part in within.items():
            free = (positions := self.positions(block)) >= 0
            add_at(result, positions[free], part if free.all() else part[np.ix_(free, free)])
        return result

    def scores(self, found: Pass) -> tuple[Array, Matrix]:
        """The free parameters of a pass, and its persons' unweighted scores as (parameters, persons).

        A parameter that fills several cells may be listed once for each, and its score is their sum.
        """
        if not found.is_mixed:
            return self.positions(found.blocks[0]), person_scores(found.posteriors[0], self.selection(found.blocks[0]))
        means = np.zeros((self.cells.size, found.batch.count))
        for place, persons, posterior in found.parts(self.integration):
            means[:, persons] += self._component_scores(found, place, persons, posterior) * found.shares[place, persons]
        return np.arange(self.cells.size), means

    def person_scores(
        self, x: Array, batches: Iterable[Batch], starts: Starts | None = None
    ) -> Iterator[tuple[Array, Array, Matrix]]:
        """For some of the batches' persons at a time: their positions in the data, and then what `scores` gives."""
        for found in self._passes_for_derivatives(x, batches, starts):
            assert found.batch.persons is not None
            yield found.batch.persons, *self.scores(found)

    def metric(self, x: Array) -> Array | None:
        """A guess at the inverse information that is quicker than the steps of a search, if it has one."""
        return None

    def spread(self, scores: Matrix, positions: Array) -> Matrix:
        """Scores by cell as scores by free parameter. A position of -1 is dropped."""
        cells = np.flatnonzero(positions >= 0)
        shape = self.cells.size, len(positions)
        return sparse.csr_array((np.ones(len(cells)), (positions[cells], cells)), shape) @ scores

    def _component_scores(self, found: Pass, place: int, persons: Array | slice, posterior: ThetaPosterior) -> Array:
        """(free parameters, persons): the scores of one of a pass's `parts`, if they were in its component."""
        selection, positions = self.selection(block := found.blocks[place]), self.positions(block)
        scores = dense(person_scores(posterior, selection))
        if found.is_styled:
            scores = found.nodes[place].chained(scores, selection.cells)
        if found.log_prior is not None:
            indicator = np.equal(found.classes, block)[:, None]
            of_logits = classes.logit_scores(indicator, np.exp(found.log_prior), found.batch)
            scores = np.vstack([scores, of_logits[:, persons]])
            positions = np.append(positions, self.cells.free.logits[found.classes])
        return self.spread(scores, positions)

    def _add_class_information(self, result: Array, found: Pass) -> None:
        """That of any class logits, were the classes known."""
        if found.log_prior is not None:
            logits = self.cells.free.logits[found.classes].ravel()
            known = classes.logit_information(np.exp(found.log_prior), found.batch)
            add_at(result, logits[logits >= 0], known[np.ix_(logits >= 0, logits >= 0)])
