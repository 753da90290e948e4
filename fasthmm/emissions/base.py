"""What every emission offers, and what the built-in ones share."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ..checks import Array, numbers
from ..engine import Density, Markov, Trellis
from ..sequences import as_sequences


class Emission(ABC):
    """Subclass this for a family of your own. `x` is (T, n_features), with NaN where missing."""

    n_states: int
    n_features: int

    @abstractmethod
    def log_density(self, x: Array) -> Array:
        """log P(x[t] | state), (T, n_states)."""

    def statistics(self, x: Array, posteriors: Array) -> Any:
        """Sufficient statistics under posteriors (T, n_states): anything with `+`, or a dict."""
        raise NotImplementedError(f"to be fitted, {type(self).__name__} must define statistics")

    def update(self, statistics: Any) -> Self:
        """The emission that makes these statistics most likely."""
        raise NotImplementedError(f"to be fitted, {type(self).__name__} must define update")

    def sample(self, states: Array, rng: np.random.Generator) -> Array:
        """An observation for each of the states."""
        raise NotImplementedError(f"to be sampled, {type(self).__name__} must define sample")


class BuiltIn(Emission):
    """A family whose density and statistics run in the kernels."""

    takes_symbols: ClassVar[bool] = False

    @abstractmethod
    def densities(self, plain: bool) -> tuple[Density, ...]:
        """With `plain`, a lone density may give probabilities in place of their logarithms."""

    @abstractmethod
    def from_sums(self, sums: Array) -> Any:
        """The statistics, from what the kernels added up."""

    @abstractmethod
    def update(
        self, statistics: Any, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        """A state with no data keeps its parameters, and so do those named in `frozen`."""

    @cached_property
    def _trellis(self) -> Trellis:
        return Trellis(Markov(np.ones(self.n_states), np.eye(self.n_states)), self.densities)

    def log_density(self, x: Array) -> Array:
        return self._trellis.log_densities(as_sequences(x, None, self.n_features))

    def statistics(self, x: Array, posteriors: Array) -> Any:
        sequences, posteriors = (
            as_sequences(x, None, self.n_features),
            numbers("posteriors", posteriors),
        )
        if posteriors.shape != (shape := (len(sequences.values), self.n_states)):
            raise ValueError(f"posteriors must have the shape {shape}, not {posteriors.shape}")
        return self.from_sums(self._trellis.emission_sums(sequences, posteriors))
