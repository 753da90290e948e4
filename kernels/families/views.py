"""`Observed` as traced kernels see it: views that are indexed like NumPy's arrays."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import FunctionType, SimpleNamespace
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..machine.cpu import LANES, WIDTH
from ..machine.jit import Callback
from ..machine.loops import Integer, Variable, span
from ..machine.simd import load_registers, store_registers
from ..machine.tracing import REGISTER, Index, Memory, Vector, broadcast, first_of, shuffle
from .layout import Layout
from .protocol import Observed


@dataclass(frozen=True)
class View:
    """A strided view of memory, each of whose items is `item` consecutive doubles.

    An item is a row, a register, or one number, which is read into every lane.
    """

    memory: Memory
    offset: Any
    strides: tuple[Any, ...]
    item: int

    # Python would otherwise iterate by indexing for ever, as the length is known only at run time.
    __iter__ = None

    def _place(self, index: Any) -> tuple[Any, tuple[Any, ...]]:
        index = index if isinstance(index, tuple) else (index,)
        if len(index) > len(self.strides):
            raise IndexError(f"{len(index)} indices for a view of {len(self.strides)} dimensions")
        offset = self.offset + sum(i * stride for i, stride in zip(index, self.strides))
        return Index(self.memory.builder, offset.value), self.strides[len(index) :]

    def __getitem__(self, index: Any) -> Any:
        builder, (at, strides) = self.memory.builder, self._place(index)
        if strides:
            return replace(self, offset=Integer(builder, at.value), strides=strides)
        if self.item == 1:
            return Vector(builder, [broadcast(builder, self.memory.load(at, 1))])
        return load_registers(self.memory, at, range(0, self.item, WIDTH))

    def __setitem__(self, index: Any, x: Vector) -> None:
        at, _ = self._place(index)
        if self.item == 1:
            self.memory.store(at, first_of(x.builder, x.registers[0]))
        else:
            store_registers(self.memory, at, x)

    def whole(self, index: Any) -> Integer:
        """An integer that was stored as `bits`."""
        builder, number = self.memory.builder, self.memory.load(self._place(index)[0], 1)
        return Integer(builder, builder.bitcast(number, cgutils.intp_t))

    def at_lane(self, lane: Any, item: int = 1) -> "View":
        """Only one lane of each item, or `item` lanes."""
        return replace(self, offset=self.offset + lane, item=item)

    def gathered(self, indices: Sequence[Any]) -> Vector:
        """A vector of the numbers at these indices of a flat view, one in each lane."""
        builder, registers = self.memory.builder, []
        for first in range(0, len(indices), WIDTH):
            register = ir.Constant(REGISTER, None)
            for lane, index in enumerate(indices[first : first + WIDTH]):
                number = self.memory.load(self._place(index)[0], 1)
                register = builder.insert_element(register, number, cgutils.int32_t(lane))
            registers.append(register)
        return Vector(builder, registers)

    def collect(self, first: Any, totals: Sequence[Variable]) -> None:
        """Add the sum over the lanes of each totals[n] to self[first + n], in a flat view."""
        builder, (at, _) = self.memory.builder, self._place(first)
        registers = [total.value.registers[0] for total in totals]
        for distance in (1 << level for level in range(WIDTH.bit_length() - 1)):
            own = [i + WIDTH * bool(i & distance) for i in range(WIDTH)]
            partners = [i ^ distance for i in own]
            registers = [
                builder.fadd(shuffle(builder, a, b, own), shuffle(builder, a, b, partners))
                for a, b in zip(registers[::2], registers[1::2] or registers)
            ]
        n, (sums,) = len(totals), registers
        sums = shuffle(builder, sums, sums, range(n)) if n > 1 else first_of(builder, sums)
        self.memory.store(at, builder.fadd(self.memory.load(at, n), sums))


def integer(x: Vector) -> Integer:
    """The first lane as an integer. It must hold a whole number."""
    return Integer(x.builder, x.builder.fptosi(first_of(x.builder, x.registers[0]), cgutils.intp_t))


def integers(x: Vector) -> list[Integer]:
    """Each lane as an integer. They must hold whole numbers under 2**31."""
    builder = x.builder
    wholes = (builder.fptosi(r, ir.VectorType(cgutils.int32_t, WIDTH)) for r in x.registers)
    lanes = (builder.extract_element(r, cgutils.int32_t(i)) for r in wholes for i in range(WIDTH))
    return [Integer(builder, builder.zext(lane, cgutils.intp_t)) for lane in lanes]


def bits(n: Integer) -> Vector:
    """The integer's bit pattern in every lane, so that it can be stored among doubles."""
    return Vector(n.builder, [broadcast(n.builder, n.builder.bitcast(n.value, ir.DoubleType()))])


