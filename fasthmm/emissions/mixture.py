"""A mixture of C Gaussian distributions in each state."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, count
from ..engine import Density
from ..engine.densities import Mixture
from ..kernels.driver.job import NO_FLOATS
from ..kernels.families import mixture
from ..parameters import Parameter
from ..parameters.counts import normalised
from ..parameters.scalable import Scalable
from .arithmetic import typical_weight
from .categorical import choices
from .covariances import covariance_kind
from .gaussian import Gaussian
from .gaussian.normal import Normals
from .gaussian.starting import smoothed_values
from .marginals import Marginals, Mixed, Normal
from .moments import Moments

_CANDIDATES = 4  # the observations drawn for each component, as candidates for its starting mean
_N_ITERATIONS = 3  # the M-steps taken for the components while the starting posteriors are fixed


@dataclass(frozen=True, eq=False)
class MixtureMoments(Scalable):
    visits: Array
    """The expected number of observations from each component, (K, C)."""
    moments: Moments

    def __add__(self, other: MixtureMoments) -> MixtureMoments:
        return MixtureMoments(self.visits + other.visits, self.moments + other.moments)

    def __rmul__(self, factor: float) -> MixtureMoments:
        return MixtureMoments(factor * self.visits, factor * self.moments)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class GaussianMixture(Normals):
    """A mixture of C Gaussian (normal) distributions in each state (a GMM-HMM).

        f(x | state k) = sum_c weights[k, c] N(x; means[k, c], Sigma[k, c])

    Here N is the multivariate normal density (see `Gaussian`) of D features (columns), and
    `covariances` gives the covariance matrices Sigma.

    Parameters
    ----------
    weights : (K, C), the mixing proportions. Each row must sum to 1.
    means : (K, C, D), the mean of each component
    covariances : the variances or covariance matrices. The shape is (K, C, D) for "diag", (K, C)
        for "spherical", (K, C, D, D) for "full" and (K, D, D) for "tied".
    covariance : "diag" for a variance for each feature, "spherical" for one variance for all
        features, "full" for a matrix for each component, or "tied" for one matrix that the
        components of a state share

    Notes
    -----
    `fh.fit` accepts the options `n_components` (2 by default) and `covariance`.

    Examples
    --------
    >>> two_peaks = fh.GaussianMixture([[0.25, 0.75]], [[[-3], [3]]], [[1, 1]])
    >>> np.exp(two_peaks.log_density([-3, 0, 3])).ravel().round(2)
    array([0.1, 0. , 0.3])
    """

    weights: Array
    means: Array
    covariances: Array
    covariance: str
    parameters = {"weights": Parameter("K, C", "distribution"), "means": Parameter("K, C, D")}
    _mean_axes = ("K", "C", "D")

    def __init__(
        self, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike, covariance: str = "diag"
    ) -> None:
        vars(self).update(
            weights=weights, means=means, covariances=covariances, covariance=covariance
        )
        self._check()

    @classmethod
    def initial(
        cls,
        x: Array,
        posteriors: Array,
        rng: np.random.Generator,
        n_components: int = 2,
        covariance: str = "diag",
    ) -> Self:
        """Compute starting values by splitting one Gaussian for each state into components.

        The components begin at well-separated observations of their state, and are then refined by
        a few M-steps.

        Parameters
        ----------
        x, posteriors, rng : as for `Emission.initial`
        n_components : C, the number of components in each state
        covariance : "diag", "spherical", "full" or "tied"

        Returns
        -------
        A `GaussianMixture` with K states.

        Examples
        --------
        >>> x, guess = np.arange(10.0)[:, None], np.ones((10, 1))
        >>> fh.GaussianMixture.initial(x, guess, np.random.default_rng(0), 3).means.shape
        (1, 3, 1)
        """
        c = count("n_components", n_components, 1)
        kind = covariance_kind(covariance)
        whole = Gaussian.initial(x, posteriors, rng, "full" if kind.is_matrix else covariance)
        means, weight = _component_means(whole, x, posteriors, c, rng), typical_weight(posteriors)
        shape = kind.shape(means.shape)
        typical = whole.covariances.repeat(math.prod(shape) // whole.covariances.size, 0)
        typical = typical.reshape(shape)
        guess = cls(np.full(means.shape[:2], 1 / c), means, typical, covariance)
        for _ in range(_N_ITERATIONS):
            found = guess.statistics(x, posteriors)
            weights = normalised(found.visits, guess.weights, weight)
            values = smoothed_values(guess, found, typical, weight)
            guess = cls(weights, values["means"], values["covariances"], covariance)
        return guess

    def _density(self, centres: Array = NO_FLOATS) -> Density:
        (estimator, table), (k, c) = self._packed(centres), self.weights.shape
        log_weights = table[: k * c].reshape(k, c)
        components = self._gaussians(estimator, table[k * c :])
        components.estimator = None  # The estimator is that of the whole mixture.
        is_matrix = self._kind.is_matrix
        return Density(
            mixture.fill_correlated if is_matrix else mixture.fill_diagonal,
            mixture.count_correlated if is_matrix else mixture.count_diagonal,
            table,
            width=components.width,
            n_sums=components.n_sums,
            cost=components.cost + 0.4 * k * (c + 1),
            size=c,
            scratch_rows=components.scratch_rows + k * c,
            workspace_rows=components.workspace_rows,
            estimator=estimator,
            mixture=Mixture(log_weights, components, np.arange(k)),
        )

    def _statistics_from(self, *arrays: Array) -> MixtureMoments:
        return MixtureMoments(arrays[0], Moments(self.covariance, *arrays[1:]).compacted())

    def _arrays_of(self, statistics: MixtureMoments) -> list[Array]:
        return [statistics.visits, *super()._arrays_of(statistics)]

    def _moments(self, statistics: MixtureMoments) -> Moments:
        return statistics.moments

    def _state_means(self) -> Array:
        return (self.weights * self.means[..., 0]).sum(1)

    def marginals(self, x: Array) -> Marginals:
        components = zip(self.means.swapaxes(0, 1), self._sds().swapaxes(0, 1))
        parts = [Normal(means, sds) for means, sds in components]
        return Mixed(list(self.weights.T[..., None]), parts)

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        states = self._states(states)
        return self._draw(states * self.weights.shape[1] + choices(self.weights, states, rng), rng)


def _component_means(
    whole: Gaussian, x: Array, posteriors: Array, c: int, rng: np.random.Generator
) -> Array:
    """Choose starting means (K, C, D) by farthest-point sampling of each state's observations."""
    k, n, centres = whole.n_states, _CANDIDATES * c, whole.means[:, None]
    scales = whole._sds()[:, None]
    odds = posteriors.T + 1e-9 * typical_weight(posteriors)
    drawn = x[choices(odds, np.arange(k).repeat(n), rng)].reshape(k, n, -1)
    points = np.nan_to_num((drawn - centres) / scales)
    # Repeated values must not give identical components, which no M-step could separate.
    points += 0.1 * rng.standard_normal(points.shape) * points.any((0, 1))
    seeds, distances = [points[:, 0]], np.full((k, n), np.inf)
    while len(seeds) < c:
        distances = np.minimum(distances, ((points - seeds[-1][:, None]) ** 2).sum(2))
        seeds.append(points[np.arange(k), distances.argmax(1)])
    return centres + scales * np.stack(seeds, 1)
