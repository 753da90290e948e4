"""Vectors of counts: Poisson, Bernoulli and multinomial. See kernels/families/linear.py."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..checks import Array, require, whole_numbers
from ..data.packed import PackedSequences
from ..engine import Density
from ..kernels.families import linear
from ..kernels.families.layout import Layout
from ..kernels.families.sums import value_counts
from ..kernels.machine.jit import Callback
from ..parameters import Parameter
from ..statistics import over
from . import exact
from .base import Recount
from .builtin import (
    BuiltIn,
    are_whole_up_to,
    averages,
    by_state,
    laid_out,
    state_totals,
    typical_weight,
)
from .categorical import Proportions
from .marginals import Marginals, from_scipy

LARGEST_COUNT = 2.0**64
COUNT_RULES: dict[str, Any] = {
    "expects": "a count: a whole number, 0 or more",
    "low": 0,
    "high": LARGEST_COUNT,
    "whole": True,
}

_BELOW_ONE = 1 - 2.0**-53
_LOST = 1e-10  # of a count: a difference under this may be only the rounding of two sums


@dataclass(frozen=True, eq=False)
class Totals:
    """For each state and feature, how many values were seen and what they add up to: (K, D)."""

    counts: Array
    totals: Array
    misses: Array | float = 0.0
    """For bits, the weight of the zeros. It may be too small to show in `counts - totals`."""

    def __add__(self, other: "Totals") -> "Totals":
        misses = self.misses + other.misses
        return Totals(self.counts + other.counts, self.totals + other.totals, misses)

    def __rmul__(self, factor: float) -> "Totals":
        return Totals(factor * self.counts, factor * self.totals, factor * self.misses)

    def means(self, otherwise: Array) -> Array:
        return averages(self.totals, self.counts, otherwise)


def _log(values: Array) -> Array:
    return np.log(values, out=np.full(values.shape, linear.NEVER), where=values > 0)


def _linear(
    fill: Callback, layout: Layout, slopes: Array, intercepts: Array, rates: Array, **rules: Any
) -> Density:
    k, d = slopes.shape
    sized = layout.sized(K=k, D=d)
    table = sized.pack(
        log_factorials=linear.LOG_FACTORIALS,
        rates=rates,
        slopes=slopes,
        intercepts=intercepts,
        intercept_sums=intercepts.sum(1),
    )
    cost = 0.02 * k * (d + 3) + (0.1 * d if layout is linear.TABLE else 0)
    layouts = sized, linear.SUMS.sized(K=k, D=d)
    return laid_out((fill, linear.count), table, layouts, width=d, cost=cost, **rules)


def _split(emission: BuiltIn, sums: Array) -> Any:
    return linear.SUMS.sized(K=emission.n_states, D=emission.n_features).split(sums)


def guessed_means(x: Array, posteriors: Array, high: float) -> Array:
    """Each state's means, drawn a little towards those of all the data, so that none is extreme.

    Invalid values are left for the first E-step, which can say where they are.
    """
    is_seen, weight = (x >= 0) & (x <= high), typical_weight(posteriors)
    counts, totals = posteriors.T @ is_seen, posteriors.T @ np.where(is_seen, x, 0.0)
    means = (totals + weight / 2) / (counts + weight)
    typical = np.exp(np.average(np.log(means), 0, counts + weight))  # one outlier hardly moves it
    return (totals + weight * typical) / (counts + weight)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Poisson(BuiltIn):
    """Independent counts.

    Parameters
    ----------
    rates : (K, D), or (K,) for one feature: the mean of each count in each state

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
        return cls(guessed_means(x, posteriors, LARGEST_COUNT))

    def _density(self) -> Density:
        tables = _log(self.rates), -self.rates, self.rates
        in_decimals = partial(exact.poisson, self.rates)
        return _linear(linear.fill_poisson, linear.TABLE, *tables, exact=in_decimals, **COUNT_RULES)

    def from_sums(self, sums: Array, recount: Recount | None = None) -> Totals:
        found = _split(self, sums)
        return Totals(value_counts(found), found.totals)

    def along_path(self, x: Array, path: Array, weights: Array) -> tuple[float, Totals]:
        if not (are_whole_up_to(len(linear.LOG_FACTORIALS) - 1, x) and self.rates.all()):
            return super().along_path(x, path, weights)
        weights, x = weights[:, None] * (x == x), np.nan_to_num(x).astype(np.intp)
        counts, totals = (state_totals(path, self.n_states, own) for own in (weights, weights * x))
        terms = totals * np.log(self.rates) - counts * self.rates
        return terms.sum() - (weights * linear.LOG_FACTORIALS[x]).sum(), Totals(counts, totals)

    def update(
        self, statistics: Totals, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        if "rates" in frozen:
            return self
        return self.with_estimates({"rates": statistics.means(self.rates)})

    def gradient(self, statistics: Totals) -> dict[str, Array]:
        return {"rates": over(statistics.totals, self.rates) - statistics.counts}

    def state_means(self) -> Array:
        return self.rates[:, 0]

    def marginals(self, x: Array) -> Marginals:
        return from_scipy("poisson", self.rates)

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        return np.asarray(rng.poisson(self.rates.take(self._states(states), 0)))


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Bernoulli(BuiltIn):
    """Independent bits.

    Parameters
    ----------
    probs : (K, D), or (K,) for one feature: the probability that each bit is 1 in each state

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
        return cls(guessed_means(x, posteriors, 1).clip(1e-6, 1 - 1e-6))

    def _density(self) -> Density:
        is_sure = self.probs == 1
        misses = np.log1p(-self.probs, out=np.full(is_sure.shape, linear.NEVER), where=~is_sure)
        tables, size = (_log(self.probs) - misses, misses, self.probs), int(is_sure.any())
        rules: dict[str, Any] = {"expects": "0 or 1", "low": 0, "high": 1, "whole": True}
        return _linear(linear.fill_bernoulli, linear.BITS_TABLE, *tables, size=size, **rules)

    def _may_hide_misses(self, counts: Array, misses: Array | float) -> Array:
        return (misses < _LOST * counts) & (self.probs < 1)

    def from_sums(self, sums: Array, recount: Recount | None = None) -> Totals:
        found = _split(self, sums)
        counts = value_counts(found)
        misses = np.maximum(counts - found.totals, 0.0)
        if recount and np.count_nonzero(self._may_hide_misses(counts, misses)):
            counter = replace(self._densities[0], count=linear.count_misses)
            misses = _split(self, recount((counter,))).totals
        return Totals(counts, found.totals, misses)

    def is_delicate(self, statistics: Totals) -> Array:
        return by_state(self._may_hide_misses(statistics.counts, statistics.misses))

    def update(
        self, statistics: Totals, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        if "probs" in frozen:
            return self
        if pseudocount:
            added = np.array(pseudocount)
            statistics = statistics + Totals(2 * added, added, added)
        probs = statistics.means(self.probs)
        if probs.max() >= 1:  # rounding must not rule out a 0 that was seen
            probs = np.minimum(probs, np.where(statistics.misses > 0, _BELOW_ONE, 1.0))
        return self.with_estimates(
            {"probs": np.where(self.fixed_entries["probs"], self.probs, probs)}
        )

    def gradient(self, statistics: Totals) -> dict[str, Array]:
        misses = np.broadcast_to(statistics.misses, self.probs.shape)
        return {"probs": over(statistics.totals, self.probs) - over(misses, 1 - self.probs)}

    def state_means(self) -> Array:
        return self.probs[:, 0]

    def log_priors(self) -> Array:
        both = self.probs * (1 - self.probs)
        return np.log(np.where(both > 0, both, 1.0)).sum(1)

    def _prior_gradient(self) -> dict[str, Array]:
        if not (self._has_built_in_prior() and self.objective_prior()):
            return super()._prior_gradient()
        return {"probs": over(1 - 2 * self.probs, self.probs * (1 - self.probs))}

    def marginals(self, x: Array) -> Marginals:
        return from_scipy("bernoulli", self.probs)

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        probs = self.probs.take(self._states(states), 0)
        return (rng.random(probs.shape) < probs).astype(np.intp)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Multinomial(Proportions):
    """Counts of D outcomes, whose sum is the step's number of trials and is not modelled.

    Parameters
    ----------
    probs : (K, D), the probability of each outcome in each state

    Examples
    --------
    >>> np.exp(fh.Multinomial([[0.5, 0.5], [0.9, 0.1]]).log_density([[1, 1], [3, 0]]))
    array([[0.5  , 0.18 ],
           [0.125, 0.729]])
    """

    probs: Array
    parameters = {"probs": Parameter("K, D", "distribution")}

    def __init__(self, probs: ArrayLike) -> None:
        vars(self)["probs"] = probs
        self._check()

    @classmethod
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator) -> Self:
        counts = posteriors.T @ np.where((x >= 0) & (x <= LARGEST_COUNT), x, 0.0)
        return cls(cls._smoothed(counts, typical_weight(posteriors)))

    def _density(self) -> Density:
        return _linear(
            linear.fill_multinomial,
            linear.TABLE,
            slopes=_log(self.probs),
            intercepts=np.zeros(self.probs.shape),
            rates=self.probs,
            exact=partial(exact.multinomial, self.probs),
            indivisible=True,
            **COUNT_RULES,
        )

    def from_sums(self, sums: Array, recount: Recount | None = None) -> Array:
        return np.asarray(_split(self, sums).totals)

    def state_means(self) -> Array:
        return self.probs[:, 0]

    def marginals(self, x: Array) -> Marginals:
        """Given each step's number of trials."""
        return from_scipy("binom", self._read(x).as_floats().sum(1)[:, None, None], self.probs)

    def sample(self, states: ArrayLike, rng: np.random.Generator, trials: ArrayLike = 1) -> Array:
        """`trials` is one number, or one for each of the states."""
        trials = whole_numbers("trials", np.atleast_1d(trials))
        return rng.multinomial(trials, self.probs.take(self._states(states), 0))

    def sample_like(self, paths: PackedSequences, x: Array, rng: np.random.Generator) -> Array:
        return self.sample(paths.values[:, 0], rng, np.nansum(x, 1)).astype(np.float64)
