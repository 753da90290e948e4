"""Line searches for M-steps that have no closed form, such as those under a stationary start."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from ..data.checks import Array
from .base import Transitions

T = TypeVar("T", bound=Transitions)
Line = Callable[[float], Mapping[str, Array]]
"""A function from a step length to parameter values. 0 gives the current values, 1 the proposal."""

_MOST_STEPS = 4
"""The limit on the number of line searches in one M-step.

EM needs only an improvement, and the searches would never reach a maximum that lies on a bound.
"""

_LENGTHS = (1.0, 0.4, 0.1, 1e-2, 1e-3, 1e-4)

_ENOUGH = 1e-3
"""The search stops when a step adds less than this fraction of the total improvement so far.

The next E-step changes the objective by more than that amount.
"""


def maximised(kind: T, score: Callable[[T], float], search_line: Callable[[T], Line]) -> T:
    """Increase `score` by backtracking line searches, until the improvement is negligible.

    `search_line` returns the line to search from the given transitions.
    """
    value, gained = score(kind), 0.0
    for _ in range(_MOST_STEPS):
        line = search_line(kind)
        for length in _LENGTHS:
            trial = kind._with_values(line(length))
            if (gain := (reached := score(trial)) - value) > -1e-14 * abs(reached):
                break
        if not gain > 0:
            return kind
        kind, value, gained = trial, reached, gained + gain
        if gain < _ENOUGH * min(gained, 1.0) + 1e-14 * abs(value):
            break
    return kind


def between(before: Array, after: Array, length: float) -> Array:
    return (1 - length) * before + length * after


def log_dot(counts: Array, logs: Array) -> float:
    """Return the sum of counts * logs, where 0 * -inf is taken as 0."""
    is_used = counts > 0
    return float(counts[is_used] @ logs[is_used])
