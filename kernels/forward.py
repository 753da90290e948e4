"""The forward recursion: alpha in the scaled and log algebras, Viterbi's delta in the max one.

    alpha[t] = (alpha[t - 1] @ transitions) * frames[t] * scales[t]

where scales[t] brings the peak of alpha[t - 1] to about one. Being a step late, it is found
while the product is under way. It costs K^2 operations a step, or one for each non-zero.
"""

from typing import Any

import numpy as np

from .algebra import from_plain, largest, log_of_scale, product, scale_for, times, to_log, weigh
from .elementary import log
from .jit import Callback, inline
from .simd import maximum, where
from .structs import rest
from .tile import Tile, vector_at
from .ways import (
    MAX,
    Way,
    block_of,
    load_block,
    load_row,
    peak_of,
    row_of,
    spread,
    store_block,
    store_row,
)


@Callback
def forward(tile: Tile) -> None:
    way, rows, t0 = tile.way, tile.rows, tile.t0
    into, start = tile.job.chain.into, tile.job.chain.start
    alpha, frames, scales = tile.alpha, tile.frames, tile.scales
    scale = scale_for(way, largest(way, alpha, rows)) if t0 else row_of(way, way.one)
    for s in range(tile.steps):
        before = vector_at(way, tile, alpha, s)
        weights = rest(tile.into_weights, s * tile.into_stride)
        peak = block_of(way, way.zero)
        for block in range(len(into.bounds) - 1):
            i = block * way.states
            predicted = product(way, into, weights, block, before)
            if t0 + s == 0:
                opens = load_row(way, tile.opens, 0) > 0.0
                predicted = where(opens, spread(way, start, i), predicted)
            value = times(way, predicted, times(way, load_block(way, frames, s * rows + i), scale))
            store_block(way, alpha, (s + 1) * rows + i, value)
            peak = maximum(value, peak) if block else value
        store_row(way, scales, s, scale)
        scale = scale_for(way, peak_of(way, peak))


@inline
def log_divisor(way: Way, tile: Tile, s: int) -> Any:
    """The logarithm of what step s has divided alpha by; 0 past the end of a piece."""
    divisor = 0.0 - log_of_scale(way, load_row(way, tile.scales, s))
    if not tile.job.emitter.is_plain:
        divisor = divisor + load_row(way, tile.shifts, s)
    return where(load_row(way, tile.last, 0) >= tile.t0 + s, divisor, 0.0)


@Callback
def tally(tile: Tile) -> None:
    """Add up the block's divisors, with Kahan's compensation: there may be millions of blocks."""
    way = tile.way
    last, steepest = load_row(way, tile.last, 0), load_row(way, tile.steepest, 0)
    before, gain = load_row(way, tile.log_scale, 0), load_row(way, tile.log_scale, 1)
    for s in range(tile.steps):
        gain = gain + log_divisor(way, tile, s)
        scale = where(last >= tile.t0 + s, load_row(way, tile.scales, s), 0.0)
        steepest = maximum(scale, steepest)
    after = before + gain
    store_row(way, tile.log_scale, 0, after)
    store_row(way, tile.log_scale, 1, gain - (after - before))
    store_row(way, tile.steepest, 0, steepest)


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
    store_row(way, tile.score, 0, load_row(way, tile.log_scale, 0) + score)

    weight = where(load_row(way, tile.doubt, 0) > 0.0, 0.0, load_row(way, tile.weights, 0))
    factor = times(way, scale, from_plain(way, where(mass > 0.0, weight / mass, weight)))
    store_row(way, tile.log_beta_scale, 0, 0.0 - to_log(way, factor))
    for i in range(0, rows, way.states):
        store_block(way, tile.exit, i, times(way, load_block(way, tile.exit, i), factor))
