"""The sufficient statistics of Gaussians, in a form that can be added without cancellation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.checks import Array
from ..kernels.families.estimation import NO_DATA
from ..parameters.scalable import Scalable
from .covariances import KINDS, CovarianceKind


@dataclass(frozen=True, eq=False)
class Moments(Scalable):
    """Weighted counts, means and scatter. Moments of different data merge with `+`.

    `counts` and `means` have the shape of the emission's means. `scatter` is the weighted sum of
    squares about `means`. It has that shape too, or the covariances' shape if those are matrices.
    """

    covariance: str
    counts: Array
    means: Array
    scatter: Any
    guessed: Any = 0.0
    """The part of the scatter that comes from the conditional covariance of missing values."""

    def compacted(self) -> "Moments":
        """Replace `guessed` by the scalar 0 if no value is missing, which halves the memory."""
        is_zero = isinstance(self.guessed, np.ndarray) and not np.count_nonzero(self.guessed)
        return Moments(self.covariance, self.counts, self.means, self.scatter) if is_zero else self

    @property
    def kind(self) -> CovarianceKind:
        return KINDS[self.covariance]

    def squares(self, counts: Array, offsets: Array) -> Array:
        """Return the scatter of `counts` observations that lie at `offsets` from the means."""
        return self.kind.products(counts * offsets, offsets)

    def scatter_about(self, means: Array) -> Array:
        return self.scatter + self.squares(self.counts, self.means - means)

    def __add__(self, other: "Moments") -> "Moments":
        counts = self.counts + other.counts
        own, theirs = (part.counts / np.where(counts, counts, 1.0) for part in (self, other))
        gaps = other.means - self.means
        means = np.where(own >= theirs, self.means + theirs * gaps, other.means - own * gaps)
        scatter = self.scatter + other.scatter + self.squares(self.counts * theirs, gaps)
        return Moments(self.covariance, counts, means, scatter, self.guessed + other.guessed)

    def __rmul__(self, factor: float) -> "Moments":
        counts, scatter = factor * self.counts, factor * self.scatter
        return Moments(self.covariance, counts, self.means, scatter, factor * self.guessed)

    def pooled(self) -> "Moments":
        """Return the moments of all the data, as if there were one state."""
        d = self.means.shape[-1]
        counts, means = self.counts.reshape(-1, d), self.means.reshape(-1, d)
        total, origin = counts.sum(0), means[counts.argmax(0), np.arange(d)]
        centre = origin + (counts * (means - origin)).sum(0) / np.maximum(total, NO_DATA)
        shape = self.kind.scatter_shape((1, d))
        scatter = self.scatter_about(centre).reshape(-1, *shape).sum(0)
        return Moments(self.covariance, total[None], centre[None], scatter)
