"""The gamma distribution, optionally with a point mass at zero.

The density and the M-step are in kernels/families/gamma.py.
"""

from __future__ import annotations

from dataclasses import dataclass
from decimal import localcontext
from functools import lru_cache, partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, require
from ..engine.densities import Density, ScalarKernels
from ..engine.extreme.evidence import decimals
from ..kernels.driver.job import NO_FLOATS
from ..kernels.families import gamma as kernels
from ..kernels.families.gamma import LARGEST, LEAST
from ..kernels.families.termwise import SCRATCH_ROWS
from ..parameters import Parameter
from ..parameters.scalable import Scalable
from .arithmetic import averages, divergence
from .base import blended
from .compiled import Floored
from .exact import by_column, ln, precision_for
from .floor import FloorResult, floored_variances
from .marginals import Marginals, Mixed, from_scipy

_POSITIVE = {"means": Parameter("K, D", "positive"), "sds": Parameter("K, D", "positive")}
_WITH_ZEROS = {**_POSITIVE, "zeros": Parameter("K, D", "probability")}


@dataclass(frozen=True, eq=False)
class Deviances(Scalable):
    """The statistics of a `Gamma`, each (K, D).

    The first three are the count of the positive values, their mean, and their sum of t - 1 - log
    t, where t = x / mean. `zeros` is the count of the zeros.
    """

    counts: Array
    means: Array
    deviances: Array
    zeros: Array

    def about(self, means: Array) -> Array:
        """Return the deviances with t taken relative to other means."""
        return self.deviances + self.counts * divergence(self.means, means)

    def __add__(self, other: Deviances) -> Deviances:
        counts = self.counts + other.counts
        means = averages(self.counts * self.means + other.counts * other.means, counts, self.means)
        deviances = self.about(means) + other.about(means)
        return Deviances(counts, means, deviances, self.zeros + other.zeros)

    def __rmul__(self, factor: float) -> Deviances:
        counts, zeros = factor * self.counts, factor * self.zeros
        return Deviances(counts, self.means, factor * self.deviances, zeros)


