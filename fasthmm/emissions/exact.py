"""Log-densities in decimal arithmetic, for outliers so extreme that floats cannot rank the states.

The functions here implement `Density.exact`, which takes a few observations (T, D), with NaN for
missing values, and returns Decimals (T, K) in the caller's precision. Terms that are equal in all
states are omitted.
"""

import math
from collections.abc import Callable
from decimal import Decimal, getcontext

import numpy as np

from ..data.checks import Array
from ..engine.extreme.evidence import decimals

_SINGULAR = 1e-17
"""A lower bound on the fraction of a column's variance that remains given the earlier columns.

The bound is needed because a matrix may be positive definite only through rounding error.
"""

ln: Callable[[Array], Array] = np.frompyfunc(Decimal.ln, 1, 1)


def by_column(x: Array, terms: Callable[..., Array], *parameters: Array) -> Array:
    """Compute the log-densities (T, K) of independent columns, whose parameters are each (K, D).

    `terms` takes a column's distinct values (n, 1) and its parameters (K,), all as Decimals.
    """
    total = decimals(np.zeros((len(x), len(parameters[0]))))
    for d, column in enumerate(x.T):
        is_seen = ~np.isnan(column)
        values, places = np.unique(column[is_seen], return_inverse=True)
        own = (decimals(parameter[:, d]) for parameter in parameters)
        total[is_seen] += terms(decimals(values[:, None]), *own)[places]
    return total


def times_log(x: Array, y: Array) -> Array:
    """Compute x log y for x (n, 1) and y (K,), with 0 log 0 = 0."""
    products = decimals(np.zeros((len(x), len(y))))
    # A decimal logarithm is slow, and most of a wide table of counts is zeros.
    if len(used := np.flatnonzero(x)):
        products[used] = x[used] * ln(y)
    return products


def correlated(means: Array, covariances: Array, x: Array, is_seen: Array) -> Array:
    """Compute the Gaussian log-densities of the observed values.

    Each of the G covariance matrices is shared by K / G consecutive states.
    """
    groups = means.reshape(len(covariances), -1, means.shape[1])
    total = decimals(np.zeros((len(x), len(means))))
    patterns, places = np.unique(is_seen, axis=0, return_inverse=True)
    for n, seen in enumerate(patterns):
        rows = places.ravel() == n
        marginals = zip(groups[:, :, seen], covariances[:, seen][:, :, seen])
        total[rows] = np.hstack([_one_covariance(*own, x[rows][:, seen]) for own in marginals])
    return total


def _one_covariance(means: Array, covariance: Array, x: Array) -> Array:
    """Compute log-densities under one shared covariance, by conditioning on each column in turn."""
    floors = decimals(covariance.diagonal() * _SINGULAR)
    means, covariance, x = decimals(means), decimals(covariance), decimals(x)
    total = decimals(np.zeros((len(x), len(means))))
    for d in range(len(covariance)):
        variance, rest = max(covariance[d, d], floors[d]), slice(d + 1, None)
        total -= ((x[:, d, None] - means[:, d]) ** 2 / variance + variance.ln()) / 2
        slopes = covariance[rest, d] / variance
        x[:, rest] -= x[:, d, None] * slopes
        means[:, rest] -= means[:, d, None] * slopes
        covariance[rest, rest] -= covariance[rest, d, None] * slopes
    return total


def poisson(rates: Array, x: Array) -> Array:
    return by_column(x, lambda x, rates: times_log(x, rates) - rates, rates)


def multinomial(probs: Array, x: Array) -> Array:
    return by_column(x, times_log, probs)


def precision_for(factors: Array) -> int:
    """Return the decimal precision, plus the digits lost when terms of these sizes cancel."""
    return getcontext().prec + int(math.log10(factors.max() + 1))
