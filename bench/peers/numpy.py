"""Scaled recursions over a whole categorical batch at once, one NumPy step per time step.

Sequences are sorted by length and packed, so a step works on a (K, N) block of just those that are
still running, and nothing is padded. Packing and unpacking are not timed.
"""

import numpy as np

CACHE_FRIENDLY = 65_536  # numbers in a temporary array


def forward(start, matrix, probs, columns):
    predicted = start[:, None]
    for symbols in columns:
        alpha = probs.take(symbols, axis=1)
        alpha *= predicted[:, : len(symbols)]
        scale = alpha.sum(axis=0)
        alpha /= scale
        yield alpha, scale
        predicted = matrix.T @ alpha


def log_likelihood(*problem):
    return np.log(np.concatenate([scale for _, scale in forward(*problem)])).sum()


def posteriors(start, matrix, probs, columns, counts=None):
    gammas, scales = zip(*forward(start, matrix, probs, columns))
    beta = np.ones((len(start), len(columns[0])))
    for t in range(len(columns) - 1, 0, -1):
        n = len(columns[t])
        gain = probs.take(columns[t], axis=1)
        gain *= beta[:, :n]
        gain /= scales[t]
        alpha = gammas[t - 1][:, :n]
        if counts is not None:
            counts += alpha @ gain.T
        beta[:, :n] = matrix @ gain
        alpha *= beta[:, :n]
    return gammas


def em(start, matrix, probs, columns):
    counts = np.zeros_like(matrix)
    gamma = np.hstack(posteriors(start, matrix, probs, columns, counts))
    symbols = np.concatenate(columns)
    emitted = np.array([np.bincount(symbols, row, probs.shape[1]) for row in gamma])
    return [table / table.sum(axis=1, keepdims=True) for table in (counts * matrix, emitted)]


def viterbi(start, matrix, probs, columns):
    k, matrix, probs = len(start), np.log(matrix), np.log(probs)
    deltas = [np.log(start)[:, None] + probs.take(columns[0], axis=1)]
    for symbols in columns[1:]:
        last, best = deltas[-1][:, None, : len(symbols)], None
        block = max(1, CACHE_FRIENDLY // (k * len(symbols)))
        for i in range(0, k, block):
            scores = last[i : i + block] + matrix[i : i + block, :, None]
            scores = scores.max(axis=0) if block > 1 else scores[0]
            best = scores if best is None else np.maximum(best, scores, out=best)
        best += probs.take(symbols, axis=1)
        deltas.append(best)
    paths = [np.empty(0, int)]
    for delta in reversed(deltas):
        delta[:, : len(paths[-1])] += matrix.take(paths[-1], axis=1)
        paths.append(delta.argmax(axis=0))
    return paths[:0:-1]


def peer(case, job):
    order = np.argsort(-case.lengths)
    lengths, firsts = case.lengths[order], case.offsets[order]
    places = [firsts[lengths > t] + t for t in range(lengths[0])]
    model, columns = case.model, [case.x[step].astype(np.intp) for step in places]

    def call():
        return globals()[job](model.start, model.transitions, model.emission.probs, columns)

    def unpack(blocks):
        return np.hstack(blocks).T[np.argsort(np.concatenate(places))]

    return call, unpack if job in ("viterbi", "posteriors") else lambda answer: answer