@lru_cache
def _estimator_for(k: int, d: int, has_zeros: bool) -> ScalarKernels:
    callbacks, lengths = (kernels.pack, kernels.read, kernels.update), np.array([k, d, has_zeros])
    table, statistics = kernels.TABLE.sized(K=k, D=d), kernels.STATISTICS.sized(K=k, D=d)
    return ScalarKernels(
        *callbacks, lengths, table.size, statistics, n_spreads=k * d, gradient=kernels.gradient
    )


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Gamma(Floored):
    """The gamma distribution, for positive values such as step lengths or waiting times.

    It is parameterised by its mean and standard deviation:

        f(x | state k) = x^(a - 1) exp(-x / s) / (Gamma(a) s^a),    x > 0
        shape a = (mean / sd)^2,    scale s = sd^2 / mean

    With `zeros`, the distribution is zero-inflated: x is 0 with probability z = `zeros[k, d]`, and
    a positive x has the density (1 - z) f(x). The D features (columns) are independent given the
    state.

    Parameters
    ----------
    means, sds : (K, D), or (K,) for one feature. The mean and the standard deviation of the
        positive values.
    zeros : the probability that a value is exactly 0, with the same shape. Without it, a 0 in the
        data raises an error. `fh.fit` includes this parameter if the data contains zeros.

    Examples
    --------
    >>> steps = fh.Gamma([1, 5], [1, 2], zeros=[0.2, 0.0])
    >>> np.exp(steps.log_density([0, 4])).round(3)
    array([[0.2  , 0.   ],
           [0.015, 0.213]])
    """

    means: Array
    sds: Array
    zeros: Array | None = None
    parameters = _POSITIVE
    _with_units = ("means",)

    def __init__(self, means: ArrayLike, sds: ArrayLike, zeros: ArrayLike | None = None) -> None:
        vars(self).update(means=means, sds=sds)
        if zeros is not None:
            vars(self).update(zeros=zeros, parameters=_WITH_ZEROS)
        self._check()
        is_near = abs(np.log(self.sds) - np.log(self.means)) < kernels.LARGEST_LOG_RATIO
        require(
            "sds", self.sds, is_near, "within a factor of 1e130 of the corresponding entry of means"
        )

    @classmethod
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator) -> Self:
        """Compute starting values by one M-step from exponential distributions.

        See `Emission.initial`. Invalid values are ignored here, and the first E-step reports them.
        """
        x = np.where((x == 0) | (x >= LEAST) & (x <= LARGEST), x, np.nan)
        logs, has_zeros = np.log(np.where(x > 0, x, 1.0)), (x == 0).any(0)
        ones = np.ones((posteriors.shape[1], 1))
        means = ones * np.exp(logs.sum(0) / np.maximum((x > 0).sum(0), 1))
        guess = cls(means, means, ones * 0.5 * has_zeros if has_zeros.any() else None)
        return guess.update(guess.statistics(x, blended(posteriors)))

    @property
    def _shapes(self) -> Array:
        return (self.means / self.sds) ** 2

    def _spread_names(self) -> list[str]:
        return ["sds"]

    @property
    def _estimator(self) -> ScalarKernels:
        return _estimator_for(*self.means.shape, self.zeros is not None)

    def _density(self, centres: Array = NO_FLOATS) -> Density:
        (k, d), table = self.means.shape, self._table(centres)
        if self.zeros is None:
            expects = (
                "greater than 0 and less than 1e290, because this Gamma has no point mass at 0. To "
                "allow zeros, give their probability in each state with fh.Gamma(..., zeros=...), "
                "or run fh.fit on data that contains zeros. If a zero means a missing value, "
                "replace it with NaN"
            )
        else:
            expects = "0 or more, and less than 1e290"
        return Density(
            kernels.fill,
            kernels.count,
            table,
            width=d,
            n_sums=kernels.SUMS.sized(K=k, D=d).size,
            cost=(0.2 + 0.06 * k) * d,
            scratch_rows=SCRATCH_ROWS,
            estimator=self._estimator,
            expects=expects,
            low=LEAST if self.zeros is None else 0.0,
            high=LARGEST,
            exact=partial(_in_decimals, self.means, self.sds, table),
        )

    def _statistics_from(self, *arrays: Array) -> Deviances:
        return Deviances(*arrays)

    def _arrays_of(self, statistics: Deviances) -> list[Array]:
        return [statistics.counts, statistics.means, statistics.deviances, statistics.zeros]

    def _recount_centres(self, statistics: Deviances) -> Array:
        return statistics.means

    def _apply_floor(self, spreads: Array, statistics: Deviances) -> FloorResult:
        """Apply the floor to 1 / shape.

        That quantity approximates the variance of log x, so the means are passed as logarithms.
        """
        logs, before = np.log(statistics.means), (self.sds / self.means) ** 2
        return floored_variances(spreads, before, statistics.counts, 1 + logs.max(0) - logs)

    def _state_means(self) -> Array:
        return self.means[:, 0] * (1.0 if self.zeros is None else 1 - self.zeros[:, 0])

    def marginals(self, x: Array) -> Marginals:
        positive = from_scipy("gamma", self._shapes, np.zeros(()), self.means / self._shapes)
        if self.zeros is None:
            return positive
        return Mixed(
            [self.zeros, 1 - self.zeros], [from_scipy("bernoulli", np.zeros(())), positive]
        )

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        states = self._states(states)
        shapes = self._shapes[states]
        x = np.maximum(self.means[states] / shapes * rng.standard_gamma(shapes), LEAST)
        return x if self.zeros is None else np.where(rng.random(x.shape) < self.zeros[states], 0, x)


def _in_decimals(means: Array, sds: Array, flat_table: Array, x: Array) -> Array:
    """Compute the log-densities of extreme observations. See exact.py."""

    def terms(x: Array, means: Array, sds: Array, peaks: Array, log_zeros: Array) -> Array:
        log_ratios = ln(np.where(x > 0, x, decimals(np.ones(1)))) - ln(means)
        return np.where(x > 0, peaks + (means / sds) ** 2 * (1 + log_ratios - x / means), log_zeros)

    table = kernels.TABLE.sized(K=len(means), D=means.shape[1]).split(flat_table)
    with localcontext(prec=precision_for(table.shapes)):
        return by_column(x, terms, means, sds, table.peaks, table.log_zeros)
