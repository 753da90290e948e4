"""Whether the scaled recursion lost probability that mattered. See docs/numerics.md.

Underflow only ever loses mass, at most LEAK * scale from a cell. The verdict comes before the
backward pass, so a doubted piece adds nothing to the counts, and is redone in log space.
"""

from typing import Any

from .algebra import blocks_of, largest, product
from .machine.jit import Callback, inline
from .machine.simd import fma, maximum, where
from .machine.structs import Floats, rest
from .tile import Tile, copy, vector_at
from .ways import (
    Way,
    block_of,
    load_block,
    load_row,
    peak_of,
    row_of,
    store_block,
    store_row,
    sum_of,
)

LEAK = 1e-290
NEGLIGIBLE = 1e-14
_LARGEST_ERROR = 1e10
"""Beyond this, what underflow takes from the error itself could be more than LEAK."""

ALLOWANCE = 1e-220
"""How wrong, beside a peak of one, an entry of alpha may be as it passes to the next piece."""

MIXING = 1e-60
STEEPEST = 1e100
"""If no transition is under MIXING and no scale over STEEPEST, a step loses at most a share of
K * LEAK * STEEPEST / MIXING of the likelihood, and the error need not be followed."""


@inline
def doubt_unless(way: Way, tile: Tile, is_fine: Any) -> None:
    store_row(way, tile.doubt, 0, where(is_fine, load_row(way, tile.doubt, 0), 1.0))


@inline
def _dot(way: Way, a: Floats, b: Floats, rows: int) -> Any:
    total = block_of(way, 0.0)
    for i in range(0, rows, way.states):
        total = fma(load_block(way, a, i), load_block(way, b, i), total)
    return sum_of(way, total)


@Callback
def judge_scales(tile: Tile) -> None:
    way = tile.way
    total = _dot(way, tile.final, tile.exit, tile.rows)
    doubt_unless(way, tile, (load_row(way, tile.steepest, 0) < STEEPEST) & (total > 1 / STEEPEST))


@Callback
def follow_error(tile: Tile) -> None:
    """Carry the most that can have been lost through the same steps as alpha."""
    way, rows, into = tile.way, tile.rows, tile.job.chain.into
    error, frames = tile.error, tile.frames
    if tile.t0:
        copy(vector_at(way, tile, error, tile.job.program.block), error, rows * way.lanes)
    else:
        inherited = where(load_row(way, tile.opens, 0) > 0.0, block_of(way, 0.0), 4 * ALLOWANCE)
        for i in range(0, rows, way.states):
            store_block(way, error, i, inherited)
    last, worst = load_row(way, tile.last, 0), row_of(way, 0.0)
    value = load_block(way, error, 0)
    for s in range(tile.steps):
        before = vector_at(way, tile, error, s)
        weights = rest(tile.into_weights, s * tile.into_stride)
        leak, peak = load_row(way, tile.scales, s) * LEAK, row_of(way, 0.0)
        for block in range(blocks_of(way, rows)):
            i = block * way.states
            carried = product(way, into, weights, block, before, value)
            value = fma(carried, load_block(way, frames, s * rows + i), leak)
            store_block(way, error, (s + 1) * rows + i, value)
            peak = maximum(peak_of(way, value), peak)
        worst = where(last >= tile.t0 + s, maximum(peak, worst), worst)
    doubt_unless(way, tile, worst < _LARGEST_ERROR)


@Callback
def judge_each_step(tile: Tile) -> None:
    """For filtering, where every step is a result."""
    way, rows = tile.way, tile.rows
    for s in range(tile.steps):
        error = block_of(way, 0.0)
        for i in range(0, rows, way.states):
            error = error + load_block(way, tile.error, (s + 1) * rows + i)
        peak = largest(way, vector_at(way, tile, tile.alpha, s + 1), rows)
        is_over = load_row(way, tile.last, 0) < tile.t0 + s
        doubt_unless(way, tile, is_over | (sum_of(way, error) < NEGLIGIBLE * peak))


@Callback
def judge_error(tile: Tile) -> None:
    way, rows = tile.way, tile.rows
    error = _dot(way, tile.final_error, tile.exit, rows)
    doubt_unless(way, tile, error < NEGLIGIBLE * _dot(way, tile.final, tile.exit, rows))
    allowed = largest(way, tile.final, rows) * ALLOWANCE
    closes = load_row(way, tile.closes, 0) > 0.0
    for i in range(tile.job.chain.n_states):
        limit = fma(load_row(way, tile.final, i), NEGLIGIBLE, allowed)
        doubt_unless(way, tile, closes | (load_row(way, tile.final_error, i) <= limit))
