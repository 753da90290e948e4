"""k-means: greedy k-means++ for the first centres, then Lloyd's iteration."""

from typing import NamedTuple

import numpy as np

from ..data.checks import Array
from ..kernels.driver.job import NO_FLOATS
from ..kernels.fitting import kmeans as kernel
from ..kernels.machine.cpu import LANES


class Clusters(NamedTuple):
    centres: Array
    labels: Array
    """Each point's cluster, as a float."""
    sums: Array
    """(k, D + 1, LANES): each cluster's sum of points and then its size, split over the lanes."""
    inertia: float
    """The sum of the squared distances to the nearest centre."""
    is_clear: bool
    """Whether no cluster was ever empty, and there was no near tie for rounding to decide."""


class Points:
    """Finite float64 rows, (n, D), laid out once for many runs, which may be on several threads.

    Each coordinate is raised by up to `jitter`, in a fixed pattern that begins at `phase`.
    """

    def __init__(self, x: Array, jitter: float = 0.0, phase: float = 0.0) -> None:
        self._n, self._d = n, d = x.shape
        self._tiles = np.empty((n + -n % LANES) * (d + 1))
        kernel.fold.compiled(x.ravel(), d, jitter, phase, self._tiles)

    def kmeans(
        self,
        first: int,
        uniforms: Array,
        max_steps: int,
        tolerance: float = 0.0,
        margin: float = 0.0,
    ) -> Clusters:
        """Cluster the points, with row `first` as the first centre.

        Each row of `uniforms`, (k - 1, n_candidates), draws the candidates for one more centre.
        Lloyd's iteration then runs for `max_steps`, or until the squared shifts of the centres add
        up to at most `tolerance`. Squared distances within `margin` of each other are a near tie.
        """
        centres = np.empty((len(uniforms) + 1, self._d))
        return self._run(centres, first, uniforms.ravel(), max_steps, tolerance, margin)

    def nearest(self, centres: Array) -> Clusters:
        """Give each point to the nearest of these C-ordered centres."""
        return self._run(centres, kernel.GIVEN_CENTRES, NO_FLOATS, 0, 0.0, 0.0)

    def _run(self, centres: Array, *options: object) -> Clusters:
        d, tiles = self._d, self._tiles
        sums, labels = np.empty((len(centres), d + 1, LANES)), np.empty(len(tiles) // (d + 1))
        results = centres.ravel(), sums.ravel(), labels
        inertia, n_ambiguous = kernel.cluster.compiled(tiles, d, *options, *results)
        return Clusters(centres, labels[: self._n], sums, inertia, not n_ambiguous)
