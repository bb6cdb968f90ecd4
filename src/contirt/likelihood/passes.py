"""One batch under every component that its persons may belong to: their group or each class, at each node of style.

Fitting, scoring and diagnostics all read their posteriors from here.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from contirt.arrays import Array
from contirt.likelihood import classes
from contirt.likelihood.batch import Batch
from contirt.likelihood.gaussian import Sites, ThetaPosterior
from contirt.likelihood.integration import Integration, in_detail
from contirt.likelihood.moderated import bound
from contirt.model.parameters import Parameters
from contirt.model.style import Node, nodes_of

Starts = Mapping[tuple[float, ...], Sites]  # by the batch's first person, the block and the node
_NEGLIGIBLE = 1e-6  # a component's probability


@dataclass(frozen=True, eq=False)
class Pass:
    """The lists have an entry for each component. `blocks` are their positions among the model's."""

    source: Batch  # the persons, as they were given
    blocks: list[Any]
    nodes: list[Node]
    posteriors: list[ThetaPosterior]
    log_prior: Array | None = None  # (classes, persons or 1), in a mixture
    membership: Array | None = None  # (classes, persons), where their classes are taken as known
    chain: Array | None = None  # if the components are of a reduced form, its Jacobian

    @classmethod
    def of(
        cls,
        parameters: Parameters,
        batch: Batch,
        integration: Integration,
        log_prior: Array | None = None,
        starts: Starts | None = None,
        rough: bool = False,
    ) -> Pass:
        """`log_prior` is by default that of the parameters' own class logits, if they have any."""
        layout = parameters.layout
        if log_prior is None and layout.class_terms:
            log_prior = classes.log_prior(parameters.logits[layout.blocks_of(int(batch.group))], batch.class_design)
        blocks: list[Any] = [batch.group]
        if log_prior is not None:
            blocks = [batch.group * len(log_prior) + place for place in range(len(log_prior))]
        pairs = [(block, node) for block in blocks for node in nodes_of(parameters[block])]
        found = []
        for block, node in pairs:
            start = starts.get(_key(batch, block, node)) if starts and batch.terms else None
            found.append(integration.posterior(*bound(node.parameters, batch), start, rough))
        return cls(batch, [block for block, _ in pairs], [node for _, node in pairs], found, log_prior)

    @property
    def is_styled(self) -> bool:
        """Whether the components are nodes of style."""
        return bool(self.nodes[0].block.layout.styled)

    @property
    def is_mixed(self) -> bool:
        """Whether it is unknown which component a person belongs to."""
        return self.log_prior is not None or self.is_styled

    @property
    def classes(self) -> list[Any]:
        """The blocks, each once."""
        return self.blocks[:: len(self.blocks) // (1 if self.log_prior is None else len(self.log_prior))]

    def by_class(self, values: Array) -> Array:
        """(components, persons) values as (classes, nodes, persons)."""
        return values.reshape(len(self.classes), -1, values.shape[-1])

    @property
    def batch(self) -> Batch:
        """The persons."""
        return self.posteriors[0].batch

    @property
    def sites(self) -> Starts:
        """For a later pass over the same persons to start from."""
        found = zip(self.blocks, self.nodes, self.posteriors, strict=True)
        return {_key(self.batch, block, node): each.sites for block, node, each in found if each.sites is not None}

    @cached_property
    def joint(self) -> Array:
        """(components, persons): the log-probability of each and the responses."""
        logs = np.array([each.loglik + node.log_weight for each, node in zip(self.posteriors, self.nodes, strict=True)])
        return logs if self.log_prior is None else logs + self.log_prior.repeat(len(logs) // len(self.log_prior), 0)

    @cached_property
    def _mixed(self) -> tuple[Array, Array]:
        if self.membership is None:
            return classes.normalise(self.joint)
        totals, shares = classes.normalise(self.by_class(self.joint).swapaxes(0, 1))
        return (self.membership * totals).sum(0), (shares * self.membership).swapaxes(0, 1).reshape(self.joint.shape)

    @property
    def loglik(self) -> Array:
        """Of each person."""
        return self._mixed[0] if self.is_mixed else self.posteriors[0].loglik

    @property
    def shares(self) -> Array:
        """(components, persons): the probability of each, given the responses."""
        return self._mixed[1] if self.is_mixed else np.ones((1, self.batch.count))

    def weighted(self) -> Iterator[tuple[Any, Node, ThetaPosterior, Array]]:
        """Each component's block, node and posterior, and the persons' weights in it."""
        weights = self.batch.weights * self.shares if self.is_mixed else [self.batch.weights]
        return zip(self.blocks, self.nodes, self.posteriors, weights, strict=True)

    def in_detail(self) -> Iterator[Pass]:
        """The same in parts whose posteriors give each person's score and information."""
        for persons, posteriors in in_detail(self.posteriors):
            log_prior = self.log_prior
            if persons is not None and log_prior is not None and log_prior.shape[1] > 1:
                log_prior = log_prior[:, persons]
            source = self.source if persons is None or not self.is_styled else self.source.take(persons)
            yield replace(self, source=source, posteriors=posteriors, log_prior=log_prior)

    def parts(self, integration: Integration) -> Iterator[tuple[int, Array | slice, ThetaPosterior]]:
        """A component's position, some persons, and their posterior there. Without style the pass must be `in_detail`.

        Each person matters at only a few nodes of style, so the others are left out.
        """
        if not self.is_styled:
            yield from ((place, slice(None), each) for place, each in enumerate(self.posteriors))
            return
        for place, (node, share) in enumerate(zip(self.nodes, self.shares, strict=True)):
            if len(chosen := np.flatnonzero(share > _NEGLIGIBLE)):
                found = integration.posterior(*bound(node.parameters, self.source.take(chosen)))
                for persons, (posterior,) in in_detail([found]):
                    yield place, chosen if persons is None else chosen[persons], posterior


def _key(batch: Batch, block: int, node: Node) -> tuple[float, ...]:
    return -1 if batch.persons is None else int(batch.persons[0]), block, node.u
