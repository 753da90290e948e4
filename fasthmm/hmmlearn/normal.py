"""What `GaussianHMM` and `GMMHMM` share: priors in the M-step, and sampling."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..data.checks import Array, numbers, require
from ..emissions.covariances import CovarianceKind
from ..emissions.moments import Moments
from ..fitting.mstep import MStep
from .covariances import MIN_COVAR, floored, is_default, kind_of
from .em import Stats
from .inputs import is_zero
from .sums import SummingHMM


class NormalHMM(SummingHMM):
    covariance_type: str
    min_covar: float
    means_: Array
    means_prior: Any
    means_weight: Any
    covars_prior: Any
    covars_weight: Any

    @property
    def _fh_kind(self) -> CovarianceKind:
        return kind_of(self.covariance_type)

    def _fh_with_mean_prior(self, moments: Moments, centre: Any, weight: Any) -> Moments:
        """Return the moments with `weight` pseudo-observations at `centre` added."""
        counts, means = (np.broadcast_to(a, self.means_.shape) for a in (weight, centre))
        return moments + Moments(self.covariance_type, counts, means, 0.0)

    def _fh_native_m_step(self, X: Array, stats: Stats) -> MStep | None:
        is_native = is_zero(self.means_weight) and is_default(self.min_covar, MIN_COVAR)
        return super()._fh_native_m_step(X, stats) if is_native else None

    def _fh_with_covariance_prior(self, m_step: MStep, scatter: Any, count: Any) -> MStep:
        prior = np.empty((2, *self._fh_covars_shape()))
        prior[0], prior[1] = scatter, count
        return MStep(frozen=m_step.frozen, covariance_prior=prior)

    def _fh_update(self, emission: Any, statistics: Any, scatter: Any, count: Any) -> None:
        """Run the native M-step, with the prior's `scatter` and `count` for the covariances."""
        frozen = self._fh_frozen(self._fh_parameter_names)
        emission = emission.update(statistics, frozen=frozen, prior=(scatter, count))
        if "c" in self.params:
            covars = floored(self._fh_kind, emission.covariances, self.min_covar)
            if covars is not emission.covariances:
                emission = replace(emission, covariances=covars)
        self._fh_set_emission(emission)

    def _fh_covars_shape(self) -> tuple[int, ...]:
        return self._fh_kind.shape(self.means_.shape)

    def _fh_n_covariance_scalars(self, means_shape: tuple[int, ...]) -> int:
        size, d = math.prod(self._fh_kind.shape(means_shape)), means_shape[-1]
        return size * (d + 1) // (2 * d) if self._fh_kind.is_matrix else size

    def _fh_normal_sampler(self, rng: np.random.RandomState) -> Callable[..., Array]:
        """Return a function that draws as `rng.multivariate_normal` does, with cached factors.

        The function takes the state and, for a mixture, the component.
        """
        kind, emission = self._fh_kind, self._fh_emission()
        d, matrices = emission.n_features, kind.matrices(emission.covariances, emission.means.shape)

        @cache
        def root(place: tuple[int, ...]) -> Array:
            _, variances, axes = np.linalg.svd(matrices[place])
            return np.sqrt(variances)[:, None] * axes

        return lambda *place: rng.standard_normal(d).dot(root(place)) + emission.means[place]


def complete_rows(X: Array) -> Array:
    """Return the rows that have no missing values, from which starting values are computed.

    If there are too few such rows, the result is every row that has some data, with each missing
    value replaced by the mean of its column.
    """
    X = numbers("X", X)
    if X.dtype.kind != "f" or np.isfinite(X).all():
        return X
    require("X", X, ~np.isinf(X), "finite. A missing value is NaN")
    missing = np.isnan(X)
    if (is_empty := missing.all(0)).any():
        raise ValueError(
            f"column {np.argmax(is_empty)} of X has only missing values. Remove that column"
        )
    is_complete, is_seen = ~missing.any(1), ~missing.all(1)
    if 2 * is_complete.sum() >= min(is_seen.sum(), 2000):
        return X[is_complete]
    return np.where(missing, np.nanmean(X, axis=0), X)[is_seen]
