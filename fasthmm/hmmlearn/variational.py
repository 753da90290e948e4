"""`VariationalBaseHMM`, which estimates a posterior distribution for each parameter.

The E-step is that of Baum-Welch, with exp(E[log p]) in place of each probability p. These weights
are "subnormalised": they sum to less than 1. The M-step adds the expected counts to the priors.
"""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from ..data.checks import Array, require
from ..engine import Task
from ..engine.markov import logarithm
from ..scores.chain import UnnormalisedChain
from .conjugate import dirichlet_divergence, dirichlet_logs, dirichlet_means
from .em import BaseHMM, Stats
from .inputs import RandomState, packed, prior, require_shape
from .monitor import log

LEAST_DRAW = 1e-100
"""The floor on random concentrations. Draws from a sparse Dirichlet can underflow to 0."""

_CHAIN_WEIGHTS = (
    "startprob_posterior_",
    "transmat_posterior_",
    "startprob_subnorm_",
    "transmat_subnorm_",
)
_SUBNORM_HOOKS = "_compute_subnorm_log_likelihood", "_compute_subnorm_likelihood"


class VariationalBaseHMM(BaseHMM):
    """The base class of the estimators that are fitted by variational Bayes.

    This class defines the Markov chain. A subclass defines the emission distributions. `fit`
    estimates a posterior distribution for each parameter, and the other methods use the posterior
    means.

    Parameters
    ----------
    startprob_prior, transmat_prior : float or array_like, optional
        The concentrations of the Dirichlet priors on the initial distribution and on each row of
        the transition matrix. The default is 1 / n_components.
    n_iter : int, default 100
        The maximum number of iterations.
    tol : float, default 1e-6
        `fit` stops when an iteration increases the lower bound by less than `tol`.
    n_components, algorithm, random_state, verbose, params, init_params, implementation
        See `BaseHMM`.

    Attributes
    ----------
    startprob_posterior_, transmat_posterior_ : ndarray
        The concentrations of the Dirichlet posteriors.
    startprob_, transmat_ : ndarray
        The posterior means of the initial distribution and of the transition matrix.
    monitor_ : ConvergenceMonitor
        `monitor_.history` contains the evidence lower bound (ELBO) of each iteration. Its last
        value can be used to compare models with different numbers of states.

    Examples
    --------
    >>> class Dice(VariationalBaseHMM):  # one is fair, and one throws only sixes
    ...     def _compute_subnorm_likelihood(self, X):
    ...         return np.c_[np.full(len(X), 1 / 6), X == 6]
    >>> model = Dice(2, startprob_prior=1, transmat_prior=1, random_state=0)
    >>> model.fit([1, 2, 3, 4, 5]).transmat_posterior_.round(3).tolist()
    [[5.0, 1.0], [1.0, 1.0]]
    """

    startprob_prior_: Array
    startprob_posterior_: Array
    transmat_prior_: Array
    transmat_posterior_: Array
    _fh_hooks_of_data = *BaseHMM._fh_hooks_of_data, *_SUBNORM_HOOKS
    _fh_mean_letters: ClassVar[dict[str, str]] = {"startprob_": "s", "transmat_": "t"}
    """The attributes that are computed from the posteriors, with their letters in `params`."""
    _fh_last_means: dict[str, Array] = {}
    """The posterior means at the end of the last fit. Any other value was set by the user."""

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = 100,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._fh_keep(locals())

    def _fh_posterior_mean(self, name: str) -> Array:
        return dirichlet_means(getattr(self, f"{name}posterior_"))

    def _fh_begin_fit(self, X: Array, lengths: Array) -> None:
        """Also update each mean from its posterior, unless the user has set and fixed that mean."""
        kept = {name: c for name, c in self._fh_mean_letters.items() if c not in self.init_params}
        before = {name: getattr(self, name, None) for name in kept}
        super()._fh_begin_fit(X, lengths)
        for name, given in before.items():
            if given is None or _is_close(given, mean := self._fh_posterior_mean(name)):
                continue
            is_users = not _is_close(given, self._fh_last_means.get(name, ()))
            if is_users:
                message = (
                    "%s is set, but fit does not read it. fit uses the posterior, which has a "
                    "different mean. To train with this value, set the parameter's attributes that "
                    "end in _prior_ and _posterior_"
                )
                log.warning(message, name)
            setattr(self, name, given if is_users and kept[name] not in self.params else mean)

    def _fh_end_fit(self, n_iter: int) -> None:
        super()._fh_end_fit(n_iter)
        self._fh_last_means = {
            name: self._fh_posterior_mean(name) for name in self._fh_mean_letters
        }

    # A Dirichlet parameter, such as "transmat", has a prior, a posterior and a mean.

    def _fh_needs_new(self, code: str, *names: str) -> bool:
        """Whether the priors and the posteriors of these parameters must be initialised."""
        attributes = [f"{name}_{part}_" for name in names for part in ("posterior", "prior")]
        if code not in self.init_params:
            given = [name for name in attributes if hasattr(self, name)]
            if given and (absent := [name for name in attributes if name not in given]):
                message = (
                    "%s is set, but it will be overwritten because %s is not set. Set all of %s"
                )
                log.warning(message, given[0], absent[0], ", ".join(attributes))
        return any(self._needs_init(code, attribute) for attribute in attributes)

    def _fh_given_prior(self, name: str, default: ArrayLike, shape: tuple[int, ...]) -> Array:
        given = getattr(self, f"{name}_prior")
        value = default if given is None else prior(f"{name}_prior", given, shape)
        return np.full(shape, value, np.float64)

    def _fh_set_dirichlet(self, name: str, posterior: Array) -> None:
        setattr(self, f"{name}_posterior_", posterior)
        setattr(self, f"{name}_", dirichlet_means(posterior))

    def _fh_check_pair(
        self, name: str, axes: str, shape: tuple[int, ...], least: float = 0
    ) -> None:
        """Check that the prior and the posterior have this shape, and values over `least`."""
        for attribute in (f"{name}_prior_", f"{name}_posterior_"):
            array = np.asarray(self._fh_attribute(attribute), np.float64)
            require_shape(attribute, array, axes, shape)
            expected = "finite" if least == -np.inf else f"finite, and greater than {least}"
            require(attribute, array, (array > least) & (array < np.inf), expected)
            setattr(self, attribute, array if shape else array[()])

    def _fh_check_dirichlet(self, name: str, axes: str, shape: tuple[int, ...]) -> None:
        self._fh_check_pair(name, axes, shape)
        if np.shape(getattr(self, f"{name}_", 0.0)) != shape:
            self._fh_set_dirichlet(name, getattr(self, f"{name}_posterior_"))

    def _init(self, X: Array, lengths: Any = None) -> None:
        """Hook: set the priors, and draw posteriors whose total counts match the data's."""
        self._check_and_set_n_features(X)
        k, rng = self._fh_check_settings(), check_random_state(self.random_state)
        sparse, n_sequences = np.full(k, 1 / k), 1 if lengths is None else len(lengths)
        if self._fh_needs_new("s", "startprob"):
            self.startprob_prior_ = self._fh_given_prior("startprob", 1 / k, (k,))
            draws = rng.dirichlet(sparse) * n_sequences
            self._fh_set_dirichlet("startprob", np.maximum(draws, LEAST_DRAW))
        if self._fh_needs_new("t", "transmat"):
            self.transmat_prior_ = self._fh_given_prior("transmat", 1 / k, (k, k))
            draws = rng.dirichlet(sparse, k) * (len(X) / k)
            self._fh_set_dirichlet("transmat", np.maximum(draws, LEAST_DRAW))
        self._fh_warn_if_underdetermined(X)

    def _check(self) -> None:
        k = self._fh_check_settings()
        self._fh_check_dirichlet("startprob", "n_components,", (k,))
        self._fh_check_dirichlet("transmat", "n_components, n_components", (k, k))

    def _estep_begin(self) -> None:
        """Hook: set the subnormalised weights."""
        self.startprob_subnorm_ = _exp(dirichlet_logs(self.startprob_posterior_))
        self.transmat_subnorm_ = _exp(dirichlet_logs(self.transmat_posterior_))

    def _fh_chain_logs(self) -> tuple[Array, Array]:
        return (
            _logs_of(self.startprob_subnorm_, self.startprob_posterior_),
            _logs_of(self.transmat_subnorm_, self.transmat_posterior_),
        )

    def _fh_estep_chain(self) -> UnnormalisedChain:
        def make() -> UnnormalisedChain:
            return UnnormalisedChain(*self._fh_chain_logs())

        return self._fh_cached("_fh_estep_chain_cache", _CHAIN_WEIGHTS, make)

    def _compute_subnorm_log_likelihood(self, X: Array) -> Array:
        """Hook: E[log P(X[t] | state)] for one sequence, (n_samples, n_components)."""
        logs_hook, plain_hook = _SUBNORM_HOOKS
        if self._fh_is_overridden(plain_hook) and not self._fh_is_overridden(logs_hook):
            return logarithm(self._compute_subnorm_likelihood(X))
        return self._fh_expected_log_likelihood(X)

    def _compute_subnorm_likelihood(self, X: Array) -> Array:
        """Hook: exp of `_compute_subnorm_log_likelihood`. A subclass defines either one."""
        if self._fh_is_overridden("_compute_subnorm_likelihood"):  # so this is a call through super
            return _exp(self._fh_expected_log_likelihood(X))
        return _exp(self._compute_subnorm_log_likelihood(X))

    def _fh_expected_log_likelihood(self, X: Array) -> Array:
        name = type(self).__name__
        raise NotImplementedError(f"{name} must define _compute_subnorm_log_likelihood")

    def _fh_has_own_expectation(self) -> bool:
        return any(map(self._fh_is_overridden, _SUBNORM_HOOKS))

    def _fh_estep_log_likelihoods(self, X: Array, lengths: Array | None) -> Array:
        if self._fh_has_own_expectation():
            return self._fh_by_sequence("_compute_subnorm_log_likelihood", X, lengths)
        return self._fh_expected_log_likelihood(X)

    def _fh_add_all(self, stats: Stats, X: Array, lengths: Any) -> float:
        """Add every sequence to `stats`, through a table of expected log-likelihoods.

        The built-in estimators override this, and mostly avoid the table.
        """
        table = packed(self._fh_estep_log_likelihoods(X, lengths), lengths)
        outcome = self._fh_estep_chain().run_possible(Task.POSTERIORS_AND_COUNTS, table)
        assert outcome.counts is not None
        self._fh_add_chain(stats, len(table), outcome.counts.start, outcome.counts.transitions)
        if self._fh_sums_wanted():
            self._fh_add_posteriors(stats, X, outcome.table)
        return float(outcome.scores.sum())

    def _fh_iterate_natively(self, X: Array, lengths: Array, stats: Stats, n_iter: int) -> int:
        """Run no iterations, since the native optimiser has no variational M-step."""
        return 0

    def _do_mstep(self, stats: Stats) -> None:
        """Hook: update the posteriors that `params` names."""
        if "s" in self.params:
            self._fh_set_dirichlet("startprob", self.startprob_prior_ + stats["start"])
        if "t" in self.params:
            self._fh_set_dirichlet("transmat", self.transmat_prior_ + stats["trans"])

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        """Hook: return the E-step's log-likelihood minus each KL(posterior || prior)."""
        start = dirichlet_divergence(self.startprob_posterior_, self.startprob_prior_)
        transitions = dirichlet_divergence(self.transmat_posterior_, self.transmat_prior_)
        return curr_logprob - start - transitions


def _is_close(a: ArrayLike, b: ArrayLike) -> bool:
    if np.shape(a) != np.shape(b):
        return False
    return np.array_equal(a, b) or np.allclose(a, b, rtol=1e-9, atol=0)


@np.errstate(under="ignore")
def _exp(logs: Array) -> Array:
    return np.exp(logs)


def _logs_of(weights: Array, posterior: Array) -> Array:
    """The logarithms of subnormalised weights, exact even where a weight has underflowed.

    They are recomputed from `posterior`, except for a weight that a subclass has changed.
    """
    logs = dirichlet_logs(posterior)
    return np.where(weights == _exp(logs), logs, logarithm(weights))
