"""Transitions that differ from move to move: stages that lay out the current block's.

The user's matrices are the bulk of the data, so they are checked, normalised and brought into
the algebra on this one reading. The lanes are a tile's sequences, or a lone sequence's steps.
"""

import math
from typing import Any

import numpy as np

from .cpu import LANES, WIDTH
from .elementary import log
from .jit import Callback, inline, kernel
from .job import REFUSED, STOPPED, TROUBLE, Links
from .simd import any_lane, load, maximum, minimum, on_bits, splat, store, store_integers, where
from .structs import Floats, rest
from .tile import Tile, copy
from .tracing import lanewise, prefetch
from .transposes import lanes_to_rows, rows_to_lanes

_SLACK = 1e-6
"""A row whose sum is further than this from 1 ends the job, for Python to look into."""


@lanewise
def _log_of_any(x: Any) -> Any:
    """A denormal counts as zero in arithmetic, but its bits are a whole number of 2**-1074."""
    is_normal, units = x >= 2.0**-1022, on_bits("or_", x, 0x433 << 52) - 2.0**52
    return log(where(is_normal, x, units)) - where(is_normal, 0.0, 1074 * math.log(2))


@inline
def _normalise(tile: Tile, i: int, row: Floats) -> None:
    """Check the moves out of state i, and bring them into the algebra."""
    job, k = tile.job, tile.job.chain.n_states
    total, least = splat(job.chain.stopping[i]), splat(1.0)
    for j in range(k):
        total, least = total + load(row, j), minimum(load(row, j), least)
    error = total - 1.0
    if any_lane((error != error) | (error * error > _SLACK**2) | (least < 0.0)):
        job.signals[TROUBLE], job.signals[STOPPED] = REFUSED, 1
    if job.chain.zero == 0.0:
        factor = 1.0 / total
        for j in range(k):
            store(row, j, load(row, j) * factor)
    else:
        is_normal, log_total = not any_lane(least < 2.0**-1022), error * (1.0 - 0.5 * error)
        for j in range(k):
            x = load(row, j)
            store(row, j, (log(x) if is_normal else _log_of_any(x)) - log_total)


@inline
def _fetch_ahead(tile: Tile, i: int) -> None:
    """The i-th share of the lanes' next matrices: the processor cannot follow so many streams."""
    k = tile.job.chain.n_states
    for lane in range(i * LANES // k, (i + 1) * LANES // k):
        for at in range(k * k, 2 * k * k, 8):
            prefetch(tile.job.moves, tile.starts[lane] + at)


@kernel
def _into_lanes(tile: Tile, links: Links, is_into: bool, source: Floats, weights: Floats) -> None:
    """Lay out the matrices at `tile.starts`, one in each lane.

    Every link is there, so weight [own][other] is at [own // states][other][own % states].
    """
    chain, row, k = tile.job.chain, tile.folded, tile.job.chain.n_states
    others, states = np.intp(links.bounds[1]), len(links.cells) // len(links.sources)
    owns = len(links.cells) // others
    for i in range(others if is_into else owns):
        if i < k:
            if chain.lanes > 1:
                _fetch_ahead(tile, i)
            rows_to_lanes(rest(source, i * k), tile.starts, k, row)
            _normalise(tile, i, row)
        for j in range(k if i < k else 0, tile.rows):
            store(row, j, splat(chain.zero))
        at = i * states if is_into else i // states * others * states + i % states
        run, pitch = (states, others * states) if is_into else (1, states)
        for j in range(0, owns if is_into else others, run):
            for cell in range(run):
                store(weights, at + cell, load(row, j + cell))
            at += pitch


@kernel
def _stage(tile: Tile, links: Links, target: Floats, is_into: bool) -> None:
    """Step t takes move t - 1. Where there is no such move, any will do."""
    moves, starts, size, folded = tile.job.moves, tile.starts, len(links.cells), tile.matrices
    area, t0 = tile.job.chain.n_states**2, tile.t0
    if tile.job.chain.lanes > 1:
        for lane in range(LANES):
            tile.spare[lane] = tile.first_moves[lane]
        for s in range(tile.steps):
            move = load(tile.spare, 0) + minimum(load(tile.last, 0), t0 + s) - 1.0
            store_integers(starts, 0, maximum(move, 0.0) * area)
            _into_lanes(tile, links, is_into, moves, rest(target, s * size * LANES))
        return
    for s in range(0, tile.steps, LANES):
        live = min(tile.steps - s, LANES)
        for lane in range(LANES):
            starts[lane] = (s + min(lane, live - 1)) * size
        for lane in range(live):  # memory is quickest when it is read in order
            matrix = rest(moves, max(tile.first_moves[0] + t0 + s + lane - 1, 0) * area)
            copy(matrix, rest(target, starts[lane]), area)
        _into_lanes(tile, links, is_into, target, folded)
        if size == 1:
            copy(folded, rest(target, s), live)
        for lane in range(0, live if size > 1 else 0, WIDTH):
            lanes_to_rows(target, starts, size, folded, lane)


@Callback
def stage_into(tile: Tile) -> None:
    _stage(tile, tile.job.chain.into, tile.into_weights, True)


@Callback
def stage_back(tile: Tile) -> None:
    """Links of a single state are Viterbi's lists of predecessors."""
    back = tile.job.chain.back
    _stage(tile, back, tile.back_weights, len(back.cells) == len(back.sources))
