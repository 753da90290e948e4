"""k-means: greedy k-means++ for the first centres, then Lloyd's iteration."""

from typing import NamedTuple

import numpy as np

from ..data.checks import Array
from ..kernels.fitting import kmeans as kernel
from ..kernels.machine.cpu import LANES

_TOLERANCE = 1e-4  # of the mean variance: centres whose squared moves add up to less have settled
_ROUNDING = 1e-13  # of the largest squared distance from the middle


class Clusters(NamedTuple):
    centres: Array
    labels: Array
    """Each row's cluster, as a float."""
    groups: list[list[float]]
    """Equal for two runs that group the points alike, under whatever labels."""
    inertia: float
    """The sum of the squared distances to the nearest centre."""
    is_clear: bool
    """Whether no cluster was ever empty, and no choice so close that rounding may have made it."""


class Points:
    """Finite rows, (n, D), laid out once for many runs, which may be on several threads."""

    def __init__(self, x: Array) -> None:
        self._n, self._d = n, d = x.shape
        rows = np.zeros((d + 1, n + -n % LANES))
        features = rows[:d, :n]
        features[:], rows[d, :n] = x.T, 1
        self._middle = features.mean(1)
        features -= self._middle[:, None]
        rows[:d, n:] = rows[:d, :1]
        squares = np.einsum("jt,jt->t", features, features)
        self._tolerance, self._margin = _TOLERANCE * squares.mean() / d, _ROUNDING * squares.max()
        self._tiles = rows.reshape(d + 1, -1, LANES).swapaxes(0, 1).ravel()

    def kmeans(self, first: int, uniforms: Array, max_steps: int) -> Clusters:
        """Row `first` is the first centre. Each row of `uniforms`, (k - 1, n_candidates), draws
        the candidates for one more. At most `max_steps` of Lloyd's follow."""
        n, d, k, tiles = self._n, self._d, len(uniforms) + 1, self._tiles
        centres, inertia = np.empty(k * d), np.empty(1)
        nearest, labels = np.empty((2, n + -n % LANES))
        sums = np.zeros((k, d + 1, LANES))
        n_doubts = kernel.seed(tiles, d, first, uniforms.ravel(), centres, nearest)
        n_doubts += kernel.settle(
            tiles,
            d,
            max_steps,
            self._tolerance,
            self._margin,
            centres,
            sums.ravel(),
            labels,
            inertia,
        )
        return Clusters(
            centres.reshape(k, d) + self._middle,
            labels[:n],
            sorted(sums.sum(2).tolist()),
            inertia.item(),
            is_clear=n_doubts == 0,
        )
