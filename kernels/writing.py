"""Stages that write a row of states for each step into `results.table`."""

from typing import Any

import numpy as np

from .algebra import times, to_log, to_plain
from .backward import normalise
from .forward import log_divisor
from .guard import doubt_unless
from .machine.cpu import WIDTH
from .machine.jit import Callback, inline, kernel
from .machine.simd import maximum, minimum
from .machine.structs import Floats, Ints, rest
from .machine.transposes import lanes_to_rows
from .tile import Tile, fill, vector_at
from .ways import (
    SCALED,
    Way,
    load_block,
    load_row,
    load_weights,
    row_of,
    store_block,
    store_row,
)

# While the scales pass `judge_scales`, underflow cannot have touched an entry in these ranges.
_SOUND_ALPHA = (1e-180, np.inf)
_SOUND_BETA = (1e-80, 1e80)


@kernel
def _write(tile: Tile, source: Floats, places: Ints, at: int, pitch: int, first: int) -> None:
    """Copy each lane's step s >= first to table[at + (places[lane] + t0 + s) * pitch:]."""
    k, lanes, table = tile.job.chain.n_states, tile.job.chain.lanes, tile.job.results.table
    t0, steps, starts, stride = tile.t0, tile.steps, tile.starts, tile.rows * lanes
    for lane in range(lanes):
        starts[lane] = at + (places[lane] + t0 + first) * pitch
    for group in range(0, lanes, WIDTH):
        together = first
        if lanes > 1 and k > 1:
            together = max(min(steps, tile.lengths[group + WIDTH - 1] - t0), first)
        for s in range(first, together):
            rows = rest(table, (s - first) * pitch)
            lanes_to_rows(rows, starts, k, rest(source, s * stride), group)
        for lane in range(group, min(group + WIDTH, lanes)):
            for s in range(together, min(steps, tile.lengths[lane] - t0)):
                row = rest(table, starts[lane] + (s - first) * pitch)
                vector = rest(source, s * stride + lane)
                for i in range(k):
                    row[i] = vector[np.uintp(i * lanes)]


@Callback
def write_gamma(tile: Tile) -> None:
    """The stages below leave their results in `gamma` for this one."""
    _write(tile, tile.gamma, tile.begins, 0, tile.job.chain.n_states, 0)


@Callback
def write_frames(tile: Tile) -> None:
    _write(tile, tile.frames, tile.begins, 0, tile.job.chain.n_states, 0)


@Callback
def take_filtered(tile: Tile) -> None:
    way = tile.way
    for s in range(tile.steps):
        alpha = vector_at(way, tile, tile.alpha, s + 1)
        normalise(way, tile, alpha, vector_at(way, tile, tile.gamma, s))


@inline
def _take_log(way: Way, tile: Tile, vector: Floats, s: int, offset: Any, sound: Any) -> None:
    if way.algebra == SCALED:
        low, high = row_of(way, np.inf), row_of(way, 0.0)
        for i in range(tile.job.chain.n_states):
            x = load_row(way, vector, i)
            low, high = minimum(x, low), maximum(x, high)
        is_over = load_row(way, tile.last, 0) < tile.t0 + s
        doubt_unless(way, tile, is_over | ((low > sound[0]) & (high < sound[1])))
    for i in range(0, tile.rows, way.states):
        logs = to_log(way, load_block(way, vector, i)) + offset
        store_block(way, tile.gamma, s * tile.rows + i, logs)


@Callback
def take_log_alpha(tile: Tile) -> None:
    """It must come before `tally`."""
    way = tile.way
    offset = load_row(way, tile.log_scale, 0)
    for s in range(tile.steps):
        offset = offset + log_divisor(way, tile, s)
        _take_log(way, tile, vector_at(way, tile, tile.alpha, s + 1), s, offset, _SOUND_ALPHA)


@Callback
def skip_forward(tile: Tile) -> None:
    """Beta in logarithms needs no scales, and alpha's could only cost it digits."""
    way = tile.way
    fill(tile.alpha, (tile.steps + 1) * tile.rows * way.lanes, way.one)
    fill(tile.scales, tile.steps * way.lanes, way.one)
    fill(tile.gain, way.lanes, 0.0)


@Callback
def forget_alpha(tile: Tile) -> None:
    """With alpha at one, the backward pass leaves beta in place of gamma."""
    way = tile.way
    fill(vector_at(way, tile, tile.alpha, 1), tile.steps * tile.rows * way.lanes, way.one)


@Callback
def take_log_beta(tile: Tile) -> None:
    way = tile.way
    before, gain = load_row(way, tile.log_beta_scale, 0), row_of(way, 0.0)
    for s in range(tile.steps - 1, -1, -1):
        _take_log(way, tile, vector_at(way, tile, tile.gamma, s), s, before + gain, _SOUND_BETA)
        gain = gain + log_divisor(way, tile, s)
    store_row(way, tile.log_beta_scale, 0, before + gain)


@Callback
def write_pairs(tile: Tile) -> None:
    """Xi, one source state at a time. The links must be dense, and each piece a whole sequence."""
    way, rows, k = tile.way, tile.rows, tile.job.chain.n_states
    for i in range(k):
        for s in range(tile.steps):
            alpha = load_row(way, tile.alpha, s * rows + i)
            weights = rest(tile.into_weights, s * tile.into_stride)
            for block in range(rows // way.states):
                at = s * rows + block * way.states
                move = times(way, alpha, load_weights(way, weights, block * k + i))
                pair = times(way, move, load_block(way, tile.frames, at))
                store_block(way, tile.gamma, at, to_plain(way, pair))
        _write(tile, tile.gamma, tile.first_moves, (i - k) * k, k * k, int(tile.t0 == 0))
