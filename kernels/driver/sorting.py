"""Sorting pieces by length, and dividing them into shares."""

import numpy as np

from ..machine.arrays import Ints, rest
from ..machine.jit import Entry, kernel

BUCKETS = 256
_WINDOW = 2048  # pieces


@Entry
def measure(lengths: Ints, order: Ints) -> tuple[int, int, int]:
    """Return the total, least and greatest length of the pieces in `order`."""
    total, shortest, longest = 0, lengths[order[0]], 0
    for piece in order:
        length = lengths[piece]
        total, shortest, longest = total + length, min(shortest, length), max(longest, length)
    return total, shortest, longest


@kernel
def _radix_sort(lengths: Ints, order: Ints, n: int, longest: int, room: Ints) -> None:
    """Sort the first n entries of `order` by decreasing length, stably. `room` is scratch."""
    copy, unit = rest(room, BUCKETS), 0
    while longest >> unit:
        for bucket in range(BUCKETS):
            room[bucket] = 0
        for i in range(n):
            copy[i] = order[i]
            room[(longest - lengths[order[i]]) >> unit & BUCKETS - 1] += 1
        first = 0
        for bucket in range(BUCKETS):
            room[bucket], first = first, first + room[bucket]
        for i in range(n):
            bucket = (longest - lengths[copy[i]]) >> unit & BUCKETS - 1
            order[room[bucket]] = copy[i]
            room[bucket] += 1
        unit += 8


@Entry
def sort(lengths: Ints, order: Ints, longest: int, room: Ints) -> int:
    """Sort `order` with longer pieces first, drop empty pieces, and return how many remain.

    Short pieces are sorted only within windows of neighbours, because neighbours share cache lines.
    `room` is scratch, with BUCKETS more entries than `order`.
    """
    # With a literal 0, Numba would compile `_radix_sort` twice.
    n_long = n_short = np.intp(0)
    for piece in order:
        if lengths[piece] >= BUCKETS:
            order[n_long], n_long = piece, n_long + 1
        elif lengths[piece]:
            room[n_short], n_short = piece, n_short + 1
    for i in range(n_short):
        order[n_long + i] = room[i]
    _radix_sort(lengths, order, n_long, longest, room)
    for first in range(0, n_short, _WINDOW):
        window, size = rest(order, n_long + first), min(_WINDOW, n_short - first)
        _radix_sort(lengths, window, size, min(longest, BUCKETS - 1), room)
    return int(n_long + n_short)


@Entry
def split_into_shares(lengths: Ints, order: Ints, lanes: int, bounds: Ints) -> None:
    """Fill `bounds` to divide `order` into shares of whole tiles, with nearly equal work.

    Some shares may be empty.
    """
    n, n_shares, overhead = len(order), len(bounds) - 1, 4
    total = done = first = 0
    for i in range(0, n, lanes):
        total += lengths[order[i]] + overhead
    for share in range(n_shares + 1):
        while first < n:
            work = lengths[order[first]] + overhead
            if (2 * done + work) * n_shares > 2 * total * share:
                break
            done, first = done + work, first + lanes
        bounds[share] = min(first, n)
