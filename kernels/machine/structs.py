"""Structs passed by pointer, and calls through function pointers.

Numba compiles a callee again inside each of its callers. Joining kernels by address instead
means that each is compiled once, whatever it is later combined with.

A struct is a class with annotated fields. A `ClassVar` field takes no room: it is a compile-time
constant, the struct's *variant*, so that one function gives a specialised kernel for each value.
"""

from functools import cache
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    NamedTuple,
    get_args,
    get_origin,
    get_type_hints,
)

from llvmlite import ir
from numba import types
from numba.core import cgutils, registry
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_cast,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)

from .arrays import flat_array
from .cpu import tagged

# Python passes a struct as a tuple of its fields. Kernels may assign to those fields, which a type
# checker would not allow of a NamedTuple.
if TYPE_CHECKING:
    Struct = object
else:
    Struct = NamedTuple

_SCALARS = {int: types.intp, float: types.float64, bool: types.boolean}


class Pointer(types.Type):
    """The Numba type of a pointer to a struct, for one variant."""

    def __init__(self, struct: Any, variant: Any = types.none) -> None:
        self.struct, self.variant = struct, variant
        super().__init__(f"{struct.__name__}_{variant}")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        """Allow a named tuple to be assigned to a field that is read by pointer."""
        is_value = getattr(other, "instance_class", None) is self.struct
        return Conversion.safe if is_value else None


@register_model(Pointer)
class _PointerModel(models.OpaqueModel):
    pass


def numba_type(annotation: Any) -> Any:
    """The Numba type of the value that Python passes. Nested named tuples are held by value."""
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    return types.BaseTuple.from_types(
        list(map(numba_type, _hints(annotation).values())), annotation
    )


def argument_type(annotation: Any) -> Any:
    """The Numba type that kernels see, in which a struct is a pointer."""
    kind = numba_type(annotation)
    return Pointer(kind.instance_class) if _is_struct(kind) else kind


@cache
def _hints(struct: type) -> dict[str, Any]:
    """The annotations of a struct's fields, without the variant."""
    hints = get_type_hints(struct, include_extras=True)
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}


@cache
def _fields(struct: type) -> dict[str, Any]:
    """The type of each field as kernels see it."""
    return {name: argument_type(hint) for name, hint in _hints(struct).items()}


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, types.BaseNamedTuple)


@cache
def _stored(struct: Any) -> dict[str, Any]:
    """The type of each field in memory. Only a named tuple holds other structs by value."""
    if issubclass(struct, tuple):
        return dict(zip(_hints(struct), numba_type(struct)))
    return _fields(struct)


@cache
def _layout(context: Any, struct: type) -> Any:
    return ir.LiteralStructType([context.get_value_type(t) for t in _stored(struct).values()])


@cache
def _places(struct: type) -> dict[str, tuple[int, Any]]:
    """Each field's offset in bytes, and its LLVM type.

    Fields are addressed by offset, since LLVM's own indexing would repeat the whole layout in the
    code of every access.
    """
    context = registry.cpu_target.target_context  # each function is compiled with a new copy
    layout = _layout(context, struct)
    return {
        name: (layout.get_element_offset(context.target_data, i), layout.elements[i])
        for i, name in enumerate(_stored(struct))
    }


def _field(context: Any, builder: Any, kind: Pointer, pointer: Any, name: str) -> Any:
    """A pointer to one field of a struct."""
    offset, field = _places(kind.struct)[name]
    return builder.bitcast(cgutils.gep_inbounds(builder, pointer, offset), field.as_pointer())


def _fill_in(struct: Any, pointer: Any, given: Any, c: Any) -> Any:
    """Copy a Python tuple into the struct at `pointer`. Returns whether it has the wrong form."""
    builder, python = c.builder, c.context.subtarget(enable_nrt=False).get_python_api(c.builder)
    readers = {
        types.intp: python.long_as_longlong,
        types.float64: python.float_as_double,
        types.boolean: lambda item: cgutils.is_not_null(builder, python.object_istrue(item)),
    }
    pointer, size = builder.bitcast(pointer, python.voidptr), python.tuple_size(given)
    is_wrong = builder.icmp_signed("!=", size, size.type(len(_stored(struct))))
    for i, (name, kind) in enumerate(_stored(struct).items()):
        item = python.tuple_getitem(given, i)
        field = _field(c.context, builder, Pointer(struct), pointer, name)
        if kind in readers:
            builder.store(readers[kind](item), field)
        elif _is_struct(kind):
            is_wrong = builder.or_(is_wrong, _fill_in(kind.instance_class, field, item, c))
        else:
            status = python.numba_array_adaptor(item, builder.bitcast(field, python.voidptr))
            is_wrong = builder.or_(is_wrong, cgutils.is_not_null(builder, status))
    return is_wrong


