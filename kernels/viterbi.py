"""Viterbi's way back. Only delta is kept: the best predecessor is found again on the path alone.

Among equally good states the lowest wins. `tile.state` is the path's state at the current step.
"""

import numpy as np

from .cpu import choose
from .jit import Callback
from .simd import load, maximum, splat, store, store_integers, where
from .structs import rest
from .tile import Tile
from .transposes import rows_to_lanes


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
    state, last = load(tile.state, 0), load(tile.last, 0)
    for s in range(tile.steps - 1, -1, -1):
        store(path, s, state)
        store_integers(starts, 0, state * k)
        rows_to_lanes(matrix, starts, k, column)
        best, argbest, i = load(delta, s * rows) + load(column, 0), splat(0.0), splat(0.0)
        for row in range(1, k):
            x, i = load(delta, s * rows + row) + load(column, row), i + 1.0
            best, argbest = maximum(x, best), where(x > best, i, argbest)
        state = where(last >= tile.t0 + s, argbest, state)
    store(tile.state, 0, state)


@Callback
def backtrack(tile: Tile) -> None:
    """Lane by lane, through each state's list of predecessors."""
    way, rows, back = tile.way, tile.rows, tile.job.chain.back
    pitch = way.lanes if way.varying else 1
    for s in range(tile.steps - 1, -1, -1):
        for lane in range(way.lanes):
            if tile.lengths[lane] <= tile.t0 + s:
                break
            delta = rest(tile.alpha, s * rows * way.lanes + lane)
            weights = rest(tile.back_weights, s * tile.back_stride + lane * way.varying)
            state = np.uint32(tile.state[lane])
            tile.gamma[s * way.lanes + lane] = state
            best, argbest = -np.inf, np.uint32(0)
            for link in range(back.bounds[state], back.bounds[state + 1]):
                i = back.sources[link]
                x = delta[i * way.lanes] + weights[link * pitch]
                best, argbest = max(x, best), choose(x > best, i, argbest)
            tile.state[lane] = argbest


@Callback
def write_path(tile: Tile) -> None:
    lanes, t0, path = tile.job.chain.lanes, tile.t0, tile.gamma
    for lane in range(lanes):
        target = rest(tile.job.results.paths, tile.begins[lane] + t0)
        for s in range(min(tile.steps, tile.lengths[lane] - t0)):
            target[s] = np.intp(path[s * lanes + lane])
        if t0 == 0:  # the piece's head: only this state before it leads on to the path
            tile.beta[np.intp(tile.state[lane]) * lanes + lane] = 0.0
