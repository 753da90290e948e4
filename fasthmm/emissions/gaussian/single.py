"""One Gaussian distribution in each state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...data.checks import Array
from ...parameters import Parameter
from ..arithmetic import averages, state_totals, typical_weight
from ..covariances import covariance_kind
from ..marginals import Marginals, Normal
from ..moments import Moments
from .normal import Normals
from .starting import robust_moments, smoothed_values, typical_variances


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Gaussian(Normals):
    """The Gaussian (normal) distribution, for D real-valued features (columns).

    With mean vector mu = `means[k]` and covariance matrix Sigma,

        f(x | state k) = exp(-(x - mu)' Sigma^-1 (x - mu) / 2) / sqrt((2 pi)^D det(Sigma))

    Parameters
    ----------
    means : (K, D), or (K,) for one feature. The mean of each feature in each state.
    covariances : the variances (not standard deviations) or covariance matrices. The shape is
        (K, D) for "diag", (K,) for "spherical", (K, D, D) for "full" and (D, D) for "tied". With
        one feature, "diag" also accepts the shape (K,).
    covariance : "diag" for a variance for each feature, "spherical" for one variance for all
        features, "full" for a matrix for each state, or "tied" for one matrix that all states share

    Notes
    -----
    `fh.fit` accepts the option `covariance`. Missing features (NaN) are marginalised out exactly.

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
        """Compute starting values from the weighted moments of each state.

        The covariances are smoothed by one pseudo-observation. Its variance in each column is the
        geometric mean of the within-state variances, or a robust estimate of the column's overall
        variance if that is smaller.

        Parameters
        ----------
        x, posteriors, rng : as for `Emission.initial`
        covariance : "diag", "spherical", "full" or "tied"

        Returns
        -------
        A `Gaussian` with K states.

        Examples
        --------
        >>> x, guess = np.array([[0.0], [2], [8], [10]]), np.repeat(np.eye(2), 2, axis=0)
        >>> fh.Gaussian.initial(x, guess, np.random.default_rng(0)).means.ravel()
        array([1., 9.])
        """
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
        return Normal(self.means, self._sds())

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        return self._draw(self._states(states), rng)
