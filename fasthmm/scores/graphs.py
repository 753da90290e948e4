"""A sparse graph for each sequence, as forced alignment and CTC need."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..data.checks import Array, count, numbers, read_only, require, require_list, whole_numbers
from ..data.packed import one_sequence
from ..data.types import PerSequence, SparseMatrix
from ..engine import Task
from ..engine.densities import pooled
from ..engine.markov import logarithm
from ..engine.own_chains import graphs_solver
from ..engine.sparse import Pattern
from ..kernels.driver.job import Links, OwnChains
from .arguments import Padded
from .chain import UnnormalisedChain

_MOST_ARCS = 2**32 - 1  # in all the graphs together. It limits the states and the columns too.
_A_WEIGHT = "finite, and 0 or more"


class _Joined(NamedTuple):
    """The states and the arcs of all the graphs, end to end. Weights are logarithms."""

    first_states: Array
    """(N + 1,): where each graph's states begin."""
    columns: Array
    starts: Array
    ends: Array
    into: Links
    """The arcs into each state, from states that are numbered within their graph."""
    empty_scores: Array
    """(N,): each graph's score on a sequence of no steps."""


def _bounds(sizes: Any) -> Array:
    bounds = np.zeros(len(sizes) + 1, np.intp)
    np.cumsum(sizes, out=bounds[1:])
    if bounds[-1] > _MOST_ARCS:
        raise ValueError(f"the graphs have over {_MOST_ARCS:,} arcs or states: use smaller batches")
    return bounds


def _links(n_arcs: Array, sources: Array, weights: Array) -> Links:
    """Arcs that are sorted by one of their ends. `n_arcs` counts them for each state."""
    return Links(_bounds(n_arcs).astype(np.uint32), sources.astype(np.uint32), weights)


def _each(name: str, value: Any, n: int | None = None) -> list[Any]:
    """Check that an argument has an entry for each graph. None stands for n of them."""
    if value is None and n is not None:
        return [None] * n
    require_list(name, value)
    if hasattr(value, "tocsr") or not hasattr(value, "__iter__"):
        raise TypeError(
            f"{name} must be a list with an entry for each graph: pass [{name}] for one"
        )
    entries = list(value)
    if n is not None and len(entries) != n:
        raise ValueError(f"{name} has {len(entries)} entries, but there are {n} graphs")
    return entries


def _classes(name: str, rows: list[Any]) -> tuple[Array, Array]:
    """Lists of classes, end to end, and where each begins."""
    try:
        joined, bounds = np.concatenate([np.empty(0, np.intp), *rows]), _bounds([*map(len, rows)])
    except (TypeError, ValueError):
        joined = None
    if joined is None or joined.dtype.kind != "i" or joined.min(initial=0) < 0:
        try:
            rows = [whole_numbers(f"{name}[{n}]", row) for n, row in enumerate(rows)]
        except ValueError as error:
            cure = f"Give each graph a list of classes with no padding: for one graph, [{name}]"
            raise ValueError(f"{error}. {cure}") from None
        return _classes(name, rows)
    return joined, bounds


def _state_weights(name: str, rows: list[Any], sizes: list[int]) -> Array:
    logs = [np.empty(0)]
    for n, (row, size) in enumerate(zip(rows, sizes)):
        weights = np.ones(size) if row is None else numbers(f"{name}[{n}]", row)
        if weights.shape != (size,):
            raise ValueError(f"{name}[{n}] must have the shape {(size,)}, not {weights.shape}")
        require(f"{name}[{n}]", weights, (weights >= 0) & (weights < np.inf), _A_WEIGHT)
        logs.append(logarithm(weights.astype(np.float64)))
    return np.concatenate(logs)


