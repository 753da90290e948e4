"""Loops for the search's first guesses. On small data, NumPy's overhead would dominate."""

import numpy as np

from ..machine.jit import Entry
from ..machine.structs import Floats, Ints


@Entry
def average(sums: Floats, d: int, lengths: Ints, reach: int, averages: Floats) -> None:
    """Write the moving average over the steps within `reach` of each step, in its own sequence.

    Row t of `sums` is the sum of the first t rows of the data, which has `d` columns.
    """
    begin = 0
    for length in lengths:
        for t in range(begin, begin + length):
            first, stop = max(t - reach, begin), min(t + reach + 1, begin + length)
            weight = 1 / (stop - first)
            for j in range(d):
                total = sums[np.uintp(stop * d + j)] - sums[np.uintp(first * d + j)]
                averages[np.uintp(t * d + j)] = total * weight
        begin += length
