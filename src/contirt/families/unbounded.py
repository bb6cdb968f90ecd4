"""A variable with no bounds, which is used as it is: an outcome, or an indicator of a plain linear model."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array
from contirt.families.base import Given
from contirt.families.normal import Normal


class Unbounded(Normal):
    """Its value takes the place of both the logit and the share of the range."""

    def cut_below(self, item: Array, share: Array) -> Array:
        return share

    def mean(self, given: Given) -> Array:
        return given.eta * self.coding.sign + np.zeros(given.psi.shape)
