"""The negative binomial distribution, for overdispersed counts.

The density and the M-step are in kernels/families/negative_binomial.py, which also defines the
lower bound B(s) - A(s) that the statistics describe.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from decimal import Decimal, localcontext
from functools import lru_cache, partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, require
from ..engine.densities import Density, ScalarKernels
from ..kernels.driver.job import NO_FLOATS
from ..kernels.families import negative_binomial as kernels
from ..kernels.families.termwise import SCRATCH_ROWS
from ..parameters import Parameter
from ..parameters.counts import count_ratios
from ..parameters.scalable import Scalable
from .arithmetic import averages, divergence
from .compiled import Compiled
from .counts import COUNT_RULES, LARGEST_COUNT, poisson_draws, starting_means
from .exact import by_column, ln, precision_for, times_log
from .marginals import Marginals, from_scipy


@dataclass(frozen=True, eq=False)
class Dispersions(Scalable):
    """The statistics of a `NegativeBinomial`, each (K, D).

    They are the count and the mean of the values, and a lower bound on the objective that is tight
    at `sizes`.
    """

    counts: Array
    means: Array
    sizes: Array
    deviances: Array
    """B, about `means`."""
    slopes: Array
    """-dB / d size"""
    drops: Array
    """-dA / d size"""

    def about(self, means: Array) -> Dispersions:
        """Return these statistics with B and its slope taken about other means."""
        own, other = self.means + self.sizes, means + self.sizes
        deviances = self.deviances + self.counts * own * divergence(other, own)
        slopes = self.slopes + self.counts * divergence(own, other)
        return replace(self, means=means, deviances=deviances, slopes=slopes)

    def at(self, sizes: Array) -> Dispersions:
        """Return these statistics with the bound's value and slopes evaluated at other sizes."""
        if sizes is self.sizes or np.array_equal(sizes, self.sizes):
            return self
        elasticities = averages(self.sizes * self.slopes, self.deviances, np.ones(sizes.shape))
        factors = 1 + elasticities.clip(1e-100, 1) * (sizes / self.sizes - 1)
        bound = self.deviances / factors, self.slopes / factors**2
        return Dispersions(
            self.counts, self.means, sizes, *bound, self.drops * (self.sizes / sizes) ** 2
        )

    def __add__(self, other: Dispersions) -> Dispersions:
        counts = self.counts + other.counts
        means = averages(self.counts * self.means + other.counts * other.means, counts, self.means)
        a, b = self.at(other.sizes).about(means), other.about(means)
        bound = a.deviances + b.deviances, a.slopes + b.slopes, a.drops + b.drops
        return Dispersions(counts, means, other.sizes, *bound)

    def __rmul__(self, factor: float) -> Dispersions:
        bound = factor * self.deviances, factor * self.slopes, factor * self.drops
        return Dispersions(factor * self.counts, self.means, self.sizes, *bound)


