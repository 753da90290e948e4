"""Many quantiles at once, of distributions that are known only by their cdf."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..data.checks import Array

_MOST_STEPS = 5000  # This many steps can bisect across all the floats.
_SECANT_STEPS = 10  # After this many, every fourth step bisects, which guarantees convergence.
_EXACT = 1e-12

Excess = Callable[[Array, Array], Array]
"""An increasing function of each value, which is 0 or more from the quantile upwards.

Its arguments are values (n, D), and the indices (n,) of the rows that they belong to.
"""


class Bracket(NamedTuple):
    """An interval for each entry of a table (T, D), with the excess at both of its ends."""

    low: Array
    high: Array
    under: Array
    over: Array


def bracket_about(excess: Excess, centres: Array, reaches: Array, is_whole: Array) -> Bracket:
    """Return the intervals `centres` plus and minus `reaches`, with whole ends where `is_whole`."""
    low = np.where(is_whole, np.floor(centres - reaches), centres - reaches)
    high = np.where(is_whole, np.ceil(centres + reaches), centres + reaches)
    rows = np.arange(len(centres))
    return Bracket(low, high, excess(low, rows), excess(high, rows))


def _widen(excess: Excess, bracket: Bracket) -> None:
    """Widen the intervals in place until each contains its root. Whole ends remain whole."""
    low, high, under, over = bracket
    while len(rows := np.flatnonzero(((under >= 0) | (over < 0)).any(1))):
        widening = 4 * (high[rows] - low[rows])
        low[rows] -= np.where(under[rows] >= 0, widening, 0.0)
        high[rows] += np.where(over[rows] < 0, widening, 0.0)
        under[rows], over[rows] = excess(low[rows], rows), excess(high[rows], rows)


@np.errstate(all="ignore")  # An excess may be infinite.
def least_roots(excess: Excess, bracket: Bracket, is_whole: Array) -> Array:
    """Return, for each entry, the least value whose excess is 0 or more.

    The search starts from `bracket`, whose intervals must have some width but need not contain the
    roots. It is the secant method, with a bisection wherever that would leave the interval. Entries
    marked `is_whole` take whole values, and use bisection only.
    """
    _widen(excess, bracket)
    low, high = bracket.low, bracket.high
    previous, latest, previous_excess, latest_excess = bracket
    is_open = ~np.isnan(bracket.over)
    roots, rows = np.where(is_open, high, np.nan), np.arange(len(high))
    high = roots.copy()
    # An exact root at 0 is final. Any other may lie where the cdf is flat above a point mass at 0.
    is_open &= is_whole | (high != 0) | (abs(bracket.over) >= _EXACT)
    for step in range(_MOST_STEPS):
        middle = low / 2 + high / 2
        middle = np.where(is_whole, np.floor(middle), middle)
        is_open &= (low < middle) & (middle < high)
        slope = (latest_excess - previous_excess) / (latest - previous)
        secant = latest - latest_excess / slope
        is_useful = (low < secant) & (secant < high) & ~is_whole
        trial = np.where(is_useful & (step < _SECANT_STEPS or step % 4 > 0), secant, middle)
        # A point mass may lie at 0, so 0 is tried first.
        trial[(low < 0) & (high > 0)] = 0.0
        # If 0 is high enough, the next float below it shows whether 0 is the root.
        trial[(high == 0) & (step == 1) & ~is_whole] = -5e-324

        # Only the rows that still have an open interval are evaluated.
        roots[rows] = high
        if not len(kept := np.flatnonzero(is_open.any(1))):
            break
        if len(kept) < len(rows):
            state = rows, low, high, trial, latest, latest_excess, is_open, is_whole
            rows, low, high, trial, latest, latest_excess, is_open, is_whole = (
                array.take(kept, 0) for array in state
            )
        previous, previous_excess = latest, latest_excess
        latest, latest_excess = trial, excess(trial, rows)
        is_exact = (abs(latest_excess) < _EXACT) & ~is_whole
        is_enough = (latest_excess >= 0) | is_exact
        high = np.where(is_open & is_enough, trial, high)
        low = np.where(is_open & ~is_enough, trial, low)
        is_open &= ~is_exact
    return roots
