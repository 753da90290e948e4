"""The variance floor, for families that have one spread for each state and feature."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data.checks import Array
from .compiled import Compiled
from .floor import FloorResult


class Floored(Compiled):
    """A family whose `update` kernel passes K x D spreads through `after_floor`.

    A spread is anything that behaves like a variance when it is small. A subclass defines
    `_apply_floor`.
    """

    def _apply_floor(self, spreads: Array, statistics: Any) -> FloorResult:
        """Apply `floored_variances` to the maximum-likelihood spreads (K, D)."""
        raise NotImplementedError

    def _floored(self, spreads: Array, statistics: Any) -> Array:
        return self._apply_floor(spreads.reshape(self.n_states, -1), statistics).values

    def _held_in_update(self, statistics: Any) -> FloorResult:
        """The spreads that an M-step would use, with how many of them the floor holds."""
        if not self._spread_names():
            return FloorResult(np.empty((self.n_states, 0)))
        estimate = self._estimate(statistics)
        spreads = estimate.spreads.reshape(self.n_states, -1)
        return (
            self._apply_floor(spreads, statistics) if estimate.needs_floor else FloorResult(spreads)
        )

    def _collapsed(self, statistics: Any) -> Array:
        n_held = self._held_in_update(statistics).n_directions
        return np.zeros(self.n_states) if n_held is None else n_held * statistics.counts.mean(1)

    def _flat_directions(self, statistics: Any) -> int:
        return self._held_in_update(statistics).n_constant
