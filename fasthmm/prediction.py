"""What a model says beyond the data: samples, forecasts, other paths and live filters."""

from functools import cached_property
from typing import Any

import numpy as np

from . import chains, paths, sampling
from .checks import Array, count
from .inference import Inference
from .stream import Stream, last_filtered


class Prediction(Inference):
    """The part of `HMM` that docs/prediction.md describes."""

    @cached_property
    def _walker(self) -> sampling.Walker:
        return sampling.Walker(self)

    def sample(self, lengths: Any, seed: Any = None) -> sampling.Sample:
        """`(observations, states)`: one sequence for an integer, and lists for a list of them.

        With `end`, a length of None lets the sequence end by itself, and a number draws among
        the sequences that end at just that length.
        """
        return sampling.sample(self, self._walker, lengths, seed)

    def sample_paths(
        self, x: Any, n: int, seed: Any = None, *, lengths: Any = None, transitions: Any = None
    ) -> Any:
        """n paths drawn from P(path | x), (n, T)."""
        return paths.draw_paths(self, self._sequences(x, lengths), n, seed, transitions)

    def best_paths(
        self, x: Any, n: int, *, lengths: Any = None, transitions: Any = None
    ) -> paths.Ranking:
        """The n most likely paths in order, (n, T), and log P(path, x) of each.

        Where fewer than n are possible, the rest are all -1 and score -inf.
        """
        return paths.rank_paths(self, self._sequences(x, lengths), n, transitions)

    def stream(self, n: int | None = None) -> Stream:
        """A live filter for one stream, or for n side by side."""
        return Stream(self, n)

    def forecast(self, x: Any, steps: int, *, lengths: Any = None) -> Any:
        """The state probabilities 1..steps after the last step of x, (steps, K).

        With `end`, what a row lacks of 1 is the probability that the sequence is over by then.
        """
        sequences, steps = self._sequences(x, lengths), count("steps", steps)
        first = last_filtered(self, sequences) @ self.transitions
        first[np.flatnonzero(sequences.lengths == 0)] = self.start
        return sequences.per_sequence(chains.forecast(first, self.transitions, steps))

    def stationary(self) -> Array:
        """The distribution of states that a move leaves as it is, if there is just one."""
        if self.end is not None and self.end.any():
            raise ValueError(
                "this chain has no stationary distribution, because its sequences end: it has `end`"
            )
        return chains.stationary(self.transitions)
