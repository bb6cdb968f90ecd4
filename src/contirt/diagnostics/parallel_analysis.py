"""Horn's parallel analysis, on the correlations of the underlying logits."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr

from contirt.arrays import Array, diagonal, gram, outer
from contirt.data.responses import Responses
from contirt.diagnostics.saturated import NoSaturatedModel, Saturated
from contirt.diagnostics.underlying import own_moments
from contirt.errors import ModelError
from contirt.families import family_of

_DRAWS = 200
_QUANTILE = 0.95


def eigenvalues(responses: Responses, rng: np.random.Generator) -> tuple[Array, Array]:
    """Those of the data, largest first, and the 95th percentiles of those of unrelated items with its design."""
    try:
        (found,) = own_moments(responses)
    except NoSaturatedModel as reason:
        raise ModelError(f"Exploring needs every correlation, and {reason}. Leave those items out.") from None
    size = len(found.cov)
    # Bartlett's decomposition draws the correlations of N persons at a cost that does not depend on N.
    roots = np.tril(rng.normal(size=(_DRAWS, size, size)), -1)
    diagonal(roots)[:] = np.sqrt(rng.chisquare(found.count - 1 - np.arange(size), (_DRAWS, size)))
    roots /= np.linalg.norm(roots, axis=-1, keepdims=True)
    chance = roots @ roots.mT * (1.0 if responses.moments else np.sqrt(found.count * _variances(responses, found)))
    diagonal(chance)[:] = 1.0
    observed = np.linalg.eigvalsh(found.cov / outer(np.sqrt(np.diag(found.cov))))
    return observed[::-1], np.quantile(np.linalg.eigvalsh(chance), _QUANTILE, 0)[::-1]


def _variances(responses: Responses, found: Saturated) -> Array:
    """Of each estimated correlation, were the items unrelated. Gaps, intervals, weights and clusters add to it."""
    persons, members = responses.persons, responses.members[0]
    ends = family_of(responses.coding).interval(found.items[:, None], responses.group_grids[0].table())
    low, high = ((end - found.mean[:, None]) / np.sqrt(np.diag(found.cov))[:, None] for end in ends)
    with np.errstate(all="ignore"):
        means = (np.exp(-(low**2) / 2) - np.exp(-(high**2) / 2)) / np.sqrt(2 * np.pi) / (ndtr(high) - ndtr(low))
    seen, weights = ~np.isnan(low), persons.row_weights()[members]
    scores = np.nan_to_num(np.where(low == high, low, means), posinf=0, neginf=0)
    shown = scores**2 @ weights / (seen @ weights)  # the share of a logit's variance that its response shows
    spread = gram(seen * weights) * outer(shown)
    if persons.cluster is not None:
        clusters, weighted = persons.cluster_members()[members], scores * weights
        pairs = ((weights @ clusters) ** 2).sum() - weights @ weights
        alike = np.maximum(((weighted @ clusters) ** 2).sum(1) - (weighted**2).sum(1), 0)
        spread += outer(alike) / max(pairs, 1e-9)
    return spread / (gram(seen * np.sqrt(weights)) * outer(shown)) ** 2
