"""The slow, obvious answers, written from the formulas and sharing no code with fasthmm.

Everything takes probabilities `start` (K,) and `transitions`, either (K, K) or one matrix per step
(T-1, K, K); a table `frames` (T, K) of log-likelihoods; and optional stopping probabilities `end`.
Sums run in log space and in extended precision, so that their own rounding does not count.
"""

import itertools
from typing import NamedTuple

import numpy as np


class Answer(NamedTuple):
    """What there is to know of one sequence. If it is impossible, the posteriors hold NaN."""

    log_likelihood: float
    log_alpha: np.ndarray
    log_beta: np.ndarray
    filter: np.ndarray
    gamma: np.ndarray
    xi: np.ndarray
    viterbi_score: float


def log(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(probabilities, np.longdouble))


def log_sum(terms, axis=None):
    return np.logaddexp.reduce(terms, axis=axis, initial=-np.inf)


def categorical_frames(probs, symbols):
    """The table for symbols, where NaN is a missing one."""
    symbols = np.asarray(symbols, float)
    seen = ~np.isnan(symbols)
    frames = np.zeros((len(symbols), len(probs)))
    frames[seen] = log(probs).T[symbols[seen].astype(int)]
    return frames


def _logs(start, transitions, frames, end):
    k = len(start)
    log_matrices = np.broadcast_to(log(transitions), (max(len(frames) - 1, 0), k, k))
    stop = log(np.ones(k) if end is None else end)
    return log(start), log_matrices, np.asarray(frames, np.longdouble).reshape(-1, k), stop


def solve(start, transitions, frames, end=None):
    """The forward, backward and Viterbi recursions."""
    first, log_matrices, frames, stop = _logs(start, transitions, frames, end)
    steps, k = frames.shape
    if steps == 0:
        return Answer(0.0, *[np.empty((0, k))] * 4, np.empty((0, k, k)), 0.0)

    alpha, beta = np.empty_like(frames), np.empty_like(frames)
    alpha[0] = delta = first + frames[0]
    for t in range(1, steps):
        alpha[t] = log_sum(alpha[t - 1, :, None] + log_matrices[t - 1], axis=0) + frames[t]
        delta = (delta[:, None] + log_matrices[t - 1]).max(axis=0) + frames[t]
    beta[-1] = stop
    for t in reversed(range(steps - 1)):
        beta[t] = log_sum(log_matrices[t] + frames[t + 1] + beta[t + 1], axis=1)

    total = log_sum(alpha[-1] + stop)
    with np.errstate(invalid="ignore"):
        filtered = np.exp(alpha - log_sum(alpha, axis=1)[:, None])
        gamma = np.exp(alpha + beta - total)
        xi = np.exp(alpha[:-1, :, None] + log_matrices + (frames + beta)[1:, None, :] - total)
    tables = [table.astype(float) for table in (alpha, beta, filtered, gamma, xi)]
    return Answer(float(total), *tables, float((delta + stop).max()))


def path_score(start, transitions, frames, path, end=None):
    """log P(path, observations)."""
    first, log_matrices, frames, stop = _logs(start, transitions, frames, end)
    path, steps = np.asarray(path, int), np.arange(len(frames))
    if len(path) == 0:
        return 0.0
    log_transitions = log_matrices[steps[:-1], path[:-1], path[1:]].sum()
    return float(first[path[0]] + log_transitions + frames[steps, path].sum() + stop[path[-1]])


def enumerate_paths(start, transitions, frames, end=None):
    """Every path, (K**T, T), and its score. No recursion at all: for tiny problems."""
    paths = np.array(list(itertools.product(range(len(start)), repeat=len(frames))))
    return paths, np.array([path_score(start, transitions, frames, p, end) for p in paths])


def normalised(counts, fallback):
    """The M-step of one table. A row with no counts keeps its fallback."""
    totals = counts.sum(axis=-1, keepdims=True)
    return np.where(totals > 0, counts / np.where(totals > 0, totals, 1), fallback)


def categorical_counts(start, transitions, probs, sequences):
    """The E-step: log-likelihood and the expected start, transition and symbol counts."""
    total, starts, transition_counts, emitted = (
        0.0,
        *(np.zeros(np.shape(p)) for p in (start, transitions, probs)),
    )
    for symbols in sequences:
        answer = solve(start, transitions, categorical_frames(probs, symbols))
        total += answer.log_likelihood
        starts += answer.gamma[:1].sum(axis=0)
        transition_counts += answer.xi.sum(axis=0)
        for symbol in range(emitted.shape[1]):
            emitted[:, symbol] += answer.gamma[np.asarray(symbols) == symbol].sum(axis=0)
    return total, starts, transition_counts, emitted


def baum_welch(start, transitions, probs, sequences):
    """One update of a categorical model: the new (start, transitions, probs)."""
    _, *counts = categorical_counts(start, transitions, probs, sequences)
    return tuple(map(normalised, counts, (start, transitions, probs)))
