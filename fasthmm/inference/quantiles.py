"""Many quantiles at once, of distributions that are known only by their cdf."""

from collections.abc import Callable

import numpy as np

from ..data.checks import Array

_MOST_STEPS = 5000  # enough to bisect across all the floats
_EXACT = 1e-12

Excess = Callable[[Array], Array]
"""Rises with each value, and is 0 or more from the quantile on."""


def _bracket(excess: Excess, low: Array, high: Array) -> tuple[Array, Array, Array, Array]:
    """Values on both sides of each root, and their excesses. Whole numbers stay whole."""
    while True:
        under, over = excess(low), excess(high)
        is_too_high, is_too_low = under >= 0, over < 0
        if not (is_too_high | is_too_low).any():
            return low, high, under, over
        widening = 4 * (high - low)
        low, high = low - widening * is_too_high, high + widening * is_too_low


@np.errstate(all="ignore")  # an excess may be infinite
def least_roots(excess: Excess, centres: Array, reaches: Array, is_whole: Array) -> Array:
    """By the Illinois method, with a bisection now and then, and always for whole numbers."""
    low = np.where(is_whole, np.floor(centres - reaches), centres - reaches)
    high = np.where(is_whole, np.ceil(centres + reaches), centres + reaches)
    low, high, under, over = _bracket(excess, low, high)
    is_open, was_enough = ~np.isnan(over), np.zeros(low.shape, bool)
    for step in range(_MOST_STEPS):
        middle = np.where(is_whole, np.floor(low / 2 + high / 2), low / 2 + high / 2)
        is_open &= (low < middle) & (middle < high)
        if not is_open.any():
            break
        secant = low + (high - low) * under / (under - over)
        is_useful = (low < secant) & (secant < high) & ~is_whole & (step % 5 < 4)
        trial = np.where(is_useful, secant, middle)
        trial[(low < 0) & (high > 0)] = 0.0  # a point mass may lie there,
        trial[(high == 0) & (step == 1) & ~is_whole] = -5e-324  # and then nothing just under it

        found = excess(trial)
        is_exact = (abs(found) < _EXACT) & ~is_whole
        is_enough = (found >= 0) | is_exact
        lowers, raises = is_open & is_enough, is_open & ~is_enough
        under[lowers & was_enough] /= 2
        over[raises & ~was_enough] /= 2
        high[lowers], over[lowers] = trial[lowers], found[lowers]
        low[raises], under[raises] = trial[raises], found[raises]
        is_open, was_enough = is_open & ~is_exact, is_enough
    return np.where(np.isnan(over), np.nan, high)
