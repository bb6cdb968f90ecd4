"""Saved calibrations of earlier format versions, each rewritten as the next."""

from collections.abc import Callable
from typing import Any

import numpy as np

from contirt.families.binary import OGIVE_VARIANCE

Document = dict[str, Any]
_NO_GAMMA = 20  # version 1 wrote ±40 for a group that had no response on a bound


def _from_1(document: Document) -> Document:
    """Version 1 kept each inflated bound as one more item, with the intercept -γ, and always scored by quadrature."""
    count, factors = len(document["items"]), len(document["factors"])
    heaps = [(item, side) for item, side in document["heaps"]]
    if len(set(heaps)) < len(heaps) or not all(
        type(item) is type(side) is int and 0 <= item < count and side in (0, 1) for item, side in heaps
    ):
        raise ValueError("heaps name no item, or repeat one")
    items = [
        item
        | {"origin": None, "unbounded": False, "indicator": True}
        | {"heaped": [(place, side) in heaps for side in (0, 1)]}
        for place, item in enumerate(document["items"])
    ]
    blocks = []
    for block in document["blocks"]:
        coefs, psi, extras = block["coefs"], block["psi"], [[None] * count for _ in range(2 if heaps else 0)]
        if any(len(row) != count + len(heaps) for row in (*coefs, psi)):
            raise ValueError("coefs or psi is malformed")
        for place, (item, side) in enumerate(heaps, count):
            if not all(np.isclose(row[place], row[item]) for row in coefs[:factors]):
                raise ValueError("the heaps do not agree with their items")
            if abs(gamma := -coefs[factors][place]) < _NO_GAMMA:
                extras[side][item] = gamma + coefs[factors][item]
        psi = [OGIVE_VARIANCE * value if item["binary"] else value for item, value in zip(items, psi, strict=False)]
        blocks.append(block | {"coefs": [row[:count] for row in coefs], "psi": psi, "extras": extras, "steps": None})
    return document | {"items": items, "blocks": blocks, "rounding": False, "by_quadrature": True, "least_psi": None}


def _from_2(document: Document) -> Document:
    """Version 2 had no moderators, units, style or heaps, and its blocks were groups or else classes."""
    return document | {
        "moderators": [],
        "moderator_origins": [],
        "moderator_units": [],
        "covariate_trends": None,
        "units": None,
        "coarser_steps": [],
        "heaps": [],
        "style": False,
        "classes": len(document["blocks"]) if document["group"] is None else None,
        "blocks": [block | {"trends": [], "style": []} for block in document["blocks"]],
    }


MIGRATIONS: tuple[Callable[[Document], Document], ...] = (_from_1, _from_2)
