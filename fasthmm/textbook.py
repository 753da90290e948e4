"""The textbook algorithms for a discrete HMM, as simple functions of its matrices.

Each function takes the transition matrix `A`, the emission matrix `B`, the initial distribution
`pi`, and the observations `obs`, which are one sequence of symbols or a batch of sequences.
Textbooks write the matrices in one of two conventions:

    stochastic="rows"      A[k, l] = P(l | k)      B[k, m] = P(symbol m | state k)
    stochastic="columns"   A[l, k] = P(l | k)      B[m, k] = P(symbol m | state k)

The convention applies only to A and B. In both conventions, results are indexed first by time and
then by state.
"""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fasthmm import HMM, Categorical

__all__ = ["baum_welch", "gamma", "log_alpha", "log_beta", "log_likelihood", "viterbi", "xi"]

Convention = Literal["rows", "columns"]


def log_likelihood(
    A: ArrayLike, B: ArrayLike, pi: ArrayLike, obs: Any, stochastic: Convention = "rows"
) -> Any:
    """Compute the log-likelihood of the observations, by the forward algorithm.

    Parameters
    ----------
    A : the transition matrix, of shape (K, K).
    B : the emission matrix for M symbols, of shape (K, M), or (M, K) with `stochastic="columns"`.
    pi : the initial distribution, of shape (K,). It may also be a row or a column vector.
    obs : a sequence of T symbols from 0 to M - 1, or a batch of N sequences.
    stochastic : whether the "rows" or the "columns" of A and B sum to 1.

    Returns
    -------
    log P(obs), as a float for one sequence, or as an array of shape (N,) for a batch.

    Examples
    --------
    >>> round(log_likelihood([[1]], [[0.5, 0.5]], [1], [0, 1]), 3)
    -1.386
    """
    return _model(A, B, pi, stochastic).log_likelihood(obs)


def log_alpha(
    A: ArrayLike, B: ArrayLike, pi: ArrayLike, obs: Any, stochastic: Convention = "rows"
) -> Any:
    """Compute the logarithms of the forward variables.

    Parameters
    ----------
    A, B, pi, obs, stochastic : as for `log_likelihood`.

    Returns
    -------
    An array of shape (T, K). Entry [t, k] is log P(obs[0], ..., obs[t], state k at step t).

    Examples
    --------
    >>> np.exp(log_alpha([[1]], [[0.5, 0.5]], [1], [0, 1])).ravel()
    array([0.5 , 0.25])
    """
    return _model(A, B, pi, stochastic).log_alpha(obs)


def log_beta(
    A: ArrayLike, B: ArrayLike, pi: ArrayLike, obs: Any, stochastic: Convention = "rows"
) -> Any:
    """Compute the logarithms of the backward variables.

    Parameters
    ----------
    A, B, pi, obs, stochastic : as for `log_likelihood`.

    Returns
    -------
    An array of shape (T, K). Entry [t, k] is log P(obs[t + 1], ..., obs[T - 1] | state k at step
    t).

    Examples
    --------
    >>> np.exp(log_beta([[1]], [[0.5, 0.5]], [1], [0, 1])).ravel()
    array([0.5, 1. ])
    """
    return _model(A, B, pi, stochastic).log_beta(obs)


def gamma(
    A: ArrayLike, B: ArrayLike, pi: ArrayLike, obs: Any, stochastic: Convention = "rows"
) -> Any:
    """Compute the posterior state probabilities, by the forward-backward algorithm.

    Parameters
    ----------
    A, B, pi, obs, stochastic : as for `log_likelihood`.

    Returns
    -------
    An array of shape (T, K). Entry [t, k] is P(state k at step t | obs).

    Examples
    --------
    >>> gamma(np.eye(2), [[0.9, 0.1], [0.1, 0.9]], [0.5, 0.5], [0])
    array([[0.9, 0.1]])
    """
    return _model(A, B, pi, stochastic).posteriors(obs)


