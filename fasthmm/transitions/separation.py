"""Warnings about transition parameters whose maximum-likelihood estimates are infinite.

Under separation, the likelihood increases towards a limit along some direction (Albert and
Anderson, 1984), and a fit stops far along that direction. The component of the coefficients in that
direction then changes some log-odds greatly, but the derivatives show that it has almost no effect
on the likelihood.
"""

from collections.abc import Iterator

import numpy as np

from ..data.checks import Array
from ..parameters.quadratic import Quadratic
from ..parameters.whitening import recentring
from .softmax import SoftmaxStatistics

_LARGE_LOG_ODDS = 8.0
_NEGLIGIBLE = 0.1  # An expected count or a change in log-likelihood under this is ignored.
# The threshold is at least this much for each transition in the data, because a fit of more data
# stops sooner.
_NEGLIGIBLE_SHARE = 3e-6
_UNUSED_SHARE = 1e-9  # A state with a smaller fraction of the departures gets a separate warning.
_MOST_NAMED = 6
_HUGE_LOG_RATIO = 50.0  # A log hazard ratio, for one standard deviation of a covariate.


def separation_warnings(
    statistics: SoftmaxStatistics, is_allowed: Array, is_free: Array
) -> Iterator[str]:
    """Yield a warning for each type of separation that the statistics show.

    The masks, (K, K), mark the transitions that may occur and those that were fitted.
    """
    diverges = _diverging(statistics, is_free) & is_allowed
    is_absent = statistics.moves < _NEGLIGIBLE * _mean_weight(statistics)
    is_separated = diverges & ~is_absent
    # Coefficients are log-odds against the self-transition. If that one is separated, the warning
    # names the state's commonest transition instead.
    states = np.flatnonzero(is_separated.diagonal())
    is_separated[states, states] = False
    is_separated[states, statistics.moves[states].argmax(1)] = True
    if is_separated.any():
        yield (
            f"there is separation in the {_listed(is_separated)}: the covariates predict the "
            "outcome perfectly over some or all of their range. The likelihood has no maximum at "
            "finite coefficients, so the magnitudes of the estimates are arbitrary. Pass "
            "pseudocount=1 to keep them finite, or use fewer covariates or states"
        )
    if (never_occurs := diverges & is_absent).any():
        yield (
            f"the data never contains the {_listed(never_occurs)}. This is a case of separation: "
            "the log-odds have no finite estimate, so the coefficients are arbitrary. Pass "
            "pseudocount=1 to keep them finite, or forbid a transition by giving it an intercept "
            "of -inf"
        )


def _diverging(statistics: SoftmaxStatistics, is_free: Array) -> Array:
    """(K, K): whether the log-odds against a state's commonest transition are diverging."""
    k, centred = len(is_free), statistics.coefficients @ recentring(statistics.centres)
    if not _are_large(centred, statistics).any():
        return np.zeros((k, k), bool)
    whitening = statistics.spread.whitening(statistics.centres)
    inverse = np.linalg.inv(whitening.T).T
    is_fitted = statistics.fitted_entries(is_free)
    information = statistics.information(inverse) * is_fitted[:, None] * is_fitted[:, :, None]
    values, vectors = np.linalg.eigh(information)

    def in_eigenbasis(whitened: Array) -> Array:
        return np.asarray(np.einsum("im,imn->in", whitened.reshape(k, -1) * is_fitted, vectors))

    components = in_eigenbasis(centred @ whitening)
    # The gradient distinguishes convergence to a limit from poor starting values with extreme
    # log-odds.
    gradient = in_eigenbasis(statistics.gradient @ inverse.T)
    effects = values * components**2 + abs(gradient * components)
    components[effects > _negligible(statistics)] = 0
    flat = (vectors @ components[:, :, None]).reshape(k, k, -1) @ inverse
    departures = statistics.moves.sum(1, keepdims=True)
    return _are_large(flat, statistics) & (departures > _UNUSED_SHARE * departures.sum())


def _are_large(centred: Array, statistics: SoftmaxStatistics) -> Array:
    """(K, K): whether these coefficients give large log-odds against the commonest transition.

    The tails of the covariates are ignored, because even a small slope gives large log-odds at an
    outlier.
    """
    contrasts = centred - centred[range(len(centred)), statistics.moves.argmax(1), None]
    low, _, high = statistics.spread.bulk
    at_middle = contrasts[..., 0] + contrasts[..., 1:] @ ((low + high) / 2 - statistics.centres)
    largest = abs(at_middle) + abs(contrasts[..., 1:]) @ ((high - low) / 2)
    return np.asarray(largest > _LARGE_LOG_ODDS)


def _mean_weight(statistics: SoftmaxStatistics) -> float:
    spread = statistics.spread
    return spread.n / spread.n_rows if spread.n_rows else 1.0


def _negligible(statistics: SoftmaxStatistics) -> float:
    """Return the largest effect on the log-likelihood that counts as none."""
    return max(_NEGLIGIBLE * _mean_weight(statistics), _NEGLIGIBLE_SHARE * statistics.moves.sum())


def _listed(chosen: Array) -> str:
    pairs = [f"{i} to {j}" for i, j in np.argwhere(chosen)]
    listed = ", ".join(pairs[:_MOST_NAMED]) + (", ..." if pairs[_MOST_NAMED:] else "")
    return f"transition{'s' * (len(pairs) > 1)} from state {listed}"


def rate_warnings(
    counts: Array, quadratic: Quadratic, values: Array, fixed: Array, names: list[str]
) -> Iterator[str]:
    """Yield a warning for each transition in continuous time that has a diverging parameter.

    `counts`, (K, K), contains the expected number of each jump. `values`, (K, K, 1 + C), contains
    each log rate and its coefficients, and `fixed` marks those that were not fitted. `names` are
    the names of the covariates.
    """
    unit = min(1.0, counts.sum() / 100)  # Weights may make all the counts small.
    diverges = quadratic.diverging(fixed, unit + counts.ravel()).reshape(fixed.shape)
    # The information does not vanish if a rate tends to infinity for some rows, so that case is
    # detected from the size of the coefficient.
    is_huge = abs(values[..., 1:]) * quadratic.sds > _HUGE_LOG_RATIO
    diverges[..., 1:] |= is_huge & ~fixed[..., 1:]
    for i, j in np.argwhere(diverges.any(2)).tolist():
        listed = ", ".join(name for name, own in zip(names, diverges[i, j, 1:]) if own)
        if counts[i, j] < 0.1 * unit or not listed:
            yield (
                f"the data has no jump from state {i} to {j}, so the estimate of its rate tends to "
                "0 and has no standard error. To forbid that jump, set its rate to 0 in the "
                "starting model"
            )
        else:
            yield (
                f"the hazard ratio of {listed} for the jump from state {i} to {j} tends to 0 or to "
                "infinity, because that jump never occurs in some group of the data. The magnitude "
                'of the estimate is arbitrary. Pass prior_sds={"transitions.coefficients": 2.5} to '
                "keep it finite, or freeze that coefficient at 0"
            )
