"""The hidden Markov model that users hold."""

from typing import Self

import numpy as np

from .inference import Inference
from .statistics import Statistics, normalised


class HMM(Inference):
    """`transitions[i, j]` is P(j | i). With no emission, `x` holds log-likelihoods, (T, K).

    With `end`, a sequence stops after state i with probability end[i].
    """

    def update(self, statistics: Statistics) -> Self:
        """The M-step: the model that makes these statistics most likely."""
        start, emission, end = normalised(statistics.start, self.start), self.emission, None
        if self.end is None:
            transitions = normalised(statistics.transitions, self.transitions)
        else:
            counts = np.column_stack([statistics.transitions, statistics.end])
            both = normalised(counts, np.column_stack([self.transitions, self.end]))
            transitions, end = both[:, :-1], both[:, -1]
        if emission is not None:
            emission = emission.update(statistics.emission)
        return type(self)(start, transitions, emission, end)
