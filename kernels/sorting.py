"""Putting pieces in order, and dealing them into shares."""

from .jit import Entry
from .structs import Ints, rest

BUCKETS = 256


@Entry
def measure(lengths: Ints, order: Ints) -> tuple[int, int, int]:
    """The total length of the pieces in `order`, the least and the greatest."""
    total, shortest, longest = 0, lengths[order[0]], 0
    for piece in order:
        length = lengths[piece]
        total, shortest, longest = total + length, min(shortest, length), max(longest, length)
    return total, shortest, longest


@Entry
def sort_longest_first(lengths: Ints, order: Ints, longest: int, span: int, room: Ints) -> int:
    """A stable radix sort in place; returns how many pieces are not empty.

    `span` is the longest less the shortest. `room` has BUCKETS more entries than `order`.
    """
    n, copy, unit = len(order), rest(room, BUCKETS), 0
    while span >> unit:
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
    while n and lengths[order[n - 1]] == 0:
        n -= 1
    return n


@Entry
def deal(lengths: Ints, order: Ints, lanes: int, bounds: Ints) -> None:
    """Bounds in `order` of shares of whole tiles, as equal as can be. Some may be empty."""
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
