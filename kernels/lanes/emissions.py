"""Stages that evaluate each lane's emission, and add up its sufficient statistics.

The data is *folded* once for all passes: step s * LANES + l of a piece is in lane l of its folded
step s. A block's likelihoods and posteriors are folded in the same way, one piece after another.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from ..driver.tile import Tile, fill
from ..families.protocol import Observed, PartRecords, new_observed
from ..io.observations import is_invalid
from ..machine.arrays import Flags, Floats, Ints, rest
from ..machine.cpu import LANES
from ..machine.jit import Callback, Entry, inline, kernel
from ..machine.simd import any_lane, load, splat, store
from ..machine.structs import call
from ..machine.transposes import rows_to_lanes
from ..own.matrices import square
from .layout import FIRST_ROW, HAS_GAPS, REST, offsets, parameters_of, place, sums_of


@Entry
def fold(
    values: Floats,
    width: int,
    begins: Ints,
    lengths: Ints,
    parts: PartRecords,
    features: Floats,
    has_gaps: Flags,
    is_refused: Flags,
) -> None:
    """Fold the sequences into `features`, and flag those with missing or invalid values.

    Each sequence takes whole rows, and is padded with zeros.
    """
    row = 0
    for n in range(len(lengths)):
        for t in range(0, lengths[n], LANES):
            steps, source = min(LANES, lengths[n] - t), rest(values, (begins[n] + t) * width)
            for d in range(width):  # until it is checked, the padding repeats the last step
                for lane in range(LANES):
                    value = source[np.uintp(min(lane, steps - 1) * width + d)]
                    features[np.uintp((row + d) * LANES + lane)] = value
            for part in parts:
                first = load(features, row)
                for column in range(part.width):
                    x = load(features, row)
                    has_gaps[n] |= any_lane(x != x)
                    is_refused[n] |= any_lane(is_invalid(part, x, column))
                    if part.indivisible:
                        is_apart = ((x == x) & (first != first)) | ((x != x) & (first == first))
                        is_refused[n] |= any_lane(is_apart)
                    for lane in range(steps, LANES):
                        features[np.uintp(row * LANES + lane)] = 0.0
                    row += 1


@register_jitable(_nrt=False)
def rows_of_a_piece(k: int, block: int) -> int:
    """Return the number of rows in one piece's folded block.

    It includes one row of padding, so that different pieces do not map to the same cache sets.
    """
    return block // LANES * (k + k % 2) + 1


@inline
def _pitch(tile: Tile) -> int:
    return rows_of_a_piece(tile.rows, tile.job.spans.block) * LANES


@inline
def _depth(tile: Tile, lane: int) -> int:
    """Return the number of folded steps that a lane's piece has in this block."""
    return (min(max(tile.lengths[lane] - tile.t0, 0), tile.steps) + LANES - 1) // LANES


@inline
def _describe(block: Observed, tile: Tile, lane: int, part: Any, column: int) -> None:
    """Fill in `block` for a call to the family `part` on one lane's piece and model."""
    k, width = tile.rows, tile.job.emitter.width
    row = place(tile, lane, FIRST_ROW) + tile.t0 // LANES * width + column
    block.n_states, block.width, block.size = k, part.width, part.size
    block.table = rest(parameters_of(tile, lane), offsets(k)[2] + part.table_at)
    block.steps, block.missing = _depth(tile, lane), place(tile, lane, HAS_GAPS) > 0
    block.features, block.feature_stride = rest(tile.job.models.features, row * LANES), width
    block.likelihoods = block.posteriors = rest(square(tile, REST), lane * _pitch(tile))
    block.stride = k + k % 2
    block.scratch, block.starts = rest(square(tile, REST), (LANES + 1) * _pitch(tile)), tile.starts


@kernel
def _transpose(
    starts: Ints, source: Floats, source_pitch: int, target: Floats, pitch: int, columns: int
) -> None:
    for lane in range(LANES):
        starts[lane] = lane * source_pitch
    rows_to_lanes(source, starts, columns, target, pitch)


@Callback
def fill_own_likelihoods(tile: Tile) -> None:
    """Compute each piece's likelihoods under its own model, and transpose them into its lane."""
    k, block, folded, pitch = tile.rows, new_observed(), square(tile, REST), _pitch(tile)
    stride, more = k + k % 2, rest(folded, LANES * pitch)
    for lane in range(LANES):
        total, depth, column = rest(folded, lane * pitch), _depth(tile, lane), 0
        for row in range(depth * stride, _depth(tile, 0) * stride):
            store(total, row, splat(0.0))
        if not depth:
            continue
        for part in tile.job.emitter.parts:
            _describe(block, tile, lane, part, column)
            if column:
                block.likelihoods = more
            call(part.fill, block)
            if column:
                for row in range(depth * stride):
                    store(total, row, load(total, row) + load(more, row))
            column += part.width
    for s in range(_depth(tile, 0)):
        steps = min(tile.steps - s * LANES, LANES)
        for i in range(k):
            source = rest(folded, (s * stride + i) * LANES)
            target = rest(tile.likelihoods, (s * LANES * k + i) * LANES)
            _transpose(tile.starts, source, pitch, target, k * LANES, steps)


@Callback
def count_own_emissions(tile: Tile) -> None:
    """Fold each piece's posteriors, and add its sufficient statistics to its own sums."""
    k, block, folded, pitch = tile.rows, new_observed(), square(tile, REST), _pitch(tile)
    stride, depth, n_pieces = k + k % 2, _depth(tile, 0), 0
    while n_pieces < LANES and _depth(tile, n_pieces):
        n_pieces += 1
    fill(rest(tile.gamma, tile.steps * k * LANES), (depth * LANES - tile.steps) * k * LANES, 0.0)
    for s in range(depth):
        for i in range(k):
            source = rest(tile.gamma, (s * LANES * k + i) * LANES)
            target = rest(folded, (s * stride + i) * LANES)
            _transpose(tile.starts, source, k * LANES, target, pitch, n_pieces)
    for lane in range(n_pieces):
        column = 0
        for part in tile.job.emitter.parts:
            _describe(block, tile, lane, part, column)
            block.sums = rest(sums_of(tile, lane), offsets(k)[2] + part.sums_at)
            call(part.count, block)
            column += part.width
