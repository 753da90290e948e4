"""Walking a Markov chain by inverting each row's cumulative probabilities."""

import numpy as np

from .machine.jit import Entry
from .machine.structs import Floats, Indices, Ints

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
    """One walk from the state `origin` for each length, end to end.

    The next state is the first whose bound is over the uniform. The guide says where in the row
    to start looking, for each of BUCKETS equal parts of [0, 1), and is nearly always right.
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
