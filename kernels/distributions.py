"""Checking and normalising rows of probabilities, for Python and for the compiled fit loop."""

import math

from .machine.arrays import Flags, Floats
from .machine.jit import Entry, SharedKernel, inline

ROUNDING = 1e-13
"""A row whose sum is this near to 1 is not normalised again, so that copies of a model are
exact."""


@Entry
def are_distributions(flat: Floats, columns: int) -> bool:
    """Whether every row of `columns` entries is non-negative and sums to 1 within ROUNDING."""
    for first in range(0, len(flat), columns):
        total, least = 0.0, 0.0
        for cell in range(first, first + columns):
            total, least = total + flat[cell], min(least, flat[cell])
        if not (abs(total - 1) <= ROUNDING and least == 0):
            return False
    return True


@SharedKernel
def normalise(
    counts: Floats, before: Floats, fixed: Flags, pseudocount: float, columns: int, probs: Floats
) -> None:
    """Write the M-step for rows of probabilities to `probs`, which may be the array `counts`.

    A `fixed` entry keeps its value in `before`, and the others share what is left of 1. A row with
    no counts also keeps its values in `before`.
    """
    for first in range(0, len(before), columns):
        total, left = 0.0, 1.0
        for cell in range(first, first + columns):
            total += 0.0 if fixed[cell] else counts[cell] + pseudocount
            left -= before[cell] if fixed[cell] else 0.0
        for cell in range(first, first + columns):
            is_kept = fixed[cell] or not total > 0
            probs[cell] = before[cell] if is_kept else left * (counts[cell] + pseudocount) / total


@inline
def count_ratio(count: float, p: float) -> float:
    """The derivative of count * log(p). It is 0 at p = 0, as an impossible event has no count."""
    return count / p if p > 0 else 0.0


@SharedKernel
def log_sum(probs: Floats) -> float:
    """Return the sum of log p over the non-zero p. Times a pseudocount, this is the log-prior."""
    total = 0.0
    for p in probs:
        total += math.log(p) if p > 0 else 0.0
    return total
