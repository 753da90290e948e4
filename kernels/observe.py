"""Stages between the data and the trellis: they check observations and call the families."""

from typing import Any

import numpy as np

from .families.protocol import Observed, new_observed
from .job import REFUSED, STOPPED, TROUBLE
from .machine.cpu import LANES, WIDTH
from .machine.elementary import exp
from .machine.jit import Callback, inline, kernel, macro
from .machine.simd import any_lane, floor, load, maximum, minimum, splat, store, where
from .machine.structs import Floats, call, rest
from .machine.transposes import lanes_to_rows, rows_to_lanes
from .reading import read
from .tile import Tile


@inline
def _nearest_valid(part: Any, x: Any) -> Any:
    x = minimum(maximum(x, part.low), part.high)
    return floor(x) if part.whole else x


@kernel
def _sort_out(tile: Tile, part: Any, row: int) -> None:
    """Note the missing values of one step. An invalid one ends the job, and is made harmless."""
    features = tile.features
    first = load(features, row)
    for d in range(row, row + part.width):
        x = load(features, d)
        invalid = (x == x) & (x != _nearest_valid(part, x))
        if part.indivisible:
            invalid = invalid | ((x == x) & (first != first)) | ((x != x) & (first == first))
        if any_lane(invalid):
            tile.job.signals[TROUBLE], tile.job.signals[STOPPED] = REFUSED, 1
            store(features, d, splat(0.0))
    tile.missing = tile.ever_missing = True


@Callback
def read_features(tile: Tile) -> None:
    features, width = tile.features, tile.job.emitter.width
    read(tile, tile.job.values, features, width)
    tile.missing, column = False, 0
    for part in tile.job.emitter.parts:
        for s in range(tile.depth):
            row = s * width + column
            suspect = splat(0.0) > 0.0
            for d in range(row, row + part.width):
                x = load(features, d)
                suspect = suspect | (x != _nearest_valid(part, x))
            if any_lane(suspect):
                _sort_out(tile, part, row)
        column += part.width


@macro
def _folded(tile: Tile, unfolded: Floats) -> Floats:
    return tile.folded if tile.job.chain.lanes == 1 else unfolded


@inline
def _describe(block: Observed, tile: Tile, part: Any, column: int, frames: Floats) -> None:
    job = tile.job
    block.n_states, block.width, block.size = job.chain.n_states, part.width, part.size
    block.table = rest(job.emitter.tables, part.table_at)
    block.steps, block.missing = tile.depth, tile.missing
    block.features, block.feature_stride = rest(tile.features, column * LANES), job.emitter.width
    block.frames, block.stride = frames, tile.rows
    block.scratch, block.starts = tile.scratch, tile.starts


@Callback
def fill_frames(tile: Tile) -> None:
    frames, spare = _folded(tile, tile.frames), tile.spare
    k, rows, block, column = tile.job.chain.n_states, tile.rows, new_observed(), 0
    for part in tile.job.emitter.parts:
        _describe(block, tile, part, column, spare if column else frames)
        call(part.fill, block)
        for s in range(tile.depth if column else 0):
            for row in range(s * rows, s * rows + k):
                store(frames, row, load(frames, row) + load(spare, row))
        column += part.width
    for i in range(k, rows):
        for s in range(tile.depth):
            store(frames, s * rows + i, splat(0.0))


@Callback
def apply_labels(tile: Tile) -> None:
    """Rule out every other state where the label is known."""
    frames, labels, rows = _folded(tile, tile.frames), tile.spare, tile.rows
    impossible = 0.0 if tile.job.emitter.is_plain else -np.inf
    read(tile, tile.job.hints, labels, 1)
    for s in range(tile.depth):
        label = load(labels, s)
        for i in range(tile.job.chain.n_states):
            frame = load(frames, s * rows + i)
            store(frames, s * rows + i, where((label >= 0.0) & (label != i), impossible, frame))


@Callback
def shift_frames(tile: Tile) -> None:
    """Turn log-likelihoods into likelihoods whose largest at each step is one."""
    chain, frames = tile.job.chain, _folded(tile, tile.frames)
    shifts = tile.folded_shifts if chain.lanes == 1 else tile.shifts
    for s in range(tile.depth):
        first, stop = s * chain.rows, s * chain.rows + chain.n_states
        top = splat(-np.inf)
        for row in range(first, stop):
            top = maximum(load(frames, row), top)
        top = where(top > -np.inf, top, 0.0)
        store(shifts, s, top)
        for row in range(first, stop):
            store(frames, row, exp(load(frames, row) - top))


@inline
def _fold_starts(tile: Tile) -> int:
    columns = tile.depth * tile.rows
    for lane in range(LANES):
        tile.starts[lane] = lane * columns
    return columns


@Callback
def unfold(tile: Tile) -> None:
    """Put a lone sequence's frames back in the order of time."""
    columns, depth = _fold_starts(tile), tile.depth
    for lane in range(0, LANES, WIDTH):
        lanes_to_rows(tile.frames, tile.starts, columns, tile.folded, lane)
    if tile.job.program.is_shifted:
        for s in range(depth):
            for lane in range(LANES):
                tile.shifts[lane * depth + s] = tile.folded_shifts[s * LANES + lane]


@Callback
def fold(tile: Tile) -> None:
    """Lay a lone sequence's posteriors out as its features are."""
    columns = _fold_starts(tile)
    for cell in range(tile.steps * tile.rows, LANES * columns):
        tile.gamma[cell] = 0.0
    rows_to_lanes(tile.gamma, tile.starts, columns, tile.folded)


@Callback
def read_posteriors(tile: Tile) -> None:
    """Count with the caller's posteriors, in place of the trellis's."""
    read(tile, tile.job.hints, tile.gamma, tile.rows)
    for i in range(tile.job.chain.n_states, tile.rows):
        for s in range(tile.depth):
            store(tile.gamma, s * tile.rows + i, splat(0.0))


@Callback
def count_emissions(tile: Tile) -> None:
    sums = rest(tile.counts, 2 * tile.rows + len(tile.job.chain.into.weights))
    block, column = new_observed(), 0
    for part in tile.job.emitter.parts:
        _describe(block, tile, part, column, _folded(tile, tile.gamma))
        block.sums, block.missing = rest(sums, part.sums_at), tile.ever_missing
        call(part.count, block)
        column += part.width
