"""Vectors with one float64 in each of LANES lanes.

They have `+ - * /`, comparisons that give masks, and `&` and `|` on masks. A *row* of an array is
LANES consecutive elements.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from .cpu import LANES, WIDTH, call_llvm
from .tracing import (
    REGISTER,
    Vector,
    VectorType,
    each,
    effect,
    first_of,
    lanewise,
    permuted,
    primitive,
)

ROW = VectorType(LANES // WIDTH)
INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)


def _llvm(name: str, *operands: Any) -> Vector:
    return each(lambda bd, *xs: call_llvm(bd, f"{name}.v{WIDTH}f64", REGISTER, *xs), *operands)


@primitive(lambda x: ROW, broadcasts_integers=True)
def splat(x: Any) -> Any:
    """A row with the number x in every lane."""
    return x


@lanewise
def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""
    return _llvm("fmuladd", a, b, c)


@lanewise
def floor(x: Any) -> Any:
    return _llvm("floor", x)


@lanewise
def where(mask: Any, then: Any, otherwise: Any) -> Any:
    return each(lambda builder, *xs: builder.select(*xs), mask, then, otherwise)


@lanewise
def maximum(a: Any, b: Any) -> Any:
    """The greater; b where either is NaN."""
    return where(a > b, a, b)


@lanewise
def minimum(a: Any, b: Any) -> Any:
    """The lesser; b where either is NaN."""
    return where(a < b, a, b)


def fold_registers(combine: Callable[..., Any], x: Vector, size: int = 1) -> Vector:
    """Combine x's consecutive groups of `size` registers into one group."""
    starts = range(0, len(x.registers), size)
    folded: Vector = reduce(combine, (Vector(x.builder, x.registers[i : i + size]) for i in starts))
    return folded


def fold_all(combine: Callable[..., Any], x: Vector, distinct: int = WIDTH) -> Vector:
    """Reduce all the lanes of x with `combine`, into every lane of one register.

    If the lanes repeat with the period `distinct`, only one period is reduced.
    """
    x = fold_registers(combine, x)
    for level in range(min(distinct, WIDTH).bit_length() - 1):
        (register,) = x.registers
        partners = permuted(x.builder, register, (i ^ 1 << level for i in range(WIDTH)))
        x = combine(x, Vector(x.builder, [partners]))
    return x


@primitive(lambda x: types.float64)
def lane_sum(x: Any) -> Any:
    return first_of(x.builder, fold_all(Vector.__add__, x).registers[0])


@primitive(lambda mask: types.boolean)
def any_lane(mask: Any) -> Any:
    bits = mask.builder.bitcast(fold_registers(Vector.__or__, mask).registers[0], ir.IntType(WIDTH))
    return mask.builder.icmp_unsigned("!=", bits, bits.type(0))


def load_registers(array: Any, at: Any, offsets: Any) -> Vector:
    return Vector(array.builder, [array.load(at + offset) for offset in offsets])


def store_registers(array: Any, at: Any, x: Vector) -> None:
    for i, register in enumerate(x.registers):
        array.store(at + i * WIDTH, register)


@primitive(lambda array, row: ROW)
def load(array: Any, row: Any) -> Any:
    return load_registers(array, row * LANES, range(0, LANES, WIDTH))


@effect
def store(array: Any, row: Any, x: Any) -> None:
    store_registers(array, row * LANES, x)


def on_bits(instruction: str, a: Any, b: Any) -> Vector:
    """An integer instruction on the bits of doubles. A Python int is a pattern of bits."""

    def emit(builder: Any, *registers: Any) -> Any:
        bits = (builder.bitcast(register, INTEGERS) for register in registers)
        pair = [
            ir.Constant(INTEGERS, [x] * WIDTH) if isinstance(x, int) else next(bits) for x in (a, b)
        ]
        return builder.bitcast(getattr(builder, instruction)(*pair), REGISTER)

    return each(emit, *(x for x in (a, b) if isinstance(x, Vector)))


@effect
def store_integers(array: Any, row: Any, x: Any) -> None:
    """Store whole numbers in 0..2**52 as integers, whatever the array's type."""
    bits = on_bits("and_", x + 2.0**52, 2**52 - 1)  # only AVX-512 can convert directly
    store_registers(array, row * LANES, bits)
