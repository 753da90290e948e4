"""The four functions on dense scores."""

from __future__ import annotations

from numpy.typing import ArrayLike

from ..data.checks import Array
from ..data.types import PerSequence
from ..engine import Task
from ..engine.own_chains import EXPECTATIONS
from . import single
from .dense import Scores

_SCORE = Task.SCORE


def log_likelihood(
    log_start: ArrayLike,
    log_transitions: ArrayLike,
    log_emissions: ArrayLike,
    lengths: ArrayLike | None = None,
    log_end: ArrayLike | None = None,
) -> PerSequence:
    """The logarithm of the weight of all paths. For normalised scores, this is log P(x).

    Parameters
    ----------
    log_start : (K,), the score of each first state; for a batch also (N, K)
    log_transitions : (K, K), the score of a transition from row to column. For one sequence also
        (T - 1, K, K); for a batch also (N, K, K) or (N, T - 1, K, K), where N may be 1
    log_emissions : (T, K) for one sequence, or (N, T, K) for a padded batch
    lengths : for a batch, each sequence's number of steps. What follows them has no effect
    log_end : the score of each last state, shaped like `log_start`

    Returns
    -------
    A float for one sequence, and (N,) for a batch: -inf if there is no path.

    Examples
    --------
    >>> paths = np.exp(fh.scores.log_likelihood(np.zeros(2), np.zeros((2, 2)), np.zeros((3, 2))))
    >>> round(paths)  # each path scores 0, so this counts them
    8
    """
    chain = log_start, log_transitions
    if lengths is None and (found := single.run(_SCORE, *chain, log_emissions, log_end)):
        return found[0]
    scores = Scores(*chain, log_emissions, lengths, log_end)
    return scores.emissions.as_given(scores.log_likelihoods())


def viterbi(
    log_start: ArrayLike,
    log_transitions: ArrayLike,
    log_emissions: ArrayLike,
    lengths: ArrayLike | None = None,
    log_end: ArrayLike | None = None,
) -> tuple[Array, PerSequence]:
    """The path with the highest score.

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths, log_end : as for `log_likelihood`

    Returns
    -------
    `(paths, scores)`. The paths are (T,) or (N, T), with -1 in the padding and if there is no path.

    Examples
    --------
    >>> fh.scores.viterbi([0, 0], [[1, 0], [0, 1]], [[2, 0], [0, 3]])
    (array([0, 1]), 5.0)
    """
    chain = log_start, log_transitions
    if lengths is None and (found := single.run(Task.VITERBI, *chain, log_emissions, log_end)):
        return found[1], found[0]
    scores = Scores(*chain, log_emissions, lengths, log_end)
    paths, best = map(scores.emissions.as_given, scores.viterbi())
    return paths, best


def posteriors(
    log_start: ArrayLike,
    log_transitions: ArrayLike,
    log_emissions: ArrayLike,
    lengths: ArrayLike | None = None,
    log_end: ArrayLike | None = None,
) -> Array:
    """The probability of each state at each step, where a path weighs exp(its score).

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths, log_end : as for `log_likelihood`

    Returns
    -------
    Gamma, shaped like `log_emissions`, with 0 in the padding and if there is no path.

    Examples
    --------
    >>> fh.scores.posteriors([0, 0], [[0, -np.inf], [-np.inf, 0]], np.log([[1, 3], [1, 1]]))
    array([[0.25, 0.75],
           [0.25, 0.75]])
    """
    chain = log_start, log_transitions
    if lengths is None and (found := single.run(Task.POSTERIORS, *chain, log_emissions, log_end)):
        return found[1]
    scores = Scores(*chain, log_emissions, lengths, log_end)
    gamma: Array = scores.emissions.as_given(scores.posteriors())
    return gamma


def forward_backward(
    log_start: ArrayLike,
    log_transitions: ArrayLike,
    log_emissions: ArrayLike,
    lengths: ArrayLike | None = None,
    log_end: ArrayLike | None = None,
) -> tuple[PerSequence, Array, Array]:
    """The log-likelihood, with its gradients in the emissions and in the transitions.

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths, log_end : as for `log_likelihood`

    Returns
    -------
    `(log_likelihood, gamma, xi)`. Xi holds the posteriors of the transitions, added up to the shape
    of `log_transitions`. A sequence with no path adds nothing to it.

    Examples
    --------
    >>> fh.scores.forward_backward(np.zeros(2), np.zeros((2, 2)), np.zeros((5, 2)))[2]
    array([[1., 1.],
           [1., 1.]])
    """
    chain = log_start, log_transitions
    if lengths is None and (found := single.run(EXPECTATIONS, *chain, log_emissions, log_end)):
        return found
    scores = Scores(*chain, log_emissions, lengths, log_end)
    totals, gamma, xi = scores.expectations(scores.given_axes)
    as_given = scores.emissions.as_given
    return as_given(totals), as_given(gamma), xi.reshape(scores.xi_shape)
