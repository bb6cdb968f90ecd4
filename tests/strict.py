"""Comparisons that do not take NaN as equal to NaN, as NumPy's do. Pass `equal_nan=True` where NaN is expected."""

from functools import partial

import numpy as np

assert_allclose = partial(np.testing.assert_allclose, equal_nan=False)
