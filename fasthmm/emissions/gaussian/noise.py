"""The base class of the families with Gaussian noise: their covariances, floor and prior."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from ...data.checks import Array
from ...kernels.families.estimation import NO_DATA
from ..compiled import Compiled
from ..covariances import CovarianceKind, cholesky_factors, covariance_kind, declaration
from ..floor import FloorResult
from ..moments import Moments

Prior = tuple[Any, Any]
"""A scatter and a count that are added to the statistics. Both broadcast to `covariances`."""


class GaussianNoise(Compiled):
    """A family with Gaussian noise, whose covariances are of one of the four kinds.

    A subclass declares its other parameters. The covariances are declared for each instance,
    because their axes depend on the kind.
    """

    covariances: Array
    covariance: str
    settings: tuple[str, ...] = ("covariance",)
    _most_recounts = 4  # Each recount gains about 15 digits.
    _mean_axes: tuple[str, ...] = ("K", "D")
    _kind: CovarianceKind
    _mean_shape: tuple[int, ...]

    def _check(self) -> dict[str, int]:
        kind, lengths = covariance_kind(self.covariance), super()._check()
        shape = tuple([lengths[axis] for axis in self._mean_axes])
        vars(self).update(
            _kind=kind,
            _mean_shape=shape,
            covariances=kind.checked(self.covariances, shape),
            parameters={**self.parameters, "covariances": declaration(kind, self._mean_axes)},
        )
        if kind.is_matrix:
            # The factorisation raises an error if a matrix is not positive definite.
            cholesky_factors(self.covariances)
        return lengths

    def _holds_entries(self, name: str) -> bool:
        # Correlations couple the entries of a mean, and predictors couple the coefficients of a
        # regression, so the M-step is not exact if only some of those entries are fixed.
        return name == "weights" or not (self._kind.is_matrix or name == "coefficients")

    def _noise_moments(self, statistics: Any, spreads: Array) -> Moments:
        """Return the counts and means of the observations, with the scatter of the noise.

        `spreads` contains the maximum-likelihood covariances for these statistics.
        """
        raise NotImplementedError

    def _sds(self) -> Array:
        return np.broadcast_to(np.sqrt(self._kind.variances(self.covariances)), self._mean_shape)

    def _noise(self, rows: Array, rng: np.random.Generator) -> Array:
        return self._kind.noise(self.covariances, self._mean_shape, rows, rng)

    # The M-step

    def update(
        self,
        statistics: Any,
        pseudocount: float = 0.0,
        frozen: Collection[str] = (),
        prior: Prior | None = None,
    ) -> Self:
        """Perform the M-step, with the variance floor and an optional prior on the covariances.

        Parameters
        ----------
        statistics : a result of `statistics`, or the sum of several results
        pseudocount : ignored, because it applies only to discrete outcomes
        frozen : the names of the parameters that must keep their values
        prior : a pair (scatter, count) of arrays that broadcast to `covariances`. Each covariance
            is then estimated as (the data's scatter + scatter) / (the data's count + count).

        Returns
        -------
        A new emission. A state with no data keeps its parameters, unless there is a prior.

        Examples
        --------
        >>> normal = fh.Gaussian([0], [1])
        >>> statistics = normal.statistics([1, 3], [[1], [1]])
        >>> normal.update(statistics).covariances
        array([[1.]])
        >>> normal.update(statistics, prior=(10, 2)).covariances
        array([[3.]])
        """
        if prior is None:
            return super().update(statistics, pseudocount, frozen)
        flat = self._flat_prior(prior)
        estimate = self._estimate(statistics, pseudocount, frozen, flat)
        if estimate.needs_floor:
            moments = self._noise_moments(statistics, estimate.spreads)
            held = self._floored_covariances(estimate.spreads, moments, prior[1])
            estimate = self._estimate(statistics, pseudocount, frozen, flat, held.values.ravel())
        # A prior may be negative, so the constructor checks the result.
        return self._with_values(self._split(estimate.parameters))

    def _flat_prior(self, prior: Prior) -> Array:
        both = np.empty((2, *self.covariances.shape))
        both[0], both[1] = prior
        return both.ravel()

    # The variance floor

    def _floored_covariances(
        self, spreads: Array, moments: Moments, prior_counts: Any = 0.0
    ) -> FloorResult:
        """Apply the variance floor to the flat maximum-likelihood covariances `spreads`."""
        before, counts = self.covariances, self._kind.shared(moments.scatter, moments.counts)[1]
        return self._kind.floored(
            spreads.reshape(before.shape), before, counts + prior_counts, moments
        )

    def _floored(self, spreads: Array, statistics: Any) -> Array:
        return self._floored_covariances(spreads, self._noise_moments(statistics, spreads)).values

    def _degeneracy(self, statistics: Any) -> tuple[Array, int]:
        """Return the number of values at the floor for each covariance, and of flat directions.

        A direction is flat if the whole data set has no variance in it. The first result excludes
        flat directions.
        """
        estimate = self._estimate(statistics)
        if not estimate.needs_floor:
            return np.zeros(1), 0
        moments = self._noise_moments(statistics, estimate.spreads)
        _, n_held, n_constant = self._floored_covariances(estimate.spreads, moments)
        if n_held is None or not n_held.any():
            return np.zeros(1), n_constant
        counts = self._kind.shared(moments.scatter, moments.counts)[1]
        counts = counts.reshape(len(n_held), -1).mean(1)
        n_collinear = min(self._kind.n_collinear(moments), int(n_held[counts > NO_DATA].min()))
        return np.maximum(n_held - n_collinear, 0) * counts, n_constant + n_collinear

    def _collapsed(self, statistics: Any) -> Array:
        """See `Emission._collapsed`. States that share a covariance split its count equally."""
        held, _ = self._degeneracy(statistics)
        totals = held.reshape(min(len(held), self.n_states), -1).sum(1)
        return totals * np.full(self.n_states, len(totals) / self.n_states)

    def _flat_directions(self, statistics: Any) -> int:
        return self._degeneracy(statistics)[1]
