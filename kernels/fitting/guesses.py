"""Loops for the search's first guesses. On small data, NumPy's overhead would be most of it."""

import numpy as np

from ..machine.cpu import LANES
from ..machine.jit import Entry
from ..machine.structs import Floats, Ints

_JITTER = 0.03
_GOLDEN = (5**0.5 - 1) / 2


@Entry
def average(sums: Floats, d: int, lengths: Ints, reach: int, averages: Floats) -> None:
    """Over the steps within `reach` of each, in its own sequence, from their running `sums`."""
    begin = 0
    for length in lengths:
        for t in range(begin, begin + length):
            first, stop = max(t - reach, begin), min(t + reach + 1, begin + length)
            share = 1 / (stop - first)
            for j in range(d):
                total = sums[np.uintp(stop * d + j)] - sums[np.uintp(first * d + j)]
                averages[np.uintp(t * d + j)] = total * share
        begin += length


@Entry
def fold_points(points: Floats, d: int, phase: float, tiles: Floats) -> None:
    """As `kmeans` takes them, into zeros, and each moved a little.

    Ties, common in rounded data, would be settled by rounding errors, and so by the units.
    """
    n = len(points) // d
    for j in range(d):
        turn = _GOLDEN * np.sqrt(j + 1.0)
        for first in range(0, n, LANES):
            for lane in range(min(LANES, n - first)):
                angle = phase + turn * (first + lane)
                moved = points[np.uintp((first + lane) * d + j)] + _JITTER * (
                    angle - np.floor(angle)
                )
                tiles[np.uintp(first * (d + 1) + j * LANES + lane)] = moved
                tiles[np.uintp(first * (d + 1) + d * LANES + lane)] = 1.0
