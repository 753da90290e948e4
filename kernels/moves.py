"""Transitions that differ from move to move: stages that lay out the current block's."""

from .cpu import LANES
from .jit import Callback, inline
from .job import Links
from .simd import splat, store
from .structs import Floats, rest
from .tile import Tile
from .transposes import gather


@inline
def _stage(tile: Tile, links: Links, target: Floats) -> None:
    chain, moves, starts, cells = tile.job.chain, tile.job.moves, tile.starts, links.cells
    size, lanes = chain.n_states**2, chain.lanes
    for s in range(tile.steps):
        weights = rest(target, s * len(cells) * lanes)
        for lane in range(lanes):  # where there is no move, any will do
            move = tile.first_moves[lane] + min(tile.t0 + s, tile.lengths[lane] - 1) - 1
            starts[lane] = max(move, 0) * size
        if lanes == LANES:
            for i, cell in enumerate(cells):
                if cell < size:
                    gather(moves, starts, cell, weights, i)
                else:
                    store(weights, i, splat(chain.zero))
        else:
            matrix = rest(moves, starts[0])
            for i, cell in enumerate(cells):
                weights[i] = matrix[cell] if cell < size else chain.zero


@Callback
def stage_into(tile: Tile) -> None:
    _stage(tile, tile.job.chain.into, tile.into_weights)


@Callback
def stage_back(tile: Tile) -> None:
    _stage(tile, tile.job.chain.back, tile.back_weights)
