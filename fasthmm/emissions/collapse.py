"""Detection of degenerate (collapsed) states in a family that a user has defined.

A state has collapsed if it fits some values exactly, so that the likelihood is unbounded. There are
two cases. Either the state's variance has decreased to the size of rounding error, or a smaller
variance would increase the likelihood but is prevented by a bound or by a floor in the family's
`update`. Both cases can be detected from `log_density` alone, with no knowledge of the family's
parameters or statistics.
"""

import zlib
from collections.abc import Collection

import numpy as np

from ..data.checks import Array
from ..parameters import WeightedRows
from ..parameters.maximum import moved_off_unbounded
from .base import Emission, checked_log_density

_SAMPLED_ROWS = 256  # the number of rows kept for each state
_SHARP_FALL = 5.0  # the decrease in log-density that identifies a spike


class RowSample:
    """A bounded sample of each state's rows, with their posteriors. Samples merge with `+`.

    A row's priority in a state is its posterior divided by a uniform random number.
    The rows with the highest priorities are kept. The rows with the least and the greatest value of
    each column are added with a weight of 0, because a family may treat rare values specially, such
    as those at a censoring limit.
    """

    def __init__(self, rows: Array, posteriors: Array, priorities: Array) -> None:
        self.rows, self.posteriors, self.priorities = rows, posteriors, priorities

    @classmethod
    def of(cls, rows: Array, posteriors: Array) -> "RowSample":
        rng = np.random.default_rng(zlib.crc32(rows[:_SAMPLED_ROWS].tobytes()))
        return cls(rows, posteriors, posteriors / (1 - rng.random((len(rows), 1))))._thinned()

    def __add__(self, other: "RowSample") -> "RowSample":
        pairs = zip(vars(self).values(), vars(other).values())
        return RowSample(*map(np.concatenate, pairs))._thinned()

    def _thinned(self) -> "RowSample":
        """Keep only the extreme rows, and those among the highest priorities of some state."""
        if len(rows := self.rows) <= _SAMPLED_ROWS:
            return RowSample(rows.copy(), self.posteriors.copy(), self.priorities)
        drawn = np.unique(self.priorities.argpartition(-_SAMPLED_ROWS, 0)[-_SAMPLED_ROWS:])
        ends = [(rows == end.reduce(rows)).argmax(0) for end in (np.fmin, np.fmax)]
        kept = np.append(drawn, np.setdiff1d(ends, drawn))
        is_drawn = np.arange(len(kept))[:, None] < len(drawn)
        return RowSample(
            rows[kept], is_drawn * self.posteriors[kept], is_drawn * self.priorities[kept]
        )


@np.errstate(all="ignore")  # The density is evaluated at values that may be impossible.
def collapsed_shares(
    emission: Emission, x: Array, posteriors: Array, frozen: Collection[str]
) -> Array:
    """Return the fraction of each state's weight that is on values onto which it has collapsed."""
    weights = np.where(emission._is_unscored(x)[:, None], 0.0, posteriors)
    weights[weights < 1e-3 * weights.max(0, initial=0)] = 0.0
    if not weights.any():
        return np.zeros(emission.n_states)
    table = checked_log_density(emission, x)
    shares = (weights * _is_spike(emission, x, table)).sum(0) / weights.sum(0)

    d = emission.n_features
    is_exact = np.array(
        [_fits_exactly(x[w > 0], d, own[w > 0]) for w, own in zip(weights.T, table.T)]
    )
    if is_exact.any() and emission._is_declared:
        # A state with only one value has not collapsed if its variance is frozen, fixed or shared.
        wider = moved_off_unbounded(
            emission, checked_log_density, WeightedRows.of(x, weights), frozen
        )
        is_exact &= ((checked_log_density(wider, x) < table - 1e-9) & (weights > 0)).any(0)
    return np.where(is_exact, 1.0, np.nan_to_num(shares))


def _fits_exactly(x: Array, n_features: int, log_densities: Array) -> bool:
    """Whether a state's rows are constant in some column, or are all predicted equally well."""
    observed, has_predictors = x[:, :n_features], x.shape[1] > n_features
    if not len(observed):
        return False
    is_constant = np.fmin.reduce(observed) == np.fmax.reduce(observed)
    # A probability cannot exceed 1, so a state with only one count or symbol has not collapsed.
    is_continuous = (observed % 1 > 0).any() or log_densities.max() > 1e-6
    is_predicted = has_predictors and np.ptp(log_densities) < 1e-3
    return bool(is_continuous and (is_constant.any() or is_predicted))


def _is_spike(emission: Emission, x: Array, table: Array) -> Array:
    """Return a mask (T, K) of the values whose density falls sharply on both sides of them."""
    is_spike = np.zeros(table.shape, bool)
    for column in range(emission.n_features):
        shift = np.zeros(x.shape)
        shift[:, column] = _resolutions(x[:, column])
        try:
            above, below = (table - checked_log_density(emission, x + s) for s in (shift, -shift))
        except (ValueError, IndexError):  # The column contains counts or symbols.
            continue
        # A value at the edge of the support is not a spike, and has only one impossible side.
        is_spike |= (np.minimum(above, below) > _SHARP_FALL) & (np.isinf(above) == np.isinf(below))
    return np.asarray(is_spike & (table > 1e-6))


def _resolutions(values: Array) -> Array:
    """Return for each value a distance far below both its size and the gap to any other value."""
    distinct = np.unique(values[np.isfinite(values)])
    if not len(distinct):
        return np.zeros(len(values))
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    at = distinct.searchsorted(values).clip(max=len(distinct) - 1)
    sizes = np.maximum(abs(values), np.median(abs(distinct)) or 1.0)
    return np.minimum(1e-3 * np.minimum(gaps[at], gaps[at + 1]), 1e-8 * sizes)
