"""Corrections for making many tests."""

from __future__ import annotations

import numpy as np

from contirt.arrays import Array

ADJUSTMENTS = ("holm", "bonferroni", "fdr_bh", "fdr_by", "none")


def adjusted(pvalues: Array, method: str) -> Array:
    """By one of `ADJUSTMENTS`. A NaN does not count as a test."""
    from statsmodels.stats.multitest import multipletests

    result, tested = pvalues.copy(), ~np.isnan(pvalues)
    if method != "none" and tested.any():
        result[tested] = multipletests(pvalues[tested], method=method)[1]
    return result
