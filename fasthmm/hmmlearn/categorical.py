"""`CategoricalHMM`, whose observation at each step is one symbol."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array
from ..emissions import Categorical
from .estimator import chooser
from .inputs import RandomState, checked_lengths, largest_whole
from .symbols import SymbolHMM


class CategoricalHMM(SymbolHMM):
    """A hidden Markov model with categorical emissions.

    Each observation is one symbol, encoded as an integer from 0. `X` has the shape (n_samples, 1).

    Parameters
    ----------
    emissionprob_prior : float or array_like, default 1.0
        The concentrations of the Dirichlet prior on each row of `emissionprob_`. The value 1 gives
        the maximum-likelihood estimate.
    n_features : int, optional
        The number of symbols. The default is the largest symbol in the training data plus 1.
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose,
    params, init_params, implementation
        See `BaseHMM`.

    Attributes
    ----------
    emissionprob_ : ndarray of shape (n_components, n_features)
        Entry [i, m] is the probability of symbol m in state i. Its letter in `params` and
        `init_params` is "e".

    Examples
    --------
    >>> model = CategoricalHMM(1, random_state=0).fit([[0], [1], [1], [1]])
    >>> model.emissionprob_.round(6).tolist()
    [[0.25, 0.75]]
    """

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        *,
        emissionprob_prior: ArrayLike = 1.0,
        n_features: int | None = None,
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

    def _fh_to_emission(self) -> Categorical:
        return Categorical(self.emissionprob_)

    def _fh_data(self, X: Any, lengths: Any) -> tuple[Array, Array | None]:
        X = self._fh_table(X)
        if X.shape[1] > 1 and not self._fh_has_own_density():
            if len(X) > 1:
                raise ValueError(
                    "X must be one column of symbols, with the shape (n_samples, 1), not "
                    f"{X.shape}. If each row is a sequence, pass np.ravel(X) as X, with "
                    f"lengths=[{X.shape[1]}] * {len(X)}. If the rows are counts, use MultinomialHMM"
                )
            X, lengths = X.T, None if np.array_equal(lengths, [1]) else lengths
        return X, checked_lengths(lengths, len(X))

    def _check_and_set_n_features(self, X: Array) -> None:
        largest = largest_whole(X, "a symbol")
        if self.n_features is None:
            is_given = "e" not in self.init_params and hasattr(self, "emissionprob_")
            self.n_features = np.shape(self.emissionprob_)[-1] if is_given else largest + 1
        if largest >= self.n_features:
            raise ValueError(
                f"X has the symbol {largest}, but with n_features={self.n_features} the model only "
                f"emits 0..{self.n_features - 1}. Recode X, or use a model with more symbols"
            )

    def _fh_sampler(self, random_state: np.random.RandomState) -> Callable[[int], Any]:
        choose = chooser(self.emissionprob_, random_state)
        return lambda state: [choose(state)]
