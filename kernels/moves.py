"""Transitions that differ from move to move: stages that lay out the current block's.

Step t takes move t - 1. Where there is no such move, any will do.
"""

from typing import Any

import numpy as np

from .job import Links
from .machine.cpu import LANES, WIDTH
from .machine.jit import Callback, inline, kernel
from .machine.simd import load, maximum, minimum, splat, store, store_integers, where
from .machine.structs import Floats, rest
from .machine.transposes import lanes_to_rows, rows_to_lanes
from .matrices import lay_out_many, lay_out_one, log_share, read_row
from .tile import Tile, copy


@inline
def _first_moves(tile: Tile) -> Any:
    for lane in range(LANES):
        tile.spare[lane] = tile.first_moves[lane]
    return load(tile.spare, 0)


@inline
def _find_matrices(tile: Tile, first_moves: Any, s: int) -> None:
    """Point `tile.starts` at each lane's matrix for step s."""
    move = first_moves + minimum(load(tile.last, 0), tile.t0 + s) - 1.0
    store_integers(tile.starts, 0, maximum(move, 0.0) * tile.job.chain.n_states**2)


@inline
def _find_matrix(tile: Tile, s: int) -> int:
    """The same for a lone sequence."""
    return max(tile.first_moves[0] + tile.t0 + s - 1, 0) * tile.job.chain.n_states**2


@inline
def _across_steps(tile: Tile, links: Links, target: Floats, is_into: bool) -> None:
    starts, size, folded = tile.starts, len(links.cells), tile.matrices
    for s in range(0, tile.steps, LANES):
        live = min(tile.steps - s, LANES)
        for lane in range(LANES):
            starts[lane] = (s + min(lane, live - 1)) * size
        for lane in range(live):  # memory is quickest when it is read in order
            matrix = rest(tile.job.moves, _find_matrix(tile, s + lane))
            copy(matrix, rest(target, starts[lane]), tile.job.chain.n_states**2)
        lay_out_many(tile, links, is_into, target, folded)
        if size == 1:
            copy(folded, rest(target, s), live)
        for lane in range(0, live if size > 1 else 0, WIDTH):
            lanes_to_rows(target, starts, size, folded, lane)


@inline
def _across_states(tile: Tile, target: Floats, is_into: bool) -> None:
    k, size, into = tile.job.chain.n_states, tile.rows * tile.job.chain.n_states, tile.matrices
    store(rest(into, size), 0, splat(0.0))  # a row for the states that pad the last block
    for s in range(tile.steps):
        weights, matrix = rest(target, s * size), rest(tile.job.moves, _find_matrix(tile, s))
        if len(matrix) < k * k + LANES:
            copy(matrix, rest(into, size + LANES), k * k)
            matrix = rest(into, size + LANES)
        lay_out_one(tile, matrix, weights if is_into else into)
        for i in range(0, 0 if is_into else k, LANES):
            for j in range(0, k, LANES):
                for lane in range(LANES):
                    tile.starts[lane] = j * k + (i + lane) * LANES if i + lane < k else size
                rows_to_lanes(
                    into, tile.starts, min(k - j, LANES), rest(weights, i * k + j * LANES)
                )


@kernel
def _stage(tile: Tile, links: Links, target: Floats, is_into: bool) -> None:
    if tile.job.chain.lanes > 1:
        first_moves = _first_moves(tile)
        for s in range(tile.steps):
            _find_matrices(tile, first_moves, s)
            weights = rest(target, s * len(links.cells) * LANES)
            lay_out_many(tile, links, is_into, tile.job.moves, weights)
    elif len(links.cells) == LANES * len(links.sources):
        _across_states(tile, target, is_into)
    else:
        _across_steps(tile, links, target, is_into)


@Callback
def stage_into(tile: Tile) -> None:
    _stage(tile, tile.job.chain.into, tile.into_weights, True)


@Callback
def stage_back(tile: Tile) -> None:
    """Links of a single state are Viterbi's lists of predecessors."""
    back = tile.job.chain.back
    _stage(tile, back, tile.back_weights, len(back.cells) == len(back.sources))


@Callback
def backtrack(tile: Tile) -> None:
    """Viterbi's way back in all lanes at once. Only the moves into the path need logarithms."""
    k, state, first_moves = tile.job.chain.n_states, load(tile.state, 0), _first_moves(tile)
    for s in range(tile.steps - 1, -1, -1):
        store(tile.gamma, s, state)
        _find_matrices(tile, first_moves, s)
        best, argbest = splat(-np.finfo(np.float64).max), splat(0.0)
        for i in range(k):
            total, move = read_row(tile, tile.job.moves, i), splat(0.0)
            for j in range(k):
                move = where(state == j, load(tile.folded, j), move)
            x = load(tile.alpha, s * tile.rows + i) + log_share(move, total)
            best, argbest = maximum(x, best), where(x >= best, i, argbest)
        state = where(load(tile.last, 0) >= tile.t0 + s, argbest, state)
    store(tile.state, 0, state)
