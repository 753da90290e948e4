"""Real numbers with heavy tails.

A sum of logarithms has no sufficient statistics, so the M-step raises a lower bound that touches
the objective. By Jensen's inequality, for any weights u and any s = dofs scale^2,

    mean log(1 + r^2 / s) <= log mean(u (1 + r^2 / s)) - mean log u,

with equality at the parameters that gave the kernels' u. Its maximum is the weighted mean and
variance (Kent, Tyler and Vardi, 1994), and the root of one equation in the dofs.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..checks import Array
from ..engine import Density
from ..kernels.families import student
from ..kernels.families.termwise import SCRATCH_ROWS
from ..kernels.families.variances import NO_DATA
from ..parameters import Parameter
from ..statistics import merged, scaled
from . import exact
from .base import Recount, blended
from .builtin import averages, laid_out
from .floored import Floored, Spreads
from .gaussian.floor import Held
from .gaussian.starting import rough_spread
from .marginals import Marginals, from_scipy
from .moments import Moments
from .special import digamma_gap, divergence, invert_gap, stirling_error

MOST_DOFS = 1e6
"""A fit goes no further. The density is then a Gaussian's to six digits."""

_LARGEST = 1e150
_MANY_DOFS = 25  # from here on, Jensen's bound moves them slowly
_TRIAL_DOFS = np.geomspace(_MANY_DOFS, MOST_DOFS, 24)
_NO_SHOULDERS = 1e-12  # the mean weight of the values off a state's centre, when it has collapsed


@dataclass(frozen=True, eq=False)
class WeightedMoments:
    """Sums over each state's values, (K, D). Each value has the weight u of the kernels."""

    counts: Array
    moments: Moments
    """Weighted by u."""
    surprises: Array
    """Of u - 1 - log u."""
    shoulders: Array
    """Of (u (x - mean))^2."""
    powers: Array
    """(3, K, D): of z^2, z^4 and z^6, with z from the `origin`."""
    origin: Array
    """(2, K, D): the means and scales of the model that counted; NaN if several did."""

    def __add__(self, other: "WeightedMoments") -> "WeightedMoments":
        origin = np.where(self.origin == other.origin, self.origin, np.nan)
        return WeightedMoments(**merged(vars(self), vars(other)) | {"origin": origin})

    def __rmul__(self, factor: float) -> "WeightedMoments":
        return WeightedMoments(**scaled(factor, vars(self)) | {"origin": self.origin})

    def unevenness(self) -> Array:
        """log mean u - mean log u"""
        counts = np.maximum(self.counts, NO_DATA)
        mean_weights = np.maximum(self.moments.counts / counts, NO_DATA)
        return self.surprises / counts - divergence(mean_weights, 1.0)


def _log_peaks(dofs: Array) -> Array:
    """The log-density at the mean, for a scale of 1."""
    half = 0.5 * dofs
    stirling = stirling_error(half + 0.5) - stirling_error(half)
    return half * np.log1p(1 / dofs) + stirling - 0.5 * math.log(2 * math.pi * math.e)


def _mean_log_density(dofs: Array, growths: Array, logs: Array) -> Array:
    """In units of the old scales, whose squares grow by these factors. `logs` is the mean of
    log(1 + z^2 / dofs)."""
    return _log_peaks(dofs) - 0.5 * np.log(growths) - (dofs + 1) / 2 * logs


