"""The result of an E-step."""

from __future__ import annotations

import math
from dataclasses import dataclass, is_dataclass
from numbers import Real
from typing import Any

import numpy as np

from .data.checks import Array
from .data.merging import merged, scaled


@dataclass(frozen=True, eq=False)
class Statistics:
    """Expected counts, from `model.statistics`, for `model.update`.

    `a + b` and `sum()` merge those of several batches, and `0.9 * a` down-weights old ones.

    Attributes
    ----------
    log_likelihood : of the data, under the model of the E-step
    start, end : (K,), how many sequences begin and end in each state
    transitions : for a matrix, (K, K): the expected count of each transition. Other kinds of
        transitions have their own form
    emission : the family's sufficient statistics, in its own form
    visits : (K,), how many steps are spent in each state
    of_start : what a `LogisticStart` needs, in its own form. For any other start it is None

    Examples
    --------
    >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
    >>> both = 0.5 * model.statistics([0, 1, 8, 9]) + model.statistics([7, 0])
    >>> round(both.n_observations, 6)
    4.0
    """

    log_likelihood: float
    start: Array
    transitions: Array | Any
    end: Array
    emission: Array | Any
    visits: Array
    of_start: object = None

    __array_ufunc__ = None  # so that `np.float64(2) * statistics` calls `__rmul__`

    @property
    def n_observations(self) -> float:
        """The number of steps, each counted with its sequence's weight."""
        return float(self.visits.sum())

    def _read_by(self, part: str) -> Any:
        """What the M-step of "start", "transitions" or "emission" reads."""
        return getattr(self, part) if part != "start" or self.of_start is None else self.of_start

    def require_like(self, n_states: int, emission: object) -> None:
        """Raise unless these statistics have `n_states` states and the shapes of `emission`.

        Without the check, NumPy would silently broadcast some statistics of different models.
        """
        forms = (len(self.start), _form(self.emission)), (n_states, _form(emission))
        if forms[0] != forms[1]:
            found, wanted = (f"{k} states and emission counts {form}" for k, form in forms)
            raise ValueError(f"statistics are of another model: they have {found}, not {wanted}")

    def __add__(self, other: Statistics) -> Statistics:
        if not isinstance(other, Statistics):
            return NotImplemented
        other.require_like(len(self.start), self.emission)
        return Statistics(**merged(vars(self), vars(other)))

    def __radd__(self, other: int) -> Statistics:
        return self if other == 0 else NotImplemented

    def __mul__(self, factor: float) -> Statistics:
        if not isinstance(factor, Real):
            return NotImplemented
        if not 0 <= float(factor) < math.inf:
            raise ValueError(
                f"statistics can be scaled by a finite number, 0 or more, not {factor}"
            )
        return Statistics(**scaled(float(factor), vars(self)))

    __rmul__ = __mul__

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "visits" not in state:  # pickled by version 0.1
            state["visits"] = state["start"] + state["transitions"].sum(0)
        vars(self).update({"of_start": None} | state)


def _form(value: Any) -> Any:
    """The shapes in an emission's statistics. A class of the user's own is known by its name."""
    if isinstance(value, np.ndarray):
        return value.shape
    if is_dataclass(value) and type(value).__module__.startswith("fasthmm."):
        arrays = (part.shape for part in vars(value).values() if isinstance(part, np.ndarray))
        return type(value).__name__, next(arrays, None)
    if isinstance(value, dict):
        return {name: _form(part) for name, part in value.items()}
    if isinstance(value, tuple):
        return [_form(part) for part in value]
    return "number" if isinstance(value, Real) else type(value).__name__