def xi(A: ArrayLike, B: ArrayLike, pi: ArrayLike, obs: Any, stochastic: Convention = "rows") -> Any:
    """Compute the joint posterior probabilities of the states at consecutive steps.

    Parameters
    ----------
    A, B, pi, obs, stochastic : as for `log_likelihood`.

    Returns
    -------
    An array of shape (T - 1, K, K). In both conventions, entry [t, k, l] is the probability of
    state k at step t and state l at step t + 1, given `obs`.

    Examples
    --------
    >>> xi([[0.5, 0.5], [0.5, 0.5]], np.eye(2), [1, 0], [0, 1])
    array([[[0., 1.],
            [0., 0.]]])
    """
    return _model(A, B, pi, stochastic).pair_posteriors(obs)


def viterbi(
    A: ArrayLike, B: ArrayLike, pi: ArrayLike, obs: Any, stochastic: Convention = "rows"
) -> Any:
    """Find the most likely path of states, by the Viterbi algorithm.

    Parameters
    ----------
    A, B, pi, obs, stochastic : as for `log_likelihood`.

    Returns
    -------
    path : the state at each step, of shape (T,).
    log_prob : the joint log-probability log P(path, obs).

    Examples
    --------
    >>> viterbi([[0.5, 0.5], [0.5, 0.5]], np.eye(2), [1, 0], [0, 1, 1]).path
    array([0, 1, 1])
    """
    return _model(A, B, pi, stochastic).viterbi(obs)


def baum_welch(
    A: ArrayLike,
    B: ArrayLike,
    pi: ArrayLike,
    obs: Any,
    stochastic: Convention = "rows",
    *,
    n_iter: int = 100,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Estimate the parameters by a fixed number of Baum-Welch (EM) iterations.

    Parameters
    ----------
    A, B, pi : the starting values, in the form that `log_likelihood` takes.
    obs, stochastic : as for `log_likelihood`.
    n_iter : the number of iterations.

    Returns
    -------
    A, B, pi : the estimates, in the same convention as the arguments.
    history : log P(obs) before each iteration and after the last one, of shape (n_iter + 1,).

    Examples
    --------
    >>> A, B, pi, history = baum_welch([[1]], [[0.5, 0.5]], [1], [0, 1, 1, 1], n_iter=1)
    >>> B
    array([[0.25, 0.75]])
    """
    if not isinstance(n_iter, int | np.integer) or n_iter < 0:
        raise ValueError(f"n_iter must be a whole number, 0 or more, not {n_iter!r}")
    fit = _model(A, B, pi, stochastic).fit(obs, max_iter=n_iter, tol=None)
    model: Any = fit.model
    A, B = (np.array(_turned(m, stochastic)) for m in (model.transitions, model.emission.probs))
    return A, B, model.start.reshape(np.shape(pi)).copy(), np.array(fit.history)


def _turned(matrix: ArrayLike, stochastic: Convention) -> Any:
    """Convert a matrix from the given convention to the row convention, or back."""
    return matrix if stochastic == "rows" else np.transpose(matrix)


def _read(A: Any, B: Any, pi: Any, stochastic: Convention) -> HMM:
    start = np.ravel(pi) if 1 in np.shape(pi) else pi  # a row or a column vector
    return HMM(start, _turned(A, stochastic), Categorical(_turned(B, stochastic)))


def _model(A: ArrayLike, B: ArrayLike, pi: ArrayLike, stochastic: Convention) -> HMM:
    """Build the model. Any error is reworded to use the argument names of this module."""
    if stochastic not in ("rows", "columns"):
        raise ValueError(f'stochastic must be "rows" or "columns", not {stochastic!r}')
    try:
        return _read(A, B, pi, stochastic)
    except ValueError as error:
        problem = error
    other: Convention = "columns" if stochastic == "rows" else "rows"
    try:
        _read(A, B, pi, other)
    except ValueError:
        a, b = ("A", "B") if stochastic == "rows" else ("A.T", "B.T")
        raise ValueError(
            f"{problem}. In this message, `start` means pi, `transitions` means {a} and `probs` "
            f"means {b}"
        ) from None
    raise ValueError(
        f'The {other} of A and B sum to 1, not their {stochastic}: pass stochastic="{other}".'
    )
