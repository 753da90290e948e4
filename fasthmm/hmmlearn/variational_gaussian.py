"""`VariationalGaussianHMM`: Gaussian emissions, fitted by variational Bayes."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array
from ..emissions import Gaussian
from ..emissions.moments import Moments
from ..scores.chain import expected_counts
from .conjugate import NormalWishart, along_states
from .covariances import (
    MIN_COVAR,
    SPHERICAL,
    TIED,
    covariance_axes,
    default_scales,
    pooled,
    require_positive,
    starting_covars,
)
from .em import Stats
from .gaussian import GaussianHMM
from .inputs import RandomState, packed
from .kmeans import kmeans
from .normal import complete_rows
from .utils import fill_covars
from .variational import VariationalBaseHMM

_SCALE_PRIOR = 1e-3
# A relative ridge on the scatter. With large collinear columns, the prior alone would be lost in
# rounding and leave the matrix singular.
_RIDGE = 1e-12


class VariationalGaussianHMM(VariationalBaseHMM, GaussianHMM):
    """A hidden Markov model with Gaussian emissions, fitted by variational Bayes.

    The fit tends to assign no observations to states that the data does not need.

    The prior and the posterior are Normal-Wishart distributions. A state's precision matrix P is
    Wishart(dof, inverse(scale)), and its mean is Normal(means, inverse(beta P)). Below, K is the
    number of states and D is the number of features.

    Parameters
    ----------
    covariance_type : {"full", "diag", "spherical", "tied"}, default "full"
        The form of the covariances and of the scales. See `GaussianHMM`.
    means_prior : array_like of shape (K, D), optional
        The prior means. The default is the mean of X.
    beta_prior : array_like of shape (K,), optional
        The weight of the prior means, as a number of observations. The default is 1.
    dof_prior : array_like of shape (K,), optional
        The prior degrees of freedom, which must exceed D - 1. For "tied", this is one number. The
        default is D.
    scale_prior : array_like, optional
        The prior scales, in the compact shape of the covariances. By default they are diagonal,
        with the value 0.001. If a feature's variance is under 0.01, that value is multiplied by the
        variance.
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose,
    params, init_params, implementation
        See `VariationalBaseHMM`.

    Attributes
    ----------
    means_prior_, beta_prior_, means_posterior_, beta_posterior_ : ndarray
        The prior and the posterior of the means. Their letter in `params` and `init_params` is "m".
    dof_prior_, scale_prior_, dof_posterior_, scale_posterior_ : ndarray
        The prior and the posterior of the precisions. Their letter is "c".
    means_ : ndarray of shape (K, D)
        The same as `means_posterior_`.
    covars_ : ndarray of shape (K, D, D)
        The covariance matrices, scale_posterior_ / dof_posterior_.

    Notes
    -----
    As in hmmlearn, the lower bound omits the constant -log(2 pi) / 2 for each entry of X.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(np.repeat([0, 9, 0, 9], 100))[:, None]
    >>> model = VariationalGaussianHMM(4, n_iter=1000, random_state=0).fit(X)
    >>> len(set(model.predict(X)))
    2
    """

    means_prior_: Array
    means_posterior_: Array
    beta_prior_: Array
    beta_posterior_: Array
    dof_prior_: Array
    dof_posterior_: Array
    scale_prior_: Array
    scale_posterior_: Array
    _fh_mean_letters = VariationalBaseHMM._fh_mean_letters | {"covars_": "c"}

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        means_prior: ArrayLike | None = None,
        beta_prior: ArrayLike | None = None,
        dof_prior: ArrayLike | None = None,
        scale_prior: ArrayLike | None = None,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = 100,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
    ) -> None:
        self._fh_keep(locals())

    @property
    def means_(self) -> Array:  # type: ignore[override]
        """The posterior's means, (K, D)."""
        return self.means_posterior_

    def _fh_normal_wishart(self, part: str) -> NormalWishart:
        values = (getattr(self, f"{name}_{part}_") for name in ("means", "beta", "dof", "scale"))
        return NormalWishart(self._fh_kind, *values)

    def _fh_posterior_mean(self, name: str) -> Array:
        if name != "covars_":
            return super()._fh_posterior_mean(name)
        covars = self._fh_normal_wishart("posterior").covariances()
        return fill_covars(covars, self.covariance_type, self.n_components, self.n_features)

    def _fh_per_covariance(self, counts: Array) -> Array:
        """The count for each covariance, from the count for each state."""
        return counts.sum() if self._fh_kind is TIED else counts

    def _init(self, X: Array, lengths: Any = None) -> None:
        super()._init(X, lengths)
        needs = self._fh_needs_new("m", "means", "beta"), self._fh_needs_new("c", "dof", "scale")
        if not any(needs):
            return
        rows = complete_rows(X)
        centres, labels = kmeans(rows, self.n_components, self.random_state)
        sizes = np.bincount(labels, minlength=self.n_components).astype(np.float64)
        if needs[0]:
            self.means_prior_ = self._fh_given_prior(
                "means", rows.mean(0, np.float64), centres.shape
            )
            self.beta_prior_ = self._fh_given_prior("beta", 1, sizes.shape)
            self.means_posterior_, self.beta_posterior_ = centres, np.maximum(sizes, 1)
        if needs[1]:
            self._fh_init_precisions(rows, self._fh_per_covariance(sizes))

    def _fh_init_precisions(self, rows: Array, counts: Array) -> None:
        kind, d = self._fh_kind, rows.shape[1]
        covars = starting_covars(rows, kind, (self.n_components, d), MIN_COVAR)
        units = default_scales(rows[0], rows.var(0, np.float64))
        units = kind.from_variances(units, np.zeros(d, bool), (self.n_components, d))
        self.dof_prior_ = self._fh_given_prior("dof", d, counts.shape)
        self.scale_prior_ = self._fh_given_prior("scale", _SCALE_PRIOR * units, covars.shape)
        self.dof_posterior_ = np.maximum(counts, d)  # a Wishart needs more than d - 1
        self.scale_posterior_ = covars * along_states(self.dof_posterior_, covars)
        self.covars_ = self._fh_as_stored(covars)

    def _check(self) -> None:
        kind = self._fh_kind
        super()._check()
        if getattr(self, "n_features", None) is None:
            self.n_features = np.atleast_1d(self._fh_attribute("means_posterior_")).shape[-1]
        k, d = self.n_components, self.n_features
        self._fh_check_pair("means", "n_components, n_features", (k, d), least=-np.inf)
        self._fh_check_pair("beta", "n_components,", (k,))
        dof_axes, dof_shape = ("", ()) if kind is TIED else ("n_components,", (k,))
        self._fh_check_pair("dof", dof_axes, dof_shape, least=d - 1)
        self._fh_check_pair("scale", covariance_axes(kind), self._fh_covars_shape(), least=-np.inf)
        require_positive(kind, self.scale_prior_, "scale_prior_")
        require_positive(kind, self.scale_posterior_, "scale_posterior_")
        if not hasattr(self, "_covars_"):
            self._covars_ = self._fh_normal_wishart("posterior").covariances()

    def _fh_expectation(self) -> tuple[Gaussian, Array]:
        """E[log P(x | state)], as a Gaussian's log density plus a number for each state."""
        posterior = self._fh_normal_wishart("posterior")
        gaussian = Gaussian(posterior.means, posterior.covariances(), self.covariance_type)
        return gaussian, posterior.log_density_offsets() + self.n_features * np.log(2 * np.pi) / 2

    def _fh_expected_log_likelihood(self, X: Array) -> Array:
        gaussian, gaps = self._fh_expectation()
        return gaussian.log_density(X) + gaps

    def _fh_add_all(self, stats: Stats, X: Array, lengths: Any) -> float:
        if self._fh_has_own_expectation():
            return super()._fh_add_all(stats, X, lengths)
        (gaussian, gaps), (start, transitions) = self._fh_expectation(), self._fh_chain_logs()
        sequences = packed(X, lengths)
        # Every step is entered by the start or by a transition, so each state's constant term can
        # be added to those log weights.
        found = expected_counts(start + gaps, transitions + gaps, gaussian, sequences)
        self._fh_add_chain(stats, len(sequences), found.start, found.transitions)
        self._fh_add_emission(
            stats, _completed(cast(Moments, found.emission), found.visits, gaussian)
        )
        return found.log_likelihood

    def _fh_add_posteriors(self, stats: Stats, X: Array, posteriors: Array) -> None:
        gaussian, _ = self._fh_expectation()
        moments = gaussian.statistics(X, posteriors)
        self._fh_add_emission(stats, _completed(moments, posteriors.sum(0), gaussian))

    def _do_mstep(self, stats: Stats) -> None:
        super()._do_mstep(stats)
        if "m" not in self.params and "c" not in self.params:
            return
        kind, found = self._fh_kind, self._fh_statistics(stats)
        visits = found.counts[:, 0]
        moments = self._fh_with_mean_prior(found, self.means_prior_, self.beta_prior_[:, None])
        if "m" in self.params:
            self.means_posterior_, self.beta_posterior_ = moments.means, self.beta_prior_ + visits
        if "c" in self.params:
            scatter = moments.scatter_about(self.means_posterior_)
            if kind.is_matrix:
                scatter = (scatter + scatter.swapaxes(-1, -2)) / 2
                scatter *= 1 + _RIDGE * np.eye(self.n_features)
            elif kind is SPHERICAL:
                scatter = scatter.mean(1)
            self.dof_posterior_ = self.dof_prior_ + self._fh_per_covariance(visits)
            self.scale_posterior_ = self.scale_prior_ + scatter
            self._covars_ = self._fh_normal_wishart("posterior").covariances()

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        own = self._fh_normal_wishart("posterior").divergence(self._fh_normal_wishart("prior"))
        return super()._compute_lower_bound(curr_logprob) - own


def _completed(moments: Moments, visits: Array, gaussian: Gaussian) -> Moments:
    """The moments with each missing value replaced by its expectation under `gaussian`.

    The Normal-Wishart posterior needs this, as it has one count for all of a state's features.
    """
    missing = np.maximum(visits[:, None] - moments.counts, 0.0)
    if missing.sum() <= 1e-12 * visits.sum():
        return moments
    kind, covariances = moments.kind, gaussian.covariances
    if kind.is_matrix:
        scatter = pooled(kind, missing) * covariances
    else:
        scatter = missing * kind.variances(covariances)
    return moments + Moments(kind.name, missing, gaussian.means, scatter)
