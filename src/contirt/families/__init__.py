"""A file for each kind of response. Nothing outside this package and `data` asks which kind an item is."""

from collections.abc import Sequence

import numpy as np

from contirt.data.coding import Coding
from contirt.families.base import Atom, Extra, Family, Given, Position, Spread
from contirt.families.binary import Binary, Ogive
from contirt.families.coarsened import Coarsened
from contirt.families.heaped import Heaped
from contirt.families.inflated import Inflated
from contirt.families.interval import Censored, Rounded
from contirt.families.mixed import Mixed
from contirt.families.normal import Normal
from contirt.families.unbounded import Unbounded

__all__ = ["Atom", "Extra", "Family", "Given", "Position", "Spread", "family_of"]


def family_of(coding: Coding, correlated: Sequence[int] = ()) -> Family:
    """The distribution of every item's responses. `correlated` are the items that have a residual covariance."""
    continuous: Family = Normal(coding)
    first = 2 * int(coding.heaped.any())  # the gates come first among the extras
    if coding.coarser_steps:
        continuous = Coarsened(coding, first)
    elif coding.rounding:
        continuous = Rounded(coding)
    elif coding.boundary == "censored":
        continuous = Censored(coding)
    if coding.heaps:
        continuous = Heaped(coding, continuous, first + len(coding.coarser_steps))
    if coding.heaped.any():
        continuous = Inflated(coding, continuous)
    if coding.bounded.all():
        return continuous
    covaries = np.isin(np.arange(len(coding.items)), correlated)
    chosen = (
        (continuous, coding.bounded),
        (Unbounded(coding), coding.unbounded),
        (Binary(coding), coding.binary & ~covaries),
        (Ogive(coding), coding.binary & covaries),
    )
    members = tuple((family, items) for family, items in chosen if items.any())
    return members[0][0] if len(members) == 1 else Mixed(coding, members)
