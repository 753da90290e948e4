"""Keeps work within memory, by splitting data into groups and refusing arrays that cannot fit."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import TooLargeError
from .checks import Array


def memory_limit(root: Path = Path("/")) -> float:
    """Return the machine's memory in bytes, or the lower limit of a container or batch system."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if os.access(groups, os.R_OK) else []:
        _, controller, group = line.split(":", 2)
        if controller not in ("", "memory"):
            continue
        file = "memory.limit_in_bytes" if controller else "memory.max"  # cgroups 1 and 2
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(
                    int(Path(root, "sys/fs/cgroup", controller, folder, file).read_text())
                )
    return min(limits)


_MEMORY = memory_limit()


def require_room(what: str, size: float) -> None:
    """Raise `TooLargeError` if `size` bytes are more than this process may use."""
    if size > _MEMORY:
        raise TooLargeError(
            f"{what} would take {size / 1e9:,.1f} GB, but this process may use only "
            f"{_MEMORY / 1e9:,.1f} GB of memory. Reduce the size of the problem, or split it into "
            "several calls"
        )


def allocate(what: str, shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Return an empty array of 8-byte items, or raise `TooLargeError` if it cannot fit."""
    if (size := 8 * math.prod(shape)) > _MEMORY:
        require_room(f"{what} of shape {shape}", size)
    return np.empty(shape, dtype)


def groups(sizes: Array, most: int, most_values: int) -> Iterator[tuple[int, int]]:
    """(first, stop) of consecutive groups of at most `most` sequences and `most_values` values.

    `sizes` has each sequence's number of values. A sequence over the limit is a group by itself.
    """
    first, ends = 0, np.append(0, sizes.cumsum())
    while first < len(sizes):
        stop = int(ends.searchsorted(ends[first] + most_values, "right")) - 1
        stop = min(max(stop, first + 1), first + most)
        yield first, stop
        first = stop
