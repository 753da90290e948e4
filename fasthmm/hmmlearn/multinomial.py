"""`MultinomialHMM`, whose observation at each step is a count of each symbol."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array
from ..emissions import Multinomial
from .inputs import RandomState, largest_whole
from .symbols import SymbolHMM


class MultinomialHMM(SymbolHMM):
    """A hidden Markov model with multinomial emissions.

    Each row of `X` contains the count of each symbol at one step. If each step has a single symbol,
    use `CategoricalHMM`.

    Parameters
    ----------
    n_trials : int or array_like of shape (n_samples,), optional
        The number of trials at each step, which is the sum of each row of `X`. By default, `fit`
        computes it from `X`.
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose,
    params, init_params, implementation
        See `BaseHMM`.

    Attributes
    ----------
    emissionprob_ : ndarray of shape (n_components, n_features)
        Entry [i, m] is the probability of symbol m in one trial in state i. Its letter in `params`
        and `init_params` is "e".

    Examples
    --------
    >>> MultinomialHMM(1).fit([[1, 1], [0, 2]]).emissionprob_.tolist()
    [[0.25, 0.75]]
    """

    n_trials: Any
    _read_trials: Array | None = None

    def __init__(
        self,
        n_components: int = 1,
        n_trials: ArrayLike | None = None,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._fh_keep(locals())

    def _fh_to_emission(self) -> Multinomial:
        return Multinomial(self.emissionprob_)

    def _fh_data(self, X: Any, lengths: Any) -> tuple[Array, Array | None]:
        X, lengths = super()._fh_data(X, lengths)
        if X.shape[1] == 1:
            raise ValueError(
                "X has one column, but MultinomialHMM takes a column of counts for each symbol. "
                "For one symbol at each step, use CategoricalHMM"
            )
        return X, lengths

    def _check_and_set_n_features(self, X: Array) -> None:
        super()._check_and_set_n_features(X)
        largest_whole(X, "a count")
        totals = np.einsum("tm->t", X, dtype=np.float64 if X.dtype.kind == "f" else np.int64)
        if self.n_trials is None:
            self.n_trials = self._read_trials = totals
        elif np.size(self.n_trials) not in (1, len(X)):
            raise ValueError(f"n_trials must be one number, or one for each of the {len(X)} rows")
        elif (is_wrong := abs(totals - self.n_trials) > 0).any():
            row = np.argmax(is_wrong)
            raise ValueError(
                f"row {row} of X adds up to {totals[row]}, which is not n_trials. Correct "
                "n_trials, or set it to None to compute it from X"
            )

    def _fh_has_read_trials(self) -> bool:
        """Whether `n_trials` was read from the data of an earlier fit."""
        given, read = self.n_trials, self._read_trials
        if given is read or given is None or read is None:
            return given is read
        return np.array_equal(given, read, equal_nan=True)  # joblib loads them as two arrays.

    def __sklearn_clone__(self) -> Self:
        other = super().__sklearn_clone__()
        if self._fh_has_read_trials():
            other.n_trials = None
        return other

    def _init(self, X: Array, lengths: Any = None) -> None:
        if self._fh_has_read_trials():
            self.n_trials = None
        super()._init(X, lengths)

    def _fh_sampler(self, random_state: np.random.RandomState) -> Callable[[int], Any]:
        trials = np.unique(np.asarray(self.n_trials, np.float64))
        if len(trials := trials[~np.isnan(trials)]) != 1:
            raise ValueError(
                f"sampling requires n_trials to be one number, not {self.n_trials}. Set n_trials "
                "first"
            )
        n, probs = int(trials[0]), self._fh_emission().probs
        return lambda state: random_state.multinomial(n, probs[state])
