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
"""A matrix may be definite only by rounding: a column keeps this share of its variance."""

ln: Callable[[Array], Array] = np.frompyfunc(Decimal.ln, 1, 1)


def by_column(x: Array, terms: Callable[..., Array], *parameters: Array) -> Array:
    """For independent columns, with parameters (K, D).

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
    if len(used := np.flatnonzero(x)):  # a logarithm is dear, and most of a wide table is zeros
        products[used] = x[used] * ln(y)
    return products


def correlated(means: Array, covariances: Array, x: Array, is_seen: Array) -> Array:
    """Gaussians, of the values that are seen. Each matrix serves K / G consecutive states."""
    groups = means.reshape(len(covariances), -1, means.shape[1])
    total = decimals(np.zeros((len(x), len(means))))
    patterns, places = np.unique(is_seen, axis=0, return_inverse=True)
    for n, seen in enumerate(patterns):
        rows = places.ravel() == n
        marginals = zip(groups[:, :, seen], covariances[:, seen][:, :, seen])
        total[rows] = np.hstack([_one_covariance(*own, x[rows][:, seen]) for own in marginals])
    return total


def _one_covariance(means: Array, covariance: Array, x: Array) -> Array:
    """Condition on one column after another, which is Gaussian elimination."""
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


def digits_beside(factors: Array) -> int:
    """The caller's precision, and more for terms of these sizes that cancel."""
    return getcontext().prec + int(math.log10(factors.max() + 1))
