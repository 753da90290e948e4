"""Every choice of route. None changes a result beyond rounding; none looks at the thread count.

Times are rough nanoseconds on one core with AVX-512. Only their proportions matter much.
"""

from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..kernels.cpu import LANES, WIDTH
from ..kernels.ways import LOG, Way

NEVER_CUT = 2048  # steps
_LAUNCH = 20e3
_CUTTING = 300e3
_SHARE = 25e3
_MOST_SHARES = 256
_COUNTS_BUDGET = 1 << 23  # doubles, for all shares together
_L1, _L2 = 24 << 10, 1 << 20  # the bytes of each that a block and a segment may fill
_ONE_SHARE = np.array([0, 1])


class Cost(NamedTuple):
    """The time for one observation."""

    in_lanes: float
    alone: float


class Group(NamedTuple):
    lanes: int
    order: Array
    time: float


def cost(k: int, links: int, emission: float, algebra: int, passes: int, varying: bool) -> Cost:
    per_link = (12 if algebra == LOG else 1) * passes
    in_lanes = passes * (1 + 0.15 * k + emission) + per_link * links / 30
    vectors = min(k * -(-k // WIDTH), links)
    alone = passes * (8 + 0.4 * k + emission) + per_link * vectors * 0.4
    if varying:  # each lane's matrices must fit in cache
        return Cost(in_lanes + links * (0.5 if k <= 12 else np.inf), alone + links)
    return Cost(in_lanes, alone)


def way(algebra: int, k: int, is_dense: bool, lanes: int, varying: bool) -> Way:
    is_wide = is_dense and algebra != LOG
    if lanes == 1:
        return Way(algebra, 4 * WIDTH if is_wide and k > 2 * WIDTH else WIDTH, 1, varying)
    # Once alpha outgrows L1, each load of it should feed as many registers as there are.
    return Way(algebra, 6 if is_wide and k > 96 and WIDTH == 8 else 2, lanes, varying)


def steps(rows: int, width: int, lanes: int, goes_back: bool) -> tuple[int, int]:
    """The steps in a block, and in a segment."""
    step_bytes = 8 * lanes * (2 * rows + width)
    if lanes == 1:
        return LANES * min(max(_L1 // (step_bytes * LANES), 1), 8), _L2 // step_bytes
    return min(max(_L1 // step_bytes // 8 * 8, 8), 32), _L2 // step_bytes


def groups(order: Array, lengths: Array, cost: Cost) -> list[Group]:
    """Split pieces, longest first, into those that run alone and those that run in lanes."""
    total, longest = int(lengths.sum()), int(lengths[0])
    alone = 0
    if cost.in_lanes == np.inf:
        alone = len(order)
    elif longest * LANES * 2 > total:  # the first tile would be mostly empty, or hold the rest up
        top = np.append(lengths[: 4 * LANES], lengths[4 * LANES :][:1].sum())
        before = np.cumsum(top) - top
        in_lanes = np.maximum(top * LANES, (total - before) / 2 + top * LANES / 4) * cost.in_lanes
        apart = np.maximum(before / 2, longest) * cost.alone + _LAUNCH * (top > 0)
        apart[0] = 0
        alone = int(np.argmin(in_lanes + apart))
    steps_alone = int(lengths[:alone].sum())
    found = [Group(1, order[:alone], steps_alone * cost.alone)] if alone else []
    if alone < len(order):
        found.append(Group(LANES, order[alone:], (total - steps_alone) * cost.in_lanes))
    return found


def lone(order: Array, length: int, cost: Cost) -> list[Group]:
    return [Group(1, order, length * cost.alone)]


def shares(group: Group, lengths: Array, counts_size: int) -> Array:
    """Bounds of equal shares of whole tiles: many, unless each one's counts cost too much."""
    n = len(group.order)
    if n == 1:
        return _ONE_SHARE
    affordable = min(group.time / (_SHARE + 4 * counts_size), _MOST_SHARES)
    affordable = min(affordable, max(_COUNTS_BUDGET / (counts_size + 1), 2))
    wanted = 1 << max(int(affordable).bit_length() - 1, 0)
    if wanted * group.lanes >= n:
        return np.minimum(np.arange(0, n + group.lanes, group.lanes), n)
    work = np.cumsum(lengths[group.order[:: group.lanes]] + 4)
    ends = np.searchsorted(work, np.arange(1, wanted + 1) * (work[-1] / wanted) - 0.5) + 1
    return np.minimum(np.append(0, ends) * group.lanes, n)


def shortest_to_cut(total: int, cost: Cost) -> float:
    """Cut a sequence that would keep one lane busy long after the others are done."""
    return max(_CUTTING / cost.alone, NEVER_CUT, total / (LANES * 8))


def longest_warm_up(total: int) -> int:
    """Beyond this, cutting gains nothing."""
    return total // (LANES * 4)


def piece_length(total: int, warm_up: int) -> int:
    """Long beside the warm-up, yet giving a power of two of full tiles."""
    tiles = min(max(total // (LANES * max(16 * warm_up, 1024)), 2), _MOST_SHARES)
    return -(-total // (LANES << tiles.bit_length() - 1))
