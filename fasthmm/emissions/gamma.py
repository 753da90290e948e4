"""Positive numbers, such as the lengths of an animal's steps, perhaps with exact zeros."""

import math
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..checks import Array, require
from ..engine import Density
from ..engine.markov import logarithm
from ..kernels.families import gamma
from ..kernels.families.termwise import SCRATCH_ROWS
from ..kernels.families.variances import NO_DATA
from ..parameters import Parameter
from ..statistics import over
from . import exact
from .base import Recount, blended
from .builtin import averages, by_state, laid_out, read_about_means
from .floored import Floored, Spreads
from .gaussian.rows import CANCELLATION, is_precise
from .marginals import Marginals, Mixed, from_scipy
from .special import digamma_gap, divergence, invert_gap, stirling_error

_LEAST, _LARGEST = sys.float_info.min, 1e290
_LOG_ROUNDING = 1e-4  # as if a term: log x - log mean cannot show a deviance far under this
_POSITIVE = {"means": Parameter("K, D", "positive"), "sds": Parameter("K, D", "positive")}
_WITH_ZEROS = {**_POSITIVE, "zeros": Parameter("K, D", "probability")}


@dataclass(frozen=True, eq=False)
class Deviances:
    """Of each state's positive values, (K, D): their count, mean, and sum of t - 1 - log t with
    t = x / mean. And the count of its zeros."""

    counts: Array
    means: Array
    deviances: Array
    zeros: Array

    def about(self, means: Array) -> Array:
        return self.deviances + self.counts * divergence(self.means, means)

    def __add__(self, other: "Deviances") -> "Deviances":
        counts = self.counts + other.counts
        means = averages(self.counts * self.means + other.counts * other.means, counts, self.means)
        deviances = self.about(means) + other.about(means)
        return Deviances(counts, means, deviances, self.zeros + other.zeros)

    def __rmul__(self, factor: float) -> "Deviances":
        counts, zeros = factor * self.counts, factor * self.zeros
        return Deviances(counts, self.means, factor * self.deviances, zeros)


def _log_peaks(shapes: Array) -> Array:
    """shape log shape - shape - log Gamma(shape)"""
    return 0.5 * np.log(shapes / (2 * math.pi)) - stirling_error(shapes)


