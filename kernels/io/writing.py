"""Stages that copy a block's results into `results.table`.

The stages that take no `Variant` are compiled for the table's dtype.
"""

from typing import Any

import numpy as np

from ..driver.tile import Tile
from ..machine.arrays import Floats, array_at, rest
from ..machine.cpu import WIDTH
from ..machine.jit import Callback, inline, macro
from ..machine.transposes import lanes_to_rows
from ..recursions.xi import take_pairs_from


@macro
def _table(tile: Tile, dtype: Any) -> Any:
    table = tile.job.results.table
    return array_at(table.ctypes.data, len(table), dtype)


@inline
def write_rows(
    tile: Tile, source: Floats, k: int, rows: int, table: Any, pitch: int, first: int
) -> None:
    """Copy each lane's steps from `first` on to table[tile.starts[lane]:], `pitch` apart.

    A step has `rows` rows of `source`, of which the first k are copied.
    """
    lanes = tile.job.chain.lanes
    t0, steps, starts, stride = tile.t0, tile.steps, tile.starts, rows * lanes
    if lanes == 1 and stride == k == pitch:
        target = rest(table, starts[0])
        for cell in range((steps - first) * k):
            target[cell] = source[np.uintp(first * k + cell)]
        return
    for group in range(0, lanes, WIDTH):
        together = first
        if lanes > 1 and k > 1:
            together = max(min(steps, tile.lengths[group + WIDTH - 1] - t0), first)
        for s in range(first, together):
            target = rest(table, (s - first) * pitch)
            lanes_to_rows(target, starts, k, rest(source, s * stride), group)
        for lane in range(group, min(group + WIDTH, lanes)):
            for s in range(together, min(steps, tile.lengths[lane] - t0)):
                row = rest(table, starts[lane] + (s - first) * pitch)
                vector = rest(source, s * stride + lane)
                for i in range(k):
                    row[i] = vector[np.uintp(i * lanes)]


@Callback
def write_output(tile: Tile) -> None:
    k = tile.n_visible
    for lane in range(tile.job.chain.lanes):
        tile.starts[lane] = (tile.begins[lane] + tile.t0) * k
    write_rows(tile, tile.output, k, tile.rows, _table(tile, tile.dtype), k, 0)


@Callback
def write_step_scores(tile: Tile) -> None:
    for lane in range(tile.job.chain.lanes):
        tile.starts[lane] = tile.begins[lane] + tile.t0
    write_rows(tile, tile.output, 1, 1, _table(tile, np.float64), 1, 0)


@Callback
def write_pairs(tile: Tile) -> None:
    """Write the block's xi, one origin state at a time.

    No transition leads into the first step of a sequence, so that step has no row.
    """
    variant, k, table = tile.variant, tile.job.chain.n_states, _table(tile, np.float64)
    first = 1 if tile.t0 == 0 else 0
    for i in range(k):
        take_pairs_from(variant, tile, i)
        for lane in range(variant.lanes):
            row = tile.begins[lane] + tile.transition_offsets[lane] + tile.t0
            tile.starts[lane] = ((row + first) * k + i) * k
            if first and not tile.opens[lane]:
                for j in range(k):
                    table[(row * k + i) * k + j] = tile.output[j * variant.lanes + lane]
        write_rows(tile, tile.output, k, tile.rows, table, k * k, first)


@Callback
def write_path(tile: Tile) -> None:
    lanes, t0, steps, path = tile.job.chain.lanes, tile.t0, tile.steps, tile.path
    table, starts = _table(tile, tile.dtype), tile.starts
    if lanes == 1:
        target = rest(table, tile.begins[0] + t0)
        for s in range(steps):
            target[s] = np.int32(path[s])
        return
    for group in range(0, lanes, WIDTH):
        together = min(steps, tile.lengths[group + WIDTH - 1] - t0)
        if together < 2:
            together = 0
        for lane in range(group, group + WIDTH):
            starts[lane] = tile.begins[lane] + t0
            target = rest(table, starts[lane])
            for s in range(together, min(steps, tile.lengths[lane] - t0)):
                target[np.uintp(s)] = np.int32(path[np.uintp(s * lanes + lane)])
        lanes_to_rows(table, starts, together, path, group)
