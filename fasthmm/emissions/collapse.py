"""Whether a state of a user's family has collapsed, judged by how its density behaves.

A state has collapsed if it fits some values exactly, so that the likelihood has no maximum. Either
its spread has then shrunk to rounding error, or it would still gain by shrinking and something
holds it up, such as a bound or a floor in the family's `update`. Both can be seen in
`log_density`, whatever the parameters mean and whatever the family's statistics are.
"""

import zlib
from collections.abc import Collection

import numpy as np

from ..data.checks import Array
from ..parameters import WeightedRows
from ..parameters.maximum import moved_off_unbounded
from .base import Emission, checked_log_density

_SAMPLED_ROWS = 256  # for each state
_SHARP_FALL = 5.0  # nats


class RowSample:
    """A bounded sample of each state's rows, with their posteriors. Samples merge with `+`.

    A row's priority in a state is its posterior divided by a uniform random number.
    The rows with the highest priorities are kept.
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
        """The rows that have the highest priorities in some state."""
        kept = np.arange(len(self.rows))
        if len(kept) > _SAMPLED_ROWS:
            kept = np.unique(self.priorities.argpartition(-_SAMPLED_ROWS, 0)[-_SAMPLED_ROWS:])
        return RowSample(self.rows[kept], self.posteriors[kept], self.priorities[kept])


@np.errstate(all="ignore")  # The density is probed at values that it may rule out.
def collapsed_shares(
    emission: Emission, x: Array, posteriors: Array, frozen: Collection[str]
) -> Array:
    """For each state, the share of its weight that lies on values onto which it has collapsed."""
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
        # A state with one value has not collapsed if its spread is frozen, fixed or shared.
        wider = moved_off_unbounded(
            emission, checked_log_density, WeightedRows.of(x, weights), frozen
        )
        is_exact &= ((checked_log_density(wider, x) < table - 1e-9) & (weights > 0)).any(0)
    return np.where(is_exact, 1.0, np.nan_to_num(shares))


def _fits_exactly(x: Array, n_features: int, log_densities: Array) -> bool:
    """Whether a state's rows have one value in some column, or are all predicted equally well."""
    observed, has_predictors = x[:, :n_features], x.shape[1] > n_features
    if not len(observed):
        return False
    is_constant = np.fmin.reduce(observed) == np.fmax.reduce(observed)
    # A probability cannot pass 1, so a state with only one count or symbol has not collapsed.
    is_continuous = (observed % 1 > 0).any() or log_densities.max() > 1e-6
    is_predicted = has_predictors and np.ptp(log_densities) < 1e-3
    return bool(is_continuous and (is_constant.any() or is_predicted))


def _is_spike(emission: Emission, x: Array, table: Array) -> Array:
    """(T, K): where a tiny change of a value, up or down, makes its density fall sharply."""
    is_spike = np.zeros(table.shape, bool)
    for column in range(emission.n_features):
        shift = np.zeros(x.shape)
        shift[:, column] = _resolutions(x[:, column])
        try:
            above, below = (table - checked_log_density(emission, x + s) for s in (shift, -shift))
        except (ValueError, IndexError):  # The column holds counts or symbols.
            continue
        # At the edge of a support, only one side is impossible.
        is_spike |= (np.minimum(above, below) > _SHARP_FALL) & (np.isinf(above) == np.isinf(below))
    return np.asarray(is_spike & (table > 1e-6))


def _resolutions(values: Array) -> Array:
    """For each value, a distance far under both its magnitude and the gap to any other value."""
    distinct = np.unique(values[np.isfinite(values)])
    if not len(distinct):
        return np.zeros(len(values))
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    at = distinct.searchsorted(values).clip(max=len(distinct) - 1)
    sizes = np.maximum(abs(values), np.median(abs(distinct)) or 1.0)
    return np.minimum(1e-3 * np.minimum(gaps[at], gaps[at + 1]), 1e-8 * sizes)
