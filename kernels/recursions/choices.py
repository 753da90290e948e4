"""The candidates for one state of a path, for the backward passes of drawing.py and ranking.py.

`paths.states` has a row for each step, with a column for each path. A block chooses the state
before each of its steps, and also the piece's last state if the block holds that step. Pieces are
whole sequences.
"""

import numpy as np

from ..driver.tile import Tile
from ..machine.arrays import rest
from ..machine.jit import inline
from .pool import through
from .variants import SCALED


@inline
def steps_to_choose(tile: Tile, lane: int) -> range:
    """Return the steps of a lane's piece whose states this block chooses, latest first."""
    length, stop = tile.lengths[lane], tile.t0 + tile.steps
    if length > stop:
        latest = stop - 2
    elif length > tile.t0:
        latest = length - 1
    else:
        latest = -1
    return range(latest, max(tile.t0 - 1, 0) - 1, -1)


@inline
def list_choices(tile: Tile, lane: int, t: int, after: int) -> int:
    """List the states at step t that may precede the state `after`, and return their number.

    The states go in `tile.choices`, and alpha[t, i] * transitions[i, after] for each in
    `tile.choice_weights`. At the last step, `after` is ignored and the weights are alpha * beta.
    """
    variant, into = tile.variant, tile.job.chain.into
    states, weights = tile.choices, tile.choice_weights
    if t == tile.lengths[lane] - 1:
        for i in range(tile.job.chain.n_states):
            states[i], weights[i] = i, tile.last_joint[i * variant.lanes + lane]
        return tile.job.chain.n_states
    s, panel = t + 1 - tile.t0, after // variant.states
    if variant.pooled:
        for i in range(tile.job.chain.n_states):
            states[i], weights[i] = i, through(variant, tile, s, lane, i, after)
        return tile.job.chain.n_states
    alpha = rest(tile.alpha, s * tile.rows * variant.lanes + lane)
    first, n = into.bounds[panel], np.intp(into.bounds[panel + 1]) - into.bounds[panel]
    if variant.varying:
        transitions = rest(tile.matrices, (s * tile.matrix_rows + after) * variant.lanes + lane)
        pitch = tile.rows * variant.lanes
    else:
        transitions = rest(into.weights, first * variant.states + after % variant.states)
        pitch = variant.states
    sources = rest(into.sources, first)
    for c in range(n):
        i = sources[c]
        a, b = alpha[np.uintp(i * variant.lanes)], transitions[np.uintp(c * pitch)]
        states[c], weights[c] = i, a * b if variant.semiring == SCALED else a + b
    return n
