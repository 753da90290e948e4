"""Stages that read covariates and call the kernels of a kind of transitions.

For the backward pass the matrices are made transposed, so one `product` serves both directions.
"""

import numpy as np

from ..driver.tile import Tile, refuse
from ..io.folding import unfold
from ..io.reading import read
from ..machine.cpu import LANES
from ..machine.jit import Callback, inline, kernel
from ..machine.simd import load, splat, store, where
from ..machine.structs import call
from .protocol import TransitionBlock, new_transition_block


@inline
def read_covariates(tile: Tile) -> None:
    """Read the block's covariates into the tile, and mark which steps have a transition."""
    maker, lanes, remaining = tile.job.chain.maker, tile.job.chain.lanes, load(tile.remaining, 0)
    for lane in range(LANES):
        offset = tile.transition_offsets[min(lane, lanes - 1)] if maker.per_transition else 0
        is_idle = tile.remaining[lane] <= 0
        tile.covariate_places[lane] = 0 if is_idle else tile.places[lane] + offset
    if maker.width:
        read(tile, tile.job.inputs.covariates, tile.covariate_places, tile.covariates, maker.width)
    for s in range(tile.depth):
        store(tile.is_transition, s, where(remaining > s, splat(1.0), 0.0))
    if tile.t0 == 0:
        for lane in range(lanes):
            if tile.opens[lane]:
                tile.is_transition[lane] = 0.0
        is_transition = load(tile.is_transition, 0) > 0.0
        for c in range(maker.width):
            store(tile.covariates, c, where(is_transition, load(tile.covariates, c), 0.0))


@inline
def _describe(block: TransitionBlock, tile: Tile, is_back: bool) -> None:
    """Point `block` at the tile's buffers. With `is_back`, the matrices are transposed."""
    chain = tile.job.chain
    block.n_states, block.width, block.table = chain.n_states, chain.maker.width, chain.maker.table
    block.steps, block.is_transition, block.covariates = (
        tile.depth,
        tile.is_transition,
        tile.covariates,
    )
    block.in_logs, block.matrices, block.scratch = chain.in_logs, tile.folded_matrices, tile.scratch
    block.stride = tile.matrix_rows
    block.from_stride, block.to_stride = (1, tile.rows) if is_back else (tile.rows, 1)


@inline
def _pad(tile: Tile) -> None:
    """Zero the weights to and from the padding states that fill up the last panel."""
    k, rows, matrices = tile.job.chain.n_states, tile.rows, tile.folded_matrices
    zero = splat(-np.inf if tile.job.chain.in_logs else 0.0)
    for source in range(tile.matrix_rows // rows):
        for state in range(k if source < k else 0, rows):
            for s in range(tile.depth):
                store(matrices, s * tile.matrix_rows + source * rows + state, zero)


@kernel
def _make(tile: Tile, is_back: bool) -> None:
    read_covariates(tile)
    block = new_transition_block()
    _describe(block, tile, is_back)
    call(tile.job.chain.maker.fill, block)
    if block.is_refused:
        refuse(tile)
    _pad(tile)
    if tile.job.chain.lanes == 1:
        unfold(tile, tile.folded_matrices, tile.matrices, tile.matrix_rows)


@Callback
def make_matrices(tile: Tile) -> None:
    _make(tile, False)


@Callback
def make_transposed(tile: Tile) -> None:
    _make(tile, True)


@Callback
def count_transitions(tile: Tile) -> None:
    """Call the kind's `count` on the block. This runs after `make_transposed` and `take_xi`."""
    block = new_transition_block()
    _describe(block, tile, True)
    block.xi, block.sums = tile.xi, tile.transition_sums
    call(tile.job.chain.maker.count, block)
