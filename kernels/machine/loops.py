"""Loops, branches and variables for traced code, which runs once and emits LLVM instructions.

A loop is a generator. Its body is traced once for each item that it yields, so `groups` gives one
body for each size of register block, and a loop over plain Python numbers is unrolled.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .cpu import WIDTH, call_llvm
from .simd import fma
from .tracing import StandIn, Vector

BLOCK = 4 if WIDTH == 8 else 2
"""The side of a register block. BLOCK rows take half of the vector registers."""


def _value(n: Any) -> Any:
    return n.value if isinstance(n, Integer) else cgutils.intp_t(n)


def _arithmetic(instruction: str, *how: str) -> Callable[..., "Integer"]:
    def method(self: "Integer", other: Any) -> "Integer":
        emit = getattr(self.builder, instruction)
        return Integer(self.builder, emit(*how, self.value, _value(other)))

    return method


class Integer(StandIn):
    """The stand-in for an integer or a boolean that is known only at run time."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    __add__ = __radd__ = _arithmetic("add")
    __mul__ = __rmul__ = _arithmetic("mul")
    __sub__, __floordiv__ = _arithmetic("sub"), _arithmetic("udiv")
    __and__, __or__ = _arithmetic("and_"), _arithmetic("or_")
    __lt__, __gt__ = _arithmetic("icmp_signed", "<"), _arithmetic("icmp_signed", ">")
    __le__, __ge__ = _arithmetic("icmp_signed", "<="), _arithmetic("icmp_signed", ">=")
    __eq__ = _arithmetic("icmp_signed", "==")  # type: ignore[assignment]
    __ne__ = _arithmetic("icmp_signed", "!=")  # type: ignore[assignment]

    def choose(self, then: Any, otherwise: Any) -> "Integer":
        """`then if self else otherwise`."""
        return Integer(
            self.builder, self.builder.select(self.value, _value(then), _value(otherwise))
        )

    def at_most(self, other: "Integer") -> "Integer":
        return (self < other).choose(self, other)


class Variable(StandIn):
    """A mutable vector, which keeps its value from one iteration of a traced loop to the next."""

    def __init__(self, value: Vector) -> None:
        self._builder = value.builder
        self._slots = [cgutils.alloca_once(value.builder, r.type) for r in value.registers]
        self.set(value)

    @property
    def value(self) -> Vector:
        return Vector(self._builder, [self._builder.load(slot) for slot in self._slots])

    def set(self, value: Vector) -> None:
        for slot, register in zip(self._slots, value.registers, strict=True):
            self._builder.store(register, slot)

    def add(self, a: Any, b: Any = None) -> None:
        """Add a, or a * b."""
        self.set(self.value + a if b is None else fma(a, b, self.value))


def _forbid_unrolling(branch: Any) -> None:
    """Mark a loop as not to be unrolled by LLVM.

    LLVM's own unrolling triples the time to compile, and slows the short loops.
    """
    module = branch.module
    rule = module.add_metadata(["llvm.loop.unroll.disable"])
    loop = ir.values.MDValue(module, [], str(len(module.metadata)))
    loop.operands = (loop, rule)
    branch.set_metadata("llvm.loop", loop)


def span(start: Any, stop: Any = None, step: int = 1) -> Iterator[Any]:
    """A traced `range`, for a positive step. With Python ints as bounds it is unrolled."""
    start, stop = (0, start) if stop is None else (start, stop)
    if isinstance(start, int) and isinstance(stop, int):
        yield from range(start, stop, step)
        return
    builder = (stop if isinstance(stop, Integer) else start).builder
    with cgutils.for_range_slice(builder, *map(_value, (start, stop, step))) as (index, _):
        yield Integer(builder, index)
        last = builder.block
    _forbid_unrolling(last.terminator)


def groups(count: Any, size: int = BLOCK) -> Iterator[list[Any]]:
    """The numbers under `count` in lists of `size`, then of each smaller power of two.

    A `count` that is a Python int gives a single list.
    """
    if isinstance(count, int):
        yield list(range(count))
        return
    for first in span(0, count - (size - 1), size):
        yield [first + i for i in range(size)]
    while size := size // 2:
        with when((count & size) != 0):
            yield [(count & -2 * size) + i for i in range(size)]


def when(condition: Integer) -> AbstractContextManager[Any]:
    """A traced `if`: the body of `with when(condition):` runs only if the condition holds."""
    return condition.builder.if_then(condition.value)


def either(condition: Integer) -> Iterator[bool]:
    """Trace a body twice, once for each answer, so that Python's `if` can act on it."""
    with condition.builder.if_else(condition.value) as branches:
        for answer, branch in zip((True, False), branches):
            with branch:
                yield answer


def lanes_of(mask: Vector) -> Integer:
    """A bit for each lane where the mask holds."""
    builder, bits = mask.builder, cgutils.intp_t(0)
    for i, register in enumerate(mask.registers):
        own = builder.zext(builder.bitcast(register, ir.IntType(WIDTH)), bits.type)
        bits = builder.or_(bits, builder.shl(own, bits.type(i * WIDTH)))
    return Integer(builder, bits)


def each_lane(mask: Vector) -> Iterator[Integer]:
    """A traced loop over the lanes where the mask holds."""
    builder, bits = mask.builder, lanes_of(mask).value
    left = cgutils.alloca_once_value(builder, bits)
    for _ in span(Integer(builder, call_llvm(builder, "ctpop.i64", bits.type, bits))):
        rest = Integer(builder, builder.load(left))
        builder.store((rest & (rest - 1)).value, left)
        lane = call_llvm(builder, "cttz.i64", bits.type, rest.value, cgutils.true_bit)
        yield Integer(builder, lane)
