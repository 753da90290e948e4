"""The choice of route, as pure functions of a call's shape.

No choice changes a result beyond rounding, and none depends on the thread count. The constants are
in tuning.py; times are in nanoseconds.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from ..data.checks import Array
from ..kernels.driver import sorting
from ..kernels.driver.job import Spans
from ..kernels.driver.launch import MOST_SMALL
from ..kernels.machine.cpu import LANES, WIDTH
from ..kernels.recursions.variants import LOG, Variant
from . import tuning
from .costs import Cost

_FIRST, _ONE_SHARE = np.array([0]), np.array([0, 1])


class Route(NamedTuple):
    """How some sequences are run."""

    lanes: int
    guess: Literal["warm-ups", "transfers"] | None = None
    """How alpha and beta are found at seams, if the sequences are cut."""
    longest_warm_up: int = 0


class PieceRule(NamedTuple):
    """Limits on the number and length of pieces. See the fields of `Cutting` with these names.

    The kernel chooses within these limits, once it has measured the warm-up.
    """

    least_tiles: int = 1
    most_tiles: int = 1
    first_probe: int = tuning.FIRST_PROBE
    least_piece: int = tuning.LEAST_PIECE


class Group(NamedTuple):
    """Pieces that run in tiles of the same number of lanes."""

    lanes: int
    order: Array
    """The indices of the pieces, longest first."""
    longest: int
    time: float


@lru_cache
def variant(semiring: int, k: int, is_dense: bool, lanes: int, varies: bool) -> Variant:
    """Return the variant, and so the panel size, for k states with a list of links."""
    is_wide = is_dense and semiring != LOG
    if lanes == 1 and (k <= WIDTH or (k <= 2 * WIDTH and is_wide)):
        return Variant(semiring, max(1 << (k - 1).bit_length(), 2), 1, varies, held=True)
    if lanes == 1:
        return Variant(semiring, LANES if is_wide else WIDTH, 1, varies)
    if not is_wide or WIDTH < 8:  # larger panels need AVX-512's 32 registers
        return Variant(semiring, 2, lanes, varies)
    slowdown = tuning.PANEL_SLOWDOWN
    return Variant(semiring, min(slowdown, key=lambda n: (k + -k % n) * slowdown[n]), lanes, varies)


def structured_variant(semiring: int, lanes: int, form: str) -> Variant:
    """Return the variant for a "pooled" or "aged" chain, whose product needs no links."""
    is_pooled = form == "pooled"
    states = LANES if is_pooled and semiring != LOG else WIDTH
    return Variant(
        semiring, states if lanes == 1 else 2, lanes, pooled=is_pooled, aged=not is_pooled
    )


def every_variant(semiring: int) -> list[Variant]:
    """Return every variant that `variant` or `structured_variant` can choose."""
    shapes = product(range(1, 2 * WIDTH + 2), (False, True), (1, LANES), (False, True))
    found = (
        variant(semiring, k, dense or varies, lanes, varies) for k, dense, lanes, varies in shapes
    )
    structures = product((1, LANES), ("pooled", "aged"))
    return [
        *dict.fromkeys(found),
        *(structured_variant(semiring, *structure) for structure in structures),
    ]


class Planner:
    """Makes the choices of route. It has no state, and a test may force a choice by subclassing."""

    tries_scaling = True
    """If false, every sequence is treated as having underflowed, and runs in log space."""
    never_cut: float = tuning.NEVER_CUT
    one_tile = PieceRule()
    """The rule by which shortcut.py cuts sequences."""

    def spans(self, rows: int, width: int, kept: int, links: int, lanes: int) -> Spans:
        """Return the block and segment lengths.

        Each step reads `width` numbers, and keeps `kept` numbers for the backward pass.
        """
        return _spans(rows, width, kept, links, lanes)

    def groups(self, lengths: Array, which: Array | None, cost: Cost) -> list[Group]:
        """Split the pieces `which`, or all, into those that run alone and those in lanes."""
        if len(lengths) == 1:
            length = lengths.item()
            return [Group(1, _FIRST, length, length * cost.alone)] if length else []
        order = np.arange(len(lengths)) if which is None else which.copy()
        total, shortest, longest = sorting.measure.compiled(lengths, order)
        if shortest < longest or not total:
            room = np.empty(len(order) + sorting.BUCKETS, np.intp)
            order = order[: sorting.sort.compiled(lengths, order, longest, room)]
        n_alone, steps_alone = _alone(lengths, order, total, longest, cost)
        groups = []
        if n_alone:
            groups.append(Group(1, order[:n_alone], longest, steps_alone * cost.alone))
        if n_alone < len(order):
            if n_alone:  # short pieces are sorted only roughly
                longest = min(longest, max(lengths.item(order.item(n_alone)), sorting.BUCKETS))
            time = (total - steps_alone) * cost.in_lanes
            groups.append(Group(LANES, order[n_alone:], longest, time))
        return groups

    def shortcuts(self, n: int, total: int, longest: int, cost: Cost) -> tuple[Route, ...]:
        """Return the routes to try in turn for a small job, or () if shortcut.py should not run it.

        The job has n sequences, with `total` steps in all.
        """
        return _shortcuts(n, total, longest, cost)

    def on_one_thread(
        self, n: int, total: int, longest: int, cost: Cost
    ) -> tuple[tuple[Route, ...], float]:
        """The routes to try in turn for a job of any size in one share, and its likely time."""
        return _on_one_thread(n, total, longest, cost)

    def shortest_to_cut(self, total: int, cost: Cost) -> float:
        """Return the length from which a sequence is worth cutting, in a job of `total` steps.

        Uncut, such a sequence would keep one lane busy long after the others are done.
        """
        if cost.warm_up == np.inf:
            return np.inf
        if _piecewise(total, cost) < tuning.WORTH_ALL_CORES:
            delaying = min(total / (LANES * 2), tuning.LONG_SEQUENCE)
            return max(total / (LANES * 8), delaying, 2 * tuning.USUAL_WARM_UP)
        return max(total / (_lanes(cost) * 2 * tuning.CORES), 4 * tuning.LEAST_PIECE)

    def cuts(self, total: int, longest: int, cost: Cost) -> tuple[Route, ...]:
        """Return the routes to try in turn for the sequences that reach `shortest_to_cut`."""
        sweep, cores = _piecewise(total, cost), self.pieces(total, 1, False, cost).least_tiles
        work = min(total * cost.alone, max(total, LANES * longest) * cost.in_lanes)
        uncut = max(work, cores * longest * min(cost.alone, LANES * cost.in_lanes))
        if sweep > tuning.WORTH_ALL_CORES:
            uncut = max(uncut, 1.1 * sweep)
        return _cuts(total, longest, cores, uncut, cost)

    def pieces(self, total: int, k: int, goes_back: bool, cost: Cost) -> PieceRule:
        """Return the limits on the number of tiles of pieces, for `total` steps and k states.

        Short pieces stay in cache for the backward pass, but each piece takes a few vectors of
        memory.
        """
        most = max(tuning.CACHED_PIECE_STATES // k if goes_back else 0, tuning.MOST_SHARES)
        most = min(most, tuning.SEAMS_BUDGET // (8 * k * _lanes(cost)))
        least = 2 if _piecewise(total, cost) > tuning.WORTH_THREADS else 1
        return PieceRule(least, max(min(total // (_lanes(cost) * tuning.LEAST_PIECE), most), least))


_DEFAULT = Planner()
_planner = ContextVar("planner", default=_DEFAULT)
current_planner = _planner.get


@contextmanager
def planning(planner: Planner) -> Iterator[None]:
    """Use this planner for every call inside the `with` block, even calls that take no planner."""
    token = _planner.set(planner)
    try:
        yield
    finally:
        _planner.reset(token)


@lru_cache
def _spans(rows: int, width: int, kept: int, links: int, lanes: int) -> Spans:
    steps = tuning.BLOCK_BYTES // (8 * lanes * (2 * rows + width))
    if lanes == 1:
        depth = min(max(steps // (2 * LANES), 1), tuning.DEEPEST_FOLD)
        block, numbers = LANES * depth, tuning.SEGMENT_ALONE
    else:
        block = min(max(steps // 8 * 8, 8), tuning.LONGEST_BLOCK)
        numbers = min(max(tuning.SEGMENT_A_LINK * links, tuning.LEAST_SEGMENT), tuning.MOST_SEGMENT)
    segment = numbers // (kept * lanes)
    own = min(tuning.SEGMENT_A_LINK * links // 2, tuning.MOST_OWN_SEGMENT) // (kept * lanes)
    return Spans(block, segment, segment // tuning.SHORT_SEGMENT, tuning.CACHE_SHARERS, own)


def _lanes(cost: Cost) -> int:
    return LANES if cost.in_lanes < np.inf else 1


def _piecewise(total: int, cost: Cost) -> float:
    """Return the time for `total` steps once they are cut, without the work at the seams."""
    return total * (cost.in_lanes if cost.in_lanes < np.inf else cost.alone)


def time_when_cut(total: int, route: Route, cost: Cost) -> float:
    return _piecewise(total, cost) + (total * cost.transfers if route.guess == "transfers" else 0)


def _cuts(total: int, longest: int, tiles: int, uncut: float, cost: Cost) -> tuple[Route, ...]:
    """Return the cutting routes that beat the time `uncut`: first warm-ups, then transfers."""
    lanes, sweep = _lanes(cost), _piecewise(total, cost) + tuning.CUTTING
    by_transfers = sweep + total * cost.transfers + tiles * lanes * cost.seam
    routes = (Route(lanes, "transfers"),) if by_transfers < tuning.WORTH_TRANSFERS * uncut else ()
    most = (min(uncut, by_transfers) - sweep) / (tiles * LANES * cost.warm_up)
    patience = total * tuning.MAX_WARM_UP_FRACTION
    if routes:
        patience = min(total * tuning.PATIENCE_BEFORE_TRANSFERS, tuning.LONGEST_BEFORE_TRANSFERS)
    most = min(most, max(patience, 2.5 * tuning.USUAL_WARM_UP), longest // 2 - 1)
    if most < tuning.USUAL_WARM_UP:
        return routes
    return Route(lanes, "warm-ups", int(most)), *routes


@lru_cache(1024)
def _on_one_thread(n: int, total: int, longest: int, cost: Cost) -> tuple[tuple[Route, ...], float]:
    # Sequences are sorted by length, so all the tiles' idle steps add up to at most one tile.
    padded = min(-(-n // LANES) * LANES * longest, total + LANES * longest)
    alone, in_lanes = total * cost.alone, padded * cost.in_lanes
    whole, time = (Route(1), alone) if alone <= in_lanes else (Route(LANES), in_lanes)
    cuts = _cuts(total, longest, 1, time, cost) if n < LANES and total >= tuning.NEVER_CUT else ()
    return (*cuts, whole), _piecewise(total, cost) if cuts else time


@lru_cache(1024)
def _shortcuts(n: int, total: int, longest: int, cost: Cost) -> tuple[Route, ...]:
    # The shortcut's kernel sorts only within a tile, so unequal lengths must fit in one tile.
    if not total or n > (MOST_SMALL if n * longest == total else LANES):
        return ()
    routes, time = _on_one_thread(n, total, longest, cost)
    is_serial = n == 1 and len(routes) == 1  # so threads could not help
    most_time = tuning.LONGEST_UNWATCHED if is_serial else tuning.LONGEST_SHORTCUT
    return routes if time <= most_time else ()


def _alone(lengths: Array, order: Array, total: int, longest: int, cost: Cost) -> tuple[int, int]:
    """Return how many of the longest pieces should run alone, and their total length.

    In lanes, those pieces would leave the first tile mostly empty, or delay the other pieces.
    """
    least, best, apart = _on_two_cores(total * cost.alone), (len(order), total), 0
    if cost.in_lanes == np.inf or not total:
        return best
    if longest * LANES * 2 <= total:
        return 0, 0
    # Running every piece alone is faster than even a tile of the shortest piece.
    if least <= lengths.item(order.item(-1)) * LANES * cost.in_lanes:
        return best
    for n, length in enumerate(lengths[order[: 4 * LANES]].tolist()):
        time = max(length * LANES, (total - apart) / 2 + length * LANES / 4) * cost.in_lanes
        if n:
            time += max(apart / 2, longest) * cost.alone + tuning.LAUNCH
        if time < least:
            least, best = time, (n, apart)
        apart += length
    return best


def _on_two_cores(time: float) -> float:
    return time if time < tuning.WORTH_THREADS else time / 2 + tuning.LAUNCH


def n_shares(time: float, counts_size: int) -> int:
    """Return the number of shares for a job that takes `time`.

    It is the largest power of two for which the shares' overhead and counts stay affordable.
    """
    affordable = time / (tuning.SHARE + tuning.COUNT_IN_A_SHARE * counts_size)
    affordable = min(affordable, tuning.COUNTS_BUDGET / (counts_size + 1))
    if time > 2 * tuning.SHARE + tuning.COUNT_TO_MERGE * counts_size:
        affordable = max(affordable, 2)
    return 2 ** (int(min(max(affordable, 1), tuning.MOST_SHARES)).bit_length() - 1)


def shares(lengths: Array, group: Group, counts_size: int) -> Array:
    """Return the bounds in `group.order` of nearly equal shares of whole tiles."""
    lanes, order, _, time = group
    n, wanted = len(order), n_shares(time, counts_size)
    if n == 1:
        return _ONE_SHARE
    if wanted * lanes >= n:
        return np.array([*range(0, n, lanes), n])
    bounds = np.empty(wanted + 1, np.intp)
    sorting.split_into_shares.compiled(lengths, order, lanes, bounds)
    return bounds
