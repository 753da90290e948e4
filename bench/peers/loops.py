"""The loops that people write by hand for a categorical model: as Python, and under `prange`.

Inner loops run along rows, and `fastmath` is on, so that the compiler can vectorise them.
"""

import functools

import numba
import numpy as np
from numba import prange

PARTS = 16
SCORE, SMOOTH, LEARN = range(3)
jit = numba.njit(parallel=True, fastmath=True, cache=True)


@jit
def forward_backward(start, matrix, emits, x, offsets, goal):
    k, parts = len(start), min(PARTS, len(offsets) - 1)
    gamma = np.empty((len(x) if goal == SMOOTH else 0, k))
    totals, all_counts, all_emitted = (
        np.zeros(parts),
        np.zeros((parts, k, k)),
        np.zeros((parts, len(emits), k)),
    )
    for part in prange(parts):
        counts, emitted, total = np.zeros((k, k)), np.zeros((len(emits), k)), 0.0
        beta, gain = np.empty(k), np.empty(k)
        for n in range(part, len(offsets) - 1, parts):
            symbols = x[offsets[n] : offsets[n + 1]]
            alpha, scales = np.zeros((len(symbols), k)), np.empty(len(symbols))
            for t in range(len(symbols)):
                row, emit, scale = alpha[t], emits[symbols[t]], 0.0
                if t == 0:
                    row[:] = start
                else:
                    for i in range(k):
                        before = alpha[t - 1, i]
                        for j in range(k):
                            row[j] += before * matrix[i, j]
                for j in range(k):
                    row[j] *= emit[j]
                    scale += row[j]
                scales[t] = inverse = 1 / scale
                for j in range(k):
                    row[j] *= inverse
                total += np.log(scale)
            if goal == SCORE:
                continue
            beta[:] = 1
            for t in range(len(symbols) - 1, -1, -1):
                for j in range(k):
                    if goal == SMOOTH:
                        gamma[offsets[n] + t, j] = alpha[t, j] * beta[j]
                    else:
                        emitted[symbols[t], j] += alpha[t, j] * beta[j]
                    gain[j] = emits[symbols[t], j] * beta[j] * scales[t]
                for i in range(k if t else 0):
                    onward, before = 0.0, alpha[t - 1, i]
                    for j in range(k):
                        onward += matrix[i, j] * gain[j]
                    beta[i] = onward
                    if goal == LEARN:
                        for j in range(k):
                            counts[i, j] += before * gain[j]
        totals[part], all_counts[part], all_emitted[part] = total, counts, emitted
    return totals, gamma, all_counts, all_emitted


@jit
def viterbi(start, matrix, emits, x, offsets):
    """The parameters are logarithms."""
    k, parts, paths = len(start), min(PARTS, len(offsets) - 1), np.empty(len(x), np.intp)
    for part in prange(parts):
        for n in range(part, len(offsets) - 1, parts):
            symbols = x[offsets[n] : offsets[n + 1]]
            delta = np.full((len(symbols), k), -1e300)
            for t in range(len(symbols)):
                row = delta[t]
                if t == 0:
                    row[:] = start
                else:
                    for i in range(k):
                        before = delta[t - 1, i]
                        for j in range(k):
                            row[j] = max(row[j], before + matrix[i, j])
                for j in range(k):
                    row[j] += emits[symbols[t], j]
            state = -1
            for t in range(len(symbols) - 1, -1, -1):
                best, after = -1e300, state
                for i in range(k):
                    score = delta[t, i] + (matrix[i, after] if after >= 0 else 0.0)
                    if score > best:
                        best, state = score, i
                paths[offsets[n] + t] = state
    return paths


def compiled(case, job, choose=lambda function: function):
    model, data = case.model, (case.x, case.offsets)
    tables = [
        np.array(t, order="C") for t in (model.start, model.transitions, model.emission.probs.T)
    ]
    if job == "viterbi":
        return functools.partial(choose(viterbi), *map(np.log, tables), *data), np.asarray

    def read(answer):
        totals, gamma, counts, emitted = answer
        if job != "em":
            return gamma if job == "posteriors" else totals.sum()
        sums = counts.sum(axis=0) * model.transitions, emitted.sum(axis=0).T
        return [table / table.sum(axis=1, keepdims=True) for table in sums]

    goal = {"log_likelihood": SCORE, "posteriors": SMOOTH, "em": LEARN}[job]
    return functools.partial(choose(forward_backward), *tables, *data, goal), read


interpreted = functools.partial(compiled, choose=lambda function: function.py_func)
