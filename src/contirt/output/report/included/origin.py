"""Whether a result comes from the data of the report's fit."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array
from contirt.data.responses import Responses
from contirt.inference.solution import Solution
from contirt.output.report.subject import Subject


class OtherData(Exception):
    """A result is not of the fit's data. The message says how that shows."""


def require_same_data(subject: Subject, other: Solution) -> None:
    """The model and the groups may differ, and so may the order of rows and items."""
    ours, theirs = subject.responses, other.responses
    if ours is theirs:
        return
    if set(ours.coding.items) != set(theirs.coding.items):
        raise OtherData("it is of other items")
    first, second = _totals(ours), _totals(theirs)
    order = [theirs.coding.items.index(item) for item in ours.coding.items]
    if first.shape != second.shape or not np.allclose(first, second[order], rtol=1e-9):
        raise OtherData("it is of other responses")
    if ours.persons.roles.weights != theirs.persons.roles.weights:
        raise OtherData("it has other weights")


def _totals(responses: Responses) -> Array:
    """For each item, sums that other responses would hardly share."""
    if moments := responses.moments:
        return np.column_stack([moments.mean, np.diag(moments.cov)])
    return responses.summed(_sums)


def _sums(responses: Responses) -> Array:
    raw = responses.raw()
    seen, values = ~np.isnan(raw.values), np.nan_to_num(raw.values)
    return np.column_stack([raw.by_item(seen * values**power) for power in range(3)])
