"""The placeholder emission of a model whose input is a table of precomputed log-likelihoods."""

from collections.abc import Collection
from typing import Self

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..engine import Density
from ..engine.densities import log_likelihood_table
from .base import Emission, Recount
from .marginals import Marginals


class Precomputed(Emission):
    settings = ("n_states",)

    def __init__(self, n_states: int) -> None:
        self.n_states = self.n_features = n_states
        self._known_densities = (log_likelihood_table(n_states),)

    def _as_given(self) -> None:
        return None

    def _densities(self, plain: bool) -> tuple[Density, ...]:
        return self._known_densities

    def _from_sums(self, sums: Array, recount: Recount | None = None) -> None:
        return None

    def update(self, statistics: None, *, frozen: Collection[str] = ()) -> Self:
        return self

    def marginals(self, x: Array) -> Marginals:
        raise TypeError(
            "a model with no emission distribution cannot predict observations. To predict its "
            "states, call model.filter or model.forecast"
        )

    def _sample_along(self, paths: PackedSequences, rng: np.random.Generator) -> None:
        return None
