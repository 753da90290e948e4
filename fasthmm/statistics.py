"""The E-step's result, and the M-step for a table of probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .checks import Array


def merged(a: Any, b: Any) -> Any:
    """a + b, entry by entry for a dict or a tuple."""
    if isinstance(a, dict):
        return {name: merged(value, b[name]) for name, value in a.items()}
    if type(a) is tuple:
        return tuple(merged(*pair) for pair in zip(a, b, strict=True))
    return None if a is None else a + b


@dataclass(frozen=True, eq=False)
class Statistics:
    """Expected counts. `a + b` and `sum()` merge those of several batches."""

    log_likelihood: float
    start: Array
    transitions: Array
    end: Array
    """How many sequences end in each state."""
    emission: Any

    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics):
            return NotImplemented
        return Statistics(**merged(vars(self), vars(other)))

    def __radd__(self, other: int) -> "Statistics":
        return self if other == 0 else NotImplemented


def normalised(counts: Array, before: Array, pseudocount: float = 0.0) -> Array:
    """Rows of probabilities from counts. Zeros stay zero, and a row with no counts stays too."""
    counts = np.where(before > 0, counts + pseudocount, 0.0)
    totals = counts.sum(-1, keepdims=True)
    return np.divide(counts, totals, out=before.copy(), where=totals > 0)
