"""The n best paths, in one pass back over Viterbi's delta.

An *ending* is the part of a path from some step on. Delta gives the exact score of the best path
that has a given ending, so the n best endings from any step on are all that needs keeping. They
form a heap with the worst at the root. Each one's *loss* is how far its best path falls short of
Viterbi's. Until the paths are unwound, a cell of `paths.states` is a *node*: a state, and the
column in which its ending goes on in the next row.

`paths.losses` has 2 n numbers for each sequence: the losses, and then scratch space.
It costs O(n + K) a step while the paths mostly agree, and O(n K) at worst.
"""

import numpy as np

from ..driver.job import STOPPED
from ..driver.tile import Tile
from ..machine.arrays import Floats, Ints, array_at, rest
from ..machine.jit import Callback, inline, kernel
from .choices import list_choices, steps_to_choose

# A node holds its state in the low 32 bits, and its column in the bits above.
_COLUMN = 32
_STATE = (1 << _COLUMN) - 1


@kernel
def _replace_worst(losses: Floats, nodes: Ints, size: int, loss: float, node: int) -> None:
    """Replace the root of the heap with a new ending, and sift that down to its place."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and losses[child + 1] > losses[child]
        if losses[child] <= loss:
            break
        losses[at], nodes[at], at = losses[child], nodes[child], child
    losses[at], nodes[at] = loss, node


@inline
def _best_two(tile: Tile, n_choices: int) -> tuple[int, float]:
    """Return the index of the best choice, and its margin over the second best."""
    best, second, argbest = -np.inf, -np.inf, 0
    for c in range(n_choices):
        x = tile.choice_weights[c]
        argbest = c if x > best else argbest
        second, best = max(second, min(x, best)), max(x, best)
    return argbest, best - second


@inline
def _extend(tile: Tile, lane: int, t: int, losses: Floats, n: int) -> None:
    """Extend the n best endings back to step t.

    A first pass gives each ending its best predecessor. A second lets the other predecessors
    replace the worst endings in the heap, and is skipped if none could.
    """
    nodes = rest(tile.job.results.paths.states, (tile.begins[lane] + t) * n)
    before = rest(losses, n)
    is_last, states, scores = t == tile.lengths[lane] - 1, tile.choices, tile.choice_weights
    if is_last:
        for column in range(n):
            losses[column] = np.inf if column < n - 1 else 0.0
    listed, n_choices, best, gap, state, nearest = -1, 0, 0, 0.0, 0, np.inf
    for branching in range(2):
        for column in range(n):
            after = 0 if is_last else nodes[n + column] & _STATE
            if after != listed:
                listed, n_choices = after, list_choices(tile, lane, t, after)
                best, gap = _best_two(tile, n_choices)
                state = int(states[best]) if n_choices else 0
            if not branching:
                before[column], nodes[column] = losses[column], column << _COLUMN | state
                nearest = min(nearest, losses[column] + gap)
            elif before[column] + gap < losses[0]:
                for c in range(n_choices):
                    loss = before[column] + (scores[best] - scores[c])
                    if loss < losses[0] and c != best:
                        node = column << _COLUMN | np.intp(states[c])
                        _replace_worst(losses, nodes, n, loss, node)
        if nearest >= losses[0]:
            break


@inline
def _unwind(nodes: Ints, length: int, losses: Floats, n: int) -> None:
    """Sort the heap, and replace the nodes by each path's states.

    If fewer than n paths are possible, the rest are filled with -1.
    """
    for size in range(n - 1, 0, -1):
        loss, node, losses[size], nodes[size] = losses[size], nodes[size], losses[0], nodes[0]
        _replace_worst(losses, nodes, size, loss, node)
    current = array_at(rest(losses, n).ctypes.data, n, np.intp)
    for column in range(n):
        current[column] = column << _COLUMN
    for t in range(length):
        row = rest(nodes, t * n)
        for column in range(n):
            current[column] = row[np.uintp(current[column] >> _COLUMN)]
        for column in range(n):
            row[column] = current[column] & _STATE if losses[column] < np.inf else -1


@Callback
def rank(tile: Tile) -> None:
    """Extend each sequence's n best endings through the block, and unwind them at step 0."""
    paths, n = tile.job.results.paths, tile.job.results.paths.n
    for lane in range(tile.variant.lanes):
        if tile.lengths[lane] <= tile.t0:
            continue
        losses = rest(paths.losses, tile.order[lane] * 2 * n)
        for t in steps_to_choose(tile, lane):
            if tile.signals[STOPPED]:  # with many paths, one block can take seconds
                return
            _extend(tile, lane, t, losses, n)
        if tile.t0 == 0:
            _unwind(rest(paths.states, tile.begins[lane] * n), tile.lengths[lane], losses, n)
