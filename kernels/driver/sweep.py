"""The loop that takes tiles of pieces forward and back, and runs a job's stages on them.

When the backward pass begins, only the last segment of alpha is still in memory. Each earlier
segment is computed again from its checkpoint.
"""

from ..machine.arrays import Ints, rest
from ..machine.cpu import LANES, add_atomically, flush_denormals, restore_denormals
from ..machine.jit import Callback, inline, kernel
from ..machine.simd import load, store, where
from ..machine.structs import call
from .arena import lay_out, segment_for
from .boundaries import assign_lanes, begin, report, save_last_alpha
from .counts import merge_counts, open_counts
from .job import CAME_LATE, NEXT_SHARE, NEXT_WORKER, STATUS, STOPPED, Launch
from .tile import Tile, copy, new_tile


@kernel
def _focus(tile: Tile, t0: int, at: int) -> None:
    """Point the tile at the block that begins at step `t0`, which is step `at` of its segment."""
    job, program = tile.job, tile.job.program
    lanes, steps = job.chain.lanes, min(job.spans.block, tile.lengths[0] - t0)
    tile.t0, tile.steps = t0, steps
    tile.alpha = rest(tile.kept_alpha, at * tile.rows * lanes)
    tile.features = rest(
        tile.kept_features, at * lanes * job.emitter.width if program.counts else 0
    )
    row = at * lanes if program.keeps_likelihoods else 0
    tile.likelihoods = tile.ahead = tile.predecessors = rest(tile.kept_likelihoods, row * tile.rows)
    tile.shifts, tile.scales = rest(tile.kept_shifts, row), rest(tile.kept_scales, row)
    if lanes == 1:
        depth = (steps + LANES - 1) // LANES
        for lane in range(LANES):
            tile.remaining[lane] = steps - lane * depth
            tile.places[lane] = tile.begins[0] + t0 + lane * depth if lane * depth < steps else 0
        tile.depth, tile.full_depth = depth, steps - (LANES - 1) * depth
    else:
        remaining = load(tile.last_step, 0) + (1 - t0)
        store(tile.remaining, 0, remaining)
        store(tile.places, 0, where(remaining > 0.0, load(tile.first_row, 0) + t0, 0.0))
        tile.depth, tile.full_depth = steps, tile.shortest - t0
        tile.folded_likelihoods, tile.folded_shifts = tile.likelihoods, tile.shifts
        tile.folded_alpha, tile.folded_ahead = tile.alpha, tile.ahead


@inline
def _run(stages: Ints, tile: Tile) -> None:
    for stage in stages:
        call(stage, tile)


@inline
def _sweep(tile: Tile) -> None:
    """Run the forward pass over the tile, and then the backward pass if the program has one."""
    program, signals = tile.job.program, tile.signals
    block, segment, longest = tile.job.spans.block, segment_for(tile), tile.lengths[0]
    vector = tile.rows * tile.job.chain.lanes
    n_segments = (longest + segment - 1) // segment

    for n in range(n_segments):
        if n:
            copy(rest(tile.kept_alpha, segment * vector), tile.kept_alpha, vector)
        if program.goes_back:
            copy(tile.kept_alpha, rest(tile.checkpoints, n * vector), vector)
        for at in range(0, min(segment, longest - n * segment), block):
            if signals[STOPPED]:
                return
            _focus(tile, n * segment + at, at)
            _run(program.advance, tile)
            _run(program.record, tile)
            save_last_alpha(tile)
    _run(program.close, tile)
    if not program.goes_back:
        return

    for n in range(n_segments - 1, -1, -1):
        if n < n_segments - 1:
            copy(rest(tile.checkpoints, n * vector), tile.kept_alpha, vector)
            for at in range(0, segment, block):
                _focus(tile, n * segment + at, at)
                _run(program.advance, tile)
        last_block = (min(segment, longest - n * segment) - 1) // block * block
        for at in range(last_block, -1, -block):
            if signals[STOPPED]:
                return
            _focus(tile, n * segment + at, at)
            _run(program.retreat, tile)


@inline
def _do_share(tile: Tile, share: int) -> None:
    """Sweep each tile of a share, and then merge the share's counts."""
    shares, lanes = tile.job.shares, tile.job.chain.lanes
    if tile.job.program.counts:
        open_counts(tile, share)
    stop = shares.bounds[share + 1]
    for first in range(shares.bounds[share], stop, lanes):
        if tile.signals[STOPPED]:
            return
        n_pieces = min(lanes, stop - first)
        tile.order, tile.live = rest(shares.order, first), n_pieces
        assign_lanes(tile)
        begin(tile)
        _run(tile.job.program.open, tile)
        _sweep(tile)
        report(tile, n_pieces)
    if tile.job.program.counts:
        merge_counts(tile, share)


@Callback
def work(launch: Launch) -> None:
    """Run one worker, which takes shares until none is left.

    Results do not depend on which worker takes which share. If the arena is too small, the worker
    sets the STATUS signal to the size that is needed, and returns.
    """
    if launch.job.is_cut:
        call(launch.job.cutting.solve, launch)
        return
    signals, n_shares = launch.signals, len(launch.job.shares.bounds) - 1
    room = len(launch.arena) // (8 * launch.workers) * 8
    base = launch.arena.ctypes.data + 8 * room * add_atomically(signals, NEXT_WORKER, 1)
    tile = new_tile()
    tile.job, tile.signals, tile.free_address = launch.job, signals, base
    lay_out(tile, launch.workers)
    needed = (tile.free_address - base) // 8
    if needed > room:
        signals[STATUS] = needed * launch.workers
        return

    mode = flush_denormals()
    share = add_atomically(signals, NEXT_SHARE, 1)
    if share >= n_shares:
        signals[CAME_LATE] = 1
    while share < n_shares and not signals[STOPPED]:
        _do_share(tile, share)
        share = add_atomically(signals, NEXT_SHARE, 1)
    restore_denormals(mode)
