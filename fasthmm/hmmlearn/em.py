"""`BaseHMM`, which runs Baum-Welch through hmmlearn's hooks, so that subclasses can change it."""

from __future__ import annotations

import warnings
from contextlib import suppress
from copy import copy
from string import ascii_letters
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from ..data.checks import Array, count, numbers
from ..data.types import Lengths
from ..engine.markov import logarithm
from ..parameters.counts import normalised
from ..scores.chain import UnnormalisedChain
from .estimator import Estimator
from .hooks import CHAIN
from .inputs import RandomState, spans, with_dirichlet
from .lattices import Lattices, transition_counts
from .monitor import ConvergenceMonitor, MonitorSetting, log, log_if_cut_short

Stats = dict[str, Any]

# Private methods of hmmlearn's recursions. The kernels replace them, so overriding has no effect.
_NEVER_CALLED = frozenset(
    f"{stem}_{mode}"
    for stem in ("_fit", "_score", "_compute_posteriors", "_accumulate_sufficient_statistics")
    for mode in ("log", "scaling")
) | {"_score", "_decode_viterbi", "_decode_map", "_compute_log_weighted_gaussian_densities"}


class BaseHMM(Estimator):
    """The base class of the estimators, which are fitted by the EM (Baum-Welch) algorithm.

    This class defines the Markov chain. A subclass defines the emission distributions.

    Parameters
    ----------
    n_components : int, default 1
        The number of hidden states.
    startprob_prior, transmat_prior : float or array_like, default 1.0
        The concentrations of the Dirichlet priors on `startprob_` and on each row of `transmat_`.
        The value 1 gives the maximum-likelihood estimate.
    algorithm : {"viterbi", "map"}, default "viterbi"
        The decoding method of `decode` and `predict`.
    random_state : int or RandomState, optional
        The seed or generator for the starting values and for `sample`.
    n_iter : int, default 10
        The maximum number of EM iterations.
    tol : float, default 0.01
        `fit` stops when an iteration increases the log-likelihood by less than `tol`.
    verbose : bool, default False
        Whether to print a line to stderr for each iteration.
    params : str, default all letters
        The parameters that `fit` estimates, with one letter for each: "s" for `startprob_`, "t" for
        `transmat_`, and the letters that a subclass defines.
    init_params : str, default all letters
        The parameters that `fit` initialises, with the same letters. A parameter that has not been
        set is always initialised.
    implementation : {"log", "scaling"}, default "log"
        Whether the hooks of a subclass receive the forward and backward lattices as logarithms or
        as scaled probabilities. Both values give the same results.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_components,)
        The initial state distribution.
    transmat_ : ndarray of shape (n_components, n_components)
        The transition matrix. Entry [i, j] is the probability of a transition from i to j.
    monitor_ : ConvergenceMonitor
        The log-likelihood of each iteration, and the stopping rule.

    Examples
    --------
    >>> class ExponentialHMM(BaseHMM):
    ...     def _compute_log_likelihood(self, X):
    ...         return np.log([10, 0.1]) - X * [10, 0.1]
    >>> model = ExponentialHMM(2)
    >>> model.startprob_, model.transmat_ = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]
    >>> model.predict([[0.1], [0.2], [8.0], [15.0]]).tolist()
    [0, 0, 1, 1]
    """

    n_iter = cast(int, MonitorSetting())
    tol = cast(float, MonitorSetting())
    verbose = cast(bool, MonitorSetting())
    _fh_hooks_of_data = (
        *Estimator._fh_hooks_of_data,
        "_init",
        "_check_and_set_n_features",
        "_do_estep",
        "_accumulate_sufficient_statistics",
    )

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = ascii_letters,
        init_params: str = ascii_letters,
        implementation: str = "log",
    ) -> None:
        self.n_components, self.algorithm = n_components, algorithm
        self.startprob_prior, self.transmat_prior = startprob_prior, transmat_prior
        self.n_iter, self.tol, self.verbose = n_iter, tol, verbose
        self.params, self.init_params = params, init_params
        self.random_state, self.implementation = random_state, implementation
        self.monitor_ = ConvergenceMonitor(tol, n_iter, verbose)

    def _fh_keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments, given as `locals()`, as scikit-learn requires."""
        BaseHMM.__init__(self)
        for name in arguments.keys() - {"self", "__class__"}:
            setattr(self, name, arguments[name])

    def __copy__(self) -> Self:
        """Return a shallow copy with its own `monitor_`, which stores `n_iter` and `tol`."""
        other = type(self).__new__(type(self))
        other.__setstate__(self.__getstate__())
        if hasattr(self, "monitor_"):
            other.monitor_ = copy(self.monitor_)
        return other

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if ignored := ", ".join(sorted(_NEVER_CALLED.intersection(vars(cls)))):
            message = (
                f"{cls.__name__} defines {ignored}, which fasthmm.hmmlearn never calls, so that "
                "code has no effect. Override a hook such as _compute_log_likelihood or _do_estep "
                "instead"
            )
            warnings.warn(message, stacklevel=2)

    def fit(self, X: ArrayLike, lengths: Lengths = None) -> Self:
        """Estimate the parameters by the EM algorithm.

        The parameters in `init_params` are initialised first. The iterations stop when `monitor_`
        reports convergence, or after `n_iter` iterations.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The observations, with NaN for missing values.
        lengths : array_like of int, optional
            The length of each sequence, if `X` contains several concatenated sequences.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from fasthmm.hmmlearn import hmm
        >>> hmm.PoissonHMM(1).fit([[2], [4]]).lambdas_.tolist()
        [[3.0]]
        """
        X, lengths = self._fh_data(X, lengths)
        lengths = np.array([len(X)]) if lengths is None else lengths
        n_iter, monitor = count("n_iter", self.n_iter), self.monitor_
        before = [(owner, vars(owner).copy()) for owner in (self, monitor)]
        try:
            self._fh_begin_fit(X, lengths)
            monitor._reset()
            n_done = 0
            while n_done < n_iter:
                stats, log_prob = self._do_estep(X, lengths)
                before.clear()
                bound = self._compute_lower_bound(log_prob)
                self._do_mstep(stats)
                self.monitor_.report(bound)
                n_done += 1
                if self.monitor_.converged:
                    break
                if n_done == 1:  # The first iteration has checked the data and sized the priors.
                    n_done += self._fh_iterate_natively(X, lengths, stats, n_iter - 1)
                    if n_done > 1 and self.monitor_.converged:
                        break
        except Exception:
            # If the data is refused before the first E-step ends, an earlier fit is restored.
            for owner, attributes in before:
                owner.__dict__ = attributes
            raise
        finally:
            self._fh_forget_native()
        self._fh_end_fit(n_iter)
        return self

    def _fh_begin_fit(self, X: Array, lengths: Array) -> None:
        self._init(X, lengths)
        self._check()

    def _fh_end_fit(self, n_iter: int) -> None:
        log_if_cut_short(self.monitor_, n_iter)

    def _fh_iterate_natively(self, X: Array, lengths: Array, stats: Stats, n_iter: int) -> int:
        """Run up to `n_iter` iterations in the native optimiser, and return how many were run.

        Iterations that need the hooks are left to the caller. `stats` are the statistics of the
        previous iteration.
        """
        return 0

    def aic(self, X: ArrayLike, lengths: Lengths = None) -> float:
        """Compute the Akaike information criterion (AIC) of the model on the data.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The observations, with NaN for missing values.
        lengths : array_like of int, optional
            The length of each sequence, if `X` contains several concatenated sequences.

        Returns
        -------
        float
            2 p - 2 log P(X), where p is the number of free parameters. Lower is better.

        Examples
        --------
        >>> from fasthmm.hmmlearn import hmm
        >>> X = [[1], [1]]
        >>> print(round(hmm.PoissonHMM(1).fit(X).aic(X), 3))
        6.0
        """
        return 2 * (sum(self._get_n_fit_scalars_per_param().values()) - self.score(X, lengths))

    def bic(self, X: ArrayLike, lengths: Lengths = None) -> float:
        """Compute the Bayesian information criterion (BIC) of the model on the data.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The observations, with NaN for missing values.
        lengths : array_like of int, optional
            The length of each sequence, if `X` contains several concatenated sequences.

        Returns
        -------
        float
            p log(n_samples) - 2 log P(X), where p is the number of free parameters. Lower is
            better.

        Examples
        --------
        >>> from fasthmm.hmmlearn import hmm
        >>> X = [[1], [1]]
        >>> print(round(hmm.PoissonHMM(1).fit(X).bic(X), 3))
        4.693
        """
        score, n_samples = self.score(X, lengths), len(self._fh_data(X, lengths)[0])
        return sum(self._get_n_fit_scalars_per_param().values()) * np.log(n_samples) - 2 * score

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        """Hook: return the number of free parameters for each letter of `params`."""
        raise NotImplementedError(f"{type(self).__name__} must define _get_n_fit_scalars_per_param")

    def _needs_init(self, code: str, name: str) -> bool:
        """Whether to initialise the attribute `name`, whose letter in `init_params` is `code`."""
        is_set = name in vars(self) or hasattr(self, name)  # Reading an invalid `_covars_` raises.
        if is_set and code in self.init_params:
            message = (
                "%s is set, but it will be overwritten because init_params contains %r. To keep "
                "the value, remove that letter from init_params"
            )
            log.warning(message, name.lstrip("_"), code)
        return code in self.init_params or not is_set

    def _check_and_set_n_features(self, X: Array) -> None:
        if getattr(self, "n_features", None) is None:
            self.n_features = X.shape[1]
        if X.shape[1] != self.n_features:
            raise ValueError(
                f"X has {X.shape[1]} features, but the model has {self.n_features}. Pass X with "
                "one column for each feature of the model"
            )

    def _init(self, X: Array, lengths: Any = None) -> None:
        """Hook: set the starting values."""
        self._check_and_set_n_features(X)
        k = self._fh_check_settings()
        needs = self._needs_init("s", "startprob_"), self._needs_init("t", "transmat_")
        if any(needs):
            rng, sparse = check_random_state(self.random_state), np.full(k, 1 / k)
            if needs[0]:
                self.startprob_ = rng.dirichlet(sparse)
            if needs[1]:
                self.transmat_ = rng.dirichlet(sparse, k)
        self._fh_warn_if_underdetermined(X)

    def _fh_warn_if_underdetermined(self, X: Array) -> None:
        with suppress(NotImplementedError):
            sizes = self._get_n_fit_scalars_per_param() or {}
            if (n_free := sum(n for code, n in sizes.items() if code in self.params)) > X.size:
                message = (
                    "The model has %d free parameters, but X has only %d values, so expect a "
                    "degenerate solution. Use fewer states or more data"
                )
                log.warning(message, n_free, X.size)

    def _initialize_sufficient_statistics(self) -> Stats:
        """Hook: return the empty statistics, to which the E-step adds."""
        k = self.n_components
        return {"nobs": 0, "start": np.zeros(k), "trans": np.zeros((k, k))}

    def _accumulate_sufficient_statistics(
        self,
        stats: Stats,
        X: Array,
        lattice: Array,
        posteriors: Array,
        fwdlattice: Array,
        bwdlattice: Array,
    ) -> None:
        """Hook: add one sequence to `stats`. With "log", the three lattices are logarithms."""
        stats["nobs"] += 1
        if "s" in self.params:
            stats["start"] += posteriors[0]
        if "t" in self.params:
            is_scaled = self.implementation == "scaling"
            stats["trans"] += transition_counts(self._fh_estep_chain(), lattice, is_scaled)
        if self._fh_sums_wanted():
            self._fh_add_posteriors(stats, X, posteriors)

    def _estep_begin(self) -> None:
        """Hook: runs before each E-step."""

    def _do_estep(self, X: Array, lengths: Any) -> tuple[Stats, float]:
        """Hook: return the statistics of all the sequences, and their total log-likelihood."""
        stats = self._initialize_sufficient_statistics()
        self._estep_begin()
        if self._fh_is_overridden("_accumulate_sufficient_statistics"):
            return stats, self._fh_add_each(stats, X, lengths)
        return stats, self._fh_add_all(stats, X, lengths)

    def _fh_estep_chain(self) -> UnnormalisedChain:
        def make() -> UnnormalisedChain:
            chain = self._fh_chain()
            return UnnormalisedChain(logarithm(chain.start), logarithm(chain.transitions))

        return self._fh_cached("_fh_estep_chain_cache", CHAIN, make)

    def _fh_estep_log_likelihoods(self, X: Array, lengths: Array | None) -> Array:
        return self._fh_log_likelihoods(X, lengths)

    def _fh_add_each(self, stats: Stats, X: Array, lengths: Any) -> float:
        """Pass each sequence to a subclass's hook, and return the total log-likelihood."""
        lattices = Lattices(
            self._fh_estep_chain(), self._fh_estep_log_likelihoods(X, lengths), lengths
        )
        tables_of = lattices.scaled if self.implementation == "scaling" else lattices.in_logs
        for rows in spans(lengths):
            self._accumulate_sufficient_statistics(stats, X[rows], *tables_of(rows))
        return lattices.log_likelihood

    def _fh_add_all(self, stats: Stats, X: Array, lengths: Any) -> float:
        """Add every sequence to `stats` in one batch, and return their log-likelihood."""
        model = self._fh_native(check=False)
        x = self._fh_model_input(model, X, lengths)
        n_sequences = 1 if lengths is None else len(lengths)
        found = model.statistics(x, lengths if n_sequences > 1 else None)
        self._fh_add_chain(stats, n_sequences, found.start, found.transitions)
        if model.emission is not None:
            self._fh_add_emission(stats, found.emission)
        elif self._fh_sums_wanted():
            self._fh_add_posteriors(stats, X, model.posteriors(x, lengths))
        return found.log_likelihood

    def _fh_add_chain(
        self, stats: Stats, n_sequences: int, start: Array, transitions: Array
    ) -> None:
        stats["nobs"] += n_sequences
        if "s" in self.params:
            stats["start"] += start
        if "t" in self.params:
            stats["trans"] += transitions

    def _fh_sums_wanted(self) -> list[str]:
        """The emission's keys in `stats` that the E-step must fill, given `params`.

        Any other keys are left to a subclass.
        """
        return []

    def _fh_add_posteriors(self, stats: Stats, X: Array, posteriors: Array) -> None:
        if (emission := self._fh_emission()) is not None:
            self._fh_add_emission(stats, emission.statistics(numbers("X", X), posteriors))

    def _fh_add_emission(self, stats: Stats, statistics: Any) -> None:
        """Add the native statistics of `_fh_emission` under hmmlearn's names."""

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        """Hook: return the objective that is reported to `monitor_`."""
        return curr_logprob

    def _do_mstep(self, stats: Stats) -> None:
        """Hook: update the parameters that `params` names. Zero probabilities remain zero."""
        if "s" in self.params:
            counts = with_dirichlet("startprob_prior", self.startprob_prior, stats["start"])
            self.startprob_ = normalised(counts, np.asarray(self.startprob_, np.float64))
        if "t" in self.params:
            counts = with_dirichlet("transmat_prior", self.transmat_prior, stats["trans"])
            self.transmat_ = normalised(counts, np.asarray(self.transmat_, np.float64))
