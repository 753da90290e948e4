"""The one driver: it takes tiles of pieces forward and back, and runs a job's stages on them.

Memory: alpha is kept for one segment of steps, and at the start of every segment. On the way
back each earlier segment is computed again.
"""

import numpy as np

from .job import CAME_LATE, NEXT_SHARE, NEXT_WORKER, STOPPED, TROUBLE, Job
from .machine.cpu import LANES, flush_denormals, restore_denormals, take_ticket
from .machine.jit import Callback, inline, kernel
from .machine.simd import load, splat, store, where
from .machine.structs import Floats, Ints, call, rest
from .tile import Tile, copy, fill, lay_out, new_tile


@inline
def _seat(tile: Tile) -> None:
    """Put the pieces `tile.order[:tile.live]` into the lanes, longest first."""
    pieces, order, live = tile.job.pieces, tile.order, tile.live
    begins, lengths, weights = pieces.begins, pieces.lengths, pieces.weights
    for i in range(1, live):  # they nearly always are
        while i and lengths[order[i]] > lengths[order[i - 1]]:
            order[i], order[i - 1], i = order[i - 1], order[i], i - 1
    for lane in range(tile.job.chain.lanes):
        piece = np.uintp(order[np.uintp(min(lane, live - 1))])
        tile.shortest = length = lengths[piece] if lane < live else 0
        tile.begins[lane], tile.lengths[lane] = begins[piece], length
        tile.first[lane], tile.last[lane] = begins[piece], length - 1
        tile.first_moves[lane] = pieces.first_moves[piece] if len(pieces.first_moves) else 0
        tile.weights[lane] = weights[piece] if len(weights) else 1.0


@inline
def _open(tile: Tile) -> None:
    chain, pieces = tile.job.chain, tile.job.pieces
    k, lanes, size = chain.n_states, chain.lanes, chain.rows * chain.lanes
    for vector in (tile.kept_alpha, tile.final, tile.exit, tile.beta):
        fill(vector, size, chain.zero)
    fill(tile.final_error, size, 0.0)
    for i in range(k):
        fill(rest(tile.exit, i * lanes), lanes, chain.end[i])
    for row in (tile.log_scale, tile.rounding, tile.steepest, tile.doubt):
        store(row, 0, splat(0.0))
    for row in (tile.opens, tile.closes):
        store(row, 0, splat(1.0))
    tile.ever_missing = False
    if len(pieces.entries):
        _take_given(tile, pieces.entries, tile.kept_alpha, tile.opens)
        _take_given(tile, pieces.exits, tile.exit, tile.closes)


@kernel
def _take_given(tile: Tile, given: Floats, vector: Floats, is_natural: Floats) -> None:
    k, lanes = tile.job.chain.n_states, tile.job.chain.lanes
    for lane in range(tile.live):
        row = rest(given, tile.order[lane] * k)
        is_natural[lane] = np.isnan(row[0])
        for i in range(0 if is_natural[lane] else k):
            vector[i * lanes + lane] = row[i]


@kernel
def _focus(tile: Tile, t0: int, at: int) -> None:
    """Make the block at t0 current; it is kept from step `at` of the segment on."""
    job, program = tile.job, tile.job.program
    lanes, steps = job.chain.lanes, min(program.block, tile.lengths[0] - t0)
    tile.t0, tile.steps = t0, steps
    tile.alpha = rest(tile.kept_alpha, at * tile.rows * lanes)
    tile.features = rest(
        tile.kept_features, at * lanes * job.emitter.width * program.keeps_features
    )
    at *= lanes * program.keeps_frames
    tile.frames = rest(tile.kept_frames, at * tile.rows)
    tile.shifts, tile.scales = rest(tile.kept_shifts, at), rest(tile.kept_scales, at)
    if lanes == 1:
        depth = (steps + LANES - 1) // LANES
        for lane in range(LANES):
            tile.remaining[lane] = steps - lane * depth
            tile.places[lane] = tile.begins[0] + t0 + lane * depth if lane * depth < steps else 0
        tile.depth, tile.full_depth = depth, steps - (LANES - 1) * depth
    else:
        remaining = load(tile.last, 0) + (1 - t0)
        store(tile.remaining, 0, remaining)
        store(tile.places, 0, where(remaining > 0.0, load(tile.first, 0) + t0, 0.0))
        tile.depth, tile.full_depth = steps, tile.shortest - t0


@inline
def _run(stages: Ints, tile: Tile) -> None:
    for stage in stages:
        call(stage, tile)


