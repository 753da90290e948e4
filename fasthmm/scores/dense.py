"""Inference on a padded batch of scores, with dense transitions of any of the allowed shapes."""

from __future__ import annotations

from copy import copy
from typing import Any, NamedTuple

import numpy as np

from ..data.checks import Array, numbers
from ..data.limits import allocate
from ..data.packed import one_sequence
from ..engine import Annotations, GivenTransitions, Solution, Task
from ..engine.own_chains import EXPECTATIONS, matrices_solver, score_table, steps_solver
from ..engine.sweeps import as_input
from ..kernels.driver.job import NO_FLOATS, OwnChains
from .arguments import Padded, matrix_axes, require_scores, state_scores, without_repeats
from .chain import UnnormalisedChain

# The most entries of xi that are held at once while xi is summed over the sequences.
_MOST_NUMBERS = 1 << 20


class Expectations(NamedTuple):
    log_likelihoods: Array
    gamma: Array
    xi: Array


def _rows(scores: Array) -> Array:
    return np.ascontiguousarray(np.atleast_2d(scores), np.float64)


def _pitch(table: Array) -> int:
    return table[0].size if len(table) > 1 else 0


class Scores:
    """The checked arguments of a function on scores. No large array is copied or expanded.

    `starts` and `ends` are (N, K), and `transitions` is (N, T - 1, K, K). The axes N and T - 1 have
    length 1 where the scores are shared. The constructor checks only shapes: an invalid value
    raises an error when a kernel reads it.
    """

    def __init__(
        self, start: Any, transitions: Any, emissions: Any, lengths: Any, end: Any
    ) -> None:
        self.emissions = padded = Padded.checked(emissions, lengths)
        k, transitions = padded.table.shape[2], numbers("log_transitions", transitions)
        start = state_scores("log_start", start, padded)
        end = np.zeros(k) if end is None else state_scores("log_end", end, padded)
        self.xi_shape, self.given_axes = transitions.shape, matrix_axes(transitions.shape, padded)
        self._given = start, without_repeats(transitions, transitions.ndim - 2), end
        self.starts, self.ends = _rows(start), _rows(end)
        self.transitions = self._given[1].reshape(*matrix_axes(self._given[1].shape, padded), k, k)
        if not self.transitions.size:  # No sequence has a transition, so any matrix will do.
            self.transitions = np.zeros((1, 1, k, k))

    def log_likelihoods(self) -> Array:
        return self._solve(Task.SCORE)[0]

    def viterbi(self) -> tuple[Array, Array]:
        scores, rows = self._solve(Task.VITERBI)
        return self.emissions.filled(rows, scores, -1), scores

    def posteriors(self) -> Array:
        scores, rows = self._solve(Task.POSTERIORS)
        return self.emissions.filled(rows, scores, 0.0)

    def expectations(self, axes: tuple[int, int], weights: Array | None = None) -> Expectations:
        """Return the posteriors of states and transitions, multiplied by each sequence's weight.

        Xi has the shape (*axes, K, K), and is summed over any of `axes` that has length 1. If
        `weights` is given, the returned log-likelihoods are not valid.
        """
        n, _, k = self.emissions.table.shape
        if axes == (1, 1) and self._is_shared:
            return self._shared_expectations(weights)
        size = max(_MOST_NUMBERS // max(axes[1] * k * k, 1), 1)
        if axes[0] == n or n <= size:
            scores, gamma, xi = self._own_expectations(axes[1], weights)
            return Expectations(scores, gamma, xi if axes[0] == n else xi.sum(0, keepdims=True))
        total = Expectations(np.empty(n), np.empty(self.emissions.table.shape), np.zeros(1))
        for some in (slice(first, first + size) for first in range(0, n, size)):
            part = self._part(some).expectations(axes, None if weights is None else weights[some])
            total.log_likelihoods[some], total.gamma[some] = part[:2]
            total = total._replace(xi=total.xi + part.xi)
        return total

    def _part(self, some: slice) -> Scores:
        part, (table, lengths, _) = copy(self), self.emissions
        part.emissions = Padded(table[some], lengths[some], False)
        part.starts, part.ends, part.transitions = (
            own[some] if len(own) > 1 else own for own in (self.starts, self.ends, self.transitions)
        )
        # An error must give the position of the invalid score in the whole batch, not in this part.
        vars(part)["_require_valid"] = self._require_valid
        return part

    def _require_valid(self) -> None:
        """Raise an error that names the first invalid score, if there is one."""
        start, transitions, end = self._given
        require_scores("log_start", start)
        require_scores("log_end", end)
        is_unread: Any = np.zeros((1,) * transitions.ndim, bool)
        if transitions.ndim > 2 and not self.emissions.is_single:
            is_unread = self.emissions.padding()[:, 1:]
            shared = tuple(n for n, size in enumerate(self.transitions.shape[:2]) if size == 1)
            is_unread = is_unread.all(shared, keepdims=True)
            is_unread = is_unread.reshape(*is_unread.shape[: transitions.ndim - 2], 1, 1)
        require_scores("log_transitions", transitions, is_unread)
        self.emissions.require_valid()

    def _solve(self, task: Task) -> tuple[Array, Array]:
        if not self._is_shared:
            return self._solve_own(task, self.transitions, NO_FLOATS)
        return self._solve_shared(task, self.emissions)[:2]

    # One chain for all the sequences

    @property
    def _is_shared(self) -> bool:
        return len(self.starts) == len(self.ends) == 1 and self.transitions.shape[:2] == (1, 1)

    def _chain(self, matrix: Array) -> UnnormalisedChain:
        """Return a chain with this matrix, and with the first sequence's start and end scores."""
        table, matrix = score_table(len(matrix)), matrix.astype(np.float64)
        return UnnormalisedChain(self.starts[0], matrix, lambda plain: table, self.ends[0])

    def _solve_shared(self, task: Task, emissions: Padded, **options: Any) -> Solution:
        try:
            with np.errstate(all="ignore"):  # The table's padding is never written.
                return self._chain(self.transitions[0, 0]).run(task, emissions.packed(), **options)
        except ValueError:
            self._require_valid()
            raise

    def _shared_expectations(self, weights: Array | None) -> Expectations:
        if weights is not None and weights.min(initial=0) < 0:
            # The error bounds of the underflow guard require non-negative weights, so the positive
            # and the negative weights are run separately.
            negative = self._shared_expectations(np.maximum(-weights, 0))
            if weights.max() <= 0:
                return Expectations(*(np.negative(part, out=part) for part in negative))
            positive = self._shared_expectations(np.maximum(weights, 0))
            return Expectations(*map(np.subtract, positive, negative))
        emissions = self.emissions
        if weights is not None:
            emissions = emissions._replace(lengths=np.where(weights > 0, emissions.lengths, 0))
        task, annotations = Task.POSTERIORS_AND_COUNTS, Annotations(weights)
        scores, rows, counts, _ = self._solve_shared(task, emissions, annotations=annotations)
        assert counts is not None
        return Expectations(
            scores, emissions.filled(rows, scores, 0.0), counts.transitions[None, None]
        )

    # A chain for each sequence

    def _own_expectations(self, n_matrices: int, weights: Array | None) -> Expectations:
        """Compute a separate xi for each sequence, either summed over time or for each step."""
        (n, _, k), transitions = self.emissions.table.shape, self.transitions
        xi = allocate("xi", (n, max(n_matrices, 1), k, k))
        if n_matrices > 1:
            transitions = np.broadcast_to(transitions, (len(transitions), n_matrices, k, k))
        scores, rows = self._solve_own(EXPECTATIONS, transitions, xi)
        gamma = self.emissions.filled(rows, scores, 0.0)
        n_written = np.where(scores > -np.inf, self.emissions.lengths - 1, 0)
        xi[np.arange(xi.shape[1]) >= n_written[:, None]] = 0.0
        if weights is not None:
            gamma *= weights[:, None, None]
            xi *= weights[:, None, None, None]
        return Expectations(scores, gamma, xi[:, :n_matrices])

    def _solve_own(self, task: Task, transitions: Array, xi: Array) -> tuple[Array, Array]:
        sequences, (n, steps, k) = self.emissions.packed(), self.emissions.table.shape
        starts, ends, flat_xi = self.starts, self.ends, xi.reshape(-1)
        own = OwnChains(starts.ravel(), _pitch(starts), ends.ravel(), _pitch(ends), xi=flat_xi)
        try:
            if transitions.shape[1] == 1:
                matrices = np.ascontiguousarray(transitions, np.float64)
                if len(matrices) > 1 and (is_unread := self.emissions.lengths < 2).any():
                    matrices = np.where(is_unread[:, None, None, None], 0.0, matrices)
                own = own._replace(matrices=matrices.ravel(), matrix_pitch=_pitch(matrices))
                scores, rows, coarse = matrices_solver(k).run(task, sequences, own)
            else:
                own = own._replace(xi_pitch=(steps - 1) * k * k)
                first_rows = np.arange(n) * (steps - 1) * (len(transitions) > 1)
                given = as_input(transitions.reshape(-1, k * k)), first_rows - sequences.begins - 1
                scores, rows, coarse = steps_solver(k).run(task, sequences, own, None, *given)
        except ValueError:
            self._require_valid()
            raise
        for number in coarse:
            part, its_rows = self._part(slice(number, number + 1)), rows[number * steps :]
            matrices = transitions[number % len(transitions)]
            scores[number] = part._redo(task, matrices, its_rows, xi[number] if xi.size else None)
        return scores, rows

    def _redo(self, task: Task, matrices: Array, rows: Array, xi: Array | None) -> float:
        """Recompute a single sequence whose scores are too large for the ordinary kernels.

        The general path uses `engine/extreme/`. Results are written into `rows` and `xi`, and the
        sequence's score is returned.
        """
        length = int(self.emissions.lengths[0])
        sequence, taken_out = one_sequence(self.emissions.table[0, :length]), 0.0
        if len(matrices) == 1:
            chain, given = self._chain(matrices[0]), GivenTransitions()
        else:
            steps = matrices[: length - 1].astype(np.float64)
            chain, given = self._chain(np.zeros(matrices.shape[1:])), GivenTransitions(scores=steps)
            taken_out = steps.max((1, 2)).sum()
        solution = chain.run(
            Task.POSTERIORS if xi is not None else task, sequence, transitions=given
        )
        if task.result:
            rows[:length] = solution.table
        if xi is not None and len(matrices) > 1:
            xi[: length - 1] = chain.run(Task.PAIRS, sequence, transitions=given).table
        elif xi is not None and (counts := chain.run(Task.COUNTS, sequence).counts):
            xi[0] = counts.transitions
        return float(solution.scores[0] + taken_out)
