"""Log-densities in decimal arithmetic, for steps so extreme that floats cannot rank the states.

Each function is a `Density.exact`: it takes a few observations (T, D), with NaN where missing,
and returns Decimals (T, K) in the caller's precision. A term that all states share is left out.
"""

import math
from collections.abc import Callable
from decimal import Decimal, getcontext

import numpy as np

from ..data.checks import Array
from ..engine.extreme.evidence import decimals

_SINGULAR = 1e-17
"""The least share of a column's variance that is left after conditioning on earlier columns.

The limit is needed because a matrix may be positive definite only by rounding.
"""

ln: Callable[[Array], Array] = np.frompyfunc(Decimal.ln, 1, 1)


def by_column(x: Array, terms: Callable[..., Array], *parameters: Array) -> Array:
    """The log-densities (T, K) of independent columns, whose parameters are each (K, D).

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
    """x log y for x (n, 1) and y (K,), with 0 log 0 = 0."""
    products = decimals(np.zeros((len(x), len(y))))
    # A decimal logarithm is slow, and most of a wide table of counts is zeros.
    if len(used := np.flatnonzero(x)):
        products[used] = x[used] * ln(y)
    return products


def correlated(means: Array, covariances: Array, x: Array, is_seen: Array) -> Array:
    """Gaussian log-densities of the observed values. Each of G matrices serves K / G states.

    The states that share a matrix are consecutive.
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
    """The log-densities of Gaussians that share a covariance, by conditioning on each column."""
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
    """The current decimal precision, plus the digits lost when terms of these sizes cancel."""
    return getcontext().prec + int(math.log10(factors.max() + 1))
