"""Inference and its derivatives for a linear-chain CRF, given a padded batch of scores."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data.checks import Array, require
from ..data.packed import Form, PackedSequences
from ..engine import Annotations, GivenTransitions, Outputs, Solution, Task
from .unnormalised import UnnormalisedChain

Gradients = tuple[Array, Array, Array]
"""The gradients with respect to the start, transition and emission scores."""

_A_SCORE = "finite, or -inf"


class Scores:
    """A padded batch of CRF scores, with one transition matrix for all steps.

    Sequence n is `emissions[n, :lengths[n]]`. The caller must have checked the shapes and lengths.
    The emissions are not copied. A sequence with no possible path is treated as if all its steps
    were padding.
    """

    def __init__(self, start: Array, transitions: Array, emissions: Array, lengths: Array) -> None:
        require("log_start", start, start < np.inf, _A_SCORE)
        require("log_transitions", transitions, transitions < np.inf, _A_SCORE)
        self._chain = UnnormalisedChain(start, transitions)
        self._emissions, self._lengths = emissions, lengths

    @property
    def is_live(self) -> Array:
        """A mask of the sequences that are not empty and have not been found impossible."""
        return self._lengths > 0

    def log_likelihoods(self) -> Array:
        """Return the log partition function of each sequence, (N,)."""
        return self._first_run(Task.SCORE).scores

    def viterbi(self) -> tuple[Array, Array]:
        """The best paths, (N, T) with -1 in the padding, and their scores."""
        outcome = self._first_run(Task.VITERBI)
        paths = outcome.table.reshape(self._emissions.shape[:2])
        paths[self._padding(self._lengths)] = -1
        return paths, outcome.scores

    def posteriors(self) -> Array:
        """Return the posterior of each state, (N, T, K), with 0 in the padding."""
        return self._padded(self._first_run(Task.POSTERIORS).table, self._lengths)

    def log_likelihood_gradients(self, weights: Array) -> Gradients:
        """Return the gradients of the sum of the log-likelihoods, weighted by `weights` (N,).

        The gradients are the weighted posteriors and expected counts.
        """
        gradients = self._expectations(np.maximum(weights, 0.0))
        # The guard's error bounds need weights of one sign, so negative weights get a second pass.
        if weights.min(initial=0) < 0:
            for part, other in zip(gradients, self._expectations(np.maximum(-weights, 0.0))):
                part -= other
        return gradients

    def posterior_gradients(self, weights: Array) -> Gradients:
        """Return the gradients of the sum of the posteriors, weighted by `weights` (N, T, K).

        That sum is the posterior mean of R = sum(weights[t, state t]). Its derivative with respect
        to a score is the covariance of R with the number of times that a path uses the score. Given
        the state at step t, `past` is the mean of R's terms up to and including t, and `future` is
        the mean of the later terms.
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
        """Reduce gradients of shape (N, T - 1, K, K) to the shape of the transition scores."""
        return per_transition.sum((0, 1))

    def _first_transitions(self) -> Array:
        """Return the index of each sequence's first transition among all N (T - 1)."""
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
        """Run a task, report invalid emission scores, and drop impossible sequences.

        An impossible sequence gets the length 0, so later runs skip it.
        """
        # The engine would treat a step of NaN as missing, which would hide that the neural network
        # behind the scores has diverged.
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
        """Return the weighted expected counts and posteriors, for weights of 0 or more."""
        lengths = np.where(weights > 0, self._lengths, 0)
        outcome = self._run(Task.POSTERIORS_AND_COUNTS, lengths, annotations=Annotations(weights))
        counts = outcome.counts
        assert counts is not None
        return counts.start, counts.transitions, self._padded(outcome.table, lengths)

    def _pair_posteriors(self) -> Array:
        """Return xi, (N, T - 1, K, K), with 0 in the padding."""
        n, steps, k = self._emissions.shape
        pairs = np.zeros((n, max(steps - 1, 0), k, k))
        rows, given = (
            pairs.reshape(-1, k, k),
            GivenTransitions(first_rows=self._first_transitions()),
        )
        self._run(Task.PAIRS, self._lengths, transitions=given, outputs=Outputs(rows))
        return pairs


class TransitionScores(Scores):
    """A padded batch of CRF scores with a matrix for each transition, (N, T - 1, K, K)."""

    def __init__(self, start: Array, transitions: Array, emissions: Array, lengths: Array) -> None:
        k = len(start)
        super().__init__(start, np.zeros((k, k)), emissions, lengths)
        is_padding, peaks = self._padding(lengths)[:, 1:], transitions.max((2, 3))
        if not ((peaks < np.inf) | is_padding).all():
            is_valid = (transitions < np.inf) | is_padding[:, :, None, None]
            require("log_transitions", transitions, is_valid, _A_SCORE)
        # The engine needs scores of 0 or less, so each matrix's maximum is subtracted here. `_run`
        # adds the maxima back.
        peaks = np.where(is_padding | (peaks == -np.inf), 0.0, peaks.astype(np.float64))
        shifted = np.subtract(transitions, peaks[:, :, None, None], dtype=np.float64, order="C")
        shifted[is_padding] = 0.0
        self._moves, self._taken_out = shifted.reshape(-1, k, k), peaks.sum(1)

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
