"""What a model says beyond the data: samples, forecasts, other paths and live filters."""

from functools import cached_property
from typing import Any

from . import sampling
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