def _by_target(name: str, matrix: Any) -> Any:
    """Check a matrix of weights, and return it in compressed columns with no stored zeros."""
    from scipy import sparse

    given = matrix if sparse.issparse(matrix) else numbers(name, matrix)
    if given.ndim != 2 or given.shape[0] != given.shape[1]:
        raise ValueError(f"{name} must be a square matrix, not of shape {given.shape}")
    arcs = sparse.csc_array(given, dtype=np.float64, copy=True)
    arcs.sum_duplicates()
    if not (is_valid := (arcs.data >= 0) & (arcs.data < np.inf)).all():
        arc = is_valid.argmin()
        place = f"[{arcs.indices[arc]}, {arcs.indptr.searchsorted(arc, 'right') - 1}]"
        raise ValueError(
            f"{name}{place} is {arcs.data[arc]}, but it must be {_A_WEIGHT}. These are weights, "
            "not their logarithms"
        )
    arcs.eliminate_zeros()
    return arcs


class Graphs:
    """A sparse graph for each sequence, whose states each read one column of the scores.

    Its methods take `log_emissions`, (N, T, C), which scores C classes at each step. For one graph
    it may be (T, C).

    Parameters
    ----------
    transitions : a SciPy sparse matrix for each graph, with the weight of an arc at [from, to].
        These are weights, not logarithms, and need not add up to 1
    columns : for each graph, the class that each state reads; by default state i reads class i
    start, end : for each graph, the weight of beginning or ending in each state; by default 1

    Examples
    --------
    >>> from scipy import sparse
    >>> cycle = sparse.csr_array([[0, 1], [1, 0]])
    >>> graphs = fh.scores.Graphs([cycle], columns=[[2, 0]], start=[[1, 0]])
    >>> graphs.viterbi(np.zeros((1, 3, 4)))[0]
    array([[0, 1, 0]])
    """

    def __init__(
        self,
        transitions: Sequence[SparseMatrix | ArrayLike],
        columns: Sequence[ArrayLike] | None = None,
        start: Sequence[ArrayLike] | None = None,
        end: Sequence[ArrayLike] | None = None,
    ) -> None:
        given = enumerate(_each("transitions", transitions))
        matrices = [_by_target(f"transitions[{n}]", matrix) for n, matrix in given]
        sizes, n = [matrix.shape[0] for matrix in matrices], len(matrices)
        rows = map(np.arange, sizes) if columns is None else _each("columns", columns, n)
        classes, bounds = _classes("columns", list(rows))
        for number, (found, size) in enumerate(zip(np.diff(bounds), sizes)):
            if found != size:
                raise ValueError(f"columns[{number}] has {found} entries for {size} states")
        arcs = [(np.diff(own.indptr), own.indices, np.log(own.data)) for own in matrices]
        into = _links(
            *map(np.concatenate, zip((np.empty(0, np.intp),) * 2 + (np.empty(0),), *arcs))
        )
        starts = _state_weights("start", _each("start", start, n), sizes)
        ends = _state_weights("end", _each("end", end, n), sizes)
        self._joined = _Joined(bounds, classes, starts, ends, into, np.zeros(n))

    @classmethod
    def from_labels(cls, labels: Sequence[ArrayLike] | Array, blank: int | None = None) -> Self:
        """Graphs that go through each sequence's labels in order, staying in each for any time.

        Parameters
        ----------
        labels : for each sequence, its classes, with no padding
        blank : for CTC, the class that may come before, between and after the labels, and must
            come between equal ones. Label i is then state 2 i + 1. Without it, label i is state i

        Returns
        -------
        Graphs whose weights are all 1.

        Examples
        --------
        >>> fh.scores.Graphs.from_labels([[3, 1], [2]], blank=0).columns
        [array([0, 3, 0, 1, 0]), array([0, 2, 0])]
        """
        classes, bounds = _classes("labels", _each("labels", labels))
        sizes, n_ends = np.diff(bounds), 1
        empty_scores = np.where(sizes == 0, 0.0, -np.inf)
        if blank is not None:
            owners = np.arange(len(sizes)).repeat(sizes)
            if (classes == (blank := count("blank", blank))).any():
                n = owners[first := np.argmax(classes == blank)]
                raise ValueError(
                    f"labels[{n}][{first - bounds[n]}] is the blank, {blank}. Leave out any "
                    "padding, or pass another class as blank"
                )
            columns = np.full(2 * len(classes) + len(sizes), blank)
            columns[2 * np.arange(len(classes)) + owners + 1] = classes
            classes, sizes, n_ends = columns, 2 * sizes + 1, 2
        bounds = _bounds(sizes)
        states = np.arange(len(classes)) - bounds[:-1].repeat(sizes)
        # The arcs into a state come from itself, from the state before, and in CTC from the label
        # before if that is another class.
        n_arcs = 1 + (states > 0)
        if blank is not None:
            n_arcs[2:] += (states[2:] > 2) & (classes[2:] != classes[:-2])
        sources = np.arange(n_arcs.sum()) - (n_arcs.cumsum() - 1 - states).repeat(n_arcs)
        starts = np.where(states < n_ends, 0.0, -np.inf)
        ends = np.where(states >= sizes.repeat(sizes) - n_ends, 0.0, -np.inf)
        graphs, into = object.__new__(cls), _links(n_arcs, sources, np.zeros(len(sources)))
        graphs._joined = _Joined(bounds, classes, starts, ends, into, empty_scores)
        return graphs

    def __len__(self) -> int:
        return len(self._joined.empty_scores)

    def __repr__(self) -> str:
        sizes = f"{len(self._joined.columns):,} states and {len(self._joined.into.sources):,} arcs"
        return f"<Graphs: {len(self):,}, with {sizes}>"

    @cached_property
    def columns(self) -> list[Array]:
        """For each graph, the class that each of its states reads."""
        return np.split(read_only(self._joined.columns), self._joined.first_states[1:])[:-1]

    def log_likelihood(
        self, log_emissions: ArrayLike, lengths: ArrayLike | None = None
    ) -> PerSequence:
        """The logarithm of the weight of all paths. For CTC, this is minus the loss.

        Parameters
        ----------
        log_emissions : (N, T, C), the score of each class at each step
        lengths : each sequence's number of steps. What follows them has no effect

        Returns
        -------
        (N,), with -inf where there is no path.

        Examples
        --------
        >>> graphs = fh.scores.Graphs.from_labels([[0, 1]])
        >>> np.exp(graphs.log_likelihood(np.zeros((1, 4, 2)))).round()  # the number of paths
        array([3.])
        """
        emissions = self._checked(log_emissions, lengths)
        return emissions.as_given(self._solve(Task.SCORE, emissions)[0])

    def viterbi(
        self, log_emissions: ArrayLike, lengths: ArrayLike | None = None
    ) -> tuple[Array, PerSequence]:
        """The path with the highest score.

        Parameters
        ----------
        log_emissions, lengths : as for `log_likelihood`

        Returns
        -------
        `(paths, scores)`. The paths are (N, T) states, with -1 in the padding and where there is no
        path. `columns[n]` gives their classes.

        Examples
        --------
        >>> fh.scores.Graphs.from_labels([[1, 0]]).viterbi([[[0, 2], [0, 1], [0, 1]]])
        (array([[0, 0, 1]]), array([3.]))
        """
        emissions = self._checked(log_emissions, lengths)
        scores, rows = self._solve(Task.VITERBI, emissions)
        return emissions.as_given(emissions.filled(rows, scores, -1)), emissions.as_given(scores)

    def posteriors(self, log_emissions: ArrayLike, lengths: ArrayLike | None = None) -> Array:
        """The probability of each class at each step, which is the gradient of `log_likelihood`.

        Parameters
        ----------
        log_emissions, lengths : as for `log_likelihood`

        Returns
        -------
        (N, T, C), with 0 in the padding and where there is no path.

        Examples
        --------
        >>> fh.scores.Graphs.from_labels([[1, 0]]).posteriors(np.zeros((1, 3, 2)))[0, :, 0]
        array([0. , 0.5, 1. ])
        """
        gamma: Array = expectations(self, log_emissions, lengths, np.float64)[1]
        return gamma

    def _checked(self, log_emissions: Any, lengths: Any) -> Padded:
        emissions, joined = Padded.checked(log_emissions, lengths), self._joined
        table, (n, _, width) = emissions.table, emissions.table.shape
        if n != len(self):
            raise ValueError(
                f"log_emissions has {n} sequences, but there are {len(self)} graphs. Its shape "
                "must be (N, T, C): for (T, N, C), swap the first two axes"
            )
        if joined.columns.max(initial=0) >= width:
            state = joined.columns.argmax()
            raise ValueError(
                f"graph {joined.first_states.searchsorted(state, 'right') - 1} reads class "
                f"{joined.columns[state]}, but log_emissions has only {width} columns"
            )
        dtype = np.float32 if table.dtype == np.float32 else np.float64
        return emissions._replace(table=np.ascontiguousarray(table, dtype))

    @cached_property
    def _own(self) -> OwnChains:
        first_states, columns, starts, ends, into, _ = self._joined
        columns = columns.astype(np.uint32)
        return OwnChains(starts, ends=ends, first_states=first_states, columns=columns, into=into)

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        """The most states and the most arcs of a graph, rounded up so that a solver is reused."""
        firsts = self._joined.first_states
        n_arcs = np.diff(self._joined.into.bounds[firsts])
        k, most = int(np.diff(firsts).max(initial=0)), int(n_arcs.max(initial=0))
        return k + -k % 16, most + -most % 64

    @cached_property
    def _back(self) -> Links:
        """The arcs out of each state."""
        firsts, into = self._joined.first_states, self._joined.into
        targets = np.arange(firsts[-1]).repeat(np.diff(into.bounds))
        offsets = firsts[:-1].repeat(np.diff(into.bounds[firsts]))
        order = np.argsort(origins := into.sources + offsets, kind="stable")
        n_arcs = np.bincount(origins, minlength=firsts[-1])
        return _links(n_arcs, (targets - offsets)[order], into.weights[order])

    def _solve(
        self, task: Task, emissions: Padded, dtype: DTypeLike | None = None
    ) -> tuple[Array, Array]:
        table, lengths, _ = emissions
        own = self._own._replace(back=self._back) if task.has_posteriors else self._own
        solver = graphs_solver(*self._sizes, table.dtype)
        has_states = np.diff(self._joined.first_states) > 0  # The kernels need at least one.
        sequences = emissions._replace(lengths=lengths * has_states).packed()
        try:
            scores, rows, coarse = solver.run(task, sequences, own, dtype)
        except ValueError:
            is_read = [np.isin(np.arange(table.shape[2]), columns) for columns in self.columns]
            emissions.require_valid(~np.array(is_read)[:, None])
            raise
        for n in coarse:
            scores[n] = self._redo(task, n, table[n, : lengths[n]], rows[n * table.shape[1] :])
        scores[~has_states] = -np.inf
        return np.where(lengths > 0, scores, self._joined.empty_scores), rows

    def _redo(self, task: Task, n: int, emissions: Array, rows: Array) -> float:
        """Run graph n through `extreme/`, with its result into `rows`. Returns its score."""
        (first, stop), columns = self._joined.first_states[n : n + 2], self.columns[n]
        _, _, starts, ends, into, _ = self._joined
        arcs, k = slice(into.bounds[first], into.bounds[stop]), stop - first
        targets = np.arange(k).repeat(np.diff(into.bounds[first : stop + 1]))
        pattern = Pattern(k, into.sources[arcs].astype(np.intp), targets)
        chain = UnnormalisedChain(
            starts[first:stop], into.weights[arcs], None, ends[first:stop], pattern
        )
        scores, table, _, _ = chain.run(task, one_sequence(emissions[:, columns]))
        if task.maximises:
            rows[: len(table)] = table
        elif task.result:
            rows[: len(table)] = pooled(table, columns, emissions.shape[1])
        return float(scores[0])


def expectations(
    graphs: Graphs, log_emissions: Any, lengths: Any, dtype: DTypeLike
) -> tuple[Any, Any]:
    """The log-likelihoods, and the posteriors in this dtype, from one run."""
    emissions = graphs._checked(log_emissions, lengths)
    scores, rows = graphs._solve(Task.POSTERIORS, emissions, dtype)
    return emissions.as_given(scores), emissions.as_given(emissions.filled(rows, scores, 0.0))
