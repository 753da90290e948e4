"""`GMMHMM`, whose emission distributions are Gaussian mixtures."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from ..data.checks import Array, count, require
from ..emissions import GaussianMixture
from ..emissions.mixture import MixtureMoments
from ..emissions.moments import Moments
from ..fitting.mstep import MStep
from ..parameters.counts import normalised
from .covariances import (
    MIN_COVAR,
    SPHERICAL,
    TIED,
    covariance_axes,
    nonsingular,
    pooled,
    require_positive,
    starting_covars,
)
from .em import Stats
from .estimator import chooser
from .inputs import RandomState, is_one, is_zero, prior, require_shape, with_dirichlet
from .kmeans import kmeans
from .normal import NormalHMM, complete_rows
from .sums import mean_of


class GMMHMM(NormalHMM):
    """A hidden Markov model with Gaussian mixture emissions.

    Below, K is the number of states, C is the number of mixture components in each state, and D is
    the number of features.

    Parameters
    ----------
    n_mix : int, default 1
        The number C of mixture components in each state.
    weights_prior : float or array_like, default 1.0
        The concentrations of the Dirichlet prior on each row of `weights_`. The value 1 gives the
        maximum-likelihood estimate.
    covariance_type : {"diag", "spherical", "full", "tied"}, default "diag"
        The form of the covariances. With "tied", the components of a state share one matrix.
    covars_prior, covars_weight : float or array_like, optional
        The prior on the covariances. For "full" and "tied", these are the scale matrix and the
        degrees of freedom of an inverse Wishart distribution. For "diag" and "spherical", they are
        the shape and the scale of an inverse gamma distribution. By default there is no prior.
    min_covar, means_prior, means_weight
        See `GaussianHMM`.
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose,
    params, init_params, implementation
        See `BaseHMM`.

    Attributes
    ----------
    weights_ : ndarray of shape (K, C)
        The mixture weights. Their letter in `params` and `init_params` is "w".
    means_ : ndarray of shape (K, C, D)
        The means of the components. Their letter is "m".
    covars_ : ndarray
        The covariances of the components. Their letter is "c". The shape is (K, C) for "spherical",
        (K, C, D) for "diag", (K, C, D, D) for "full" and (K, D, D) for "tied".

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(np.tile([1, 9], 200))[:, None]
    >>> model = GMMHMM(1, n_mix=2, n_iter=100, random_state=0).fit(X)
    >>> sorted(model.means_.round().ravel().tolist())
    [1.0, 9.0]
    """

    n_mix: int
    weights_: Array
    covars_: Array
    weights_prior: Any
    _fh_emission_attributes = (
        "covariance_type",
        "n_mix",
        "n_features",
        "weights_",
        "means_",
        "covars_",
    )
    _fh_parameter_names = {"w": "weights", "m": "means", "c": "covariances"}

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float = MIN_COVAR,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        weights_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0.0,
        means_weight: ArrayLike = 0.0,
        covars_prior: ArrayLike | None = None,
        covars_weight: ArrayLike | None = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: RandomState = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
    ) -> None:
        self._fh_keep(locals())

    def _fh_to_emission(self) -> GaussianMixture:
        kind = self._fh_kind
        return GaussianMixture(
            self.weights_, self.means_, nonsingular(kind, self.covars_), kind.name
        )

    def _fh_from_emission(self, emission: GaussianMixture, params: str) -> None:
        self.covariance_type = emission.covariance
        _, self.n_mix, self.n_features = emission.means.shape
        if "w" in params:
            self.weights_ = emission.weights.copy()
        if "m" in params:
            self.means_ = emission.means.copy()
        if "c" in params:
            self.covars_ = emission.covariances.copy()

    def _fh_n_emission_scalars(self) -> dict[str, int]:
        k, c, d = self.n_components, self.n_mix, self.n_features
        return {"m": k * c * d, "c": self._fh_n_covariance_scalars((k, c, d)), "w": k * (c - 1)}

    def _init(self, X: Array, lengths: Any = None) -> None:
        shape = self.n_components, count("n_mix", self.n_mix, least=1), X.shape[1]
        super()._init(X, lengths)
        if self._needs_init("w", "weights_"):
            self.weights_ = np.full(shape[:2], 1 / self.n_mix)
        if self._needs_init("m", "means_"):
            self.means_ = self._fh_starting_means(complete_rows(X))
        if self._needs_init("c", "covars_"):
            self.covars_ = starting_covars(complete_rows(X), self._fh_kind, shape, self.min_covar)

    def _fh_starting_means(self, X: Array) -> Array:
        """Return the means (K, C, D), from k-means into states and then within each state.

        A state with fewer than C points gets random means around the mean of the centres.
        """
        centres, labels = kmeans(X, self.n_components, self.random_state)
        rng, means = check_random_state(self.random_state), []
        for state in range(self.n_components):
            if len(members := X[labels == state]) >= self.n_mix:
                means.append(kmeans(members, self.n_mix, self.random_state)[0])
            else:
                spread = starting_covars(X, TIED, centres.shape, self.min_covar)
                means.append(rng.multivariate_normal(centres.mean(0), spread, self.n_mix))
        return np.array(means)

    def _check(self) -> None:
        super()._check()
        weights, means, covars = map(self._fh_attribute, ("weights_", "means_", "covars_"))
        d = getattr(self, "n_features", None) or np.atleast_1d(means).shape[-1]
        kind, shape = self._fh_kind, (self.n_components, self.n_mix, d)
        require_shape("weights_", weights, "n_components, n_mix", shape[:2])
        self._check_sum_1("weights_")
        require_shape("means_", means, "n_components, n_mix, n_features", shape)
        require("means_", means, np.isfinite(means), "finite")
        require_shape("covars_", covars, covariance_axes(kind, "n_mix"), self._fh_covars_shape())
        require_positive(kind, nonsingular(kind, covars))
        self.n_features = d

    def _fh_sampler(self, random_state: np.random.RandomState) -> Callable[[int], Any]:
        choose, draw = chooser(self.weights_, random_state), self._fh_normal_sampler(random_state)
        return lambda state: draw(state, choose(state))

    def _fh_mean_prior(self) -> tuple[Any, Any]:
        shape = self.means_.shape
        weight = prior("means_weight", self.means_weight, shape[:2])
        centre = prior("means_prior", self.means_prior, shape, axis=1)
        return centre, weight[:, :, None] if isinstance(weight, np.ndarray) else weight

    def _fh_covariance_prior(self) -> tuple[Any, Any]:
        """Return what the covariance prior adds to each scatter, and what it adds to its count."""
        kind, (_, c, d), shape = self._fh_kind, self.means_.shape, self._fh_covars_shape()
        axis = int(kind is not TIED)
        first, second = self.covars_prior, self.covars_weight
        if kind.is_matrix:
            scale = 0 if first is None else prior("covars_prior", first, shape, axis)
            if second is None:
                return scale, 0
            degrees = np.expand_dims(prior("covars_weight", second, shape[:-2]), (-1, -2))
            return scale, degrees + d + 1 + (c if kind is TIED else 1)
        scatter = 0 if second is None else 2 * prior("covars_weight", second, shape, axis)
        if first is None:
            return scatter, 0
        n_sharing = d if kind is SPHERICAL else 1
        return scatter, 2 * prior("covars_prior", first, shape, axis) + 2 + n_sharing

    def _fh_empty_sums(self) -> Stats:
        centre, weight = self._fh_mean_prior()
        return {
            "post_mix_sum": np.zeros(self.weights_.shape),
            "post_sum": np.zeros(self.n_components),
            "m_n": np.zeros(self.means_.shape) + weight * centre,
            "c_n": np.zeros(self.covars_.shape),
        }

    def _fh_sums_wanted(self) -> list[str]:
        optional = [f"{letter}_n" for letter in "mc" if letter in self.params]
        return ["post_mix_sum", "post_sum", *optional]

    def _fh_to_sums(self, statistics: MixtureMoments) -> Stats:
        kind, visits, moments = self._fh_kind, statistics.visits, statistics.moments
        around = moments.scatter_about(self.means_)
        return {
            "post_mix_sum": visits,
            "post_sum": visits.sum(1),
            "m_n": visits[:, :, None] * moments.means,
            "c_n": kind.shared(around, moments.counts)[0],
        }

    def _fh_from_sums(self, stats: Stats) -> MixtureMoments:
        kind, d, (centre, weight) = self._fh_kind, self.n_features, self._fh_mean_prior()
        counts = stats["post_mix_sum"][:, :, None].repeat(d, 2)
        means = self.means_
        if "m" in self.params:
            means = mean_of(stats["m_n"] - weight * centre, counts)
        shift = Moments(kind.name, counts, means, 0.0).scatter_about(self.means_)
        if "c" not in self.params:
            scatter = np.zeros(shift.shape)
        elif kind is SPHERICAL:
            scatter = (stats["c_n"] - shift.sum(2))[:, :, None].repeat(d, 2) / d
        else:
            scatter = stats["c_n"] - shift
        return MixtureMoments(stats["post_mix_sum"], Moments(kind.name, counts, means, scatter))

    def _fh_native_m_step(self, X: Array, stats: Stats) -> MStep | None:
        m_step = super()._fh_native_m_step(X, stats)
        if m_step is None or not is_one(self.weights_prior):
            return None
        return self._fh_with_covariance_prior(m_step, *self._fh_covariance_prior())

    def _do_mstep(self, stats: Stats) -> None:
        super()._do_mstep(stats)
        if set(self.params).isdisjoint("wmc"):
            return
        found = self._fh_statistics(stats)
        (centre, weight), (scatter, extra) = self._fh_mean_prior(), self._fh_covariance_prior()
        visits = with_dirichlet("weights_prior", self.weights_prior, found.visits)
        moments = found.moments
        if not is_zero(weight):
            moments = self._fh_with_mean_prior(moments, centre, weight)
            extra = extra - pooled(self._fh_kind, np.broadcast_to(weight, self.means_.shape))
        emission = self._fh_emission()
        # A prior may make a zero weight positive.
        if "w" in self.params and not self.weights_.all():
            lifted = normalised(visits, np.where(visits > 0, visits, emission.weights))
            emission = replace(emission, weights=lifted)
        self._fh_update(emission, MixtureMoments(visits, moments), scatter, extra)