@lru_cache
def _estimator_for(k: int, d: int) -> ScalarKernels:
    callbacks = kernels.pack, kernels.read, kernels.update
    table, statistics = kernels.TABLE.sized(K=k, D=d), kernels.STATISTICS.sized(K=k, D=d)
    return ScalarKernels(*callbacks, np.array([k, d]), table.size, statistics)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class NegativeBinomial(Compiled):
    """The negative binomial distribution, for overdispersed counts.

    It is parameterised by its mean m and its size r (the NB2 parameterisation):

        P(x | state k) = Gamma(x + r) / (Gamma(r) x!) p^r (1 - p)^x,    p = r / (r + m)

    The variance is m + m^2 / r, and the distribution approaches a Poisson as r increases. It equals
    `scipy.stats.nbinom(r, p)`. The D features (columns) are independent given the state.

    Parameters
    ----------
    means : (K, D), or (K,) for one feature. The mean m of each count in each state.
    sizes : the size r, with the same shape. It need not be an integer. A fit stops increasing a
        size when it reaches 1e6 times the mean.

    Examples
    --------
    >>> geometric = fh.NegativeBinomial([1], [1])
    >>> np.exp(geometric.log_density([0, 1, 2])).ravel()
    array([0.5  , 0.25 , 0.125])
    """

    means: Array
    sizes: Array
    parameters = {
        "means": Parameter("K, D", "non-negative"),
        "sizes": Parameter("K, D", "positive"),
    }
    _with_units = ("means",)

    def __init__(self, means: ArrayLike, sizes: ArrayLike) -> None:
        vars(self).update(means=means, sizes=sizes)
        self._check()
        require("means", self.means, self.means <= kernels.LARGEST_MEAN, "in 0..2**64")
        is_in_range = (self.sizes >= kernels.LEAST_SIZE) & (self.sizes <= kernels.LARGEST_SIZE)
        require("sizes", self.sizes, is_in_range, "in 1e-100..1e100")

    @classmethod
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator) -> Self:
        """Compute starting values by the method of moments. See `Emission.initial`.

        Every state is given some overdispersion. A rough assignment of steps to states understates
        their variances, so a state might otherwise start as a Poisson.
        """
        means = starting_means(x, posteriors, LARGEST_COUNT)
        is_seen = (x >= 0) & (x <= LARGEST_COUNT)
        counts, x = posteriors.T @ is_seen, np.where(is_seen, x, 0.0)
        first, second = (averages(posteriors.T @ x**n, counts, means**n) for n in (1, 2))
        excess = np.maximum(second - first**2 - first, 0.5 * means)
        return cls(means, np.maximum(means**2 / excess, 0.1))

    def _spread_names(self) -> list[str]:
        return []

    @property
    def _estimator(self) -> ScalarKernels:
        return _estimator_for(*self.means.shape)

    def _density(self, centres: Array = NO_FLOATS) -> Density:
        k, d = self.means.shape
        return Density(
            kernels.fill,
            kernels.count,
            self._table(centres),
            width=d,
            n_sums=kernels.SUMS.sized(K=k, D=d).size,
            cost=0.25 * k * d,
            scratch_rows=SCRATCH_ROWS,
            estimator=self._estimator,
            exact=partial(_in_decimals, self.means, self.sizes),
            **COUNT_RULES,
        )

    def _statistics_from(self, *arrays: Array) -> Dispersions:
        return Dispersions(*arrays)

    def _arrays_of(self, statistics: Dispersions) -> list[Array]:
        return [getattr(statistics, name) for name in kernels.STATISTICS.arrays]

    def _recount_centres(self, statistics: Dispersions) -> Array:
        return statistics.means

    def gradient(self, statistics: Dispersions) -> dict[str, Array]:
        statistics, ratios = statistics.at(self.sizes), count_ratios(statistics.means, self.means)
        return {
            "means": statistics.counts * (ratios - 1) * self.sizes / (self.sizes + self.means),
            "sizes": statistics.drops - statistics.about(self.means).slopes,
        }

    def _state_means(self) -> Array:
        return self.means[:, 0]

    def marginals(self, x: Array) -> Marginals:
        return negative_binomial_marginals(self.means, self.sizes)

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        states = self._states(states)
        sizes = self.sizes[states]
        rates = self.means[states] / sizes * rng.standard_gamma(sizes)
        return poisson_draws(rates, rng, "Use smaller means or larger sizes")


def negative_binomial_marginals(means: Array, sizes: Array) -> Marginals:
    # Near a Poisson, SciPy's parameter p keeps few digits of 1 - p. So the size is recomputed
    # from the rounded p, which keeps the mean right.
    p = np.minimum(sizes / (sizes + means), 1 - 1e-10)
    sizes = means * p / (1 - p)
    return from_scipy("nbinom", np.where(sizes == 0, 1.0, sizes), np.where(sizes == 0, 1.0, p))


def _in_decimals(means: Array, sizes: Array, x: Array) -> Array:
    """Compute the log-probabilities of extreme observations. See exact.py."""
    ln_gamma = np.frompyfunc(_ln_gamma, 1, 1)

    def terms(x: Array, means: Array, sizes: Array) -> Array:
        ways = ln_gamma(x + sizes) - ln_gamma(sizes)
        return ways + sizes * ln(sizes / (sizes + means)) + times_log(x, means / (sizes + means))

    with localcontext(prec=precision_for(sizes)):
        return by_column(x, terms, means, sizes)


def _ln_gamma(y: Decimal) -> Decimal:
    """Compute log Gamma(y) to about 1e-13, using Stirling's series for a large y."""
    if y < 100:
        return Decimal(math.lgamma(y))
    rest = Decimal(math.log(2 * math.pi) / 2) + 1 / (12 * y) - 1 / (360 * y**3) + 1 / (1260 * y**5)
    return (y - Decimal("0.5")) * y.ln() - y + rest
