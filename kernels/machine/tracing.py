"""Vector primitives for kernels, written as plain Python.

A function under `primitive` runs once, at compile time, on stand-ins that emit LLVM instructions.
It always inlines, costs Numba almost nothing to compile, and other primitives can call it.
"""

import operator
from collections.abc import Callable
from copy import copy
from typing import Any, NoReturn, TypeVar

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from .cpu import WIDTH, call_llvm, tagged

REGISTER = ir.VectorType(ir.DoubleType(), WIDTH)
_Function = TypeVar("_Function", bound=Callable[..., Any])


class VectorType(types.Type):
    """Numba's type for `size` registers of doubles or, with `is_mask`, of comparison results."""

    def __init__(self, size: int, is_mask: bool = False) -> None:
        self.size, self.is_mask = size, is_mask
        super().__init__(f"{'Mask' if is_mask else 'Vector'}{size}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        register = ir.VectorType(ir.IntType(1), WIDTH) if kind.is_mask else REGISTER
        super().__init__(manager, kind, ir.ArrayType(register, kind.size))


class ConstantType(types.Type):
    """A Python value that is known at compile time. Primitives receive the value itself."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(str(value))


register_model(ConstantType)(models.OpaqueModel)


def each(emit: Callable[..., Any], *operands: "Vector | float") -> "Vector":
    """Apply `emit(builder, *registers)` register by register. A shorter operand is repeated."""
    builder = next(x.builder for x in operands if isinstance(x, Vector))
    columns = [
        x.registers if isinstance(x, Vector) else [ir.Constant(REGISTER, [float(x)] * WIDTH)]
        for x in operands
    ]
    rows = ([c[i % len(c)] for c in columns] for i in range(max(map(len, columns))))
    return Vector(builder, [emit(builder, *row) for row in rows])


def _operator(instruction: str, *how: str) -> Callable[..., "Vector"]:
    return lambda *xs: each(lambda builder, *r: getattr(builder, instruction)(*how, *r), *xs)


def _reflected(method: Callable[..., "Vector"]) -> Callable[..., "Vector"]:
    return lambda self, other: method(other, self)


class StandIn:
    """A value that is known only at run time, while code is being traced."""

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"this {type(self).__name__} has no value until the kernel runs, so Python's `if`, "
            "`and`, `or`, `min` and `max` cannot look at it. Use `when` or `either` for an "
            "Integer, and `where` for a Vector"
        )


class Vector(StandIn):
    """The compile-time stand-in for a value of `VectorType`."""

    def __init__(self, builder: Any, registers: list[Any]) -> None:
        self.builder, self.registers = builder, registers

    __add__, __sub__ = _operator("fadd"), _operator("fsub")
    __mul__, __truediv__ = _operator("fmul"), _operator("fdiv")
    __radd__, __rsub__ = _reflected(__add__), _reflected(__sub__)
    __rmul__, __rtruediv__ = _reflected(__mul__), _reflected(__truediv__)
    __lt__, __le__ = _operator("fcmp_ordered", "<"), _operator("fcmp_ordered", "<=")
    __gt__, __ge__ = _operator("fcmp_ordered", ">"), _operator("fcmp_ordered", ">=")
    __eq__ = _operator("fcmp_ordered", "==")  # type: ignore[assignment]
    __ne__ = _operator("fcmp_unordered", "!=")  # type: ignore[assignment]
    __and__, __or__ = _operator("and_"), _operator("or_")


class Index(StandIn):
    """The stand-in for an integer."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    @classmethod
    def constant(cls, builder: Any, number: int) -> "Index":
        return cls(builder, cgutils.intp_t(number))

    def _apply(self, emit: Any, other: "Index | int") -> "Index":
        value = other.value if isinstance(other, Index) else self.value.type(other)
        return Index(self.builder, emit(self.value, value))

    def __add__(self, other: "Index | int") -> "Index":
        return self._apply(self.builder.add, other)

    def __mul__(self, other: "Index | int") -> "Index":
        return self._apply(self.builder.mul, other)


class Memory:
    """The stand-in for a flat array. NUMBA_BOUNDSCHECK=1 checks both ends of every access."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder, self.dtype = context, builder, kind.dtype
        self._array = context.make_array(kind)(context, builder, value)
        self._is_checked = config.BOUNDSCHECK  # type: ignore[attr-defined]

    def unchecked(self) -> "Memory":
        """The same array, for an access that is meant to reach outside it."""
        other = copy(self)
        other._is_checked = False
        return other

    def _pointer(self, at: Index, count: int) -> Any:
        if self._is_checked:
            for end in (at, at + (count - 1)):
                cgutils.do_boundscheck(self.context, self.builder, end.value, self._array.nitems)
        item = self.context.get_data_type(self.dtype)
        kind = ir.VectorType(item, count) if count > 1 else item
        return self.builder.bitcast(
            self.builder.gep(self._array.data, [at.value]), kind.as_pointer()
        )

    def load(self, at: Index, count: int = WIDTH) -> Any:
        """Load `count` consecutive items as a vector, or as a scalar if `count` is 1."""
        return tagged(self.builder.load(self._pointer(at, count), align=1), "vector")

    def address(self, at: Index) -> Any:
        item = self.builder.gep(self._array.data, [at.value])
        return self.builder.bitcast(item, cgutils.voidptr_t)

    def store(self, at: Index, value: Any) -> None:
        """Store the value's bits at `at`, without conversion to the array's type."""
        pointer = self._pointer(at, getattr(value.type, "count", 1))
        bits = self.builder.bitcast(value, pointer.type.pointee)
        tagged(self.builder.store(bits, pointer, align=1), "vector")


def first_of(builder: Any, register: Any) -> Any:
    return builder.extract_element(register, ir.IntType(32)(0))


def shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    picks = list(picks)
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks)
    return builder.shuffle_vector(first, second, mask)


def permuted(builder: Any, register: Any, picks: Any) -> Any:
    return shuffle(builder, register, register, picks)


def transposed(builder: Any, registers: list[Any]) -> list[Any]:
    """Transpose each n x n block of n registers."""
    for bit in (1, 2)[: len(registers) // 2]:
        low = [i - bit + WIDTH if i & bit else i for i in range(WIDTH)]
        high = [i + WIDTH if i & bit else i + bit for i in range(WIDTH)]
        registers = [
            shuffle(builder, registers[i & ~bit], registers[i | bit], high if i & bit else low)
            for i in range(len(registers))
        ]
    return registers


def broadcast(builder: Any, number: Any) -> Any:
    register = builder.insert_element(ir.Constant(REGISTER, None), number, ir.IntType(32)(0))
    return permuted(builder, register, [0] * WIDTH)


def _stand_in(context: Any, builder: Any, kind: Any, value: Any, broadcasts_integers: bool) -> Any:
    if isinstance(kind, VectorType):
        return Vector(builder, cgutils.unpack_tuple(builder, value, kind.size))
    if isinstance(kind, ConstantType):
        return kind.value
    if isinstance(kind, types.Array):
        return Memory(context, builder, kind, value)
    if isinstance(kind, types.Integer) and not broadcasts_integers:
        return Index(builder, context.cast(builder, value, kind, types.intp))
    return Vector(builder, [broadcast(builder, context.cast(builder, value, kind, types.float64))])


def primitive(
    returns: Callable[..., Any], broadcasts_integers: bool = False, patterns: Any = None
) -> Callable[[_Function], _Function]:
    """A decorator that makes a traced function callable from kernels.

    `returns(*argument_types)` gives the result's type, or None to refuse those arguments. With
    `broadcasts_integers`, an integer argument is broadcast to a `Vector`, as floats always are,
    instead of becoming an `Index`. `patterns` lists the argument types to register for; by default,
    any.
    """

    def register(function: _Function) -> _Function:
        class Template(AbstractTemplate):
            key = function

            def generic(self, args: Any, keywords: Any) -> Any:
                args = [types.unliteral(arg) for arg in args]
                result = returns(*args)
                return None if result is None else result(*args)

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = zip(signature.args, args, strict=True)
            result = function(
                *(_stand_in(context, builder, *p, broadcasts_integers) for p in pairs)
            )
            if isinstance(result, Vector):
                registers = result.registers * (signature.return_type.size // len(result.registers))
                return cgutils.pack_array(builder, registers)
            return context.get_dummy_value() if result is None else result

        infer_global(function, types.Function(Template))
        for pattern in patterns or [(types.VarArg(types.Any),)]:
            lower_builtin(function, *pattern)(lower)
        return function

    return register


def _widest(*args: Any, is_mask: bool = False) -> VectorType | None:
    sizes = [arg.size for arg in args if isinstance(arg, VectorType)]
    return VectorType(max(sizes), is_mask) if sizes else None


def _widest_mask(*args: Any) -> VectorType | None:
    return _widest(*args, is_mask=True)


lanewise = primitive(_widest, broadcasts_integers=True)
"""For a formula that treats every lane alike. Numbers stand for the same value in each lane."""

effect = primitive(lambda *_: types.void)
"""For a primitive that only writes to memory."""


@effect
def prefetch(array: Any, at: Any) -> None:
    """Start fetching array[at]. It never faults, even outside the array."""
    read, to_l1, data = map(ir.IntType(32), (0, 3, 1))
    call_llvm(array.builder, "prefetch.p0", ir.VoidType(), array.address(at), read, to_l1, data)


_OPERANDS = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
for _name in ("add", "sub", "mul", "truediv"):
    primitive(_widest, True, _OPERANDS)(getattr(operator, _name))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "and_", "or_"):
    primitive(_widest_mask, True, _OPERANDS)(getattr(operator, _name))
