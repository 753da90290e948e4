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
    """The expected sufficient statistics from an E-step.

    `HMM.statistics` returns them, and `HMM.update` takes them. Use `a + b` or `sum()` to combine
    the statistics of several batches. Multiply by a number, as in `0.9 * a`, to down-weight old
    statistics in online EM.

    Attributes
    ----------
    log_likelihood : the log-likelihood of the data under the model that ran the E-step.
    start, end : the expected number of sequences that begin and end in each state, of shape (K,).
    transitions : the expected number of transitions from each state to each state, of shape (K, K),
        if the model has a transition matrix. Other transition models define their own format.
    emission : the sufficient statistics of the emission family, in a format that the family
        defines.
    visits : the expected number of steps spent in each state, of shape (K,).
    of_start : the statistics of a `LogisticStart`, or None for any other initial distribution.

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
        """The weighted number of steps. Unlike `Fit.n_observations`, it includes missing steps."""
        return float(self.visits.sum())

    def _read_by(self, part: str) -> Any:
        """Return the statistics for the M-step of "start", "transitions" or "emission"."""
        return getattr(self, part) if part != "start" or self.of_start is None else self.of_start

    def require_like(self, n_states: int, emission: object) -> None:
        """Raise unless these statistics have `n_states` states and the shapes of `emission`.

        Without the check, NumPy would silently broadcast some statistics of different models.
        """
        forms = (len(self.start), _form(self.emission)), (n_states, _form(emission))
        if forms[0] != forms[1]:
            found, wanted = (
                f"{k} states and emission statistics of the form {form}" for k, form in forms
            )
            raise ValueError(
                f"the statistics come from another model: they have {found}, but {wanted} are "
                "required. Compute them with a model of the same structure"
            )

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
                "statistics can be multiplied only by a finite number that is 0 or more, not by "
                f"{factor}"
            )
        return Statistics(**scaled(float(factor), vars(self)))

    __rmul__ = __mul__

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "visits" not in state:  # pickled by version 0.1
            state["visits"] = state["start"] + state["transitions"].sum(0)
        tallies = state["transitions"]
        is_old = "of_start" not in state and isinstance(tallies, dict)
        if is_old and tallies.keys() == {"arrivals", "events", "time"}:
            # In version 0.2, `StayOrJump` did not count the steps without a jump.
            stays = np.maximum(state["visits"] - state["start"] - tallies["arrivals"], 0.0)
            state["transitions"] = tallies | {"stays": stays}
        vars(self).update({"of_start": None} | state)


def _form(value: Any) -> Any:
    """Return the shapes in an emission's statistics, or the name of a user's class for them."""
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
