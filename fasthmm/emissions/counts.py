"""The Poisson, Bernoulli and multinomial distributions. See kernels/families/linear.py."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, require, whole_numbers
from ..data.packed import PackedSequences
from ..engine.densities import Density, ScalarKernels
from ..kernels.driver.job import NO_FLOATS
from ..kernels.families import counts as kernels
from ..kernels.families import linear, proportions
from ..kernels.families.layout import Sized
from ..kernels.machine.jit import Callback
from ..parameters import Parameter
from ..parameters.counts import count_ratios
from ..parameters.scalable import Scalable
from . import exact
from .arithmetic import are_whole_up_to, state_totals, typical_weight
from .base import Recount
from .categorical import Proportions
from .compiled import Compiled
from .marginals import Marginals, from_scipy

LARGEST_COUNT = 2.0**64
COUNT_RULES: dict[str, Any] = {
    "expects": "a count: a whole number, 0 or more",
    "low": 0,
    "high": LARGEST_COUNT,
    "whole": True,
}
BIT_RULES: dict[str, Any] = {"expects": "0 or 1", "low": 0, "high": 1, "whole": True}


@dataclass(frozen=True, eq=False)
class Totals(Scalable):
    """The expected number and sum of the observed values, each (K, D)."""

    counts: Array
    totals: Array
    misses: Array | float = 0.0
    """For `Bernoulli`, the weight of the zeros, which `counts - totals` may lose to rounding."""

    def __add__(self, other: Totals) -> Totals:
        misses = self.misses + other.misses
        return Totals(self.counts + other.counts, self.totals + other.totals, misses)

    def __rmul__(self, factor: float) -> Totals:
        return Totals(factor * self.counts, factor * self.totals, factor * self.misses)


@lru_cache
def _poisson_estimator(k: int, d: int) -> ScalarKernels:
    callbacks = kernels.pack_poisson, kernels.read_poisson, kernels.update_poisson
    table, statistics = linear.TABLE.sized(K=k, D=d), kernels.TOTALS.sized(K=k, D=d)
    gradient = kernels.gradient_of_poisson
    return ScalarKernels(*callbacks, np.array([k, d]), table.size, statistics, gradient=gradient)


@lru_cache
def _bernoulli_estimator(k: int, d: int) -> ScalarKernels:
    callbacks = kernels.pack_bernoulli, kernels.read_bernoulli, kernels.update_bernoulli
    table, statistics = linear.BITS_TABLE.sized(K=k, D=d), kernels.BIT_TOTALS.sized(K=k, D=d)
    prior, gradient = kernels.log_prior_of_bernoulli, kernels.gradient_of_bernoulli
    return ScalarKernels(
        *callbacks, np.array([k, d]), table.size, statistics, log_prior=prior, gradient=gradient
    )


@lru_cache
def _multinomial_estimator(k: int, d: int) -> ScalarKernels:
    callbacks = kernels.pack_multinomial, kernels.read_multinomial, proportions.update
    table, statistics = linear.TABLE.sized(K=k, D=d), Sized({"counts": (k, d)})
    prior, gradient = proportions.log_prior, proportions.gradient
    return ScalarKernels(
        *callbacks, np.array([k, d]), table.size, statistics, log_prior=prior, gradient=gradient
    )


def _linear_density(emission: Compiled, fill: Callback, factorials: float, **rules: Any) -> Density:
    """Return the `Density` of a family in kernels/families/linear.py.

    `factorials` is the cost of the log-factorials for each feature, in nanoseconds.
    """
    k, d = emission.n_states, emission.n_features
    return Density(
        fill,
        linear.count,
        emission._table(),
        width=d,
        n_sums=linear.SUMS.sized(K=k, D=d).size,
        cost=0.02 * k * (d + 3) + factorials * d,
        scratch_rows=1,
        estimator=emission._estimator,
        **rules,
    )


def poisson_draws(rates: Array, rng: np.random.Generator, advice: str) -> Array:
    """Draw Poisson counts. If a rate is too large, the error message ends with `advice`."""
    try:
        return np.asarray(rng.poisson(rates))
    except ValueError:
        raise ValueError(
            f"cannot draw a count with the rate {rates.max():.3g}, because samples are 64-bit "
            f"integers and the rate must therefore be less than 9.2e18. {advice}"
        ) from None


def starting_means(x: Array, posteriors: Array, high: float) -> Array:
    """Return each state's means, shrunk slightly towards a common mean so that none is extreme.

    Invalid values are ignored here. The first E-step reports them, because it knows their
    positions.
    """
    is_seen, weight = (x >= 0) & (x <= high), typical_weight(posteriors)
    counts, totals = posteriors.T @ is_seen, posteriors.T @ np.where(is_seen, x, 0.0)
    means = (totals + weight / 2) / (counts + weight)
    # The common mean is geometric, so that one outlier has little influence on it.
    typical = np.exp(np.average(np.log(means), 0, counts + weight))
    return (totals + weight * typical) / (counts + weight)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Poisson(Compiled):
    """The Poisson distribution, for counts.

        P(x | state k) = rate^x exp(-rate) / x!,    x = 0, 1, 2, ...

    The mean and the variance both equal the rate. The D features (columns) are independent given
    the state, and feature d has the rate `rates[k, d]`. For overdispersed counts, use
    `NegativeBinomial`.

    Parameters
    ----------
    rates : (K, D), or (K,) for one feature. The mean of each count in each state, from 0 to 2^64.

    Examples
    --------
    >>> np.exp(fh.Poisson([1, 9]).log_density([0, 8])).round(3)
    array([[0.368, 0.   ],
           [0.   , 0.132]])
    """

    rates: Array
    parameters = {"rates": Parameter("K, D", "non-negative")}

    def __init__(self, rates: ArrayLike) -> None:
        vars(self)["rates"] = rates
        self._check()
        require("rates", self.rates, self.rates <= LARGEST_COUNT, "in 0..2**64")

    @classmethod
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator) -> Self:
        return cls(starting_means(x, posteriors, LARGEST_COUNT))

    @property
    def _estimator(self) -> ScalarKernels:
        return _poisson_estimator(*self.rates.shape)

    def _density(self, centres: Array = NO_FLOATS) -> Density:
        in_decimals = partial(exact.poisson, self.rates)
        return _linear_density(self, linear.fill_poisson, 0.1, exact=in_decimals, **COUNT_RULES)

    def _statistics_from(self, *arrays: Array) -> Totals:
        return Totals(*arrays)

    def _arrays_of(self, statistics: Totals) -> list[Array]:
        return [statistics.counts, statistics.totals]

    def _along_path(self, x: Array, path: Array, weights: Array) -> tuple[float, Totals]:
        if not (are_whole_up_to(len(linear.LOG_FACTORIALS) - 1, x) and self.rates.all()):
            return super()._along_path(x, path, weights)
        weights, x = weights[:, None] * (x == x), np.nan_to_num(x).astype(np.intp)
        counts, totals = (state_totals(path, self.n_states, own) for own in (weights, weights * x))
        terms = totals * np.log(self.rates) - counts * self.rates
        return terms.sum() - (weights * linear.LOG_FACTORIALS[x]).sum(), Totals(counts, totals)

    def _state_means(self) -> Array:
        return self.rates[:, 0]

    def marginals(self, x: Array) -> Marginals:
        return from_scipy("poisson", self.rates)

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        return poisson_draws(self.rates.take(self._states(states), 0), rng, "Use smaller rates")


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Bernoulli(Compiled):
    """The Bernoulli distribution, for binary observations.

        P(x | state k) = p^x (1 - p)^(1 - x),    x = 0 or 1

    The D features (columns) are independent given the state, and feature d has p = `probs[k, d]`.

    Parameters
    ----------
    probs : (K, D), or (K,) for one feature. The probability of a 1 in each state and feature.

    Examples
    --------
    >>> np.exp(fh.Bernoulli([[0.9, 0.5], [0.2, 0.0]]).log_density([[1, 0]]))
    array([[0.45, 0.2 ]])
    """

    probs: Array
    parameters = {"probs": Parameter("K, D", "probability")}

    def __init__(self, probs: ArrayLike) -> None:
        vars(self)["probs"] = probs
        self._check()

    @classmethod
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator) -> Self:
        return cls(starting_means(x, posteriors, 1).clip(1e-6, 1 - 1e-6))

    @property
    def _estimator(self) -> ScalarKernels:
        return _bernoulli_estimator(*self.probs.shape)

    def _density(self, centres: Array = NO_FLOATS) -> Density:
        return _linear_density(self, linear.fill_bernoulli, 0.0, **BIT_RULES)

    def _statistics_from(self, *arrays: Array) -> Totals:
        return Totals(*arrays)

    def _arrays_of(self, statistics: Totals) -> list[Array]:
        misses = np.broadcast_to(statistics.misses, statistics.counts.shape)
        return [statistics.counts, statistics.totals, misses]

    def _from_sums(self, sums: Array, recount: Recount | None = None) -> Totals:
        """Build the statistics, with a recount if rounding has lost the weight of the zeros."""
        (density,) = self._known_densities
        statistics: Totals
        statistics, is_precise = self._read_sums(density, sums)
        if is_precise or recount is None:
            return statistics
        misses = recount((replace(density, count=linear.count_misses),))
        sized = linear.SUMS.sized(K=self.n_states, D=self.n_features)
        return replace(statistics, misses=sized.split(misses).totals)

    def _state_means(self) -> Array:
        return self.probs[:, 0]

    def _with_pseudocounts(self, statistics: Totals, counts: Mapping[str, Array]) -> Totals:
        return statistics + Totals(2 * counts["probs"], counts["probs"], counts["probs"])

    def _prior_gradient(self) -> dict[str, Array]:
        return {"probs": count_ratios(1 - 2 * self.probs, self.probs * (1 - self.probs))}

    def marginals(self, x: Array) -> Marginals:
        return from_scipy("bernoulli", self.probs)

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        probs = self.probs.take(self._states(states), 0)
        return (rng.random(probs.shape) < probs).astype(np.intp)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Multinomial(Proportions):
    """The multinomial distribution, for the counts of D outcomes in n trials.

        P(x | state k) = n! prod_d (probs[k, d]^x[d] / x[d]!),    n = sum_d x[d]

    The number of trials n may differ between steps. The likelihood is conditional on n, which is
    not modelled.

    Parameters
    ----------
    probs : (K, D), the probability of each outcome in each state. Each row must sum to 1.

    Notes
    -----
    The counts of a step must be either all observed or all missing. `model.sample` draws one trial
    at each step. For more trials, call `model.emission.sample(states, rng, trials)`.

    Examples
    --------
    >>> np.exp(fh.Multinomial([[0.5, 0.5], [0.9, 0.1]]).log_density([[1, 1], [3, 0]]))
    array([[0.5  , 0.18 ],
           [0.125, 0.729]])
    """

    probs: Array
    parameters = {"probs": Parameter("K, D", "distribution")}
    _may_be_scalar = False  # The counts of several outcomes need several columns.

    def __init__(self, probs: ArrayLike) -> None:
        vars(self)["probs"] = probs
        self._check()

    @classmethod
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator) -> Self:
        counts = posteriors.T @ np.where((x >= 0) & (x <= LARGEST_COUNT), x, 0.0)
        return cls(cls._smoothed(counts, typical_weight(posteriors)))

    @property
    def _estimator(self) -> ScalarKernels:
        return _multinomial_estimator(*self.probs.shape)

    def _density(self, centres: Array = NO_FLOATS) -> Density:
        rules = COUNT_RULES | {"exact": partial(exact.multinomial, self.probs), "indivisible": True}
        return _linear_density(self, linear.fill_multinomial, 0.1, **rules)

    def _state_means(self) -> Array:
        return self.probs[:, 0]

    def marginals(self, x: Array) -> Marginals:
        """Return the binomial distribution of each count, given the step's number of trials."""
        return from_scipy("binom", self._read(x).as_floats().sum(1)[:, None, None], self.probs)

    def sample(self, states: ArrayLike, rng: np.random.Generator, trials: ArrayLike = 1) -> Array:
        """Draw a vector of counts from each of the given states.

        Parameters
        ----------
        states, rng : as for `Emission.sample`
        trials : the number of trials, either one number or one for each entry of `states`

        Returns
        -------
        The counts, of shape (T, D).

        Examples
        --------
        >>> fh.Multinomial(np.eye(2)).sample([0, 1], np.random.default_rng(0), trials=[20, 5])
        array([[20,  0],
               [ 0,  5]])
        """
        trials, rows = whole_numbers("trials", np.atleast_1d(trials)), self._states(states)
        if len(trials) not in (1, len(rows)):
            raise ValueError(
                f"trials has {len(trials)} entries, but states has {len(rows)}. Pass one number of "
                "trials, or one for each entry of states"
            )
        return rng.multinomial(trials, self.probs.take(rows, 0))

    def _sample_like(self, paths: PackedSequences, x: Array, rng: np.random.Generator) -> Array:
        return self.sample(paths.values[:, 0], rng, np.nansum(x, 1)).astype(np.float64)
