"""Ways out of the regions where the likelihood of `ContinuousTime` is too flat for EM.

The likelihood is flat in the logarithm of a rate that is very high or very low. A fit can reach
such a region from poor starting values, for example rates for a year with times in days.
"""

from collections.abc import Iterator

import numpy as np

from ..data.checks import Array
from ..parameters.quadratic import Quadratic

_MANY_JUMPS = 3.0  # A rate is very high if it gives this many jumps in an average gap.
# A coefficient is very large if it changes the log rate by this much over one standard deviation.
_LARGE_EFFECT = 3.0


def escapes(linear: Array, counts: Array, quadratic: Quadratic) -> Iterator[Array]:
    """Yield copies of `linear` that have moderate values in place of extreme ones.

    `linear`, (K, K, 1 + C), contains each log rate and its coefficients. `counts`, (K, K), contains
    the expected number of each jump.
    """
    # The information about a log rate is its exposure, the rate times the time at risk, or is
    # somewhat larger. Its other entries are sums of the covariates with those weights.
    sums = quadratic.information[:, 0].reshape(linear.shape)
    is_exposed = sums[..., 0] > 0
    if not is_exposed.any():
        return
    exposures = np.where(is_exposed, sums[..., 0], np.nan)
    means = sums / exposures[..., None] + np.append(0.0, quadratic.centres)
    log_rates = (means * linear).sum(2)
    log_times = np.fmin.reduce(np.log(exposures) - log_rates, 1)[is_exposed.any(1)]
    log_gap = np.logaddexp.reduce(log_times) - np.log(quadratic.design[0, 0])
    yield from _lower_rates(linear, log_rates + log_gap)
    yield from _higher_rates(linear, counts, exposures)
    yield from _smaller_coefficients(linear, means[..., 1:], quadratic.sds, is_exposed)


def _lower_rates(linear: Array, log_jumps: Array) -> Iterator[Array]:
    """Lower the high rates. `log_jumps` has the logarithm of each rate times the average gap."""
    if (most := np.nanmax(log_jumps)) > np.log(_MANY_JUMPS):
        for limit in np.log([0.1, 0.3, 1.0]):
            for excess in most - limit, np.fmax(log_jumps - limit, 0.0):
                other = linear.copy()
                other[..., 0] -= excess
                yield other


def _higher_rates(linear: Array, counts: Array, exposures: Array) -> Iterator[Array]:
    """Raise each rate that is almost 0 although the likelihood increases with it."""
    unit = min(1.0, counts.sum() / 100)  # Weights may make all the counts small.
    for i, j in np.argwhere((exposures < counts) & (counts < 0.1 * unit)):
        for wanted in unit, 0.1 * unit:
            other = linear.copy()
            other[i, j, 0] += np.log(wanted) - np.log(counts[i, j])
            yield other


def _smaller_coefficients(
    linear: Array, means: Array, sds: Array, is_exposed: Array
) -> Iterator[Array]:
    """Shrink each jump's very large coefficients, and keep its rate at its covariates' `means`."""
    effects = abs(linear[..., 1:]) * sds
    for i, j in np.argwhere((effects > _LARGE_EFFECT).any(2) & is_exposed):
        for limit in 0.5, 1.5, _LARGE_EFFECT:
            other = linear.copy()
            other[i, j, 1:] *= limit / np.maximum(effects[i, j], limit)
            other[i, j, 0] += (linear[i, j, 1:] - other[i, j, 1:]) @ means[i, j]
            yield other
