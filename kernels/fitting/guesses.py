"""Loops for the search's first guesses. On small data, NumPy's overhead would dominate."""

import math

import numpy as np

from ..machine.arrays import Floats, Ints
from ..machine.jit import Entry

_PSEUDOCOUNT = 4.0
_LARGEST_LOG_LOSS = 14.0  # nats. The ratio of a stretch of 48 steps then stays finite.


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


@Entry
def gains_of_numbers(
    values: Floats, floors: Floats, scores: Floats, firsts: Ints, sizes: Ints, gains: Floats
) -> None:
    """Write each stretch's log-likelihood under its own Gaussian, less the sum of its `scores`.

    The columns are independent. `floors` is added to their variances, and 0 leaves a column out.
    """
    d = len(floors)
    for n in range(len(gains)):
        first, stop, total = firsts[n], firsts[n] + sizes[n], 0.0
        for t in range(first, stop):
            total -= scores[np.uintp(t)]
        for j in range(d):
            origin, count, gaps, squares = 0.0, 0, 0.0, 0.0
            for t in range(first, stop):
                x = values[np.uintp(t * d + j)]
                if x == x:
                    origin = origin if count else x
                    count, gaps, squares = (
                        count + 1,
                        gaps + (x - origin),
                        squares + (x - origin) ** 2,
                    )
            if count and floors[j] > 0:
                variance = (squares - gaps * gaps / count) / count + floors[j]
                total -= count / 2 * math.log(2 * math.pi * math.e * variance)
        gains[n] = total if abs(total) < np.inf else 0.0


@Entry
def gains_of_symbols(
    symbols: Floats, scores: Floats, firsts: Ints, sizes: Ints, gains: Floats
) -> None:
    """Write each stretch's log-likelihood under its own frequencies, less the sum of its `scores`.

    Each symbol is predicted from those before it in the stretch, with pseudocounts from the model.
    """
    for n in range(len(gains)):
        first, n_known, ratio = firsts[n], 0, 1.0
        for t in range(first, first + sizes[n]):
            symbol, n_same = symbols[np.uintp(t)], 0
            if symbol == symbol:
                for earlier in range(first, t):
                    n_same += symbols[np.uintp(earlier)] == symbol
                inverse_probability = math.exp(min(-scores[np.uintp(t)], _LARGEST_LOG_LOSS))
                ratio *= (n_same * inverse_probability + _PSEUDOCOUNT) / (n_known + _PSEUDOCOUNT)
                n_known += 1
        gains[n] = math.log(ratio)