@inline
def _catch_ends(tile: Tile) -> None:
    """A lane runs on past the end of its piece, so copy out what it held there."""
    lanes, rows, live = tile.job.chain.lanes, tile.rows, tile.live
    alpha, error, final, final_error = tile.alpha, tile.error, tile.final, tile.final_error
    while live and tile.lengths[live - 1] <= tile.t0 + tile.steps:
        live -= 1
        at = (tile.lengths[live] - tile.t0) * rows * lanes
        for i in range(rows):
            cell, source = np.uintp(i * lanes + live), np.uintp(at + i * lanes + live)
            final[cell], final_error[cell] = alpha[source], error[source]
    tile.live = live


@inline
def _sweep(tile: Tile) -> None:
    job = tile.job
    program, signals = job.program, job.signals
    block, segment, longest = program.block, tile.segment, tile.lengths[0]
    vector = tile.rows * job.chain.lanes
    n_segments = (longest + segment - 1) // segment
    goes_back = len(program.retreat) > 0

    for n in range(n_segments):
        if n:
            copy(rest(tile.kept_alpha, segment * vector), tile.kept_alpha, vector)
        if goes_back:
            copy(tile.kept_alpha, rest(tile.checkpoints, n * vector), vector)
        for at in range(0, min(segment, longest - n * segment), block):
            if signals[STOPPED]:
                return
            _focus(tile, n * segment + at, at)
            _run(program.advance, tile)
            _run(program.record, tile)
            _catch_ends(tile)
    _run(program.close, tile)

    for n in range(n_segments * goes_back - 1, -1, -1):
        if n < n_segments - 1:
            copy(rest(tile.checkpoints, n * vector), tile.kept_alpha, vector)
            for at in range(0, segment, block):
                _focus(tile, n * segment + at, at)
                _run(program.advance, tile)
        for at in range((min(segment, longest - n * segment) - 1) // block * block, -1, -block):
            if signals[STOPPED]:
                return
            _focus(tile, n * segment + at, at)
            _run(program.retreat, tile)


@kernel
def _copy_out(tile: Tile, vector: Floats, target: Floats) -> None:
    """One lane's vector, with its peak brought to one. If it has none, any guess will do."""
    chain = tile.job.chain
    peak, is_plain = chain.zero, chain.zero == 0.0
    for i in range(chain.n_states):
        peak = max(peak, vector[i * chain.lanes])
    for i in range(chain.n_states):
        x = vector[i * chain.lanes]
        target[i] = is_plain if peak == chain.zero else x / peak if is_plain else x - peak


@inline
def _report(tile: Tile, used: int) -> None:
    results, k = tile.job.results, tile.job.chain.n_states
    for lane in range(used):
        piece = tile.order[lane]
        results.scores[piece] = np.nan if tile.doubt[lane] else tile.score[lane]
        if len(results.finals):
            _copy_out(tile, rest(tile.final, lane), rest(results.finals, piece * k))
        if len(results.heads):
            _copy_out(tile, rest(tile.beta, lane), rest(results.heads, piece * k))


@Callback
def work(job: Job) -> None:
    """Take shares until none is left. Results do not depend on which worker takes which."""
    pieces, results, lanes = job.pieces, job.results, job.chain.lanes
    room = len(job.arena) // (8 * job.workers) * 8
    tile = new_tile()
    tile.job = job
    base = job.arena.ctypes.data + 8 * room * take_ticket(job.signals, NEXT_WORKER)
    tile.free_address = base
    longest = 0
    for piece in pieces.order:
        longest = max(longest, pieces.lengths[piece])
    lay_out(tile, longest)
    needed = (tile.free_address - base) // 8
    if needed > room:
        job.signals[TROUBLE] = needed * job.workers
        return

    mode = flush_denormals()
    share = take_ticket(job.signals, NEXT_SHARE)
    if share >= len(pieces.shares) - 1:
        job.signals[CAME_LATE] = 1
    while share < len(pieces.shares) - 1:
        tile.counts = rest(results.counts, share * results.counts_size)
        for first in range(pieces.shares[share], pieces.shares[share + 1], lanes):
            if job.signals[STOPPED]:
                break
            used = min(lanes, pieces.shares[share + 1] - first)
            tile.order, tile.live = rest(pieces.order, first), used
            _seat(tile)
            _open(tile)
            _sweep(tile)
            _report(tile, used)
        share = take_ticket(job.signals, NEXT_SHARE)
    restore_denormals(mode)
