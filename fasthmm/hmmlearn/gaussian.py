"""`GaussianHMM`, whose emission distributions are multivariate normal."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, require
from ..emissions import Gaussian
from ..emissions.covariances import CovarianceKind
from ..emissions.moments import Moments
from ..fitting.mstep import MStep
from .covariances import (
    COVARS_PRIOR,
    FULL,
    MIN_COVAR,
    SPHERICAL,
    TIED,
    covariance_axes,
    default_scales,
    is_default,
    pooled,
    starting_covars,
)
from .em import Stats
from .inputs import RandomState, is_zero, prior, require_shape
from .iterations import LEAST_COUNT
from .kmeans import kmeans
from .matrices import Compact, compacted, edited_matrices, whole_matrices
from .normal import NormalHMM, complete_rows
from .sums import mean_of


class GaussianHMM(NormalHMM):
    """A hidden Markov model with Gaussian emissions.

    Below, K is the number of states and D is the number of features.

    Parameters
    ----------
    covariance_type : {"diag", "spherical", "full", "tied"}, default "diag"
        The form of the covariances: a diagonal matrix for each state, a single variance for each
        state, a full matrix for each state, or one full matrix that all states share.
    min_covar : float, default 0.001
        A value that is added to the starting variances. Any value other than the default is also a
        lower bound on the fitted variances.
    means_prior, means_weight : float or array_like, default 0
        The prior on the means. It is equivalent to `means_weight` additional observations at
        `means_prior` in each state.
    covars_prior : float or array_like, default 0.01
        A value that the M-step adds to each weighted sum of squares, which is the numerator of a
        covariance estimate.
    covars_weight : float or array_like, default 1
        The M-step adds max(covars_weight - 1, 0) to the denominator of each covariance estimate.
        For "full" and "tied", it adds max(covars_weight - D, 0).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose,
    params, init_params, implementation
        See `BaseHMM`.

    Attributes
    ----------
    means_ : ndarray of shape (K, D)
        The mean of each state. Its letter in `params` and `init_params` is "m".
    covars_ : ndarray of shape (K, D, D)
        The covariance matrix of each state. Its letter is "c". It can be set in this shape, or in
        the shape (K,) for "spherical", (K, D) for "diag" and (D, D) for "tied".

    Notes
    -----
    If a feature's variance is under 0.01, the default values of `min_covar` and `covars_prior` are
    multiplied by that variance.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(np.repeat([1, 9, 1, 9], 100))[:, None]
    >>> model = GaussianHMM(2, n_iter=100, random_state=1).fit(X)
    >>> sorted(model.means_.round().ravel().tolist())
    [1.0, 9.0]
    """

    _covars_: Any = Compact()
    _fh_emission_attributes = "covariance_type", "n_features", "means_", "_covars_"
    _fh_parameter_names = {"m": "means", "c": "covariances"}
    _fh_units_cache: Array | None = None

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float = MIN_COVAR,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0,
        means_weight: ArrayLike = 0,
        covars_prior: ArrayLike = COVARS_PRIOR,
        covars_weight: ArrayLike = 1,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
    ) -> None:
        self._fh_keep(locals())

    @property
    def covars_(self) -> Array:
        """The covariance matrix of each state, (K, D, D). In-place edits change the model."""
        return whole_matrices(self)

    @covars_.setter
    def covars_(self, covars: ArrayLike) -> None:
        self._covars_ = compacted(self._fh_kind, covars)

    def __getstate__(self) -> dict[str, Any]:
        try:
            getattr(self, "_covars_", None)  # Reading it applies any in-place edits of covars_.
        except ValueError:  # An invalid edit is saved as it is, and is refused when it is used.
            return super().__getstate__() | {"_covars_": np.array(edited_matrices(self))}
        return super().__getstate__()

    def _fh_to_emission(self) -> Gaussian:
        kind, covars = self._fh_kind, self._covars_
        if kind is SPHERICAL or (kind is not FULL and np.ndim(covars) == 3):
            covars = _in_native_shape(kind, compacted(kind, covars))
        return Gaussian(self.means_, covars, kind.name)

    def _fh_from_emission(self, emission: Gaussian, params: str) -> None:
        self.covariance_type, self.n_features = emission.covariance, emission.n_features
        if "m" in params:
            self.means_ = emission.means.copy()
        if "c" in params:
            self._covars_ = self._fh_as_stored(emission.covariances)

    def _fh_as_stored(self, covars: Array) -> Array:
        """Return a copy in hmmlearn's shape, with a spherical variance for each feature."""
        return covars[:, None].repeat(self.n_features, 1) if covars.ndim == 1 else covars.copy()

    def _fh_n_emission_scalars(self) -> dict[str, int]:
        k, d = self.n_components, self.n_features
        return {"m": k * d, "c": self._fh_n_covariance_scalars((k, d))}

    def _init(self, X: Array, lengths: Any = None) -> None:
        super()._init(X, lengths)
        self._fh_units_cache, kind = None, self._fh_kind
        needs = self._needs_init("m", "means_"), self._needs_init("c", "_covars_")
        rows = complete_rows(X) if any(needs) else X
        if needs[0]:
            self.means_ = kmeans(rows, self.n_components, self.random_state)[0]
        if needs[1]:
            covars = starting_covars(rows, kind, (self.n_components, X.shape[1]), self.min_covar)
            self.covars_ = self._fh_as_stored(covars)

    def _check(self) -> None:
        super()._check()
        if (means := self._fh_attribute("means_")).ndim == 2:
            self.n_features = means.shape[1]
        shape = self.n_components, getattr(self, "n_features", 1)
        require_shape("means_", means, "n_components, n_features", shape)
        require("means_", means, np.isfinite(means), "finite")
        kind, given = self._fh_kind, self._fh_attribute("_covars_")
        if (covars := compacted(kind, given)).shape != given.shape:
            self._covars_ = covars
        covars = _in_native_shape(kind, covars)
        require_shape("covars_", covars, covariance_axes(kind), self._fh_covars_shape())

    def _fh_sampler(self, random_state: np.random.RandomState) -> Callable[[int], Any]:
        return self._fh_normal_sampler(random_state)

    def _fh_empty_sums(self) -> Stats:
        k, d = self.n_components, self.n_features
        sums = {"post": np.zeros(k), "obs": np.zeros((k, d)), "obs**2": np.zeros((k, d))}
        if self._fh_kind.is_matrix:
            sums["obs*obs.T"] = np.zeros((k, d, d))
        return sums

    def _needs_sufficient_statistics_for_mean(self) -> bool:
        """Hook: whether to add to "post" and "obs". Covariances need them too."""
        return "m" in self.params or "c" in self.params

    def _needs_sufficient_statistics_for_covars(self) -> bool:
        """Hook: whether to accumulate the sums of squares."""
        return "c" in self.params

    def _fh_squares_name(self) -> str:
        return "obs*obs.T" if self._fh_kind.is_matrix else "obs**2"

    def _fh_sums_wanted(self) -> list[str]:
        names = ["post", "obs"] if self._needs_sufficient_statistics_for_mean() else []
        if self._needs_sufficient_statistics_for_covars():
            names.append(self._fh_squares_name())
        return names

    def _fh_to_sums(self, statistics: Moments) -> Stats:
        kind, counts, means = self._fh_kind, statistics.counts, statistics.means
        visits, scatter = counts.max(1, keepdims=True), statistics.scatter
        sums = {"post": visits[:, 0], "obs": visits * means}
        if kind is TIED:  # only the sum over states is known
            scatter = scatter * mean_of(visits, visits.sum())[:, :, None]
        if kind.is_matrix:
            return sums | {"obs*obs.T": scatter + sums["obs"][:, :, None] * means[:, None]}
        return sums | {"obs**2": visits * (mean_of(scatter, counts) + means**2)}

    def _fh_from_sums(self, stats: Stats) -> Moments:
        kind, counts = self._fh_kind, stats["post"][:, None].repeat(self.n_features, 1)
        moments = Moments(kind.name, counts, mean_of(stats["obs"], counts), 0.0)
        if "c" not in self.params:
            return moments
        raw = stats[self._fh_squares_name()]
        scatter = (kind.scatter_of(raw) if kind.is_matrix else raw) - moments.squares(
            counts, moments.means
        )
        return replace(moments, scatter=scatter)

    def _fh_prior_scatter(self, moments: Moments) -> Array:
        """Return what `covars_prior` adds to each scatter. The default is scaled to the data."""
        kind, shape = self._fh_kind, self._fh_kind.scatter_shape(self.means_.shape)
        if not is_default(self.covars_prior, COVARS_PRIOR):
            scatter = np.broadcast_to(prior("covars_prior", self.covars_prior, shape), shape)
            return kind.shared(scatter, moments.counts)[0]
        if self._fh_units_cache is None:
            whole = moments.pooled()
            scatter = kind.variances(whole.scatter) if kind.is_matrix else whole.scatter
            scales = default_scales(whole.means[0], mean_of(scatter.ravel(), whole.counts[0]))
            roots = np.sqrt(scales)[None]
            self._fh_units_cache = kind.shared(kind.products(roots, roots), whole.counts)[0]
        return self.covars_prior * self._fh_units_cache

    def _fh_prior_count(self) -> Array:
        """Return what `covars_weight` adds to the count of each scatter."""
        kind, (k, d) = self._fh_kind, self.means_.shape
        degrees = prior("covars_weight", self.covars_weight, (1 if kind is TIED else k, 1))
        return np.asarray(np.maximum(degrees - (d if kind.is_matrix else 1), 0))

    def _fh_native_m_step(self, X: Array, stats: Stats) -> MStep | None:
        m_step = super()._fh_native_m_step(X, stats)
        if m_step is None or "c" not in self.params:
            return m_step
        # With missing values, a feature's count may be under LEAST_COUNT when its state's is not.
        if not is_zero(self._fh_prior_count()) or np.isnan(X).any():
            return None
        return self._fh_with_covariance_prior(
            m_step, self._fh_prior_scatter(self._fh_statistics(stats)), 0
        )

    def _do_mstep(self, stats: Stats) -> None:
        super()._do_mstep(stats)
        if "m" not in self.params and "c" not in self.params:
            return
        kind, (k, d) = self._fh_kind, self.means_.shape
        moments, extra = self._fh_statistics(stats), np.zeros(())
        scatter = self._fh_prior_scatter(moments) if "c" in self.params else 0.0
        degrees = self._fh_prior_count()
        weight = prior("means_weight", self.means_weight, (k, d))
        centre = prior("means_prior", self.means_prior, (k, d))
        if not (is_zero(weight) and is_zero(degrees)) or moments.counts.min() < LEAST_COUNT:
            wanted = moments.counts + degrees / (k if kind is TIED else 1)
            wanted = np.where(wanted > 0, np.maximum(wanted, LEAST_COUNT), 0)
            moments = self._fh_with_mean_prior(moments, centre, weight)
            extra = pooled(kind, wanted - moments.counts)
        self._fh_update(self._fh_emission(), moments, scatter, extra)


def _in_native_shape(kind: CovarianceKind, covars: Array) -> Array:
    """Reduce compact spherical covariances, which may have a column for each feature, to (K,)."""
    return covars.reshape(len(covars), -1)[:, 0] if kind is SPHERICAL else covars
