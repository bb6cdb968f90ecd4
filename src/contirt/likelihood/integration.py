"""The ways to integrate θ out of a batch's terms, and which is used when."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from contirt.arrays import Array
from contirt.families import Family
from contirt.likelihood.batch import Batch
from contirt.likelihood.component import Component
from contirt.likelihood.factor_sites import FactorSitePosterior
from contirt.likelihood.gaussian import NormalPosterior, Sites, ThetaPosterior
from contirt.likelihood.lattice import EvenNodes, bands, even_posterior
from contirt.likelihood.propagation import propagate
from contirt.likelihood.quadrature import LadderPosterior, adaptive_posterior, node_spans
from contirt.model.parameters import Parameters

_EXACT_NODES = 30  # from here on, a rule hardly depends on where it is centred
_STIFFNESS_VALUES = 2**22


@dataclass(frozen=True)
class Integration:
    """By default: a lattice for one factor, which is exact, and expectation propagation for more."""

    nodes: int | None = None  # of an adaptive quadrature rule to use instead
    propagates: bool = False  # with a site for each term, even with one factor
    factor_of: tuple[int, ...] = ()  # each item's one factor, where a factor's terms are to share a site
    by_ladder: bool = False  # several factors by growing quadrature rules, which give scores but no derivatives
    is_styled: bool = False

    @classmethod
    def of(cls, acts: Parameters, family: Family, nodes: int | None = None, by_ladder: bool = False) -> Integration:
        """For a model in which these (blocks, cells) are not zero."""
        loads = abs(acts.loadings).sum(0) > 0
        is_simple = loads.size and not (acts.layout.correlated or acts.layout.moderators) and (loads.sum(1) <= 1).all()
        # A response that shows only a side of its logit is the hardest for a site of its own.
        factor_of = tuple(loads.argmax(1).tolist()) if is_simple and not family.has_variance.all() else ()
        return cls(nodes, False, factor_of, by_ladder, bool(acts.layout.styled))

    def method(self, factors: int) -> str:
        """Its name, for so many factors, those that stand for correlated residuals included."""
        if self.nodes is not None:
            return "adaptive quadrature"
        if self.propagates or (factors > 1 and not self.factor_of):
            return "expectation propagation"
        return "quadrature" if factors == 1 else "quadrature within factors and expectation propagation between them"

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
        if not self.propagates:
            if component.factors == 1:
                return even_posterior(component, batch, is_styled=self.is_styled)
            if self.by_ladder:
                return LadderPosterior(component, batch)
            if self.factor_of:
                return FactorSitePosterior(component, batch, self.factor_of, start, rough)
        return propagate(component, batch, start, rough)

    def pieces(self, batch: Batch, factors: int) -> list[Batch]:
        """The batch in parts that are small enough to integrate."""
        if self.nodes is None or not batch.terms or len(spans := list(node_spans(batch, factors, self.nodes))) == 1:
            return [batch]
        return batch.parts(spans)


def in_detail(posteriors: Sequence[ThetaPosterior]) -> Iterator[tuple[Array | None, list[ThetaPosterior]]]:
    """Some persons of a batch at a time, or None for all, with posteriors that give their scores and information."""
    first = posteriors[0]
    batch, factors = first.batch, first.component.factors
    if lattices := [each for each in posteriors if isinstance(each, EvenNodes)]:
        for persons in bands(np.max([each.widths for each in lattices], 0), batch):
            yield persons, [each.at_nodes(persons) for each in lattices]
    elif first.sites is not None and (size := _STIFFNESS_VALUES / (factors * (factors + 3) / 2) ** 2) < batch.count:
        for persons in np.array_split(np.arange(batch.count), -(-batch.count // max(int(size), 1))):
            yield persons, [each.take(persons) for each in posteriors]
    else:
        yield None, list(posteriors)
