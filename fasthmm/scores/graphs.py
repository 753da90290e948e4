"""`Graphs`, which gives each sequence its own sparse state graph, for forced alignment and CTC."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..data.checks import Array, read_only
from ..data.packed import one_sequence
from ..data.types import PerSequence, SparseMatrix
from ..engine import Task
from ..engine.densities import pooled
from ..engine.own_chains import graphs_solver
from ..engine.sparse import Pattern
from ..kernels.driver.job import Links, OwnChains
from . import graph_building as building
from .arguments import Padded
from .chain import UnnormalisedChain


class Graphs:
    """A sparse state graph for each sequence, for forced alignment and CTC.

    The methods take `log_emissions`, of shape (N, T, C), which gives a score to each of C classes
    at each step. For a single graph, the shape may be (T, C). Each state uses the scores of one
    class, and several states may use the same class. To build graphs from label sequences, use
    `Graphs.from_labels`.

    Parameters
    ----------
    transitions : a SciPy sparse matrix for each graph. Entry [i, j] is the weight of the arc from
        state i to state j. The weights are not logarithms, and need not sum to 1.
    columns : for each graph, the class of each state. By default, state i has class i.
    start, end : for each graph, the weight of starting or ending in each state. The default is 1.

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
        self._joined = building.from_matrices(transitions, columns, start, end)

    @classmethod
    def from_labels(cls, labels: Sequence[ArrayLike] | Array, blank: int | None = None) -> Self:
        """Build left-to-right graphs that align each sequence with its labels.

        A path visits the labels in order, and stays in each label for one or more steps.

        Parameters
        ----------
        labels : a list of classes for each sequence, without padding.
        blank : the blank class, for connectionist temporal classification (CTC). Blanks may occur
            before, between and after the labels, and must occur between two equal labels. With a
            blank, label i is state 2 * i + 1. Without a blank, label i is state i.

        Returns
        -------
        A `Graphs` in which every arc has the weight 1.

        Examples
        --------
        >>> fh.scores.Graphs.from_labels([[3, 1], [2]], blank=0).columns
        [array([0, 3, 0, 1, 0]), array([0, 2, 0])]
        """
        graphs = object.__new__(cls)
        graphs._joined = building.from_labels(labels, blank)
        return graphs

    def __len__(self) -> int:
        return len(self._joined.empty_scores)

    def __repr__(self) -> str:
        sizes = f"{len(self._joined.columns):,} states and {len(self._joined.into.sources):,} arcs"
        return f"<Graphs: {len(self):,}, with {sizes}>"

    @cached_property
    def columns(self) -> list[Array]:
        """The class of each state, as one array for each graph."""
        return np.split(read_only(self._joined.columns), self._joined.first_states[1:])[:-1]

    def log_likelihood(
        self, log_emissions: ArrayLike, lengths: ArrayLike | None = None
    ) -> PerSequence:
        """Compute the logarithm of the total weight of all paths through each graph.

        For CTC graphs, the result is the negative of the CTC loss.

        Parameters
        ----------
        log_emissions : the score of each class at each step, of shape (N, T, C).
        lengths : the number of steps in each sequence. The padding after them is ignored.

        Returns
        -------
        An array of shape (N,). The value is -inf for a sequence with no possible path.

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
        """Find the path with the highest score through each graph (the forced alignment).

        Parameters
        ----------
        log_emissions, lengths : as for `log_likelihood`.

        Returns
        -------
        paths : the states, of shape (N, T). They are -1 in the padding, and for a sequence with no
            possible path. `columns[n]` maps the states of graph n to their classes.
        scores : the total score of each path, of shape (N,).

        Examples
        --------
        >>> fh.scores.Graphs.from_labels([[1, 0]]).viterbi([[[0, 2], [0, 1], [0, 1]]])
        (array([[0, 0, 1]]), array([3.]))
        """
        emissions = self._checked(log_emissions, lengths)
        scores, rows = self._solve(Task.VITERBI, emissions)
        return emissions.as_given(emissions.filled(rows, scores, -1)), emissions.as_given(scores)

    def posteriors(self, log_emissions: ArrayLike, lengths: ArrayLike | None = None) -> Array:
        """Compute the posterior probability of each class at each step.

        The result is the gradient of `log_likelihood` with respect to `log_emissions`.

        Parameters
        ----------
        log_emissions, lengths : as for `log_likelihood`.

        Returns
        -------
        An array of shape (N, T, C). It is 0 in the padding, and for a sequence with no possible
        path.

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
        """The largest numbers of states and arcs in a graph, rounded up so solvers are reused."""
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
        return building.links(n_arcs, (targets - offsets)[order], into.weights[order])

    def _solve(
        self, task: Task, emissions: Padded, dtype: DTypeLike | None = None
    ) -> tuple[Array, Array]:
        table, lengths, _ = emissions
        own = self._own._replace(back=self._back) if task.has_posteriors else self._own
        solver = graphs_solver(*self._sizes, table.dtype)
        # The kernels need at least one state, so a graph with none is given an empty sequence.
        has_states = np.diff(self._joined.first_states) > 0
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
        """Recompute sequence n, whose scores are too large for the ordinary kernels.

        The general path uses `engine/extreme/`. The result is written into `rows`, and the
        sequence's score is returned.
        """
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
    """Return the log-likelihoods and the posteriors from one run. `dtype` is for the posteriors."""
    emissions = graphs._checked(log_emissions, lengths)
    scores, rows = graphs._solve(Task.POSTERIORS, emissions, dtype)
    return emissions.as_given(scores), emissions.as_given(emissions.filled(rows, scores, 0.0))
