"""hmmlearn's private recursions over one sequence, which some published packages call.

The arguments `startprob` and `transmat` are non-negative weights. They are not logarithms, and they
need not sum to 1. `frameprob` contains the emission likelihoods, with the shape (T, K), and
`log_frameprob` contains their logarithms.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, numbers, require
from ..engine import Task
from ..engine.markov import logarithm
from ..parameters.checks import parameter
from ..scores.chain import UnnormalisedChain
from .inputs import packed, require_shape


@lru_cache(maxsize=8)  # Callers pass the same chain for each of many sequences.
def _chain(start_bytes: bytes, transition_bytes: bytes) -> UnnormalisedChain:
    start = parameter("startprob", np.frombuffer(start_bytes), "K")
    k = len(start)
    transitions = parameter("transmat", np.frombuffer(transition_bytes).reshape(k, k), "K, K")
    require("startprob", start, start >= 0, "0 or more")
    require("transmat", transitions, transitions >= 0, "0 or more")
    return UnnormalisedChain(logarithm(start), logarithm(transitions))


def _run(
    task: Task, startprob: ArrayLike, transmat: ArrayLike, log_frameprob: ArrayLike
) -> tuple[float, Array]:
    start, transitions = np.asarray(startprob, np.float64), np.asarray(transmat, np.float64)
    require_shape("transmat", transitions, "K, K", (start.size, start.size))
    chain, logs = (
        _chain(start.tobytes(), transitions.tobytes()),
        numbers("log_frameprob", log_frameprob),
    )
    require_shape("log_frameprob", logs, "T, K", (*logs.shape[:1], start.size))
    run = chain.run if task.allows_impossible else chain.run_possible
    outcome = run(task, packed(logs))
    return outcome.scores.item(), outcome.table


def forward_log(
    startprob: ArrayLike, transmat: ArrayLike, log_frameprob: ArrayLike
) -> tuple[float, Array]:
    """Return log P(x) and the log forward probabilities (log alpha)."""
    return _run(Task.LOG_ALPHA, startprob, transmat, log_frameprob)


def backward_log(startprob: ArrayLike, transmat: ArrayLike, log_frameprob: ArrayLike) -> Array:
    """Return the log backward probabilities (log beta)."""
    return _run(Task.LOG_BETA, startprob, transmat, log_frameprob)[1]


def viterbi(
    startprob: ArrayLike, transmat: ArrayLike, log_frameprob: ArrayLike
) -> tuple[float, Array]:
    """Return log P(path, x) and the most probable path."""
    return _run(Task.VITERBI, startprob, transmat, log_frameprob)


def forward_scaling(
    startprob: ArrayLike, transmat: ArrayLike, frameprob: ArrayLike
) -> tuple[float, Array, Array]:
    """Return log P(x), alpha scaled so that each row sums to 1, and each step's scale factor."""
    log_prob, log_alpha = forward_log(startprob, transmat, logarithm(np.asarray(frameprob)))
    if log_prob == -np.inf:
        raise ValueError(
            "the sequence is impossible under the model, or frameprob has underflowed. To rule out "
            "underflow, call forward_log with log-likelihoods"
        )
    so_far = np.logaddexp.reduce(log_alpha, axis=1)
    return log_prob, np.exp(log_alpha - so_far[:, None]), np.exp(-np.diff(so_far, prepend=0))


def backward_scaling(
    startprob: ArrayLike, transmat: ArrayLike, frameprob: ArrayLike, scaling: ArrayLike
) -> Array:
    """Return beta, with row t multiplied by the scale factors of step t and all later steps."""
    to_come = np.cumsum(np.log(scaling)[::-1])[::-1]
    return np.exp(
        backward_log(startprob, transmat, logarithm(np.asarray(frameprob))) + to_come[:, None]
    )


def compute_log_xi_sum(
    fwdlattice: ArrayLike, transmat: ArrayLike, bwdlattice: ArrayLike, log_frameprob: ArrayLike
) -> Array:
    """Return the log of the expected count of each transition, from log alpha and log beta."""
    alpha, ahead = np.asarray(fwdlattice), np.add(log_frameprob, bwdlattice)[1:]
    sums = [
        np.logaddexp.reduce(origin[:, None] + ahead, axis=0, initial=-np.inf)
        for origin in alpha[:-1].T
    ]
    return sums + logarithm(np.asarray(transmat)) - np.logaddexp.reduce(alpha[-1])


def compute_scaling_xi_sum(
    fwdlattice: ArrayLike, transmat: ArrayLike, bwdlattice: ArrayLike, frameprob: ArrayLike
) -> Array:
    """Return the expected count of each transition, from the scaled alpha and beta."""
    return np.asarray(fwdlattice)[:-1].T @ np.multiply(frameprob, bwdlattice)[1:] * transmat
