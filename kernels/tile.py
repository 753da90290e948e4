"""A worker's state while it sweeps a tile: up to LANES pieces side by side, longest first.

Every stage takes a `Tile`. Trellis buffers are laid out [step][state][lane].
"""

from typing import ClassVar

from numpy import float64, intp, sqrt

from .job import Job
from .machine.cpu import LANES
from .machine.jit import kernel, macro
from .machine.structs import Floats, Ints, allocator, reserve, rest
from .ways import Way


class Tile:
    way: ClassVar[Way]
    job: Job
    rows: int
    counts: Floats
    free_address: int

    # The tile's pieces: an entry for each lane.
    order: Ints
    live: int
    """How many of them the forward pass has yet to finish."""
    begins: Ints
    lengths: Ints
    first_moves: Ints
    shortest: int
    first: Floats
    """`begins` and `lengths - 1` again, for vector arithmetic."""
    last: Floats
    opens: Floats
    """Whether the piece starts its sequence."""
    closes: Floats
    weights: Floats
    log_scale: Floats
    """The logarithm of all that alpha has been divided by."""
    rounding: Floats
    """What that sum has dropped."""
    gain: Floats
    """What the current block's scales add to it."""
    steepest: Floats
    """The largest scale so far."""
    doubt: Floats
    """Positive once the guard has lost trust."""
    score: Floats
    log_beta_scale: Floats
    state: Floats

    # A vector of states for each lane.
    final: Floats
    """Alpha at the piece's last step."""
    final_error: Floats
    exit: Floats
    """Beta there."""
    beta: Floats
    """Beta where the backward pass has got to."""
    joint: Floats

    # The current block of steps.
    t0: int
    steps: int
    alpha: Floats
    """From step t0 - 1 on. So is `error`."""
    error: Floats
    frames: Floats
    """Likelihoods, each step's times its `scales`, and over the exponential of its `shifts`."""
    shifts: Floats
    scales: Floats
    gamma: Floats
    into_weights: Floats
    back_weights: Floats
    into_stride: int
    """How far apart successive steps' weights lie: zero unless transitions vary."""
    back_stride: int
    matrices: Floats
    """LANES steps of a lone sequence's weights, folded."""

    # The same block as the families see it: `depth` steps of LANES observations. A lone
    # sequence is folded, so that each lane holds `depth` consecutive steps of it.
    depth: int
    places: Floats
    remaining: Floats
    """How many steps are real in each lane."""
    full_depth: int
    """How many are real in all lanes."""
    missing: bool
    """Of this block alone: filled again from a checkpoint, it must give the very same bits."""
    ever_missing: bool
    features: Floats
    folded: Floats
    """The families' frames or posteriors."""
    folded_shifts: Floats
    spare: Floats
    scratch: Floats
    starts: Ints

    # What is kept of a segment for the way back, and of every segment's start.
    segment: int
    kept_alpha: Floats
    kept_frames: Floats
    kept_shifts: Floats
    kept_scales: Floats
    kept_features: Floats
    checkpoints: Floats


new_tile = allocator(Tile)


@kernel
def lay_out(tile: Tile, longest: int) -> None:
    """Divide the worker's arena into buffers. It is not touched, so it may yet prove too small."""
    job = tile.job
    chain, block = job.chain, job.program.block
    lanes, vector = chain.lanes, chain.rows * chain.lanes
    goes_back = len(job.program.retreat) > 0
    steps = job.program.segment // min(job.workers, 16)
    if longest > 2 * steps:  # most steps will be taken twice anyway, so stay in a nearer cache
        steps //= 8
    balanced = max(steps, int(sqrt(longest / 2)), 1)  # least memory, checkpoints too
    tile.segment = (min(balanced, longest) + block - 1) // block * block if goes_back else block
    tile.rows = chain.rows

    tile.begins = reserve(tile, LANES, intp)
    tile.lengths = reserve(tile, LANES, intp)
    tile.first_moves = reserve(tile, LANES, intp)
    tile.starts = reserve(tile, LANES, intp)
    tile.first = reserve(tile, LANES, float64)
    tile.last = reserve(tile, LANES, float64)
    tile.opens = reserve(tile, LANES, float64)
    tile.closes = reserve(tile, LANES, float64)
    tile.weights = reserve(tile, LANES, float64)
    tile.score = reserve(tile, LANES, float64)
    tile.gain = reserve(tile, LANES, float64)
    tile.steepest = reserve(tile, LANES, float64)
    tile.doubt = reserve(tile, LANES, float64)
    tile.log_scale = reserve(tile, LANES, float64)
    tile.rounding = reserve(tile, LANES, float64)
    tile.log_beta_scale = reserve(tile, LANES, float64)
    tile.places = reserve(tile, LANES, float64)
    tile.remaining = reserve(tile, LANES, float64)
    tile.state = reserve(tile, LANES, float64)
    tile.final = reserve(tile, vector, float64)
    tile.final_error = reserve(tile, vector, float64)
    tile.exit = reserve(tile, vector, float64)
    tile.joint = reserve(tile, vector, float64)
    tile.beta = reserve(tile, vector, float64)

    tile.error = reserve(tile, (block + 1) * vector, float64)
    tile.gamma = reserve(tile, block * vector, float64)
    tile.folded = reserve(tile, block * vector, float64)
    tile.spare = reserve(tile, block * vector, float64)
    tile.folded_shifts = reserve(tile, block * lanes, float64)
    scratch = block * lanes * job.emitter.scratch_rows + LANES * job.emitter.workspace_rows
    tile.scratch = reserve(tile, scratch, float64)
    tile.into_weights, tile.back_weights = chain.into.weights, chain.back.weights
    if len(job.moves):
        tile.into_stride = len(chain.into.cells) * lanes
        tile.back_stride = len(chain.back.cells) * lanes
        tile.into_weights = reserve(tile, block * tile.into_stride, float64)
        tile.back_weights = reserve(tile, block * tile.back_stride, float64)
        tile.matrices = reserve(tile, len(chain.into.cells) * LANES, float64)

    kept = tile.segment
    frames_kept = kept if job.program.keeps_frames else block
    features_kept = kept if job.program.keeps_features else block
    tile.kept_shifts = reserve(tile, frames_kept * lanes, float64)
    tile.kept_scales = reserve(tile, frames_kept * lanes, float64)
    tile.kept_features = reserve(tile, features_kept * lanes * job.emitter.width, float64)
    tile.kept_frames = reserve(tile, frames_kept * vector, float64)
    tile.kept_alpha = reserve(tile, (kept + 1) * vector, float64)
    tile.checkpoints = reserve(tile, (longest // kept + 1) * vector * goes_back, float64)


@macro
def vector_at(way: Way, tile: Tile, trellis: Floats, s: int) -> Floats:
    return rest(trellis, s * tile.rows * way.lanes)


@kernel
def copy(source: Floats, target: Floats, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@kernel
def fill(target: Floats, size: int, value: float) -> None:
    for i in range(size):
        target[i] = value
