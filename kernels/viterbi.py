"""Viterbi's way back. Only delta is kept: the best predecessor is found again on the path alone.

Among equally good states, the lowest ends the path and the highest precedes, as in hmmlearn.
`tile.state` is the path's state at the current step.
"""

from typing import Any

import numpy as np

from .machine.cpu import LANES, WIDTH, choose
from .machine.jit import Callback, inline
from .machine.lookup import look_up
from .machine.simd import load, maximum, splat, store, store_integers, where
from .machine.structs import array_at, rest
from .machine.transposes import lanes_to_rows, rows_to_lanes
from .tile import Tile
from .ways import Way

_LEAST = np.finfo(np.float64).min  # so that an impossible predecessor never ties


@Callback
def choose_last(tile: Tile) -> None:
    lanes = tile.job.chain.lanes
    for lane in range(lanes):
        best, argbest = -np.inf, 0
        for i in range(tile.job.chain.n_states):
            x = tile.joint[i * lanes + lane]
            best, argbest = (x, i) if x > best else (best, argbest)
        tile.state[lane] = argbest


@Callback
def backtrack_dense(tile: Tile) -> None:
    """All lanes at once, through whole columns of the transition matrix."""
    k, rows, matrix = tile.job.chain.n_states, tile.rows, tile.back_weights
    delta, path, column, starts = tile.alpha, tile.gamma, tile.joint, tile.starts
    state, last, small = load(tile.state, 0), load(tile.last, 0), tile.job.chain.small
    for s in range(tile.steps - 1, -1, -1):
        store(path, s, state)
        if not len(small):
            store_integers(starts, 0, state * k)
            rows_to_lanes(matrix, starts, k, column)
        best, argbest, i = splat(_LEAST), splat(0.0), splat(0.0)
        for row in range(k):
            move = look_up(small, row, state) if len(small) else load(column, row)
            x = load(delta, s * rows + row) + move
            best, argbest, i = maximum(x, best), where(x >= best, i, argbest), i + 1.0
        state = where(last >= tile.t0 + s, argbest, state)
    store(tile.state, 0, state)


@inline
def _predecessor(way: Way, tile: Tile, s: int, lane: int, state: int) -> Any:
    back = tile.job.chain.back
    delta = rest(tile.alpha, s * tile.rows * way.lanes + lane)
    weights = rest(tile.back_weights, s * tile.back_stride)
    best, argbest = _LEAST, np.uint32(0)
    first = np.intp(back.bounds[np.uintp(state)])
    for n in range(way.states if way.held else back.bounds[np.uintp(state + 1)] - first):
        i = np.uint32(n) if way.held else back.sources[np.uintp(first + n)]
        x = delta[i * way.lanes] + weights[np.uintp(first + n)]
        best, argbest = max(x, best), choose(x >= best, i, argbest)
    return np.intp(argbest)


@Callback
def backtrack(tile: Tile) -> None:
    """Lane by lane, through each state's list of predecessors."""
    way, path = tile.way, tile.gamma
    for lane in range(way.lanes):
        before, s = np.intp(tile.state[lane]), min(tile.steps, tile.lengths[lane] - tile.t0)
        while s > 0:
            state = before
            while s > 0 and before == state:  # the CPU bets on staying, and overlaps the steps
                s -= 1
                path[s * way.lanes + lane] = state
                before = _predecessor(way, tile, s, lane, state)
        tile.state[lane] = before


@Callback
def write_path(tile: Tile) -> None:
    lanes, t0, steps, path = tile.job.chain.lanes, tile.t0, tile.steps, tile.gamma
    paths, starts = tile.job.results.paths, tile.starts
    for row in range((steps * lanes + LANES - 1) // LANES):
        store_integers(path, row, load(path, row))
    bits = array_at(paths.ctypes.data, len(paths), np.float64)
    for group in range(0, lanes, WIDTH):
        together = min(steps, tile.lengths[group + WIDTH - 1] - t0) if lanes > 1 else 0
        together = together if together > 1 else 0
        for lane in range(group, min(group + WIDTH, lanes)):
            starts[lane] = tile.begins[lane] + t0
            target = rest(bits, starts[lane])
            for s in range(together, min(steps, tile.lengths[lane] - t0)):
                target[np.uintp(s)] = path[np.uintp(s * lanes + lane)]
        lanes_to_rows(bits, starts, together, path, group)
    for lane in range(0 if t0 else lanes):  # the head: only this state before it leads to the path
        tile.beta[np.intp(tile.state[lane]) * lanes + lane] = 0.0
