"""Real vectors, with one Gaussian for each state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...data.checks import Array
from ...parameters import Parameter
from ..arithmetic import averages, state_totals, typical_weight
from ..covariances import covariance_kind
from ..marginals import Marginals, from_scipy
from ..moments import Moments
from .normal import Normals
from .starting import robust_moments, smoothed_values, typical_variances


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Gaussian(Normals):
    """A normal distribution of D real numbers for each state.

    Parameters
    ----------
    means : (K, D), or (K,) for one feature
    covariances : variances (K, D) for "diag" or (K,) for "spherical"; matrices (K, D, D) for
        "full", or one (D, D) for all states if "tied"
    covariance : which of those four

    Examples
    --------
    >>> weather = fh.Gaussian([[5, 80], [20, 40]], [[4, 100], [9, 64]])
    >>> weather.log_density([[6, 75], [np.nan, 40]]).round(1)
    array([[ -5.1, -25.5],
           [-11.2,  -3. ]])
    """

    means: Array
    covariances: Array
    covariance: str
    parameters = {"means": Parameter("K, D")}

    def __init__(self, means: ArrayLike, covariances: ArrayLike, covariance: str = "diag") -> None:
        vars(self).update(means=means, covariances=covariances, covariance=covariance)
        self._check()

    @classmethod
    def initial(
        cls, x: Array, posteriors: Array, rng: np.random.Generator, covariance: str = "diag"
    ) -> Self:
        """Each state's moments, smoothed by one pseudo-observation of the typical variance."""
        kind = covariance_kind(covariance)
        centre, spread, is_constant = robust_moments(x)
        means = np.tile(centre, (posteriors.shape[1], 1))
        rough = cls(means, kind.from_variances(spread, is_constant, means.shape), covariance)
        moments = rough.statistics(x, posteriors)
        spread = np.where(is_constant, spread, np.minimum(spread, typical_variances(moments)))
        typical = kind.from_variances(spread, is_constant, means.shape)
        values = smoothed_values(rough, moments, typical, typical_weight(posteriors))
        return cls(values["means"], values["covariances"], covariance)

    def _statistics_from(self, *arrays: Array) -> Moments:
        return Moments(self.covariance, *arrays).compacted()

    def _along_path(self, x: Array, path: Array, weights: Array) -> tuple[float, Moments]:
        if self._kind.is_matrix or np.fmax.reduce(abs(x), None, initial=0) > 1e100:
            return super()._along_path(x, path, weights)
        k, is_seen = self.n_states, x == x
        weights, x = weights[:, None] * is_seen, np.where(is_seen, x, 0.0)
        counts, means = state_totals(path, k, weights), np.zeros(self.means.shape)
        for _ in range(2):  # The second pass corrects the rounding of the first.
            offsets = state_totals(path, k, weights * (x - means[path]))
            means += averages(offsets, counts, np.zeros(means.shape))
        scatter = state_totals(path, k, weights * (x - means[path]) ** 2)
        moments, variances = Moments(self.covariance, counts, means, scatter), self._sds() ** 2
        misfits = moments.scatter_about(self.means) / variances
        return -0.5 * float((counts * np.log(2 * np.pi * variances) + misfits).sum()), moments

    def _moments(self, statistics: Moments) -> Moments:
        return statistics

    def _state_means(self) -> Array:
        return self.means[:, 0]

    def marginals(self, x: Array) -> Marginals:
        return from_scipy("norm", self.means, self._sds())

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        return self._draw(self._states(states), rng)
