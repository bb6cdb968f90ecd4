"""One batch under every component that its persons may belong to: their group, or each latent class.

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

Starts = Mapping[tuple[int, int], Sites]  # by the batch's first person, and the block


@dataclass(frozen=True, eq=False)
class Pass:
    """`blocks` are the positions of the components among the model's blocks, and `posteriors` has one for each."""

    blocks: list[Any]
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
        found = []
        for block in blocks:
            start = starts.get(_key(batch, block)) if starts and batch.terms else None
            found.append(integration.posterior(*bound(parameters[block], batch), start, rough))
        return cls(blocks, found, log_prior)

    @property
    def batch(self) -> Batch:
        """The persons."""
        return self.posteriors[0].batch

    @property
    def sites(self) -> Starts:
        """For a later pass over the same persons to start from."""
        pairs = zip(self.blocks, self.posteriors, strict=True)
        return {_key(self.batch, block): each.sites for block, each in pairs if each.sites is not None}

    @cached_property
    def joint(self) -> Array:
        """(classes, persons): the log-probability of each class and the responses."""
        return np.array([each.loglik for each in self.posteriors]) + self.log_prior

    @cached_property
    def _mixed(self) -> tuple[Array, Array]:
        if self.membership is None:
            return classes.normalise(self.joint)
        return (self.membership * self.joint).sum(0), self.membership

    @property
    def loglik(self) -> Array:
        """Of each person."""
        return self.posteriors[0].loglik if self.log_prior is None else self._mixed[0]

    @property
    def shares(self) -> Array:
        """(components, persons): the probability of each, given the responses."""
        return np.ones((1, self.batch.count)) if self.log_prior is None else self._mixed[1]

    def weighted(self) -> Iterator[tuple[Any, ThetaPosterior, Array]]:
        """Each block, its posterior, and the persons' weights in it."""
        weights = [self.batch.weights] if self.log_prior is None else self.batch.weights * self.shares
        return zip(self.blocks, self.posteriors, weights, strict=True)

    def in_detail(self) -> Iterator[Pass]:
        """The same in parts whose posteriors give each person's score and information."""
        for persons, posteriors in in_detail(self.posteriors):
            log_prior = self.log_prior
            if persons is not None and log_prior is not None and log_prior.shape[1] > 1:
                log_prior = log_prior[:, persons]
            yield replace(self, posteriors=posteriors, log_prior=log_prior)


def _key(batch: Batch, block: int) -> tuple[int, int]:
    return -1 if batch.persons is None else int(batch.persons[0]), block
