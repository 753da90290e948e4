"""The textbook algorithms as simple functions, in place of a hand-written loop.

Each takes the transitions `A`, the emission probabilities `B`, the start distribution `pi` and
`obs`, one sequence of symbols or a batch of them. Texts write the matrices in one of two ways:

    stochastic="rows"      A[k, l] = P(l | k)      B[k, m] = P(symbol m | state k)
    stochastic="columns"   A[l, k] = P(l | k)      B[m, k] = P(symbol m | state k)

The convention applies to A and B alone. Results are time by state in both.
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
    """log P(obs)."""
    return _model(A, B, pi, stochastic).log_likelihood(obs)


def log_alpha(
    A: ArrayLike, B: ArrayLike, pi: ArrayLike, obs: Any, stochastic: Convention = "rows"
) -> Any:
    """[t, k] = log P(obs up to t, state t is k)."""
    return _model(A, B, pi, stochastic).log_alpha(obs)


def log_beta(
    A: ArrayLike, B: ArrayLike, pi: ArrayLike, obs: Any, stochastic: Convention = "rows"
) -> Any:
    """[t, k] = log P(obs after t | state t is k)."""
    return _model(A, B, pi, stochastic).log_beta(obs)


def gamma(
    A: ArrayLike, B: ArrayLike, pi: ArrayLike, obs: Any, stochastic: Convention = "rows"
) -> Any:
    """[t, k] = P(state t is k | obs)."""
    return _model(A, B, pi, stochastic).posteriors(obs)


def xi(A: ArrayLike, B: ArrayLike, pi: ArrayLike, obs: Any, stochastic: Convention = "rows") -> Any:
    """[t, k, l] = P(state t is k, state t + 1 is l | obs), in either convention."""
    return _model(A, B, pi, stochastic).pair_posteriors(obs)


def viterbi(
    A: ArrayLike, B: ArrayLike, pi: ArrayLike, obs: Any, stochastic: Convention = "rows"
) -> Any:
    """The likeliest path, and log P(path, obs)."""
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
    """A, B and pi after `n_iter` iterations, and log P(obs) before each and after the last."""
    if not isinstance(n_iter, int | np.integer) or n_iter < 0:
        raise ValueError(f"n_iter must be a whole number, 0 or more, not {n_iter!r}")
    fit = _model(A, B, pi, stochastic).fit(obs, max_iter=n_iter, tol=None)
    model: Any = fit.model
    A, B = (np.array(_turned(m, stochastic)) for m in (model.transitions, model.emission.probs))
    return A, B, model.start.reshape(np.shape(pi)).copy(), np.array(fit.history)


def _turned(matrix: ArrayLike, stochastic: Convention) -> Any:
    """From the given convention to rows, or back."""
    return matrix if stochastic == "rows" else np.transpose(matrix)


def _read(A: Any, B: Any, pi: Any, stochastic: Convention) -> HMM:
    start = np.ravel(pi) if 1 in np.shape(pi) else pi  # a row or a column vector
    return HMM(start, _turned(A, stochastic), Categorical(_turned(B, stochastic)))


def _model(A: ArrayLike, B: ArrayLike, pi: ArrayLike, stochastic: Convention) -> HMM:
    """The model, or an error in the terms of this module."""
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
        raise ValueError(f"{problem} (start is pi, transitions is {a} and probs is {b})") from None
    raise ValueError(
        f'The {other} of A and B sum to 1, not their {stochastic}: pass stochastic="{other}".'
    )
