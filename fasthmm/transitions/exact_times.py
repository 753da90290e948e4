"""States of `ContinuousTime` whose time of entry is observed exactly, such as death.

At an observed step, the kernels replace the probability of having entered such an *exact* state by
the density of entering it at that time. This module checks the data and marks those steps.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, require, whole_numbers
from ..data.packed import PackedSequences
from ..kernels.transitions.continuous import AFTER_BLANK, BLANK, OBSERVED

# The density of entry is at most about 1 / gap, and the underflow guard needs a bound on it.
_SHORTEST_GAP = 1e-10
# An observation excludes a state if it is this much less likely there, as a log-likelihood ratio.
_DECISIVE = np.log(1e6)
_allows_ambiguity = ContextVar("allows_ambiguity", default=False)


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


@contextmanager
def allowing_ambiguity() -> Iterator[None]:
    """Disable `require_unambiguous`, for the candidates of a search for starting values.

    A rough guess may not separate states that the final estimates separate well. The fit that
    follows the search checks the best candidate.
    """
    token = _allows_ambiguity.set(True)
    try:
        yield
    finally:
        _allows_ambiguity.reset(token)


def require_unambiguous(
    exact: tuple[int, ...], log_densities: Array, rows: Array, sequences: PackedSequences
) -> None:
    """Raise an error if an observation could come both from an exact state and from another state.

    The likelihood of that step would be the sum of a density and a probability, which depends on
    the unit of time. `log_densities` is (n, K), for these n `rows` of the sequences.
    """
    if _allows_ambiguity.get():
        return
    by_state = log_densities.T
    in_exact = by_state[list(exact)].max(0)
    in_others = np.delete(by_state, exact, 0).max(0, initial=-np.inf)
    is_ambiguous = (in_exact > in_others - _DECISIVE) & (in_others > in_exact - _DECISIVE)
    if is_ambiguous.any():
        first = is_ambiguous.argmax()
        row, state = int(rows[first]), exact[by_state[list(exact), first].argmax()]
        raise ValueError(
            f"the observation at {sequences.locate(row)} has no label and does not show whether "
            f"the chain is in state {state}, whose time of entry is exact. The model could then "
            "treat an ordinary observation as the entry into that state. Pass a label for every "
            "observed step, or give that state a symbol that no other state emits, or add a "
            "column that indicates the state, with an fh.Bernoulli whose probabilities are 0 and 1"
        )
