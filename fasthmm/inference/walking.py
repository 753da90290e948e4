"""Drawing states from a chain whose transition probabilities are constant."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..data.checks import Array
from ..data.limits import allocate, require_room
from ..kernels.transitions import walk as kernels
from ..transitions.stationary import closed_classes, closed_labels
from .model import Model

_ENDLESS = (
    "a length of None samples a sequence until it ends, but this model's sequences may never end. "
    "Pass a length, or give the model `end` probabilities such that every state can lead to an "
    "end"
)


class _DenseWalker:
    """The tables for sampling from a dense chain.

    The chain gets one more state, `outside`, from which sequences start and in which they end.
    """

    def __init__(self, transitions: Array, start: Array, end: Array) -> None:
        self.outside = k = len(start)
        self._matrix = matrix = np.zeros((k + 1, k + 1))
        matrix[:k, :k], matrix[k, :k], matrix[:k, k] = transitions, start, end
        bounds = matrix.cumsum(1)
        bounds /= bounds[:, -1:]  # exactly 1 from the last possible state on
        edges = np.arange(kernels.BUCKETS) / kernels.BUCKETS
        guide = np.concatenate([row.searchsorted(edges, "right") for row in bounds])
        self.kernel, self.tables = kernels.walk, (bounds.ravel(), guide.astype(np.uint32), k + 1)

    def likely_length(self) -> float:
        """Return the mean length of a sequence."""
        states = next((s for s in closed_classes(self._matrix) if s[-1] == self.outside), None)
        if states is None:
            raise ValueError(_ENDLESS)
        states = states[:-1]
        leaving = self._matrix[states] * (states[:, None] != np.arange(self.outside + 1))
        system = np.diag(leaving.sum(1)) - leaving[:, states]  # I - A, without the cancellation
        return float(
            self._matrix[self.outside, states] @ np.linalg.solve(system, np.ones(len(states)))
        )


class _SparseWalker:
    """The tables for sampling from a sparse chain, with the extra state of `_DenseWalker`."""

    def __init__(self, transitions: Any, start: Array, end: Array) -> None:
        from scipy import sparse

        self.outside = len(start)
        blocks = [[transitions, sparse.csr_array(end[:, None])], [sparse.csr_array([start]), None]]
        self._matrix = matrix = sparse.bmat(blocks, "csr")
        matrix.eliminate_zeros()
        pattern = matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp)
        self.kernel = kernels.walk_sparse
        self.tables = np.append(0, matrix.data.cumsum()), *pattern

    def likely_length(self) -> float:
        """Return a lower bound on the mean length of a sequence.

        Solving for the mean itself might take far longer than the sampling.
        """
        labels, closed = closed_labels(self._matrix)
        if labels[self.outside] not in closed:
            raise ValueError(_ENDLESS)
        return float(1 / self._matrix[:, [self.outside]].max())


_Walker = _DenseWalker | _SparseWalker
_walkers: WeakKeyDictionary[Model, _Walker] = WeakKeyDictionary()


def _walker(model: Model) -> _Walker:
    if model.start.n_covariates:
        raise ValueError(
            "a length of None cannot be used when the initial distribution depends on covariates. "
            "Pass the lengths and the covariates to model.sample"
        )
    if model not in _walkers:
        matrix, start = model.transitions._constant_matrix("a length of None"), model.hidden_start
        end = np.zeros(len(start)) if model.transitions.end is None else model.transitions.end
        kind = _DenseWalker if isinstance(matrix, np.ndarray) else _SparseWalker
        _walkers[model] = kind(matrix, start, end)
    return _walkers[model]


def _walk(walker: _Walker, origin: int, lengths: Array, rng: np.random.Generator) -> Array:
    states = allocate("the sample", (int(lengths.sum(dtype=np.float64)),), np.intp)
    walker.kernel(*walker.tables, origin, lengths, rng.random(len(states)), states)
    return states


def walk(model: Model, lengths: Array, rng: np.random.Generator) -> Array:
    """Draw the concatenated states of sequences of these lengths, for a model with no `end`."""
    walker = _walker(model)
    states = _walk(walker, walker.outside, lengths, rng)
    return states if walker.outside == model.n_states else states % model.n_states


def walk_to_ends(model: Model, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw n sequences until each ends, and return their concatenated states and their lengths."""
    if model.transitions.end is None:
        raise ValueError(_ENDLESS)
    walker = _walker(model)
    steps_each, parts, origin, left, done = walker.likely_length() + 1, [], walker.outside, n, 0
    while left > 0:
        more = int(min(max(left * steps_each, done // 4), 2**62)) + 16
        require_room("the sample", 24 * (done + more))
        parts.append(_walk(walker, origin, np.array([more], np.intp), rng))
        origin, done = parts[-1][-1], done + more
        left -= int(np.count_nonzero(parts[-1] == walker.outside))
    states = np.concatenate(parts)
    ends = np.flatnonzero(states == walker.outside)[:n]
    return np.delete(states[: ends[-1] + 1], ends), np.diff(ends, prepend=-1) - 1
