"""Moving data between a table with a row for each lane, and the lanes of a tile.

A few columns at a time are transposed in registers, which is quicker than gathers. No access passes
a row's last column, so a user's array may end at a protected page.
"""

from typing import Any

from llvmlite import ir
from numba import types

from .arrays import Floats, Ints
from .cpu import LANES, WIDTH
from .jit import inline
from .tracing import REGISTER, Index, effect, permuted, prefetch, shuffle, transposed

_MANY = min(WIDTH, 4)


def _joined(builder: Any, parts: list[Any]) -> Any:
    """One register from scalars or shorter vectors, concatenated."""
    if not isinstance(parts[0].type, ir.VectorType):
        register = ir.Constant(ir.VectorType(parts[0].type, WIDTH), None)
        for i, number in enumerate(parts):
            register = builder.insert_element(register, number, ir.IntType(32)(i))
        return register
    while len(parts) > 1:
        picks = range(2 * parts[0].type.count)
        parts = [shuffle(builder, a, b, picks) for a, b in zip(parts[::2], parts[1::2])]
    return parts[0]


def _doubles(table: Any, register: Any) -> Any:
    """A register of the table's items, converted to doubles."""
    if isinstance(table.dtype, types.Integer):
        convert = table.builder.sitofp if table.dtype.signed else table.builder.uitofp
        return convert(register, REGISTER)
    is_double = isinstance(register.type.element, ir.DoubleType)
    return register if is_double else table.builder.fpext(register, REGISTER)


def _items(table: Any, register: Any) -> Any:
    """A register of doubles, converted to the table's type. Integers must be under 2**31."""
    builder, kind = table.builder, ir.VectorType(table.context.get_data_type(table.dtype), WIDTH)
    if not isinstance(table.dtype, types.Integer):
        return register if kind == REGISTER else builder.fptrunc(register, kind)
    wholes = builder.fptosi(register, ir.VectorType(ir.IntType(32), WIDTH))
    return (builder.zext if table.dtype.bitwidth > 32 else builder.trunc)(wholes, kind)


def _places(starts: Any, lane: Any, column: Any) -> list[Any]:
    return [Index(starts.builder, starts.load(lane + i, 1)) + column for i in range(WIDTH)]


@effect
def _prefetch(table: Any, starts: Any, lane: Any, column: Any) -> None:
    for place in _places(starts, lane, column):
        prefetch(table, place)


def _taker(n: int) -> Any:
    """A primitive that copies n columns of WIDTH rows from a table into a tile."""

    @effect
    def take(table: Any, starts: Any, lane: Any, column: Any, tile: Any, pitch: Any) -> None:
        runs = [table.load(place, n) for place in _places(starts, lane, column)]
        registers = [_doubles(table, _joined(table.builder, runs[i::n])) for i in range(n)]
        for i, register in enumerate(transposed(table.builder, registers)):
            tile.store((column + i) * pitch + lane, register)

    return take


def _putter(n: int, adds: bool) -> Any:
    """A primitive that stores n columns of WIDTH lanes in a table, or with `adds` adds them."""

    @effect
    def put(table: Any, starts: Any, lane: Any, column: Any, tile: Any) -> None:
        builder = table.builder
        columns = [_items(table, tile.load((column + i) * LANES + lane)) for i in range(n)]
        registers = transposed(builder, columns)
        for i, place in enumerate(_places(starts, lane, column)):
            run = permuted(builder, registers[i % n], range(i - i % n, i - i % n + n))
            table.store(place, builder.fadd(table.load(place, n), run) if adds else run)

    return put


_take_one, _take_two, _take_many = map(_taker, (1, 2, _MANY))
_put_two, _put_many = (_putter(n, adds=False) for n in (2, _MANY))
_add_two, _add_many = (_putter(n, adds=True) for n in (2, _MANY))


@inline
def rows_to_lanes(
    table: Any, starts: Ints, columns: int, tile: Floats, pitch: int = LANES, ahead: int = 0
) -> None:
    """tile[j * pitch + lane] = table[starts[lane] + j] for j < columns, from any type of number.

    With `ahead`, the items that many places further along each row are prefetched.
    """
    most = columns & -_MANY
    for lane in range(0, LANES, WIDTH):
        for j in range(0, most, _MANY):
            if ahead:
                _prefetch(table, starts, lane, j + ahead)
            _take_many(table, starts, lane, j, tile, pitch)
        if columns & (_MANY - 2):
            _take_two(table, starts, lane, most, tile, pitch)
        if columns & 1:
            _take_one(table, starts, lane, columns - 1, tile, pitch)


@inline
def lanes_to_rows(table: Any, starts: Ints, columns: int, tile: Floats, lane: int) -> None:
    """The reverse of `rows_to_lanes`, for the WIDTH lanes from `lane` on. `columns` is over 1."""
    most = columns & -_MANY
    for j in range(0, most, _MANY):
        _put_many(table, starts, lane, j, tile)
    for j in range(most, columns, 2):
        _put_two(table, starts, lane, min(j, columns - 2), tile)


@inline
def add_lanes_to_rows(table: Floats, starts: Ints, columns: int, tile: Floats) -> None:
    """table[starts[lane] + j] += tile[j][lane], for an even number of columns."""
    most = columns & -_MANY
    for lane in range(0, LANES, WIDTH):
        for j in range(0, most, _MANY):
            _add_many(table, starts, lane, j, tile)
        if most < columns:
            _add_two(table, starts, lane, most, tile)