@unbox(Pointer)
def _unbox_struct(kind: Pointer, given: Any, c: Any) -> Any:
    """Copy Python's tuple into a struct on the stack, which lasts as long as the call.

    Numba would pass each field as an argument, which takes half a second to compile for a `Job`.
    """
    slot = cgutils.alloca_once(c.builder, _layout(c.context, kind.struct))
    is_wrong = _fill_in(kind.struct, slot, given, c)
    with c.builder.if_then(is_wrong, likely=False):
        c.pyapi.err_set_string("PyExc_TypeError", f"the tuple is not a {kind.struct.__name__}")
    return NativeValue(c.builder.bitcast(slot, cgutils.voidptr_t), c.pyapi.c_api_error())


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Pointer

    def generic_resolve(self, kind: Pointer, name: str) -> Any:
        if name in kind.struct.__annotations__:
            return _fields(kind.struct).get(name, kind.variant)
        return None


@lower_getattr_generic(Pointer)
def _get(context: Any, builder: Any, kind: Pointer, pointer: Any, name: str) -> Any:
    if name not in _fields(kind.struct):
        return context.get_dummy_value()
    field = _field(context, builder, kind, pointer, name)
    if _is_struct(_stored(kind.struct)[name]):
        return builder.bitcast(field, cgutils.voidptr_t)
    return tagged(builder.load(field), "field")


@lower_setattr_generic(Pointer)
def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, given = signature.args
    field, stored = _field(context, builder, kind, args[0], name), _stored(kind.struct)[name]
    if _is_struct(stored) and isinstance(given, Pointer):  # one struct within another is copied
        size = cgutils.intp_t(size_of(given.struct))
        cgutils.raw_memcpy(builder, field, args[1], size, 1)
    else:
        builder.store(context.cast(builder, args[1], given, stored), field)


@lower_cast(types.BaseNamedTuple, Pointer)
def _point_at(context: Any, builder: Any, given: Any, wanted: Any, value: Any) -> Any:
    return builder.bitcast(cgutils.alloca_once_value(builder, value), cgutils.voidptr_t)


def allocator(struct: type) -> Any:
    """A function for kernels that makes a zeroed `struct` on the caller's stack."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        slot = cgutils.alloca_once(builder, _layout(context, struct), zfill=True)
        return builder.bitcast(slot, cgutils.voidptr_t)

    return intrinsic(lambda _: (Pointer(struct)(), codegen))


def viewer(struct: type) -> Any:
    """A function for kernels that gives the `struct` at an address."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return intrinsic(lambda _, address: (Pointer(struct)(types.intp), codegen))


@cache
def size_of(struct: type) -> int:
    """The size of a struct in bytes."""
    context = registry.cpu_target.target_context
    return int(context.get_abi_sizeof(_layout(context, struct)))


@intrinsic
def address_of(_: Any, value: Any) -> Any:
    """The address of a struct, or of a copy of a named tuple on the caller's stack."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_struct = isinstance(value, Pointer)
        pointer = args[0] if is_struct else cgutils.alloca_once_value(builder, args[0])
        return builder.ptrtoint(pointer, cgutils.intp_t)

    return types.intp(value), codegen


@intrinsic
def call(_: Any, address: Any, struct: Any) -> Any:
    """Call the `Callback` at `address` on a struct, or on the address of one."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [args[1].type])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), [args[1]])

    return types.void(types.intp, struct), codegen


@intrinsic
def reserve(_: Any, struct: Any, size: Any, dtype: Any) -> Any:
    """Take an array of 8-byte items at `struct.free_address`.

    That address then advances past the array, by a whole number of cache lines.
    """
    kind = types.Array(dtype.dtype, 1, "C")

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        free, integer = _field(context, builder, struct, args[0], "free_address"), args[1].type
        address = builder.load(free)
        padded = builder.and_(builder.add(args[1], integer(7)), integer(-8))
        builder.store(builder.add(address, builder.mul(padded, integer(8))), free)
        data = builder.inttoptr(address, context.get_data_type(kind.dtype).as_pointer())
        return flat_array(context, builder, kind, data, args[1])

    return kind(struct, types.intp, dtype), codegen
