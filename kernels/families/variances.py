"""Loops over diagonal Gaussians. On small data, NumPy's overhead here would be half of a fit."""

import math

from ..machine.jit import Entry
from ..machine.structs import Floats

NO_DATA = 1e-250
"""An expected count under this is too near to underflow for its ratios to mean anything."""


@Entry
def lay_out(means: Floats, pivots: Floats, variances: Floats, d: int, table: Floats) -> None:
    """The table of `diagonal`, into zeros."""
    size = len(means)
    for cell in range(size):
        normaliser = -0.5 * (math.log(variances[cell]) + math.log(2 * math.pi))
        table[cell], table[size + cell] = means[cell], pivots[cell]
        table[2 * size + cell], table[3 * size + cell] = -0.5 / variances[cell], normaliser
        table[4 * size + cell // d] += normaliser


@Entry
def centre(sums: Floats, pivots: Floats, d: int, moments: Floats) -> float:
    """Counts, means and scatter from the sums of `diagonal`, one after another, then the visits.

    Returns the largest ratio of a second moment to the scatter that is left of it.
    """
    size, n, worst = len(pivots), len(pivots) // d, 0.0
    for cell in range(size):
        first, second, state = sums[cell], sums[size + cell], 2 * size + cell // d
        count = sums[state] + sums[2 * (size + n) + cell]
        offset = first / max(count, NO_DATA)
        scatter = max(second - first * offset, 0.0) if second < math.inf else second
        moments[cell], moments[size + cell] = count, pivots[cell] + offset
        moments[2 * size + cell] = scatter
        moments[3 * size + cell // d] = sums[state] + sums[state + n]
        worst = second / scatter if second > worst * scatter else worst
    return worst


@Entry
def are_ample(new: Floats, before: Floats, share: float, means: Floats, rounding: float) -> bool:
    """Whether all variances are finite, and well over both their last values' `share` and what
    the means' `rounding` could give."""
    for cell in range(len(new)):
        if not share * before[cell] + (rounding * means[cell]) ** 2 < new[cell] < math.inf:
            return False
    return True
