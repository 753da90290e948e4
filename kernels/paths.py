"""What the ways back that find several paths share: the choices for one state of a path.

`results.paths` has a row for each step, with a column for each path. A block chooses the states
that its moves come from, and its piece's last state if it holds that step. Pieces are whole
sequences.
"""

import numpy as np

from .machine.jit import inline
from .machine.structs import rest
from .tile import Tile
from .ways import SCALED


@inline
def paths_wanted(tile: Tile) -> int:
    return len(tile.job.results.paths) // len(tile.job.values.table)


@inline
def steps_to_choose(tile: Tile, lane: int) -> range:
    length, stop = tile.lengths[lane], tile.t0 + tile.steps
    latest = stop - 2 if length > stop else length - 1 if length > tile.t0 else -1
    return range(latest, max(tile.t0 - 1, 0) - 1, -1)


@inline
def list_choices(tile: Tile, lane: int, t: int, after: int) -> int:
    """The states at step t that may come before the state `after`; returns how many.

    They go in `tile.spare`, and in `tile.gamma` the weight of all that leads through each.
    """
    way, into, states, weights = tile.way, tile.job.chain.into, tile.spare, tile.gamma
    if t == tile.lengths[lane] - 1:
        for i in range(tile.job.chain.n_states):
            states[i], weights[i] = i, tile.joint[i * way.lanes + lane]
        return tile.job.chain.n_states
    s, block, pitch = t + 1 - tile.t0, after // way.states, way.lanes if way.varying else 1
    alpha = rest(tile.alpha, s * tile.rows * way.lanes + lane)
    first, n = into.bounds[block], np.intp(into.bounds[block + 1]) - into.bounds[block]
    at = (first * way.states + after % way.states) * pitch + lane * way.varying
    moves, sources = rest(tile.into_weights, s * tile.into_stride + at), rest(into.sources, first)
    for c in range(n):
        i = sources[c]
        a, b = alpha[np.uintp(i * way.lanes)], moves[np.uintp(c * way.states * pitch)]
        states[c], weights[c] = i, a * b if way.algebra == SCALED else a + b
    return n
