"""One sparse transition matrix for all steps."""

from collections.abc import Collection, Mapping
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..data.checks import Array, numbers, read_only
from ..data.sources import Batch
from ..engine import Counts, Markov
from ..engine.markov import logarithm
from ..engine.sparse import Pattern, SparseMarkov
from ..kernels.distributions import ROUNDING
from ..parameters import Parameter
from ..parameters.checks import TYPED_ROUNDING, checked_end
from ..parameters.counts import count_ratios, log_sum
from . import sparse_stationary
from .base import Structured, gradient_with_ends
from .line_search import Line, between, log_dot, maximised
from .ragged import RaggedDistribution, growth_transform, normalised_rows


class Sparse(Structured):
    """A time-homogeneous Markov chain with a SciPy sparse transition matrix.

    The matrix is stored in CSR form. For each m from bounds[i] to bounds[i + 1] - 1,

        P(state[t] = targets[m] | state[t - 1] = i) = probs[m] * (1 - end[i])

    and every other transition has probability 0. Each state's `targets` are sorted. `probs` are
    conditional on the sequence continuing, and end[i] is 0 if there is no `end`. The statistics are
    a sparse matrix of expected counts.
    """

    settings = ("targets", "bounds")

    def __init__(self, probs: Array, targets: Array, bounds: Array, end: object = None) -> None:
        from scipy.sparse import csr_array

        self.n_states = k = len(bounds) - 1
        matrix = csr_array((probs, targets, bounds), (k, k))
        matrix.check_format()
        if not matrix.has_canonical_format:
            raise ValueError(
                "the column indices in each row of a sparse transition matrix must be in order, "
                "and must not repeat"
            )
        self.targets, self.bounds = read_only(matrix.indices), read_only(matrix.indptr)
        self._origins = np.arange(k, dtype=self.targets.dtype).repeat(np.diff(self.bounds))
        self._pattern = Pattern(k, self._origins, self.targets)
        self.parameters = {"probs": Parameter("M", "non-negative")}
        self.parameters["probs"].range = RaggedDistribution(self._origins, self.bounds)
        self.probs = read_only(np.asarray(probs, np.float64))
        if end is not None:
            self.parameters["end"] = Parameter("K", "probability")
            self.end = self.parameters["end"].checked("end", checked_end(end, k))
        _row_sums(self.matrix, self.end)

    @classmethod
    def of(cls, transitions: Any, end: object) -> Self:
        """Check the arguments `transitions` and `end` of `HMM`, and build the transitions."""
        from scipy.sparse import csr_array

        shape = transitions.shape
        if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
            raise ValueError(f"transitions must have the shape (K, K), not {shape}")
        matrix = csr_array(transitions, copy=True)
        matrix.data = numbers("transitions", matrix.data).astype(np.float64)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        stops = None if end is None else checked_end(end, shape[0])
        totals = _row_sums(matrix, stops)
        continuing = matrix.sum(1)
        continuing[abs(continuing - 1) <= ROUNDING] = 1.0
        probs = matrix.data / continuing.repeat(np.diff(matrix.indptr))
        return cls(probs, matrix.indices, matrix.indptr, None if stops is None else stops / totals)

    def _as_matrix(self, entries: Array) -> Any:
        from scipy.sparse import csr_array

        return csr_array((entries, self.targets, self.bounds), (self.n_states, self.n_states))

    @cached_property
    def matrix(self) -> Any:
        """A read-only `csr_array`, whose row i sums to 1 - end[i]."""
        continuing = 1.0 if self.end is None else 1 - self.end[self._origins]
        return self._as_matrix(read_only(self.probs * continuing))

    def _as_given(self) -> Any:
        # Methods such as `setdiag` replace the read-only arrays, so users get another wrapper.
        return copy(self.matrix)

    def _constant_matrix(self, purpose: str) -> Any:
        return self.matrix

    def stationary(self) -> Array:
        self._require_endless()
        return self._shares.copy()

    @cached_property
    def _shares(self) -> Array:
        return sparse_stationary.stationary(self.matrix)

    def _with_values(self, values: Mapping[str, Array]) -> Self:
        """Return a copy with other values. It shares the pattern, which is slow to pack."""
        other = copy(self)
        for cached in "matrix", "_shares":
            vars(other).pop(cached, None)
        vars(other).update({name: read_only(np.array(own)) for name, own in values.items()})
        return other._with_fixed(self._fixed_entries)

    def _numbered(self, order: Array) -> Any:
        """Return the reordered matrix, in which each entry is 1 + its index in `probs`."""
        numbered = self._as_matrix(np.arange(1, len(self.probs) + 1))[order][:, order]
        numbered.sort_indices()
        return numbered

    def _reordered_entries(self, name: str, array: Array, order: Array) -> Array:
        return array[self._numbered(order).data - 1 if name == "probs" else order]

    def _reordered(self, order: Array) -> Self:
        numbered = self._numbered(order)
        places, end = numbered.data - 1, None if self.end is None else self.end[order]
        turned = type(self)(self.probs[places], numbered.indices, numbered.indptr, end)
        fixed = self._fixed_entries
        return turned._with_fixed({n: fixed[n][places if n == "probs" else order] for n in fixed})

    def _has_free_parameters(self) -> Array:
        return np.diff(self.bounds) > 1

    # In the kernels

    def _markov(self, start: Array, ends: bool) -> Markov:
        return SparseMarkov(start, self._pattern, self.matrix.data, self.end if ends else None)

    def _from_counts(self, counts: Counts, batch: Batch) -> Any:
        # The copy is needed because SciPy may edit the indices in place.
        return self._as_matrix(counts.transitions).copy()

    def _can_use(self, statistics: object) -> bool:
        return hasattr(statistics, "tocsr")

    def _arrivals(self, counts: Counts) -> Array:
        return np.bincount(self.targets, counts.transitions, self.n_states)

    # The M-step

    def _entries(self, statistics: Any) -> Array:
        """Return the count of each transition, in the order of `probs`.

        The statistics may have fewer entries, because adding sparse matrices drops their zeros.
        """
        same_targets = np.array_equal(getattr(statistics, "indices", ()), self.targets)
        if same_targets and np.array_equal(statistics.indptr, self.bounds):
            return statistics.data
        return np.asarray(statistics[self._origins, self.targets]).ravel()

    def update(
        self, statistics: Any, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        counts = self._entries(statistics) + pseudocount
        return self._with_values({"probs": normalised_rows(counts, self._origins, self.probs)})

    def _updated_with_ends(
        self, statistics: Any, ends: Array, pseudocount: float, frozen: Collection[str]
    ) -> Self:
        if "probs" in frozen:
            return self
        other = self.update(statistics, pseudocount)
        if self.end is None or "end" in frozen:
            return other
        stops = ends + pseudocount
        totals = stops + statistics.sum(1) + pseudocount * np.diff(self.bounds)
        is_learned = (totals > 0) & ~self._fixed_entries["end"]
        end = np.divide(stops, totals, out=self.end.copy(), where=is_learned)
        return other._with_values({"end": end})

    def _updated_as_stationary(
        self, statistics: Any, firsts: Array, pseudocount: float, frozen: Collection[str]
    ) -> Self:
        counts = self._entries(statistics) + pseudocount

        def score(kind: Sparse) -> float:
            try:
                start = log_dot(firsts, logarithm(kind.stationary()))
            except ValueError:
                return -np.inf
            return start + log_dot(counts, logarithm(kind.probs))

        def search_line(kind: Sparse) -> Line:
            target = growth_transform(counts, kind._start_slopes(firsts), self._origins, kind.probs)
            return lambda length: {"probs": between(kind.probs, target, length)}

        return self if frozen else maximised(self, score, search_line)

    def _start_slopes(self, firsts: Array) -> Array:
        """Return the gradient of firsts @ log(stationary distribution) with respect to `probs`."""
        shares = self.stationary()
        potentials = sparse_stationary.potentials(self.matrix, shares, count_ratios(firsts, shares))
        return shares[self._origins] * potentials[self.targets]

    def _plotted_matrix(self, covariates: Array) -> Array:
        return self._as_given().toarray()

    def _log_prior(self) -> float:
        return log_sum(self.matrix.data) + (0.0 if self.end is None else log_sum(self.end))

    def _prior_gradient(self) -> dict[str, Array]:
        return gradient_with_ends(self, 1.0 * (self.matrix > 0), np.ones(self.n_states))

    def _gradient(self, statistics: Any) -> dict[str, Array]:
        return {"probs": count_ratios(self._entries(statistics), self.probs)}

    def _gradient_as_stationary(self, statistics: Any, firsts: Array) -> dict[str, Array]:
        return {"probs": self._gradient(statistics)["probs"] + self._start_slopes(firsts)}


def _row_sums(matrix: Any, end: Array | None) -> Array:
    """Check that each row, with its `end`, sums to about 1."""
    k, is_valid = matrix.shape[0], np.isfinite(matrix.data) & (matrix.data >= 0)
    if not is_valid.all():
        at = is_valid.argmin()
        place = f"{matrix.indptr.searchsorted(at, 'right') - 1}, {matrix.indices[at]}"
        found = f"transitions[{place}] is {matrix.data[at]}"
        raise ValueError(f"{found}, but it must be a probability, 0 or more")
    stops = np.zeros(k) if end is None else end
    sums: Array = matrix.sum(1) + stops
    row = abs(sums - 1).argmax()
    if abs(sums[row] - 1) > TYPED_ROUNDING:
        is_transposed = abs(matrix.sum(0) + stops - 1).max() <= TYPED_ROUNDING
        cure = "it looks transposed, so pass transitions.T" if is_transposed else "normalise it"
        what = f"row {row} of transitions"
        what += "" if end is None else ", together with its `end` probability,"
        raise ValueError(f"{what} sums to {sums[row]:.6g}, but it must sum to 1: {cure}")
    return sums
