"""Reading a user's transition matrices, one for each move.

They are the bulk of the data, so they are checked, normalised and brought into the algebra while
they are being laid out for a recursion.
"""

import math
from typing import Any

import numpy as np

from .job import REFUSED, STOPPED, TROUBLE, Links
from .machine.cpu import LANES
from .machine.elementary import log
from .machine.jit import inline, kernel
from .machine.simd import any_lane, lane_sum, load, minimum, on_bits, splat, store, where
from .machine.structs import Floats, rest
from .machine.tracing import lanewise, prefetch
from .machine.transposes import rows_to_lanes
from .tile import Tile

_SLACK = 1e-6
"""A row whose sum is further than this from 1 ends the job, for Python to look into."""


@lanewise
def _log_of_any(x: Any) -> Any:
    """A denormal counts as zero in arithmetic, but its bits are a whole number of 2**-1074."""
    is_normal, units = x >= 2.0**-1022, on_bits("or_", x, 0x433 << 52) - 2.0**52
    return log(where(is_normal, x, units)) - where(is_normal, 0.0, 1074 * math.log(2))


@inline
def _check(tile: Tile, total: Any, least: Any) -> None:
    error = total - 1.0
    if any_lane((error != error) | (error * error > _SLACK**2) | (least < 0.0)):
        tile.job.signals[TROUBLE], tile.job.signals[STOPPED] = REFUSED, 1


@inline
def log_share(x: Any, total: Any) -> Any:
    """log(x / total), for a total that is near to 1."""
    log_x = _log_of_any(x) if any_lane(x < 2.0**-1022) else log(x)
    return log_x - (total - 1.0) * (1.5 - 0.5 * total)


@inline
def read_row(tile: Tile, source: Floats, i: int) -> Any:
    """Put row i of the matrices at `tile.starts` in `tile.folded`, and return its total."""
    k, row = tile.job.chain.n_states, tile.folded
    if tile.job.chain.lanes > 1:  # the processor cannot follow so many streams by itself
        for lane in range(i * LANES // k, (i + 1) * LANES // k):
            for at in range(k * k, 2 * k * k, 8):
                prefetch(source, tile.starts[lane] + at)
    rows_to_lanes(rest(source, i * k), tile.starts, k, row)
    total, least = splat(tile.job.chain.stopping[i]), splat(0.0)
    for j in range(k):
        total, least = total + load(row, j), minimum(load(row, j), least)
    _check(tile, total, least)
    return total


@kernel
def lay_out_many(tile: Tile, links: Links, is_into: bool, source: Floats, weights: Floats) -> None:
    """The matrices at `tile.starts`, one in each lane.

    Every link is there, so weight [own][other] is at [own // states][other][own % states].
    """
    k, zero, row, total = tile.job.chain.n_states, tile.job.chain.zero, tile.folded, splat(1.0)
    others, states = np.intp(links.bounds[1]), len(links.cells) // len(links.sources)
    owns = len(links.cells) // others
    run, pitch = (states, others * states) if is_into else (1, states)
    for i in range(others if is_into else owns):
        if i < k:
            total = read_row(tile, source, i)
        factor = 1.0 / total
        at = i * states if is_into else i // states * others * states + i % states
        for first in range(0, owns if is_into else others, run):
            for j in range(first, first + run):
                if max(i, j) >= k:
                    weight = splat(zero)
                else:
                    weight = (
                        load(row, j) * factor if zero == 0.0 else log_share(load(row, j), total)
                    )
                store(weights, at + j - first, weight)
            at += pitch


@kernel
def lay_out_one(tile: Tile, matrix: Floats, weights: Floats) -> None:
    """For the links into blocks of LANES states. It loads up to LANES numbers past the matrix."""
    k, zero, blocks = tile.job.chain.n_states, tile.job.chain.zero, tile.rows // LANES
    for lane in range(LANES):
        tile.folded[lane] = k - lane
    room = load(tile.folded, 0)
    for i in range(k):
        total, least = splat(0.0), splat(0.0)
        for at in range((k + i) * k, (k + i + 1) * k, 8):
            prefetch(matrix, at)
        for block in range(blocks):
            x = where(room > block * LANES, load(rest(matrix, i * k), block), 0.0)
            store(weights, block * k + i, x)
            total, least = total + x, minimum(x, least)
        whole = lane_sum(total) + tile.job.chain.stopping[i]
        _check(tile, splat(whole), least)
        for block in range(blocks):
            x = load(weights, block * k + i)
            weight = x * (1.0 / whole) if zero == 0.0 else log_share(x, splat(whole))
            store(weights, block * k + i, weight)
