"""Computes the arrays that a subclass's `_accumulate_sufficient_statistics` receives."""

from typing import Any

import numpy as np

from ..data.checks import Array
from ..engine import Task
from ..engine.markov import logarithm
from ..scores.chain import UnnormalisedChain
from .inputs import packed


class _Likelihoods(np.ndarray):
    """An array of likelihoods that also stores their logarithms, which do not underflow."""

    logs: Array


class Lattices:
    """Every sequence's likelihoods, posteriors, alpha and beta, found in one batch."""

    def __init__(self, chain: UnnormalisedChain, logs: Array, lengths: Array | None) -> None:
        sequences = packed(logs, lengths)
        smoothed = chain.run_possible(Task.POSTERIORS, sequences)
        alpha, beta = (chain.run(task, sequences) for task in (Task.LOG_ALPHA, Task.LOG_BETA))
        self.log_likelihood = float(smoothed.scores.sum())
        self._tables = logs, smoothed.table, alpha.table, beta.table

    def in_logs(self, rows: slice) -> tuple[Array, ...]:
        """The four tables of one sequence. All but the posteriors are logarithms."""
        return tuple(table[rows] for table in self._tables)

    @np.errstate(under="ignore", over="ignore")
    def scaled(self, rows: slice) -> tuple[Array, ...]:
        """The four tables as probabilities, scaled so that each row of alpha sums to 1."""
        logs, gamma, alpha, beta = self.in_logs(rows)
        likelihoods = np.exp(logs).view(_Likelihoods)
        likelihoods.logs = logs
        so_far = np.logaddexp.reduce(alpha, axis=1, keepdims=True)
        before = np.vstack([[0], so_far[:-1]])
        return likelihoods, gamma, np.exp(alpha - so_far), np.exp(beta + before - so_far[-1])


def transition_counts(chain: UnnormalisedChain, likelihoods: Any, is_scaled: bool) -> Array:
    """The expected count of each transition, from one sequence's table of likelihoods."""
    if hasattr(likelihoods, "logs"):
        logs = likelihoods.logs
    else:
        logs = logarithm(likelihoods) if is_scaled else likelihoods
    counts = chain.run_possible(Task.COUNTS, packed(logs)).counts
    assert counts is not None
    return counts.transitions
