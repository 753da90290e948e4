"""Support for a `Predictive` that version 0.2 pickled, which holds marginals but no model."""

from typing import Any, cast

import numpy as np

from ..data.checks import Array
from ..emissions import Emission
from ..emissions.marginals import Combined, Marginals, Question
from .mixtures import Mixtures


class _SomeSteps(Combined):
    """Some of the steps of marginals whose results have the given shape, (T, K, D)."""

    def __init__(self, whole: Marginals, shape: tuple[int, ...], steps: Array) -> None:
        self._whole, self._shape, self._steps = whole, shape, steps

    def _answer(self, question: Question, values: Any = 0.0) -> Array:
        table = np.zeros(self._shape)
        table[self._steps] = values
        return np.broadcast_to(question(self._whole, table), self._shape)[self._steps]


class _StoredEmission:
    """The part of an emission that `Mixtures` uses. Its only input is the number of the step."""

    _is_built_in, _children = False, ()

    def __init__(self, marginals: Marginals, shape: tuple[int, ...]) -> None:
        self._marginals, self._shape, self.n_features = marginals, shape, shape[2]

    def marginals(self, inputs: Array) -> Marginals:
        return _SomeSteps(self._marginals, self._shape, inputs)


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Convert the pickled attributes of version 0.2 to those of the current `Predictive`."""
    shares, (n, width) = state["_shares"], state["_shape"]
    emission = _StoredEmission(state["_marginals"]._for_mixing(shares), (n, shares.shape[1], width))
    mixtures = Mixtures(cast(Emission, emission), np.arange(n), shares[:, :, 0])
    kept = {name: state[name] for name in ("_sequences", "_shape")}
    return kept | {"_mixtures": mixtures, "_outlooks": []}
