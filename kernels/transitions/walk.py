"""Walking a Markov chain by inverting each row's cumulative probabilities."""

import numpy as np

from ..machine.arrays import Floats, Indices, Ints
from ..machine.jit import Entry

BUCKETS = 256


@Entry
def walk(
    bounds: Floats,
    guide: Indices,
    width: int,
    origin: int,
    lengths: Ints,
    uniforms: Floats,
    states: Ints,
) -> None:
    """Draw a path from the state `origin` for each length, and write the paths end to end.

    `bounds` holds the cumulative probabilities of each row, and the next state is the first whose
    bound exceeds the uniform. For each of BUCKETS equal parts of [0, 1), `guide` says where in the
    row to start looking, which is nearly always the answer.
    """
    stop = 0
    for length in lengths:
        state, first, stop = np.uint32(origin), stop, stop + length
        for t in range(first, stop):
            u, row = uniforms[np.uintp(t)], state * np.uintp(width)
            state = guide[state * np.uintp(BUCKETS) + np.uintp(np.intp(u * BUCKETS))]
            while bounds[row + state] <= u:
                state = np.uint32(state + 1)
            states[np.uintp(t)] = state


@Entry
def walk_sparse(
    bounds: Floats,
    firsts: Ints,
    targets: Ints,
    origin: int,
    lengths: Ints,
    uniforms: Floats,
    states: Ints,
) -> None:
    """Like `walk`, for a sparse chain, where the next state is found by bisection.

    State i has the transitions m in firsts[i]:firsts[i + 1]. Transition m leads to targets[m], and
    its probability is bounds[m + 1] - bounds[m].
    """
    stop = 0
    for length in lengths:
        state, first, stop = origin, stop, stop + length
        for t in range(first, stop):
            low, high = firsts[state], firsts[state + 1]
            mark = bounds[low] + uniforms[t] * (bounds[high] - bounds[low])
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if bounds[middle] <= mark else (low, middle)
            states[t] = state = targets[low]