def real(n: Integer) -> Vector:
    """The integer's value as a double, in every lane."""
    return Vector(n.builder, [broadcast(n.builder, n.builder.sitofp(n.value, ir.DoubleType()))])


@dataclass
class Cursor:
    """A cursor in a flat array, from which C-ordered arrays are taken one after another."""

    memory: Memory
    offset: Integer

    def take(self, *shape: Any, item: int = 1) -> View:
        """A view of the next array, of this shape. The cursor moves past it."""
        strides = [item]
        for length in reversed(shape):
            strides.insert(0, strides[0] * length)
        view = View(self.memory, self.offset, tuple(strides[1:]), item)
        self.offset = self.offset + strides[0]
        return view

    def take_all(self, layout: Layout, **lengths: Any) -> SimpleNamespace:
        views = {}
        for name, shape in layout.shapes(lengths).items():
            is_register = layout.arrays[name].endswith("W")
            views[name] = self.take(*shape[:-1], item=WIDTH) if is_register else self.take(*shape)
        return SimpleNamespace(**views)


@dataclass(frozen=True)
class Block:
    """See `Observed`. `features[s, d]`, `likelihoods[s, i]` and `posteriors[s, i]` are rows."""

    n_states: Integer
    width: Integer
    size: Integer
    steps: Integer
    missing: Integer
    features: View
    likelihoods: View
    posteriors: View
    table: Cursor
    sums: Cursor
    scratch: Cursor

    def branch(self) -> "Block":
        """A copy with its own cursors, so that taking arrays from it does not move this block's."""
        cursors = {name: replace(getattr(self, name)) for name in ("table", "sums", "scratch")}
        return replace(self, **cursors)

    def take_table(self, layout: Layout, **lengths: Any) -> SimpleNamespace:
        """A view of each array. K is `n_states` and D is `width`, unless they are given."""
        return self.table.take_all(layout, **{"K": self.n_states, "D": self.width, **lengths})

    def take_sums(self, layout: Layout, **lengths: Any) -> SimpleNamespace:
        return self.sums.take_all(layout, **{"K": self.n_states, "D": self.width, **lengths})

    def constant(self, number: float, item: int = LANES) -> Vector:
        return Vector(self.steps.builder, [REGISTER([number] * WIDTH)] * (item // WIDTH))

    def total(self, item: int = LANES) -> Variable:
        """An accumulator that starts at 0."""
        return Variable(self.constant(0.0, item))

    def registers(self, *views: View) -> Iterator[list[View]]:
        """Each step of the views, one register's worth of the lanes at a time."""
        lanes = Integer(self.steps.builder, cgutils.intp_t(LANES))
        for s in span(self.steps):
            for lane in span(0, lanes, WIDTH):
                yield [view.at_lane(lane, WIDTH)[s] for view in views]


def _block(context: Any, builder: Any, kind: Any, pointer: Any) -> Block:
    def field(name: str) -> Any:
        value = context.get_getattr(kind, name)(context, builder, kind, pointer, name)
        own = context.typing_context.resolve_getattr(kind, name)
        is_array = isinstance(own, types.Array)
        return Memory(context, builder, own, value) if is_array else Integer(builder, value)

    zero = Integer(builder, cgutils.intp_t(0))
    fields = {name: field(name) for name in ("n_states", "width", "size", "steps", "missing")}
    fields |= {name: Cursor(field(name), zero) for name in ("table", "sums", "scratch")}
    by_state = field("stride") * LANES, LANES
    return Block(
        **fields,
        features=View(field("features"), zero, (field("feature_stride") * LANES, LANES), LANES),
        likelihoods=View(field("likelihoods"), zero, by_state, LANES),
        posteriors=View(field("posteriors"), zero, by_state, LANES),
    )


_emit: Any = None


def _kernel(block: Observed) -> None:
    _emit(block)


def traced(function: Callable[[Block], None]) -> Callback:
    """A family's `fill` or `count`, from traced code."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        function(_block(context, builder, signature.args[0], args[0]))

    emit = intrinsic(lambda _, block: (types.void(block), codegen))
    # With the function's module as `__name__`, a change in that module invalidates the cached code.
    names = {"__name__": function.__module__, "_emit": emit}
    kernel = FunctionType(_kernel.__code__, names, function.__name__)
    kernel.__annotations__ = _kernel.__annotations__
    return Callback(kernel)
