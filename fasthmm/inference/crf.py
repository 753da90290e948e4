"""A padded batch of scores, as a linear-chain CRF has them, and the derivatives of its results."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data.checks import Array, require
from ..data.packed import Form, PackedSequences
from ..engine import Annotations, GivenTransitions, Outputs, Solution, Task
from .unnormalised import UnnormalisedChain

Gradients = tuple[Array, Array, Array]
"""With respect to the start, the transitions and the emissions."""

_A_SCORE = "finite, or -inf"


class Scores:
    """Sequence n is `emissions[n, :lengths[n]]`. Shapes and lengths must be checked already.

    The emissions are not copied. A sequence with no possible path is treated as padding throughout.
    """

    def __init__(self, start: Array, transitions: Array, emissions: Array, lengths: Array) -> None:
        require("log_start", start, start < np.inf, _A_SCORE)
        require("log_transitions", transitions, transitions < np.inf, _A_SCORE)
        self._chain = UnnormalisedChain(start, transitions)
        self._emissions, self._lengths = emissions, lengths

    @property
    def is_live(self) -> Array:
        """Which sequences have a step, and as far as is known a possible path."""
        return self._lengths > 0

    def log_likelihoods(self) -> Array:
        """(N,)"""
        return self._first_run(Task.SCORE).scores

    def viterbi(self) -> tuple[Array, Array]:
        """The best paths, (N, T) with -1 in the padding, and their scores."""
        outcome = self._first_run(Task.VITERBI)
        paths = outcome.table.reshape(self._emissions.shape[:2])
        paths[self._padding(self._lengths)] = -1
        return paths, outcome.scores

    def posteriors(self) -> Array:
        """(N, T, K), with 0 in the padding."""
        return self._padded(self._first_run(Task.POSTERIORS).table, self._lengths)

    def log_likelihood_gradients(self, weights: Array) -> Gradients:
        """Of the weighted sum of the log-likelihoods: posteriors, and expected counts."""
        gradients = self._expectations(np.maximum(weights, 0.0))
        if weights.min(initial=0) < 0:  # the guard's bounds need weights of one sign
            for part, other in zip(gradients, self._expectations(np.maximum(-weights, 0.0))):
                part -= other
        return gradients

    def posterior_gradients(self, weights: Array) -> Gradients:
        """Of the weighted sum of the posteriors, which is the mean of R = sum(weights[t, state t]).

        A mean's derivative by a score is a covariance: that of R with how often a path uses the
        score. `past` and `future` are the means of R's two halves given the state at each step.
        """
        gamma, xi = self.posteriors(), self._pair_posteriors()
        rewards = weights - (gamma * weights).sum(2, keepdims=True)  # so that R has the mean 0
        divisors = np.where(gamma > 0, gamma, 1.0)
        past, future = rewards.copy(), np.zeros(gamma.shape)
        for t in range(xi.shape[1]):
            past[:, t + 1] += np.einsum("ni,nij->nj", past[:, t], xi[:, t]) / divisors[:, t + 1]
        for t in reversed(range(xi.shape[1])):
            ahead = rewards[:, t + 1] + future[:, t + 1]
            future[:, t] = np.einsum("nij,nj->ni", xi[:, t], ahead) / divisors[:, t]
        by_state = gamma * (past + future)
        xi *= past[:, :-1, :, None] + (rewards + future)[:, 1:, None, :]
        return by_state[:, :1].sum((0, 1)), self._per_matrix(xi), by_state

    def _per_matrix(self, per_transition: Array) -> Array:
        """From (N, T - 1, K, K) to the shape of the transitions."""
        return per_transition.sum((0, 1))

    def _first_transitions(self) -> Array:
        """Where each sequence begins among the N (T - 1) moves."""
        n, steps, _ = self._emissions.shape
        return np.arange(n) * max(steps - 1, 0)

    def _padding(self, lengths: Array) -> Array:
        return np.arange(self._emissions.shape[1]) >= lengths[:, None]

    def _padded(self, table: Array, lengths: Array) -> Array:
        table = table.reshape(self._emissions.shape)
        table[self._padding(lengths)] = 0.0
        return table

    def _run(self, task: Task, lengths: Array, **options: Any) -> Solution:
        n, steps, k = self._emissions.shape
        rows, begins = self._emissions.reshape(-1, k), np.arange(n) * steps
        sequences = PackedSequences(rows, lengths, Form.CONCATENATED, begins)
        with np.errstate(all="ignore"):  # the table's padding is never written
            return self._chain.run(task, sequences, **options)

    def _first_run(self, task: Task) -> Solution:
        """Name any emission that is no score, and take impossible sequences out of later runs."""
        # The engine would take a step of NaN to be missing, and so hide a network that diverged.
        if (np.isnan(self._emissions[:, :, 0]) & ~self._padding(self._lengths)).any():
            self._check_emissions()
        try:
            outcome = self._run(task, self._lengths)
        except ValueError:
            self._check_emissions()
            raise
        self._lengths = np.where(outcome.scores > -np.inf, self._lengths, 0)
        return outcome

    def _check_emissions(self) -> None:
        is_valid = (self._emissions < np.inf) | self._padding(self._lengths)[:, :, None]
        require("log_emissions", self._emissions, is_valid, _A_SCORE)

    def _expectations(self, weights: Array) -> Gradients:
        """For weights that are 0 or more."""
        lengths = np.where(weights > 0, self._lengths, 0)
        outcome = self._run(Task.POSTERIORS_AND_COUNTS, lengths, annotations=Annotations(weights))
        counts = outcome.counts
        assert counts is not None
        return counts.start, counts.transitions, self._padded(outcome.table, lengths)

    def _pair_posteriors(self) -> Array:
        """(N, T - 1, K, K), with 0 in the padding."""
        n, steps, k = self._emissions.shape
        pairs = np.zeros((n, max(steps - 1, 0), k, k))
        rows, given = (
            pairs.reshape(-1, k, k),
            GivenTransitions(first_rows=self._first_transitions()),
        )
        self._run(Task.PAIRS, self._lengths, transitions=given, outputs=Outputs(rows))
        return pairs


class TransitionScores(Scores):
    """The same with a matrix for each move, (N, T - 1, K, K)."""

    def __init__(self, start: Array, transitions: Array, emissions: Array, lengths: Array) -> None:
        k = len(start)
        super().__init__(start, np.zeros((k, k)), emissions, lengths)
        is_padding, peaks = self._padding(lengths)[:, 1:], transitions.max((2, 3))
        if not ((peaks < np.inf) | is_padding).all():
            is_valid = (transitions < np.inf) | is_padding[:, :, None, None]
            require("log_transitions", transitions, is_valid, _A_SCORE)
        # The engine takes scores up to 0.
        peaks = np.where(is_padding | (peaks == -np.inf), 0.0, peaks.astype(np.float64))
        moves = np.subtract(transitions, peaks[:, :, None, None], dtype=np.float64, order="C")
        moves[is_padding] = 0.0
        self._moves, self._taken_out = moves.reshape(-1, k, k), peaks.sum(1)

    def log_likelihood_gradients(self, weights: Array) -> Gradients:
        gamma, xi = self.posteriors(), self._pair_posteriors()
        gamma *= weights[:, None, None]
        xi *= weights[:, None, None, None]
        return gamma[:, :1].sum((0, 1)), xi, gamma

    def _per_matrix(self, per_transition: Array) -> Array:
        return per_transition

    def _run(self, task: Task, lengths: Array, **options: Any) -> Solution:
        options["transitions"] = GivenTransitions(
            scores=self._moves, first_rows=self._first_transitions()
        )
        outcome = super()._run(task, lengths, **options)
        outcome.scores[:] += self._taken_out
        return outcome
