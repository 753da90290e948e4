"""A semi-Markov chain whose first dwell time began before step 0, for finding best paths."""

import numpy as np

from ..data.checks import Array
from ..engine import Markov
from ..engine.ageing import AgeingMarkov
from ..engine.sparse import Pattern, SparseMarkov
from .base import Structured


class ResidualDwell(Structured):
    """A semi-Markov chain under a stationary start, with one hidden path per visible path.

    A stationary start gives every age some probability, so the usual chain has many hidden paths
    for each visible path. In this chain, the first dwell time has separate hidden states, which are
    numbered after those of the `later` dwell times. Its age counts from step 0, and its hazards are
    those of the residual dwell time (the forward recurrence time).
    """

    def __init__(self, shares: Array, first: AgeingMarkov, later: AgeingMarkov) -> None:
        self.n_states, self._shares, self._first, self._later = len(shares), shares, first, later

    @property
    def _n_hidden(self) -> int:
        return 2 * self._later.n_states

    def stationary(self) -> Array:
        return self._shares

    def _hidden_stationary(self) -> Array:
        start = np.zeros(self._n_hidden)
        start[self._later.n_states :][: self.n_states] = self._shares
        return start

    def _markov(self, start: Array, ends: bool) -> Markov:
        n, pattern = self._later.n_states, self._later.pattern
        is_stay = np.arange(len(pattern)) < n
        origins = np.append(pattern.origins, pattern.origins + n)
        targets = np.append(pattern.targets, pattern.targets + n * is_stay)
        logs = np.append(self._later.log_transitions, self._first.log_transitions)
        markov = SparseMarkov(start, Pattern(2 * n, origins, targets), np.exp(logs))
        markov.n_visible, markov.log_transitions = self.n_states, logs
        return markov