@dataclass(frozen=True, eq=False, repr=False, init=False)
class StudentT(Floored):
    """Independent real numbers with heavy tails, such as returns.

    Parameters
    ----------
    means, scales : (K, D), or (K,) for one feature. With over 2 dofs, the variance is
        scales^2 dofs / (dofs - 2)
    dofs : the degrees of freedom, likewise. A fit takes them no higher than 1e6

    Examples
    --------
    >>> cauchy = fh.StudentT([0], [1], [1])
    >>> (np.pi * np.exp(cauchy.log_density([0, 1, 3]))).ravel()
    array([1. , 0.5, 0.1])
    """

    means: Array
    scales: Array
    dofs: Array
    parameters = {
        "means": Parameter("K, D"),
        "scales": Parameter("K, D", "positive"),
        "dofs": Parameter("K, D", "positive"),
    }

    def __init__(self, means: ArrayLike, scales: ArrayLike, dofs: ArrayLike) -> None:
        vars(self).update(means=means, scales=scales, dofs=dofs)
        self._check()

    @classmethod
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator) -> Self:
        """A few updates from the medians, with tails that no outlier can move."""
        x, weights = np.where(abs(x) <= _LARGEST, x, np.nan), blended(posteriors)
        centre, spread, _ = rough_spread(x)
        ones = np.ones((posteriors.shape[1], 1))
        guess = cls(ones * centre, ones * np.sqrt(spread), ones * np.full(len(centre), 6.0))
        for _ in range(3):
            guess = guess.update(guess.statistics(x, weights), frozen=["dofs"])
        return guess

    def _spread_names(self) -> Collection[str]:
        return ["scales"]

    def _density(self) -> Density:
        (k, d), peaks = self.means.shape, _log_peaks(self.dofs) - np.log(self.scales)
        layouts = student.TABLE.sized(K=k, D=d), student.SUMS.sized(K=k, D=d)
        table = layouts[0].pack(
            means=self.means,
            inverse_scales=1 / self.scales,
            dofs=self.dofs,
            inverse_dofs=1 / self.dofs,
            peaks=peaks,
        )
        return laid_out(
            (student.fill, student.count),
            table,
            layouts,
            width=d,
            cost=0.25 * k * d,
            scratch_rows=SCRATCH_ROWS,
            expects=f"a number within {_LARGEST:g} of 0",
            low=-_LARGEST,
            high=_LARGEST,
            exact=partial(exact.student, self.means, self.scales, self.dofs, peaks),
        )

    @np.errstate(over="ignore", invalid="ignore")  # The square of a trial scale may overflow.
    def from_sums(self, sums: Array, recount: Recount | None = None) -> WeightedMoments:
        found = student.SUMS.sized(K=self.n_states, D=self.n_features).split(sums)
        offsets, variances = found.first / np.maximum(found.weights, NO_DATA), self.scales**2
        # Far from the data the difference is only rounding, and the next update mends that.
        scatter = np.maximum(found.second - found.first * offsets, 1e-13 * found.second)
        return WeightedMoments(
            found.counts,
            Moments("diag", found.weights, self.means + self.scales * offsets, variances * scatter),
            found.surprises,
            variances * found.shoulders,
            np.array([found.squares, found.fourths, found.sixths]),
            np.array([self.means, self.scales]),
        )

    @np.errstate(over="ignore")
    def _spreads(self, statistics: WeightedMoments, means: Array | None = None) -> Spreads:
        moments, before = statistics.moments, self.scales**2
        scatter = moments.scatter if means is None else moments.scatter_about(means)
        new = averages(scatter, moments.counts, before)
        return Spreads(new, before, statistics.counts, moments.means)

    def _held(self, spreads: Spreads, statistics: WeightedMoments) -> Held:
        """A state that closes in on repeated values does so gradually, as the rest lose weight."""
        held = super()._held(spreads, statistics)
        is_spike = statistics.shoulders < _NO_SHOULDERS * statistics.moments.scatter
        if not np.count_nonzero(is_spike):
            return held
        values = np.where(is_spike, np.maximum(held.values, spreads.before), held.values)
        return Held(values, (values > spreads.new).sum(1) - held.n_constant, held.n_constant)

    @np.errstate(over="ignore", invalid="ignore")  # As in `from_sums`.
    def update(
        self, statistics: WeightedMoments, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        means = self.means if "means" in frozen else statistics.moments.means_or(self.means)
        spreads = self._spreads(statistics, means if "means" in frozen else None)
        variances = spreads.before if "scales" in frozen else self._held(spreads, statistics).values
        values = {
            "means": means,
            "scales": self.scales if "scales" in frozen else np.sqrt(variances),
        }
        if "dofs" in frozen:
            return self.with_estimates(values)

        misfits, unevenness = spreads.new / variances, statistics.unevenness()
        values["dofs"] = dofs = self._best_dofs(statistics.counts, unevenness, misfits)
        may_leap = (dofs > _MANY_DOFS) & ((misfits == 1) | ("scales" in frozen))
        if np.count_nonzero(may_leap):
            logs = unevenness + np.log1p(misfits / dofs)
            reached = _mean_log_density(dofs, variances / spreads.before, logs)
            bounds, leapt = self._leap(statistics, "scales" in frozen)
            is_better = may_leap & (bounds > reached + 1e-13)
            values = {name: np.where(is_better, leapt[name], values[name]) for name in values}
        return self.with_estimates(values)

    def _best_dofs(self, counts: Array, unevenness: Array, misfits: Array) -> Array:
        """Where the scale is not at its best, the bound has one more term. That is convex in the
        dofs, so its tangent is a bound too."""
        targets = unevenness + divergence(self.dofs + 1, self.dofs + misfits)
        dofs = 2 * invert_gap(np.maximum(targets, 0.1 / MOST_DOFS**2), 0.5)
        most = np.maximum(self.dofs, MOST_DOFS)
        return np.where(counts > NO_DATA, np.minimum(dofs, most), self.dofs)

    @np.errstate(all="ignore")
    def _leap(
        self, statistics: WeightedMoments, keeps_scales: bool
    ) -> tuple[Array, dict[str, Array]]:
        """Near a Gaussian, log(1 + t) <= t - t^2 / 2 + t^3 / 3 is a far closer bound.

        Returns its best value over a range of dofs, about the old means, and those parameters.
        """
        (z2, z4, z6), dofs = (statistics.powers / statistics.counts)[..., None], _TRIAL_DOFS
        growths = np.ones_like(z2 * dofs) if keeps_scales else z2 * (1 - 2 / dofs)
        t = 1 / (dofs * growths)
        trials = _mean_log_density(dofs, growths, t * (z2 - t * (z4 / 2 - t * z6 / 3)))
        best = trials.argmax(-1)
        growth = np.take_along_axis(growths, best[..., None], -1)[..., 0]
        # The kernels cap the powers of very far values.
        is_valid = (statistics.origin == [self.means, self.scales]).all(0) & (z2[..., 0] < 1e6)
        leapt = {"means": self.means, "scales": self.scales * np.sqrt(growth), "dofs": dofs[best]}
        return np.where(is_valid, trials.max(-1), -np.inf), leapt

    def gradient(self, statistics: WeightedMoments) -> dict[str, Array]:
        moments, counts, variances = statistics.moments, statistics.counts, self.scales**2
        gaps = digamma_gap(self.dofs / 2) - digamma_gap((self.dofs + 1) / 2)
        return {
            "means": moments.counts * (moments.means - self.means) / variances,
            "scales": (moments.scatter_about(self.means) / variances - counts) / self.scales,
            "dofs": (counts * gaps - statistics.surprises) / 2,
        }

    def parameter_units(self) -> dict[str, Array]:
        return {"means": self.scales}

    def state_means(self) -> Array:
        return self.means[:, 0]

    def marginals(self, x: Array) -> Marginals:
        return from_scipy("t", self.dofs, self.means, self.scales)

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        states = self._states(states)
        return self.means[states] + self.scales[states] * rng.standard_t(self.dofs[states])