def _gradient(statistics: Deviances, means: Array, sds: Array) -> dict[str, Array]:
    shapes = (means / sds) ** 2
    by_log_shape = shapes * (statistics.counts * digamma_gap(shapes) - statistics.about(means))
    by_log_mean = shapes * statistics.counts * (statistics.means - means) / means
    return {"means": (by_log_mean + 2 * by_log_shape) / means, "sds": -2 * by_log_shape / sds}


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Gamma(Floored):
    """Independent positive numbers, such as distances or waiting times.

    Parameters
    ----------
    means, sds : (K, D), or (K,) for one feature: the mean and standard deviation of the values
        that are not 0. The shape is (means / sds)^2
    zeros : likewise, the probability of exactly 0. `fh.fit` adds it where a column has zeros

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

    def __init__(self, means: ArrayLike, sds: ArrayLike, zeros: ArrayLike | None = None) -> None:
        vars(self).update(means=means, sds=sds)
        if zeros is not None:
            vars(self).update(zeros=zeros, parameters=_WITH_ZEROS)
        self._check()
        is_near = abs(np.log(self.sds) - np.log(self.means)) < 300
        require("sds", self.sds, is_near, "within a factor of 1e130 of its mean")

    @classmethod
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator) -> Self:
        """An update from exponentials. Invalid values are left for the first E-step to find."""
        x = np.where((x == 0) | (x >= _LEAST) & (x <= _LARGEST), x, np.nan)
        logs, has_zeros = np.log(np.where(x > 0, x, 1.0)), (x == 0).any(0)
        ones = np.ones((posteriors.shape[1], 1))
        means = ones * np.exp(logs.sum(0) / np.maximum((x > 0).sum(0), 1))
        guess = cls(means, means, ones * 0.5 * has_zeros if has_zeros.any() else None)
        return guess.update(guess.statistics(x, blended(posteriors)))

    @property
    def _shapes(self) -> Array:
        return (self.means / self.sds) ** 2

    def _spread_names(self) -> Collection[str]:
        return ["sds"]

    def _density(self) -> Density:
        return self._describe(None)

    def _describe(self, pivots: Array | None) -> Density:
        """Deviances about `pivots` are summed with every digit, as for a large shape."""
        means, shapes = self.means, self._shapes
        (k, d), peaks = means.shape, _log_peaks(shapes)
        own = np.array([1 / means, np.log(means), shapes]).transpose(1, 2, 0)
        if self.zeros is None:
            log_zeros, low = np.zeros(means.shape), _LEAST
            expects = "over 0 and under 1e290. For zeros, give Gamma their probability: zeros=..."
        else:
            log_zeros, low, expects = logarithm(self.zeros), 0.0, "0 or more, and under 1e290"
            peaks += logarithm(1 - self.zeros)
        layouts = gamma.TABLE.sized(K=k, D=d), gamma.SUMS.sized(K=k, D=d)
        table = layouts[0].pack(
            means=own,
            pivots=own
            if pivots is None
            else np.dstack([1 / pivots, np.log(pivots), 1e30 + shapes]),
            peaks=peaks,
            log_zeros=log_zeros,
        )
        return laid_out(
            (gamma.fill, gamma.count),
            table,
            layouts,
            width=d,
            cost=(0.2 + 0.06 * k) * d,
            scratch_rows=SCRATCH_ROWS,
            expects=expects,
            low=low,
            high=_LARGEST,
            exact=partial(exact.gamma, means, self.sds, peaks, log_zeros),
        )

    def from_sums(self, sums: Array, recount: Recount | None = None) -> Deviances:
        return read_about_means(self.means, sums, recount, self._about, self._describe)

    def _about(self, pivots: Array, sums: Array) -> tuple[Deviances, bool]:
        found = gamma.SUMS.sized(K=self.n_states, D=self.n_features).split(sums)
        means = np.maximum(averages(found.totals, found.counts, pivots), _LEAST)
        deviances = np.maximum(found.deviances - found.counts * divergence(means, pivots), 0.0)
        rounded = np.where(self._shapes > gamma.SHARP, 0.0, _LOG_ROUNDING * found.counts)
        is_good = is_precise(found.counts, found.deviances + rounded, deviances)
        return Deviances(found.counts, means, deviances, found.zeros), is_good

    def _spreads(self, statistics: Deviances, means: Array | None = None) -> Spreads:
        """The squared coefficients of variation, which are 1 / shape."""
        deviances = statistics.deviances if means is None else statistics.about(means)
        before, counts = 1 / self._shapes, statistics.counts
        new = 1 / invert_gap(np.maximum(deviances / np.maximum(counts, NO_DATA), 1e-100))
        logs = np.log(statistics.means)
        return Spreads(
            np.where(counts > NO_DATA, new, before), before, counts, 1 + logs.max(0) - logs
        )

    def is_delicate(self, statistics: Deviances) -> Array:
        is_far = statistics.about(self.means) > CANCELLATION * statistics.deviances
        return super().is_delicate(statistics) | by_state(is_far)

    def update(
        self, statistics: Deviances, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        values, has_data = {}, statistics.counts > NO_DATA
        if "sds" not in frozen:
            means = (
                self.means
                if "means" in frozen
                else np.where(has_data, statistics.means, self.means)
            )
            spreads = self._spreads(statistics, means if "means" in frozen else None)
            sds = means * np.sqrt(self._held(spreads, statistics).values)
            values = {"means": means, "sds": np.where(has_data, sds, self.sds)}
        elif "means" not in frozen:
            values = {"means": self._best_means(statistics)}
        if self.zeros is not None and "zeros" not in frozen:
            zeros = averages(statistics.zeros, statistics.zeros + statistics.counts, self.zeros)
            zeros[has_data & (zeros == 1)] = np.nextafter(1, 0)  # or rounding would rule them out
            values["zeros"] = np.where(self.fixed_entries["zeros"], self.zeros, zeros)
        return self.with_estimates(values)

    def _best_means(self, statistics: Deviances) -> Array:
        """With the sds fixed the shape follows the mean, so bisect the gradient."""

        def objective(means: Array) -> Array:
            shapes = (means / self.sds) ** 2
            return statistics.counts * _log_peaks(shapes) - shapes * statistics.about(means)

        low = 1e-9 * np.minimum(statistics.means, self.sds)
        high = 1e2 * np.maximum(statistics.means, self.sds)
        for _ in range(64):
            middle = np.sqrt(low) * np.sqrt(high)
            rises = _gradient(statistics, middle, self.sds)["means"] > 0
            low, high = np.where(rises, middle, low), np.where(rises, high, middle)
        return np.where(objective(low) > objective(self.means), low, self.means)

    def gradient(self, statistics: Deviances) -> dict[str, Array]:
        found = _gradient(statistics, self.means, self.sds)
        if self.zeros is not None:
            found["zeros"] = over(statistics.zeros, self.zeros) - over(
                statistics.counts, 1 - self.zeros
            )
        return found

    def parameter_units(self) -> dict[str, Array]:
        return {"means": np.minimum(self.sds / self.means, 1.0)}

    def state_means(self) -> Array:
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
        x = np.maximum(self.means[states] / shapes * rng.standard_gamma(shapes), _LEAST)
        return x if self.zeros is None else np.where(rng.random(x.shape) < self.zeros[states], 0, x)
