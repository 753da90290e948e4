"""A semi-Markov chain whose first stay began at some time unknown, for finding best paths."""

import numpy as np

from ..data.checks import Array
from ..engine import Markov
from ..engine.ageing import AgeingMarkov
from ..engine.sparse import Pattern, SparseMarkov
from .base import Structured


class UnderWay(Structured):
    """A stationary start spreads over the ages, so many hidden paths would be one visible path.

    Here the first stay has hidden states of its own, after those of the `later` stays. Its age
    counts from step 0, and its hazards are those of what is left of a stay.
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
        n, moves = self._later.n_states, self._later.pattern
        is_stay = np.arange(len(moves)) < n
        origins = np.append(moves.origins, moves.origins + n)
        targets = np.append(moves.targets, moves.targets + n * is_stay)
        logs = np.append(self._later.log_transitions, self._first.log_transitions)
        markov = SparseMarkov(start, Pattern(2 * n, origins, targets), np.exp(logs))
        markov.n_visible, markov.log_transitions = self.n_states, logs
        return markov
