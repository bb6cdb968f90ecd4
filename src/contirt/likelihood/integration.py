"""The ways to integrate θ out of a batch's terms, and which is used when."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from contirt.arrays import Array
from contirt.likelihood.batch import Batch
from contirt.likelihood.component import Component
from contirt.likelihood.gaussian import NormalPosterior, Sites, ThetaPosterior
from contirt.likelihood.lattice import MOST_NODES, LatticePosterior, span_and_count
from contirt.likelihood.propagation import propagate
from contirt.likelihood.quadrature import LadderPosterior, adaptive_posterior, node_spans

_EXACT_NODES = 30  # from here on, a rule hardly depends on where it is centred
_STIFFNESS_VALUES = 2**22
_WORTH_SPLITTING = 200_000  # responses × nodes


@dataclass(frozen=True)
class Integration:
    """By default: the shared lattice for one factor, which is exact, and expectation propagation for more."""

    nodes: int | None = None  # of an adaptive quadrature rule to use instead
    propagates: bool = False  # with one factor too

    def method(self, factors: int) -> str:
        """Its name, for so many factors, those that stand for correlated residuals included."""
        if self.nodes is not None:
            return "adaptive quadrature"
        return "expectation propagation" if self.propagates or factors > 1 else "quadrature"

    def is_coarse(self, factors: int) -> bool:
        """Whether the rule's own placement moves the likelihood, as Laplace's does."""
        return self.nodes is not None and self.nodes < _EXACT_NODES and factors == 1

    def posterior(
        self, component: Component, batch: Batch, start: Sites | None = None, rough: bool = False
    ) -> ThetaPosterior:
        """Good for θ's moments, the likelihood and the gradient. `start` and `rough` are those of `propagate`."""
        if not batch.terms:
            return NormalPosterior(component, batch)
        if self.nodes is not None:
            return adaptive_posterior(component, batch, self.nodes, moving=self.is_coarse(component.factors))
        if self.propagates or component.factors > 1:
            return propagate(component, batch, start, rough)
        return LatticePosterior(component, batch)

    def pieces(self, batch: Batch, factors: int) -> list[Batch]:
        """The batch in parts that are small enough to integrate."""
        if self.nodes is None or not batch.terms or len(spans := list(node_spans(batch, factors, self.nodes))) == 1:
            return [batch]
        return batch.parts(spans)


@dataclass(frozen=True)
class ScoringIntegration(Integration):
    """For any parameters, however steep. Several factors take growing quadrature rules if `by_quadrature`."""

    by_quadrature: bool = False

    def posterior(
        self, component: Component, batch: Batch, start: Sites | None = None, rough: bool = False
    ) -> ThetaPosterior:
        if batch.terms and (
            self.by_quadrature
            if component.factors > 1
            else span_and_count(NormalPosterior(component, batch))[2] > MOST_NODES
        ):
            return LadderPosterior(component, batch)
        return super().posterior(component, batch)


def in_detail(posteriors: Sequence[ThetaPosterior]) -> Iterator[tuple[Array | slice, list[ThetaPosterior]]]:
    """Some persons of a batch at a time, and their posteriors in a form that gives each one's score and information."""
    first = posteriors[0]
    batch, factors = first.batch, first.component.factors
    if lattices := [each for each in posteriors if isinstance(each, LatticePosterior)]:
        # A few wide posteriors would make everyone carry their many nodes.
        widths = np.max([each.windows[1] for each in lattices], 0)
        bands = np.ceil(np.log(widths / np.quantile(widths, 0.7)).clip(0) / np.log(2))
        if widths.max() * sum(len(terms.grid.values) for terms in batch.terms) < _WORTH_SPLITTING:
            yield slice(None), [each.at_nodes() for each in lattices]
            return
        for band in np.unique(bands):
            members = np.flatnonzero(bands == band)
            size = 2**21 / (widths[members].max() * batch.grid.width)
            for persons in np.array_split(members, -(-len(members) // max(int(size), 256))):
                yield persons, [each.at_nodes(persons) for each in lattices]
    elif first.sites is not None and (size := _STIFFNESS_VALUES / (factors * (factors + 3) / 2) ** 2) < batch.count:
        for persons in np.array_split(np.arange(batch.count), -(-batch.count // max(int(size), 1))):
            part, slots = batch.take(persons), [terms.grid.slots(persons)[0] for terms in batch.terms]
            starts = [
                tuple(site[:, slot] for site, slot in zip(each.sites or (), slots, strict=True)) for each in posteriors
            ]
            yield (
                persons,
                [propagate(each.component, part, start) for each, start in zip(posteriors, starts, strict=True)],
            )
    else:
        yield slice(None), list(posteriors)
