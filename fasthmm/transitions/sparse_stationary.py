"""The stationary distribution of a sparse chain, and its gradient.

A chain with long-range transitions mixes quickly, but its LU factors fill in. A chain with local
transitions mixes slowly, but has sparse factors. So power iteration is tried first, and LU only if
that converges too slowly.
"""

from typing import Any

import numpy as np

from ..data.checks import Array
from . import stationary as dense

_FEW_STATES = 400  # Up to this size, dense elimination is fast enough, and it is more precise.
_SETTLED = 1e-12
_PATIENCE = 40  # The two runs of power iteration must halve their distance in this many steps.


def stationary(matrix: Any) -> Array:
    """Return the distribution p for which p @ matrix = p, where the matrix is a `csr_array`."""
    if matrix.shape[0] <= _FEW_STATES:
        return dense.stationary(matrix.toarray())
    labels, closed = dense.closed_labels(matrix)
    if len(closed) > 1:
        first, second = sorted(int(np.argmax(labels == label)) for label in closed[:2])
        raise ValueError(dense.not_unique(len(closed), first, second))
    own, shares = np.flatnonzero(labels == closed[0]), np.zeros(len(labels))
    shares[own] = _unnormalised(matrix[own][:, own]) if len(own) > 1 else 1.0
    return shares / shares.sum()


def _jump_chain(matrix: Any) -> tuple[Any, Array]:
    """Return the embedded jump chain, and each state's probability of being left."""
    jumps = matrix.tocoo(copy=True)
    jumps.data[jumps.row == jumps.col] = 0.0
    exits = np.bincount(jumps.row, jumps.data, matrix.shape[0])
    jumps.data /= np.where(exits > 0, exits, 1.0)[jumps.row]
    return jumps.tocsr(), exits


def _unnormalised(matrix: Any) -> Array:
    """Return a multiple of the stationary distribution of an irreducible chain."""
    jumps, exits = _jump_chain(matrix)
    inflows, k = jumps.T.tocsr(), len(exits)
    # The runs from a uniform and from a very uneven vector agree only if the chain has mixed.
    runs = np.column_stack([np.ones(k), np.random.default_rng(0).pareto(1.0, k)])
    runs /= runs.sum(0)
    before = np.inf
    while True:
        for _ in range(_PATIENCE):
            # Keeping a part of the previous vector stops a periodic chain from oscillating.
            runs = 0.8 * (inflows @ runs) + 0.2 * runs
        distance = (abs(runs[:, 0] - runs[:, 1]) / (runs.sum(1) + 1e-300)).max()
        if distance < _SETTLED:
            return runs[:, 0] / exits
        if distance > before / 2:
            break
        before = distance
    # The commonest state's value is fixed at 1. Relative to a rare state, others might overflow.
    pinned = int(runs[:, 0].argmax())
    flows = _solved(inflows, pinned, jumps[[pinned]].toarray()[0])
    flows[pinned] = 1.0
    return np.maximum(flows, 0.0) / exits


def _solved(matrix: Any, pinned: int, constants: Array) -> Array:
    """Solve x = matrix @ x + constants in every row but `pinned`, where x is fixed at 0."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    others, x = np.delete(np.arange(len(constants)), pinned), np.zeros(len(constants))
    if len(others):
        system = sparse.identity(len(others)) - matrix[others][:, others]
        x[others] = splu(sparse.csc_matrix(system), "MMD_AT_PLUS_A", 0.0).solve(constants[others])
    return x


def potentials(matrix: Any, shares: Array, by_shares: Array) -> Array:
    """Return w such that shares[i] * w[j] is d(by_shares @ shares) / d matrix[i, j].

    `shares` is the stationary distribution. This function solves the equation of `find_potentials`
    in kernels/transitions/stationary.py by sparse LU factorisation.
    """
    jumps, exits = _jump_chain(matrix)
    centred = (by_shares - shares @ by_shares) / np.where(exits > 0, exits, 1.0)
    return _solved(jumps, int(shares.argmax()), centred)
