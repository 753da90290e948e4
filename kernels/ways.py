"""The ways to run a recursion: an algebra, and a layout of its numbers in registers.

Each recursion is written once, over *blocks* and *rows*, and compiled for each `Way` it meets.
A row holds one number for each sequence of a tile; a block holds `states` rows. With LANES
sequences in a tile the vectors run across sequences; with one, they run across states, and a
block of fewer than WIDTH states repeats to fill its register.
"""

import math
from typing import Any, NamedTuple

from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, typeof_impl

from .machine.cpu import WIDTH
from .machine.simd import fold_all, fold_registers, load_registers, maximum, store_registers
from .machine.tracing import (
    ConstantType,
    Vector,
    VectorType,
    broadcast,
    effect,
    first_of,
    picked,
    primitive,
    transposed,
)

SCALED, LOG, MAX = range(3)
"""Rescaled probabilities; their logarithms; logarithms with max in place of the sum (Viterbi)."""


class Way(NamedTuple):
    algebra: int
    states: int
    lanes: int
    varying: bool = False
    """Whether each sequence has its own transitions at each step."""
    held: bool = False
    """Whether one block is a lone sequence's whole vector, which then stays in registers."""
    narrow: bool = False
    """Whether a row is only one register's worth of the lanes."""

    def __str__(self) -> str:
        algebra = ("scaled", "log", "max")[self.algebra]
        flags = "v" * self.varying + "h" * self.held + "n" * self.narrow
        return f"{algebra}{self.states}x{self.lanes}{flags}"

    @property
    def zero(self) -> float:
        return 0.0 if self.algebra == SCALED else -math.inf

    @property
    def one(self) -> float:
        return 1.0 if self.algebra == SCALED else 0.0

    @property
    def row_size(self) -> int:
        return 1 if self.lanes == 1 or self.narrow else self.lanes // WIDTH

    @property
    def block_size(self) -> int:
        return -(-self.states // WIDTH) if self.lanes == 1 else self.states * self.row_size


typeof_impl.register(Way)(lambda way, _: ConstantType(way))


@infer_getattr
class _Attributes(AttributeTemplate):
    key = ConstantType

    def generic_resolve(self, kind: ConstantType, name: str) -> Any:
        return types.float64 if isinstance(getattr(kind.value, name), float) else types.intp


@lower_getattr_generic(ConstantType)
def _get(context: Any, builder: Any, kind: ConstantType, value: Any, name: str) -> Any:
    result = context.typing_context.resolve_getattr(kind, name)
    return context.get_constant(result, getattr(kind.value, name) + 0)  # a bool as an integer


def _a_row(way: ConstantType, *_: Any) -> VectorType:
    return VectorType(way.value.row_size)


def a_block(way: ConstantType, *_: Any) -> VectorType:
    return VectorType(way.value.block_size)


@primitive(lambda way: ConstantType(way.value._replace(narrow=True)))
def narrowed(way: Way) -> Any:
    """The same way on WIDTH lanes at a time, which leaves registers for several blocks."""


@primitive(_a_row, numbers_spread=True)
def row_of(way: Way, number: Any) -> Any:
    return number


@primitive(a_block, numbers_spread=True)
def block_of(way: Way, number: Any) -> Any:
    return number


@primitive(_a_row)
def load_row(way: Way, array: Any, row: Any) -> Any:
    if way.lanes == 1:
        return Vector(array.builder, [broadcast(array.builder, array.load(row, 1))])
    return load_registers(array, row * way.lanes, range(0, way.row_size * WIDTH, WIDTH))


@effect
def store_row(way: Way, array: Any, row: Any, x: Any) -> None:
    if way.lanes == 1:
        array.store(row, first_of(x.builder, x.registers[0]))
    else:
        store_registers(array, row * way.lanes, x)


@primitive(a_block)
def load_block(way: Way, array: Any, row: Any) -> Any:
    if way.states * way.lanes < WIDTH:
        states = array.load(row, way.states)
        picks = (i % way.states for i in range(WIDTH))
        return Vector(array.builder, [picked(array.builder, states, picks)])
    if way.lanes == 1:
        return load_registers(array, row, range(0, way.states, WIDTH))
    offsets = (i * way.lanes + r * WIDTH for i in range(way.states) for r in range(way.row_size))
    return load_registers(array, row * way.lanes, offsets)


@effect
def store_block(way: Way, array: Any, row: Any, x: Any) -> None:
    if way.states * way.lanes < WIDTH:
        array.store(row, picked(x.builder, x.registers[0], range(way.states)))
    else:
        store_registers(array, row * way.lanes, x)


def held_row(way: Way, x: Vector, state: int) -> Vector:
    """One row of a held block."""
    register = x.registers[state // WIDTH]
    picks = (i - i % way.states + state % WIDTH for i in range(WIDTH))
    return Vector(x.builder, [picked(x.builder, register, picks)])


@primitive(a_block)
def spread(way: Way, array: Any, at: Any) -> Any:
    """A block from one number for each state, the same for every sequence."""
    if way.lanes == 1:
        return load_block(way, array, at)
    numbers = [broadcast(array.builder, array.load(at + i, 1)) for i in range(way.states)]
    return Vector(array.builder, [number for number in numbers for _ in range(way.row_size)])


@primitive(a_block)
def load_weights(way: Way, weights: Any, link: Any) -> Any:
    """The transition probabilities of one link: from one state to a block of states."""
    return (load_block if way.varying else spread)(way, weights, link * way.states)


@effect
def collect(way: Way, array: Any, at: Any, x: Any) -> None:
    """The reverse of `spread`: add each state's sum over the sequences to the array."""
    if way.lanes == 1:
        store_block(way, array, at, load_block(way, array, at) + x)
        return
    builder, size = x.builder, way.row_size
    rows = (Vector(builder, x.registers[i : i + size]) for i in range(0, len(x.registers), size))
    sums = [fold_registers(Vector.__add__, row).registers[0] for row in rows]
    for i in range(0, way.states, 2):  # two states share the work of adding up their lanes
        pairs = builder.fadd(*transposed(builder, sums[i : i + 2]))
        while (n := pairs.type.count // 2) > 1:
            pairs = builder.fadd(*(picked(builder, pairs, range(j, j + n)) for j in (0, n)))
        array.store(at + i, builder.fadd(array.load(at + i, 2), pairs))


def _over_states(way: Way, combine: Any, x: Vector) -> Vector:
    if way.lanes == 1:
        return fold_all(combine, x, way.states)
    return fold_registers(combine, x, way.row_size)


@primitive(_a_row)
def peak_of(way: Way, x: Any) -> Any:
    return _over_states(way, maximum, x)


@primitive(_a_row)
def sum_of(way: Way, x: Any) -> Any:
    return _over_states(way, Vector.__add__, x)
