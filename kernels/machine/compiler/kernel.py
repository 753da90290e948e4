"""Where a kernel's machine code comes from: the cache, or else the compiler."""

import sys
from collections.abc import Callable
from functools import cache as once
from types import FunctionType
from typing import Any

from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock

from . import cache, pipeline, terminal

KERNELS: dict[tuple[str, str], "Compilable"] = {}
"""Every `Compilable` that has been imported, by its module and name."""

_NO_CACHE = "To cache them, set NUMBA_CACHE_DIR to a folder that can be written."


class Compilable:
    """A function that becomes machine code of its own, once for each variant."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function, self._options = function, options
        self.name = function.__module__, function.__name__
        self.loaded: dict[Any, CompileResult] = {}
        KERNELS[self.name] = self

    def signature(self, variant: Any) -> Any:
        raise NotImplementedError

    def key(self, variant: Any) -> str | None:
        return cache.key(*self.name, (variant, self._options))

    @global_compiler_lock
    def machine_code(self, variant: Any) -> CompileResult:
        if variant not in self.loaded:
            self.loaded[variant] = self._fetch(variant)
        return self.loaded[variant]

    def _fetch(self, variant: Any) -> CompileResult:
        key = self.key(variant)
        if key and (content := cache.load(key)):
            return pipeline.loads(content)
        _say_compiling()
        return self.build(variant)

    @global_compiler_lock
    def build(self, variant: Any) -> CompileResult:
        """Compile the kernel, and save it in the cache if that is possible."""
        function, key = self.function, self.key(variant)
        copy = FunctionType(function.__code__, function.__globals__, function.__name__)
        # A unique name keeps its symbols from clashing with those of other compiled code.
        copy.__qualname__ = key or function.__name__
        result = pipeline.build(copy, self.signature(variant), self._options)
        if key and (content := pipeline.dumps(result)):
            cache.save(key, content)
        return result


@once
def _say_compiling() -> None:
    if terminal.is_watched():
        outlook = "They will be cached." if cache.is_writable() else _NO_CACHE
        print(
            "fasthmm is compiling its kernels, which takes some seconds.", outlook, file=sys.stderr
        )
