"""What a model says beyond the data: samples, forecasts, other paths and live filters."""

from functools import cached_property
from typing import Any

from . import paths, sampling
from .inference import Inference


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
