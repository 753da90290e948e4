"""`VariationalCategoricalHMM`: categorical emissions, fitted by variational Bayes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from ..data.checks import Array, numbers, require
from ..emissions import Categorical
from ..learning import fit
from ..scores.chain import expected_counts
from ..statistics import Statistics
from .categorical import CategoricalHMM
from .conjugate import dirichlet_divergence, dirichlet_logs
from .em import Stats
from .inputs import RandomState, packed
from .variational import LEAST_DRAW, VariationalBaseHMM

_CHAIN = "startprob", "transmat"
_RESTARTS, _UPDATES = 4, 10

_LEAST_USABLE = 1e-8
"""The smallest usable concentration.

E[log p] is about -1 / concentration. Below this value, that term is so large that the other terms
of a sum are lost to rounding.
"""

_UNDERFLOW, _MILD = -650.0, 280.0
"""The exponential of a log weight below _UNDERFLOW may underflow.

The underflow is harmless if the range of the chain's log weights is less than _MILD, because twice
that range is still much smaller than -_UNDERFLOW.
"""


class VariationalCategoricalHMM(VariationalBaseHMM, CategoricalHMM):
    """A hidden Markov model with categorical emissions, fitted by variational Bayes.

    The data has the same form as for `CategoricalHMM`. The fit tends to assign no observations to
    states that the data does not need.

    Parameters
    ----------
    emissionprob_prior : float or array_like, optional
        The concentrations of the Dirichlet prior on each state's emission probabilities. The
        default is 1 / n_features.
    n_features : int, optional
        The number of symbols. The default is the largest symbol in the training data plus 1.
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose,
    params, init_params, implementation
        See `VariationalBaseHMM`.

    Attributes
    ----------
    emissionprob_posterior_ : ndarray of shape (n_components, n_features)
        The concentrations of the Dirichlet posteriors. Their letter in `params` and `init_params`
        is "e".
    emissionprob_ : ndarray of shape (n_components, n_features)
        The posterior means of the emission probabilities.

    Examples
    --------
    >>> X = np.tile([0, 1], 50)[:, None]
    >>> model = VariationalCategoricalHMM(2, random_state=1).fit(X)
    >>> np.sort(model.emissionprob_posterior_).round(1).tolist()
    [[0.5, 50.5], [0.5, 50.5]]
    """

    emissionprob_prior_: Array
    emissionprob_posterior_: Array
    _fh_mean_letters = VariationalBaseHMM._fh_mean_letters | {"emissionprob_": "e"}

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        emissionprob_prior: ArrayLike | None = None,
        n_features: int | None = None,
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

    def _init(self, X: Array, lengths: Any = None) -> None:
        before = {name: getattr(self, f"{name}_posterior_", None) for name in _CHAIN}
        super()._init(X, lengths)
        if not self._fh_needs_new("e", "emissionprob"):
            return
        rng, shape = check_random_state(self.random_state), (self.n_components, self.n_features)
        prior = self.emissionprob_prior_ = self._fh_given_prior("emissionprob", 1 / shape[1], shape)
        require("emissionprob_prior", prior, prior > 0, "greater than 0")
        draws = np.array([rng.dirichlet(row) for row in prior]) * len(X) / shape[0]
        symbols = X[~np.isnan(X)].astype(np.intp)
        if (draws.max(0) >= _LEAST_USABLE)[symbols].all() and np.isfinite(draws).all():
            self._fh_set_dirichlet("emissionprob", np.maximum(draws, LEAST_DRAW))
            return
        # Over a large alphabet, a random draw gives most symbols almost no weight in any state, and
        # the fit never recovers. So the start comes from a short maximum-likelihood fit.
        found = self._fh_likeliest_counts(X, lengths, seed=rng.randint(2**31 - 1))
        self._fh_set_dirichlet("emissionprob", prior + found.emission)
        for name, counts in zip(_CHAIN, (found.start, found.transitions)):
            # A posterior that the user set is kept.
            if getattr(self, f"{name}_posterior_") is not before[name]:
                self._fh_set_dirichlet(name, getattr(self, f"{name}_prior_") + counts)

    def _fh_likeliest_counts(self, X: Array, lengths: Any, seed: int) -> Statistics:
        """The expected counts under a brief fit by maximum likelihood."""
        x, k = numbers("X", X)[:, 0], self.n_components
        options: dict[str, Any] = {
            "restarts": _RESTARTS,
            "tol": None,
            "max_iter": _UPDATES,
            "progress": False,
        }
        found = fit(
            x, k, Categorical, lengths=lengths, seed=seed, n_symbols=self.n_features, **options
        )
        return found.model.statistics(x, lengths)

    def _check(self) -> None:
        super()._check()
        if self.n_features is None:
            self.n_features = np.atleast_1d(self._fh_attribute("emissionprob_posterior_")).shape[-1]
        shape = self.n_components, self.n_features
        self._fh_check_dirichlet("emissionprob", "n_components, n_features", shape)

    def _estep_begin(self) -> None:
        super()._estep_begin()
        self.emissionprob_log_subnorm_ = dirichlet_logs(self.emissionprob_posterior_)

    def _fh_expected_log_likelihood(self, X: Array) -> Array:
        symbols = np.ravel(X)
        is_missing = np.isnan(symbols)
        logs = self.emissionprob_log_subnorm_.T[np.where(is_missing, 0, symbols).astype(np.intp)]
        logs[is_missing] = 0.0
        return logs

    def _fh_add_all(self, stats: Stats, X: Array, lengths: Any) -> float:
        peaks, chain = self.emissionprob_log_subnorm_.max(0), self._fh_chain_logs()
        logs = self.emissionprob_log_subnorm_ - peaks
        # An emission weight that underflows matters only if the chain makes every path that avoids
        # it extremely unlikely.
        may_lose_paths = not logs.min() > _UNDERFLOW and not max(map(np.ptp, chain)) < _MILD
        if may_lose_paths or self._fh_has_own_expectation():
            return super()._fh_add_all(stats, X, lengths)
        emission, log_unit = _as_probabilities(logs)
        sequences = packed(X, lengths)
        found = expected_counts(*chain, emission, sequences)
        counts = found.emission[:, :-1]
        self._fh_add_chain(stats, len(sequences), found.start, found.transitions)
        self._fh_add_emission(stats, counts)
        return found.log_likelihood + float(counts.sum(0) @ (peaks + log_unit))

    def _do_mstep(self, stats: Stats) -> None:
        super()._do_mstep(stats)
        if "e" in self.params:
            self._fh_set_dirichlet("emissionprob", self.emissionprob_prior_ + stats["obs"])

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        own = dirichlet_divergence(self.emissionprob_posterior_, self.emissionprob_prior_)
        return super()._compute_lower_bound(curr_logprob) - own


@np.errstate(under="ignore")
def _as_probabilities(logs: Array) -> tuple[Categorical, float]:
    """The weights as a `Categorical`, all divided by one factor, and the log of that factor.

    An extra symbol, which never occurs, brings each row's sum to 1.
    """
    weights = np.exp(logs)
    totals = weights.sum(1, keepdims=True)
    unit = totals.max()
    return Categorical(np.hstack([weights, unit - totals]) / unit), np.log(unit)
