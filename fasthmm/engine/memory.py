"""Reuse of large arrays. The system takes longer to clear a new page than a kernel to fill it."""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from ..data.checks import Array
from ..data.limits import allocate

# In doubles. The C library recycles small blocks by itself.
_LEAST_ARENA, _LARGEST_KEPT_ARENA = 1 << 16, 10 << 20
_LEAST_KEPT_RESULT, _LARGEST_KEPT_RESULT = 2 << 20, 20 << 20

spare_arenas: list[Array] = []
_dropped_result: deque[Array] = deque(maxlen=1)


def aligned(size: int) -> Array:
    """Working memory of at least this size that starts on a cache line."""
    memory = allocate("the working memory", (size + 32,))
    return memory[-memory.ctypes.data % 64 // 8 :]


def new_arena(size: int) -> Array:
    return aligned(max(size, _LEAST_ARENA))


def take_arena() -> Array:
    try:
        return spare_arenas.pop()
    except IndexError:
        return new_arena(0)


def give_back(arena: Array) -> None:
    """Keep an arena for the next call, unless it is too large to hold on to."""
    if len(arena) <= _LARGEST_KEPT_ARENA:
        spare_arenas.append(arena)


def new_result(what: str, shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Return an uninitialised array. `what` names it in the error if memory runs out.

    It reuses the memory of the last large result that the user dropped, if the sizes are close.
    """
    size = math.prod(shape)
    if not _LEAST_KEPT_RESULT <= size <= _LARGEST_KEPT_RESULT:
        return allocate(what, shape, dtype)
    memory = np.empty(0)
    with suppress(IndexError):
        memory = _dropped_result.pop()
    if not size <= len(memory) <= 1.25 * size:
        memory = np.empty(size)
    # Every view of `root` keeps it alive, so the finalizer runs only when all are gone.
    root = np.frombuffer(memory.data, dtype, size)
    on_drop = weakref.finalize(root, _dropped_result.append, memory)
    # The memory must not be recycled at exit: the result may still be alive, and another exit
    # handler may call this function.
    on_drop.atexit = False
    return root.reshape(shape)
