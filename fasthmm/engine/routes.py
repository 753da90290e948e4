"""Every choice of route. None changes a result beyond rounding; none looks at the thread count.

Times are rough nanoseconds on one core with AVX-512. Only their proportions matter much.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..kernels import sorting
from ..kernels.machine.cpu import LANES, WIDTH
from ..kernels.ways import LOG, Way

NEVER_CUT = 6144  # steps
WORTH_THREADS = 80e3  # on a busy machine, a launch may wait long for a thread
_LAUNCH = 5e3
_CUTTING = 60e3
_SHARE = 12e3
_MOST_SHARES = 256
_COUNTS_BUDGET = 1 << 23  # doubles, for all shares together
_BLOCK_BYTES = 96 << 10
_SLOWDOWN = {2: 1.08, 4: 1.0, 6: 0.98}  # by the states in a block
_FIRST, _ONE_SHARE = np.array([0]), np.array([0, 1])

Group = tuple[int, Array, float]
"""The lanes of a tile; the pieces to run so, longest first; the time that they will take."""


class Cost(NamedTuple):
    """The time for one observation, and the length from which cutting a sequence pays."""

    in_lanes: float
    alone: float
    worth_cutting: float


@lru_cache
def cost(k: int, links: int, emission: float, algebra: int, passes: int, varying: bool) -> Cost:
    per_link = (12 if algebra == LOG else 1) * passes
    in_lanes = passes * (0.7 + 0.12 * k) + emission + per_link * links / 50
    vectors = min(k * -(-k // WIDTH), links)
    alone = passes * (3 + 0.3 * k) + emission + per_link * vectors * 0.3
    if varying:  # each lane's matrices must fit in cache
        return Cost(in_lanes + links * (0.4 if k <= 12 else np.inf), alone + links / 2, np.inf)
    cutting = passes * _CUTTING + 8000 * in_lanes  # the warm-ups too
    return Cost(in_lanes, alone, cutting / max(alone - 0.6 * in_lanes, alone / 4))


@lru_cache
def way(algebra: int, k: int, is_dense: bool, lanes: int, varying: bool) -> Way:
    is_wide = is_dense and algebra != LOG
    if lanes == 1 and (k <= WIDTH or (k <= 2 * WIDTH and is_wide)):
        return Way(algebra, max(1 << (k - 1).bit_length(), 2), 1, varying, held=True)
    if lanes == 1:
        return Way(algebra, 4 * WIDTH if is_wide else WIDTH, 1, varying)
    if not is_wide or WIDTH < 8:  # larger blocks need AVX-512's 32 registers
        return Way(algebra, 2, lanes, varying)
    return Way(algebra, min(_SLOWDOWN, key=lambda n: (k + -k % n) * _SLOWDOWN[n]), lanes, varying)


@lru_cache
def block(rows: int, width: int, lanes: int) -> int:
    """The steps that each stage takes at a time."""
    steps = _BLOCK_BYTES // (8 * lanes * (2 * rows + width))
    if lanes == 1:
        return LANES * min(max(steps // (2 * LANES), 1), 16)
    return min(max(steps // 8 * 8, 8), 64)


def segment(numbers_a_step: int, links: int, lanes: int) -> int:
    """The steps to keep for the way back: what fits in cache, or more if steps are dear."""
    numbers = 8 << 20 if lanes == 1 else min(max(1280 * links, 5 << 19), 32 << 20)
    return numbers // (numbers_a_step * lanes)


def groups(lengths: Array, which: Array | None, cost: Cost) -> list[Group]:
    """Split the pieces `which`, or all, into those that run alone and those that run in lanes."""
    if len(lengths) == 1:
        length = lengths.item()
        return [(1, _FIRST, length * cost.alone)] if length else []
    order = np.arange(len(lengths)) if which is None else which.copy()
    total, shortest, longest = sorting.measure.compiled(lengths, order)
    if shortest < longest or not total:
        room = np.empty(len(order) + sorting.BUCKETS, np.intp)
        order = order[: sorting.sort.compiled(lengths, order, longest, room)]
    n_alone, steps_alone = _alone(lengths, order, total, longest, cost)
    found = [(1, order[:n_alone], steps_alone * cost.alone)] if n_alone else []
    if n_alone < len(order):
        found.append((LANES, order[n_alone:], (total - steps_alone) * cost.in_lanes))
    return found


def _alone(lengths: Array, order: Array, total: int, longest: int, cost: Cost) -> tuple[int, int]:
    """How many of the longest pieces are better off alone, and their steps.

    In lanes they would leave the first tile mostly empty, or hold the rest up.
    """
    least, best, apart = _on_two_cores(total * cost.alone), (len(order), total), 0
    if cost.in_lanes == np.inf or not total:
        return best
    if longest * LANES * 2 <= total:
        return 0, 0
    if least <= lengths.item(order.item(-1)) * LANES * cost.in_lanes:  # even the shortest tile
        return best
    for n, length in enumerate(lengths[order[: 4 * LANES]].tolist()):
        time = max(length * LANES, (total - apart) / 2 + length * LANES / 4) * cost.in_lanes
        if time < least:
            time += n and max(apart / 2, longest) * cost.alone + _LAUNCH
            least, best = min((least, best), (time, (n, apart)))
        apart += length
    return best


def _on_two_cores(time: float) -> float:
    return time if time < WORTH_THREADS else time / 2 + _LAUNCH


def shares(lengths: Array, group: Group, counts_size: int) -> Array:
    """Bounds of equal shares of whole tiles: many, unless each one's counts cost too much."""
    lanes, order, time = group
    n = len(order)
    if n == 1:
        return _ONE_SHARE
    affordable = min(time / (_SHARE + 20 * counts_size), _COUNTS_BUDGET / (counts_size + 1))
    if time > 2 * _SHARE + 4 * counts_size:
        affordable = max(affordable, 2)
    wanted = 1 << int(min(max(affordable, 1), _MOST_SHARES)).bit_length() - 1
    if wanted * lanes >= n:
        return np.array([*range(0, n, lanes), n])
    bounds = np.empty(wanted + 1, np.intp)
    sorting.deal.compiled(lengths, order, lanes, bounds)
    return bounds


def shortest_to_cut(total: int, cost: Cost) -> float:
    """Cut a sequence that would keep one lane busy long after the others are done."""
    return max(cost.worth_cutting, NEVER_CUT, total / (LANES * 8))


def longest_shortcut(cost: Cost) -> float:
    """The shortcut neither cuts a sequence nor watches for Ctrl-C."""
    return min(shortest_to_cut(0, cost), 1e7 / cost.alone)


def longest_warm_up(total: int) -> int:
    """Beyond this, cutting gains nothing."""
    return total // (LANES * 2)


def piece_length(total: int, warm_up: int, k: int, goes_back: bool) -> int:
    """Long beside the warm-up, yet giving a power of two of full tiles.

    On the way back, short pieces stay in cache; but each takes a few vectors of memory.
    """
    most = max(goes_back * 16384 // k, _MOST_SHARES)
    tiles = min(max(total // (LANES * max(8 * warm_up, 640)), 2), most)
    return -(-total // (LANES << tiles.bit_length() - 1))
