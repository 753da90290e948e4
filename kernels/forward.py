"""The forward recursion: alpha in the scaled and log algebras, Viterbi's delta in the max one.

    alpha[t] = (alpha[t - 1] @ transitions) * frames[t]

It costs K^2 operations a step, or one for each non-zero. Whenever the peak of alpha strays far
from one, that step's frames are scaled to bring it back.
"""

from typing import Any

import numpy as np

from .algebra import (
    blocks_of,
    from_plain,
    largest,
    log_of_scale,
    product,
    scale_for,
    times,
    to_log,
    weigh,
)
from .machine.elementary import log
from .machine.jit import Callback, inline, kernel
from .machine.simd import any_lane, maximum, where
from .machine.structs import Floats, rest
from .tile import Tile, vector_at
from .ways import (
    LOG,
    MAX,
    SCALED,
    Way,
    load_block,
    load_row,
    peak_of,
    row_of,
    spread,
    store_block,
    store_row,
)


@inline
def _predict(way: Way, tile: Tile, weights: Floats, s: int, block: int, held: Any) -> Any:
    before = vector_at(way, tile, tile.alpha, s)
    predicted = product(way, tile.job.chain.into, weights, block, before, held)
    if tile.t0 + s:
        return predicted
    start = spread(way, tile.job.chain.start, block * way.states)
    return where(load_row(way, tile.opens, 0) > 0.0, start, predicted)


@inline
def _strays(way: Way, peak: Any) -> Any:
    """Probabilities must keep their range, and logarithms their digits."""
    reach = 128.0 if way.algebra == LOG else 512.0
    low, high = (1e-40, 1e3) if way.algebra == SCALED else (-reach, reach)
    return ((peak < low) & (peak > way.zero)) | (peak > high)


@kernel
def _rescale(tile: Tile, s: int) -> None:
    way, weights = tile.way, rest(tile.into_weights, s * tile.into_stride)
    alpha, frames = vector_at(way, tile, tile.alpha, s + 1), vector_at(way, tile, tile.frames, s)
    peak, is_live = largest(way, alpha, tile.rows), load_row(way, tile.last, 0) >= tile.t0 + s
    if way.algebra != SCALED and not any_lane(_strays(way, peak) & is_live):
        return
    scale, held = scale_for(way, peak), load_block(way, tile.alpha, s * tile.rows)
    for block in range(blocks_of(way, tile.rows)):
        i = block * way.states
        frame = times(way, load_block(way, frames, i), scale)
        store_block(way, frames, i, frame)
        if way.algebra == SCALED:
            store_block(way, alpha, i, load_block(way, alpha, i) * scale)
        else:  # an outlier's frame has swallowed the prediction, so add them again
            store_block(way, alpha, i, _predict(way, tile, weights, s, block, held) + frame)
    store_row(way, tile.scales, s, scale)
    scale = where(is_live, scale, way.one)
    store_row(way, tile.gain, 0, load_row(way, tile.gain, 0) - log_of_scale(way, scale))
    store_row(way, tile.steepest, 0, maximum(scale, load_row(way, tile.steepest, 0)))


@Callback
def forward(tile: Tile) -> None:
    way, rows, weights, stride = tile.way, tile.rows, tile.into_weights, tile.into_stride
    alpha, frames, scales = tile.alpha, tile.frames, tile.scales
    store_row(way, tile.gain, 0, row_of(way, 0.0))
    value = load_block(way, alpha, 0)
    for s in range(tile.steps):
        peak = row_of(way, way.zero)
        for block in range(blocks_of(way, rows)):
            at = s * rows + block * way.states
            predicted = _predict(way, tile, rest(weights, s * stride), s, block, value)
            value = times(way, predicted, load_block(way, frames, at))
            store_block(way, alpha, at + rows, value)
            peak = maximum(peak_of(way, value), peak)
        store_row(way, scales, s, row_of(way, way.one))
        if any_lane(_strays(way, peak)):
            _rescale(tile, s)
            value = load_block(way, alpha, (s + 1) * rows)


@inline
def _shift(way: Way, tile: Tile, s: int) -> Any:
    return load_row(way, tile.shifts, s) if tile.job.program.is_shifted else row_of(way, 0.0)


@inline
def log_divisor(way: Way, tile: Tile, s: int) -> Any:
    """The logarithm of what step s has divided alpha by; 0 past the end of a piece."""
    divisor = _shift(way, tile, s) - log_of_scale(way, load_row(way, tile.scales, s))
    return where(load_row(way, tile.last, 0) >= tile.t0 + s, divisor, 0.0)


@Callback
def tally(tile: Tile) -> None:
    """Add up the block's divisors, with Kahan's compensation: there may be millions of blocks."""
    way = tile.way
    before, last = load_row(way, tile.log_scale, 0), load_row(way, tile.last, 0)
    gain = load_row(way, tile.rounding, 0) + load_row(way, tile.gain, 0)
    for s in range(tile.steps if tile.job.program.is_shifted else 0):
        gain = gain + where(last >= tile.t0 + s, load_row(way, tile.shifts, s), 0.0)
    after = before + gain
    store_row(way, tile.log_scale, 0, after)
    store_row(way, tile.rounding, 0, gain - (after - before))


@Callback
def close(tile: Tile) -> None:
    """Score the pieces, and scale `exit` so that posteriors add up to each piece's weight.

    A piece that stops short of its sequence's end scores the peak of its alpha: the next piece
    goes on from alpha divided by that.
    """
    way, rows = tile.way, tile.rows
    for i in range(0, rows, way.states):
        joint = times(way, load_block(way, tile.final, i), load_block(way, tile.exit, i))
        store_block(way, tile.joint, i, joint)
    scale, mass = weigh(way, tile.joint, rows)
    log_mass = where(mass > 0.0, 0.0, -np.inf) if way.algebra == MAX else log(mass)
    at_end = log_mass - log_of_scale(way, scale)
    midway = to_log(way, largest(way, tile.final, rows))
    score = where(load_row(way, tile.closes, 0) > 0.0, at_end, midway)
    score = maximum(load_row(way, tile.log_scale, 0) + score, -np.inf)  # NaN: a sum under -1e308
    store_row(way, tile.score, 0, score)

    weight = where(load_row(way, tile.doubt, 0) > 0.0, 0.0, load_row(way, tile.weights, 0))
    factor = times(way, scale, from_plain(way, where(mass > 0.0, weight / mass, weight)))
    store_row(way, tile.log_beta_scale, 0, 0.0 - to_log(way, factor))
    for i in range(0, rows, way.states):
        store_block(way, tile.exit, i, times(way, load_block(way, tile.exit, i), factor))
