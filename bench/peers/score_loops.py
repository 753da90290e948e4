"""The Numba loops that a user would write for log-weights: scaled, with one exp for each weight."""

import numba
import numpy as np

njit = numba.njit(fastmath={"nsz", "arcp", "contract", "afn", "reassoc"}, error_model="numpy")
parallel = numba.njit(parallel=True)


@njit
def _forward(log_start, matrices, log_emissions, alpha, likelihoods):
    """Alpha's rows add up to 1. `matrices` has one matrix, or one for each transition."""
    steps, k = log_emissions.shape
    total = 0.0
    for t in range(steps):
        peak, mass, at = log_emissions[t, 0], 0.0, min(t, len(matrices)) - 1
        for j in range(1, k):
            peak = max(peak, log_emissions[t, j])
        for j in range(k):
            predicted = 0.0 if t else np.exp(log_start[j])
            for i in range(k if t else 0):
                predicted += alpha[t - 1, i] * matrices[at, i, j]
            likelihoods[t, j] = np.exp(log_emissions[t, j] - peak)
            alpha[t, j] = predicted * likelihoods[t, j]
            mass += alpha[t, j]
        for j in range(k):
            alpha[t, j] /= mass
            likelihoods[t, j] /= mass
        total += np.log(mass) + peak
    return total


@njit
def log_likelihood(log_start, log_transitions, log_emissions):
    k, alpha = len(log_start), np.empty(log_emissions.shape)
    matrices = np.exp(log_transitions).reshape(-1, k, k)
    return _forward(log_start, matrices, log_emissions, alpha, np.empty(alpha.shape))


@njit
def _smooth(log_start, log_transitions, log_emissions, gamma, xi):
    (steps, k), likelihoods = gamma.shape, np.empty(gamma.shape)
    matrices, beta, ahead = np.exp(log_transitions).reshape(xi.shape), np.ones(k), np.empty(k)
    total = _forward(log_start, matrices, log_emissions, gamma, likelihoods)
    for t in range(steps - 1, 0, -1):
        at = min(t, len(matrices)) - 1
        for j in range(k):
            ahead[j] = likelihoods[t, j] * beta[j]
        for i in range(k):
            total_ahead = 0.0
            for j in range(k):
                term = matrices[at, i, j] * ahead[j]
                total_ahead += term
                xi[at, i, j] += gamma[t - 1, i] * term
            beta[i] = total_ahead
            gamma[t - 1, i] *= total_ahead
    return total


@njit
def forward_backward(log_start, log_transitions, log_emissions):
    k, gamma, xi = len(log_start), np.empty(log_emissions.shape), np.zeros(log_transitions.shape)
    return (
        _smooth(log_start, log_transitions, log_emissions, gamma, xi.reshape(-1, k, k)),
        gamma,
        xi,
    )


@parallel
def log_likelihood_of_each(log_start, log_transitions, log_emissions):
    totals = np.empty(len(log_emissions))
    for n in numba.prange(len(totals)):
        totals[n] = log_likelihood(log_start, log_transitions[n], log_emissions[n])
    return totals


@parallel
def forward_backward_of_each(log_start, log_transitions, log_emissions):
    totals, k = np.empty(len(log_emissions)), len(log_start)
    gamma, xi = np.empty(log_emissions.shape), np.zeros(log_transitions.shape)
    for n in numba.prange(len(totals)):
        own = gamma[n], xi[n].reshape(-1, k, k)
        totals[n] = _smooth(log_start, log_transitions[n], log_emissions[n], *own)
    return totals, gamma, xi


@njit
def _align(labels, log_emissions, path):
    steps, k = len(log_emissions), len(labels)
    delta, advanced = np.full(k, -np.inf), np.zeros((steps, k), np.bool_)
    delta[0] = log_emissions[0, labels[0]]
    for t in range(1, steps):
        for j in range(k - 1, 0, -1):
            advanced[t, j] = delta[j - 1] > delta[j]
            delta[j] = max(delta[j - 1], delta[j]) + log_emissions[t, labels[j]]
        delta[0] += log_emissions[t, labels[0]]
    state = k - 1
    for t in range(steps - 1, -1, -1):
        path[t] = state
        state -= advanced[t, state]
    return delta[k - 1]


@parallel
def align(labels, log_emissions):
    paths, best = np.empty(log_emissions.shape[:2], np.intp), np.empty(len(labels))
    for n in numba.prange(len(labels)):
        best[n] = _align(labels[n], log_emissions[n], paths[n])
    return paths, best
