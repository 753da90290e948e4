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
    """Compute the log-likelihood (log partition function), by the forward algorithm.

    The result is the logarithm of the sum of exp(score) over all paths of states. If the scores are
    log-probabilities, this is log P(x). A score of -inf forbids a start, transition, state or end.

    Parameters
    ----------
    log_start : the score of starting in each state, of shape (K,). A batch may also use (N, K).
    log_transitions : the score of a transition from state i to state j at [i, j], of shape (K, K).
        One sequence may also use (T - 1, K, K), with a matrix for each step. A batch may also use
        (N, K, K) or (N, T - 1, K, K), where N may be 1 to share the matrices between sequences.
    log_emissions : the score of each state at each step, of shape (T, K) for one sequence, or
        (N, T, K) for a padded batch.
    lengths : the number of steps in each sequence of a batch. The padding after them is ignored.
    log_end : the score of ending in each state, with the shapes that `log_start` allows.

    Returns
    -------
    A float for one sequence, or an array of shape (N,) for a batch. The value is -inf for a
    sequence with no possible path.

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
    """Find the path with the highest score, by the Viterbi algorithm.

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths, log_end : as for `log_likelihood`.

    Returns
    -------
    paths : the states, of shape (T,) for one sequence or (N, T) for a batch. They are -1 in the
        padding, and for a sequence with no possible path.
    scores : the total score of each path, as a float or an array of shape (N,).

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
    """Compute the posterior (marginal) state probabilities, by the forward-backward algorithm.

    The probability of a path is proportional to exp(score).

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths, log_end : as for `log_likelihood`.

    Returns
    -------
    An array with the shape of `log_emissions`, often called gamma. It is 0 in the padding, and for
    a sequence with no possible path.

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
    """Compute the log-likelihood, and the posterior probabilities of states and transitions.

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths, log_end : as for `log_likelihood`.

    Returns
    -------
    log_likelihood : the result of `log_likelihood`.
    gamma : the result of `posteriors`. It is the gradient of the log-likelihood with respect to
        `log_emissions`.
    xi : the posterior probabilities of the transitions, summed over the steps and sequences that
        share a matrix, so that it has the shape of `log_transitions`. It is the gradient with
        respect to `log_transitions`. A sequence with no possible path contributes nothing to it.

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
