"""Which arrays make up a family's table, its sums and so on. Python and the kernels read this."""

import inspect
import math
from collections import namedtuple
from collections.abc import Mapping
from functools import lru_cache
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from ..machine.cpu import WIDTH


class Layout:
    """Named C-ordered arrays, one after another in a flat one: `Layout(means="K, D", peaks="K")`.

    An axis is a number, or a name whose length is given later. A last axis W is one register.
    """

    def __init__(self, **arrays: str) -> None:
        self.arrays = arrays
        self.sized = lru_cache(64)(self._sized)

    def place(self, name: str) -> int:
        """The number of arrays before this one. If each is one number, that is its offset."""
        return list(self.arrays).index(name)

    def shapes(self, lengths: Mapping[str, Any]) -> dict[str, tuple[Any, ...]]:
        known = {"W": WIDTH, **lengths}
        return {
            name: tuple(int(axis) if axis.isdigit() else known[axis] for axis in axes.split(", "))
            for name, axes in self.arrays.items()
        }

    def _sized(self, **lengths: int) -> "Sized":
        return Sized(self.shapes(lengths))

    def viewer(self) -> Any:
        """A function for scalar kernels that splits a flat array, of any dtype, into these arrays.

        With `view = Layout(means="K, D").viewer()`, a kernel writes `view(flat, K=k, D=d).means`.
        """
        spelt = ", ".join(self.arrays.values()).split(", ")
        axes = [axis for axis in dict.fromkeys(spelt) if not axis.isdigit() and axis != "W"]
        views = namedtuple("Views", self.arrays)  # type: ignore[misc]
        ranks = [len(shape) for shape in self.shapes(dict.fromkeys(axes)).values()]

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            flat = context.make_array(signature.args[0])(context, builder, args[0])
            shapes, data, arrays = self.shapes(dict(zip(axes, args[1:]))), flat.data, []
            for kind, shape in zip(signature.return_type, shapes.values()):
                array, size = _view(context, builder, kind, data, shape)
                arrays.append(array)
                data = builder.gep(data, [size])
            return context.make_tuple(builder, signature.return_type, arrays)

        def typed(_: Any, flat: Any, *lengths: Any, **named: Any) -> Any:
            kinds = [types.Array(flat.dtype, rank, "C") for rank in ranks]
            result = types.BaseTuple.from_types(kinds, views)
            return result(flat, *[types.intp] * len(axes)), codegen

        # Numba puts keyword arguments in order by this signature.
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind) for name in ("_", "flat", *axes)]
        vars(typed)["__signature__"] = inspect.Signature(parameters)
        return intrinsic(typed)


def _view(context: Any, builder: Any, kind: Any, data: Any, shape: tuple[Any, ...]) -> Any:
    """A C-ordered array at `data`, and its size. A length is a number or an LLVM value."""
    lengths = [cgutils.intp_t(n) if isinstance(n, int) else n for n in shape]
    itemsize = cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    size, strides = cgutils.intp_t(1), list[Any]()
    for length in reversed(lengths):
        strides.insert(0, builder.mul(size, itemsize))
        size = builder.mul(size, length)
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array, data=data, shape=lengths, strides=strides, itemsize=itemsize, meminfo=None
    )
    return array._getvalue(), size


class Sized:
    """A layout whose lengths are known."""

    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        edges = list(accumulate(map(math.prod, shapes.values()), initial=0))
        self.shapes, self.size = tuple(shapes.values()), edges[-1]
        self._places = dict(zip(shapes, zip(map(slice, edges, edges[1:]), self.shapes)))

    def pack(self, **arrays: Any) -> NDArray[np.float64]:
        flat = np.concatenate([arrays[name] for name in self._places], axis=None, dtype=np.float64)
        assert flat.size == self.size
        return flat

    def arrays(self, flat: NDArray[np.float64]) -> list[NDArray[np.float64]]:
        return [flat[at].reshape(shape) for at, shape in self._places.values()]

    def split(self, flat: NDArray[np.float64]) -> SimpleNamespace:
        places = self._places.items()
        return SimpleNamespace(**{name: flat[at].reshape(shape) for name, (at, shape) in places})
