"""Values that lie very far from the rest of their column."""

from typing import NamedTuple

import numpy as np

from ...data.checks import Array
from ...emissions import Emission

# An outlier lies more than _FAR times the width of the `bulk` outside it. A column with fewer than
# _ENOUGH values has no outliers.
_FAR, _ENOUGH = 30, 30
_EXAMPLES = 64


def _central_range(ordered: Array) -> tuple[float, float]:
    tail = min(1 + len(ordered) // 500, (len(ordered) - 1) // 2)
    tail = tail if ordered[tail] < ordered[-1 - tail] else 0
    return ordered.item(tail), ordered.item(-1 - tail)


def _are_far(values: Array, low: float, high: float) -> Array:
    return np.asarray(np.maximum(low - values, values - high) / _FAR > high - low)


def bulk(known: Array) -> tuple[float, float]:
    """The range of the values, without the most extreme ones and without a distant fill value."""
    known = np.sort(known)
    low, high = _central_range(known)
    if low == known[0] or high == known[-1]:
        inner = known[known.searchsorted(known[0], "right") : known.searchsorted(known[-1])]
        if len(inner) > max(0.75 * len(known), _ENOUGH) and inner[0] < inner[-1]:
            return _central_range(known[~_are_far(known, *_central_range(inner))])
    return low, high


def are_outliers(values: Array) -> Array:
    """Which of the values (T, D) are outliers."""
    is_outlier = np.zeros(values.shape, bool)
    for own, column in zip(is_outlier.T, values.T):
        if len(known := column[is_finite := np.isfinite(column)]) >= _ENOUGH:
            own[is_finite] = _are_far(known, *bulk(known))
    return is_outlier


class Outliers(NamedTuple):
    """What the comparison of candidates must know about the outliers in the data.

    The likelihood of a state that holds only a repeated outlier has no maximum. The density of that
    state depends on the iteration at which it reached the variance floor, so it must not influence
    the comparison.
    """

    n_steps: float = 0.0
    """About how many steps have outliers, in all the data."""
    examples: Array = np.empty((0, 0))
    """Some of those steps, as rows of `Emission._inputs`."""
    log_density: float = 0.0
    """The log-density of a reference state that is somewhat wider than the bulk of the data."""

    @classmethod
    def of(cls, values: Array, inputs: Array, is_outlier: Array, weights: Array) -> "Outliers":
        """`is_outlier` marks the steps with outliers, and `weights` has each step's weight."""
        widths = np.array(
            [np.ptp(bulk(x)) for x in (own[np.isfinite(own)] for own in values.T) if len(x)]
        )
        examples = inputs[is_outlier][:: np.count_nonzero(is_outlier) // _EXAMPLES + 1]
        return cls(weights[is_outlier].sum(), examples, -np.log(2 * widths[widths > 0]).sum())

    def own_states(self, emission: Emission, visits: Array) -> tuple[Array, Array]:
        """Which states hold mostly outliers, and their log-density there minus `log_density`."""
        table, k = emission.log_density(self.examples), emission.n_states
        table = table[~emission._is_unscored(self.examples)]
        counts = np.bincount(owners := table.argmax(1), minlength=k)
        excess = np.bincount(owners, table.max(1) - self.log_density, k) / counts.clip(1)
        return (counts > 0) & (visits <= 2 * self.n_steps), excess
