"""Reading a block of a user's array into lanes of float64. One variant for each dtype."""

from typing import Any, ClassVar

from ..driver.job import Input
from ..driver.tile import Tile
from ..machine.arrays import Floats, Ints, array_at, rest
from ..machine.cpu import LANES
from ..machine.jit import Callback, inline
from ..machine.simd import any_lane, load, store, store_integers, where
from ..machine.structs import allocator, call
from ..machine.transposes import rows_to_lanes


class Reading:
    """The arguments of `reader`. See `read`, and the fields of `Tile` with the same names."""

    dtype: ClassVar[Any]
    source: Input
    places: Floats
    remaining: Floats
    depth: int
    full_depth: int
    starts: Ints
    target: Floats
    stride: int


_new_reading = allocator(Reading)


@Callback
def reader(reading: Reading) -> None:
    """Do the work of `read` for one dtype, by vector transposes where the layout allows."""
    table = reading.source.table
    n_rows, width = table.shape
    item_size = array_at(0, 0, reading.dtype).itemsize  # known when compiling, unlike the table's
    row_stride = table.strides[0] // item_size
    column_stride = table.strides[1] // item_size if width > 1 else 1
    depth, starts, target, stride = reading.depth, reading.starts, reading.target, reading.stride
    size = (n_rows - 1) * row_stride + (width - 1) * column_stride + 1
    values = array_at(table.ctypes.data, size, reading.dtype)
    places = load(reading.places, 0)

    is_inside = not any_lane((places < 0.0) | (places > n_rows - depth))
    if is_inside and 1 in (row_stride, column_stride):
        store_integers(starts, 0, places * row_stride)
        # The table is column-major, as pandas stores it.
        if column_stride != 1:
            runs, run, run_stride, rows_apart, pitch = width, depth, column_stride, 1, stride
        elif row_stride == width == stride:
            runs, run, run_stride, rows_apart, pitch = 1, depth * width, 0, 0, 1
        else:
            runs, run, run_stride, rows_apart, pitch = depth, width, row_stride, stride, 1
        # The hardware prefetcher cannot follow a stream for every lane, so prefetch explicitly.
        ahead = 256 if item_size >= 4 else 0
        for n in range(runs):
            rows = rest(target, n * rows_apart * LANES)
            rows_to_lanes(rest(values, n * run_stride), starts, run, rows, pitch * LANES, ahead)
    else:
        for lane in range(LANES):
            place, stop = int(reading.places[lane]), min(depth, int(reading.remaining[lane]))
            for d in range(width):
                at = place * row_stride + d * column_stride
                for s in range(max(-place, 0), stop):
                    target[(s * stride + d) * LANES + lane] = values[at + s * row_stride]

    remaining = load(reading.remaining, 0)
    for s in range(max(reading.full_depth, 0), depth):
        for row in range(s * stride, s * stride + width):
            store(target, row, where(remaining > s, load(target, row), 0.0))


@inline
def read(tile: Tile, source: Input, places: Floats, target: Floats, stride: int) -> None:
    """target[s * stride + column][lane] = source[places[lane] + s, column], for the block.

    The target is set to 0 past a piece's end, and is left unchanged where the row index is
    negative.
    """
    reading = _new_reading()
    reading.source, reading.target, reading.stride = source, target, stride
    reading.places, reading.remaining, reading.starts = places, tile.remaining, tile.starts
    reading.depth, reading.full_depth = tile.depth, tile.full_depth
    call(source.reader, reading)
