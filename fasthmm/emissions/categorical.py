"""One symbol in 0..M-1 at each step."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..checks import Array, distributions
from ..engine import Density
from ..engine.markov import logarithm
from ..kernels.families import categorical
from ..statistics import normalised
from .base import BuiltIn


@dataclass(frozen=True, eq=False)
class Categorical(BuiltIn):
    """probs[i, m] is P(symbol m | state i)."""

    probs: Array
    takes_symbols = True

    def __post_init__(self) -> None:
        probs = distributions("probs", self.probs, "K, M")
        self.__dict__.update(probs=probs, n_states=len(probs), n_features=1)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.probs,)

    def _density(self, plain: bool) -> Density:
        k, m = self.probs.shape
        table = np.ones((m + 1, k + k % 2))
        table[:m, :k] = self.probs.T
        return Density(
            categorical.fill,
            categorical.count,
            table if plain else logarithm(table),
            width=1,
            n_sums=table.size,
            cost=0.1 * k,
            size=m,
            is_plain=plain,
            expects=f"a symbol: a whole number in 0..{m - 1}",
            low=0,
            high=m - 1,
            whole=True,
        )

    @cached_property
    def _plain(self) -> Density:
        return self._density(plain=True)

    @cached_property
    def _logs(self) -> Density:
        return self._density(plain=False)

    def densities(self, plain: bool) -> tuple[Density, ...]:
        return (self._plain if plain else self._logs,)

    def from_sums(self, sums: Array) -> Array:
        """The expected count of each symbol in each state, (K, M)."""
        k, m = self.probs.shape
        return sums.reshape(m + 1, -1)[:m, :k].T

    def update(
        self, statistics: Any, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        if "probs" in frozen:
            return self
        return type(self)(normalised(statistics, self.probs, pseudocount))
