"""Moving data between a table with a row for each lane, and the lanes of a tile.

Columns go two at a time, which is quicker than gathers. No access passes a row's last column,
so a user's array may end at a protected page.
"""

from typing import Any

from llvmlite import ir
from numba import types

from .cpu import LANES, WIDTH
from .jit import inline
from .structs import Floats, Ints
from .tracing import REGISTER, Index, effect, shuffle

_EVENS, _ODDS = (
    [i + odd + WIDTH * b for i in range(0, WIDTH, 2) for b in (0, 1)] for odd in (0, 1)
)


def _joined(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        picks = range(2 * parts[0].type.count)
        parts = [shuffle(builder, *parts[i : i + 2], picks) for i in range(0, len(parts), 2)]
    return parts[0]


def _doubles(table: Any, register: Any) -> Any:
    if isinstance(table.dtype, types.Integer):
        convert = table.builder.sitofp if table.dtype.signed else table.builder.uitofp
        return convert(register, REGISTER)
    is_double = isinstance(register.type.element, ir.DoubleType)
    return register if is_double else table.builder.fpext(register, REGISTER)


def _interleaved(builder: Any, a: Any, b: Any) -> list[Any]:
    """Transpose each 2 x 2 block of two registers."""
    return [shuffle(builder, a, b, picks) for picks in (_EVENS, _ODDS)]


def _places(starts: Any, lane: Any, column: Any) -> list[Any]:
    return [Index(starts.builder, starts.load(lane + i, 1)) + column for i in range(WIDTH)]


@effect
def _take_one(table: Any, starts: Any, lane: Any, column: Any, tile: Any, at: Any) -> None:
    cells = [table.load(place, 1) for place in _places(starts, lane, column)]
    register = ir.Constant(ir.VectorType(cells[0].type, WIDTH), None)
    for i, cell in enumerate(cells):
        register = table.builder.insert_element(register, cell, ir.IntType(32)(i))
    tile.store(at, _doubles(table, register))


@effect
def _take_two(table: Any, starts: Any, lane: Any, column: Any, tile: Any, at: Any) -> None:
    pairs = [table.load(place, 2) for place in _places(starts, lane, column)]
    halves = [_doubles(table, _joined(table.builder, pairs[odd::2])) for odd in (0, 1)]
    for i, register in enumerate(_interleaved(table.builder, *halves)):
        tile.store(at + i * LANES, register)


def _pairs(starts: Any, lane: Any, column: Any, tile: Any, at: Any) -> list[tuple[Any, Any]]:
    halves = _interleaved(tile.builder, tile.load(at), tile.load(at + LANES))
    return [
        (place, shuffle(tile.builder, halves[i % 2], halves[i % 2], (i & ~1, i | 1)))
        for i, place in enumerate(_places(starts, lane, column))
    ]


@effect
def _put_two(table: Any, starts: Any, lane: Any, column: Any, tile: Any, at: Any) -> None:
    for place, pair in _pairs(starts, lane, column, tile, at):
        table.store(place, pair)


@effect
def _add_two(table: Any, starts: Any, lane: Any, column: Any, tile: Any, at: Any) -> None:
    for place, pair in _pairs(starts, lane, column, tile, at):
        table.store(place, table.builder.fadd(table.load(place, 2), pair))


@inline
def rows_to_lanes(table: Any, starts: Ints, columns: int, tile: Floats) -> None:
    """tile[j][lane] = table[starts[lane] + j] for j < columns, from any type of number."""
    for lane in range(0, LANES, WIDTH):
        for j in range(0, columns - 1, 2):
            _take_two(table, starts, lane, j, tile, j * LANES + lane)
        if columns & 1:
            _take_one(table, starts, lane, columns - 1, tile, (columns - 1) * LANES + lane)


@inline
def lanes_to_rows(table: Floats, starts: Ints, columns: int, tile: Floats, lane: int) -> None:
    """The reverse, for the WIDTH lanes from `lane` on, and two or more columns."""
    for j in range(0, columns, 2):
        column = min(j, columns - 2)
        _put_two(table, starts, lane, column, tile, column * LANES + lane)


@inline
def add_lanes_to_rows(table: Floats, starts: Ints, columns: int, tile: Floats) -> None:
    """table[starts[lane] + j] += tile[j][lane], for an even number of columns."""
    for lane in range(0, LANES, WIDTH):
        for j in range(0, columns, 2):
            _add_two(table, starts, lane, j, tile, j * LANES + lane)


@inline
def gather(table: Floats, starts: Ints, column: int, tile: Floats, row: int) -> None:
    """tile[row][lane] = table[starts[lane] + column]"""
    for lane in range(0, LANES, WIDTH):
        _take_one(table, starts, lane, column, tile, row * LANES + lane)
