"""Many quantiles at once, of distributions that are known only by their cdf."""

from collections.abc import Callable

import numpy as np

from ..data.checks import Array

_MOST_STEPS = 5000  # enough to bisect across all the floats
_EXACT = 1e-12

Excess = Callable[[Array], Array]
"""An increasing function of each value, which is 0 or more from the quantile upwards."""


def _bracket(excess: Excess, low: Array, high: Array) -> tuple[Array, Array, Array, Array]:
    """Widen [low, high] until it holds each root, and return both ends and their excesses.

    Ends that are whole numbers remain whole numbers.
    """
    while True:
        under, over = excess(low), excess(high)
        is_too_high, is_too_low = under >= 0, over < 0
        if not (is_too_high | is_too_low).any():
            return low, high, under, over
        widening = 4 * (high - low)
        low, high = low - widening * is_too_high, high + widening * is_too_low


@np.errstate(all="ignore")  # an excess may be infinite
def least_roots(excess: Excess, centres: Array, reaches: Array, is_whole: Array) -> Array:
    """Return, for each entry, the least value whose excess is 0 or more.

    The search starts from `centres` plus and minus `reaches`. It uses the Illinois method, with a
    bisection at every fifth step. Entries marked `is_whole` take whole values, and use bisection
    only.
    """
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
        # A point mass may lie at 0, so 0 is tried first.
        trial[(low < 0) & (high > 0)] = 0.0
        # If 0 is high enough, the next float below it shows whether 0 is the root.
        trial[(high == 0) & (step == 1) & ~is_whole] = -5e-324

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
