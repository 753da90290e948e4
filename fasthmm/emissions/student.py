"""Student's t distribution. The density and the M-step are in kernels/families/student.py."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import localcontext
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array
from ..data.merging import merged, scaled
from ..engine.densities import Density, ScalarKernels
from ..kernels.driver.job import NO_FLOATS
from ..kernels.families import student as kernels
from ..kernels.families.termwise import SCRATCH_ROWS
from ..parameters import Parameter
from ..parameters.scalable import Scalable
from .base import blended
from .compiled import Floored
from .exact import by_column, ln, precision_for
from .floor import FloorResult, floored_variances
from .gaussian.starting import robust_moments
from .marginals import Marginals, from_scipy
from .moments import Moments

_LARGEST = 1e150


@dataclass(frozen=True, eq=False)
class WeightedMoments(Scalable):
    """The statistics of a `StudentT`, which are (K, D) sums over each state's values.

    With z = (x - mean) / scale, a value has the weight u = (dofs + 1) / (dofs + z^2).
    """

    counts: Array
    moments: Moments
    """The moments of the values, weighted by u."""
    weight_deviances: Array
    """The sum of u - 1 - log u."""
    squared_influences: Array
    """The sum of (u (x - mean))^2."""
    powers: Array
    """(3, K, D): the sums of z^2, z^4 and z^6."""
    origin: Array
    """(2, K, D): the means and scales that define z, or NaN in a sum of terms that disagree."""

    def __add__(self, other: WeightedMoments) -> WeightedMoments:
        origin = np.where(self.origin == other.origin, self.origin, np.nan)
        return WeightedMoments(**merged(vars(self), vars(other)) | {"origin": origin})

    def __rmul__(self, factor: float) -> WeightedMoments:
        return WeightedMoments(**scaled(factor, vars(self)) | {"origin": self.origin})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier versions pickled two of the fields under other names."""
        renamed = {"surprises": "weight_deviances", "shoulders": "squared_influences"}
        vars(self).update({renamed.get(name, name): value for name, value in state.items()})


@lru_cache
def _estimator_for(k: int, d: int) -> ScalarKernels:
    callbacks = kernels.pack, kernels.read, kernels.update
    table, statistics = kernels.TABLE.sized(K=k, D=d), kernels.STATISTICS.sized(K=k, D=d)
    return ScalarKernels(
        *callbacks,
        np.array([k, d]),
        table.size,
        statistics,
        n_spreads=k * d,
        gradient=kernels.gradient,
    )


@dataclass(frozen=True, eq=False, repr=False, init=False)
class StudentT(Floored):
    """Student's t distribution, for real values with heavy tails, such as financial returns.

    With v degrees of freedom and z = (x - mean) / scale,

        f(x | state k) = c (1 + z^2 / v)^(-(v + 1) / 2) / scale
        c = Gamma((v + 1) / 2) / (Gamma(v / 2) sqrt(v pi))

    This is `scipy.stats.t(v, mean, scale)`. If v > 2, the variance is scale^2 v / (v - 2). The D
    features (columns) are independent given the state, so this is not the multivariate t
    distribution.

    Parameters
    ----------
    means : (K, D), or (K,) for one feature. The location, which is the mean if v > 1.
    scales : the scale, with the same shape
    dofs : the degrees of freedom v, with the same shape. A fit does not increase them beyond 1e6.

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
    _with_units = ("means",)

    def __init__(self, means: ArrayLike, scales: ArrayLike, dofs: ArrayLike) -> None:
        vars(self).update(means=means, scales=scales, dofs=dofs)
        self._check()

    @classmethod
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator) -> Self:
        """Compute starting values by a few M-steps from the medians. See `Emission.initial`.

        The degrees of freedom are fixed at 6 during these steps, so that outliers have little
        weight.
        """
        x, weights = np.where(abs(x) <= _LARGEST, x, np.nan), blended(posteriors)
        centre, spread, _ = robust_moments(x)
        ones = np.ones((posteriors.shape[1], 1))
        guess = cls(ones * centre, ones * np.sqrt(spread), ones * np.full(len(centre), 6.0))
        for _ in range(3):
            guess = guess.update(guess.statistics(x, weights), frozen=["dofs"])
        return guess

    def _extent(self, name: str) -> tuple[float, float]:
        return (0.0, kernels.MOST_DOFS) if name == "dofs" else super()._extent(name)

    def _spread_names(self) -> list[str]:
        return ["scales"]

    @property
    def _estimator(self) -> ScalarKernels:
        return _estimator_for(*self.means.shape)

    def _density(self, centres: Array = NO_FLOATS) -> Density:
        (k, d), table = self.means.shape, self._table()
        return Density(
            kernels.fill,
            kernels.count,
            table,
            width=d,
            n_sums=kernels.SUMS.sized(K=k, D=d).size,
            cost=0.25 * k * d,
            scratch_rows=SCRATCH_ROWS,
            estimator=self._estimator,
            expects=f"a number between {-_LARGEST:g} and {_LARGEST:g}",
            low=-_LARGEST,
            high=_LARGEST,
            exact=partial(_in_decimals, self.scales, table),
        )

    def _statistics_from(self, *arrays: Array) -> WeightedMoments:
        counts, weights, means, scatter, *others = arrays
        return WeightedMoments(counts, Moments("diag", weights, means, scatter), *others)

    def _arrays_of(self, statistics: WeightedMoments) -> list[Array]:
        counts, moments, *others = vars(statistics).values()
        return [counts, moments.counts, moments.means, moments.scatter, *others]

    def _apply_floor(self, spreads: Array, statistics: WeightedMoments) -> FloorResult:
        """Apply the floor to the squared scales, and also stop a gradual collapse.

        A t state collapses onto a repeated value gradually, as the weights of its other values
        decrease. The floor detects only a sudden decrease, so this method also prevents the scale
        of such a state from decreasing further.
        """
        moments, before = statistics.moments, self.scales**2
        held = floored_variances(spreads, before, statistics.counts, moments.means)
        is_spike = statistics.squared_influences < kernels.LEAST_WEIGHT * moments.scatter
        if not is_spike.any():
            return held
        values = np.where(is_spike, np.maximum(held.values, before), held.values)
        return FloorResult(values, (values > spreads).sum(1) - held.n_constant, held.n_constant)

    def _state_means(self) -> Array:
        return self.means[:, 0]

    def marginals(self, x: Array) -> Marginals:
        return from_scipy("t", self.dofs, self.means, self.scales)

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        states = self._states(states)
        return self.means[states] + self.scales[states] * rng.standard_t(self.dofs[states])


def _in_decimals(scales: Array, flat_table: Array, x: Array) -> Array:
    """Compute the log-densities of extreme observations. See exact.py."""

    def terms(x: Array, means: Array, scales: Array, dofs: Array, peaks: Array) -> Array:
        return peaks - (dofs + 1) / 2 * ln(1 + ((x - means) / scales) ** 2 / dofs)

    table = kernels.TABLE.sized(K=len(scales), D=scales.shape[1]).split(flat_table)
    with localcontext(prec=precision_for(table.dofs)):
        return by_column(x, terms, table.means, scales, table.dofs, table.peaks)
