"""Summaries of the covariates that a fit of `Logistic` needs: ranges, moments and quantiles."""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..parameters.whitening import cholesky_in_order, whitening_matrix

_CONSTANT = 1e-13  # A range under this fraction of a covariate's mean is only rounding error.
_FARTHEST, _LARGE, _HUGE = 1e5, 1e6, 1e150  # The thresholds of `_refuse_fill_values`.
_SAMPLE = 2000  # A covariate's quantiles are estimated from at most this many values.


class _SpreadFields(NamedTuple):
    n: float
    low: Array
    high: Array
    means: Array
    covariance: Array
    n_rows: int = 0
    """The number of transitions. `n` is the sum of their weights."""
    bulk: Array = np.empty((3, 0))
    """(3, C): the minimum, median and maximum of each covariate after its tails are trimmed."""


class Spread(_SpreadFields):
    """The range, moments and quantiles of the covariates of `n` transitions.

    This subclass exists because a NamedTuple itself cannot have cached properties.
    """

    @classmethod
    def of(cls, covariates: Array, weights: Array | None = None) -> "Spread":
        columns = np.ascontiguousarray(covariates.T, np.float64)
        if not covariates.size:
            zeros = np.zeros(len(columns))
            return cls(0, zeros, zeros, zeros, np.diag(zeros), 0, np.stack([zeros] * 3))
        for n, column in enumerate(columns):
            _refuse_fill_values(n, column)
        means = np.average(columns, 1, weights)
        total = len(covariates) if weights is None else weights.sum()
        deviations = columns - means[:, None]
        weighted = deviations if weights is None else deviations * weights
        covariance = weighted @ deviations.T / total
        low, high = columns.min(1), columns.max(1)
        bulk = np.array([_bulk(*each) for each in zip(columns, low, high)]).T
        return cls(total, low, high, means, covariance, len(covariates), bulk)

    def joined(self, other: "Spread") -> "Spread":
        if not (self.n and other.n):
            return self if self.n else other
        share, gap = other.n / (self.n + other.n), other.means - self.means
        # The bulk must span both, since a covariate may vary only from one batch to the next.
        (low, median, high), (other_low, other_median, other_high) = self.bulk, other.bulk
        median = median + share * (other_median - median)
        bulk = np.stack([np.minimum(low, other_low), median, np.maximum(high, other_high)])
        return Spread(
            self.n + other.n,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.means + share * gap,
            (1 - share) * (self.covariance + share * np.outer(gap, gap)) + share * other.covariance,
            self.n_rows + other.n_rows,
            bulk,
        )

    @property
    def varies(self) -> Array:
        return self.high - self.low > _CONSTANT * abs(self.means)

    @property
    def scales(self) -> Array:
        """The standard deviations, with exactly 0 for a constant covariate."""
        return np.sqrt(self.covariance.diagonal()) * self.varies

    @cached_property
    def is_independent(self) -> Array:
        """Whether each covariate is linearly independent of a constant and the earlier ones."""
        return (cholesky_in_order(self.means, self.covariance).diagonal() > 0) & self.varies

    @cached_property
    def _whitening(self) -> Array:
        return whitening_matrix(self.means, self.covariance)

    def whitening(self, centres: Array | float = 0.0) -> Array:
        """The matrix that takes coefficients on [1, covariates - centres] to whitened ones."""
        matrix = self._whitening.copy()
        matrix[1:, 0] -= centres
        return matrix


def _bulk(column: Array, low: float, high: float) -> tuple[float, float, float]:
    """Return the low end, the median and the high end of a covariate, without its tails.

    Each end drops a tenth of the values on its own side of the median, so that an indicator's rare
    1 is kept.
    """
    sample = np.sort(column[:: len(column) // _SAMPLE + 1])
    median = sample[len(sample) // 2]
    below, above = sample[sample < median], sample[sample > median]
    return (
        below[len(below) // 10] if len(below) else low,
        median,
        above[-1 - len(above) // 10] if len(above) else high,
    )


def _refuse_fill_values(n: int, column: Array) -> None:
    """Raise an error if covariate n has a value so extreme that it is probably a fill value.

    The other values would be lost to rounding in the sums, and the fit would stall.
    """
    worst = column[abs(column).argmax()]
    if abs(worst) < _LARGE:
        return
    trimmed = min(len(column) // 100 + 1, (len(column) - 1) // 2)
    low, high = np.sort(column)[[trimmed, -1 - trimmed]]
    if abs(worst) > _HUGE or 0 < high - low < max(low - worst, worst - high) / _FARTHEST:
        raise ValueError(
            f"covariates has {worst:g} in column {n}, but nearly all values of that column are "
            f"between {low:g} and {high:g}. Such an extreme value cannot be fitted. If it is a "
            "code for a missing value, replace it with a plausible value. Otherwise take the "
            "logarithm of that covariate, or clip it"
        )


_spreads: WeakKeyDictionary[PackedSequences, tuple[Array | None, Spread]] = WeakKeyDictionary()


def spread_of(sequences: PackedSequences, weights: Array | None) -> Spread:
    """Return the `Spread` of the covariates. It is cached, as it costs more than an E-step."""
    known = _spreads.get(sequences)
    if known is None or known[0] is not weights:
        assert sequences.covariates is not None
        shares = (np.ones(len(sequences)) if weights is None else weights).repeat(sequences.lengths)
        shares[sequences.first_rows] = 0
        spread = Spread.of(sequences.covariates[shares > 0], shares[shares > 0])
        known = _spreads[sequences] = weights, spread
    return known[1]
