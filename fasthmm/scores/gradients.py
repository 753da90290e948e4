"""The gradients of each function on scores, for the adapters of autodiff libraries.

Each function takes `weights`, the gradient of a loss with respect to the result. `axes` gives the
lengths of the first two axes of the transitions' gradient, as in `Scores.expectations`.
"""

from typing import NamedTuple

import numpy as np

from ..data.checks import Array
from .dense import Scores


class Gradients(NamedTuple):
    start: Array
    """(N, K). `end` has the same shape."""
    transitions: Array
    emissions: Array
    end: Array


def with_ends(lengths: Array, transitions: Array, emissions: Array) -> Gradients:
    """Add the start and end gradients, which equal the first and last steps' emission gradients."""
    n, steps, k = emissions.shape
    if not steps:
        return Gradients(np.zeros((n, k)), transitions, emissions, np.zeros((n, k)))
    return Gradients(
        emissions[:, 0].copy(), transitions, emissions, emissions[range(n), lengths - 1]
    )


def _summed(xi: Array, axes: tuple[int, int]) -> Array:
    return xi.sum(tuple(axis for axis in (0, 1) if axes[axis] == 1), keepdims=True)


def of_log_likelihoods(scores: Scores, axes: tuple[int, int], weights: Array) -> Gradients:
    _, gamma, xi = scores.expectations(axes, weights)
    return with_ends(scores.emissions.lengths, xi, gamma)


def of_best_scores(
    paths: Array, scores: Scores, axes: tuple[int, int], weights: Array
) -> Gradients:
    """Return the gradients of the Viterbi scores, which count each path's uses of each score."""
    shape, (n, t) = scores.emissions.table.shape, np.nonzero(paths >= 0)
    emissions, transitions = np.zeros(shape), np.zeros((*axes, shape[2], shape[2]))
    emissions[n, t, paths[n, t]] = weights[n]
    n, t = np.nonzero(paths[:, 1:] >= 0)
    cells = n * (axes[0] > 1), t * (axes[1] > 1), paths[n, t], paths[n, t + 1]
    np.add.at(transitions, cells, weights[n])
    return with_ends(scores.emissions.lengths, transitions, emissions)


def of_posteriors(scores: Scores, axes: tuple[int, int], weights: Array) -> Gradients:
    """Return the gradients of the weighted sum of the posteriors.

    That sum is the posterior mean of R = sum(weights[t, state t]). Its derivative with respect to a
    score is the covariance of R with the number of times that a path uses the score. Given the
    state at step t, `past` is the mean of R's terms up to and including t, and `future` is the mean
    of the later terms.
    """
    n, steps, _ = weights.shape
    _, gamma, xi = scores.expectations((n, max(steps - 1, 0)))
    rewards = weights - (gamma * weights).sum(2, keepdims=True)  # so that R has the mean 0
    divisors = np.where(gamma > 0, gamma, 1.0)
    past, future = rewards.copy(), np.zeros(gamma.shape)
    for t in range(xi.shape[1]):
        past[:, t + 1] += np.einsum("ni,nij->nj", past[:, t], xi[:, t]) / divisors[:, t + 1]
    for t in reversed(range(xi.shape[1])):
        ahead = rewards[:, t + 1] + future[:, t + 1]
        future[:, t] = np.einsum("nij,nj->ni", xi[:, t], ahead) / divisors[:, t]
    xi *= past[:, :-1, :, None] + (rewards + future)[:, 1:, None, :]
    return with_ends(scores.emissions.lengths, _summed(xi, axes), gamma * (past + future))
