"""One dense transition matrix for all steps, with optional end probabilities."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..data.checks import Array, numbers, read_only
from ..data.sources import Batch
from ..engine import Counts, Markov
from ..kernels.transitions.matrix import update_end
from ..parameters import Parameter
from ..parameters.checks import checked_end, distributions, parameter, row_sums
from ..parameters.counts import count_ratios, log_sum, normalised
from ..parameters.updating import updated
from .base import Transitions, gradient_with_ends
from .stationary import gradient_as_stationary, likeliest_stationary

MAX_STATES = 20_000
"""The limit on the number of states of a dense matrix."""

_WITHOUT_END = {"probs": Parameter("K, K", "distribution")}
_WITH_END = _WITHOUT_END | {"end": Parameter("K", "probability")}


class Matrix(Transitions):
    """A time-homogeneous Markov chain with a dense transition matrix.

        P(state[t] = j | state[t - 1] = i) = probs[i, j]

    With `end`, a sequence ends after state i with probability end[i], and row i sums to 1 - end[i].
    The *parameter* "probs" then differs from the attribute `probs`. The parameter's rows are
    conditional on the sequence continuing, so that each row sums to 1 for any value of `end`.
    """

    _is_dense_matrix = True

    def __init__(self, probs: object, end: object = None) -> None:
        array = numbers("transitions", probs)
        if array.ndim != 2 or array.shape[0] != array.shape[1]:
            raise ValueError(f"transitions must have the shape (K, K), not {array.shape}")
        self.n_states = k = len(array)
        if k > MAX_STATES:
            raise ValueError(
                f"transitions has {k:,} states, and the limit is {MAX_STATES:,} for a dense "
                "matrix. Pass a SciPy sparse matrix, or use fh.StayOrJump"
            )
        if end is None:
            self.parameters, self.probs = _WITHOUT_END, distributions("transitions", array, "K, K")
        else:
            self.parameters = _WITH_END
            self.probs, self.end = _with_end(parameter("transitions", array, "K, K"), end)

    @classmethod
    def initial(cls, guess: Array, covariates: Array, rng: np.random.Generator) -> Self:
        return cls(guess)

    def _as_given(self) -> Array:
        return self.probs

    def _ending(self, end: Any) -> "Matrix":
        return Matrix(self.probs * (1 - end[:, None]), end)

    def _has_free_parameters(self) -> Array:
        return (~self._fixed_entries["probs"]).sum(1) > 1

    def matrices(self, covariates: Array) -> Array:
        return np.broadcast_to(self.probs, (len(covariates), *self.probs.shape))

    @property
    def _is_compiled(self) -> bool:
        return True

    def _markov(self, start: Array, ends: bool) -> Markov:
        return Markov(start, self.probs, self.end if ends else None)

    def _from_counts(self, counts: Counts, batch: Batch) -> Array:
        return counts.transitions

    def _can_use(self, statistics: object) -> bool:
        return isinstance(statistics, np.ndarray)

    def _arrivals(self, counts: Counts) -> Array:
        return np.add.reduce(counts.transitions)

    # With `end`, the parameter "probs" differs from the constructor's argument.

    @cached_property
    def _fixed_entries(self) -> dict[str, Array]:
        fixed = {"probs": self.probs == 0}
        if self.end is not None:
            fixed["end"] = (self.end == 0) | (self.end == 1)
        return fixed

    def _parameter_values(self) -> dict[str, Array]:
        if self.end is None:
            return {"probs": self.probs}
        is_free = ~self._fixed_entries["probs"]
        # A state in which every sequence ends gets this uniform row.
        even = is_free / np.maximum(is_free.sum(1, keepdims=True), 1)
        continuing = self.probs.sum(1, keepdims=True)
        return {
            "probs": np.divide(self.probs, continuing, out=even, where=continuing > 0),
            "end": self.end,
        }

    def _with_values(self, values: Mapping[str, Array]) -> Self:
        if self.end is None:
            return super()._with_values(values)
        both = self._parameter_values() | dict(values)
        return super()._with_values(both | {"probs": both["probs"] * (1 - both["end"][:, None])})

    def _with_estimates(self, values: Mapping[str, Array]) -> Self:
        return super()._with_estimates(values) if self.end is None else self._with_values(values)

    def _reordered(self, order: Array) -> Self:
        end = None if self.end is None else self.end[order]
        fixed = {n: self.parameters[n].reordered(f, order) for n, f in self._fixed_entries.items()}
        return type(self)(self.probs[np.ix_(order, order)], end)._with_fixed(fixed)

    # The M-step

    def _holds_entries(self, name: str) -> bool:
        return self.end is None

    def _updated_with_ends(
        self, statistics: Array, ends: Array, pseudocount: float, frozen: Collection[str]
    ) -> Self:
        if self.end is None:
            return updated(self, statistics, pseudocount, frozen)
        if "probs" in frozen:
            return self
        if "end" in frozen:
            return self.update(statistics, pseudocount)
        end, fixed, counts = np.empty(self.n_states), self._fixed_entries, statistics.astype(float)
        masks = fixed["probs"].ravel(), fixed["end"]
        update_end(counts.ravel(), ends.astype(float), self.end, *masks, float(pseudocount), end)
        return self._with_values({"probs": self._rows(statistics, pseudocount), "end": end})

    def _rows(self, statistics: Array, pseudocount: float) -> Array:
        """Return the M-step's rows of transitions, conditioned on the sequence continuing."""
        before, fixed = self._parameter_values()["probs"], self._fixed_entries["probs"]
        return normalised(statistics, before, pseudocount, fixed)

    def update(
        self, statistics: Array, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        return self._with_estimates({"probs": self._rows(statistics, pseudocount)})

    def _updated_as_stationary(
        self, statistics: Array, firsts: Array, pseudocount: float, frozen: Collection[str]
    ) -> Self:
        if frozen:
            return self
        counts = np.where(self._fixed_entries["probs"], 0.0, statistics + pseudocount)
        return self._with_values({"probs": likeliest_stationary(counts, firsts, self.probs)})

    def _log_prior(self) -> float:
        return log_sum(self.probs) + (0.0 if self.end is None else log_sum(self.end))

    def _prior_gradient(self) -> dict[str, Array]:
        return gradient_with_ends(self, 1.0 * (self.probs > 0), np.ones(self.n_states))

    def _gradient(self, statistics: Array) -> dict[str, Array]:
        return {"probs": count_ratios(statistics, self._parameter_values()["probs"])}

    def _gradient_as_stationary(self, statistics: Array, firsts: Array) -> dict[str, Array]:
        return {"probs": gradient_as_stationary(statistics, firsts, self.probs)}


def _with_end(probs: Array, end: object) -> tuple[Array, Array]:
    """Check that each row and its `end` sum to about 1, and return both normalised."""
    stops = checked_end(end, len(probs))
    sums = row_sums("transitions", probs, stops)
    return read_only(probs / sums[:, None]), read_only(stops / sums)
