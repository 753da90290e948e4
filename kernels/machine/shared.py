"""Kernels and structs that both Python and other kernels use."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numba
from numba import types
from numba.extending import intrinsic

from .jit import Entry, kernel
from .structs import _array

# Python passes a struct as a tuple of its fields. Kernels may assign to those fields, which a type
# checker would not allow of a NamedTuple.
if TYPE_CHECKING:
    Struct = object
else:
    Struct = NamedTuple


class SharedKernel(Entry):
    """Python calls it as an `Entry`. A kernel that calls it gets it compiled in, as a `kernel`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._helper = kernel(function)

    @property
    def _numba_type_(self) -> Any:
        return numba.typeof(self._helper)


@intrinsic
def part_of(_: Any, array: Any, start: Any, size: Any) -> Any:
    """array[start : start + size], without the many branches of a slice."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        return _array(context, builder, array, data, args[2])

    return array(array, types.intp, types.intp), codegen
