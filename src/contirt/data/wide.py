"""Rows of persons and occasions, laid side by side: a row per person, and a variable per item and occasion."""

from __future__ import annotations

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from contirt.arrays import Array
from contirt.data.grid import SparseGrid
from contirt.data.responses import Responses

_KNOWN: WeakKeyDictionary[Responses, Responses] = WeakKeyDictionary()


def asked(responses: Responses) -> Array:
    """(occasions, items): which were answered. In that order, they are the variables of `side_by_side`."""
    return responses.item_counts.reshape(-1, responses.persons.roles.occasions, len(responses.coding.items)).sum(0) > 0


def side_by_side(responses: Responses) -> Responses:
    """Its groups are those that the occasions are within, if there are any."""
    if responses not in _KNOWN:
        _KNOWN[responses] = _laid_out(responses)
    return _KNOWN[responses]


def _laid_out(responses: Responses) -> Responses:
    persons, roles, grid = responses.persons, responses.persons.roles, responses.grid
    assert roles.timeline and persons.units and persons.group is not None
    (time, item), count = np.nonzero(used := asked(responses)), roles.occasions
    found = grid.entries(~np.isnan(grid.values) & grid.per_person(persons.counted))
    variable = (np.cumsum(used) - 1).reshape(used.shape)[persons.group[found.person] % count, found.item]
    person = persons.units.of_rows[found.person]
    order = np.lexsort((variable, person))
    wide = SparseGrid(found.values[order], variable[order], person[order], (len(item), len(persons.units.labels)))

    step, margin, origin = (
        np.array([getattr(each, name) for each in responses.codings]).reshape(-1, *used.shape)[:, used]
        for name in ("step", "margin", "origin")
    )
    coding = replace(
        responses.coding.take(item),
        items=tuple(
            f"{responses.coding.items[j]}[{roles.timeline.labels[t]}]" for t, j in zip(time, item, strict=True)
        ),
        step=step[0],
        margin=margin[0],
        origin=origin[0],
        group_steps={arm: own for arm, own in zip(roles.arms, step, strict=False) if (own != step[0]).any()},
    )
    first = persons.units.first_rows(persons.counted)
    apart = replace(roles, group=roles.group if roles.arms else None, groups=roles.arms, timeline=None, unit=())
    everyone = replace(persons, roles=apart, units=None, group=persons.group // count if roles.arms else None)
    stored = wide.compact(50_000)  # with a factor for each occasion, sparse storage pays sooner
    return Responses(coding, stored, replace(everyone.take(first), index=persons.units.labels))
