"""Values that lie very far from the rest of their column."""

import numpy as np

from ...data.checks import Array

# An outlier lies more than _FAR times the width of the `bulk` outside it. A column with fewer than
# _ENOUGH values has no outliers.
_FAR, _ENOUGH = 30, 30


def bulk(known: Array) -> list[float]:
    """The range of all but the most extreme values."""
    known, tail = np.sort(known), min(1 + len(known) // 500, (len(known) - 1) // 2)
    tail = tail if known[tail] < known[-1 - tail] else 0
    return [known.item(tail), known.item(-1 - tail)]


def are_outliers(values: Array) -> Array:
    """Which of the values (T, D) are outliers."""
    is_far = np.zeros(values.shape, bool)
    for own, column in zip(is_far.T, values.T):
        if len(known := column[~np.isnan(column)]) >= _ENOUGH:
            low, high = bulk(known)
            own[:] = np.maximum(low - column, column - high) / _FAR > high - low
    return is_far
