"""The JIT policy: every kernel is compiled, and cached, through this file.

There is no fastmath, which would break -inf and NaN, and no reference counting: kernels work in
memory that Python owns. They never raise; a `prange` worker's exception would be swallowed.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, get_type_hints

import numba
from numba import types

from .compiler.kernel import Compilable
from .compiler.pipeline import dispatcher
from .structs import Pointer, argument_type

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_INTERNAL = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

kernel: _Decorator = partial(dispatcher, **_INTERNAL)
"""The decorator for a function that only kernels call."""

inline: _Decorator = partial(dispatcher, **_INTERNAL, forceinline=True)
"""Like `kernel`, but the function is always inlined by LLVM, as a call inside a loop needs."""

macro: _Decorator = partial(dispatcher, inline="always")
"""Inlined by Numba itself. It is for a one-liner that returns an array, which Numba otherwise
allows only with reference counting."""


class Callback(Compilable):
    """A kernel that takes one struct and that other kernels `call` by its address."""

    def __init__(self, function: Callable[[Any], None]) -> None:
        super().__init__(function, {**_INTERNAL, "no_cfunc_wrapper": False})
        self._addresses: dict[Any, int] = {}

    def signature(self, variant: Any) -> Any:
        struct = next(iter(get_type_hints(self.function).values()))
        return types.void(Pointer(struct, numba.typeof(variant)))

    def address(self, variant: Any = None) -> int:
        """The address of the kernel for this variant. The first call loads or compiles it."""
        return self._addresses.get(variant) or self._find_address(variant)

    def _find_address(self, variant: Any) -> int:
        code = self.machine_code(variant)
        address = code.library.get_pointer_to_function(code.fndesc.llvm_cfunc_wrapper_name)
        return self._addresses.setdefault(variant, address)


class Entry(Compilable):
    """A kernel that Python calls. It releases the GIL, and is compiled on first use.

    Its arguments must be exactly as annotated: checking them would double a small call's time.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, {**_OPTIONS, "nogil": True, "no_cfunc_wrapper": True, **options})

    def signature(self, variant: None) -> Any:
        hints = get_type_hints(self.function, include_extras=True)
        return tuple(argument_type(hint) for name, hint in hints.items() if name != "return")

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        entry_point: Callable[..., Any] = self.machine_code(None).entry_point
        return entry_point

    def __call__(self, *args: Any) -> Any:
        return self.compiled(*args)


parallel_entry = partial(Entry, parallel=True, _nrt=True)


class SharedKernel(Entry):
    """A kernel that Python calls as an `Entry`, and that other kernels call as a `kernel`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._helper = kernel(function)

    @property
    def _numba_type_(self) -> Any:
        return numba.typeof(self._helper)
