"""The types of the arrays that kernels take, and views of flat arrays that allocate nothing."""

from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox
from numpy.typing import NDArray

from .compiler.lowering import member, with_members

Floats = Annotated[NDArray[np.float64], types.float64[::1]]
Ints = Annotated[NDArray[np.intp], types.intp[::1]]
Indices = Annotated[NDArray[np.uint32], types.uint32[::1]]
Flags = Annotated[NDArray[np.bool_], types.boolean[::1]]


class _AnyArrayType(types.Array):
    """The Numba type of an array of any dtype and any strides."""

    def __init__(self, ndim: int) -> None:
        super().__init__(types.uint8, ndim, "A", name=f"any_array{ndim}")


register_model(_AnyArrayType)(models.ArrayModel)


@unbox(_AnyArrayType)
def _unbox_any(kind: Any, array: Any, c: Any) -> Any:
    """Convert a NumPy array without checking its item size, as Numba's own conversion would."""
    slot = cgutils.alloca_once(c.builder, c.context.get_value_type(kind))
    c.pyapi.numba_array_adaptor(array, c.builder.bitcast(slot, c.pyapi.voidptr))
    return NativeValue(c.builder.load(slot))


AnyTable = Annotated[NDArray[Any], _AnyArrayType(2)]
"""A 2-D array of which kernels use only the address, the shape, the strides and the item size."""
AnyArray = Annotated[NDArray[Any], _AnyArrayType(1)]
"""The 1-D counterpart of `AnyTable`."""


def flat_array(context: Any, builder: Any, kind: Any, data: Any, size: Any) -> Any:
    """Emit the Numba value of a flat array of `size` items at the pointer `data`."""
    itemsize = size.type(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    shape, strides = cgutils.pack_array(builder, [size]), cgutils.pack_array(builder, [itemsize])
    members = {"nitems": size, "itemsize": itemsize, "shape": shape, "strides": strides}
    return with_members(context, builder, kind, data=data, **members)


@intrinsic
def rest(_: Any, array: Any, start: Any) -> Any:
    """array[start:], without the many branches of a slice."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, size = (member(context, builder, array, args[0], name) for name in ("data", "nitems"))
        data, size = builder.gep(data, [args[1]]), builder.sub(size, args[1])
        return flat_array(context, builder, array, data, size)

    return array(array, types.intp), codegen


@intrinsic
def part_of(_: Any, array: Any, start: Any, size: Any) -> Any:
    """array[start : start + size], without the many branches of a slice."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = builder.gep(member(context, builder, array, args[0], "data"), [args[1]])
        return flat_array(context, builder, array, data, args[2])

    return array(array, types.intp, types.intp), codegen


@intrinsic
def array_at(_: Any, address: Any, size: Any, dtype: Any) -> Any:
    """A flat array of `size` items that views the memory at `address`."""
    kind = types.Array(dtype.dtype, 1, "C")

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = builder.inttoptr(args[0], context.get_data_type(kind.dtype).as_pointer())
        return flat_array(context, builder, kind, data, args[1])

    return kind(types.intp, types.intp, dtype), codegen


@intrinsic(prefer_literal=True)
def zeroed(_: Any, size: Any, dtype: Any) -> Any:
    """An array of a few zeros on the caller's stack. Its size must be a constant."""
    kind = types.Array(dtype.dtype, 1, "C")

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        items = ir.ArrayType(context.get_data_type(kind.dtype), size.literal_value)
        slot = cgutils.alloca_once(builder, items, zfill=True)
        return flat_array(
            context, builder, kind, cgutils.gep_inbounds(builder, slot, 0, 0), args[0]
        )

    return kind(size, dtype), codegen
