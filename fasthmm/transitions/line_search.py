"""M-steps that have no closed form, such as those under a stationary start."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from ..data.checks import Array
from .base import Transitions

T = TypeVar("T", bound=Transitions)
Line = Callable[[float], Mapping[str, Array]]
"""Parameter values, from the present ones at 0 to the proposed ones at 1."""

_MOST_STEPS = 4
"""EM needs only a gain, and a maximum that lies on a bound would never be reached."""

_LENGTHS = (1.0, 0.4, 0.1, 1e-2, 1e-3, 1e-4)

_ENOUGH = 1e-3
"""The search stops at this share of its gain so far, as the next E-step changes more than that."""


def maximised(kind: T, score: Callable[[T], float], search_line: Callable[[T], Line]) -> T:
    """Raise the score by backtracking line searches, until one gains almost nothing."""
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
    """The sum of counts * logs, in which a count of 0 cancels even -inf."""
    is_used = counts > 0
    return float(counts[is_used] @ logs[is_used])
