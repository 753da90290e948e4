"""States of `ContinuousTime` whose time of entry is observed exactly, such as death.

At an observed step, the kernels replace the probability of having entered such an *exact* state by
the density of entering it at that time. This module checks the data and marks those steps.
"""

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, require, whole_numbers
from ..data.packed import PackedSequences
from ..kernels.transitions.continuous import AFTER_BLANK, BLANK, OBSERVED

# The density of entry is at most about 1 / gap, and the underflow guard needs a bound on it.
_SHORTEST_GAP = 1e-10


def checked_exact(exact: ArrayLike, rates: Array) -> tuple[int, ...]:
    """Check the argument `exact`, and return its distinct states in increasing order."""
    if np.size(exact) and np.asarray(exact).dtype.kind in "bSU":
        raise TypeError(f"exact must list the numbers of states, such as [3], not {exact!r}")
    states, k = whole_numbers("exact", np.ravel(exact)), len(rates)
    require("exact", states, states < k, f"a state in 0..{k - 1}")
    is_absorbing = rates.sum(1)[states] == 0
    require("exact", states, is_absorbing, "an absorbing state, whose row of rates is all 0")
    return tuple(sorted(set(states.tolist())))


def with_observation_flags(
    covariates: Array, sequences: PackedSequences, is_blank: Array, follows_blank: Array
) -> Array:
    """Append a column that tells the kernels whether each step and the step before are observed.

    The last column of `covariates` is the gap. A blank step has no observation and no label.
    """
    if (is_short := covariates[:, -1] < _SHORTEST_GAP).any():
        row = int(is_short.argmax())
        raise ValueError(
            f"the gap before {sequences.locate(row)} is {covariates[row, -1]:.3g}, but with exact "
            f"states it must be {_SHORTEST_GAP:g} or more. If that row repeats a time, remove the "
            "row. Otherwise use a smaller unit of time"
        )
    flags = np.where(follows_blank, AFTER_BLANK, OBSERVED)
    return np.column_stack([covariates, np.where(is_blank, BLANK, flags)])
