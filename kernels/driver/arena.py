"""Dividing a worker's memory into the buffers of a tile.

Alpha is kept for one segment of steps, and at the start of every segment, so T steps need memory
for at most about sqrt(T) of them beyond what fits in cache.
"""

from numpy import float64, intp, sqrt

from ..machine.cpu import LANES
from ..machine.jit import inline, kernel
from ..machine.structs import reserve
from .job import Job
from .tile import Tile


@inline
def _segment(job: Job, steps: int) -> int:
    """Return a segment's length in whole blocks, given the steps that the cache has room for."""
    block, longest = job.spans.block, job.shares.longest
    if not job.program.goes_back:
        return block
    # With shorter segments, the checkpoints would take more memory than is saved.
    steps = max(steps, int(sqrt(longest / 2)), 1)
    return (min(steps, longest) + block - 1) // block * block


@inline
def segment_for(tile: Tile) -> int:
    """Return the segment length for the tile's pieces.

    If most steps must be computed twice anyway, a short segment is faster: it fits a nearer cache.
    """
    return tile.short_segment if tile.lengths[0] > 2 * tile.long_segment else tile.long_segment


@kernel
def lay_out(tile: Tile, workers: int) -> None:
    """Assign the tile's buffers their addresses, from `tile.free_address` on.

    No memory is touched, so the caller can check afterwards whether the arena is large enough.
    """
    job = tile.job
    chain, emitter, program, block = job.chain, job.emitter, job.program, job.spans.block
    lanes, vector = chain.lanes, chain.rows * chain.lanes
    tile.rows, tile.n_visible = chain.rows, chain.n_states // chain.n_ages
    sharers = min(workers, job.spans.sharers)
    segment = _segment(job, max(job.spans.segment // sharers, job.spans.own_segment))
    tile.long_segment = segment
    tile.short_segment = _segment(job, job.spans.short_segment // sharers)

    tile.begins = reserve(tile, LANES, intp)
    tile.lengths = reserve(tile, LANES, intp)
    tile.transition_offsets = reserve(tile, LANES, intp)
    tile.starts = reserve(tile, LANES, intp)
    tile.first_row = reserve(tile, LANES, float64)
    tile.last_step = reserve(tile, LANES, float64)
    tile.opens = reserve(tile, LANES, float64)
    tile.closes = reserve(tile, LANES, float64)
    tile.weights = reserve(tile, LANES, float64)
    tile.score = reserve(tile, LANES, float64)
    tile.gain = reserve(tile, LANES, float64)
    tile.largest_scale = reserve(tile, LANES, float64)
    tile.underflowed = reserve(tile, LANES, float64)
    tile.magnitude = reserve(tile, LANES, float64)
    tile.log_scale = reserve(tile, LANES, float64)
    tile.rounding = reserve(tile, LANES, float64)
    tile.log_beta_scale = reserve(tile, LANES, float64)
    tile.places = reserve(tile, LANES, float64)
    tile.remaining = reserve(tile, LANES, float64)
    tile.state = reserve(tile, LANES, float64)
    tile.last_alpha = reserve(tile, vector, float64)
    tile.last_error = reserve(tile, vector, float64)
    tile.last_beta = reserve(tile, vector, float64)
    tile.last_joint = reserve(tile, vector, float64)
    tile.beta = reserve(tile, vector, float64)
    tile.pool = reserve(tile, vector, float64)
    tile.edges = reserve(tile, vector, float64)
    tile.own_start = reserve(tile, vector, float64)

    tile.error = reserve(tile, (block + 1) * vector, float64)
    tile.gamma = tile.output = tile.path = reserve(tile, block * vector, float64)
    tile.choice_weights = tile.gamma
    folded = reserve(tile, block * vector, float64)
    tile.folded_likelihoods = tile.folded_alpha = folded
    tile.folded_gamma = folded if lanes == 1 else tile.gamma
    spare = reserve(tile, block * vector, float64)
    tile.labels = tile.part_likelihoods = tile.folded_ahead = tile.column = tile.choices = spare
    tile.pools_leaving, tile.pools_ahead = tile.error, spare
    # The shifts are read a whole vector at a time, and a large graph has shorter blocks than that.
    tile.folded_shifts = reserve(tile, max(block * lanes, LANES), float64)
    scratch = block * lanes * emitter.scratch_rows + LANES * emitter.workspace_rows
    tile.scratch = reserve(tile, max(scratch, LANES * chain.maker.scratch_rows), float64)

    if chain.varies:
        tile.matrix_rows = 2 * chain.pool.n_weights or chain.into.bounds[1] * chain.rows
        size = block * lanes * tile.matrix_rows
        tile.covariate_places = reserve(tile, LANES, float64)
        tile.is_transition = reserve(tile, block * lanes, float64)
        tile.covariates = reserve(tile, block * lanes * chain.maker.width, float64)
        tile.matrices = reserve(tile, size, float64)
        tile.folded_matrices = reserve(tile, size, float64) if lanes == 1 else tile.matrices
        tile.xi = reserve(tile, size if program.goes_back else 0, float64)

    if program.makes_transfers:
        tile.transfers = reserve(tile, chain.n_states * vector, float64)
        tile.transfer_scales = reserve(tile, vector, float64)
        tile.unscaled = spare

    kept = segment if program.keeps_likelihoods else block
    features_kept = segment if program.counts else block
    tile.kept_shifts = reserve(tile, kept * lanes, float64)
    tile.kept_scales = reserve(tile, kept * lanes, float64)
    tile.kept_features = reserve(tile, features_kept * lanes * emitter.width, float64)
    tile.kept_likelihoods = reserve(tile, kept * vector, float64)
    tile.kept_alpha = reserve(tile, (segment + 1) * vector, float64)
    if program.goes_back:
        tile.checkpoints = reserve(
            tile, (job.shares.longest // tile.short_segment + 1) * vector, float64
        )
    # It comes last, because a band of own/graphs.py may load a little past the end of alpha.
    tile.own_memory = reserve(tile, chain.own_size, float64)
