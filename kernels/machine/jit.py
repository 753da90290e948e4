"""The JIT policy: every kernel is compiled, and cached, through this file.

There is no fastmath, which would break -inf and NaN, and no reference counting: kernels work in
memory that Python owns. They never raise; a `prange` worker's exception would be swallowed.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from types import FunctionType
from typing import Any, get_type_hints

import numba
from numba import types
from numba.core.caching import FunctionCache

from .structs import Pointer, numba_type

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_INTERNAL = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

kernel: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(**_INTERNAL)
"""For a function that only kernels call."""

inline: Callable[[Callable[..., Any]], Callable[..., Any]]
inline = numba.njit(**_INTERNAL, forceinline=True)
"""The same, for one that must melt into its caller's loop."""

macro: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(inline="always")
"""For a one-liner that returns an array, which Numba allows only with reference counting."""


@cache
def _source_hash(module_name: str) -> str:
    """A hash of a module and of all the kernel modules that it imports, directly or not."""
    module = sys.modules[module_name]
    source = Path(str(module.__file__)).read_text(encoding="utf-8")
    imports = re.findall(r"^from (\.+)([\w.]+) import", source, re.MULTILINE)
    names = [f"{module_name.rsplit('.', len(dots))[0]}.{name}" for dots, name in imports]
    return hashlib.sha256("".join([source, *map(_source_hash, names)]).encode()).hexdigest()[:10]


def _compile(decorator: Any, function: Any, variant: str, **options: Any) -> Any:
    # Numba's cache does not notice a change in a callee or a flag, so they go into the name.
    copy = FunctionType(function.__code__, function.__globals__, function.__name__)
    checked = "checked" if numba.config.BOUNDSCHECK else ""  # type: ignore[attr-defined]
    parts = (function.__name__, variant, checked, _source_hash(function.__module__))
    copy.__qualname__ = "_".join(filter(None, parts))
    try:
        FunctionCache(copy)
    except RuntimeError:  # no folder is writable
        return decorator(**options)(copy)
    return decorator(cache=True, **options)(copy)


class Callback:
    """A kernel that takes one struct and that other kernels `call` by its address."""

    def __init__(self, function: Callable[[Any], None]) -> None:
        self._function = function
        self._addresses: dict[Any, int] = {}
        self._alive: list[Any] = []

    def address(self, variant: Any = None) -> int:
        return self._addresses.get(variant) or self._compile(variant)

    def _compile(self, variant: Any) -> int:
        struct = next(iter(get_type_hints(self._function).values()))
        kind = numba.typeof(variant)
        decorator = partial(numba.cfunc, types.void(Pointer(struct, kind)))
        name = "" if variant is None else re.sub(r"\W", "", str(kind))
        self._alive.append(compiled := _compile(decorator, self._function, name, **_OPTIONS))
        return self._addresses.setdefault(variant, compiled.address)


class Entry:
    """A kernel that Python calls. It releases the GIL, and is compiled on first use.

    Its arguments must be exactly as annotated: checking them would double a small call's time.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function = function
        self._options = {**_OPTIONS, "nogil": True, "no_cfunc_wrapper": True, **options}

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        hints = get_type_hints(self._function, include_extras=True)
        signature = tuple(numba_type(hint) for name, hint in hints.items() if name != "return")
        self._dispatcher = _compile(numba.njit, self._function, "", **self._options)
        entry_point: Callable[..., Any] = self._dispatcher.compile(signature)
        return entry_point

    def __call__(self, *args: Any) -> Any:
        return self.compiled(*args)


parallel_entry = partial(Entry, parallel=True, _nrt=True)
