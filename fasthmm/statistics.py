"""The E-step's result, and the M-step for a table of probabilities."""

from dataclasses import dataclass, is_dataclass
from numbers import Real
from typing import Any

import numpy as np

from .checks import Array
from .kernels.tables import normalise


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

    @property
    def n_observations(self) -> float:
        """The number of steps, each counted with its sequence's weight."""
        return float(self.transitions.sum() + self.start.sum())

    def require_like(self, n_states: int, emission: Any) -> None:
        """NumPy would broadcast some statistics of different models without a word."""
        forms = (len(self.start), _form(self.emission)), (n_states, _form(emission))
        if forms[0] != forms[1]:
            found, wanted = (f"{k} states and emission counts {form}" for k, form in forms)
            raise ValueError(f"statistics are of another model: they have {found}, not {wanted}")

    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics):
            return NotImplemented
        other.require_like(len(self.start), self.emission)
        return Statistics(**merged(vars(self), vars(other)))

    def __radd__(self, other: int) -> "Statistics":
        return self if other == 0 else NotImplemented


def _form(value: Any) -> Any:
    """The shapes in an emission's statistics. A class of the user's own is known by its name."""
    if isinstance(value, np.ndarray):
        return value.shape
    if is_dataclass(value):
        arrays = (part.shape for part in vars(value).values() if isinstance(part, np.ndarray))
        return type(value).__name__, next(arrays, None)
    if isinstance(value, dict):
        return {name: _form(part) for name, part in value.items()}
    if isinstance(value, tuple):
        return [_form(part) for part in value]
    return "number" if isinstance(value, Real) else type(value).__name__


def normalised(counts: Array, before: Array, pseudocount: float = 0.0) -> Array:
    """Rows of probabilities from counts. Zeros stay zero, and a row with no counts stays too."""
    if counts.shape != before.shape:
        raise ValueError(f"statistics of shape {counts.shape} cannot update {before.shape}")
    rows = counts.astype(np.float64, "C")
    normalise.compiled(rows.ravel(), before.ravel(), pseudocount, before.shape[-1])
    return rows
