"""How much of a fit's data is at hand, for output that says what it can either way."""

from __future__ import annotations

from contirt.data.responses import Responses
from contirt.inference.quantities import Quantities


def gathered(quantities: Quantities) -> Quantities:
    """With every person in memory, if there is room for them."""
    solution = quantities.solution
    if solution.responses.fits_in_memory and (found := solution.in_memory) is not solution:
        return Quantities(found)
    return quantities


def has_persons(responses: Responses) -> bool:
    """False for moments, and for partitions that were not gathered."""
    return responses.grid.shape[1] > 0
